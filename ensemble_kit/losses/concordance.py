"""Harrell's concordance index, in O(n log n)."""

import numpy as np

from ensemble_kit.jit.compiling import inline, kernel


def concordance(times: np.ndarray, is_event: np.ndarray, risks: np.ndarray, weights: np.ndarray) -> float:
    """Of the pairs in which one row is known to have its event first, the share where it has the higher risk.

    Equal risks count half. A row that is censored at the time of an event outlives it.
    """
    order = np.lexsort((is_event, -times))
    distinct, ranks = np.unique(risks, return_inverse=True)
    rows = times[order], is_event[order], ranks[order], weights[order]
    concordant, comparable = _count_pairs(*rows, np.zeros(len(distinct) + 1))
    if not comparable:
        raise ValueError("Concordance needs an event that some other row outlives, and y has none.")
    return concordant / comparable


@kernel
def _count_pairs(
    times: np.ndarray, is_event: np.ndarray, ranks: np.ndarray, weights: np.ndarray, tree: np.ndarray
) -> tuple[float, float]:
    """The latest rows come first. `tree` is a Fenwick tree of the weight of the later rows, by rank."""
    concordant, comparable, later_weight, n_later = 0.0, 0.0, 0.0, 0
    for row in range(len(times)):
        if not is_event[row]:
            continue
        while times[n_later] > times[row] or not is_event[n_later]:
            node = ranks[n_later] + 1
            while node < len(tree):
                tree[node] += weights[n_later]
                node += node & -node
            later_weight, n_later = later_weight + weights[n_later], n_later + 1
        below, up_to = _weight_below(tree, ranks[row]), _weight_below(tree, ranks[row] + 1)
        concordant += weights[row] * (below + up_to) / 2
        comparable += weights[row] * later_weight
    return concordant, comparable


@inline
def _weight_below(tree: np.ndarray, rank: int) -> float:
    total = 0.0
    while rank:
        total += tree[rank]
        rank &= rank - 1
    return total
