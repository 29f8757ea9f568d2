"""The best split in a batch of columns: fill their buckets, sort any categories, and scan the cuts."""

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inline, inner
from ensemble_kit.jit.instructions import lowest_bit, opaque, reinterpret
from ensemble_kit.jit.vectors import Vector, bits_of, convert, greatest, lane_of, load, repeat, where
from ensemble_kit.trees.entropy import best_entropy_cut
from ensemble_kit.trees.growth import splitmix64
from ensemble_kit.trees.node.batch import BATCH_WIDTH, ColumnBatch, NodeBuffers, items_are_labels
from ensemble_kit.trees.node.buckets import (
    accumulate,
    accumulate_sides,
    assign_buckets,
    bucket_spacing,
    clear,
    is_worth_ranking,
    merge_copies,
    put_lane,
    rank,
    scan,
    second_copy_offset,
    take_lane,
)
from ensemble_kit.trees.node.labels import accumulate_label_sides, accumulate_labels, add_up_classes
from ensemble_kit.trees.node.packing import IS_SET
from ensemble_kit.trees.random_cuts import draw_cut
from ensemble_kit.trees.records import BinnedDataset, GrowerState, Node, SplitInfo, TreeParams
from ensemble_kit.trees.splitting import NEAR_TIE, best_cut, make_bitset, record_cut, sort_categories

BLOCK = 256  # The number of items that are assigned to buckets at a time.
_LANES = np.arange(BATCH_WIDTH, dtype=np.int32)


@inline
def find_best_in_batch(
    dataset: BinnedDataset,
    state: GrowerState,
    buffers: NodeBuffers,
    slot: int,
    n_rows: int,
    total: np.ndarray,
    batch: ColumnBatch,
    n_lanes: int,
    best: float,
    max_gain: float,
) -> tuple[int, float]:
    """Make the best split of the first `n_lanes` columns the node's, if it is better. Returns its lane or -1,
    and the best gain so far.

    Without penalties or constraints, `scan` searches all lanes at once, and `best` is the gain to beat.
    """
    params, node, split_info, left = (
        state.params[0],
        state.nodes[slot],
        state.split_infos[slot],
        state.left_sums[slot],
    )
    n_pairs, used, lanes = len(total) // 2, (1 << n_lanes) - 1, load(_LANES, 0, BATCH_WIDTH)
    first, shift = bucket_spacing(batch.low, batch.high, batch.flags, n_rows)
    if params.random_cuts:
        _fill_random_cuts(dataset, buffers, node, total, batch, n_lanes)
        sizes, is_ranked, sets = lanes * 0 + 3, False, 0
    else:
        sizes = where(lanes < n_lanes, max(batch.high - first >> shift, 0) + 2, 0)
        sizes, is_ranked = _fill_buckets(buffers, batch, total, n_lanes, first, shift, sizes)
        sets = bits_of(batch.flags & IS_SET != 0) & used

    winner, last, waiting = -1, 0, sets if params.is_unconstrained else used
    while waiting:
        lane, waiting = lowest_bit(waiting), waiting & (waiting - 1)
        is_set, listed = sets >> lane & 1, buffers.listed[lane]
        n_filled = take_lane(buffers.buckets, n_pairs, lane_of(sizes, lane), lane, buffers.filled[0], listed)
        filled, listed[len(listed) - 1] = buffers.filled[0, :n_filled], n_filled
        if is_set and n_filled > 3:
            sort_categories(node, total, filled, listed, buffers.filled[1], buffers.listed[BATCH_WIDTH])
        if params.is_unconstrained:
            put_lane(filled, n_pairs, n_filled, lane, buffers.buckets)
            sizes = where(lanes == lane, n_filled, sizes)
        elif batch.varying >> lane & 1:
            direction = dataset.monotone[lane_of(batch.columns, lane)]
            cut = _best_cut(params, node, total, filled, direction, split_info, left, buffers.filled[1, 0])
            if cut:
                winner, last = lane, cut if is_set else listed[cut]
    if params.is_unconstrained:
        winner, last, best = _scan_lanes(params, buffers, total, batch, n_lanes, sizes, best, max_gain)
        if winner >= 0:
            _add_up_left(buffers, len(total), winner, last, left)
            record_cut(split_info, best, batch.missing >> winner & 1, last < 0, left[0], total[0])
    clear(buffers.buckets, n_pairs, greatest(sizes))
    if winner < 0:
        return -1, best

    last, split_info.column, split_info.threshold = abs(last), lane_of(batch.columns, winner), 0.0
    if sets >> winner & 1:
        listed = buffers.listed[winner]
        split_info.cut = make_bitset(listed[: listed[len(listed) - 1]], last, split_info.missing_right)
    elif lane_of(batch.flags, winner) & IS_SET:
        split_info.cut = 1 if last == 2 else buffers.cuts[1, winner] | split_info.missing_right
    else:
        last = _before_ranking(buffers.bucket_ids, batch.n_items, winner, last) if is_ranked else last
        split_info.cut = lane_of(first + (last << shift) - 1, winner)
        if params.random_cuts:
            split_info.cut = buffers.cuts[0, winner] if last == 1 else 1 << 16
        if split_info.cut >= lane_of(batch.high, winner):  # Missing values against all others.
            split_info.threshold = np.inf
    return winner, best


@inline
def _fill_buckets(
    buffers: NodeBuffers,
    batch: ColumnBatch,
    total: np.ndarray,
    n_lanes: int,
    first: Vector,
    shift: Vector,
    sizes: Vector,
) -> tuple[Vector, bool]:
    """Fill the buckets. `sizes` is each lane's number of buckets. Returns the sizes after any ranking, and
    whether the buckets were ranked.
    """
    n_items, bucket_ids, n_buckets = batch.n_items, buffers.bucket_ids, greatest(sizes)
    n_pairs, has_labels = len(total) // 2, items_are_labels(buffers, total)
    could_shrink = (sizes > n_items + 1) & (batch.flags & IS_SET == 0)
    is_ranked = is_worth_ranking(n_items, greatest(where(could_shrink, sizes, 0)), n_lanes * n_pairs)
    copy_offset = second_copy_offset(n_items, n_buckets)
    for start in range(0, n_items, BLOCK):
        size = min(BLOCK, n_items - start)
        assign_buckets(batch.codes, start, size, first, shift, copy_offset, bucket_ids[0])
        if is_ranked:
            rank(bucket_ids[0], size, could_shrink, bucket_ids[1])
        ids = bucket_ids[int(is_ranked)]
        if has_labels:
            accumulate_labels(ids, batch.quantized[0, start:], size, n_lanes, buffers.buckets)
        else:
            accumulate(ids, batch.quantized, start, size, n_pairs, n_lanes, buffers.buckets)
    merge_copies(buffers.buckets, n_pairs, n_buckets, copy_offset)
    sizes = where(could_shrink & is_ranked, n_items + 1, sizes)
    if has_labels:
        add_up_classes(buffers.buckets, n_pairs, greatest(sizes))
    return sizes, is_ranked


@inline
def _before_ranking(bucket_ids: np.ndarray, n_items: int, lane: int, last: int) -> int:
    """The bucket that had rank `last` in a lane."""
    found = repeat(np.uint16(0), BATCH_WIDTH)
    for i in range(n_items):
        is_left = load(bucket_ids[1], opaque(BATCH_WIDTH * i), BATCH_WIDTH) <= last
        found = max(found, where(is_left, load(bucket_ids[0], BATCH_WIDTH * i, BATCH_WIDTH), 0))
    return opaque(lane_of(found, lane))


@inline
def _fill_random_cuts(
    dataset: BinnedDataset,
    buffers: NodeBuffers,
    node: Node,
    total: np.ndarray,
    batch: ColumnBatch,
    n_lanes: int,
) -> None:
    """Draw a cut for each lane, and add up its two sides."""
    cuts, waiting = buffers.cuts, batch.varying & ((1 << n_lanes) - 1)
    while waiting:
        lane, waiting = lowest_bit(waiting), waiting & (waiting - 1)
        position = unsigned(lane_of(batch.columns, lane))
        column, low, high = dataset.columns[position], lane_of(batch.low, lane), lane_of(batch.high, lane)
        cut = draw_cut(
            dataset, column, buffers.knots[position], low, high, splitmix64(node.seed + column.rank) >> 32
        )
        cuts[0, unsigned(lane)], cuts[1, unsigned(lane)] = cut | column.is_set << 16, cut * column.is_set
    has_missing = batch.missing != 0
    if items_are_labels(buffers, total):
        accumulate_label_sides(batch.codes, batch.quantized[0], batch.n_items, total, has_missing, buffers)
    else:
        accumulate_sides(
            batch.codes, batch.quantized, batch.n_items, total, cuts, has_missing, buffers.buckets
        )


@inner
def _best_cut(
    params: TreeParams,
    node: Node,
    total: np.ndarray,
    bins: np.ndarray,
    direction: int,
    split_info: SplitInfo,
    left: np.ndarray,
    scratch: np.ndarray,
) -> int:
    """`best_cut`, not inlined: few trees need it, and its code would slow the others down."""
    if params.uses_entropy:
        return best_entropy_cut(params, node, total, bins, direction, split_info, left, scratch)
    return best_cut(params, node, total, bins, direction, split_info, left, scratch)


@inline
def _scan_lanes(
    params: TreeParams,
    buffers: NodeBuffers,
    total: np.ndarray,
    batch: ColumnBatch,
    n_lanes: int,
    sizes: Vector,
    best: float,
    max_gain: float,
) -> tuple[int, int, float]:
    """The first lane with the highest gain above `best`, or -1; what `scan` found for it; and the gain."""
    used = (1 << n_lanes) - 1
    gains, lasts = scan(
        params, total, buffers.buckets, greatest(sizes), batch.missing & used != 0, buffers.filled
    )
    is_tried = (
        repeat(batch.varying & used, BATCH_WIDTH) >> convert(load(_LANES, 0, BATCH_WIDTH), np.int64) & 1
    )
    gains = where(is_tried != 0, gains, -1.0)
    enough = min(
        reinterpret(greatest(reinterpret(gains))) / (1 + NEAR_TIE), max_gain
    )  # Bits sort as gains do.
    winners = bits_of((gains >= max(enough, 0.0)) & (gains > best * (1 + NEAR_TIE)))
    if not winners or best >= max_gain:
        return -1, 0, best
    winner = lowest_bit(winners)
    return winner, lane_of(lasts, winner), lane_of(gains, winner)


@inline
def _add_up_left(buffers: NodeBuffers, n_kept: int, lane: int, last: int, left: np.ndarray) -> None:
    left[:] = 0
    for pair in range(n_kept // 2):
        sums = repeat(0, 2)
        for bucket in range(last > 0, abs(last) + 1):
            sums += load(buffers.buckets[pair], opaque(2 * BATCH_WIDTH * bucket) + 2 * lane, 2)
        for i in range(2):
            channel = buffers.kept[2 * pair + i] if len(buffers.has_labels) else 2 * pair + i
            left[unsigned(channel)] = lane_of(sums, i)
