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

from ensemble_kit.io.tables.layout import SAMPLE_ROWS, Row, find_table
from ensemble_kit.io.tables.numbers import is_number
from ensemble_kit.io.tables.records import Notes, ReadingOptions, Source, TableError

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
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
            head = list(itertools.islice(file, SAMPLE_ROWS))
            head[:1] = [line.removeprefix("\ufeff") for line in head[:1]]
            separator = options.separator or _separator(head)
            rows = _rows(itertools.chain(head, file), separator)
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
    fits = {separator: _fit(lines, separator) for separator in "\t;|,"}
    best = max(fits, key=fits.__getitem__)
    evenness, numeric_share = fits[best]
    # Words have spaces between them too, so spaces need more to show for themselves.
    space_evenness, space_numeric_share = _fit(lines, " ")
    enough_numbers = numeric_share if space_evenness > evenness else max(0.5, numeric_share)
    if space_evenness >= 0.9 and (evenness < 0.5 or space_numeric_share > enough_numbers):
        return " "
    return best if evenness >= 0.5 else ","


def _fit(lines: list[str], separator: str) -> tuple[float, float]:
    """The share of rows that have the usual number of fields, and the share of fields that are numbers."""
    rows = []
    with contextlib.suppress(TableError):  # The sample may end inside quotes; real faults come up later.
        for _, cells in _rows(lines, separator):
            if "".join(cells).strip() and not (cells[0].startswith("#") and len(cells) == 1):
                rows.append(cells)
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    if not widths:
        return 0.0, 0.0
    fields = [cell.strip() for cells in rows[-5:] for cell in cells[:100]]
    return max(widths.values()) / len(rows), sum(map(is_number, fields)) / len(fields)
