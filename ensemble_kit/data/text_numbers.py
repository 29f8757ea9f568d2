"""Numbers that arrive as text, as when one blank cell makes pandas read a column of amounts as strings."""

import numbers
import re
from decimal import Decimal

import attrs
import numpy as np

from ensemble_kit.data.columns import RawColumn

_NUMBER = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf)", re.ASCII)
_INTEGER = re.compile(r"[-+]?\d{1,40}", re.ASCII)
_CODE = re.compile(r"0\d|[A-Z]\d[\d.]*$")  # As in 007 and V57.
_MISSING = {"", "?", "-", "--", ".", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"}
# A column with this many different amounts and so few other words is not plainly one of categories.
_MANY_AMOUNTS, _FEW_WORDS = 100, 3


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Real | Decimal | np.bool_)


def number_in(value: object) -> float | None:
    """The number that a value is or spells, NaN if it marks a missing one, and None if it is neither.

    An integer stays an `int`, and so exact.
    """
    if isinstance(value, str):
        text = value.strip().lower()
        if _INTEGER.fullmatch(text):
            return int(text)
        return float(text) if _NUMBER.fullmatch(text) else np.nan if text in _MISSING else None
    if isinstance(value, numbers.Integral):
        return int(value)
    return float(value) if isinstance(value, numbers.Real | Decimal | np.bool_) else None


def as_numbers(column: RawColumn) -> RawColumn:
    """A column of levels as numbers or, if one that occurs is a word, as unreadable."""
    assert column.levels is not None
    found = [*map(number_in, column.levels), np.nan]
    is_word = np.array([number is None for number in found])[column.values]
    if is_word.any():
        row = is_word.argmax()
        problem = f"{column.levels[column.values[row]]!r} (row {row})"
        return RawColumn("other", np.zeros(len(is_word)), problem=problem)
    return RawColumn("number", np.array(found, dtype=float)[column.values], is_text=column.is_text)


def parse_amounts(column: RawColumn) -> RawColumn:
    """A training column of text as numbers, if it holds amounts. Any other column is returned as it is."""
    if not (column.is_text and column.levels and holds_amounts(column.levels)):
        return column
    parsed = as_numbers(column)
    if parsed.kind == "number":
        return parsed
    advice = "use NaN or None for a missing value, or list the column in categorical_features"
    return attrs.evolve(parsed, problem=f"mixes numbers with {parsed.problem}; {advice}")


def holds_amounts(levels: list[object]) -> bool:
    """Whether the distinct values of a column with text in it are amounts, but for a few stray words."""
    texts = [level for level in levels if isinstance(level, str)]
    if len(texts) < len(levels):
        if any(isinstance(level, float | np.floating) for level in levels):
            return True
        if all(map(_is_missing, texts)) and all(number_in(level) is not None for level in levels):
            return True
    if "." not in "".join(texts):
        return False
    amounts, n_words = [], 0
    for level in levels:
        number = number_in(level)
        n_words += number is None
        if n_words > _FEW_WORDS or (isinstance(level, str) and _CODE.match(level)):
            return False
        if number is not None and np.isfinite(float(number)):
            amounts.append(number)
    # Among few values, a word or a pair such as "3.1" and "3.10" shows that they are codes.
    if len(amounts) < _MANY_AMOUNTS and (n_words or _has_two_spellings(texts)):
        return False
    return any(amount % 1 for amount in amounts)


def _is_missing(text: str) -> bool:
    return text.strip().lower() in _MISSING


def _has_two_spellings(texts: list[str]) -> bool:
    fractions = {text.strip() for text in texts if "." in text and not _is_missing(text)}
    return len(set(map(number_in, fractions))) < len(fractions)
