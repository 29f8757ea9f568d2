"""How good a classifier's held-out probabilities are: ROC, calibration and a table of thresholds."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import auc, roc_curve

from ensemble_kit.analysis.diagnostics import study
from ensemble_kit.analysis.display import plots, text
from ensemble_kit.analysis.evaluation.results import Results

THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
RARE_THRESHOLDS = (0.01, 0.02)
MAX_CURVES = len(plots.CLASS_COLORS)


def roc(results: Results, name: str) -> study.Study:
    probabilities, truth, weights = _held_out(results, name)
    classes = results.problem.classes
    present = np.unique(truth)
    if len(present) < 2:
        raise study.NotApplicable("The held-out rows are all of one class.")
    curves, areas = {}, {}
    for code in [1] if len(classes) == 2 else present:
        false, true, thresholds = roc_curve(truth == code, probabilities[:, code], sample_weight=weights)
        areas[classes[code]] = auc(false, true)
        curves[classes[code]] = pd.DataFrame(
            {"false_positive_rate": false, "true_positive_rate": true}, pd.Index(thresholds, name="threshold")
        )
    summary = pd.Series(areas, name="AUC").rename_axis("class").sort_values(kind="stable").to_frame()
    hardest, area = summary.index[0], summary["AUC"].iloc[0]
    if len(classes) == 2:
        finding = (
            f"The AUC is {area:.3f}: given one row of class {text.quoted(hardest)} and one of class "
            f"{text.quoted(classes[0])}, {name} ranks them the right way round {area:.1%} of the time."
        )
    elif f"{area:.3f}" == f"{summary['AUC'].max():.3f}":
        finding = f"The AUC is {area:.3f} for every class."
    else:
        finding = (
            f"The mean AUC is {summary['AUC'].mean():.3f}. The hardest class to pick out is "
            f"{text.quoted(hardest)}, at {area:.3f}."
        )
    shown = summary.head(MAX_CURVES)
    return study.Study(
        title="ROC curve",
        finding=finding,
        method=(
            "Each point is one threshold on the probability of a class, against all other classes. The "
            f"diagonal is guessing. The {len(truth):,} held-out rows are pooled, so the AUC can differ from "
            "a mean over folds."
        ),
        frame=pd.concat(
            {label: curve.assign(auc=areas[label]) for label, curve in curves.items()}, names=["class"]
        ),
        table=study.tabulate(shown, ["{:.3f}".format]) if len(classes) > 2 else None,
        panels=[
            plots.Panel(partial(_draw_roc, {c: curves[c] for c in shown.index}, areas), inches=(4.6, 3.7))
        ],
    )


def calibration(results: Results, name: str) -> study.Study:
    chance, happened, weights, event = _event_probabilities(results, name)
    n_bins = int(np.clip(len(chance) // 40, 3, 10))
    edges = np.linspace(0, 1, n_bins + 1)
    # Bins of equal width leave a rare class all in the first, and bins of equal count skip the unsure middle.
    edges = np.union1d(edges[1:-1], np.quantile(chance, edges[1:-1])[:: n_bins // 3 + 1])
    bins = np.unique(np.searchsorted(edges, chance), return_inverse=True)[1]
    bins = _merge_small(bins, at_least=min(20, len(chance) // 3))
    totals = np.bincount(bins, weights)
    frame = pd.DataFrame(
        {
            "predicted": np.bincount(bins, weights * chance) / totals,
            "observed": np.bincount(bins, weights * happened) / totals,
            "rows": np.bincount(bins),
        }
    )
    gaps = (frame["predicted"] - frame["observed"]).abs()
    predicted, observed, _ = frame.loc[gaps.idxmax()]
    return study.Study(
        title="Calibration",
        finding=(
            f"The probabilities of {name} are off by {100 * np.average(gaps, weights=totals):.1f} points on "
            f"average. At worst, where it gives {predicted:.0%} for {event}, the observed share is "
            f"{observed:.0%}."
        ),
        method=(
            "Held-out rows are grouped by predicted probability. On the diagonal, a probability can be "
            "taken at face value. Bars are 95% intervals for a group of that size."
        ),
        frame=frame,
        table=None,
        panels=[plots.Panel(partial(_draw_calibration, frame, event))],
    )


def _merge_small(bins: np.ndarray, at_least: int) -> np.ndarray:
    """Joins each bin that has too few rows to the next, and the last one to the one before."""
    merged, current, filled = [], 0, 0
    for size in np.bincount(bins):
        merged.append(current)
        filled += size
        if filled >= at_least:
            current, filled = current + 1, 0
    return np.minimum(merged, max(current - 1, 0))[bins]


def thresholds(results: Results, name: str) -> study.Study:
    chance, happened, weights, _ = _event_probabilities(results, name)

    def share(part: np.ndarray, whole: np.ndarray | bool = True) -> float:
        total = np.sum(weights * whole)
        return np.sum(weights * (part & whole)) / total if total else np.nan

    classes = results.problem.classes
    rows: dict[float, tuple[float, ...]]
    lowest = RARE_THRESHOLDS if share(happened) < THRESHOLDS[1] else ()
    flags = {threshold: chance >= threshold for threshold in (*lowest, *THRESHOLDS)}
    if len(classes) == 2:
        columns = ["flagged", "precision", "recall", "accuracy"]
        rows = {
            t: (share(f), share(happened, f), share(f, happened), share(f == happened))
            for t, f in flags.items()
        }
        method = (
            f"A held-out row is flagged when its probability of class {text.quoted(classes[1])} reaches the "
            "threshold. Precision is the share of flagged rows that are of that class, and recall the "
            "share of that class that is flagged."
        )
    else:
        columns = ["answered", "accuracy"]
        rows = {t: (share(f), share(happened, f)) for t, f in flags.items() if t > 1 / len(classes)}
        method = (
            "A held-out row is answered only when the probability of its likeliest class reaches the "
            "threshold."
        )
    frame = pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("threshold")
    return study.Study(
        title="Choosing a threshold",
        finding=_threshold_finding(frame, name, classes),
        method=method,
        frame=frame,
        table=study.tabulate(frame.rename(index="{:.2f}".format), [text.percent] * len(columns)),
        panels=[plots.Panel(partial(_draw_thresholds, frame))],
    )


def _threshold_finding(frame: pd.DataFrame, name: str, classes: np.ndarray) -> str:
    usable = frame.dropna()
    if usable.empty:
        return f"{name} gives no held-out row a probability high enough to act on."
    if len(classes) > 2:
        threshold = usable.index[usable.index <= 0.9].max()
        answered, accuracy = usable.loc[threshold]
        return (
            f"{name} is at least {threshold:.0%} sure of {answered:.0%} of rows, and right on "
            f"{accuracy:.1%} of those."
        )
    threshold = usable.index[usable.index <= 0.5].max()
    _, precision, recall, _ = usable.loc[threshold]
    lower = usable[usable["recall"] >= max(min(2 * recall, (1 + recall) / 2), recall + 0.05)].tail(1)
    trade = "".join(
        f" At {t:g} it finds {row['recall']:.0%}, and {row['precision']:.0%} are right."
        for t, row in lower.iterrows()
    )
    return (
        f"At a threshold of {threshold:g}, {name} finds {recall:.0%} of class {text.quoted(classes[1])}, "
        f"and {precision:.0%} of the rows that it flags are right.{trade}"
    )


def _held_out(results: Results, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Probabilities, true classes and weights."""
    probabilities = results.held_out_probabilities(name)
    if probabilities is None:
        raise study.NotApplicable(f"{name} gives no class probabilities.")
    rows = results.held_out
    return probabilities, rows.y, rows.weights


def _event_probabilities(results: Results, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray, str]:
    """For each row: the chance given to an event, whether it happened, and the weight. Then the event."""
    probabilities, truth, weights = _held_out(results, name)
    if probabilities.shape[1] == 2:
        return probabilities[:, 1], truth == 1, weights, f"class {text.quoted(results.problem.classes[1])}"
    return probabilities.max(axis=1), probabilities.argmax(axis=1) == truth, weights, "its likeliest class"


def _unit_square(ax: plots.Axes, x_label: str, y_label: str) -> None:
    ax.plot([0, 1], [0, 1], color=plots.MUTED, linewidth=0.9, linestyle=(0, (3, 3)), zorder=1)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    plots.style(ax, x_label, y_label)
    plots.in_percent(ax.xaxis, ax.yaxis)


def _draw_roc(curves: dict[Any, pd.DataFrame], areas: dict[Any, float], ax: plots.Axes) -> None:
    colors, lines = plots.colors_of(sorted(curves), plots.CLASS_COLORS), {}
    for label, color in colors.items():
        points = curves[label][["false_positive_rate", "true_positive_rate"]].to_numpy()
        key = f"{label}: AUC {areas[label]:.3f}" if len(curves) == 1 else label
        (lines[key],) = ax.plot(*points.T, color=color, linewidth=1.8)
    _unit_square(ax, "false positive rate", "true positive rate")
    plots.legend(ax, lines)


def _draw_calibration(frame: pd.DataFrame, event: str, ax: plots.Axes) -> None:
    # Wilson's interval, which is also valid at shares of 0 and 1.
    share, z2 = frame["observed"], 1.96**2 / frame["rows"]
    centre, half = (share + z2 / 2) / (1 + z2), np.sqrt(z2 * (share * (1 - share) + z2 / 4)) / (1 + z2)
    ax.vlines(frame["predicted"], centre - half, centre + half, color=plots.ACCENT, linewidth=1, alpha=0.6)
    ax.plot(frame["predicted"], share, color=plots.ACCENT, marker="o", markersize=4, linewidth=1.6)
    _unit_square(ax, f"predicted probability of {event}", "observed share")


def _draw_thresholds(frame: pd.DataFrame, ax: plots.Axes) -> None:
    colors = plots.colors_of(frame.columns.drop("flagged", errors="ignore"), plots.CLASS_COLORS)
    lines = {
        column: ax.plot(frame[column], color=color, marker="o", markersize=3.5, linewidth=1.6)[0]
        for column, color in colors.items()
    }
    ax.set_ylim(-0.02, 1.02)
    plots.style(ax, "threshold")
    plots.in_percent(ax.yaxis)
    plots.legend(ax, lines)
