"""What every model is asked to do: the task, the rows and the folds."""

import re
from collections.abc import Iterable
from functools import cached_property

import attrs
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ensemble_kit.analysis.evaluation import tables
from ensemble_kit.analysis.evaluation.folds import CrossValidation, Folds, make_folds
from ensemble_kit.core.learner_settings import kind_of
from ensemble_kit.data.containers import Table
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.schema import Schema
from ensemble_kit.data.validation import InputValidator, checked_weights, distinct_labels
from ensemble_kit.protocols import Learner

CLASSIFICATION, REGRESSION = "classification", "regression"
# Whole numbers with more distinct values than this are counts or amounts, not the codes of classes.
MAX_INFERRED_CLASSES = 20
MAX_TEST_ROWS = 3_000
# What pandas, polars, R and spreadsheets call the row numbers that they save.
_UNNAMED = re.compile(r"(Unnamed: \d+(\.\d+)?|__index_level_\d+__|\.\.\.1|)")
_INDEX_NAME = re.compile(r"(?i:index|level_0|row[ _.]?(names?|n[or]|num(ber)?|id)?)")

TestSet = tuple[Table, ArrayLike] | tuple[Table, ArrayLike, ArrayLike | None]


@attrs.frozen(eq=False, slots=False)
class Problem:
    """A fold's training rows index `data`. Its test rows index `scored`, which is `data` or the test set."""

    data: Data
    scored: Data
    present: np.ndarray  #: which of the user's rows `data` holds: those whose weight is not 0
    scored_present: np.ndarray
    folds: Folds
    seed: int
    row_number_columns: list[str]  #: left out of `data`

    @property
    def classifies(self) -> bool:
        return self.data.classes is not None

    @property
    def task(self) -> str:
        return CLASSIFICATION if self.classifies else REGRESSION

    @property
    def classes(self) -> np.ndarray:
        """Sorted; empty for regression."""
        return self.data.classes if self.classifies else np.empty(0)

    @cached_property
    def names(self) -> list[str]:
        schema = self.data.schema
        return [str(name) if schema.has_names else f"x[{name}]" for name in schema.names]

    def random(self) -> np.random.Generator:
        """A fresh generator, so that no analysis depends on those that ran before it."""
        return np.random.default_rng(self.seed)

    def training_sample(self, fold: int, max_rows: int, random: np.random.Generator | None = None) -> Data:
        rows = self.folds.splits[fold][0]
        return self.data.take(tables.sample_rows(self.data, rows, max_rows, random or self.random()))

    def test_sample(self, fold: int, max_rows: int = MAX_TEST_ROWS) -> Data:
        rows = self.folds.splits[fold][1]
        return self.scored.take(tables.sample_rows(self.scored, rows, max_rows, self.random()))


def infer_task(y: ArrayLike) -> str:
    """Text, categories, booleans and a few repeated whole numbers are classes. All else is regression."""
    target = y if isinstance(y, pd.Series) else pd.Series(np.asarray(y).ravel()).infer_objects()
    if target.dtype.kind not in "iuf":
        return CLASSIFICATION
    values = target.dropna().unique().astype(float)
    few = len(values) <= max(2, min(MAX_INFERRED_CLASSES, len(target) // 3))
    return CLASSIFICATION if few and (values == np.round(values)).all() else REGRESSION


def task_of(model: Learner) -> str | None:
    """The task that a model declares. A plain learner may declare none."""
    return {"classifier": CLASSIFICATION, "regressor": REGRESSION}.get(kind_of(model) or "")


def choose_task(task: str | None, y: ArrayLike, models: Iterable[Learner]) -> str:
    if task not in (None, CLASSIFICATION, REGRESSION):
        raise ValueError(f"task must be 'classification', 'regression' or None, not {task!r}.")
    declared = {kind for model in models if (kind := task_of(model))}
    if task is None and len(declared) == 1 and np.asarray(y).dtype.kind in "iuf":
        return declared.pop()
    return task or infer_task(y)


def read_problem(
    X: Table,
    y: ArrayLike,
    task: str,
    seed: int,
    *,
    sample_weight: ArrayLike | None = None,
    cv: CrossValidation = 5,
    groups: ArrayLike | None = None,
    time: ArrayLike | None = None,
    test: TestSet | None = None,
) -> Problem:
    data, present = _read(task, None, X, y, sample_weight)
    _check_classes(data)
    row_numbers = [j for j in range(len(data.schema)) if _is_row_numbers(data, j)]
    dropped = [str(data.schema.names[j]) for j in row_numbers]
    if len(row_numbers) == len(data.schema):
        raise ValueError(f"X has no features: its column {dropped[0]!r} holds row numbers.")
    if row_numbers:
        data = tables.select_columns(data, [j for j in range(len(data.schema)) if j not in row_numbers])
    if test is None:
        return Problem(
            data, data, present, present, make_folds(data, present, cv, groups, time, seed), seed, dropped
        )
    if time is not None:
        raise ValueError("time makes folds, so it cannot be given with a test set.")
    scored, scored_present = _read(task, data.schema, *test)
    if task == CLASSIFICATION:
        data, scored = _with_shared_classes(data, scored)
    whole = Folds([(np.arange(len(data)), np.arange(len(scored)))], f"a test set of {len(scored):,} rows")
    return Problem(data, scored, present, scored_present, whole, seed, dropped)


def _read(
    task: str, schema: Schema | None, X: Table, y: ArrayLike, weights: ArrayLike | None = None
) -> tuple[Data, np.ndarray]:
    data, present = InputValidator(owner="compare", is_classifier=task == CLASSIFICATION, schema=schema).read(
        X, y, weights
    )
    # Other libraries' penalties depend on the scale of the weights, so they get them as the user gave them.
    given = checked_weights(weights, len(present))[present]
    return Data(data.parsed, data.schema, data.y, data.classes, given), present


def _check_classes(data: Data) -> None:
    if data.classes is None:
        return
    if len(data.classes) < 2:
        raise ValueError(
            f"y has only one class, {data.classes.tolist()[0]!r}, so there is nothing to predict."
        )
    if len(data.classes) > max(MAX_INFERRED_CLASSES, len(data) // 2):
        raise ValueError(
            f"y has {len(data.classes):,} different values in {len(data):,} rows, too many to be classes. "
            "Is it the right column? If it holds amounts, use task='regression'."
        )


def _is_row_numbers(data: Data, position: int) -> bool:
    """It takes the name as well as the values, since a year or an age can also count up by one."""
    column = data.schema.columns[position]
    is_unnamed = _UNNAMED.fullmatch(str(column.name))
    if column.kind != "number" or not (is_unnamed or _INDEX_NAME.fullmatch(str(column.name))):
        return False
    values = tables.numbers_of(data, position)
    distinct = len(np.unique(values)) / len(values)
    # Tables that were joined end to end, or oversampled, repeat their row numbers.
    counts_up = np.mean(np.diff(values) == 1) > 0.9 if len(values) > 1 else False
    return bool(
        (values == np.floor(values)).all() and (counts_up or distinct > (0.2 if is_unnamed else 0.99))
    )


def _with_shared_classes(data: Data, test: Data) -> tuple[Data, Data]:
    """The test set may lack a class, or have one that training lacks."""
    if not set(data.classes.tolist()) & set(test.classes.tolist()):
        raise ValueError(
            f"The test set has labels such as {test.classes[:3].tolist()}, "
            f"and none of the training labels, such as {data.classes[:3].tolist()}."
        )
    classes, positions = distinct_labels(np.concatenate([data.classes, test.classes]))
    own, theirs = np.split(positions, [len(data.classes)])
    return attrs.evolve(data, y=own[data.y], classes=classes), attrs.evolve(
        test, y=theirs[test.y], classes=classes
    )
