"""Samples and columns of a `Data`. Its table keeps its kind, so each model sees what the user gave."""

from collections.abc import Sequence

import numpy as np

from ensemble_kit.data.containers import Table, take_columns
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.schema import Schema


def sample_rows(data: Data, rows: np.ndarray, max_rows: int, random: np.random.Generator) -> np.ndarray:
    """Some of `rows` at random, in order. A class that the draw missed gets one row."""
    shuffled = random.permutation(rows)
    if data.classes is None:
        return np.sort(shuffled[:max_rows])
    return np.union1d(shuffled[:max_rows], shuffled[np.unique(data.y[shuffled], return_index=True)[1]])


def with_table(data: Data, X: Table, schema: Schema | None = None) -> Data:
    """The same targets and weights beside other features."""
    return Data(X, schema or data.schema, data.y, data.classes, data.weights)


def select_columns(data: Data, positions: Sequence[int]) -> Data:
    schema = Schema(tuple(data.schema.columns[position] for position in positions), data.schema.has_names)
    return with_table(data, take_columns(data.X, list(positions)), schema)


def readable_columns(data: Data) -> list[int]:
    """The user's own models may take columns, such as lists, that ours cannot read."""
    return [position for position, column in enumerate(data.schema.columns) if column.kind != "other"]


def numbers_of(data: Data, position: int) -> np.ndarray:
    """One column as learners get it, with no need to read the others."""
    return select_columns(data, [position]).column(0)


def values_of(data: Data, position: int) -> np.ndarray:
    """One column as the user wrote it."""
    values = take_columns(data.X, [position])
    return (values.toarray() if hasattr(values, "toarray") else np.asarray(values))[:, 0]
