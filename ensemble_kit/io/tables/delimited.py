"""CSV and its kin, through Python's csv module, which knows the line of every row and skips none."""

import bz2
import contextlib
import csv
import gzip
import itertools
import lzma
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import attrs

from ensemble_kit.io.tables.layout import SAMPLE_ROWS, Row, find_table
from ensemble_kit.io.tables.numbers import is_number
from ensemble_kit.io.tables.records import Notes, ReadingOptions, Source, TableError

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
MOST_COMMENT_LINES = 1000
_BYTES_THAT_SHOW_THE_ENCODING = 2**24
# What spreadsheets save, the likeliest first.
_ENCODINGS = ["utf_8", "cp1252", "cp1251", "cp1250", "utf_16", "cp932", "gb18030", "cp949", "cp950"]


def open_bytes(path: Path) -> IO[bytes]:
    return _OPENERS.get(path.suffix.lower(), open)(path, "rb")


@contextlib.contextmanager
def open_delimited(
    path: Path, options: ReadingOptions, expected: Sequence[str], notes: Notes
) -> Iterator[Source]:
    encoding = options.encoding or _encoding(path, notes)
    with _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding) as file:
        try:
            lines = itertools.chain([file.readline().removeprefix("\ufeff")], file)
            head = _head(lines, notes)
            separator = options.separator or _separator(head)
            rows = _rows(itertools.chain(head, lines), separator)
            yield find_table(rows, options.header, expected, notes, separator)
        except UnicodeDecodeError as error:
            raise TableError(
                f"The file is not {encoding} text throughout. Pass --encoding, such as cp1252."
            ) from error


def _encoding(path: Path, notes: Notes) -> str:
    import charset_normalizer

    with open_bytes(path) as file:
        head = file.read(_BYTES_THAT_SHOW_THE_ENCODING)
    if len(head) == _BYTES_THAT_SHOW_THE_ENCODING:
        head = head.rpartition(b"\n")[0]  # So as not to end in the middle of a character.
    matches = charset_normalizer.from_bytes(
        head, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    # Its own `best` is made for prose. On tables it takes valid UTF-8 for Korean, and Spanish for Polish.
    match = min(matches, key=lambda match: (_rank(match) > 0, match.chaos, _rank(match)), default=None)
    if match is None or (_rank(match) > 0 and match.chaos > 0.5):
        raise TableError("The file is not text, Parquet or xlsx. If it is text, pass --encoding.")
    encoding = _ENCODINGS[_rank(match)]
    if encoding != "utf_8":
        notes.tell(f"The text is read as {encoding}. Pass --encoding if letters look wrong.")
    return encoding


def _rank(match: Any) -> int:
    return min(map(_ENCODINGS.index, match.could_be_from_charset))


def _head(lines: Iterator[str], notes: Notes) -> list[str]:
    """The first lines. A long run of comments, which would crowd out the table, is made blank."""
    head = list(itertools.islice(lines, MOST_COMMENT_LINES))
    n_comments = next((index for index, line in enumerate(head) if not line.startswith("#")), 0)
    if n_comments > 5:
        notes.warn(f"Skipped lines 1 to {n_comments - 1}, which are comments above the table.")
        head[: n_comments - 1] = ["\n"] * (n_comments - 1)  # The last may be the header.
    return head


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    if separator == " ":  # Columns that are lined up with any number of spaces and tabs.
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise TableError(
            f"The row that begins on line {line} has a quote that is not closed, or not doubled ({error})."
        ) from error


def _separator(lines: list[str]) -> str:
    """The separator that cuts the most lines into the same number of fields."""
    lines = [line for line in lines if line.strip()][:SAMPLE_ROWS]
    fits = {separator: _Fit.of(lines, separator) for separator in "\t;|,"}
    separator = max(fits, key=lambda separator: (fits[separator].evenness, fits[separator].numeric_share))
    best, spaces = fits[separator], _Fit.of(lines, " ")
    # Words have spaces between them too, so spaces need more to show for themselves.
    if spaces.evenness < 0.9 or "," in spaces.words:
        return separator if best.evenness >= 0.5 else ","
    enough_numbers = max(best.numeric_share, 0.0 if spaces.evenness > best.evenness else 0.5)
    is_better = spaces.numeric_share > enough_numbers and separator not in "".join(spaces.words)
    return " " if best.evenness < 0.5 or is_better else separator


@attrs.frozen
class _Fit:
    evenness: float = 0.0  # The share of rows that have the usual number of fields.
    numeric_share: float = 0.0
    words: Sequence[str] = ()  # Some of the fields that are not numbers.

    @classmethod
    def of(cls, lines: list[str], separator: str) -> "_Fit":
        rows = []
        with contextlib.suppress(TableError):  # The sample may end inside quotes; real faults come up later.
            for _, cells in _rows(lines, separator):
                if "".join(cells).strip() and not (cells[0].startswith("#") and len(cells) == 1):
                    rows.append(cells)
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        if not widths:
            return cls()
        fields = [cell.strip() for cells in rows[-5:] for cell in cells[:100]]
        words = [field for field in fields if not is_number(field)]
        return cls(max(widths.values()) / len(rows), 1 - len(words) / len(fields), words)
