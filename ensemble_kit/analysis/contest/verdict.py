"""Puts the standings into words and a table."""

import math
from typing import Any

import numpy as np
import pandas as pd

from ensemble_kit.analysis.contest.fitting import takes_weights
from ensemble_kit.analysis.contest.significance import CONFIDENCE, Estimate
from ensemble_kit.analysis.contest.standings import Standings
from ensemble_kit.analysis.display import text
from ensemble_kit.core.learner_settings import settings_of


def setting(standings: Standings) -> str:
    problem = standings.problem
    task = f"Classification ({len(problem.classes):,} classes)" if problem.classifies else "Regression"
    rows = text.count(len(problem.data), "row" if problem.data.weights is None else "weighted row")
    features = text.count(problem.data.X.shape[1], "feature")
    return f"{task} of {rows} with {features}, scored on {problem.splitting} (seed {problem.seed})."


def tied_with_best(standings: Standings) -> list[str]:
    """The models whose distance from the best could be noise."""
    leads = {name: standings.lead_over(name) for name in standings.ranking[1:]}
    return [name for name, lead in leads.items() if not (math.isnan(lead.mean) or lead.is_significant)]


def headline(standings: Standings) -> str:
    """The finding, in one sentence."""
    best, baseline = standings.best, standings.baseline
    score = f"{standings.metric.name} {_score(standings, best)}"
    leads = {name: standings.lead_over(name) for name in [*standings.ranking[1:], baseline]}
    if leads[baseline].mean <= 0:
        nothing = _score(standings, baseline)
        return (
            f"No model beats doing nothing: the best, {best}, has {score} against the baseline's {nothing}."
        )
    opening = f"The best model is {best}, with {score}" if len(leads) > 1 else f"{best} has {score}"
    scored = [name for name, lead in leads.items() if not math.isnan(lead.mean)]
    if not scored:
        return f"{opening}."
    if math.isnan(leads[scored[0]].p_value):
        return f"{opening}, but there are too few held-out rows to tell a lead from noise."

    def lead_over(name: str, judgement: str) -> str:
        rival = f"{'doing nothing' if name == baseline else name} ({_score(standings, name)})"
        return f"its lead over {rival} {judgement} ({text.p_value(leads[name].p_value)})"

    tied = tied_with_best(standings)
    if baseline in scored and not leads[baseline].is_significant:
        return f"{opening}, but even {lead_over(baseline, 'could be noise')}."
    if not tied:
        return f"{opening}, and {lead_over(scored[0], 'is more than noise')}."
    if leads[tied[0]].mean == 0:
        return f"{opening}, but {text.listing(tied)} {'does' if len(tied) == 1 else 'do'} about as well."
    if len(tied) == 1:
        return f"{opening}, but {lead_over(tied[0], 'could be noise')}."
    return f"{opening}, but its lead over {text.listing(tied)} could be noise."


def advice(standings: Standings) -> str | None:
    """Among models that cannot be told apart, a much quicker one is worth a mention."""
    seconds = {name: standings.costs(name)["fit_seconds"] for name in tied_with_best(standings)}
    if not seconds:
        return None
    quickest = min(seconds, key=seconds.__getitem__)
    best_seconds = standings.costs(standings.best)["fit_seconds"]
    if best_seconds < max(0.5, 3 * seconds[quickest]):
        return None
    return f"If time matters, {quickest} fits {best_seconds / seconds[quickest]:,.0f} times as fast."


def score_table(standings: Standings) -> text.Table:
    rows = []
    for name in [*standings.ranking, standings.baseline]:
        row = [name]
        for metric in standings.metrics:
            row.append(with_margin(standings, standings.estimate(name, metric.name), metric.name))
        fit, predict, size = standings.costs(name).values()
        rows.append([*row, text.duration(fit), text.duration(predict), text.size(size)])
    header = ["model", *(metric.name for metric in standings.metrics), "fit", "predict", "size"]
    return text.Table(header, rows, highlighted_row=0, second_part=1 + len(standings.metrics))


def with_margin(standings: Standings, score: Estimate, metric: str) -> str:
    like = _typical(standings, metric)
    margin = "" if math.isnan(score.margin) else f"±{text.number(score.margin, like)}"
    return text.number(score.mean, like) + margin


def legend(standings: Standings) -> str:
    guess = "the commonest class" if standings.problem.classifies else "the mean"
    lower = [metric.name for metric in standings.metrics if metric.sign < 0]
    direction = f" Lower is better for {text.listing(lower)}." if lower else ""
    times = " Times are for one fold." if len(standings.problem.folds) > 1 else ""
    return f"± is a {CONFIDENCE:.0%} interval.{direction}{times} The baseline always predicts {guess}."


def notes(standings: Standings) -> list[str]:
    """Whatever went wrong or could mislead."""
    problem = standings.problem
    lines = [f"{name} failed: {message}" for name, message in standings.failures.items()]
    for metric in standings.metrics:
        errors: dict[str, list[str]] = {}
        for name in standings.finished:
            messages = [
                f.metric_errors[metric.name]
                for f in standings.results[name]
                if metric.name in f.metric_errors
            ]
            if messages:
                errors.setdefault(messages[0], []).append(name)
        lines += [f"{metric.name} failed for {text.listing(names)}: {why}" for why, names in errors.items()]
        defined = standings.defined_folds(metric.name)
        if 0 < defined.sum() < len(defined):
            lines.append(f"{metric.name} has a value on only {defined.sum()} of {len(defined)} folds.")
    if problem.data.weights is not None:
        unweighted = [name for name in standings.finished if not takes_weights(standings.models[name])]
        if unweighted:
            lines.append(
                f"Fitted on a weighted resample, for want of sample_weight: {text.listing(unweighted)}."
            )
    if problem.classifies:
        counts = pd.Series(np.bincount(problem.codes(problem.data.y), minlength=len(problem.classes)))
        rare = counts[counts < min(len(problem.folds), 5)]
        if len(rare):
            classes = text.listing(f"{problem.classes[c]} ({text.count(n, 'row')})" for c, n in rare.items())
            lines.append(f"Too few training rows to learn and test: class {classes}.")
    return lines


def settings(standings: Standings) -> dict[str, str]:
    """Each model as it would be typed, and the members that it ended up with."""
    lines = {}
    for name, model in standings.models.items():
        fitted = standings.fitted(name) if name in standings.results else []
        sizes = sorted({len(each.estimators_) for each in fitted if hasattr(each, "estimators_")})
        lines[name] = source_of(model)
        if sizes:
            fewest = f"{sizes[0]:,} to " if len(sizes) > 1 else ""
            lines[name] += f", {fewest}{text.count(sizes[-1], 'member')}"
    return lines


def source_of(model: Any) -> str:
    """A model's class and the settings that differ from its defaults, on one line."""
    if type(model).__module__.startswith("xgboost"):
        # Its repr lists some forty settings that are None, and then cuts off those that are not.
        defaults = type(model)().get_params()
        given = {
            key: value for key, value in model.get_params().items() if repr(value) != repr(defaults.get(key))
        }
    elif type(model).__repr__ is object.__repr__:
        given = {key: value for key, value in settings_of(model).items() if "__" not in key}
    else:
        whole = model.__repr__(N_CHAR_MAX=10_000) if hasattr(model, "_repr_html_") else repr(model)
        return " ".join(line.strip() for line in whole.splitlines())
    return f"{type(model).__name__}({', '.join(f'{key}={value!r}' for key, value in given.items())})"


def _typical(standings: Standings, metric: str) -> float:
    """The size of score that sets the decimals of a metric's column."""
    sizes = [abs(standings.estimate(name, metric).mean) for name in standings.results]
    typical = float(np.median([size for size in sizes if 0 < size < math.inf] or [1]))
    return max(typical, 0.1) if typical > 0.01 else typical


def _score(standings: Standings, name: str) -> str:
    metric = standings.metric.name
    return text.number(standings.estimate(name, metric).mean, _typical(standings, metric))
