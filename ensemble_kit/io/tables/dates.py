"""Dates as people and spreadsheets write them."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d.*)?")
_DATE_AND_TIME = re.compile(
    r"""(
        \d{4}[-/.]\d\d?[-/.]\d\d?
      | \d\d?[-/]\d\d?[-/](?:\d\d){1,2}
      | \d\d?\.\ ?\d\d?\.\ ?\d{4} | \d\d\.\d\d\.\d\d       # Not 1.2.10, which is a version.
      | \d\d?[-\ ][A-Za-z]{3,9},?[-\ ](?:\d\d){1,2}
      | [A-Za-z]{3,9}\.?\ \d\d?,?\ \d{4}
    )(?:,?\ +(\d\d?:\d\d.*))?""",
    re.VERBOSE,
)
_CLEAR = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%d %b %y", "%b %d %Y", "%B %d %Y")
_MONTH_FIRST = ("%m %d %Y", "%m %d %y")
_DAY_FIRST = ("%d %m %Y", "%d %m %y")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")


def looks_like_date(cell: str) -> bool:
    return bool(_ISO.fullmatch(cell) or _DATE_AND_TIME.fullmatch(cell))


def read_dates(cells: Sequence[str]) -> np.ndarray:
    """Microseconds since 1970 (UTC) if the month comes first, and if the day does: shape (cells, 2).

    NaN where a cell is no date.
    """
    text = np.array(cells, dtype=object)
    values = np.full((len(cells), 2), np.nan)
    is_iso = np.array([bool(_ISO.fullmatch(cell)) for cell in cells], dtype=bool)
    values[is_iso] = _parse(text[is_iso], ["ISO8601"])[:, None]

    matches = [
        None if iso else _DATE_AND_TIME.fullmatch(cell) for cell, iso in zip(cells, is_iso, strict=True)
    ]
    found = np.flatnonzero([match is not None for match in matches])
    spaced = np.array(
        [f"{re.sub(r'[-/., ]+', ' ', match[1])} {match[2] or ''}".strip() for match in matches if match],
        dtype=object,
    )
    for reading, dates in enumerate((_MONTH_FIRST, _DAY_FIRST)):
        values[found, reading] = _parse(spaced, [date + time for date in dates + _CLEAR for time in _TIMES])
    # Nobody who writes dots puts the month first.
    dotted = [index for index, match in enumerate(matches) if match and re.match(r"\d\d?\.", match[1])]
    values[dotted, 0] = values[dotted, 1]
    return values


def as_datetimes(microseconds: np.ndarray) -> np.ndarray:
    known = ~np.isnan(microseconds)
    dates = np.full(len(microseconds), np.datetime64("NaT", "us"))
    dates[known] = microseconds[known].astype(np.int64).view("datetime64[us]")
    return dates


def _parse(cells: np.ndarray, formats: Sequence[str]) -> np.ndarray:
    values = np.full(len(cells), np.nan)
    for format in formats:
        left = np.flatnonzero(np.isnan(values))
        if not len(left):
            break
        dates = pd.to_datetime(cells[left], format=format, errors="coerce", utc=True).as_unit("us")
        values[left] = np.where(dates.isna(), np.nan, dates.asi8)
    return values
