"""Gradient boosting: each member learns the gradient of the loss so far, and the members add up."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from ensemble_kit import losses
from ensemble_kit.core import Aggregation, Classifier, Regressor, Run, Turn, estimator_class
from ensemble_kit.core.sampling import without_replacement
from ensemble_kit.core.settings import (
    CLASS_WEIGHT,
    ClassWeight,
    having,
    list_of,
    number,
    one_of,
    setting,
    share_of,
)
from ensemble_kit.data.containers import Table
from ensemble_kit.data.labels import is_multilabel, with_several_labels
from ensemble_kit.ensembles.starting_point import StartingPoint
from ensemble_kit.ensembles.tuning.settings import SelfTuning
from ensemble_kit.losses.adapter import bind, flat
from ensemble_kit.protocols import Data, Loss, Objective, Task

_LOSS = having("a loss object", "value", "gradient") | having("an objective", "bind")
_REGRESSION_LOSSES: dict[str, Callable[[], Loss | Objective]] = {
    "squared_error": losses.SquaredError,
    "absolute_error": losses.AbsoluteError,
    "huber": losses.Huber,
    "quantile": losses.Quantile,
    "poisson": losses.Poisson,
    "gamma": losses.Gamma,
    "tweedie": losses.Tweedie,
    "normal": losses.Normal,
    "lognormal": losses.LogNormal,
    "negative_binomial": losses.NegativeBinomial,
}
_LEVEL = number("(0, 1)")
_LEVELS = list_of(_LEVEL, "a list of them")


@estimator_class
class GradientBoosting(SelfTuning):
    """Friedman's algorithm (2001), with the Newton steps of Chen and Guestrin (2016).

    `SelfTuning` has the settings, and has put a value for each "auto" into `settings_` before `start`.
    """

    learner_kind = "regressor"

    def start(self, run: Run) -> None:
        """Start from the constant that lowers the loss most."""
        run.objective = bind(self.loss_, run.data)
        if not self.committee_.members:
            given = self.settings_.get("init", self.init), self.offset, self.exposure
            self.init_ = StartingPoint.fit(self.loss_, run.objective, run.data, *given, self.seed_ % 2**32)
        self.init_ = attrs.evolve(self.init_, shift=0.0)
        run.objective.reset(self.init_.scores(run.data))
        run.scores, run.n_outputs = run.objective.scores, run.objective.scores.shape[1]

    def next_task(self, run: Run, turn: Turn) -> Task:
        """Fit a member to the negative gradient, on a random share of the rows."""
        share, rate = float(self.settings_["subsample"]), self.settings_["learning_rate"]
        counts = None if share == 1 else self.draw_rows(run.data, share, turn.random)
        # Where the hessian is nearly 0, a Newton step is unbounded; a high rate needs a tighter bound.
        max_step = getattr(self.loss_, "max_step", np.inf) * min(1.0, 0.3 / rate)
        return run.objective.task(counts, self.init_.other_features(run.data), turn.seed, max_step)

    def draw_rows(self, data: Data, share: float, random: np.random.Generator) -> np.ndarray:
        """(n,) 1 for each row that this round learns from, and 0 for the others."""
        return without_replacement(len(data), share_of(share, len(data)), random)

    def vote(self, run: Run, output: np.ndarray) -> float:
        """Shrink it by the learning rate."""
        return self.settings_["learning_rate"]

    def update(self, run: Run, output: np.ndarray, weight: float) -> None:
        """Add it to the scores."""
        run.metrics["train_loss"] = loss = run.objective.step(output, weight)
        run.finished = self.target_loss is not None and loss <= self.target_loss

    def validation_loss(self, run: Run, data: Data) -> Callable[[np.ndarray], float]:
        loss_of, calibrated = run.objective.loss_on(data), getattr(self.loss_, "calibrated_loss", None)
        if calibrated and self.calibrates:
            return lambda scores: calibrated(data.y, flat(scores), data.weights)
        return loss_of

    @property
    def aggregation(self) -> Aggregation:
        if not hasattr(self, "init_"):
            return Aggregation("sum")
        return Aggregation(
            "sum", start=self.init_, link=getattr(self.loss_, "inverse_link", self.default_link)
        )

    @property
    def default_link(self) -> losses.Link | None:
        """For a loss that has no `inverse_link`."""
        return None


def _loss_has(method: str) -> Callable[["GradientBoostingRegressor"], bool]:
    def check(model: "GradientBoostingRegressor") -> bool:
        loss = getattr(model, "loss_", model.loss)
        return hasattr(_REGRESSION_LOSSES.get(loss) if isinstance(loss, str) else loss, method)

    return check


@estimator_class
class GradientBoostingRegressor(Regressor, GradientBoosting):
    """Gradient boosting (Friedman, 2001): each member learns the gradient of the loss so far.

    With no arguments it chooses its own rounds and settings. Whatever you give is obeyed exactly.
    A 2-D `y` is several targets.

    loss : "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie",
        a distribution ("normal", "lognormal" or "negative_binomial"), or an object.
    quantile : the quantile that `loss="quantile"` predicts. With a list, `predict_quantiles` gives them all,
        and `predict` the median.

    >>> X, y = [[i] for i in range(40)], [0] * 20 + [10] * 20
    >>> GradientBoostingRegressor(n_estimators=100).fit(X, y).predict([[5], [35]]).round(1)
    array([ 0., 10.])
    """

    loss: str | Loss | Objective = setting(
        default="squared_error", allowed=one_of(*_REGRESSION_LOSSES) | _LOSS
    )
    quantile: float | Sequence[float] = setting(default=0.5, allowed=_LEVEL | _LEVELS)

    is_distributable = True

    def make_loss(self) -> Loss | Objective:
        if np.ndim(self.quantile) and self.loss != "quantile":
            raise ValueError(f'A list of quantiles needs loss="quantile", not {self.loss!r}.')
        if not isinstance(self.loss, str):
            return copy.deepcopy(self.loss)
        if self.loss != "quantile":
            return _REGRESSION_LOSSES[self.loss]()
        levels = np.unique(self.quantile).tolist()
        return losses.Quantiles(levels) if len(levels) > 1 else losses.Quantile(levels[0])

    @available_if(_loss_has("quantiles"))
    def predict_quantiles(self, X: Table, quantiles: ArrayLike) -> np.ndarray:
        """(n, n_quantiles) quantiles of the target, which never cross; (n,) for one number.

        A distribution gives any. The quantile loss gives those that it fitted, and interpolates between them.
        """
        scores, levels = self.raw_scores(X), np.asarray(quantiles)
        if not _LEVELS.accepts(np.atleast_1d(levels)):
            raise ValueError(f"quantiles must be one or more numbers between 0 and 1, not {quantiles!r}.")
        found = self.loss_.quantiles(scores, np.atleast_1d(levels).astype(float))  # type: ignore[union-attr]
        return found if levels.ndim else found[:, 0]

    @available_if(_loss_has("distribution"))
    def predict_distribution(self, X: Table) -> Any:
        """Each row's distribution, as one frozen SciPy distribution with parameters (n,)."""
        scores = self.raw_scores(X)
        return self.loss_.distribution(scores)  # type: ignore[union-attr]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@estimator_class
class GradientBoostingClassifier(Classifier, GradientBoosting):
    """Gradient boosting (Friedman, 2001): each member learns the gradient of the loss so far.

    With no arguments it chooses its own rounds and settings. Whatever you give is obeyed exactly.
    A 2-D `y` of 0 and 1 is several labels.

    loss : "log_loss" (softmax for more than two classes), "exponential", or an object.

    >>> X, y = [[i] for i in range(40)], ["low"] * 20 + ["high"] * 20
    >>> GradientBoostingClassifier(random_state=0).fit(X, y).predict([[5], [35]])
    array(['low', 'high'], dtype='<U4')
    """

    loss: str | Loss | Objective = setting(
        default="log_loss", allowed=one_of("log_loss", "softmax", "exponential") | _LOSS
    )
    class_weight: ClassWeight = setting(default=None, allowed=CLASS_WEIGHT)

    is_distributable = True

    def make_loss(self) -> Loss | Objective:
        named = {"exponential": losses.Exponential()}
        loss = (
            named.get(self.loss, losses.LogLoss()) if isinstance(self.loss, str) else copy.deepcopy(self.loss)
        )
        return loss.for_classes(self.classes_.shape[-1]) if hasattr(loss, "for_classes") else loss

    def validation_loss(self, run: Run, data: Data) -> Callable[[np.ndarray], float]:
        """The loss that it lowers, where `Classifier` would take the log loss."""
        return GradientBoosting.validation_loss(self, run, data)

    @property
    def default_link(self) -> losses.Link:
        return losses.Link(
            "softmax" if len(self.classes_) > 2 and not is_multilabel(self.classes_) else "expit"
        )

    def __sklearn_tags__(self) -> Tags:
        return with_several_labels(super().__sklearn_tags__())
