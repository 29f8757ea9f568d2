"""CSV and its kin. chardet finds the encoding, CleverCSV the separator, and Arrow parses."""

import itertools
import re
from collections.abc import Iterator
from typing import IO

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.csv

from ensemble_kit.io.tables import records
from ensemble_kit.io.tables.layout import Row, find_layout, without_repeated_header
from ensemble_kit.io.tables.records import Block, Request, Source, TableError, counted, quoted
from ensemble_kit.io.tables.values import matches

MOST_CHARACTERS_IN_QUOTES = 2**26
_ENCODINGS = "utf-8 utf-8-sig utf-16 cp1252 cp1251 cp1250 cp932 gb18030 cp949 big5"
_CELL_A_LINE = bytes.maketrans(b",;\t", b"\n\n\n")
_QUOTED = '"[^"]*(?:""[^"]*)*"'


def find_encoding(file: IO[bytes], request: Request) -> str:
    """Judged from the cells that are not ASCII in the first 16 MB. Digits and repeats would drown them."""
    import chardet

    blocks = (block for _ in range(64) if not (block := file.read(2**18) + file.readline(2**18)).isascii())
    cells = (c for block in blocks for c in block.translate(_CELL_A_LINE).splitlines() if not c.isascii())
    sample = b" ".join(dict.fromkeys(itertools.islice(cells, 5000)))
    encoding = chardet.detect(sample, include_encodings=_ENCODINGS.split(), compat_names=False)["encoding"]
    if encoding is None:
        raise TableError("The file is not text, Parquet or a spreadsheet. If it is text, pass --encoding.")
    encoding = encoding if encoding.startswith("utf") else request.trained.get("encoding", encoding)
    if encoding == "utf-16":  # Its byte order mark leaves no doubt.
        request.notes.tell("The text is read as utf-16.")
    elif not encoding.startswith("utf"):
        request.notes.warn(f"The text is read as {encoding}. Pass --encoding if letters look wrong.")
    return encoding


def open_delimited(head: list[str], file: IO[str], request: Request) -> Source:
    """`head` has the lines that were read from `file` already."""
    n_comments = next((index for index, line in enumerate(head) if not line.startswith("#")), 0)
    if n_comments > 5:  # They would crowd the table out of the sample. The last may be the header.
        request.notes.warn(f"Skipped lines 1 to {n_comments - 1}, which are comments above the table.")
        head[: n_comments - 1] = ["\n"] * (n_comments - 1)
    pieces = itertools.chain(head, iter(lambda: file.read(2**15) + file.readline(), ""))
    parser = Parser(request.options.separator or _find_separator(head, request), pieces)
    top = parser.take(sum(map(len, head)) - 1)
    layout = find_layout(parser.rows(top), request, "line")
    parser.pieces = itertools.chain(filter(None, top.split("\n", layout.first_line - 1)[-1:]), pieces)
    parser.line = layout.first_line
    blocks = parser.blocks(layout.names)
    blocks = (without_repeated_header(block, layout.header, request.notes, "line") for block in blocks)
    return Source(layout.names, blocks, layout.unnamed, "line", parser.separator)


def _find_separator(head: list[str], request: Request) -> str:
    import clevercsv

    lines = [line.replace("\0", "") for line in head if line.strip()]
    lines = ([line for line in lines if line[0] != "#"] or lines)[:100]
    sample, candidates = "".join(lines), [",", ";", "\t", "|", request.trained.get("separator", ",")]
    # One that only the cells have, as in a list of tags, is not offered beside one that every line has.
    candidates = [mark for mark in candidates if all(mark in line for line in lines)] or candidates
    if lines and " " in lines[0] and lines[0].strip() not in request.columns:  # Not one column of phrases.
        candidates.append(" ")
    end = sample.find("\n", max(1000, len("".join(lines[:12])))) + 1
    dialect = clevercsv.Detector().detect(sample[: end or None], candidates)
    return (dialect and dialect.delimiter) or ","


@attrs.define
class Parser:
    """Hands Arrow whole rows, and adds what it lacks: the line of each row, and errors for bad quotes."""

    separator: str
    pieces: Iterator[str]  # Each is one or more whole lines.
    line: int = 1  # The number of the next line.

    @property
    def _patterns(self) -> tuple[str, str]:
        """Of a separator, and of a field."""
        if self.separator == " ":
            return r"[ \t]", rf'(?:{_QUOTED}|[^" \t\n][^ \t\n]*|)'
        separator = re.escape(self.separator)
        return f"[{separator}]", rf' *(?:{_QUOTED} *|[^" \n{separator}][^\n{separator}]*|)'

    def take(self, size: int) -> str:
        """About `size` characters, up to the end of a row, with no padding around their quotes."""
        separator, field = self._patterns
        fields, text = rf"(?:{field}(?:{separator}|\n))*", self._join(size)
        if self.separator != " " and _has_plain_quotes(text, self.separator):
            return text
        while not _is_all(text, fields):
            ends_in_quotes = (
                _is_all(text, rf'{fields} *"(?:[^"]|"")*') and len(text) < MOST_CHARACTERS_IN_QUOTES
            )
            if not ends_in_quotes or not (more := self._join(len(text) // 16)):
                list(self._numbered(text))  # Raises, with the line.
            text += more
        if self.separator == " ":  # Columns that are lined up with any number of spaces and tabs.
            return re.sub(rf"[ \t]*({_QUOTED}|[^ \t\n]+)[ \t]*", r"\1 ", text).replace(" \n", "\n")
        if _is_all(text, rf'(?s)(?:.*(?:{separator}|\n))? +".*'):
            return re.sub(rf" *({field})({separator}|\n)", r"\1\2", text)
        return text

    def _join(self, size: int) -> str:
        pieces = []
        while size >= 0 and (piece := next(self.pieces, "")):
            pieces.append(piece if piece.endswith("\n") else piece + "\n")
            size -= len(piece)
        return "".join(pieces)

    def rows(self, text: str) -> Iterator[Row]:
        """Rows of any width, from which to tell where the table begins."""
        separator, field = self._patterns
        for line, row in self._numbered(text):
            cells = re.findall(rf"({field})(?:{separator}|\n)", row)
            yield line, [cell.strip()[1:-1].replace('""', '"') if cell[:1] == '"' else cell for cell in cells]

    def blocks(self, names: list[str]) -> Iterator[Block]:
        while text := self.take(records.BLOCK_SIZE * (1 + len(names) // 100)):
            n_lines = text.count("\n")
            yield self._parse(text, names, n_lines)
            self.line += n_lines

    def _parse(self, text: str, names: list[str], n_lines: int) -> Block:
        uneven: dict[str, int] = {}

        def set_aside(row: pa.csv.InvalidRow) -> str:
            uneven[row.text.replace("\x1f", self.separator) + "\n"] = row.actual_columns
            return "skip"

        delimiter = self.separator if self.separator.isascii() else "\x1f"  # Arrow splits at one byte.
        data = text.encode()
        if delimiter != self.separator:
            data = re.sub(f"({_QUOTED})|{self.separator}", lambda match: match[1] or delimiter, text).encode()
        table = pa.csv.read_csv(
            pa.py_buffer(data),
            pa.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            pa.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=set_aside),
            pa.csv.ConvertOptions(
                null_values=[""], strings_can_be_null=True, column_types=dict.fromkeys(names, pa.string())
            ),
        )
        columns = dict(zip(names, table.columns, strict=True))
        if len(table) == n_lines:
            return Block(columns, np.arange(self.line, self.line + n_lines))
        rows = list(self._numbered(text))
        separator, field = self._patterns
        padded = re.compile(rf"((?:{field}{separator}){{{len(names) - 1}}}{field})(?:{separator} *)+\n")
        even = {}
        for line, row in rows:
            if row in uneven and (match := padded.fullmatch(row)):  # Separators at the end of the line.
                even[row] = match[1] + "\n"
            elif row in uneven and row.replace(self.separator, "").strip():
                raise TableError(
                    f"Line {line} has {counted(uneven[row], 'field')} where the table has {len(names)}. "
                    f"It begins {quoted(row.strip())}. Correct or remove it."
                )
        if even:
            return self._parse("".join(even.get(row, row) for _, row in rows), names, n_lines)
        return Block(
            columns, np.array([line for line, row in rows if row != "\n" and row not in uneven], int)
        )

    def _numbered(self, text: str) -> Iterator[tuple[int, str]]:
        """Each row's line and text. A row with a bad quote is an error."""
        separator, field = self._patterns
        pattern, line, position = re.compile(rf'[^"\n]*\n|(?:{field}{separator})*{field}\n'), self.line, 0
        while position < len(text):
            if not (row := pattern.match(text, position)):
                fault = "has a quote that is not closed, or not doubled"
                raise TableError(f"The row that begins on line {line} {fault}.")
            yield line, row[0]
            line, position = line + row[0].count("\n"), row.end()


def _is_all(text: str, pattern: str) -> bool:
    return bool(matches(pa.array([text.encode()]), pattern)[0])


def _has_plain_quotes(text: str, separator: str) -> bool:
    """Whether any quotes pair up around whole fields. This is several times as fast as the full grammar."""
    if '"' not in text:
        return True
    data = np.frombuffer(text.encode(), np.uint8)
    quotes = np.flatnonzero(data == ord('"'))
    outside = data[np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])]  # Position -1 is the last line end.
    return len(quotes) % 2 == 0 and bool(np.isin(outside, [ord(separator), *b'"\n']).all())
