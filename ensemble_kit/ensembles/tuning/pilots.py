"""Pilots: quick fits on most of the rows, which show on the others how many rounds to take."""

import copy
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs
import numpy as np

from ensemble_kit.core import Ballot, Classifier, Regressor, Run
from ensemble_kit.core.settings import is_auto
from ensemble_kit.ensembles.tuning import rules
from ensemble_kit.ensembles.tuning.calibration import calibrate
from ensemble_kit.ensembles.tuning.outliers import find_outliers, has_one_target, ordinary_start
from ensemble_kit.jit.parallel import each
from ensemble_kit.losses.adapter import flat
from ensemble_kit.protocols import Data

if TYPE_CHECKING:
    from ensemble_kit.ensembles.tuning.settings import SelfTuning


def choose_rounds(model: "SelfTuning", run: Run) -> None:
    """Set `run.n_rounds`, and the chosen settings that depend on it."""
    settings, data, given = model.settings_, run.data, run.validation
    is_outlier = find_outliers(model, data)
    has_outliers = bool(data.workers.sum(is_outlier.sum()))
    if has_outliers and model.init is None and (start := ordinary_start(model, data, is_outlier)) is not None:
        settings["init"] = start
    if data.y.ndim == 2 and is_auto(model.vector_leaves) and settings.get("vector_leaves"):
        apart = copy.copy(model).set_params(vector_leaves=False).choose_settings(data)
        if Pilots(model, run, is_outlier, None if given is None else given.data).favour(apart):
            settings.update(apart)
    held_out = None
    if given is not None:
        is_ordinary = ~find_outliers(model, given.data)
        if not has_outliers and not data.workers.sum((~is_ordinary).sum()):  # The fit can stop by itself.
            run.n_rounds, given.patience = _limits(model, settings["learning_rate"])
            given.tolerance = model.tol
            return
        held_out, run.validation = given.data.take(np.flatnonzero(is_ordinary)), None

    pilots = Pilots(model, run, is_outlier, held_out)
    found = pilots.best_path()
    if other := _for_separable_classes(model, data, found):
        with_other = pilots.best_path(found.n_pilots, **other)
        if with_other.loss < found.loss * rules.random_cut_bar(found.n_held_out):
            settings.update(other)
            found = with_other
    path = rules.FINAL_STRETCH * max(found.path, pilots.outlier_path())
    if path < rules.NOISY_PATH and is_auto(model.max_leaf_nodes) and settings.get("max_leaf_nodes"):
        settings["max_leaf_nodes"] = rules.leaves_for_noise(settings["max_leaf_nodes"])
    if is_auto(model.score_shift) and getattr(model.loss_, "shift", None):
        settings["score_shift"] = pilots.shift(path)
    if is_auto(model.learning_rate):
        n_members = 1 if settings.get("vector_leaves") else rules.n_targets(data)
        settings["learning_rate"] = rules.final_rate(path, n_members, pilots.rate_factor)
    run.n_rounds = math.ceil(path / settings["learning_rate"])
    if is_auto(model.linear_rounds) and model.estimator is None and isinstance(model, Classifier | Regressor):
        settings["linear_rounds"] = rules.linear_rounds(data, model.loss_, run.n_rounds)


class Found(NamedTuple):
    """What some pilots show."""

    path: float
    loss: float  #: the mean of their lowest held-out losses
    n_pilots: int
    n_held_out: int  #: by each


def _for_separable_classes(model: "SelfTuning", data: Data, found: Found) -> dict[str, Any]:
    """The settings to try as well, if any. Those that the user gave stand."""
    may_change = is_auto(model.splitter) and model.estimator is None and data.workers.is_local
    if not (may_change and data.classes is not None and rules.is_nearly_separable(data, found.loss)):
        return {}
    changes = rules.for_separable_classes(data)
    return {name: value for name, value in changes.items() if is_auto(getattr(model, name))}


def _limits(model: "SelfTuning", rate: float) -> tuple[int, int]:
    """The most rounds and the patience of a fit that stops by itself."""
    rate = min(rate, rules.PILOT_RATE)
    return math.ceil(rules.LONGEST_PATH / rate), model.n_iter_no_change or math.ceil(
        rules.PATIENCE_PATH / rate
    )


def scores_of(model: "SelfTuning", data: Data) -> np.ndarray:
    return model.aggregate(Ballot(model.committee_, data))


@attrs.frozen(eq=False)
class Pilots:
    """A *path* is how far boosting goes: the rounds times the learning rate."""

    model: "SelfTuning"
    run: Run
    is_outlier: np.ndarray  #: (n,) the rows that ordinary pilots neither learn from nor are judged on
    held_out: Data | None  #: the user's validation rows

    @property
    def rate_factor(self) -> float:
        return getattr(self.model.loss_, "rate_factor", 1.0)

    @property
    def rate(self) -> float:
        return max(self.model.settings_["learning_rate"], rules.PILOT_RATE * self.rate_factor)

    def best_path(self, most: int = rules.MOST_PILOTS, **changes: object) -> Found:
        """The path that held-out rows favour. Pilots with changed settings run on all `most` splits."""
        rounds, losses, n_held_out = [], [], 0
        for training, validation in self._splits(most):
            history = self._fit(training, validation, **changes).history_
            n_held_out = validation.workers.count(validation)
            rounds.append(rules.rounds_needed(history, n_held_out, training.fitted_classes is not None))
            losses.append(history["validation_loss"].min())
            if not changes and rules.has_enough_pilots(rounds, n_held_out):
                break
        if not rounds:
            return Found(rules.UNVALIDATED_PATH, math.inf, 0, 0)
        path = self.rate * rules.typical_rounds(rounds, n_held_out)
        return Found(path, float(np.mean(losses)), len(rounds), n_held_out)

    def favour(self, other: dict[str, Any]) -> bool:
        """Whether a pilot has a clearly lower loss with the other settings than with the chosen ones."""
        for training, validation in self._splits(1):
            own, others = (
                self._fit(training, validation, **changes, scoring=None).history_["validation_loss"].min()
                for changes in (
                    {},
                    {name: value for name, value in other.items() if value != self.model.settings_[name]},
                )
            )
            return bool(others < own - rules.clear_gain(validation.workers.count(validation)) * abs(own))
        return False

    def outlier_path(self) -> float:
        """Outliers that predict each other are a rare, strong effect: the path that learns it, or else 0."""
        data, rows = self.run.data, np.flatnonzero(self.is_outlier)
        if not data.workers.count(rows):
            return 0.0
        units = rows if data.copies is None else data.copies[rows]
        distinct = np.unique(units)
        held = rows[np.isin(units, distinct[(1 + data.workers.sum_before(len(distinct))) % 2 :: 2])]
        if not data.workers.count(held):
            return 0.0
        validation = data.take(held)
        pilot = self._fit(data.take(np.delete(np.arange(len(data)), held)), validation, scoring=None)
        scores = pilot.init_.scores(validation), scores_of(pilot, validation)
        errors = [np.square(validation.y - pilot.predictions(some)).sum() for some in scores]
        before, after = data.workers.sum(np.array(errors))
        return self.rate * pilot.n_estimators_ if after < before / 2 else 0.0

    def shift(self, path: float) -> float | np.ndarray:
        """The loss's shift for held-out rows, after pilots that go as far as the final fit will."""
        rate = max(self.model.settings_["learning_rate"], rules.CALIBRATION_RATE * self.rate_factor)
        splits: list[tuple[Data, Data]] = []
        for split in self._splits(rules.CALIBRATION_SPLITS):
            splits.append(split)
            if sum(len(validation) for _, validation in splits) >= rules.CALIBRATION_ROWS:
                break

        def held_out_rows(split: tuple[Data, Data]) -> tuple[np.ndarray, ...]:
            training, validation = split
            # Fewer rows are overfitted sooner, so a pilot is like the final fit a little earlier.
            share = training.workers.count(training) / training.workers.count(self.run.data)
            n_rounds = math.ceil(path * math.sqrt(share) / rate)
            pilot = self._fit(
                training, None, n_estimators=n_rounds, learning_rate=rate, n_iter_no_change=None, scoring=None
            )
            return validation.y, flat(scores_of(pilot, validation)), validation.weights

        # Only a small table needs several, and one of its trees cannot keep the threads busy.
        is_plain = self.model.estimator is None and not self.model.verbose and self.run.data.workers.is_local
        found = each(held_out_rows, splits, heavy=is_plain)
        return calibrate(self.model, *map(np.concatenate, zip(*found, strict=True))) if found else 0.0

    def _splits(self, most: int) -> Iterator[tuple[Data, Data]]:
        """Training and validation rows: once if the user has chosen them, and never in a tiny table."""
        model, data, is_ordinary = self.model, self.run.data, ~self.is_outlier
        if self.held_out is not None:
            yield data.take(np.flatnonzero(is_ordinary)), self.held_out
        elif model.cv is not None or data.workers.count(data) >= rules.LEAST_ROWS_TO_SPLIT:
            for index in range(most if model.cv is None else 1):
                sides = model.split(self.run, model.seed_ + index)
                training, validation = (data.take(rows[is_ordinary[rows]]) for rows in sides)
                if not validation.workers.count(validation):
                    return
                if has_one_target(training) and not has_one_target(data):
                    continue  # All the rare events are held out, so the pilot would have nothing to learn.
                yield training, validation

    def _fit(self, training: Data, validation: Data | None, **changes: object) -> "SelfTuning":
        pilot, (n_rounds, patience) = copy.copy(self.model), _limits(self.model, self.rate)
        vars(pilot).update(self.model.settings_, n_estimators=n_rounds, n_iter_no_change=patience)
        vars(pilot).update(learning_rate=self.rate, score_shift=0.0, callback=None, target_loss=None)
        vars(pilot).update(changes, _is_calibrating_pilot=self.model.calibrates)
        pilot.learn(training, validation=validation)
        return pilot
