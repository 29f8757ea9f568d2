"""Whole histograms of a node: every bin of every column, added up in one pass over its rows."""

from typing import Any

from numpy import uint64 as unsigned

from ensemble_kit.machine.compiling import inline, inner
from ensemble_kit.machine.instructions import add_pair, load_four, prefetch
from ensemble_kit.trees.layout import COLUMNS_PER_PASS

_ROWS_AHEAD = 16


@inner
def count_bytes(layout: Any, first: int, last: int, order: Any, cells: Any, histogram: Any) -> None:
    """Add the listed rows' cells into the cells of their bytes `first` to `last`."""
    row_bytes, width = layout.row_bytes, layout.row_bytes.shape[1]
    n_passes = (last - first + COLUMNS_PER_PASS - 1) // COLUMNS_PER_PASS
    for number in range(n_passes):
        start = first + (last - first) * number // n_passes
        offsets = layout.byte_cells[start : first + (last - first) * (number + 1) // n_passes]
        n_fours = len(offsets) // 4
        for i in range(len(order)):
            ahead = order[unsigned(min(i + _ROWS_AHEAD, len(order) - 1))]
            prefetch(row_bytes, ahead * width + start)
            prefetch(row_bytes, ahead * width + start + len(offsets) - 1)
            prefetch(cells, 2 * ahead)
            row = order[i]
            weight, target = cells[row, 0], cells[row, 1]
            for four in range(n_fours):
                codes = load_four(row_bytes, row * width + start + 4 * four)
                for step in range(4):
                    cell = offsets[unsigned(4 * four + step)] + (codes >> 8 * step & 255)
                    add_pair(histogram, 2 * cell, weight, target)
            for step in range(3):
                place = unsigned(4 * n_fours + step)
                if place < len(offsets):
                    add_pair(
                        histogram,
                        2 * (offsets[place] + row_bytes[row, unsigned(start) + place]),
                        weight,
                        target,
                    )


@inner
def count_list(starts: Any, list_cells: Any, order: Any, cells: Any, histogram: Any) -> None:
    """Add the listed rows' cells into the bins of their entries."""
    for i in range(len(order)):
        far, near = (
            order[unsigned(min(i + 2 * _ROWS_AHEAD, len(order) - 1))],
            order[unsigned(min(i + _ROWS_AHEAD, len(order) - 1))],
        )
        prefetch(starts, far)
        prefetch(list_cells, starts[near])
        prefetch(cells, 2 * near)
        row = order[i]
        weight, target = cells[row, 0], cells[row, 1]
        for entry in range(starts[row], starts[unsigned(row + 1)]):
            add_pair(histogram, 2 * list_cells[unsigned(entry)], weight, target)


@inline
def spread_bundles(layout: Any, first: int, last: int, histogram: Any) -> None:
    """Add each combination of the bundles among those bytes into the bins of its columns."""
    for pair in layout.spreads[layout.first_spread[first] : layout.first_spread[last]]:
        sums = histogram[unsigned(pair[0])]
        add_pair(histogram, 2 * pair[1], sums[0], sums[1])
