"""The rows that AdaBoost weighs most, which are the hardest ones or the mislabelled ones."""

from functools import partial

import attrs
import numpy as np
import pandas as pd

from ensemble_kit.analysis.diagnostics import study
from ensemble_kit.analysis.diagnostics.members import corrects_errors
from ensemble_kit.analysis.display import plots, text
from ensemble_kit.analysis.evaluation import tables
from ensemble_kit.analysis.evaluation.fitting import fit_copy
from ensemble_kit.analysis.evaluation.results import Results
from ensemble_kit.core import Round
from ensemble_kit.core.learner_settings import fresh_copy, with_settings

MAX_ROWS = 50_000
MAX_SNAPSHOTS = 100
N_SHOWN, N_DRAWN, N_COLUMNS_SHOWN = 8, 4, 2


@attrs.define
class WeightRecorder:
    """A callback that adds up each row's weight, and keeps those of every few rounds."""

    every: int
    n_rounds: int = 0
    total: np.ndarray = attrs.Factory(lambda: np.zeros(1))
    snapshots: dict[int, np.ndarray] = attrs.Factory(dict)

    def __call__(self, latest: Round) -> None:
        if latest.sample_weight is None:
            raise study.NotApplicable("The model does not reweight its rows, as AdaBoost does.")
        if self.n_rounds % self.every == 0:
            self.snapshots[self.n_rounds + 1] = latest.sample_weight
        self.n_rounds += 1
        self.total = self.total + latest.sample_weight

    def __sklearn_clone__(self) -> "WeightRecorder":
        return self


def reweights_rows(model: object) -> bool:
    return getattr(model, "sequential", False) and not corrects_errors(model)


def hard_rows(results: Results, columns: list[int]) -> study.Study:
    """`columns` are the features to show beside each row, most telling first."""
    problem = results.problem
    fitted = {name: results.fitted(name)[0].learner for name in results.ranking}
    name = next((name for name, model in fitted.items() if reweights_rows(model)), None)
    if name is None:
        raise study.NotApplicable("None of the models that finished is ensemble_kit's AdaBoost.")
    # A fold's model never saw that fold's test rows, so this takes one more fit.
    sample = tables.sample_rows(problem.data, np.arange(len(problem.data)), MAX_ROWS, problem.random())
    rows, positions = problem.data.take(sample), np.flatnonzero(problem.present)[sample]
    recorder = WeightRecorder(every=-(-len(fitted[name].estimators_) // MAX_SNAPSHOTS))
    fit_copy(with_settings(fresh_copy(results.models[name]), {"callback": recorder}), rows, problem.seed)
    if recorder.n_rounds < 2:
        raise study.NotApplicable(f"{name} stopped after one round, before any weight had changed.")

    # Against the weights of the first round, or a row that the user made heavy would pass for a hard one.
    shares, start = recorder.total / recorder.n_rounds, recorder.snapshots[1]
    weights = shares / start
    order = np.argsort(-weights, kind="stable")
    frame = pd.DataFrame(
        {"target": problem.classes[rows.y] if problem.classifies else rows.y, "weight": weights},
        pd.Index(positions, name="row"),
    ).iloc[order]
    shown = rows.take(order[:N_SHOWN])
    features = {
        problem.names[column]: tables.values_of(shown, column) for column in columns[:N_COLUMNS_SHOWN]
    }
    cells = zip(frame.index, frame["weight"], frame["target"][:N_SHOWN], *features.values(), strict=False)
    hardest = order[: max(1, len(rows) // 20)]
    rounds = pd.DataFrame(recorder.snapshots, index=positions).div(start, axis=0)
    history = rounds.iloc[order[:N_DRAWN]].T.add_prefix("row ").assign(**{"median row": rounds.median()})
    return study.Study(
        title="The rows that AdaBoost weighs most",
        finding=(
            f"The hardest {len(hardest) / len(rows):.0%} of rows get {shares[hardest].sum():.0%} of the "
            f"weight in {name}, and row {frame.index[0]} gets {weights.max():,.1f} times what it started "
            "with. Check these rows for wrong labels."
        ),
        method=(
            "Each round, AdaBoost raises the weight of the rows that it just got wrong, so outliers and "
            f"mistakes in the data rise to the top. Weights are means over {recorder.n_rounds:,} rounds of "
            f"one fit on {len(rows):,} rows. A row's number is its position in the data, from 0."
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
    plots.style(ax, "round", "weight (1 at the start)")
    plots.legend(ax, lines)
