"""From a comparison to a model that is fitted on all its rows."""

from collections.abc import Callable

import numpy as np

from ensemble_kit.analysis.evaluation.fitting import Predictions, fit_copy
from ensemble_kit.analysis.evaluation.results import Results
from ensemble_kit.ensembles import VotingClassifier, VotingRegressor
from ensemble_kit.ensembles.blending.selection import head_start, plain_loss, select
from ensemble_kit.protocols import Data, WeakLearner


def refit(results: Results) -> WeakLearner:
    return fit_copy(results.models[results.best], results.problem.data, results.problem.seed).learner


def blend(results: Results) -> VotingClassifier | VotingRegressor:
    """It lowers log loss or squared error, unless a metric that was given by name ranks otherwise."""
    problem, rows = results.problem, results.held_out
    outputs = [_held_out_output(results, name) for name in results.ranking]

    def loss_on(data: Data) -> Callable[[np.ndarray], tuple[float, ...]]:
        loss, metric = plain_loss(data), results.metric
        if not isinstance(metric.scorer, str) or metric.scorer in ("accuracy", "rmse"):
            return loss  # Accuracy changes in steps, which selection would chase.

        def ranked(output: np.ndarray) -> tuple[float, ...]:
            found = (
                Predictions(output.argmax(axis=1), output)
                if problem.classifies
                else Predictions(output[:, 0])
            )
            return -metric.sign * metric.score(results.fitted(results.best)[0], found, data), *loss(output)

        return ranked

    weights = select(outputs, rows, loss_on, head_start(len(rows)))
    chosen = [
        (name, weight) for name, weight in zip(results.ranking, weights.tolist(), strict=True) if weight
    ]
    model = VotingClassifier(voting="soft") if problem.classifies else VotingRegressor()
    taken = model.get_params()
    model.set_params(
        estimators=[(_member_name(name, taken), results.models[name]) for name, _ in chosen],
        weights=[weight for _, weight in chosen],
        random_state=problem.seed,
    )
    with model.fitting() as draft:
        draft.learn(problem.data)
    return model


def _held_out_output(results: Results, name: str) -> np.ndarray:
    """As a soft vote counts it: values, probabilities, or else one-hot labels."""
    predictions = results.held_out_predictions(name)
    if not results.problem.classifies:
        return predictions[:, None]
    probabilities = results.held_out_probabilities(name)
    return np.eye(len(results.problem.classes))[predictions] if probabilities is None else probabilities


def _member_name(name: str, settings: dict[str, object]) -> str:
    """A member's name may not hold "__", or be that of a setting."""
    return f"({name})" if name in settings else name.replace("__", "_ _")
