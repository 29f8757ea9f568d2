"""Fits a copy of any model and collects its answers in one form."""

from typing import Any

import attrs
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.metaestimators import available_if

from ensemble_kit.analysis.contest.problem import Problem
from ensemble_kit.analysis.contest.rows import Rows
from ensemble_kit.core.adapter import weight_argument
from ensemble_kit.core.learner_settings import fresh_copy
from ensemble_kit.core.sampling import by_weight


@attrs.frozen(eq=False)
class Answers:
    """What a fitted model said about some rows. Classes are given as positions in `Problem.classes`."""

    predictions: np.ndarray
    probabilities: np.ndarray | None = None  # A column for every class, even one absent from training.
    margins: np.ndarray | None = None  # `decision_function`, of a model that gives no probabilities.

    def take(self, rows: np.ndarray | slice) -> "Answers":
        probabilities = None if self.probabilities is None else self.probabilities[rows]
        return Answers(
            self.predictions[rows], probabilities, None if self.margins is None else self.margins[rows]
        )


class NumberedLabels(ClassifierMixin, BaseEstimator):
    """Lets a classifier that accepts only the labels 0, 1, 2, ... learn any labels."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: Any, y: np.ndarray, **weights: np.ndarray) -> "NumberedLabels":
        self.classes_, codes = np.unique(y, return_inverse=True)
        self.estimator_ = clone(self.estimator).fit(X, codes, **weights)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.estimator_.predict(X)]

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        return self.estimator_.predict_proba(X)


def fit_copy(model: Any, rows: Rows, seed: int) -> Any:
    """A fitted copy of `model`. One that takes no weights learns from a weighted resample."""
    keyword, is_required = weight_argument(model)
    if rows.weights is not None and not keyword:
        rows = _resample(rows, seed)
    weights = {keyword: rows.row_weights} if keyword and (is_required or rows.weights is not None) else {}
    fitted = fresh_copy(model)
    try:
        returned = fitted.fit(rows.X, rows.y, **weights)
    except ValueError as error:
        # XGBoost's words. It leaves the numbering of labels to its caller.
        if "Invalid classes inferred" not in str(error):
            raise
        return NumberedLabels(model).fit(rows.X, rows.y, **weights)
    return returned if hasattr(returned, "predict") else fitted


def takes_weights(model: Any) -> bool:
    return weight_argument(model)[0] is not None


def _resample(rows: Rows, seed: int) -> Rows:
    present = np.flatnonzero(rows.row_weights)
    weights = rows.row_weights[present]
    if np.ptp(weights) > 0:
        present = np.repeat(present, by_weight(weights, np.random.default_rng(seed)))
    return rows.take(present)


def standardise(predicted: Any, n_rows: int, problem: Problem) -> np.ndarray:
    """The output of `predict`, checked: finite numbers, or the positions of classes."""
    predicted = np.asarray(predicted)
    if predicted.shape not in [(n_rows,), (n_rows, 1)]:
        raise ValueError(f"predict returned shape {predicted.shape} for {n_rows} rows.")
    if problem.classifies:
        return problem.codes(predicted.ravel())
    predicted = predicted.ravel().astype(float)
    if not np.isfinite(predicted).all():
        raise ValueError("predict returned NaN or infinity.")
    return predicted


def predict(fitted: Any, X: Any, problem: Problem) -> np.ndarray:
    return standardise(fitted.predict(X), X.shape[0], problem)


def with_confidence(predictions: np.ndarray, fitted: Any, X: Any, problem: Problem) -> Answers:
    """Adds to a model's predictions its probabilities or, failing those, its margins."""
    if not problem.classifies:
        return Answers(predictions)
    # A plain learner need not list its classes. Its columns are then all the classes, sorted.
    known = problem.codes(np.asarray(getattr(fitted, "classes_", problem.classes)))
    if hasattr(fitted, "predict_proba"):
        probabilities = np.zeros((len(predictions), len(problem.classes)))
        probabilities[:, known] = fitted.predict_proba(X)
        # Single-precision probabilities miss 1 by enough for scikit-learn's metrics to complain.
        return Answers(predictions, probabilities / probabilities.sum(axis=1, keepdims=True))
    if hasattr(fitted, "decision_function") and len(known) == len(problem.classes):
        return Answers(predictions, margins=np.asarray(fitted.decision_function(X)))
    return Answers(predictions)


def answer(fitted: Any, X: Any, problem: Problem) -> Answers:
    return with_confidence(predict(fitted, X, problem), fitted, X, problem)


def describe_error(error: Exception) -> str:
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__
