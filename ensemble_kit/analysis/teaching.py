"""The textbook's two pictures of one fitted ensemble: its margins, and its row weights round by round."""

from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone, is_classifier

from ensemble_kit.analysis.diagnostics.hard_rows import WeightRecorder, reweights_rows
from ensemble_kit.analysis.diagnostics.members import corrects_errors
from ensemble_kit.analysis.diagnostics.study import NotApplicable, Study, tabulate
from ensemble_kit.analysis.display import plots, text
from ensemble_kit.core import Ensemble
from ensemble_kit.data.containers import Table
from ensemble_kit.data.validation import InputValidator, checked_weights, label_positions

N_ROWS_DRAWN = 20
MAX_RECORDED_WEIGHTS = 20_000_000


def voting_margins(model: Ensemble, X: Table, y: ArrayLike) -> Study:
    """Each row's share of the members' votes for its class, less the largest share for any other class.

    Margins run from -1 to 1, and are positive where the vote is right (Schapire et al., 1998). The plot shows
    their distribution after the first few members and after all; `to_frame()` has a column for each of those.

    Parameters
    ----------
    model
        A fitted classifier whose members vote: AdaBoost, bagging or a forest.
    X, y
        Any rows and their labels, usually the training rows.
    """
    members, name = model.estimators_, type(model).__name__
    if not (is_classifier(model) and hasattr(model, "staged_predict")) or corrects_errors(model):
        raise NotApplicable(f"Margins need members that vote for a class, and those of {name} do not.")
    data, _ = InputValidator(
        owner=name, is_classifier=True, schema=model.schema_, classes=model.classes_
    ).read(X, y)
    sizes = np.geomspace(1, len(members), 4)[1:].round().astype(int)
    rows, votes, margins = np.arange(len(data)), np.zeros((len(data), len(data.classes))), {}
    for size, (member, weight) in enumerate(zip(members, model.history_["weight"], strict=True), start=1):
        votes[rows, label_positions(np.asarray(member.predict(data.X)), data.classes)] += weight
        if size in sizes and votes.any():
            shares = votes / votes[0].sum()
            margins[size] = shares[rows, data.y] - np.where(data.targets, 0, shares).max(axis=1)
    frame = pd.DataFrame(margins).rename_axis(index="row", columns="members")
    summary = pd.DataFrame(
        {"not_positive": (frame <= 0).mean(), "least": frame.min(), "median": frame.median()}
    )
    wrong, least, median = summary.iloc[-1]
    return Study(
        title="Margins",
        finding=(
            f"With {text.count(len(members), 'member')}, the vote is wrong or tied on {wrong:.1%} of these "
            f"rows. The least margin is {least:.2f}, and the median is {median:.2f}."
        ),
        method=(
            "A margin is the weighted share of the members that predict a row's class, less the largest "
            "share for another class. A curve starts at the margin of the hardest row."
        ),
        frame=frame,
        table=tabulate(summary, [text.percent, "{:.2f}".format, "{:.2f}".format]),
        panels=[plots.Panel(partial(_draw_margins, frame))],
    )


def boosting_weights(
    model: Ensemble, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None
) -> Study:
    """The row weights under which each member of AdaBoost learned. In each round they sum to 1.

    `to_frame()` has a line for each row and a column for each round or, past 20 million weights, for every
    few rounds. The plot shows the heaviest rows.

    Parameters
    ----------
    model
        A fitted AdaBoost classifier or regressor.
    X, y, sample_weight
        What `fit` was given. A model keeps no rows, so the fit is repeated with its seed.
    """
    n_rounds, name = len(model.estimators_), type(model).__name__
    if not reweights_rows(model):
        raise NotApplicable(f"{name} does not reweight its rows, as AdaBoost does.")
    present = np.flatnonzero(checked_weights(sample_weight, len(model.read(X))))
    recorder = WeightRecorder(every=-(-len(present) * n_rounds // MAX_RECORDED_WEIGHTS))
    again = clone(model).set_params(callback=recorder, random_state=model.seed_, n_estimators=n_rounds)
    votes = again.fit(X, y, sample_weight).history_["weight"]
    if len(votes) != n_rounds or not np.allclose(votes, model.history_["weight"]):
        raise ValueError(f"These are not the rows, weights and settings that this {name} was fitted with.")
    frame = pd.DataFrame(recorder.snapshots, index=present).rename_axis(index="row", columns="round")
    heaviest = frame.loc[frame.mean(axis=1).nlargest(N_ROWS_DRAWN).index]
    return Study(
        title="Row weights, round by round",
        finding=(
            f"Row {heaviest.index[0]} is the heaviest on average. It starts with {heaviest.iloc[0, 0]:.2%} "
            f"of the weight, and has {heaviest.iloc[0].max():.2%} in round {heaviest.iloc[0].idxmax()}."
        ),
        method=(
            "After each round, the rows that the new member got wrong become heavier than the others. The "
            f"{len(heaviest)} heaviest rows are drawn. A row's number is its position in the data, from 0."
        ),
        frame=frame,
        table=None,
        panels=[plots.rows_panel(partial(_draw_weights, heaviest), len(heaviest) * 2 // 3)],
    )


def _draw_margins(frame: pd.DataFrame, ax: plots.Axes) -> None:
    colors = plots.colors_of(frame.columns[::-1], plots.CLASS_COLORS)
    lines = {
        text.count(size, "member"): ax.ecdf(margins, color=colors[size]) for size, margins in frame.items()
    }
    ax.axvline(0, color=plots.MUTED, linewidth=0.9)
    ax.set_xlim(-1.03, 1.03)
    plots.style(ax, "margin", "rows with at most this margin")
    plots.in_percent(ax.yaxis)
    plots.legend(ax, lines)


def _draw_weights(heaviest: pd.DataFrame, ax: plots.Axes) -> None:
    mesh = ax.pcolormesh(heaviest.columns, range(len(heaviest)), heaviest, cmap="Blues", vmin=0)
    plots.name_rows(ax, heaviest.index)
    ax.locator_params(axis="x", integer=True)
    plots.style(ax, "round", "row", grid=None)
    plots.in_percent(ax.figure.colorbar(mesh, ax=ax, label="share of the weight").ax.yaxis)
