"""Grows a tree by searching one node at a time, from its own rows. It suits deep trees and drawn features."""

from typing import Any

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.binning import POOLED, SPARSE, threshold_between
from ensemble_kit.jit.compiling import inline, inner, kernel
from ensemble_kit.jit.instructions import assume, flatten, opaque
from ensemble_kit.trees.cells import fill_cells, magnitudes, value_leaf
from ensemble_kit.trees.growth import (
    add_leaf,
    add_split,
    can_split,
    has_room_for_a_set,
    list_leaves,
    plant,
    pop,
    push,
    scramble,
    share_span,
)
from ensemble_kit.trees.node.cells import is_pure
from ensemble_kit.trees.node.panel import WIDTH, nearest_codes, pad
from ensemble_kit.trees.node.panel_search import load_entries, search
from ensemble_kit.trees.partition import partition, partition_pooled

_WORK_PER_CALL = 1 << 26  # Codes searched before Python gets a turn, and with it Ctrl-C.


@kernel
def grow_directly(table: Any, packed: Any, rows: Any, growth: Any, direct: Any, resume: bool) -> bool:
    """Work on a tree for a while, and say whether it is finished."""
    if len(direct.one_output):
        assume((growth.cells.shape[1] == 2) & (growth.totals.shape[1] == 2) & (growth.lefts.shape[1] == 2))
        assume((direct.filled.shape[2] == 2) & (len(direct.total) == 2))
        assume((len(rows.targets) == 1) & (growth.leaf_values.shape[1] == 1))
    assume((growth.spans.shape[1] == 1) & (growth.spans.shape[2] == 4) & (direct.numbers.shape[2] == WIDTH))
    assume((direct.buckets.shape[2] == WIDTH) & (direct.buckets.shape[3] == 2) & (direct.cells.shape[2] == 2))
    progress, work, slot, waiting = growth.progress[0], 0, -1, -1
    if not resume:
        order = growth.order[: _list_drawn_rows(rows.counts, growth.order)]
        weight, target = magnitudes(rows, order)
        plant(growth, weight, target)
        fill_cells(rows, order, growth.nodes[0], growth.rules[0], growth.cells, growth.totals[0])
        growth.spans[0, 0, 0], growth.spans[0, 0, 1], slot = 0, len(order), 0
    while True:
        if slot < 0:
            if progress.n_open == 0:
                _find_thresholds(table, growth)
                list_leaves(growth)
                return True
            if work * growth.rules[0].max_features > _WORK_PER_CALL or not has_room_for_a_set(growth):
                return False
            slot = pop(growth)
            if can_split(growth, slot):
                waiting = add_split(table, growth, slot)
                share_span(growth, slot, waiting, 0, growth.lefts[slot, 0] & growth.rules[0].count_mask)
        order = growth.order[growth.spans[slot, 0, 0] : growth.spans[slot, 0, 1]]
        pure, found, work = is_pure(rows, growth, slot, order), -1, work + len(order) + 16
        if not pure and can_split(growth, slot):
            _mark(direct, order, 1)
            found = search(table, packed, rows, growth, direct, slot, order)
            if found >= 0:
                _divide(table, growth, direct, slot, order, found)
            _mark(direct, order, 0)
        if found >= 0:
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
def _mark(direct: Any, order: Any, is_inside: int) -> None:
    for i in range(len(order) * (len(direct.places) > 0)):
        direct.is_inside[order[i]] = is_inside
        if is_inside:
            direct.places[order[i]] = i


@inline
def _divide(table: Any, growth: Any, direct: Any, slot: int, order: Any, found: int) -> None:
    """Share out a node's rows by its choice, while their codes are still in a panel.

    A finite threshold is left as the two codes that it lies between, for `_find_thresholds`.
    """
    choice = growth.choices[slot]
    column = table.columns[unsigned(choice.column)]
    if column.storage == POOLED:
        partition_pooled(table.halves[column.start], growth.choice_sets[slot], order, growth.spare_order)
        return
    panel, lane = direct.panels[found >> 3], found & 7
    if column.storage == SPARSE:
        entry_codes = direct.panels[found >> 3 ^ 1]
        n_entries = load_entries(table, direct, choice.column, order, entry_codes)
        panel[: len(order), 0] = column.usual_code
        for i in range(n_entries):
            panel[direct.entries[i], 0] = entry_codes[i, 0]
        pad(panel, len(order))
    partition(flatten(panel)[lane:], WIDTH, column.is_set, choice, order, growth.spare_order)
    if not column.is_set and choice.threshold == 0:
        below, above = choice.cut, choice.cut + 1
        if not growth.rules[0].random_cuts:
            below, above = nearest_codes(panel, len(order), lane, choice.cut)
        choice.threshold = below << 16 | above


@inner
def _find_thresholds(table: Any, growth: Any) -> None:
    """Midway between the nearest values on either side or, in an extra tree, anywhere in the gap that was
    drawn. The values are seldom in the cache, and in a loop of their own many are fetched at once."""
    progress = growth.progress[0]
    for split in growth.splits[: progress.n_splits]:
        column = table.columns[unsigned(split.column)]
        if not column.is_set and split.threshold < np.inf:
            codes, first = int(split.threshold), column.first_bin - 1
            low, high = (
                table.highest[unsigned(first + (codes >> 16))],
                table.lowest[unsigned(first + codes % 65536)],
            )
            share = scramble(progress.seed + (codes << 30)) / 2.0**63 if growth.rules[0].random_cuts else 0.5
            split.threshold = threshold_between(low, high, share)
