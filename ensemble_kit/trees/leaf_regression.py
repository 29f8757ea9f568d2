"""The kernels of `toolkit.LeafRegression`: a ridge regression in each leaf, on the features of its path."""

import math
from typing import NamedTuple

import numpy as np

from ensemble_kit.jit.compiling import brief_kernel, inline, kernel, summing_inner
from ensemble_kit.jit.elementary import weighted_sum
from ensemble_kit.jit.instructions import reinterpret
from ensemble_kit.jit.spinning import shared
from ensemble_kit.trees.quantization import sample_count
from ensemble_kit.trees.records import TreeInputs

#: A feature's role: in the models below a split on it, in none, or the cause that they are constant.
LINEAR, IGNORED, FLATTENS, _IS_SPLIT = 0, 1, -1, -2
_LEAST_RIDGE = 1e-9  # Of the diagonal, so that features that repeat each other have a solution.
_NOT_SIGN = 2**63 - 1


class LeafProblems(NamedTuple):
    table: np.ndarray  #: (n_lines, n) the values of features
    lines: np.ndarray  #: (n_features,) each feature's line of `table`
    rows: np.ndarray  #: (n,) row numbers, grouped by leaf, with the drawn ones first in each
    edges: np.ndarray  #: (2 * n_leaves + 1,) where each leaf's drawn rows, and then its others, start
    parts: np.ndarray  #: (n_leaves,) the task that fits each leaf
    values: np.ndarray  #: (n_leaves, k)
    features: np.ndarray  #: this and the next two are as in `LinearLeaves`
    coefficients: np.ndarray
    ranges: np.ndarray  #: (3, n_leaves, m) the centres, lows and highs
    scratch: np.ndarray  #: (n_tasks, (m + 2) * the most rows in a leaf)
    systems: np.ndarray  #: (n_tasks, m + 2, m + 8) the equations, their right side and each feature's unit
    out: np.ndarray  #: (k, n)
    ridge: float
    max_step: float


@brief_kernel
def list_path_features(
    splits: np.ndarray, column_features: np.ndarray, roles: np.ndarray, paths: np.ndarray, by_leaf: np.ndarray
) -> int:
    """Write the distinct linear features above each leaf, and then -1, to `by_leaf`. `paths` is the same for
    each node, and then its number of features; or `FLATTENS`, or `_IS_SPLIT`.

    Returns the most that a leaf has. If that is more than `by_leaf` has room for, nothing is written there.
    """
    width, most, leaf = by_leaf.shape[1], 0, 0
    paths[0, width] = 0
    for number in range(len(splits)):
        above, feature = paths[splits[number].node], column_features[splits[number].column]
        size, is_new = above[width], roles[feature] == LINEAR
        for term in range(size):
            paths[2 * number + 1, term] = paths[2 * number + 2, term] = above[term]
            is_new &= above[term] != feature
        if size == FLATTENS or roles[feature] == FLATTENS:
            size = FLATTENS
        elif is_new:
            if size == width:
                return width + 1
            paths[2 * number + 1, size] = paths[2 * number + 2, size] = feature
            size += 1
        paths[2 * number + 1, width] = paths[2 * number + 2, width] = size
        above[width] = _IS_SPLIT
    for path in paths:
        if path[width] != _IS_SPLIT:
            for term in range(width):
                by_leaf[leaf, term] = path[term] if term < path[width] else -1
            leaf, most = leaf + 1, max(most, path[width])
    return most


@brief_kernel
def largest_leaf(rows: np.ndarray, edges: np.ndarray) -> int:
    """The most rows in a leaf, or -1 if a row or an edge is out of range."""
    is_wrong, most = edges[0] != 0 or edges[len(edges) - 1] != len(rows), 0
    for i in range(len(rows)):
        is_wrong |= rows[i] >= len(rows)
    for place in range(2, len(edges), 2):
        is_wrong |= not edges[place - 2] <= edges[place - 1] <= edges[place]
        most = max(most, edges[place] - edges[place - 2])
    return -1 if is_wrong else most


@summing_inner
def _standardise(values: np.ndarray, weights: np.ndarray, ranges: np.ndarray) -> float:
    """Write the centre, low and high of the finite values that have weights. Clip and centre all values, and
    divide them by the range, which is returned. Where that is 0 they all become 0.
    """
    least, most = _NOT_SIGN, -_NOT_SIGN
    for i in range(len(weights)):  # As integers of the same order, whose extremes the compiler vectorises.
        bits, is_finite = reinterpret(values[i]), abs(values[i]) < math.inf
        key = bits ^ (bits >> 63 & _NOT_SIGN)
        least, most = min(least, key if is_finite else _NOT_SIGN), max(most, key if is_finite else -_NOT_SIGN)
    low, high = reinterpret(least ^ (least >> 63 & _NOT_SIGN)), reinterpret(most ^ (most >> 63 & _NOT_SIGN))
    if not 1e-150 < high - low < 1e150:
        values[:] = 0
        return 0.0
    total, present, scale = 0.0, 0.0, 1 / (high - low)
    for i in range(len(values)):
        value = low if values[i] < low else values[i]
        values[i] = (high if value > high else value) - low
    for i in range(len(weights)):
        total += weights[i] * values[i] if values[i] == values[i] else 0.0
        present += weights[i] if values[i] == values[i] else 0.0
    mean = total / present if present > 0 else 0.0
    for i in range(len(values)):
        values[i] = (values[i] - mean) * scale if values[i] == values[i] else 0.0
    ranges[0], ranges[1], ranges[2] = low + mean, low, high
    return high - low


@inline
def _factorise(system: np.ndarray, size: int) -> None:
    """Replace a lower triangle by its Cholesky factor."""
    for i in range(size):
        for j in range(i + 1):
            rest = system[i, j]
            for earlier in range(j):
                rest -= system[i, earlier] * system[j, earlier]
            system[i, j] = rest / system[j, j] if j < i else math.sqrt(rest) if rest > 0 else math.inf


@inline
def _solve(factor: np.ndarray, size: int, right: np.ndarray) -> None:
    for i in range(size):
        for j in range(i):
            right[i] -= factor[i, j] * right[j]
        right[i] /= factor[i, i]
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            right[i] -= factor[j, i] * right[j]
        right[i] /= factor[i, i]


@inline
def _fit_leaf(inputs: TreeInputs, problems: LeafProblems, leaf: int, task: int) -> None:
    rows = problems.rows[problems.edges[2 * leaf] : problems.edges[2 * leaf + 2]]
    n, n_drawn = len(rows), problems.edges[2 * leaf + 1] - problems.edges[2 * leaf]
    scratch, system, ranges = problems.scratch[task], problems.systems[task], problems.ranges
    weights, work, lines = scratch[:n_drawn], scratch[n : 2 * n], scratch[2 * n :]
    slopes, units, total, size = system[len(system) - 2], system[len(system) - 1], 0.0, 0
    for i in range(n_drawn):
        weights[i] = inputs.weights[rows[i]] * sample_count(inputs, rows[i])
        total += weights[i]
    for feature in problems.features[leaf]:  # Those that are constant in the leaf are left out.
        if feature < 0:
            break
        source, line = problems.table[problems.lines[feature]], lines[size * n : size * n + n]
        for i in range(n):
            line[i] = source[rows[i]]
        units[size] = _standardise(line, weights, slopes)
        if units[size] > 0 and total > 0:
            for kind in range(3):
                ranges[kind, leaf, size] = slopes[kind]
            for i in range(n_drawn):
                work[i] = weights[i] * line[i]
            for other in range(size + 1):
                system[size, other] = weighted_sum(work[:n_drawn], lines[other * n :])
            system[size, size] *= 1 + max(problems.ridge / total, _LEAST_RIDGE)
            problems.features[leaf, size], size = feature, size + 1
    problems.features[leaf, size:] = -1
    _factorise(system, size)
    for output in range(len(problems.out)):
        value, targets, reach = problems.values[leaf, output], inputs.targets[output], 0.0
        for i in range(n_drawn):
            work[i] = targets[rows[i]] * sample_count(inputs, rows[i]) - value * weights[i]
        for term in range(size):
            slopes[term] = weighted_sum(work[:n_drawn], lines[term * n :])
        _solve(system, size, slopes)
        for term in range(size):
            centre = ranges[0, leaf, term]
            furthest = max(centre - ranges[1, leaf, term], ranges[2, leaf, term] - centre)
            reach += abs(slopes[term]) * (furthest / units[term])
        room = max(problems.max_step - abs(value), 0.0)
        work[:] = value
        for term in range(size):
            slope, line = slopes[term] * (room / reach if reach > room else 1.0), lines[term * n :]
            if abs(slope / units[term]) < math.inf:
                problems.coefficients[leaf, term, output] = slope / units[term]
                for i in range(n):
                    work[i] += slope * line[i]
        out = problems.out[output]
        for i in range(n):
            out[rows[i]] = work[i]


@shared
def _fit_leaves(job: tuple[TreeInputs, LeafProblems], task: int) -> None:
    inputs, problems = job
    for leaf in range(len(problems.parts)):
        if problems.parts[leaf] == task:
            _fit_leaf(inputs, problems, leaf, task)


@kernel
def fit_leaves(inputs: TreeInputs, problems: LeafProblems, loads: np.ndarray, job_state: np.ndarray) -> None:
    """One thread fits each leaf whole, so its sums have the same order on any number of threads."""
    parts, edges = problems.parts, problems.edges
    parts[:] = -1
    for least in (len(problems.rows) // 4, len(problems.rows) // 16, 0):  # Large ones first, for even loads.
        for leaf in range(len(parts)):
            if parts[leaf] < 0 and edges[2 * leaf + 2] - edges[2 * leaf] >= least:
                task = 0
                for other in range(len(loads)):
                    task = other if loads[other] < loads[task] else task
                parts[leaf] = task
                loads[task] += edges[2 * leaf + 2] - edges[2 * leaf] + 32
    _fit_leaves((inputs, problems), job_state, len(loads))
