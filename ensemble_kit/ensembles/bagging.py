"""Bagging: each member learns from its own random draw of rows, and all have an equal say."""

from typing import Any

import attrs
import numpy as np

from ensemble_kit.core import Ballot, Classifier, Regressor, Run, Turn, estimator_class
from ensemble_kit.core.out_of_bag import OutOfBag
from ensemble_kit.core.sampling import Bag, Balanced, WeightedDraw
from ensemble_kit.core.settings import (
    BOOLEAN,
    CLASS_WEIGHT,
    NONE,
    fitted,
    having,
    integer,
    number,
    one_of,
    setting,
    share_of,
)
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.limits import MAX_BAGS, MAX_ROWS, check_limit
from ensemble_kit.data.validation import OWN_WEIGHTS
from ensemble_kit.learners import DecisionTreeClassifier, DecisionTreeRegressor
from ensemble_kit.protocols import Task

BOOTSTRAP = BOOLEAN | one_of("auto", "unique", "partition", "balanced") | having("a Sampler", "draw")


@estimator_class
class Bagging(OutOfBag):
    """Bootstrap aggregating (Breiman, 1996). Besides `Ensemble`'s settings:

    bootstrap : True draws rows with replacement and False without. "unique" draws with replacement and drops
        the repeats, "partition" gives each member a part of its own, and "balanced" draws equally from each
        class. Or pass a `Sampler`. "auto" is True if the rows' weights differ, and False if not. Heavier
        rows are drawn more often, unless a member gets all rows, a partition's or a `Sampler`'s.
    max_samples, max_features : how many rows and features each member draws: a count or a share.
    oob_score : score each row by the members that did not draw it. True, or a metric(y, predicted).
    """

    bootstrap: Any = setting(default=True, allowed=BOOTSTRAP)
    max_samples: Any = setting(default=None, allowed=NONE | integer(1) | number("(0, 1]"))
    max_features: Any = setting(default=1.0, allowed=NONE | integer(1) | number("(0, 1]"))

    def start(self, run: Run) -> None:
        n_rows, n_features = len(run.data), len(run.data.schema)
        size, n_drawn_features = (
            share_of(self.max_samples or 1.0, n_rows),
            self._n_member_features(n_features),
        )
        check_limit(run.n_rounds, MAX_BAGS, "members in n_estimators")
        check_limit(size, MAX_ROWS, "draws in max_samples")
        sampler = Balanced() if self.bootstrap == "balanced" else self.bootstrap
        mode = None if hasattr(sampler, "draw") else self.bootstrap
        if mode == "auto":
            mode = run.data.is_weighted
        weights = run.data.weights
        if mode is None and self.bootstrap == "balanced" and run.data.is_weighted:
            size = int(sampler.draw(run.data, size, Turn(self.seed_, 0).random).sum())
            mode, weights = True, weights / np.bincount(run.data.y)[run.data.y]
        if size > n_rows and mode in (False, "partition"):
            raise ValueError(
                f"max_samples={size} is more than the {n_rows} rows, and the draw has no replacement."
            )
        if n_drawn_features > n_features:
            raise ValueError(f"max_features={n_drawn_features} is more than the {n_features} features.")
        kept = list(getattr(self, "bags_", []))
        if mode == "partition" and (run.n_rounds > n_rows or len(kept) not in (0, run.n_rounds)):
            raise ValueError(
                f'bootstrap="partition" cuts the {n_rows} rows into n_estimators={run.n_rounds} parts at '
                "once: it needs a row for each, and warm_start cannot add more."
            )
        turns = [Turn(self.seed_, index) for index in range(len(kept), run.n_rounds)]
        bags = [Bag(turn, mode, n_rows, size, run.n_rounds, n_features, n_drawn_features) for turn in turns]
        if run.data.is_weighted and (mode in (True, "unique") or (mode in (False,) and size < n_rows)):
            draw = WeightedDraw.of(weights, size, replace=bool(mode))
            earlier = kept[-1].weighted if kept else None
            if (
                earlier
                and earlier.replace == draw.replace
                and np.array_equal(earlier.expected, draw.expected)
            ):
                draw = earlier  # Warm starts on the same weights store them once.
            bags = [attrs.evolve(bag, weighted=draw) for bag in bags]
            run.data = _with_remaining_weights(run.data, draw, repeats=mode not in (False, "unique"))
        self.bags_ = kept + [bag.with_sample(sampler, run.data) if mode is None else bag for bag in bags]
        super().start(run)

    def _n_member_features(self, n_features: int) -> int:
        return share_of(self.max_features or 1.0, n_features)

    def next_task(self, run: Run, turn: Turn) -> Task:
        bag = self.bags_[turn.index]
        return Task.of(
            run.data, counts=bag.counts(), features=bag.features(), seed=turn.seed, votes=self.counts_votes
        )

    def aggregate(self, ballot: Ballot) -> np.ndarray:
        return ballot.mean(votes=self.counts_votes)

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """The rows that each member drew, with their repeats, as positions in the `X` given to `fit`."""
        self._check_fitted()
        return [self.drawn_rows(bag) for bag in self.bags_]

    @property
    def estimators_features_(self) -> list[np.ndarray]:
        """The positions of the features that each member drew."""
        self._check_fitted()
        drawn = (bag.features() for bag in self.bags_)
        return [np.arange(self.n_features_in_) if features is None else features for features in drawn]


def _with_remaining_weights(data: Data, draw: WeightedDraw, repeats: bool) -> Data:
    """The rows under the part of their weight that the draw does not express, so that none counts twice."""
    weights = np.ones(len(data)) if repeats else data.weights / np.maximum(draw.chance_drawn(), 1e-300)
    remaining = attrs.evolve(data, weights=weights / weights.mean())
    remaining.memo[OWN_WEIGHTS] = data.memo.get(OWN_WEIGHTS, data.weights)
    return remaining


@estimator_class
class BaggingClassifier(Classifier, Bagging):
    """See `Bagging`. `voting="soft"` averages the members' probabilities; "hard" counts their labels.

    >>> X, y = [[0], [1], [2], [7], [8], [9]], ["low"] * 3 + ["high"] * 3
    >>> BaggingClassifier(random_state=0).fit(X, y).predict([[1], [8]])
    array(['low', 'high'], dtype='<U4')
    """

    voting: str = setting(default="soft", allowed=one_of("soft", "hard"))
    class_weight: Any = setting(default=None, allowed=CLASS_WEIGHT)
    voting_: str = fitted()

    def choose_learner(self, data: Data) -> Any:
        return DecisionTreeClassifier()

    def start(self, run: Run) -> None:
        self.voting_ = self.voting
        super().start(run)


@estimator_class
class BaggingRegressor(Regressor, Bagging):
    """See `Bagging`. The prediction is the members' mean, for one target or several.

    >>> X, y = [[i] for i in range(40)], [0] * 20 + [10] * 20
    >>> BaggingRegressor(random_state=0).fit(X, y).predict([[5], [35]])
    array([ 0., 10.])
    """

    def choose_learner(self, data: Data) -> Any:
        return DecisionTreeRegressor()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
