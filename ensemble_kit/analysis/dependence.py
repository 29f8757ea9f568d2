"""Partial dependence (Friedman, 2001) on columns of any type."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.utils import Bunch

from ensemble_kit.analysis.evaluation import tables
from ensemble_kit.core.settings import integer
from ensemble_kit.data.containers import Table
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.labels import as_columns, is_binary
from ensemble_kit.data.rearranging import with_column_from
from ensemble_kit.data.validation import checked_weights


def partial_dependence(
    model: Any,
    X: Table,
    features: str | int | list[str | int],
    *,
    grid_resolution: int = 100,
    sample_weight: ArrayLike | None = None,
) -> Bunch:
    """The mean prediction when every row is given the same value of a feature, for a grid of values.

    Parameters
    ----------
    model : estimator
        A fitted model.
    X : table
        The rows to average over.
    features : name, position or list of them
        The features to vary. Positions are in training order.
    grid_resolution : int
        A grid holds values that `X` has: all of them or, beyond this many, evenly spaced quantiles or the
        most common categories.
    sample_weight : array, optional
        A weight for each row.

    Returns
    -------
    Bunch
        As in scikit-learn: `grid_values`, an array for each feature, and `average`, with an axis for the
        outputs and one for each feature. For two classes the one output is the second's probability.
    """
    if not hasattr(model, "read"):
        raise TypeError(f"partial_dependence takes a model of ensemble_kit, not a {type(model).__name__}.")
    if not integer(2).accepts(grid_resolution):
        raise ValueError(f"grid_resolution must be {integer(2).description}, not {grid_resolution!r}.")
    data = model.read(X)
    weights = checked_weights(sample_weight, len(data))
    data, weights = data.take(np.flatnonzero(weights)), weights[weights > 0]
    positions = data.schema.locate(features, "features")
    if not positions or len(set(positions)) < len(positions):
        raise ValueError(f"features must name at least one column, and each once, not {features!r}.")
    grids = [grid_rows(data, position, grid_resolution) for position in positions]
    predict = model.predict_proba if is_classifier(model) else model.predict
    average = mean_predictions(predict, data.X, weights, positions, grids)
    return Bunch(
        average=average[1:] if is_classifier(model) and is_binary(np.asarray(model.classes_)) else average,
        grid_values=[
            tables.values_of(data.take(rows), position)
            for position, rows in zip(positions, grids, strict=True)
        ],
    )


def mean_predictions(
    predict: Callable[[Table], np.ndarray],
    X: Table,
    weights: np.ndarray,
    positions: list[int],
    grids: list[np.ndarray],
) -> np.ndarray:
    """(n_outputs, *grid sizes). A grid lists the rows of `X` that hold its values."""
    averages = []
    for rows in itertools.product(*grids):
        table = X
        for position, row in zip(positions, rows, strict=True):
            table = with_column_from(table, position, np.full(len(weights), row))
        averages.append(
            np.average(as_columns(predict(table)).reshape(len(weights), -1), axis=0, weights=weights)
        )
    return np.transpose(averages).reshape(-1, *map(len, grids))


def grid_rows(data: Data, position: int, size: int) -> np.ndarray:
    """A row for each value of the grid, in the values' order."""
    column, numbers = data.schema.columns[position], tables.numbers_of(data, position)
    present = np.flatnonzero(~np.isnan(numbers))
    if not len(present):
        raise ValueError(f"Column {column.name!r} holds no value that the model knows.")
    _, first, counts = np.unique(numbers[present], return_index=True, return_counts=True)
    if len(first) <= size:
        return present[first]
    if column.kind == "category":
        return present[first[np.sort(np.argsort(-counts, kind="stable")[:size])]]
    return present[first[np.unique(np.searchsorted(counts.cumsum(), np.linspace(1, len(present), size)))]]
