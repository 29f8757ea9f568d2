"""What both growers do: sample features, queue the open nodes, and add splits and leaves."""

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.binning import HIGH_CARDINALITY, BinnedColumn
from ensemble_kit.jit.compiling import inline, inner
from ensemble_kit.jit.instructions import opaque
from ensemble_kit.trees.quantization import rescale, scale_for
from ensemble_kit.trees.records import FORBIDDEN, USABLE, BinnedDataset, GrowerState, Node, Progress
from ensemble_kit.trees.splitting import gain_key, leaf_value


@inline
def splitmix64(number: int) -> int:
    """63 well-mixed bits from any integer (the SplitMix64 finaliser)."""
    bits = unsigned(number) * unsigned(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> unsigned(30))) * unsigned(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> unsigned(27))) * unsigned(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> unsigned(31))) >> unsigned(1))  # type: ignore[return-value]


@inline
def _random_below(limit: int, bits: int) -> int:
    """A number in `range(limit)`, from 31 random bits."""
    return ((bits & 0x7FFFFFFF) * limit) >> 31


@inline
def _shuffle_features(state: GrowerState) -> None:
    """Shuffle the tree's features, and find the smallest prime that is at least their number."""
    progress, features = state.progress[0], state.features
    for last in range(progress.n_features - 1, 0, -1):
        other = _random_below(last + 1, splitmix64(~progress.seed - (last << 32)))
        features[last], features[other] = features[other], features[last]
    prime, divisor = max(progress.n_features, 2), 2
    while divisor * divisor <= prime:
        prime, divisor = (prime, divisor + 1) if prime % divisor else (prime + 1, 2)
    progress.prime = prime


@inline
def start_feature_sampling(state: GrowerState, slot: int) -> None:
    """Start a node's random order of the features, which `next_feature` then yields.

    The node steps through the tree's shuffled features from a random start, with a random stride, modulo a
    prime, so each feature comes up once. This costs far less than a shuffle for each node.
    """
    progress, seed = state.progress[0], state.nodes[slot].seed
    progress.place, progress.stride = (
        _random_below(progress.prime, seed),
        1 + _random_below(progress.prime - 1, seed >> 31),
    )


@inline
def next_feature(state: GrowerState) -> int:
    progress = state.progress[0]
    while True:
        place = progress.place + progress.stride
        progress.place = place - (progress.prime & -opaque(place >= progress.prime))
        if progress.place < progress.n_features:
            return state.features[unsigned(progress.place)]


@inner
def init_root(state: GrowerState, weight: float, target: float) -> None:
    """Put the root in slot 0, given the `absolute_sums` of its rows."""
    params, progress, root = state.params[0], state.progress[0], state.nodes[0]
    root.id = root.depth = progress.n_splits = progress.n_leaves = progress.n_open = progress.n_words = 0
    root.weight_scale = root.target_scale = 1.0
    root.seed = splitmix64(progress.seed) >> 1
    root.l1, root.l2 = params.l1, params.l2
    root.min_gain = max(params.min_gain, params.min_gain_per_weight * weight)
    root.min_weight = params.min_weight_fraction * weight * (1 - 1e-9)
    root.lower, root.upper = -params.max_step, params.max_step
    rescale(root, scale_for(weight), scale_for(target))
    progress.weight_scale, progress.target_scale = root.weight_scale, root.target_scale
    progress.n_free = len(state.nodes) - 1
    for position in range(progress.n_free):
        state.free[position] = progress.n_free - position
    state.feature_status[0, :] = USABLE
    state.groups[0, :] = True
    _shuffle_features(state)


@inline
def can_split(state: GrowerState, slot: int) -> bool:
    params = state.params[0]
    return (
        state.nodes[slot].depth < params.max_depth
        and state.totals[slot, 0] & params.count_mask >= params.min_samples_split
        and state.progress[0].n_splits + 1 < params.max_leaves
    )


@inline
def _gain_in_root_scale(progress: Progress, node: Node, gain: float) -> float:
    """A node's gain in the root's scales, times 2**-60 so that it fits a float32."""
    by_target = progress.target_scale / node.target_scale
    return gain * by_target * by_target * (node.weight_scale / progress.weight_scale) * 2.0**-60


@inline
def _precedes(nodes: np.ndarray, slot: int, other: int) -> bool:
    first, second = nodes[slot], nodes[other]
    return first.priority > second.priority or (first.priority == second.priority and first.id < second.id)


@inline
def push(state: GrowerState, slot: int) -> None:
    """Queue a node that has a split: by its gain if growth is best first, or else on a stack.

    If the smaller child is pushed last, the stack never holds more than log2(n) nodes, however deep the tree.
    """
    progress, node = state.progress[0], state.nodes[slot]
    state.heap[progress.n_open] = slot
    progress.n_open += 1
    if state.params[0].best_first:
        node.priority = gain_key(_gain_in_root_scale(progress, node, state.split_infos[slot].gain))
        _sift_up(state, progress.n_open - 1)


@inline
def _sift_up(state: GrowerState, place: int) -> None:
    heap = state.heap
    while place and _precedes(state.nodes, heap[place], heap[(place - 1) // 2]):
        above = (place - 1) // 2
        heap[place], heap[above], place = heap[above], heap[place], above


@inline
def pop_unreachable(state: GrowerState) -> int:
    """Remove and return the open node with the lowest gain, if the tree will reach `max_leaves` before that
    node could be split. Otherwise return -1.
    """
    progress, heap = state.progress[0], state.heap
    if progress.n_open + progress.n_splits < state.params[0].max_leaves or not state.params[0].best_first:
        return -1
    last = progress.n_open // 2
    for place in range(last + 1, progress.n_open):
        last = place if _precedes(state.nodes, heap[last], heap[place]) else last
    progress.n_open -= 1
    slot, heap[last] = heap[last], heap[progress.n_open]
    _sift_up(state, last)
    return slot


@inline
def pop(state: GrowerState) -> int:
    """Remove the next node to split, and return its slot."""
    progress, heap = state.progress[0], state.heap
    progress.n_open -= 1
    first, last, place = heap[0], heap[progress.n_open], 0
    if not state.params[0].best_first:
        return last
    while 2 * place + 1 < progress.n_open:
        child = 2 * place + 1
        child += child + 1 < progress.n_open and _precedes(state.nodes, heap[child + 1], heap[child])
        if not _precedes(state.nodes, heap[child], last):
            break
        heap[place], place = heap[child], child
    heap[place] = last
    return first


@inline
def add_leaf(state: GrowerState, slot: int) -> int:
    """Make a node a leaf, and free its slot. Returns the leaf's number, for the caller to give it a value."""
    progress, node = state.progress[0], state.nodes[slot]
    leaf = progress.n_leaves
    state.leaves[node.id] = leaf
    state.leaf_weights[leaf] = state.totals[slot, 0] / node.weight_scale
    for span in range(state.spans.shape[1]):
        for end in range(2):
            state.leaf_spans[leaf, span, end] = state.spans[slot, span, end]
    state.free[progress.n_free] = slot
    progress.n_leaves, progress.n_free = leaf + 1, progress.n_free + 1
    return leaf


@inline
def list_leaves(state: GrowerState) -> None:
    """Compact `state.leaves` to the leaves' numbers, in the order of their nodes."""
    n_listed = 0
    for leaf in state.leaves[: 2 * state.progress[0].n_splits + 1]:
        state.leaves[unsigned(n_listed)] = leaf
        n_listed += opaque(leaf >= 0)


@inline
def n_bitset_words(column: BinnedColumn) -> int:
    """The number of 32-bit words in the bitset of a high-cardinality column."""
    return column.n_bins // 64 + 1


@inline
def has_room_for_bitset(state: GrowerState) -> bool:
    return state.progress[0].n_words + state.split_bitsets.shape[1] <= len(state.sets)


@inline
def add_split(dataset: BinnedDataset, state: GrowerState, slot: int) -> int:
    """Apply a node's best split, and make its children. The larger takes over the node's slot, and the
    smaller's slot is returned.

    The split info and the spans stay in the slot, for `partition` and `split_span` to divide the rows.
    """
    params, progress, split_info = state.params[0], state.progress[0], state.split_infos[slot]
    split = state.splits[progress.n_splits]
    state.leaves[state.nodes[slot].id] = -1
    split.node, split.column = state.nodes[slot].id, split_info.column
    split.threshold, split.missing_right = split_info.threshold, split_info.missing_right != 0
    split.gain = _gain_in_root_scale(progress, state.nodes[slot], split_info.gain)
    column = dataset.columns[split_info.column]
    if column.storage == HIGH_CARDINALITY:
        for word in state.split_bitsets[slot, : n_bitset_words(column)]:
            state.sets[progress.n_words] = word
            progress.n_words += 1
    elif column.is_set:
        state.sets[progress.n_words] = split_info.cut & ~1 | split.missing_right
        progress.n_words += 1
    progress.n_splits, progress.n_free = progress.n_splits + 1, progress.n_free - 1

    smaller, totals = state.free[progress.n_free], state.totals
    left_is_small = 2 * (state.left_sums[slot, 0] & params.count_mask) <= totals[slot, 0] & params.count_mask
    left, right = (smaller, slot) if left_is_small else (slot, smaller)
    for channel in range(totals.shape[1]):
        on_left = state.left_sums[slot, channel]
        totals[right, channel], totals[left, channel] = totals[slot, channel] - on_left, on_left
    state.nodes[slot].depth += 1
    state.nodes[smaller] = state.nodes[slot]
    state.nodes[left].id, state.nodes[right].id = 2 * progress.n_splits - 1, 2 * progress.n_splits
    seed = state.nodes[slot].seed
    state.nodes[left].seed, state.nodes[right].seed = splitmix64(seed - 1) >> 1, splitmix64(seed - 2) >> 1

    direction = dataset.monotone[split_info.column]
    if direction:  # Monotone: no leaf on the low side may exceed any on the high side.
        node = state.nodes[slot]
        middle = _sum_of_values(node, totals[left], totals[right]) / 2
        low, high = (left, right) if direction > 0 else (right, left)
        state.nodes[low].upper = state.nodes[high].lower = middle
    if len(dataset.interactions):
        feature = dataset.columns[split_info.column].feature
        _narrow_interactions(
            dataset.interactions,
            feature,
            state.groups[slot],
            state.groups[smaller],
            state.feature_status[slot],
        )
    inherited, feature_status = state.feature_status[slot], state.feature_status[smaller]
    for feature in range(len(feature_status)):
        feature_status[feature] = inherited[feature]
    return smaller


@inline
def _sum_of_values(node: Node, left: np.ndarray, right: np.ndarray) -> float:
    return leaf_value(node, float(left[1]), float(left[0])) + leaf_value(
        node, float(right[1]), float(right[0])
    )


@inner
def _narrow_interactions(
    pairs: np.ndarray, feature: int, groups: np.ndarray, narrowed: np.ndarray, feature_status: np.ndarray
) -> None:
    """Keep the groups that also hold `feature`, in both children, and forbid the features outside them."""
    narrowed[:] = False
    for pair in pairs:
        narrowed[pair[0]] |= groups[pair[0]] and pair[1] == feature
    feature_status[:] = FORBIDDEN
    for pair in pairs:
        groups[pair[0]] = narrowed[pair[0]]
        if narrowed[pair[0]]:
            feature_status[pair[1]] = USABLE


@inline
def split_span(state: GrowerState, slot: int, smaller: int, span: int, n_left: int) -> None:
    """Divide one span of the node that was in `slot` between its children, after `partition`."""
    spans = state.spans
    start, stop = spans[slot, span, 0], spans[slot, span, 1]
    left, right = (smaller, slot) if state.nodes[smaller].id % 2 else (slot, smaller)
    spans[left, span, 0], spans[left, span, 1] = start, start + n_left
    spans[right, span, 0], spans[right, span, 1] = start + n_left, stop
