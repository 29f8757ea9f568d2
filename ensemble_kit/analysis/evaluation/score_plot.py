"""Draws the results: each model's mean, interval and folds, beside the baseline."""

from functools import partial

from ensemble_kit.analysis.display import plots
from ensemble_kit.analysis.evaluation.metrics import Metric
from ensemble_kit.analysis.evaluation.results import Results
from ensemble_kit.analysis.evaluation.significance import CONFIDENCE


def score_panel(results: Results, metric: str | None) -> plots.Panel:
    metrics = {each.name: each for each in results.metrics}
    if metric is not None and metric not in metrics:
        raise ValueError(f"{metric!r} was not scored. Choose from {list(metrics)}.")
    chosen = results.metric if metric is None else metrics[metric]
    return plots.rows_panel(partial(_draw, results, chosen), len(results.by_model))


def _draw(results: Results, metric: Metric, ax: plots.Axes) -> None:
    names = [*results.ranking, results.baseline]
    colors = plots.colors_of(results.models) | {results.baseline: plots.MUTED}
    for row, name in enumerate(names):
        score, folds, color = (
            results.estimate(name, metric.name),
            results.scores(name, metric.name),
            colors[name],
        )
        ax.hlines(
            row, score.mean - score.margin, score.mean + score.margin, color=color, linewidth=7, alpha=0.3
        )
        ax.plot(folds, [row] * len(folds), "|", color=color, markersize=7, markeredgewidth=0.8)
        ax.plot(score.mean, row, "o", color=color, markersize=7, markeredgecolor="white")
    plots.name_rows(ax, names)
    direction = "higher" if metric.sign > 0 else "lower"
    plots.style(ax, f"{metric.name} ({direction} is better), {CONFIDENCE:.0%} interval", grid="x")
    # Centred on the axes, a label this long would run off the right edge.
    ax.xaxis.label.set(x=1, ha="right")
