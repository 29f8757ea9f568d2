"""Minimal cost-complexity pruning (Breiman et al., 1984): keep the splits that gain more than they cost."""

import heapq

import numpy as np

from ensemble_kit.data.encoding import Encoding
from ensemble_kit.jit.compiling import kernel
from ensemble_kit.trees.records import GrowerState

_GAIN_PRECISION = 1e-6  # Gains are float32. A branch that only breaks even is pruned.


def prune(
    state: GrowerState,
    encoding: Encoding,
    splits: np.ndarray,
    sets: np.ndarray,
    leaves: np.ndarray,
    cost: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A grower's splits, sets and leaves, less each branch whose splits gain no more than `cost` on average.

    `cost` is in the unit of `splits["gain"]`, for each unit of the tree's weight. A pruned branch becomes one
    leaf in `state`, with all of its rows and the weighted mean of its values.
    """
    parents = splits["node"].astype(np.intp)
    leaf_of = np.full(2 * len(splits) + 1, -1)
    leaf_of[np.setdiff1d(np.arange(len(leaf_of)), parents)] = leaves
    cost *= state.leaf_weights[leaves].sum(dtype=float) * (1 + _GAIN_PRECISION)
    is_kept = np.empty(len(splits), dtype=bool)
    _choose_splits(parents, splits["gain"].astype(float) - cost, np.zeros(len(leaf_of)), is_kept)
    pure = leaves[state.pure_channels[leaves] > 0]
    state.leaf_values[pure] = state.pure_channels[pure, None] - 1 == np.arange(state.leaf_values.shape[1])
    state.pure_channels[pure] = 0
    _merge_leaves(state, parents, is_kept, leaf_of)

    is_node_kept = np.append(True, is_kept.repeat(2))
    kept = splits[is_kept]
    kept["node"] = (is_node_kept.cumsum() - 1)[kept["node"]]
    kept_sets = sets[is_kept.repeat(encoding.n_words[splits["column"]])]
    return kept, kept_sets, leaf_of[is_node_kept & (leaf_of >= 0)]


@kernel
def _choose_splits(parents: np.ndarray, profits: np.ndarray, best: np.ndarray, is_kept: np.ndarray) -> None:
    """`best`, all 0 at first, becomes the most that each node's branch can gain above its cost."""
    for split in range(len(parents) - 1, -1, -1):
        best[parents[split]] = max(profits[split] + best[2 * split + 1] + best[2 * split + 2], 0.0)
    for split in range(len(parents)):
        node = parents[split]
        is_kept[split] = best[node] > 0 and (node == 0 or is_kept[(node - 1) // 2])


@kernel
def _merge_leaves(state: GrowerState, parents: np.ndarray, is_kept: np.ndarray, leaf_of: np.ndarray) -> None:
    """From the bottom up, a pruned split's left leaf takes in its right one, whose rows follow its own."""
    values, weights, spans = state.leaf_values, state.leaf_weights, state.leaf_spans
    for split in range(len(parents) - 1, -1, -1):
        if not is_kept[split]:
            left, right = leaf_of[2 * split + 1], leaf_of[2 * split + 2]
            weight = np.float64(weights[left]) + weights[right]
            share = weights[right] / weight if weight > 0 else 0.5
            for output in range(values.shape[1]):
                values[left, output] += share * (values[right, output] - values[left, output])
            for span in range(spans.shape[1]):
                spans[left, span, 1] = spans[right, span, 1]
            weights[left], leaf_of[parents[split]] = weight, left


def weakest_links(splits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The costs at which one branch after another is pruned, ascending; and the gain that each takes away."""
    # For each node, a heap of the branches below it as (-cost, gain, number of splits).
    below: dict[int, list[tuple[float, float, int]]] = {}
    for split, (node, gain) in reversed(list(enumerate(splits[["node", "gain"]].tolist()))):
        fewer, branches = sorted((below.pop(2 * split + side, []) for side in (1, 2)), key=len)
        for branch in fewer:
            heapq.heappush(branches, branch)
        n_splits = 1
        while (
            branches and -branches[0][0] >= gain / n_splits
        ):  # It would outlast this split, so both go at once.
            _, its_gain, its_splits = heapq.heappop(branches)
            gain, n_splits = gain + its_gain, n_splits + its_splits
        heapq.heappush(branches, (-gain / n_splits, gain, n_splits))
        below[node] = branches
    found = np.array(sorted(below.get(0, []), reverse=True)).reshape(-1, 3)
    return -found[:, 0], found[:, 1]
