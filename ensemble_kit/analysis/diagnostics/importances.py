"""Which features a model relies on: how much its held-out score suffers when each is shuffled."""

from functools import partial

import numpy as np
import pandas as pd

from ensemble_kit.analysis.diagnostics import study
from ensemble_kit.analysis.display import plots, text
from ensemble_kit.analysis.evaluation import tables
from ensemble_kit.analysis.evaluation.fitting import fit_copy, predict_all
from ensemble_kit.analysis.evaluation.models import default_models
from ensemble_kit.analysis.evaluation.problem import MAX_TEST_ROWS, Problem
from ensemble_kit.analysis.evaluation.results import Results
from ensemble_kit.core.progress import progress_bar
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.rearranging import with_column_from
from ensemble_kit.protocols import WeakLearner

MAX_COLUMNS = 80
N_SHUFFLES = 4
N_SHOWN = 10


def measure(results: Results, name: str) -> pd.DataFrame:
    """A row for each column measured, by position, the most important first."""
    problem, metric, random = results.problem, results.metric, results.problem.random()
    models = results.fitted(name)
    columns = most_used_columns(problem, models[0].learner)
    max_rows = MAX_TEST_ROWS if len(columns) <= 30 else MAX_TEST_ROWS // 2
    tests = [problem.test_sample(fold, max_rows) for fold in range(len(models))]

    folds = [fold for fold in range(len(models)) if np.isfinite(results.scores(name, metric.name)[fold])]
    if not folds:
        raise study.NotApplicable(f"{name} has no {metric.name} on the folds whose models were kept.")
    # One call of predict serves every shuffle, because on few rows the call costs more than the rows do.
    repeated = {fold: tests[fold].take(np.tile(np.arange(len(tests[fold])), N_SHUFFLES)) for fold in folds}

    def scores(fold: int, rows: Data) -> np.ndarray:
        predictions, size = predict_all(models[fold], rows), len(tests[fold])
        parts = [slice(start, start + size) for start in range(0, len(rows), size)]
        return np.array([metric.score(models[fold], predictions.take(p), rows.take(p)) for p in parts])

    intact = {fold: scores(fold, tests[fold]) for fold in folds}
    losses = []
    with progress_bar("Importances", len(columns), shown=None) as advance:
        for column in columns:
            falls = [intact[f] - scores(f, _shuffled(repeated[f], column, random)) for f in folds]
            losses.append(metric.sign * np.mean(falls, axis=0))
            advance({})
    names = problem.names
    frame = pd.DataFrame(
        {
            "feature": [names[c] for c in columns],
            "importance": np.mean(losses, axis=1),
            "sd": np.std(losses, axis=1, ddof=1),
        },
        index=columns,
    )
    frame.attrs["rows"] = sum(len(tests[fold]) for fold in folds)
    return frame.sort_values("importance", ascending=False, kind="stable")


def _shuffled(rows: Data, column: int, random: np.random.Generator) -> Data:
    return tables.with_table(rows, with_column_from(rows.X, column, random.permutation(len(rows))))


def most_used_columns(problem: Problem, model: WeakLearner | None = None) -> list[int]:
    """Every column of a narrow table. Of a wide one, those that the fitted model, or a forest, uses most."""
    n_columns = len(problem.names)
    if n_columns <= MAX_COLUMNS:
        return list(range(n_columns))
    use = np.asarray(getattr(model, "feature_importances_", ()))
    if len(use) != n_columns:
        forest = default_models(problem.task, n_estimators=50)["random_forest"]
        readable, use = tables.readable_columns(problem.data), np.zeros(n_columns)
        rows = tables.select_columns(problem.training_sample(0, MAX_TEST_ROWS), readable)
        use[readable] = fit_copy(forest, rows, problem.seed).importances(len(readable))
    return np.argsort(-use, kind="stable")[:MAX_COLUMNS].tolist()


def that_matter(measured: pd.DataFrame) -> pd.DataFrame:
    """The leading features, down to the first whose importance is small or within its own spread."""
    importance = measured["importance"]
    return measured[(importance > np.maximum(measured["sd"], 0.1 * importance.max())).cummin()]


def importances(results: Results, name: str, measured: pd.DataFrame) -> study.Study:
    frame, metric = measured.set_index("feature"), results.metric.name
    top = frame.head(N_SHOWN)
    show = partial(text.number, like=top["importance"].abs().max())
    clear = that_matter(top)
    if clear.empty:
        finding = (
            f"No single feature clearly matters to {name}. Either none helps, or others stand in for each."
        )
    else:
        first, *next_two = map(text.quoted, clear.index[:3])
        others = f", then on {text.listing(next_two)}" if next_two else ""
        finding = (
            f"{name} relies most on {first}{others}. "
            f"Shuffling {first} worsens its {metric} by {show(clear['importance'].iloc[0])}."
        )
    n_columns = len(results.problem.names)
    only = f" Only the {len(frame)} of {n_columns:,} features most used in training were tried."
    return study.Study(
        title="Features that matter",
        finding=finding,
        method=(
            f"Each feature was shuffled in turn among {measured.attrs['rows']:,} held-out rows; sd is the "
            "spread over shuffles. Features that carry the same information cover for each other, and so "
            f"can all look unimportant.{only if len(frame) < n_columns else ''}"
        ),
        frame=frame,
        table=study.tabulate(top, [show, show]),
        panels=[plots.rows_panel(partial(_draw, top, metric), len(top))],
    )


def _draw(top: pd.DataFrame, metric: str, ax: plots.Axes) -> None:
    whiskers = {"ecolor": plots.INK, "elinewidth": 0.9}
    ax.barh(
        range(len(top)), top["importance"], xerr=top["sd"], height=0.62, color="#5b9bd0", error_kw=whiskers
    )
    plots.name_rows(ax, top.index)
    plots.style(ax, f"{metric} lost when shuffled", grid="x")
