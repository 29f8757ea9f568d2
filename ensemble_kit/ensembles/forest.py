"""Forests: bagged trees that each try only a few random features at each node."""

from typing import Any, ClassVar, cast

import attrs
import numpy as np
from scipy import sparse

from ensemble_kit.core import Run, Turn, estimator_class
from ensemble_kit.core.settings import fitted, setting
from ensemble_kit.data.containers import Table
from ensemble_kit.data.dataset import Data
from ensemble_kit.ensembles.bagging import BOOTSTRAP, BaggingClassifier, BaggingRegressor
from ensemble_kit.jit.parallel import blocks, each, threads
from ensemble_kit.learners import DecisionTreeClassifier, DecisionTreeRegressor
from ensemble_kit.learners.tree import CLASS_CRITERION, FEATURE_COUNT, REGRESSION_CRITERION, TreeSettings
from ensemble_kit.protocols import Learner, Task
from ensemble_kit.trees.predict.packed import pack_side_by_side
from ensemble_kit.trees.tree import Tree


@estimator_class
class _Forest(TreeSettings):
    estimator: Learner | None = fitted()  # Not a setting: the learner is a tree.
    bootstrap_features: bool = fitted()  # Nor is this: each tree gets all features.
    criterion: str = setting(default="squared_error", allowed=REGRESSION_CRITERION)

    splitter: ClassVar[str] = "best"

    def choose_learner(self, data: Data) -> Learner:
        tree = DecisionTreeRegressor if data.fitted_classes is None else DecisionTreeClassifier
        return tree(criterion=self.criterion, splitter=self.splitter, **self.tree_settings())

    def n_member_features(self, n_features: int) -> int:
        return n_features  # `max_features` is the tree's, drawn afresh at each node.

    def apply(self: Any, X: Any) -> np.ndarray:
        """(n, n_estimators) the number of the node that each row ends in, in each tree."""
        data = self.read(X)
        return np.column_stack([tree.apply(data) for tree in self.committee_.members])

    def decision_path(self: Any, X: Table) -> tuple[sparse.csr_matrix, np.ndarray]:
        """1 for each node that a row passes through, in all trees side by side; and the column at which each
        tree's nodes start, followed by the number of columns."""
        data = self.read(X)
        paths = [tree.decision_path(data) for tree in self.committee_.members]
        return sparse.hstack(paths, format="csr"), np.cumsum([0, *(path.shape[1] for path in paths)])


@estimator_class
class RandomForestClassifier(_Forest, BaggingClassifier):
    """A random forest (Breiman, 2001): bagged trees that try random features at each node.

    criterion : the impurity that splits lower: "gini", or "entropy" in bits, also called "log_loss".

    >>> X, y = [[0, "a"], [1, "a"], [2, "a"], [7, "b"], [8, "b"], [9, "b"]], [0, 0, 0, 1, 1, 1]
    >>> RandomForestClassifier(random_state=0).fit(X, y).predict([[1, "a"], [8, "b"]])
    array([0, 1])
    """

    criterion: str = setting(default="gini", allowed=CLASS_CRITERION)
    max_features: Any = setting(default="sqrt", allowed=FEATURE_COUNT)

    is_distributable = True


@estimator_class
class RandomForestRegressor(_Forest, BaggingRegressor):
    """A random forest (Breiman, 2001): bagged trees that try random features at each node.

    criterion : "squared_error", or "friedman_mse", which gives the same trees.

    >>> X, y = [[i] for i in range(40)], [0] * 20 + [10] * 20
    >>> RandomForestRegressor(random_state=0).fit(X, y).predict_quantiles([[5], [35]], [0.1, 0.9])
    array([[ 0.,  0.],
           [10., 10.]])
    """

    max_features: Any = setting(default=1.0, allowed=FEATURE_COUNT)

    is_distributable = True

    def next_task(self, run: Run, turn: Turn) -> Task:
        return attrs.evolve(super().next_task(run, turn), keeps_examples=True)

    def predict_quantiles(self, X: Any, quantiles: Any) -> np.ndarray:
        """(n, n_quantiles) quantiles of the target (Meinshausen, 2006); (n,) for one number, and
        (n, n_targets, n_quantiles) for several targets.

        Each leaf keeps the target of one of its training rows, so each tree gives one draw from the
        target's distribution. Extreme quantiles need many trees.
        """
        data, trees = self.read(X), cast(list[Tree], self.committee_.members)
        if not np.all((np.asarray(quantiles) >= 0) & (np.asarray(quantiles) <= 1)):
            raise ValueError(f"quantiles must be from 0 to 1, not {quantiles!r}.")
        pack = self.committee_.derived(
            "examples", lambda: pack_side_by_side([tree.as_examples() for tree in trees])
        )

        def for_rows(rows: slice) -> np.ndarray:
            draws = pack.output(data.take(rows)).reshape(rows.stop - rows.start, len(trees), -1)
            draws = np.sort(draws.transpose(0, 2, 1))
            # With Weibull's positions, an interval covers its share of new rows however few the trees.
            places = np.clip(np.asarray(quantiles) * (len(trees) + 1) - 1, 0, len(trees) - 1)
            low, high = draws[..., np.floor(places).astype(int)], draws[..., np.ceil(places).astype(int)]
            found = low + (high - low) * (places % 1)
            return found[:, 0] if draws.shape[1] == 1 else found

        with threads(self.n_jobs):
            return np.concatenate(each(for_rows, blocks(len(data), 4096)))


@estimator_class
class ExtraTreesClassifier(RandomForestClassifier):
    """Extremely randomised trees (Geurts et al., 2006): each feature offers one random cut.

    Each tree learns from all rows or, if their weights differ, from a draw by weight.
    """

    bootstrap: Any = setting(default="auto", allowed=BOOTSTRAP)
    splitter = "random"

    is_distributable = True


@estimator_class
class ExtraTreesRegressor(RandomForestRegressor):
    """Extremely randomised trees (Geurts et al., 2006): each feature offers one random cut.

    Each tree learns from all rows or, if their weights differ, from a draw by weight.
    """

    bootstrap: Any = setting(default="auto", allowed=BOOTSTRAP)
    splitter = "random"

    is_distributable = True
