"""Grows a tree by counting one column of one node at a time. It suits deep trees and few drawn features."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.binning import DENSE, SPARSE, threshold_between
from ensemble_kit.machine.compiling import inline, inner, kernel, view
from ensemble_kit.machine.instructions import assume, opaque, prefetch
from ensemble_kit.trees.buckets import (
    N_BUCKETS,
    count,
    count_sides,
    find_entries,
    gather,
    load_entry_cells,
    shift_for,
)
from ensemble_kit.trees.cells import are_like, fill_cells, magnitudes, round_afresh, value_leaf
from ensemble_kit.trees.growth import (
    add_leaf,
    add_split,
    can_split,
    draw,
    draw_feature,
    plant,
    pop,
    push,
    scramble,
    share_span,
    start_drawing,
)
from ensemble_kit.trees.partition import partition
from ensemble_kit.trees.records import CONSTANT, FORBIDDEN, USABLE
from ensemble_kit.trees.split import best_cut, key_of, plain_gain, reset_choice, set_of, sort_categories

_WORK_PER_CALL = 1 << 24  # Codes searched before Python gets a turn, and with it Ctrl-C.
# A feature that is constant in a node is drawn again, until the draws are this many times `max_features`.
_MOST_DRAWS = 4

#: A column that has been counted. In an extra tree, also its random cut.
COUNTED = np.dtype([("column", "i8"), ("n_filled", "i8"), ("cut", "i8")], align=True)


class Direct(NamedTuple):
    """Buffers for one search. Of each pair, one holds the best column so far and one takes the next."""

    one_output: tuple[int, ...]  #: (1,) if there is only one, else (): a type, so that each case is compiled
    node_cells: Any  #: (n, n_lanes) the cells of the node's rows, side by side
    node_codes: Any  #: (n + 1,) their codes in one column
    buckets: Any  #: (N_BUCKETS, n_lanes)
    counted: Any  #: (2,) COUNTED
    filled: Any  #: (2, N_BUCKETS + 1, n_lanes) the buckets that hold rows
    lasts: Any  #: (2, N_BUCKETS + 1) the last code of each
    scratch: Any  #: (N_BUCKETS, n_lanes)
    ranks: Any  #: (N_BUCKETS,)
    # These are empty unless some column is sparse.
    owners: Any  #: (n,) the node that each row is in
    entries: Any  #: (n + 1,) which of a column's entries are in the node
    entry_cells: Any  #: (n + 1, n_lanes)
    scattered: Any  #: (n,) a column's codes, by row


@kernel
def grow_directly(table: Any, rows: Any, growth: Any, direct: Any, resume: bool) -> bool:
    """Work on a tree for a while, and say whether it is finished."""
    if len(direct.one_output):
        assume((growth.cells.shape[1] == 2) & (growth.totals.shape[1] == 2) & (growth.lefts.shape[1] == 2))
        assume(
            (direct.node_cells.shape[1] == 2) & (direct.buckets.shape[1] == 2) & (direct.filled.shape[2] == 2)
        )
        assume((direct.scratch.shape[1] == 2) & (direct.entry_cells.shape[1] == 2))
        assume((len(rows.targets) == 1) & (growth.leaf_values.shape[1] == 1) & (growth.spans.shape[1] == 1))
    progress, work, slot, waiting = growth.progress[0], 0, -1, -1
    if not resume:
        order = growth.order[: _list_drawn_rows(rows.counts, growth.order)]
        weight, target = magnitudes(rows, order)
        plant(growth, weight, target)
        fill_cells(rows, order, growth.nodes[0], growth.rules[0], growth.cells, growth.totals[0])
        growth.spans[0, 0, 0], growth.spans[0, 0, 1], slot = 0, len(order), 0
        direct.owners[:] = -1
    while True:
        if slot < 0:
            if progress.n_open == 0 or work * growth.rules[0].max_features > _WORK_PER_CALL:
                return progress.n_open == 0
            slot = pop(growth)
            if can_split(growth, slot):
                waiting = _divide(table, rows, growth, direct, slot)
        order = growth.order[growth.spans[slot, 0, 0] : growth.spans[slot, 0, 1]]
        pure, work = are_like(rows, order[1:], order[0]), work + len(order) + 16
        if not pure and can_split(growth, slot) and _search(table, rows, growth, direct, slot, order):
            push(growth, slot)
        else:
            value_leaf(rows, growth.nodes[slot], order, pure, growth.leaf_values[add_leaf(growth, slot)])
        slot, waiting = waiting, -1


@inner
def _list_drawn_rows(counts: Any, order: Any) -> int:
    n_drawn = 0
    for row in range(len(order)):
        order[unsigned(n_drawn)] = row
        n_drawn += opaque(len(counts) == 0 or counts[row] > 0)
    return n_drawn


@inline
def _search(table: Any, rows: Any, growth: Any, direct: Any, slot: int, order: Any) -> bool:
    """Find a node's best split, and say whether it has one.

    Without penalties or constraints, a quick pass gives each column's gain, and only the best column is
    searched for its cut.
    """
    rules, progress, node = growth.rules[0], growth.progress[0], growth.nodes[slot]
    choice, total, status = growth.choices[slot], growth.totals[slot], growth.status[slot]
    ceiling = _load_cells(rows, growth, direct, slot, order)
    reset_choice(rules, node, choice)
    start_drawing(growth, slot)
    n_tried, side, best = 0, 0, -1.0
    for n_drawn in range(progress.n_features):
        if best >= ceiling or (n_tried >= _MOST_DRAWS * rules.max_features and max(best, choice.column) >= 0):
            break
        feature = draw_feature(growth, n_drawn)
        if status[feature] == USABLE:
            status[feature] = CONSTANT
            for position in range(table.first_column[feature], table.first_column[feature + 1]):
                if not _count_column(table, rows, growth, direct, slot, order, position, side):
                    continue
                status[feature] = USABLE
                if rules.is_plain:
                    gain = plain_gain(
                        rules, total, direct.filled[side, : direct.counted[side].n_filled], direct.scratch[0]
                    )
                    is_better = opaque(gain > best * (1 + 1e-9))
                    side, best = side ^ is_better, max(best, gain)
                else:
                    _choose_cut(table, growth, direct, slot, side)
        n_tried += (status[feature] != FORBIDDEN) + (_MOST_DRAWS - 1) * (status[feature] == USABLE)
    for attempt in range(2 * (best >= 0)):
        if choice.column < 0:
            choice.key = -1 if attempt else key_of(best * (1 - 1e-6)) - 1
            _choose_cut(table, growth, direct, slot, side ^ 1)
    return choice.column >= 0


@inline
def _load_cells(rows: Any, growth: Any, direct: Any, slot: int, order: Any) -> float:
    """Copy a node's cells side by side, and return a gain that no split can beat."""
    node, rules, total = growth.nodes[slot], growth.rules[0], growth.totals[slot]
    cells, copies, size = growth.cells, direct.node_cells, 0
    for attempt in range(2):
        for i in range(len(order)):
            row = unsigned(opaque(order[i]))
            prefetch(cells, order[unsigned(min(i + 24, len(order) - 1))] * len(total))
            for lane in range(0, len(total), 2):
                first, second = cells[row, unsigned(lane)], cells[row, unsigned(lane + 1)]
                copies[i, unsigned(lane)], copies[i, unsigned(lane + 1)] = first, second
                size |= abs(second) | abs(first) * (lane > 0)
        # Else they were rounded too coarsely, beside an outlier or heavy rows that have gone elsewhere.
        if attempt or (size >> 24 and total[0] >> 6 >= len(order) * rules.count_mask):
            break
        round_afresh(rows, order, node, rules, cells, total)
    for i in range(len(order) * (len(direct.owners) > 0)):
        direct.owners[order[i]] = node.id
    if len(order) > 16:
        return np.inf
    error = 0.0  # A split that leaves none is perfect.
    for lane in range(1, len(total)):
        mean = total[lane] / total[0]
        for i in range(len(order)):
            error += (opaque(copies[i, lane]) - mean * copies[i, 0]) ** 2 / copies[i, 0]
    return error * (1 - 1e-7)


@view
def _dense_codes(table: Any, rows: Any, column: Any) -> Any:
    return table.codes[column.start] if column.storage == DENSE else rows.statistics[column.start]


@inline
def _count_column(
    table: Any, rows: Any, growth: Any, direct: Any, slot: int, order: Any, position: int, side: int
) -> bool:
    """Count a column into `direct.filled[side]`, in the order to cut it in. False if it is constant."""
    column, counted, node = table.columns[position], direct.counted[side], growth.nodes[slot]
    if column.storage == SPARSE:
        entry_rows = table.entry_rows[column.start : column.stop]
        listed = direct.entries[: find_entries(entry_rows, direct.owners, node.id, order, direct.entries)]
        source, cells = table.entry_codes[column.start : column.stop], direct.entry_cells
        load_entry_cells(growth.cells, entry_rows, listed, growth.totals[slot], cells)
    else:
        source, listed, cells = _dense_codes(table, rows, column), order, direct.node_cells
    codes = direct.node_codes[: len(listed) + (len(listed) < len(order))]
    low, high, has_missing = gather(source, listed, codes)
    if len(listed) < len(order):
        codes[len(listed)] = column.usual_code
        low, high = min(low, column.usual_code), max(high, column.usual_code)
    if low > high or (low == high and not has_missing):
        return False
    counted.column, shift = position, shift_for(high - low, len(order)) * (column.n_bins >= N_BUCKETS)
    filled, lasts = direct.filled[side], direct.lasts[side]
    if growth.rules[0].random_cuts:
        counted.cut = _draw_cut(table, growth.progress[0], column, low, high, node.depth)
        counted.n_filled = count_sides(
            codes, cells, column.is_set, counted.cut, has_missing, growth.totals[slot], filled
        )
        return True
    counted.n_filled = count(codes, cells, low, high, shift, direct.buckets, filled, lasts)
    if column.is_set and counted.n_filled > 3:
        n_filled = counted.n_filled
        sort_categories(node, growth.totals[slot], filled[:n_filled], lasts, direct.scratch, direct.ranks)
    return True


@inner
def _choose_cut(table: Any, growth: Any, direct: Any, slot: int, side: int) -> None:
    """Make the best cut of a counted column the node's choice, if it beats that."""
    rules, node, choice, counted = (
        growth.rules[0],
        growth.nodes[slot],
        growth.choices[slot],
        direct.counted[side],
    )
    column, lasts = table.columns[counted.column], direct.lasts[side, : counted.n_filled]
    filled, direction = direct.filled[side, : counted.n_filled], table.monotone[counted.column]
    last_left = best_cut(
        rules, node, growth.totals[slot], filled, direction, choice, growth.lefts[slot], direct.scratch[0]
    )
    if last_left == 0:
        return
    choice.column, choice.cut, choice.threshold = counted.column, lasts[last_left], np.nan
    if column.is_set and not rules.random_cuts:
        choice.cut = set_of(lasts, last_left, choice.missing_right)
    elif last_left == len(filled) - 1:  # Missing values against all others.
        choice.cut, choice.threshold = 1 if column.is_set else column.n_bins, np.inf
    elif rules.random_cuts:
        choice.cut = counted.cut | choice.missing_right * column.is_set


@inline
def _draw_cut(table: Any, progress: Any, column: Any, low: int, high: int, depth: int) -> int:
    """The cut of an extra tree: any set of categories, or uniform over the range of the node's values.

    Below the top of the tree, the value is placed among a hundred or so evenly spaced codes, which stay in
    the cache, and at random between the nearest two.
    """
    bits = draw(progress, 1 << 31)
    if column.is_set:
        return bits << 1 & ~(1 << low) | 1 << high
    values, share = table.lowest[column.first_bin : column.first_bin + column.n_bins], bits / (1 << 31)
    stride = column.n_bins >> 7 | 1 if depth > 8 else 1  # Odd, or they would all share a few cache sets.
    if high - low >= 2 * stride:
        first, last = (low - 1) // stride, (high - 2) // stride
        top = min((last + 1) * stride, len(values) - 1)
        value = values[unsigned(first * stride)] * (1 - share) + values[unsigned(top)] * share
        if abs(value) < np.inf:
            length = last - first
            while length:
                half = (length + 1) >> 1
                first += half & -opaque(values[unsigned((first + half) * stride)] <= value)
                length -= half
            low, high = max(low, first * stride + 1), min(high, (first + 1) * stride + 1)
            bits = (bits & 0xFFFF) << 15
    return low + (bits * (high - low) >> 31)


@inline
def _divide(table: Any, rows: Any, growth: Any, direct: Any, slot: int) -> int:
    """Split a node and share out its rows. Returns the slot of the smaller child."""
    choice = growth.choices[slot]
    column, order = (
        table.columns[choice.column],
        growth.order[growth.spans[slot, 0, 0] : growth.spans[slot, 0, 1]],
    )
    if column.storage == SPARSE:
        codes, entry_rows = direct.scattered, table.entry_rows[column.start : column.stop]
        for row in order:
            codes[row] = column.usual_code
        for i in range(find_entries(entry_rows, direct.owners, growth.nodes[slot].id, order, direct.entries)):
            codes[entry_rows[direct.entries[i]]] = table.entry_codes[column.start + direct.entries[i]]
    else:
        codes = _dense_codes(table, rows, column)
    n_left, below, above = partition(codes, column.is_set, choice, order, growth.spare_order, True)
    if column.is_set:
        choice.threshold = choice.cut
    elif choice.threshold != choice.threshold:  # Midway between the nearest values on either side.
        if growth.rules[0].random_cuts:  # Or, in an extra tree, anywhere in the gap that was drawn.
            below, above = choice.cut, choice.cut + 1
        low, high = table.highest[column.first_bin + below - 1], table.lowest[column.first_bin + above - 1]
        share = scramble(growth.nodes[slot].seed) / 2.0**63 if growth.rules[0].random_cuts else 0.5
        choice.threshold = threshold_between(low, high, share)
    small = add_split(table, growth, slot)
    share_span(growth, slot, small, 0, n_left)
    return small
