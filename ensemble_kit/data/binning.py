"""Bins: each column's values as small integer codes that keep their order. Code 0 means missing."""

from collections.abc import Callable
from typing import Protocol

import attrs
import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.encoding import N_STATISTIC_LEVELS, Encoder
from ensemble_kit.data.sparse_bins import bin_short_columns, ranges
from ensemble_kit.jit.compiling import inline, inner, kernel
from ensemble_kit.jit.instructions import bit_count, bit_length, opaque
from ensemble_kit.jit.memory import record_dtype
from ensemble_kit.jit.parallel import each
from ensemble_kit.jit.vectors import bits_of, load, repeat, store

#: Where a column's codes are: in `Binned.codes`, in `Encoder.fit`'s result, in `Binned.entry_codes`, or in
#: `Binned.fold_codes`.
DENSE, STATISTIC, SPARSE, HIGH_CARDINALITY = range(4)
MAX_NON_DEFAULT_SHARE = 0.2
_LEAST_SHARED_VALUES = 200_000  # Fewer are binned sooner on one thread.


class BinnedColumn(Protocol):
    """How one column is binned and stored."""

    feature: int
    is_set: int  #: whether it is categorical, and so is split into two sets of codes
    n_bins: int  #: codes run from 1 to `n_bins`
    first_bin: int  #: code c covers `lowest[first_bin + c - 1]` to `highest[first_bin + c - 1]`
    storage: int
    start: int  #: its row in the array that stores it or, with `stop`, the range of its sparse entries
    stop: int
    default_code: int  #: the most frequent code; in sparse storage, that of the rows with no entry
    n_non_default: int  #: how many rows have another code
    rank: int  #: from 1, among the columns that vary, so that constant ones (0) affect no seed
    is_mostly_default: int  #: whether histograms may store only its other rows: see `RowLayout`


COLUMN = record_dtype(BinnedColumn)


@attrs.frozen(eq=False)
class Binned:
    """The codes of all columns but the statistics, whose codes are their values plus 1."""

    columns: np.ndarray  #: COLUMN records
    lowest: np.ndarray  #: the lowest value in each bin, column after column
    highest: np.ndarray
    codes: np.ndarray  #: (n_dense_columns, n)
    entry_rows: np.ndarray  #: the sparse columns' row numbers and codes, in CSC order
    entry_codes: np.ndarray
    fold_codes: np.ndarray  #: (n_high_cardinality_columns, n) see `Encoder.fold_codes`


def _describe_high_cardinality(encoder: Encoder, columns: np.ndarray) -> np.ndarray:
    """Fill in those columns' records, except `rank` and `first_bin`, and return their fold codes."""
    fold_codes = encoder.fold_codes()
    for start, (position, codes) in enumerate(encoder.frequent_codes.items()):
        column = columns[position]
        column["storage"], column["start"], column["n_bins"] = (
            HIGH_CARDINALITY,
            start,
            2 * int(codes.max()) + 1,
        )
        column["default_code"], column["n_non_default"] = 0, np.count_nonzero(fold_codes[start])
    return fold_codes


def bin_columns(
    encoder: Encoder,
    statistics: np.ndarray,
    max_bins: int,
    convert: Callable[[int, np.ndarray], np.ndarray] | None = None,
) -> Binned:
    """Bin every column. `statistics` are the training rows', and show whether each varies.

    `convert(column, values)`, if given, replaces a numeric column's values first. It must keep 0 as it is.
    """
    data, n_rows, prebinned = encoder.data, len(encoder.data), encoder.data.prebinned
    dtype = np.min_scalar_type(max_bins)
    columns = np.zeros(len(encoder.features), dtype=COLUMN)
    columns["feature"], columns["is_set"] = encoder.features, encoder.is_set
    storage = columns["storage"]
    _ = data.values  # Converted once, before the threads ask for it.
    n_entries = data.n_entries[encoder.features]
    storage[n_entries < n_rows / 8] = SPARSE
    storage[encoder.is_statistic] = STATISTIC
    fold_codes = _describe_high_cardinality(encoder, columns)
    for kind in (DENSE, STATISTIC):
        columns["start"][storage == kind] = np.arange(np.sum(storage == kind))
    if prebinned is None:
        codes, most_values = np.empty((np.sum(storage == DENSE), n_rows), dtype=dtype), n_rows
    else:
        codes, most_values = prebinned.codes, max_bins + 1
        columns["start"][storage == DENSE] = encoder.features[storage == DENSE]
    n_entries = np.where(storage == SPARSE, n_entries, 0)
    columns["stop"] = np.cumsum(n_entries)
    columns["start"][storage == SPARSE] = (columns["stop"] - n_entries)[storage == SPARSE]
    entry_rows, entry_codes = (np.empty(n_entries.sum(), dtype=kind) for kind in (np.uint32, dtype))
    # Space for the most bins that each column could have. Pages that stay untouched cost no memory.
    room = np.where(storage == SPARSE, n_entries + 1, most_values).clip(max=max_bins)
    room[encoder.is_set | encoder.is_statistic] = N_STATISTIC_LEVELS
    columns["first_bin"] = np.cumsum(room) - room
    highest = np.empty(room.sum())
    lowest = highest if most_values <= max_bins else np.empty(room.sum())
    sizes = np.zeros(room.sum() + len(columns), dtype=np.uint32)  # The rows of each code, column by column.

    def bin_column(position: int) -> None:
        column = columns[position : position + 1]
        feature, is_set, _, first, storage, start, stop, *_ = column.item()
        own_sizes = sizes[first + position :]
        if storage == STATISTIC:  # It matters only whether it varies.
            low = high = np.arange(N_STATISTIC_LEVELS, dtype=float)
            own_sizes[[statistics[start].min(), statistics[start].max()] if n_rows else []] = 1
        elif prebinned is not None:
            low, high = prebinned.bins[feature]
            own_sizes[: len(high) + 1] = np.bincount(codes[start], minlength=len(high) + 1)
        else:
            rows, values = data.entries(feature) if storage == SPARSE else (None, data.column(feature))
            if is_set:
                low = high = np.arange(len(data.schema.columns[feature].categories or ()), dtype=float)
            else:
                values = convert(position, values) if convert else values
                low, high = find_bins(
                    _sorted(values, data.is_single(feature)), n_rows - len(values), max_bins
                )
            if rows is not None:
                entry_rows[start:stop] = rows
            found = codes[start] if rows is None else entry_codes[start:stop]
            _apply_and_count(high[:-1], values, np.empty(len(high) + 16), found, own_sizes)
        column["n_bins"] = len(high)
        lowest[first : first + len(low)], highest[first : first + len(high)] = low, high

    is_short = (storage == SPARSE) & ~encoder.is_set & (n_entries < max_bins) & (convert is None)
    if is_short.any():
        short, matrix = columns[is_short], data.by_column[:, encoder.features[is_short]]
        found, lengths = bin_short_columns(matrix), n_entries[is_short]
        columns["n_bins"][is_short] = found.n_bins
        bins, entries = ranges(short["first_bin"], found.n_bins), ranges(short["start"], lengths)
        lowest[bins] = highest[bins] = found.values
        entry_rows[entries], entry_codes[entries] = matrix.indices, found.codes
        np.add.at(sizes, np.repeat(short["first_bin"] + np.flatnonzero(is_short), lengths) + found.codes, 1)
    others = np.flatnonzero((storage != HIGH_CARDINALITY) & ~is_short).tolist()
    is_heavy = n_rows > 2000 and n_rows * len(others) > _LEAST_SHARED_VALUES and not data.is_sparse
    each(bin_column, others, heavy=is_heavy)
    # All workers must lay out their histograms alike, so the rows of all describe a column.
    all_sizes = data.workers.sum(sizes).astype(np.uint32, copy=False)
    _find_default_codes(columns, highest, sizes, all_sizes, n_rows)
    n_non_default = data.workers.sum(columns["n_non_default"])
    columns["rank"] = np.cumsum(n_non_default > 0) * (n_non_default > 0)
    columns["is_mostly_default"] = (n_non_default <= MAX_NON_DEFAULT_SHARE * data.workers.count(data)) | (
        storage == SPARSE
    )
    return Binned(columns, lowest, highest, codes, entry_rows, entry_codes, fold_codes)


def _sorted(values: np.ndarray, is_single: bool) -> np.ndarray:
    ordered = values.astype(np.float32 if is_single else float)  # float32 sorts twice as fast.
    ordered.sort()
    return ordered.astype(float, copy=False)


def find_bins(ordered: np.ndarray, n_zeros: int, max_bins: int) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest value of each bin, for sorted values (which are overwritten) and extra zeros."""
    sizes = np.empty(len(ordered) + 1, dtype=np.uint32)
    n_distinct = _count_runs(ordered, sizes)
    values, sizes = ordered[:n_distinct], sizes[:n_distinct]
    if n_zeros:
        zero = np.searchsorted(values, 0.0)
        if zero == n_distinct or values[zero] != 0:
            values = np.concatenate([values[:zero], [0.0], values[zero:]])
            sizes = np.concatenate([sizes[:zero], np.zeros(1, dtype=sizes.dtype), sizes[zero:]])
        sizes[zero] += n_zeros
    if len(values) <= max_bins:
        return values, values
    ends = np.zeros(max_bins + 1, dtype=np.int64)
    ends = ends[: _find_bin_ends(sizes, ends[1:]) + 1]
    return values[ends[:-1]], values[ends[1:] - 1]


@kernel
def _count_runs(ordered: np.ndarray, sizes: np.ndarray) -> int:
    """Move the distinct values to the front, and count each. NaN sorts last and is left out."""
    n_distinct, size, previous = 0, 0, np.nan
    for value in ordered:
        if value != value:
            break
        is_new = value != previous
        n_distinct += is_new
        size = size * (1 - is_new) + 1
        ordered[unsigned(n_distinct - 1)], sizes[unsigned(n_distinct - 1)] = value + 0.0, size
        previous = value
    return n_distinct


@kernel
def _find_bin_ends(sizes: np.ndarray, ends: np.ndarray) -> int:
    """Group distinct values, of `sizes` rows each, into quantile bins. Write where each bin ends, and return
    the number of bins.

    A value with more rows than an average bin gets a bin to itself, and the other values share the remaining
    bins, so ties waste no bins.
    """
    n_common, common_size = -1, 1 << 31
    while True:
        found, rows_left = 0, 0
        for i in range(len(sizes)):
            found += sizes[i] >= common_size
            rows_left += sizes[i] * (sizes[i] < common_size)
        if found == n_common or found >= len(ends):
            break
        n_common, common_size = found, -(-rows_left // (len(ends) - found))
    n_bins, held = 0, 0
    for position in range(len(sizes) - 1):
        if n_bins == len(ends) - 1:
            break
        spare = len(ends) - n_bins - n_common
        if sizes[position] >= common_size:
            n_common -= 1
        else:
            held += sizes[position]
            following = sizes[position + 1]
            if spare <= 1 or (following < common_size and (2 * held + following) * spare < 2 * rows_left):
                continue
        ends[n_bins] = position + 1
        n_bins, rows_left, held = n_bins + 1, rows_left - held, 0
    ends[n_bins] = len(sizes)
    return n_bins + 1


@inner
def count_below(edges: np.ndarray, values: np.ndarray, pivots: np.ndarray, out: np.ndarray) -> None:
    """How many sorted `edges` lie below each value. `pivots` is scratch space, 16 longer than the edges.

    It is a 16-ary search, one vector comparison a step: first among every 256th edge, say, then every 16th.
    """
    out[: len(values)] = 0
    if len(edges) <= 6:  # With so few edges, a vectorised comparison with each is faster.
        for edge in edges:
            for i in range(len(values)):
                out[i] += edge < values[i]
        return
    for shift in range((bit_length(len(edges)) - 1) // 4 * 4, -1, -4):
        n_pivots = len(edges) >> shift
        for pivot in range(n_pivots):
            pivots[pivot] = edges[unsigned((pivot + 1 << shift) - 1)]
        store(pivots, n_pivots, repeat(np.inf, 16))
        for i in range(len(values)):
            first = opaque(16 * out[i])
            out[i] = first + bit_count(bits_of(load(pivots, first, 16) < values[i]))


def apply_bins(lowest: np.ndarray, highest: np.ndarray, values: np.ndarray, codes: np.ndarray) -> None:
    """Write the codes of any values. One between two bins goes where a tree's threshold would send it."""
    if not len(highest):
        codes[:] = 0
        return
    edges, sizes = np.empty(len(highest) - 1), np.zeros(len(highest) + 1, dtype=np.uint32)
    _find_edges(lowest, highest, edges)
    _apply_and_count(edges, values, np.empty(len(highest) + 16), codes, sizes)


@kernel
def _find_edges(lowest: np.ndarray, highest: np.ndarray, edges: np.ndarray) -> None:
    for edge in range(len(edges)):
        edges[edge] = threshold_between(highest[edge], lowest[edge + 1])


@kernel
def _apply_and_count(
    edges: np.ndarray, values: np.ndarray, pivots: np.ndarray, codes: np.ndarray, sizes: np.ndarray
) -> None:
    count_below(edges, values, pivots, codes)
    for i in range(len(values)):
        codes[i] = (codes[i] + 1) * (values[i] == values[i])
    for code in codes:
        sizes[code] += 1


@kernel
def _find_default_codes(
    columns: np.ndarray, highest: np.ndarray, sizes: np.ndarray, all_sizes: np.ndarray, n_rows: int
) -> None:
    """Fill in `default_code` from the sizes over all workers, and `n_non_default` from this worker's."""
    for position in range(len(columns)):
        column = columns[position]
        if column.storage == HIGH_CARDINALITY:
            continue
        first, default, n_used, n_counted = column.first_bin + position, 0, 0, 0
        for code in range(column.n_bins + 1):
            n_used += all_sizes[first + code] > 0
            n_counted += sizes[first + code]
            default = code if all_sizes[first + code] > all_sizes[first + default] else default
        if column.storage == SPARSE:
            default = 1
            while default < column.n_bins and highest[column.first_bin + default - 1] < 0:
                default += 1
        if column.storage == STATISTIC:
            column.n_non_default = n_rows if n_used > 1 else 0
        else:
            column.default_code, column.n_non_default = default, n_counted - sizes[first + default]


@inline
def threshold_between(low: float, high: float, share: float = 0.5) -> float:
    """A threshold that parts two neighbouring values, `low <= threshold < high`, that share of the way up.

    It lies a hair higher. A new value is often exactly in the middle (2, between 1 and 3), and must not
    change sides when the column's unit changes.
    """
    threshold = low / 2 + high / 2 + (high / 2 - low / 2) * (2 * share - 1 + 2.0**-23)
    return threshold if low <= threshold < high else low
