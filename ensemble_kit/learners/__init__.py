"""The built-in learners. They use the fast protocol and nothing private, and each also works alone."""

from ensemble_kit.learners.encoded import Encoded
from ensemble_kit.learners.linear import LinearRegressor
from ensemble_kit.learners.linear_tree import LinearTreeRegressor
from ensemble_kit.learners.oblivious_tree import ObliviousTreeRegressor
from ensemble_kit.learners.stump import DecisionStump
from ensemble_kit.learners.tree import DecisionTreeClassifier, DecisionTreeRegressor

__all__ = [
    "DecisionStump",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "Encoded",
    "LinearRegressor",
    "LinearTreeRegressor",
    "ObliviousTreeRegressor",
]
