"""Whole histograms of a node: every bin of every column, added up in one pass over its rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.binning import DENSE, STATISTIC
from ensemble_kit.machine.compiling import inner, kernel
from ensemble_kit.machine.instructions import add_pair, load_four, prefetch
from ensemble_kit.parallel import blocks, each
from ensemble_kit.trees.records import Table

_COLUMNS_PER_PASS = 48  # Their bins then fit in the second-level cache.
_ROWS_AHEAD = 16


class Layout(NamedTuple):
    """The codes by row, and where each column's bins lie in a histogram.

    Most columns are a byte in each row. A *listed* column is nearly always in one bin: only its other rows
    are stored and counted, and that bin is found by subtraction. Columns are put in *places*, bytes first,
    and the places into *groups*, which are the tasks that threads share.
    """

    columns: Any  #: (n_places,) the column in each place
    first_cell: Any  #: (n_places + 1,)
    groups: Any  #: (n_groups, 3) first place, last place + 1, and which list holds the group, or -1
    row_bytes: Any  #: (n, n_byte_places)
    list_starts: Any  #: (n_lists, n + 1) where each row's entries start
    list_cells: Any  #: the histogram cell of each entry


def lay_out(table: Table, statistics: np.ndarray, n_threads: int) -> Layout:
    n_rows, columns = table.codes.shape[1], table.columns
    is_listed = columns["is_listed"] > 0
    bytewise, listed = (np.flatnonzero((columns["rank"] > 0) & kind) for kind in (~is_listed, is_listed))
    places = np.concatenate([bytewise, listed])
    first_cell = np.concatenate([[0], np.cumsum(columns["n_bins"][places] + 1)])

    n_groups = n_threads * -(-len(bytewise) // (n_threads * _COLUMNS_PER_PASS))
    # A column costs its counting, which is the same for all, and the search of its bins.
    groups = [(*span, -1) for span in _even_spans(128 + columns["n_bins"][bytewise], n_groups)]
    n_entries = columns["n_unusual"][listed]
    n_lists = int(np.clip(n_entries.sum() // (4 * n_rows), 1, 4 * n_threads))
    spans = [(len(bytewise) + a, len(bytewise) + b) for a, b in _even_spans(n_entries, n_lists)]
    groups += [(*span, number) for number, span in enumerate(spans)]

    row_bytes = np.empty((n_rows, len(bytewise)), dtype=np.uint8)
    starts = np.zeros((len(spans), n_rows + 1), dtype=np.int64)
    cells = np.empty(n_entries.sum(), dtype=np.uint32)
    first_entry = np.concatenate([np.zeros(len(bytewise) + 1, dtype=np.int64), np.cumsum(n_entries)])
    layout = Layout(
        places, first_cell, np.array(groups, dtype=np.int64).reshape(-1, 3), row_bytes, starts, cells
    )
    each(lambda rows: _fill_bytes(table, statistics, layout, rows.start, rows.stop), blocks(n_rows, 1 << 16))
    each(
        lambda i: _fill_list(table, layout, *spans[i], starts[i], first_entry[spans[i][0]]), range(len(spans))
    )
    return layout


def _even_spans(costs: np.ndarray, n_spans: int) -> list[tuple[int, int]]:
    if not len(costs):
        return []
    middles = np.cumsum(costs) - costs / 2
    edges = np.unique(np.searchsorted(middles, np.arange(n_spans + 1) * costs.sum() / n_spans)).tolist()
    return list(zip(edges[:-1], edges[1:], strict=True))  # noqa: RUF007


@kernel
def _fill_bytes(table: Any, statistics: Any, layout: Any, start: int, stop: int) -> None:
    for first in range(start, stop, 256):
        some_rows = layout.row_bytes[first : min(first + 256, stop)]
        for place in range(some_rows.shape[1]):
            column = table.columns[layout.columns[place]]
            codes = (statistics if column.storage == STATISTIC else table.codes)[column.start, first:]
            for row in range(len(some_rows)):
                some_rows[row, place] = codes[row]


@kernel
def _fill_list(table: Any, layout: Any, first: int, last: int, starts: Any, first_entry: int) -> None:
    """A counting sort by row: one pass counts each row's entries, and one places them from its end."""
    for is_placing in range(2):
        for place in range(last - 1, first - 1, -1):
            column = table.columns[layout.columns[place]]
            is_dense = column.storage == DENSE
            codes = table.codes[column.start] if is_dense else table.entry_codes[column.start : column.stop]
            for i in range(len(codes)):
                if codes[i] != column.usual_code:
                    row = i if is_dense else np.int64(table.entry_rows[column.start + i])
                    starts[row] += 1 - 2 * is_placing
                    if is_placing:
                        layout.list_cells[starts[row]] = layout.first_cell[place] + codes[i]
        if not is_placing:
            starts[0] += first_entry
            for row in range(1, len(starts)):
                starts[row] += starts[row - 1]


@inner
def count_bytes(layout: Any, first: int, last: int, order: Any, cells: Any, histogram: Any) -> None:
    """Add the listed rows' cells into the bins of the byte columns in places `first` to `last`."""
    row_bytes, width = layout.row_bytes, layout.row_bytes.shape[1]
    n_passes = (last - first + _COLUMNS_PER_PASS - 1) // _COLUMNS_PER_PASS
    for number in range(n_passes):
        start = first + (last - first) * number // n_passes
        offsets = layout.first_cell[start : first + (last - first) * (number + 1) // n_passes]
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
