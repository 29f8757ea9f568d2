"""What a learner needs to be as fast as our trees, and to be an estimator. docs/extending.md is the guide."""

from ensemble_kit.core import estimator_class, settings
from ensemble_kit.core.explaining import Explainable
from ensemble_kit.core.rules import Readable
from ensemble_kit.core.settings import setting
from ensemble_kit.learners.standalone import StandaloneClassifier, StandaloneRegressor
from ensemble_kit.learners.tree import FEATURE_COUNT, DecisionTreeRegressor, TreeSettings
from ensemble_kit.learners.tree_constraints import n_features_to_sample
from ensemble_kit.learners.tree_trainer import TreeTrainer
from ensemble_kit.toolkit.bins import Bins, Edges
from ensemble_kit.toolkit.leaves import Cut, Leaves
from ensemble_kit.toolkit.regression import LeafRegression
from ensemble_kit.toolkit.tasks import each_output, parallel_map
from ensemble_kit.trees.grower import LeafRows

__all__ = [
    "FEATURE_COUNT", "Bins", "Cut", "DecisionTreeRegressor", "Edges", "Explainable", "LeafRegression",
    "LeafRows", "Leaves", "Readable", "StandaloneClassifier", "StandaloneRegressor", "TreeSettings",
    "TreeTrainer", "each_output", "estimator_class", "n_features_to_sample", "parallel_map", "setting",
    "settings",
]  # fmt: skip
