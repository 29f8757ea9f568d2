"""Copies a node's quantized weights and targets into the order of its rows, for `buckets` to read in
sequence.
"""

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inline, inner
from ensemble_kit.jit.instructions import opaque, prefetch
from ensemble_kit.jit.vectors import load, store
from ensemble_kit.trees.leaves import have_same_targets
from ensemble_kit.trees.node.batch import ROWS_AHEAD, NodeBuffers, items_are_labels, n_to_prefetch
from ensemble_kit.trees.node.labels import assign_channels, gather_labels, gini_impurity, select_channels
from ensemble_kit.trees.quantization import requantize
from ensemble_kit.trees.records import GrowerState, TreeInputs, TreeParams


@inline
def is_pure(
    inputs: TreeInputs, state: GrowerState, buffers: NodeBuffers, slot: int, indices: np.ndarray
) -> bool:
    """Whether all of a node's rows have the same targets. Comparing the first row with the node's mean
    usually rules that out.
    """
    params, node, total, row_sums = (
        state.params[0],
        state.nodes[slot],
        state.totals[slot],
        state.quantized[indices[0]],
    )
    if len(buffers.has_labels):
        return total[unsigned(row_sums[1])] == total[0]
    if len(indices) == 1:
        return True
    channel = 1
    while channel < len(inputs.target_center) and total[unsigned(channel)] == 0:
        channel += 1
    own, whole = (
        float(row_sums[channel]) * total[0],
        float(total[channel]) * row_sums[0],
    )  # The two means, scaled alike.
    target_center = (
        inputs.target_center[channel - 1] * (node.target_scale / node.weight_scale) * row_sums[0] * total[0]
    )
    rounding = total[0] + float(len(indices)) * row_sums[0] + 1e-12 * (abs(own) + abs(target_center))
    if total[channel] and abs(own - whole) > rounding and not params.is_gradient:
        return False
    return have_same_targets(inputs.targets, inputs.weights, indices[1:], indices[0])


@inline
def gather_quantized(
    inputs: TreeInputs, state: GrowerState, buffers: NodeBuffers, slot: int, indices: np.ndarray
) -> tuple[int, int]:
    """Fill `buffers.quantized`, `.total` and `.kept`. Returns the number of pairs, and the gain factor."""
    params, total, quantized = state.params[0], state.totals[slot], state.quantized
    if _need_requantizing(params, total, quantized, indices, len(buffers.has_labels)):
        requantize(inputs, indices, state.nodes[slot], params, quantized, total)
        if len(buffers.has_labels):
            assign_channels(buffers.labels, indices, quantized, total)
    if len(buffers.has_labels):
        n_pairs, times = select_channels(params, total, buffers)
        gather_labels(quantized, indices, n_pairs, buffers)
        for position in range(2 * n_pairs):
            buffers.total[position] = total[unsigned(opaque(buffers.kept[position]))]
        return n_pairs, times
    for pair in range(len(total) // 2):
        copies, n_ahead = buffers.quantized[pair], n_to_prefetch(len(indices))
        for i in range(len(indices)):
            if i < n_ahead:
                prefetch(quantized, indices[unsigned(i + ROWS_AHEAD)] * len(total))
            store(copies, 2 * i, load(quantized, opaque(indices[i]) * len(total) + 2 * pair, 2))
        store(buffers.total, 2 * pair, load(total, 2 * pair, 2))
    return len(total) // 2, 1


@inline
def _need_requantizing(
    params: TreeParams, total: np.ndarray, quantized: np.ndarray, indices: np.ndarray, has_labels: int
) -> bool:
    """Whether a node's integers have too few significant bits, because the scales were set by outliers or
    heavy rows that are now in other nodes.
    """
    if total[0] >> 6 < len(indices) * params.count_mask:
        return True
    if has_labels:
        return False
    for channel in range(1, len(total)):
        if abs(total[channel]) >> 24 >= len(indices):
            return False
    for row in indices:
        for channel in range(1, len(total)):
            if abs(quantized[row, channel]) >> 24:
                return False
    return True


@inline
def perfect_gain(buffers: NodeBuffers, total: np.ndarray, n_rows: int) -> float:
    """Nearly the gain of a split that leaves no error. No other column need be tried after one."""
    if items_are_labels(buffers, total):
        return gini_impurity(total) * (1 - 1e-7)
    error, quantized = 0.0, buffers.quantized
    for channel in range(1, len(total)):
        mean, own = total[channel] / total[0], quantized[channel // 2]
        for i in range(n_rows):
            error += (opaque(own[i, channel % 2]) - mean * quantized[0, i, 0]) ** 2 / quantized[0, i, 0]
    return error * (1 - 1e-7)


@inner
def gather_entry_quantized(
    quantized: np.ndarray, total: np.ndarray, places: np.ndarray, entry_quantized: np.ndarray
) -> None:
    """Copy the values of the rows in those places, and append the sums of all the node's other rows."""
    for pair in range(len(total) // 2):
        others, own, copies = load(total, 2 * pair, 2), quantized[pair], entry_quantized[pair]
        for i in range(len(places)):
            store(copies, 2 * i, load(own, 2 * np.int64(places[i]), 2))
            others -= load(copies, 2 * i, 2)
        store(copies, 2 * len(places), others)
