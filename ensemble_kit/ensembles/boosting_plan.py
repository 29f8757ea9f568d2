"""Gradient boosting's settings, and how it chooses its rounds."""

import math
from typing import Any

import attrs
import numpy as np

from ensemble_kit.core import Ballot, Ensemble, Run, estimator_class
from ensemble_kit.core.aggregation import Committee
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
from ensemble_kit.core.starting_point import StartingPoint, has_log_link
from ensemble_kit.core.stopping import Validation
from ensemble_kit.data.dataset import Data
from ensemble_kit.ensembles import boosting_defaults as defaults
from ensemble_kit.ensembles.boosting_outliers import find_outliers, outliers_move_the_start
from ensemble_kit.learners import DecisionTreeRegressor
from ensemble_kit.learners.tree import TreeSettings

_COLUMN = NONE | integer(0) | Allowed("a column's name", lambda value: isinstance(value, str))


def _tree_setting(*, default: str, name: str) -> Any:
    return setting(default=default, allowed=AUTO | attrs.fields_dict(TreeSettings)[name].metadata["allowed"])


def _scores(model: Any, data: Data) -> np.ndarray:
    return model.aggregate(Ballot(model.committee_, data, len(model.committee_.members)))


@estimator_class
class Planned(TreeSettings, Ensemble):
    """Besides `Ensemble`'s settings and, for the default tree, `TreeSettings`:

    n_estimators : that many rounds, or "auto": a pilot fit finds the rounds on held-out rows, and then all
        rows are fitted. `settings_` shows what each "auto" became, and `n_estimators_` the rounds.
    learning_rate : multiplies each member.
    subsample : the share of the rows that each round draws.
    init : where the scores start. None is the best constant; or "zero", a number, or a model, fitted or not.
    offset, exposure : a column of `X` that is added to the score, or whose logarithm is.
    score_shift : added to every score after the last round. "auto" calibrates quantiles and totals.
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
    score_shift: Any = setting(default="auto", allowed=AUTO | number("(-inf, inf)"))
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
            chosen = defaults.for_given_rounds(data, self.make_loss())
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
        if "pilot" in run.state:
            return run.state["pilot"]
        given = run.state.get("held_out")
        if X_val is not None or y_val is not None or weights is not None:
            if X_val is None or y_val is None:
                raise ValueError("X_val and y_val must be given together.")
            given = self._intake().read(X_val, y_val, weights)[0]
        if is_automatic:
            is_outlier = self._find_outliers(run)
            if given is not None:
                ordinary = given.take(np.flatnonzero(~self._outliers_among(run.data, given)))
                if not run.data.total(is_outlier.sum() + len(given) - len(ordinary)):
                    return given
                given = ordinary

            def split(number: int) -> tuple[Data, Data]:
                if given is not None:
                    return run.data.take(np.flatnonzero(~is_outlier)), given
                training, validation = self._split(run, groups, self.seed_ + number)
                return run.data.take(training[~is_outlier[training]]), run.data.take(
                    validation[~is_outlier[validation]]
                )

            n_splits = 1 if given is not None or self.cv is not None else None
            path = max(self._find_path(run, split, n_splits), self._outlier_path(run, is_outlier))
            path *= defaults.FINAL_STRETCH
            if is_auto(self.learning_rate):
                n_classes = 0 if run.data.classes is None else len(run.data.classes)
                self.settings_["learning_rate"] = defaults.final_rate(path, n_classes if n_classes > 2 else 1)
            run.n_rounds = math.ceil(path / self.settings_["learning_rate"])
            if is_auto(self.score_shift) and getattr(self.make_loss(), "shift", None):
                self.settings_["score_shift"] = self._find_shift(run, split, n_splits, path)
        elif given is not None:
            return given
        elif self.n_iter_no_change:
            training, validation = self._split(run, groups, self.seed_)
            if not run.data.total(len(validation)):
                raise ValueError(
                    f"n_iter_no_change needs validation rows, and {len(run.data)} sample(s) are too few."
                )
            run.data, held_out = run.data.take(training), run.data.take(validation)
            return held_out
        return None

    def _gradients(self, data: Data, at: Data) -> np.ndarray:
        """The gradients of the rows `at`, where a fit on `data` starts."""
        loss = self.make_loss()
        if hasattr(loss, "check_target") and data.y.any():
            loss.check_target(data.y)
        start = StartingPoint.fit(loss, data, self.init, self.offset, self.exposure, self.seed_ % 2**32)
        descent = Descent(loss, at, start.scores(at))
        descent.step()
        return descent.downhill[:, 0] / at.weights

    def _outliers_among(self, data: Data, rows: Data) -> np.ndarray:
        if data.classes is not None:
            return np.zeros(len(rows), dtype=bool)
        return find_outliers(rows, self._gradients(data, rows))

    def _find_outliers(self, run: Run) -> np.ndarray:
        """If outliers would move the start far from the other rows, it is set from those."""
        data = run.data
        is_outlier = self._outliers_among(data, data)
        is_asked = self.init is None and data.total(is_outlier.sum())
        if is_asked and outliers_move_the_start(data, self._gradients(data, data), is_outlier):
            run.state["ordinary"] = ordinary = data.take(np.flatnonzero(~is_outlier))
            start = StartingPoint.fit(self.make_loss(), ordinary, None, self.offset, self.exposure, 0)
            self.settings_["init"] = float(start.constant[0])
        return is_outlier

    def _pilot(self, run: Run, training: Data, validation: Data | None, **changes: Any) -> Any:
        pilot = object.__new__(type(self))
        rate = max(self.settings_["learning_rate"], defaults.PILOT_RATE)
        fixed = {"learning_rate": rate, "callback": None, "target_loss": None, "score_shift": 0.0}
        vars(pilot).update(vars(self) | self.settings_ | fixed | changes)
        pilot._learn(training, run.present, run.state | {"pilot": validation})
        return pilot

    def _find_path(self, run: Run, split: Any, n_splits: int | None) -> float:
        """The rounds times the rate that held-out rows favour, by pilot fits that never see those rows."""
        rounds: list[int] = []
        while run.data.n_total >= defaults.LEAST_ROWS_TO_SPLIT or n_splits:
            training, validation = split(len(rounds))
            if not (n_held_out := validation.n_total):
                break
            pilot = self._pilot(run, training, validation)
            losses = pilot.history_["validation_loss"]
            rounds.append(defaults.rounds_needed(losses, n_held_out, run.data.classes is not None))
            if n_splits or defaults.has_enough_pilots(rounds, n_held_out):
                return pilot.learning_rate * defaults.typical_rounds(rounds, n_held_out)
        return defaults.UNVALIDATED_PATH

    def _outlier_path(self, run: Run, is_outlier: np.ndarray) -> float:
        """Outliers that predict each other are a rare, strong effect: the path that learns it, or else 0."""
        data = run.data
        rows = np.flatnonzero(is_outlier)
        units = rows if data.copies is None else data.copies[rows]
        is_held = np.isin(np.arange(len(data)), rows[np.isin(units, np.unique(units)[1::2])])
        if not data.total(is_held.sum()):
            return 0.0
        training, validation = data.take(np.flatnonzero(~is_held)), data.take(np.flatnonzero(is_held))
        pilot = self._pilot(run, training, validation)
        scores = pilot.init_.scores(validation), _scores(pilot, validation)
        errors = [np.square(validation.y - pilot._predictions(some)).sum() for some in scores]
        before, after = data.total(np.array(errors))
        return pilot.learning_rate * pilot.n_estimators_ if after < before / 2 else 0.0

    def _find_shift(self, run: Run, split: Any, n_splits: int | None, path: float) -> float:
        """The loss's shift for held-out rows, after pilots that go as far as the final fit will."""
        found: list[tuple[np.ndarray, ...]] = []
        n_rounds = math.ceil(path / max(self.settings_["learning_rate"], defaults.PILOT_RATE))
        can_split = len(run.data) >= defaults.LEAST_ROWS_TO_SPLIT
        for index in range(n_splits or (defaults.CALIBRATION_SPLITS if can_split else 0)):
            training, validation = split(index)
            if not len(validation) or sum(len(y) for y, _, _ in found) >= defaults.CALIBRATION_ROWS:
                break
            pilot = self._pilot(run, training, None, n_estimators=n_rounds)
            found.append((validation.y, _scores(pilot, validation)[:, 0], validation.weights))
        return self.make_loss().shift(*map(np.concatenate, zip(*found, strict=True))) if found else 0.0

    def calibrate(self: Any, run: Run, held_out: Data | None, balanced: Data) -> None:
        """Settle the shifts that need the final members."""
        if is_auto(self.n_estimators) and is_auto(self.score_shift):
            self.committee_ = Committee(tuple(run.members), np.array(run.weights))
            if held_out is not None and getattr(self.loss_, "shift", None):
                scores = _scores(self, held_out)[:, 0]
                self.settings_["score_shift"] = self.loss_.shift(held_out.y, scores, held_out.weights)
            elif balanced.classes is None and has_log_link(self.loss_):
                amounts = np.array([balanced.y, np.exp(_scores(self, balanced)[:, 0])])
                observed, expected = balanced.total((amounts * balanced.weights).sum(axis=1))
                self.settings_["score_shift"] = math.log(observed / expected)
        self.init_ = attrs.evolve(self.init_, shift=float(self.settings_["score_shift"]))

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
