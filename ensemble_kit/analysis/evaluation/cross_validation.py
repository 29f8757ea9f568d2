"""Runs every model on every fold."""

import contextlib
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import attrs
import numpy as np

from ensemble_kit.analysis.evaluation.fitting import (
    Fitted,
    Predictions,
    describe_error,
    fit_copy,
    predict,
    predict_all,
)
from ensemble_kit.analysis.evaluation.metrics import Metric
from ensemble_kit.analysis.evaluation.problem import Problem, task_of
from ensemble_kit.analysis.evaluation.significance import jackknife_samples
from ensemble_kit.core.progress import progress_bar
from ensemble_kit.data.dataset import Data
from ensemble_kit.jit.parallel import spread, uses_processes
from ensemble_kit.protocols import WeakLearner

# The analyses reuse fitted models. Keeping every fold's would take memory for nothing on a large table.
ENOUGH_HELD_OUT_ROWS = 2_000
MAX_KEPT_FOLDS = 5
WARM_UP_ROWS = 200

Case = TypeVar("Case")
Outcome = TypeVar("Outcome")


@attrs.frozen(eq=False)
class FoldResult:
    predictions: Predictions
    scores: dict[str, float]
    replicates: dict[str, list[float]]  # See significance.py.
    metric_errors: dict[str, str]
    fit_seconds: float
    predict_seconds: float
    size_bytes: float  # Measured on the first fold only.
    fitted: Fitted | None  # None, past the kept folds.


@attrs.frozen
class Failure:
    message: str


def n_kept_folds(problem: Problem) -> int:
    held_out = np.cumsum([len(test) for _, test in problem.folds.splits[:MAX_KEPT_FOLDS]])
    return min(len(held_out), int(np.searchsorted(held_out, ENOUGH_HELD_OUT_ROWS)) + 1)


def run_cases(
    title: str,
    function: Callable[[WeakLearner, Problem, Case], Outcome],
    models: dict[str, WeakLearner],
    problem: Problem,
    cases: Sequence[Case],
    n_jobs: int | None,
) -> tuple[dict[str, list[Outcome]], dict[str, str]]:
    """`function(model, problem, case)` for every model and case: the outcomes, and the failed models' errors.

    Ensembles use every core by themselves, so they take turns unless `n_jobs` or joblib says otherwise.
    """
    shared = function, models, problem, cases
    # Case by case, so that each process of a joblib back end gets slow models and quick ones.
    jobs = [(name, case) for case in range(len(cases)) for name in models]
    if n_jobs is None and not uses_processes():
        outcomes: Iterator[Any] = (_attempt(shared, job) for job in jobs)
    else:
        outcomes = spread(_attempt, shared, jobs, n_jobs)
    by_model: dict[str, list[Outcome]] = {name: [] for name in models}
    failures: dict[str, str] = {}
    with progress_bar(title, len(jobs), shown=None) as advance:
        for (name, _), outcome in zip(jobs, outcomes, strict=True):
            if isinstance(outcome, Failure):
                failures.setdefault(name, outcome.message)
            by_model[name].append(outcome)
            advance({})
    return {name: own for name, own in by_model.items() if name not in failures}, failures


def _attempt(shared: tuple, job: tuple[str, int]) -> Any:
    (function, models, problem, cases), (name, case) = shared, job
    try:
        return function(models[name], problem, cases[case])
    except Exception as error:  # Any model may fail in any way, and the others must go on.
        return Failure(describe_error(error))


def cross_validate(
    models: dict[str, WeakLearner], problem: Problem, metrics: list[Metric], n_jobs: int | None
) -> tuple[dict[str, list[FoldResult]], dict[str, str]]:
    cases = [(fold, metrics) for fold in range(len(problem.folds))]
    return run_cases("Comparing", _run_fold, models, problem, cases, n_jobs)


def warm_up(models: dict[str, WeakLearner], problem: Problem) -> None:
    """Loads compiled code on a few rows. With a single split, that would be timed as fitting."""
    rows = problem.training_sample(0, WARM_UP_ROWS)
    for model in models.values():
        with contextlib.suppress(ValueError):  # If it matters, the real fit will report it.
            predict(fit_copy(model, rows, problem.seed), rows)


def _run_fold(model: WeakLearner, problem: Problem, case: tuple[int, list[Metric]]) -> FoldResult:
    fold, metrics = case
    if (declared := task_of(model)) not in (None, problem.task):
        raise ValueError(f"This model is for {declared}, but the task is {problem.task}.")
    training_rows, test_rows = problem.folds.splits[fold]
    training, test = problem.data.take(training_rows), problem.scored.take(test_rows)
    start = time.perf_counter()
    fitted = fit_copy(model, training, problem.seed)
    fit_end = time.perf_counter()
    values = predict(fitted, test)
    predict_end = time.perf_counter()
    predictions = predict_all(fitted, test, values)

    errors: dict[str, str] = {}

    def score(predictions: Predictions, rows: Data) -> dict[str, float]:
        scores = dict.fromkeys([metric.name for metric in metrics], np.nan)
        for metric in metrics:
            try:
                scores[metric.name] = metric.score(fitted, predictions, rows)
            except Exception as error:  # A metric that this model cannot have leaves it the others.
                errors.setdefault(metric.name, describe_error(error))
        return scores

    scores = score(predictions, test)
    samples = [scores]
    if len(problem.folds) == 1:
        samples = [score(predictions.take(rows), test.take(rows)) for rows in jackknife_samples(problem)]
    return FoldResult(
        predictions=predictions,
        scores=scores,
        replicates={metric: [sample[metric] for sample in samples] for metric in scores},
        metric_errors=errors,
        fit_seconds=fit_end - start,
        predict_seconds=predict_end - fit_end,
        size_bytes=_pickled_size(fitted.learner) if fold == 0 else np.nan,
        fitted=fitted if fold < n_kept_folds(problem) else None,
    )


def _pickled_size(fitted: WeakLearner) -> float:
    # A class defined inside a function, or a model that holds a lambda, has no pickle.
    with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError):
        arrays: list[pickle.PickleBuffer] = []  # Set aside, they are counted without being copied.
        rest = pickle.dumps(fitted, protocol=5, buffer_callback=arrays.append)
        return len(rest) + sum(memoryview(array).nbytes for array in arrays)
    return np.nan
