"""The best single cut for a weighted classification: exact, though it starts from a histogram.

The histogram gives the merit of each cut between bins, and a bound for the cuts inside each bin. Only a bin
whose bound reaches the best merit is *opened*, and its rows tried one by one in `sorted_bins`' order.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inline, inner, kernel
from ensemble_kit.jit.instructions import assume, opaque
from ensemble_kit.trees.level_search import level_buffers, rank_levels
from ensemble_kit.trees.stump.sorted_bins import CUT

N_CODES = 33  # Of a set column: missing, 31 categories, and the pool of rare ones.
_MAX_PAIRED = 8

#: A cut: after bin `code` or, if `entry` is not -1, after that entry inside it. In a set, `code` has the
#: bits of the pooled codes that go right.
FOUND = np.dtype([("code", "i8"), ("entry", "i8"), ("missing_left", "i8")])


class Search(NamedTuple):
    columns: Any  #: COLUMN records
    first_cells: Any  #: (n_columns,) where each column's bins start in the histogram, or -1 if it is constant
    is_mixed: Any  #: (n_cells,) whether a bin has several values
    pools: Any  #: (n_sets, N_CODES - 1) the code that each code counts as
    set_rows: Any  #: (n_columns,) a set column's row in `pools`
    spans: Any  #: see `SortedBins`
    entries: Any
    labels: Any
    use_gini: bool


class Weights(NamedTuple):
    """One stump's integer weights, and what has been worked out from them."""

    rows: Any  #: (n,)
    classes: Any  #: (k,)
    histogram: Any  #: (k, n_cells + 1)
    bounds: Any  #: (n_cells,)
    sums: Any  #: (3 + N_CODES, k) the first row gets the left of the cut that is found; then scratch space
    paired: Any  #: (_MAX_PAIRED,)
    found: Any  #: (1,) FOUND


def weights_of(rows: np.ndarray, histogram: np.ndarray) -> Weights:
    sums, paired = np.zeros((3 + N_CODES, len(histogram)), np.int64), np.empty(_MAX_PAIRED, np.int64)
    bounds, found = np.zeros(histogram.shape[1] - 1), np.zeros(1, FOUND)
    return Weights(rows, histogram[:, -1].copy(), histogram, bounds, sums, paired, found)


@inline
def _merit(use_gini: bool, classes: Any, left: Any) -> float:
    """For `left` against the rest: the weight classified rightly, or Gini's like."""
    top = other_top = size = other_size = 0
    squares = other_squares = 0.0
    for label in range(len(classes)):
        here, there = opaque(left[label]), classes[label] - left[label]
        if use_gini:
            size, other_size = size + here, other_size + there
            squares, other_squares = squares + float(here) ** 2, other_squares + float(there) ** 2
        else:
            top, other_top = max(top, here), max(other_top, there)
    return squares / max(size, 1) + other_squares / max(other_size, 1) if use_gini else float(top + other_top)


@inline
def _bound(use_gini: bool, classes: Any, left: Any, inside: Any) -> float:
    """No cut that adds a part of `inside` to `left` has more merit than this, and than no cut at all."""
    if not use_gini:  # At best, one class's rows all go left and another's all go right.
        best = most_left = most_right = 0
        for label in range(len(classes)):
            here, there = opaque(left[label] + inside[label]), classes[label] - left[label]
            best = max(best, here + most_right, there + most_left)
            most_left, most_right = max(most_left, here), max(most_right, there)
        return float(best)
    whole = before = size = 0
    for label in range(len(classes)):
        whole, before, size = whole + opaque(classes[label]), before + left[label], size + inside[label]
    plain = squares = 0.0
    for label in range(len(classes)):  # The gain grows with each class's excess over its share of the left.
        share = opaque(classes[label]) * (1 / whole)
        excess = left[label] - share * before
        plain += share * classes[label]
        squares += max(excess + (1 - share) * inside[label], share * (size - inside[label]) - excess) ** 2
    least = min(float(before) * (whole - before), float(before + size) * (whole - before - size))
    return plain + squares * whole / least if least > 0 else np.inf


@inline
def _try(search: Any, weights: Any, code: int, entry: int, missing_left: int, floor: float) -> float:
    """The merit of the cut whose left is `sums[1]`. It is found if it is the lowest to reach `floor`."""
    merit, found = _merit(search.use_gini, weights.classes, weights.sums[1]), weights.found[0]
    if merit >= floor and (
        code < found.code or (code == found.code and unsigned(entry) < unsigned(found.entry))
    ):
        found.code, found.entry, found.missing_left = code, entry, missing_left
        for label in range(len(weights.classes)):
            weights.sums[0, label] = opaque(weights.sums[1, label])
    return merit


@inline
def _open(search: Any, weights: Any, cell: int, code: int, missing_left: int, floor: float) -> float:
    """Try the cuts inside a bin, whose sums are `sums[2]`, as its rows move from there to `sums[1]`."""
    left, inside, labels, best = weights.sums[1], weights.sums[2], search.labels, 0.0
    start, stop = search.spans[cell, 0], search.spans[cell, 1]
    for entry in range(start, stop - 1):
        row = search.entries[unsigned(entry)] % CUT
        if row < len(labels):
            left[unsigned(labels[row])] += weights.rows[row]
            inside[unsigned(labels[row])] -= weights.rows[row]
        else:  # All the zeros: what is left of the bin, less the later entries.
            for label in range(len(left)):
                left[label], inside[label] = left[label] + opaque(inside[label]), 0
            for later in search.entries[entry + 1 : stop]:
                left[labels[later % CUT]] -= weights.rows[later % CUT]
                inside[labels[later % CUT]] += weights.rows[later % CUT]
        if search.entries[unsigned(entry)] >= CUT:
            best = max(best, _try(search, weights, code, entry, missing_left, floor))
    return best


@inline
def _scan(search: Any, weights: Any, position: int, bar: float, floor: float) -> float:
    """The best merit of a numeric column, opening the bins whose bound reaches `bar`. If that is infinite, it
    opens none, and writes the bounds instead."""
    first, left, inside, best = search.first_cells[position], weights.sums[1], weights.sums[2], 0.0
    has_missing = False
    for label in range(len(left)):
        has_missing |= weights.histogram[label, first] > 0
    weights.found[0].code = 256
    for missing_left in range(1 + has_missing):
        for label in range(len(left)):
            left[label] = opaque(weights.histogram[label, first] * missing_left)
        for code in range(1, search.columns[position].n_bins + 1):
            cell = unsigned(first + code)
            for label in range(len(left)):
                inside[label] = opaque(weights.histogram[label, cell])
            if search.is_mixed[cell]:
                if bar == np.inf:
                    bound = _bound(search.use_gini, weights.classes, left, inside)
                    weights.bounds[cell] = max(weights.bounds[cell], bound)
                elif weights.bounds[cell] >= bar:
                    best = max(best, _open(search, weights, first + code, code, missing_left, floor))
            for label in range(len(left)):
                left[label] += opaque(inside[label])
            best = max(best, _try(search, weights, code, -1, missing_left, floor))
    return best


@inner
def _best_set(search: Any, weights: Any, position: int) -> float:
    """The best merit of a set column, which is always found.

    For each pair of classes, every category goes to the one that it has more of.
    """
    classes, left, by_code, best = weights.classes, weights.sums[1], weights.sums[3:], -1.0
    by_code[:] = 0
    for code in range(search.columns[position].n_bins + 1):
        for label in range(len(classes)):
            pooled = search.pools[search.set_rows[position], code]
            by_code[pooled, label] += opaque(weights.histogram[label, search.first_cells[position] + code])
    paired = weights.paired[: _heaviest(classes, weights.paired)]
    for first in paired:
        for second in paired:
            if first < second:
                scale, bits = classes[first] / max(classes[second], 1) if search.use_gini else 1.0, 0
                for label in range(len(classes)):
                    left[label] = opaque(classes[label])
                for code in range(N_CODES):
                    if by_code[code, second] * scale > by_code[code, first]:
                        bits |= 1 << code
                        for label in range(len(classes)):
                            left[label] -= opaque(by_code[code, label])
                merit = _merit(search.use_gini, classes, left)
                if merit > best:
                    best, weights.found[0].code = merit, bits
                    for label in range(len(classes)):
                        weights.sums[0, label] = opaque(left[label])
    return best


@inline
def _heaviest(classes: Any, out: Any) -> int:
    n_found = 0
    for label in range(len(classes)):
        n_heavier = 0
        for other in range(len(classes) if len(classes) > _MAX_PAIRED else 0):
            n_heavier += classes[other] > classes[label] or (
                classes[other] == classes[label] and other < label
            )
        if n_heavier < _MAX_PAIRED:
            out[n_found] = label
            n_found += 1
    return n_found


@kernel
def score_columns(search: Any, weights: Any, columns: Any, bar: float, floor: float, merits: Any) -> None:
    """The best merit of each column listed, and the last one's lowest cut that reaches `floor`.

    Column -1 stands for no cut at all.
    """
    for i, position in enumerate(columns):
        if position < 0 or search.first_cells[position] < 0:
            merits[i] = _merit(search.use_gini, weights.classes, weights.classes)
        elif search.columns[position].is_set:
            merits[i] = _best_set(search, weights, position)
        elif (
            len(weights.classes) == 2 and not search.use_gini
        ):  # Two calls, so that each is compiled for its case.
            assume(weights.sums.shape[1] == 2)
            merits[i] = _scan(search, weights, position, bar, floor)
        else:
            merits[i] = _scan(search, weights, position, bar, floor)


def best_pooled_set(histogram: np.ndarray, use_gini: bool) -> tuple[float, np.ndarray, np.ndarray] | None:
    """For a pooled column's bins (k, n_bins + 1): the discounted gain in merit of its best set, which codes
    go right, and the weight of each class on the left. None if its levels show no signal."""
    sums = np.empty((histogram.shape[1], 1 + len(histogram)), dtype=np.int64)
    sums[:, 0], sums[:, 1:] = histogram.sum(axis=0), histogram.T
    buffers, rank_of = level_buffers(len(sums) // 2, sums.shape[1]), np.zeros(len(sums) // 2, dtype=np.int64)
    total = sums.sum(axis=0)
    if not (reliability := rank_levels(total, sums, buffers, rank_of)):
        return None
    ranked, classes = buffers.ranked[:, 1:], total[1:]
    with_missing = ranked.cumsum(axis=0)
    lefts = np.concatenate([with_missing - ranked[0], with_missing])
    merits = np.empty(len(lefts))
    _score_cuts(use_gini, classes, lefts, merits)
    best = int(np.argmax(merits >= merits.max() * (1 - 1e-12)))
    missing_left, last_left = divmod(best, len(ranked))
    missing_right = not missing_left if ranked[0].any() else 2 * lefts[best].sum() < classes.sum()
    in_set = np.where(rank_of == 0, missing_right, rank_of > last_left)
    # Squared, as a stump's whole vote, and not a small step, rests on the set.
    return (merits[best] - merits[0]) * reliability**2, in_set, lefts[best]


@kernel
def _score_cuts(use_gini: bool, classes: Any, lefts: Any, merits: Any) -> None:
    for i in range(len(lefts)):
        merits[i] = _merit(use_gini, classes, lefts[i])


@kernel
def choose_by_side(is_right: Any, shares: Any, by_class: Any) -> None:
    for label in range(len(by_class)):
        left, right, out = shares[0, label], shares[1, label], by_class[label]
        for row in range(len(is_right)):
            out[row] = right if is_right[row] else left
