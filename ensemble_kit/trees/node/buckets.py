"""The histograms of one batch, and a vectorised scan for their best cuts.

A *bucket* is a bin that belongs to one node: the node divides the range of codes that it holds into a few
buckets. Large nodes thus choose among coarse cuts, and the nodes below them can still separate any two
values. Bucket 0 is for missing values.

Channels go in *pairs*, one vector addition each: `quantized` is (n_pairs, n_items, 2), and `buckets` is
(n_pairs, N_BUCKETS, BATCH_WIDTH, 2). Between uses, buckets are all zero.
"""

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inline
from ensemble_kit.jit.instructions import opaque
from ensemble_kit.jit.vectors import (
    Vector,
    add_to,
    bits_of,
    convert,
    join,
    load,
    rearrange,
    repeat,
    store,
    where,
)
from ensemble_kit.trees.node.batch import BATCH_WIDTH, FOUR_ROWS
from ensemble_kit.trees.node.packing import HAS_MANY_BINS, IS_SET, N_BUCKETS
from ensemble_kit.trees.records import TreeParams
from ensemble_kit.trees.splitting import NEAR_TIE, deinterleave, rounding_error

MAX_EXACT_ROWS = 32  # In a node of up to this many rows, each code gets its own bucket, by ranking.
BUCKET, PAIR = 2 * BATCH_WIDTH, 2 * BATCH_WIDTH * N_BUCKETS  # in int64s


@inline
def bucket_spacing(low: Vector, high: Vector, flags: Vector, n_rows: int) -> tuple[Vector, Vector]:
    """`first, shift`: a code's bucket is `1 + (code - first >> shift)`. A category's is its code."""
    span, shift = high - low, low * 0
    if n_rows > MAX_EXACT_ROWS:
        most = N_BUCKETS - 1 if n_rows > 4 * N_BUCKETS else 63
        for bits in range(11):
            shift += convert(span >> bits >= most, np.int32)
        shift = where(flags & HAS_MANY_BINS != 0, shift, 0)
    return where(flags & IS_SET != 0, 1, low), shift


@inline
def assign_buckets(
    batch: np.ndarray,
    start: int,
    n_items: int,
    first: Vector,
    shift: Vector,
    copy_offset: int,
    bucket_ids: np.ndarray,
) -> None:
    """Write the buckets of some items to `bucket_ids`. Every second item's is `copy_offset` higher."""
    firsts, factors = repeat(convert(first, np.uint16), 4), repeat(convert(0x10000 >> shift, np.uint16), 4)
    copy_offsets = repeat(
        join(repeat(np.uint16(0), BATCH_WIDTH), repeat(np.uint16(copy_offset), BATCH_WIDTH)), 2
    )
    for i in range(0, n_items, 4):
        codes = load(batch, opaque(BATCH_WIDTH * (start + i)), FOUR_ROWS)
        # Processors can multiply each short lane by its own factor, but not shift it.
        shifted = convert(convert(codes - firsts, np.uint32) * convert(factors, np.uint32) >> 16, np.uint16)
        store(
            bucket_ids,
            BATCH_WIDTH * i,
            where(codes == 0, 0, where(factors == 0, codes - firsts, shifted) + 1) + copy_offsets,
        )


@inline
def second_copy_offset(n_items: int, n_buckets: int) -> int:
    """With few buckets, items alternate between two copies of them, so that an addition need not wait for the
    one before. Returns where the second copy starts, or 0 for none.
    """
    return (
        N_BUCKETS // 2 if n_items > max(16 * n_buckets, MAX_EXACT_ROWS) and n_buckets <= N_BUCKETS // 2 else 0
    )


@inline
def merge_copies(buckets: np.ndarray, n_pairs: int, n_buckets: int, copy_offset: int) -> None:
    """Add the second copy of the buckets into the first, and clear it."""
    for pair in range(n_pairs if copy_offset else 0):
        for bucket in range(n_buckets):
            place = opaque(pair * PAIR + bucket * BUCKET)
            add_to(buckets, 0, place, load(buckets, place + copy_offset * BUCKET, BUCKET))
            store(buckets, place + copy_offset * BUCKET, repeat(0, BUCKET))


@inline
def right_mask(codes: Vector, cuts: Vector, sets: Vector, has_sets: bool) -> Vector:
    """-1 in each lane whose code is above `cuts` or has its bit in `sets`, and 0 in the others."""
    return (cuts - codes | (sets >> (codes & 63) << 63) * has_sets) >> 63


@inline
def interleave(firsts: Vector, seconds: Vector) -> Vector:
    return rearrange(join(firsts, seconds), (0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15))


@inline
def _add_right(
    batch: np.ndarray, quantized: np.ndarray, n_items: int, cuts: Vector, sets: Vector, has_sets: bool
) -> Vector:
    """For each lane, the sums of the items that go right."""
    firsts = seconds = repeat(0, BATCH_WIDTH)
    for i in range(n_items):
        codes = convert(load(batch, opaque(BATCH_WIDTH * i), BATCH_WIDTH), np.int64)
        mask = right_mask(codes, cuts, sets, has_sets)
        firsts, seconds = firsts + (mask & quantized[i, 0]), seconds + (mask & quantized[i, 1])
    return interleave(firsts, seconds)


@inline
def store_sides(buckets: np.ndarray, pair: int, total: np.ndarray, missing: Vector, right: Vector) -> None:
    """Bucket 1 is the left side, and bucket 2 the right."""
    start = opaque(pair * PAIR)
    store(buckets, start, missing)
    store(buckets, start + BUCKET, repeat(load(total, 2 * pair, 2), BATCH_WIDTH) - missing - right)
    store(buckets, start + 2 * BUCKET, right)


@inline
def accumulate_sides(
    batch: np.ndarray, quantized: np.ndarray, n_items: int, total: np.ndarray, cuts: np.ndarray,
    has_missing: bool, buckets: np.ndarray,
) -> None:  # fmt: skip
    """Add up the two sides of a given cut in each lane.

    `cuts` (2, BATCH_WIDTH) has a numeric column's cut in its first row, and a categorical one's in its
    second.
    """
    numeric, sets = load(cuts, 0, BATCH_WIDTH), load(cuts, BATCH_WIDTH, BATCH_WIDTH)
    none = repeat(0, BATCH_WIDTH)
    for pair in range(len(total) // 2):
        own, missing = quantized[pair], repeat(0, BUCKET)
        if has_missing:
            missing = repeat(load(total, 2 * pair, 2), BATCH_WIDTH)
            missing -= _add_right(batch, own, n_items, none, none, False)
        if bits_of(sets != 0):  # Two calls, so that each is compiled for its case.
            right = _add_right(batch, own, n_items, numeric, sets, True)
        else:
            right = _add_right(batch, own, n_items, numeric, none, False)
        store_sides(buckets, pair, total, missing, right)


@inline
def is_worth_ranking(n_items: int, n_buckets: int, n_sums: int) -> bool:
    """Ranking compares all pairs of items, but lets `scan` skip the empty buckets, each of `n_sums` pairs."""
    n_spared = n_buckets - n_items - 1
    return n_spared > 0 and (
        n_items <= MAX_EXACT_ROWS or n_items * n_items < min(6 * n_spared * n_sums, 128**2)
    )


@inline
def rank(bucket_ids: np.ndarray, n_items: int, is_ranked: Vector, ranks: np.ndarray) -> None:
    """In some lanes, close the gaps between the items' buckets, so that none is above `n_items`."""
    is_kept = repeat(convert(is_ranked, np.uint16), 4) == 0
    for first in range(0, n_items, 4):
        own = load(bucket_ids, BATCH_WIDTH * first, FOUR_ROWS)
        found = own * 0 + n_items + 1
        for other in range(n_items):
            found -= convert(
                repeat(load(bucket_ids, opaque(BATCH_WIDTH * other), BATCH_WIDTH), 4) >= own, np.uint16
            )
        store(ranks, BATCH_WIDTH * first, where(is_kept | (own == 0), own, found))


@inline
def accumulate(
    bucket_ids: np.ndarray,
    quantized: np.ndarray,
    first: int,
    n_items: int,
    n_pairs: int,
    n_used: int,
    buckets: np.ndarray,
) -> None:
    """Add some items into their buckets, in the first `n_used` lanes."""
    for pair in range(n_pairs):
        sums, start = buckets[pair], pair * quantized.shape[1] + first
        for i in range(n_items):
            row_sums, own = load(quantized, 2 * (start + i), 2), bucket_ids[unsigned(opaque(i))]
            for lane in range(BATCH_WIDTH):
                if lane < n_used:
                    add_to(sums, 2 * lane, BUCKET * own[lane], row_sums)


@inline
def clear(buckets: np.ndarray, n_pairs: int, n_buckets: int) -> None:
    for pair in range(n_pairs):
        for bucket in range(n_buckets):
            store(buckets, opaque(pair * PAIR + bucket * BUCKET), repeat(0, BUCKET))


@inline
def take_lane(
    buckets: np.ndarray, n_pairs: int, n_buckets: int, lane: int, filled: np.ndarray, bucket_ids: np.ndarray
) -> int:
    """Move a lane's bucket 0 and its non-empty buckets to `filled`. List and count their numbers."""
    n_filled = 0
    for bucket in range(n_buckets):
        place = opaque(bucket * BUCKET + 2 * lane)
        is_kept = (buckets[0, bucket, unsigned(lane), 0] != 0) | (bucket == 0)
        for pair in range(n_pairs):
            store(filled, filled.shape[1] * n_filled + 2 * pair, load(buckets, pair * PAIR + place, 2))
            store(buckets, pair * PAIR + place, repeat(0, 2))
        bucket_ids[unsigned(n_filled)] = bucket
        n_filled += is_kept
    return n_filled


@inline
def put_lane(filled: np.ndarray, n_pairs: int, n_filled: int, lane: int, buckets: np.ndarray) -> None:
    """The reverse of `take_lane`, with no gaps between the buckets."""
    for pair in range(n_pairs):
        for bucket in range(n_filled):
            bin_sums = load(filled, opaque(filled.shape[1] * bucket + 2 * pair), 2)
            store(buckets, pair * PAIR + bucket * BUCKET + 2 * lane, bin_sums)


@inline
def scan(
    params: TreeParams,
    total: np.ndarray,
    buckets: np.ndarray,
    n_buckets: int,
    has_missing: bool,
    scratch: np.ndarray,
) -> tuple[Vector, Vector]:
    """For each lane, the gain that `best_cut` would find without penalties or constraints, or -1; and the
    last bucket on the left of that cut, negated if the missing go left too. No branch depends on the data."""
    whole, n_pairs = float(total[0]), len(total) // 2
    mean, most = total[1] / whole, (total[0] & params.count_mask) - params.min_samples_leaf
    noise, mask = rounding_error(params, total) ** 2, params.count_mask
    min_gain, found = repeat(-1.0, BATCH_WIDTH), repeat(0, BATCH_WIDTH)
    for missing_left in range(1 + has_missing):
        sums = load(buckets, 0, BUCKET) & -missing_left
        too_few = max(deinterleave(sums)[0] & mask, params.min_samples_leaf - 1)
        for pair in range(1, n_pairs):
            store(scratch, BUCKET * pair, load(buckets, pair * PAIR, BUCKET) & -missing_left)
        for bucket in range(1, n_buckets):
            place = opaque(bucket * BUCKET)
            sums += load(buckets, place, BUCKET)
            weights, targets = deinterleave(sums)
            left = convert(weights, np.float64)
            excess = convert(targets, np.float64) - mean * left
            squares = excess * excess
            for pair in range(1, n_pairs):
                more = load(scratch, BUCKET * pair, BUCKET) + load(buckets, pair * PAIR + place, BUCKET)
                store(scratch, BUCKET * pair, more)
                shares, (firsts, seconds) = left * (1 / whole), deinterleave(more)
                excess = convert(firsts, np.float64) - shares * total[unsigned(2 * pair)]
                other = convert(seconds, np.float64) - shares * total[unsigned(2 * pair + 1)]
                squares += excess * excess + other * other
            gain = where(squares > noise, squares, 0.0) / (left * max(whole - left, whole * 2.0**-53))
            is_better = (weights & mask > too_few) & (weights & mask <= most) & (gain > min_gain)
            min_gain = where(is_better, gain * (1 + NEAR_TIE), min_gain)
            found = where(is_better, bucket * (1 - 2 * missing_left), found)
    return where(found != 0, min_gain * (whole / (1 + NEAR_TIE)), -1.0), found
