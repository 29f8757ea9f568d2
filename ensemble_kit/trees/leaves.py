"""The values and the rows of a tree's leaves."""

import math

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import brief_kernel, inline, kernel
from ensemble_kit.trees.growth import splitmix64
from ensemble_kit.trees.quantization import sample_count
from ensemble_kit.trees.records import GrowerState, Node, TreeInputs
from ensemble_kit.trees.splitting import leaf_value


@inline
def have_same_targets(targets: np.ndarray, weights: np.ndarray, indices: np.ndarray, other: int) -> bool:
    """Whether the listed rows all have the same targets as another row."""
    for output in range(len(targets)):
        own, target, weight = targets[output], targets[output, unsigned(other)], weights[unsigned(other)]
        for row in indices:
            if abs(own[row] * weight - target * weights[row]) > 5e-16 * abs(own[row] * weight):
                return False
    return True


@inline
def compute_leaf_values(
    inputs: TreeInputs, node: Node, indices: np.ndarray, pure: bool, values: np.ndarray
) -> None:
    """Write a leaf's values. They come from the unquantized sums, so that a leaf of one class gives it a
    probability of exactly 1.
    """
    is_unpenalised = node.l1 == 0 and node.l2 == 0 and node.lower == -math.inf and node.upper == math.inf
    for output in range(len(values)):
        if is_unpenalised and pure:
            weight, target = inputs.weights[indices[0]], inputs.targets[output, indices[0]]
        else:
            weight = target = 0.0
            for row in indices:
                weight += sample_count(inputs, row) * inputs.weights[row]
                target += sample_count(inputs, row) * inputs.targets[output, row]
        if is_unpenalised:
            values[output] = target / weight if weight > 0 else 0.0
        else:
            target_center, by_weight, by_target = (
                inputs.target_center[output],
                node.weight_scale,
                node.target_scale,
            )
            value = leaf_value(node, (target - target_center * weight) * by_target, weight * by_weight + 1)
            values[output] = target_center + value * by_weight / by_target


@kernel
def write_outputs(state: GrowerState, first_span: int, last_span: int, out: np.ndarray) -> None:
    """Write each leaf's value to `out`, for the rows in that range of its spans."""
    for leaf in range(state.progress[0].n_leaves):
        value = state.leaf_values[leaf, 0]
        for span in state.leaf_spans[leaf, first_span:last_span]:
            for row in state.indices[span[0] : span[1]]:
                out[row] = value


@brief_kernel
def share_pure_leaves(
    leaves: np.ndarray, shares: np.ndarray, pure_channels: np.ndarray, row_of_class: np.ndarray,
    values: np.ndarray, value_rows: np.ndarray,
) -> int:  # fmt: skip
    """Write the listed leaves' class probabilities to `values`, and return how many rows that takes.

    All pure leaves of one class share a row. With two classes, `shares` has only the second's.
    """
    n_rows = 0
    row_of_class[:] = -1
    for place, leaf in enumerate(leaves):
        row, only_class = values[n_rows], pure_channels[leaf] - 1
        if only_class < 0:
            only_class = _write_probabilities(shares[leaf], row)
        elif row_of_class[only_class] < 0:
            row[:] = 0
            row[only_class] = 1
        if only_class >= 0 and row_of_class[only_class] >= 0:
            value_rows[place] = row_of_class[only_class]
            continue
        if only_class >= 0:
            row_of_class[only_class] = n_rows
        value_rows[place], n_rows = n_rows, n_rows + 1
    return n_rows


@inline
def _write_probabilities(shares: np.ndarray, row: np.ndarray) -> int:
    """Returns the class whose probability is 1, or -1."""
    n_implied, total, only_class = len(row) - len(shares), 0.0, -1
    for position in range(len(row)):
        share = min(max(shares[max(position - n_implied, 0)], 0.0), 1.0)
        row[position] = 1 - share if position < n_implied else share
        total += row[position]
        only_class = position if row[position] == 1 else only_class
    if abs(total - 1) > 1e-9:  # An L1 penalty shrinks each class separately.
        for position in range(len(row)):
            row[position] /= total
    return only_class


@brief_kernel
def largest_count(weights: np.ndarray) -> float:
    """The largest weight if all are whole numbers, and otherwise infinity."""
    largest = 0.0
    for weight in weights:
        largest = max(largest, weight if weight == int(weight) else math.inf)
    return largest


@kernel
def sample_leaf_rows(
    inputs: TreeInputs, indices: np.ndarray, leaf_spans: np.ndarray, seed: int, picked: np.ndarray
) -> None:
    """Pick one in-bag row of each leaf, by weighted reservoir sampling."""
    for leaf in range(len(picked)):
        total = 0.0
        for span in range(0, leaf_spans.shape[1], 2):
            for row in indices[leaf_spans[leaf, span, 0] : leaf_spans[leaf, span, 1]]:
                weight = sample_count(inputs, row) * inputs.weights[row]
                total += weight
                if splitmix64((seed << 30) + row) / 2.0**63 * total <= weight:
                    picked[leaf] = row


@kernel
def list_rows(
    indices: np.ndarray,
    leaf_spans: np.ndarray,
    leaves: np.ndarray,
    n_kinds: int,
    rows: np.ndarray,
    edges: np.ndarray,
) -> None:
    """Write the in-bag rows of each of those leaves in turn, and the edges between the leaves.

    If `n_kinds` is 2, each leaf's out-of-bag rows follow its others, after an edge of their own.
    """
    for i in range(n_kinds * len(leaves)):
        edges[i + 1] = edges[i]
        for span in leaf_spans[leaves[i // n_kinds], i % n_kinds :: 2]:
            some, listed = indices[span[0] : span[1]], rows[edges[i + 1] :]
            for place in range(len(some)):
                listed[place] = some[place]
            edges[i + 1] += len(some)
