"""The default final learner of `StackingClassifier`."""

from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.extmath import softmax
from sklearn.utils.validation import validate_data

from ensemble_kit.core.scikit_learn import LinearModel
from ensemble_kit.data.validation import distinct_labels
from ensemble_kit.jit.library_threads import limit_libraries
from ensemble_kit.learners.linear import steady_product
from ensemble_kit.losses import Link

# Penalties on the squares, beside the log loss summed over the rows.
_WEIGHT_PENALTY, _INTERCEPT_PENALTY, _OTHER_PENALTY = 0.1, 1.0, 100.0


class SteadyLogisticRegression(ClassifierMixin, BaseEstimator):
    """Logistic regression whose first columns are the log-odds of `n_members` models, class by class.

    Each member has one weight for all classes, which is never negative. Every other coefficient is held
    near 0, since there are members x classes^2 of them. Predictions have the same bits in any batch.
    """

    def __init__(self, n_members: int = 0, spreads: np.ndarray | None = None) -> None:
        self.n_members = n_members
        self.spreads = spreads  #: what the members' columns were divided by, if they were standardised

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X = validate_data(self, X, accept_sparse="csr", dtype=float)
        self.classes_, codes = distinct_labels(np.asarray(y))
        weights = np.ones(len(codes)) if sample_weight is None else np.asarray(sample_weight)
        n_members, n_scores = self.n_members, len(self.classes_) if len(self.classes_) > 2 else 1
        n_columns, is_class = n_members * n_scores, codes == np.arange(len(self.classes_))[:, None]
        own_places = codes.astype(np.intp) * len(codes) + np.arange(len(codes))
        own_class = np.arange(n_columns) % n_scores, np.arange(n_columns)
        spreads = 1 if self.spreads is None else self.spreads
        sizes = n_members, n_scores, n_scores * X.shape[1]
        penalties = np.repeat([_WEIGHT_PENALTY, _INTERCEPT_PENALTY, _OTHER_PENALTY], sizes)

        def unpack(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            shared, intercept, others = np.split(parameters, np.cumsum(sizes[:2]))
            coef = others.reshape(n_scores, -1).copy()
            coef[own_class] += np.repeat(shared, n_scores) * spreads
            return coef, intercept

        def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            coef, intercept = unpack(parameters)
            # A line for each class: NumPy is slow to reduce along short rows.
            scores = np.zeros((len(self.classes_), len(codes)))
            scores[-n_scores:] = (X @ coef.T).T + intercept[:, None]
            logs = log_softmax(scores, axis=0)
            errors = (np.exp(logs[-n_scores:]) - is_class[-n_scores:]) * weights
            by_coef = (X.T @ errors.T).T
            by_member = (by_coef[own_class] * spreads).reshape(n_members, n_scores).sum(axis=1)
            gradient = np.concatenate([by_member, errors.sum(axis=1), by_coef.ravel()])
            loss = penalties @ parameters**2 / 2 - weights @ logs.take(own_places)
            return loss, gradient + penalties * parameters

        bounds = [(0, None)] * n_members + [(None, None)] * sum(sizes[1:])
        with limit_libraries():  # The products are too narrow to gain from threads.
            found = minimize(
                loss_and_gradient, np.zeros(sum(sizes)), jac=True, method="L-BFGS-B", bounds=bounds
            )
        self.coef_, self.intercept_ = unpack(found.x)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        X = validate_data(self, X, accept_sparse="csr", dtype=float, reset=False)
        # Row-major, or the softmax would add up a lone row in another order than a row among others.
        scores = np.ascontiguousarray(steady_product(X, self.coef_.T) + self.intercept_)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def as_linear_model(self) -> LinearModel:
        return LinearModel(
            self.coef_.T, self.intercept_, Link("expit" if len(self.coef_) == 1 else "softmax")
        )

    def predict_proba(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return softmax(scores) if scores.ndim == 2 else np.column_stack([1 - expit(scores), expit(scores)])

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
