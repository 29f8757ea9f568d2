"""Bins a table once, then turns each `Task` into a `Tree`."""

import functools
import threading
from typing import TYPE_CHECKING, NamedTuple

import attrs
import numpy as np
from sklearn.base import is_classifier

from ensemble_kit.data.binning import bin_columns
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.encoding import Encoder
from ensemble_kit.jit.memory import plain
from ensemble_kit.jit.parallel import n_threads
from ensemble_kit.learners.tree_constraints import (
    gain_per_impurity,
    interaction_pairs,
    make_monotone,
    make_params,
    monotone_directions,
    n_features_to_sample,
)
from ensemble_kit.protocols import Task
from ensemble_kit.trees.grower import MAX_HISTOGRAM_LEAVES, Grower, LeafRows, max_open_nodes
from ensemble_kit.trees.histogram.grower import HistogramGrower
from ensemble_kit.trees.histogram.layout import RowLayout, make_row_layout
from ensemble_kit.trees.leaves import largest_count, share_pure_leaves, write_outputs
from ensemble_kit.trees.node.grower import NodeGrower
from ensemble_kit.trees.node.packing import PackedCodes, pack_codes
from ensemble_kit.trees.pruning import prune
from ensemble_kit.trees.random_cuts import make_knots
from ensemble_kit.trees.records import BinnedDataset, GrowerState, TreeInputs
from ensemble_kit.trees.row_weights import RowWeights
from ensemble_kit.trees.tree import Tree
from ensemble_kit.trees.vector_leaves import SKETCH_SIZE, VectorLeaves, newton_steps

if TYPE_CHECKING:
    from ensemble_kit.learners.tree import _DecisionTree

_MAX_HISTOGRAM_BYTES = 1 << 29  # Beyond this, `NodeGrower` is the better choice.
_NO_COUNTS, _NO_OUT = np.empty(0, dtype=np.int32), np.empty(0)


@functools.cache
def _zeros(size: int) -> np.ndarray:
    """The same array in every round: a grower restarts its threads if an input moves."""
    return np.zeros(size)


class _Kind(NamedTuple):
    """What a grower is made for."""

    is_gradient: bool
    has_own_statistics: bool
    n_outputs: int
    has_labels: bool = False  #: see `trees.node.labels`


class TreeTrainer:
    def __init__(self, settings: "_DecisionTree", data: Data) -> None:
        self.settings, self.data = settings, data
        #: None for a regression tree, even in a classifier.
        self.classes = data.classes if is_classifier(settings) else None
        self.encoder = Encoder(data)
        self.encoding, quantized_statistics = self.encoder.fit()
        binned = bin_columns(self.encoder, quantized_statistics, settings.max_bins or 65535)
        self.statistics = quantized_statistics + 1  # The category statistics as bin codes: 0 means missing.
        n_targets = data.y[0].size if data.classes is None else len(data.classes)
        # With two classes, the second's share determines the first's.
        self.n_outputs = 1 if data.classes is not None and n_targets == 2 else n_targets
        monotone = monotone_directions(settings.monotonic_cst, data.schema, self.n_outputs)
        self.dataset = BinnedDataset.of(
            binned, len(data.schema), monotone, interaction_pairs(settings.interaction_cst, data.schema)
        )
        self.varying_features = np.unique(self.encoding.features[binned.columns["rank"] > 0])
        if binned.codes.dtype != np.uint8:  # Only `NodeGrower` can use such codes, and only packed.
            self._packed  # noqa: B018
            self.dataset = self.dataset._replace(codes=binned.codes[:0].copy())
        #: A monotone constraint or a limit on impurity needs a tree for each output.
        self.has_vector_leaves = bool(getattr(settings, "vector_leaves", False)) and not (
            monotone.any() or settings.ccp_alpha or settings.min_impurity_decrease
        )
        self._is_penalised = bool(settings.l1_regularization or settings.l2_regularization)
        self._takes_labels = self.classes is not None and self.n_outputs > 2 and not self._is_penalised
        self._idle_vector_leaves: dict[int, list[VectorLeaves]] = {}
        self._idle: dict[_Kind, list[Grower]] = {}
        self._lock = threading.Lock()

    def fit_member(self, task: Task, out: np.ndarray | None = None) -> Tree:
        if task.weights.ndim == 2:
            return self._fit_vector_leaves(task, out)
        return self._fit(task, out)[0]

    def fit_with_rows(self, task: Task) -> tuple[Tree, LeafRows]:
        """A tree and the training rows in each of its leaves, for a learner that fits the leaves itself."""
        tree, leaf_rows = self._fit(task, None, lists_rows=True)
        if leaf_rows is None:
            keys = 2 * self._leaf_of_each_row(tree) + (task.counts is not None and task.counts == 0)
            sizes = np.bincount(keys + 1, minlength=2 * tree.n_leaves + 1)
            leaf_rows = LeafRows(keys.argsort(kind="stable"), sizes.cumsum())
        return tree, leaf_rows

    def _fit(
        self, task: Task, out: np.ndarray | None, lists_rows: bool = False
    ) -> tuple[Tree, LeafRows | None]:
        encoding, statistics = self.encoding, self.statistics
        # A row that is left out of the bag must not reach the tree through a category's mean either.
        has_own_statistics = bool(len(statistics)) and task.counts is not None and not task.is_gradient
        if has_own_statistics:
            encoding, quantized_statistics = self.encoder.fit(task.counts, task.seed)
            statistics = quantized_statistics + 1
        is_regression = task.is_gradient or self.classes is None
        n_outputs = task.weighted_targets.shape[1] if is_regression else self.n_outputs
        has_labels = (
            self._takes_labels
            and task.learns_y
            and not is_regression
            and task.max_step == np.inf
            and not task.leaf_value
        )
        grower, idle = self._idle_grower(_Kind(task.is_gradient, has_own_statistics, n_outputs, has_labels))

        writes_out = (
            out is not None
            and grower.writes_outputs
            and not self.settings.ccp_alpha
            and out.shape[1] == 1
            and out.flags.carray
            and out.dtype == float
        )
        weights = plain(task.weights, float)
        is_centred = not has_labels and (task.learns_y or not is_regression)
        n_targets = 1 if has_labels else n_outputs
        inputs = TreeInputs(
            targets=weights[None] if has_labels else plain(task.weighted_targets.T[-n_outputs:], float),
            weights=weights,
            counts=_NO_COUNTS if task.counts is None else plain(task.counts, np.int32),
            statistics=statistics,
            target_center=self._target_center if is_centred else _zeros(n_targets),
            out=out[:, 0] if out is not None and writes_out else _NO_OUT,
        )
        self._check_shapes(inputs, n_targets, out)
        self._grow(grower, inputs, task, task.max_step)

        splits, sets, leaves, gain_unit = grower.result()
        state = grower.state
        if self.settings.ccp_alpha:
            cost = self.settings.ccp_alpha * gain_per_impurity(self.settings, n_outputs, not is_regression)
            splits, sets, leaves = prune(state, encoding, splits, sets, leaves, cost / gain_unit)
        weights = state.leaf_weights.take(leaves)
        if task.is_gradient or task.leaf_value:
            tree = Tree(
                encoding, splits, sets, state.leaf_values.take(leaves, axis=0), None, weights, gain_unit
            )
        else:
            values, value_rows = self._shared_values(state, leaves)
            tree = Tree(encoding, splits, sets, values, value_rows, _narrowest(weights), gain_unit)
        if task.leaf_value:
            tree = self._refit_leaves(tree, grower, leaves, task)
            if writes_out:
                state.leaf_values[leaves] = tree.values
                write_outputs(state, 0, state.spans.shape[1], inputs.out)
        elif task.keeps_examples and not task.is_gradient and self.classes is None:
            tree = self._with_examples(tree, grower, leaves, inputs, task)
        if out is not None or (lists_rows and task.is_gradient):
            tree = self._with_row_weights(tree, grower, leaves, task)
        has_rows = lists_rows and grower.writes_outputs and not self.settings.ccp_alpha
        leaf_rows = grower.all_leaf_rows(leaves) if has_rows else None
        idle.append(grower)
        if out is not None and not writes_out:
            self.replay(tree, out)
        return tree, leaf_rows

    def _fit_vector_leaves(self, task: Task, out: np.ndarray | None) -> Tree:
        """One tree for all outputs, each of which has its own hessians: see `trees.vector_leaves`."""
        gradients, hessians = plain(task.weighted_targets.T, float), plain(task.weights.T, float)
        n_outputs, n_rows = len(hessians), len(self.data)
        if any(
            array.shape != (n_rows, n_outputs)
            for array in (gradients.T, hessians.T, out)
            if array is not None
        ):
            raise ValueError(
                f"The task's targets, its weights and `out` must have shape {n_rows, n_outputs}."
            )
        idle_buffers = self._idle_vector_leaves.setdefault(n_outputs, [])
        with self._lock:
            buffers = (
                idle_buffers.pop() if idle_buffers else VectorLeaves(n_rows, n_outputs, self.data.workers)
            )
        buffers.sketch(gradients, hessians, task.output_weights, task.seed)
        counts = _NO_COUNTS if task.counts is None else plain(task.counts, np.int32)
        center = _zeros(len(buffers.gradients))
        inputs = TreeInputs(buffers.gradients, buffers.hessians, counts, self.statistics, center, _NO_OUT)
        self._check_shapes(inputs, len(inputs.targets), out)
        grower, idle = self._idle_grower(_Kind(True, False, len(inputs.targets)))
        self._grow(grower, inputs, task, np.inf)

        splits, sets, leaves, gain_unit = grower.result()
        sums = buffers.leaf_sums(grower.state, leaves, gradients, hessians, counts)
        l1, l2 = self.settings.l1_regularization, self.settings.l2_regularization
        if task.leaf_value:
            rows, edges = grower.leaf_rows(leaves)
            values = np.array([_best_constants(task.for_output(j), rows, edges) for j in range(n_outputs)])
            values *= sums[..., 1] / (sums[..., 1] + l2) if l2 else 1.0
        else:
            values = newton_steps(sums, l1, l2, task.max_step)
        weights = grower.state.leaf_weights.take(leaves)
        tree = Tree(self.encoding, splits, sets, np.ascontiguousarray(values.T), None, weights, gain_unit)
        if out is not None:
            tree = self._with_row_weights(tree, grower, leaves, task)
        if out is not None and grower.writes_outputs and out.flags.farray and out.dtype == float:
            buffers.write_outputs(values, out.T)
        elif out is not None:
            self.replay(tree, out)
        idle.append(grower)
        idle_buffers.append(buffers)
        return tree

    def _with_row_weights(self, tree: Tree, grower: Grower, leaves: np.ndarray, task: Task) -> Tree:
        if grower.writes_outputs or task.counts is None:
            weights = self._row_weights.of_spans(grower.state.indices, grower.state.leaf_spans, leaves)
        else:
            weights = self._row_weights.of_rows(self._leaf_of_each_row(tree), tree.n_leaves)
        return attrs.evolve(tree, leaf_weights=weights)

    @functools.cached_property
    def _row_weights(self) -> RowWeights:
        return RowWeights(self.data)

    def _leaf_of_each_row(self, tree: Tree) -> np.ndarray:
        numbered = tree.with_leaf_numbers(np.arange(tree.n_leaves))
        return numbered.training_output(self.data, self.encoding, self.statistics)[:, 0].astype(np.intp)

    def _idle_grower(self, kind: _Kind) -> tuple[Grower, list[Grower]]:
        """A grower that no other thread is using, and the list to put it back in."""
        idle = self._idle.setdefault(kind, [])
        with self._lock:
            return idle.pop() if idle else self._new_grower(*kind), idle

    def _grow(self, grower: Grower, inputs: TreeInputs, task: Task, max_step: float) -> None:
        features = self.varying_features
        if task.features is not None:
            features = np.intersect1d(features, task.features)
        grower.grow(
            inputs,
            features,
            task.seed,
            n_features_to_sample(self.settings.max_features, len(features)),
            max_step,
        )

    def replay(self, tree: Tree, out: np.ndarray) -> None:
        out[:] = tree.training_output(self.data, self.encoding, self.statistics)

    def _check_shapes(self, inputs: TreeInputs, n_outputs: int, out: np.ndarray | None) -> None:
        """Kernels trust their input, and a task may come from anyone's subclass."""
        n_rows = len(self.data)
        if inputs.targets.shape != (n_outputs, n_rows) or inputs.weights.shape != (n_rows,):
            raise ValueError(
                f"The task's targets and weights must have one entry for each of the {n_rows} rows."
            )
        if out is not None and len(out) != n_rows:
            raise ValueError(f"`out` must have {n_rows} rows, not {len(out)}.")
        if inputs.counts is not _NO_COUNTS and (
            inputs.counts.shape != (n_rows,) or not np.count_nonzero(inputs.counts)
        ):
            raise ValueError(f"The task's counts must draw at least one of the {n_rows} rows.")

    def _new_grower(
        self, is_gradient: bool, has_own_statistics: bool, n_outputs: int, has_labels: bool
    ) -> Grower:
        """The choice depends on the shape of the problem alone, so the result is the same on any threads."""
        n_rows = self.data.workers.count(self.data)
        params = make_params(
            self.settings,
            n_rows,
            n_outputs,
            is_gradient,
            self.classes is not None,
            self.settings.splitter == "random",
        )
        n_total_bins = (self.dataset.columns["n_bins"] + 1).sum()
        suits_histograms = (
            self.dataset.codes.dtype == np.uint8
            and n_outputs <= (SKETCH_SIZE if is_gradient else 1)
            and (self.settings.max_leaf_nodes or self.settings.max_depth)
            and params["max_leaves"][0] <= MAX_HISTOGRAM_LEAVES
            and 16 * min(n_outputs, 2) * n_total_bins * max_open_nodes(params) <= _MAX_HISTOGRAM_BYTES
            and (is_gradient or not params["random_cuts"][0])
            and not (params["uses_entropy"][0] or has_own_statistics)
        )
        if suits_histograms:
            return HistogramGrower(self.dataset, params, self._layout, self._knots, self.data.workers)
        if not self.data.workers.is_local:
            raise ValueError("Rows on several machines need max_bins up to 255, and a tree of limited size.")
        return NodeGrower(
            self.dataset, params, self._packed, self._knots, self.data.y if has_labels else None
        )

    @functools.cached_property
    def _packed(self) -> PackedCodes:
        return pack_codes(self.dataset)

    @functools.cached_property
    def _knots(self) -> np.ndarray:
        return make_knots(self.dataset) if self.settings.splitter == "random" else np.empty((0, 0))

    @functools.cached_property
    def _layout(self) -> RowLayout:
        return make_row_layout(
            self.dataset, self.statistics, n_threads(), may_bundle=self.data.workers.is_local
        )

    @functools.cached_property
    def _target_center(self) -> np.ndarray:
        """Penalties shrink leaves toward it: 0, or equal shares. Without them it only saves precision."""
        is_penalised = self._is_penalised
        if self.classes is not None:
            return np.full(self.n_outputs, 1 / len(self.data.classes) if is_penalised else 0.0)
        if self.data.label_classes is not None:
            return np.full(self.n_outputs, 0.5 if is_penalised else 0.0)
        return np.zeros(self.data.targets.shape[1]) if is_penalised else np.median(self.data.targets, axis=0)

    def _refit_leaves(self, tree: Tree, grower: Grower, leaves: np.ndarray, task: Task) -> Tree:
        values = _best_constants(task, *grower.leaf_rows(leaves))
        if self.settings.l2_regularization:
            values *= tree.leaf_weights / (tree.leaf_weights + self.settings.l2_regularization)
        if self.dataset.monotone.any():
            values = make_monotone(
                tree.splits, self.dataset.monotone, tree.leaf_nodes, values, tree.leaf_weights
            )
        return attrs.evolve(tree, values=values[:, None])

    def _shared_values(self, state: GrowerState, leaves: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """A `Tree`'s `values` and `value_rows`, for leaves that hold the user's own target."""
        if self.classes is None:
            return state.leaf_values.take(leaves, axis=0), None
        n_classes = len(self.data.classes)
        shares, value_rows = np.empty((len(leaves), n_classes)), np.empty(len(leaves), dtype=np.int32)
        scratch = np.empty(n_classes, dtype=np.int64)
        n_rows = share_pure_leaves(
            leaves, state.leaf_values, state.pure_channels, scratch, shares, value_rows
        )
        return shares[:n_rows].copy(), value_rows

    def _with_examples(
        self, tree: Tree, grower: Grower, leaves: np.ndarray, inputs: TreeInputs, task: Task
    ) -> Tree:
        picked = grower.random_rows(inputs, task.seed).take(leaves)
        deviations = (task.targets.T.take(picked, axis=1).T - tree.values) / tree.scale
        if np.abs(deviations).max() <= 1e-15:
            return tree
        return attrs.evolve(tree, deviations=deviations.astype(np.float32, order="C"))


def _best_constants(task: Task, rows: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The task's own value for each leaf, whose rows are those between two edges."""
    assert task.leaf_value is not None
    if task.leaf_values:
        return task.leaf_values(rows, edges)
    return np.array([task.leaf_value(some) for some in np.split(rows, edges[1:-1])])


def _narrowest(weights: np.ndarray) -> np.ndarray:
    largest = largest_count(weights)
    return weights if largest >= 1 << 16 else weights.astype(np.uint8 if largest < 256 else np.uint16)
