"""What bagging and the isolation forest share: each member learns from a draw of rows and features."""

import numpy as np

from ensemble_kit.core import Ensemble, Run, Turn, estimator_class, vote
from ensemble_kit.core.settings import (
    BOOLEAN,
    NONE,
    fitted,
    integer,
    number,
    setting,
    share_of,
)
from ensemble_kit.data.limits import MAX_BAGS, check_limit
from ensemble_kit.ensembles.bags.draws import Bag, Bootstrap, plan_bags
from ensemble_kit.protocols import Task


@estimator_class
class Bagged(Ensemble):
    """An ensemble whose members each draw their rows and features.

    estimators_samples_ : the rows that each member drew, with their repeats.
    estimators_features_ : the features that each member drew.
    """

    bootstrap: Bootstrap = setting(default=False, allowed=BOOLEAN)
    max_samples: float | None = setting(default=None, allowed=NONE | integer(1) | number("(0, 1]"))
    max_features: float | None = setting(default=1.0, allowed=NONE | integer(1) | number("(0, 1]"))

    bags_: list[Bag] = fitted()
    absent_rows_: np.ndarray = fitted()  #: the rows of weight 0, which bags do not count

    def start(self, run: Run) -> None:
        check_limit(run.n_rounds, MAX_BAGS, "members in n_estimators")
        kept, size = getattr(self, "bags_", []), self.n_member_rows(len(run.data))
        turns = [Turn(self.seed_, index) for index in range(len(kept), run.n_rounds)]
        n_features = self.n_member_features(len(run.data.schema))
        self.bags_, run.data = plan_bags(kept, turns, run.data, self.bootstrap, size, n_features)
        self.absent_rows_ = np.flatnonzero(~run.present)

    def n_member_rows(self, n_rows: int) -> int:
        return share_of(self.max_samples or 1.0, n_rows)

    def n_member_features(self, n_features: int) -> int:
        return share_of(self.max_features or 1.0, n_features)

    def next_task(self, run: Run, turn: Turn) -> Task:
        bag, votes = self.bags_[turn.index], self.aggregation.transform is vote
        return Task.of(run.data, counts=bag.counts(), features=bag.features(), seed=turn.seed, votes=votes)

    def finish(self, run: Run) -> None:
        self.bags_ = self.bags_[: len(run.members)]

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """The rows that each member drew, with their repeats, as positions in the `X` given to `fit`."""
        self._check_fitted()
        return [bag.drawn_rows(self.absent_rows_) for bag in self.bags_]

    @property
    def estimators_features_(self) -> list[np.ndarray]:
        """The positions of the features that each member drew."""
        self._check_fitted()
        drawn = (bag.features() for bag in self.bags_)
        return [np.arange(self.n_features_in_) if features is None else features for features in drawn]
