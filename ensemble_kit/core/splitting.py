"""Which rows are held out: for early stopping, and for stacking's folds."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ensemble_kit.core.settings import is_integer
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.validation import present_values

Split = tuple[np.ndarray, np.ndarray]


class Splitter(Protocol):
    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterable[Split]: ...


def hold_out(data: Data, fraction: float, seed: int) -> Split:
    """Training and validation rows. Each class gives the same share, and keeps a row to learn from.

    `row_arrays["strata"]` can stand in for the classes. Copies of a row stay on one side.
    """
    units, first = _units(data)
    y = data.row_arrays.get("strata", data.y)[first]
    is_stratified = data.classes is not None or "strata" in data.row_arrays
    order = np.random.default_rng([seed, 3]).permutation(len(y))
    if is_stratified:
        order = order[np.argsort(y[order], kind="stable")]
    is_held = np.empty(len(y), dtype=bool)
    is_held[order] = np.diff(np.floor(np.arange(len(y) + 1) * fraction + 1e-9)) > 0
    if is_stratified:
        is_held[order[np.flatnonzero(np.diff(y[order], prepend=-1))]] = False
    return np.flatnonzero(~is_held[units]), np.flatnonzero(is_held[units])


def present_groups(groups: ArrayLike | None, present: np.ndarray) -> np.ndarray | None:
    return None if groups is None else checked_groups(present_values("groups", groups, present))


def checked_groups(groups: np.ndarray | None) -> np.ndarray | None:
    if groups is not None and (groups == groups[0]).all():
        raise ValueError("groups puts every row in one group, so none can be held out.")
    return groups


def folds_of(
    cv: Any, data: Data, groups: np.ndarray | None, present: np.ndarray, seed: int | None = None
) -> list[Split]:
    """Training and test positions in `data`, from a number of folds, a splitter, or the user's own pairs.

    No fold tests a copy of a row that it trains on. With a `seed`, a number of folds is shuffled.
    """
    from sklearn.model_selection import PredefinedSplit

    if cv is None or is_integer(cv):
        cv = _plain_folds(cv or 5, data, groups, present, seed)
    if isinstance(cv, str):
        raise ValueError(f"cv must be a number of folds, a splitter or (train, test) pairs, not {cv!r}.")
    if isinstance(cv, PredefinedSplit):
        cv = cv.split()
    if hasattr(cv, "split"):
        positions, pairs = np.arange(len(data)), cv.split(data.X, data.y, groups)
    else:
        positions, pairs = np.where(present, np.cumsum(present) - 1, -1), cv  # These count absent rows too.
    folds = [_fold_of(pair, positions) for pair in pairs]
    if any(np.isin(testing, training).any() for training, testing in folds):
        raise ValueError("cv gave a fold that tests rows which it also trains on.")
    if data.copies is not None and (groups is None or not _are_repeated_measurements(data)):
        folds = [_without_twins(fold, data.copies, may_move=groups is None) for fold in folds]
    folds = [(training, testing) for training, testing in folds if len(training) and len(testing)]
    if not folds:
        raise ValueError("cv gave no fold that has both training and test rows.")
    return folds


def _plain_folds(
    n_folds: int, data: Data, groups: np.ndarray | None, present: np.ndarray, seed: int | None
) -> Any:
    """scikit-learn's folds for a number, in which the copies of a row count as one row."""
    from sklearn.model_selection import GroupKFold, check_cv

    units, first = _units(data)
    n_folds = min(n_folds, len(first) if groups is None else len(set(groups.tolist())))
    if n_folds < 2:
        raise ValueError("Folds need at least two rows or groups, but there is 1 sample.")
    if groups is not None:
        return GroupKFold(n_folds)
    if seed is not None:
        order = np.random.default_rng([seed, 4]).permutation(len(first))
        units, first = order.argsort()[units], first[order]
    y, rows = data.y[first], np.flatnonzero(present)
    is_stratified = data.classes is not None and np.bincount(y).max() >= n_folds
    splits = check_cv(n_folds, y, classifier=is_stratified).split(first, y)
    return [(rows[np.isin(units, training)], rows[np.isin(units, testing)]) for training, testing in splits]


def _units(data: Data) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group of copies, and each group's first row."""
    if data.copies is None:
        return np.arange(len(data)), np.arange(len(data))
    return data.copies, np.unique(data.copies, return_index=True)[1]


def _are_repeated_measurements(data: Data) -> bool:
    """Whether equal rows often have other targets, as when each group rates the same items."""
    units, first = _units(data)
    is_repeat = first[units] != np.arange(len(data))
    return bool(np.mean(data.y[is_repeat] != data.y[first[units]][is_repeat]) > 0.1)


def _without_twins(fold: Split, copies: np.ndarray, may_move: bool) -> Split:
    """Copies that the fold parts move to the side of the first of them, unless that would break up the fold's
    order or its groups. Then one side leaves them out."""
    training, testing = fold
    is_twin = np.isin(copies[training], copies[testing])
    if not is_twin.any():
        return fold
    if not may_move:
        return training[~is_twin], testing
    if training.max() < testing.min():
        return training, testing[~np.isin(copies[testing], copies[training])]
    rows = np.sort(np.concatenate(fold))
    groups, first = np.unique(copies[rows], return_index=True)
    is_tested = np.isin(copies[rows], groups[np.isin(rows[first], testing)])
    return rows[~is_tested], rows[is_tested]


def _fold_of(pair: Any, positions: np.ndarray) -> Split:
    try:
        training, testing = (positions[np.asarray(rows)] if len(rows) else positions[:0] for rows in pair)
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(
            f"cv must give (train, test) positions among {len(positions)} rows: {error}."
        ) from None
    return training[training >= 0], testing[testing >= 0]
