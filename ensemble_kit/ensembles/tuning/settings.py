"""Gradient boosting's settings, and the hooks in which each "auto" becomes a value."""

from collections.abc import Sequence
from typing import Any, cast

import attrs
import numpy as np

from ensemble_kit.core import Boosting, Run, Turn, estimator_class
from ensemble_kit.core.settings import (
    AUTO,
    BOOLEAN,
    NONE,
    Allowed,
    Auto,
    fitted,
    having,
    integer,
    is_auto,
    list_of,
    number,
    one_of,
    setting,
)
from ensemble_kit.core.tasks import fit_task
from ensemble_kit.ensembles.starting_point import Init, StartingPoint
from ensemble_kit.ensembles.tuning import rules
from ensemble_kit.ensembles.tuning.calibration import final_shift
from ensemble_kit.ensembles.tuning.pilots import choose_rounds
from ensemble_kit.learners import DecisionTreeRegressor
from ensemble_kit.learners.linear_tree import LinearTreeTrainer
from ensemble_kit.learners.tree import TreeSettings
from ensemble_kit.losses.several import MultiLabel, MultiTarget
from ensemble_kit.protocols import Data, Learner, Loss, Member, Objective
from ensemble_kit.toolkit import LeafRegression, TreeTrainer

_COLUMN = NONE | integer(0) | Allowed("a column's name", lambda value: isinstance(value, str))
_FINITE = number("(-inf, inf)")
_SCORES = _FINITE | list_of(_FINITE, "one for each score")


def _tree_setting(*, default: str, name: str) -> Any:
    return setting(default=default, allowed=AUTO | attrs.fields_dict(TreeSettings)[name].metadata["allowed"])


@estimator_class
class SelfTuning(TreeSettings, Boosting):
    """The settings of gradient boosting, and the hooks in which each "auto" becomes a value.

    n_estimators : that many rounds, or "auto": a pilot fit finds the rounds on held-out rows, and then all
        rows are fitted. `settings_` shows what each "auto" became, and `n_estimators_` the rounds.
    subsample : the share of the rows that each round draws.
    init : where the scores start. None is the best constant; or "zero", a number, or a model, fitted or not.
    score_shift : added to the scores after the last round. "auto" calibrates quantiles, spreads and totals.
    vector_leaves : with many classes, or several targets or labels: one tree for all in each round, and not
        one for each. "auto" is True if `n_estimators` is "auto" too, unless pilots show that the
        targets or labels do better apart.
    linear_rounds : the trees of so many first rounds have linear leaves, as in `LinearTreeRegressor`.
        "auto" is 0 for a given number of rounds, and otherwise up to a tenth of them.
    splitter : "best", or "random" for one random cut a feature. "auto" is "best", unless the rounds are
        "auto" too and pilots show that random cuts part nearly separable classes better.
    target_loss : stop once the mean training loss is at most this.
    estimator : any regressor, also in a classifier. None is a tree with the settings below.
    learning_rate : multiplies each member. A lower rate needs more rounds, and is usually more accurate.
        "auto" is 0.1 for a given number of rounds, and otherwise as low as about 1,000 trees allow.
    offset : a column of `X` that is added to the score. Members do not see it.
    exposure : a column of `X` that multiplies the prediction, under a log link. Members do not see it.
    max_depth : the most splits on the way to a leaf. "auto" is no limit.
    max_leaf_nodes : the most leaves. "auto" is 31 for a given number of rounds, and otherwise grows with the
        rows; it is no limit if `max_depth` is given.
    settings_ : the value of each setting that may be "auto".
    loss_ : the loss, as an object.
    """

    n_estimators: Any = setting(default="auto", allowed=AUTO | integer(1))
    learning_rate: float | Auto = setting(default="auto", allowed=AUTO | number("(0, inf)"))
    subsample: float | Auto = setting(default="auto", allowed=AUTO | number("(0, 1]"))
    init: Init = setting(default=None, allowed=one_of(None, "zero") | _SCORES | having("a model", "predict"))
    offset: str | int | None = setting(default=None, allowed=_COLUMN)
    exposure: str | int | None = setting(default=None, allowed=_COLUMN)
    score_shift: float | Sequence[float] | Auto = setting(default="auto", allowed=AUTO | _SCORES)
    target_loss: float | None = setting(default=None, allowed=NONE | number("(-inf, inf)"))

    max_depth: Any = _tree_setting(default="auto", name="max_depth")
    max_leaf_nodes: Any = _tree_setting(default="auto", name="max_leaf_nodes")
    min_samples_leaf: Any = _tree_setting(default="auto", name="min_samples_leaf")
    max_features: Any = _tree_setting(default="auto", name="max_features")
    max_bins: Any = _tree_setting(default="auto", name="max_bins")
    l2_regularization: Any = _tree_setting(default="auto", name="l2_regularization")
    vector_leaves: bool | Auto = setting(default="auto", allowed=AUTO | BOOLEAN)
    linear_rounds: int | Auto = setting(default="auto", allowed=AUTO | integer(0))
    splitter: str = setting(default="auto", allowed=AUTO | one_of("best", "random"))

    settings_: dict[str, Any] = fitted()
    loss_: Loss | Objective = fitted()
    init_: StartingPoint = fitted()

    def make_loss(self) -> Loss | Objective:
        raise NotImplementedError

    def plan(self, run: Run) -> None:
        loss = self.make_loss()
        if run.data.y.ndim == 2 and not isinstance(loss, MultiTarget):
            loss = MultiTarget(loss) if run.data.label_classes is None else MultiLabel(loss)
        if not self.committee_.members:
            self.loss_ = loss
        elif isinstance(loss, MultiTarget) and run.data.y.shape[1] != len(self.init_.constant):
            raise ValueError("warm_start cannot go on with another number of targets.")
        elif type(loss) is not type(self.loss_):
            raise ValueError("warm_start cannot go on with another loss.")
        self.settings_ = self.choose_settings(run.data)
        if not is_auto(self.n_estimators):
            super().plan(run)
        elif self.warm_start:
            raise ValueError(
                'warm_start adds a fixed number of rounds: give n_estimators an integer, not "auto".'
            )
        else:
            choose_rounds(self, run)

    def choose_settings(self, data: Data) -> dict[str, Any]:
        """The value of each setting that may be "auto"."""
        defaults = rules.for_chosen_rounds if is_auto(self.n_estimators) else rules.for_given_rounds
        chosen = defaults(data, self.loss_)
        if self.committee_.members:  # A warm start goes on with the same kind of round.
            chosen["vector_leaves"] = self.settings_.get("vector_leaves", False)
        if not is_auto(self.vector_leaves):
            chosen["vector_leaves"] = self.vector_leaves
        if self.ccp_alpha or self.min_impurity_decrease:  # They measure the impurity of one output.
            chosen["vector_leaves"] = False
        if not is_auto(self.linear_rounds) and self.linear_rounds:
            if not is_auto(self.vector_leaves) and self.vector_leaves:
                raise ValueError("linear_rounds needs a tree for each output, and not vector_leaves=True.")
            chosen["vector_leaves"] = False
        if chosen["vector_leaves"] and is_auto(self.n_estimators):
            chosen |= rules.for_shared_trees(data, chosen)
        if not is_auto(self.max_depth) and self.max_depth is not None:
            chosen["max_leaf_nodes"] = None
        chosen |= {name: getattr(self, name) for name in chosen if not is_auto(getattr(self, name))}
        if self.estimator is not None:
            for name, value in self._default_tree_settings().items():
                default = attrs.fields_dict(SelfTuning)[name].default
                if not isinstance(value, str | float | int | None) or value != default:
                    raise ValueError(
                        f"{name} is a setting of the default tree, so it cannot go with `estimator`."
                    )
                chosen.pop(name, None)
        return chosen

    def choose_learner(self, data: Data) -> Learner:
        settings = {k: self.settings_.get(k, v) for k, v in self._default_tree_settings().items()}
        del settings["linear_rounds"]
        return DecisionTreeRegressor(**settings)

    def _default_tree_settings(self) -> dict[str, Any]:
        own = "vector_leaves", "linear_rounds", "splitter"
        return self.tree_settings() | {name: getattr(self, name) for name in own}

    def fit_member(self, run: Run, turn: Turn, out: np.ndarray | None) -> Member:
        """In the first `linear_rounds`, the default tree gets linear leaves."""
        if turn.index >= self.settings_.get("linear_rounds", 0):
            return super().fit_member(run, turn, out)
        if not hasattr(run, "leaf_regression"):
            vars(run)["leaf_regression"] = LeafRegression(run.data, rules.LINEAR_RIDGE, self.monotonic_cst)
        trainer = LinearTreeTrainer(cast(TreeTrainer, run.trainer), vars(run)["leaf_regression"])
        return fit_task(trainer, run.data, self.next_task(run, turn), out)

    @property
    def calibrates(self) -> bool:
        """Whether the final model's scores will be shifted, as held-out rows show."""
        is_automatic = is_auto(self.n_estimators) and is_auto(self.score_shift)
        return is_automatic or getattr(self, "_is_calibrating_pilot", False)

    def finish(self, run: Run) -> None:
        if is_auto(self.n_estimators) and is_auto(self.score_shift):
            self.settings_["score_shift"] = final_shift(self, run)
        self.init_ = self.init_.shifted(self.settings_["score_shift"])
