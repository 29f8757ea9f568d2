"""CSV and its kin. chardet finds the encoding and CleverCSV the separator; Arrow and `csv` parse."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ensemble_kit.io.tables import records
from ensemble_kit.io.tables.layout import find_header, without_repeated_header
from ensemble_kit.io.tables.records import Block, Row, Source, TableError, counted, quoted

MOST_CHARACTERS_IN_A_CELL = 2**24
_ENCODINGS = "utf-8 utf-8-sig utf-16 cp1252 cp1251 cp1250 cp932 gb18030 cp949 big5"
_CELL_A_LINE = bytes.maketrans(b",;\t", b"\n\n\n")


def find_encoding(file: IO[bytes], source: Source) -> str:
    """Judged from the cells that are not ASCII in the first 16 MB. Digits and repeats would drown them."""
    import chardet

    blocks = (block for _ in range(64) if not (block := file.read(2**18) + file.readline(2**18)).isascii())
    cells = (c for block in blocks for c in block.translate(_CELL_A_LINE).splitlines() if not c.isascii())
    sample = b" ".join(dict.fromkeys(itertools.islice(cells, 5000)))
    encoding = chardet.detect(sample, include_encodings=_ENCODINGS.split(), compat_names=False)["encoding"]
    if encoding is None:
        raise TableError("The file is not text, Parquet or a spreadsheet. If it is text, pass --encoding.")
    if encoding == "utf-16":  # Its byte order mark leaves no doubt.
        source.notes.tell("The text is read as utf-16.")
    elif not encoding.startswith("utf"):
        encoding = source.trained.get("encoding", encoding)
        source.notes.warn(f"The text is read as {encoding}. Pass --encoding if letters look wrong.")
    return encoding


def rewound(file: IO[str]) -> IO[str]:
    """The file at its start, or just after a byte order mark."""
    file.seek(0)
    if file.read(1) != "\ufeff":
        file.seek(0)
    return file


def open_delimited(head: list[str], file: IO[str], source: Source) -> Iterator[Block]:
    """`head` has the first lines that are not comments."""
    source.separator = source.options.separator or _find_separator(head, source)
    header, n_above = find_header(_rows(rewound(file), source.separator, 1), source)
    next(itertools.islice(rewound(file), n_above, n_above), None)  # Skips those lines.
    return (without_repeated_header(block, header, source) for block in _blocks(file, source, n_above + 1))


def _find_separator(head: list[str], source: Source) -> str:
    import clevercsv

    lines = [line.replace("\0", "") for line in head if line.strip()]
    usual = [",", ";", "\t", "|", source.trained.get("separator", ",")]
    # One that only the cells have, as in a list of tags, is not offered beside one that every line has.
    candidates = [mark for mark in usual if all(mark in line for line in lines)] or usual
    if lines and " " in lines[0] and lines[0].strip() not in source.model_names:  # Not one column of phrases.
        candidates.append(" ")
    sample = "".join(lines)
    end = sample.find("\n", max(1000, len("".join(lines[:12])))) + 1
    dialect = (
        clevercsv.Detector().detect(sample[: end or None], candidates) if len({*candidates}) > 1 else None
    )
    return (dialect and dialect.delimiter) or candidates[0]


def _blocks(file: IO[str], source: Source, line: int) -> Iterator[Block]:
    """Arrow is far faster than `csv`, but gives no line numbers and lets bad quotes pass."""
    size = records.BLOCK_SIZE * (1 + len(source.names) // 200)
    pieces = iter(lambda: file.read(size) + file.readline(), "")
    with ThreadPoolExecutor(n_threads := min(pa.cpu_count(), 8)) as pool:
        started = ((text, pool.submit(_parse_plain, text, source)) for text in pieces)
        while ahead := list(itertools.islice(started, 2 * n_threads)):
            for index, (_, parsing) in enumerate(ahead):
                if (table := parsing.result()) is None:
                    rest = "".join(text for text, _ in ahead[index:])
                    rows, line = _rows_from(rest, file, source.separator, line)
                    yield even_block(rows, source)
                    break
                yield Block(dict(zip(source.names, table.columns, strict=True)), line + np.arange(len(table)))
                line += len(table)


def _rows_from(text: str, file: IO[str], separator: str, line: int) -> tuple[list[Row], int]:
    """The rows that begin in `text`, of which the last may go on in `file`; and the next row's line."""
    rows, end = [], line + text.count("\n", 0, -1) + 1
    for start, cells in _rows(itertools.chain(io.StringIO(text), file), separator, line):
        rows.append((start, cells))
        if (line := start + 1 + "".join(cells).count("\n")) >= end:
            break
    return rows, line


def _parse_plain(text: str, source: Source) -> pa.Table | None:
    """The cells, if each line is one full row, and any quotes pair up around whole fields."""
    names, separator, data = source.names, source.separator, np.frombuffer(text.encode(), np.uint8)
    quotes = np.flatnonzero(data == ord('"') if '"' in text else [])
    outside = data[np.concatenate([quotes[::2] - 1, (quotes[1::2] + 1).clip(max=len(data) - 1)])].tobytes()
    if separator == " " or len(quotes) % 2 or outside.translate(None, f'{separator}"\n'.encode()):
        return None
    with contextlib.suppress(ValueError):
        table = pa.csv.read_csv(
            pa.py_buffer(data),
            pa.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
            pa.csv.ParseOptions(delimiter=separator),
            pa.csv.ConvertOptions(
                null_values=[""], strings_can_be_null=True, column_types=dict.fromkeys(names, pa.string())
            ),
        )
        if len(table) == np.count_nonzero(data[:-1] == ord("\n")) + 1:
            return table
    return None


def _rows(lines: Iterable[str], separator: str, first_line: int) -> Iterator[Row]:
    """Rows of any width. Spaces may stand around quotes, and a run of spaces and tabs is one separator."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS_IN_A_CELL))
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    else:
        padding = re.compile(rf'"(?<!"") +(?={re.escape(separator)}|$)')
        lines = (padding.sub('"', line) for line in lines)
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), first_line
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except csv.Error:
        fault = "has a quote that is not closed, or not doubled"
        raise TableError(f"The row that begins on line {line} {fault}.") from None


def even_block(rows: list[Row], source: Source) -> Block:
    """Empty lines and separators at the end of a line are allowed. Any other uneven row is an error."""
    width = len(source.names)
    rows = [(line, cells) for line, cells in rows if len(cells) == width or any(cells)]
    for line, cells in rows:
        if len(cells) < width or any(cells[width:]):
            raise TableError(
                f"Line {line} has {counted(len(cells), 'field')} where the table has {width}. "
                f"It begins {quoted(source.separator.join(cells))}. Correct or remove it."
            )
    return Block.of_rows(rows, source.names)
