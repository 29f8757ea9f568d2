"""Puts the results into words and a table."""

import math
from typing import Any

import numpy as np
import pandas as pd

from ensemble_kit.analysis.display import text
from ensemble_kit.analysis.evaluation.fitting import takes_weights
from ensemble_kit.analysis.evaluation.problem import Problem
from ensemble_kit.analysis.evaluation.results import Results
from ensemble_kit.analysis.evaluation.significance import CONFIDENCE, LEAST_FOLDS, Estimate
from ensemble_kit.core.learner_settings import settings_of


def setting(results: Results) -> str:
    problem = results.problem
    task = f"Classification ({len(problem.classes):,} classes)" if problem.classifies else "Regression"
    rows = text.count(len(problem.data), "weighted row" if problem.data.is_weighted else "row")
    features = text.count(len(problem.names), "feature")
    return f"{task} of {rows} with {features}, scored on {problem.folds.description} (seed {problem.seed})."


def tied_with_best(results: Results) -> list[str]:
    """The models whose distance from the best could be noise."""
    leads = {name: results.lead_over(name) for name in results.ranking[1:]}
    return [name for name, lead in leads.items() if not (math.isnan(lead.mean) or lead.is_significant)]


def headline(results: Results) -> str:
    """The finding, in one sentence."""
    best, baseline = results.best, results.baseline
    score = f"{results.metric.name} {_score(results, best)}"
    leads = {name: results.lead_over(name) for name in [*results.ranking[1:], baseline]}
    if leads[baseline].mean <= 0:
        nothing = _score(results, baseline)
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
        rival = f"{'doing nothing' if name == baseline else name} ({_score(results, name)})"
        return f"its lead over {rival} {judgement} ({text.p_value(leads[name].p_value)})"

    tied = tied_with_best(results)
    is_no_better = baseline in scored and not leads[baseline].is_significant
    n_folds = int(results.defined_folds(results.metric.name).sum())
    if results.has_too_few_folds and (is_no_better or (tied and leads[tied[0]].mean)):
        rivals = "doing nothing" if is_no_better else text.listing(tied)
        return (
            f"{opening}, but {n_folds} folds are too few to test its lead over {rivals}: "
            f"use {LEAST_FOLDS} or more."
        )
    if is_no_better:
        return (
            f"No model beats doing nothing by more than noise: the best, {best}, has {score} against the "
            f"baseline's {_score(results, baseline)} ({text.p_value(leads[baseline].p_value)})."
        )
    if not tied:
        return f"{opening}, and {lead_over(scored[0], 'is more than noise')}."
    if leads[tied[0]].mean == 0:
        return f"{opening}, but {text.listing(tied)} {'does' if len(tied) == 1 else 'do'} about as well."
    if len(tied) == 1:
        return f"{opening}, but {lead_over(tied[0], 'could be noise')}."
    return f"{opening}, but its lead over {text.listing(tied)} could be noise."


def advice(results: Results) -> str | None:
    """Names a much quicker model that ties with the best and has most of its lead over the baseline."""
    useful = [
        name
        for name in tied_with_best(results)
        if results.lead_over(name).mean < results.lead_over(results.baseline).mean / 10
    ]
    seconds = {name: results.costs(name)["fit_seconds"] for name in useful}
    if not seconds:
        return None
    quickest = min(seconds, key=seconds.__getitem__)
    best_seconds = results.costs(results.best)["fit_seconds"]
    if best_seconds < max(0.5, 3 * seconds[quickest]):
        return None
    return f"If time matters, {quickest} fits {best_seconds / seconds[quickest]:,.0f} times as fast."


def score_table(results: Results) -> text.Table:
    rows = []
    for name in [*results.ranking, results.baseline]:
        row = [name]
        for metric in results.metrics:
            row.append(with_margin(results, results.estimate(name, metric.name), metric.name))
        fit, predict, size = results.costs(name).values()
        rows.append([*row, text.duration(fit), text.duration(predict), text.size(size)])
    header = ["model", *(metric.name for metric in results.metrics), "fit", "predict", "size"]
    return text.Table(header, rows, highlighted_row=0, second_part=1 + len(results.metrics))


def with_margin(results: Results, score: Estimate, metric: str) -> str:
    like = _typical(results, metric)
    margin = "" if math.isnan(score.margin) else f"±{text.number(score.margin, like)}"
    return text.number(score.mean, like) + margin


def legend(results: Results) -> str:
    guess = "the commonest class" if results.problem.classifies else "the mean"
    lower = [metric.name for metric in results.metrics if metric.sign < 0]
    direction = f" Lower is better for {text.listing(lower)}." if lower else ""
    if results.metric.name != "accuracy" and results.problem.classifies and len(results.metrics) > 1:
        direction += f" Models are ranked by {results.metric.name}."
    times = " Times are for one fold." if len(results.problem.folds) > 1 else ""
    return f"± is a {CONFIDENCE:.0%} interval.{direction}{times} The baseline always predicts {guess}."


def notes(results: Results) -> list[str]:
    """Whatever went wrong or could mislead."""
    problem = results.problem
    lines = [f"{name} failed: {message}" for name, message in results.failures.items()]
    lines += row_number_notes(problem)
    if (copies := problem.folds.copies) is not None:
        repeats = text.count(len(copies) - int(copies.max()) - 1, "row repeats", "rows repeat")
        lines.append(f"{repeats} an earlier row. No fold tests a copy of a row that it trains on.")
    for metric in results.metrics:
        errors: dict[str, list[str]] = {}
        for name in results.finished:
            messages = [
                f.metric_errors[metric.name] for f in results.by_model[name] if metric.name in f.metric_errors
            ]
            if messages:
                errors.setdefault(messages[0], []).append(name)
        lines += [f"{metric.name} failed for {text.listing(names)}: {why}" for why, names in errors.items()]
        defined = results.defined_folds(metric.name)
        if 0 < defined.sum() < len(defined):
            lines.append(f"{metric.name} has a value on only {defined.sum()} of {len(defined)} folds.")
    if problem.data.is_weighted:
        unweighted = [name for name in results.finished if not takes_weights(results.models[name])]
        if unweighted:
            lines.append(
                f"Fitted on a weighted resample, for want of sample_weight: {text.listing(unweighted)}."
            )
    if problem.classifies:
        counts = pd.Series(np.bincount(problem.data.y, minlength=len(problem.classes)))
        rare = counts[counts < min(len(problem.folds), 5)]
        if len(rare):
            classes = text.listing(f"{problem.classes[c]} ({text.count(n, 'row')})" for c, n in rare.items())
            lines.append(f"Too few training rows to learn and test: class {classes}.")
    return lines


def row_number_notes(problem: Problem) -> list[str]:
    return [
        f"Left out {text.quoted(name)}: row numbers are not a feature." for name in problem.row_number_columns
    ]


def settings(results: Results) -> dict[str, str]:
    """Each model as it would be typed, and the members that it ended up with."""
    lines = {}
    for name, model in results.models.items():
        fitted = [each.learner for each in results.fitted(name)] if name in results.by_model else []
        sizes = sorted({len(each.estimators_) for each in fitted if hasattr(each, "estimators_")})
        lines[name] = source_of(model)
        if sizes:
            fewest = f"{sizes[0]:,} to " if len(sizes) > 1 else ""
            lines[name] += f", {fewest}{text.count(sizes[-1], 'member')}"
    return lines


def source_of(model: Any) -> str:
    """A model's class and the settings that differ from its defaults, on one line."""
    if hasattr(model, "get_xgb_params"):
        # XGBoost's repr lists some forty settings that are None, and then cuts off those that are not.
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


def _typical(results: Results, metric: str) -> float:
    """The size of score that sets the decimals of a metric's column."""
    sizes = [abs(results.estimate(name, metric).mean) for name in results.by_model]
    typical = float(np.median([size for size in sizes if 0 < size < math.inf] or [1]))
    return max(typical, 0.1) if typical > 0.01 else typical


def _score(results: Results, name: str) -> str:
    metric = results.metric.name
    return text.number(results.estimate(name, metric).mean, _typical(results, metric))
