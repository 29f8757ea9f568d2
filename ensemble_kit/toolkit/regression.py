"""Turns a tree's constant leaves into linear ones."""

import threading

import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.jit.memory import plain
from ensemble_kit.jit.parallel import waiting_threads
from ensemble_kit.jit.work_sharing import NO_JOB_STATE
from ensemble_kit.learners.tree_constraints import monotone_directions
from ensemble_kit.protocols import LinearLeaves, Task, Tree
from ensemble_kit.toolkit.tasks import check_task
from ensemble_kit.trees.grower import LeafRows
from ensemble_kit.trees.leaf_regression import (
    FLATTENS,
    IGNORED,
    LINEAR,
    LeafProblems,
    fit_leaves,
    largest_leaf,
    list_path_features,
)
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
        is_monotone = monotone_directions(monotonic_cst, data.schema, 1) != 0
        self._roles = np.select([is_monotone, is_category], [FLATTENS, IGNORED], LINEAR)
        # A feature is read when a tree first uses it, so a wide sparse table is never made dense.
        self._table = np.empty((0 if data.is_sparse else np.sum(~is_category), len(data)))
        self._lines, self._n_lines = np.full(len(is_category), -1), 0
        self._known = {-1}
        self._lock, self._scratch = threading.Lock(), threading.local()

    def fit(self, tree: Tree, leaf_rows: LeafRows, task: Task, out: np.ndarray | None = None) -> Tree:
        """The tree with slopes that fit what its constants leave, within `task.max_step`.

        `out` (n, k) gets each row's output.
        """
        n_rows, n_leaves, k = len(self.data), tree.n_leaves, tree.n_outputs
        check_task(task, n_rows)
        rows, edges = plain(leaf_rows.rows, np.int64).view(np.uint64), plain(leaf_rows.edges, np.int64)
        is_whole = edges.shape == (2 * n_leaves + 1,) and rows.shape == (n_rows,)
        if not is_whole or (most_rows := largest_leaf(rows, edges)) < 0:
            raise ValueError(f"`leaf_rows` must divide the {n_rows} rows among the {n_leaves} leaves.")
        if task.weighted_targets.shape[1] != k or (out is not None and out.shape != (n_rows, k)):
            raise ValueError(f"The task's targets and `out` must have the shape ({n_rows}, {k}).")
        features = self._path_features(tree)
        m, threads = features.shape[1], waiting_threads()
        n_tasks = threads.size if threads else 1
        is_direct = out is not None and out.T.flags.carray and out.dtype == float
        problems = LeafProblems(
            table=self._read(features),
            lines=self._lines,
            rows=rows,
            edges=edges,
            parts=np.empty(n_leaves, dtype=np.int64),
            values=plain(tree.leaf_values, float),
            features=features,
            coefficients=np.zeros((n_leaves, m, k)),
            ranges=np.zeros((3, n_leaves, m)),
            scratch=self._space(n_tasks, (m + 2) * most_rows),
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
        if not m:
            return tree
        ranges = problems.ranges
        linear = LinearLeaves(
            features=features,
            coefficients=problems.coefficients,
            centres=ranges[0],
            lows=ranges[1],
            highs=ranges[2],
        )
        return Tree(
            tree.encoding, tree.splits, tree.sets, tree.values, tree.value_rows, tree.leaf_weights,
            tree.gain_unit, tree.deviations, linear=linear,
        )  # fmt: skip

    def _read(self, features: np.ndarray) -> np.ndarray:
        """The table, with a line for each of those features."""
        with self._lock:
            for feature in set(features.ravel().tolist()) - self._known:
                if self._n_lines == len(self._table):
                    self._table = np.pad(self._table, [(0, self._n_lines + 8), (0, 0)])
                self._table[self._n_lines] = self.data.column(feature)
                self._lines[feature], self._n_lines = self._n_lines, self._n_lines + 1
                self._known.add(feature)
            return self._table

    def _space(self, n_tasks: int, size: int) -> np.ndarray:
        """Scratch space. It is kept, because fresh pages cost more than the work that is done in them."""
        space = getattr(self._scratch, "space", None)
        if space is None or len(space) < n_tasks or space.shape[1] < size:
            space = self._scratch.space = np.empty((n_tasks, 2 * size))
        return space

    def _path_features(self, tree: Tree) -> np.ndarray:
        """(n_leaves, m) the features of each leaf's model, and then -1."""
        if tree.encoding.features[-1] != len(self._roles) - 1:
            raise ValueError(f"The tree must be one for these {len(self._roles)} features.")
        n_leaves, width = tree.n_leaves, 16
        while True:
            paths, by_leaf = (
                np.empty((2 * n_leaves - 1, width + 1), np.int64),
                np.empty((n_leaves, width), np.int64),
            )
            m = list_path_features(tree.splits, tree.encoding.features, self._roles, paths, by_leaf)
            if m <= width:
                return by_leaf[:, :m].copy()
            width *= 2
