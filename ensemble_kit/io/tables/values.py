"""Numbers, dates and times as people and spreadsheets write them.

Each `read_` function gives shape (cells, 2): a cell's value under each of two conventions, or NaN.
"""

import contextlib
import re
import unicodedata
from collections.abc import Callable, Collection

import attrs
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ensemble_kit.io.tables.records import Cells

SPREADSHEET_ERRORS = frozenset({"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"})
# Exact spellings, since "Na" is sodium and "Nan" a name. "None" and "-" are often real categories.
MISSING = frozenset({"", *r"? NA N/A n/a #N/A #NA <NA> NaN nan NaT NULL null \N".split()})  # noqa: SIM905
NO_NUMBER = "(?i)" + "|".join(
    [
        *map(re.escape, MISSING | SPREADSHEET_ERRORS),
        r"none|nil|n\.a\.?|\(null\)|-nan|\.\.?|--?-?",
        "[\u2013\u2014]",
    ]
)
HAS_DIGIT = "(?is).*(?:[0-9\N{FULLWIDTH DIGIT ZERO}-\N{FULLWIDTH DIGIT NINE}∞]|inf).*"
CURRENCIES = "$€£¥₹"

_UNIT = (
    r"^(?P<number>[-+\x{2212}$€£¥₹]{0,2}[\d.,' ]*\d)"
    r"(?P<unit>(?: [A-Za-zÀ-\x{ffff}]|[a-zµμ]| ?°)[^\s\d]{0,9}[23]?)$"
)
_RESPELLINGS = {
    "[\N{MINUS SIGN}\N{EN DASH}]": "-",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    "∞": "inf",
    r"^\((.*\d.*)\)$|^(.*\d)-$": r"-\1\2",  # As accountants write negative amounts.
    rf"^([-+]?)[{CURRENCIES}] ?| ?[{CURRENCIES}]$| ?%$": r"\1",
}
_ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d.*)?"
_DATE = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/](?:\d\d){1,2}"
    r"|\d\d?\. ?\d\d?\. ?\d{4}|\d\d\.\d\d\.\d\d"  # Not 1.2.10, which is a version.
    r"|\d\d?[- ]?[A-Za-z]{3,9},?[- ]?(?:\d\d){1,2}|[A-Za-z]{3,9}\.? \d\d?,? \d{4})"
    r"(?:(?:,? +|:)(\d\d?:\d\d.*))?"
)
_CLEAR_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")


def tidy(cell: str) -> str:
    """Removes differences that nobody can see: padding, no-break spaces, and how an accent is stored."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell).replace("\N{NO-BREAK SPACE}", " ").replace("\ufeff", "")
    return cell.rstrip("\0").strip()


def as_text(column: Cells) -> pa.ChunkedArray:
    """A column as a CSV file would have it."""
    if isinstance(column, pd.Series):
        cells = [str(cell).removesuffix(".0" if isinstance(cell, float) else "") for cell in column.tolist()]
        column = pa.chunked_array([pa.array(cells, pa.string(), mask=column.isna().to_numpy())])
    return column.fill_null("") if column.null_count else column


def flags(array: pa.Array) -> np.ndarray:
    return np.array(array.fill_null(False) if array.null_count else array)


def is_in(cells: pa.Array, words: Collection[str]) -> np.ndarray:
    return flags(pc.is_in(cells, pa.array(list(words), pa.string())))


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return flags(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def read_numbers(cells: pa.Array) -> np.ndarray:
    """The values if the decimal mark is a point, and if it is a comma."""
    cells = pc.utf8_normalize(cells, "NFKC")
    scale = np.where(matches(cells, r".*%\)?"), 100, 1)
    for pattern, plain in _RESPELLINGS.items():
        cells = pc.replace_substring_regex(cells, pattern, plain)
    values = np.full((len(cells), 2), np.nan)
    for way, (mark, group) in enumerate([(".", ","), (",", ".")]):
        grouped = rf"[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}"
        digits = rf"(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+"
        fits = matches(cells, rf"(?i)[-+]?(?:(?:{digits})(?:e[-+]?\d+)?|inf|infinity)")
        bare = pc.replace_substring_regex(cells.filter(fits), rf"[{group} ']|^\+", "")
        values[fits, way] = pc.replace_substring(bare, ",", ".").cast(pa.float64())
    return values / scale[:, None]


def read_dates(cells: pa.Array) -> np.ndarray:
    """Microseconds since 1970 (UTC) if the month comes first, and if the day does."""
    values = np.full((len(cells), 2), np.nan)
    is_iso = matches(cells, _ISO)
    is_other = matches(cells, _DATE) & ~is_iso
    values[is_iso] = _parse_dates(cells.filter(is_iso).to_pylist(), ["ISO8601"])[:, None]
    spaced = [_spaced(cell) for cell in cells.filter(is_other).to_pylist()]
    for way, order in enumerate(("%m %d %Y", "%d %m %Y") if spaced else ()):
        formats = [date + time for date in (order, *_CLEAR_DATES) for time in _TIMES]
        values[is_other, way] = _parse_dates(spaced, formats)
    is_dotted = matches(cells, r"\d\d?\..*")  # Nobody who writes dots puts the month first.
    values[is_dotted, 0] = values[is_dotted, 1]
    return values


def read_durations(cells: pa.Array) -> np.ndarray:
    """Microseconds, twice. A time of day is the time since midnight."""
    cells = pc.replace_substring_regex(cells, r"^(\d+:\d\d)$", r"\1:00")
    fits = matches(cells, r"-?\d{1,5} days?|(?:-?\d{1,5} days?,? \+?)?\d{1,5}:[0-5]\d:[0-5]\d(?:\.\d+)?")
    values = np.full((len(cells), 2), np.nan)
    durations = pd.to_timedelta(cells.filter(fits).to_pylist(), errors="coerce")
    values[fits] = (durations / pd.Timedelta(microseconds=1)).to_numpy()[:, None]
    return values


@attrs.frozen
class Kind:
    """A kind of value. Some can be read in two ways, as 1,234 and 01/02/2024 can, and `option` says which."""

    noun: str
    read: Callable[[pa.Array], np.ndarray]
    dtype: str
    dtype_kinds: str  # Of the columns that hold it already.
    option: str = ""
    ways: tuple[str, str] = ("", "")

    def choose(self, both: np.ndarray, way: str | None) -> np.ndarray:
        """Each cell's value in the given way or, if it has none, in the other."""
        chosen, other = (both[:, 1], both[:, 0]) if way == self.ways[1] else (both[:, 0], both[:, 1])
        return np.where(np.isnan(chosen), other, chosen).astype(self.dtype)

    def ways_shown(self, both: np.ndarray) -> set[str]:
        fits = ~np.isnan(both)
        return {self.ways[way] for way in (0, 1) if (fits[:, way] & ~fits[:, 1 - way]).any()}


NUMBER = Kind("number", read_numbers, "f8", "biuf", "decimal", (".", ","))
DATE = Kind("date", read_dates, "M8[us]", "M", "dates", ("month-first", "day-first"))
KINDS = (NUMBER, DATE, Kind("duration", read_durations, "m8[us]", "m"))


def strays(cells: pa.Array, both: np.ndarray) -> np.ndarray:
    """The cells that have no value, and do not say that it is missing."""
    stray = np.isnan(both).all(axis=1)
    stray[stray] = ~matches(cells.filter(stray), NO_NUMBER)
    return stray


def split_units(cells: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each cell without the unit that follows its number, and that unit or null."""
    number, unit = pc.extract_regex(cells, _UNIT).flatten()
    return pc.coalesce(number, cells), pc.utf8_ltrim(unit, " ")


def truth_as_digits(cells: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(
        pc.replace_substring_regex(cells, "(?i)^true$", "1"), "(?i)^false$", "0"
    )


def read_plain_numbers(column: pa.ChunkedArray) -> tuple[np.ndarray | None, str]:
    """The values if Arrow can cast every cell and no zeros lead a whole number, and any decimal mark."""

    def cleaned(cells: pa.ChunkedArray) -> pa.ChunkedArray:
        cells = pc.ascii_trim_whitespace(cells)
        return pc.replace_substring(pc.if_else(is_in(cells, MISSING), None, cells), ",", ".")

    for prepare in (lambda cells: cells, cleaned):
        with contextlib.suppress(pa.ArrowInvalid):
            prepare(column[:20]).cast(pa.float64())  # A cast that fails is slow.
            cells, text = prepare(column), b"".join(chunk.buffers()[2] or b"" for chunk in column.chunks)
            marks = "".join(mark for mark in ".," if mark.encode() in text)
            numbers = np.require(cells.cast("float64" if marks else "int64").to_numpy(), requirements="W")
            if not marks and pc.any(pc.and_(pc.starts_with(cells, "0"), pc.not_equal(cells, "0"))).as_py():
                break
            return (numbers, marks) if len(marks) < 2 else (None, "")
    return None, ""


def shows_decimal_mark(column: pa.ChunkedArray) -> bool:
    """Whether one of the first cells has a mark that cannot stand between thousands, as in 1.234."""
    return any(re.search(r"[.,](?!\d{3}\s*$)|^[-+]?(0|\d{4,})?[.,]", c.as_py() or "") for c in column[:200])


def whole_if_possible(numbers: pd.Series) -> pd.Series:
    """Integers where every value is one, so that the labels 1 and 1.0 are the same."""
    parts = (numbers.to_numpy()[:100], numbers.to_numpy()) if numbers.dtype.kind == "f" else ()
    is_whole = parts and all(((part == np.trunc(part)) & (abs(part) < 2**53)).all() for part in parts)
    return numbers.astype(np.int64) if is_whole else numbers


def _spaced(cell: str) -> str:
    """A date with spaces between its parts. As in a spreadsheet, years 30 to 99 are in the 1900s."""
    date, time = re.findall(_DATE, cell)[0]
    first, second, last = re.findall(r"\d+|[A-Za-z]+", date)
    if len(last) == 2 and not re.fullmatch(r"\d{4}", first):
        last = ("20" if last < "30" else "19") + last
    return f"{first} {second} {last} {time}".strip()


def _parse_dates(cells: list[str], formats: list[str]) -> np.ndarray:
    text, values = np.array(cells, dtype=object), np.full(len(cells), np.nan)
    for format in formats:
        if (left := np.isnan(values)).any():
            dates = pd.to_datetime(text[left], format=format, errors="coerce", utc=True, cache=False)
            values[left] = np.where(dates.isna(), np.nan, dates.as_unit("us").asi8)
    return values
