"""Columns that look like identifiers, or like the answer in disguise."""

import re
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from ensemble_kit.analysis import study
from ensemble_kit.analysis.contest.fitting import answer, fit_copy
from ensemble_kit.analysis.contest.lineup import default_models
from ensemble_kit.analysis.contest.problem import Problem
from ensemble_kit.analysis.contest.rows import Rows
from ensemble_kit.analysis.contest.standings import Standings
from ensemble_kit.analysis.display import plots, text

LEAK_SHARE = 0.95
# In a handful of rows, any column can be all different or match the target by chance.
MIN_ROWS = 20
MAX_ROWS = 5_000
N_DRAWN = 6
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index|number|no)$)|[a-z]I[dD]$")


def suspects(standings: Standings, columns: list[int]) -> study.Study:
    """`columns` are those to try alone as predictors."""
    problem = standings.problem
    if len(problem.data) < MIN_ROWS:
        raise study.NotApplicable(f"With fewer than {MIN_ROWS} rows, any column can look suspect.")
    names = problem.data.names
    n_folds = len(standings.fitted(standings.best))
    splits = [
        (
            problem.training_rows(f).sample(MAX_ROWS, problem.random(), problem.classifies),
            study.test_sample(problem, f),
        )
        for f in range(n_folds)
    ]
    explained = pd.Series({column: _explained_alone(column, splits, problem) for column in columns})
    explained = explained.sort_values(ascending=False, kind="stable")
    found = [
        (names[column], "leak", f"alone explains {share:.1%} of the target")
        for column, share in explained[explained >= LEAK_SHARE].items()
    ]
    for column in range(0 if sparse.issparse(problem.data.X) else len(names)):
        if reason := _why_an_id(names[column], problem.data.column(column)):
            found.append((names[column], "ID", reason))
    frame = pd.DataFrame(found, columns=["column", "looks_like", "reason"]).set_index("column")

    sentences = []
    if leaks := list(frame.index[frame["looks_like"] == "leak"]):
        sentences.append(
            f"The target can be read almost exactly from {text.listing(map(text.quoted, leaks))}. If that "
            "is not known at the time of prediction, these scores are too good to be true."
        )
    if identifiers := list(frame.index[frame["looks_like"] == "ID"]):
        verb = "looks like an identifier" if len(identifiers) == 1 else "look like identifiers"
        sentences.append(
            f"{text.listing(map(text.quoted, identifiers))} {verb}, which would say nothing about new rows."
        )
    top = explained.head(N_DRAWN).clip(lower=0).rename(index=names.__getitem__)
    return study.Study(
        title="Columns that look like IDs or leaks",
        finding=" ".join(sentences) or "No column looks like an identifier or gives the target away.",
        method=(
            "An ID has a different text or serial number in nearly every row. A leak is a column from "
            f"which one small tree explains {LEAK_SHARE:.0%} or more of the held-out target's variance. A "
            "weaker leak, or one spread over several columns, passes this check, so ask whether each "
            "important feature is known in time."
        ),
        frame=frame,
        table=study.tabulate(frame.head(12), [str, str], n_text_columns=3) if found else None,
        panels=[plots.rows_panel(partial(_draw, top), len(top))],
    )


def _why_an_id(name: str, column: pd.Series) -> str | None:
    values = column.dropna()
    if len(values) < max(MIN_ROWS, len(column) / 2) or column.dtype.kind in "bmM":
        return None
    distinct = values.nunique() / len(values)
    if column.dtype.kind not in "iuf":
        return f"{distinct:.0%} of its texts differ" if distinct >= 0.9 else None
    numbers = values.to_numpy(dtype=float)
    if distinct < 0.9 or not np.isfinite(numbers).all() or (numbers != np.round(numbers)).any():
        return None
    # Prices and counts can be all different too, but they neither fill their range nor come in order.
    if distinct == 1 and (np.ptp(numbers) < 1.5 * len(numbers) or values.is_monotonic_increasing):
        return "it numbers the rows"
    return f"its name, and {distinct:.0%} of its values differ" if ID_NAME.search(name) else None


def _explained_alone(column: int, splits: list[tuple[Rows, Rows]], problem: Problem) -> float:
    """R² of the target, or of its one-hot classes, from this column alone."""
    tree = default_models(problem.task)["tree"]
    tree.set_params(
        max_leaf_nodes=max(32, 2 * len(problem.classes)), min_samples_leaf=3, random_state=problem.seed
    )
    guesses = []
    for training, test in splits:
        try:
            answers = answer(
                fit_copy(tree, training.select([column]), problem.seed), test.select([column]).X, problem
            )
        except (TypeError, ValueError):  # The user's own models may read columns that no tree can.
            return np.nan
        guesses.append(
            answers.predictions[:, None] if answers.probabilities is None else answers.probabilities
        )
    truth = np.concatenate([study.targets(test, problem) for _, test in splits])[:, None]
    truth = truth == np.arange(len(problem.classes)) if problem.classifies else truth
    weights = np.concatenate([test.row_weights for _, test in splits])
    left, total = (
        np.average(((truth - guess) ** 2).sum(axis=1), weights=weights)
        for guess in (np.concatenate(guesses), np.average(truth, weights=weights, axis=0))
    )
    return 1 - left / total if total else np.nan


def _draw(top: pd.Series, ax: plots.Axes) -> None:
    colors = ["#d55e00" if share >= LEAK_SHARE else "#5b9bd0" for share in top]
    ax.barh(range(len(top)), top, height=0.62, color=colors)
    ax.axvline(LEAK_SHARE, color="#d55e00", linewidth=1, linestyle=(0, (3, 2)))
    ax.set_xlim(0, 1.02)
    plots.name_rows(ax, top.index)
    plots.style(ax, "target explained by one column", grid="x")
    plots.in_percent(ax.xaxis)
