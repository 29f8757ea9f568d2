"""The kernels of `toolkit.Leaves`: all leaves of a level are built, searched and split in one job.

A leaf has a *slot*. When it is split its larger child keeps the slot, and only the smaller child's histogram
is built from rows. A task is a chunk of rows, with a span of in-bag and one of out-of-bag rows in each leaf,
or some groups of columns.
"""

from typing import NamedTuple, Protocol

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.binning import BinnedColumn, threshold_between
from ensemble_kit.jit.compiling import inline, inner, kernel, view
from ensemble_kit.jit.instructions import flatten
from ensemble_kit.jit.memory import record_dtype
from ensemble_kit.jit.spinning import shared
from ensemble_kit.jit.vectors import convert, join, lane_of, load, repeat, store
from ensemble_kit.trees.growth import splitmix64
from ensemble_kit.trees.histogram.building import build_dense, build_sparse, unbundle
from ensemble_kit.trees.histogram.jobs import fill_default_bin, list_chunk_rows
from ensemble_kit.trees.histogram.layout import RowLayout
from ensemble_kit.trees.partition import partition
from ensemble_kit.trees.quantization import absolute_sums, quantize, scale_for
from ensemble_kit.trees.records import BinnedDataset, SplitInfo, TreeInputs
from ensemble_kit.trees.splitting import gain_key, last_lane, make_bitset, running_sums

#: What `run_step` does. `BUILD` brings the histograms up to date, and `SEARCH` does that first.
NOTHING, START, BUILD, SEARCH, WRITE, _SPLIT, _QUANTIZE = range(7)
MOST_CODES = 256 + 8  # A scan reads eight bins at a time.
_CHANNELS = (0, 0)  # A weight and one target.
_LEAST_L2 = 2.0**20  # In quantized units, whose total is 2**61: an empty side then divides by no zero.


class LevelProgress(Protocol):
    n_leaves: int
    n_built: int  #: the slots below this have their histograms
    n_words: int
    seed: int
    l2: float


LEVEL_PROGRESS = record_dtype(LevelProgress)


class LevelState(NamedTuple):
    job_state: np.ndarray
    params: np.ndarray  #: (1,) TREE_PARAMS, for `quantize`
    root: np.ndarray  #: (1,) NODE, with the scales
    progress: np.ndarray  #: (1,) LEVEL_PROGRESS
    cut: np.ndarray  #: (1,) SPLIT_INFO: what `SEARCH` found, or is to be applied
    best_cuts: np.ndarray  #: (n_tasks, 4) SPLIT_INFO, padded against false sharing
    is_allowed: np.ndarray  #: (n_columns,) what `SEARCH` may use
    quantized: np.ndarray  #: (n, 2)
    indices: np.ndarray  #: (n,) row numbers, grouped by leaf in each span of the root
    spare_indices: np.ndarray
    spans: np.ndarray  #: (2 * n_tasks, n_slots, 2)
    totals: np.ndarray  #: (2 * n_slots, 2) the second half is scratch space
    histograms: np.ndarray  #: (n_slots, n_total_bins + 8, 2)
    siblings: np.ndarray  #: (n_slots,) the slot of the larger child that was made with it
    nodes: np.ndarray  #: (n_slots,) its number in the `Tree`
    order: np.ndarray  #: (n_slots,) the slots by ascending node, which is the order of a `Tree`'s leaves
    values: np.ndarray  #: (n_slots,) for `WRITE`, in that order
    splits: np.ndarray
    sets: np.ndarray
    chunk_sums: np.ndarray  #: (n_tasks, 2) see `absolute_sums`
    chunk_totals: np.ndarray  #: (n_tasks, 2)
    block_quantized: np.ndarray  #: for each task's `build_dense`
    block_codes: np.ndarray
    gains: np.ndarray  #: (n_tasks, 2, MOST_CODES) of each cut, with the missing values right and left
    category_bins: np.ndarray  #: (n_tasks, MOST_CODES, 2)
    category_codes: np.ndarray  #: (n_tasks, MOST_CODES)


@view
def _rows_of(state: LevelState, slot: int, span: int) -> np.ndarray:
    return state.indices[state.spans[span, slot, 0] : state.spans[span, slot, 1]]


@inner
def _work_on_chunk(inputs: TreeInputs, state: LevelState, codes: np.ndarray, is_set: int, step: int,
                   chunk: int) -> None:  # fmt: skip
    n_rows, n_chunks, progress = len(state.indices), len(state.chunk_sums), state.progress[0]
    start, stop, spans = n_rows * chunk // n_chunks, n_rows * (chunk + 1) // n_chunks, state.spans
    if step == START:
        middle = list_chunk_rows(inputs.counts, state.indices, state.spare_indices, start, stop)
        spans[2 * chunk, 0, 0], spans[2 * chunk, 0, 1] = start, middle
        spans[2 * chunk + 1, 0, 0], spans[2 * chunk + 1, 0, 1] = middle, stop
        state.chunk_sums[chunk, 0], state.chunk_sums[chunk, 1] = absolute_sums(inputs, range(start, stop))
    elif step == _QUANTIZE:
        total = state.chunk_totals[chunk]
        quantize(inputs, range(start, stop), state.root[0], state.params[0], state.quantized, total)
    for span in range(2 * chunk, 2 * chunk + 2):
        if step == _SPLIT:
            for smaller in range(progress.n_built, progress.n_leaves):
                slot = state.siblings[smaller]
                first, last, rows = spans[span, slot, 0], spans[span, slot, 1], _rows_of(state, slot, span)
                middle = first + partition(codes, 0, is_set, state.cut[0], rows, state.spare_indices[first:])
                left, right = (smaller, slot) if state.nodes[smaller] % 2 else (slot, smaller)
                spans[span, left, 0], spans[span, left, 1] = first, middle
                spans[span, right, 0], spans[span, right, 1] = middle, last
        elif step == WRITE:
            for leaf in range(progress.n_leaves):
                value = state.values[leaf]
                for row in _rows_of(state, state.order[leaf], span):
                    inputs.out[row] = value


@inner
def _build(dataset: BinnedDataset, layout: RowLayout, state: LevelState, group: int, slot: int,
           task: int) -> None:  # fmt: skip
    """Build a group's part of a smaller child's histogram, and subtract it from the parent's."""
    columns, histogram = layout.groups[group], state.histograms[slot]
    start, stop = (
        layout.column_slices[columns.first_column].start,
        layout.column_slices[columns.last_column].start,
    )
    sums = flatten(histogram[start:stop])
    sums[:] = 0
    for chunk in range(len(state.chunk_sums)):
        rows = _rows_of(state, slot, 2 * chunk)
        if columns.csr < 0:
            build_dense(
                layout, columns.first_byte, columns.last_byte, rows, state.quantized,
                state.block_quantized[task], state.block_codes[task], histogram, _CHANNELS,
            )  # fmt: skip
        else:
            build_sparse(
                layout.csr_indptr[columns.csr], layout.csr_bins, rows, state.quantized, histogram, _CHANNELS
            )
    unbundle(layout, columns.first_byte, columns.last_byte, histogram, _CHANNELS)
    for column_slice in layout.column_slices[columns.first_column : columns.last_column]:
        if column_slice.skips_default:
            column, first = dataset.columns[column_slice.column], column_slice.first_bin
            fill_default_bin(
                histogram[first : first + column.n_bins + 1],
                column.default_code,
                state.totals[slot],
                _CHANNELS,
            )
    if slot:
        larger = flatten(state.histograms[state.siblings[slot], start:stop])
        for i in range(len(sums)):
            larger[i] -= sums[i]


@inner
def _add_gains(bins: np.ndarray, n_bins: int, total: np.ndarray, l2: float, missing_left: int,
               gains: np.ndarray) -> None:  # fmt: skip
    """Add to `gains[c]` what one leaf gains by the cut after code c, less what is the same for all cuts."""
    whole = total[0] + 2 * l2
    mean = total[1] / whole
    weights_before, targets_before = (
        repeat(bins[0, 0] * missing_left, 8),
        repeat(bins[0, 1] * missing_left, 8),
    )
    for code in range(1, n_bins + 1, 8):
        weights, targets = running_sums(bins, code)
        left = convert(weights_before + weights, np.float64) + l2
        excess = convert(targets_before + targets, np.float64) - mean * left
        store(gains, code, load(gains, code, 8) + excess * excess * whole / (left * (whole - left)))
        weights_before += last_lane(weights)
        targets_before += last_lane(targets)


@inner
def _order_categories(
    state: LevelState, first: int, n_bins: int, codes: np.ndarray, means: np.ndarray
) -> int:
    """List the codes that have rows, from `codes[1]` on, by how far they lie above their leaves' means."""
    n_listed, codes[0] = 0, 0
    for code in range(1, n_bins + 1):
        excess = weight = 0.0
        for slot in range(state.progress[0].n_leaves):
            sums, total = state.histograms[slot, first + code], state.totals[slot]
            excess, weight = excess + sums[1] - sums[0] * (total[1] / total[0]), weight + sums[0]
        if weight > 0:
            mean = round(
                excess / (weight + state.progress[0].l2) * 2.0**30
            )  # Rounded, so that ties stay ties.
            place = n_listed = n_listed + 1
            while place > 1 and means[place - 1] > mean:
                codes[place], means[place], place = codes[place - 1], means[place - 1], place - 1
            codes[place], means[place] = code, mean
    return n_listed


@inner
def _search(state: LevelState, column: BinnedColumn, position: int, first: int, task: int) -> None:
    """Make a column's best cut of all leaves the task's best, if it is better."""
    progress, gains, best = state.progress[0], state.gains[task], state.best_cuts[task, 0]
    codes, n_bins, has_missing = state.category_codes[task], column.n_bins, 0
    if column.is_set:
        n_bins = _order_categories(state, first, n_bins, codes, gains[0])
    for slot in range(progress.n_leaves):
        has_missing |= state.histograms[slot, first, 0] != 0
    for missing_left in range(1 + has_missing):
        own = gains[missing_left]
        own[: n_bins + 8] = 0
        for slot in range(progress.n_leaves):
            bins = state.histograms[slot, first:]
            if column.is_set:
                for place in range(n_bins + 1):
                    store(state.category_bins[task], 2 * place, load(bins, 2 * codes[place], 2))
                bins = state.category_bins[task]
            if state.totals[slot, 0] & state.params[0].count_mask > 1:
                _add_gains(bins, n_bins, state.totals[slot], progress.l2, missing_left, own)
    key, last_left, missing_left = -1, 0, 0
    for side in range(1 + has_missing):
        for code in range(1, n_bins + has_missing - side):
            if gain_key(gains[side, unsigned(code)]) > key:
                key, last_left, missing_left = gain_key(gains[side, unsigned(code)]), code, side
    tie = splitmix64(progress.seed + (progress.n_leaves << 32) + column.rank)
    if last_left and (key > best.key or (key == best.key and tie > best.tie)):
        best.column, best.key, best.tie, best.gain = position, key, tie, gains[missing_left, last_left]
        best.missing_right = 1 - missing_left if has_missing else -1
        if column.is_set:
            best.cut = make_bitset(codes[: n_bins + 1], last_left, 0)
        else:  # Cut in the middle of any empty bins.
            same = last_left
            while same + 1 < n_bins and gains[missing_left, same + 1] == best.gain:
                same += 1
            best.cut = (last_left + same) // 2


@shared
def _work(job: tuple[BinnedDataset, RowLayout, TreeInputs, LevelState, np.ndarray, int], task: int) -> None:
    dataset, layout, inputs, state, codes, step = job
    if step not in (BUILD, SEARCH):
        _work_on_chunk(inputs, state, codes, dataset.columns[state.cut[0].column].is_set, step, task)
        return
    state.best_cuts[task, 0].key = -1
    for group in range(task, len(layout.groups), len(state.chunk_sums)):
        for slot in range(state.progress[0].n_built, state.progress[0].n_leaves):
            _build(dataset, layout, state, group, slot, task)
        columns = layout.groups[group]
        for column_slice in layout.column_slices[columns.first_column : columns.last_column]:
            position = column_slice.column
            if step == SEARCH and state.is_allowed[position]:
                _search(state, dataset.columns[position], position, column_slice.first_bin, task)


@inline
def _choose(state: LevelState, cut: SplitInfo) -> None:
    """Write the best of the tasks' cuts, with its whole gain; or the column -1 if that is within rounding."""
    best, l2, penalty, size = 0, state.progress[0].l2, 0.0, 0.0
    for task in range(1, len(state.best_cuts)):
        one, other = state.best_cuts[task, 0], state.best_cuts[best, 0]
        best = task if one.key > other.key or (one.key == other.key and one.tie > other.tie) else best
    for total in state.totals[: state.progress[0].n_leaves]:
        if total[0] & state.params[0].count_mask > 1:
            unsplit = float(total[1]) ** 2 / (total[0] + l2)
            penalty, size = penalty + unsplit * l2 / (total[0] + 2 * l2), size + unsplit
    state.cut[0] = state.best_cuts[best, 0]
    cut.gain -= penalty
    if cut.key < 0 or not cut.gain > 1e-9 * penalty + 1e-14 * size + 2.0**-20:
        cut.column = -1


@inner
def _add_splits(dataset: BinnedDataset, state: LevelState, first: int) -> None:
    """Record the cut in each leaf that has in-bag rows on both sides of it, and make the children."""
    cut, progress, totals, mask = state.cut[0], state.progress[0], state.totals, state.params[0].count_mask
    column, n_before = dataset.columns[cut.column], progress.n_leaves
    is_open, cut.missing_right, lead = cut.missing_right < 0, max(cut.missing_right, 0), 0
    if column.is_set:
        cut.cut = cut.cut & ~1 | cut.missing_right
    for slot in range(n_before):  # The sums on the right.
        bins, sums = state.histograms[slot, first:], join(0, 0)
        if column.is_set:
            for code in range(column.n_bins + 1):
                sums += load(bins, 2 * code, 2) * (cut.cut >> code & 1)
        else:
            sums += load(bins, 0, 2) * cut.missing_right
            for code in range(cut.cut + 1, column.n_bins + 1):
                sums += load(bins, 2 * code, 2)
        weight, target = lane_of(sums, 0), lane_of(sums, 1)
        totals[len(totals) // 2 + slot, 0], totals[len(totals) // 2 + slot, 1] = weight, target
        is_open &= bins[0, 0] == 0
        lead += 2 * weight - totals[slot, 0]
    if is_open and lead > 0:  # No in-bag row is missing. Those that are follow the heavier side.
        cut.missing_right = 1
    threshold = 0.0
    if column.is_set:  # So do the categories that no in-bag row has.
        for code in range(32):
            has_rows = False
            for slot in range(n_before if 0 < code <= column.n_bins else 0):
                has_rows |= state.histograms[slot, first + code, 0] != 0
            cut.cut = cut.cut if has_rows else cut.cut & ~(1 << code) | cut.missing_right << code
    elif cut.cut < column.n_bins:
        edge = column.first_bin + cut.cut
        threshold = threshold_between(dataset.highest[edge - 1], dataset.lowest[edge])
    else:
        threshold = np.inf
    n_kept = 0
    for leaf in range(n_before):
        slot = state.order[leaf]
        weight, target = totals[len(totals) // 2 + slot, 0], totals[len(totals) // 2 + slot, 1]
        left_weight, left_target = totals[slot, 0] - weight, totals[slot, 1] - target
        if weight == 0 or left_weight == 0:
            state.order[n_kept], n_kept = slot, n_kept + 1
            continue
        split, smaller = state.splits[progress.n_leaves - 1], progress.n_leaves
        split.node, split.column, split.threshold = state.nodes[slot], cut.column, threshold
        split.missing_right = cut.missing_right != 0
        difference = target / weight - left_target / left_weight
        split.gain = difference * difference * (weight / totals[slot, 0]) * left_weight * 2.0**-60
        if column.is_set:
            state.sets[progress.n_words] = cut.cut
            progress.n_words += 1
        left, right = (smaller, slot) if left_weight & mask <= weight & mask else (slot, smaller)
        totals[left, 0], totals[left, 1], totals[right, 0], totals[right, 1] = (
            left_weight,
            left_target,
            weight,
            target,
        )
        state.nodes[left], state.nodes[right], state.siblings[smaller] = 2 * smaller - 1, 2 * smaller, slot
        progress.n_leaves += 1
    for smaller in range(n_before, progress.n_leaves):
        place, is_right = n_kept + 2 * (smaller - n_before), 1 - state.nodes[smaller] % 2
        state.order[place + is_right], state.order[place + 1 - is_right] = smaller, state.siblings[smaller]


@kernel
def run_step(
    dataset: BinnedDataset, layout: RowLayout, inputs: TreeInputs, state: LevelState, codes: np.ndarray,
    step: int, argument: int, l2: float,
) -> None:  # fmt: skip
    """Given a column's `codes`, first split by `state.cut`. `argument` is then that column's first bin. For
    `START`, it is the seed.
    """
    progress, root, n_tasks = state.progress[0], state.root[0], len(state.chunk_sums)
    progress.l2 = max(l2 * root.weight_scale, _LEAST_L2)
    if step == START:
        progress.n_leaves, progress.n_built, progress.n_words, progress.seed = 1, 0, 0, argument
        state.nodes[0] = state.order[0] = state.cut[0].column = state.totals[0, 0] = state.totals[0, 1] = 0
    build = BUILD if len(codes) and progress.n_built < progress.n_leaves else NOTHING
    for job in (build, _SPLIT if len(codes) else NOTHING, step, _QUANTIZE if step == START else NOTHING):
        if job == _QUANTIZE:
            weight = target = 0.0
            for sums in state.chunk_sums:
                weight, target = weight + sums[0], target + sums[1]
            root.weight_scale, root.target_scale = scale_for(weight), scale_for(target)
        if job == _SPLIT:
            _add_splits(dataset, state, argument)
        if job != NOTHING:
            _work((dataset, layout, inputs, state, codes, job), state.job_state, n_tasks)
        if job in (BUILD, SEARCH):
            progress.n_built = progress.n_leaves
    if step == START:
        for total in state.chunk_totals:
            state.totals[0, 0], state.totals[0, 1] = (
                state.totals[0, 0] + total[0],
                state.totals[0, 1] + total[1],
            )
    if step == SEARCH:
        _choose(state, state.cut[0])
