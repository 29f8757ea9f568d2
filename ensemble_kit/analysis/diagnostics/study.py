"""What every analysis returns, and the steps that several of them share."""

from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd

from ensemble_kit.analysis.display import plots, terminal, text
from ensemble_kit.analysis.display.shown import Shown
from ensemble_kit.analysis.evaluation.cross_validation import Case, Outcome, run_cases
from ensemble_kit.analysis.evaluation.problem import Problem
from ensemble_kit.analysis.evaluation.results import Results
from ensemble_kit.data.dataset import Data
from ensemble_kit.protocols import WeakLearner


class NotApplicable(ValueError):
    """The analysis has no meaning for these models or this data."""


@attrs.frozen(eq=False, repr=False)
class Study(Shown):
    """One analysis. It prints its finding and a short table, and has all its numbers and a plot."""

    title: str
    finding: str
    method: str
    _frame: pd.DataFrame
    table: text.Table | None
    panels: list[plots.Panel]

    def to_frame(self) -> pd.DataFrame:
        return self._frame.copy()

    def plot(self, ax: Any = None) -> Any:
        """Draws on `ax`, or on a new figure, and returns the Axes. Several panels take a list of Axes."""
        return plots.show(self.panels, self.title, ax)

    def _blocks(self) -> list[terminal.Block]:
        table: list[terminal.Block] = [self.table, ""] if self.table else []
        return [self.finding, "", *table, self.method]


def tabulate(
    frame: pd.DataFrame, formats: Sequence[Callable[[Any], str]], n_text_columns: int = 1
) -> text.Table:
    """The index, then each column through its format."""
    header = [str(name).replace("_", " ") for name in [frame.index.name, *frame.columns]]
    rows = [
        [str(name), *(show(value) for show, value in zip(formats, values, strict=True))]
        for name, *values in frame.itertuples()
    ]
    return text.Table(header, rows, n_text_columns)


def error_of(predictions: np.ndarray, rows: Data, truth: np.ndarray | None = None) -> float:
    """The share of wrong classes, or the root mean squared error, against `truth` or the rows' targets."""
    truth = rows.y if truth is None else truth
    if rows.classes is not None:
        return float(np.average(predictions != truth, weights=rows.weights))
    return float(np.sqrt(np.average((predictions - truth) ** 2, weights=rows.weights)))


def error_name(problem: Problem) -> str:
    return "error rate" if problem.classifies else "RMSE"


def error_format(problem: Problem, like: float) -> Callable[[float], str]:
    return text.percent if problem.classifies else lambda value: text.number(value, like)


def refit_rows(problem: Problem, max_rows: int | None) -> int:
    """How many rows an experiment may refit on. Wide tables get fewer, so that it takes about as long."""
    if max_rows is not None and max_rows < 10:
        raise ValueError(f"max_rows must be at least 10, not {max_rows}.")
    return max_rows or int(np.clip(100_000 // len(problem.names), 500, 2_000))


def run_for_each_model(
    title: str,
    function: Callable[[WeakLearner, Problem, Case], Outcome],
    cases: Sequence[Case],
    results: Results,
) -> tuple[dict[str, list[Outcome]], str]:
    """`function(unfitted model, problem, case)` for each model and case, and words on any that failed."""
    models = {name: results.models[name] for name in results.finished}
    by_model, failures = run_cases(title, function, models, results.problem, cases, results.n_jobs)
    left_out = "".join(f" Left out {name}, which failed here: {why}" for name, why in failures.items())
    if not by_model:
        raise NotApplicable(left_out.strip())
    return by_model, left_out


def chosen_model(results: Results, name: str | None) -> str:
    if name is not None and name not in results.finished:
        raise ValueError(f"No model called {name!r} finished. Choose from {results.finished}.")
    return results.best if name is None else name
