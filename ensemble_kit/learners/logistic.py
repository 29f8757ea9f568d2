"""The default final learner of `StackingClassifier`."""

from typing import Any, Self

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.utils.validation import validate_data

from ensemble_kit.data.validation import distinct_labels
from ensemble_kit.learners.linear import steady_product


class SteadyLogisticRegression(LogisticRegression):
    """scikit-learn's logistic regression, for labels of any type and with the same bits in any batch."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        classes, codes = distinct_labels(np.asarray(y))
        super().fit(X, codes, sample_weight)
        self.classes_ = classes
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        X = validate_data(self, X, accept_sparse="csr", dtype=float, reset=False)
        # Row-major, or the softmax would add up a lone row in another order than a row among others.
        scores = np.ascontiguousarray(steady_product(X, self.coef_.T) + self.intercept_)
        return scores[:, 0] if scores.shape[1] == 1 else scores
