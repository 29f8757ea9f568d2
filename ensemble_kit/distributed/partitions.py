"""Dask collections as a list of partitions, and how a worker reads one."""

import contextlib
from collections.abc import Iterator
from typing import Any

import attrs
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.delayed import Delayed, delayed

from ensemble_kit.data.dataset import Data
from ensemble_kit.data.validation import InputValidator
from ensemble_kit.distributed.refusals import refuse

#: The partition's number, and its part of `X`, `y` and the weights or None. Delayed until a worker has it.
Partition = tuple[int, Any, Any, Any]


def partitions_of(X: Any, y: Any, weights: Any, suffix: str = "") -> list[Partition]:
    X = whole_rows(X, f"X{suffix}")
    if X.ndim != 2:
        raise ValueError(f"X{suffix} must be a table of rows and columns, but has {X.ndim} dimension(s).")
    tables = _parts(X)
    targets = _parts_beside(X, y, f"y{suffix}")
    weights = [None] * len(tables) if weights is None else _parts_beside(X, weights, f"sample_weight{suffix}")
    return list(zip(range(len(tables)), tables, targets, weights, strict=True))


def whole_rows(collection: Any, name: str) -> Any:
    """The collection, with no row cut across partitions."""
    if not isinstance(collection, da.Array | dd.DataFrame | dd.Series):
        raise TypeError(
            f"{name} must be a Dask DataFrame, Series or Array, not {type(collection).__name__}. "
            "For rows that are in memory, call the model's own method."
        )
    if isinstance(collection, da.Array) and collection.ndim == 2 and collection.numblocks[1] > 1:
        return collection.rechunk({1: -1})
    return collection


def _parts(collection: Any) -> list[Delayed]:
    # Optimised apart, X and y would each repeat the steps that they share, and a shuffle that is run twice
    # gives its rows in two orders.
    parts = collection.to_delayed(optimize_graph=False)
    return parts if isinstance(parts, list) else parts.ravel().tolist()


def _parts_beside(X: Any, column: Any, name: str) -> list[Delayed]:
    column = whole_rows(column, name)
    if (
        isinstance(X, da.Array)
        and isinstance(column, da.Array)
        and not np.isnan(X.shape[0] + column.shape[0])
    ):
        if len(X) != len(column):
            raise ValueError(f"X has {len(X)} rows, but {name} has {len(column)}.")
        column = column.rechunk({0: X.chunks[0]})
    if column.npartitions != X.npartitions:
        raise ValueError(
            f"X has {X.npartitions} partitions, but {name} has {column.npartitions}. Use one table."
        )
    return _parts(column)


def shared(value: Any) -> Delayed:
    """A value that many tasks take, as one node of the graph, so that it is sent once."""
    return delayed(value, traverse=False, pure=False)


class PartitionValidator(InputValidator):
    def labels(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Many numbers that occur once pass for a quantity. Only the whole table can show that they do."""
        classes, codes = super().labels(np.append(y, np.unique(y)) if y.dtype.kind in "iuf" else y)
        return classes, codes[: len(y)]


@attrs.frozen(eq=False)
class Reader:
    """Checks a partition as `fit` checks a table, but leaves the weights' scale to the whole table."""

    validator: InputValidator  #: without `class_weight`, which depends on all partitions
    class_factors: np.ndarray | None = None  #: for each of `validator.classes`
    weight_unit: float = 1.0

    def read(self, partition: Partition) -> Data | None:
        """The rows whose weight is not 0, or None if there are none."""
        number, X, y, weights = partition
        if not isinstance(X, np.ndarray | pd.DataFrame):
            refuse(f"A partition of type {type(X).__name__}", "use pandas frames or dense NumPy arrays")
        if len(X) == len(y) == 0 or (weights is not None and len(weights) == len(X) and not np.any(weights)):
            return None
        with naming(number):
            data, present = self.validator.read(X, y, weights)
        weights = np.ones(len(X)) if weights is None else np.array(weights, dtype=float)
        if self.class_factors is not None:
            weights[present] *= self.class_factors[data.y]
            if not weights[present].all():
                return attrs.evolve(self, class_factors=None).read((number, X, y, weights))
        return attrs.evolve(
            data, weights=np.maximum(weights[present] / self.weight_unit, np.finfo(float).tiny)
        )

    def read_again(self, partition: Partition, n_rows: int) -> Data:
        """A partition in which the first pass found `n_rows`."""
        data = self.read(partition)
        if data is None or len(data) != n_rows:
            raise ValueError(
                f"Partition {partition[0]} had {n_rows} rows, and has {len(data or ())} when read again. "
                "The table must not change during the fit: persist it, or seed whatever samples it."
            )
        return data


@contextlib.contextmanager
def naming(number: int) -> Iterator[None]:
    """Messages count rows from the start of their partition, so say which that is."""
    try:
        yield
    except (ValueError, TypeError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"In partition {number}: {error}") from error
