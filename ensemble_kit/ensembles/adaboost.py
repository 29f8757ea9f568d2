"""AdaBoost: each member learns from all rows, with the last one's mistakes weighted up."""

import math

import numpy as np

from ensemble_kit.core import Aggregation, Boosting, Classifier, Regressor, Run, Turn, estimator_class, vote
from ensemble_kit.core.sampling import by_weight, reweighted
from ensemble_kit.core.settings import CLASS_WEIGHT, NONE, ClassWeight, integer, number, one_of, setting
from ensemble_kit.core.votes import add_votes
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.top_class import top_class
from ensemble_kit.jit.elementary import weighted_sum
from ensemble_kit.learners import DecisionStump, DecisionTreeRegressor
from ensemble_kit.losses import Link
from ensemble_kit.protocols import Learner, Task

_LEAST_ERROR = 1e-16


@estimator_class
class _AdaBoost(Boosting):
    """What both forms of AdaBoost share.

    n_estimators : the most rounds.
    learning_rate : multiplies each member's vote. A lower rate needs more rounds.
    estimator_weights_ : each member's vote.
    estimator_errors_ : each member's weighted error on the training rows.
    """

    n_estimators: int = setting(default=50, allowed=integer(1))
    learning_rate: float = setting(default=1.0, allowed=number("(0, inf)"))

    def start(self, run: Run) -> None:
        run.sample_weight = run.data.weights

    def _error(self, run: Run, losses: np.ndarray) -> float:
        return weighted_sum(losses, run.sample_weight) / len(losses)

    def _outvoting(self, run: Run, weight: float, losses: np.ndarray) -> float:
        """A member that makes no mistake outvotes all before it together."""
        return weight if losses.any() else weight + sum(run.weights)

    def _reweight(self, run: Run, losses: np.ndarray, factors: np.ndarray, least: float = 0.0) -> None:
        """Factors are at most 1, so weights never overflow."""
        run.metrics["error"], run.finished = self._error(run, losses), not losses.any()
        run.sample_weight = reweighted(run.sample_weight, factors, least)

    def finish(self, run: Run) -> None:
        if not run.members:
            name = self.learner_name(0).replace("DecisionStump", "stump")
            raise ValueError(
                f"No {name} beats chance on these rows, so there is nothing to boost. "
                "Try a stronger learner, such as a decision tree with max_depth=3."
            )

    @property
    def estimator_weights_(self) -> np.ndarray:
        """Each member's vote."""
        self._check_fitted()
        return self.committee_.weights.copy()

    @property
    def estimator_errors_(self) -> np.ndarray:
        """Each member's weighted error on the training rows."""
        self._check_fitted()
        return self.history_["error"]


@estimator_class
class AdaBoostClassifier(Classifier, _AdaBoost):
    """Discrete AdaBoost (Freund and Schapire, 1997) and, for more classes, SAMME (Zhu et al., 2009).

    A member with weighted error e votes with alpha = (ln((1 - e) / e) + ln(classes - 1)) / 2, and the rows
    that it got wrong become exp(2 alpha) times as heavy as the others. `decision_function` is the plain sum
    of the votes.

    target_error : stop once the ensemble's training error is at most this.
    estimator : any classifier. None is a `DecisionStump`.

    >>> X, y = [[1, 2.1], [2, 1.1], [1.3, 1], [1, 1], [2, 1]], [1, 1, -1, -1, 1]
    >>> AdaBoostClassifier(DecisionStump(n_steps=10), target_error=0).fit(X, y).estimator_weights_.round(3)
    array([0.693, 0.973, 0.896])
    """

    target_error: float | None = setting(default=None, allowed=NONE | number("[0, 1]"))
    class_weight: ClassWeight = setting(default=None, allowed=CLASS_WEIGHT)

    def choose_learner(self, data: Data) -> Learner:
        # With many classes, least-error stumps keep choosing between the two largest.
        return DecisionStump(criterion="error" if len(data.classes) <= 2 else "gini")

    def start(self, run: Run) -> None:
        super().start(run)
        run.scores = np.zeros((len(run.data), run.n_outputs), order="F")

    def next_task(self, run: Run, turn: Turn) -> Task:
        return Task.of(run.data, run.sample_weight, seed=turn.seed, votes=True)

    def vote(self, run: Run, output: np.ndarray) -> float | None:
        is_wrong, n_classes = _are_wrong(top_class(output), run.data), max(run.n_outputs, 2)
        error = self._error(run, is_wrong)
        if error >= 1 - 1 / n_classes - 1e-12:
            return None
        alpha = 0.5 * (math.log((1 - error) / max(error, _LEAST_ERROR)) + math.log(n_classes - 1))
        return self._outvoting(run, self.learning_rate * alpha, is_wrong)

    def update(self, run: Run, output: np.ndarray, weight: float) -> None:
        predicted = top_class(output)
        is_wrong = _are_wrong(predicted, run.data)
        self._reweight(run, is_wrong, is_wrong, least=max(math.exp(-2 * weight), 1e-200))
        add_votes(run.scores.T, predicted, weight)
        error = weighted_sum(_are_wrong(top_class(run.scores), run.data), run.data.weights) / len(run.data)
        run.metrics["train_error"] = error
        run.finished |= self.target_error is not None and error <= self.target_error + 1e-12

    @property
    def aggregation(self) -> Aggregation:
        link = None
        if self.__sklearn_is_fitted__():
            link = VoteLink("softmax", float(_vote_scale(len(self.classes_), self.committee_.weights.sum())))
        return Aggregation("sum", transform=vote, link=link)


def _are_wrong(positions: np.ndarray, data: Data) -> np.ndarray:
    # Integers of one width compare far quicker.
    return positions != data.cached(("y", positions.dtype), lambda: data.y.astype(positions.dtype))


class VoteLink(Link):
    """Takes the scale from the votes themselves, so that it suits each stage too."""

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        scores = scores.reshape(len(scores), -1)
        return Link("softmax")(scores * _vote_scale(scores.shape[1], scores.cumsum(axis=1)[:, -1:]))


def _vote_scale(n_classes: int, total_vote: np.ndarray) -> np.ndarray | float:
    """Probabilities are softmax(2 votes), which for two classes is expit(2F). With more, that grows
    overconfident as rounds are added, so votes that add up to more than the classes are scaled down."""
    return 2 * np.sqrt(n_classes / np.maximum(total_vote, n_classes)) if n_classes > 2 else 2.0


@estimator_class
class AdaBoostRegressor(Regressor, _AdaBoost):
    """AdaBoost.R2 (Drucker, 1997). The prediction is the members' weighted median.

    Each member learns from a draw of rows by weight.

    estimator : any regressor. None is a tree of depth 3.
    loss : what is made of a row's error over the largest error.

    >>> X, y = [[i] for i in range(40)], [0] * 20 + [10] * 20
    >>> AdaBoostRegressor(random_state=0).fit(X, y).predict([[5], [35]])
    array([ 0., 10.])
    """

    loss: str = setting(default="linear", allowed=one_of("linear", "square", "exponential"))

    aggregation = Aggregation("median")

    def choose_learner(self, data: Data) -> Learner:
        return DecisionTreeRegressor(max_depth=3, max_bins=255)

    def next_task(self, run: Run, turn: Turn) -> Task:
        return Task.of(
            run.data, np.ones(len(run.data)), counts=by_weight(run.sample_weight, turn.random), seed=turn.seed
        )

    def _losses(self, run: Run, output: np.ndarray) -> np.ndarray:
        errors = np.abs(output[:, 0] - run.data.y)
        if errors.max() <= 1e-14 * np.abs(run.data.y).max():  # Only rounding is left.
            return np.zeros(len(errors))
        errors /= errors.max()
        return errors if self.loss == "linear" else errors**2 if self.loss == "square" else -np.expm1(-errors)

    def vote(self, run: Run, output: np.ndarray) -> float | None:
        losses = self._losses(run, output)
        error = self._error(run, losses)
        if error >= 0.5:  # Unlike a classifier no better than chance, a first member is still a usable model.
            return None if run.members else _LEAST_ERROR
        return self._outvoting(
            run, self.learning_rate * math.log((1 - error) / max(error, _LEAST_ERROR)), losses
        )

    def update(self, run: Run, output: np.ndarray, weight: float) -> None:
        losses = self._losses(run, output)
        self._reweight(run, losses, np.exp(weight * (losses - losses.max())))
