"""What gradient boosting lowers. Each loss is in a file with its kernel and its link.

docs/losses.md describes how to write one: a `Loss` for each row by itself, or an `Objective` for all rows.
"""

from ensemble_kit.losses.aft import AcceleratedFailureTime
from ensemble_kit.losses.cox import Cox
from ensemble_kit.losses.lambdarank import LambdaRank
from ensemble_kit.losses.links import Link
from ensemble_kit.losses.logistic import Exponential, LogLoss
from ensemble_kit.losses.negative_binomial import NegativeBinomial
from ensemble_kit.losses.normal import LogNormal, Normal
from ensemble_kit.losses.quantiles import Quantiles
from ensemble_kit.losses.robust import AbsoluteError, Huber, Quantile
from ensemble_kit.losses.several import MultiLabel, MultiTarget
from ensemble_kit.losses.softmax import Softmax
from ensemble_kit.losses.squared import SquaredError
from ensemble_kit.losses.state import NewtonState
from ensemble_kit.losses.tweedie import Gamma, Poisson, Tweedie

__all__ = [
    "AbsoluteError", "AcceleratedFailureTime", "Cox", "Exponential", "Gamma", "Huber", "LambdaRank", "Link",
    "LogLoss", "LogNormal", "MultiLabel", "MultiTarget", "NegativeBinomial", "NewtonState", "Normal",
    "Poisson", "Quantile", "Quantiles", "Softmax", "SquaredError", "Tweedie",
]  # fmt: skip
