"""Random cuts, as in extra trees: any set of categories, or uniform over the range of a node's values.

Nodes hold codes, not values. To go between the two, each column keeps *knots*: the values of 64 evenly spaced
codes, which are few enough to stay in the cache. Between knots, values are taken to be evenly spaced too,
except at the ends, where a long tail or an outlier would be far from that.
"""

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.binning import BinnedColumn
from ensemble_kit.jit.compiling import inline, inner
from ensemble_kit.jit.instructions import bit_count
from ensemble_kit.jit.memory import aligned_zeros
from ensemble_kit.jit.vectors import bits_of, load
from ensemble_kit.trees.partition import n_at_most
from ensemble_kit.trees.records import BinnedDataset

_N_KNOTS = 64
# After a column's knots come a sentinel, the spacing in codes, its inverse, and every 8th knot.
_SPACING, _INVERSE, _EIGHTHS = 65, 66, 72
_LARGEST = np.finfo(float).max / 4  # Differences must not overflow.


def make_knots(dataset: BinnedDataset) -> np.ndarray:
    last = np.maximum(dataset.columns["n_bins"] - 1, 0)[:, None]
    spacing = np.maximum(last / (_N_KNOTS - 1), 1)
    places = np.rint(np.arange(_N_KNOTS + 1) * spacing).astype(np.intp)
    values = dataset.lowest.take(
        dataset.columns["first_bin"][:, None] + np.minimum(places, last), mode="clip"
    )
    knots = aligned_zeros((len(last), _EIGHTHS + 8), float)
    knots[:, :_SPACING] = np.where(places > last, 2 * _LARGEST, values.clip(-_LARGEST, _LARGEST))
    knots[:, [_SPACING, _INVERSE]] = np.hstack([spacing, 1 / spacing])
    knots[:, _EIGHTHS:] = knots[:, :_N_KNOTS:8]
    return knots


@inline
def _value_at(dataset: BinnedDataset, column: BinnedColumn, knots: np.ndarray, code: int) -> float:
    place = (code - 1) * knots[_INVERSE]
    if (place > _N_KNOTS - 2) | (place < 1):
        return min(max(dataset.lowest[unsigned(column.first_bin + code - 1)], -_LARGEST), _LARGEST)
    knot = int(place)
    return knots[unsigned(knot)] + (place - knot) * (knots[unsigned(knot + 1)] - knots[unsigned(knot)])


@inline
def draw_cut(
    dataset: BinnedDataset, column: BinnedColumn, knots: np.ndarray, low: int, high: int, bits: int
) -> int:
    """A `SplitInfo.cut` that separates codes `low` and `high` if they differ. It takes 31 random bits."""
    if column.is_set:
        return bits << 1 & ~(1 << low) | 1 << high
    if high - low <= 1:
        return low
    start = _value_at(dataset, column, knots, low)
    value = start + (_value_at(dataset, column, knots, high) - start) * (bits / (1 << 31))
    knot = 8 * bit_count(bits_of(load(knots, _EIGHTHS, 8) <= value) >> 1)
    knot += bit_count(bits_of(load(knots, knot, 8) <= value) >> 1)
    if knot == 0 or knot >= _N_KNOTS - 2:
        first = int(knot * knots[_SPACING])
        values = dataset.lowest[column.first_bin : column.first_bin + column.n_bins]
        code = float(first + n_at_most(values[first : first + int(knots[_SPACING]) + 2], value))
    else:
        before, after = knots[unsigned(knot)], knots[unsigned(knot + 1)]
        code = 1 + (knot + (value - before) / (after - before)) * knots[_SPACING]
    return max(int(code if abs(code) < high - 1 else high - 1.0), low)


@inner
def cut_histogram(
    dataset: BinnedDataset,
    column: BinnedColumn,
    knots: np.ndarray,
    bins: np.ndarray,
    bits: int,
    sides: np.ndarray,
) -> int:
    """Draw a cut of a node's bins, and write to `sides` the sums of the missing, the left and the right."""
    low, high = 1, len(bins) - 1
    while high > low and bins[high, 0] == 0:
        high -= 1
    while low < high and bins[low, 0] == 0:
        low += 1
    cut = draw_cut(dataset, column, knots, low, high, bits)
    for channel in range(bins.shape[1]):
        left = right = 0
        for code in range(low, high + 1):
            is_right = cut >> code & 1 if column.is_set else code > cut
            left, right = left + bins[code, channel] * (1 - is_right), right + bins[code, channel] * is_right
        sides[0, channel], sides[1, channel], sides[2, channel] = bins[0, channel], left, right
    return cut
