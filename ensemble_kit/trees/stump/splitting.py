"""The best single cut for a weighted classification: exact, though it starts from a histogram.

The histogram gives the score of each cut between bins, and an upper bound for the cuts inside each bin. Only
in a bin whose bound reaches the best score are the rows sorted and tried one by one.
"""

from typing import NamedTuple, Protocol

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inline, inner, kernel
from ensemble_kit.jit.instructions import assume, opaque
from ensemble_kit.jit.memory import record_dtype
from ensemble_kit.trees.high_cardinality import category_buffers, rank_categories
from ensemble_kit.trees.stump.sorted_bins import CAN_CUT

N_CODES = 33  # Of a categorical column: missing, 31 categories, and one for all the rare ones.
_MAX_PAIRED = 8


class StumpSplit(Protocol):
    code: int  #: the bin that the cut follows or is inside; if categorical, the bitset that goes right
    entry: int  #: the entry of `SortedBins` that the cut follows, or -1 if it follows the whole bin
    missing_left: int


STUMP_SPLIT = record_dtype(StumpSplit)


class StumpDataset(NamedTuple):
    columns: np.ndarray  #: COLUMN records
    first_bins: (
        np.ndarray
    )  #: (n_columns,) where each column's bins start in the histogram, or -1 if it is constant
    is_mixed: np.ndarray  #: (n_total_bins,) whether a bin has several values
    merged_codes: np.ndarray  #: (n_categorical, N_CODES - 1) each code, after the rare ones are merged
    set_rows: np.ndarray  #: (n_columns,) a categorical column's row in `merged_codes`
    spans: np.ndarray  #: see `SortedBins`
    entries: np.ndarray
    labels: np.ndarray
    use_gini: bool


class StumpBuffers(NamedTuple):
    """One stump's quantized weights, and what has been computed from them."""

    rows: np.ndarray  #: (n,)
    classes: np.ndarray  #: (k,)
    histogram: np.ndarray  #: (k, n_total_bins + 1)
    bounds: np.ndarray  #: (n_total_bins,)
    sums: np.ndarray  #: (3 + N_CODES, k) the left sums of the recorded cut; then scratch space
    paired: np.ndarray  #: (_MAX_PAIRED,)
    found: np.ndarray  #: (1,) STUMP_SPLIT


def make_buffers(rows: np.ndarray, histogram: np.ndarray) -> StumpBuffers:
    sums, paired = np.zeros((3 + N_CODES, len(histogram)), np.int64), np.empty(_MAX_PAIRED, np.int64)
    bounds, found = np.zeros(histogram.shape[1] - 1), np.zeros(1, STUMP_SPLIT)
    return StumpBuffers(rows, histogram[:, -1].copy(), histogram, bounds, sums, paired, found)


@inline
def _score(use_gini: bool, classes: np.ndarray, left: np.ndarray) -> float:
    """The score of `left` against the rest: the weight classified correctly or, for Gini, the total weight
    less the weighted impurity.
    """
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
def _bound(use_gini: bool, classes: np.ndarray, left: np.ndarray, inside: np.ndarray) -> float:
    """No cut that adds a part of `inside` to `left` scores more than both this and the unsplit node."""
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
def _try_cut(
    dataset: StumpDataset, buffers: StumpBuffers, code: int, entry: int, missing_left: int, min_score: float
) -> float:
    """The score of the cut whose left is `sums[1]`. The lowest cut that reaches `min_score` is recorded."""
    score, found = _score(dataset.use_gini, buffers.classes, buffers.sums[1]), buffers.found[0]
    if score >= min_score and (
        code < found.code or (code == found.code and unsigned(entry) < unsigned(found.entry))
    ):
        found.code, found.entry, found.missing_left = code, entry, missing_left
        for label in range(len(buffers.classes)):
            buffers.sums[0, label] = opaque(buffers.sums[1, label])
    return score


@inline
def _search_bin(
    dataset: StumpDataset,
    buffers: StumpBuffers,
    bin_index: int,
    code: int,
    missing_left: int,
    min_score: float,
) -> float:
    """Try the cuts inside a bin, whose sums are `sums[2]`, as its rows move from there to `sums[1]`."""
    left, inside, labels, best = buffers.sums[1], buffers.sums[2], dataset.labels, 0.0
    start, stop = dataset.spans[bin_index, 0], dataset.spans[bin_index, 1]
    for entry in range(start, stop - 1):
        row = dataset.entries[unsigned(entry)] % CAN_CUT
        if row < len(labels):
            left[unsigned(labels[row])] += buffers.rows[row]
            inside[unsigned(labels[row])] -= buffers.rows[row]
        else:  # All the zeros: what is left of the bin, less the later entries.
            for label in range(len(left)):
                left[label], inside[label] = left[label] + opaque(inside[label]), 0
            for later in dataset.entries[entry + 1 : stop]:
                left[labels[later % CAN_CUT]] -= buffers.rows[later % CAN_CUT]
                inside[labels[later % CAN_CUT]] += buffers.rows[later % CAN_CUT]
        if dataset.entries[unsigned(entry)] >= CAN_CUT:
            best = max(best, _try_cut(dataset, buffers, code, entry, missing_left, min_score))
    return best


@inline
def _scan_column(
    dataset: StumpDataset, buffers: StumpBuffers, position: int, min_bound: float, min_score: float
) -> float:
    """The best score of a numeric column, searching inside the bins whose bound reaches `min_bound`. If that
    is infinite, it searches none, and writes the bounds instead.
    """
    first, left, inside, best = dataset.first_bins[position], buffers.sums[1], buffers.sums[2], 0.0
    has_missing = False
    for label in range(len(left)):
        has_missing |= buffers.histogram[label, first] > 0
    buffers.found[0].code = 256
    for missing_left in range(1 + has_missing):
        for label in range(len(left)):
            left[label] = opaque(buffers.histogram[label, first] * missing_left)
        for code in range(1, dataset.columns[position].n_bins + 1):
            bin_index = unsigned(first + code)
            for label in range(len(left)):
                inside[label] = opaque(buffers.histogram[label, bin_index])
            if dataset.is_mixed[bin_index]:
                if min_bound == np.inf:
                    bound = _bound(dataset.use_gini, buffers.classes, left, inside)
                    buffers.bounds[bin_index] = max(buffers.bounds[bin_index], bound)
                elif buffers.bounds[bin_index] >= min_bound:
                    best = max(
                        best, _search_bin(dataset, buffers, first + code, code, missing_left, min_score)
                    )
            for label in range(len(left)):
                left[label] += opaque(inside[label])
            best = max(best, _try_cut(dataset, buffers, code, -1, missing_left, min_score))
    return best


@inner
def _best_set(dataset: StumpDataset, buffers: StumpBuffers, position: int) -> float:
    """The best score of a categorical column, whose split is always recorded.

    For each pair of classes, every category goes to the side of the class that it has more of.
    """
    classes, left, by_code, best = buffers.classes, buffers.sums[1], buffers.sums[3:], -1.0
    by_code[:] = 0
    for code in range(dataset.columns[position].n_bins + 1):
        for label in range(len(classes)):
            merged = dataset.merged_codes[dataset.set_rows[position], code]
            by_code[merged, label] += opaque(buffers.histogram[label, dataset.first_bins[position] + code])
    paired = buffers.paired[: _heaviest(classes, buffers.paired)]
    for first in paired:
        for second in paired:
            if first < second:
                scale, bits = classes[first] / max(classes[second], 1) if dataset.use_gini else 1.0, 0
                for label in range(len(classes)):
                    left[label] = opaque(classes[label])
                for code in range(N_CODES):
                    if by_code[code, second] * scale > by_code[code, first]:
                        bits |= 1 << code
                        for label in range(len(classes)):
                            left[label] -= opaque(by_code[code, label])
                score = _score(dataset.use_gini, classes, left)
                if score > best:
                    best, buffers.found[0].code = score, bits
                    for label in range(len(classes)):
                        buffers.sums[0, label] = opaque(left[label])
    return best


@inline
def _heaviest(classes: np.ndarray, out: np.ndarray) -> int:
    """List the classes with the most weight, up to `_MAX_PAIRED`, and count them."""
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
def score_columns(
    dataset: StumpDataset,
    buffers: StumpBuffers,
    columns: np.ndarray,
    min_bound: float,
    min_score: float,
    scores: np.ndarray,
) -> None:
    """Write the best score of each listed column, and record the last one's lowest cut that reaches
    `min_score`.

    Column -1 stands for no cut at all.
    """
    for i, position in enumerate(columns):
        if position < 0 or dataset.first_bins[position] < 0:
            scores[i] = _score(dataset.use_gini, buffers.classes, buffers.classes)
        elif dataset.columns[position].is_set:
            scores[i] = _best_set(dataset, buffers, position)
        elif (
            len(buffers.classes) == 2 and not dataset.use_gini
        ):  # Two calls, so that each is compiled for its case.
            assume(buffers.sums.shape[1] == 2)
            scores[i] = _scan_column(dataset, buffers, position, min_bound, min_score)
        else:
            scores[i] = _scan_column(dataset, buffers, position, min_bound, min_score)


def best_high_cardinality_split(
    histogram: np.ndarray, use_gini: bool
) -> tuple[float, np.ndarray, np.ndarray] | None:
    """For such a column's histogram (k, n_bins + 1): the discounted gain in score of its best set, which
    codes go right, and the weight of each class on the left. None if its categories show no signal.
    """
    sums = np.empty((histogram.shape[1], 1 + len(histogram)), dtype=np.int64)
    sums[:, 0], sums[:, 1:] = histogram.sum(axis=0), histogram.T
    buffers, rank_of = (
        category_buffers(len(sums) // 2, sums.shape[1]),
        np.zeros(len(sums) // 2, dtype=np.int64),
    )
    total = sums.sum(axis=0)
    if not (reliability := rank_categories(total, sums, buffers, rank_of)):
        return None
    ranked, classes = buffers.ranked[:, 1:], total[1:]
    with_missing = ranked.cumsum(axis=0)
    lefts = np.concatenate([with_missing - ranked[0], with_missing])
    scores = np.empty(len(lefts))
    _score_cuts(use_gini, classes, lefts, scores)
    best = int(np.argmax(scores >= scores.max() * (1 - 1e-12)))
    missing_left, last_left = divmod(best, len(ranked))
    missing_right = not missing_left if ranked[0].any() else 2 * lefts[best].sum() < classes.sum()
    in_set = np.where(rank_of == 0, missing_right, rank_of > last_left)
    # The discount is squared, because a stump's whole vote depends on the set, and not just a small step.
    return (scores[best] - scores[0]) * reliability**2, in_set, lefts[best]


@kernel
def _score_cuts(use_gini: bool, classes: np.ndarray, lefts: np.ndarray, scores: np.ndarray) -> None:
    for i in range(len(lefts)):
        scores[i] = _score(use_gini, classes, lefts[i])


@kernel
def write_outputs(is_right: np.ndarray, shares: np.ndarray, by_class: np.ndarray) -> None:
    for label in range(len(by_class)):
        left, right, out = shares[0, label], shares[1, label], by_class[label]
        for row in range(len(is_right)):
            out[row] = right if is_right[row] else left
