"""The pass of a compiled loss over the rows, a chunk at a time. Waiting threads can share it.

A loss's loops are short, because a long chain of steps that wait for each other would stall the processor.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ensemble_kit.jit.compiling import inline, kernel, view
from ensemble_kit.jit.elementary import weighted_sum
from ensemble_kit.jit.spinning import shared

CHUNK = 512  # Rows that stay in the cache between loops.


class LossArrays(NamedTuple):
    y: np.ndarray  #: (k, n)
    scores: np.ndarray  #: (k, n)
    weights: np.ndarray  #: (n,)
    negative_gradients: np.ndarray  #: (k, n) output, times the weights
    hessians: np.ndarray  #: (k, n) output, times the weights
    sums: np.ndarray  #: (n_chunks,) output: the weighted loss


def over_chunks(terms: Any) -> Callable[..., None]:
    """The body of a loss's kernel. The kernel itself must stand in the loss's module, to be cached.

    `terms(rows, start, weights, value)` is an inline function that writes the loss and the derivatives of
    `len(weights)` rows. The body takes `(rows, steps, rate, first, last, values, job_state, n_parts)`: for
    chunks `first` to `last`, it adds `rate * steps` (k or 0, n) to the scores and then calls `terms`.
    `values` (n_parts, CHUNK) is scratch space; with a row for each chunk instead, it gets each row's loss.
    """

    def run_part(job: tuple[LossArrays, np.ndarray, float, int, int, np.ndarray, int], part: int) -> None:
        rows, steps, rate, first, last, values, n_parts = job
        n_chunks = last - first
        for chunk in range(first + n_chunks * part // n_parts, first + n_chunks * (part + 1) // n_parts):
            start = chunk * CHUNK
            weights = rows.weights[start : start + CHUNK]
            value = values[chunk if len(values) > n_parts else part, : len(weights)]
            add_scaled(rows.scores, steps, rate, start, start + len(weights))
            terms(rows, start, weights, value)
            rows.sums[chunk] = weighted_sum(value, weights)

    def run_parts(
        rows: LossArrays, steps: np.ndarray, rate: float, first: int, last: int, values: np.ndarray,
        job_state: np.ndarray, n_parts: int,
    ) -> None:  # fmt: skip
        run_shared((rows, steps, rate, first, last, values, n_parts), job_state, n_parts)

    for function in (run_part, run_parts):  # Machine code is linked by name, so each loss needs its own.
        function.__name__ = function.__qualname__ = f"{terms.__name__}_{function.__name__}"
    run_shared = shared(run_part)
    return inline(run_parts)


@kernel
def add_scaled(scores: np.ndarray, steps: np.ndarray, rate: float, start: int, stop: int) -> None:
    for output in range(len(steps)):
        some, own = scores[output, start:stop], steps[output, start:stop]
        for row in range(len(some)):
            some[row] += rate * own[row]


@view
def first_output(rows: LossArrays, start: int) -> tuple[np.ndarray, ...]:
    return (
        rows.y[0, start:],
        rows.scores[0, start:],
        rows.negative_gradients[0, start:],
        rows.hessians[0, start:],
    )
