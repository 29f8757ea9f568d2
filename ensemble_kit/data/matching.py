"""Finds a level among the training categories when it comes back as another type, such as 1 for "1"."""

import datetime
from collections import defaultdict

import numpy as np

from ensemble_kit.data.text_numbers import is_number, number_in

_BOOLEANS = {"false": 0, "true": 1}


class CategoryMatcher:
    def __init__(self, categories: tuple[object, ...]) -> None:
        self._categories = categories
        self._types = {kind for category in categories for kind in _types_of(category)}
        self._by_value: dict[float, list[int]] = defaultdict(list)
        self._by_float32: dict[float, list[int]] = defaultdict(list)
        self._by_float64: dict[float, list[int]] = defaultdict(list)
        for position, value in enumerate(map(_value_of, categories)):
            if value is not None:
                self._by_value[value].append(position)
                self._by_float32[_as_float32(value)].append(position)
                self._by_float64[float(value)].append(position)

    def candidates(self, level: object, source: np.dtype) -> list[int]:
        """The positions of the categories that a level may stand for, given the dtype that it came in."""
        value = _value_of(level)
        if value is None:
            return []
        if source.kind == "f":
            found = (self._by_float32 if source == np.float32 else self._by_float64).get(value, [])
        else:
            found = self._by_value.get(value, [])
        if not found and value % 1:  # It or the category may have been a float32 at some point.
            rounded = _as_float32(value)
            found = (self._by_float32 if rounded == value else self._by_value).get(rounded, [])
        if isinstance(level, str):  # Two texts, such as "01" and "1", match only if they are equal.
            return [position for position in found if not isinstance(self._categories[position], str)]
        return found

    def is_comparable(self, level: object) -> bool:
        """Whether any category is of a type that this level could match."""
        return not self._types.isdisjoint(_types_of(level))


def _value_of(level: object) -> float | None:
    value = _BOOLEANS.get(level.lower(), number_in(level)) if isinstance(level, str) else number_in(level)
    return value if value == value else None


def _as_float32(value: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(value))


def _types_of(level: object) -> set[type]:
    if is_number(level):
        return {float}
    if isinstance(level, str):  # Text for a missing number, such as "nan", counts as a number too.
        return {str} if number_in(level) is None and _value_of(level) is None else {str, float}
    bases = (datetime.datetime, datetime.timedelta, tuple)
    return {next((base for base in bases if isinstance(level, base)), type(level))}
