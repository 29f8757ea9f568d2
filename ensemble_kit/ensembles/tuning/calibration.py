"""The shift of the scores that makes a model's quantiles cover their share, or its totals balance."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ensemble_kit.core import Ballot, Run
from ensemble_kit.ensembles.tuning.outliers import find_outliers
from ensemble_kit.losses.adapter import flat
from ensemble_kit.losses.links import has_log_link

if TYPE_CHECKING:
    from ensemble_kit.ensembles.tuning.settings import SelfTuning


def calibrate(model: "SelfTuning", y: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> Any:
    """The shift that held-out rows call for. The model's loss may learn more from them, too."""
    loss: Any = model.loss_
    shift = loss.shift(y, scores, weights)
    if hasattr(loss, "calibrated"):
        model.loss_ = loss.calibrated(y, scores + shift, weights)
    return shift


def final_shift(model: "SelfTuning", run: Run) -> float | np.ndarray:
    """From the validation rows, from the training rows, or else as the pilots found it."""
    shift = getattr(model.loss_, "shift", None)
    if shift and run.validation is not None:
        data = run.validation.data
        return calibrate(model, data.y, flat(model.aggregate(Ballot(run.committee(), data))), data.weights)
    data = run.data
    if shift or data.classes is not None or not has_log_link(model.loss_):
        return model.settings_["score_shift"]
    if "init" in model.settings_:  # The start left outliers out, and so must the total.
        data = data.take(np.flatnonzero(~find_outliers(model, data)))
    amounts = np.array([data.targets.T, np.exp(model.aggregate(Ballot(run.committee(), data))).T])
    observed, expected = data.workers.sum((amounts * data.weights).sum(axis=2))
    return np.log(observed / expected) if data.y.ndim == 2 else math.log(observed[0] / expected[0])
