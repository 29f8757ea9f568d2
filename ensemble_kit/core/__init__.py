"""What all ensembles share. `Ensemble` is the place to start reading."""

from ensemble_kit.core.aggregation import Ballot
from ensemble_kit.core.ensemble import Ensemble
from ensemble_kit.core.estimator import estimator_class
from ensemble_kit.core.prediction import Classifier, Regressor
from ensemble_kit.core.run import Round, Run, Turn

__all__ = ["Ballot", "Classifier", "Ensemble", "Regressor", "Round", "Run", "Turn", "estimator_class"]
