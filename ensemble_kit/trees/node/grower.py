"""Grows a tree on one thread, searching one node at a time from its own rows."""

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.binning import HIGH_CARDINALITY, SPARSE, threshold_between
from ensemble_kit.jit.compiling import inline, inner, kernel, repeated
from ensemble_kit.jit.instructions import assume, flatten, opaque
from ensemble_kit.jit.memory import aligned_zeros
from ensemble_kit.jit.parallel import check_cancelled
from ensemble_kit.trees.grower import Grower
from ensemble_kit.trees.growth import (
    add_leaf,
    add_split,
    can_split,
    has_room_for_bitset,
    init_root,
    list_leaves,
    pop,
    push,
    split_span,
    splitmix64,
)
from ensemble_kit.trees.high_cardinality import category_buffers
from ensemble_kit.trees.leaves import compute_leaf_values
from ensemble_kit.trees.node.batch import BATCH_WIDTH, NodeBuffers, nearest_codes, pad
from ensemble_kit.trees.node.batch_splitting import BLOCK
from ensemble_kit.trees.node.gathering import is_pure
from ensemble_kit.trees.node.labels import assign_channels, compute_shares
from ensemble_kit.trees.node.packing import N_BUCKETS, PackedCodes
from ensemble_kit.trees.node.splitting import find_best_split, load_entries
from ensemble_kit.trees.partition import partition, partition_high_cardinality
from ensemble_kit.trees.quantization import absolute_sums, quantize
from ensemble_kit.trees.records import BinnedDataset, GrowerState, TreeInputs

_NO_CODES = np.empty((0, 0), dtype=np.uint16)
_WORK_PER_CALL = 1 << 26  # Codes searched before the kernel returns to Python, which can then see Ctrl-C.


class NodeGrower(Grower):
    """The grower for deep trees, sampled features and random cuts.

    With `labels`, a tree learns those classes, and its inputs have one target, which is the weight.
    """

    def __init__(
        self,
        dataset: BinnedDataset,
        params: np.ndarray,
        packed: PackedCodes,
        knots: np.ndarray,
        labels: np.ndarray | None = None,
    ) -> None:
        super().__init__(dataset, params, has_labels=labels is not None)
        (n_rows, row_width), n_channels = self.state.quantized.shape, self.state.totals.shape[1]
        n_pairs, n_sparse = n_channels // 2, n_rows if (dataset.columns["storage"] == SPARSE).any() else 0
        self.dataset = dataset._replace(
            codes=_NO_CODES, entry_codes=dataset.entry_codes.astype(np.uint16, copy=False)
        )
        self.packed = packed
        self._kernel = repeated(grow_node_by_node)
        self.buffers = NodeBuffers(
            one_output=(1,) if n_channels == 2 else (),
            has_labels=() if labels is None else (1,),
            labels=np.array(() if labels is None else labels, dtype=np.int32),
            knots=knots,
            kept=np.zeros(n_channels + 1, dtype=np.int64),
            kept_at=np.zeros(n_channels, dtype=np.int64),
            total=np.zeros(n_channels, dtype=np.int64),
            quantized=np.empty((row_width // 2, n_rows, 2), dtype=np.int64),
            queue=np.zeros((2, len(dataset.columns) + BATCH_WIDTH), dtype=np.int64),
            batches=np.empty((2, n_rows + 4, BATCH_WIDTH), dtype=np.uint16),
            bucket_ids=aligned_zeros((2, BLOCK + 4, BATCH_WIDTH), np.uint16),
            cuts=np.zeros((2, BATCH_WIDTH), dtype=np.int64),
            buckets=aligned_zeros((n_pairs, N_BUCKETS, BATCH_WIDTH, 2), np.int64),
            filled=aligned_zeros((2, N_BUCKETS, n_channels), np.int64),
            listed=np.zeros((BATCH_WIDTH + 1, N_BUCKETS + 1), dtype=np.int64),
            category_histogram=np.zeros((2 * self.n_codes, n_channels), dtype=np.int64),
            category_scratch=category_buffers(self.n_codes, n_channels),
            is_inside=np.zeros(n_sparse, dtype=np.uint8),
            places=np.empty(n_sparse, dtype=np.uint32),
            entries=np.empty(n_sparse + 1, dtype=np.uint32),
            entry_quantized=np.empty((row_width // 2, n_sparse + 1, 2), dtype=np.int64),
        )

    def _grow(self, inputs: TreeInputs) -> None:
        shared, resume = (self.dataset, self.packed, inputs), False
        while not self._kernel(*shared, self.state, self.buffers, resume):
            resume, sets = True, self.state.sets
            if 2 * self.state.progress["n_words"][0] > len(sets):
                self.state = self.state._replace(sets=np.tile(sets, 2))
            check_cancelled()


@kernel
def grow_node_by_node(
    dataset: BinnedDataset,
    packed: PackedCodes,
    inputs: TreeInputs,
    state: GrowerState,
    buffers: NodeBuffers,
    resume: bool,
) -> bool:
    """Grow the tree for a while, and say whether it is finished."""
    if len(buffers.one_output):
        assume(
            (state.quantized.shape[1] == 2) & (state.totals.shape[1] == 2) & (state.left_sums.shape[1] == 2)
        )
        assume((buffers.filled.shape[2] == 2) & (len(buffers.total) == 2))
        assume((len(inputs.targets) == 1) & (state.leaf_values.shape[1] == 1))
    if len(buffers.has_labels):
        assume(state.quantized.shape[1] == 2)
    assume(
        (state.spans.shape[1] == 1)
        & (state.spans.shape[2] == 4)
        & (buffers.bucket_ids.shape[2] == BATCH_WIDTH)
    )
    assume(
        (buffers.buckets.shape[2] == BATCH_WIDTH)
        & (buffers.buckets.shape[3] == 2)
        & (buffers.quantized.shape[2] == 2)
    )
    progress, work, slot, waiting = state.progress[0], 0, -1, -1
    if not resume:
        indices = state.indices[: _list_in_bag_rows(inputs.counts, state.indices)]
        weight, target = absolute_sums(inputs, indices)
        init_root(state, weight, target)
        quantize(inputs, indices, state.nodes[0], state.params[0], state.quantized, state.totals[0])
        if len(buffers.has_labels):
            assign_channels(buffers.labels, indices, state.quantized, state.totals[0])
        state.spans[0, 0, 0], state.spans[0, 0, 1], slot = 0, len(indices), 0
    while True:
        if slot < 0:
            if progress.n_open == 0:
                _find_thresholds(dataset, state)
                list_leaves(state)
                return True
            if work * state.params[0].max_features > _WORK_PER_CALL or not has_room_for_bitset(state):
                return False
            slot = pop(state)
            if can_split(state, slot):
                waiting = add_split(dataset, state, slot)
                split_span(state, slot, waiting, 0, state.left_sums[slot, 0] & state.params[0].count_mask)
        indices = state.indices[state.spans[slot, 0, 0] : state.spans[slot, 0, 1]]
        pure, found = is_pure(inputs, state, buffers, slot, indices), -1
        work += (len(indices) + 16) * len(buffers.buckets)
        if not pure and can_split(state, slot):
            _mark(buffers, indices, 1)
            found = find_best_split(dataset, packed, inputs, state, buffers, slot, indices)
            if found >= 0:
                _partition_node(dataset, state, buffers, slot, indices, found)
            _mark(buffers, indices, 0)
        if found >= 0:
            push(state, slot)
        elif len(buffers.has_labels):
            leaf = add_leaf(state, slot)
            state.pure_channels[leaf] = state.quantized[indices[0], 1] if pure else 0
            if not pure:
                compute_shares(inputs, state.quantized, indices, state.leaf_values[leaf])
        else:
            compute_leaf_values(
                inputs, state.nodes[slot], indices, pure, state.leaf_values[add_leaf(state, slot)]
            )
        slot, waiting = waiting, -1


@inner
def _list_in_bag_rows(counts: np.ndarray, indices: np.ndarray) -> int:
    n_drawn = 0
    for row in range(len(indices)):
        indices[unsigned(n_drawn)] = row
        n_drawn += opaque(len(counts) == 0 or counts[row] > 0)
    return n_drawn


@inline
def _mark(buffers: NodeBuffers, indices: np.ndarray, is_inside: int) -> None:
    """Mark or unmark a node's rows, which only sparse columns need."""
    if len(buffers.places) == 0:
        return
    for i in range(len(indices)):
        buffers.is_inside[indices[i]] = is_inside
        if is_inside:
            buffers.places[indices[i]] = i


@inline
def _partition_node(
    dataset: BinnedDataset,
    state: GrowerState,
    buffers: NodeBuffers,
    slot: int,
    indices: np.ndarray,
    found: int,
) -> None:
    """Partition a node's rows by its best split, while that column's codes are still in a batch.

    A finite threshold is stored for now as the two codes that it lies between, for `_find_thresholds`.
    """
    split_info = state.split_infos[slot]
    column = dataset.columns[unsigned(split_info.column)]
    if column.storage == HIGH_CARDINALITY:
        partition_high_cardinality(
            dataset.fold_codes[column.start], state.split_bitsets[slot], indices, state.spare_indices
        )
        return
    batch, lane = buffers.batches[found >> 3], found & 7
    if column.storage == SPARSE:
        entry_codes = buffers.batches[found >> 3 ^ 1]
        n_entries = load_entries(dataset, buffers, split_info.column, indices, entry_codes)
        batch[: len(indices), 0] = column.default_code
        for i in range(n_entries):
            batch[buffers.entries[i], 0] = entry_codes[i, 0]
        pad(batch, len(indices))
    partition(flatten(batch)[lane:], BATCH_WIDTH, column.is_set, split_info, indices, state.spare_indices)
    if not column.is_set and split_info.threshold == 0:
        below, above = split_info.cut, split_info.cut + 1
        if not state.params[0].random_cuts:
            below, above = nearest_codes(batch, len(indices), lane, split_info.cut)
        split_info.threshold = below << 16 | above


@inner
def _find_thresholds(dataset: BinnedDataset, state: GrowerState) -> None:
    """Turn each split's pair of codes into a threshold: midway between their values or, in an extra tree, at
    random between them. The values are seldom cached, and in a separate loop their cache misses overlap.
    """
    progress = state.progress[0]
    for split in state.splits[: progress.n_splits]:
        column = dataset.columns[unsigned(split.column)]
        if not column.is_set and split.threshold < np.inf:
            codes, first = int(split.threshold), column.first_bin - 1
            low, high = (
                dataset.highest[unsigned(first + (codes >> 16))],
                dataset.lowest[unsigned(first + codes % 65536)],
            )
            share = (
                splitmix64(progress.seed + (codes << 30)) / 2.0**63 if state.params[0].random_cuts else 0.5
            )
            split.threshold = threshold_between(low, high, share)
