"""Grows one small tree on many threads, from whole histograms. It suits boosting.

Only the smaller child of a split is counted: its sibling is the parent less that. The rows are cut into
shards and the columns into groups. A large node is counted a shard to a task, and a small one a group to a
task, which saves adding up histograms. Rows left out of the draw ride along in shards of their own,
so that every row ends in a leaf.
"""

from typing import Any

from ensemble_kit.data.binning import POOLED, SPARSE
from ensemble_kit.jit.compiling import inline, inner, kernel
from ensemble_kit.jit.instructions import call_back, prefetch
from ensemble_kit.jit.work_sharing import (
    JOB,
    next_ticket,
    post,
    wait_until_finished,
)
from ensemble_kit.trees.cells import are_like
from ensemble_kit.trees.growth import (
    add_leaf,
    add_split,
    can_split,
    list_leaves,
    next_feature,
    plant,
    pop,
    pop_hopeless,
    push,
    start_drawing,
)
from ensemble_kit.trees.histogram.tasks import (
    COLLECT,
    COUNT,
    DIVIDE,
    FILL,
    FROM_SHARDS,
    MEASURE,
    ROUND,
    SEARCH,
    rows_of,
    spare_slot,
    work_on_job,
)
from ensemble_kit.trees.records import USABLE
from ensemble_kit.trees.split import copy_cell, leaf_value

#: What `exchange` is to add up over all machines. Other numbers name a slot's histogram.
MAGNITUDES, ROOT_TOTAL = -1, -2

_WORK_PER_CALL = 1 << 28  # Cells counted before Python gets a turn, and with it Ctrl-C.


@kernel
def grow_together(
    table: Any, layout: Any, rows: Any, growth: Any, team: Any, resume: bool, helper: int, session: int
) -> int:
    """As helper 0, lead the work on a tree for a while: return 1 if it is finished, 0 if not, and -1 if
    `exchange` failed. As any other helper, serve the leader until the session ends."""
    if helper:
        ticket = next_ticket(team.job_state, 0, session)
        while ticket:
            work_on_job(table, layout, rows, growth, team, ticket, helper)
            ticket = next_ticket(team.job_state, ticket, session)
        return 0

    progress, n_shards, work = growth.progress[0], len(team.shard_totals), 0
    slot, small, steps = -1, 0, COUNT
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
            small, steps = add_split(table, growth, slot), DIVIDE | COUNT
            _scatter(table, team, growth.choices[slot].column)
        resume = True
        n_small = growth.totals[small, 0] & growth.rules[0].count_mask
        work += n_small * len(layout.places) + team.histograms.shape[1]
        is_wanted = _draw_features(growth, small, team.wanted[0]) | _draw_features(
            growth, slot, team.wanted[1]
        )
        by_shard = is_wanted and n_shards > 1 and 2 * n_small > team.histograms.shape[1]
        if not by_shard:
            steps &= ~COUNT
        _run(table, layout, rows, growth, team, steps, n_shards, slot, small)
        if is_wanted:
            steps = COLLECT | FROM_SHARDS * by_shard
            if team.exchange:
                _run(table, layout, rows, growth, team, steps, len(layout.groups), slot, small)
                if call_back(team.exchange, small, 0):
                    return -1
                steps = 0
            _run(table, layout, rows, growth, team, steps | SEARCH, len(layout.groups), slot, small)
            for spare in range(spare_slot(growth, 0, 0), spare_slot(growth, len(layout.groups), 0), 8):
                prefetch(growth.choices, spare)
                prefetch(growth.lefts, 2 * spare)
        for child, child_slot in ((1, slot), (0, small)):
            if child_slot >= 0:
                if is_wanted and _choose(table, rows, growth, len(layout.groups), child, child_slot):
                    push(growth, child_slot)
                    child_slot = pop_hopeless(growth)  # Its histogram's memory can serve another.
                if child_slot >= 0:
                    _close(rows, growth, child_slot)
    _run(table, layout, rows, growth, team, FILL, n_shards if len(rows.out) else 0, slot, small)
    list_leaves(growth)
    return 1


@inline
def _start(table: Any, layout: Any, rows: Any, growth: Any, team: Any) -> bool:
    """Round the rows into cells, and put them all in the root."""
    n_shards, sizes, total = len(team.shard_totals), team.shard_magnitudes, growth.totals[0]
    _run(table, layout, rows, growth, team, MEASURE, n_shards, -1, 0)
    for shard in range(1, n_shards):
        sizes[0, 0], sizes[0, 1] = sizes[0, 0] + sizes[shard, 0], sizes[0, 1] + sizes[shard, 1]
    if team.exchange and call_back(team.exchange, MAGNITUDES, 0):
        return False
    plant(growth, sizes[0, 0], sizes[0, 1])
    _run(table, layout, rows, growth, team, ROUND, n_shards, -1, 0)
    total[:] = 0
    for shard in range(n_shards):
        total[0], total[1] = total[0] + team.shard_totals[shard, 0], total[1] + team.shard_totals[shard, 1]
    return not (team.exchange and call_back(team.exchange, ROOT_TOTAL, 0))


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
        for _ in range(progress.n_features):
            if n_wanted == most:
                break
            feature = next_feature(growth)
            wanted[feature] = growth.status[slot, feature] == USABLE
            n_wanted += wanted[feature]
    return n_wanted > 0


@inline
def _choose(table: Any, rows: Any, growth: Any, n_groups: int, child: int, slot: int) -> bool:
    """Give a node the best of the groups' choices, and say whether there is one."""
    best = -1
    for group in range(n_groups):
        spare = spare_slot(growth, group, child)
        if growth.choices[spare].column >= 0 and (
            best < 0 or _beats(growth.choices[spare], growth.choices[best])
        ):
            best = spare
    if best >= 0 and growth.choices[best].gain == 0 and _is_pure(rows, growth, slot):
        return False
    if best >= 0:
        growth.choices[slot] = growth.choices[best]
        copy_cell(growth.lefts[best], growth.lefts[slot])
        if table.columns[growth.choices[best].column].storage == POOLED:
            copy_cell(growth.choice_sets[best], growth.choice_sets[slot])
    return best >= 0


@inline
def _is_pure(rows: Any, growth: Any, slot: int) -> bool:
    first, pure = -1, True
    for part in range(0, growth.spans.shape[1], 2):
        order = rows_of(growth, slot, part)
        if len(order):
            first = int(order[0]) if first < 0 else first
            pure &= are_like(rows.targets, rows.weights, order, first)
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
    team.job_state[JOB], team.job_state[JOB + 1], team.job_state[JOB + 2] = steps, slot, small
    ticket = post(team.job_state, n_tasks)
    work_on_job(table, layout, rows, growth, team, ticket, 0)
    wait_until_finished(team.job_state, ticket)


@kernel
def have_moved(rows: Any, places: Any) -> bool:
    """Whether the rows are in other memory than when `places` was last written, which this does."""
    counts, out = rows.counts, rows.out
    now = (
        rows.targets.ctypes.data,
        rows.weights.ctypes.data,
        rows.statistics.ctypes.data,
        rows.centre.ctypes.data,
    )
    has_moved = False
    for i, place in enumerate((*now, counts.ctypes.data, out.ctypes.data)):
        has_moved |= places[i] != place
        places[i] = place
    return has_moved
