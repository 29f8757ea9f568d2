"""`compare`, and the `Comparison` that it returns."""

import math
import numbers
from typing import Any

import attrs
import numpy as np
import pandas as pd

from ensemble_kit.analysis import report
from ensemble_kit.analysis.contest import lineup, verdict
from ensemble_kit.analysis.contest.lineup import DEFAULT_NAMES, default_models
from ensemble_kit.analysis.contest.metrics import choose_metrics
from ensemble_kit.analysis.contest.problem import choose_task, infer_task, pose
from ensemble_kit.analysis.contest.rows import Rows
from ensemble_kit.analysis.contest.running import cross_validate, rehearse
from ensemble_kit.analysis.contest.score_plot import score_panel
from ensemble_kit.analysis.contest.standings import Standings
from ensemble_kit.analysis.display import plots, terminal
from ensemble_kit.analysis.display.shown import Shown
from ensemble_kit.analysis.explanations import Explanations
from ensemble_kit.analysis.study import NotApplicable, Study
from ensemble_kit.parallel import uses_processes

__all__ = ["DEFAULT_NAMES", "Comparison", "NotApplicable", "Study", "compare", "default_models", "infer_task"]


def compare(
    X: Any,
    y: Any,
    models: Any = None,
    *,
    estimator: Any = None,
    n_estimators: int | None = None,
    cv: Any = 5,
    scoring: Any = None,
    groups: Any = None,
    sample_weight: Any = None,
    task: str | None = None,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    test: tuple | None = None,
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
        accuracy, roc_auc and log_loss, or rmse, mae and r2.
    groups
        A label for each row. Rows of one group stay in one fold.
    sample_weight
        A weight for each row, used in fitting and in scoring.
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
        raise ValueError("estimator and n_estimators build a line-up, so neither can be given with models.")
    if test is not None and not (isinstance(test, tuple | list) and len(test) in (2, 3)):
        raise ValueError("test must be (X, y) or (X, y, sample_weight).")
    seed = _as_seed(random_state)
    data = Rows.checked(X, y, sample_weight, groups)
    given = {} if models is None else lineup.named_models(models)
    task = choose_task(task, y, given.values() if estimator is None else [lineup.check_model(estimator)])
    problem = pose(data, None if test is None else Rows.checked(*test), task, cv, seed)
    metrics = choose_metrics(scoring, problem)
    call = report.python_call(
        {
            "models": given or None,
            "estimator": estimator,
            "n_estimators": n_estimators,
            "cv": None if test else cv,
        }
        | {"scoring": scoring, "groups": groups, "sample_weight": sample_weight, "test": test}
        | {"task": task, "random_state": seed}
    )

    is_default_line_up = models is None and estimator is None
    if is_default_line_up:
        given = default_models(task, n_estimators, n_jobs)
    elif models is None:
        given = lineup.models_around(estimator, task, n_estimators, n_jobs)
    if models is None and not uses_processes():
        n_jobs = None  # The ensembles have the threads.
    models = {name: lineup.seeded_copy(model, seed) for name, model in given.items()}
    baseline = "baseline"
    while baseline in models:
        baseline = f"({baseline})"

    if len(problem.folds) == 1 and is_default_line_up:
        rehearse(models, problem)
    results, failures = cross_validate(
        models | {baseline: lineup.baseline_model(task)}, problem, metrics, n_jobs
    )
    standings = Standings(problem, metrics, models, results, failures, baseline, n_jobs)
    if not standings.finished or baseline in failures:
        raise ValueError("Every model failed. " + " ".join(f"{n}: {why}" for n, why in failures.items()))
    if math.isnan(standings.estimate(standings.best, standings.metric.name).mean):
        reasons = verdict.notes(standings) or ["It needs probabilities, or more test rows in each fold."]
        raise ValueError(f"No model could be scored by {standings.metric.name}. {' '.join(reasons)}")
    return Comparison(standings, call)


def _as_seed(random_state: Any) -> int:
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if isinstance(random_state, numbers.Integral) and 0 <= int(random_state) < 2**32:
        return int(random_state)
    raise ValueError(f"random_state must be a whole number from 0 to 2**32 - 1, not {random_state!r}.")


@attrs.frozen(eq=False, repr=False)
class Comparison(Explanations, Shown):
    """The result of `compare`. It prints as a table, and its methods explain it."""

    @property
    def task(self) -> str:
        return self._standings.problem.task

    @property
    def classes(self) -> np.ndarray:
        """The labels, in the order of the columns of `probabilities`. Empty for regression."""
        return self._standings.problem.classes

    @property
    def folds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The positions of each fold's training rows and test rows."""
        return self._standings.problem.folds

    @property
    def models(self) -> dict[str, Any]:
        """The models as they were compared: seeded, and not fitted."""
        return self._standings.models

    @property
    def failures(self) -> dict[str, str]:
        """The error of each model that failed."""
        return self._standings.failures

    @property
    def best(self) -> str:
        """The name of the model with the best mean of the first metric."""
        return self._standings.best

    @property
    def tied_with_best(self) -> list[str]:
        """The models that a paired test cannot tell from the best."""
        return verdict.tied_with_best(self._standings)

    @property
    def finding(self) -> str:
        return verdict.headline(self._standings)

    @property
    def scores(self) -> dict[str, dict[str, np.ndarray]]:
        """`scores[model][metric]` has a value for each fold."""
        return {name: self._scores_of(name) for name in self._standings.finished}

    @property
    def baseline(self) -> dict[str, np.ndarray]:
        """The scores of always predicting the commonest class, or the mean."""
        return self._scores_of(self._standings.baseline)

    def _scores_of(self, name: str) -> dict[str, np.ndarray]:
        return {metric.name: self._standings.scores(name, metric.name) for metric in self._standings.metrics}

    @property
    def predictions(self) -> dict[str, np.ndarray]:
        """`predictions[model]` has, for each row, the prediction of the first fold that held it out.

        A row that no fold held out has NaN. With `test=`, the rows are those of the test set.
        """
        standings = self._standings
        predicted = {name: standings.held_out_predictions(name) for name in standings.finished}
        if standings.problem.classifies:
            predicted = {name: self.classes[codes] for name, codes in predicted.items()}
        return {name: standings.for_every_row(values) for name, values in predicted.items()}

    @property
    def probabilities(self) -> dict[str, np.ndarray]:
        """Like `predictions`, with a column for each of `classes`, for the models that have probabilities."""
        standings = self._standings
        found = {name: standings.held_out_probabilities(name) for name in standings.finished}
        return {name: standings.for_every_row(values) for name, values in found.items() if values is not None}

    def to_frame(self) -> pd.DataFrame:
        """A row for each model, best first, then the baseline: means, intervals, p-value, times and size."""
        return self._standings.to_frame()

    def to_dict(self) -> dict[str, Any]:
        """A summary of plain values, ready for JSON. A score that has no value is None."""
        standings = self._standings

        def means(name: str) -> dict[str, float | None]:
            values = {metric.name: standings.estimate(name, metric.name).mean for metric in standings.metrics}
            return {metric: value if math.isfinite(value) else None for metric, value in values.items()}

        return {
            "task": self.task,
            "rows": len(standings.problem.data),
            "models": {name: means(name) for name in standings.finished},
            "baseline": means(standings.baseline),
            "best": self.best,
            "tied_with_best": self.tied_with_best,
            "finding": self.finding,
            "failures": dict(self.failures),
        }

    def plot(self, ax: Any = None, *, metric: str | None = None) -> Any:
        """Draws each model's mean, interval and folds on `ax`, or on a new figure, and returns the Axes."""
        return plots.show([score_panel(self._standings, metric)], "Held-out scores", ax)

    def _blocks(self) -> list[terminal.Block]:
        standings = self._standings
        finding = " ".join(filter(None, [self.finding, verdict.advice(standings)]))
        settings = [f"  {name}: {source}" for name, source in verdict.settings(standings).items()]
        table = verdict.score_table(standings)
        return [
            *(verdict.setting(standings), "", table, ""),
            *(finding, *verdict.notes(standings), ""),
            *(verdict.legend(standings), "Settings compared:", *settings),
        ]
