"""Grows a tree by counting one column of one node at a time. It suits deep trees and few drawn features.

Each node spreads the range of codes that it holds over its own few buckets. Large nodes thus choose
among coarse cuts, and the nodes below them can still part any two values.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.binning import DENSE, SPARSE, threshold_between
from ensemble_kit.machine.compiling import inline, inner, kernel, view
from ensemble_kit.machine.instructions import add_pair, bit_length, lowest_bit
from ensemble_kit.trees.cells import change_units, count_of, fill_cells, magnitudes, unit_for
from ensemble_kit.trees.growth import (
    add_leaf,
    add_split,
    can_split,
    draw,
    draw_feature,
    plant,
    pop,
    push,
    share_span,
)
from ensemble_kit.trees.partition import partition
from ensemble_kit.trees.records import CONSTANT, FORBIDDEN, USABLE
from ensemble_kit.trees.split import best_cut, copy_cell, leaf_value, reset_choice, set_of, sort_categories

N_BUCKETS = 256
_WORK_PER_CALL = 1 << 24  # Codes searched before Python gets a turn, and with it Ctrl-C.


class Direct(NamedTuple):
    """Buffers for one search."""

    node_cells: Any  #: (n, n_lanes) the cells of the node's rows, side by side
    node_codes: Any  #: (n + 1,) their codes in one column
    entry_cells: Any  #: for a sparse column: the cells of the node's entries, then one for all its other rows
    entry_rows: Any
    owners: Any  #: (n,) the node that each row is in; empty unless some column is sparse
    scattered: Any  #: (n,) a sparse column's codes, by row
    buckets: Any  #: (N_BUCKETS, n_lanes), all zero between columns
    filled: Any  #: (2, N_BUCKETS + 1, n_lanes) the buckets that hold rows; then those sorted; last, scratch
    positions: Any  #: (2, N_BUCKETS) where each of those came from
    means: Any


@kernel
def grow_directly(table: Any, rows: Any, growth: Any, direct: Any, resume: bool) -> bool:
    """Work on a tree for a while, and say whether it is finished."""
    progress, work, slots = growth.progress[0], 0, (-1, -1)
    if not resume:
        order = growth.order[: _list_drawn_rows(rows.counts, growth.order)]
        weight, target = magnitudes(rows, order)
        plant(growth, weight, target)
        fill_cells(rows, order, growth.nodes[0], growth.rules[0], growth.cells, growth.totals[0])
        growth.spans[0, 0, 0], growth.spans[0, 0, 1] = 0, len(order)
        direct.owners[:] = -1
        slots = (0, -1)
    while True:
        for slot in slots:
            if slot < 0:
                continue
            order = growth.order[growth.spans[slot, 0, 0] : growth.spans[slot, 0, 1]]
            if can_split(growth, slot) and not _is_pure(rows, order):
                work += len(order) + 16
                if _search(table, rows, growth, direct, slot, order):
                    push(growth, slot)
                    continue
            _value_leaf(rows, growth.nodes[slot], order, growth.leaf_values[add_leaf(growth, slot)])
        if progress.n_open == 0 or work * growth.rules[0].max_features > _WORK_PER_CALL:
            return progress.n_open == 0
        slot = pop(growth)
        slots = (slot, _divide(table, rows, growth, direct, slot) if can_split(growth, slot) else -1)


@inner
def _list_drawn_rows(counts: Any, order: Any) -> int:
    n_drawn = 0
    for row in range(len(order)):
        order[unsigned(n_drawn)] = row
        n_drawn += len(counts) == 0 or counts[row] > 0
    return n_drawn


@inline
def _is_pure(rows: Any, order: Any) -> bool:
    first, weights = order[0], rows.weights
    for row in order[1:]:
        for output in range(len(rows.targets)):
            this, that = (
                rows.targets[output, row] * weights[first],
                rows.targets[output, first] * weights[row],
            )
            if abs(this - that) > 5e-16 * abs(this):
                return False
    return True


@inline
def _value_leaf(rows: Any, node: Any, order: Any, values: Any) -> None:
    """From unrounded sums, so that a leaf of one class gives it a probability of exactly 1."""
    weight = 0.0
    for row in order:
        weight += count_of(rows, row) * rows.weights[row]
    for output in range(len(values)):
        target, centre = 0.0, rows.centre[output]
        for row in order:
            target += count_of(rows, row) * rows.targets[output, row]
        if node.l1 == 0 and node.l2 == 0 and node.upper - node.lower == np.inf and node.upper == -node.lower:
            values[output] = target / weight if weight > 0 else 0.0
        else:
            value = leaf_value(
                node, (target - centre * weight) * node.target_unit, weight * node.weight_unit + 1
            )
            values[output] = centre + value * node.weight_unit / node.target_unit


@inline
def _search(table: Any, rows: Any, growth: Any, direct: Any, slot: int, order: Any) -> bool:
    """Find a node's best split, and say whether it has one."""
    rules, progress, node = growth.rules[0], growth.progress[0], growth.nodes[slot]
    choice, total, status = growth.choices[slot], growth.totals[slot], growth.status[slot]
    _load_cells(rows, growth, direct, slot, order)
    reset_choice(rules, node, choice)
    n_tried = 0
    for n_drawn in range(progress.n_features):
        if n_tried >= rules.max_features and choice.column >= 0:
            break
        feature = draw_feature(progress, growth.features, n_drawn)
        n_tried += status[feature] != FORBIDDEN
        if status[feature] != USABLE:
            continue
        status[feature] = CONSTANT
        for position in range(table.first_column[feature], table.first_column[feature + 1]):
            column, cells = table.columns[position], direct.node_cells
            if column.storage == SPARSE:
                n_entries = _gather_entries(table, direct, column, node.id, order)
                _load_entry_cells(growth.cells, direct, n_entries, total)
                codes, cells = direct.node_codes[: n_entries + (n_entries < len(order))], direct.entry_cells
            else:
                codes = direct.node_codes[: len(order)]
                _gather(_dense_codes(table, rows, column), order, codes)
            low, high, has_missing = _code_range(codes)
            if low < high or (has_missing and high > 0):
                status[feature] = USABLE
                _try_column(table, growth, direct, slot, position, codes, cells, low, high)
    return choice.column >= 0


@inline
def _load_cells(rows: Any, growth: Any, direct: Any, slot: int, order: Any) -> None:
    """Copy a node's cells side by side. If they are tiny beside rows now elsewhere, round them afresh."""
    node, rules, cells, size = growth.nodes[slot], growth.rules[0], growth.cells, 0
    for attempt in range(2):
        for i in range(len(order)):
            for lane in range(0, cells.shape[1], 2):
                weight, target = cells[order[i], unsigned(lane)], cells[order[i], unsigned(lane + 1)]
                direct.node_cells[i, unsigned(lane)], direct.node_cells[i, unsigned(lane + 1)] = (
                    weight,
                    target,
                )
                size |= abs(target) | abs(weight) * (lane > 0)
        is_light = growth.totals[slot, 0] >> 6 < len(order) * rules.count_mask
        if attempt or not (is_light or size < 1 << 24):
            break
        weight_sum, target_sum = magnitudes(rows, order)
        change_units(node, unit_for(weight_sum), unit_for(target_sum))
        fill_cells(rows, order, node, rules, cells, growth.totals[slot])
    if len(direct.owners):
        for row in order:
            direct.owners[row] = node.id


@view
def _dense_codes(table: Any, rows: Any, column: Any) -> Any:
    return table.codes[column.start] if column.storage == DENSE else rows.statistics[column.start]


@inline
def _gather(column_codes: Any, order: Any, codes: Any) -> None:
    for i in range(len(order)):
        codes[i] = column_codes[order[i]]


@inline
def _gather_entries(table: Any, direct: Any, column: Any, node_id: int, order: Any) -> int:
    """List the codes of a sparse column's entries in a node, then that of its other rows. Counts the entries."""
    rows, codes = table.entry_rows[column.start : column.stop], table.entry_codes[column.start : column.stop]
    n_found = 0
    if len(rows) < 32 * len(order):
        for i in range(len(rows)):
            if direct.owners[rows[i]] == node_id:
                direct.entry_rows[n_found], direct.node_codes[n_found] = rows[i], codes[i]
                n_found += 1
    else:
        for row in order:
            i = _n_at_most(rows, row) - 1
            if i >= 0 and rows[i] == row:
                direct.entry_rows[n_found], direct.node_codes[n_found] = row, codes[i]
                n_found += 1
    direct.node_codes[n_found] = column.usual_code
    return n_found


@inline
def _n_at_most(ascending: Any, value: Any) -> int:
    found, length = 0, len(ascending)
    while length:
        half = (length + 1) // 2
        found += half * (ascending[unsigned(found + half - 1)] <= value)
        length -= half
    return found


@inline
def _load_entry_cells(cells: Any, direct: Any, n_entries: int, total: Any) -> None:
    others = direct.entry_cells[n_entries]
    copy_cell(total, others)
    for i in range(n_entries):
        for lane in range(len(total)):
            direct.entry_cells[i, lane] = cells[direct.entry_rows[i], lane]
            others[lane] -= direct.entry_cells[i, lane]


@inline
def _code_range(codes: Any) -> tuple[int, int, bool]:
    """The lowest and highest code of the rows that have a value, and whether any has none."""
    least, below_low, high = np.uint16(0xFFFF), np.uint16(0xFFFF), np.uint16(0)
    for i in range(len(codes)):
        code = np.uint16(codes[i])
        least, below_low, high = min(least, code), min(below_low, np.uint16(code - 1)), max(high, code)
    return np.int64(below_low) + 1, np.int64(high), least == 0  # type: ignore[return-value]


@inline
def _try_column(
    table: Any,
    growth: Any,
    direct: Any,
    slot: int,
    position: int,
    codes: Any,
    cells: Any,
    low: int,
    high: int,
) -> None:
    """Count one column into buckets, and keep its best cut if it beats the node's choice."""
    rules, node, choice, total = (
        growth.rules[0],
        growth.nodes[slot],
        growth.choices[slot],
        growth.totals[slot],
    )
    column, shift, random_cut, threshold = table.columns[position], 0, 0, np.nan
    if rules.random_cuts:
        random_cut, threshold = _draw_cut(table, growth.progress[0], column, low, high)
        for i in range(len(codes)):
            code = int(codes[i])
            codes[i] = (code > 0) * (
                1 + ((random_cut >> code) & 1 if column.is_set else int(code > random_cut))
            )
        n_buckets = 3
    else:
        if column.n_bins >= N_BUCKETS:
            most = N_BUCKETS - 1 if len(codes) > 4 * N_BUCKETS else 63
            shift = max(bit_length(high - low) - bit_length(most), 0)
            shift += (high - low) >> shift >= most
        for i in range(len(codes)):
            codes[i] = (codes[i] > 0) * ((np.uint16(codes[i] - low) >> np.uint16(shift & 15)) + 1)
        n_buckets = ((high - low) >> shift) + 2
    filled, positions = direct.filled[0], direct.positions[0]
    filled = filled[: _count(codes, cells, n_buckets, direct.buckets, filled, positions)]
    is_sorted = column.is_set and not rules.random_cuts
    if is_sorted:
        filled = direct.filled[
            1, : sort_categories(node, total, filled, direct.filled[1], direct.positions[1], direct.means)
        ]
    scratch = direct.filled[0, N_BUCKETS]
    last_left = best_cut(
        rules, node, total, filled, table.monotone[position], choice, growth.lefts[slot], scratch
    )
    if last_left == 0:
        return
    choice.column, choice.threshold = position, np.nan
    if is_sorted:
        sorted_codes = direct.positions[1, : len(filled)]
        for place in range(1, len(filled)):
            sorted_codes[place] = positions[sorted_codes[place]] + low - 1
        choice.cut = set_of(sorted_codes, last_left, choice.missing_right)
    elif last_left == len(filled) - 1:  # Missing values against all others.
        choice.cut, choice.threshold = 1 if column.is_set else column.n_bins, np.inf
    elif rules.random_cuts:
        choice.cut, choice.threshold = random_cut | choice.missing_right * column.is_set, threshold
    else:
        choice.cut = low + (positions[last_left] << shift) - 1


@inline
def _count(codes: Any, cells: Any, n_buckets: int, buckets: Any, filled: Any, positions: Any) -> int:
    """Add cells into their buckets, then move bucket 0 and those that hold rows to `filled`."""
    n_lanes = cells.shape[1]
    if n_lanes == 2:
        for i in range(len(codes)):
            add_pair(buckets, 2 * codes[i], cells[i, 0], cells[i, 1])
    else:
        for i in range(len(codes)):
            for lane in range(0, n_lanes, 2):
                add_pair(
                    buckets, n_lanes * codes[i] + lane, cells[i, unsigned(lane)], cells[i, unsigned(lane + 1)]
                )
    n_filled = 0
    for first in range(0, n_buckets, 64):
        touched = int(first == 0)  # A small node visits only the buckets that it touched.
        if len(codes) < n_buckets:
            for i in range(len(codes)):
                touched |= int(codes[i] >> 6 == first >> 6) << (codes[i] & 63)
        else:
            for bucket in range(first, min(first + 64, n_buckets)):
                touched |= int(buckets[unsigned(bucket), 0] != 0) << (bucket & 63)
        while touched:
            bucket = unsigned(first + lowest_bit(touched))
            touched &= touched - 1
            for lane in range(0, n_lanes, 2):
                for step in range(2):
                    filled[unsigned(n_filled), unsigned(lane + step)] = buckets[bucket, unsigned(lane + step)]
                    buckets[bucket, unsigned(lane + step)] = 0
            positions[unsigned(n_filled)] = bucket
            n_filled += 1
    return n_filled


@inline
def _draw_cut(table: Any, progress: Any, column: Any, low: int, high: int) -> tuple[int, float]:
    """The cut and threshold of an extra tree: uniform over the node's values, or any set of categories."""
    if column.is_set:
        return draw(progress, 1 << 31) << 1 & ~(1 << low) | 1 << high, np.nan
    if low == high:
        return low, np.nan
    first = column.first_bin - 1
    share = (draw(progress, 1 << 30) + 0.5) / (1 << 30)
    threshold = table.highest[first + low] * (1 - share) + table.lowest[first + high] * share
    if not abs(threshold) < np.inf:
        return low + int(share * (high - low)), np.nan
    cut = low + _n_at_most(table.lowest[first + low + 1 : first + high], threshold)
    threshold = max(threshold, table.highest[first + cut])
    return cut, threshold if threshold < table.lowest[first + cut + 1] else np.nan


@inline
def _divide(table: Any, rows: Any, growth: Any, direct: Any, slot: int) -> int:
    """Split a node and share out its rows. Returns the slot of the smaller child."""
    choice = growth.choices[slot]
    column, start = table.columns[choice.column], growth.spans[slot, 0, 0]
    order = growth.order[start : growth.spans[slot, 0, 1]]
    if column.storage == SPARSE:
        codes = direct.scattered
        for row in order:
            codes[row] = column.usual_code
        for i in range(_gather_entries(table, direct, column, growth.nodes[slot].id, order)):
            codes[direct.entry_rows[i]] = direct.node_codes[i]
    else:
        codes = _dense_codes(table, rows, column)
    n_left = partition(codes, column.is_set, choice, order, growth.spare_order)
    if column.is_set:
        choice.threshold = choice.cut
    elif choice.threshold != choice.threshold:  # Midway between the nearest values on either side.
        _gather(codes, order, direct.node_codes)
        below, above = (
            _code_range(direct.node_codes[:n_left])[1],
            _code_range(direct.node_codes[n_left : len(order)])[0],
        )
        first = column.first_bin - 1
        choice.threshold = threshold_between(table.highest[first + below], table.lowest[first + above])
    small = add_split(table, growth, slot)
    share_span(growth, slot, small, 0, n_left)
    return small
