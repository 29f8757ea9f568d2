"""The weight of each class in each bin of a `Layout`, as integers, so that sums are exact."""

from typing import Any

from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inner, kernel
from ensemble_kit.jit.elementary import nearest_integer
from ensemble_kit.jit.instructions import flatten, opaque
from ensemble_kit.jit.vectors import load, repeat
from ensemble_kit.trees.histogram.counting import BLOCK_ROWS, STRIP, count_row


@kernel
def count_classes(
    layout: Any, labels: Any, weights: Any, unit: float, start: int, stop: int, rounded: Any, histogram: Any
) -> None:
    """Round some rows' weights and add them into `histogram` (k, n_cells + 1), whose last cell gets all."""
    width, n_cells = layout.row_bytes.shape[1], histogram.shape[1]
    for top in range(start, stop, BLOCK_ROWS):
        own_labels, given, own = labels[top : min(top + BLOCK_ROWS, stop)], weights[top:], rounded[top:]
        for i in range(len(own_labels)):
            own[i] = nearest_integer(given[i] * unit)
        for first in range(0, width, STRIP):
            codes, starts = flatten(layout.row_bytes)[top * width + first :], layout.byte_cells[first:]
            _count_strip(codes, width, width - first, own_labels, own, starts, histogram)
        for starts in layout.list_starts:
            for i in range(len(own_labels)):
                sums = histogram[unsigned(own_labels[i])]
                for entry in range(starts[top + i], starts[top + i + 1]):
                    sums[layout.list_cells[unsigned(entry)]] += own[i]
        first, second = 0, 0
        for i in range(len(own_labels)):
            first, second = first + own[i] * (own_labels[i] == 0), second + own[i] * (own_labels[i] == 1)
        for i in range(len(own_labels) * (len(histogram) > 2)):
            histogram[unsigned(own_labels[i]), unsigned(n_cells - 1)] += own[i] * (own_labels[i] > 1)
        histogram[0, n_cells - 1] += first
        histogram[min(1, len(histogram) - 1), n_cells - 1] += second


@inner
def _count_strip(
    codes: Any, width: int, n_bytes: int, labels: Any, weights: Any, starts: Any, histogram: Any
) -> None:
    own_starts = load(starts, 0, 8)
    for i in range(len(labels)):
        offset = opaque(labels[i] * histogram.shape[1])
        count_row(codes, i * width, n_bytes, repeat(weights[i], 1), own_starts, 1, offset, histogram)


@kernel
def complete(columns: Any, layout: Any, histogram: Any) -> None:
    """Fill in the bins that were not counted: those of bundles, and the usual bins of some columns."""
    for sums in histogram:
        for pair in layout.spreads:
            sums[unsigned(pair[1])] += sums[unsigned(pair[0])]
        for place in layout.places[:-1]:
            if place.skips_usual:
                column, others = columns[place.column], 0
                bins = sums[place.first_bin : place.first_bin + column.n_bins + 1]
                for code in range(len(bins)):
                    others += bins[code]
                bins[column.usual_code] = sums[len(sums) - 1] - others
