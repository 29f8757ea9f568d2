"""Counts a panel into a few buckets for each lane, and finds the best cut of all lanes at once.

A node spreads the range of codes that it holds over its own buckets. Large nodes thus choose among coarse
cuts, and the nodes below them can still part any two values. Bucket 0 is for the missing.

Cells go by *pairs* of their lanes, one vector addition each: `cells` is (n_pairs, n_items, 2), and `buckets`
is (n_pairs, N_BUCKETS, WIDTH, 2). Between uses, buckets are all zero.
"""

from typing import Any

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inline
from ensemble_kit.jit.instructions import opaque
from ensemble_kit.jit.vectors import add_to, bits_of, convert, join, load, rearrange, repeat, store, where
from ensemble_kit.trees.node.packing import HAS_MANY_BINS, IS_SET, N_BUCKETS
from ensemble_kit.trees.node.panel import FOUR_ROWS, WIDTH
from ensemble_kit.trees.split import NEAR_TIE, rounding_of, unpair

MOST_EXACT = 32  # In a node of up to this many rows, each code has a bucket, and they are ranked to fit.
_BUCKET, _PAIR = 2 * WIDTH, 2 * WIDTH * N_BUCKETS  # in int64s


@inline
def spacing(low: Any, high: Any, kinds: Any, n_rows: int) -> tuple[Any, Any]:
    """`first, shift`: a code's bucket is `1 + (code - first >> shift)`. In a set column, it is the code."""
    span, shift = high - low, low * 0
    if n_rows > MOST_EXACT:
        most = N_BUCKETS - 1 if n_rows > 4 * N_BUCKETS else 63
        for bits in range(11):
            shift += convert(span >> bits >= most, np.int32)
        shift = where(kinds & HAS_MANY_BINS != 0, shift, 0)
    return where(kinds & IS_SET != 0, 1, low), shift


@inline
def number_by_range(
    panel: Any, start: int, n_items: int, first: Any, shift: Any, twin: int, numbers: Any
) -> None:
    """Write the buckets of some items to `numbers`. Every other item's is `twin` higher."""
    firsts, factors = repeat(convert(first, np.uint16), 4), repeat(convert(0x10000 >> shift, np.uint16), 4)
    twins = repeat(join(repeat(np.uint16(0), WIDTH), repeat(np.uint16(twin), WIDTH)), 2)
    for i in range(0, n_items, 4):
        codes = load(panel, opaque(WIDTH * (start + i)), FOUR_ROWS)
        # Processors can multiply each short lane by its own factor, but not shift it.
        shifted = convert(convert(codes - firsts, np.uint32) * convert(factors, np.uint32) >> 16, np.uint16)
        store(
            numbers, WIDTH * i, where(codes == 0, 0, where(factors == 0, codes - firsts, shifted) + 1) + twins
        )


@inline
def twin_for(n_items: int, n_buckets: int) -> int:
    """With few buckets, two sets take turns, so that an addition need not wait for the one before."""
    return N_BUCKETS // 2 * ((n_items > max(16 * n_buckets, MOST_EXACT)) & (n_buckets <= N_BUCKETS // 2))


@inline
def join_twins(buckets: Any, n_pairs: int, n_buckets: int, twin: int) -> None:
    for pair in range(n_pairs if twin else 0):
        for bucket in range(n_buckets):
            place = opaque(pair * _PAIR + bucket * _BUCKET)
            add_to(buckets, 0, place, load(buckets, place + twin * _BUCKET, _BUCKET))
            store(buckets, place + twin * _BUCKET, repeat(0, _BUCKET))


@inline
def _add_right(
    panel: Any, cells: Any, n_items: int, first_lane: int, cuts: Any, sets: Any, has_sets: bool
) -> Any:
    """For four lanes, the sums of the items whose code is above `cuts`, or whose bit is in `sets`."""
    firsts = seconds = repeat(0, 4)
    for i in range(n_items):
        codes = convert(load(panel, opaque(WIDTH * i) + first_lane, 4), np.int64)
        mask = (cuts - codes | (sets >> (codes & 63) << 63) * has_sets) >> 63
        firsts, seconds = firsts + (mask & cells[i, 0]), seconds + (mask & cells[i, 1])
    return rearrange(join(firsts, seconds), (0, 4, 1, 5, 2, 6, 3, 7))


@inline
def count_sides(
    panel: Any,
    cells: Any,
    n_items: int,
    total: Any,
    first_lane: int,
    cuts: Any,
    has_missing: bool,
    buckets: Any,
) -> None:
    """For four lanes and a given cut of each, write its left to bucket 1 and its right to bucket 2.

    `cuts` (2, WIDTH) has a numeric column's in its first row, and a set's in its second.
    """
    numeric, sets, none = load(cuts, first_lane, 4), load(cuts, WIDTH + first_lane, 4), repeat(0, 4)
    for pair in range(len(total) // 2):
        own, start = cells[pair], pair * _PAIR + 2 * first_lane
        whole = present = repeat(load(total, 2 * pair, 2), 4)
        if has_missing:
            present = _add_right(panel, own, n_items, first_lane, none, none, False)
        if bits_of(sets != 0):  # Two calls, so that each is compiled for its case.
            right = _add_right(panel, own, n_items, first_lane, numeric, sets, True)
        else:
            right = _add_right(panel, own, n_items, first_lane, numeric, none, False)
        store(buckets, start, whole - present)
        store(buckets, start + _BUCKET, present - right)
        store(buckets, start + 2 * _BUCKET, right)


@inline
def is_worth_ranking(n_items: int, n_buckets: int, n_sums: int) -> bool:
    """Ranking compares all pairs of items, and spares `scan` the empty buckets, each of `n_sums` pairs."""
    n_spared = n_buckets - n_items - 1
    return n_spared > 0 and (n_items <= MOST_EXACT or n_items * n_items < min(6 * n_spared * n_sums, 128**2))


@inline
def rank(numbers: Any, n_items: int, is_ranked: Any, ranks: Any) -> None:
    """In some lanes, close the gaps between the items' buckets, so that none is above `n_items`."""
    is_kept = repeat(convert(is_ranked, np.uint16), 4) == 0
    for first in range(0, n_items, 4):
        own = load(numbers, WIDTH * first, FOUR_ROWS)
        found = own * 0 + n_items + 1
        for other in range(n_items):
            found -= convert(repeat(load(numbers, opaque(WIDTH * other), WIDTH), 4) >= own, np.uint16)
        store(ranks, WIDTH * first, where(is_kept | (own == 0), own, found))


@inline
def count(
    numbers: Any, cells: Any, first: int, n_items: int, n_pairs: int, n_used: int, buckets: Any
) -> None:
    """Add the cells of some items into their buckets, in the first `n_used` lanes."""
    for pair in range(n_pairs):
        sums, start = buckets[pair], pair * cells.shape[1] + first
        for i in range(n_items):
            cell, own = load(cells, 2 * (start + i), 2), numbers[unsigned(opaque(i))]
            for lane in range(WIDTH):
                if lane < n_used:
                    add_to(sums, 2 * lane, _BUCKET * own[lane], cell)


@inline
def clear(buckets: Any, n_pairs: int, n_buckets: int) -> None:
    for pair in range(n_pairs):
        for bucket in range(n_buckets):
            store(buckets, opaque(pair * _PAIR + bucket * _BUCKET), repeat(0, _BUCKET))


@inline
def take_lane(buckets: Any, n_pairs: int, n_buckets: int, lane: int, filled: Any, numbers: Any) -> int:
    """Move bucket 0 of a lane, and those that hold rows, to whole cells. List and count their numbers."""
    n_filled = 0
    for bucket in range(n_buckets):
        place = opaque(bucket * _BUCKET + 2 * lane)
        is_kept = (buckets[0, bucket, unsigned(lane), 0] != 0) | (bucket == 0)
        for pair in range(n_pairs):
            store(filled, filled.shape[1] * n_filled + 2 * pair, load(buckets, pair * _PAIR + place, 2))
            store(buckets, pair * _PAIR + place, repeat(0, 2))
        numbers[unsigned(n_filled)] = bucket
        n_filled += is_kept
    return n_filled


@inline
def put_lane(filled: Any, n_pairs: int, n_filled: int, lane: int, buckets: Any) -> None:
    for pair in range(n_pairs):
        for bucket in range(n_filled):
            cell = load(filled, opaque(filled.shape[1] * bucket + 2 * pair), 2)
            store(buckets, pair * _PAIR + bucket * _BUCKET + 2 * lane, cell)


@inline
def scan(
    rules: Any, total: Any, buckets: Any, n_buckets: int, first_lane: int, has_missing: bool, scratch: Any
) -> tuple[Any, Any]:
    """For four lanes, the gain that `best_cut` would find without penalties or constraints, or -1; and the
    last bucket on the left of that cut, negated if the missing go left too. No branch depends on the data."""
    whole, n_pairs, start = float(total[0]), len(total) // 2, 2 * first_lane
    mean, most = total[1] / whole, (total[0] & rules.count_mask) - rules.min_leaf
    noise, mask = rounding_of(rules, total) ** 2, rules.count_mask
    bar, found = repeat(-1.0, 4), repeat(0, 4)
    for missing_left in range(1 + has_missing):
        sums = load(buckets, start, 8) & -missing_left
        too_few = max(unpair(sums)[0] & mask, rules.min_leaf - 1)
        for pair in range(1, n_pairs):
            store(scratch, 8 * pair, load(buckets, pair * _PAIR + start, 8) & -missing_left)
        for bucket in range(1, n_buckets):
            place = opaque(bucket * _BUCKET + start)
            sums += load(buckets, place, 8)
            weights, targets = unpair(sums)
            left = convert(weights, np.float64)
            excess = convert(targets, np.float64) - mean * left
            squares = excess * excess
            for pair in range(1, n_pairs):
                more = load(scratch, 8 * pair, 8) + load(buckets, pair * _PAIR + place, 8)
                store(scratch, 8 * pair, more)
                shares, (firsts, seconds) = left * (1 / whole), unpair(more)
                excess = convert(firsts, np.float64) - shares * total[unsigned(2 * pair)]
                other = convert(seconds, np.float64) - shares * total[unsigned(2 * pair + 1)]
                squares += excess * excess + other * other
            gain = where(squares > noise, squares, 0.0) / (left * max(whole - left, whole * 2.0**-53))
            is_better = (weights & mask > too_few) & (weights & mask <= most) & (gain > bar)
            bar = where(is_better, gain * (1 + NEAR_TIE), bar)
            found = where(is_better, bucket * (1 - 2 * missing_left), found)
    gains = where(found != 0, bar * (whole / (1 + NEAR_TIE)), -1.0)
    return rearrange(gains, (0, 2, 1, 3)), rearrange(found, (0, 2, 1, 3))
