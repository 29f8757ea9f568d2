"""What every model is asked to do: the task, the rows and the folds."""

import numbers
import warnings
from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

from ensemble_kit.analysis.contest.rows import Rows
from ensemble_kit.core.learner_settings import kind_of
from ensemble_kit.data.containers import is_frame
from ensemble_kit.data.validation import label_positions

CLASSIFICATION, REGRESSION = "classification", "regression"
# Whole numbers with more distinct values than this are counts or amounts, not the codes of classes.
MAX_INFERRED_CLASSES = 20

Fold = tuple[np.ndarray, np.ndarray]


@attrs.frozen(eq=False)
class Problem:
    """A fold's training rows index `data`. Its test rows index `scored`, which is `data` or the test set."""

    data: Rows
    scored: Rows
    folds: list[Fold]
    task: str
    classes: np.ndarray  # Sorted; empty for regression.
    splitting: str  # How the folds were made, in words.
    seed: int

    @property
    def classifies(self) -> bool:
        return self.task == CLASSIFICATION

    def training_rows(self, fold: int) -> Rows:
        return self.data.take(self.folds[fold][0])

    def test_rows(self, fold: int) -> Rows:
        return self.scored.take(self.folds[fold][1])

    def codes(self, labels: np.ndarray) -> np.ndarray:
        """The position of each label in `classes`."""
        try:
            return label_positions(labels, self.classes)
        except KeyError as error:
            raise ValueError(f"It predicted {error}, which is not a class of y.") from None

    def random(self) -> np.random.Generator:
        """A fresh generator, so that no analysis depends on those that ran before it."""
        return np.random.default_rng(self.seed)


def infer_task(y: Any) -> str:
    """Text, categories, booleans and a few repeated whole numbers are classes. All else is regression."""
    target = y if isinstance(y, pd.Series) else pd.Series(np.asarray(y).ravel()).infer_objects()
    if target.dtype.kind not in "iuf":
        return CLASSIFICATION
    values = target.dropna().unique().astype(float)
    few = len(values) <= max(2, min(MAX_INFERRED_CLASSES, len(target) // 3))
    return CLASSIFICATION if few and (values == np.round(values)).all() else REGRESSION


def task_of(model: Any) -> str | None:
    """The task that a model declares. A plain learner may declare none."""
    return {"classifier": CLASSIFICATION, "regressor": REGRESSION}.get(kind_of(model) or "")


def choose_task(task: str | None, y: Any, models: Iterable[Any]) -> str:
    if task not in (None, CLASSIFICATION, REGRESSION):
        raise ValueError(f"task must be 'classification', 'regression' or None, not {task!r}.")
    declared = {kind for model in models if (kind := task_of(model))}
    if task is None and len(declared) == 1 and np.asarray(y).dtype.kind in "iuf":
        return declared.pop()
    return task or infer_task(y)


def pose(data: Rows, test: Rows | None, task: str, cv: Any, seed: int) -> Problem:
    scored = data if test is None else test
    if task == CLASSIFICATION:
        classes = _classes(data.y, scored.y)
    else:
        classes = np.empty(0)
        _check_amounts(data.y)
        _check_amounts(scored.y)
    if test is None:
        folds, splitting = _split(data, task, cv, seed)
    else:
        scored = _with_columns_of(data, test)
        folds, splitting = [(np.arange(len(data)), np.arange(len(test)))], f"a test set of {len(test):,} rows"
    return Problem(data, scored, folds, task, classes, splitting, seed)


def _classes(y: np.ndarray, test_y: np.ndarray) -> np.ndarray:
    known, tested = pd.unique(y), pd.unique(test_y)
    if len(known) < 2:
        raise ValueError(f"y has only one class, {known.tolist()[0]!r}, so there is nothing to predict.")
    if y.dtype.kind == "f" and (known != np.round(known)).any():
        raise ValueError("y has fractions, so it cannot be classes. Use regressors and task='regression'.")
    if len(known) > max(MAX_INFERRED_CLASSES, len(y) // 2):
        raise ValueError(
            f"y has {len(known):,} different values in {len(y):,} rows, too many to be classes. "
            "Is it the right column? If it holds amounts, use task='regression'."
        )
    if not set(known) & set(tested):
        raise ValueError(
            f"The test set has labels such as {tested[:3].tolist()}, "
            f"and none of the training labels, such as {known[:3].tolist()}."
        )
    try:
        return np.union1d(known, tested)
    except TypeError:
        raise ValueError("y mixes text with other values. Make its labels all of one type.") from None


def _check_amounts(y: np.ndarray) -> None:
    if y.dtype.kind not in "biuf":
        raise ValueError(f"Regression needs numbers, but y holds values such as {y.tolist()[0]!r}.")
    if not np.isfinite(y).all():
        raise ValueError(f"y is infinite in row {np.flatnonzero(~np.isfinite(y))[0]}.")


def _with_columns_of(data: Rows, test: Rows) -> Rows:
    if test.names == data.names:
        return test
    positions = {name: position for position, name in enumerate(test.names)}
    if absent := [name for name in data.names if name not in positions]:
        raise ValueError(f"The test set lacks the column {absent[0]!r}.")
    if not is_frame(test.X):
        raise ValueError(f"The test set has {len(test.names)} columns, and X has {len(data.names)}.")
    return test.select([positions[name] for name in data.names])


def _split(data: Rows, task: str, cv: Any, seed: int) -> tuple[list[Fold], str]:
    if isinstance(cv, numbers.Integral):
        splitter, splitting = _default_splitter(data, task, int(cv), seed)
        with warnings.catch_warnings():
            # The comparison's own notes name the rare classes.
            warnings.filterwarnings("ignore", "The least populated class")
            return list(splitter.split(data.y, data.y, data.groups)), splitting
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise ValueError(f"cv must be a number of folds, a splitter or (train, test) pairs, not {cv!r}.")
    pairs = cv.split(data.X, data.y, data.groups) if hasattr(cv, "split") else cv
    positions = np.arange(len(data))
    folds = [(positions[train], positions[test]) for train, test in pairs]
    if not folds or not all(len(train) and len(test) for train, test in folds):
        raise ValueError("cv must give at least one fold, each with training rows and test rows.")
    for number, (train, test) in enumerate(folds, start=1):
        if np.isin(test, train).any():
            raise ValueError(f"Fold {number} of cv would score rows that it also trains on.")
    count = "1 split" if len(folds) == 1 else f"{len(folds)} folds"
    return folds, f"{count} by {type(cv).__name__}" if hasattr(cv, "split") else f"{count} as given"


def _default_splitter(data: Rows, task: str, n_folds: int, seed: int) -> tuple[Any, str]:
    grouped = data.groups is not None
    units = len(data) if data.groups is None else len(pd.unique(data.groups))
    if n_folds < 2:
        raise ValueError(f"cv must be at least 2, not {n_folds}.")
    if n_folds > units:
        raise ValueError(f"There are only {units} {'groups' if grouped else 'rows'} for {n_folds} folds.")
    stratified = task == CLASSIFICATION and pd.Series(data.y).value_counts().max() >= n_folds
    plain, by_class = (GroupKFold, StratifiedGroupKFold) if grouped else (KFold, StratifiedKFold)
    splitter = (by_class if stratified else plain)(n_folds, shuffle=True, random_state=seed)
    words = f"{n_folds} {'stratified' if stratified else 'shuffled'} folds"
    return splitter, f"{words} that keep groups together" if grouped else words
