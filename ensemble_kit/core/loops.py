"""The two ways to add members: all at once if they are independent, or one after another."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

import numpy as np

from ensemble_kit.core.aggregation import Configured, LearnerError
from ensemble_kit.core.run import Run, Turn
from ensemble_kit.parallel import check_cancelled, spread, uses_processes

_MAX_ATTEMPTS = 10

#: A member, its weight, and its output: on the training rows if sequential, else whatever `hold_out` gave.
Step = tuple[Any, float, Any]


def independent_steps(ensemble: Any, run: Run) -> Generator[Step, None, None]:
    turns = [Turn(ensemble.seed_, index) for index in range(run.n_rounds)]
    earlier = list(zip(ensemble.committee_.members, ensemble.committee_.weights, strict=True))
    for turn, (member, weight) in zip(turns, earlier, strict=False):
        yield member, weight, ensemble.hold_out(run, turn, member)
    if run.learner is not None and not uses_processes():
        run.trainer  # noqa: B018 - prepared once, before the threads ask for it
    jobs = [(turn,) for turn in turns[len(earlier) :]]
    with contextlib.closing(spread_turns(_fit_independently, ensemble, run, jobs)) as results:
        for member, output in results:
            yield member, ensemble.vote(run, output), output


def spread_turns(
    function: Callable[..., Any], ensemble: Any, run: Run, jobs: Sequence[tuple[Any, ...]]
) -> Any:
    """Yield `function(ensemble, run, turn, *rest)` for each job `(turn, *rest)`, on threads or processes."""
    return spread(Configured(_do_job), (function, _without_members(ensemble), run), jobs, ensemble.n_jobs)


def _do_job(shared: tuple[Any, Any, Run], job: tuple[Any, ...]) -> Any:
    function, ensemble, run = shared
    with _blaming(ensemble, job[0]):
        return function(ensemble, run, *job)


def _without_members(ensemble: Any) -> Any:
    """What a worker needs of the ensemble. The callback stays behind: it may not travel to a process."""
    light = object.__new__(type(ensemble))
    vars(light).update(vars(ensemble), committee_=None, callback=None)
    return light


def _fit_independently(ensemble: Any, run: Run, turn: Turn) -> tuple[Any, Any]:
    member = ensemble.fit_member(run, turn, None)
    return member, ensemble.hold_out(run, turn, member)


def sequential_steps(ensemble: Any, run: Run) -> Generator[Step, None, None]:
    out = np.empty((len(run.data), run.n_outputs), order="F")
    trainer = run.trainer
    for member, weight in zip(ensemble.committee_.members, ensemble.committee_.weights, strict=True):
        for column, part in enumerate(getattr(member, "parts", [member])):
            some = out if part is member else out[:, column : column + 1]
            if hasattr(trainer, "replay"):
                trainer.replay(part, some)
            else:
                some[:] = part.output(run.data)
        yield member, weight, out
    for index in range(len(run.members), run.n_rounds):
        rejected: Any = None
        for attempt in itertools.count():
            check_cancelled()
            turn = Turn(ensemble.seed_, index, attempt)
            with _blaming(ensemble, turn):
                member = ensemble.fit_member(run, turn, out)
                if not (ensemble.learns_gradients or np.isfinite(out.sum())):  # There, the loss notices.
                    raise ValueError("its output holds NaN or infinity.")
            weight = ensemble.vote(run, out)
            if weight is not None:
                break
            # A random member may do better on another try; one that repeats itself will not.
            if attempt + 1 == _MAX_ATTEMPTS or (attempt > 1 and np.array_equal(out, rejected)):
                return
            rejected = out.copy()
        yield member, weight, out


@contextlib.contextmanager
def _blaming(ensemble: Any, turn: Turn) -> Iterator[None]:
    try:
        yield
    except (CancelledError, MemoryError):
        raise
    except Exception as error:
        name = ensemble.learner_name(turn.index)
        raise LearnerError(
            f"{name} failed in round {turn.index + 1} of {type(ensemble).__name__}: {error}"
        ) from error
