"""Gradient boosting's settings, and how it chooses those that are left on "auto"."""

from typing import Any

import attrs
import numpy as np

from ensemble_kit.core import Ensemble, Run, estimator_class
from ensemble_kit.core.descent import Descent
from ensemble_kit.core.settings import (
    AUTO,
    NONE,
    Allowed,
    fitted,
    having,
    integer,
    is_auto,
    number,
    one_of,
    setting,
)
from ensemble_kit.core.splitting import folds_of, hold_out, present_groups
from ensemble_kit.core.stopping import Validation
from ensemble_kit.data.dataset import Data
from ensemble_kit.learners import DecisionTreeRegressor
from ensemble_kit.learners.tree import TreeSettings

_COLUMN = NONE | integer(0) | Allowed("a column's name", lambda value: isinstance(value, str))
_LEAST_ROWS_TO_SPLIT = 50


def _tree_setting(*, default: str, name: str) -> Any:
    return setting(default=default, allowed=AUTO | attrs.fields_dict(TreeSettings)[name].metadata["allowed"])


@estimator_class
class Planned(TreeSettings, Ensemble):
    """Besides `Ensemble`'s settings and, for the default tree, `TreeSettings`:

    n_estimators : that many rounds, or "auto": a pilot fit finds the rounds on held-out rows, and then all
        rows are fitted. `settings_` shows what each "auto" became, and `n_estimators_` the rounds.
    learning_rate : multiplies each member.
    subsample : the share of the rows that each round draws.
    init : where the scores start. None is the best constant; or "zero", a number, or a model, fitted or not.
    offset, exposure : a column of `X` that is added to the score, or whose logarithm is.
    target_loss : stop once the mean training loss is at most this.
    n_iter_no_change, tol : stop after that many rounds in which the validation loss has not fallen by more
        than `tol`, and keep the best round.
    validation_fraction, cv : the share of rows held out for validation, or a splitter whose last split does.
    """

    n_estimators: Any = setting(default="auto", allowed=AUTO | integer(1))
    learning_rate: Any = setting(default="auto", allowed=AUTO | number("(0, inf)"))
    subsample: Any = setting(default="auto", allowed=AUTO | number("(0, 1]"))
    init: Any = setting(
        default=None, allowed=one_of(None, "zero") | number("(-inf, inf)") | having("a model", "predict")
    )
    offset: Any = setting(default=None, allowed=_COLUMN)
    exposure: Any = setting(default=None, allowed=_COLUMN)
    target_loss: float | None = setting(default=None, allowed=NONE | number("(-inf, inf)"))
    n_iter_no_change: int | None = setting(default=None, allowed=NONE | integer(1))
    tol: float = setting(default=0.0, allowed=number("[0, inf)"))
    validation_fraction: float = setting(default=0.15, allowed=number("(0, 1)"))
    cv: Any = setting(default=None, allowed=NONE | having("a splitter", "split", "get_n_splits") | having("(train, test) pairs", "__iter__"))

    max_depth: Any = _tree_setting(default="auto", name="max_depth")
    max_leaf_nodes: Any = _tree_setting(default="auto", name="max_leaf_nodes")
    min_samples_leaf: Any = _tree_setting(default="auto", name="min_samples_leaf")
    max_features: Any = _tree_setting(default="auto", name="max_features")
    max_bins: Any = _tree_setting(default="auto", name="max_bins")
    l2_regularization: Any = _tree_setting(default="auto", name="l2_regularization")

    settings_: dict[str, Any] = fitted()
    n_estimators_: int = fitted()

    def _choose_settings(self, data: Data) -> dict[str, Any]:
        n_rows = data.n_total
        chosen = {
            "learning_rate": 0.1,
            "subsample": 1.0,
            "max_depth": None,
            "max_leaf_nodes": 31 if is_auto(self.max_depth) or self.max_depth is None else None,
            "min_samples_leaf": int(np.clip(n_rows // 50, 1, 20)),
            "max_features": None,
            "max_bins": 255,
            "l2_regularization": 0.0,
        }
        if is_auto(self.n_estimators) and self.estimator is None:
            chosen |= {
                "learning_rate": 0.05,
                "subsample": 0.8,
                "min_samples_leaf": min(5, chosen["min_samples_leaf"]),
                "max_features": 0.3,
                "l2_regularization": 3.0,
            }
        return {
            name: value if is_auto(given := getattr(self, name)) else given for name, value in chosen.items()
        }

    def _fast_learner(self, data: Data) -> Any:
        self.settings_ = self._choose_settings(data)
        if self.estimator is not None:
            defaults = attrs.fields_dict(Planned)
            for name, value in self.tree_settings().items():
                if not (np.isscalar(value) or value is None) or value != defaults[name].default:
                    raise ValueError(
                        f"{name} is a setting of the default tree, so it cannot go with `estimator`."
                    )
                self.settings_.pop(name, None)
        return super()._fast_learner(data)

    def choose_learner(self, data: Data) -> Any:
        return DecisionTreeRegressor(**{k: self.settings_.get(k, v) for k, v in self.tree_settings().items()})

    def plan(self, run: Run) -> Data | None:
        """Settle the rounds and the training rows, and return the validation rows, if there are any."""
        (X_val, y_val, weights), groups = run.state["given"], run.state["groups"]
        is_automatic = is_auto(self.n_estimators)
        if is_automatic and self.warm_start:
            raise ValueError(
                'warm_start adds a fixed number of rounds: give n_estimators an integer, not "auto".'
            )
        if is_automatic:
            run.n_rounds = int(150 / min(self.settings_["learning_rate"], 1))
        if "held_out" in run.state:
            return run.state["held_out"]
        if X_val is not None or y_val is not None or weights is not None:
            if X_val is None or y_val is None:
                raise ValueError("X_val and y_val must be given together.")
            return self._intake().read(X_val, y_val, weights)[0]
        if not (is_automatic or self.n_iter_no_change):
            return None
        training, validation = self._split(run, groups)
        if not is_automatic:
            if not run.data.total(len(validation)):
                raise ValueError(
                    f"n_iter_no_change needs validation rows, and {len(run.data)} sample(s) are too few."
                )
            run.data, held_out = run.data.take(training), run.data.take(validation)
            return held_out
        if run.data.n_total < _LEAST_ROWS_TO_SPLIT or not run.data.total(len(validation)):
            run.n_rounds = int(np.ceil(10 / self.settings_["learning_rate"]))
            return None
        pilot = object.__new__(type(self))
        vars(pilot).update(vars(self), callback=None, target_loss=None, **self.settings_)
        pilot._learn(
            run.data.take(training), run.present, run.state | {"held_out": run.data.take(validation)}
        )
        run.n_rounds = int(np.ceil(pilot.n_estimators_ * 1.1))
        return None

    def _split(self, run: Run, groups: Any) -> tuple[np.ndarray, np.ndarray]:
        groups, splitter = present_groups(groups, run.present), self.cv
        if groups is not None and splitter is None:
            from sklearn.model_selection import GroupShuffleSplit

            splitter = GroupShuffleSplit(
                1, test_size=self.validation_fraction, random_state=self.seed_ % 2**32
            )
        if splitter is None:
            return hold_out(run.data, self.validation_fraction, self.seed_)
        return folds_of(splitter, run.data, groups, run.present)[-1]  # In time order, it learns from most.

    def watch(self: Any, held_out: Data | None, descent: Descent) -> Validation | None:
        if held_out is None:
            return None
        patience = self.n_iter_no_change
        if is_auto(self.n_estimators) and not patience:
            patience = int(np.ceil(2 / min(self.settings_["learning_rate"], 0.2)))
        return Validation(
            held_out,
            Descent(descent.measure, held_out, self.init_.scores(held_out), False),
            patience,
            self.tol,
        )
