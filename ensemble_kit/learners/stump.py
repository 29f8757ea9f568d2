"""The decision stump (Iba and Langley, 1992): a tree of one split, and AdaBoost's usual learner."""

from typing import Any

import numpy as np

from ensemble_kit.core.estimator import estimator_class
from ensemble_kit.core.explaining import Explainable
from ensemble_kit.core.rules import Readable
from ensemble_kit.core.settings import NONE, check_settings, integer, one_of, setting
from ensemble_kit.data.dataset import Data
from ensemble_kit.learners.standalone import StandaloneClassifier
from ensemble_kit.learners.stump_trainer import StumpTrainer


@estimator_class
class DecisionStump(Readable, Explainable, StandaloneClassifier):
    """The one split with the least weighted error. Its probabilities are the class shares on each side.

    Ties go to no split at all, then to the first feature, then to the lowest threshold.

    n_steps : None tries every threshold. k tries the textbook grid: min + j * (max - min) / k, j = -1 to k.
    criterion : "error", or "gini" for the least Gini impurity, which boosts better with many classes.
    feature_ : the position of the feature that is split.
    threshold_ : rows at or below it go left. It is NaN for categories: see `rules`.

    >>> stump = DecisionStump().fit([[0, 1], [0, 2], [1, 3], [0, 4]], ["a", "a", "b", "b"])
    >>> stump.feature_, stump.threshold_
    (1, 2.5)
    """

    n_steps: int | None = setting(default=None, allowed=NONE | integer(1, 1_000_000))
    criterion: str = setting(default="error", allowed=one_of("error", "gini"))

    def prepare(self, data: Data) -> StumpTrainer:
        check_settings(self)
        return StumpTrainer(data, self.n_steps, self.criterion == "gini")

    @property
    def feature_(self) -> int:
        """The position of the feature that is split."""
        self._check_fitted()
        return int(self.member_.encoding.features[self.member_.splits["column"][0]])

    @property
    def threshold_(self) -> float:
        """Rows at or below it go left. It is NaN for categories without an order: see `rules`."""
        is_category = self.schema_.columns[self.feature_].kind == "category"
        return np.nan if is_category else self.member_.plain_threshold

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags
