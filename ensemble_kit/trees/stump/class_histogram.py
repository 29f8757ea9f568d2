"""The weight of each class in each bin of a `RowLayout`, as integers, so that sums are exact."""

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inner, kernel
from ensemble_kit.jit.elementary import nearest_integer
from ensemble_kit.jit.instructions import flatten, opaque
from ensemble_kit.jit.vectors import load, repeat
from ensemble_kit.trees.histogram.building import BLOCK_ROWS, add_row
from ensemble_kit.trees.histogram.layout import STRIP, RowLayout


@kernel
def build_class_histogram(
    layout: RowLayout,
    labels: np.ndarray,
    weights: np.ndarray,
    scale: float,
    start: int,
    stop: int,
    quantized: np.ndarray,
    histogram: np.ndarray,
) -> None:
    """Quantize some rows' weights, and add them into `histogram` (k, n_total_bins + 1), whose last bin gets
    each class's total.
    """
    width, n_total_bins = layout.row_bytes.shape[1], histogram.shape[1]
    for top in range(start, stop, BLOCK_ROWS):
        own_labels, given, own = labels[top : min(top + BLOCK_ROWS, stop)], weights[top:], quantized[top:]
        for i in range(len(own_labels)):
            own[i] = nearest_integer(given[i] * scale)
        for first in range(0, width, STRIP):
            codes, starts = flatten(layout.row_bytes)[top * width + first :], layout.byte_offsets[first:]
            _build_strip(codes, width, width - first, own_labels, own, starts, histogram)
        for starts in layout.csr_indptr:
            for i in range(len(own_labels)):
                sums = histogram[unsigned(own_labels[i])]
                for entry in range(starts[top + i], starts[top + i + 1]):
                    sums[layout.csr_bins[unsigned(entry)]] += own[i]
        first, second = 0, 0
        for i in range(len(own_labels)):
            first, second = first + own[i] * (own_labels[i] == 0), second + own[i] * (own_labels[i] == 1)
        if len(histogram) > 2:
            for i in range(len(own_labels)):
                histogram[unsigned(own_labels[i]), unsigned(n_total_bins - 1)] += own[i] * (own_labels[i] > 1)
        histogram[0, n_total_bins - 1] += first
        histogram[min(1, len(histogram) - 1), n_total_bins - 1] += second


@inner
def _build_strip(
    codes: np.ndarray,
    width: int,
    n_bytes: int,
    labels: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    histogram: np.ndarray,
) -> None:
    own_starts = load(starts, 0, 8)
    for i in range(len(labels)):
        offset = opaque(labels[i] * histogram.shape[1])
        add_row(codes, i * width, n_bytes, repeat(weights[i], 1), own_starts, 1, offset, histogram)


@kernel
def complete_histogram(columns: np.ndarray, layout: RowLayout, histogram: np.ndarray) -> None:
    """Fill in the bins that were not built: those of bundled columns, and some default bins."""
    for sums in histogram:
        for pair in layout.bundle_bins:
            sums[unsigned(pair[1])] += sums[unsigned(pair[0])]
        for column_slice in layout.column_slices[:-1]:
            if column_slice.skips_default:
                column, others = columns[column_slice.column], 0
                bins = sums[column_slice.first_bin : column_slice.first_bin + column.n_bins + 1]
                for code in range(len(bins)):
                    others += bins[code]
                bins[column.default_code] = sums[len(sums) - 1] - others
