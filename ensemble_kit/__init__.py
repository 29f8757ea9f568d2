"""Ensemble learning that reads like the textbook, takes any learner and runs fast."""

import importlib
from typing import TYPE_CHECKING, Any

from ensemble_kit import losses
from ensemble_kit.core import Ensemble, Round
from ensemble_kit.ensembles import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    AutoEnsembleClassifier,
    AutoEnsembleRegressor,
    BaggingClassifier,
    BaggingRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
    GradientBoostingSurvival,
    IsolationForest,
    RandomForestClassifier,
    RandomForestRegressor,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from ensemble_kit.learners import (
    DecisionStump,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    Encoded,
    LinearRegressor,
    LinearTreeRegressor,
    ObliviousTreeRegressor,
)
from ensemble_kit.protocols import WeakLearner

if TYPE_CHECKING:
    from ensemble_kit import toolkit
    from ensemble_kit.analysis.comparison import Comparison, compare
    from ensemble_kit.analysis.dependence import partial_dependence
    from ensemble_kit.analysis.teaching import boosting_weights, voting_margins
    from ensemble_kit.io.model_file import load, save
    from ensemble_kit.io.onnx_export import to_onnx
    from ensemble_kit.io.tables import read_table

__version__ = "0.1.0"

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "AutoEnsembleClassifier",
    "AutoEnsembleRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
    "Comparison",
    "DecisionStump",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "Encoded",
    "Ensemble",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRanker",
    "GradientBoostingRegressor",
    "GradientBoostingSurvival",
    "IsolationForest",
    "LinearRegressor",
    "LinearTreeRegressor",
    "ObliviousTreeRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "Round",
    "StackingClassifier",
    "StackingRegressor",
    "VotingClassifier",
    "VotingRegressor",
    "WeakLearner",
    "boosting_weights",
    "compare",
    "load",
    "losses",
    "partial_dependence",
    "read_table",
    "save",
    "to_onnx",
    "toolkit",
    "voting_margins",
]

# What fit and predict do not need is imported on first use.
_LAZY = {
    "Comparison": "analysis.comparison",
    "compare": "analysis.comparison",
    "load": "io.model_file",
    "partial_dependence": "analysis.dependence",
    "boosting_weights": "analysis.teaching",
    "voting_margins": "analysis.teaching",
    "read_table": "io.tables",
    "save": "io.model_file",
    "to_onnx": "io.onnx_export",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
    if name in ("distributed", "testing"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
