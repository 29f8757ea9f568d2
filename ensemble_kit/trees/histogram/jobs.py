"""The jobs that the threads of `HistogramGrower` share. A task is one chunk of rows or one group of columns.

Chunk c has two spans in each node: span 2c holds its in-bag rows, and span 2c + 1 its out-of-bag rows. Those
are partitioned too, so that every row gets its leaf's value without a prediction pass.
"""

from typing import NamedTuple

import numpy as np

from ensemble_kit.data.binning import DENSE, HIGH_CARDINALITY, SPARSE, BinnedColumn, threshold_between
from ensemble_kit.jit.compiling import inline, inner, view
from ensemble_kit.jit.instructions import assume, call_back, flatten, opaque, prefetch
from ensemble_kit.jit.vectors import load, store
from ensemble_kit.jit.work_sharing import (
    CALLBACK,
    JOB,
    claim,
    finish,
    n_tasks_of,
)
from ensemble_kit.trees.growth import (
    n_bitset_words,
    split_span,
    splitmix64,
)
from ensemble_kit.trees.high_cardinality import (
    CategoryBuffers,
    best_category_split,
    is_large_enough,
    list_codes,
)
from ensemble_kit.trees.histogram.building import Channels, build_dense, build_sparse, unbundle
from ensemble_kit.trees.histogram.layout import RowLayout
from ensemble_kit.trees.leaves import write_outputs
from ensemble_kit.trees.partition import partition, partition_high_cardinality
from ensemble_kit.trees.quantization import absolute_sums, quantize
from ensemble_kit.trees.random_cuts import cut_histogram
from ensemble_kit.trees.records import BinnedDataset, GrowerState, TreeInputs
from ensemble_kit.trees.splitting import best_cut, copy_sums, make_bitset, reset_split_info, sort_categories

# A job is a bitmask of steps. These are done for each chunk of rows:
SUM_ABSOLUTE = 1 << 0  # List the in-bag rows, and take the `absolute_sums` that set the scales.
QUANTIZE = 1 << 1
PARTITION = 1 << 2  # Divide the rows of the node that was just split.
BUILD_CHUNK = 1 << 3  # Build the chunk's own histogram of the smaller child.
WRITE_OUTPUTS = 1 << 4  # Give each row its leaf's value.
# And these for each group of columns:
BUILD_GROUP = 1 << 5  # Build the group's part of the smaller child's histogram.
FIND_SPLITS = 1 << 6  # Subtract that from the parent's, and search both children.
FROM_CHUNKS = 1 << 7  # With BUILD_GROUP: add up the chunks' histograms, rather than the rows.


class HistogramBuffers(NamedTuple):
    """Buffers that the threads share."""

    channels: Channels  #: 2 for one output, and 4 for the sketch of several
    job_state: np.ndarray  #: see `jit.work_sharing`
    histograms: np.ndarray  #: (n_slots, n_total_bins, n_channels)
    chunk_histograms: np.ndarray  #: (n_chunks, n_total_bins, n_channels)
    chunk_totals: np.ndarray  #: (n_chunks, n_channels)
    chunk_absolute_sums: np.ndarray  #: (n_chunks, 2)
    sampled_features: np.ndarray  #: (2, n_features) masks, for the smaller and the larger child
    densified: np.ndarray  #: (n,) a sparse column's codes, by row
    category_bins: np.ndarray  #: (n_groups, 2, 64, n_channels) where each group sorts categories
    category_codes: np.ndarray  #: (n_groups, 2, 64)
    category_scratch: CategoryBuffers  #: with a copy for each group
    knots: np.ndarray  #: see `random_cuts`; empty in other trees
    block_quantized: np.ndarray  #: (n_chunks, BLOCK_ROWS, n_channels) for each thread's `build_dense`
    block_codes: np.ndarray  #: (n_chunks, BLOCK_STRIPS, BLOCK_CODES)
    all_reduce: int  #: the address of a function that adds up sums over machines and returns 0; or 0


@inner
def work_on_job(
    dataset: BinnedDataset,
    layout: RowLayout,
    inputs: TreeInputs,
    state: GrowerState,
    buffers: HistogramBuffers,
    ticket: int,
    thread: int,
) -> None:
    """Claim and do tasks of the posted job until none is left."""
    n_tasks = n_tasks_of(ticket)
    # The main thread has just written these, in another core's cache. Fetch them all at once.
    for slot in buffers.job_state[JOB + 1 : JOB + 3]:
        prefetch(state.split_infos, slot)
        prefetch(state.nodes, slot)
        prefetch(state.nodes, slot + 1)
        prefetch(state.totals, len(buffers.channels) * slot)
    prefetch(buffers.sampled_features, 0)
    # Each thread starts with the same task in every job, whose data its cache still holds.
    first = thread * n_tasks // len(buffers.chunk_totals)
    for turn in range(n_tasks):
        task = (first + turn) % n_tasks
        if claim(buffers.job_state, ticket, task):
            steps, slot, smaller = (
                buffers.job_state[JOB],
                buffers.job_state[JOB + 1],
                buffers.job_state[JOB + 2],
            )
            if steps == CALLBACK:  # The two numbers are then the addresses of a function and its arguments.
                steps = call_back(slot, smaller, task)
            if steps & BUILD_GROUP:
                _build_group(layout, state, buffers, thread, task, smaller, steps & FROM_CHUNKS)
            if steps & FIND_SPLITS:
                _find_splits(dataset, layout, state, buffers, task, slot, smaller)
            if 0 < steps < BUILD_GROUP:
                _work_on_chunk(dataset, layout, inputs, state, buffers, task, steps, slot, smaller)
            finish(buffers.job_state, ticket, task)


@view
def rows_of(state: GrowerState, slot: int, span: int) -> np.ndarray:
    return state.indices[state.spans[slot, span, 0] : state.spans[slot, span, 1]]


@inner
def _work_on_chunk(
    dataset: BinnedDataset,
    layout: RowLayout,
    inputs: TreeInputs,
    state: GrowerState,
    buffers: HistogramBuffers,
    chunk: int,
    steps: int,
    slot: int,
    smaller: int,
) -> None:
    n_rows, n_chunks = len(state.indices), len(buffers.chunk_totals)
    start, stop = n_rows * chunk // n_chunks, n_rows * (chunk + 1) // n_chunks
    if steps & SUM_ABSOLUTE:
        _list_rows(inputs.counts, state, chunk, start, stop)
        buffers.chunk_absolute_sums[chunk, 0], buffers.chunk_absolute_sums[chunk, 1] = absolute_sums(
            inputs, range(start, stop)
        )
    if steps & QUANTIZE:
        assume(buffers.chunk_totals.shape[1] == len(buffers.channels))
        quantize(
            inputs,
            range(start, stop),
            state.nodes[0],
            state.params[0],
            state.quantized,
            buffers.chunk_totals[chunk],
        )
    if steps & PARTITION:
        split_info = state.split_infos[slot]
        column, codes = dataset.columns[split_info.column], buffers.densified
        if column.storage != SPARSE and column.storage != HIGH_CARDINALITY:
            codes = (dataset.codes if column.storage == DENSE else inputs.statistics)[column.start]
        for span in (2 * chunk, 2 * chunk + 1):
            scratch_rows = state.spare_indices[state.spans[slot, span, 0] :]
            indices = rows_of(state, slot, span)
            if column.storage == HIGH_CARDINALITY:
                n_left = partition_high_cardinality(
                    dataset.fold_codes[column.start], state.split_bitsets[slot], indices, scratch_rows
                )
            else:
                n_left = partition(codes, 0, column.is_set, split_info, indices, scratch_rows)
            split_span(state, slot, smaller, span, n_left)
    if steps & BUILD_CHUNK:
        histogram, indices = buffers.chunk_histograms[chunk], rows_of(state, smaller, 2 * chunk)
        histogram[:] = 0
        build_dense(
            layout,
            0,
            layout.row_bytes.shape[1],
            indices,
            state.quantized,
            buffers.block_quantized[chunk],
            buffers.block_codes[chunk],
            histogram,
            buffers.channels,
        )
        for starts in layout.csr_indptr:
            build_sparse(starts, layout.csr_bins, indices, state.quantized, histogram, buffers.channels)
    if steps & WRITE_OUTPUTS:
        write_outputs(state, 2 * chunk, 2 * chunk + 2, inputs.out)


@inline
def list_chunk_rows(
    counts: np.ndarray, indices: np.ndarray, scratch_rows: np.ndarray, start: int, stop: int
) -> int:
    """List a chunk's in-bag rows and then its out-of-bag rows, and return where those start."""
    middle = stop
    if len(counts):
        middle = start
        for row in range(start, stop):
            indices[np.uint64(middle)] = scratch_rows[np.uint64(start + row - middle)] = row
            middle += counts[np.uint64(row)] > 0
        for place in range(middle, stop):
            indices[np.uint64(place)] = scratch_rows[np.uint64(start + place - middle)]
    else:
        for row in range(start, stop):
            indices[np.uint64(row)] = row
    return middle


@inline
def _list_rows(counts: np.ndarray, state: GrowerState, chunk: int, start: int, stop: int) -> None:
    """Put a chunk's in-bag and out-of-bag rows in the root's two spans for it."""
    middle = list_chunk_rows(counts, state.indices, state.spare_indices, start, stop)
    state.spans[0, 2 * chunk, 0], state.spans[0, 2 * chunk, 1] = start, middle
    state.spans[0, 2 * chunk + 1, 0], state.spans[0, 2 * chunk + 1, 1] = middle, stop


@view
def _flat(histogram: np.ndarray, first_bin: int, last_bin: int) -> np.ndarray:
    return flatten(histogram[first_bin:last_bin])


@inline
def _build_group(
    layout: RowLayout,
    state: GrowerState,
    buffers: HistogramBuffers,
    thread: int,
    group: int,
    smaller: int,
    from_chunks: int,
) -> None:
    """Make one group's part of the smaller child's histogram."""
    columns, histogram = layout.groups[group], buffers.histograms[smaller]
    start, stop = (
        layout.column_slices[columns.first_column].start,
        layout.column_slices[columns.last_column].start,
    )
    sums = _flat(histogram, start, stop)
    if from_chunks:
        first, second = (
            _flat(buffers.chunk_histograms[0], start, stop),
            _flat(buffers.chunk_histograms[1], start, stop),
        )
        for i in range(len(sums)):
            sums[i] = first[i] + second[i]
        for chunk in range(2, len(buffers.chunk_totals)):
            more = _flat(buffers.chunk_histograms[chunk], start, stop)
            for i in range(len(sums)):
                sums[i] += more[i]
    else:
        sums[:] = 0
        for chunk in range(len(buffers.chunk_totals)):
            indices = rows_of(state, smaller, 2 * chunk)
            if columns.csr < 0:
                block_quantized, block_codes = buffers.block_quantized[thread], buffers.block_codes[thread]
                build_dense(
                    layout,
                    columns.first_byte,
                    columns.last_byte,
                    indices,
                    state.quantized,
                    block_quantized,
                    block_codes,
                    histogram,
                    buffers.channels,
                )
            else:
                build_sparse(
                    layout.csr_indptr[columns.csr],
                    layout.csr_bins,
                    indices,
                    state.quantized,
                    histogram,
                    buffers.channels,
                )
    unbundle(layout, columns.first_byte, columns.last_byte, histogram, buffers.channels)


@inline
def fill_default_bin(bins: np.ndarray, default_code: int, total: np.ndarray, channels: Channels) -> None:
    """Give the bin that was not built what the others leave of the node's sums."""
    remainder = load(total, 0, channels)
    for code in range(len(bins)):
        remainder -= load(bins, opaque(len(channels) * code), channels)
    store(bins, len(channels) * default_code, remainder)


@inner
def _find_splits(
    dataset: BinnedDataset,
    layout: RowLayout,
    state: GrowerState,
    buffers: HistogramBuffers,
    group: int,
    slot: int,
    smaller: int,
) -> None:
    """For one group of columns: complete the smaller child's histogram, subtract it from the parent's to get
    the larger child's, and find the best split of each child.
    """
    n_channels = len(buffers.channels)
    assume((state.totals.shape[1] == n_channels) & (state.left_sums.shape[1] == n_channels))
    assume((buffers.histograms.shape[2] == n_channels) & (buffers.category_bins.shape[3] == n_channels))
    params = state.params[0]
    for child in range(2):
        reset_split_info(params, state.nodes[smaller], state.split_infos[group_slot(state, group, child)])
    for column_slice in layout.column_slices[
        layout.groups[group].first_column : layout.groups[group].last_column
    ]:
        position, column = column_slice.column, dataset.columns[column_slice.column]
        start, stop = column_slice.first_bin, column_slice.first_bin + column.n_bins + 1
        bins = buffers.histograms[smaller, start:stop]
        if column_slice.skips_default:
            fill_default_bin(bins, column.default_code, state.totals[smaller], buffers.channels)
        if slot >= 0:
            subtracted, larger = flatten(bins), _flat(buffers.histograms[slot], start, stop)
            for i in range(len(larger)):
                larger[i] -= subtracted[i]
        for child in range(2):
            child_slot = slot if child else smaller
            if buffers.sampled_features[child, column.feature] and (  # And it is not constant in the node.
                buffers.histograms[child_slot, start + column.default_code, 0] != state.totals[child_slot, 0]
            ):
                _try_column(
                    dataset,
                    state,
                    buffers,
                    group,
                    child,
                    child_slot,
                    position,
                    buffers.histograms[child_slot, start:stop],
                )


@inline
def _try_column(
    dataset: BinnedDataset,
    state: GrowerState,
    buffers: HistogramBuffers,
    group: int,
    child: int,
    slot: int,
    position: int,
    bins: np.ndarray,
) -> None:
    """Make a column's best split the group's best for that child, if it is better."""
    params, node, total, column = (
        state.params[0],
        state.nodes[slot],
        state.totals[slot],
        dataset.columns[position],
    )
    candidate_slot = group_slot(state, group, child)
    split_info, key = state.split_infos[candidate_slot], state.split_infos[candidate_slot].key
    # Ties go by a seeded rank, so the result is the same however the columns are grouped.
    tie = splitmix64(node.seed + column.rank)
    split_info.key -= split_info.column >= 0 and tie > split_info.tie
    if column.storage == HIGH_CARDINALITY:
        if _try_high_cardinality(state, buffers, group, slot, candidate_slot, column, bins):
            split_info.column, split_info.tie, split_info.threshold = position, tie, 0.0
        else:
            split_info.key = key
        return
    codes, drawn = buffers.category_codes[group, 0], 0
    if params.random_cuts:
        sides = buffers.category_bins[group, 0, :3]
        drawn, bins = cut_histogram(dataset, column, buffers.knots[position], bins, tie >> 32, sides), sides
    elif column.is_set:
        filled, n_filled = buffers.category_bins[group, 0], 0
        for code in range(len(bins)):
            copy_sums(bins[code], filled[n_filled])
            codes[n_filled] = code
            n_filled += (code == 0) | (bins[code, 0] != 0)
        bins, codes = filled[:n_filled], codes[:n_filled]
        sort_categories(
            node, total, bins, codes, buffers.category_bins[group, 1], buffers.category_codes[group, 1]
        )
    last_left = best_cut(
        params,
        node,
        total,
        bins,
        dataset.monotone[position],
        split_info,
        state.left_sums[candidate_slot],
        state.left_sums[candidate_slot + 1],
    )
    if last_left == 0:
        split_info.key = key
        return
    split_info.column, split_info.tie = position, tie
    if column.is_set:
        split_info.threshold = 0.0
        if params.random_cuts:  # With both sides on the left, only the missing go right.
            split_info.cut = (drawn if last_left == 1 else 0) | split_info.missing_right
        else:
            split_info.cut = make_bitset(codes, last_left, split_info.missing_right)
        return
    first_right = last_left + 1
    while first_right < len(bins) and bins[first_right, 0] == 0:
        first_right += 1
    split_info.cut, split_info.threshold = column.n_bins, np.inf
    # Cut in the middle of any empty bins, on a bin edge, so that there are few distinct thresholds.
    if first_right < len(bins):
        split_info.cut, share = (last_left + first_right - 1) // 2, 0.5
        if params.random_cuts:
            split_info.cut, share = drawn, (tie & 0xFFFFFFFF) / 2.0**32
        edge = column.first_bin + split_info.cut
        split_info.threshold = threshold_between(dataset.highest[edge - 1], dataset.lowest[edge], share)


@inner
def _try_high_cardinality(
    state: GrowerState,
    buffers: HistogramBuffers,
    group: int,
    slot: int,
    candidate_slot: int,
    column: BinnedColumn,
    sums: np.ndarray,
) -> bool:
    params, node, total, split_info = (
        state.params[0],
        state.nodes[slot],
        state.totals[slot],
        state.split_infos[candidate_slot],
    )
    if not is_large_enough(params, total[0] & params.count_mask, column):
        return False
    codes, ranks, ranked, totals = buffers.category_scratch
    scratch = CategoryBuffers(codes[group], ranks[group], ranked[group], totals[group])
    listed, words = (
        scratch.codes[: list_codes(sums, scratch.codes)],
        state.split_bitsets[candidate_slot, : n_bitset_words(column)],
    )
    is_better = best_category_split(params, node, total, sums, listed, scratch, 1.0, split_info, words)
    if is_better:
        copy_sums(scratch.totals[1], state.left_sums[candidate_slot])
    return is_better


@inline
def group_slot(state: GrowerState, group: int, child: int) -> int:
    """The spare slot for a group's best split of a child. The gaps prevent false sharing between threads."""
    return (len(state.nodes) & -8) + 8 * (2 * group + child + 1)
