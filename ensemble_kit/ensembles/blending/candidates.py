"""The kinds of candidate: how each is fitted on a fold, and then on all rows."""

import math
import time

import attrs
import numpy as np
from sklearn.base import clone

from ensemble_kit.core.adapter import AdaptedMember
from ensemble_kit.core.splitting import Splitter, folds_of
from ensemble_kit.data.dataset import Prebinned
from ensemble_kit.data.numeric import MAX_INDICATORS
from ensemble_kit.ensembles.blending.selection import plain_loss
from ensemble_kit.ensembles.blending.shared_bins import with_bins
from ensemble_kit.ensembles.gradient_boosting import (
    GradientBoosting,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
)
from ensemble_kit.ensembles.named import fit_learner
from ensemble_kit.ensembles.tuning import rules
from ensemble_kit.learners.network import Network
from ensemble_kit.losses import SquaredError
from ensemble_kit.protocols import Data, Learner, Member, Task

_FOLD_RATE = 0.1  # Folds need only rank and weigh the boosters, so they take long steps.

#: A network learns from at most so many encoded values, and its epochs add up to at most so many rows.
_MOST_NETWORK_VALUES, _MOST_ROW_VISITS = 20_000_000, 1_000_000
#: Networks are averaged until their epochs add up to about so many rows, in a fold and in the end.
_FOLD_VISITS, _FINAL_VISITS = 150_000, 3_000_000


@attrs.define(eq=False)
class Candidate:
    learner: Learner

    def table(self, data: Data) -> Data:
        """All the rows, in the form that its folds are taken from."""
        return data

    def fit_fold(self, data: Data, seed: int) -> Member:
        return fit_learner(self.learner, data, Task.of(data, seed=seed))

    def fit_all(self, data: Data, seed: int, allowance: float) -> Member:
        """There is time for `allowance` fits like that of the first fold."""
        return self.fit_fold(data, seed)


@attrs.define(eq=False)
class Booster(Candidate):
    """Gradient boosting whose pilot runs once, on the first fold's training rows, for all later fits."""

    learner: GradientBoosting
    _first: GradientBoosting | None = None

    def table(self, data: Data) -> Data:
        return data if data.is_sparse else data.cached(Prebinned, lambda: with_bins(data))

    def fit_fold(self, data: Data, seed: int) -> Member:
        if self._first is not None:
            return _fit(self._like_first(_FOLD_RATE, 1.0), data, seed)
        model = clone(self.learner).set_params(learning_rate=_FOLD_RATE)
        if _groups_to_split(data) is None and "groups" in data.row_arrays:
            data = attrs.evolve(data, row_arrays={})
        member, self._first = _fit(model, data, seed), model
        return member

    def fit_all(self, data: Data, seed: int, allowance: float) -> Member:
        assert self._first is not None
        n_trees = 1 if self._first.settings_.get("vector_leaves") else rules.n_targets(data)
        rate = rules.final_rate(_FOLD_RATE * self._first.n_estimators_, n_trees)
        rate = max(rate, 1.6 * _FOLD_RATE / allowance)  # All rows take about 1.6 times as long as a fold.
        model = self._like_first(min(rate, _FOLD_RATE), 1.15)  # More rows go a little further.
        return _fit(model, data, seed)

    def _like_first(self, rate: float, stretch: float) -> GradientBoosting:
        assert self._first is not None
        n_rounds = math.ceil(stretch * self._first.n_estimators_ * _FOLD_RATE / rate - 1e-9)
        changes = self._first.settings_ | {"learning_rate": rate, "n_estimators": n_rounds, "cv": None}
        if changes.get("linear_rounds"):
            changes["linear_rounds"] = int(rules.LINEAR_SHARE * n_rounds)
        return clone(self.learner).set_params(**changes | {"score_shift": 0.0})


@attrs.define(eq=False)
class BoosterUntil(Candidate):
    """For when not one fold fitted in time: boosting that keeps the rounds which end by the deadline."""

    learner: GradientBoosting
    deadline: float

    def fit_fold(self, data: Data, seed: int) -> Member:
        settings = rules.for_chosen_rounds(data, SquaredError()) | {"learning_rate": rules.PILOT_RATE}
        if settings["vector_leaves"]:
            settings |= rules.for_shared_trees(data, settings)
        self.learner.set_params(**settings, n_estimators=round(rules.LONGEST_PATH / rules.PILOT_RATE))
        self.learner.callback = lambda _: time.monotonic() > self.deadline
        member = _fit(self.learner, data, seed)
        self.learner.callback = None
        return member


@attrs.define(eq=False)
class Networks(Candidate):
    """The mean of a few networks. Pilots on the first fold's training rows find the epochs for all fits."""

    learner: Network
    cv: Splitter | None  #: for the pilots
    _n_epochs: int = 0

    def fit_fold(self, data: Data, seed: int) -> Member:
        self._n_epochs = self._n_epochs or self._best_epochs(data, seed)
        return self._fit(data, seed, _FOLD_VISITS, 1, 3)

    def fit_all(self, data: Data, seed: int, allowance: float) -> Member:
        most = int(np.clip(allowance, 1, 6))
        return self._fit(data, seed, _FINAL_VISITS, min(3, most), most)

    def _fit(self, data: Data, seed: int, n_visits: int, least: int, most: int) -> Member:
        data = _few_enough(data, seed)
        n_networks = min(max(n_visits // (self._n_epochs * len(data)), least), most)
        learner = attrs.evolve(
            self.learner, n_epochs=self._n_epochs, n_networks=n_networks, importances=_importances(data, seed)
        )
        return fit_learner(learner, data, Task.of(data, seed=seed))

    def _best_epochs(self, data: Data, seed: int) -> int:
        """Doubles them until that has failed twice running, or clearly."""
        data = _few_enough(data, seed)
        if len(data) < rules.LEAST_ROWS_TO_SPLIT:
            return 16
        present = np.ones(len(data), dtype=bool)
        training, held_out = map(
            data.take, folds_of(self.cv, data, _groups_to_split(data), present, seed)[-1]
        )
        trainer = attrs.evolve(self.learner, importances=_importances(training, seed)).prepare(training)
        loss, losses = plain_loss(held_out), {}
        for n_epochs in (2, 4, 8, 16, 32, 64, 128):
            member = trainer.fit_member(Task.of(training, seed=seed), n_epochs=n_epochs)
            (losses[n_epochs],) = loss(member.output(held_out))
            # A mean of networks overfits less than one does, so a near tie goes to the longer.
            best = max(count for count, found in losses.items() if found <= 1.005 * min(losses.values()))
            is_past = n_epochs >= 4 * best or losses[n_epochs] > (1 + 4 / len(held_out) ** 0.5) * losses[best]
            if is_past or 2 * n_epochs * len(training) > _MOST_ROW_VISITS:
                break
        return best


def default_booster(data: Data) -> GradientBoosting:
    return GradientBoostingRegressor() if data.classes is None else GradientBoostingClassifier()


def n_encoded_columns(data: Data) -> int:
    """About how many columns a linear model or a network would see."""
    return sum(min(len(column.categories or "x"), MAX_INDICATORS) for column in data.schema.columns)


def _fit(model: GradientBoosting, data: Data, seed: int) -> AdaptedMember:
    """On the checked rows themselves, whose groups then reach the pilot."""
    with model.set_params(random_state=seed).fitting() as draft:
        draft.learn(data)
    n_outputs = 1 if data.classes is None else len(data.classes)
    return AdaptedMember(model, None, data.classes, n_outputs, seen=np.arange(n_outputs))


def _groups_to_split(data: Data) -> np.ndarray | None:
    """None also if a fold has only one, so that a pilot has no group to hold out."""
    groups = data.row_arrays.get("groups")
    return None if groups is None or (groups == groups[0]).all() else groups


def _few_enough(data: Data, seed: int) -> Data:
    most = min(_MOST_NETWORK_VALUES // n_encoded_columns(data), _MOST_ROW_VISITS // 8)
    if len(data) <= most:
        return data
    return data.take(np.sort(np.random.default_rng(seed).choice(len(data), most, replace=False)))


def _importances(data: Data, seed: int) -> np.ndarray:
    """From a quick booster. Trees are far better than networks at ignoring the features that are noise."""
    model = default_booster(data).set_params(
        n_estimators=40, learning_rate=0.15, max_leaf_nodes=12, max_features=0.4, vector_leaves=True
    )
    return _fit(model, data, seed).importances(len(data.schema))
