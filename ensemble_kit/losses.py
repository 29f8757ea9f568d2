"""The losses that gradient boosting can lower.

A loss of your own needs only `value` and `gradient` (see `ensemble_kit.protocols.Loss`). For a classifier,
`y` is 0 or 1, or one-hot rows for more than two classes. It may also have:

    hessian(y, scores)               for Newton steps; without it, each leaf is found by a line search
    constant(y, weights)             the best constant score
    leaf_value(y, scores, weights)   the best constant to add, where a Newton step is not it
    inverse_link(scores), link(predictions)   from scores to predictions, and back
    check_target(y)                  raises ValueError for a target that the loss cannot take
    adapt(y, scores, weights)        the loss to use for the next round
    shift(y, scores, weights)        the constant that calibrates the scores of held-out rows
    min_leaf_rows                    the least rows from which a leaf's value can be trusted
    max_step                         the most that a leaf may be
"""

import math
from typing import Any, ClassVar

import attrs
import numpy as np

from ensemble_kit.machine.loss_terms import (
    CHUNK,
    LOGISTIC,
    SOFTMAX,
    SQUARED,
    Pass,
    descend,
    exp_in_place,
    softmax,
)
from ensemble_kit.machine.team import NO_BOARD

__all__ = [
    "AbsoluteError", "Exponential", "Gamma", "Huber", "LogLoss", "Poisson", "Quantile", "Softmax",
    "SquaredError", "Tweedie",
]  # fmt: skip

_LEAST_SHARE = 1e-12
_MOST_WILD = 10  # A leaf under a robust loss ignores this many wild targets.
_ROBUST_ROWS = 2 * _MOST_WILD
_WILD_DISTANCE = 20.0  # Beyond the other errors, in units of their own spread.
_FRACTION: Any = [attrs.validators.gt(0), attrs.validators.lt(1)]

Terms = tuple[Any, Any, Any]


class BuiltInLoss:
    """Our losses work out their value and derivatives together, since those share most of the work."""

    def terms(self, y: np.ndarray, scores: np.ndarray) -> Terms:
        """The value, the gradient and the hessian."""
        raise NotImplementedError

    def value(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.terms(np.asarray(y, dtype=float), np.asarray(scores, dtype=float))[0]

    def gradient(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.terms(np.asarray(y, dtype=float), np.asarray(scores, dtype=float))[1]

    def hessian(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The second derivative, or 1 for a loss whose leaves are refitted."""
        return self.terms(np.asarray(y, dtype=float), np.asarray(scores, dtype=float))[2] + np.zeros(
            np.shape(y)
        )


class CompiledLoss(BuiltInLoss):
    """A common loss, whose formulas are in `machine.loss_terms`."""

    formula: ClassVar[tuple[int, ...]]

    def terms(self, y: np.ndarray, scores: np.ndarray) -> Terms:
        (y, scores), joins_columns = np.broadcast_arrays(y, scores), self.formula is SOFTMAX
        labels, given = (
            np.array(a.T if joins_columns else a.reshape(1, -1), float, order="C") for a in (y, scores)
        )
        n_rows, n_chunks = given.shape[1], -(-given.shape[1] // CHUNK)
        rows = Pass(
            labels, given, np.ones(n_rows), np.empty_like(given), np.empty_like(given), np.empty(n_chunks)
        )
        values = np.empty((n_chunks, CHUNK))
        descend(self.formula, rows, given[:0], 0.0, 0, n_chunks, values, NO_BOARD, 1)
        value = values.ravel()[:n_rows]
        if joins_columns:
            return value, -rows.downhill.T, rows.curvature.T
        return value.reshape(y.shape), -rows.downhill.reshape(y.shape), rows.curvature.reshape(y.shape)


@attrs.frozen
class SquaredError(CompiledLoss):
    """Half the squared error. The prediction is the mean."""

    formula = SQUARED

    def constant(self, y: np.ndarray, weights: np.ndarray) -> float:
        return y[0] + np.average(y - y[0], weights=weights)  # Exact for a constant target.


@attrs.frozen
class Quantile(BuiltInLoss):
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
    def shift(self) -> Any:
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
class Huber(BuiltInLoss):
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


@attrs.frozen
class Tweedie(BuiltInLoss):
    """Half the Tweedie deviance, less its terms in `y` alone, for amounts that are often 0. Log link."""

    power: float = attrs.field(default=1.5, validator=[attrs.validators.ge(1), attrs.validators.le(2)])
    max_step: ClassVar[float] = 5.0

    def terms(self, y: np.ndarray, scores: np.ndarray) -> Terms:
        falling, rising = 1 - self.power, 2 - self.power
        observed = y * _exp(falling * scores) if falling else y
        expected = _exp(rising * scores) if rising else 1.0
        value = (expected / rising if rising else scores) - (observed / falling if falling else y * scores)
        return value, expected - observed, rising * expected - falling * observed

    def constant(self, y: np.ndarray, weights: np.ndarray) -> float:
        return np.log(np.average(y, weights=weights))

    def inverse_link(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(scores)

    def link(self, predictions: np.ndarray) -> np.ndarray:
        if predictions.min() <= 0:
            raise ValueError(f"{type(self).__name__} needs positive predictions, not {predictions.min()}.")
        return np.log(predictions)

    def check_target(self, y: np.ndarray) -> None:
        if y.min() < 0 or (y.min() if self.power == 2 else y.max()) == 0:
            needed = "positive" if self.power == 2 else "at least 0, and not all 0"
            raise ValueError(
                f"For the {type(self).__name__} loss, y must be {needed}; row {y.argmin()} is {y.min()}."
            )


@attrs.frozen
class Poisson(Tweedie):
    """For counts."""

    power: float = attrs.field(default=1.0, init=False, repr=False)


@attrs.frozen
class Gamma(Tweedie):
    """For positive amounts whose spread grows with their size."""

    power: float = attrs.field(default=2.0, init=False, repr=False)


@attrs.frozen
class LogLoss(CompiledLoss):
    """The logistic loss, for two classes. The score is the log-odds."""

    max_step: ClassVar[float] = 10.0
    formula = LOGISTIC

    def constant(self, y: np.ndarray, weights: np.ndarray) -> float:
        return float(self.link(np.average(y, weights=weights)))

    def inverse_link(self, scores: np.ndarray) -> np.ndarray:
        return 1 / (1 + _exp(-scores))

    def link(self, predictions: Any) -> np.ndarray:
        shares = np.clip(predictions, _LEAST_SHARE, 1 - _LEAST_SHARE)
        return np.log(shares / (1 - shares))


@attrs.frozen
class Exponential(LogLoss):
    """AdaBoost's loss, for two classes. The score is half the log-odds."""

    def terms(self, y: np.ndarray, scores: np.ndarray) -> Terms:
        sign = 1 - 2 * y
        value = _exp(sign * scores)
        return value, sign * value, 1.0  # Splits that are weighted by its own hessian overfit.

    def leaf_value(self, y: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
        """A Newton step."""
        value, gradient, _ = self.terms(y, scores)
        return -(gradient * weights).sum() / (value * weights).sum()

    def inverse_link(self, scores: np.ndarray) -> np.ndarray:
        return LogLoss.inverse_link(self, 2 * scores)

    def link(self, predictions: Any) -> np.ndarray:
        return LogLoss.link(self, predictions) / 2


@attrs.frozen
class Softmax(CompiledLoss):
    """The cross-entropy, with a score for each class. The hessian is its diagonal."""

    max_step: ClassVar[float] = 10.0
    formula = SOFTMAX

    def constant(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        scores = self.link(np.average(y, axis=0, weights=weights))
        return scores - scores.mean()

    def inverse_link(self, scores: np.ndarray) -> np.ndarray:
        shares = np.empty(scores.T.shape)
        softmax(np.array(scores.T, dtype=float, order="C"), *np.empty((2, len(scores))), shares)
        return np.ascontiguousarray(shares.T)

    def link(self, predictions: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(predictions, _LEAST_SHARE))


def weighted_mean(values: np.ndarray, weights: np.ndarray) -> float:
    return values.sum() / len(values) if weights.strides == (0,) else (values * weights).sum() / weights.sum()


def weighted_quantile(values: np.ndarray, weights: np.ndarray, quantile: float) -> float:
    """The lowest value with that share of the weight at or below it; at exactly that, midway to the next."""
    if weights.strides == (0,) or weights.min() == weights.max():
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


def _exp(values: np.ndarray) -> np.ndarray:
    """Overwrites nothing, and never overflows."""
    result = np.array(values, dtype=float, order="C")
    exp_in_place(result.ravel())
    return result
