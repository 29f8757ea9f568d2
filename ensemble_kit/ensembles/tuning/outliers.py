"""Targets so extreme that they alone would decide how many rounds gradient boosting takes."""

from typing import TYPE_CHECKING

import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.ensembles.starting_point import StartingPoint
from ensemble_kit.losses.adapter import bind

if TYPE_CHECKING:
    from ensemble_kit.ensembles.tuning.settings import SelfTuning

#: An outlier holds this share of the gradients' variance, and lies this many standard deviations out.
_LEAST_SHARE, _LEAST_DEVIATIONS = 0.05, 6.0
_MOST_PASSES = 4


def find_outliers(model: "SelfTuning", data: Data) -> np.ndarray:
    """(n,) the rows whose gradient, for any of the targets, dwarfs the rest."""
    is_robust = data.classes is not None or getattr(model.loss_, "is_robust", False)
    if is_robust or not data.workers.sum(np.ptp(data.y)):
        return np.zeros(len(data), dtype=bool)
    by_target = _best_start(model, data)[1].T[: data.y.shape[1] if data.y.ndim == 2 else 1]
    return np.any(
        [_outliers_among(data, *pair) for pair in zip(by_target, data.targets.T, strict=False)], axis=0
    )


def _outliers_among(data: Data, gradients: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The largest can hide others, so it looks again."""
    is_outlier = np.zeros(len(data), dtype=bool)
    for _ in range(_MOST_PASSES):
        n_rows, mean, deviation = _moments(data, gradients[~is_outlier])
        fence = deviation * max(_LEAST_DEVIATIONS, np.sqrt(_LEAST_SHARE * n_rows))
        found = ~is_outlier & (np.abs(gradients - mean) > fence)
        # Without any spread in the other rows, these are the signal.
        if not data.workers.sum(found.sum()) or not _moments(data, y[~is_outlier & ~found])[2]:
            break
        is_outlier |= found
    return is_outlier


def ordinary_start(model: "SelfTuning", data: Data, is_outlier: np.ndarray) -> float | np.ndarray | None:
    """The best constant for the ordinary rows, if that for all rows lies well outside them."""
    moments = [_moments(data, column) for column in _best_start(model, data)[1][~is_outlier].T]
    if all(abs(mean) <= deviation / 2 for _, mean, deviation in moments):
        return None
    constant = _best_start(model, data.take(np.flatnonzero(~is_outlier)))[0]
    return float(constant[0]) if len(constant) == 1 else constant


def _best_start(model: "SelfTuning", data: Data) -> tuple[np.ndarray, np.ndarray]:
    """The best constant, and each row's gradients (n, k) there."""
    state = bind(model.loss_, data)
    start = StartingPoint.fit(model.loss_, state, data, None, model.offset, model.exposure, seed=0)
    state.reset(start.scores(data))
    return start.constant, state.task().weighted_targets / data.weights[:, None]


def has_one_target(data: Data) -> bool:
    return data.classes is None and not any(_moments(data, column)[2] for column in data.targets.T)


def _moments(data: Data, values: np.ndarray) -> tuple[float, float, float]:
    """The count, the mean and the standard deviation, which is 0 if it is only rounding."""
    n_rows, total = data.workers.sum(np.array([len(values), values.sum()]))
    mean = total / n_rows
    deviation = np.sqrt(data.workers.sum(np.square(values - mean).sum()) / n_rows)
    return n_rows, mean, deviation * (deviation > 1e-14 * abs(mean))
