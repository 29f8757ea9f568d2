"""Chooses the splitter for a comparison. The core's `folds_of` applies it, and keeps copies together."""

import warnings
from collections.abc import Iterable

import attrs
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import model_selection
from sklearn.model_selection import BaseCrossValidator, BaseShuffleSplit

from ensemble_kit.core.splitting import Split, folds_of, present_groups
from ensemble_kit.data.dataset import Data

CrossValidation = int | BaseCrossValidator | BaseShuffleSplit | Iterable[tuple[ArrayLike, ArrayLike]]


@attrs.frozen(eq=False)
class Folds:
    splits: list[Split]
    description: str
    groups: np.ndarray | None = None
    copies: np.ndarray | None = None  #: see `Data.copies`
    is_shuffled: bool = False  #: whether single rows were dealt at random, with no regard to their order

    def __len__(self) -> int:
        return len(self.splits)


def make_folds(
    data: Data,
    present: np.ndarray,
    cv: CrossValidation,
    groups: ArrayLike | None,
    time: ArrayLike | None,
    seed: int,
) -> Folds:
    labels = present_groups(None if groups is None else np.ravel(groups), present)
    n_folds = int(cv) if isinstance(cv, int | np.integer) else None
    if time is not None and (n_folds is None or groups is not None):
        raise ValueError("time needs a number of folds as cv, and cannot be given with groups.")
    if n_folds is not None and n_folds < 2:
        raise ValueError(f"cv must be at least 2, not {cv}.")
    if n_folds is not None and time is not None:
        cv, words = _time_splits(time, present, n_folds), "folds in time order"
    elif n_folds is not None:
        cv, words = _shuffled_splitter(data, labels, n_folds, seed)
    elif hasattr(cv, "split") or isinstance(cv, Iterable):
        words = f"folds by {type(cv).__name__}" if hasattr(cv, "split") else "folds as given"
    else:
        raise ValueError(f"cv must be a number of folds, a splitter or (train, test) pairs, not {cv!r}.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # The comparison's notes name it.
        splits = folds_of(cv, data, labels, present)
    words = words.replace("folds", "split") if len(splits) == 1 else words
    is_shuffled = n_folds is not None and time is None and groups is None
    return Folds(splits, f"{len(splits)} {words}", labels, data.copies, is_shuffled)


def _shuffled_splitter(
    data: Data, groups: np.ndarray | None, n_folds: int, seed: int
) -> tuple[BaseCrossValidator, str]:
    units = len(data) if groups is None else len(pd.unique(groups))
    if n_folds > units:
        raise ValueError(
            f"There are only {units} {'rows' if groups is None else 'groups'} for {n_folds} folds."
        )
    is_stratified = data.classes is not None and np.bincount(data.y).max() >= n_folds
    words = "stratified folds" if is_stratified else "shuffled folds"
    splitter: type
    if groups is None:
        splitter = model_selection.StratifiedKFold if is_stratified else model_selection.KFold
    else:
        splitter = model_selection.StratifiedGroupKFold if is_stratified else model_selection.GroupKFold
        words += " that keep groups together"
    return splitter(n_folds, shuffle=True, random_state=seed), words


def _time_splits(time: ArrayLike, present: np.ndarray, n_folds: int) -> list[Split]:
    """Cuts the rows into periods of about equal size, and tests each on all before it. Ties stay together."""
    if np.shape(time) != present.shape:
        raise ValueError(
            f"time needs one value for each of the {len(present)} rows. Its shape is {np.shape(time)}."
        )
    rows = np.flatnonzero(present)
    times = pd.Series(time).iloc[rows].infer_objects()
    if times.isna().any():
        raise ValueError(f"time has no value in row {rows[times.isna().argmax()]}.")
    if times.dtype.kind == "O" and not getattr(times.dtype, "ordered", hasattr(times.dtype, "freq")):
        parsed = pd.to_datetime(times.astype(str), format="ISO8601", utc=True, errors="coerce")
        if parsed.isna().any():
            raise ValueError(f"time must hold numbers or dates, not {times.iloc[parsed.isna().argmax()]!r}.")
        times = parsed
    ranks, distinct = pd.factorize(times, sort=True)
    if len(distinct) <= n_folds:
        raise ValueError(
            f"time has only {len(distinct)} different values, and {n_folds} folds need {n_folds + 1}."
        )
    steps = np.arange(1, n_folds + 1)
    starts = np.sort(ranks)[steps * len(ranks) // (n_folds + 1)]
    # Where many rows share a time, each period must still get a time of its own.
    starts = np.maximum.accumulate(np.clip(starts - steps, 0, len(distinct) - n_folds - 1)) + steps
    periods = np.searchsorted(starts, ranks, side="right")
    return [(rows[periods < period], rows[periods == period]) for period in steps]
