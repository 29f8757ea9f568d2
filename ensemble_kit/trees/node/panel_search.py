"""Finds the best split of one node, a panel of drawn columns at a time."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.binning import POOLED
from ensemble_kit.jit.compiling import inline, inner
from ensemble_kit.jit.instructions import lowest_bit, opaque
from ensemble_kit.jit.vectors import bits_of, lane_of, load, pick, repeat, store
from ensemble_kit.trees.growth import n_words_of, next_feature, start_drawing
from ensemble_kit.trees.level_search import best_set, clear_levels, count_levels, is_large_enough
from ensemble_kit.trees.node.cells import load_cells, load_entry_cells, perfect_gain
from ensemble_kit.trees.node.packing import IS_SPARSE, IS_STATISTIC
from ensemble_kit.trees.node.panel import (
    WIDTH,
    find_entries,
    gather,
    gather_lane,
    pad,
    ranges,
)
from ensemble_kit.trees.node.panel_cuts import try_panel
from ensemble_kit.trees.records import CONSTANT, FORBIDDEN, USABLE
from ensemble_kit.trees.split import reset_choice

# A feature that is constant in a node is drawn again, until the draws are this many times `max_features`.
_MOST_DRAWS = 4
_NO_PANEL = 2 * WIDTH


class Direct(NamedTuple):
    """Buffers for one search."""

    one_output: tuple[int, ...]  #: (1,) if there is only one, else (): a type, so that each case is compiled
    knots: Any  #: see `random_cuts`; empty in other trees
    kept: Any  #: (n_lanes + 1,) the lanes of the cells that this node looks at
    total: Any  #: (n_lanes,) its sums in those
    cells: Any  #: (n_pairs, n, 2) and its rows'
    queue: Any  #: (2, n_columns + WIDTH) the drawn columns, and how many features were drawn before each
    panels: Any  #: (2, n, WIDTH) one holds the best column so far, and one takes the next
    numbers: Any  #: (2, BLOCK, WIDTH) the items' buckets, before and after ranking
    cuts: Any  #: (2, WIDTH) in an extra tree: see `count_sides`
    buckets: Any
    lasts: Any  #: (WIDTH,) what `scan` found
    filled: Any  #: (2, N_BUCKETS, n_lanes) one lane's buckets that hold rows, and scratch space
    listed: Any  #: (WIDTH + 1, N_BUCKETS) their numbers for each lane, and scratch space
    level_sums: Any  #: (n_bins + 1, n_lanes) for a pooled column; all 0 between uses
    levels: Any  #: LevelBuffers
    # These are empty unless some column is sparse.
    is_inside: Any  #: (n,) whether each row is in the node
    places: Any  #: (n,) and where
    entries: Any  #: (n + 1,) which of a column's entries are in the node, and then their rows' places
    entry_cells: Any  #: (n_pairs, n + 1, 2)


class _Panel(NamedTuple):
    """What is known of a filled panel. `columns` to `high` are vectors."""

    codes: Any
    cells: Any
    n_items: int
    n_lanes: int
    columns: Any
    kinds: Any
    low: Any
    high: Any
    missing: int  #: a bit for each lane that has missing values
    varying: int  #: and for each that is not constant


@inline
def search(table: Any, packed: Any, rows: Any, growth: Any, direct: Any, slot: int, order: Any) -> int:
    """Make a node's choice. Returns `WIDTH * panel + lane` for where its codes are, or -1 if it has none.

    The codes of a pooled column are in no panel.
    """
    rules, progress, node = growth.rules[0], growth.progress[0], growth.nodes[slot]
    choice, status, queue = growth.choices[slot], growth.status[slot], direct.queue
    n_pairs, times = load_cells(rows, growth, direct, slot, order)
    total = direct.total[: 2 * n_pairs]
    reset_choice(rules, node, choice)
    start_drawing(growth, slot)
    ceiling, found, best = np.inf, -1, -1.0
    if 2 < len(order) <= 8 < rules.max_features:
        ceiling = perfect_gain(direct.cells, total, len(order))
    head = n_queued = n_drawn = n_allowed = n_varying = n_failed = 0
    previous, is_over = -1, False
    while not is_over:
        n_wanted = min(max(rules.max_features - n_varying + 1, 3), WIDTH)  # One spare, for a constant one.
        while n_queued < head + n_wanted and n_drawn < progress.n_features:
            feature = unsigned(next_feature(growth))
            for position in range(table.first_column[feature], table.first_column[feature + unsigned(1)]):
                queue[0, unsigned(n_queued)], queue[1, unsigned(n_queued)] = position, n_allowed
                n_queued += opaque(status[feature] == USABLE)
            n_drawn, n_allowed = n_drawn + 1, n_allowed + (status[feature] != FORBIDDEN)
        if head == n_queued:
            break
        side = (found >> 3 ^ 1) & 1
        panel = _fill(table, packed, rows, direct, order, total, head, n_queued, side)
        n_lanes, is_over = panel.n_lanes, False
        for lane in range(panel.n_lanes):  # As if the features were drawn, and found constant, one by one.
            column = table.columns[unsigned(queue[0, unsigned(head + lane)])]
            drawn, feature = column.feature, unsigned(column.feature)
            if drawn != previous:
                n_tried = queue[1, unsigned(head + lane)] + (_MOST_DRAWS - 1) * n_varying
                if n_tried >= _MOST_DRAWS * rules.max_features and n_varying > n_failed:
                    n_lanes, is_over = lane, True
                    break
                status[feature], previous = CONSTANT, drawn
            may_vary = (panel.varying >> lane) | ((column.storage == POOLED) & (column.rank > 0))
            is_new = opaque(may_vary & (status[feature] == CONSTANT))
            status[feature] -= is_new * (CONSTANT - USABLE)
            n_varying += is_new
        head += n_lanes
        if len(order) == 2 and rules.is_plain:  # Any column that parts them is as good as another.
            n_lanes, ceiling = min(n_lanes, lowest_bit(panel.varying | 1 << WIDTH) + 1), 0.0
        if panel.varying & ((1 << n_lanes) - 1):
            lane, best = try_panel(
                table, growth, direct, slot, len(order), total, panel, n_lanes, best, ceiling
            )
            found = WIDTH * side + lane if lane >= 0 else found
        if is_over and found < 0:
            n_failed, is_over = n_varying, False
        is_over |= best >= ceiling
    for position in queue[0, : head if len(table.halves) else 0]:
        is_pooled = table.columns[unsigned(position)].storage == POOLED
        if is_pooled and _try_pooled(table, growth, direct, slot, order, position, 1 / times):
            found = _NO_PANEL
    choice.gain *= times
    return found


@inner
def _try_pooled(
    table: Any, growth: Any, direct: Any, slot: int, order: Any, position: int, scale: float
) -> bool:
    """Make a pooled column's best set the node's choice, if it beats that."""
    rules, column, choice = growth.rules[0], table.columns[position], growth.choices[slot]
    if column.rank == 0 or not is_large_enough(rules, len(order), column):
        return False
    sums, buffers, words = direct.level_sums, direct.levels, growth.choice_sets[slot, : n_words_of(column)]
    total, node = buffers.cells[0], growth.nodes[slot]
    codes = buffers.codes[
        : count_levels(table.halves[column.start], order, growth.cells, sums, buffers.codes, total)
    ]
    is_better = best_set(rules, node, total, sums, codes, buffers, scale, choice, words)
    clear_levels(sums, codes)
    if is_better:
        choice.column, choice.threshold = position, 0.0
        for lane in range(sums.shape[1]):
            is_dropped = rules.skips_classes and growth.totals[slot, lane] == 0  # See `load_cells`.
            growth.lefts[slot, lane] = 0 if is_dropped else buffers.cells[1, lane]
    return is_better


@inline
def _fill(
    table: Any, packed: Any, rows: Any, direct: Any, order: Any, total: Any,
    head: int, n_queued: int, side: int,
) -> Any:  # fmt: skip
    """Fill a panel from the queue. A sparse column has one to itself, whose items are its entries in the
    node and then one for all other rows."""
    columns, codes = load(direct.queue, head, WIDTH), direct.panels[side]
    kinds, n_items, cells = pick(packed.kinds, 0, columns), len(order), direct.cells
    n_lanes = lowest_bit(bits_of(kinds & IS_SPARSE != 0) | 1 << min(n_queued - head, WIDTH))
    if n_lanes:
        gather(packed, columns, kinds, order, codes)
        waiting = bits_of(kinds & IS_STATISTIC != 0) & ((1 << n_lanes) - 1)
        while waiting:
            lane, waiting = lowest_bit(waiting), waiting & (waiting - 1)
            gather_lane(rows.statistics[table.columns[lane_of(columns, lane)].start], order, codes, lane)
    else:
        n_entries = load_entries(table, direct, lane_of(columns, 0), order, codes)
        load_entry_cells(direct.cells, total, direct.entries[:n_entries], direct.entry_cells)
        n_lanes, n_items, cells = 1, min(n_entries + 1, len(order)), direct.entry_cells
    pad(codes, n_items)
    low, high, has_missing = ranges(codes, n_items)
    missing, used = bits_of(has_missing), (1 << n_lanes) - 1
    varying = bits_of(low < high) | bits_of(low == high) & missing
    return _Panel(codes, cells, n_items, n_lanes, columns, kinds, low, high, missing & used, varying & used)


@inner
def load_entries(table: Any, direct: Any, position: int, order: Any, codes: Any) -> int:
    """Put the codes of a sparse column's entries in a panel, then its usual code, and count the entries."""
    column, entries = table.columns[position], direct.entries
    entry_rows = table.entry_rows[column.start : column.stop]
    n_entries = find_entries(entry_rows, direct.is_inside, order, entries)
    for i in range(n_entries):
        store(codes, WIDTH * i, repeat(table.entry_codes[unsigned(column.start + entries[i])], WIDTH))
        entries[i] = direct.places[entry_rows[entries[i]]]
    store(codes, WIDTH * n_entries, repeat(column.usual_code, WIDTH))
    return n_entries
