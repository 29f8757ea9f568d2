"""Turns `scoring` into metrics. Those given by name all share one set of a model's answers."""

import difflib
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np
from sklearn import metrics as sklearn_metrics
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from ensemble_kit.analysis.contest.fitting import Answers
from ensemble_kit.analysis.contest.problem import CLASSIFICATION, REGRESSION, Problem
from ensemble_kit.analysis.contest.rows import Rows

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


@attrs.frozen
class Metric:
    name: str
    scorer: str | Callable[..., float]

    @property
    def sign(self) -> int:
        """1 if more is better, and -1 if less is."""
        return -1 if isinstance(self.scorer, str) and self.scorer in LOSSES else 1

    def score(self, fitted: Any, answers: Answers, rows: Rows, problem: Problem) -> float:
        """NaN where the metric has no meaning, as ROC AUC has none for rows of one class."""
        weights = {} if rows.weights is None else {"sample_weight": rows.weights}
        if not isinstance(self.scorer, str):
            model = fitted if hasattr(fitted, "__sklearn_tags__") else Replay(answers, problem.classes)
            return float(self.scorer(model, rows.X, rows.y, **weights))
        if self.scorer == "r2" and len(rows) < 2:
            return np.nan
        truth, labels = rows.y, problem.classes
        if problem.classifies:
            codes = problem.codes(rows.y)
            if self.scorer in ("roc_auc", "log_loss", "neg_log_loss"):
                return self._score_confidence(answers, codes, rows.row_weights)
            # Scorers such as "f1" take 1 as the positive label. Numbering other labels makes it the last one.
            labels = labels if 1 in labels.tolist() else np.arange(len(labels))
            truth = labels[codes]
        scorer = sklearn_metrics.get_scorer(LOSSES.get(self.scorer, self.scorer))
        try:
            return self.sign * float(scorer(Replay(answers, labels), rows.X, truth, **weights))
        except AttributeError:
            raise ValueError("The metric needs probabilities, and the model gives none.") from None

    def _score_confidence(self, answers: Answers, codes: np.ndarray, weights: np.ndarray) -> float:
        """scikit-learn's own scorers for these refuse a fold that lacks a rare class."""
        if self.scorer == "roc_auc":
            return _mean_auc(answers, codes, weights)
        if answers.probabilities is None:
            return np.nan
        labels = np.arange(answers.probabilities.shape[1])
        loss = sklearn_metrics.log_loss(codes, answers.probabilities, sample_weight=weights, labels=labels)
        return -self.sign * float(loss)


class Replay(BaseEstimator):
    """Stands in for a fitted model before a scorer, and repeats the answers that the model gave."""

    def __init__(self, answers: Answers, classes_: np.ndarray) -> None:
        self.answers = answers
        self.classes_ = classes_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier" if len(self.classes_) else "regressor"
        return tags

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.answers.predictions] if len(self.classes_) else self.answers.predictions

    @available_if(lambda self: self.answers.probabilities is not None)
    def predict_proba(self, X: Any) -> np.ndarray | None:
        return self.answers.probabilities

    @available_if(lambda self: self.answers.margins is not None)
    def decision_function(self, X: Any) -> np.ndarray | None:
        return self.answers.margins


def choose_metrics(scoring: Any, problem: Problem) -> list[Metric]:
    """The first one ranks the models."""
    if scoring is None:
        scoring = CLASSIFICATION_METRICS if problem.classifies else REGRESSION_METRICS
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


def _is_for_regression(name: str) -> bool:
    name = LOSSES.get(name, name)
    return name in ("r2", "explained_variance") or "_error" in name or "_deviance" in name


def _name_of(scorer: Any) -> str:
    return getattr(scorer, "__name__", "score").replace("<lambda>", "score")


def _mean_auc(answers: Answers, codes: np.ndarray, weights: np.ndarray) -> float:
    """The AUC of the last of two classes, or the mean AUC of each class present against the rest."""
    confidence = answers.margins if answers.probabilities is None else answers.probabilities
    present = np.unique(codes[weights > 0])
    if confidence is None or len(present) < 2:
        return np.nan
    if confidence.ndim == 1 or confidence.shape[1] == 2:
        columns = {1: confidence if confidence.ndim == 1 else confidence[:, 1]}
    else:
        columns = {code: confidence[:, code] for code in present}
    areas = [sklearn_metrics.roc_auc_score(codes == c, s, sample_weight=weights) for c, s in columns.items()]
    return float(np.mean(areas))
