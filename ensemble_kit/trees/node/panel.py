"""A *panel* holds a node's codes in eight columns, a row to a vector, so that all are searched at once.

Each *lane* of the vector is one column.
"""

from typing import Any

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inline, inner
from ensemble_kit.jit.instructions import opaque, prefetch
from ensemble_kit.jit.vectors import convert, halves, lane_of, load, pick, rearrange, repeat, store, where

WIDTH = 8
FOUR_ROWS = 4 * WIDTH
ROWS_AHEAD = 32


@inline
def n_to_prefetch(n_rows: int) -> int:
    """The rows of a small node are still in the cache from its parent."""
    return opaque(n_rows - ROWS_AHEAD if n_rows > 256 else 0)


@inline
def _gather(packed: Any, n_vectors: int, starts: Any, kinds: Any, order: Any, panel: Any) -> None:
    words, step, lanes, n_ahead = (
        packed.words,
        packed.row_step,
        convert(starts, np.int32),
        n_to_prefetch(len(order)),
    )
    for i in range(len(order)):
        if i < n_ahead:
            ahead = order[unsigned(i + ROWS_AHEAD)] * step
            prefetch(words, ahead)
            if not n_vectors:
                prefetch(words, ahead + step - 1)
        first = opaque(order[i] * step)
        own = rearrange(load(words, first, 8), lanes & 7) if n_vectors else pick(words, first, starts)
        if n_vectors == 2:
            own = where(lanes < 8, own, rearrange(load(words, first + 8, 8), lanes & 7))
        store(panel, WIDTH * i, own >> (kinds & 31) & kinds >> 16)


@inline
def gather(packed: Any, columns: Any, kinds: Any, order: Any, panel: Any) -> None:
    """Fill the lanes of dense columns."""
    starts = pick(packed.starts, 0, columns)
    if packed.n_vectors == 1:  # Three calls, so that each is compiled for its case.
        _gather(packed, 1, starts, kinds, order, panel)
    elif packed.n_vectors == 2:
        _gather(packed, 2, starts, kinds, order, panel)
    else:
        _gather(packed, 0, starts, kinds, order, panel)


@inline
def gather_lane(codes: Any, order: Any, panel: Any, lane: int) -> None:
    for i in range(len(order)):
        panel[i, unsigned(lane)] = opaque(codes[order[i]])


@inline
def pad(panel: Any, n_items: int) -> None:
    """Repeat the last item, so that loops can take four at a time."""
    store(panel, WIDTH * n_items, repeat(load(panel, WIDTH * (n_items - 1), WIDTH), 4))


@inline
def _least_of_four(rows: Any) -> Any:
    first, second = halves(rows)
    first, second = halves(min(first, second))
    return convert(min(first, second), np.int32)


@inline
def ranges(panel: Any, n_items: int) -> tuple[Any, Any, Any]:
    """Each lane's lowest and highest code other than the missing, and whether it has that."""
    high = least = load(panel, 0, FOUR_ROWS)
    below_low = high - 1  # The missing code wraps round to the top.
    for i in range(4, n_items, 4):
        codes = load(panel, opaque(WIDTH * i), FOUR_ROWS)
        below_low, high, least = min(below_low, codes - 1), max(high, codes), min(least, codes)
    return _least_of_four(below_low) + 1, 0xFFFF - _least_of_four(0xFFFF - high), _least_of_four(least) == 0


@inline
def nearest_codes(panel: Any, n_items: int, lane: int, cut: int) -> tuple[int, int]:
    """A lane's highest code up to `cut`, and its lowest above. A distance to the other side wraps round."""
    below = above = repeat(np.uint16(0xFFFF), FOUR_ROWS)
    for i in range(0, n_items, 4):
        codes = load(panel, opaque(WIDTH * i), FOUR_ROWS)
        below, above = min(below, cut - codes), min(above, codes - (cut + 1))
    return cut - lane_of(_least_of_four(below), lane), cut + 1 + lane_of(_least_of_four(above), lane)


@inline
def n_at_most(ascending: Any, value: Any) -> int:
    found, length = 0, len(ascending)
    while length:
        half = (length + 1) // 2
        found += half & -opaque(ascending[unsigned(found + half - 1)] <= value)
        length -= half
    return found


@inner
def find_entries(rows: Any, is_inside: Any, order: Any, found: Any) -> int:
    """List which of a sparse column's entries, by their `rows`, are in a node, and count them."""
    n_found = 0
    if len(rows) < 32 * len(order):
        for i in range(len(rows)):
            found[unsigned(n_found)] = i
            n_found += is_inside[rows[i]]
    else:
        for row in order:
            i = n_at_most(rows, row) - 1
            found[unsigned(n_found)] = i
            n_found += i >= 0 and rows[i] == row
    return n_found
