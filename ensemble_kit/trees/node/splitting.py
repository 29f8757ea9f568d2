"""Finds the best split of one node, a batch of sampled columns at a time."""

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.binning import HIGH_CARDINALITY
from ensemble_kit.jit.compiling import inline, inner
from ensemble_kit.jit.instructions import lowest_bit, opaque
from ensemble_kit.jit.vectors import bits_of, lane_of, load, pick, repeat, store
from ensemble_kit.trees.entropy import entropy_per_squared_error
from ensemble_kit.trees.growth import n_bitset_words, next_feature, start_feature_sampling
from ensemble_kit.trees.high_cardinality import (
    best_category_split,
    build_category_histogram,
    clear_category_histogram,
    is_large_enough,
)
from ensemble_kit.trees.node.batch import (
    BATCH_WIDTH,
    ColumnBatch,
    NodeBuffers,
    find_entries,
    gather,
    gather_lane,
    items_are_labels,
    pad,
    ranges,
)
from ensemble_kit.trees.node.batch_splitting import find_best_in_batch
from ensemble_kit.trees.node.gathering import gather_entry_quantized, gather_quantized, perfect_gain
from ensemble_kit.trees.node.labels import gather_entry_labels
from ensemble_kit.trees.node.packing import IS_SPARSE, IS_STATISTIC, PackedCodes
from ensemble_kit.trees.records import CONSTANT, FORBIDDEN, USABLE, BinnedDataset, GrowerState, TreeInputs
from ensemble_kit.trees.splitting import copy_sums, reset_split_info

# A feature that is constant in the node is replaced by another, up to this many times `max_features` draws.
_MAX_DRAWS = 4
_NO_BATCH = 2 * BATCH_WIDTH


@inline
def find_best_split(
    dataset: BinnedDataset,
    packed: PackedCodes,
    inputs: TreeInputs,
    state: GrowerState,
    buffers: NodeBuffers,
    slot: int,
    indices: np.ndarray,
) -> int:
    """Fill in a node's split info. Returns `BATCH_WIDTH * batch + lane` for where that column's codes are,
    `_NO_BATCH` for a high-cardinality column, or -1 if there is no split.
    """
    params, progress, node = state.params[0], state.progress[0], state.nodes[slot]
    split_info, feature_status, queue = state.split_infos[slot], state.feature_status[slot], buffers.queue
    n_pairs, times = gather_quantized(inputs, state, buffers, slot, indices)
    total = buffers.total[: 2 * n_pairs]
    reset_split_info(params, node, split_info)
    start_feature_sampling(state, slot)
    max_gain, found, best = np.inf, -1, -1.0
    if 2 < len(indices) <= 8 < params.max_features:
        max_gain = perfect_gain(buffers, total, len(indices))
    head = n_queued = n_drawn = n_allowed = n_varying = n_failed = 0
    previous, is_over = -1, False
    while not is_over:
        # One extra, in case a column is constant.
        n_wanted = min(max(params.max_features - n_varying + 1, 3), BATCH_WIDTH)
        while n_queued < head + n_wanted and n_drawn < progress.n_features:
            feature = unsigned(next_feature(state))
            for position in range(dataset.first_column[feature], dataset.first_column[feature + unsigned(1)]):
                queue[0, unsigned(n_queued)], queue[1, unsigned(n_queued)] = position, n_allowed
                n_queued += opaque(feature_status[feature] == USABLE)
            n_drawn, n_allowed = n_drawn + 1, n_allowed + (feature_status[feature] != FORBIDDEN)
        if head == n_queued:
            break
        side = (found >> 3 ^ 1) & 1
        batch = _fill_batch(dataset, packed, inputs, buffers, indices, total, head, n_queued, side)
        n_lanes, is_over = batch.n_lanes, False
        # Count the draws as if features were drawn and tested for constancy one by one.
        for lane in range(batch.n_lanes):
            column = dataset.columns[unsigned(queue[0, unsigned(head + lane)])]
            drawn, feature = column.feature, unsigned(column.feature)
            if drawn != previous:
                n_tried = queue[1, unsigned(head + lane)] + (_MAX_DRAWS - 1) * n_varying
                if n_tried >= _MAX_DRAWS * params.max_features and n_varying > n_failed:
                    n_lanes, is_over = lane, True
                    break
                feature_status[feature], previous = CONSTANT, drawn
            may_vary = (batch.varying >> lane) | ((column.storage == HIGH_CARDINALITY) & (column.rank > 0))
            is_new = opaque(may_vary & (feature_status[feature] == CONSTANT))
            feature_status[feature] -= is_new * (CONSTANT - USABLE)
            n_varying += is_new
        head += n_lanes
        # Any column that separates two rows is as good as another.
        if len(indices) == 2 and params.is_unconstrained:
            n_lanes, max_gain = min(n_lanes, lowest_bit(batch.varying | 1 << BATCH_WIDTH) + 1), 0.0
        if batch.varying & ((1 << n_lanes) - 1):
            lane, best = find_best_in_batch(
                dataset, state, buffers, slot, len(indices), total, batch, n_lanes, best, max_gain
            )
            found = BATCH_WIDTH * side + lane if lane >= 0 else found
        if is_over and found < 0:
            n_failed, is_over = n_varying, False
        is_over |= best >= max_gain
    for position in queue[0, : head if len(dataset.fold_codes) else 0]:
        is_high_cardinality = dataset.columns[unsigned(position)].storage == HIGH_CARDINALITY
        if is_high_cardinality and _try_high_cardinality(
            dataset, state, buffers, slot, indices, position, 1 / times
        ):
            found = _NO_BATCH
    split_info.gain *= times
    if times == 2:  # The class that was skipped has the rest of the weight.
        left = state.left_sums[slot]
        left[unsigned(buffers.kept[2])] = left[0] - left[unsigned(buffers.kept[1])]
    return found


@inner
def _try_high_cardinality(
    dataset: BinnedDataset,
    state: GrowerState,
    buffers: NodeBuffers,
    slot: int,
    indices: np.ndarray,
    position: int,
    scale: float,
) -> bool:
    """Make a high-cardinality column's best split the node's, if it is better."""
    params, column, split_info = state.params[0], dataset.columns[position], state.split_infos[slot]
    if column.rank == 0 or not is_large_enough(params, len(indices), column):
        return False
    sums, scratch, words = (
        buffers.category_histogram,
        buffers.category_scratch,
        state.split_bitsets[slot, : n_bitset_words(column)],
    )
    total, node = scratch.totals[0], state.nodes[slot]
    codes = scratch.codes[
        : build_category_histogram(
            dataset.fold_codes[column.start], indices, state.quantized, sums, scratch.codes, total
        )
    ]
    if params.uses_entropy:
        scale *= entropy_per_squared_error(node, total)
    is_better = best_category_split(params, node, total, sums, codes, scratch, scale, split_info, words)
    clear_category_histogram(sums, codes)
    if is_better:
        split_info.column, split_info.threshold = position, 0.0
        copy_sums(scratch.totals[1], state.left_sums[slot])
    return is_better


@inline
def _fill_batch(
    dataset: BinnedDataset,
    packed: PackedCodes,
    inputs: TreeInputs,
    buffers: NodeBuffers,
    indices: np.ndarray,
    total: np.ndarray,
    head: int,
    n_queued: int,
    side: int,
) -> ColumnBatch:
    """Fill a batch with the next columns of the queue.

    A sparse column gets a batch to itself, whose items are its entries in the node, and then one item for all
    the node's other rows. In any other batch, the items are the node's rows.
    """
    columns, codes = load(buffers.queue, head, BATCH_WIDTH), buffers.batches[side]
    flags, n_items, quantized = pick(packed.flags, 0, columns), len(indices), buffers.quantized
    n_lanes = lowest_bit(bits_of(flags & IS_SPARSE != 0) | 1 << min(n_queued - head, BATCH_WIDTH))
    if n_lanes:
        gather(packed, columns, flags, indices, codes)
        waiting = bits_of(flags & IS_STATISTIC != 0) & ((1 << n_lanes) - 1)
        while waiting:
            lane, waiting = lowest_bit(waiting), waiting & (waiting - 1)
            gather_lane(
                inputs.statistics[dataset.columns[lane_of(columns, lane)].start], indices, codes, lane
            )
    else:
        n_entries = load_entries(dataset, buffers, lane_of(columns, 0), indices, codes)
        n_lanes, n_items, quantized = 1, min(n_entries + 1, len(indices)), buffers.entry_quantized
        if items_are_labels(buffers, total):
            n_items = gather_entry_labels(buffers, total, n_entries, codes)
        else:
            gather_entry_quantized(buffers.quantized, total, buffers.entries[:n_entries], quantized)
    pad(codes, n_items)
    low, high, has_missing = ranges(codes, n_items)
    missing, used = bits_of(has_missing), (1 << n_lanes) - 1
    varying = bits_of(low < high) | bits_of(low == high) & missing
    return ColumnBatch(
        codes, quantized, n_items, n_lanes, columns, flags, low, high, missing & used, varying & used
    )


@inner
def load_entries(
    dataset: BinnedDataset, buffers: NodeBuffers, position: int, indices: np.ndarray, codes: np.ndarray
) -> int:
    """Put the codes of a sparse column's entries in a batch, then its default code. Count the entries."""
    column, entries = dataset.columns[position], buffers.entries
    entry_rows = dataset.entry_rows[column.start : column.stop]
    n_entries = find_entries(entry_rows, buffers.is_inside, indices, entries)
    for i in range(n_entries):
        store(
            codes,
            BATCH_WIDTH * i,
            repeat(dataset.entry_codes[unsigned(column.start + entries[i])], BATCH_WIDTH),
        )
        entries[i] = buffers.places[entry_rows[entries[i]]]
    store(codes, BATCH_WIDTH * n_entries, repeat(column.default_code, BATCH_WIDTH))
    return n_entries
