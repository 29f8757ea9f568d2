"""The isolation forest (Liu, Ting and Zhou, 2008): random cuts set an outlier apart sooner than the rest."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from ensemble_kit.core import Aggregation, Ballot, Run, estimator_class
from ensemble_kit.core.settings import AUTO, Auto, fitted, integer, number, setting, share_of
from ensemble_kit.data.containers import Table, as_table
from ensemble_kit.data.validation import OWN_WEIGHTS
from ensemble_kit.ensembles.bags.bagged import Bagged
from ensemble_kit.learners.isolation import IsolationTree, mean_path_length
from ensemble_kit.losses import Link
from ensemble_kit.protocols import Data, Learner


@estimator_class
class IsolationForest(OutlierMixin, Bagged):
    """An isolation forest (Liu, Ting and Zhou, 2008): finds outliers, with no target.

    max_samples : how many rows each tree draws, by weight: a count, a share, or "auto" for 256. At most all.
    max_features : how many features each tree draws: a count or a share.
    bootstrap : draw rows with replacement.
    contamination : the share of the training rows to call outliers, or "auto" for the paper's threshold.
    max_samples_ : the rows that each tree drew.
    offset_ : the `score_samples` below which a row is an outlier.

    >>> X = [[size, "usual"] for size in [4, 5, 6] * 30] + [[40, "odd"]]
    >>> IsolationForest(contamination=0.01, random_state=0).fit(X).predict([[5, "usual"], [50, "odd"]])
    array([ 1, -1])
    """

    estimator: Learner | None = fitted()  # Not a setting: the learner is an isolation tree.
    max_samples: float | Auto = setting(  # type: ignore[assignment]
        default="auto", allowed=AUTO | integer(1) | number("(0, 1]")
    )
    contamination: float | Auto = setting(default="auto", allowed=AUTO | number("(0, 0.5]"))

    max_samples_: int = fitted()
    offset_: float = fitted()  #: a row whose `score_samples` is below this is an outlier

    def fit(self, X: Table, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn what is usual in a table. `y` is ignored."""
        X = as_table(X)
        return super().fit(X, np.broadcast_to(0.0, X.shape[0]), sample_weight)

    def plan(self, run: Run) -> None:
        wanted = 256 if isinstance(self.max_samples, str) else share_of(self.max_samples, len(run.data))
        size = min(wanted, len(run.data))
        if self.committee_.members and size != self.max_samples_:
            raise ValueError(
                f"warm_start cannot add trees of {size} rows to trees of {self.max_samples_}: their paths "
                "cannot be compared. Keep max_samples the same count."
            )
        self.max_samples_, self.offset_ = size, -0.5

    def n_member_rows(self, n_rows: int) -> int:
        return self.max_samples_

    def choose_learner(self, data: Data) -> Learner:
        return IsolationTree(max_depth=math.ceil(math.log2(max(self.max_samples_, 2))))

    def finish(self, run: Run) -> None:
        super().finish(run)
        if not isinstance(self.contamination, str):
            scores = self._normality(self.aggregate(Ballot(run.committee(), run.data)))
            weights = run.data.row_arrays.get(OWN_WEIGHTS, run.data.weights)
            by_weight: dict[str, Any] = (
                {"weights": weights, "method": "inverted_cdf"} if np.ptp(weights) else {}
            )
            self.offset_ = float(np.quantile(scores, self.contamination, **by_weight))

    @property
    def aggregation(self) -> Aggregation:
        """The paper's anomaly score: 2 to the power of minus the mean path length, over its usual value."""
        usual = float(mean_path_length(getattr(self, "max_samples_", 1)))
        start = None if usual else 1.0  # A single row sets nothing apart, and all rows score one half.
        return Aggregation("mean", start=start, link=Link("exp", scale=-math.log(2) / (usual or 1.0)))

    def _normality(self, path_lengths: np.ndarray) -> np.ndarray:
        return -self.aggregation.predictions(path_lengths)[:, 0]

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return np.where(self._normality(scores) < self.offset_, -1, 1)

    def score_samples(self, X: Table) -> np.ndarray:
        """From -1 to 0: the lower, the more unusual."""
        return self._normality(self.raw_scores(X))

    def decision_function(self, X: Table) -> np.ndarray:
        """`score_samples` less `offset_`: negative for an outlier, where `predict` gives -1 and not 1."""
        return self.score_samples(X) - self.offset_

    def staged_decision_function(self, X: Table) -> Iterator[np.ndarray]:
        """`decision_function` after each tree, under the final `offset_`."""
        return (self._normality(scores) - self.offset_ for scores in self.staged_raw_scores(X))

    @available_if(lambda self: False)
    def staged_score(self) -> None:
        """There is no target to score against."""

    @property
    def feature_importances_(self) -> np.ndarray:
        raise AttributeError("Random cuts have no gains, so there are no importances. Use shap_values.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags
