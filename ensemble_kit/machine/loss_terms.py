"""The kernels of the common losses.

Each takes `y` and `scores` (k, n) from row `start` on, for as many rows as `weights` has. It writes each row's
`value`, and from `start` on the weighted negative gradient and hessian: `downhill` and `curvature` (k, n).
The loops are short, because a long chain of steps that wait for each other would stall the processor.
"""

import math
from typing import Any

from ensemble_kit.machine.compiling import inline, inner, kernel
from ensemble_kit.machine.elementary import exp, log, log1p_of_fraction

_CHUNK = 512  # Rows that stay in the cache between loops.


@kernel
def exp_in_place(values: Any) -> None:
    _exp_in_place(values)


@inner
def _exp_in_place(values: Any) -> None:
    for i in range(len(values)):
        values[i] = exp(values[i])


@kernel
def squared_terms(
    y: Any, scores: Any, weights: Any, start: int, value: Any, downhill: Any, curvature: Any
) -> None:
    y, scores, downhill, curvature = (
        y[0, start:],
        scores[0, start:],
        downhill[0, start:],
        curvature[0, start:],
    )
    for i in range(len(weights)):
        error = y[i] - scores[i]
        value[i], downhill[i] = 0.5 * error * error, weights[i] * error
        if curvature[i] != weights[i]:  # Other cores hold a copy, which a write would take from them.
            curvature[i] = weights[i]


@kernel
def logistic_terms(
    y: Any, scores: Any, weights: Any, start: int, value: Any, downhill: Any, curvature: Any
) -> None:
    y, scores, downhill, curvature = (
        y[0, start:],
        scores[0, start:],
        downhill[0, start:],
        curvature[0, start:],
    )
    for i in range(len(weights)):
        value[i] = exp(-abs(scores[i]))
    for i in range(len(weights)):
        likelier, score, label = 1 / (1 + value[i]), scores[i], y[i]
        other = value[i] * likelier
        downhill[i] = weights[i] * (other - (1 - label) if score > 0 else label - other)
        curvature[i] = weights[i] * (likelier * other)
    for i in range(len(weights)):
        value[i] = log1p_of_fraction(value[i]) + (max(scores[i], 0.0) - y[i] * scores[i])


@inline
def _softmax(by_class: Any, start: int, highest: Any, total: Any) -> None:
    """Turn some scores into shares. Also give each row's top score, and its sum of exp(score - top)."""
    highest[:], total[:] = -math.inf, 0.0
    for position in range(len(by_class)):
        scores = by_class[position, start:]
        for i in range(len(total)):
            highest[i] = max(highest[i], scores[i])
    for position in range(len(by_class)):
        scores = by_class[position, start : start + len(total)]
        for i in range(len(total)):
            scores[i] -= highest[i]
        _exp_in_place(scores)
        for i in range(len(total)):
            total[i] += scores[i]
    for position in range(len(by_class)):
        scores = by_class[position, start:]
        for i in range(len(total)):
            scores[i] /= total[i]


@kernel
def softmax_in_place(by_class: Any, highest: Any, total: Any) -> None:
    _softmax(by_class, 0, highest, total)


@kernel
def softmax_terms(
    y: Any, scores: Any, weights: Any, start: int, value: Any, downhill: Any, curvature: Any
) -> None:
    for first in range(0, len(weights), _CHUNK):
        values, own_weights, row = value[first : first + _CHUNK], weights[first:], start + first
        for position in range(len(y)):
            given, shares = scores[position, row:], downhill[position, row:]
            for i in range(len(values)):
                shares[i] = given[i]
        total = curvature[0, row : row + len(values)]
        _softmax(downhill, row, values, total)
        for i in range(len(values)):
            values[i] += log(total[i])
        for position in range(len(y)):
            labels, given = y[position, row:], scores[position, row:]
            shares, own_curvature = downhill[position, row:], curvature[position, row:]
            for i in range(len(values)):
                values[i] -= labels[i] * given[i]
            for i in range(len(values)):
                own_curvature[i] = own_weights[i] * (shares[i] * (1 - shares[i]))
                shares[i] = own_weights[i] * (labels[i] - shares[i])
