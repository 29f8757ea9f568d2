"""The shape of what each model learns, seen by refitting it on just two features."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np
import pandas as pd

from ensemble_kit.analysis import study
from ensemble_kit.analysis.contest.fitting import fit_copy, predict
from ensemble_kit.analysis.contest.problem import Problem
from ensemble_kit.analysis.contest.rows import Rows
from ensemble_kit.analysis.contest.standings import Standings
from ensemble_kit.analysis.display import plots, text

GRID_STEPS = 120
MAX_ROWS, MAX_DOTS = 2_000, 300
# Fewer distinct values than this make stripes of dots, not a picture.
ENOUGH_VALUES = 10


def decision_regions(standings: Standings, columns: Sequence[int]) -> study.Study:
    problem = standings.problem
    names = [problem.data.names[column] for column in columns]
    sample = problem.training_rows(0).sample(MAX_ROWS, problem.random(), problem.classifies)
    training, points = _on_plane(sample, columns)
    test, _ = _on_plane(study.test_sample(problem, 0), columns)
    # A few far outliers would squeeze everything else into a corner.
    low, high = np.quantile(points, [0.01, 0.99], axis=0)
    margin = np.where(high > low, 0.06 * (high - low), 0.5)
    across, up = np.linspace(low - margin, high + margin, GRID_STEPS).T
    grid = training.table_like_X(np.column_stack([each.ravel() for each in np.meshgrid(across, up)]))
    results, left_out = study.run_for_each_model("Regions", _refit, [(training, test, grid)], standings)

    frame = pd.DataFrame.from_dict({name: own[0][1:] for name, own in results.items()}, orient="index")
    frame = frame.set_axis(["training_error", "test_error"], axis=1).rename_axis("model")
    show = study.error_format(problem, frame["test_error"].median())
    plane = Plane(names, across, up, points, study.targets(training, problem), problem)
    best, closest = frame["test_error"].idxmin(), frame["training_error"].idxmin()
    finding = (
        f"Given only {text.listing(map(text.quoted, names))}, {best} does best, with a test "
        f"{study.error_name(problem)} "
    )
    finding += f"of {show(frame['test_error'].min())}."
    if frame.loc[closest, "test_error"] > frame["test_error"].min():
        seen, unseen = map(show, frame.loc[closest])
        finding += (
            f" {closest} follows the training rows most closely ({seen}), but gets {unseen} on new ones."
        )
    return study.Study(
        title="Decision regions" if problem.classifies else "Predictions over two features",
        finding=finding,
        method=(
            "Small islands around single dots are variance. Shapes too plain for the dots are bias. Each "
            f"model was refitted on these two features of {len(training):,} training rows, of which up to "
            f"{MAX_DOTS} are drawn, and tested on {len(test):,} others.{left_out}"
        ),
        frame=frame,
        table=study.tabulate(frame, [show, show]),
        panels=[
            plots.Panel(partial(plane.draw, own[0][0]), name, (3.2, 3.2)) for name, own in results.items()
        ],
    )


def named_columns(data: Rows, features: Sequence[str | int]) -> list[int]:
    if isinstance(features, str) or len(set(features)) != 2 or len(features) != 2:
        raise ValueError(f"features must be two different names or positions, not {features!r}.")
    names, columns = data.names, []
    for feature in features:
        if feature not in (names if isinstance(feature, str) else range(len(names))):
            raise ValueError(f"X has no column {feature!r}.")
        columns.append(names.index(feature) if isinstance(feature, str) else feature)
        if data.column(columns[-1]).dtype.kind not in "biuf":
            raise ValueError(f"Column {feature!r} is not numeric, so it cannot be an axis.")
    return columns


def drawable_columns(data: Rows, most_telling_first: list[int]) -> list[int]:
    values = {column: data.column(column) for column in most_telling_first}
    numeric = {
        c: each.nunique() for c, each in values.items() if each.dtype.kind in "iuf" and each.nunique() > 1
    }
    if len(numeric) < 2:
        raise study.NotApplicable("Decision regions need two numeric features.")

    def is_poor(column: int) -> bool:
        return numeric[column] < ENOUGH_VALUES or values[column].value_counts().iloc[0] > 0.5 * len(data)

    return sorted(numeric, key=is_poor)[:2]


def _on_plane(rows: Rows, columns: Sequence[int]) -> tuple[Rows, np.ndarray]:
    """The rows that have a finite value in both columns, and those values."""
    points = np.column_stack([rows.column(c).to_numpy(dtype=float, na_value=np.nan) for c in columns])
    finite = np.flatnonzero(np.isfinite(points).all(axis=1))
    if not len(finite):
        raise study.NotApplicable("Too few rows have a value for both features.")
    rows = rows.select(columns).take(finite)
    return attrs.evolve(rows, X=rows.table_like_X(points[finite])), points[finite]


def _refit(model: Any, problem: Problem, case: tuple[Rows, Rows, Any]) -> tuple[np.ndarray, float, float]:
    training, test, grid = case
    fitted = fit_copy(model, training, problem.seed)
    training_error, test_error = (
        study.error_of(
            predict(fitted, rows.X, problem), study.targets(rows, problem), rows.row_weights, problem
        )
        for rows in (training, test)
    )
    return predict(fitted, grid, problem).reshape(GRID_STEPS, GRID_STEPS), training_error, test_error


@attrs.frozen(eq=False)
class Plane:
    names: list[str]
    across: np.ndarray
    up: np.ndarray
    points: np.ndarray
    targets: np.ndarray
    problem: Problem

    def draw(self, surface: np.ndarray, ax: plots.Axes) -> None:
        from matplotlib.colors import ListedColormap

        classes = self.problem.classes
        if self.problem.classifies:
            colors = list(plots.colors_of(range(len(classes)), plots.CLASS_COLORS).values())
            scale: dict[str, Any] = {"cmap": ListedColormap(colors), "vmin": -0.5, "vmax": len(classes) - 0.5}
        else:
            low, high = np.quantile(self.targets, [0.02, 0.98])
            scale = {"cmap": "viridis", "vmin": low, "vmax": high}
        extent = (self.across[0], self.across[-1], self.up[0], self.up[-1])
        alpha = 0.28 if self.problem.classifies else 0.85
        image = ax.imshow(
            surface, extent=extent, origin="lower", aspect="auto", interpolation="none", alpha=alpha, **scale
        )
        dots = self.problem.random().permutation(len(self.points))[:MAX_DOTS]
        ax.scatter(
            self.points[dots, 0],
            self.points[dots, 1],
            c=self.targets[dots],
            s=11,
            edgecolors="white",
            linewidths=0.3,
            **scale,
        )
        ax.set(xlim=extent[:2], ylim=extent[2:])
        ax.locator_params(nbins=4)
        plots.style(ax, text.printable(self.names[0], 30), text.printable(self.names[1], 30), grid=None)
        if not self.problem.classifies:
            bar = ax.figure.colorbar(image, ax=ax, location="bottom", aspect=35, pad=0.02, shrink=0.9)
            bar.set_label("prediction, and the dots' targets", fontsize=plots.FONT_SIZE - 1)
            bar.ax.tick_params(labelsize=plots.FONT_SIZE - 1.5)
            bar.ax.locator_params(nbins=3)
        elif len(classes) <= len(plots.CLASS_COLORS):
            keys = {name: ax.scatter([], [], s=20, color=c) for name, c in zip(classes, colors, strict=True)}
            plots.legend(ax, keys, characters=38)
