"""Oblivious trees (Kohavi, 1994), as CatBoost boosts them (Prokhorenkova et al., 2018)."""

import attrs
import numpy as np

from ensemble_kit import toolkit
from ensemble_kit.protocols import Data, Member, Task, Tree
from ensemble_kit.toolkit import estimator_class, setting, settings


@estimator_class
class ObliviousTreeRegressor(toolkit.Readable, toolkit.Explainable, toolkit.StandaloneRegressor):
    """A tree with one split for each level. Several targets get a tree each.

    max_depth : the most levels. It stops sooner if no split gains.
    l2_regularization : shrinks each leaf toward the mean target or, in gradient boosting, toward 0.
        "auto" is 3 in gradient boosting, and 0 elsewhere.
    max_bins : cut each feature into this many bins first.
    max_features : how many features each level draws: a count, a share, "sqrt" or "log2".
    random_state : seeds those draws, and breaks ties.

    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 10, 11]
    >>> ObliviousTreeRegressor().fit(X, y).predict([[1, 0]]).round(6)
    array([10.])
    """

    max_depth: int = setting(default=6, allowed=settings.integer(1, 16))
    l2_regularization: float | settings.Auto = setting(
        default="auto", allowed=settings.AUTO | settings.number("[0, inf)")
    )
    max_bins: int = setting(default=255, allowed=settings.integer(2, 255))
    max_features: str | float | None = setting(default=None, allowed=toolkit.FEATURE_COUNT)
    random_state: settings.Seed = setting(default=None, allowed=settings.SEED)

    def prepare(self, data: Data) -> "ObliviousTrainer":
        settings.check_settings(self)
        bins = toolkit.Bins(data, self.max_bins)
        return ObliviousTrainer(bins, self.max_depth, self.l2_regularization, self.max_features)


@attrs.frozen(eq=False)
class ObliviousTrainer:
    bins: toolkit.Bins
    max_depth: int
    l2: float | settings.Auto
    max_features: str | float | None

    def fit_member(self, task: Task, out: np.ndarray | None = None) -> Member:
        return toolkit.each_output(self.grow, task, out)

    def grow(self, task: Task, out: np.ndarray | None) -> Tree:
        random = None if self.max_features is None else np.random.default_rng(task.seed)
        l2 = (3.0 if task.is_gradient else 0.0) if self.l2 == "auto" else self.l2
        with toolkit.Leaves(self.bins, task, self.max_depth) as leaves:
            for _ in range(self.max_depth):
                columns = None if random is None else self.draw_columns(task, random)
                if cut := leaves.best_cut(columns, l2):
                    leaves.split(cut)
                elif random is None:
                    break
            return leaves.tree(leaves.values(l2), out)

    def draw_columns(self, task: Task, random: np.random.Generator) -> np.ndarray:
        columns = self.bins.columns(task)
        features, positions = np.unique(self.bins.features[columns], return_inverse=True)
        n_drawn = toolkit.n_features_to_sample(self.max_features, len(features))
        return columns[random.permutation(len(features))[positions] < n_drawn]

    def replay(self, tree: Tree, out: np.ndarray) -> None:
        out[:] = self.bins.training_output(tree)
