"""Arranges the binned rows so that a node's whole histogram takes as few additions as possible."""

import itertools
from typing import Any, NamedTuple

import attrs
import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.binning import DENSE, POOLED, SPARSE
from ensemble_kit.jit.compiling import inner, kernel
from ensemble_kit.jit.parallel import blocks, each
from ensemble_kit.trees.histogram.counting import BLOCK_STRIPS, STRIP
from ensemble_kit.trees.records import Table

_BYTES_PER_GROUP = STRIP * BLOCK_STRIPS  # As many as are counted in one block.
_ROWS_PER_COMBINATION = 32  # With fewer, spreading a bundle's sums over its columns costs more than it saves.
_LEAST_LISTED = 12  # A list costs each row as much as about this many bytes do.

#: A task that threads share: its bytes and places, and the list that holds it or -1.
GROUP = np.dtype([(name, "i8") for name in ("first_byte", "last_byte", "first_place", "last_place", "list")])

#: A column in a histogram. If it `skips_usual`, that bin is not counted but found by subtraction. The
#: first column of a bundle has the bundle's own cells just before its bins.
PLACE = np.dtype([(name, "i8") for name in ("column", "start", "first_bin", "skips_usual")])


class Layout(NamedTuple):
    """The codes by row. A column is stored in one of three ways.

    - As a byte in each row.
    - In a *bundle*: columns whose codes occur in so few combinations that one byte names each. The
      combinations are counted, and their sums then spread over the columns' bins.
    - In a *list*, if it is nearly always in one bin: only its other rows are stored. A pooled column,
      whose bins a byte cannot number, is always in a list.
    """

    places: Any  #: PLACE, and one more that starts where the histogram ends
    groups: Any  #: GROUP
    row_bytes: Any  #: (n + 1, n_bytes): loads of eight may pass the last row
    byte_cells: Any  #: (n_bytes + 8,) the cell of each byte's code 0
    spreads: Any  #: (n_pairs, 2) a combination's cell, and a bin's cell to add it to
    first_spread: Any  #: (n_bytes + 1,)
    list_starts: Any  #: (n_lists, n + 1) where each row's entries start
    list_cells: Any  #: the cell of each entry


@attrs.define(eq=False)
class _Byte:
    """One column or a bundle. Row b of `combinations` has the columns' codes that byte b stands for."""

    columns: list[int]
    codes: np.ndarray
    combinations: np.ndarray | None = None


def lay_out(table: Table, statistics: np.ndarray, n_threads: int, may_bundle: bool = True) -> Layout:
    """Without bundles, the cells depend only on the columns' records, and so agree between machines."""
    n_rows, columns = table.codes.shape[1], table.columns
    varies, is_sparse = columns["rank"] > 0, columns["storage"] == SPARSE
    needs_list = is_sparse | (columns["storage"] == POOLED)
    singles = [
        _Byte(
            [position],
            (table.codes if columns["storage"][position] == DENSE else statistics)[
                columns["start"][position]
            ],
        )
        for position in np.flatnonzero(varies & ~needs_list).tolist()
    ]
    found = _bundle(singles, columns, min(n_rows // _ROWS_PER_COMBINATION, 256) * may_bundle)
    rare = {b.columns[0] for b in found if b.combinations is None and columns["is_listed"][b.columns[0]]}
    rare = rare if len(rare) >= _LEAST_LISTED or is_sparse.any() else set()
    found = [byte for byte in found if byte.columns[0] not in rare]
    listed = np.array(sorted(rare.union(np.flatnonzero(varies & needs_list).tolist())), dtype=np.int64)

    first_place = np.cumsum([0, *(len(byte.columns) for byte in found)])
    places = np.zeros(first_place[-1] + len(listed) + 1, dtype=PLACE)
    places["column"][:-1] = [*itertools.chain.from_iterable(byte.columns for byte in found), *listed]
    own_cells = np.zeros(len(places), dtype=np.int64)
    places["skips_usual"] = 1
    for byte, place in zip(found, first_place, strict=False):
        own_cells[place] = 0 if byte.combinations is None else len(byte.combinations)
        places["skips_usual"][place] = byte.combinations is not None
    sizes = own_cells + columns["n_bins"][places["column"]] + 1
    places["start"] = np.cumsum(sizes) - sizes
    places["first_bin"] = places["start"] + own_cells
    spreads = [
        _spreads(byte, places[place:], columns) for byte, place in zip(found, first_place, strict=False)
    ]

    # A byte costs its counting, which is the same for all, and the search of its bins.
    costs = 256 + np.diff(places["start"][first_place])
    n_groups = n_threads * -(-len(found) // (n_threads * _BYTES_PER_GROUP))
    groups = [(a, b, first_place[a], first_place[b], -1) for a, b in _even_spans(costs, n_groups)]
    n_entries = columns["n_unusual"][listed]
    lists = _even_spans(n_entries, int(np.clip(n_entries.sum() // (4 * n_rows), 1, 4 * n_threads)))
    groups += [
        (0, 0, first_place[-1] + a, first_place[-1] + b, number) for number, (a, b) in enumerate(lists)
    ]

    layout = Layout(
        places=places,
        groups=np.array(groups, dtype=GROUP),
        row_bytes=np.zeros((n_rows + 1, len(found)), dtype=np.uint8),
        byte_cells=np.append(places["start"][first_place[:-1]], [0] * 8),
        spreads=np.concatenate([np.empty((0, 2), dtype=np.int64), *spreads]),
        first_spread=np.cumsum([0, *map(len, spreads)]),
        list_starts=np.zeros((len(lists), n_rows + 1), dtype=np.int64),
        list_cells=np.empty(n_entries.sum(), dtype=np.uint32),
    )

    def fill_bytes(rows: slice) -> None:
        for first in range(0, len(found), 64):
            some = np.array([byte.codes[rows] for byte in found[first : first + 64]])
            _transpose(some, layout.row_bytes[rows], first)

    def fill_list(number: int) -> None:
        first, last = lists[number]
        some = places[first_place[-1] + first : first_place[-1] + last]
        _fill_list(table, some, layout.list_starts[number], n_entries[:first].sum(), layout.list_cells)

    each(fill_bytes, blocks(n_rows, 1 << 14))
    each(fill_list, range(len(lists)))
    return layout


def _bundle(singles: list[_Byte], columns: np.ndarray, most: int) -> list[_Byte]:
    """Take columns from the fewest bins up, and put each in one of the last two bundles if it fits."""
    n_codes = (columns["n_bins"] + 1).tolist()
    found = [byte for byte in singles if 2 * n_codes[byte.columns[0]] > most]
    bundles: list[_Byte] = []
    for byte in sorted(set(singles) - set(found), key=lambda byte: (n_codes[byte.columns[0]], byte.columns)):
        for bundle in bundles[:-3:-1]:
            codes, pairs = np.empty_like(byte.codes), np.empty((most, 2), dtype=np.int64)
            numbers = np.full((256, n_codes[byte.columns[0]]), -1, dtype=np.int16)
            if n_pairs := _number_pairs(bundle.codes, byte.codes, numbers, codes, pairs):
                before = np.arange(256)[:, None] if bundle.combinations is None else bundle.combinations
                bundle.combinations = np.column_stack([before[pairs[:n_pairs, 0]], pairs[:n_pairs, 1]])
                bundle.columns, bundle.codes = bundle.columns + byte.columns, codes
                break
        else:
            bundles.append(byte)
    return bundles + found


@kernel
def _number_pairs(firsts: Any, seconds: Any, numbers: Any, codes: Any, pairs: Any) -> int:
    """Number the distinct pairs of codes, and count them; or return 0 if `pairs` cannot hold them."""
    n_pairs = 0
    for row in range(len(codes)):
        first, second = firsts[row], seconds[row]
        if numbers[first, second] < 0:
            if n_pairs == len(pairs):
                return 0
            numbers[first, second], pairs[n_pairs, 0], pairs[n_pairs, 1] = n_pairs, first, second
            n_pairs += 1
        codes[row] = numbers[first, second]
    return n_pairs


def _spreads(byte: _Byte, places: np.ndarray, columns: np.ndarray) -> np.ndarray:
    if byte.combinations is None:
        return np.empty((0, 2), dtype=np.int64)
    combination, member = np.nonzero(byte.combinations != columns["usual_code"][byte.columns])
    bins = places["first_bin"][member] + byte.combinations[combination, member]
    return np.column_stack([places["start"][0] + combination, bins])


def _even_spans(costs: np.ndarray, n_spans: int) -> list[tuple[int, int]]:
    if not len(costs):
        return []
    middles = np.cumsum(costs) - costs / 2
    edges = np.searchsorted(middles, np.arange(n_spans) * costs.sum() / n_spans)
    return list(itertools.pairwise(sorted({*edges.tolist(), len(costs)})))


@kernel
def _transpose(by_column: Any, by_row: Any, first_column: int) -> None:
    for start in range(0, len(by_row), 128):
        some_rows = by_row[start : start + 128]
        for position in range(len(by_column)):
            codes = by_column[position, start:]
            for row in range(len(some_rows)):
                some_rows[row, unsigned(first_column + position)] = codes[row]


@inner
def _list_codes(table: Any, place: Any, codes: Any, is_placing: int, starts: Any, list_cells: Any) -> None:
    column = table.columns[place.column]
    for i in range(len(codes)):
        if codes[i] != column.usual_code:
            row = np.int64(table.entry_rows[column.start + i]) if column.storage == SPARSE else i
            starts[row] += 1 - 2 * is_placing
            if is_placing:
                list_cells[starts[row]] = place.first_bin + codes[i]


@kernel
def _fill_list(table: Any, places: Any, starts: Any, first_entry: int, list_cells: Any) -> None:
    """A counting sort by row: one pass counts each row's entries, and one places them from its end."""
    for is_placing in range(2):
        for place in places[::-1]:
            column = table.columns[place.column]
            if column.storage == POOLED:
                _list_codes(table, place, table.halves[column.start], is_placing, starts, list_cells)
            elif column.storage == DENSE:
                _list_codes(table, place, table.codes[column.start], is_placing, starts, list_cells)
            else:
                codes = table.entry_codes[column.start : column.stop]
                _list_codes(table, place, codes, is_placing, starts, list_cells)
        if not is_placing:
            starts[0] += first_entry
            for row in range(1, len(starts)):
                starts[row] += starts[row - 1]
