"""Lifts any `Loss` to an `Objective`, so that gradient boosting knows only one kind."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.jit.compiling import kernel
from ensemble_kit.jit.elementary import weighted_sum
from ensemble_kit.jit.parallel import blocks, each
from ensemble_kit.losses.chunks import add_scaled
from ensemble_kit.losses.state import NewtonState
from ensemble_kit.protocols import Loss, Objective, ObjectiveState

_BLOCK_VALUES = 1 << 14  # A block's temporaries then stay in the cache.
_SLOW_SECONDS = 0.001

#: Each row's loss, the gradients, and the hessians or one number for all.
Terms = tuple[np.ndarray, np.ndarray, np.ndarray | float]


def bind(loss: Loss | Objective, data: Data) -> ObjectiveState:
    """The state of an objective, or of a plain loss, on some training rows."""
    if hasattr(loss, "check_target"):
        mean = data.workers.sum(data.y.sum()) / data.workers.count(
            data
        )  # Other workers' rows need not be all 0.
        loss.check_target(data.y if data.y.any() else np.append(data.y, mean))
    return _state_of(loss, data)


def _state_of(loss: Loss | Objective, data: Data) -> ObjectiveState:
    return loss.bind(data) if hasattr(loss, "bind") else LossState(loss, data)


def flat(scores: np.ndarray) -> np.ndarray:
    """Scores (n, k) as a loss takes them: (n,) if k is 1."""
    return scores[:, 0] if scores.shape[1] == 1 else scores


class LossState(NewtonState):
    """Calls a `Loss` on blocks of rows, and finds by line search what the loss does not supply."""

    def __init__(self, loss: Any, data: Data) -> None:
        has_many_classes = data.classes is not None and len(data.classes) > 2
        self.y = data.targets if has_many_classes else data.y.astype(float)
        n_outputs = math.prod(self.y.shape[1:])
        super().__init__(loss, data, n_outputs)
        #: A loss may adapt to each round's errors. Rounds are compared by its first form.
        self.loss = self.reported_loss = loss
        self._blocks = blocks(len(data), max(_BLOCK_VALUES // n_outputs, 2048))
        self._is_slow = False

    def terms(self, y: np.ndarray, scores: np.ndarray) -> Terms:
        loss = self.loss
        value = self._checked("value", self.reported_loss.value(y, scores), y.shape[:1])
        gradient = self._checked("gradient", loss.gradient(y, scores), y.shape)
        if not hasattr(loss, "hessian"):
            return value, gradient, 1.0
        hessian = self._checked("hessian", np.zeros(y.shape) + loss.hessian(y, scores), y.shape)
        if hessian.min() < 0:
            raise ValueError(
                f"{type(loss).__name__}.hessian returned {hessian.min()}; it must not be negative."
            )
        return value, gradient, hessian

    def _checked(self, method: str, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        values = np.asarray(values, dtype=float)
        if values.shape != shape or not np.isfinite(values).all():
            found = f"shape {values.shape}, not {shape}" if values.shape != shape else "NaN or infinity"
            raise ValueError(f"{type(self.loss).__name__}.{method} returned {found}.")
        return values

    def _adapted(self) -> Loss:
        given: Any = self.objective
        return given.adapt(self.y, flat(self.scores), self.data.weights) if hasattr(given, "adapt") else given

    def best_constant(self, offsets: np.ndarray | None = None) -> np.ndarray:
        data, given, constant = self.data, self.objective, np.zeros(self.scores.shape[1])
        if hasattr(given, "constant"):
            constant += given.constant(*data.workers.pool(self.y, data.weights))
            if offsets is None:
                return constant
        self.scores[:] = constant if offsets is None else constant + offsets
        self.loss, ones = self._adapted(), np.ones(len(data))
        return constant + [self._best_step(ones, output, slice(None)) for output in range(len(constant))]

    def reset(self, scores: np.ndarray) -> float:
        self.scores[:] = scores
        self.reported_loss = self._adapted()
        return self.step()

    def advance(self, output: np.ndarray | None, weight: float) -> float:
        if hasattr(self.objective, "adapt"):
            if output is not None:
                self.scores += weight * output
            output, self.loss = None, self._adapted()
        # Threads share the blocks once the loss has shown itself slow enough for that to pay.
        start = time.perf_counter()
        sums = each(functools.partial(self._advance_block, output, weight), self._blocks, heavy=self._is_slow)
        self._is_slow = time.perf_counter() - start > _SLOW_SECONDS
        return sum(sums)

    def _advance_block(self, output: np.ndarray | None, weight: float, rows: slice) -> float:
        if output is not None:
            add_scaled(self.scores.T, output.T, weight, rows.start, rows.stop)
        weights = self.data.weights[rows]
        value, gradient, hessian = self.terms(self.y[rows], flat(self.scores[rows]))
        _weigh(by_output(gradient), weights, -1.0, self.negative_gradients.T, rows.start)
        if isinstance(hessian, np.ndarray):
            _weigh(by_output(hessian), weights, 1.0, self.hessians.T, rows.start)
        elif output is None:  # A constant is written once.
            self.hessians[rows] = hessian * weights[:, None]
        return weighted_sum(value, weights)

    def leaf_rule(self, counts: np.ndarray | None, max_step: float) -> Callable[..., float] | None:
        loss = self.loss
        if hasattr(loss, "leaf_value") and self.y.ndim == 1:
            y, scores, weights = self.y, self.scores[:, 0], self.data.weights
            return lambda rows: loss.leaf_value(y.take(rows), scores.take(rows), weights.take(rows))
        if hasattr(loss, "hessian") and not hasattr(loss, "leaf_value"):
            return None
        return lambda rows, output=0: self._best_step(np.ones(len(rows)), output, rows, counts, max_step)

    def line_search(
        self, direction: np.ndarray, output: int, counts: np.ndarray | None, max_step: float
    ) -> float:
        return self._best_step(direction, output, slice(None), counts, max_step)

    def _best_step(
        self,
        direction: np.ndarray,
        output: int,
        rows: np.ndarray | slice,
        counts: np.ndarray | None = None,
        max_step: float = np.inf,
    ) -> float:
        """The multiple of `direction` that lowers the loss of some rows most: where its slope crosses 0."""
        from scipy.optimize import brentq

        total = self.data.workers.sum
        y, scores, longest = self.y[rows], self.scores[rows], total(np.abs(direction).max())
        weights = direction * self.data.weights[rows] * (1 if counts is None else counts[rows])
        moved = scores.copy(order="F")

        @functools.cache
        def slope(step: float) -> float:
            moved[:, output] = scores[:, output] + step * direction
            gradient = self.loss.gradient(y, flat(moved))
            gradient = np.ascontiguousarray(gradient if y.ndim == 1 else gradient[:, output], float)
            return total(weighted_sum(gradient, weights))

        if longest == 0 or slope(0.0) == 0:
            return 0.0
        sign, limit = -np.sign(slope(0.0)), min(max_step, 1e100) / longest
        near, far = 0.0, sign * min(1.0, limit)
        while sign * slope(far) < 0:
            if abs(far) >= limit:
                return far
            near, far = far, sign * min(4 * abs(far), limit)
        return brentq(slope, near, far, xtol=1e-300, rtol=1e-7, maxiter=80, disp=False)

    def loss_on(self, data: Data) -> Callable[[np.ndarray], float]:
        if not hasattr(self.reported_loss, "adapt"):
            return _state_of(self.reported_loss, data).reset
        loss, y = self.reported_loss, data.y.astype(float) if self.y.ndim == 1 else data.targets
        return lambda scores: float(np.average(loss.value(y, flat(scores)), weights=data.weights))


def by_output(values: np.ndarray) -> np.ndarray:
    """(k, n) and contiguous, for kernels."""
    if values.ndim == 1 and values.flags.c_contiguous:
        return values[None]
    return np.ascontiguousarray(np.atleast_2d(values.T))


@kernel
def _weigh(values: np.ndarray, weights: np.ndarray, sign: float, out: np.ndarray, start: int) -> None:
    for output in range(len(out)):
        some, weighted = values[output], out[output, start:]
        for row in range(len(weights)):
            weighted[row] = sign * weights[row] * some[row]
