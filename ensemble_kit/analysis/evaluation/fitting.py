"""Fits any model through the core's adapter, and collects its predictions in one form."""

import attrs
import numpy as np

from ensemble_kit.core.adapter import AdaptedMember, Adapter, weight_argument
from ensemble_kit.data.dataset import Data
from ensemble_kit.protocols import Task, WeakLearner

#: A fitted model, which is its `learner`, behind the adapter.
Fitted = AdaptedMember


@attrs.frozen(eq=False)
class Predictions:
    values: np.ndarray  #: numbers, or positions in the classes
    probabilities: np.ndarray | None = None  #: a column for every class, even one absent from training
    scores: np.ndarray | None = None  #: likewise, the `decision_function` of a model without probabilities

    def take(self, rows: np.ndarray | slice) -> "Predictions":
        probabilities, scores = (
            None if part is None else part[rows] for part in (self.probabilities, self.scores)
        )
        return Predictions(self.values[rows], probabilities, scores)


def fit_copy(model: WeakLearner, data: Data, seed: int) -> Fitted:
    return Adapter(model, keeps_seed=True).prepare(data).fit_member(Task.of(data, seed=seed))


def takes_weights(model: WeakLearner) -> bool:
    return weight_argument(model)[0] is not None


def predict(fitted: Fitted, data: Data) -> np.ndarray:
    """Numbers, or the positions of the classes that the model's own `predict` gives."""
    output = attrs.evolve(fitted, votes=True).output(data)
    return output[:, 0] if fitted.classes is None else output.argmax(axis=1)


def predict_all(fitted: Fitted, data: Data, values: np.ndarray | None = None) -> Predictions:
    """`values` is the result of `predict`, if that is known already."""
    values = predict(fitted, data) if values is None else values
    if fitted.classes is not None and hasattr(fitted.learner, "predict_proba"):
        probabilities = fitted.output(data)
        # Single-precision probabilities miss 1 by enough for scikit-learn's metrics to complain.
        return Predictions(values, probabilities / probabilities.sum(axis=1, keepdims=True))
    if fitted.classes is not None and hasattr(fitted.learner, "decision_function"):
        return Predictions(values, scores=attrs.evolve(fitted, gives_scores=True).output(data))
    return Predictions(values)


def describe_error(error: BaseException) -> str:
    """Its first line, and the cure if the adapter has added one."""
    first, *others = str(error).strip().splitlines() or [""]
    cure = [line for line in others[-1:] if "Encoded(" in line]
    name = type((cure and error.__cause__) or error).__name__
    return " ".join([f"{name}: {first}" if first else name, *cure])
