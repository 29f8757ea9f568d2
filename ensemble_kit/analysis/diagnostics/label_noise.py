"""How scores fall as training labels are corrupted. The labels that score the models stay as they were."""

from collections.abc import Sequence
from functools import partial

import attrs
import numpy as np
import pandas as pd

from ensemble_kit.analysis.diagnostics import study
from ensemble_kit.analysis.display import plots, text
from ensemble_kit.analysis.evaluation.fitting import fit_copy, predict_all
from ensemble_kit.analysis.evaluation.metrics import Metric
from ensemble_kit.analysis.evaluation.problem import Problem
from ensemble_kit.analysis.evaluation.results import Results
from ensemble_kit.data.dataset import Data
from ensemble_kit.protocols import WeakLearner

N_REPEATS = 3


def label_noise(results: Results, shares: Sequence[float], max_rows: int | None) -> study.Study:
    shares = sorted({0.0, *map(float, shares)})
    if len(shares) < 2 or shares[0] < 0 or shares[-1] > 1:
        raise ValueError(f"shares must lie between 0 and 1, with at least one above 0, not {shares}.")
    problem, metric, random = results.problem, results.metric, results.problem.random()
    folds = np.resize(np.flatnonzero(results.defined_folds(metric.name)), N_REPEATS).tolist()
    cases = []
    for fold in folds:
        training = problem.training_sample(fold, study.refit_rows(problem, max_rows), random)
        test = problem.test_sample(fold)
        cases += [(noisy, test, metric) for noisy in corrupt(training, shares, random)]
    scores, left_out = study.run_for_each_model("Wrong labels", _refit, cases, results)
    means = {name: np.reshape(own, (N_REPEATS, len(shares))).mean(axis=0) for name, own in scores.items()}
    frame = pd.DataFrame(means, index=shares).T.rename_axis("model").dropna()
    if frame.empty:
        raise study.NotApplicable(f"{metric.name} has no value on so few rows.")

    show = partial(text.number, like=max(frame.abs().median(axis=None), 0.1 * problem.classifies))
    losses = metric.sign * (frame[0.0] - frame[shares[-1]])
    change = {name: f"from {show(row.iloc[0])} to {show(row.iloc[-1])}" for name, row in frame.iterrows()}
    worst, best = losses.idxmax(), losses.idxmin()
    finding = f"With {shares[-1]:.0%} of training labels wrong, "
    if losses.max() <= 0:
        finding += f"no model's {metric.name} gets worse."
    elif worst == best:
        finding += f"the {metric.name} of {worst} goes {change[worst]}."
    else:
        finding += f"{metric.name} suffers most for {worst} ({change[worst]}) "
        finding += f"and holds up best for {best} ({change[best]})."
    swap = "another class" if problem.classifies else "another row's target"
    return study.Study(
        title="When training labels are wrong",
        finding=finding,
        method=(
            "A model that can fit every row will fit the wrong ones too, unless averaging, small members "
            f"or early stopping hold it back. A share of {len(cases[0][0]):,} training rows was given "
            f"{swap} at random, and each model was refitted and scored on untouched held-out rows. Means of "
            f"{N_REPEATS} runs.{left_out}"
        ),
        frame=frame,
        table=study.tabulate(frame.rename(columns="{:.0%}".format), [show] * len(shares)),
        panels=[plots.Panel(partial(_draw, frame, results), inches=(4.6, 3.7))],
    )


def corrupt(rows: Data, shares: Sequence[float], random: np.random.Generator) -> list[Data]:
    """A copy for each share. Each adds to the wrong labels of the one before, so the curves are smooth."""
    if rows.classes is not None:
        present, codes = np.unique(rows.y, return_inverse=True)
        wrong = present[(codes + random.integers(1, max(2, len(present)), len(rows))) % len(present)]
    else:
        wrong = random.permutation(rows.y)
    turn = random.permutation(len(rows))
    return [
        attrs.evolve(rows, y=np.where(turn < round(share * len(rows)), wrong, rows.y)) for share in shares
    ]


def _refit(model: WeakLearner, problem: Problem, case: tuple[Data, Data, Metric]) -> float:
    training, test, metric = case
    fitted = fit_copy(model, training, problem.seed)
    return metric.score(fitted, predict_all(fitted, test), test)


def _draw(frame: pd.DataFrame, results: Results, ax: plots.Axes) -> None:
    colors = plots.colors_of(results.models)
    lines = {
        name: ax.plot(scores, color=colors[name], marker="o", markersize=4, linewidth=1.8)[0]
        for name, scores in frame.iterrows()
    }
    ax.set_xticks(frame.columns)
    plots.style(ax, "training labels made wrong", results.metric.name)
    plots.in_percent(ax.xaxis)
    plots.legend(ax, lines)
