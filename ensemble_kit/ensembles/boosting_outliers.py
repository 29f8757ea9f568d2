"""Targets so extreme that they alone would decide how many rounds gradient boosting takes."""

from typing import Any

import numpy as np

from ensemble_kit.data.dataset import Data

#: An outlier holds this share of the gradients' variance, and lies this many standard deviations out.
_LEAST_SHARE, _LEAST_DEVIATIONS = 0.05, 6.0
_MOST_PASSES = 4


def find_outliers(data: Data, gradients: np.ndarray) -> np.ndarray:
    """(n,) the rows whose gradient dwarfs the rest. The largest can hide others, so it looks again."""
    is_outlier = np.zeros(len(data), dtype=bool)
    for _ in range(_MOST_PASSES):
        n_rows, mean, deviation = _moments(data, gradients[~is_outlier])
        fence = deviation * max(_LEAST_DEVIATIONS, np.sqrt(_LEAST_SHARE * n_rows))
        found = ~is_outlier & (np.abs(gradients - mean) > fence)
        # Without any spread in the other rows, these are the signal.
        if not data.total(found.sum()) or not _moments(data, gradients[~is_outlier & ~found])[2]:
            break
        is_outlier |= found
    return is_outlier


def outliers_move_the_start(data: Data, gradients: np.ndarray, is_outlier: np.ndarray) -> bool:
    """Whether the best constant for all rows lies well outside the ordinary ones."""
    _, mean, deviation = _moments(data, gradients[~is_outlier])
    return abs(mean) > deviation / 2


def _moments(data: Data, values: np.ndarray) -> tuple[Any, Any, Any]:
    """The count, the mean and the standard deviation, which is 0 if it is only rounding."""
    n_rows, total = data.total(np.array([len(values), values.sum()]))
    mean = total / n_rows
    deviation = np.sqrt(data.total(np.square(values - mean).sum()) / n_rows)
    return n_rows, mean, deviation * (deviation > 1e-14 * abs(mean))
