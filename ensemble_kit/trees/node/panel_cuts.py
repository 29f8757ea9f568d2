"""From a filled panel to a node's choice: count its lanes, put categories in order, and take the best cut."""

from typing import Any

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inline, inner
from ensemble_kit.jit.instructions import lowest_bit, opaque
from ensemble_kit.jit.vectors import bits_of, greatest, halves, lane_of, load, repeat, store, where
from ensemble_kit.trees.growth import scramble
from ensemble_kit.trees.node.buckets import (
    clear,
    count,
    count_sides,
    is_worth_ranking,
    join_twins,
    number_by_range,
    put_lane,
    rank,
    scan,
    spacing,
    take_lane,
    twin_for,
)
from ensemble_kit.trees.node.packing import IS_SET
from ensemble_kit.trees.node.panel import WIDTH
from ensemble_kit.trees.node.random_cuts import draw_cut
from ensemble_kit.trees.split import NEAR_TIE, best_cut, set_of, sort_categories, take_cut

BLOCK = 256  # Items whose buckets are worked out at a time.
_LANES = np.arange(WIDTH, dtype=np.int32)


@inline
def try_panel(
    table: Any, growth: Any, direct: Any, slot: int, n_rows: int, total: Any, panel: Any, n_lanes: int,
    best: float, ceiling: float,
) -> tuple[int, float]:  # fmt: skip
    """Make the best cut of the first lanes the node's choice, if it beats that, and return its lane or -1.

    Without penalties or constraints, one `scan` serves for all. Then `best` is the gain to beat.
    """
    rules, node, choice, left = growth.rules[0], growth.nodes[slot], growth.choices[slot], growth.lefts[slot]
    n_pairs, used, lanes = len(total) // 2, (1 << n_lanes) - 1, load(_LANES, 0, WIDTH)
    first, shift = spacing(panel.low, panel.high, panel.kinds, n_rows)
    if rules.random_cuts:
        _count_random_cuts(table, direct, node, total, panel, n_lanes)
        sizes, is_ranked, sets = lanes * 0 + 3, False, 0
    else:
        sizes = where(lanes < n_lanes, max(panel.high - first >> shift, 0) + 2, 0)
        sizes, is_ranked = _count_ranges(direct, panel, n_pairs, n_lanes, first, shift, sizes)
        sets = bits_of(panel.kinds & IS_SET != 0) & used

    winner, last, waiting = -1, 0, sets if rules.is_plain else used
    while waiting:
        lane, waiting = lowest_bit(waiting), waiting & (waiting - 1)
        is_set, listed = sets >> lane & 1, direct.listed[lane]
        n_filled = take_lane(direct.buckets, n_pairs, lane_of(sizes, lane), lane, direct.filled[0], listed)
        filled, listed[len(listed) - 1] = direct.filled[0, :n_filled], n_filled
        if is_set and n_filled > 3:
            sort_categories(node, total, filled, listed, direct.filled[1], direct.listed[WIDTH])
        if rules.is_plain:
            put_lane(filled, n_pairs, n_filled, lane, direct.buckets)
            sizes = where(lanes == lane, n_filled, sizes)
        elif panel.varying >> lane & 1:
            direction = table.monotone[lane_of(panel.columns, lane)]
            cut = _best_cut(rules, node, total, filled, direction, choice, left, direct.filled[1, 0])
            if cut:
                winner, last = lane, cut if is_set else listed[cut]
    if rules.is_plain:
        winner, last, best = _scan_lanes(rules, direct, total, panel, n_lanes, sizes, best, ceiling)
        if winner >= 0:
            _add_up_left(direct, len(total), winner, last, left)
            take_cut(choice, best, panel.missing >> winner & 1, last < 0, left[0], total[0])
    clear(direct.buckets, n_pairs, greatest(sizes))
    if winner < 0:
        return -1, best

    last, choice.column, choice.threshold = abs(last), lane_of(panel.columns, winner), 0.0
    if sets >> winner & 1:
        listed = direct.listed[winner]
        choice.cut = set_of(listed[: listed[len(listed) - 1]], last, choice.missing_right)
    elif lane_of(panel.kinds, winner) & IS_SET:
        choice.cut = 1 if last == 2 else direct.cuts[1, winner] | choice.missing_right
    else:
        last = _before_ranking(direct.numbers, panel.n_items, winner, last) if is_ranked else last
        choice.cut = lane_of(first + (last << shift) - 1, winner)
        if rules.random_cuts:
            choice.cut = direct.cuts[0, winner] if last == 1 else 1 << 16
        if choice.cut >= lane_of(panel.high, winner):  # Missing values against all others.
            choice.threshold = np.inf
    return winner, best


@inline
def _count_ranges(
    direct: Any, panel: Any, n_pairs: int, n_lanes: int, first: Any, shift: Any, sizes: Any
) -> tuple[Any, bool]:
    """`sizes` are the lanes' numbers of buckets. Returns them after any ranking, and if there was one."""
    n_items, numbers, n_buckets = panel.n_items, direct.numbers, greatest(sizes)
    could_shrink = (sizes > n_items + 1) & (panel.kinds & IS_SET == 0)
    is_ranked = is_worth_ranking(n_items, greatest(where(could_shrink, sizes, 0)), n_lanes * n_pairs)
    twin = twin_for(n_items, n_buckets)
    for start in range(0, n_items, BLOCK):
        size = min(BLOCK, n_items - start)
        number_by_range(panel.codes, start, size, first, shift, twin, numbers[0])
        if is_ranked:
            rank(numbers[0], size, could_shrink, numbers[1])
        count(numbers[int(is_ranked)], panel.cells, start, size, n_pairs, n_lanes, direct.buckets)
    join_twins(direct.buckets, n_pairs, n_buckets, twin)
    return where(could_shrink & is_ranked, n_items + 1, sizes), is_ranked


@inline
def _before_ranking(numbers: Any, n_items: int, lane: int, last: int) -> int:
    found = repeat(np.uint16(0), WIDTH)
    for i in range(n_items):
        is_left = load(numbers[1], opaque(WIDTH * i), WIDTH) <= last
        found = max(found, where(is_left, load(numbers[0], WIDTH * i, WIDTH), 0))
    return opaque(lane_of(found, lane))


@inline
def _count_random_cuts(table: Any, direct: Any, node: Any, total: Any, panel: Any, n_lanes: int) -> None:
    cuts, waiting = direct.cuts, panel.varying & ((1 << n_lanes) - 1)
    while waiting:
        lane, waiting = lowest_bit(waiting), waiting & (waiting - 1)
        position = unsigned(lane_of(panel.columns, lane))
        column, low, high = table.columns[position], lane_of(panel.low, lane), lane_of(panel.high, lane)
        cut = draw_cut(
            table, column, direct.knots[position], low, high, scramble(node.seed + column.rank) >> 32
        )
        cuts[0, unsigned(lane)], cuts[1, unsigned(lane)] = cut | column.is_set << 16, cut * column.is_set
    for lane in range(0, n_lanes, 4):
        has_missing = panel.missing >> lane & 15 != 0
        count_sides(panel.codes, panel.cells, panel.n_items, total, lane, cuts, has_missing, direct.buckets)


@inner
def _best_cut(
    rules: Any, node: Any, total: Any, cells: Any, direction: int, choice: Any, left: Any, scratch: Any
) -> int:
    """Few trees need it, so it is kept out of the way of the others."""
    return best_cut(rules, node, total, cells, direction, choice, left, scratch)


@inline
def _scan_lanes(
    rules: Any, direct: Any, total: Any, panel: Any, n_lanes: int, sizes: Any, best: float, ceiling: float
) -> tuple[int, int, float]:
    """The first lane with the highest gain above `best`, or -1; what `scan` found for it; and the gain."""
    winner = -1
    for first in range(0, n_lanes, 4):
        n_buckets, has_missing = greatest(halves(sizes)[first // 4]), panel.missing >> first & 15 != 0
        gains, lasts = scan(rules, total, direct.buckets, n_buckets, first, has_missing, direct.filled)
        store(direct.lasts, first, lasts)
        is_tried = (panel.varying & ((1 << n_lanes) - 1)) >> first
        for lane in range(4):
            gain = lane_of(gains, lane)
            is_better = opaque(
                (gain > best * (1 + NEAR_TIE)) & (gain >= 0) & (best < ceiling) & (is_tried >> lane)
            )
            winner += (first + lane - winner) * is_better
            best = gain if is_better else best
    return winner, direct.lasts[unsigned(max(winner, 0))], best


@inline
def _add_up_left(direct: Any, n_kept: int, lane: int, last: int, left: Any) -> None:
    left[:] = 0
    for pair in range(n_kept // 2):
        sums = repeat(0, 2)
        for bucket in range(last > 0, abs(last) + 1):
            sums += load(direct.buckets[pair], opaque(2 * WIDTH * bucket) + 2 * lane, 2)
        for i in range(2):
            left[unsigned(i if len(direct.one_output) else direct.kept[2 * pair + i])] = lane_of(sums, i)
