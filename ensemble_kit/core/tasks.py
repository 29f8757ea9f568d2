"""Gives a task to a trainer: whole, or an output at a time."""

import contextlib
import math

import numpy as np

from ensemble_kit.core.members import SideBySide
from ensemble_kit.data.dataset import Data
from ensemble_kit.jit.parallel import each, n_threads, threads
from ensemble_kit.jit.trials import ThreadTrials
from ensemble_kit.protocols import Member, Task, Trainer


def fit_task(trainer: Trainer, data: Data, task: Task, out: np.ndarray | None) -> Member:
    """A task whose outputs each have their own weights goes whole only to a trainer with vector leaves."""
    n_outputs = task.weights.shape[1] if task.weights.ndim == 2 else 0
    if not n_outputs or (n_outputs > 1 and getattr(trainer, "has_vector_leaves", False)):
        member = trainer.fit_member(task, out)
    else:

        def fit_output(output: int) -> Member:
            return trainer.fit_member(
                task.for_output(output), None if out is None else out[:, output : output + 1]
            )

        # With many outputs each thread fits its own members, and no barrier is needed.
        is_parallel = n_outputs >= 2 * n_threads() > 2 and data.workers.is_local
        is_quicker = not is_parallel or data.cached(ThreadTrials, ThreadTrials).next_round()
        with contextlib.nullcontext() if is_quicker else threads(1):
            parts = each(fit_output, range(n_outputs), heavy=is_parallel)
        member = parts[0] if n_outputs == 1 else SideBySide(tuple(parts))
    # For a gradient, the objective notices this in a pass that it makes anyway.
    if out is not None and not task.is_gradient and not math.isfinite(out.sum()):
        raise FloatingPointError("its output holds NaN or infinity.")
    return member


def replay(trainer: Trainer, data: Data, member: Member, out: np.ndarray) -> None:
    """Write to `out` what `fit_task` wrote when it fitted the member."""
    if parts := getattr(member, "parts", None):
        for output, part in enumerate(parts):
            replay(trainer, data, part, out[:, output : output + 1])
    elif hasattr(trainer, "replay"):
        trainer.replay(member, out)
    else:
        out[:] = member.output(data)
