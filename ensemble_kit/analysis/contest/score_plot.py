"""Draws the standings: each model's mean, interval and folds, beside the baseline."""

from functools import partial

from ensemble_kit.analysis.contest.metrics import Metric
from ensemble_kit.analysis.contest.significance import CONFIDENCE
from ensemble_kit.analysis.contest.standings import Standings
from ensemble_kit.analysis.display import plots


def score_panel(standings: Standings, metric: str | None) -> plots.Panel:
    metrics = {each.name: each for each in standings.metrics}
    if metric is not None and metric not in metrics:
        raise ValueError(f"{metric!r} was not scored. Choose from {list(metrics)}.")
    chosen = standings.metric if metric is None else metrics[metric]
    return plots.rows_panel(partial(_draw, standings, chosen), len(standings.results))


def _draw(standings: Standings, metric: Metric, ax: plots.Axes) -> None:
    names = [*standings.ranking, standings.baseline]
    colors = plots.colors_of(standings.models) | {standings.baseline: plots.MUTED}
    for row, name in enumerate(names):
        score, folds, color = (
            standings.estimate(name, metric.name),
            standings.scores(name, metric.name),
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
