"""The textbook's grid of thresholds for a stump: min + j * (max - min) / k, for j from -1 to k."""

import numpy as np

from ensemble_kit.data.dataset import Data


class Grid:
    """Turns a feature's values into *steps*, which only a threshold of the grid can part. 0 stays 0."""

    def __init__(self, data: Data, feature: int, n_steps: int) -> None:
        values = data.entries(feature)[1]
        present = np.append(values[~np.isnan(values)], [0.0] * (len(values) < len(data)))
        finite = present[np.isfinite(present)]
        low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
        self._thresholds = low + np.arange(-1, n_steps + 1) * ((high - low) / n_steps)
        self._zero = np.searchsorted(self._thresholds, 0.0)
        #: The first threshold, if no value is at or below it.
        self.below_all = None if (present <= self._thresholds[0]).any() else float(self._thresholds[0])

    def steps(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(values), np.nan, np.searchsorted(self._thresholds, values) - self._zero)

    def threshold_above(self, step: float) -> float:
        return float(self._thresholds[int(step) + self._zero])
