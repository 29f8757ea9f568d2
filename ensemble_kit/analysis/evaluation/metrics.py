"""Turns `scoring` into metrics. Those given by name all share one set of a model's predictions."""

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence

import attrs
import numpy as np
from sklearn import metrics as sklearn_metrics
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from ensemble_kit.analysis.evaluation.fitting import Fitted, Predictions
from ensemble_kit.analysis.evaluation.problem import CLASSIFICATION, REGRESSION, Problem
from ensemble_kit.data.containers import Table
from ensemble_kit.data.dataset import Data
from ensemble_kit.protocols import WeakLearner

CLASSIFICATION_METRICS = ("accuracy", "roc_auc", "log_loss")
REGRESSION_METRICS = ("rmse", "mae", "r2")
# scikit-learn negates losses so that more is always better. These are the same losses as people quote them.
LOSSES = {
    "log_loss": "neg_log_loss",
    "brier": "neg_brier_score",
    "rmse": "neg_root_mean_squared_error",
    "mse": "neg_mean_squared_error",
    "mae": "neg_mean_absolute_error",
}
# If one class is more than this many times as common as another, accuracy does not rank the models.
MAX_CLASS_RATIO = 2

Scorer = str | Callable[..., float]
Scoring = Scorer | Sequence[Scorer] | Mapping[str, Scorer]


@attrs.frozen
class Metric:
    name: str
    scorer: Scorer

    @property
    def sign(self) -> int:
        """1 if more is better, and -1 if less is."""
        return -1 if isinstance(self.scorer, str) and self.scorer in LOSSES else 1

    def score(self, fitted: Fitted, predictions: Predictions, rows: Data) -> float:
        """NaN where the metric has no meaning, as ROC AUC has none for rows of one class."""
        weights = {"sample_weight": rows.weights} if rows.is_weighted else {}
        labels = np.empty(0) if rows.classes is None else rows.classes
        if not isinstance(self.scorer, str):
            is_estimator = hasattr(fitted.learner, "__sklearn_tags__") and fitted.constant is None
            model = fitted.learner if is_estimator else StoredPredictions(predictions, labels)
            return float(self.scorer(model, rows.X, labels[rows.y] if len(labels) else rows.y, **weights))
        if self.scorer == "r2" and len(rows) < 2:
            return np.nan
        if self.scorer in ("roc_auc", "log_loss", "neg_log_loss"):
            return self._score_confidence(predictions, rows.y, rows.weights)
        # Scorers such as "f1" take 1 as the positive label. Numbering other labels makes it the last one.
        labels = labels if 1 in labels.tolist() else np.arange(len(labels))
        truth = labels[rows.y] if len(labels) else rows.y
        scorer = sklearn_metrics.get_scorer(LOSSES.get(self.scorer, self.scorer))
        try:
            return self.sign * float(scorer(StoredPredictions(predictions, labels), rows.X, truth, **weights))
        except AttributeError:
            raise ValueError("The metric needs probabilities, and the model gives none.") from None

    def _score_confidence(self, predictions: Predictions, codes: np.ndarray, weights: np.ndarray) -> float:
        """scikit-learn's own scorers for these refuse a fold that lacks a rare class."""
        if self.scorer == "roc_auc":
            return _mean_auc(predictions, codes, weights)
        if predictions.probabilities is None:
            return np.nan
        labels = np.arange(predictions.probabilities.shape[1])
        loss = sklearn_metrics.log_loss(
            codes, predictions.probabilities, sample_weight=weights, labels=labels
        )
        return -self.sign * float(loss)


class StoredPredictions(BaseEstimator):
    """Stands in for a fitted model before a scorer, and repeats the predictions that the model gave."""

    def __init__(self, predictions: Predictions, classes_: np.ndarray) -> None:
        self.predictions = predictions
        self.classes_ = classes_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier" if len(self.classes_) else "regressor"
        return tags

    def predict(self, X: Table) -> np.ndarray:
        return self.classes_[self.predictions.values] if len(self.classes_) else self.predictions.values

    @available_if(lambda self: self.predictions.probabilities is not None)
    def predict_proba(self, X: Table) -> np.ndarray | None:
        return self.predictions.probabilities

    @available_if(lambda self: self.predictions.scores is not None)
    def decision_function(self, X: Table) -> np.ndarray | None:
        scores = self.predictions.scores
        return scores[:, 1] if scores is not None and scores.shape[1] == 2 else scores


def choose_metrics(scoring: Scoring | None, problem: Problem, models: Iterable[WeakLearner]) -> list[Metric]:
    """The first one ranks the models."""
    if scoring is None:
        scoring = _default_metrics(problem, models)
    if isinstance(scoring, str) or callable(scoring):
        scoring = [scoring]
    if not isinstance(scoring, Mapping | list | tuple) or not scoring:
        raise ValueError(f"scoring must be a name, a scorer, or a list or dict of those, not {scoring!r}.")
    if not isinstance(scoring, Mapping):
        names = [entry if isinstance(entry, str) else _name_of(entry) for entry in scoring]
        if len(set(names)) < len(names):
            raise ValueError(f"The metrics need different names, but are {names}. Pass them as a dict.")
        scoring = dict(zip(names, scoring, strict=True))
    known = [*LOSSES, *sklearn_metrics.get_scorer_names()]
    for scorer in scoring.values():
        if callable(scorer) and getattr(scorer, "__module__", "").startswith("sklearn.metrics._"):
            if hasattr(scorer, "__name__"):
                raise ValueError(f"{scorer.__name__} is a metric, not a scorer. Wrap it in make_scorer.")
        elif not callable(scorer) and scorer not in known:
            close = difflib.get_close_matches(str(scorer).lower(), known, cutoff=0.5)
            usual = CLASSIFICATION_METRICS if problem.classifies else REGRESSION_METRICS
            raise ValueError(f"There is no metric called {scorer!r}. Try {', '.join(close or usual)}.")
        elif isinstance(scorer, str) and _is_for_regression(scorer) == problem.classifies:
            other = REGRESSION if problem.classifies else CLASSIFICATION
            raise ValueError(f"{scorer} is a metric for {other}, but the task is {problem.task}.")
    return [Metric(str(name), scorer) for name, scorer in scoring.items()]


def _default_metrics(problem: Problem, models: Iterable[WeakLearner]) -> tuple[str, ...]:
    """Accuracy cannot see a model raise a rare class's probability, unless that makes it the likeliest."""
    if not problem.classifies:
        return REGRESSION_METRICS
    totals = np.bincount(problem.data.y, problem.data.weights)
    testable = totals[np.bincount(problem.data.y) >= min(len(problem.folds), 5)]
    if len(testable) < 2 or testable.max() <= MAX_CLASS_RATIO * testable.min():
        return CLASSIFICATION_METRICS
    if all(hasattr(model, "predict_proba") or hasattr(model, "decision_function") for model in models):
        return "roc_auc", "log_loss", "accuracy"
    return "balanced_accuracy", *CLASSIFICATION_METRICS


def _is_for_regression(name: str) -> bool:
    name = LOSSES.get(name, name)
    return name in ("r2", "explained_variance") or "_error" in name or "_deviance" in name


def _name_of(scorer: Callable[..., float]) -> str:
    return getattr(scorer, "__name__", "score").replace("<lambda>", "score")


def _mean_auc(predictions: Predictions, codes: np.ndarray, weights: np.ndarray) -> float:
    """The AUC of the last of two classes, or the mean AUC of each class present against the rest."""
    confidence = predictions.scores if predictions.probabilities is None else predictions.probabilities
    present = np.unique(codes)
    if confidence is None or len(present) < 2:
        return np.nan
    judged = [1] if confidence.shape[1] == 2 else present
    areas = [
        sklearn_metrics.roc_auc_score(codes == c, confidence[:, c], sample_weight=weights) for c in judged
    ]
    return float(np.mean(areas))
