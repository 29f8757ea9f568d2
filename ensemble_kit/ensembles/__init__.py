"""The named algorithms. Each holds only what its paper says; `core` does the rest."""

from ensemble_kit.ensembles.adaboost import AdaBoostClassifier, AdaBoostRegressor
from ensemble_kit.ensembles.auto import AutoEnsembleClassifier, AutoEnsembleRegressor
from ensemble_kit.ensembles.bagging import BaggingClassifier, BaggingRegressor
from ensemble_kit.ensembles.forest import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from ensemble_kit.ensembles.gradient_boosting import GradientBoostingClassifier, GradientBoostingRegressor
from ensemble_kit.ensembles.isolation import IsolationForest
from ensemble_kit.ensembles.ranker import GradientBoostingRanker
from ensemble_kit.ensembles.stacking import StackingClassifier, StackingRegressor
from ensemble_kit.ensembles.survival import GradientBoostingSurvival
from ensemble_kit.ensembles.voting import VotingClassifier, VotingRegressor

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "AutoEnsembleClassifier",
    "AutoEnsembleRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRanker",
    "GradientBoostingRegressor",
    "GradientBoostingSurvival",
    "IsolationForest",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "StackingClassifier",
    "StackingRegressor",
    "VotingClassifier",
    "VotingRegressor",
]
