"""Bins: each column's values as small integer codes that keep their order. Code 0 means missing."""

from typing import Any

import attrs
import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.encoding import N_GRADES, Encoder
from ensemble_kit.jit.compiling import inline, inner, kernel
from ensemble_kit.jit.instructions import bit_count, bit_length, opaque
from ensemble_kit.jit.parallel import each
from ensemble_kit.jit.vectors import bits_of, load, repeat, store

DENSE, STATISTIC, SPARSE, POOLED = range(4)
LISTED_SHARE = 0.2

COLUMN = np.dtype(
    [
        ("feature", np.int64),
        ("is_set", np.int64),
        ("n_bins", np.int64),  # Codes run from 1 to n_bins.
        ("first_bin", np.int64),  # Code c covers lowest[first_bin + c - 1] to highest[first_bin + c - 1].
        ("storage", np.int64),
        ("start", np.int64),  # The row of its dense array or, with `stop`, the span of its sparse entries.
        ("stop", np.int64),
        ("usual_code", np.int64),  # The most common code; in sparse storage, that of rows with no entry.
        ("n_unusual", np.int64),  # How many rows have another code.
        ("rank", np.int64),  # From 1, among the columns that vary, so that constant ones (0) affect no seed.
        ("is_listed", np.int64),  # Nearly all rows have the usual code: see `trees.histogram.layout.Layout`.
    ]
)


@attrs.frozen(eq=False)
class Binned:
    """The codes of all columns but the statistics, whose codes are their grades plus 1."""

    columns: np.ndarray  #: COLUMN records
    lowest: np.ndarray
    highest: np.ndarray
    codes: np.ndarray  #: (n_dense_columns, n)
    entry_rows: np.ndarray
    entry_codes: np.ndarray
    halves: np.ndarray  #: (n_pooled_columns, n) see `Encoder.halves`; each half of a code is a bin


def _describe_pooled(encoder: Encoder, columns: np.ndarray) -> np.ndarray:
    """Fill in the records of the pooled columns, but for `rank` and `first_bin`, and return their halves."""
    halves = encoder.halves()
    for start, (position, codes) in enumerate(encoder.pools.items()):
        column = columns[position]
        column["storage"], column["start"], column["n_bins"] = POOLED, start, 2 * int(codes.max()) + 1
        column["usual_code"], column["n_unusual"] = 0, np.count_nonzero(halves[start])
    return halves


def bin_columns(encoder: Encoder, grades: np.ndarray, max_bins: int, convert: Any = None) -> Binned:
    """Bin every column. `grades` are the training rows' statistics, which show whether each varies.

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
    halves = _describe_pooled(encoder, columns)
    for kind in (DENSE, STATISTIC):
        columns["start"][storage == kind] = np.arange(np.sum(storage == kind))
    if prebinned is None:
        codes, most_values = np.empty((np.sum(storage == DENSE), n_rows), dtype=dtype), n_rows
    else:
        codes, most_values = prebinned.codes, max_bins + 1
        columns["start"][storage == DENSE] = encoder.features[storage == DENSE]
    n_entries = n_entries * (storage == SPARSE)
    columns["stop"] = np.cumsum(n_entries)
    columns["start"][storage == SPARSE] = (columns["stop"] - n_entries)[storage == SPARSE]
    entry_rows, entry_codes = (np.empty(n_entries.sum(), dtype=kind) for kind in (np.uint32, dtype))
    # Room for the most bins that each column could have. Only what is used takes memory.
    room = np.where(storage == SPARSE, n_entries + 1, most_values).clip(max=max_bins)
    room[encoder.is_set | encoder.is_statistic] = N_GRADES
    columns["first_bin"] = np.cumsum(room) - room
    highest = np.empty(room.sum())
    lowest = highest if most_values <= max_bins else np.empty(room.sum())
    sizes = np.zeros(room.sum() + len(columns), dtype=np.uint32)  # The rows of each code, column by column.

    def bin_column(position: int) -> None:
        column = columns[position : position + 1]
        feature, is_set, _, first, storage, start, stop, *_ = column.item()
        own_sizes = sizes[first + position :]
        if storage == STATISTIC:  # It matters only whether it varies.
            low = high = np.arange(N_GRADES, dtype=float)
            own_sizes[[grades[start].min(), grades[start].max()] if n_rows else []] = 1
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

    each(bin_column, np.flatnonzero(storage != POOLED).tolist(), heavy=n_rows > 2000 and not data.is_sparse)
    # All workers must lay out their histograms alike, so the rows of all describe a column.
    all_sizes = data.workers.sum(sizes).astype(np.uint32, copy=False)
    _find_usual_codes(columns, highest, sizes, all_sizes, n_rows)
    n_unusual = data.workers.sum(columns["n_unusual"])
    columns["rank"] = np.cumsum(n_unusual > 0) * (n_unusual > 0)
    columns["is_listed"] = (n_unusual <= LISTED_SHARE * data.workers.count(data)) | (storage == SPARSE)
    return Binned(columns, lowest, highest, codes, entry_rows, entry_codes, halves)


def _sorted(values: np.ndarray, is_single: bool) -> np.ndarray:
    ordered = values.astype(np.float32 if is_single else float)  # Half the bytes sort in half the time.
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
    ends = ends[: _share_out(sizes, ends[1:]) + 1]
    return values[ends[:-1]], values[ends[1:] - 1]


@kernel
def _count_runs(ordered: Any, sizes: Any) -> int:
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
def _share_out(sizes: Any, ends: Any) -> int:
    """Group values into bins of about equally many rows, and return how many bins that made.

    A value too common for a fair share gets a bin to itself, and the others share out what is left, so
    ties waste no bins.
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
def count_below(edges: Any, values: Any, rungs: Any, out: Any) -> None:
    """How many sorted `edges` lie below each value. `rungs` is scratch space, 16 longer than the edges.

    It is a search that divides by 16 at each step: first among every 256th edge, say, and then every 16th.
    """
    out[: len(values)] = 0
    if len(edges) <= 6:  # Quicker to try each on many values at once.
        for edge in edges:
            for i in range(len(values)):
                out[i] += edge < values[i]
        return
    for shift in range((bit_length(len(edges)) - 1) // 4 * 4, -1, -4):
        n_rungs = len(edges) >> shift
        for rung in range(n_rungs):
            rungs[rung] = edges[unsigned((rung + 1 << shift) - 1)]
        store(rungs, n_rungs, repeat(np.inf, 16))
        for i in range(len(values)):
            first = opaque(16 * out[i])
            out[i] = first + bit_count(bits_of(load(rungs, first, 16) < values[i]))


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
    edges: np.ndarray, values: np.ndarray, rungs: np.ndarray, codes: np.ndarray, sizes: np.ndarray
) -> None:
    count_below(edges, values, rungs, codes)
    for i in range(len(values)):
        codes[i] = (codes[i] + 1) * (values[i] == values[i])
    for code in codes:
        sizes[code] += 1


@kernel
def _find_usual_codes(
    columns: np.ndarray, highest: np.ndarray, sizes: np.ndarray, all_sizes: np.ndarray, n_rows: int
) -> None:
    """Fill in `usual_code` from the sizes over all workers, and `n_unusual` from this worker's."""
    for position in range(len(columns)):
        column = columns[position]
        if column.storage == POOLED:
            continue
        first, usual, n_used, n_counted = column.first_bin + position, 0, 0, 0
        for code in range(column.n_bins + 1):
            n_used += all_sizes[first + code] > 0
            n_counted += sizes[first + code]
            usual = code if all_sizes[first + code] > all_sizes[first + usual] else usual
        if column.storage == SPARSE:
            usual = 1
            while usual < column.n_bins and highest[column.first_bin + usual - 1] < 0:
                usual += 1
        if column.storage == STATISTIC:
            column.n_unusual = n_rows if n_used > 1 else 0
        else:
            column.usual_code, column.n_unusual = usual, n_counted - sizes[first + usual]


@inline
def threshold_between(low: float, high: float, share: float = 0.5) -> float:
    """A threshold that parts two neighbouring values, `low <= threshold < high`, that share of the way up.

    It lies a hair higher. A new value is often exactly in the middle (2, between 1 and 3), and must not
    change sides when the column's unit changes.
    """
    threshold = low / 2 + high / 2 + (high / 2 - low / 2) * (2 * share - 1 + 2.0**-23)
    return threshold if low <= threshold < high else low
