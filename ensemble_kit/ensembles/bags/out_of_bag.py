"""Out-of-bag scores: each row is judged only by the members whose draw left it out."""

import zlib
from collections.abc import Callable

import numpy as np

from ensemble_kit.data.labels import predicted_labels
from ensemble_kit.data.top_class import top_class
from ensemble_kit.data.validation import OWN_WEIGHTS
from ensemble_kit.losses.adapter import flat
from ensemble_kit.protocols import Data


def rows_checksum(data: Data, present: np.ndarray) -> int:
    """Tells whether a later call has the training rows, in the same order."""
    return zlib.crc32(np.ascontiguousarray(data.y).data, zlib.crc32(present.data))


class OutOfBagScores:
    """For each row, the sum of the outputs of the members that left it out."""

    def __init__(self, data: Data, n_outputs: int) -> None:
        self.data, self._sums, self._counts = data, np.zeros((len(data), n_outputs)), np.zeros(len(data))

    def add(self, rows: np.ndarray, output: np.ndarray) -> None:
        for column in range(output.shape[1]):
            self._sums[:, column][rows] += output[:, column]
        self._counts[rows] += 1

    def means(self, present: np.ndarray) -> np.ndarray:
        """(len(present), k), with NaN for a row that is absent or was never left out."""
        means = np.full((len(present), self._sums.shape[1]), np.nan)
        means[present] = self._sums / np.where(self._counts > 0, self._counts, np.nan)[:, None]
        return means

    def score(self, metric: Callable[..., float] | None) -> float:
        """By `metric(y, predicted)`, or else accuracy or R². As in `score`, `class_weight` does not count."""
        from sklearn.metrics import accuracy_score, r2_score

        data, is_judged = self.data, self._counts > 0
        if not is_judged.any():
            return np.nan
        means, y = self._sums[is_judged] / self._counts[is_judged, None], data.y[is_judged]
        weights = data.row_arrays.get(OWN_WEIGHTS, data.weights)[is_judged]
        keywords = {"sample_weight": weights} if weights.min() != weights.max() else {}
        if data.label_classes is not None:
            predicted = predicted_labels(data.label_classes, means)
            return float((metric or accuracy_score)(y.astype(predicted.dtype), predicted, **keywords))
        if data.classes is None:
            return float((metric or r2_score)(y, flat(means), **keywords))
        if metric is None:
            return float(accuracy_score(y, top_class(means), **keywords))
        return float(metric(data.classes[y], data.classes[top_class(means)], **keywords))
