"""The mixins that turn an ensemble's combined scores into labels, probabilities or values."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from ensemble_kit.core.ensemble import if_staged
from ensemble_kit.core.run import Run, margins
from ensemble_kit.core.scoring import Scorable
from ensemble_kit.data.containers import Table
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.labels import predicted_labels

# The mixins go with an `Ensemble`. As its subclasses, they would hide the settings of a base listed later.
if TYPE_CHECKING:
    from ensemble_kit.core.ensemble import Ensemble as _WithEnsemble
else:
    _WithEnsemble = object

_LEAST_PROBABILITY = 1e-15
_if_summed = available_if(lambda self: self.aggregation.rule == "sum")


class Regressor(Scorable, RegressorMixin, _WithEnsemble):
    """Makes an `Ensemble` a regressor. List it first: `class Mine(Regressor, Ensemble)`."""


class Classifier(Scorable, ClassifierMixin, _WithEnsemble):
    """Makes an `Ensemble` a classifier. List it first: `class Mine(Classifier, Ensemble)`.

    If it has the setting `class_weight`, "balanced" or a weight for each label, that multiplies the
    rows' weights.
    """

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """(n, n_classes) for the combined scores."""
        probabilities = self.aggregation.predictions(scores)
        if len(self.classes_) == 1:
            return np.ones_like(probabilities)
        if probabilities.shape[1] == 1:
            return np.concatenate((1 - probabilities, probabilities), axis=1)
        return probabilities

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return predicted_labels(self.classes_, self.probabilities(scores))

    def validation_loss(self, run: Run, data: Data) -> Callable[[np.ndarray], float]:
        """The log loss."""

        def loss(scores: np.ndarray) -> float:
            right = self.probabilities(scores)[np.arange(len(data)), data.y]
            return float(np.average(-np.log(np.maximum(right, _LEAST_PROBABILITY)), weights=data.weights))

        return loss

    def predict_proba(self, X: Table) -> np.ndarray:
        """The probability of each of `classes_` or, with several labels, that each is 1."""
        return self.probabilities(self.raw_scores(X))

    def predict_log_proba(self, X: Table) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    @_if_summed
    def decision_function(self, X: Table) -> np.ndarray:
        """The raw score of each class or, for two classes, the second's lead over the first."""
        return margins(self.raw_scores(X), self.classes_)

    @if_staged
    def staged_predict_proba(self, X: Table) -> Iterator[np.ndarray]:
        """The probabilities after each round."""
        return map(self.probabilities, self.staged_raw_scores(X))

    @_if_summed
    def staged_decision_function(self, X: Table) -> Iterator[np.ndarray]:
        """`decision_function` after each round."""
        return (margins(scores, self.classes_) for scores in self.staged_raw_scores(X))
