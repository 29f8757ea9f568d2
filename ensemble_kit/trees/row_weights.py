"""The weight of the training rows in each leaf.

A boosted tree keeps that, and not the round's hessians, so SHAP values start from the rows' mean score.
"""

import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.jit.compiling import kernel

_UNITS = 2.0**30  # Weights are added as integers, so the sums are the same on any threads.


class RowWeights:
    def __init__(self, data: Data) -> None:
        self._workers = data.workers
        #: Empty if the weights are equal, since rows need then only be counted.
        self._units = (
            (data.weights * _UNITS).round().astype(np.int64) if data.is_weighted else np.empty(0, np.int64)
        )
        self._unit = 1 / _UNITS if data.is_weighted else float(data.weights[:1].sum())

    def of_spans(self, indices: np.ndarray, leaf_spans: np.ndarray, leaves: np.ndarray) -> np.ndarray:
        """If `leaf_spans[leaf, span]`, each a start and a stop in `indices`, hold every row."""
        sums = np.empty(len(leaves))
        _sum_spans(indices, leaf_spans, leaves, self._units, self._unit, sums)
        return self._workers.sum(sums).astype(np.float32)

    def of_rows(self, leaf_of_row: np.ndarray, n_leaves: int) -> np.ndarray:
        sums = np.bincount(leaf_of_row, self._units if len(self._units) else None, n_leaves)
        return self._workers.sum(sums * self._unit).astype(np.float32)


@kernel
def _sum_spans(
    indices: np.ndarray, leaf_spans: np.ndarray, leaves: np.ndarray, units: np.ndarray, unit: float,
    sums: np.ndarray,
) -> None:  # fmt: skip
    for i, leaf in enumerate(leaves):
        total = 0
        for span in leaf_spans[leaf]:
            rows = indices[span[0] : span[1]]
            if len(units):
                for row in rows:
                    total += units[row]
            else:
                total += len(rows)
        sums[i] = total * unit
