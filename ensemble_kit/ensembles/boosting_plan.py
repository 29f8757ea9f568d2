"""Gradient boosting's settings, and how it chooses its rounds."""

import math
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
from ensemble_kit.ensembles import boosting_defaults as defaults
from ensemble_kit.learners import DecisionTreeRegressor
from ensemble_kit.learners.tree import TreeSettings

_COLUMN = NONE | integer(0) | Allowed("a column's name", lambda value: isinstance(value, str))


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
    cv: Any = setting(
        default=None,
        allowed=NONE
        | having("a splitter", "split", "get_n_splits")
        | having("(train, test) pairs", "__iter__"),
    )

    max_depth: Any = _tree_setting(default="auto", name="max_depth")
    max_leaf_nodes: Any = _tree_setting(default="auto", name="max_leaf_nodes")
    min_samples_leaf: Any = _tree_setting(default="auto", name="min_samples_leaf")
    max_features: Any = _tree_setting(default="auto", name="max_features")
    max_bins: Any = _tree_setting(default="auto", name="max_bins")
    l2_regularization: Any = _tree_setting(default="auto", name="l2_regularization")

    settings_: dict[str, Any] = fitted()
    n_estimators_: int = fitted()

    def make_loss(self) -> Any:
        raise NotImplementedError

    def _choose_settings(self, data: Data) -> dict[str, Any]:
        if is_auto(self.n_estimators):
            chosen = defaults.for_chosen_rounds(data, self.make_loss())
        else:
            chosen = defaults.for_given_rounds(data)
        if not is_auto(self.max_depth) and self.max_depth is not None:
            chosen["max_leaf_nodes"] = None
        return {
            name: value if is_auto(given := getattr(self, name)) else given for name, value in chosen.items()
        }

    def _fast_learner(self, data: Data) -> Any:
        self.settings_ = self._choose_settings(data)
        if self.estimator is not None:
            fields = attrs.fields_dict(Planned)
            for name, value in self.tree_settings().items():
                if not (np.isscalar(value) or value is None) or value != fields[name].default:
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
            run.n_rounds = math.ceil(
                defaults.LONGEST_PATH / min(self.settings_["learning_rate"], defaults.PILOT_RATE)
            )
        if "held_out" in run.state:
            return run.state["held_out"]
        if X_val is not None or y_val is not None or weights is not None:
            if X_val is None or y_val is None:
                raise ValueError("X_val and y_val must be given together.")
            return self._intake().read(X_val, y_val, weights)[0]
        if is_automatic:
            path = defaults.FINAL_STRETCH * self._find_path(run, groups)
            if is_auto(self.learning_rate):
                n_classes = 0 if run.data.classes is None else len(run.data.classes)
                self.settings_["learning_rate"] = defaults.final_rate(path, n_classes if n_classes > 2 else 1)
            run.n_rounds = math.ceil(path / self.settings_["learning_rate"])
        elif self.n_iter_no_change:
            training, validation = self._split(run, groups, self.seed_)
            if not run.data.total(len(validation)):
                raise ValueError(
                    f"n_iter_no_change needs validation rows, and {len(run.data)} sample(s) are too few."
                )
            run.data, held_out = run.data.take(training), run.data.take(validation)
            return held_out
        return None

    def _find_path(self, run: Run, groups: Any) -> float:
        """The rounds times the rate that held-out rows favour, by pilot fits that never see those rows."""
        rate = max(self.settings_["learning_rate"], defaults.PILOT_RATE)
        rounds: list[int] = []
        while run.data.n_total >= defaults.LEAST_ROWS_TO_SPLIT or self.cv is not None:
            training, validation = self._split(run, groups, self.seed_ + len(rounds))
            if not (n_held_out := run.data.total(len(validation))):
                break
            pilot = object.__new__(type(self))
            vars(pilot).update(
                vars(self) | self.settings_, learning_rate=rate, callback=None, target_loss=None
            )
            pilot._learn(
                run.data.take(training), run.present, run.state | {"held_out": run.data.take(validation)}
            )
            losses = pilot.history_["validation_loss"]
            rounds.append(defaults.rounds_needed(losses, n_held_out, run.data.classes is not None))
            if self.cv is not None or defaults.has_enough_pilots(rounds, n_held_out):
                return rate * defaults.typical_rounds(rounds, n_held_out)
        return defaults.UNVALIDATED_PATH

    def _split(self, run: Run, groups: Any, seed: int) -> tuple[np.ndarray, np.ndarray]:
        groups, splitter = present_groups(groups, run.present), self.cv
        if groups is not None and splitter is None:
            from sklearn.model_selection import GroupShuffleSplit

            splitter = GroupShuffleSplit(1, test_size=self.validation_fraction, random_state=seed % 2**32)
        if splitter is None:
            return hold_out(run.data, self.validation_fraction, seed)
        return folds_of(splitter, run.data, groups, run.present)[-1]  # In time order, it learns from most.

    def watch(self: Any, held_out: Data | None, descent: Descent) -> Validation | None:
        if held_out is None:
            return None
        patience = self.n_iter_no_change
        if is_auto(self.n_estimators) and not patience:
            patience = math.ceil(
                defaults.PATIENCE_PATH / min(self.settings_["learning_rate"], defaults.PILOT_RATE)
            )
        return Validation(
            held_out,
            Descent(descent.measure, held_out, self.init_.scores(held_out), False),
            patience,
            self.tol,
        )
