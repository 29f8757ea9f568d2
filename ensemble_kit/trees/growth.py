"""The order in which nodes are split, and what each child inherits. Both searches share it."""

from typing import Any

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.binning import POOLED
from ensemble_kit.jit.compiling import inline, inner
from ensemble_kit.jit.instructions import opaque
from ensemble_kit.trees.cells import change_units, unit_for
from ensemble_kit.trees.records import FORBIDDEN, USABLE
from ensemble_kit.trees.split import key_of, leaf_value


@inline
def scramble(number: int) -> int:
    """63 well-mixed bits from any integer (the SplitMix64 finaliser)."""
    bits = unsigned(number) * unsigned(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> unsigned(30))) * unsigned(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> unsigned(27))) * unsigned(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> unsigned(31))) >> unsigned(1))  # type: ignore[return-value]


@inline
def _below(limit: int, bits: int) -> int:
    return ((bits & 0x7FFFFFFF) * limit) >> 31


@inline
def _shuffle_features(growth: Any) -> None:
    """Put the tree's features in a random order, and find the first prime from their number up."""
    progress, features = growth.progress[0], growth.features
    for last in range(progress.n_features - 1, 0, -1):
        other = _below(last + 1, scramble(~progress.seed - (last << 32)))
        features[last], features[other] = features[other], features[last]
    prime, divisor = max(progress.n_features, 2), 2
    while divisor * divisor <= prime:
        prime, divisor = (prime, divisor + 1) if prime % divisor else (prime + 1, 2)
    progress.prime = prime


@inline
def start_drawing(growth: Any, slot: int) -> None:
    """A node goes round the tree's shuffled features from a random place, in strides of a random length. As
    the round is of prime length, each comes up once. Any order is as likely as another, for far less than a
    shuffle of the node's own would cost."""
    progress, seed = growth.progress[0], growth.nodes[slot].seed
    progress.place, progress.stride = _below(progress.prime, seed), 1 + _below(progress.prime - 1, seed >> 31)


@inline
def next_feature(growth: Any) -> int:
    progress = growth.progress[0]
    while True:
        place = progress.place + progress.stride
        progress.place = place - (progress.prime & -opaque(place >= progress.prime))
        if progress.place < progress.n_features:
            return growth.features[unsigned(progress.place)]


@inner
def plant(growth: Any, weight: float, target: float) -> None:
    """Put the root in slot 0, given the magnitudes of its rows."""
    rules, progress, root = growth.rules[0], growth.progress[0], growth.nodes[0]
    root.id = root.depth = progress.n_splits = progress.n_leaves = progress.n_open = progress.n_words = 0
    root.weight_unit = root.target_unit = 1.0
    root.seed = scramble(progress.seed) >> 1
    root.l1, root.l2, root.min_gain = rules.l1, rules.l2, rules.min_gain
    root.min_weight = rules.min_weight_fraction * weight * (1 - 1e-9)
    root.lower, root.upper = -rules.max_step, rules.max_step
    change_units(root, unit_for(weight), unit_for(target))
    progress.weight_unit, progress.target_unit = root.weight_unit, root.target_unit
    progress.n_free = len(growth.nodes) - 1
    for position in range(progress.n_free):
        growth.free[position] = progress.n_free - position
    growth.status[0, :] = USABLE
    growth.groups[0, :] = True
    _shuffle_features(growth)


@inline
def can_split(growth: Any, slot: int) -> bool:
    rules = growth.rules[0]
    return (
        growth.nodes[slot].depth < rules.max_depth
        and growth.totals[slot, 0] & rules.count_mask >= rules.min_split
        and growth.progress[0].n_splits + 1 < rules.max_leaves
    )


@inline
def _root_gain(progress: Any, node: Any, gain: float) -> float:
    """A gain in the root's units, shrunk to suit a float32."""
    by_target = progress.target_unit / node.target_unit
    return gain * by_target * by_target * (node.weight_unit / progress.weight_unit) * 2.0**-60


@inline
def _precedes(nodes: Any, slot: int, other: int) -> bool:
    first, second = nodes[slot], nodes[other]
    return first.priority > second.priority or (first.priority == second.priority and first.id < second.id)


@inline
def push(growth: Any, slot: int) -> None:
    """Queue a node that has a split: by its gain, or else on a stack.

    If the smaller child is pushed last, no more than log2(n) nodes are ever open, however deep the tree.
    """
    progress, node = growth.progress[0], growth.nodes[slot]
    growth.heap[progress.n_open] = slot
    progress.n_open += 1
    if growth.rules[0].best_first:
        node.priority = key_of(_root_gain(progress, node, growth.choices[slot].gain))
        _rise(growth, progress.n_open - 1)


@inline
def _rise(growth: Any, place: int) -> None:
    heap = growth.heap
    while place and _precedes(growth.nodes, heap[place], heap[(place - 1) // 2]):
        above = (place - 1) // 2
        heap[place], heap[above], place = heap[above], heap[place], above


@inline
def pop_hopeless(growth: Any) -> int:
    """The last open node, if the tree will be full before its turn; or else -1."""
    progress, heap = growth.progress[0], growth.heap
    if progress.n_open + progress.n_splits < growth.rules[0].max_leaves or not growth.rules[0].best_first:
        return -1
    last = progress.n_open // 2
    for place in range(last + 1, progress.n_open):
        last = place if _precedes(growth.nodes, heap[last], heap[place]) else last
    progress.n_open -= 1
    slot, heap[last] = heap[last], heap[progress.n_open]
    _rise(growth, last)
    return slot


@inline
def pop(growth: Any) -> int:
    progress, heap = growth.progress[0], growth.heap
    progress.n_open -= 1
    first, last, place = heap[0], heap[progress.n_open], 0
    if not growth.rules[0].best_first:
        return last
    while 2 * place + 1 < progress.n_open:
        child = 2 * place + 1
        child += child + 1 < progress.n_open and _precedes(growth.nodes, heap[child + 1], heap[child])
        if not _precedes(growth.nodes, heap[child], last):
            break
        heap[place], place = heap[child], child
    heap[place] = last
    return first


@inline
def add_leaf(growth: Any, slot: int) -> int:
    """Close a node and free its slot. Returns the leaf's number, for the caller to give it a value."""
    progress, node = growth.progress[0], growth.nodes[slot]
    leaf = progress.n_leaves
    growth.leaves[node.id] = leaf
    growth.leaf_weights[leaf] = growth.totals[slot, 0] / node.weight_unit
    for shard in range(growth.spans.shape[1]):
        for end in range(2):
            growth.leaf_spans[leaf, shard, end] = growth.spans[slot, shard, end]
    growth.free[progress.n_free] = slot
    progress.n_leaves, progress.n_free = leaf + 1, progress.n_free + 1
    return leaf


@inline
def list_leaves(growth: Any) -> None:
    n_listed = 0
    for leaf in growth.leaves[: 2 * growth.progress[0].n_splits + 1]:
        growth.leaves[unsigned(n_listed)] = leaf
        n_listed += opaque(leaf >= 0)


@inline
def n_words_of(column: Any) -> int:
    """The length of a pooled column's sets."""
    return column.n_bins // 64 + 1


@inline
def has_room_for_a_set(growth: Any) -> bool:
    return growth.progress[0].n_words + growth.choice_sets.shape[1] <= len(growth.sets)


@inline
def add_split(table: Any, growth: Any, slot: int) -> int:
    """Record a node's choice and make its children. The larger takes its slot; the smaller's is returned.

    The choice and the spans stay in the slot until `share_span` divides the rows.
    """
    rules, progress, choice = growth.rules[0], growth.progress[0], growth.choices[slot]
    split = growth.splits[progress.n_splits]
    growth.leaves[growth.nodes[slot].id] = -1
    split.node, split.column = growth.nodes[slot].id, choice.column
    split.threshold, split.missing_right = choice.threshold, choice.missing_right != 0
    split.gain = _root_gain(progress, growth.nodes[slot], choice.gain)
    column = table.columns[choice.column]
    if column.storage == POOLED:
        for word in growth.choice_sets[slot, : n_words_of(column)]:
            growth.sets[progress.n_words] = word
            progress.n_words += 1
    elif column.is_set:
        growth.sets[progress.n_words] = choice.cut & ~1 | split.missing_right
        progress.n_words += 1
    progress.n_splits, progress.n_free = progress.n_splits + 1, progress.n_free - 1

    small, totals = growth.free[progress.n_free], growth.totals
    left_is_small = 2 * (growth.lefts[slot, 0] & rules.count_mask) <= totals[slot, 0] & rules.count_mask
    left, right = (small, slot) if left_is_small else (slot, small)
    for lane in range(totals.shape[1]):
        on_left = growth.lefts[slot, lane]
        totals[right, lane], totals[left, lane] = totals[slot, lane] - on_left, on_left
    growth.nodes[slot].depth += 1
    growth.nodes[small] = growth.nodes[slot]
    growth.nodes[left].id, growth.nodes[right].id = 2 * progress.n_splits - 1, 2 * progress.n_splits
    seed = growth.nodes[slot].seed
    growth.nodes[left].seed, growth.nodes[right].seed = scramble(seed - 1) >> 1, scramble(seed - 2) >> 1

    direction = table.monotone[choice.column]
    if direction:  # No leaf on the low side may pass any on the high side.
        node = growth.nodes[slot]
        middle = _sum_of_values(node, totals[left], totals[right]) / 2
        low, high = (left, right) if direction > 0 else (right, left)
        growth.nodes[low].upper = growth.nodes[high].lower = middle
    if len(table.interactions):
        feature = table.columns[choice.column].feature
        _narrow_interactions(
            table.interactions, feature, growth.groups[slot], growth.groups[small], growth.status[slot]
        )
    inherited, status = growth.status[slot], growth.status[small]
    for feature in range(len(status)):
        status[feature] = inherited[feature]
    return small


@inline
def _sum_of_values(node: Any, left: Any, right: Any) -> float:
    return leaf_value(node, float(left[1]), float(left[0])) + leaf_value(
        node, float(right[1]), float(right[0])
    )


@inner
def _narrow_interactions(pairs: Any, feature: int, groups: Any, narrowed: Any, status: Any) -> None:
    """Keep the groups that also hold `feature`, in both children, and forbid the features outside them."""
    narrowed[:] = False
    for pair in pairs:
        narrowed[pair[0]] |= groups[pair[0]] and pair[1] == feature
    status[:] = FORBIDDEN
    for pair in pairs:
        groups[pair[0]] = narrowed[pair[0]]
        if narrowed[pair[0]]:
            status[pair[1]] = USABLE


@inline
def share_span(growth: Any, slot: int, small: int, shard: int, n_left: int) -> None:
    """Give each child its part of one shard of the rows of the node that was in `slot`."""
    spans = growth.spans
    start, stop = spans[slot, shard, 0], spans[slot, shard, 1]
    left, right = (small, slot) if growth.nodes[small].id % 2 else (slot, small)
    spans[left, shard, 0], spans[left, shard, 1] = start, start + n_left
    spans[right, shard, 0], spans[right, shard, 1] = start + n_left, stop
