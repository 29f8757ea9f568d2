"""Gradient boosting: each member learns the gradient of the loss so far, and the members add up."""

import copy
from typing import Any, Self

import attrs
import numpy as np

from ensemble_kit import losses
from ensemble_kit.core import Ballot, Classifier, Regressor, Run, Turn, estimator_class
from ensemble_kit.core.aggregation import LearnerError
from ensemble_kit.core.descent import Descent, flat
from ensemble_kit.core.members import Abreast
from ensemble_kit.core.prediction import Margins
from ensemble_kit.core.sampling import without_replacement
from ensemble_kit.core.settings import CLASS_WEIGHT, fitted, having, number, one_of, setting, share_of
from ensemble_kit.core.starting_point import StartingPoint
from ensemble_kit.ensembles.boosting_plan import Planned
from ensemble_kit.parallel import each, n_threads
from ensemble_kit.protocols import Member

_LOSS = having("a loss object", "value", "gradient")
_REGRESSION_LOSSES = {
    "squared_error": losses.SquaredError,
    "absolute_error": losses.AbsoluteError,
    "huber": losses.Huber,
    "quantile": losses.Quantile,
    "poisson": losses.Poisson,
    "gamma": losses.Gamma,
    "tweedie": losses.Tweedie,
}


@estimator_class
class GradientBoosting(Planned):
    """Friedman's algorithm (2001), with the Newton steps of Chen and Guestrin (2016). See `Planned` for
    the settings. With `n_estimators="auto"`, the default, it chooses whatever is not given.
    """

    loss: Any = None

    loss_: Any = fitted()
    init_: StartingPoint = fitted()

    sequential = True
    learns_gradients = True

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None,
        sample_weight_val: Any = None, groups: Any = None,
    ) -> Self:  # fmt: skip
        """Learn from a table. Validation uses `X_val` and `y_val` if given, and keeps `groups` whole."""
        return self._fit(X, y, sample_weight, {"given": (X_val, y_val, sample_weight_val), "groups": groups})

    def start(self, run: Run) -> None:
        held_out = self.plan(run)
        data = run.data
        if not self.committee_.members:
            self.loss_ = self.make_loss()
            if hasattr(self.loss_, "check_target"):
                mean = data.total(data.y.sum()) / data.n_total  # Other machines' rows need not be all 0.
                self.loss_.check_target(data.y if data.y.any() else np.append(data.y, mean))
            init = self.settings_.get("init", self.init)
            self.init_ = StartingPoint.fit(
                self.loss_,
                data,
                init,
                self.offset,
                self.exposure,
                self.seed_ % 2**32,
            )
        elif type(self.make_loss()) is not type(self.loss_):
            raise ValueError("warm_start cannot go on with another loss.")
        self.init_ = attrs.evolve(self.init_, shift=0.0)
        descent = Descent(self.loss_, data, self.init_.scores(data))
        descent.step()
        run.scores, run.n_outputs = descent.scores, descent.scores.shape[1]
        features = np.delete(np.arange(len(data.schema)), self.init_.columns) if self.init_.columns else None
        run.state = descent, features, self.watch(held_out, descent), run.state.get("ordinary", data)

    def fit_member(self, run: Run, turn: Turn, out: Any) -> Member:
        descent, features, *_ = run.state
        n_rows, chosen = len(run.data), self.settings_
        counts = None
        if chosen["subsample"] < 1:
            counts = without_replacement(n_rows, share_of(float(chosen["subsample"]), n_rows), turn.random)
        # Where the hessian is nearly 0, a Newton step is unbounded; a high rate needs a tighter bound.
        max_step = getattr(self.loss_, "max_step", np.inf) * min(1.0, 0.3 / chosen["learning_rate"])

        def fit_part(output: int) -> Member:
            task = descent.task(
                output, counts, max_step, features=features, seed=(turn.seed + output) % 2**32
            )
            return run.trainer.fit_member(task, out[:, output : output + 1])

        # Many classes keep the threads busy with a member each, which needs no meetings between them.
        is_shared_out = run.n_outputs >= 2 * n_threads() and not run.data.exchange
        parts = each(fit_part, range(run.n_outputs), heavy=is_shared_out)
        return parts[0] if len(parts) == 1 else Abreast(tuple(parts))

    def vote(self, run: Run, output: np.ndarray) -> float:
        return self.settings_["learning_rate"]

    def update(self, run: Run, output: np.ndarray, weight: float) -> None:
        descent, _, validation, _ = run.state
        try:
            run.metrics["train_loss"] = loss = descent.step(output, weight)
        except ValueError:
            if not np.isfinite(output).all():
                raise LearnerError(
                    f"{self.learner_name(0)} gave NaN or infinity in round {len(run.members)}."
                ) from None
            raise
        run.finished = self.target_loss is not None and loss <= self.target_loss
        if validation:
            run.metrics["validation_loss"] = validation.step(run.members[-1], weight)
            run.finished |= validation.has_stalled

    def finish(self, run: Run) -> None:
        validation = run.state[2]
        if validation and validation.patience:
            run.keep_first(validation.best_round)
        self.n_estimators_ = len(run.members)
        self.calibrate(run, validation and validation.data, run.state[3])

    def aggregate(self, ballot: Ballot) -> np.ndarray:
        scores = ballot.sum()
        scores += self.init_.scores(ballot.data)
        return scores

    def _inverse_link(self, scores: np.ndarray, default: Any) -> np.ndarray:
        loss = self.loss_ if hasattr(self.loss_, "inverse_link") else default
        return scores if loss is None else loss.inverse_link(flat(scores)).reshape(scores.shape)


@estimator_class
class GradientBoostingRegressor(Regressor, GradientBoosting):
    """See `GradientBoosting`.

    loss : "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie",
        or an object.
    quantile : the quantile that `loss="quantile"` predicts.

    >>> X, y = [[i] for i in range(40)], [0] * 20 + [10] * 20
    >>> GradientBoostingRegressor(n_estimators=100).fit(X, y).predict([[5], [35]]).round(1)
    array([ 0., 10.])
    """

    loss: Any = setting(default="squared_error", allowed=one_of(*_REGRESSION_LOSSES) | _LOSS)
    quantile: float = setting(default=0.5, allowed=number("(0, 1)"))

    def make_loss(self) -> Any:
        if not isinstance(self.loss, str):
            return copy.deepcopy(self.loss)
        return losses.Quantile(self.quantile) if self.loss == "quantile" else _REGRESSION_LOSSES[self.loss]()

    def values(self, scores: np.ndarray) -> np.ndarray:
        return self._inverse_link(scores, None)


@estimator_class
class GradientBoostingClassifier(Classifier, Margins, GradientBoosting):
    """See `GradientBoosting`. For more than two classes, each round has a member for each class.

    loss : "log_loss" (softmax for more than two classes), "exponential", or an object.

    >>> X, y = [[i] for i in range(40)], ["low"] * 20 + ["high"] * 20
    >>> GradientBoostingClassifier(random_state=0).fit(X, y).predict([[5], [35]])
    array(['low', 'high'], dtype='<U4')
    """

    loss: Any = setting(default="log_loss", allowed=one_of("log_loss", "softmax", "exponential") | _LOSS)
    class_weight: Any = setting(default=None, allowed=CLASS_WEIGHT)

    def make_loss(self) -> Any:
        loss, is_binary = self.loss, len(self.classes_) <= 2
        if isinstance(loss, str):
            loss = losses.Exponential() if loss == "exponential" else losses.LogLoss()
        if type(loss) in (
            losses.LogLoss,
            losses.Softmax,
        ):  # The same loss, written for two classes or for more.
            return losses.LogLoss() if is_binary else losses.Softmax()
        if isinstance(loss, losses.BuiltInLoss) and not (is_binary and isinstance(loss, losses.LogLoss)):
            raise ValueError(f'{loss} is not a loss for {len(self.classes_)} classes. Use loss="log_loss".')
        return copy.deepcopy(loss)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        if scores.shape[1] > 1:
            return self._inverse_link(scores, losses.Softmax())
        if len(self.classes_) == 1:
            return np.ones_like(scores)
        second = self._inverse_link(scores, losses.LogLoss())
        return np.concatenate((1 - second, second), axis=1)
