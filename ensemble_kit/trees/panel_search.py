"""Finds the best split of one node, a panel of drawn columns at a time."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.machine.compiling import inline, inner
from ensemble_kit.machine.instructions import lowest_bit, opaque
from ensemble_kit.machine.vectors import bits_of, greatest, lane_of, load, pick, repeat, store, where
from ensemble_kit.trees.buckets import (
    MOST_RANKED,
    clear,
    count,
    count_sides,
    join_twins,
    number_by_range,
    put_lane,
    rank,
    scan,
    spacing,
    take_lane,
    twin_for,
)
from ensemble_kit.trees.growth import next_feature, scramble, start_drawing
from ensemble_kit.trees.node_cells import load_cells, load_entry_cells, perfect_gain
from ensemble_kit.trees.packing import IS_SET, IS_SPARSE, IS_STATISTIC
from ensemble_kit.trees.panel import (
    WIDTH,
    find_entries,
    gather,
    gather_lane,
    pad,
    ranges,
)
from ensemble_kit.trees.random_cuts import draw_cut
from ensemble_kit.trees.records import CONSTANT, FORBIDDEN, USABLE
from ensemble_kit.trees.split import NEAR_TIE, best_cut, reset_choice, set_of, sort_categories, take_cut

BLOCK = 256  # Items whose buckets are worked out at a time.
# A feature that is constant in a node is drawn again, until the draws are this many times `max_features`.
_MOST_DRAWS = 4
_LANES = np.arange(WIDTH, dtype=np.int32)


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
    gains: Any  #: (WIDTH,) what `scan` found
    lasts: Any
    filled: Any  #: (2, N_BUCKETS, n_lanes) one lane's buckets that hold rows, and scratch space
    listed: Any  #: (WIDTH + 1, N_BUCKETS) their numbers for each lane, and scratch space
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
    """Make a node's choice. Returns `WIDTH * panel + lane` for where its codes are, or -1 if it has none."""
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
        while n_queued < head + WIDTH and n_drawn < progress.n_features:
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
            drawn = table.columns[unsigned(queue[0, unsigned(head + lane)])].feature
            feature = unsigned(drawn)
            if drawn != previous:
                n_tried = queue[1, unsigned(head + lane)] + (_MOST_DRAWS - 1) * n_varying
                if n_tried >= _MOST_DRAWS * rules.max_features and n_varying > n_failed:
                    n_lanes, is_over = lane, True
                    break
                status[feature], previous = CONSTANT, drawn
            is_new = opaque((panel.varying >> lane) & (status[feature] == CONSTANT))
            status[feature] -= is_new * (CONSTANT - USABLE)
            n_varying += is_new
        head += n_lanes
        if len(order) == 2 and rules.is_plain:  # Any column that parts them is as good as another.
            n_lanes, ceiling = min(n_lanes, lowest_bit(panel.varying | 1 << WIDTH) + 1), 0.0
        if panel.varying & ((1 << n_lanes) - 1):
            lane, best = _try_panel(
                table, growth, direct, slot, len(order), total, panel, n_lanes, best, ceiling
            )
            found = WIDTH * side + lane if lane >= 0 else found
        if is_over and found < 0:
            n_failed, is_over = n_varying, False
        is_over |= best >= ceiling
    choice.gain *= times
    return found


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


@inline
def _try_panel(
    table: Any, growth: Any, direct: Any, slot: int, n_rows: int, total: Any, panel: Any, n_lanes: int,
    best: float, ceiling: float,
) -> tuple[int, float]:  # fmt: skip
    """Make the best cut of the first lanes the node's choice, if it beats that, and return its lane or -1.

    Without penalties or constraints, one `scan` serves for all. Then `best` is the gain to beat.
    """
    rules, node, choice, left = growth.rules[0], growth.nodes[slot], growth.choices[slot], growth.lefts[slot]
    n_pairs, n_items, kinds, used = len(total) // 2, panel.n_items, panel.kinds, (1 << n_lanes) - 1
    first, shift = spacing(panel.low, panel.high, kinds, n_rows)
    sizes = where(load(_LANES, 0, WIDTH) < n_lanes, max(panel.high - first >> shift, 0) + 2, 0)
    n_buckets, sets = greatest(where(kinds & IS_SET != 0, 0, sizes)), bits_of(kinds & IS_SET != 0) & used
    is_ranked = n_items <= MOST_RANKED and n_buckets > n_items + 1 and not rules.random_cuts
    if rules.random_cuts:
        _draw_cuts(table, direct, node, panel, panel.varying & used)
        for lane in range(0, n_lanes, 4):
            has_missing = panel.missing >> lane & 15 != 0
            count_sides(
                panel.codes, panel.cells, n_items, total, lane, direct.cuts, has_missing, direct.buckets
            )
        n_buckets, sets = 3, 0
    else:
        twin, numbers = twin_for(n_items, greatest(sizes)), direct.numbers
        for start in range(0, n_items, BLOCK):
            size = min(BLOCK, n_items - start)
            number_by_range(panel.codes, start, size, first, shift, twin, numbers[0])
            if is_ranked:
                rank(numbers[0], size, kinds, numbers[1])
            count(numbers[int(is_ranked)], panel.cells, start, size, n_pairs, n_lanes, direct.buckets)
        join_twins(direct.buckets, n_pairs, greatest(sizes), twin)
        n_buckets = n_items + 1 if is_ranked else n_buckets

    winner, last, n_scanned, waiting = -1, 0, n_buckets, sets if rules.is_plain else used
    while waiting:
        lane, waiting = lowest_bit(waiting), waiting & (waiting - 1)
        is_set, listed = sets >> lane & 1, direct.listed[lane]
        size = lane_of(sizes, lane) if is_set else n_buckets
        n_filled = take_lane(direct.buckets, n_pairs, size, lane, direct.filled[0], listed)
        filled, listed[len(listed) - 1] = direct.filled[0, :n_filled], n_filled
        if is_set and n_filled > 3:
            sort_categories(node, total, filled, listed, direct.filled[1], direct.listed[WIDTH])
        if rules.is_plain:
            put_lane(filled, n_pairs, n_filled, lane, direct.buckets)
            n_scanned = max(n_scanned, n_filled)
        elif panel.varying >> lane & 1:
            direction = table.monotone[lane_of(panel.columns, lane)]
            cut = _best_cut(rules, node, total, filled, direction, choice, left, direct.filled[1, 0])
            if cut:
                winner, last = lane, cut if is_set else listed[cut]
    if rules.is_plain:
        winner, last, best = _scan_lanes(rules, direct, total, panel, n_lanes, n_scanned, best, ceiling)
        if winner >= 0:
            left[:] = 0
            for place in range(len(total)):
                left_sum = 0
                for bucket in range(last > 0, abs(last) + 1):
                    left_sum += opaque(
                        direct.buckets[place // 2, unsigned(bucket), unsigned(winner), place % 2]
                    )
                left[unsigned(place if len(direct.one_output) else direct.kept[place])] = left_sum
            take_cut(choice, best, panel.missing >> winner & 1, last < 0, left[0], total[0])
    clear(direct.buckets, n_pairs, n_scanned)
    if winner < 0:
        return -1, best

    last, choice.column, choice.threshold = abs(last), lane_of(panel.columns, winner), 0.0
    if sets >> winner & 1:
        listed = direct.listed[winner]
        choice.cut = set_of(listed[: listed[len(listed) - 1]], last, choice.missing_right)
    elif rules.random_cuts and lane_of(kinds, winner) & IS_SET:
        choice.cut = 1 if last == 2 else direct.cuts[1, winner] | choice.missing_right
    else:
        last = _before_ranking(direct.numbers, n_items, winner, last) if is_ranked else last
        choice.cut = lane_of(first + (last << shift) - 1, winner)
        if rules.random_cuts:
            choice.cut = direct.cuts[0, winner] if last == 1 else 1 << 16
        if choice.cut >= lane_of(panel.high, winner):  # Missing values against all others.
            choice.threshold = np.inf
    return winner, best


@inner
def _best_cut(
    rules: Any, node: Any, total: Any, cells: Any, direction: int, choice: Any, left: Any, scratch: Any
) -> int:
    """Few trees need it, so it is kept out of the way of the others."""
    return best_cut(rules, node, total, cells, direction, choice, left, scratch)


@inline
def _draw_cuts(table: Any, direct: Any, node: Any, panel: Any, waiting: int) -> None:
    while waiting:
        lane, waiting = lowest_bit(waiting), waiting & (waiting - 1)
        position, low, high = (
            lane_of(panel.columns, lane),
            lane_of(panel.low, lane),
            lane_of(panel.high, lane),
        )
        column = table.columns[unsigned(position)]
        bits = scramble(node.seed + column.rank) >> 32
        values = table.lowest[column.first_bin : column.first_bin + column.n_bins]
        cut, cuts = (
            draw_cut(direct.knots[unsigned(position)], values, column.is_set, low, high, bits),
            direct.cuts[:, unsigned(lane)],
        )
        cuts[0], cuts[1] = cut | column.is_set << 16, cut * column.is_set


@inline
def _scan_lanes(
    rules: Any, direct: Any, total: Any, panel: Any, n_lanes: int, n_buckets: int, best: float, ceiling: float
) -> tuple[int, int, float]:
    """The first lane with the highest gain above `best`, or -1; what `scan` found for it; and the gain."""
    for first in range(0, n_lanes, 4):
        has_missing = panel.missing >> first & 15 != 0
        gains, lasts = scan(rules, total, direct.buckets, n_buckets, first, has_missing, direct.filled)
        store(direct.gains, first, gains)
        store(direct.lasts, first, lasts)
    winner = -1
    for lane in range(n_lanes):
        gain = direct.gains[lane]
        is_better = opaque((gain > best * (1 + NEAR_TIE)) & (best < ceiling) & (panel.varying >> lane & 1))
        is_better &= gain >= 0
        winner += (lane - winner) * is_better
        best = gain if is_better else best
    return winner, direct.lasts[unsigned(max(winner, 0))], best


@inline
def _before_ranking(numbers: Any, n_items: int, lane: int, last: int) -> int:
    found = repeat(np.uint16(0), WIDTH)
    for i in range(n_items):
        is_left = load(numbers[1], opaque(WIDTH * i), WIDTH) <= last
        found = max(found, where(is_left, load(numbers[0], WIDTH * i, WIDTH), 0))
    return opaque(lane_of(found, lane))
