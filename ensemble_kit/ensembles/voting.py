"""Voting: different learners each learn from all rows, and their answers are counted or averaged."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ensemble_kit.core import Aggregation, Classifier, Regressor, Run, Turn, estimator_class, vote
from ensemble_kit.core.settings import (
    BOOLEAN,
    CLASS_WEIGHT,
    COLLECTION,
    NONE,
    ClassWeight,
    fitted,
    one_of,
    setting,
)
from ensemble_kit.data.containers import Table
from ensemble_kit.data.validation import checked_weights
from ensemble_kit.ensembles.transforming import TransformingEnsemble
from ensemble_kit.protocols import Task


@estimator_class
class _Voting(TransformingEnsemble):
    """What both kinds of vote share.

    weights : a weight for each learner. None is equal weights.
    """

    weights: ArrayLike | None = setting(default=None, allowed=NONE | COLLECTION)

    def start(self, run: Run[dict[str, float]]) -> None:
        super().start(run)
        weights = checked_weights(self.weights, len(self.estimators), "weights")
        run.state = dict(zip((name for name, _ in self.estimators), weights.tolist(), strict=True))
        if not any(run.state[name] for name in self.names_):
            raise ValueError("weights gives 0 to every learner that is not dropped.")

    def vote(self, run: Run[dict[str, float]], output: None) -> float:
        return run.state[self.names_[len(run.members)]]


@estimator_class
class VotingClassifier(Classifier, _Voting):
    """A weighted vote of different classifiers, each fitted on all rows.

    flatten_transform : whether `transform` of a soft vote gives one table, or one for each member.
    voting : "hard" counts labels, and "soft" averages probabilities.

    >>> from ensemble_kit import DecisionStump, DecisionTreeClassifier
    >>> learners = [("stump", DecisionStump()), ("tree", DecisionTreeClassifier())]
    >>> model = VotingClassifier(learners, weights=[1, 3])
    >>> model.fit([[0], [1], [2]], ["a", "b", "a"]).predict_proba([[1]])
    array([[0.25, 0.75]])
    """

    voting: str = setting(default="hard", allowed=one_of("soft", "hard"))
    class_weight: ClassWeight = setting(default=None, allowed=CLASS_WEIGHT)
    flatten_transform: bool = setting(default=True, allowed=BOOLEAN)
    voting_: str = fitted()

    def start(self, run: Run) -> None:
        super().start(run)
        self.voting_ = self.voting

    def next_task(self, run: Run, turn: Turn) -> Task:
        return Task.of(run.data, seed=turn.seed, votes=self.voting_ == "hard")

    @property
    def aggregation(self) -> Aggregation:
        return Aggregation("mean", transform=vote if getattr(self, "voting_", None) == "hard" else None)

    def transform(self, X: Table) -> np.ndarray:
        """Each member's answer. In a hard vote it is a position in `classes_`, (n, members). In a soft vote
        it is probabilities, (n, members * classes) or, without `flatten_transform`, (members, n, classes)."""
        outputs = self.member_outputs(self.read(X))
        if self.voting_ == "hard":
            return outputs.argmax(axis=2)
        return outputs.reshape(len(outputs), -1) if self.flatten_transform else outputs.swapaxes(0, 1)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """The names of the columns that `transform` gives."""
        self.input_names(input_features)
        if self.voting_ == "soft" and not self.flatten_transform:
            raise ValueError("With flatten_transform=False, transform gives no table, so there are no names.")
        return np.array(self.output_names(1 if self.voting_ == "hard" else len(self.classes_)), dtype=object)


@estimator_class
class VotingRegressor(Regressor, _Voting):
    """The weighted mean of different regressors, each fitted on all rows.

    >>> from ensemble_kit import DecisionTreeRegressor, LinearRegressor
    >>> model = VotingRegressor([("line", LinearRegressor()), ("tree", DecisionTreeRegressor())])
    >>> model.fit([[0], [1], [2]], [0, 1, 2]).predict([[4]])
    array([3.])
    """

    def transform(self, X: Table) -> np.ndarray:
        """(n, members) each member's prediction."""
        return self.member_outputs(self.read(X))[:, :, 0]

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """The names of the columns that `transform` gives."""
        self.input_names(input_features)
        return np.array(self.output_names(1), dtype=object)
