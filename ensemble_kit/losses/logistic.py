"""Losses for two classes."""

from collections.abc import Callable
from typing import Any, ClassVar

import attrs
import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.data.workers import LOCAL, Workers
from ensemble_kit.jit.compiling import inline, kernel
from ensemble_kit.jit.elementary import exp, log1p_of_fraction
from ensemble_kit.losses.adapter import LossState, Terms
from ensemble_kit.losses.base import CompiledLoss, JointLoss, JointState
from ensemble_kit.losses.chunks import LossArrays, first_output, over_chunks
from ensemble_kit.losses.links import Link, bounded_exp
from ensemble_kit.losses.softmax import Softmax
from ensemble_kit.protocols import Loss


@inline
def _log_loss(rows: LossArrays, start: int, weights: np.ndarray, value: np.ndarray) -> None:
    y, scores, negative_gradients, hessians = first_output(rows, start)
    for i in range(len(weights)):
        value[i] = exp(-abs(scores[i]))
    for i in range(len(weights)):
        likelier, score, label = 1 / (1 + value[i]), scores[i], y[i]
        other = value[i] * likelier
        negative_gradients[i] = weights[i] * (other - (1 - label) if score > 0 else label - other)
        hessians[i] = weights[i] * (likelier * other)
    for i in range(len(weights)):
        value[i] = log1p_of_fraction(value[i]) + (max(scores[i], 0.0) - y[i] * scores[i])


_over_chunks = over_chunks(_log_loss)


@kernel
def _log_loss_kernel(*arguments: Any) -> None:
    _over_chunks(*arguments)


@attrs.frozen
class LogLoss(CompiledLoss):
    """The logistic loss, for two classes. The score is the log-odds."""

    max_step: ClassVar[float] = 10.0
    kernel = staticmethod(_log_loss_kernel)
    inverse_link = Link("expit")
    link = inverse_link.to_scores
    is_distributable = True

    def constant(self, y: np.ndarray, weights: np.ndarray) -> float:
        return float(self.link(np.average(y, weights=weights)))

    def for_classes(self, n_classes: int) -> Loss:
        if n_classes <= 2:
            return self
        return Softmax() if self == LogLoss() else super().for_classes(n_classes)


@attrs.frozen
class Exponential(JointLoss):
    """AdaBoost's loss, for two classes. The score is half the log-odds."""

    max_step: ClassVar[float] = 10.0
    inverse_link = Link("expit", scale=2.0)
    link = inverse_link.to_scores
    is_distributable = True

    def terms(self, y: np.ndarray, scores: np.ndarray) -> Terms:
        sign = 1 - 2 * y
        value = bounded_exp(sign * scores)
        return value, sign * value, 1.0  # Splits that are weighted by its own hessian overfit.

    def constant(self, y: np.ndarray, weights: np.ndarray) -> float:
        return float(self.link(np.average(y, weights=weights)))

    def leaf_value(
        self, y: np.ndarray, scores: np.ndarray, weights: np.ndarray, workers: Workers = LOCAL
    ) -> float:
        """A Newton step."""
        value, gradient, _ = self.terms(y, scores)
        slope, curvature = workers.sum(np.array([(gradient * weights).sum(), (value * weights).sum()]))
        return -slope / curvature

    def bind(self, data: Data) -> LossState:
        is_own = self._inherits(Exponential, "value", "gradient", "hessian", "leaf_value")
        return _ExponentialState(self, data) if is_own else super().bind(data)

    def for_classes(self, n_classes: int) -> Loss:
        return self if n_classes <= 2 else super().for_classes(n_classes)


class _ExponentialState(JointState):
    def leaf_rule(self, counts: np.ndarray | None, max_step: float) -> Callable[..., float]:
        arrays = self.y, self.scores[:, 0], self.data.weights
        return lambda rows: self.loss.leaf_value(*(a.take(rows) for a in arrays), self.data.workers)
