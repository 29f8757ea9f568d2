"""The shift of the scores that makes a model's quantiles cover their share, or its totals balance."""

import math
from typing import TYPE_CHECKING

import numpy as np

from ensemble_kit.core import Ballot, Run
from ensemble_kit.ensembles.tuning.outliers import find_outliers
from ensemble_kit.losses.links import has_log_link

if TYPE_CHECKING:
    from ensemble_kit.ensembles.tuning.settings import SelfTuning


def final_shift(model: "SelfTuning", run: Run) -> float:
    """From the validation rows, from the training rows, or else as the pilots found it."""
    if run.validation is not None and (shift := getattr(model.loss_, "shift", None)):
        data = run.validation.data
        return shift(data.y, model.aggregate(Ballot(run.committee(), data))[:, 0], data.weights)
    data = run.data
    if data.classes is not None or not has_log_link(model.loss_):
        return model.settings_["score_shift"]
    if "init" in model.settings_:  # The start left outliers out, and so must the total.
        data = data.take(np.flatnonzero(~find_outliers(model, data)))
    amounts = np.array([data.y, np.exp(model.aggregate(Ballot(run.committee(), data))[:, 0])])
    observed, expected = data.workers.sum((amounts * data.weights).sum(axis=1))
    return math.log(observed / expected)
