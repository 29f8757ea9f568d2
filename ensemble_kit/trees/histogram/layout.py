"""Arranges the binned rows so that a node's whole histogram takes as few additions as possible."""

import itertools
from typing import NamedTuple, Protocol

import attrs
import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.binning import DENSE, HIGH_CARDINALITY, SPARSE, STATISTIC
from ensemble_kit.jit.compiling import inner, kernel
from ensemble_kit.jit.memory import record_dtype
from ensemble_kit.jit.parallel import blocks, each
from ensemble_kit.trees.records import BinnedDataset

# A *strip* is the bytes of a row that one pass adds: their bins fit in the L1 cache, and their addresses in
# registers. A *block* of rows and strips is copied to contiguous memory, and fits in the L2 cache.
STRIP, BLOCK_STRIPS = 7, 8
_BYTES_PER_GROUP = STRIP * BLOCK_STRIPS  # As many as one block holds.
_ROWS_PER_COMBINATION = 32  # With fewer, `unbundle` costs more than the bundle saves.
_MIN_SPARSE_COLUMNS = 12  # Reading a row of a CSR matrix costs about as much as this many bytes.


class ColumnGroup(Protocol):
    """The columns of one task: ranges of `row_bytes` and of `column_slices`."""

    first_byte: int
    last_byte: int
    first_column: int
    last_column: int
    csr: int  #: the CSR matrix that stores them, or -1 if bytes do


class ColumnSlice(Protocol):
    """Where a column is in a histogram."""

    column: int
    start: int  #: the first column of a bundle has the combinations' bins here, before its own
    first_bin: int
    skips_default: int  #: whether its default bin is not built, but found by subtraction from the node's sums


GROUP, COLUMN_SLICE = record_dtype(ColumnGroup), record_dtype(ColumnSlice)


class RowLayout(NamedTuple):
    """The codes in row-major order. A column is stored in one of three ways.

    - As a byte in each row.
    - In a *bundle*: columns whose codes occur in so few combinations that one byte numbers them. The
      histogram of the combinations is built, and then added into the columns' bins.
    - In a CSR matrix, if nearly all rows have its default code: only the other rows are stored. So is a
      high-cardinality column whose codes do not fit in a byte.
    """

    column_slices: np.ndarray  #: COLUMN_SLICE, and one more that starts where the histogram ends
    groups: np.ndarray  #: GROUP
    row_bytes: np.ndarray  #: (n + 1, n_bytes): loads of eight may pass the last row
    byte_offsets: np.ndarray  #: (n_bytes + 8,) the bin of each byte's code 0
    bundle_bins: np.ndarray  #: (n_pairs, 2) a combination's bin, and a column's bin to add it to
    first_bundle_bin: np.ndarray  #: (n_bytes + 1,) where each byte's pairs start
    csr_indptr: np.ndarray  #: (n_matrices, n + 1) where each row's entries start
    csr_bins: np.ndarray  #: the bin of each entry


@attrs.define(eq=False)
class _Byte:
    """One column or a bundle. Row b of `combinations` has the columns' codes that byte b stands for."""

    columns: list[int]
    codes: np.ndarray
    combinations: np.ndarray | None = None


def make_row_layout(
    dataset: BinnedDataset, statistics: np.ndarray, n_threads: int, may_bundle: bool = True
) -> RowLayout:
    """Without bundles, the histogram's shape depends only on the columns' records, as Dask needs."""
    n_rows, columns = dataset.codes.shape[1], dataset.columns
    varies, is_sparse = columns["rank"] > 0, columns["storage"] == SPARSE
    needs_csr = is_sparse | (columns["n_bins"] > 255)
    stored = {DENSE: dataset.codes, STATISTIC: statistics, HIGH_CARDINALITY: dataset.fold_codes}
    in_bytes, storage, starts = varies & ~needs_csr, columns["storage"], columns["start"]
    singles = [
        _Byte([position], stored[storage[position]][starts[position]].astype(np.uint8, copy=False))
        for position in np.flatnonzero(in_bytes).tolist()
    ]
    found = _bundle(singles, columns, min(n_rows // _ROWS_PER_COMBINATION, 256) if may_bundle else 0)
    rare = {
        b.columns[0] for b in found if b.combinations is None and columns["is_mostly_default"][b.columns[0]]
    }
    rare = rare if len(rare) >= _MIN_SPARSE_COLUMNS or is_sparse.any() else set()
    found = [byte for byte in found if byte.columns[0] not in rare]
    sparse = np.array(sorted(rare.union(np.flatnonzero(varies & needs_csr).tolist())), dtype=np.int64)

    first_column = np.cumsum([0, *(len(byte.columns) for byte in found)])
    column_slices = np.zeros(first_column[-1] + len(sparse) + 1, dtype=COLUMN_SLICE)
    column_slices["column"][:-1] = [*itertools.chain.from_iterable(byte.columns for byte in found), *sparse]
    n_combinations = np.zeros(len(column_slices), dtype=np.int64)
    column_slices["skips_default"] = 1
    for byte, column_slice in zip(found, first_column, strict=False):
        n_combinations[column_slice] = 0 if byte.combinations is None else len(byte.combinations)
        column_slices["skips_default"][column_slice] = byte.combinations is not None
    sizes = n_combinations + columns["n_bins"][column_slices["column"]] + 1
    column_slices["start"] = np.cumsum(sizes) - sizes
    column_slices["first_bin"] = column_slices["start"] + n_combinations
    bundle_bins = [
        _bundle_bins(byte, column_slices[column_slice:], columns)
        for byte, column_slice in zip(found, first_column, strict=False)
    ]

    # A byte's cost is that of building, which is the same for all, plus that of searching its bins.
    costs = 256 + np.diff(column_slices["start"][first_column])
    n_groups = n_threads * -(-len(found) // (n_threads * _BYTES_PER_GROUP))
    groups = [(a, b, first_column[a], first_column[b], -1) for a, b in _even_spans(costs, n_groups)]
    n_entries = columns["n_non_default"][sparse]
    csr_spans = _even_spans(n_entries, int(np.clip(n_entries.sum() // (4 * n_rows), 1, 4 * n_threads)))
    groups += [
        (0, 0, first_column[-1] + a, first_column[-1] + b, number) for number, (a, b) in enumerate(csr_spans)
    ]

    layout = RowLayout(
        column_slices=column_slices,
        groups=np.array(groups, dtype=GROUP),
        row_bytes=np.zeros((n_rows + 1, len(found)), dtype=np.uint8),
        byte_offsets=np.append(column_slices["start"][first_column[:-1]], [0] * 8),
        bundle_bins=np.concatenate([np.empty((0, 2), dtype=np.int64), *bundle_bins]),
        first_bundle_bin=np.cumsum([0, *map(len, bundle_bins)]),
        csr_indptr=np.zeros((len(csr_spans), n_rows + 1), dtype=np.int64),
        csr_bins=np.empty(n_entries.sum(), dtype=np.uint32),
    )

    def fill_bytes(rows: slice) -> None:
        for first in range(0, len(found), 64):
            some = np.array([byte.codes[rows] for byte in found[first : first + 64]])
            _transpose(some, layout.row_bytes[rows], first)

    def fill_csr(number: int) -> None:
        first, last = csr_spans[number]
        some = column_slices[first_column[-1] + first : first_column[-1] + last]
        _fill_csr(dataset, some, layout.csr_indptr[number], n_entries[:first].sum(), layout.csr_bins)

    each(fill_bytes, blocks(n_rows, 1 << 14))
    each(fill_csr, range(len(csr_spans)))
    return layout


def _bundle(singles: list[_Byte], columns: np.ndarray, max_combinations: int) -> list[_Byte]:
    """Take columns from the fewest bins up, and put each in one of the last two bundles if it fits."""
    n_codes = (columns["n_bins"] + 1).tolist()
    found = [byte for byte in singles if 2 * n_codes[byte.columns[0]] > max_combinations]
    bundles: list[_Byte] = []
    for byte in sorted(set(singles) - set(found), key=lambda byte: (n_codes[byte.columns[0]], byte.columns)):
        for bundle in bundles[:-3:-1]:
            codes, pairs = np.empty_like(byte.codes), np.empty((max_combinations, 2), dtype=np.int64)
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
def _number_pairs(
    firsts: np.ndarray, seconds: np.ndarray, numbers: np.ndarray, codes: np.ndarray, pairs: np.ndarray
) -> int:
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


def _bundle_bins(byte: _Byte, column_slices: np.ndarray, columns: np.ndarray) -> np.ndarray:
    if byte.combinations is None:
        return np.empty((0, 2), dtype=np.int64)
    combination, member = np.nonzero(byte.combinations != columns["default_code"][byte.columns])
    bins = column_slices["first_bin"][member] + byte.combinations[combination, member]
    return np.column_stack([column_slices["start"][0] + combination, bins])


def _even_spans(costs: np.ndarray, n_spans: int) -> list[tuple[int, int]]:
    """Divide items into consecutive ranges of about equal cost."""
    if not len(costs):
        return []
    middles = np.cumsum(costs) - costs / 2
    edges = np.searchsorted(middles, np.arange(n_spans) * costs.sum() / n_spans)
    return list(itertools.pairwise(sorted({*edges.tolist(), len(costs)})))


@kernel
def _transpose(by_column: np.ndarray, by_row: np.ndarray, first_column: int) -> None:
    for start in range(0, len(by_row), 128):
        some_rows = by_row[start : start + 128]
        for position in range(len(by_column)):
            codes = by_column[position, start:]
            for row in range(len(some_rows)):
                some_rows[row, unsigned(first_column + position)] = codes[row]


@inner
def _add_csr_column(
    dataset: BinnedDataset,
    column_slice: ColumnSlice,
    codes: np.ndarray,
    is_placing: int,
    starts: np.ndarray,
    csr_bins: np.ndarray,
) -> None:
    column = dataset.columns[column_slice.column]
    for i in range(len(codes)):
        if codes[i] != column.default_code:
            row = np.int64(dataset.entry_rows[column.start + i]) if column.storage == SPARSE else i
            starts[row] += 1 - 2 * is_placing
            if is_placing:
                csr_bins[starts[row]] = column_slice.first_bin + codes[i]


@kernel
def _fill_csr(
    dataset: BinnedDataset,
    column_slices: np.ndarray,
    starts: np.ndarray,
    first_entry: int,
    csr_bins: np.ndarray,
) -> None:
    """A counting sort by row: one pass counts each row's entries, and one places them from its end."""
    for is_placing in range(2):
        for column_slice in column_slices[::-1]:
            column = dataset.columns[column_slice.column]
            if column.storage == HIGH_CARDINALITY:
                _add_csr_column(
                    dataset, column_slice, dataset.fold_codes[column.start], is_placing, starts, csr_bins
                )
            elif column.storage == DENSE:
                _add_csr_column(
                    dataset, column_slice, dataset.codes[column.start], is_placing, starts, csr_bins
                )
            else:
                codes = dataset.entry_codes[column.start : column.stop]
                _add_csr_column(dataset, column_slice, codes, is_placing, starts, csr_bins)
        if not is_placing:
            starts[0] += first_entry
            for row in range(1, len(starts)):
                starts[row] += starts[row - 1]
