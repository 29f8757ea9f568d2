"""A ready-made `ObjectiveState`, to which an objective adds only its derivatives."""

import math
from collections.abc import Callable

import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.protocols import Objective, Task

_NEWTON_STEPS = 50


class NewtonState:
    """Holds the scores of some rows, and turns their derivatives into tasks of Newton steps.

    A subclass supplies `derivatives`. Arrays are (n, k), with each column contiguous.

    Parameters
    ----------
    objective : Objective
        The objective whose state this is.
    data : Data
        The rows.
    n_outputs : int
        The k scores of each row.
    """

    def __init__(self, objective: Objective, data: Data, n_outputs: int = 1) -> None:
        self.objective, self.data = objective, data
        self.scores = np.zeros((len(data), n_outputs), order="F")
        #: Both are multiplied by the rows' weights.
        self.negative_gradients, self.hessians = np.empty_like(self.scores), np.empty_like(self.scores)
        self.total_weight = data.workers.sum(data.weights.sum())

    def derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's loss (n,), and the gradients and hessians (n, k), without the rows' weights."""
        raise NotImplementedError

    def best_constant(self, offsets: np.ndarray | None = None) -> np.ndarray:
        """By Newton's method, with each step bounded by the objective's `max_step`."""
        constant, bound = np.zeros(self.scores.shape[1]), getattr(self.objective, "max_step", np.inf)
        for _ in range(_NEWTON_STEPS):
            self.reset(constant if offsets is None else offsets + constant)
            sums = np.array([self.negative_gradients.sum(0), self.hessians.sum(0)])
            descent, curvature = self.data.workers.sum(sums)
            step = np.clip(descent / np.maximum(curvature, 1e-300), -bound, bound)
            constant += step
            if np.all(np.abs(step) <= 1e-9 * np.maximum(np.abs(constant), 1)):
                break
        return constant

    def reset(self, scores: np.ndarray) -> float:
        self.scores[:] = scores
        return self.step()

    def step(self, output: np.ndarray | None = None, weight: float = 0.0) -> float:
        mean_loss = self.data.workers.sum(self.advance(output, weight)) / self.total_weight
        if not math.isfinite(mean_loss):
            if output is not None and not np.isfinite(output).all():
                raise FloatingPointError("its output holds NaN or infinity.")
            name = type(self.objective).__name__
            raise ValueError(f"{name} gave NaN or infinity. Scale y down, or lower learning_rate.")
        return mean_loss

    def advance(self, output: np.ndarray | None, weight: float) -> float:
        """For `step`: move the scores, write their derivatives, and return the weighted total loss."""
        if output is not None:
            self.scores += weight * output
        values, gradients, hessians = self.derivatives(self.scores)
        weights = self.data.weights[:, None]
        np.multiply(np.reshape(gradients, self.scores.shape), -weights, out=self.negative_gradients)
        np.multiply(np.reshape(hessians, self.scores.shape), weights, out=self.hessians)
        return float((values * self.data.weights).sum())

    def task(
        self,
        counts: np.ndarray | None = None,
        features: np.ndarray | None = None,
        seed: int = 0,
        max_step: float = np.inf,
    ) -> Task:
        return Task(
            self.negative_gradients,
            self.hessians[:, 0] if self.hessians.shape[1] == 1 else self.hessians,
            counts=counts,
            features=features,
            seed=seed,
            is_gradient=True,
            max_step=max_step,
            leaf_value=self.leaf_rule(counts, max_step),
            line_search=lambda direction, output=0: self.line_search(direction, output, counts, max_step),
        )

    def leaf_rule(self, counts: np.ndarray | None, max_step: float) -> Callable[..., float] | None:
        """The task's `leaf_value(rows, output=0)`, or None for Newton steps."""
        return None

    def line_search(
        self, direction: np.ndarray, output: int, counts: np.ndarray | None, max_step: float
    ) -> float:
        """The best multiple of `direction` (n,) to add to one column of the scores: here, a Newton step."""
        drawn = direction if counts is None else direction * counts
        descent = (drawn * self.negative_gradients[:, output]).sum()
        curvature = (drawn * direction * self.hessians[:, output]).sum()
        bound = max_step / (np.abs(direction).max() or 1.0)
        return float(np.clip(descent / curvature, -bound, bound)) if curvature else 0.0

    def loss_on(self, data: Data) -> Callable[[np.ndarray], float]:
        return self.objective.bind(data).reset
