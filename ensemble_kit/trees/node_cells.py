"""A node's cells, side by side as `buckets` takes them."""

from typing import Any

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.machine.compiling import inline, inner
from ensemble_kit.machine.instructions import opaque, prefetch
from ensemble_kit.machine.vectors import join, load, store
from ensemble_kit.trees.cells import round_afresh

_ROWS_AHEAD = 32


@inline
def _keep_lanes(rules: Any, total: Any, kept: Any) -> tuple[int, int]:
    """List an even number of lanes that are enough to judge a split, and say how many times each counts.

    Most nodes hold few of the classes. Of just two, the first says it all.
    """
    n_kept, absent = 0, 0
    for lane in range(len(total)):
        is_kept = (total[lane] != 0) | (rules.skips_classes == 0)
        kept[unsigned(n_kept)], absent = opaque(lane), absent if is_kept else lane
        n_kept += is_kept
    if n_kept <= 3 and rules.skips_classes:
        return 2, 2
    kept[unsigned(n_kept)] = absent
    return n_kept + n_kept % 2, 1


@inline
def load_cells(rows: Any, growth: Any, direct: Any, slot: int, order: Any) -> tuple[int, int]:
    """Fill `direct.cells`, `direct.total` and `direct.kept`, and return what `_keep_lanes` does."""
    rules, total, cells, last = growth.rules[0], growth.totals[slot], growth.cells, len(order) - 1
    for attempt in range(2):
        n_kept, times = (2, 1) if len(direct.one_output) else _keep_lanes(rules, total, direct.kept)
        size = 0
        for pair in range(n_kept // 2):
            first, second = (
                (0, 1) if len(direct.one_output) else (direct.kept[2 * pair], direct.kept[2 * pair + 1])
            )
            copies = direct.cells[pair]
            for i in range(len(order)):
                prefetch(cells, order[unsigned(min(i + _ROWS_AHEAD, last))] * len(total))
                cell = cells[unsigned(opaque(order[i]))]
                store(copies, 2 * i, join(cell[unsigned(first)], cell[unsigned(second)]))
                size |= abs(cell[unsigned(second)]) | abs(cell[unsigned(first)]) * (pair > 0)
            store(direct.total, 2 * pair, join(total[unsigned(first)], total[unsigned(second)]))
        # Else they were rounded too coarsely, beside an outlier or heavy rows that have gone elsewhere.
        if attempt or (size >> 24 and total[0] >> 6 >= len(order) * rules.count_mask):
            break
        round_afresh(rows, order, growth.nodes[slot], rules, cells, total)
    return n_kept // 2, times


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
