"""Rows of three or more classes, as a weight and a label each, so that a row's cost does not grow with them.

Sums still have a channel for each class. A row is `(weight, channel)` in `GrowerState.quantized`, and adds
its whole weight, with the count in the lowest bits, to that channel. So the classes add up to channel 0
exactly. In `NodeBuffers.quantized`, the channel is replaced by its position among those that the node uses.
"""

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inline, inner
from ensemble_kit.jit.instructions import opaque, prefetch
from ensemble_kit.jit.vectors import add_to, convert, halves, join, load, rearrange, repeat, store, where
from ensemble_kit.trees.node.batch import BATCH_WIDTH, ROWS_AHEAD, NodeBuffers, n_to_prefetch
from ensemble_kit.trees.node.buckets import BUCKET, PAIR, interleave, right_mask, store_sides
from ensemble_kit.trees.quantization import sample_count
from ensemble_kit.trees.records import TreeInputs, TreeParams

_FIRST_OF_PAIR = np.array([-1, 0] * 4)


@inner
def assign_channels(
    labels: np.ndarray, indices: np.ndarray, quantized: np.ndarray, total: np.ndarray
) -> None:
    """After `quantize`: give the rows their channels, and add up each class."""
    total[1:] = 0
    for row in indices:
        quantized[row, 1] = channel = labels[row] + 1
        total[unsigned(channel)] += quantized[row, 0]


@inline
def select_channels(params: TreeParams, total: np.ndarray, buffers: NodeBuffers) -> tuple[int, int]:
    """List the channels that a node's gains depend on. Returns the number of pairs, and a factor for gains.

    Most nodes hold few of the classes, and the absent ones are skipped. With just two, the second mirrors the
    first, so it is skipped too, and gains are doubled.
    """
    kept, n_kept, absent = buffers.kept, 0, 0
    for channel in range(len(total)):
        is_kept = (total[channel] != 0) | (params.is_unconstrained == 0)
        kept[unsigned(n_kept)], absent = opaque(channel), absent if is_kept else channel
        buffers.kept_at[channel] = n_kept
        n_kept += is_kept
    kept[unsigned(n_kept)] = absent  # An odd number is padded with a channel that is 0.
    return (1, 2) if n_kept <= 3 else ((n_kept + 1) // 2, 1)


@inline
def gather_labels(quantized: np.ndarray, indices: np.ndarray, n_pairs: int, buffers: NodeBuffers) -> None:
    """With one pair, the rows become a plain weight and target."""
    copies, n_ahead = buffers.quantized[0], n_to_prefetch(len(indices))
    for i in range(len(indices)):
        if i < n_ahead:
            prefetch(quantized, 2 * indices[unsigned(i + ROWS_AHEAD)])
        weight, channel = quantized[unsigned(opaque(indices[i]))]
        position = buffers.kept_at[unsigned(channel)]
        store(copies, 2 * i, join(weight, position if n_pairs > 1 else weight & -opaque(position == 1)))


@inner
def gather_entry_labels(buffers: NodeBuffers, total: np.ndarray, n_entries: int, codes: np.ndarray) -> int:
    """Copy the rows of a sparse column's entries. Append an item for each class that has other rows, with the
    code that follows the entries', and count all items.
    """
    copies, others, n_items = buffers.entry_quantized[0], buffers.filled[1, 0], n_entries
    for position in range(len(total)):
        others[position] = total[position]
    for i in range(n_entries):
        store(copies, 2 * i, load(buffers.quantized, 2 * np.int64(buffers.entries[i]), 2))
        others[copies[i, 1]] -= copies[i, 0]
    for position in range(1, len(total)):
        store(copies, 2 * n_items, join(others[position], position))
        store(codes, BATCH_WIDTH * n_items, load(codes, BATCH_WIDTH * n_entries, BATCH_WIDTH))
        n_items += others[position] != 0
    return n_items


@inline
def accumulate_labels(
    bucket_ids: np.ndarray, items: np.ndarray, n_items: int, n_used: int, buckets: np.ndarray
) -> None:
    """`accumulate`, for the classes' channels only."""
    for i in range(n_items):
        weight, position, own = repeat(items[i, 0], 1), items[i, 1], bucket_ids[unsigned(opaque(i))]
        start = opaque((position >> 1) * PAIR + (position & 1))
        for lane in range(BATCH_WIDTH):
            if lane < n_used:
                add_to(buckets, start + 2 * lane, BUCKET * own[lane], weight)


@inline
def add_up_classes(buckets: np.ndarray, n_pairs: int, n_buckets: int) -> None:
    """Fill in channel 0 of each bucket."""
    for place in range(0, n_buckets * BUCKET, 8):
        sums = load(buckets, opaque(place), 8)
        for pair in range(1, n_pairs):
            sums += load(buckets, opaque(pair * PAIR) + place, 8)
        sums += rearrange(sums, (1, 0, 3, 2, 5, 4, 7, 6))
        add_to(buckets, 0, place, sums & load(_FIRST_OF_PAIR, 0, 8))


@inline
def accumulate_label_sides(
    batch: np.ndarray,
    items: np.ndarray,
    n_items: int,
    total: np.ndarray,
    has_missing: bool,
    buffers: NodeBuffers,
) -> None:
    """`accumulate_sides`. It adds up the missing and the right side of each channel in scratch space."""
    numeric, sets = load(buffers.cuts, 0, BATCH_WIDTH), load(buffers.cuts, BATCH_WIDTH, BATCH_WIDTH)
    scratch = buffers.filled
    for position in range(len(total)):
        store(scratch, BUCKET * opaque(position), repeat(0, BUCKET))
    missing = right = repeat(0, BATCH_WIDTH)
    for i in range(n_items):
        codes = convert(load(batch, opaque(BATCH_WIDTH * i), BATCH_WIDTH), np.int64)
        weights = right_mask(codes, numeric, sets, True) & items[i, 0]
        add_to(scratch, BATCH_WIDTH, BUCKET * items[i, 1], weights)
        right += weights
        if has_missing:
            weights = where(codes == 0, repeat(items[i, 0], BATCH_WIDTH), 0)
            add_to(scratch, 0, BUCKET * items[i, 1], weights)
            missing += weights
    store(scratch, 0, join(missing, right))
    for pair in range(len(total) // 2):
        first, second = (
            halves(load(scratch, 2 * BUCKET * pair, BUCKET)),
            halves(load(scratch, 2 * BUCKET * pair + BUCKET, BUCKET)),
        )
        store_sides(
            buffers.buckets, pair, total, interleave(first[0], second[0]), interleave(first[1], second[1])
        )


@inline
def gini_impurity(total: np.ndarray) -> float:
    """Times the weight."""
    impurity = 0.0
    for position in range(1, len(total)):
        impurity += total[position] / total[0] * (total[0] - total[position])
    return impurity


@inline
def compute_shares(
    inputs: TreeInputs, quantized: np.ndarray, indices: np.ndarray, shares: np.ndarray
) -> None:
    """Write each class's share of a leaf, from the unquantized weights."""
    shares[:] = total = 0.0
    for row in indices:
        weight = sample_count(inputs, row) * inputs.weights[row]
        shares[unsigned(quantized[row, 1] - 1)] += weight
        total += weight
    for label in range(len(shares) if total > 0 else 0):
        shares[label] /= total
