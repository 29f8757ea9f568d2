"""The isolation forest's learner: a tree of random cuts, whose output is the length of a row's path."""

import attrs
import numpy as np
from numpy.typing import ArrayLike

from ensemble_kit.data.encoding import MAX_SET_LEVELS, N_STATISTIC_LEVELS, Encoding
from ensemble_kit.data.schema import Schema
from ensemble_kit.learners.tree import DecisionTreeRegressor
from ensemble_kit.protocols import Data, Task
from ensemble_kit.trees.isolation import NODE, Buffers, Sample, grow
from ensemble_kit.trees.records import SPLIT
from ensemble_kit.trees.tree import Tree

_NO_INTEGERS = np.empty(0, dtype=np.int64)


def mean_path_length(n_rows: ArrayLike) -> np.ndarray:
    """How many random cuts it takes, on average, to set apart one of so many rows: 0 for one, 1 for two."""
    others = np.maximum(n_rows, 1.0) - 1
    for_many = 2 * (np.log(np.maximum(others, 1)) + np.euler_gamma) - 2 * others / (others + 1)
    return np.where(others > 1, np.maximum(for_many, 1), others)


@attrs.frozen
class IsolationTree:
    """It ignores the task's targets."""

    max_depth: int

    def prepare(self, data: Data) -> "IsolationTrainer":
        return IsolationTrainer(data, self.max_depth)

    def wrap(self, member: Tree, schema: Schema, classes: None) -> DecisionTreeRegressor:
        shown = DecisionTreeRegressor(splitter="random", max_features=1, max_depth=self.max_depth)
        return shown.wrap(member, schema, None)


class IsolationTrainer:
    """A few categories are cut into random sets. Many are cut by the logarithm of how common each is."""

    def __init__(self, data: Data, max_depth: int) -> None:
        self.data, self.max_depth = data, max_depth
        self.values = data.by_row if data.is_sparse else data.values
        is_set, statistics = np.zeros(len(data.schema), dtype=bool), {}
        n_levels = {
            j: len(c.categories or ()) for j, c in enumerate(data.schema.columns) if c.kind == "category"
        }
        for feature, n in n_levels.items():
            is_set[feature] = n <= MAX_SET_LEVELS
            if n > MAX_SET_LEVELS:
                counts = np.bincount(np.nan_to_num(data.column(feature), nan=n).astype(int), minlength=n + 1)
                logs = np.log(np.maximum(counts, 1)) / np.log(len(data) + 1)
                statistics[feature] = (logs * (N_STATISTIC_LEVELS - 1)).astype(np.uint8)
        self.encoding = Encoding(np.arange(len(is_set)), is_set, statistics, {})
        tables = [self.encoding.codes(j) if is_set[j] else statistics[j] for j in n_levels]
        sizes = np.zeros(len(is_set) + 1, dtype=np.int64)
        sizes[[feature + 1 for feature in n_levels]] = [len(table) for table in tables]
        self.lookups = is_set, sizes.cumsum(), np.concatenate([_NO_INTEGERS, *tables])

    def fit_member(self, task: Task, out: np.ndarray | None = None) -> Tree:
        rows = np.arange(len(self.data)) if task.counts is None else np.flatnonzero(task.counts > 0)
        weights = task.weights[rows] * (1 if task.counts is None else task.counts[rows])
        size, features = len(rows), self.encoding.features if task.features is None else task.features
        buffers = Buffers(
            order=np.arange(size),
            values=np.empty(size),
            zeros=np.zeros(size),
            features=features.astype(np.int64),
            random=np.array([task.seed << 30]),
            nodes=np.zeros(2 * size - 1, dtype=NODE),
            splits=np.zeros(size - 1, dtype=SPLIT),
            sets=np.empty(size - 1, dtype=np.uint32),
        )
        n_splits, n_sets = grow(Sample(*self._read(rows), weights, *self.lookups), buffers, self.max_depth)
        nodes = buffers.nodes[: 2 * n_splits + 1]
        is_leaf = nodes["is_split"] == 0
        weights = nodes["weight"][is_leaf]
        lengths = nodes["depth"][is_leaf] + mean_path_length(weights)
        splits, sets = buffers.splits[:n_splits].copy(), buffers.sets[:n_sets].copy()
        tree = Tree(self.encoding, splits, sets, lengths[:, None], None, weights)
        if out is not None:
            out[:] = tree.output(self.data)
        return tree

    def _read(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The first fields of a `Sample`."""
        if self.data.is_sparse:
            some = self.values[rows].tocsc()
            positions = some.indptr.astype(np.int64), some.indices.astype(np.int64)
            return np.empty((0, 0)), *positions, some.data.astype(float)
        is_list = isinstance(self.values, list)
        dense = np.column_stack([column[rows] for column in self.values]) if is_list else self.values[rows]
        return np.ascontiguousarray(dense, dtype=float), _NO_INTEGERS, _NO_INTEGERS, np.empty(0)
