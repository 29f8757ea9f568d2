"""The plain values that settings, labels and categories can be, each as a list of simpler values."""

import datetime
import decimal
import fractions
import functools
import operator
import sys
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np


@attrs.frozen
class Form:
    """`build(*parts(value))` equals `value`. `build` gets whatever a file holds, so it must be harmless."""

    cls: type
    parts: Callable[[Any], Any]
    build: Callable[..., Any]


def _fields(*names: str) -> Callable[[Any], list[Any]]:
    return lambda value: [getattr(value, name) for name in names]


def _as_text(cls: type, parse: Callable[[str], Any]) -> Form:
    return Form(cls, lambda value: [str(value)], parse)


def _random_state(key: np.ndarray, position: int, has_gauss: int, gauss: float) -> np.random.RandomState:
    if not 0 <= position <= 624:  # NumPy would read from there unchecked.
        raise ValueError("a random state's position is out of range")
    random = np.random.RandomState(0)
    random.set_state(("MT19937", key, position, has_gauss, gauss))
    return random


def _generator(state: Any) -> np.random.Generator:
    bits = np.random.PCG64(0)
    bits.state = state
    return np.random.Generator(bits)


_CLOCK = ("hour", "minute", "second", "microsecond", "tzinfo")
_FORMS = {
    "float": _as_text(float, float),  # Only NaN and the infinities, which JSON lacks.
    "tuple": Form(tuple, list, lambda *items: items),
    "set": Form(set, lambda items: sorted(items, key=repr), lambda *items: set(items)),
    "frozenset": Form(frozenset, lambda items: sorted(items, key=repr), lambda *items: frozenset(items)),
    "dict": Form(dict, lambda mapping: map(list, mapping.items()), lambda *pairs: dict(pairs)),
    "bytes": Form(bytes, lambda value: [value.hex()], bytes.fromhex),
    "decimal": _as_text(decimal.Decimal, decimal.Decimal),
    "fraction": Form(
        fractions.Fraction,
        _fields("numerator", "denominator"),
        lambda a, b: fractions.Fraction(a, operator.index(b)),
    ),
    "uuid": _as_text(uuid.UUID, uuid.UUID),
    "date": _as_text(datetime.date, datetime.date.fromisoformat),
    "time": Form(datetime.time, _fields(*_CLOCK), datetime.time),
    "datetime": Form(
        datetime.datetime,
        _fields("fold", "year", "month", "day", *_CLOCK),
        lambda fold, *fields: datetime.datetime(*fields, fold=fold),
    ),
    "timedelta": Form(datetime.timedelta, _fields("days", "seconds", "microseconds"), datetime.timedelta),
    "timezone": Form(datetime.timezone, lambda zone: [zone.utcoffset(None)], datetime.timezone),
    "zoneinfo": Form(zoneinfo.ZoneInfo, _fields("key"), zoneinfo.ZoneInfo),
    "random_state": Form(np.random.RandomState, lambda random: random.get_state()[1:], _random_state),
    "generator": Form(np.random.Generator, lambda random: [random.bit_generator.state], _generator),
}


@functools.cache
def _pandas_forms() -> dict[str, Form]:
    import pandas as pd

    def timestamp(instant: np.datetime64, zone: datetime.tzinfo | None) -> Any:
        if not isinstance(zone, datetime.tzinfo | None):  # pandas would take text as a file to open.
            raise TypeError("a time stamp's zone is not a time zone")
        return pd.Timestamp(instant) if zone is None else pd.Timestamp(instant, tz="UTC").tz_convert(zone)

    return {
        "pandas.timestamp": Form(pd.Timestamp, _fields("asm8", "tzinfo"), timestamp),
        "pandas.timedelta": Form(pd.Timedelta, _fields("asm8"), pd.Timedelta),
        "pandas.interval": Form(pd.Interval, _fields("left", "right", "closed"), pd.Interval),
        "pandas.period": Form(
            pd.Period, _fields("ordinal", "freqstr"), lambda at, unit: pd.Period(ordinal=at, freq=unit)
        ),
        "pandas.index": Form(pd.Index, list, lambda *items: pd.Index(list(items))),
        "pandas.series": Form(
            pd.Series, lambda series: map(list, series.items()), lambda *pairs: pd.Series(dict(pairs))
        ),
    }


_TAGS = {form.cls: tag for tag, form in _FORMS.items()}


def tag_of(value: Any) -> str | None:
    """The name of the value's form, if it has one."""
    if isinstance(value, np.random.Generator) and type(value.bit_generator) is not np.random.PCG64:
        return None
    if type(value) in _TAGS or "pandas" not in sys.modules:
        return _TAGS.get(type(value))
    return next((tag for tag, form in _pandas_forms().items() if isinstance(value, form.cls)), None)


def form_of(tag: str) -> Form:
    return (_pandas_forms() if tag.startswith("pandas.") else _FORMS)[tag]
