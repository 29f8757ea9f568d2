"""One tree for the gradients of several outputs, as in SketchBoost (Iosipoi and Vakhrushev, 2022).

The splits are found on a *sketch*: a random projection of the gradients to three dimensions, with one hessian
for all. Its four channels take one vector addition, so the search costs the same for any number of outputs.
Each leaf then takes a Newton step for every output, from that output's own gradients and hessians.

Arrays are (k, n), with each output contiguous.
"""

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.workers import Workers
from ensemble_kit.jit.compiling import kernel, summing_kernel
from ensemble_kit.jit.parallel import blocks, each
from ensemble_kit.jit.vectors import join, load, store
from ensemble_kit.trees.records import GrowerState

SKETCH_SIZE = 3
_VALUES_PER_TASK = 1 << 18
_CACHED_ROWS = 1024
# Added to each output's share of the hessian, so that one near 0 cannot take over the search.
_HESSIAN_FLOOR = 0.01


class VectorLeaves:
    """The buffers of one tree at a time. They stay at one address, so that a grower's threads can wait."""

    def __init__(self, n_rows: int, n_outputs: int, workers: Workers) -> None:
        self.workers = workers
        self.gradients = np.empty((min(n_outputs, SKETCH_SIZE), n_rows))  #: of the sketch
        self.hessians = np.empty(n_rows)  #: of the sketch
        self._leaf_of = np.zeros(n_rows, dtype=np.uint32)
        self._row_blocks = blocks(n_rows, max(_VALUES_PER_TASK // n_outputs, _CACHED_ROWS))
        self._output_blocks = blocks(n_outputs, max(_VALUES_PER_TASK // max(n_rows, 1), 1))

    def sketch(
        self, gradients: np.ndarray, hessians: np.ndarray, weights: np.ndarray | None, seed: int
    ) -> None:
        """Fill `gradients` and `hessians`. `weights` (k,) says how much each output's loss counts."""
        n_outputs, size = len(gradients), len(self.gradients)

        def average(rows: slice) -> np.ndarray:
            totals = np.zeros(n_outputs)
            _average_hessians(hessians, rows.start, rows.stop, self.hessians, totals)
            return totals

        # An output's gain is its squared gradient over its own hessian, and not over the mean hessian.
        totals = self.workers.sum(np.sum(each(average, self._row_blocks), axis=0))
        shares = totals * (n_outputs / (totals.sum() or 1.0)) + _HESSIAN_FLOOR
        scales = np.sqrt((1.0 if weights is None else weights) / shares * (n_outputs / size))
        projection = np.eye(size)
        if size < n_outputs:
            projection = np.linalg.qr(np.random.default_rng(seed).normal(size=(n_outputs, size)))[0]
        projection = np.ascontiguousarray(projection * scales[:, None])
        each(
            lambda rows: _project(gradients, projection, rows.start, rows.stop, self.gradients),
            self._row_blocks,
        )

    def leaf_sums(
        self, state: GrowerState, leaves: np.ndarray, gradients: np.ndarray, hessians: np.ndarray,
        counts: np.ndarray,
    ) -> np.ndarray:  # fmt: skip
        """(k, n_leaves, 2) each output's gradient and hessian in each leaf of the tree just grown."""
        _number_rows(state.indices, state.leaf_spans, leaves, self._leaf_of)
        sums = np.zeros((len(gradients), len(leaves), 2))
        each(
            lambda some: _sum_by_leaf(self._leaf_of, gradients[some], hessians[some], counts, sums[some]),
            self._output_blocks,
        )
        return self.workers.sum(sums)

    def write_outputs(self, values: np.ndarray, out: np.ndarray) -> None:
        """After `leaf_sums`: write each row's `values` (k, n_leaves) to `out`."""
        each(lambda some: _take(values[some], self._leaf_of, out[some]), self._output_blocks)


def newton_steps(sums: np.ndarray, l1: float, l2: float, max_step: float) -> np.ndarray:
    """(k, n_leaves) for `leaf_sums`."""
    gradients, hessians = sums[..., 0], sums[..., 1] + l2
    if l1:
        gradients = np.sign(gradients) * np.maximum(np.abs(gradients) - l1, 0)
    with np.errstate(over="ignore"):
        return (gradients / np.where(hessians > 0, hessians, np.inf)).clip(-max_step, max_step)


@summing_kernel
def _average_hessians(
    hessians: np.ndarray, start: int, stop: int, mean: np.ndarray, totals: np.ndarray
) -> None:
    """Write each row's mean over the outputs, and add up each output over the rows."""
    share = 1 / len(hessians)
    for first in range(start, stop, _CACHED_ROWS):
        means = mean[first : min(first + _CACHED_ROWS, stop)]
        means[:] = 0
        for output in range(len(hessians)):
            own, total = hessians[output, first:], 0.0
            for i in range(len(means)):
                means[i] += share * own[i]
                total += own[i]
            totals[output] += total


@kernel
def _project(gradients: np.ndarray, projection: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    """`projection.T @ gradients`. Unlike BLAS, it gives the same bits on any number of threads."""
    for first in range(start, stop, _CACHED_ROWS):
        for dimension in range(len(out)):
            sums = out[dimension, first : min(first + _CACHED_ROWS, stop)]
            sums[:] = 0
            for output in range(len(gradients)):
                own, factor = gradients[output, first:], projection[output, dimension]
                for i in range(len(sums)):
                    sums[i] += factor * own[i]


@kernel
def _number_rows(
    indices: np.ndarray, leaf_spans: np.ndarray, leaves: np.ndarray, leaf_of: np.ndarray
) -> None:
    """Write each row's position in `leaves`. A row that is in no span is out of the bag, and gets 0."""
    leaf_of[:] = 0
    for position, leaf in enumerate(leaves):
        for span in leaf_spans[leaf]:
            for row in indices[span[0] : span[1]]:
                leaf_of[row] = position


@kernel
def _sum_by_leaf(
    leaf_of: np.ndarray, gradients: np.ndarray, hessians: np.ndarray, counts: np.ndarray, sums: np.ndarray
) -> None:
    for output in range(len(sums)):
        own_gradients, own_hessians, own = gradients[output], hessians[output], sums[output]
        for row in range(len(leaf_of)):
            pair, place = join(own_gradients[row], own_hessians[row]), 2 * leaf_of[row]
            if len(counts):
                pair *= float(counts[unsigned(row)])
            store(own, place, load(own, place, 2) + pair)


@kernel
def _take(values: np.ndarray, leaf_of: np.ndarray, out: np.ndarray) -> None:
    for output in range(len(out)):
        own, written = values[output], out[output]
        for row in range(len(leaf_of)):
            written[row] = own[leaf_of[row]]
