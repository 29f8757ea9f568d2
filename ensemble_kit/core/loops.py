"""The two ways to add members: all at once if they are independent, or one after another."""

import contextlib
import itertools
import math
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ensemble_kit.core.configured import Configured
from ensemble_kit.core.errors import as_learner_error
from ensemble_kit.core.progress import progress_bar
from ensemble_kit.core.run import Round, Run, Turn, margins
from ensemble_kit.core.tasks import replay
from ensemble_kit.core.validation import Validation
from ensemble_kit.jit.library_threads import limit_libraries, openmp_threads
from ensemble_kit.jit.parallel import SMALL_VALUES, check_cancelled, spread, uses_processes
from ensemble_kit.protocols import Member

if TYPE_CHECKING:
    from ensemble_kit.core.ensemble import Ensemble

_MAX_ATTEMPTS = 10

#: A member, its weight, and its output: on the training rows if sequential, else what `evaluate_member` gave.
Step = tuple[Member, float, Any]


def add_members(ensemble: "Ensemble", run: Run) -> None:
    """Take in the members that a warm start keeps, and then new ones, until something ends the fit."""
    n_kept, validation, callback = len(ensemble.committee_.members), run.validation, ensemble.callback
    if run.n_rounds < n_kept:
        raise ValueError(
            f"n_estimators={run.n_rounds} is fewer than the {n_kept} members that warm_start keeps."
        )
    if ensemble.committee_.reweightings is not None:
        raise ValueError(
            f"warm_start cannot go on, since {type(ensemble).__name__} has reweighted its members."
        )
    measure = _measuring(ensemble, run)
    steps = (_sequential_steps if ensemble.sequential else _independent_steps)(ensemble, run)
    title = type(ensemble).__name__
    with contextlib.closing(steps), progress_bar(title, run.n_rounds, bool(ensemble.verbose)) as show:
        for index, (member, weight, output) in enumerate(steps):
            row_weights = run.sample_weight
            if callback is not None and row_weights is not None:
                row_weights = row_weights / row_weights.sum()
            run.add(member, weight)
            with _naming_the_round(ensemble, index, FloatingPointError):
                ensemble.update(run, output, weight)
            if ensemble.sequential:
                run.note_reweightings()
            measure()
            run.history.append(run.metrics)
            show(run.metrics)
            if callback is not None and index >= n_kept and callback(_round(ensemble, run, row_weights)):
                break
            if run.finished and index + 1 >= n_kept:
                break
    if validation and validation.patience:
        run.keep_first(validation.best_round)


def _measuring(ensemble: "Ensemble", run: Run) -> Callable[[], None]:
    """Records a round's loss and metric on the validation rows, or else `scoring` on the training rows."""
    watched = run.validation or Validation(run.data)
    loss_of = run.validation and ensemble.validation_loss(run, watched.data)
    is_scored = run.validation or getattr(ensemble, "scoring", None) is not None
    metric_of = ensemble.validation_metric(run, watched.data) if is_scored else None

    def measure() -> None:
        if loss_of:
            scores = watched.advance(run.committee(), ensemble.aggregate)
            run.metrics["validation_loss"] = loss = loss_of(scores)
            if metric_of:
                run.metrics["validation_score"] = metric_of(scores)
            watched.record(-run.metrics["validation_score"] if metric_of else loss)
            run.finished |= watched.has_stalled
        elif metric_of:
            is_kept = run.scores is not None
            scores = run.scores if is_kept else watched.advance(run.committee(), ensemble.aggregate)
            run.metrics["train_score"] = metric_of(scores)

    return measure


def _round(ensemble: "Ensemble", run: Run, row_weights: np.ndarray | None) -> Round:
    member, held_out = run.members[-1], run.validation.scores if run.validation else None
    return Round(
        index=len(run.members) - 1,
        weight=run.weights[-1],
        metrics=dict(run.metrics),
        sample_weight=row_weights,
        scores=None if run.scores is None else margins(run.scores, run.data.classes),
        validation_scores=None if held_out is None else margins(held_out, run.data.classes),
        estimator=lambda: ensemble.as_estimator(member),
        predictions=lambda: ensemble.as_estimator(member).predict(run.data.X),
    )


def _sequential_steps(ensemble: "Ensemble", run: Run) -> Generator[Step, None, None]:
    out, trainer = np.empty((len(run.data), run.n_outputs), order="F"), run.trainer
    for member, kept_weight in zip(ensemble.committee_.members, ensemble.committee_.weights, strict=True):
        replay(trainer, run.data, member, out)
        yield member, kept_weight, out
    for index in range(len(run.members), run.n_rounds):
        rejected = out[:0]
        for attempt in itertools.count():
            check_cancelled()
            with _naming_the_round(ensemble, index):
                member = ensemble.fit_member(run, Turn(ensemble.seed_, index, attempt), out)
            weight = ensemble.vote(run, out)
            if weight is not None:
                yield member, weight, out
                break
            # A random member may do better on another try; one that repeats itself will not.
            if attempt + 1 == _MAX_ATTEMPTS or (attempt > 1 and np.array_equal(out, rejected)):
                return
            rejected = out.copy()


def _independent_steps(ensemble: "Ensemble", run: Run) -> Generator[Step, None, None]:
    turns = [Turn(ensemble.seed_, index) for index in range(run.n_rounds)]
    earlier = list(zip(ensemble.committee_.members, ensemble.committee_.weights, strict=True))
    for turn, (member, weight) in zip(turns, earlier, strict=False):
        yield member, weight, ensemble.evaluate_member(run, turn, member)
    if run.learner is not None and not uses_processes():
        run.trainer  # noqa: B018 - prepared once, before the threads ask for it
    jobs = [(turn,) for turn in turns[len(earlier) :]]
    with contextlib.closing(spread_turns(_fit_independently, ensemble, run, jobs)) as results:
        for member, output in results:
            yield member, ensemble.vote(run, output) or 0.0, output


def _fit_independently(ensemble: "Ensemble", run: Run, turn: Turn) -> tuple[Member, Any]:
    member = ensemble.fit_member(run, turn, None)
    return member, ensemble.evaluate_member(run, turn, member)


def spread_turns(
    function: Callable[..., Any], ensemble: "Ensemble", run: Run, jobs: Sequence[tuple[Any, ...]]
) -> Generator[Any, None, None]:
    """Yield `function(ensemble, run, turn, *rest)` for each job `(turn, *rest)`, on threads or processes."""
    shared = function, _without_members(ensemble), run
    is_plain = run.learner is None or getattr(run.learner, "may_hold_gil", False)
    # Copies of one learner can fill the cores. A few different ones each get a share, to use with OpenMP.
    share = 1 if run.learner is not None else math.ceil((openmp_threads() or 1) / run.n_rounds)
    job = Configured(_do_job, share if is_plain else None)
    is_small = is_plain and len(run.data) * len(run.data.schema) < SMALL_VALUES
    with limit_libraries():
        yield from spread(job, shared, jobs, ensemble.n_jobs, may_hold_gil=is_plain, is_small=is_small)


def _do_job(shared: tuple[Callable[..., Any], "Ensemble", Run], job: tuple[Any, ...]) -> Any:
    function, ensemble, run = shared
    with _naming_the_round(ensemble, job[0].index):
        return function(ensemble, run, *job)


def _without_members(ensemble: "Ensemble") -> "Ensemble":
    """What a worker needs of the ensemble. The callback stays behind: it may not travel to a process."""
    light = object.__new__(type(ensemble))
    vars(light).update(vars(ensemble), committee_=None, callback=None)
    return light


def _naming_the_round(
    ensemble: "Ensemble", index: int, kind: type[Exception] = Exception
) -> contextlib.AbstractContextManager[None]:
    return as_learner_error(
        lambda: f"{ensemble.learner_name(index)} failed in round {index + 1} of {type(ensemble).__name__}",
        kind,
    )
