"""Least squares."""

from typing import Any

import attrs
import numpy as np

from ensemble_kit.jit.compiling import inline, kernel
from ensemble_kit.losses.base import CompiledLoss
from ensemble_kit.losses.chunks import LossArrays, first_output, over_chunks


@inline
def _squared_error(rows: LossArrays, start: int, weights: np.ndarray, value: np.ndarray) -> None:
    y, scores, negative_gradients, hessians = first_output(rows, start)
    for i in range(len(weights)):
        error = y[i] - scores[i]
        value[i], negative_gradients[i], hessians[i] = 0.5 * error * error, weights[i] * error, weights[i]


_over_chunks = over_chunks(_squared_error)


@kernel
def _squared_error_kernel(*arguments: Any) -> None:
    _over_chunks(*arguments)


@attrs.frozen
class SquaredError(CompiledLoss):
    """Half the squared error. The prediction is the mean."""

    kernel = staticmethod(_squared_error_kernel)
    is_distributable = True

    def constant(self, y: np.ndarray, weights: np.ndarray) -> float:
        return y[0] + np.average(y - y[0], weights=weights)  # Exact for a constant target.
