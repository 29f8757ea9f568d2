"""Bins that are found once for all the boosters of all folds."""

import attrs
import numpy as np

from ensemble_kit.data.binning import apply_bins, find_bins
from ensemble_kit.data.dataset import Data, Prebinned
from ensemble_kit.jit.parallel import each

_MAX_BINS = 255


def with_bins(data: Data) -> Data:
    """The same rows, with codes that `take` carries along. The bins know nothing of the target, whereas
    category statistics do, so each fit still makes its own of those."""
    codes = np.empty((len(data.schema), len(data)), dtype=np.uint8)

    def bin_feature(feature: int) -> tuple[np.ndarray, np.ndarray]:
        column, values = data.schema.columns[feature], data.column(feature)
        if column.kind == "category":
            positions = np.arange(min(len(column.categories or ()), _MAX_BINS), dtype=float)
            bins = positions, positions
        else:
            lowest, highest = find_bins(np.sort(values), 0, _MAX_BINS)
            bins = lowest.copy(), highest.copy()  # A view would keep the whole column.
        apply_bins(*bins, values, codes[feature])
        return bins

    _ = data.values  # Converted once, before the threads ask for it.
    return attrs.evolve(data, prebinned=Prebinned(each(bin_feature, range(len(codes))), codes))
