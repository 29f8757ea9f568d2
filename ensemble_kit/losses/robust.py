"""Losses that wild targets do not sway. A tree grows on their gradient, and then refits its leaves."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import attrs
import numpy as np

from ensemble_kit.losses.adapter import Terms
from ensemble_kit.losses.base import JointLoss

_MOST_WILD = 10  # A leaf under a robust loss ignores this many wild targets.
_ROBUST_ROWS = 2 * _MOST_WILD
_WILD_DISTANCE = 20.0  # Beyond the other errors, in units of their own spread.
_FRACTION: Any = [attrs.validators.gt(0), attrs.validators.lt(1)]


@attrs.frozen
class Quantile(JointLoss):
    """The pinball loss. The prediction is the given quantile."""

    quantile: float = attrs.field(default=0.5, validator=_FRACTION)

    def terms(self, y: np.ndarray, scores: np.ndarray) -> Terms:
        error = scores - y
        slope = (error > 0) - self.quantile * (error != 0)
        return slope * error, slope, 1.0

    def constant(self, y: np.ndarray, weights: np.ndarray) -> float:
        return weighted_quantile(y, weights, self.quantile)

    def leaf_value(self, y: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
        return robust_quantile(y - scores, weights, self.quantile)

    @property
    def min_leaf_rows(self) -> int:
        """A few wild targets are then not a leaf's majority, and some rows lie beyond its quantile."""
        return max(_ROBUST_ROWS, round(2.5 / min(self.quantile, 1 - self.quantile)))

    @property
    def shift(self) -> Callable[[np.ndarray, np.ndarray, np.ndarray], float] | None:
        """Boosting pulls a quantile toward the median of the training rows. The median needs no shift."""
        return None if self.quantile == 0.5 else lambda y, scores, w: self.constant(y - scores, w)


@attrs.frozen
class AbsoluteError(Quantile):
    """The absolute error. The prediction is the median."""

    quantile: float = attrs.field(default=0.5, init=False, repr=False)

    def terms(self, y: np.ndarray, scores: np.ndarray) -> Terms:
        error = scores - y
        return np.abs(error), np.sign(error), 1.0


@attrs.frozen
class Huber(JointLoss):
    """Squared for errors up to `delta`, and absolute beyond.

    With no `delta`, each round uses that `quantile` of the absolute errors (Friedman, 2001).
    """

    delta: float | None = attrs.field(
        default=None, validator=attrs.validators.optional(attrs.validators.gt(0))
    )
    quantile: float = attrs.field(default=0.9, validator=_FRACTION)
    min_leaf_rows: ClassVar[int] = _ROBUST_ROWS

    def adapt(self, y: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> "Huber":
        if self.delta:
            return self
        errors = np.abs(y - scores)
        return Huber(weighted_quantile(errors, weights, self.quantile) or errors.mean() or 1.0)

    def terms(self, y: np.ndarray, scores: np.ndarray) -> Terms:
        error = scores - y
        slope = self._clipped(error)
        return slope * (error - slope / 2), slope, 1.0

    def _clipped(self, errors: np.ndarray) -> np.ndarray:
        delta = self.delta or 1.0
        return np.minimum(np.maximum(errors, -delta), delta)

    def constant(self, y: np.ndarray, weights: np.ndarray) -> float:
        return weighted_quantile(y, weights, 0.5)

    def leaf_value(self, y: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
        """One step from the median toward the minimum."""
        errors = y - scores
        median = robust_quantile(errors, weights, 0.5)
        return median + weighted_mean(self._clipped(errors - median), weights)


def weighted_mean(values: np.ndarray, weights: np.ndarray) -> float:
    return (values * weights).sum() / weights.sum()


def weighted_quantile(values: np.ndarray, weights: np.ndarray, quantile: float) -> float:
    """The lowest value with that share of the weight at or below it; at exactly that, midway to the next."""
    if weights.min() == weights.max():
        place = quantile * len(values)
        low, high = max(math.ceil(place - 1e-9) - 1, 0), min(int(place + 1e-9), len(values) - 1)
        values = np.partition(values, high)
        return float(values[high] if low == high else values[:high].max() / 2 + values[high] / 2)
    order = values.argsort()
    below = weights[order].cumsum()
    low, high = np.searchsorted(below[:-1], quantile * below[-1] * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(values[order[low]] / 2 + values[order[high]] / 2)


def robust_quantile(errors: np.ndarray, weights: np.ndarray, quantile: float) -> float:
    """`weighted_quantile`, without a few wild errors if it would otherwise be one of them."""
    value = weighted_quantile(errors, weights, quantile)
    if len(errors) < _ROBUST_ROWS or len(errors) * min(quantile, 1 - quantile) > 2 * _MOST_WILD:
        return value
    outward = errors if value > 0 else -errors
    others = np.sort(outward)[:-_MOST_WILD]
    fence = others[-1] + _WILD_DISTANCE * (others[-1] - others[len(others) // 2])
    if abs(value) <= fence:
        return value
    return weighted_quantile(errors[outward <= fence], weights[outward <= fence], quantile)
