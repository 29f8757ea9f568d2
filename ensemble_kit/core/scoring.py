"""`score`, with the checks on `y` and the weights that `fit` makes."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ensemble_kit.data.containers import Table
from ensemble_kit.data.validation import check_row_order


class Scorable:
    def score(self: Any, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """A classifier's accuracy, or a regressor's R²."""
        from sklearn.metrics import accuracy_score, r2_score

        check_row_order(X, y=y, sample_weight=sample_weight)
        metric = accuracy_score if hasattr(self, "classes_") else r2_score
        if np.ma.is_masked(y) or np.ma.is_masked(sample_weight):
            raise ValueError("y or sample_weight has masked entries. Drop those rows.")
        return metric(y, self.predict(X), sample_weight=sample_weight)
