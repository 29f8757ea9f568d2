"""A *batch* holds a node's codes in eight columns, one SIMD vector for each row, so that all eight are
searched at once. Each *lane* of the vector is one column.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inline, inner
from ensemble_kit.jit.instructions import opaque, prefetch
from ensemble_kit.jit.vectors import (
    Vector,
    convert,
    halves,
    lane_of,
    load,
    pick,
    rearrange,
    repeat,
    store,
    where,
)
from ensemble_kit.trees.high_cardinality import CategoryBuffers
from ensemble_kit.trees.node.packing import PackedCodes
from ensemble_kit.trees.partition import n_at_most

BATCH_WIDTH = 8
FOUR_ROWS = 4 * BATCH_WIDTH
ROWS_AHEAD = 32


class NodeBuffers(NamedTuple):
    """Scratch space for the split search of one node."""

    #: (1,) for one output, and else (). The type differs, so numba compiles a kernel for each case.
    one_output: tuple[int, ...]
    has_labels: tuple[int, ...]  #: likewise, for rows that are a weight and a label: see `labels`
    labels: np.ndarray  #: (n,) those labels
    knots: np.ndarray  #: see `random_cuts`; empty in other trees
    kept: np.ndarray  #: (n_channels + 1,) the channels that this node uses: see `select_channels`
    kept_at: np.ndarray  #: (n_channels,) the position of each in `kept`
    total: np.ndarray  #: (n_channels,) its sums in those
    quantized: np.ndarray  #: (n_pairs, n, 2) its rows' values in those, in the order of the rows
    queue: np.ndarray  #: (2, n_columns + 8) the sampled columns, and how many features were drawn before each
    batches: np.ndarray  #: (2, n, 8) one holds the best column so far, and the other is filled next
    bucket_ids: np.ndarray  #: (2, BLOCK, 8) the items' buckets, before and after ranking
    cuts: np.ndarray  #: (2, 8) in an extra tree: see `accumulate_sides`
    buckets: np.ndarray  #: see `buckets`
    filled: np.ndarray  #: (2, N_BUCKETS, n_channels) one lane's non-empty buckets, and scratch space
    listed: np.ndarray  #: (9, N_BUCKETS) their numbers for each lane, and scratch space
    category_histogram: np.ndarray  #: (n_bins + 1, n_channels) for a high-cardinality column; 0 between uses
    category_scratch: CategoryBuffers
    # These are empty unless some column is sparse.
    is_inside: np.ndarray  #: (n,) whether each row is in the node
    places: np.ndarray  #: (n,) and its position there
    entries: np.ndarray  #: (n + 1,) which of a column's entries are in the node, and then their rows' places
    entry_quantized: np.ndarray  #: (n_pairs, n + 1, 2)


class ColumnBatch(NamedTuple):
    """A filled batch. Its vectors have a lane for each column."""

    codes: np.ndarray
    quantized: np.ndarray
    n_items: int
    n_lanes: int
    columns: Vector
    flags: Vector
    low: Vector
    high: Vector
    missing: int  #: a bit for each lane that has missing values
    varying: int  #: and for each that is not constant


@inline
def items_are_labels(buffers: NodeBuffers, total: np.ndarray) -> bool:
    """Whether `buffers.quantized` holds weights and labels, in a node with these sums."""
    return len(buffers.has_labels) > 0 and len(total) > 2


@inline
def n_to_prefetch(n_rows: int) -> int:
    """How many of a node's rows to prefetch for. Those of a small node are still cached from its parent."""
    return opaque(n_rows - ROWS_AHEAD if n_rows > 256 else 0)


@inline
def _gather(
    packed: PackedCodes, n_vectors: int, starts: Vector, flags: Vector, indices: np.ndarray, batch: np.ndarray
) -> None:
    words, step, lanes, n_ahead = (
        packed.words,
        packed.row_step,
        convert(starts, np.int32),
        n_to_prefetch(len(indices)),
    )
    for i in range(len(indices)):
        if i < n_ahead:
            ahead = indices[unsigned(i + ROWS_AHEAD)] * step
            prefetch(words, ahead)
            if not n_vectors:
                prefetch(words, ahead + step - 1)
        first = opaque(indices[i] * step)
        own = rearrange(load(words, first, 8), lanes & 7) if n_vectors else pick(words, first, starts)
        if n_vectors == 2:
            own = where(lanes < 8, own, rearrange(load(words, first + 8, 8), lanes & 7))
        store(batch, BATCH_WIDTH * i, own >> (flags & 31) & flags >> 16)


@inline
def gather(
    packed: PackedCodes, columns: Vector, flags: Vector, indices: np.ndarray, batch: np.ndarray
) -> None:
    """Fill the lanes of dense columns."""
    starts = pick(packed.starts, 0, columns)
    if packed.n_vectors == 1:  # Three calls, so that each is compiled for its case.
        _gather(packed, 1, starts, flags, indices, batch)
    elif packed.n_vectors == 2:
        _gather(packed, 2, starts, flags, indices, batch)
    else:
        _gather(packed, 0, starts, flags, indices, batch)


@inline
def gather_lane(codes: np.ndarray, indices: np.ndarray, batch: np.ndarray, lane: int) -> None:
    """Fill one lane from a column's own array of codes."""
    for i in range(len(indices)):
        batch[i, unsigned(lane)] = opaque(codes[indices[i]])


@inline
def pad(batch: np.ndarray, n_items: int) -> None:
    """Repeat the last item, so that loops can take four at a time."""
    store(batch, BATCH_WIDTH * n_items, repeat(load(batch, BATCH_WIDTH * (n_items - 1), BATCH_WIDTH), 4))


@inline
def _least_of_four(rows: Vector) -> Vector:
    first, second = halves(rows)
    first, second = halves(min(first, second))
    return convert(min(first, second), np.int32)


@inline
def ranges(batch: np.ndarray, n_items: int) -> tuple[Vector, Vector, Vector]:
    """Each lane's lowest and highest code other than the missing one, and whether it has missing values."""
    high = least = load(batch, 0, FOUR_ROWS)
    below_low = high - 1  # The missing code wraps round to the top.
    for i in range(4, n_items, 4):
        codes = load(batch, opaque(BATCH_WIDTH * i), FOUR_ROWS)
        below_low, high, least = min(below_low, codes - 1), max(high, codes), min(least, codes)
    return _least_of_four(below_low) + 1, 0xFFFF - _least_of_four(0xFFFF - high), _least_of_four(least) == 0


@inline
def nearest_codes(batch: np.ndarray, n_items: int, lane: int, cut: int) -> tuple[int, int]:
    """A lane's highest code up to `cut`, and its lowest above it. Distances are unsigned, so those of the
    codes on the other side wrap round and are never the least.
    """
    below = above = repeat(np.uint16(0xFFFF), FOUR_ROWS)
    for i in range(0, n_items, 4):
        codes = load(batch, opaque(BATCH_WIDTH * i), FOUR_ROWS)
        below, above = min(below, cut - codes), min(above, codes - (cut + 1))
    return cut - lane_of(_least_of_four(below), lane), cut + 1 + lane_of(_least_of_four(above), lane)


@inner
def find_entries(rows: np.ndarray, is_inside: np.ndarray, indices: np.ndarray, found: np.ndarray) -> int:
    """List which of a sparse column's entries, by their `rows`, are in a node, and count them."""
    n_found = 0
    if len(rows) < 32 * len(indices):
        for i in range(len(rows)):
            found[unsigned(n_found)] = i
            n_found += is_inside[rows[i]]
    else:
        for row in indices:
            i = n_at_most(rows, row) - 1
            found[unsigned(n_found)] = i
            n_found += i >= 0 and rows[i] == row
    return n_found
