"""Decision trees (Breiman et al., 1984), with the penalties of Chen and Guestrin (2016)."""

from typing import Any, ClassVar

import attrs
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr
from sklearn.base import clone
from sklearn.utils import Bunch, Tags

from ensemble_kit.core.estimator import estimator_class
from ensemble_kit.core.explaining import Explainable
from ensemble_kit.core.rules import Readable
from ensemble_kit.core.settings import (
    BOOLEAN,
    CLASS_WEIGHT,
    COLLECTION,
    NONE,
    SEED,
    Allowed,
    ClassWeight,
    check_settings,
    integer,
    number,
    one_of,
    setting,
)
from ensemble_kit.data.containers import Table
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.labels import with_several_labels
from ensemble_kit.learners.class_weights import ClassWeightedTrainer
from ensemble_kit.learners.standalone import StandaloneClassifier, StandaloneRegressor
from ensemble_kit.learners.tree_constraints import gain_per_impurity
from ensemble_kit.learners.tree_trainer import TreeTrainer
from ensemble_kit.trees.pruning import weakest_links

FEATURE_COUNT = NONE | one_of("sqrt", "log2") | integer(1) | number("(0, 1]")
CLASS_CRITERION = one_of("gini", "entropy", "log_loss")
REGRESSION_CRITERION = Allowed(
    "'squared_error' or 'friedman_mse' (gradient boosting has 'absolute_error' and 'poisson' as losses)",
    one_of("squared_error", "friedman_mse").accepts,
)


@estimator_class
class TreeSettings:
    """The settings of a tree, which forests and gradient boosting also take.

    min_weight_fraction_leaf : least share of the weight in a leaf.
    max_features : how many features each node draws: a count, a share, "sqrt" or "log2".
    max_bins : cut each feature into this many bins first. With None, each node bins its own range of values.
    min_split_gain : a split must lower the penalised, weighted squared error by more than this.
    min_impurity_decrease : a split must lower the impurity by at least this, after multiplying the decrease
        by the node's share of the weight.
    ccp_alpha : after growing, prune each branch whose splits lower the impurity, measured in that way, by no
        more than this on average.
    monotonic_cst : 1, 0 or -1 for each feature, or a dict of them by name or position.
    interaction_cst : groups of features, by name or position; each path stays within one group, and the
        features not listed form another. Or "pairwise" or "no_interactions".
    max_depth : the most splits on the way to a leaf. None is no limit.
    max_leaf_nodes : the most leaves. If it is set, the best leaf is split first.
    min_samples_leaf : the least rows in a leaf: a count or a share.
    min_samples_split : the least rows in a node that is split: a count or a share.
    l1_regularization : shrinks each leaf's sum toward 0 by this much.
    l2_regularization : is added to each leaf's weight, which shrinks its value.
    """

    max_depth: Any = setting(default=None, allowed=NONE | integer(1))
    max_leaf_nodes: Any = setting(default=None, allowed=NONE | integer(2))
    min_samples_leaf: Any = setting(default=1, allowed=integer(1) | number("(0, 1)"))
    min_samples_split: Any = setting(
        default=2,
        allowed=integer(2) | Allowed("a share in (0, 1]", lambda v: isinstance(v, float) and 0 < v <= 1),
    )
    min_weight_fraction_leaf: Any = setting(default=0.0, allowed=number("[0, 0.5]"))
    max_features: Any = setting(default=None, allowed=FEATURE_COUNT)
    max_bins: Any = setting(default=None, allowed=NONE | integer(2, 65535))
    l1_regularization: Any = setting(default=0.0, allowed=number("[0, inf)"))
    l2_regularization: Any = setting(default=0.0, allowed=number("[0, inf)"))
    min_split_gain: Any = setting(default=0.0, allowed=number("[0, inf)"))
    min_impurity_decrease: float = setting(default=0.0, allowed=number("[0, inf)"))
    ccp_alpha: float = setting(default=0.0, allowed=number("[0, inf)"))
    monotonic_cst: Any = setting(default=None, allowed=NONE | COLLECTION)
    interaction_cst: Any = setting(default=None, allowed=NONE | COLLECTION)

    __attrs_attrs__: ClassVar[Any]  # Tells mypy that this is an attrs class.

    def tree_settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in attrs.fields(TreeSettings)}


@estimator_class
class _DecisionTree(TreeSettings, Readable, Explainable):
    """What both kinds of tree share.

    splitter : with "random", each feature offers one random cut, as in extra trees.
    """

    splitter: str = setting(default="best", allowed=one_of("best", "random"))
    random_state: Any = setting(default=None, allowed=SEED)
    criterion: str = setting(default="squared_error", allowed=REGRESSION_CRITERION)

    @property
    def uses_entropy(self) -> bool:
        return self.criterion in ("entropy", "log_loss")

    def cost_complexity_pruning_path(
        self: Any, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Bunch:
        """Grow the unpruned tree, and list the `ccp_alphas` at which it loses a branch, from 0 up, with the
        `impurities` of the trees that are left."""
        grown = clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)
        data, _ = grown.validator().read(X, y, sample_weight)
        tree, has_classes = grown.member_, data.classes is not None
        weight = tree.leaf_weights.sum(dtype=float)
        if has_classes:
            shares = tree.leaf_weights @ tree.leaf_values / weight
            root = entr(shares).sum() / np.log(2) if self.uses_entropy else 1 - shares @ shares
        else:
            deviations = data.targets - np.average(data.targets, axis=0, weights=data.weights)
            root = np.average(np.square(deviations).mean(axis=1), weights=data.weights)
            root *= 1 if data.label_classes is None else 2  # A label's Gini impurity is twice its variance.
        n_outputs = 1 if has_classes and tree.n_outputs == 2 else tree.n_outputs
        unit = tree.gain_unit / weight / gain_per_impurity(self, n_outputs, has_classes)
        costs, gains = (np.append(0, values * unit) for values in weakest_links(tree.splits))
        return Bunch(ccp_alphas=costs, impurities=np.maximum(root - gains.sum() + gains.cumsum(), 0))

    def apply(self: Any, X: Any) -> np.ndarray:
        """The number of the node that each row ends in."""
        data = self.read(X)
        return self.member_.apply(data)

    def get_n_leaves(self: Any) -> int:
        self._check_fitted()
        return len(self.member_.splits) + 1

    def get_depth(self: Any) -> int:
        self._check_fitted()
        depths = [0]
        for node in self.member_.splits["node"].tolist():
            depths += [depths[node] + 1] * 2
        return max(depths)


@estimator_class
class DecisionTreeClassifier(_DecisionTree, StandaloneClassifier):
    """A decision tree (Breiman et al., 1984) whose leaves hold class shares.

    criterion : the impurity that splits lower: "gini", or "entropy" in bits, also called "log_loss".
    class_weight : "balanced", which goes by each class's number of rows, or a weight for each label. It
        multiplies the rows' weights.

    >>> DecisionTreeClassifier().fit([[1, "a"], [2, "b"], [3, "a"]], ["no", "yes", "no"]).predict([[9, "b"]])
    array(['yes'], dtype='<U3')
    """

    criterion: str = setting(default="gini", allowed=CLASS_CRITERION)
    class_weight: ClassWeight = setting(default=None, allowed=CLASS_WEIGHT)

    def prepare(self, data: Data) -> TreeTrainer:
        check_settings(self)
        if data.label_classes is not None and self.criterion != "gini":
            raise ValueError(f'Several labels need criterion="gini", not {self.criterion!r}.')
        return TreeTrainer(self, data) if self.class_weight is None else ClassWeightedTrainer(self, data)

    def __sklearn_tags__(self) -> Tags:
        return with_several_labels(super().__sklearn_tags__())


@estimator_class
class DecisionTreeRegressor(_DecisionTree, StandaloneRegressor):
    """A least-squares tree, for one target or several. On a gradient, its leaves are Newton steps.

    criterion : "squared_error", or "friedman_mse", which gives the same tree.
    vector_leaves : in boosting with several outputs, fit one tree for all of them, and not one for each.

    >>> DecisionTreeRegressor(max_depth=1).fit([[1], [2], [8], [9]], [0, 1, 10, 11]).predict([[3], [7]])
    array([ 0.5, 10.5])
    """

    vector_leaves: bool = setting(default=False, allowed=BOOLEAN)

    is_distributable = True

    def prepare(self, data: Data) -> TreeTrainer:
        check_settings(self)
        return TreeTrainer(self, data)
