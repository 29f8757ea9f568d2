"""A node's cells, side by side as `buckets` takes them."""

from typing import Any

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inline, inner
from ensemble_kit.jit.instructions import opaque, prefetch
from ensemble_kit.jit.vectors import join, load, store
from ensemble_kit.trees.cells import are_like, round_afresh
from ensemble_kit.trees.node.panel import ROWS_AHEAD, n_to_prefetch


@inline
def _keep_lanes(rules: Any, total: Any, kept: Any) -> tuple[int, int]:
    """List an even number of lanes that are enough to judge a split, and say how many times each counts.

    Most nodes hold few of the classes. Of just two, the first says it all, and the second is no longer
    added up.
    """
    n_kept, absent = 0, 0
    for lane in range(len(total)):
        is_kept = (total[lane] != 0) | (rules.skips_classes == 0)
        kept[unsigned(n_kept)], absent = opaque(lane), absent if is_kept else lane
        n_kept += is_kept
    if n_kept <= 3 and rules.skips_classes:
        total[kept[unsigned(n_kept - 1)]] *= n_kept < 3
        return 2, 2
    kept[unsigned(n_kept)] = absent
    return n_kept + n_kept % 2, 1


@inline
def is_pure(rows: Any, growth: Any, slot: int, order: Any) -> bool:
    """Whether all rows have the same targets. Mostly, the first row's cell and the node's show that not."""
    rules, node, total, cell = (
        growth.rules[0],
        growth.nodes[slot],
        growth.totals[slot],
        growth.cells[order[0]],
    )
    if len(order) == 1:
        return True
    lane = 1
    while lane < len(rows.centre) and total[unsigned(lane)] == 0:
        lane += 1
    own, whole = float(cell[lane]) * total[0], float(total[lane]) * cell[0]  # The two means, scaled alike.
    centre = rows.centre[lane - 1] * (node.target_unit / node.weight_unit) * cell[0] * total[0]
    rounding = total[0] + float(len(order)) * cell[0] + 1e-12 * (abs(own) + abs(centre))
    if total[lane] and abs(own - whole) > rounding and not rules.is_gradient:
        return False
    first, last = 0, len(rows.centre)
    for output in range(len(rows.centre) * rules.skips_classes):  # If it has all of a row, the others are 0.
        if cell[unsigned(output + 1)] and rows.targets[output, order[0]] == rows.weights[order[0]]:
            first, last = output, output + 1
    return are_like(rows.targets[first:last], rows.weights, order[1:], order[0])


@inline
def load_cells(rows: Any, growth: Any, direct: Any, slot: int, order: Any) -> tuple[int, int]:
    """Fill `direct.cells`, `direct.total` and `direct.kept`, and return what `_keep_lanes` does."""
    rules, total, cells, kept = growth.rules[0], growth.totals[slot], growth.cells, direct.kept
    if _are_coarse(rules, total, cells, order):
        round_afresh(rows, order, growth.nodes[slot], rules, cells, total)
    n_kept, times = (2, 1) if len(direct.one_output) else _keep_lanes(rules, total, kept)
    for pair in range(n_kept // 2):
        first, second = (0, 1) if len(direct.one_output) else (kept[2 * pair], kept[2 * pair + 1])
        copies, n_ahead = direct.cells[pair], n_to_prefetch(len(order))
        for i in range(len(order)):
            if i < n_ahead:
                prefetch(cells, order[unsigned(i + ROWS_AHEAD)] * len(total))
            cell = cells[unsigned(opaque(order[i]))]
            store(copies, 2 * i, join(cell[unsigned(first)], cell[unsigned(second)]))
        store(direct.total, 2 * pair, join(total[unsigned(first)], total[unsigned(second)]))
    return n_kept // 2, times


@inline
def _are_coarse(rules: Any, total: Any, cells: Any, order: Any) -> bool:
    """Whether the rows were rounded beside an outlier, or heavy rows, that have since gone elsewhere."""
    if total[0] >> 6 < len(order) * rules.count_mask:
        return True
    for lane in range(1, len(total)):
        if abs(total[lane]) >> 24 >= len(order):
            return False
    for row in order:
        for lane in range(1, len(total)):
            if abs(cells[row, lane]) >> 24:
                return False
    return True


@inline
def perfect_gain(cells: Any, total: Any, n_rows: int) -> float:
    """Nearly the gain of a split that leaves no error. No other column need be tried after one."""
    error = 0.0
    for lane in range(1, len(total)):
        mean, own = total[lane] / total[0], cells[lane // 2]
        for i in range(n_rows):
            error += (opaque(own[i, lane % 2]) - mean * cells[0, i, 0]) ** 2 / cells[0, i, 0]
    return error * (1 - 1e-7)


@inner
def load_entry_cells(cells: Any, total: Any, places: Any, entry_cells: Any) -> None:
    """The cells of the rows in those places, then one for all the node's other rows."""
    for pair in range(len(total) // 2):
        others, own, copies = load(total, 2 * pair, 2), cells[pair], entry_cells[pair]
        for i in range(len(places)):
            store(copies, 2 * i, load(own, 2 * np.int64(places[i]), 2))
            others -= load(copies, 2 * i, 2)
        store(copies, 2 * len(places), others)
