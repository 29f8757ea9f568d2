"""Reads a survival target: for each row a time, and whether its event came then or it was censored."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ensemble_kit.data.containers import column_names, is_frame


def event_and_time(y: Any) -> tuple[ArrayLike, ArrayLike]:
    """The two columns, unchecked. scikit-survival's arrays may have any names: the event comes first."""
    if y is None:
        raise ValueError("A survival model requires y to be passed, but the target y is None.")
    names: Any = ()
    if is_frame(y):
        names = column_names(y) or ()
    elif isinstance(y, Mapping):
        names = list(y)
    elif isinstance(y, np.ndarray) and y.dtype.names:
        names = y.dtype.names
        if len(names) == 2 and y.dtype[0].kind == "b":
            return y[names[0]], y[names[1]]
    if "event" not in names or "time" not in names:
        found = f"it has {list(names)[:10]}" if len(names) else "it has no named columns"
        raise ValueError(
            f"y must be a data frame or a structured array with the columns 'event' and 'time', but {found}."
        )
    if np.asarray(y["time"]).dtype.kind in "mM":
        raise ValueError("y's time must be a number, such as the days since each row's start.")
    return y["event"], y["time"]


def checked_events(events: np.ndarray, times: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The events as booleans. `rows` are the user's numbers for these rows."""
    if times.min() < 0:
        raise ValueError(f"A time cannot be negative, and y has {times.min()} in row {rows[times.argmin()]}.")
    is_event = events == 1
    if (is_other := ~is_event & (events != 0)).any():
        raise ValueError(
            "y's event must be True or 1 where the event was seen, and False or 0 where the row is censored; "
            f"row {rows[is_other.argmax()]} has {events[is_other].tolist()[0]!r}."
        )
    if not is_event.any():
        raise ValueError("y has no event: every row is censored.")
    return is_event
