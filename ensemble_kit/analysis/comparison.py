"""`compare`, and the `Comparison` that it returns."""

import math
from typing import Any

import attrs
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ensemble_kit.analysis import report
from ensemble_kit.analysis.diagnostics.methods import Diagnostics
from ensemble_kit.analysis.diagnostics.study import NotApplicable, Study
from ensemble_kit.analysis.display import plots, terminal
from ensemble_kit.analysis.display.shown import Shown
from ensemble_kit.analysis.evaluation import models as model_sets
from ensemble_kit.analysis.evaluation import refitting, summary
from ensemble_kit.analysis.evaluation.cross_validation import cross_validate, warm_up
from ensemble_kit.analysis.evaluation.folds import CrossValidation
from ensemble_kit.analysis.evaluation.metrics import Scoring, choose_metrics
from ensemble_kit.analysis.evaluation.models import DEFAULT_NAMES, Models, default_models
from ensemble_kit.analysis.evaluation.problem import TestSet, choose_task, infer_task, read_problem
from ensemble_kit.analysis.evaluation.results import Results
from ensemble_kit.analysis.evaluation.score_plot import score_panel
from ensemble_kit.core.settings import SEED, draw_seed
from ensemble_kit.data.containers import Table
from ensemble_kit.ensembles import VotingClassifier, VotingRegressor
from ensemble_kit.jit.parallel import uses_processes
from ensemble_kit.protocols import Learner, WeakLearner

__all__ = ["DEFAULT_NAMES", "Comparison", "NotApplicable", "Study", "compare", "default_models", "infer_task"]


def compare(
    X: Table,
    y: ArrayLike,
    models: Models | None = None,
    *,
    estimator: Learner | None = None,
    n_estimators: int | None = None,
    cv: CrossValidation = 5,
    scoring: Scoring | None = None,
    groups: ArrayLike | None = None,
    time: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    task: str | None = None,
    random_state: int | np.random.RandomState | None = 0,
    n_jobs: int | None = None,
    test: TestSet | None = None,
) -> "Comparison":
    """Scores models on the same folds, and says whether the lead of the best is more than noise.

    Parameters
    ----------
    X, y
        Any table that the models accept, and one target for each row.
    models
        A dict of names and models, which are copied and left as they are. The default is one tree,
        bagging, a random forest, AdaBoost and gradient boosting.
    estimator
        Instead of `models`: one learner, to compare alone, bagged, and under each booster that can take it.
    n_estimators
        The number of members in each ensemble that `compare` builds. By default each has its own.
    cv
        A number of shuffled folds, a scikit-learn splitter, or (train, test) pairs of row positions.
    scoring
        A metric's name, a scorer, or a list or dict of those. The first ranks the models. The default is
        accuracy, roc_auc and log_loss, with roc_auc first if a class is rare; or rmse, mae and r2.
    groups
        A label for each row. Rows of one group stay in one fold.
    time
        A date or a number for each row. Each fold is then tested on later rows than it trains on.
    sample_weight
        A weight for each row, used in fitting and in scoring. A row of weight 0 is an absent row.
    task
        "classification" or "regression". By default it follows from the models and `y`.
    random_state
        Seeds the folds, the analyses, and every model that has no seed of its own.
    n_jobs
        Threads for each ensemble that `compare` builds or, with `models`, the folds to run at once.
    test
        `(X, y)` or `(X, y, sample_weight)` of a separate test set. Each model is then fitted once on all
        training rows and scored on this, and `cv` is not used.
    """
    if models is not None and (estimator is not None or n_estimators is not None):
        raise ValueError("estimator and n_estimators build the models, so neither can be given with models.")
    if test is not None and not (isinstance(test, tuple | list) and len(test) in (2, 3)):
        raise ValueError("test must be (X, y) or (X, y, sample_weight).")
    if not SEED.accepts(random_state):
        raise ValueError(f"random_state must be {SEED.description}, not {random_state!r}.")
    seed = draw_seed(random_state) % 2**32
    given = {} if models is None else model_sets.named_models(models)
    task = choose_task(
        task, y, given.values() if estimator is None else [model_sets.check_estimator(estimator)]
    )
    problem = read_problem(
        X, y, task, seed, sample_weight=sample_weight, cv=cv, groups=groups, time=time, test=test
    )
    call = report.python_call(
        {
            "models": given or None,
            "estimator": estimator,
            "n_estimators": n_estimators,
            "cv": None if test else cv,
        }
        | {"scoring": scoring, "groups": groups, "time": time, "sample_weight": sample_weight, "test": test}
        | {"task": task, "random_state": seed}
    )

    uses_defaults = models is None and estimator is None
    if uses_defaults:
        given = default_models(task, n_estimators, n_jobs)
    elif estimator is not None:
        given = model_sets.models_around(estimator, task, n_estimators, n_jobs)
    if models is None and not uses_processes():
        n_jobs = None  # The ensembles have the threads.
    models = {name: model_sets.seeded_copy(model, seed) for name, model in given.items()}
    metrics = choose_metrics(scoring, problem, models.values())
    baseline = "baseline"
    while baseline in models:
        baseline = f"({baseline})"

    if len(problem.folds) == 1 and uses_defaults:
        warm_up(models, problem)
    by_model, failures = cross_validate(
        models | {baseline: model_sets.baseline_model(task)}, problem, metrics, n_jobs
    )
    results = Results(problem, metrics, models, by_model, failures, baseline, n_jobs)
    if not results.finished or baseline in failures:
        raise ValueError("Every model failed. " + " ".join(f"{n}: {why}" for n, why in failures.items()))
    if math.isnan(results.estimate(results.best, results.metric.name).mean):
        reasons = summary.notes(results) or ["It needs probabilities, or more test rows in each fold."]
        raise ValueError(f"No model could be scored by {results.metric.name}. {' '.join(reasons)}")
    return Comparison(results, call)


@attrs.frozen(eq=False, repr=False, slots=False)
class Comparison(Diagnostics, Shown):
    """The result of `compare`. It prints as a table, and its methods explain it."""

    @property
    def task(self) -> str:
        return self._results.problem.task

    @property
    def classes(self) -> np.ndarray:
        """The labels, in the order of the columns of `probabilities`. Empty for regression."""
        return self._results.problem.classes

    @property
    def folds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The positions of each fold's training rows and test rows."""
        problem = self._results.problem
        training_rows, test_rows = np.flatnonzero(problem.present), np.flatnonzero(problem.scored_present)
        return [(training_rows[training], test_rows[test]) for training, test in problem.folds.splits]

    @property
    def models(self) -> dict[str, WeakLearner]:
        """The models as they were compared: seeded, and not fitted."""
        return self._results.models

    @property
    def failures(self) -> dict[str, str]:
        """The error of each model that failed."""
        return self._results.failures

    @property
    def best(self) -> str:
        """The name of the model with the best mean of the first metric."""
        return self._results.best

    @property
    def tied_with_best(self) -> list[str]:
        """The models that a paired test cannot tell from the best."""
        return summary.tied_with_best(self._results)

    @property
    def finding(self) -> str:
        return summary.headline(self._results)

    @property
    def scores(self) -> dict[str, dict[str, np.ndarray]]:
        """`scores[model][metric]` has a value for each fold."""
        return {name: self._scores_of(name) for name in self._results.finished}

    @property
    def baseline(self) -> dict[str, np.ndarray]:
        """The scores of always predicting the commonest class, or the mean."""
        return self._scores_of(self._results.baseline)

    def _scores_of(self, name: str) -> dict[str, np.ndarray]:
        return {metric.name: self._results.scores(name, metric.name) for metric in self._results.metrics}

    @property
    def predictions(self) -> dict[str, np.ndarray]:
        """`predictions[model]` has, for each row, the prediction of the first fold that held it out.

        A row that no fold held out has NaN. With `test=`, the rows are those of the test set.
        """
        results = self._results
        predicted = {name: results.held_out_predictions(name) for name in results.finished}
        if results.problem.classifies:
            predicted = {name: self.classes[codes] for name, codes in predicted.items()}
        return {name: results.for_every_row(values) for name, values in predicted.items()}

    @property
    def probabilities(self) -> dict[str, np.ndarray]:
        """Like `predictions`, with a column for each of `classes`, for the models that have probabilities."""
        results = self._results
        found = {name: results.held_out_probabilities(name) for name in results.finished}
        return {name: results.for_every_row(values) for name, values in found.items() if values is not None}

    def refit(self) -> WeakLearner:
        """The best model, fitted on all rows."""
        return refitting.refit(self._results)

    def blend(self) -> VotingClassifier | VotingRegressor:
        """The best weighted blend of the compared models, fitted on all rows.

        Its `weights` are chosen from the held-out predictions that the comparison has already made.
        """
        return refitting.blend(self._results)

    def to_frame(self) -> pd.DataFrame:
        """A row for each model, best first, then the baseline: means, intervals, p-value, times and size."""
        return self._results.to_frame()

    def to_dict(self) -> dict[str, Any]:
        """A summary of plain values, ready for JSON. A score that has no value is None."""
        results = self._results

        def means(name: str) -> dict[str, float | None]:
            values = {metric.name: results.estimate(name, metric.name).mean for metric in results.metrics}
            return {metric: value if math.isfinite(value) else None for metric, value in values.items()}

        return {
            "task": self.task,
            "rows": len(results.problem.data),
            "models": {name: means(name) for name in results.finished},
            "baseline": means(results.baseline),
            "best": self.best,
            "tied_with_best": self.tied_with_best,
            "finding": self.finding,
            "failures": dict(self.failures),
            "warnings": self._leakage.warnings,
        }

    def plot(self, ax: plots.Axes | None = None, *, metric: str | None = None) -> plots.Axes:
        """Draws each model's mean, interval and folds on `ax`, or on a new figure, and returns the Axes."""
        return plots.show([score_panel(self._results, metric)], "Held-out scores", ax)

    def _blocks(self) -> list[terminal.Block]:
        results = self._results
        finding = " ".join(filter(None, [self.finding, summary.advice(results)]))
        settings = [f"  {name}: {source}" for name, source in summary.settings(results).items()]
        table = summary.score_table(results)
        return [
            *(summary.setting(results), "", table, ""),
            *(finding, *summary.notes(results), *(f"Warning: {each}" for each in self._leakage.warnings), ""),
            *(summary.legend(results), "Settings compared:", *settings),
        ]
