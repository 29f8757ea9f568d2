"""The rows that AdaBoost weighs most, which are the hardest ones or the mislabelled ones."""

from functools import partial
from typing import Any

import attrs
import numpy as np
import pandas as pd
from sklearn.base import clone

from ensemble_kit.analysis import study
from ensemble_kit.analysis.contest.fitting import fit_copy
from ensemble_kit.analysis.contest.standings import Standings
from ensemble_kit.analysis.display import plots, text
from ensemble_kit.ensembles import AdaBoostClassifier, AdaBoostRegressor

MAX_ROWS = 50_000
MAX_SNAPSHOTS = 100
N_SHOWN, N_DRAWN, N_COLUMNS_SHOWN = 8, 4, 2


@attrs.define
class WeightRecorder:
    """A callback that adds up each row's weight, and keeps those of every few rounds."""

    every: int
    n_rounds: int = 0
    total: Any = 0.0
    snapshots: dict[int, np.ndarray] = attrs.Factory(dict)

    def __call__(self, finished_round: Any) -> None:
        weights = finished_round.sample_weight / finished_round.sample_weight.mean()
        if self.n_rounds % self.every == 0:
            self.snapshots[self.n_rounds + 1] = weights.astype(np.float32)
        self.n_rounds += 1
        self.total = self.total + weights

    def __sklearn_clone__(self) -> "WeightRecorder":
        return self


def hard_rows(standings: Standings, columns: list[int]) -> study.Study:
    """`columns` are the features to show beside each row, most telling first."""
    problem = standings.problem
    boosters = [
        n
        for n in standings.ranking
        if isinstance(standings.models[n], AdaBoostClassifier | AdaBoostRegressor)
    ]
    if not boosters:
        raise study.NotApplicable("None of the models is ensemble_kit's AdaBoost.")
    name = boosters[0]
    # A fold's model never weighed a fifth of the rows, so this takes one more fit.
    positions = problem.data.sample_positions(MAX_ROWS, problem.random(), problem.classifies)
    rows = problem.data.take(positions)
    recorder = WeightRecorder(every=-(-len(standings.fitted(name)[0].estimators_) // MAX_SNAPSHOTS))
    fit_copy(clone(standings.models[name]).set_params(callback=recorder), rows, problem.seed)
    if recorder.n_rounds < 2:
        raise study.NotApplicable(f"{name} stopped after one round, before any weight had changed.")

    weights = recorder.total / recorder.n_rounds
    order = np.argsort(-weights, kind="stable")
    frame = pd.DataFrame({"target": rows.y, "weight": weights}, pd.Index(positions, name="row")).iloc[order]
    shown = rows.take(order[:N_SHOWN])
    features = {rows.names[column]: shown.column(column) for column in columns[:N_COLUMNS_SHOWN]}
    cells = zip(frame.index, frame["weight"], shown.y, *features.values(), strict=False)
    n_heaviest = max(1, len(rows) // 20)
    history = pd.DataFrame({n: snapshot[order[:N_DRAWN]] for n, snapshot in recorder.snapshots.items()}).T
    history.columns = pd.Index([f"row {row}" for row in frame.index[:N_DRAWN]])
    history["median row"] = [np.median(snapshot) for snapshot in recorder.snapshots.values()]
    return study.Study(
        title="The rows that AdaBoost weighs most",
        finding=(
            f"The hardest {n_heaviest / len(rows):.0%} of rows get "
            f"{weights[order[:n_heaviest]].sum() / len(rows):.0%} of the weight in {name}, and row "
            f"{frame.index[0]} gets {weights.max():,.1f} times an equal share. Check these rows for wrong "
            "labels."
        ),
        method=(
            "Each round, AdaBoost raises the weight of the rows that it just got wrong, so outliers and "
            f"mistakes in the data rise to the top. Weights are means over {recorder.n_rounds:,} rounds of "
            f"one fit on {len(rows):,} rows. Rows are counted from 0."
        ),
        frame=frame,
        table=text.Table(
            ["row", "weight", "target", *(text.printable(feature, 20) for feature in features)],
            [[str(row), f"{weight:,.1f}", *map(text.cell, values)] for row, weight, *values in cells],
        ),
        panels=[plots.Panel(partial(_draw, history))],
    )


def _draw(history: pd.DataFrame, ax: plots.Axes) -> None:
    colors = plots.colors_of(history.columns, plots.CLASS_COLORS) | {"median row": plots.MUTED}
    lines = {row: ax.plot(history[row], color=colors[row], linewidth=1.4)[0] for row in history.columns}
    ax.locator_params(axis="x", integer=True)
    plots.style(ax, "round", "weight (1 is an equal share)")
    plots.legend(ax, lines)
