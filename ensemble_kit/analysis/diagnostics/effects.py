"""The direction in which a model's main features act: their partial dependence on held-out rows."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from ensemble_kit.analysis.dependence import grid_rows, mean_predictions
from ensemble_kit.analysis.diagnostics import study
from ensemble_kit.analysis.display import plots, text
from ensemble_kit.analysis.evaluation import tables
from ensemble_kit.analysis.evaluation.results import Results
from ensemble_kit.data.containers import Table

N_FEATURES, MAX_ROWS = 3, 1_000
N_VALUES, N_CATEGORIES = 21, 8
# A curve has one direction if it never turns back by more than this share of its range.
MAX_REVERSAL = 0.25


def effects(results: Results, name: str, columns: list[int]) -> study.Study:
    """`columns` are the features that matter, the most important first."""
    problem, fitted, rows = results.problem, results.fitted(name)[0], results.problem.test_sample(0, MAX_ROWS)
    columns = [column for column in columns if rows.schema.columns[column].kind != "other"]
    columns = [column for column in columns if np.isfinite(tables.numbers_of(rows, column)).any()][
        :N_FEATURES
    ]
    if not columns:
        raise study.NotApplicable(f"No single feature clearly matters to {name}.")

    def output(X: Table) -> np.ndarray:
        return fitted.output(tables.with_table(rows, X))

    curves, sentences, panels = {}, [], []
    for column in columns:
        feature, is_category = (
            problem.names[column],
            rows.schema.columns[column].kind in ("category", "ordered"),
        )
        grid = grid_rows(rows, column, N_CATEGORIES if is_category else N_VALUES)
        if len(grid) > N_VALUES / 2:
            grid = grid[1:-1]  # The least and the greatest value may be far outliers.
        means = mean_predictions(output, rows.X, rows.weights, [column], [grid])
        shown = 1 if len(means) == 2 else int(np.ptp(means, axis=1).argmax())
        curves[feature] = curve = pd.Series(means[shown], tables.values_of(rows.take(grid), column))
        what = "prediction"
        if problem.classifies:
            measure = "probability" if hasattr(fitted.learner, "predict_proba") else "predicted share"
            what = f"{measure} of {text.quoted(problem.classes[shown])}"
        show = text.percent if problem.classifies else partial(text.number, like=curve.abs().max())
        sentences.append(f"The {what} {describe(curve, text.quoted(feature), is_category, show)}.")
        panels.append(
            plots.Panel(partial(_draw, curve, what, is_category, problem.classifies), feature, (3.2, 2.6))
        )
    values = {feature: curve.set_axis(curve.index.astype(object)) for feature, curve in curves.items()}
    return study.Study(
        title="How the main features act",
        finding=" ".join(sentences),
        method=(
            f"Each point is the mean output of {name} when {len(rows):,} held-out rows are all given "
            "that value. It shows what the model does, and not what causes the target. "
            "Extreme values and rare categories are left out."
        ),
        frame=pd.concat(values, names=["feature", "value"], sort=False).to_frame("mean_prediction"),
        table=None,
        panels=panels,
    )


def describe(curve: pd.Series, feature: str, is_category: bool, show: Callable[[float], str]) -> str:
    low, high = curve.min(), curve.max()
    if show(low) == show(high):
        return f"stays at {show(low)} on average, whatever {feature} is"
    ends = f"from {show(curve.iloc[0])} to {show(curve.iloc[-1])} as {feature} goes from "
    ends += f"{text.cell(curve.index[0])} to {text.cell(curve.index[-1])}"
    for verb, rising in ("rises", curve), ("falls", -curve):
        if not is_category and (rising.cummax() - rising).max() <= MAX_REVERSAL * (high - low):
            return f"{verb} {ends}"
    return (
        f"is highest ({show(high)}) where {feature} is {text.cell(curve.idxmax())}, "
        f"and lowest ({show(low)}) where it is {text.cell(curve.idxmin())}"
    )


def _draw(curve: pd.Series, what: str, is_category: bool, classifies: bool, ax: plots.Axes) -> None:
    if is_category:
        ax.plot(curve.to_numpy(), range(len(curve)), "o", color=plots.ACCENT)
        plots.name_rows(ax, (text.printable(value, 16) for value in curve.index))
        ax.locator_params(axis="x", nbins=3)
        ax.margins(x=0.15)
        plots.style(ax, text.printable(what, 28))
    else:
        from matplotlib.ticker import MaxNLocator

        ax.plot(curve.index, curve.to_numpy(), color=plots.ACCENT, marker="o", markersize=3, linewidth=1.6)
        ax.xaxis.set_major_locator(MaxNLocator(2 if pd.Index(curve.index.tolist()).dtype.kind in "MO" else 4))
        plots.style(ax, "", text.printable(what, 28))
    if classifies:
        plots.in_percent(ax.xaxis if is_category else ax.yaxis)
