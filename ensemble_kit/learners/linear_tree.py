"""Trees with a linear model in each leaf (Quinlan, 1992), as LightGBM boosts them."""

import attrs
import numpy as np

from ensemble_kit import toolkit
from ensemble_kit.protocols import Data, Task, Tree
from ensemble_kit.toolkit import estimator_class, setting, settings


@estimator_class
class LinearTreeRegressor(
    toolkit.TreeSettings, toolkit.Readable, toolkit.Explainable, toolkit.StandaloneRegressor
):
    """A tree with a ridge model in each leaf, on the numeric features of the leaf's path.

    A leaf holds each feature to the range of its training rows, so the output is bounded. A missing value
    counts as the leaf's mean.

    max_leaf_nodes : the most leaves, 31 by default.
    min_samples_leaf : least rows in a leaf, or their share. "auto" is 20, or a tenth of a smaller table.
    max_bins : cut each feature into this many bins for the splits, 255 by default.
    monotonic_cst : as for a tree. Leaves below a split on such a feature are constant.
    linear_regularization : the ridge penalty on the slopes, of features standardised in the leaf.
    random_state : seeds `max_features`, and breaks ties.

    >>> X = np.arange(100.0)[:, None]
    >>> LinearTreeRegressor(linear_regularization=0).fit(X, 2 * X[:, 0]).predict([[10.5], [1e9]]).round(3)
    array([ 21., 198.])
    """

    max_leaf_nodes: int | None = setting(default=31, allowed=settings.NONE | settings.integer(2))
    min_samples_leaf: float | settings.Auto = setting(
        default="auto", allowed=settings.AUTO | settings.integer(1) | settings.number("(0, 1)")
    )
    max_bins: int | None = setting(default=255, allowed=settings.NONE | settings.integer(2, 65535))
    linear_regularization: float = setting(default=1.0, allowed=settings.number("[0, inf)"))
    random_state: settings.Seed = setting(default=None, allowed=settings.SEED)

    def prepare(self, data: Data) -> "LinearTreeTrainer":
        settings.check_settings(self)
        tree = toolkit.DecisionTreeRegressor(**self.tree_settings())
        if self.min_samples_leaf == "auto":
            tree.min_samples_leaf = min(20, len(data) // 10 or 1)
        regression = toolkit.LeafRegression(data, self.linear_regularization, self.monotonic_cst)
        return LinearTreeTrainer(tree.prepare(data), regression)


@attrs.frozen(eq=False)
class LinearTreeTrainer:
    trees: toolkit.TreeTrainer
    regression: toolkit.LeafRegression

    def fit_member(self, task: Task, out: np.ndarray | None = None) -> Tree:
        tree, leaf_rows = self.trees.fit_with_rows(task)
        if not task.leaf_value:
            return self.regression.fit(tree, leaf_rows, task, out)
        # The loss has no Newton step. It has set the leaves' constants, and now scales their slopes.
        if task.line_search:
            slopes, flat = np.empty((len(task.weights), 1)), attrs.evolve(tree, values=0 * tree.values)
            lines = self.regression.fit(flat, leaf_rows, task, slopes)
            tree = attrs.evolve(lines.times(np.array([[task.line_search(slopes[:, 0])]])), values=tree.values)
        if out is not None:
            self.replay(tree, out)
        return tree

    def replay(self, tree: Tree, out: np.ndarray) -> None:
        self.trees.replay(tree, out)
