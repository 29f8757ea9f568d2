"""Counts a panel into a few buckets for each lane, and finds the best cut of all lanes at once.

A node spreads the range of codes that it holds over its own buckets. Large nodes thus choose among coarse
cuts, and the nodes below them can still part any two values. Bucket 0 is for the missing.

Cells go by *pairs* of their lanes, one vector addition each: `cells` is (n_pairs, n_items, 2), and `buckets`
is (n_pairs, N_BUCKETS, WIDTH, 2). Between uses, buckets are all zero.
"""

from typing import Any

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.machine.compiling import inline
from ensemble_kit.machine.instructions import opaque
from ensemble_kit.machine.vectors import add_to, convert, load, rearrange, repeat, store, where
from ensemble_kit.trees.panel import HAS_MANY_BINS, IS_SET, N_BUCKETS, WIDTH
from ensemble_kit.trees.split import NEAR_TIE, rounding_of

MOST_RANKED = 32  # Up to this many items get a bucket each, and in a node so small every cut is tried.
_BUCKET, _PAIR = 2 * WIDTH, 2 * WIDTH * N_BUCKETS  # in int64s
_FOUR_ROWS = 4 * WIDTH


@inline
def spacing(low: Any, high: Any, kinds: Any, n_rows: int) -> tuple[Any, Any]:
    """`base, shift`: a code's bucket is `(code - base) >> shift`. In a set column, it is the code itself."""
    span, shift = high - low, low * 0
    if n_rows > MOST_RANKED:
        most = N_BUCKETS - 1 if n_rows > 4 * N_BUCKETS else 63
        for bits in range(11):
            shift += convert(span >> bits >= most, np.int32)
        shift = where(kinds & HAS_MANY_BINS != 0, shift, 0)
    return where(kinds & IS_SET != 0, 0, low - (1 << shift)), shift


@inline
def number_by_range(panel: Any, first: int, n_items: int, base: Any, shift: Any, numbers: Any) -> None:
    """Write the buckets of some items to `numbers`."""
    for i in range(n_items):
        codes = convert(load(panel, opaque(WIDTH * (first + i)), WIDTH), np.int32)
        store(numbers, WIDTH * i, max(codes - base, 0) >> shift & 0xFFFF)


@inline
def number_by_side(panel: Any, first: int, n_items: int, cuts: Any, kinds: Any, numbers: Any) -> None:
    """For one given cut of each lane: bucket 1 is its left, and 2 its right."""
    for i in range(n_items):
        codes = convert(load(panel, opaque(WIDTH * (first + i)), WIDTH), np.int32)
        right = where(kinds & IS_SET != 0, cuts >> (codes & 31) & 1, convert(codes > cuts, np.int32))
        store(numbers, WIDTH * i, min(codes, 1) + right)


@inline
def rank(numbers: Any, n_items: int, kinds: Any, ranks: Any) -> None:
    """Close the gaps between a few items' buckets, so that none is above `n_items`; but not in set columns."""
    is_kept = repeat(convert(kinds, np.uint16), 4) & IS_SET != 0
    for first in range(0, n_items, 4):
        own = load(numbers, WIDTH * first, _FOUR_ROWS)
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
    """Move bucket 0 of a lane, and those that hold rows, to whole cells. List their numbers, and count them."""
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
def _halves(sums: Any) -> tuple[Any, Any]:
    """The first and the second values of four pairs, in the order that is quickest: 0, 2, 1, 3."""
    return rearrange(sums, (0, 4, 2, 6)), rearrange(sums, (1, 5, 3, 7))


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
        too_few = max(_halves(sums)[0] & mask, rules.min_leaf - 1)
        for pair in range(1, n_pairs):
            store(scratch, 8 * pair, load(buckets, pair * _PAIR + start, 8) & -missing_left)
        for bucket in range(1, n_buckets):
            place = opaque(bucket * _BUCKET + start)
            sums += load(buckets, place, 8)
            weights, targets = _halves(sums)
            left = convert(weights, np.float64)
            excess = convert(targets, np.float64) - mean * left
            squares = excess * excess
            for pair in range(1, n_pairs):
                more = load(scratch, 8 * pair, 8) + load(buckets, pair * _PAIR + place, 8)
                store(scratch, 8 * pair, more)
                shares, (firsts, seconds) = left * (1 / whole), _halves(more)
                excess = convert(firsts, np.float64) - shares * total[unsigned(2 * pair)]
                other = convert(seconds, np.float64) - shares * total[unsigned(2 * pair + 1)]
                squares += excess * excess + other * other
            gain = where(squares > noise, squares, 0.0) / (left * max(whole - left, whole * 2.0**-53))
            is_better = (weights & mask > too_few) & (weights & mask <= most) & (gain > bar)
            bar = where(is_better, gain * (1 + NEAR_TIE), bar)
            found = where(is_better, bucket * (1 - 2 * missing_left), found)
    gains = where(found != 0, bar * (whole / (1 + NEAR_TIE)), -1.0)
    return rearrange(gains, (0, 2, 1, 3)), rearrange(found, (0, 2, 1, 3))
