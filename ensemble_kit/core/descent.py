"""A loss on some rows, as boosting lowers it: the running scores, their derivatives, and line searches."""

import functools
import math
import time
from typing import Any

import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.losses import BuiltInLoss, CompiledLoss
from ensemble_kit.machine.compiling import kernel
from ensemble_kit.machine.elementary import weighted_sum
from ensemble_kit.machine.loss_terms import CHUNK, Pass, advance, descend
from ensemble_kit.machine.team import NO_BOARD
from ensemble_kit.parallel import SERIAL_ROWS, blocks, each, standby
from ensemble_kit.protocols import Task

_BLOCK_VALUES = 1 << 14  # A block's temporaries then stay in the cache.
_SLOW_SECONDS = 0.001


def loss_targets(data: Data) -> np.ndarray:
    """`y` as a loss takes it: numbers, 0 or 1 for two classes, or one-hot rows for more."""
    return data.targets if data.classes is not None and len(data.classes) > 2 else data.y.astype(float)


def flat(scores: np.ndarray) -> np.ndarray:
    """Scores (n, k) as a loss takes them: (n,) if k is 1."""
    return scores[:, 0] if scores.shape[1] == 1 else scores


class Descent:
    """`scores` (n, k) start where they are given, and `step` moves them."""

    def __init__(self, loss: Any, data: Data, scores: np.ndarray, needs_derivatives: bool = True) -> None:
        self.y, self.weights, self.scores = loss_targets(data), data.weights, np.asfortranarray(scores)
        self._given, self._needs_derivatives, self._total = loss, needs_derivatives, data.total
        self._total_weight = data.total(data.weights.sum())
        self.loss = loss  #: for this round
        self.measure = self._adapted()  #: for `step`'s result, which must be comparable between rounds
        self.downhill, self.curvature = (
            np.empty_like(self.scores[: len(data) * needs_derivatives]) for _ in "gh"
        )
        self._has_terms = all(  # Unless a subclass has replaced one of them.
            getattr(type(loss), name, None) is vars(BuiltInLoss)[name]
            for name in ("value", "gradient", "hessian")
        )
        self._blocks, self._is_slow = blocks(len(data), max(_BLOCK_VALUES // scores.shape[1], 2048)), False
        self._pass = None
        if (
            needs_derivatives
            and self._has_terms
            and type(loss).terms is CompiledLoss.terms
            and not hasattr(loss, "adapt")
        ):
            sums = np.empty(-(-len(data) // CHUNK))
            self._pass = Pass(
                _by_output(self.y), self.scores.T, self.weights, self.downhill.T, self.curvature.T, sums
            )
        self._ones = np.broadcast_to(1.0, len(data))  # Our own losses know these for equal at a glance.
        self._takes_ones = type(loss).__module__ == BuiltInLoss.__module__ and not data.is_weighted
        self._refits_leaves = hasattr(self.measure, "leaf_value") or not hasattr(self.measure, "hessian")

    def _adapted(self) -> Any:
        given = self._given
        return given.adapt(self.y, flat(self.scores), self.weights) if hasattr(given, "adapt") else given

    def step(self, output: np.ndarray | None = None, weight: float = 0.0) -> float:
        """Add `weight * output` to the scores, renew their derivatives, and return the mean loss."""
        if self._needs_derivatives and hasattr(self._given, "adapt"):
            if output is not None:
                self.scores += weight * output
            output, self.loss = None, self._adapted()
        total = (
            self._step_compiled(self._pass, output, weight)
            if self._pass
            else self._step_blocks(output, weight)
        )
        mean_loss = self._total(total) / self._total_weight
        if not math.isfinite(mean_loss):
            name = type(self.loss).__name__
            raise ValueError(f"{name} gave NaN or infinity. Scale y down, or lower learning_rate.")
        return mean_loss

    def _step_compiled(self, rows: Pass, output: np.ndarray | None, weight: float) -> float:
        steps, n_chunks = (
            rows.scores[:0] if output is None else np.ascontiguousarray(output.T),
            len(rows.sums),
        )

        def step(chunks: slice, board: np.ndarray = NO_BOARD, n_parts: int = 1) -> None:
            span, values = (chunks.start, chunks.stop), np.empty((n_parts, CHUNK))
            descend(self.loss.formula, rows, steps, float(weight), *span, values, board, n_parts)

        if waiting := standby():  # The threads that grew the tree each have their rows in their cache.
            step(slice(0, n_chunks), waiting.board, waiting.size)
        else:
            each(step, blocks(n_chunks, max(SERIAL_ROWS // rows.scores[:, :CHUNK].size, 1)))
        return rows.sums.sum()

    def _step_blocks(self, output: np.ndarray | None, weight: float) -> float:
        """Threads share the blocks once the loss has shown itself slow enough for that to pay."""
        start = time.perf_counter()
        sums = each(functools.partial(self._step_block, output, weight), self._blocks, heavy=self._is_slow)
        self._is_slow = time.perf_counter() - start > _SLOW_SECONDS
        return sum(sums)

    def _step_block(self, output: np.ndarray | None, weight: float, rows: slice) -> float:
        if output is not None:
            advance(self.scores.T, output.T, weight, rows.start, rows.stop)
        weights = self.weights[rows]
        value, gradient, hessian = self._terms(self.y[rows], flat(self.scores[rows]))
        if self._needs_derivatives:
            _weigh(_by_output(gradient), weights, -1.0, self.downhill.T, rows.start)
            if isinstance(hessian, np.ndarray):
                _weigh(_by_output(hessian), weights, 1.0, self.curvature.T, rows.start)
            elif output is None:  # A constant is written once.
                self.curvature[rows] = hessian * weights[:, None]
        return weighted_sum(value, weights)

    def _terms(self, y: np.ndarray, scores: np.ndarray) -> tuple[Any, Any, Any]:
        loss = self.loss
        if self._has_terms:
            value, gradient, hessian = loss.terms(y, scores)
            return value if self.measure is loss else self.measure.value(y, scores), gradient, hessian
        value = self._checked("value", self.measure.value(y, scores), y.shape[:1])
        if not self._needs_derivatives:
            return value, None, None
        gradient = self._checked("gradient", loss.gradient(y, scores), y.shape)
        if not hasattr(loss, "hessian"):
            return value, gradient, 1.0
        hessian = self._checked("hessian", np.zeros(y.shape) + loss.hessian(y, scores), y.shape)
        if hessian.min() < 0:
            raise ValueError(
                f"{type(loss).__name__}.hessian returned {hessian.min()}; it must not be negative."
            )
        return value, gradient, hessian

    def _checked(self, method: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
        values = np.asarray(values, dtype=float)
        if values.shape != shape or not np.isfinite(values).all():
            found = f"shape {values.shape}, not {shape}" if values.shape != shape else "NaN or infinity"
            raise ValueError(f"{type(self.loss).__name__}.{method} returned {found}.")
        return values

    def task(self, output: int, counts: np.ndarray | None, max_step: float, **fields: Any) -> Task:
        """What a member for one column of the scores is to learn."""
        return Task(
            self.downhill[:, output : output + 1],
            self.curvature[:, output],
            counts=counts,
            is_gradient=True,
            max_step=max_step,
            leaf_value=functools.partial(self._leaf_value, output, counts, max_step)
            if self._refits_leaves
            else None,
            line_search=lambda direction: self.best_step(output, direction, slice(None), counts, max_step),
            **fields,
        )

    def _leaf_value(self, output: int, counts: np.ndarray | None, max_step: float, rows: np.ndarray) -> float:
        if hasattr(self.loss, "leaf_value") and self.y.ndim == 1:
            return self.loss.leaf_value(
                self.y.take(rows),
                self.scores[:, 0].take(rows),
                self._ones[: len(rows)] if self._takes_ones else self.weights.take(rows),
            )
        return self.best_step(output, np.ones(len(rows)), rows, counts, max_step)

    def best_step(
        self,
        output: int,
        direction: np.ndarray,
        rows: Any,
        counts: np.ndarray | None = None,
        max_step: float = np.inf,
    ) -> float:
        """The multiple of `direction` that lowers the loss of some rows most: where its slope crosses 0."""
        from scipy.optimize import brentq

        y, scores, longest = self.y[rows], self.scores[rows], self._total(np.abs(direction).max())
        weights = direction * self.weights[rows] * (1 if counts is None else counts[rows])
        moved = scores.copy(order="F")

        @functools.cache
        def slope(step: float) -> float:
            moved[:, output] = scores[:, output] + step * direction
            gradient = self.loss.gradient(y, flat(moved))
            return self._total(
                weighted_sum(
                    np.ascontiguousarray(gradient if y.ndim == 1 else gradient[:, output], float), weights
                )
            )

        if longest == 0 or slope(0.0) == 0:
            return 0.0
        sign, limit = -np.sign(slope(0.0)), min(max_step, 1e100) / longest
        near, far = 0.0, sign * min(1.0, limit)
        while sign * slope(far) < 0:
            if abs(far) >= limit:
                return far
            near, far = far, sign * min(4 * abs(far), limit)
        return brentq(slope, near, far, xtol=1e-300, rtol=1e-7, maxiter=80, disp=False)


def _by_output(values: np.ndarray) -> np.ndarray:
    return (
        values[None]
        if values.ndim == 1 and values.flags.c_contiguous
        else np.ascontiguousarray(np.atleast_2d(values.T))
    )


@kernel
def _weigh(values: Any, weights: Any, sign: float, out: Any, start: int) -> None:
    for output in range(len(out)):
        some, weighted = values[output], out[output, start:]
        for row in range(len(weights)):
            weighted[row] = sign * weights[row] * some[row]
