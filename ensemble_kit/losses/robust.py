"""Losses that wild targets do not sway. A tree grows on their gradient, and then refits its leaves."""

from collections.abc import Callable
from typing import Any, ClassVar

import attrs
import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.losses.adapter import LossState, Terms
from ensemble_kit.losses.base import JointLoss, JointState
from ensemble_kit.losses.selection import ROBUST_ROWS, leaf_centres, weighted_quantile
from ensemble_kit.protocols import Task

_FRACTION: Any = [attrs.validators.gt(0), attrs.validators.lt(1)]


class RobustLoss(JointLoss):
    """A subclass supplies `leaf_values`, which refits all leaves of a tree at once."""

    def leaf_values(self, errors: np.ndarray, weights: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """The best constant for each run of `y - scores` between `edges`."""
        raise NotImplementedError

    def leaf_value(self, y: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
        errors, weights = np.array([y - scores, weights], dtype=float)
        return float(self.leaf_values(errors, weights, np.array([0, len(errors)]))[0])

    def bind(self, data: Data) -> LossState:
        is_own = self._inherits(RobustLoss, "value", "gradient", "hessian", "leaf_value")
        return RobustState(self, data) if is_own else super().bind(data)


class RobustState(JointState):
    def leaf_values(self, rows: np.ndarray, edges: np.ndarray) -> np.ndarray:
        errors = (self.data.y - self.scores[:, 0]).take(rows)
        return self.loss.leaf_values(errors, self.data.weights.take(rows), edges)

    def leaf_rule(self, counts: np.ndarray | None, max_step: float) -> Callable[..., float]:
        return lambda rows: float(self.leaf_values(rows, np.array([0, len(rows)]))[0])

    def task(self, *arguments: Any, **keywords: Any) -> Task:
        return attrs.evolve(super().task(*arguments, **keywords), leaf_values=self.leaf_values)


@attrs.frozen
class Quantile(RobustLoss):
    """The pinball loss.

    Parameters
    ----------
    quantile : float
        The quantile to predict, between 0 and 1.
    """

    quantile: float = attrs.field(default=0.5, validator=_FRACTION)

    def terms(self, y: np.ndarray, scores: np.ndarray) -> Terms:
        error = scores - y
        slope = (error > 0) - self.quantile * (error != 0)
        return slope * error, slope, 1.0

    def constant(self, y: np.ndarray, weights: np.ndarray) -> float:
        return weighted_quantile(y, weights, self.quantile)

    def leaf_values(self, errors: np.ndarray, weights: np.ndarray, edges: np.ndarray) -> np.ndarray:
        return leaf_centres(errors, weights, edges, self.quantile)

    @property
    def min_leaf_rows(self) -> int:
        """A few wild targets are then not a leaf's majority, and some rows lie beyond its quantile."""
        return max(ROBUST_ROWS, round(2.5 / min(self.quantile, 1 - self.quantile)))

    @property
    def shift(self) -> Callable[[np.ndarray, np.ndarray, np.ndarray], float] | None:
        """Boosting pulls a quantile toward the median of the training rows. The median needs no shift."""
        return None if self.quantile == 0.5 else lambda y, scores, w: self.constant(y - scores, w)

    def quantiles(self, scores: np.ndarray, levels: np.ndarray) -> np.ndarray:
        if np.abs(levels - self.quantile).max() > 1e-9:
            raise ValueError(
                f"This model knows only the quantile {self.quantile}. Fit quantile={levels.tolist()}."
            )
        return scores.repeat(len(levels), axis=1)


@attrs.frozen
class AbsoluteError(Quantile):
    """The absolute error. The prediction is the median."""

    quantile: float = attrs.field(default=0.5, init=False, repr=False)

    def terms(self, y: np.ndarray, scores: np.ndarray) -> Terms:
        error = scores - y
        return np.abs(error), np.sign(error), 1.0


@attrs.frozen
class Huber(RobustLoss):
    """Squared for small errors, and absolute for large ones (Friedman, 2001).

    Parameters
    ----------
    delta : float, optional
        The error at which it changes. With None, each round sets it afresh.
    quantile : float
        The quantile of the absolute errors that then serves as `delta`.
    """

    delta: float | None = attrs.field(
        default=None, validator=attrs.validators.optional(attrs.validators.gt(0))
    )
    quantile: float = attrs.field(default=0.9, validator=_FRACTION)
    min_leaf_rows: ClassVar[int] = ROBUST_ROWS

    def adapt(self, y: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> "Huber":
        if self.delta:
            return self
        errors = np.abs(y - scores)
        return Huber(weighted_quantile(errors, weights, self.quantile) or errors.mean() or 1.0)

    def terms(self, y: np.ndarray, scores: np.ndarray) -> Terms:
        error, delta = scores - y, self.delta or 1.0
        slope = np.minimum(np.maximum(error, -delta), delta)
        return slope * (error - slope / 2), slope, 1.0

    def constant(self, y: np.ndarray, weights: np.ndarray) -> float:
        return weighted_quantile(y, weights, 0.5)

    def leaf_values(self, errors: np.ndarray, weights: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """One step from the median toward the minimum."""
        return leaf_centres(errors, weights, edges, 0.5, reach=self.delta or 1.0)
