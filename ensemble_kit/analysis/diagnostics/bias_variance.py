"""Splits each model's error into what repeats from one training set to the next, and what does not.

Squared error is the squared distance of the mean prediction from the target, plus the variance of the
predictions. Applied to one-hot classes and halved, the same identity splits the error rate (Kohavi and
Wolpert, "Bias Plus Variance Decomposition for Zero-One Loss Functions", 1996). Noise in the test targets
cannot be told from bias, but it is the same for every model.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from ensemble_kit.analysis.diagnostics import study
from ensemble_kit.analysis.display import plots
from ensemble_kit.analysis.evaluation.fitting import fit_copy, predict
from ensemble_kit.analysis.evaluation.problem import Problem
from ensemble_kit.analysis.evaluation.results import Results
from ensemble_kit.data.dataset import Data
from ensemble_kit.protocols import WeakLearner


def bias_variance(results: Results, n_refits: int, max_rows: int | None) -> study.Study:
    if n_refits < 2:
        raise ValueError(f"A variance needs n_refits of at least 2, not {n_refits}.")
    problem, random = results.problem, results.problem.random()
    n_folds = min(results.n_kept_folds, n_refits // 2)
    tests = [problem.test_sample(fold) for fold in range(n_folds)]
    cases = []
    for refit in range(n_refits):
        fold = refit % n_folds
        # Halves drawn without replacement differ about as fresh samples of the full size would. A bootstrap
        # does too, but its repeated rows would fool any model that holds rows back to validate itself.
        size = min(len(problem.folds.splits[fold][0]) // 2, study.refit_rows(problem, max_rows))
        cases.append((problem.training_sample(fold, size, random), tests[fold]))
    predictions, left_out = study.run_for_each_model("Bias and variance", _refit, cases, results)

    parts = {
        name: np.mean([decompose(np.array(own[f::n_folds]), tests[f]) for f in range(n_folds)], axis=0)
        for name, own in predictions.items()
    }
    frame = pd.DataFrame(parts, index=["bias", "variance", "error"]).T.rename_axis("model")
    show = study.error_format(problem, frame["error"].median())
    what = "error rate" if problem.classifies else "mean squared error"
    return study.Study(
        title="Bias and variance",
        finding=_finding(frame, show),
        method=(
            f"Variance is the part of the {what} that changes with the training rows. Bias is the part that "
            "stays: it is high where a model is too simple for these rows, and it includes the noise in the "
            f"targets, for all models alike. Each model was refitted {n_refits} times "
            f"on {len(cases[0][0]):,} random training rows, so errors can be higher than in the "
            f"comparison, and in another order.{left_out}"
        ),
        frame=frame,
        table=study.tabulate(frame, [show] * 3),
        panels=[plots.rows_panel(partial(_draw, frame, what, problem.classifies), len(frame) + 1)],
    )


def _refit(model: WeakLearner, problem: Problem, case: tuple[Data, Data]) -> np.ndarray:
    training, test = case
    return predict(fit_copy(model, training, problem.seed), test)


def decompose(predictions: np.ndarray, test: Data) -> tuple[float, float, float]:
    """Bias, variance and their sum, from a row of predictions for each refit.

    The variance is the unbiased one. Otherwise, with few refits, part of it would pass for bias.
    """
    truth, n = test.y, len(predictions)
    if test.classes is not None:
        errors = (predictions != truth).mean(axis=0)
        variances = sum((predictions != each).sum(axis=0) for each in predictions) / (2 * n * (n - 1))
    else:
        errors = ((predictions - truth) ** 2).mean(axis=0)
        variances = predictions.var(axis=0, ddof=1)
    error, variance = (float(np.average(each, weights=test.weights)) for each in (errors, variances))
    return error - variance, variance, error


def _finding(frame: pd.DataFrame, show: Callable[[float], str]) -> str:
    if len(frame) == 1:
        name, bias, variance, _ = next(frame.itertuples())
        return f"The error of {name} is {show(bias)} bias and {show(variance)} variance."
    sentences = []
    for part in ("variance", "bias"):
        most, least = frame[part].idxmax(), frame[part].idxmin()
        high, low = show(frame[part].max()), show(frame[part].min())
        spread = f"runs from {high} for {most} down to {low} for {least}"
        sentences.append(f"{part.capitalize()} {f'is {low} for all' if high == low else spread}.")
    ranges = frame[["bias", "variance"]].max() - frame[["bias", "variance"]].min()
    if ranges.max() > 1.5 * ranges.min():
        sentences.insert(0, f"These models differ mainly in {ranges.idxmax()}.")
    return " ".join(sentences)


def _draw(frame: pd.DataFrame, what: str, classifies: bool, ax: plots.Axes) -> None:
    positions = range(len(frame))
    bias = ax.barh(positions, frame["bias"], height=0.62, color="#44546a")
    variance = ax.barh(positions, frame["variance"], left=frame["bias"], height=0.62, color="#d98cb3")
    plots.name_rows(ax, frame.index)
    plots.style(ax, what, grid="x")
    if classifies:
        plots.in_percent(ax.xaxis)
    plots.legend(ax, {"bias and noise": bias, "variance": variance})
