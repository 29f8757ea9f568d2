"""Weighted quantiles by quickselect, for a whole array or for every leaf of a tree in one call."""

import math

import numpy as np

from ensemble_kit.jit.compiling import inner, kernel, summing_inner

_MOST_WILD = 10  # A leaf under a robust loss ignores this many wild targets.
ROBUST_ROWS = 2 * _MOST_WILD
_WILD_DISTANCE = 20.0  # Beyond the other errors, in units of their own spread.


def weighted_quantile(values: np.ndarray, weights: np.ndarray, quantile: float) -> float:
    """The lowest value with that share of the weight at or below it; at exactly that, midway to the next."""
    found, copies = np.empty(1), np.array([values, weights], dtype=float)
    _whole_quantile(copies, float(quantile), found)
    return float(found[0])


def leaf_centres(
    errors: np.ndarray, weights: np.ndarray, edges: np.ndarray, quantile: float, reach: float = 0.0
) -> np.ndarray:
    """For each run of rows between `edges`: the quantile of its errors, without a few wild ones if it would
    be one of them. To that is added their mean distance from it, with each counted up to `reach`."""
    found, scratch = np.empty(len(edges) - 1), np.empty((2, np.diff(edges).max()))
    _leaf_centres(errors, weights, edges, float(quantile), float(reach), scratch, found)
    return found


@kernel
def _whole_quantile(rows: np.ndarray, quantile: float, out: np.ndarray) -> None:
    out[0] = _select(rows[0], rows[1], quantile)


@kernel
def _leaf_centres(
    errors: np.ndarray, weights: np.ndarray, edges: np.ndarray, quantile: float, reach: float,
    scratch: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    for leaf in range(len(out)):
        start, stop = edges[leaf], edges[leaf + 1]
        out[leaf] = centre = _robust_quantile(errors[start:stop], weights[start:stop], quantile, scratch)
        if reach:
            out[leaf] += _mean_distance(errors[start:stop], weights[start:stop], centre, reach)


@inner
def _robust_quantile(errors: np.ndarray, weights: np.ndarray, quantile: float, scratch: np.ndarray) -> float:
    n_rows, value = len(errors), _quantile_within(errors, weights, quantile, 1.0, math.inf, scratch)
    if n_rows < ROBUST_ROWS or n_rows * min(quantile, 1 - quantile) > 2 * _MOST_WILD:
        return value
    sign, n_others, n_beyond = 1.0 if value > 0 else -1.0, n_rows - _MOST_WILD, 0
    for error in errors:
        n_beyond += sign * error >= abs(value)
    if n_beyond > _MOST_WILD:
        return value
    farthest = _nth(errors, sign, n_others - 1, scratch)
    fence = farthest + _WILD_DISTANCE * (farthest - _nth(errors, sign, n_others // 2, scratch))
    return value if abs(value) <= fence else _quantile_within(errors, weights, quantile, sign, fence, scratch)


@inner
def _quantile_within(
    errors: np.ndarray, weights: np.ndarray, quantile: float, sign: float, fence: float, scratch: np.ndarray
) -> float:
    """Of the errors with `sign * error <= fence`."""
    n_kept = 0
    for i in range(len(errors)):
        scratch[0, n_kept], scratch[1, n_kept] = errors[i], weights[i]
        n_kept += sign * errors[i] <= fence
    return _select(scratch[0, :n_kept], scratch[1, :n_kept], quantile)


@inner
def _nth(errors: np.ndarray, sign: float, position: int, scratch: np.ndarray) -> float:
    """`sorted(sign * errors)[position]`"""
    for i in range(len(errors)):
        scratch[0, i], scratch[1, i] = sign * errors[i], 1.0
    return _select(scratch[0, : len(errors)], scratch[1, : len(errors)], (position + 0.5) / len(errors))


@inner
def _select(values: np.ndarray, weights: np.ndarray, quantile: float) -> float:
    """`weighted_quantile`, which overwrites both arrays. Its loops have no branch to mispredict."""
    n_left, below, above, random = len(values), 0.0, math.inf, 1
    remaining = _weights_around(values, weights, math.inf)[1]
    least, most = quantile * remaining * (1 - 1e-12), quantile * remaining * (1 + 1e-12)
    while n_left:
        # Of three values, the pivot is the one that is likely to lie just beyond the quantile.
        random = (random * 1103515245 + 12345) & 0x7FFFFFFF
        a, b, c = values[random * n_left >> 31], values[n_left // 2], values[n_left - 1]
        share, low, high = (least - below) / remaining, min(a, b), max(a, b)
        pivot = min(low, c) if share < 0.2 else max(high, c) if share > 0.8 else max(low, min(high, c))
        less, at_most = _weights_around(values[:n_left], weights, pivot)
        if less > 0 and below + less >= least:
            n_left, remaining, above = _keep_beyond(values[:n_left], weights, pivot, -1.0), less, pivot
        elif below + at_most >= most:
            return pivot
        else:
            n_left, remaining = _keep_beyond(values[:n_left], weights, pivot, 1.0), remaining - at_most
            below += at_most
            if below >= least or not n_left:
                for value in values[:n_left]:
                    above = min(above, value)
                return pivot if above == math.inf else pivot / 2 + above / 2
    return math.nan


@summing_inner
def _weights_around(values: np.ndarray, weights: np.ndarray, pivot: float) -> tuple[float, float]:
    less, at_most = 0.0, 0.0
    for i in range(len(values)):
        value, weight = values[i], weights[i]
        less += weight if value < pivot else 0.0
        at_most += weight if value <= pivot else 0.0
    return less, at_most


@inner
def _keep_beyond(values: np.ndarray, weights: np.ndarray, pivot: float, side: float) -> int:
    """Move the values on one side of the pivot to the front, and count them."""
    n_kept = np.uint64(0)
    for i in range(len(values)):
        value = values[i]
        values[n_kept], weights[n_kept] = value, weights[i]
        n_kept += np.uint64(side * value > side * pivot)
    return np.int64(n_kept)  # type: ignore[return-value]


@summing_inner
def _mean_distance(errors: np.ndarray, weights: np.ndarray, centre: float, reach: float) -> float:
    total, weight = 0.0, 0.0
    for i in range(len(errors)):
        total += weights[i] * min(max(errors[i] - centre, -reach), reach)
        weight += weights[i]
    return total / weight
