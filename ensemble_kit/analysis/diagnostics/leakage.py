"""What can make held-out scores too good: identifiers, the answer in disguise, and rows in time order."""

import re
from functools import partial

import attrs
import numpy as np
import pandas as pd

from ensemble_kit.analysis.diagnostics import study
from ensemble_kit.analysis.diagnostics.importances import most_used_columns
from ensemble_kit.analysis.display import plots, text
from ensemble_kit.analysis.evaluation import tables
from ensemble_kit.analysis.evaluation.cross_validation import n_kept_folds
from ensemble_kit.analysis.evaluation.fitting import fit_copy
from ensemble_kit.analysis.evaluation.models import default_models
from ensemble_kit.analysis.evaluation.problem import Problem
from ensemble_kit.data.dataset import Data

LEAK_SHARE = 0.95
# In a handful of rows, any column can be all different or match the target by chance.
MIN_ROWS = 20
MAX_ROWS = 5_000
N_DRAWN = 6
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index|number|no)$)|[a-z]I[dD]$")
TIME_NAME = re.compile(
    r"(?i:(^|[\W_])(t|ts|yr|year|quarter|month|week|day|hour|period|date|(date)?time(stamp)?)($|[\W_]))"
    r"|[a-z](Date|Time|Year)"
)


@attrs.frozen(eq=False)
class Leakage:
    found: list[tuple[str, str, str]]  #: a column, what it looks like, and why
    explained: pd.Series  #: the share of the target that each column explains alone, the largest first

    @property
    def warnings(self) -> list[str]:
        def named(kind: str) -> list[str]:
            return [text.quoted(column) for column, looks_like, _ in self.found if looks_like == kind]

        lines = []
        if leaks := named("leak"):
            lines.append(
                f"The target can be read almost exactly from {text.listing(leaks)}. If that is not known at "
                "the time of prediction, it is a leak, and scores are too good to be true."
            )
        if identifiers := named("ID"):
            verb = "looks like an identifier" if len(identifiers) == 1 else "look like identifiers"
            lines.append(f"{text.listing(identifiers)} {verb}, which would say nothing about new rows.")
        remedy = "Shuffled folds then score too well: compare with --time COL (in Python, time=)"
        if times := named("time"):
            lines.append(f"The rows are in time order by {text.listing(times)}. {remedy}.")
        if named("order"):
            lines.append(
                f"Neighbouring rows have similar targets, as in time or in groups. {remedy} or --group."
            )
        return lines

    def as_study(self) -> study.Study:
        if self.explained.empty:
            raise study.NotApplicable(f"The check needs {MIN_ROWS} rows, and columns that a tree can read.")
        frame = pd.DataFrame(self.found, columns=["column", "looks_like", "reason"]).set_index("column")
        top = self.explained.head(N_DRAWN).clip(lower=0)
        return study.Study(
            title="Columns that look like IDs or leaks",
            finding=" ".join(self.warnings) or "No column looks like an identifier or gives the target away.",
            method=(
                "An ID has a different text or serial number in nearly every row. A leak is a column from "
                f"which one small tree explains {LEAK_SHARE:.0%} or more of the held-out target's variance. "
                "A weaker leak, or one spread over several columns, passes this check, so ask whether each "
                "important feature is known in time."
            ),
            frame=frame,
            table=study.tabulate(frame.head(12), [str, str], n_text_columns=3) if self.found else None,
            panels=[plots.rows_panel(partial(_draw, top), len(top))],
        )


def find_leakage(problem: Problem) -> Leakage:
    data, names, readable = problem.data, problem.names, tables.readable_columns(problem.data)
    if len(data) < MIN_ROWS or not readable:
        return Leakage([], pd.Series())
    splits = [
        (problem.training_sample(f, MAX_ROWS), problem.test_sample(f)) for f in range(n_kept_folds(problem))
    ]
    tried = np.intersect1d(most_used_columns(problem), readable).tolist()
    explained = pd.Series([_explained_alone(c, splits, problem) for c in tried], [names[c] for c in tried])
    explained = explained.sort_values(ascending=False, kind="stable")
    found = [
        (str(name), "leak", f"alone explains {share:.1%} of the target")
        for name, share in explained[explained >= LEAK_SHARE].items()
    ]
    if problem.folds.copies is not None:  # A copy repeats its ID, and may be out of order.
        data = data.take(np.unique(problem.folds.copies, return_index=True)[1])
    for position in [] if data.is_sparse else readable:
        name, kind, values = (
            names[position],
            data.schema.columns[position].kind,
            tables.numbers_of(data, position),
        )
        values = values[np.isfinite(values)]
        if len(values) < max(MIN_ROWS, len(data) / 2):
            continue
        if _is_sorted_time(name, kind, values):
            found += [(name, "time", "the rows are sorted by it")] if problem.folds.is_shuffled else []
        elif reason := _why_an_id(name, kind, values):
            found.append((name, "ID", reason))
    is_unexplained = problem.folds.is_shuffled and all(kind != "time" for _, kind, _ in found)
    if is_unexplained and (similarity := _similarity_of_neighbours(data)):
        found.append(("(row order)", "order", f"neighbours' targets correlate by {similarity:.2f}"))
    return Leakage(found, explained)


def _is_sorted_time(name: str, kind: str, values: np.ndarray) -> bool:
    """A few steps may go back, as where one series follows another."""
    steps = np.diff(values)
    forward, back = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    is_sorted = max(forward, back) >= 2 and min(forward, back) <= 0.02 * max(forward, back)
    return bool(is_sorted and (kind == "date" or TIME_NAME.search(name)))


def _similarity_of_neighbours(data: Data) -> float | None:
    """The autocorrelation of the target if it is strong, and not merely because the rows are sorted by it."""
    steps = np.diff(data.y)
    if data.classes is None:
        is_sorted, ranks = (steps >= 0).all() or (steps <= 0).all(), pd.Series(data.y).rank()
        similarity = 0.0 if is_sorted else ranks.autocorr()
    else:
        by_chance = 1 - np.sum((np.bincount(data.y) / len(data)) ** 2)
        is_sorted = np.count_nonzero(steps) < 4 * len(data.classes)
        similarity = 0.0 if is_sorted else 1 - np.mean(steps != 0) / by_chance
    return float(similarity) if similarity > max(0.5, 5 / np.sqrt(len(data))) else None


def _why_an_id(name: str, kind: str, values: np.ndarray) -> str | None:
    if kind not in ("number", "category") or (values != np.round(values)).any():
        return None
    if (distinct := len(np.unique(values)) / len(values)) < 0.9:
        return None
    if kind == "category":
        return f"{distinct:.0%} of its texts differ"
    # Prices and counts can be all different too, but they neither fill their range nor come in order.
    if distinct == 1 and (np.ptp(values) < 1.5 * len(values) or (np.diff(values) > 0).all()):
        return "it numbers the rows"
    return f"its name, and {distinct:.0%} of its values differ" if ID_NAME.search(name) else None


def _explained_alone(column: int, splits: list[tuple[Data, Data]], problem: Problem) -> float:
    """R² of the target, or of its one-hot classes, from this column alone."""
    tree = default_models(problem.task)["tree"]
    tree.set_params(max_leaf_nodes=max(32, 2 * len(problem.classes)), min_samples_leaf=3)
    alone = [[tables.select_columns(rows, [column]) for rows in split] for split in splits]
    guesses = np.concatenate(
        [fit_copy(tree, training, problem.seed).output(test) for training, test in alone]
    )
    truth = np.concatenate([test.targets for _, test in splits])
    weights = np.concatenate([test.weights for _, test in splits])
    left, total = (
        np.average(((truth - guess) ** 2).sum(axis=1), weights=weights)
        for guess in (guesses, np.average(truth, weights=weights, axis=0))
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
