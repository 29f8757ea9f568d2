"""Bases for losses that work out their value and derivatives together, in NumPy or in a kernel."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.jit.parallel import SERIAL_ROWS, blocks, each, waiting_threads
from ensemble_kit.jit.work_sharing import NO_JOB_STATE
from ensemble_kit.losses.adapter import LossState, Terms, by_output
from ensemble_kit.losses.chunks import CHUNK, LossArrays
from ensemble_kit.protocols import Loss


class JointLoss:
    """A subclass supplies `terms`, since a loss and its derivatives share most of their work."""

    def terms(self, y: np.ndarray, scores: np.ndarray) -> Terms:
        """The value, the gradient and the hessian."""
        raise NotImplementedError

    def value(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.terms(np.asarray(y, dtype=float), np.asarray(scores, dtype=float))[0]

    def gradient(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.terms(np.asarray(y, dtype=float), np.asarray(scores, dtype=float))[1]

    def hessian(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The second derivative, or 1 for a loss whose leaves are refitted."""
        hessian = self.terms(np.asarray(y, dtype=float), np.asarray(scores, dtype=float))[2]
        return hessian + np.zeros(np.shape(y))

    def for_classes(self, n_classes: int) -> Loss:
        """The form of this loss that a classifier uses."""
        raise ValueError(f'{self} is not a loss for {n_classes} classes. Use loss="log_loss".')

    def bind(self, data: Data) -> LossState:
        """A subclass that replaces `value`, `gradient` or `hessian` is called as a plain loss."""
        is_joint = self._inherits(JointLoss, "value", "gradient", "hessian")
        return JointState(self, data) if is_joint else LossState(self, data)

    def _inherits(self, base: type, *methods: str) -> bool:
        return all(getattr(type(self), name) is getattr(base, name) for name in methods)


class JointState(LossState):
    def terms(self, y: np.ndarray, scores: np.ndarray) -> Terms:
        value, gradient, hessian = self.loss.terms(y, scores)
        is_reported = self.reported_loss is self.loss
        return value if is_reported else self.reported_loss.value(y, scores), gradient, hessian


class CompiledLoss(JointLoss):
    """A subclass supplies `kernel`: see `chunks.over_chunks`."""

    kernel: ClassVar[Callable[..., None]]
    #: Whether a row's scores have one loss between them, and not one each.
    joins_outputs: ClassVar[bool] = False

    def terms(self, y: np.ndarray, scores: np.ndarray) -> Terms:
        y, scores = np.broadcast_arrays(y, scores)
        labels, given = (
            np.array(a.T if self.joins_outputs else a.reshape(1, -1), float, order="C") for a in (y, scores)
        )
        n_rows, n_chunks = given.shape[1], -(-given.shape[1] // CHUNK)
        rows = LossArrays(
            labels, given, np.ones(n_rows), np.empty_like(given), np.empty_like(given), np.empty(n_chunks)
        )
        values = np.empty((n_chunks, CHUNK))
        self.kernel(rows, given[:0], 0.0, 0, n_chunks, values, NO_JOB_STATE, 1)
        value = values.ravel()[:n_rows]
        if self.joins_outputs:
            return value, -rows.negative_gradients.T, rows.hessians.T
        return (
            value.reshape(y.shape),
            -rows.negative_gradients.reshape(y.shape),
            rows.hessians.reshape(y.shape),
        )

    def bind(self, data: Data) -> LossState:
        is_compiled = self._inherits(CompiledLoss, "terms", "value", "gradient", "hessian")
        return CompiledState(self, data) if is_compiled and not hasattr(self, "adapt") else super().bind(data)


class CompiledState(JointState):
    """Moves the scores and writes their derivatives in one pass of the loss's kernel."""

    def __init__(self, loss: CompiledLoss, data: Data) -> None:
        super().__init__(loss, data)
        derivatives, sums = (self.negative_gradients.T, self.hessians.T), np.empty(-(-len(data) // CHUNK))
        self._rows = LossArrays(by_output(self.y), self.scores.T, data.weights, *derivatives, sums)

    def advance(self, output: np.ndarray | None, weight: float) -> float:
        rows, n_chunks = self._rows, len(self._rows.sums)
        steps = rows.scores[:0] if output is None else np.ascontiguousarray(output.T)

        def advance_chunks(chunks: slice, job_state: np.ndarray = NO_JOB_STATE, n_parts: int = 1) -> None:
            values = np.empty((n_parts, CHUNK))
            self.loss.kernel(
                rows, steps, float(weight), chunks.start, chunks.stop, values, job_state, n_parts
            )

        if (
            waiting := waiting_threads()
        ):  # The threads that grew the tree each have their rows in their cache.
            advance_chunks(slice(0, n_chunks), waiting.job_state, waiting.size)
        else:
            each(advance_chunks, blocks(n_chunks, max(SERIAL_ROWS // (len(rows.scores) * CHUNK), 1)))
        return rows.sums.sum()
