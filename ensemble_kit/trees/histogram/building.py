"""The histogram kernels: they add each row's quantized hessian and gradient into its bin of every column."""

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inline, inner
from ensemble_kit.jit.instructions import flatten, opaque, prefetch
from ensemble_kit.jit.vectors import Vector, add_to, lane_of, load, store
from ensemble_kit.trees.histogram.layout import BLOCK_STRIPS, STRIP, RowLayout

#: A tuple with an item for each channel. Its length is part of its type, so numba compiles for each length.
Channels = tuple[int, ...]

BLOCK_ROWS = 4096
BLOCK_CODES = 8 * (BLOCK_ROWS + 8)  # For one strip. The padding avoids cache set conflicts between strips.
_ROWS_AHEAD = 48


@inline
def build_dense(
    layout: RowLayout,
    first: int,
    last: int,
    indices: np.ndarray,
    quantized: np.ndarray,
    block_quantized: np.ndarray,
    block_codes: np.ndarray,
    histogram: np.ndarray,
    channels: Channels,
) -> None:
    """Add the listed rows into the histogram, for bytes `first` to `last` of `layout.row_bytes`."""
    width = layout.row_bytes.shape[1]
    for start in range(first, last, STRIP * BLOCK_STRIPS):
        n_bytes, row_bytes = min(STRIP * BLOCK_STRIPS, last - start), flatten(layout.row_bytes)[start:]
        for top in range(0, len(indices), BLOCK_ROWS):
            rows, starts = indices[top : top + BLOCK_ROWS], layout.byte_offsets[start:]
            _build_first_strip(
                row_bytes,
                width,
                n_bytes,
                rows,
                quantized,
                block_quantized,
                block_codes,
                starts,
                histogram,
                channels,
            )
            for strip in range(1, (n_bytes + STRIP - 1) // STRIP):
                done, copies = STRIP * strip, block_quantized[: len(rows)]
                _build_later_strip(
                    block_codes[strip], n_bytes - done, copies, starts[done:], histogram, channels
                )


@inline
def add_row(
    codes: np.ndarray,
    first: int,
    n_bytes: int,
    row_sums: Vector,
    starts: Vector,
    n_channels: int,
    offset: int,
    histogram: np.ndarray,
) -> None:
    """Add one row's sums into its bins for a strip of bytes, whose bins begin at `starts` plus `offset`."""
    for byte in range(STRIP):
        add_to(
            histogram,
            n_channels * lane_of(starts, byte),
            n_channels * codes[unsigned(first + byte)] + offset,
            row_sums,
        )
        if byte + 1 == n_bytes:
            break


@inner
def _build_first_strip(
    row_bytes: np.ndarray,
    width: int,
    n_bytes: int,
    rows: np.ndarray,
    quantized: np.ndarray,
    block_quantized: np.ndarray,
    block_codes: np.ndarray,
    starts: np.ndarray,
    histogram: np.ndarray,
    channels: Channels,
) -> None:
    """Build a block's first strip, and copy its other strips to contiguous memory. The additions overlap with
    the wait for the scattered rows.
    """
    own_starts, last = load(starts, 0, 8), len(rows) - 1
    for i in range(len(rows)):
        ahead = rows[unsigned(min(i + _ROWS_AHEAD, last))]
        prefetch(row_bytes, ahead * width)
        prefetch(quantized, len(channels) * ahead)
        row_sums, first = load(quantized, len(channels) * rows[i], channels), opaque(rows[i] * width)
        if n_bytes > STRIP:
            prefetch(row_bytes, ahead * width + n_bytes - 1)
            store(block_quantized, len(channels) * i, row_sums)
            for strip in range(1, BLOCK_STRIPS):
                store(block_codes, strip * BLOCK_CODES + 8 * i, load(row_bytes, first + STRIP * strip, 8))
                if STRIP * (strip + 1) >= n_bytes:
                    break
        add_row(row_bytes, first, n_bytes, row_sums, own_starts, len(channels), 0, histogram)


@inner
def _build_later_strip(
    codes: np.ndarray,
    n_bytes: int,
    quantized: np.ndarray,
    starts: np.ndarray,
    histogram: np.ndarray,
    channels: Channels,
) -> None:
    own_starts = load(starts, 0, 8)
    if n_bytes >= STRIP:  # Two loops, so that each is compiled for its case.
        for i in range(len(quantized)):
            add_row(
                codes,
                8 * i,
                STRIP,
                load(quantized, len(channels) * i, channels),
                own_starts,
                len(channels),
                0,
                histogram,
            )
    else:
        for i in range(len(quantized)):
            add_row(
                codes,
                8 * i,
                n_bytes,
                load(quantized, len(channels) * i, channels),
                own_starts,
                len(channels),
                0,
                histogram,
            )


@inner
def build_sparse(
    starts: np.ndarray,
    csr_bins: np.ndarray,
    indices: np.ndarray,
    quantized: np.ndarray,
    histogram: np.ndarray,
    channels: Channels,
) -> None:
    """Add the listed rows into the bins of their CSR entries."""
    for i in range(len(indices)):
        far, near = (
            indices[unsigned(min(i + 32, len(indices) - 1))],
            indices[unsigned(min(i + 16, len(indices) - 1))],
        )
        prefetch(starts, far)
        prefetch(csr_bins, starts[near])
        prefetch(quantized, len(channels) * near)
        row = indices[i]
        row_sums = load(quantized, len(channels) * row, channels)
        for entry in range(starts[row], starts[unsigned(row + 1)]):
            add_to(histogram, 0, len(channels) * csr_bins[unsigned(entry)], row_sums)


@inline
def unbundle(layout: RowLayout, first: int, last: int, histogram: np.ndarray, channels: Channels) -> None:
    """For the bundles among those bytes, add each combination's sums into the bins of its columns."""
    for pair in layout.bundle_bins[layout.first_bundle_bin[first] : layout.first_bundle_bin[last]]:
        add_to(histogram, 0, len(channels) * pair[1], load(histogram, len(channels) * pair[0], channels))
