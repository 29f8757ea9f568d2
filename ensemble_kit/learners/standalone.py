"""Makes a fast learner an estimator in its own right: an ensemble of one."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier

from ensemble_kit.core.aggregation import Aggregation
from ensemble_kit.core.committee import Committee
from ensemble_kit.core.estimator import Estimator, estimator_class, takes_several_outputs
from ensemble_kit.core.scoring import Scorable
from ensemble_kit.core.settings import COLLECTION, NONE, draw_seed, fitted, setting
from ensemble_kit.data.labels import as_tables, predicted_labels
from ensemble_kit.data.schema import Schema
from ensemble_kit.data.validation import InputValidator
from ensemble_kit.jit.parallel import threads
from ensemble_kit.protocols import Task, Trainer


@estimator_class
class Standalone(Estimator):
    """A subclass supplies `prepare`.

    feature_importances_ : each feature's share of the gain.
    """

    categorical_features: Any = setting(default=None, allowed=NONE | COLLECTION)
    member_: Any = fitted()

    prepare: ClassVar[Callable[..., Trainer]]

    def validator(self) -> InputValidator:
        return InputValidator(
            owner=type(self).__name__,
            is_classifier=is_classifier(self),
            multi_output=takes_several_outputs(self),
            categorical_features=self.categorical_features,
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        with self.draft() as draft, threads(None):
            data, _ = self.validator().read(X, y, sample_weight)
            seed = draw_seed(getattr(self, "random_state", 0)) % 2**32
            draft.member_ = self.prepare(data).fit_member(Task.of(data, seed=seed))
            draft._remember(data.schema, data.fitted_classes)
        return self

    def wrap(self, member: Any, schema: Schema, classes: np.ndarray | None) -> Self:
        """A copy of this learner, fitted as `member`."""
        estimator = type(self)(**self.get_params(deep=False))
        estimator.member_ = member
        estimator._remember(schema, classes)
        return estimator

    def combination(self) -> tuple[Committee, Aggregation]:
        """The fitted member, as an ensemble of one."""
        self._check_fitted()
        return Committee((self.member_,), np.ones(1)), Aggregation("mean")

    def _output(self, X: Any) -> np.ndarray:
        data = self.read(X)
        with threads(None):
            return self.member_.output(data)

    @property
    def feature_importances_(self) -> np.ndarray:
        self._check_fitted()
        gains = self.member_.importances(self.n_features_in_)
        return gains / (gains.sum() or 1)


class StandaloneClassifier(Scorable, ClassifierMixin, Standalone):
    """Makes a fast learner a classifier that also works alone."""

    def predict_proba(self, X: Any) -> np.ndarray | list[np.ndarray]:
        """The probability of each of `classes_`. With several labels, a list of such a table for each."""
        probabilities = self._output(X)
        return as_tables(self.classes_, probabilities)

    def predict(self, X: Any) -> np.ndarray:
        probabilities = self._output(X)
        return predicted_labels(self.classes_, probabilities)


class StandaloneRegressor(Scorable, RegressorMixin, Standalone):
    def predict(self, X: Any) -> np.ndarray:
        output = self._output(X)
        return output[:, 0] if output.shape[1] == 1 else output

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
