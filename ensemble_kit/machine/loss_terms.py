"""A boosting round's pass over the rows, for the common losses: one kernel, which waiting threads can share.

Its loops are short, because a long chain of steps that wait for each other would stall the processor.
"""

import math
from typing import Any, NamedTuple

from ensemble_kit.machine.compiling import inline, inner, kernel, view
from ensemble_kit.machine.elementary import exp, log, log1p_of_fraction, weighted_sum
from ensemble_kit.machine.instructions import closure_of
from ensemble_kit.machine.team import ERRAND, JOB, claim, finish, post, wait_until_finished

CHUNK = 512  # Rows that stay in the cache between loops.
#: Tuples, whose length is part of their type, so that only the loss in use is compiled.
SQUARED, LOGISTIC, SOFTMAX = (0,), (0, 0), (0, 0, 0)


class Pass(NamedTuple):
    y: Any  #: (k, n)
    scores: Any  #: (k, n)
    weights: Any  #: (n,)
    downhill: Any  #: (k, n) gets the weighted negative gradient
    curvature: Any  #: (k, n) gets the weighted hessian
    sums: Any  #: (n_chunks,) gets the weighted loss


@kernel
def descend(
    loss: Any,
    rows: Any,
    steps: Any,
    rate: float,
    first: int,
    last: int,
    values: Any,
    board: Any,
    n_parts: int,
) -> None:
    """For chunks `first` to `last`, add `rate * steps` (k or 0, n) to the scores and write their terms.

    `values` (n_parts, CHUNK) is scratch space; with a row for each chunk instead, it gets each row's loss.
    """
    job, ticket = (loss, rows, steps, rate, first, last, values, n_parts), 0
    if n_parts > 1:
        board[JOB], (board[JOB + 1], board[JOB + 2]) = ERRAND, _closure(job)
        ticket = post(board, n_parts)
    for part in range(n_parts):
        if not ticket or claim(board, ticket, part):
            _descend_part(loss, rows, steps, rate, first, last, values, n_parts, part)
            if ticket:
                finish(board, ticket, part)
    wait_until_finished(board, ticket)


@inner
def _descend_part(
    loss: Any, rows: Any, steps: Any, rate: float, first: int, last: int, values: Any, n_parts: int, part: int
) -> None:
    for chunk in range(
        first + (last - first) * part // n_parts, first + (last - first) * (part + 1) // n_parts
    ):
        start = chunk * CHUNK
        weights = rows.weights[start : start + CHUNK]
        value = values[chunk if len(values) > n_parts else part, : len(weights)]
        advance(rows.scores, steps, rate, start, start + len(weights))
        if len(loss) == 1:
            _squared(rows, start, weights, value)
        elif len(loss) == 2:
            _logistic(rows, start, weights, value)
        else:
            _cross_entropy(rows, start, weights, value)
        rows.sums[chunk] = weighted_sum(value, weights)


_closure = closure_of(_descend_part)


@kernel
def advance(scores: Any, steps: Any, rate: float, start: int, stop: int) -> None:
    for output in range(len(steps)):
        some, own = scores[output, start:stop], steps[output, start:stop]
        for row in range(len(some)):
            some[row] += rate * own[row]


@inline
def _squared(rows: Any, start: int, weights: Any, value: Any) -> None:
    y, scores, downhill, curvature = _first_output(rows, start)
    for i in range(len(weights)):
        error = y[i] - scores[i]
        value[i], downhill[i], curvature[i] = 0.5 * error * error, weights[i] * error, weights[i]


@inline
def _logistic(rows: Any, start: int, weights: Any, value: Any) -> None:
    y, scores, downhill, curvature = _first_output(rows, start)
    for i in range(len(weights)):
        value[i] = exp(-abs(scores[i]))
    for i in range(len(weights)):
        likelier, score, label = 1 / (1 + value[i]), scores[i], y[i]
        other = value[i] * likelier
        downhill[i] = weights[i] * (other - (1 - label) if score > 0 else label - other)
        curvature[i] = weights[i] * (likelier * other)
    for i in range(len(weights)):
        value[i] = log1p_of_fraction(value[i]) + (max(scores[i], 0.0) - y[i] * scores[i])


@view
def _first_output(rows: Any, start: int) -> tuple[Any, ...]:
    return rows.y[0, start:], rows.scores[0, start:], rows.downhill[0, start:], rows.curvature[0, start:]


@inline
def _cross_entropy(rows: Any, start: int, weights: Any, value: Any) -> None:
    total = rows.curvature[0, start : start + len(weights)]
    _softmax(rows.scores, start, value, total, rows.downhill)
    for i in range(len(weights)):
        value[i] += log(total[i])
    for position in range(len(rows.y)):
        labels, scores = rows.y[position, start:], rows.scores[position, start:]
        shares, curvature = rows.downhill[position, start:], rows.curvature[position, start:]
        for i in range(len(weights)):
            value[i] -= labels[i] * scores[i]
        for i in range(len(weights)):
            curvature[i] = weights[i] * (shares[i] * (1 - shares[i]))
            shares[i] = weights[i] * (labels[i] - shares[i])


@inline
def _softmax(by_class: Any, start: int, highest: Any, total: Any, out: Any) -> None:
    """The shares of some rows. Also give each row's top score, and its sum of exp(score - top)."""
    for i in range(len(total)):
        highest[i], total[i] = -math.inf, 0.0
    for position in range(len(by_class)):
        scores = by_class[position, start:]
        for i in range(len(total)):
            highest[i] = max(highest[i], scores[i])
    for position in range(len(by_class)):
        scores, shares = by_class[position, start:], out[position, start:]
        for i in range(len(total)):
            shares[i] = exp(scores[i] - highest[i])
        for i in range(len(total)):
            total[i] += shares[i]
    for position in range(len(by_class)):
        shares = out[position, start:]
        for i in range(len(total)):
            shares[i] /= total[i]


@kernel
def softmax(by_class: Any, highest: Any, total: Any, out: Any) -> None:
    _softmax(by_class, 0, highest, total, out)


@kernel
def exp_in_place(values: Any) -> None:
    for i in range(len(values)):
        values[i] = exp(values[i])
