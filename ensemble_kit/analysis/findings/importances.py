"""Which features a model relies on: how much its held-out score suffers when each is shuffled."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ensemble_kit.analysis import study
from ensemble_kit.analysis.contest.fitting import answer, fit_copy
from ensemble_kit.analysis.contest.lineup import default_models, seeded_copy
from ensemble_kit.analysis.contest.rows import Rows
from ensemble_kit.analysis.contest.standings import Standings
from ensemble_kit.analysis.display import plots, text
from ensemble_kit.analysis.display.progress import progress

MAX_COLUMNS = 80
N_SHUFFLES = 4
N_SHOWN = 10


def measure(standings: Standings, name: str) -> pd.DataFrame:
    """A row for each column measured, by position, the most important first."""
    problem, metric, random = standings.problem, standings.metric, standings.problem.random()
    columns = _worth_measuring(standings, name)
    models = standings.fitted(name)
    max_rows = study.MAX_TEST_ROWS if len(columns) <= 30 else study.MAX_TEST_ROWS // 2
    tests = [study.test_sample(problem, fold, max_rows) for fold in range(len(models))]

    folds = [fold for fold in range(len(models)) if np.isfinite(standings.scores(name, metric.name)[fold])]
    if not folds:
        raise study.NotApplicable(f"{name} has no {metric.name} on the folds whose models were kept.")
    # One call of predict serves every shuffle, because on few rows the call costs more than the rows do.
    copies = {fold: tests[fold].take(np.tile(np.arange(len(tests[fold])), N_SHUFFLES)) for fold in folds}

    def scores(fold: int, rows: Rows) -> np.ndarray:
        answers, size = answer(models[fold], rows.X, problem), len(tests[fold])
        parts = [slice(start, start + size) for start in range(0, len(rows), size)]
        return np.array([metric.score(models[fold], answers.take(p), rows.take(p), problem) for p in parts])

    intact = {fold: scores(fold, tests[fold]) for fold in folds}
    losses = []
    with progress("Importances", len(columns)) as advance:
        for column in columns:
            falls = [intact[f] - scores(f, copies[f].shuffle_column(column, random)) for f in folds]
            losses.append(metric.sign * np.mean(falls, axis=0))
            advance()
    names = problem.data.names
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


def _worth_measuring(standings: Standings, name: str) -> list[int]:
    """Every column of a narrow table. Of a wide one, those most used in training."""
    problem = standings.problem
    n_columns = problem.data.X.shape[1]
    if n_columns <= MAX_COLUMNS:
        return list(range(n_columns))
    use: Any = getattr(standings.fitted(name)[0], "feature_importances_", ())
    if len(use) != n_columns:
        forest = seeded_copy(default_models(problem.task, n_estimators=50)["random_forest"], problem.seed)
        rows = problem.training_rows(0).sample(study.MAX_TEST_ROWS, problem.random(), problem.classifies)
        use = fit_copy(forest, rows, problem.seed).feature_importances_
    return np.argsort(-use, kind="stable")[:MAX_COLUMNS].tolist()


def importances(standings: Standings, name: str, measured: pd.DataFrame) -> study.Study:
    frame, metric = measured.set_index("feature"), standings.metric.name
    top = frame.head(N_SHOWN)
    show = partial(text.number, like=top["importance"].abs().max())
    clear = top[top["importance"] > np.maximum(top["sd"], 0.1 * top["importance"].max())]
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
    n_columns = standings.problem.data.X.shape[1]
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
