"""Grows one small tree on many threads, from whole histograms. It suits boosting.

Only the smaller child of a split is counted: its sibling is the parent less that. The rows are cut into
shards and the columns into groups. A large node is counted a shard to a task, and a small one a group to a
task, which saves adding up histograms. Rows left out of the draw ride along in shards of their own,
so that every row ends in a leaf.
"""

from typing import Any, NamedTuple

import numpy as np

from ensemble_kit.data.binning import DENSE, SPARSE, threshold_between
from ensemble_kit.machine.compiling import inline, inner, kernel, view
from ensemble_kit.machine.instructions import assume, call_back, flatten
from ensemble_kit.machine.team import (
    JOB,
    claim,
    finish,
    n_tasks_of,
    next_ticket,
    post,
    wait_until_finished,
)
from ensemble_kit.trees.cells import are_like, fill_cells, magnitudes
from ensemble_kit.trees.growth import (
    add_leaf,
    add_split,
    can_split,
    draw_feature,
    plant,
    pop,
    push,
    scramble,
    share_span,
    start_drawing,
)
from ensemble_kit.trees.histogram import count_bytes, count_list, spread_bundles
from ensemble_kit.trees.leaves import fill_outputs
from ensemble_kit.trees.partition import partition
from ensemble_kit.trees.records import USABLE
from ensemble_kit.trees.split import best_cut, copy_cell, leaf_value, reset_choice, set_of, sort_categories

# A job is a set of steps. The first five are done for each shard, the last two for each group.
_MEASURE, _ROUND, _DIVIDE, _COUNT, _FILL, _COLLECT, _SEARCH = (1 << bit for bit in range(7))
_FROM_SHARDS = 1 << 7  # With _COLLECT: add up the shards' histograms, rather than count the rows.

#: What `exchange` is to add up over all machines. Other numbers name a slot's histogram.
MAGNITUDES, ROOT_TOTAL = -1, -2

_WORK_PER_CALL = 1 << 28  # Cells counted before Python gets a turn, and with it Ctrl-C.


class Team(NamedTuple):
    """Buffers that the threads share."""

    board: Any
    histograms: Any  #: (n_slots, n_cells, 2)
    shard_histograms: Any  #: (n_shards, n_cells, 2)
    shard_totals: Any  #: (n_shards, 2)
    shard_magnitudes: Any  #: (n_shards, 2)
    wanted: Any  #: (2, n_features) the features drawn for the smaller and the larger child
    scattered: Any  #: (n,) a sparse column's codes, by row
    set_cells: Any  #: (n_groups, 2, 64, 2) where each group sorts categories
    set_codes: Any  #: (n_groups, 2, 64)
    exchange: int  #: the address of a function that adds up sums over machines and returns 0; or 0


@kernel
def grow_together(
    table: Any, layout: Any, rows: Any, growth: Any, team: Any, resume: bool, helper: int, session: int
) -> int:
    """As helper 0, lead the work on a tree for a while: return 1 if it is finished, 0 if not, and -1 if
    `exchange` failed. As any other helper, serve the leader until the session ends."""
    if helper:
        ticket = next_ticket(team.board, 0, session)
        while ticket:
            _work(table, layout, rows, growth, team, ticket, helper)
            ticket = next_ticket(team.board, ticket, session)
        return 0

    progress, n_shards, work = growth.progress[0], len(team.shard_totals), 0
    slot, small, steps = -1, 0, _COUNT
    if not resume and not _start(table, layout, rows, growth, team):
        return -1
    while True:
        if resume:
            if progress.n_open == 0:
                break
            if work > _WORK_PER_CALL:
                return 0
            slot = pop(growth)
            if not can_split(growth, slot):
                _close(rows, growth, slot)
                continue
            small, steps = add_split(table, growth, slot), _DIVIDE | _COUNT
            _scatter(table, team, growth.choices[slot].column)
        resume = True
        n_small = growth.totals[small, 0] & growth.rules[0].count_mask
        work += n_small * len(layout.places) + team.histograms.shape[1]
        is_wanted = _draw_features(growth, small, team.wanted[0]) | _draw_features(
            growth, slot, team.wanted[1]
        )
        by_shard = is_wanted and n_shards > 1 and 2 * n_small > team.histograms.shape[1]
        if not by_shard:
            steps &= ~_COUNT
        _run(table, layout, rows, growth, team, steps, n_shards, slot, small)
        if is_wanted:
            steps = _COLLECT | _FROM_SHARDS * by_shard
            if team.exchange:
                _run(table, layout, rows, growth, team, steps, len(layout.groups), slot, small)
                if call_back(team.exchange, small):
                    return -1
                steps = 0
            _run(table, layout, rows, growth, team, steps | _SEARCH, len(layout.groups), slot, small)
        for child, child_slot in enumerate((small, slot)):
            if child_slot >= 0:
                if is_wanted and _choose(rows, growth, len(layout.groups), child, child_slot):
                    push(growth, child_slot)
                else:
                    _close(rows, growth, child_slot)
    _run(table, layout, rows, growth, team, _FILL, n_shards if len(rows.out) else 0, slot, small)
    return 1


@inline
def _start(table: Any, layout: Any, rows: Any, growth: Any, team: Any) -> bool:
    """Round the rows into cells, and put them all in the root."""
    n_shards, sizes, total = len(team.shard_totals), team.shard_magnitudes, growth.totals[0]
    _run(table, layout, rows, growth, team, _MEASURE, n_shards, -1, 0)
    for shard in range(1, n_shards):
        sizes[0, 0], sizes[0, 1] = sizes[0, 0] + sizes[shard, 0], sizes[0, 1] + sizes[shard, 1]
    if team.exchange and call_back(team.exchange, MAGNITUDES):
        return False
    plant(growth, sizes[0, 0], sizes[0, 1])
    _run(table, layout, rows, growth, team, _ROUND, n_shards, -1, 0)
    total[:] = 0
    for shard in range(n_shards):
        total[0], total[1] = total[0] + team.shard_totals[shard, 0], total[1] + team.shard_totals[shard, 1]
    return not (team.exchange and call_back(team.exchange, ROOT_TOTAL))


@inline
def _close(rows: Any, growth: Any, slot: int) -> None:
    node, total = growth.nodes[slot], growth.totals[slot]
    value = leaf_value(node, float(total[1]), float(total[0])) * node.weight_unit / node.target_unit
    growth.leaf_values[add_leaf(growth, slot), 0] = rows.centre[0] + value


@inline
def _scatter(table: Any, team: Any, position: int) -> None:
    column = table.columns[position]
    if column.storage == SPARSE:
        team.scattered[:] = column.usual_code
        for entry in range(column.start, column.stop):
            team.scattered[table.entry_rows[entry]] = table.entry_codes[entry]


@inline
def _draw_features(growth: Any, slot: int, wanted: Any) -> bool:
    """Mark the features that a node will try, and say whether there are any."""
    progress, n_wanted = growth.progress[0], 0
    wanted[:] = False
    if slot >= 0 and can_split(growth, slot):
        start_drawing(growth, slot)
        most = growth.rules[0].max_features
        for n_drawn in range(progress.n_features):
            if n_wanted == most:
                break
            is_random = most < progress.n_features
            feature = draw_feature(growth, n_drawn) if is_random else growth.features[n_drawn]
            wanted[feature] = growth.status[slot, feature] == USABLE
            n_wanted += wanted[feature]
    return n_wanted > 0


@inline
def _spare(growth: Any, group: int, child: int) -> int:
    """Where a group keeps its best choice for a child. The gaps keep threads off each other's cache lines."""
    return len(growth.nodes) + 8 * (2 * group + child + 1)


@inline
def _choose(rows: Any, growth: Any, n_groups: int, child: int, slot: int) -> bool:
    """Give a node the best of the groups' choices, and say whether there is one."""
    best = -1
    for group in range(n_groups):
        spare = _spare(growth, group, child)
        if growth.choices[spare].column >= 0 and (
            best < 0 or _beats(growth.choices[spare], growth.choices[best])
        ):
            best = spare
    if best >= 0 and growth.choices[best].gain == 0 and _is_pure(rows, growth, slot):
        return False
    if best >= 0:
        growth.choices[slot] = growth.choices[best]
        copy_cell(growth.lefts[best], growth.lefts[slot])
    return best >= 0


@inline
def _is_pure(rows: Any, growth: Any, slot: int) -> bool:
    first, pure = -1, True
    for part in range(0, growth.spans.shape[1], 2):
        order = _rows_of(growth, slot, part)
        if len(order):
            first = int(order[0]) if first < 0 else first
            pure &= are_like(rows, order, first)
    return pure


@inline
def _beats(choice: Any, other: Any) -> bool:
    return choice.key > other.key or (choice.key == other.key and choice.tie > other.tie)


@inner
def _run(
    table: Any,
    layout: Any,
    rows: Any,
    growth: Any,
    team: Any,
    steps: int,
    n_tasks: int,
    slot: int,
    small: int,
) -> None:
    team.board[JOB], team.board[JOB + 1], team.board[JOB + 2] = steps, slot, small
    ticket = post(team.board, n_tasks)
    _work(table, layout, rows, growth, team, ticket, 0)
    wait_until_finished(team.board, ticket)


@inner
def _work(table: Any, layout: Any, rows: Any, growth: Any, team: Any, ticket: int, helper: int) -> None:
    n_tasks = n_tasks_of(ticket)
    first = helper * n_tasks // len(team.shard_totals)  # A thread tries the same task first, for its cache.
    for turn in range(n_tasks):
        task = (first + turn) % n_tasks
        if claim(team.board, ticket, task):
            steps, slot, small = team.board[JOB], team.board[JOB + 1], team.board[JOB + 2]
            if steps & _COLLECT:
                _collect(layout, growth, team, task, small, steps & _FROM_SHARDS)
            if steps & _SEARCH:
                _search(table, layout, growth, team, task, slot, small)
            if steps < _COLLECT:
                _work_on_shard(table, layout, rows, growth, team, task, steps, slot, small)
            finish(team.board, ticket, task)


@view
def _rows_of(growth: Any, slot: int, shard: int) -> Any:
    return growth.order[growth.spans[slot, shard, 0] : growth.spans[slot, shard, 1]]


@inline
def _work_on_shard(
    table: Any, layout: Any, rows: Any, growth: Any, team: Any, shard: int, steps: int, slot: int, small: int
) -> None:
    n_shards = len(team.shard_totals)
    if steps & _MEASURE:
        _list_rows(rows.counts, growth, shard, n_shards)
        team.shard_magnitudes[shard, 0], team.shard_magnitudes[shard, 1] = magnitudes(
            rows, _rows_of(growth, 0, 2 * shard)
        )
    if steps & _ROUND:
        order = _rows_of(growth, 0, 2 * shard)
        fill_cells(rows, order, growth.nodes[0], growth.rules[0], growth.cells, team.shard_totals[shard])
    if steps & _DIVIDE:
        choice = growth.choices[slot]
        column, codes = table.columns[choice.column], team.scattered
        if column.storage != SPARSE:
            codes = (table.codes if column.storage == DENSE else rows.statistics)[column.start]
        for part in (2 * shard, 2 * shard + 1):
            spare = growth.spare_order[growth.spans[slot, part, 0] :]
            n_left = partition(codes, column.is_set, choice, _rows_of(growth, slot, part), spare, False)[0]
            share_span(growth, slot, small, part, n_left)
    if steps & _COUNT:
        histogram, order = team.shard_histograms[shard], _rows_of(growth, small, 2 * shard)
        histogram[:] = 0
        count_bytes(layout, 0, layout.row_bytes.shape[1], order, growth.cells, histogram)
        for starts in layout.list_starts:
            count_list(starts, layout.list_cells, order, growth.cells, histogram)
    if steps & _FILL:
        fill_outputs(growth, 2 * shard, 2 * shard + 2, rows.out)


@inline
def _list_rows(counts: Any, growth: Any, shard: int, n_shards: int) -> None:
    """Put a shard's drawn rows in the root's span 2 * shard, and the others in the next."""
    order, spare = growth.order, growth.spare_order
    start, stop = len(order) * shard // n_shards, len(order) * (shard + 1) // n_shards
    middle = stop
    if len(counts):
        middle = start
        for row in range(start, stop):
            order[np.uint64(middle)] = spare[np.uint64(start + row - middle)] = row
            middle += counts[np.uint64(row)] > 0
        for place in range(middle, stop):
            order[np.uint64(place)] = spare[np.uint64(start + place - middle)]
    else:
        for row in range(start, stop):
            order[np.uint64(row)] = row
    growth.spans[0, 2 * shard, 0], growth.spans[0, 2 * shard, 1] = start, middle
    growth.spans[0, 2 * shard + 1, 0], growth.spans[0, 2 * shard + 1, 1] = middle, stop


@view
def _flat(histogram: Any, first_cell: int, last_cell: int) -> Any:
    return flatten(histogram[first_cell:last_cell])


@inline
def _collect(layout: Any, growth: Any, team: Any, group: int, small: int, from_shards: int) -> None:
    """Make one group's part of the smaller child's histogram."""
    part, histogram = layout.groups[group], team.histograms[small]
    start, stop = layout.places[part.first_place].start, layout.places[part.last_place].start
    sums = _flat(histogram, start, stop)
    if from_shards:
        first, second = (
            _flat(team.shard_histograms[0], start, stop),
            _flat(team.shard_histograms[1], start, stop),
        )
        for i in range(len(sums)):
            sums[i] = first[i] + second[i]
        for shard in range(2, len(team.shard_totals)):
            more = _flat(team.shard_histograms[shard], start, stop)
            for i in range(len(sums)):
                sums[i] += more[i]
    else:
        sums[:] = 0
        for shard in range(len(team.shard_totals)):
            order = _rows_of(growth, small, 2 * shard)
            if part.list < 0:
                count_bytes(layout, part.first_byte, part.last_byte, order, growth.cells, histogram)
            else:
                count_list(layout.list_starts[part.list], layout.list_cells, order, growth.cells, histogram)
    spread_bundles(layout, part.first_byte, part.last_byte, histogram)


@inline
def _search(table: Any, layout: Any, growth: Any, team: Any, group: int, slot: int, small: int) -> None:
    """Complete both children's histograms of one group, and find the best split of each in it."""
    assume((growth.totals.shape[1] == 2) & (growth.lefts.shape[1] == 2))
    assume((team.histograms.shape[2] == 2) & (team.set_cells.shape[3] == 2))
    rules = growth.rules[0]
    for child in range(2):
        reset_choice(rules, growth.nodes[small], growth.choices[_spare(growth, group, child)])
    for place in layout.places[layout.groups[group].first_place : layout.groups[group].last_place]:
        position, column = place.column, table.columns[place.column]
        start, stop = place.first_bin, place.first_bin + column.n_bins + 1
        cells = team.histograms[small, start:stop]
        if place.skips_usual:
            weight, target = growth.totals[small, 0], growth.totals[small, 1]
            for code in range(len(cells)):
                weight, target = weight - cells[code, 0], target - cells[code, 1]
            cells[column.usual_code, 0], cells[column.usual_code, 1] = weight, target
        if slot >= 0:
            smaller, larger = flatten(cells), _flat(team.histograms[slot], start, stop)
            for i in range(len(larger)):
                larger[i] -= smaller[i]
        for child in range(2):
            if team.wanted[child, column.feature]:
                child_slot = slot if child else small
                _try_column(
                    table,
                    growth,
                    team,
                    group,
                    child,
                    child_slot,
                    position,
                    team.histograms[child_slot, start:stop],
                )


@inline
def _try_column(
    table: Any, growth: Any, team: Any, group: int, child: int, slot: int, position: int, cells: Any
) -> None:
    rules, node, total, column = (
        growth.rules[0],
        growth.nodes[slot],
        growth.totals[slot],
        table.columns[position],
    )
    spare = _spare(growth, group, child)
    choice, key = growth.choices[spare], growth.choices[spare].key
    # Ties go by a seeded rank, so the result is the same however the columns are grouped.
    tie = scramble(growth.progress[0].seed + (node.id << 32) + column.rank)
    choice.key -= choice.column >= 0 and tie > choice.tie
    codes = team.set_codes[group, 0]
    if column.is_set:
        filled, n_filled = team.set_cells[group, 0], 0
        for code in range(len(cells)):
            copy_cell(cells[code], filled[n_filled])
            codes[n_filled] = code
            n_filled += (code == 0) | (cells[code, 0] != 0)
        cells, codes = filled[:n_filled], codes[:n_filled]
        sort_categories(node, total, cells, codes, team.set_cells[group, 1], team.set_codes[group, 1])
    last_left = best_cut(
        rules,
        node,
        total,
        cells,
        table.monotone[position],
        choice,
        growth.lefts[spare],
        growth.lefts[spare + 1],
    )
    if last_left == 0:
        choice.key = key
        return
    choice.column, choice.tie = position, tie
    if column.is_set:
        choice.cut = set_of(codes, last_left, choice.missing_right)
        choice.threshold = choice.cut
        return
    first_right = last_left + 1
    while first_right < len(cells) and cells[first_right, 0] == 0:
        first_right += 1
    choice.cut, choice.threshold = column.n_bins, np.inf
    if first_right < len(cells):  # In the middle of any empty bins, on an edge: that keeps thresholds few.
        choice.cut = (last_left + first_right - 1) // 2
        edge = column.first_bin + choice.cut
        choice.threshold = threshold_between(table.highest[edge - 1], table.lowest[edge])
