"""Training and test error against the number of members, from the fits that the comparison already has."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from ensemble_kit.analysis.diagnostics import study
from ensemble_kit.analysis.diagnostics.members import stages
from ensemble_kit.analysis.display import plots, text
from ensemble_kit.analysis.evaluation.fitting import Fitted, predict
from ensemble_kit.analysis.evaluation.problem import Problem
from ensemble_kit.analysis.evaluation.results import Results
from ensemble_kit.data.dataset import Data

MAX_ROWS = 5_000


def error_curves(results: Results) -> study.Study:
    problem = results.problem
    n_folds = results.n_kept_folds
    samples = {
        "training_error": [problem.training_sample(f, MAX_ROWS) for f in range(n_folds)],
        "test_error": [problem.test_sample(fold, MAX_ROWS) for fold in range(n_folds)],
    }
    curves = {
        name: pd.DataFrame({side: _mean_curve(results.fitted(name), rows) for side, rows in samples.items()})
        for name in results.finished
    }
    if all(len(curve) == 1 for curve in curves.values()):
        raise study.NotApplicable("No model here can predict from only some of its members.")
    summary = pd.DataFrame(
        [
            (c.index[-1], c["test_error"].iloc[0], *c[["test_error", "training_error"]].iloc[-1])
            for c in curves.values()
        ],
        index=pd.Index(curves, name="model"),
        columns=["members", "first_member", "test_error", "training_error"],
    )
    n_test_rows = sum(map(len, samples["test_error"]))
    show = study.error_format(problem, summary["test_error"].median())
    return study.Study(
        title="Error as members are added",
        finding=_finding(curves, show, problem, n_test_rows),
        method=(
            "Where a test curve is level, more members change nothing. Where it rises while the training "
            "curve falls, they are fitting noise. Measured by staged prediction "
            f"with the models of {text.count(n_folds, 'fold')}, on {n_test_rows:,} "
            f"held-out rows and up to {MAX_ROWS:,} training rows a fold."
        ),
        frame=pd.concat(curves, names=["model", "members"]),
        table=study.tabulate(summary, ["{:,}".format, show, show, show]),
        panels=[plots.Panel(partial(_draw, curves, results), inches=(4.6, 3.9))],
    )


def _mean_curve(models: list[Fitted], samples: list[Data]) -> pd.Series:
    curves = []
    for fitted, rows in zip(models, samples, strict=True):
        curve = {n_members: study.error_of(predicted, rows) for n_members, predicted in stages(fitted, rows)}
        curves.append(pd.Series(curve or {1: study.error_of(predict(fitted, rows), rows)}))
    # A fold whose model stopped early stays at its last error.
    return pd.concat(curves, axis=1).sort_index().ffill().mean(axis=1)


def _finding(
    curves: dict[str, pd.DataFrame], show: Callable[[float], str], problem: Problem, n_rows: int
) -> str:
    error = study.error_name(problem)
    tests = {name: curve["test_error"] for name, curve in curves.items() if len(curve) > 1}
    name = min(tests, key=lambda name: tests[name].iloc[-1])
    test, training = tests[name], curves[name]["training_error"]
    sentences = [
        f"Going from one member to {test.index[-1]:,} takes the test {error} of {name} from "
        f"{show(test.iloc[0])} to {show(test.iloc[-1])}, against {show(training.iloc[-1])} on its training "
        "rows."
    ]
    for name, test in tests.items():
        # The lowest point of a jagged curve is partly luck, so a rise must outlast smoothing and chance.
        smooth = test.rolling(max(3, len(test) // 5), center=True, min_periods=1).mean()
        last = smooth.iloc[-1]
        chance = 2 * np.sqrt((last if problem.classifies else last**2) / n_rows)
        if last - smooth.min() > max(0.05 * last, chance):
            sentences.append(
                f"{name} did better with about {smooth.idxmin():,} members than with all of them."
            )
    return " ".join(sentences)


def _draw(curves: dict[str, pd.DataFrame], results: Results, ax: plots.Axes) -> None:
    colors, lines = plots.colors_of(results.models), {}
    most = max(curve.index[-1] for curve in curves.values())
    for name, curve in curves.items():
        curve = curve if len(curve) > 1 else curve.iloc[[0, 0]].set_axis([1, most])
        (lines[name],) = ax.plot(curve["test_error"], color=colors[name], linewidth=1.8)
        ax.plot(curve["training_error"], color=colors[name], linewidth=1.1, linestyle=(0, (2, 1.5)))
    (lines["training rows"],) = ax.plot([], color=plots.MUTED, linewidth=1.1, linestyle=(0, (2, 1.5)))
    # The first rounds of gradient boosting can be so poor that they would flatten everything else.
    starts, ends = np.transpose([(c["test_error"].max(), c["test_error"].iloc[-1]) for c in curves.values()])
    highest = min(starts.max(), max(2 * ends.max(), 1.2 * np.median(starts))) or 1
    ax.set(xscale="log", xlim=(1, most), ylim=(-0.02 * highest, 1.05 * highest))
    ax.set_xticks(ticks := [n for n in (1, 3, 10, 30, 100, 300, 1000, 10000) if n <= most], map(str, ticks))
    ax.minorticks_off()
    plots.style(ax, "members", study.error_name(results.problem))
    if results.problem.classifies:
        plots.in_percent(ax.yaxis)
    plots.legend(ax, lines)
