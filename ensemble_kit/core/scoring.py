"""`score`, with the checks on `y` and the weights that `fit` makes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ensemble_kit.data.containers import Table
from ensemble_kit.data.validation import check_row_order


class Scorable:
    def score(self: Any, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """A classifier's accuracy, or a regressor's R²."""
        return default_metric(self, X, y, sample_weight)(self.predict(X))


def default_metric(
    model: object, X: Table, y: ArrayLike, sample_weight: ArrayLike | None
) -> Callable[[np.ndarray], float]:
    """The score of any predictions for `X`."""
    from sklearn.metrics import accuracy_score, r2_score

    check_row_order(X, y=y, sample_weight=sample_weight)
    if np.ma.is_masked(y) or np.ma.is_masked(sample_weight):
        raise ValueError("y or sample_weight has masked entries. Drop those rows.")
    metric = accuracy_score if hasattr(model, "classes_") else r2_score
    return lambda predicted: metric(y, predicted, sample_weight=sample_weight)
