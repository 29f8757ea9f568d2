"""The models that `AutoEnsemble` tries. docs/accuracy.md has the evidence for them."""

import math
import time

import attrs
import numpy as np
from sklearn.base import clone

from ensemble_kit.core.adapter import AdaptedMember
from ensemble_kit.ensembles.forest import ExtraTreesClassifier, ExtraTreesRegressor
from ensemble_kit.ensembles.gradient_boosting import (
    GradientBoosting,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
)
from ensemble_kit.ensembles.named import fit_learner
from ensemble_kit.ensembles.tuning import rules
from ensemble_kit.learners import DecisionTreeRegressor, LinearRegressor
from ensemble_kit.losses import SquaredError
from ensemble_kit.protocols import Data, Learner, Member, Task

DEFAULT_NAMES = (
    "boosting",
    "random_cut_boosting",
    "deep_boosting",
    "shallow_boosting",
    "extra_trees",
    "linear",
)

_FOLD_RATE = 0.1  # Folds need only rank and weigh the boosters, so they take long steps.
_MOST_LINEAR_COLUMNS = 500


@attrs.define(eq=False)
class Candidate:
    learner: Learner

    def fit_fold(self, data: Data, seed: int) -> Member:
        return fit_learner(self.learner, data, Task.of(data, seed=seed))

    def fit_all(self, data: Data, seed: int) -> Member:
        return self.fit_fold(data, seed)


@attrs.define(eq=False)
class Booster(Candidate):
    """Gradient boosting whose pilot runs once, on the first fold's training rows, for all later fits."""

    learner: GradientBoosting
    _first: GradientBoosting | None = None

    def fit_fold(self, data: Data, seed: int) -> Member:
        if self._first is not None:
            return _fit(self._like_first(_FOLD_RATE, 1.0), data, seed)
        model = clone(self.learner).set_params(learning_rate=_FOLD_RATE)
        groups = data.row_arrays.get("groups")
        if groups is not None and (groups == groups[0]).all():  # The pilot has no group to hold out.
            data = attrs.evolve(data, row_arrays={})
        member, self._first = _fit(model, data, seed), model
        return member

    def fit_all(self, data: Data, seed: int) -> Member:
        assert self._first is not None
        path = _FOLD_RATE * self._first.n_estimators_
        rate = rules.final_rate(path, self._first.init_.constant.size)
        return _fit(
            self._like_first(min(rate, _FOLD_RATE), 1.15), data, seed
        )  # More rows go a little further.

    def _like_first(self, rate: float, stretch: float) -> GradientBoosting:
        assert self._first is not None
        n_rounds = math.ceil(stretch * self._first.n_estimators_ * _FOLD_RATE / rate - 1e-9)
        changes = self._first.settings_ | {"learning_rate": rate, "n_estimators": n_rounds, "cv": None}
        return clone(self.learner).set_params(**changes)


@attrs.define(eq=False)
class BoosterUntil(Candidate):
    """For when not one fold fitted in time: boosting that keeps the rounds which end by the deadline."""

    learner: GradientBoosting
    deadline: float

    def fit_fold(self, data: Data, seed: int) -> Member:
        self.learner.set_params(n_estimators=200, callback=lambda _: time.monotonic() > self.deadline)
        member = _fit(self.learner, data, seed)
        self.learner.callback = None
        return member


def default_booster(data: Data) -> GradientBoosting:
    return GradientBoostingRegressor() if data.classes is None else GradientBoostingClassifier()


def _fit(model: GradientBoosting, data: Data, seed: int) -> Member:
    """On the checked rows themselves, whose groups then reach the pilot."""
    with model.set_params(random_state=seed).fitting() as draft:
        draft.learn(data)
    n_outputs = 1 if data.classes is None else len(data.classes)
    return AdaptedMember(model, None, data.classes, n_outputs, seen=np.arange(n_outputs))


def default_candidates(data: Data, cv: object) -> dict[str, Candidate]:
    """The likeliest first, since a time limit may cut the list short. `cv` is a splitter for the pilots."""
    classifies = data.classes is not None
    usual = rules.for_chosen_rounds(data, SquaredError())
    n_leaves, penalty = usual["max_leaf_nodes"], usual["l2_regularization"]

    def booster(**settings: object) -> Booster:
        return Booster(default_booster(data).set_params(cv=cv, **settings))

    random_cuts = DecisionTreeRegressor(
        splitter="random",
        max_leaf_nodes=2 * n_leaves,
        max_features=0.6,
        l2_regularization=penalty,
        max_bins=255,
    )
    extra_trees = ExtraTreesClassifier if classifies else ExtraTreesRegressor
    candidates = {
        "boosting": booster(),
        "random_cut_boosting": booster(estimator=random_cuts),
        "deep_boosting": booster(max_leaf_nodes=min(4 * n_leaves, 1023), min_samples_leaf=10),
        "shallow_boosting": booster(max_depth=3),
        "extra_trees": Candidate(extra_trees(max_features=0.5, min_samples_leaf=max(2, len(data) // 20_000))),
    }
    n_columns = sum(min(len(column.categories or "x"), 100) for column in data.schema.columns)
    if n_columns <= _MOST_LINEAR_COLUMNS:
        linear = LinearRegressor(l2_regularization=10.0)
        logistic = GradientBoostingClassifier(linear, n_estimators=30, learning_rate=1.0)
        candidates["linear"] = Candidate(logistic if classifies else linear)
    return candidates
