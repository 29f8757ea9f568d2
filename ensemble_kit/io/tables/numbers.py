"""Numbers as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

# 1.234 and 1,234 are each a little over one, or over a thousand.
AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+|[1-9]\d?(?:[{thousands}]\d\d)+[{thousands}]\d{{3}}"
    digits = rf"(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[-+]?(?:(?:{digits})(?:e[-+]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII)


_WITH_POINT, _WITH_COMMA = _pattern(".", ","), _pattern(",", ".")
_LOOKALIKES = str.maketrans(
    {"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'", "∞": "inf"}
)
_ACCOUNTANTS_MINUS = re.compile(r"\((.*\d.*)\)|(.*\d)-")
_CURRENCY = re.compile(r"^([-+]?)[$€£¥₹] ?| ?[$€£¥₹]$")
_UNIT = re.compile(r"(?<=\d)(?: [^\W\d]|[a-zµμ]| ?°)[^\s\d]{0,9}$")
_NOT_PLAIN = re.compile(r"[^0-9.,eE+\-\n]")
_SHOWS_ITS_DECIMAL_MARK = re.compile(r"[.,](?!\d{3}$)|^[-+]?(?:0|\d{4,})?[.,]", re.MULTILINE)


def read_number(cell: str) -> tuple[float, float]:
    """The cell's value if the decimal mark is a point, and if it is a comma. NaN where it is no number."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).translate(_LOOKALIKES)
    if negative := _ACCOUNTANTS_MINUS.fullmatch(cell):
        cell = "-" + (negative[1] or negative[2])
    cell = _CURRENCY.sub(r"\1", cell)
    scale = 1
    if cell.endswith("%"):
        cell, scale = cell[:-1].rstrip(), 100
    bare = cell.replace(" ", "").replace("'", "")
    return (
        float(bare.replace(",", "")) / scale if _WITH_POINT.fullmatch(cell) else math.nan,
        float(bare.replace(".", "").replace(",", ".")) / scale if _WITH_COMMA.fullmatch(cell) else math.nan,
    )


def is_number(cell: str) -> bool:
    return not all(map(math.isnan, read_number(cell)))


def read_numbers(cells: Sequence[str]) -> np.ndarray:
    """`read_number` of each cell, as an array of shape (cells, 2)."""
    return np.array([read_number(cell) for cell in cells], dtype=float).reshape(-1, 2)


def read_plain_numbers(cells: np.ndarray, decimal: str | None) -> np.ndarray | None:
    """The quick way for the usual column. `None` if any cell needs a closer look."""
    text = "\n".join(cells.tolist())
    marks = [mark for mark in ".," if mark in text]
    if _NOT_PLAIN.search(text) or len(marks) > 1:
        return None
    if marks and marks != [decimal] and (decimal or not _SHOWS_ITS_DECIMAL_MARK.search(text)):
        return None
    try:
        return (np.strings.replace(cells, ",", ".") if marks == [","] else cells).astype(float)
    except ValueError:
        return None


def shared_unit(cells: Sequence[str]) -> str:
    """The unit, such as " kg", that stands after the number in every cell; or nothing."""
    unit = _UNIT.search(cells[0]) if cells else None
    if unit and all(cell.endswith(unit[0]) and is_number(cell.removesuffix(unit[0])) for cell in cells):
        return unit[0]
    return ""


def currencies(cells: Sequence[str]) -> list[str]:
    return sorted(set(re.findall(r"[$€£¥₹]", "".join(cells))))


def look_like_codes(cells: np.ndarray) -> bool:
    """Whether a number would lose digits: the zeros that lead a postcode, or the end of a very long ID."""
    lengths = np.strings.str_len(cells)
    if lengths.max(initial=0) > 19 and np.strings.isdigit(cells).all():
        return True
    padded = np.strings.startswith(cells, "0") & (lengths > 1)
    padded[padded] = np.strings.isdigit(cells[padded])
    if not padded.any() or np.strings.isdigit(cells).mean() < 0.9:
        return False
    # One 007 among amounts of all lengths is only a number.
    return bool(padded.mean() > 0.1 or np.isin(lengths, lengths[padded]).mean() > 0.9)
