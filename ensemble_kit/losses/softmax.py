"""The loss for more than two classes."""

from typing import Any, ClassVar

import attrs
import numpy as np

from ensemble_kit.jit.compiling import inline, kernel
from ensemble_kit.jit.elementary import log
from ensemble_kit.losses.base import CompiledLoss
from ensemble_kit.losses.chunks import LossArrays, over_chunks
from ensemble_kit.losses.links import Link, softmax_of_rows
from ensemble_kit.protocols import Loss


@inline
def _cross_entropy(rows: LossArrays, start: int, weights: np.ndarray, value: np.ndarray) -> None:
    total = rows.hessians[0, start : start + len(weights)]  # The outputs serve as scratch space first.
    softmax_of_rows(rows.scores, start, value, total, rows.negative_gradients)
    for i in range(len(weights)):
        value[i] += log(total[i])
    for position in range(len(rows.y)):
        labels, scores = rows.y[position, start:], rows.scores[position, start:]
        negative_gradients, hessians = (
            rows.negative_gradients[position, start:],
            rows.hessians[position, start:],
        )
        for i in range(len(weights)):
            value[i] -= labels[i] * scores[i]
        for i in range(len(weights)):
            probability = negative_gradients[i]
            hessians[i] = weights[i] * (probability * (1 - probability))
            negative_gradients[i] = weights[i] * (labels[i] - probability)


_over_chunks = over_chunks(_cross_entropy)


@kernel
def _cross_entropy_kernel(*arguments: Any) -> None:
    _over_chunks(*arguments)


@attrs.frozen
class Softmax(CompiledLoss):
    """The cross-entropy, with a score for each class. The hessian is its diagonal."""

    max_step: ClassVar[float] = 10.0
    kernel = staticmethod(_cross_entropy_kernel)
    joins_outputs = True
    inverse_link = Link("softmax")
    link = inverse_link.to_scores
    is_distributable = True

    def constant(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        scores = self.link(np.average(y, axis=0, weights=weights))
        return scores - scores.mean()

    def for_classes(self, n_classes: int) -> Loss:
        from ensemble_kit.losses.logistic import LogLoss

        if n_classes > 2:
            return self
        return LogLoss() if self == Softmax() else super().for_classes(n_classes)
