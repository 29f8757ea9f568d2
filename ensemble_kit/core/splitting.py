"""Which rows are held out: for early stopping, and for stacking's folds."""

from typing import Any

import numpy as np

from ensemble_kit.core.settings import is_integer
from ensemble_kit.data.dataset import Data

Split = tuple[np.ndarray, np.ndarray]


def hold_out(data: Data, fraction: float, seed: int) -> Split:
    """Training and validation rows. Each class gives the same share, and keeps a row to learn from."""
    order = np.random.default_rng([seed, 3]).permutation(len(data))
    if data.classes is not None:
        order = order[np.argsort(data.y[order], kind="stable")]
    is_held = np.diff(np.floor(np.arange(len(data) + 1) * fraction + 1e-9)) > 0
    if data.classes is not None:
        is_held[np.flatnonzero(np.diff(data.y[order], prepend=-1))] = False
    return np.sort(order[~is_held]), np.sort(order[is_held])


def present_groups(groups: Any, present: np.ndarray) -> np.ndarray | None:
    if groups is None:
        return None
    import pandas as pd

    if len(groups) != len(present):
        raise ValueError(f"groups has {len(groups)} entries, but X has {len(present)} rows.")
    groups = np.asarray(groups)[present]
    if (is_missing := pd.isna(groups)).any():
        raise ValueError(f"groups has no value in row {np.flatnonzero(present)[is_missing.argmax()]}.")
    if len(pd.unique(groups)) < 2:
        raise ValueError("groups puts every row in one group, so none can be held out.")
    return groups


def folds_of(cv: Any, data: Data, groups: np.ndarray | None, present: np.ndarray) -> list[Split]:
    """Training and test positions in `data`, from a number of folds, a splitter, or the user's own pairs."""
    from sklearn.model_selection import GroupKFold, PredefinedSplit, check_cv

    if cv is None or is_integer(cv):
        n_folds = min(cv or 5, len(data) if groups is None else len(set(groups.tolist())))
        if n_folds < 2:
            raise ValueError("Folds need at least two rows or groups, but there is 1 sample.")
        is_stratified = data.classes is not None and np.bincount(data.y).max() >= n_folds
        cv = check_cv(n_folds, data.y, classifier=is_stratified) if groups is None else GroupKFold(n_folds)
    if isinstance(cv, str):
        raise ValueError(f"cv must be a number of folds, a splitter or (train, test) pairs, not {cv!r}.")
    if isinstance(cv, PredefinedSplit):
        cv = cv.split()
    if hasattr(cv, "split"):
        positions, pairs = np.arange(len(data)), cv.split(data.X, data.y, groups)
    else:
        positions, pairs = np.where(present, np.cumsum(present) - 1, -1), cv  # These count absent rows too.
    folds = [_fold_of(pair, positions) for pair in pairs]
    folds = [(training, testing) for training, testing in folds if len(training) and len(testing)]
    if not folds:
        raise ValueError("cv gave no fold that has both training and test rows.")
    if any(np.isin(testing, training).any() for training, testing in folds):
        raise ValueError("cv gave a fold that tests rows which it also trains on.")
    return folds


def _fold_of(pair: Any, positions: np.ndarray) -> Split:
    try:
        training, testing = (positions[np.asarray(rows)] if len(rows) else positions[:0] for rows in pair)
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(
            f"cv must give (train, test) positions among {len(positions)} rows: {error}."
        ) from None
    return training[training >= 0], testing[testing >= 0]
