"""From an ensemble's combined scores to the user's labels, probabilities or values, whole or in stages."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from ensemble_kit.core.aggregation import Ballot, top_class
from ensemble_kit.core.scoring import Scorable
from ensemble_kit.parallel import threads

_if_staged = available_if(lambda self: self.has_stages)


class _Predictor(Scorable):
    def _ballot(self: Any, X: Any) -> Ballot:
        data = self.read(X)
        return Ballot(self.committee_, data, len(self.committee_.members))

    def _combine(self: Any, ballot: Ballot) -> np.ndarray:
        with threads(self.n_jobs):
            return self.aggregate(ballot)

    def _scores(self, X: Any) -> np.ndarray:
        return self._combine(self._ballot(X))

    def _staged_scores(self, X: Any) -> Iterator[np.ndarray]:
        return map(self._combine, self._ballot(X).stages())

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def predict(self, X: Any) -> np.ndarray:
        return self._predictions(self._scores(X))

    @_if_staged
    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """The predictions after each round."""
        return map(self._predictions, self._staged_scores(X))

    @_if_staged
    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """`score` after each round."""
        from sklearn.metrics import accuracy_score, r2_score

        metric = accuracy_score if isinstance(self, ClassifierMixin) else r2_score
        return (metric(y, predicted, sample_weight=sample_weight) for predicted in self.staged_predict(X))


class Regressor(_Predictor, RegressorMixin):
    """Makes an `Ensemble` a regressor. List it first: `class Mine(Regressor, Ensemble)`."""

    def values(self, scores: np.ndarray) -> np.ndarray:
        """A hook: the predicted values (n, k) for the combined scores."""
        return scores

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        values = self.values(scores)
        return values[:, 0] if values.shape[1] == 1 else values


class Classifier(_Predictor, ClassifierMixin):
    """Makes an `Ensemble` a classifier. List it first: `class Mine(Classifier, Ensemble)`.

    If it has the setting `class_weight`, "balanced" or a weight for each label, that multiplies the
    rows' weights.
    """

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """A hook: the probability of each class (n, n_classes) for the combined scores."""
        return scores

    def _predictions(self: Any, scores: np.ndarray) -> np.ndarray:
        return self.classes_.take(top_class(self.probabilities(scores)))

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`."""
        return self.probabilities(self._scores(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    @_if_staged
    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """The probabilities after each round."""
        return map(self.probabilities, self._staged_scores(X))


class Margins(_Predictor):
    """For classifiers whose scores are on a scale of their own."""

    def decision_function(self, X: Any) -> np.ndarray:
        """The raw score of each class or, for two classes, the second's lead over the first."""
        return margins(self._scores(X))

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        return map(margins, self._staged_scores(X))


def margins(scores: np.ndarray) -> np.ndarray:
    if scores.shape[1] == 2:
        return scores[:, 1] - scores[:, 0]
    return (scores[:, 0] if scores.shape[1] == 1 else scores).copy()
