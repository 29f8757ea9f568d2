"""What all ensembles share. `Ensemble` is the place to start reading."""

from ensemble_kit.core.aggregation import Aggregation
from ensemble_kit.core.boosting import Boosting
from ensemble_kit.core.committee import Ballot
from ensemble_kit.core.ensemble import Ensemble
from ensemble_kit.core.estimator import estimator_class
from ensemble_kit.core.prediction import Classifier, Regressor
from ensemble_kit.core.run import Round, Run, Turn
from ensemble_kit.core.votes import vote

__all__ = [
    "Aggregation", "Ballot", "Boosting", "Classifier", "Ensemble", "Regressor", "Round", "Run", "Turn",
    "estimator_class", "vote",
]  # fmt: skip
