"""The shape of what each model learns, seen by refitting it on just two features."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import attrs
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from ensemble_kit.analysis.diagnostics import study
from ensemble_kit.analysis.display import plots, text
from ensemble_kit.analysis.evaluation import tables
from ensemble_kit.analysis.evaluation.fitting import fit_copy, predict
from ensemble_kit.analysis.evaluation.problem import Problem
from ensemble_kit.analysis.evaluation.results import Results
from ensemble_kit.data.containers import Table, column_names, is_frame, is_pandas
from ensemble_kit.data.dataset import Data
from ensemble_kit.protocols import WeakLearner

GRID_STEPS = 120
MAX_ROWS, MAX_DOTS = 2_000, 300
# Fewer distinct values than this make stripes of dots, not a picture.
ENOUGH_VALUES = 10


def decision_regions(results: Results, columns: Sequence[int]) -> study.Study:
    problem = results.problem
    names = [problem.names[column] for column in columns]
    sample = problem.training_sample(0, MAX_ROWS)
    training, points = _on_plane(sample, columns)
    test, _ = _on_plane(problem.test_sample(0), columns)
    # A few far outliers would squeeze everything else into a corner.
    low, high = np.quantile(points, [0.01, 0.99], axis=0)
    margin = np.where(high > low, 0.06 * (high - low), 0.5)
    across, up = np.linspace(low - margin, high + margin, GRID_STEPS).T
    grid = Data(
        _table_like(training.X, np.column_stack([each.ravel() for each in np.meshgrid(across, up)])),
        training.schema,
    )
    by_model, left_out = study.run_for_each_model("Regions", _refit, [(training, test, grid)], results)

    frame = pd.DataFrame.from_dict({name: own[0][1:] for name, own in by_model.items()}, orient="index")
    frame = frame.set_axis(["training_error", "test_error"], axis=1).rename_axis("model")
    show = study.error_format(problem, frame["test_error"].median())
    plane = Plane(names, across, up, points, training.y, problem)
    best, closest = frame["test_error"].idxmin(), frame["training_error"].idxmin()
    finding = (
        f"Given only {text.listing(map(text.quoted, names))}, {best} does best, with a test "
        f"{study.error_name(problem)} "
    )
    finding += f"of {show(frame['test_error'].min())}."
    if frame.loc[closest, "test_error"] > frame["test_error"].min():
        seen, unseen = map(show, frame.loc[closest])
        finding += f" {closest} gets {seen} on its training rows, but {unseen} on new ones."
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
            plots.Panel(partial(plane.draw, own[0][0], place == 0), name, (3.2, 2.8 if place else 3.2))
            for place, (name, own) in enumerate(by_model.items())
        ],
    )


def named_columns(problem: Problem, features: Sequence[str | int]) -> list[int]:
    if isinstance(features, str) or len(set(features)) != 2 or len(features) != 2:
        raise ValueError(f"features must be two different names or positions, not {features!r}.")
    schema, names = problem.data.schema, problem.names
    columns = schema.locate([names.index(each) if each in names else each for each in features], "features")
    for feature, column in zip(features, columns, strict=True):
        if schema.columns[column].kind != "number":
            raise ValueError(f"Column {feature!r} is not numeric, so it cannot be an axis.")
    return columns


def drawable_columns(data: Data, by_importance: list[int]) -> list[int]:
    """Two important numeric columns, in the table's order."""
    numeric = (column for column in by_importance if data.schema.columns[column].kind == "number")
    counts = {column: pd.Series(tables.numbers_of(data, column)).value_counts() for column in numeric}
    varying = [column for column, sizes in counts.items() if len(sizes) > 1]
    if len(varying) < 2:
        raise study.NotApplicable("Decision regions need two numeric features.")

    def is_poor(column: int) -> bool:
        return len(counts[column]) < ENOUGH_VALUES or counts[column].iloc[0] > 0.5 * len(data)

    return sorted(sorted(varying, key=is_poor)[:2])


def _on_plane(rows: Data, columns: Sequence[int]) -> tuple[Data, np.ndarray]:
    """The rows that have a finite value in both columns, and those values."""
    points = np.column_stack([tables.numbers_of(rows, column) for column in columns])
    finite = np.flatnonzero(np.isfinite(points).all(axis=1))
    if not len(finite):
        raise study.NotApplicable("Too few rows have a value for both features.")
    rows = tables.select_columns(rows, columns).take(finite)
    return tables.with_table(rows, _table_like(rows.X, points[finite])), points[finite]


def _table_like(X: Table, values: np.ndarray) -> Table:
    """A matrix of numbers, as the kind of table that `X` is and under its column names."""
    if is_pandas(X):
        return pd.DataFrame(values, columns=X.columns)
    if is_frame(X):
        return nw.from_numpy(values, column_names(X), backend=nw.get_native_namespace(X)).to_native()
    return sparse.csr_array(values) if sparse.issparse(X) else values


def _refit(
    model: WeakLearner, problem: Problem, case: tuple[Data, Data, Data]
) -> tuple[np.ndarray, float, float]:
    training, test, grid = case
    fitted = fit_copy(model, training, problem.seed)
    training_error, test_error = (study.error_of(predict(fitted, rows), rows) for rows in (training, test))
    return predict(fitted, grid).reshape(GRID_STEPS, GRID_STEPS), training_error, test_error


@attrs.frozen(eq=False)
class Plane:
    names: list[str]
    across: np.ndarray
    up: np.ndarray
    points: np.ndarray
    targets: np.ndarray
    problem: Problem

    def draw(self, surface: np.ndarray, has_key: bool, ax: plots.Axes) -> None:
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
        if has_key and not self.problem.classifies:
            bar = ax.figure.colorbar(image, ax=ax, location="bottom", aspect=35, pad=0.02, shrink=0.9)
            bar.set_label("prediction, and the dots' targets", fontsize=plots.FONT_SIZE - 1)
            bar.ax.tick_params(labelsize=plots.FONT_SIZE - 1.5)
            bar.ax.locator_params(nbins=3)
        elif 0 < len(classes) <= len(plots.CLASS_COLORS):
            keys = {name: ax.scatter([], [], s=20, color=c) for name, c in zip(classes, colors, strict=True)}
            plots.legend(ax, keys, characters=38).set_visible(has_key)
