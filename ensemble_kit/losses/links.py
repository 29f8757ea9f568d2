"""Links between scores and predictions, as data that an exporter can read."""

import math
from typing import Literal

import attrs
import numpy as np

from ensemble_kit.jit.compiling import inline, kernel
from ensemble_kit.jit.elementary import exp

LEAST_PROBABILITY = 1e-12


@attrs.frozen
class Link:
    """Called on scores, it gives predictions. `to_scores` goes the other way.

    Parameters
    ----------
    function : "exp", "expit" or "softmax"
        From scores to predictions.
    scale : float
        Multiplies the scores first.

    Examples
    --------
    >>> Link("expit", scale=2)(np.zeros(1))
    array([0.5])
    """

    function: Literal["exp", "expit", "softmax"] = attrs.field(
        validator=attrs.validators.in_(("exp", "expit", "softmax"))
    )
    scale: float = 1.0

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        scores = scores if self.scale == 1 else self.scale * scores
        if self.function == "exp":
            return np.exp(scores)
        return 1 / (1 + bounded_exp(-scores)) if self.function == "expit" else softmax(scores)

    def to_scores(self, predictions: np.ndarray) -> np.ndarray:
        if self.function == "exp":
            if predictions.min() <= 0:
                raise ValueError(f"A log link needs positive predictions, not {predictions.min()}.")
            return np.log(predictions) / self.scale
        if self.function == "expit":
            probabilities = np.clip(predictions, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
            return np.log(probabilities / (1 - probabilities)) / self.scale
        return np.log(np.maximum(predictions, LEAST_PROBABILITY)) / self.scale


@attrs.frozen
class LocationLink:
    """From a location a and a spread b to one prediction: a itself, exp(a), or exp(a + exp(2 b) / 2)."""

    function: Literal["identity", "exp", "lognormal"] = attrs.field(
        validator=attrs.validators.in_(("identity", "exp", "lognormal"))
    )
    #: If the other scores are quantiles' distances from the first: the level of each score.
    levels: tuple[float, ...] = ()

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        location = scores[:, 0].copy()
        if self.function == "lognormal":
            location += bounded_exp(2 * scores[:, 1]) / 2
        return location if self.function == "identity" else np.exp(location)


def has_log_link(loss: object) -> bool:
    """Whether adding to the loss's `location` multiplies the prediction."""
    inverse_link = getattr(loss, "inverse_link", None)
    if inverse_link is not None and hasattr(loss, "location"):
        return isinstance(inverse_link, LocationLink) and inverse_link.function != "identity"
    if inverse_link is None or isinstance(inverse_link, Link):
        return inverse_link == Link("exp")
    return np.allclose(inverse_link(np.log([2.0, 3.0])), [2, 3])


def bounded_exp(values: np.ndarray) -> np.ndarray:
    """`np.exp` that never overflows, and gives the same bits wherever a value is in the array."""
    result = np.array(values, dtype=float, order="C")
    _exp_in_place(result.ravel())
    return result


@kernel
def _exp_in_place(values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = exp(values[i])


def softmax(scores: np.ndarray) -> np.ndarray:
    """(n, k) probabilities, with the same bits for a row in any batch."""
    probabilities = np.empty(scores.T.shape)
    _softmax(np.array(scores.T, dtype=float, order="C"), *np.empty((2, len(scores))), probabilities)
    return np.ascontiguousarray(probabilities.T)


@kernel
def _softmax(by_class: np.ndarray, highest: np.ndarray, total: np.ndarray, out: np.ndarray) -> None:
    softmax_of_rows(by_class, 0, highest, total, out)


@inline
def softmax_of_rows(
    by_class: np.ndarray, start: int, highest: np.ndarray, total: np.ndarray, out: np.ndarray
) -> None:
    """For `len(total)` rows from `start`. Also gives each row's top score and its sum of exp(score - top)."""
    for i in range(len(total)):
        highest[i], total[i] = -math.inf, 0.0
    for position in range(len(by_class)):
        scores = by_class[position, start:]
        for i in range(len(total)):
            highest[i] = max(highest[i], scores[i])
    for position in range(len(by_class)):
        scores, probabilities = by_class[position, start:], out[position, start:]
        for i in range(len(total)):
            probabilities[i] = exp(scores[i] - highest[i])
        for i in range(len(total)):
            total[i] += probabilities[i]
    for position in range(len(by_class)):
        probabilities = out[position, start:]
        for i in range(len(total)):
            probabilities[i] /= total[i]
