"""Runs every model on every fold."""

import contextlib
import pickle
import time
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from ensemble_kit.analysis.contest.dataset import Dataset
from ensemble_kit.analysis.contest.fitting import Answers, describe_error, fit_copy, predict, with_confidence
from ensemble_kit.analysis.contest.metrics import Metric
from ensemble_kit.analysis.contest.problem import Problem, task_of
from ensemble_kit.analysis.contest.significance import jackknife_samples
from ensemble_kit.analysis.display.progress import progress

# The analyses reuse fitted models. Keeping every fold's would take memory for nothing on a large table.
ENOUGH_HELD_OUT_ROWS = 2_000
MAX_KEPT_FOLDS = 5


@attrs.frozen(eq=False)
class FoldResult:
    answers: Answers
    scores: dict[str, float]
    replicates: dict[str, list[float]]  # See significance.py.
    metric_errors: dict[str, str]
    fit_seconds: float
    predict_seconds: float
    size_bytes: float  # Measured on the first fold only.
    fitted: Any  # None, past the kept folds.


@attrs.frozen
class Failure:
    message: str


def n_kept_folds(problem: Problem) -> int:
    held_out = np.cumsum([len(test) for _, test in problem.folds[:MAX_KEPT_FOLDS]])
    return min(len(held_out), int(np.searchsorted(held_out, ENOUGH_HELD_OUT_ROWS)) + 1)


def run_jobs(title: str, function: Callable, shared: Any, jobs: Sequence, n_jobs: int | None) -> list[Any]:
    """`function(shared, job)` for each job, or a `Failure` where that raised.

    Ensembles use every core by themselves, so jobs run one after another unless `n_jobs` or an active
    joblib back end says otherwise.
    """
    with progress(title, len(jobs)) as advance:
        results = []
        for job in jobs:
            results.append(_attempt((function, shared), job))
            advance()
        return results


def _attempt(work: tuple[Callable, Any], job: Any) -> Any:
    function, shared = work
    try:
        return function(shared, job)
    except Exception as error:  # Any model may fail in any way, and the others must go on.
        return Failure(describe_error(error))


def gather(names: Sequence[str], results: list[Any]) -> tuple[dict[str, list[Any]], dict[str, str]]:
    """Sorts the results of equally many jobs for each model into finished models and failed ones."""
    finished, failed = {}, {}
    n_jobs = len(results) // len(names)
    for position, name in enumerate(names):
        own = results[position * n_jobs : (position + 1) * n_jobs]
        if failures := [result for result in own if isinstance(result, Failure)]:
            failed[name] = failures[0].message
        else:
            finished[name] = own
    return finished, failed


def cross_validate(
    models: dict[str, Any], problem: Problem, metrics: list[Metric], n_jobs: int | None
) -> tuple[dict[str, list[FoldResult]], dict[str, str]]:
    jobs = [(name, fold) for name in models for fold in range(len(problem.folds))]
    return gather(list(models), run_jobs("Comparing", _run_fold, (models, problem, metrics), jobs, n_jobs))


def _run_fold(shared: tuple[dict[str, Any], Problem, list[Metric]], job: tuple[str, int]) -> FoldResult:
    (models, problem, metrics), (name, fold) = shared, job
    if (declared := task_of(models[name])) not in (None, problem.task):
        raise ValueError(f"This model is for {declared}, but the task is {problem.task}.")
    training, test = problem.training_rows(fold), problem.test_rows(fold)
    start = time.perf_counter()
    fitted = fit_copy(models[name], training, problem.seed)
    fit_end = time.perf_counter()
    predictions = predict(fitted, test.X, problem)
    predict_end = time.perf_counter()
    answers = with_confidence(predictions, fitted, test.X, problem)

    errors: dict[str, str] = {}

    def score(answers: Answers, rows: Dataset) -> dict[str, float]:
        scores = dict.fromkeys([metric.name for metric in metrics], np.nan)
        for metric in metrics if rows.row_weights.any() else []:
            try:
                scores[metric.name] = metric.score(fitted, answers, rows, problem)
            except Exception as error:  # A metric that this model cannot have leaves it the others.
                errors.setdefault(metric.name, describe_error(error))
        return scores

    scores = score(answers, test)
    samples = [scores]
    if len(problem.folds) == 1:
        samples = [score(answers.take(rows), test.take(rows)) for rows in jackknife_samples(problem)]
    return FoldResult(
        answers=answers,
        scores=scores,
        replicates={metric: [sample[metric] for sample in samples] for metric in scores},
        metric_errors=errors,
        fit_seconds=fit_end - start,
        predict_seconds=predict_end - fit_end,
        size_bytes=_pickled_size(fitted) if fold == 0 else np.nan,
        fitted=fitted if fold < n_kept_folds(problem) else None,
    )


def _pickled_size(fitted: Any) -> float:
    # A class defined inside a function, or a model that holds a lambda, has no pickle.
    with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError):
        arrays: list[pickle.PickleBuffer] = []  # Set aside, they are counted without being copied.
        rest = pickle.dumps(fitted, protocol=5, buffer_callback=arrays.append)
        return len(rest) + sum(memoryview(array).nbytes for array in arrays)
    return np.nan
