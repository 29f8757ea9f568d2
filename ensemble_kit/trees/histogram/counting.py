"""Whole histograms of a node: every bin of every column, added up from its rows."""

from typing import Any

from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inline, inner
from ensemble_kit.jit.instructions import flatten, opaque, prefetch
from ensemble_kit.jit.vectors import add_to, lane_of, load, store

# A *strip* of bytes is counted at a time: their bins fit in the first-level cache, and their addresses in
# registers. A *block* of rows and strips is copied side by side, and stays in the second-level cache.
STRIP = 7
BLOCK_ROWS, BLOCK_STRIPS = 4096, 8
BLOCK_CODES = 8 * (BLOCK_ROWS + 8)  # A strip's. The padding keeps strips out of each other's cache sets.
_ROWS_AHEAD = 48


@inline
def count_bytes(
    layout: Any,
    first: int,
    last: int,
    order: Any,
    cells: Any,
    block_cells: Any,
    block_codes: Any,
    histogram: Any,
) -> None:
    """Add the listed rows' cells into the cells of their bytes `first` to `last`."""
    width = layout.row_bytes.shape[1]
    for start in range(first, last, STRIP * BLOCK_STRIPS):
        n_bytes, row_bytes = min(STRIP * BLOCK_STRIPS, last - start), flatten(layout.row_bytes)[start:]
        for top in range(0, len(order), BLOCK_ROWS):
            rows, starts = order[top : top + BLOCK_ROWS], layout.byte_cells[start:]
            _count_first_strip(
                row_bytes, width, n_bytes, rows, cells, block_cells, block_codes, starts, histogram
            )
            for strip in range(1, (n_bytes + STRIP - 1) // STRIP):
                done, copies = STRIP * strip, block_cells[: len(rows)]
                _count_later_strip(block_codes[strip], n_bytes - done, copies, starts[done:], histogram)


@inline
def count_row(
    codes: Any, first: int, n_bytes: int, cell: Any, starts: Any, n_lanes: int, offset: int, histogram: Any
) -> None:
    """Add a row's cell into the bins of a strip of its bytes, `offset` elements further on."""
    for byte in range(STRIP):
        add_to(
            histogram, n_lanes * lane_of(starts, byte), n_lanes * codes[unsigned(first + byte)] + offset, cell
        )
        if byte + 1 == n_bytes:
            break


@inner
def _count_first_strip(
    row_bytes: Any, width: int, n_bytes: int, rows: Any, cells: Any, block_cells: Any, block_codes: Any,
    starts: Any, histogram: Any,
) -> None:  # fmt: skip
    """Also copy the block. The counting hides the wait for its rows."""
    own_starts, last = load(starts, 0, 8), len(rows) - 1
    for i in range(len(rows)):
        ahead = rows[unsigned(min(i + _ROWS_AHEAD, last))]
        prefetch(row_bytes, ahead * width)
        prefetch(cells, 2 * ahead)
        cell, first = load(cells, 2 * rows[i], 2), opaque(rows[i] * width)
        if n_bytes > STRIP:
            prefetch(row_bytes, ahead * width + n_bytes - 1)
            store(block_cells, 2 * i, cell)
            for strip in range(1, BLOCK_STRIPS):
                store(block_codes, strip * BLOCK_CODES + 8 * i, load(row_bytes, first + STRIP * strip, 8))
                if STRIP * (strip + 1) >= n_bytes:
                    break
        count_row(row_bytes, first, n_bytes, cell, own_starts, 2, 0, histogram)


@inner
def _count_later_strip(codes: Any, n_bytes: int, cells: Any, starts: Any, histogram: Any) -> None:
    own_starts = load(starts, 0, 8)
    if n_bytes >= STRIP:  # Two loops, so that each is compiled for its case.
        for i in range(len(cells)):
            count_row(codes, 8 * i, STRIP, load(cells, 2 * i, 2), own_starts, 2, 0, histogram)
    else:
        for i in range(len(cells)):
            count_row(codes, 8 * i, n_bytes, load(cells, 2 * i, 2), own_starts, 2, 0, histogram)


@inner
def count_list(starts: Any, list_cells: Any, order: Any, cells: Any, histogram: Any) -> None:
    """Add the listed rows' cells into the bins of their entries."""
    for i in range(len(order)):
        far, near = order[unsigned(min(i + 32, len(order) - 1))], order[unsigned(min(i + 16, len(order) - 1))]
        prefetch(starts, far)
        prefetch(list_cells, starts[near])
        prefetch(cells, 2 * near)
        row = order[i]
        cell = load(cells, 2 * row, 2)
        for entry in range(starts[row], starts[unsigned(row + 1)]):
            add_to(histogram, 0, 2 * list_cells[unsigned(entry)], cell)


@inline
def spread_bundles(layout: Any, first: int, last: int, histogram: Any) -> None:
    """Add each combination of the bundles among those bytes into the bins of its columns."""
    for pair in layout.spreads[layout.first_spread[first] : layout.first_spread[last]]:
        add_to(histogram, 0, 2 * pair[1], load(histogram, 2 * pair[0], 2))
