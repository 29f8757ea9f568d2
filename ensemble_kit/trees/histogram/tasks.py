"""The tasks that the threads of `team_search` share, each on one shard of rows or one group of columns."""

from typing import Any, NamedTuple

import numpy as np

from ensemble_kit.data.binning import DENSE, POOLED, SPARSE, threshold_between
from ensemble_kit.jit.compiling import inline, inner, view
from ensemble_kit.jit.instructions import assume, call_back, flatten, prefetch
from ensemble_kit.jit.work_sharing import (
    CALLBACK,
    JOB,
    claim,
    finish,
    n_tasks_of,
)
from ensemble_kit.trees.cells import fill_cells, magnitudes
from ensemble_kit.trees.growth import (
    n_words_of,
    scramble,
    share_span,
)
from ensemble_kit.trees.histogram.counting import count_bytes, count_list, spread_bundles
from ensemble_kit.trees.leaves import fill_outputs
from ensemble_kit.trees.level_search import LevelBuffers, best_set, is_large_enough, list_codes
from ensemble_kit.trees.partition import partition, partition_pooled
from ensemble_kit.trees.split import best_cut, copy_cell, reset_choice, set_of, sort_categories

# A job is a set of steps. The first five are done for each shard, the last two for each group.
MEASURE, ROUND, DIVIDE, COUNT, FILL, COLLECT, SEARCH = (1 << bit for bit in range(7))
FROM_SHARDS = 1 << 7  # With COLLECT: add up the shards' histograms, rather than count the rows.


class Team(NamedTuple):
    """Buffers that the threads share."""

    job_state: Any
    histograms: Any  #: (n_slots, n_cells, 2)
    shard_histograms: Any  #: (n_shards, n_cells, 2)
    shard_totals: Any  #: (n_shards, 2)
    shard_magnitudes: Any  #: (n_shards, 2)
    wanted: Any  #: (2, n_features) the features drawn for the smaller and the larger child
    scattered: Any  #: (n,) a sparse column's codes, by row
    set_cells: Any  #: (n_groups, 2, 64, 2) where each group sorts categories
    set_codes: Any  #: (n_groups, 2, 64)
    levels: Any  #: LevelBuffers, with a copy for each group
    block_cells: Any  #: (n_shards, BLOCK_ROWS, 2) for each thread's `count_bytes`
    block_codes: Any  #: (n_shards, BLOCK_STRIPS, BLOCK_CODES)
    exchange: int  #: the address of a function that adds up sums over machines and returns 0; or 0


@inner
def work_on_job(table: Any, layout: Any, rows: Any, growth: Any, team: Any, ticket: int, helper: int) -> None:
    n_tasks = n_tasks_of(ticket)
    # What the leader has just written is far away. Asked for all at once, it takes one trip.
    for slot in team.job_state[JOB + 1 : JOB + 3]:
        prefetch(growth.choices, slot)
        prefetch(growth.nodes, slot)
        prefetch(growth.nodes, slot + 1)
        prefetch(growth.totals, 2 * slot)
    prefetch(team.wanted, 0)
    first = helper * n_tasks // len(team.shard_totals)  # A thread tries the same task first, for its cache.
    for turn in range(n_tasks):
        task = (first + turn) % n_tasks
        if claim(team.job_state, ticket, task):
            steps, slot, small = team.job_state[JOB], team.job_state[JOB + 1], team.job_state[JOB + 2]
            if steps == CALLBACK:
                steps = call_back(slot, small, task)
            if steps & COLLECT:
                _collect(layout, growth, team, helper, task, small, steps & FROM_SHARDS)
            if steps & SEARCH:
                _search(table, layout, growth, team, task, slot, small)
            if 0 < steps < COLLECT:
                _work_on_shard(table, layout, rows, growth, team, task, steps, slot, small)
            finish(team.job_state, ticket, task)


@view
def rows_of(growth: Any, slot: int, shard: int) -> Any:
    return growth.order[growth.spans[slot, shard, 0] : growth.spans[slot, shard, 1]]


@inner
def _work_on_shard(
    table: Any, layout: Any, rows: Any, growth: Any, team: Any, shard: int, steps: int, slot: int, small: int
) -> None:
    n_rows, n_shards = len(growth.order), len(team.shard_totals)
    start, stop = n_rows * shard // n_shards, n_rows * (shard + 1) // n_shards
    if steps & MEASURE:
        _list_rows(rows.counts, growth, shard, start, stop)
        team.shard_magnitudes[shard, 0], team.shard_magnitudes[shard, 1] = magnitudes(
            rows, range(start, stop)
        )
    if steps & ROUND:
        fill_cells(
            rows, range(start, stop), growth.nodes[0], growth.rules[0], growth.cells, team.shard_totals[shard]
        )
    if steps & DIVIDE:
        choice = growth.choices[slot]
        column, codes = table.columns[choice.column], team.scattered
        if column.storage != SPARSE and column.storage != POOLED:
            codes = (table.codes if column.storage == DENSE else rows.statistics)[column.start]
        for part in (2 * shard, 2 * shard + 1):
            spare = growth.spare_order[growth.spans[slot, part, 0] :]
            order = rows_of(growth, slot, part)
            if column.storage == POOLED:
                n_left = partition_pooled(table.halves[column.start], growth.choice_sets[slot], order, spare)
            else:
                n_left = partition(codes, 0, column.is_set, choice, order, spare)
            share_span(growth, slot, small, part, n_left)
    if steps & COUNT:
        histogram, order = team.shard_histograms[shard], rows_of(growth, small, 2 * shard)
        histogram[:] = 0
        count_bytes(
            layout,
            0,
            layout.row_bytes.shape[1],
            order,
            growth.cells,
            team.block_cells[shard],
            team.block_codes[shard],
            histogram,
        )
        for starts in layout.list_starts:
            count_list(starts, layout.list_cells, order, growth.cells, histogram)
    if steps & FILL:
        fill_outputs(growth, 2 * shard, 2 * shard + 2, rows.out)


@inline
def _list_rows(counts: Any, growth: Any, shard: int, start: int, stop: int) -> None:
    """Put a shard's drawn rows in the root's span 2 * shard, and the others in the next."""
    order, spare = growth.order, growth.spare_order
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
def _collect(
    layout: Any, growth: Any, team: Any, helper: int, group: int, small: int, from_shards: int
) -> None:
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
            order = rows_of(growth, small, 2 * shard)
            if part.list < 0:
                block_cells, block_codes = team.block_cells[helper], team.block_codes[helper]
                count_bytes(
                    layout,
                    part.first_byte,
                    part.last_byte,
                    order,
                    growth.cells,
                    block_cells,
                    block_codes,
                    histogram,
                )
            else:
                count_list(layout.list_starts[part.list], layout.list_cells, order, growth.cells, histogram)
    spread_bundles(layout, part.first_byte, part.last_byte, histogram)


@inner
def _search(table: Any, layout: Any, growth: Any, team: Any, group: int, slot: int, small: int) -> None:
    """Complete both children's histograms of one group, and find the best split of each in it."""
    assume((growth.totals.shape[1] == 2) & (growth.lefts.shape[1] == 2))
    assume((team.histograms.shape[2] == 2) & (team.set_cells.shape[3] == 2))
    rules = growth.rules[0]
    for child in range(2):
        reset_choice(rules, growth.nodes[small], growth.choices[spare_slot(growth, group, child)])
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
    spare = spare_slot(growth, group, child)
    choice, key = growth.choices[spare], growth.choices[spare].key
    # Ties go by a seeded rank, so the result is the same however the columns are grouped.
    tie = scramble(node.seed + column.rank)
    choice.key -= choice.column >= 0 and tie > choice.tie
    if column.storage == POOLED:
        if _try_pooled(growth, team, group, slot, spare, column, cells):
            choice.column, choice.tie, choice.threshold = position, tie, 0.0
        else:
            choice.key = key
        return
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
        choice.cut, choice.threshold = set_of(codes, last_left, choice.missing_right), 0.0
        return
    first_right = last_left + 1
    while first_right < len(cells) and cells[first_right, 0] == 0:
        first_right += 1
    choice.cut, choice.threshold = column.n_bins, np.inf
    if first_right < len(cells):  # In the middle of any empty bins, on an edge: that keeps thresholds few.
        choice.cut = (last_left + first_right - 1) // 2
        edge = column.first_bin + choice.cut
        choice.threshold = threshold_between(table.highest[edge - 1], table.lowest[edge])


@inner
def _try_pooled(growth: Any, team: Any, group: int, slot: int, spare: int, column: Any, sums: Any) -> bool:
    rules, node, total, choice = (
        growth.rules[0],
        growth.nodes[slot],
        growth.totals[slot],
        growth.choices[spare],
    )
    if not is_large_enough(rules, total[0] & rules.count_mask, column):
        return False
    codes, ranks, ranked, cells = team.levels
    buffers = LevelBuffers(codes[group], ranks[group], ranked[group], cells[group])
    listed, words = (
        buffers.codes[: list_codes(sums, buffers.codes)],
        growth.choice_sets[spare, : n_words_of(column)],
    )
    is_better = best_set(rules, node, total, sums, listed, buffers, 1.0, choice, words)
    if is_better:
        copy_cell(buffers.cells[1], growth.lefts[spare])
    return is_better


@inline
def spare_slot(growth: Any, group: int, child: int) -> int:
    """Where a group keeps its best choice for a child. The gaps keep threads off each other's cache lines."""
    return (len(growth.nodes) & -8) + 8 * (2 * group + child + 1)
