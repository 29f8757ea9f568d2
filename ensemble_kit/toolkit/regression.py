"""Turns a tree's constant leaves into linear ones."""

import threading

import attrs
import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.jit.memory import plain
from ensemble_kit.jit.parallel import waiting_threads
from ensemble_kit.jit.work_sharing import NO_JOB_STATE
from ensemble_kit.learners.tree_constraints import monotone_directions
from ensemble_kit.protocols import LinearLeaves, Task, Tree
from ensemble_kit.toolkit.tasks import check_task
from ensemble_kit.trees.grower import LeafRows
from ensemble_kit.trees.leaf_regression import LeafProblems, fit_leaves, list_path_features
from ensemble_kit.trees.records import TreeInputs

_NO_COUNTS, _NO_STATISTICS, _NOTHING = np.empty(0, dtype=np.int32), np.empty((0, 0), np.uint8), np.empty(0)


class LeafRegression:
    """Fits a ridge regression in each leaf, on the features of its path that are not of kind "category".

    `ridge` is the penalty on the squared slopes of the features, which are standardised in the leaf. Leaves
    below a split on a feature that `monotonic_cst` constrains stay constant.
    """

    def __init__(self, data: Data, ridge: float = 1.0, monotonic_cst: object = None) -> None:
        self.data, self.ridge = data, float(ridge)
        is_category = np.array([column.kind == "category" for column in data.schema.columns])
        self._if_numeric = np.where(is_category, -1, np.arange(len(is_category)))
        self._is_monotone = (
            None if monotonic_cst is None else monotone_directions(monotonic_cst, data.schema, 1) != 0
        )
        # A feature is read when a tree first uses it, so a wide sparse table is never made dense.
        self._table = np.empty((0 if data.is_sparse else np.sum(~is_category), len(data)))
        self._lines, self._n_lines = np.full(len(is_category), -1), 0
        self._lock, self._scratch = threading.Lock(), threading.local()

    def fit(self, tree: Tree, leaf_rows: LeafRows, task: Task, out: np.ndarray | None = None) -> Tree:
        """The tree with slopes that fit what its constants leave, within `task.max_step`.

        `out` (n, k) gets each row's output.
        """
        n_rows, n_leaves, k = len(self.data), tree.n_leaves, tree.n_outputs
        check_task(task, n_rows)
        rows, edges = plain(leaf_rows.rows, np.int64).view(np.uint64), plain(leaf_rows.edges, np.int64)
        is_whole = (
            edges.shape == (2 * n_leaves + 1,) and edges[0] == 0 and rows.shape == (n_rows,) == (edges[-1],)
        )
        if not is_whole or rows.max() >= n_rows or (edges[1:] < edges[:-1]).any():
            raise ValueError(f"`leaf_rows` must divide the {n_rows} rows among the {n_leaves} leaves.")
        if task.weighted_targets.shape[1] != k or (out is not None and out.shape != (n_rows, k)):
            raise ValueError(f"The task's targets and `out` must have the shape ({n_rows}, {k}).")
        used = self._if_numeric[tree.split_features]
        features = _path_features(tree, used)
        if self._is_monotone is not None:
            constrained = np.where(self._is_monotone[tree.split_features], 0, -1)
            features[(_path_features(tree, constrained) == 0).any(axis=1)] = -1
        m, threads = features.shape[1], waiting_threads()
        n_tasks = threads.size if threads else 1
        is_direct = out is not None and out.T.flags.carray and out.dtype == float
        problems = LeafProblems(
            table=self._read(used[used >= 0]),
            lines=self._lines,
            rows=rows,
            edges=edges,
            parts=np.empty(n_leaves, dtype=np.int64),
            values=plain(tree.leaf_values, float),
            features=features,
            coefficients=np.zeros((n_leaves, m, k)),
            ranges=np.zeros((3, n_leaves, m)),
            scratch=self._space(n_tasks, (m + 2) * int((edges[2::2] - edges[:-1:2]).max())),
            systems=np.empty((n_tasks, m + 2, m + 8)),
            out=out.T if out is not None and is_direct else np.empty((k, n_rows)),
            ridge=self.ridge,
            max_step=float(task.max_step),
        )
        counts = _NO_COUNTS if task.counts is None else plain(task.counts, np.int32)
        targets, weights = plain(task.weighted_targets.T, float), plain(task.weights, float)
        inputs = TreeInputs(targets, weights, counts, _NO_STATISTICS, _NOTHING, _NOTHING)
        fit_leaves(
            inputs, problems, np.zeros(n_tasks, np.int64), threads.job_state if threads else NO_JOB_STATE
        )
        if out is not None and not is_direct:
            out[:] = problems.out.T
        centres, lows, highs = problems.ranges
        linear = LinearLeaves(
            features=features, coefficients=problems.coefficients, centres=centres, lows=lows, highs=highs
        )
        return attrs.evolve(tree, linear=linear if features.max(initial=-1) >= 0 else None)

    def _read(self, features: np.ndarray) -> np.ndarray:
        """The table, with a line for each of those features."""
        with self._lock:
            for feature in set(features[self._lines[features] < 0].tolist()):
                if self._n_lines == len(self._table):
                    self._table = np.pad(self._table, [(0, self._n_lines + 8), (0, 0)])
                self._table[self._n_lines] = self.data.column(feature)
                self._lines[feature], self._n_lines = self._n_lines, self._n_lines + 1
            return self._table

    def _space(self, n_tasks: int, size: int) -> np.ndarray:
        """Scratch space. It is kept, because fresh pages cost more than the work that is done in them."""
        space = getattr(self._scratch, "space", None)
        if space is None or len(space) < n_tasks or space.shape[1] < size:
            space = self._scratch.space = np.empty((n_tasks, 2 * size))
        return space


def _path_features(tree: Tree, split_features: np.ndarray) -> np.ndarray:
    """(n_leaves, m) the distinct features above each leaf, and then -1."""
    width = 16
    while True:
        paths = np.full((2 * len(tree.splits) + 1, width), -1)
        if (m := list_path_features(tree.splits, split_features, paths)) <= width:
            return np.ascontiguousarray(paths[tree.leaf_nodes, :m])
        width *= 2
