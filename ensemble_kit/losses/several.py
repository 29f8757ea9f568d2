"""Objectives for a 2-D `y`: the same loss on each column, with a score for each."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.losses.adapter import bind
from ensemble_kit.protocols import Loss, Objective, Task

_SAME_AS_FOR_ONE = ("inverse_link", "link", "max_step", "min_leaf_rows", "hessian_unit", "is_robust")


@attrs.frozen
class MultiTarget:
    """A loss on each of several targets.

    Parameters
    ----------
    loss : Loss
        It counts for each target relative to its value at the start, so that no target outweighs the others
        because of its unit.
    """

    loss: Loss | Objective

    def bind(self, data: Data) -> "ColumnStates":
        return ColumnStates(self.loss, data, standardises=True)

    def __getattr__(self, name: str) -> Any:
        if name == "shift" and getattr(self.loss, "shift", None):
            return self._shifts
        if name not in _SAME_AS_FOR_ONE:
            raise AttributeError(name)
        return getattr(self.loss, name)

    def _shifts(self, y: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
        loss: Any = self.loss
        return np.array([loss.shift(*columns, weights) for columns in zip(y.T, scores.T, strict=True)])


@attrs.frozen
class MultiLabel(MultiTarget):
    """The mean of a loss over several labels.

    Parameters
    ----------
    loss : Loss
        A loss for two classes.
    """

    is_robust = True

    def bind(self, data: Data) -> "ColumnStates":
        return ColumnStates(self.loss, data, standardises=False)


class ColumnStates:
    """The `ObjectiveState` of each column of `y`, side by side."""

    def __init__(self, loss: Loss | Objective, data: Data, standardises: bool) -> None:
        self.loss, self.data, self.standardises = loss, data, standardises
        self.states = [bind(loss, column) for column in _columns(data)]
        if self.states[0].scores.shape[1] > 1:
            raise ValueError(
                f"{type(loss).__name__} has several scores for one target, so it cannot go with several "
                "targets. Fit a model for each."
            )
        self.scores = np.zeros(data.y.shape, order="F")
        self._negative_gradients, self._hessians = np.empty_like(self.scores), np.empty_like(self.scores)
        #: (k,) what multiplies each column's loss, and its gains in a tree that all columns share.
        self._loss_weights = self._gain_weights = np.ones(len(self.states))

    def best_constant(self, offsets: np.ndarray | None = None) -> np.ndarray:
        return np.concatenate([
            state.best_constant(None if offsets is None else offsets[:, j : j + 1])
            for j, state in enumerate(self.states)
        ])  # fmt: skip

    def reset(self, scores: np.ndarray) -> float:
        self.scores[:] = scores
        losses = np.array([state.reset(self.scores[:, j : j + 1]) for j, state in enumerate(self.states)])
        if self.standardises:
            task = self.task()
            squares = np.square(task.weighted_targets) / self.data.weights[:, None]
            squares, hessians = self.data.workers.sum(np.array([squares.sum(0), task.weights.sum(0)]))
            self._gain_weights = _equalising(squares / np.where(hessians > 0, hessians, np.inf))
            # Through a link, a loss is a log likelihood, whose best value need not be 0.
            has_link = hasattr(self.loss, "inverse_link")
            self._loss_weights = self._gain_weights if has_link else _equalising(losses)
        return self._mean(losses.tolist())

    def step(self, output: np.ndarray | None = None, weight: float = 0.0) -> float:
        losses = []
        for j, state in enumerate(self.states):
            losses.append(state.step(None if output is None else output[:, j : j + 1], weight))
            self.scores[:, j] = state.scores[:, 0]
        return self._mean(losses)

    def task(
        self, counts: np.ndarray | None = None, features: np.ndarray | None = None, seed: int = 0,
        max_step: float = np.inf,
    ) -> Task:  # fmt: skip
        tasks = [state.task(counts, features, seed, max_step) for state in self.states]
        for j, task in enumerate(tasks):
            self._negative_gradients[:, j], self._hessians[:, j] = task.weighted_targets[:, 0], task.weights

        def by_output(name: str) -> Callable[..., Any] | None:
            functions = [getattr(task, name) for task in tasks]
            return functions[0] and (lambda *arguments, output: functions[output](*arguments))

        return attrs.evolve(
            tasks[0],
            weighted_targets=self._negative_gradients,
            weights=self._hessians,
            output_weights=self._gain_weights,
            leaf_value=by_output("leaf_value"),
            leaf_values=by_output("leaf_values"),
            line_search=by_output("line_search"),
        )

    def loss_on(self, data: Data) -> Callable[[np.ndarray], float]:
        losses = [state.loss_on(column) for state, column in zip(self.states, _columns(data), strict=True)]
        return lambda scores: self._mean([loss(scores[:, j : j + 1]) for j, loss in enumerate(losses)])

    def _mean(self, losses: list[float]) -> float:
        return float((self._loss_weights * losses).sum()) / len(losses)


def _columns(data: Data) -> list[Data]:
    return [attrs.evolve(data, y=column, label_classes=None) for column in data.targets.T]


def _equalising(sizes: np.ndarray) -> np.ndarray:
    """Factors that bring each size to their mean. One of 0, as for a constant target, gets 0."""
    sizes = np.abs(sizes)
    return sizes.mean() / np.where(sizes > 1e-200 * sizes.mean(), sizes, np.inf)
