"""Checks a task, and divides work: by output, and over threads."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import attrs
import numpy as np

from ensemble_kit.core.members import SideBySide
from ensemble_kit.jit.parallel import each, threads
from ensemble_kit.protocols import Member, Task

Item = TypeVar("Item")
Result = TypeVar("Result")


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`[function(item) for item in items]`, on this member's share of the ensemble's threads.

    It pays for calls that release the GIL, as most of NumPy does, and take 0.1 ms or more.
    """
    with threads(None):
        return each(function, list(items))


def each_output(
    fit_one: Callable[[Task, np.ndarray | None], Member], task: Task, out: np.ndarray | None = None
) -> Member:
    """One member from a `fit_one(task, out)` that takes a single output. It is called for each in turn."""
    n_outputs = task.weighted_targets.shape[1]
    if n_outputs == 1:
        return fit_one(task, out)
    weights = np.broadcast_to(task.weights.reshape(len(task.weights), -1), task.weighted_targets.shape)
    whole = attrs.evolve(task, weighted_targets=task.weighted_targets, weights=weights)
    outs = [None if out is None else out[:, output : output + 1] for output in range(n_outputs)]
    return SideBySide(tuple(fit_one(whole.for_output(output), own) for output, own in enumerate(outs)))


def check_task(task: Task, n_rows: int) -> None:
    """Kernels trust their input, and a task may come from anyone's subclass."""
    targets, counts = task.weighted_targets, task.counts
    if targets.ndim != 2 or len(targets) != n_rows or task.weights.shape != (n_rows,):
        raise ValueError(f"The task's targets and weights must have one entry for each of the {n_rows} rows.")
    if counts is not None and (counts.shape != (n_rows,) or counts.max() < 1 or counts.min() < 0):
        raise ValueError(f"The task's counts must draw at least one of the {n_rows} rows, and none below 0.")
