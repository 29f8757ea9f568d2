"""A *panel* holds a node's codes in eight columns, a row to a vector, so that all are searched at once.

Each *lane* of the vector is one column.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.binning import DENSE, SPARSE, STATISTIC
from ensemble_kit.machine.compiling import inline, inner, kernel
from ensemble_kit.machine.instructions import opaque, prefetch
from ensemble_kit.machine.memory import aligned_zeros
from ensemble_kit.machine.vectors import convert, lane_of, load, pick, repeat, store
from ensemble_kit.parallel import blocks, each
from ensemble_kit.trees.records import Table

WIDTH = 8
N_BUCKETS = 256
IS_SET, IS_STATISTIC, IS_SPARSE, HAS_MANY_BINS = 1, 2, 4, 8

_MOST_BY_ROW = 96  # In a longer row, the few columns that a node draws no longer share cache lines.
_ROWS_AHEAD = 32


class Source(NamedTuple):
    """The dense codes as panels are filled from them. Shared by all threads and never changed."""

    codes: Any  #: a row's code in a column is `codes.flat[row * row_step + starts[column]]`
    row_step: int
    starts: Any
    kinds: Any  #: (n_columns,) bits such as IS_SET


def source_of(table: Table) -> Source:
    columns, (n_dense, n_rows) = table.columns, table.codes.shape
    kinds = (
        IS_SET * columns["is_set"]
        + IS_STATISTIC * (columns["storage"] == STATISTIC)
        + IS_SPARSE * (columns["storage"] == SPARSE)
        + HAS_MANY_BINS * (columns["n_bins"] >= N_BUCKETS)
    ).astype(np.int32)
    starts = columns["start"] * (columns["storage"] == DENSE)
    if n_dense > _MOST_BY_ROW:
        return Source(table.codes.astype(np.uint16, copy=False), 1, starts * n_rows, kinds)
    by_row = aligned_zeros((n_rows, -(-n_dense // WIDTH) * WIDTH or 1), np.uint16)
    each(lambda rows: transpose(table.codes, rows.start, by_row[rows], 0), blocks(n_rows, 1 << 16))
    return Source(by_row, by_row.shape[1], starts, kinds)


@kernel
def transpose(by_column: Any, first_row: int, by_row: Any, first_column: int) -> None:
    for start in range(0, len(by_row), 128):
        some_rows = by_row[start : start + 128]
        for position in range(len(by_column)):
            codes = by_column[position, first_row + start :]
            for row in range(len(some_rows)):
                some_rows[row, unsigned(first_column + position)] = codes[row]


@inline
def gather(source: Any, columns: Any, order: Any, panel: Any) -> None:
    """Fill the lanes of dense columns."""
    codes, step, starts, last = source.codes, source.row_step, pick(source.starts, 0, columns), len(order) - 1
    for i in range(len(order)):
        ahead = order[unsigned(min(i + _ROWS_AHEAD, last))] * step
        prefetch(codes, ahead)
        prefetch(codes, ahead + step - 1)
        store(panel, WIDTH * i, pick(codes, opaque(order[i] * step), starts))


@inline
def gather_lane(codes: Any, order: Any, panel: Any, lane: int) -> None:
    for i in range(len(order)):
        panel[i, unsigned(lane)] = opaque(codes[order[i]])


@inline
def ranges(panel: Any, n_items: int) -> tuple[Any, Any, Any]:
    """Each lane's lowest and highest code other than the missing, and whether it has that."""
    high = least = load(panel, 0, WIDTH)
    below_low = high - 1  # The missing code wraps round to the top.
    for i in range(1, n_items):
        codes = load(panel, opaque(WIDTH * i), WIDTH)
        below_low, high, least = min(below_low, codes - 1), max(high, codes), min(least, codes)
    return convert(below_low, np.int32) + 1, convert(high, np.int32), least == 0


@inline
def nearest_codes(panel: Any, n_items: int, lane: int, cut: int) -> tuple[int, int]:
    """A lane's highest code up to `cut`, and its lowest above. A distance to the other side wraps round."""
    below = above = repeat(np.uint16(0xFFFF), WIDTH)
    for i in range(n_items):
        codes = load(panel, opaque(WIDTH * i), WIDTH)
        below, above = min(below, cut - codes), min(above, codes - (cut + 1))
    return cut - lane_of(below, lane), cut + 1 + lane_of(above, lane)


@inline
def n_at_most(ascending: Any, value: Any) -> int:
    found, length = 0, len(ascending)
    while length:
        half = (length + 1) // 2
        found += half & -opaque(ascending[unsigned(found + half - 1)] <= value)
        length -= half
    return found


@inner
def find_entries(rows: Any, marks: Any, first_mark: int, order: Any, found: Any) -> int:
    """List which of a sparse column's entries, by their `rows`, are in a node, and count them.

    The node's rows have `marks` from `first_mark` up, and all others have lower ones.
    """
    n_found = 0
    if len(rows) < 32 * len(order):
        for i in range(len(rows)):
            found[unsigned(n_found)] = i
            n_found += marks[rows[i]] >= first_mark
    else:
        for row in order:
            i = n_at_most(rows, row) - 1
            found[unsigned(n_found)] = i
            n_found += i >= 0 and rows[i] == row
    return n_found
