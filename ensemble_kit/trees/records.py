"""The records and buffers that the kernels of a growing tree share.

A row, a bin and a node each have *sums*: a few int64 *channels*. Channel 0 is the weight (in boosting, the
hessian), and its lowest bits count the rows. Channel 1 + j is the weighted target of output j (in boosting,
the negative gradient). `quantization` makes these integers.
"""

from typing import NamedTuple, Protocol

import numpy as np

from ensemble_kit.data.binning import Binned
from ensemble_kit.jit.memory import record_dtype


class TreeParams(Protocol):
    """The tree's settings, in the user's units."""

    n_outputs: int
    max_depth: int
    max_leaves: int
    min_samples_leaf: int
    min_samples_split: int
    max_features: int
    best_first: int  #: whether the leaf with the highest gain is split first; if not, growth is depth first
    random_cuts: int  #: whether each feature offers one random cut, as in extra trees
    needs_gain: int  #: whether a split must gain more than `min_gain`
    count_mask: int  #: `sums[0] & count_mask` is the number of rows
    is_gradient: int  #: whether weights and targets are hessians and negative gradients
    is_unconstrained: int  #: whether no penalty or constraint applies, other than on the number of rows
    uses_entropy: int  #: whether gains are falls in entropy, not in squared error
    min_weight_fraction: float
    l1: float
    l2: float
    min_gain: float
    min_gain_per_weight: float  #: times the root's weight, another `min_gain`
    max_step: float  #: the bound on a leaf's absolute value


class Progress(Protocol):
    """The counters of a growing tree."""

    n_splits: int
    n_leaves: int
    n_open: int  #: the length of `GrowerState.heap`
    n_free: int  #: the length of `GrowerState.free`
    n_features: int  #: the length of `GrowerState.features`
    seed: int
    prime: int  #: this and the next two are the state of `growth.next_feature`
    place: int
    stride: int
    n_words: int  #: the length of `GrowerState.sets`
    target_scale: float  #: the root's
    weight_scale: float  #: the root's


class Node(Protocol):
    """An open node, one that may yet be split. Its penalties and bounds are scaled like its sums."""

    id: int
    depth: int
    priority: int  #: the `gain_key` of its best split, in the root's scale
    seed: int  #: depends only on the tree's seed and the path to the node
    weight_scale: float  #: a quantized weight is the weight times this
    target_scale: float  #: a quantized target is the weighted target times this
    l1: float
    l2: float
    min_weight: float
    min_gain: float
    lower: float  #: the bounds on the values of the leaves below it
    upper: float


class SplitInfo(Protocol):
    """The best split of a node that has been found so far."""

    column: int  #: or -1 if there is none
    #: In a numeric column, the codes above this go right. In a categorical one, it is the bitset of the codes
    #: that go right. A high-cardinality column's bitset is longer, and is in `GrowerState.split_bitsets`.
    cut: int
    missing_right: int
    key: int  #: the `gain_key` of `gain`
    tie: int  #: a random number that decides between equal keys
    gain: float
    threshold: float


TREE_PARAMS, PROGRESS, NODE, SPLIT_INFO = map(record_dtype, (TreeParams, Progress, Node, SplitInfo))

#: Split number i divides `node` into nodes 2i + 1 (left) and 2i + 2 (right). See `Tree`.
SPLIT = np.dtype(
    [("threshold", "f8"), ("node", "i4"), ("column", "i4"), ("gain", "f4"), ("missing_right", "?")]
)

#: The status of a feature in a node. An interaction constraint makes it FORBIDDEN.
USABLE, CONSTANT, FORBIDDEN = range(3)


class BinnedDataset(NamedTuple):
    """The arrays of a `Binned`, and the constraints on its columns. All threads share it, read-only."""

    columns: np.ndarray
    first_column: np.ndarray  #: (n_features + 1,) where each feature's columns start
    lowest: np.ndarray
    highest: np.ndarray
    codes: np.ndarray
    entry_rows: np.ndarray
    entry_codes: np.ndarray
    fold_codes: np.ndarray
    monotone: np.ndarray  #: (n_columns,) -1, 0 or 1
    interactions: np.ndarray  #: (n, 2) pairs of group and feature; a path uses the features of one group only

    @classmethod
    def of(
        cls,
        binned: Binned,
        n_features: int,
        monotone: np.ndarray | None = None,
        interactions: np.ndarray | None = None,
    ) -> "BinnedDataset":
        first_column = np.searchsorted(binned.columns["feature"], np.arange(n_features + 1))
        arrays = binned.lowest, binned.highest, binned.codes, binned.entry_rows, binned.entry_codes
        monotone = np.zeros(n_features, dtype=np.int64) if monotone is None else monotone
        interactions = np.empty((0, 2), dtype=np.int64) if interactions is None else interactions
        directions = monotone[binned.columns["feature"]]
        return cls(binned.columns, first_column, *arrays, binned.fold_codes, directions, interactions)


class TreeInputs(NamedTuple):
    """What one tree is to learn."""

    targets: np.ndarray  #: (k, n) the weighted targets, or the negative gradients
    weights: np.ndarray  #: (n,) the weights, or the hessians
    counts: np.ndarray  #: (n,) how often each row was sampled, or empty if every row counts once
    statistics: np.ndarray  #: (n_statistics, n) the codes of the category statistics
    target_center: np.ndarray  #: (k,) subtracted from the targets, so that a large mean costs no precision
    out: np.ndarray  #: (n,) receives each row's leaf value, unless it is empty


class GrowerState(NamedTuple):
    """The buffers of a growing tree.

    The arrays of open nodes are indexed by *slot*. When a node is split, its larger child takes over its
    slot, and the smaller child gets a free one. A *span* is a range of `indices`.
    """

    params: np.ndarray  #: (1,) TREE_PARAMS
    progress: np.ndarray  #: (1,) PROGRESS
    nodes: np.ndarray  #: (n_slots,) NODE
    totals: np.ndarray  #: (n_slots, n_channels) each node's sums
    spans: np.ndarray  #: (n_slots, n_spans, 4) the start and stop of the node's rows; then padding
    feature_status: np.ndarray  #: (n_slots, n_features) USABLE, CONSTANT or FORBIDDEN
    groups: np.ndarray  #: (n_slots, n_groups) the interaction groups that hold all features of the path
    split_infos: np.ndarray  #: (n_slots + n_spare,) SPLIT_INFO; threads work in the spare ones
    left_sums: np.ndarray  #: (n_slots + n_spare, n_channels) the sums of each split's left child
    split_bitsets: np.ndarray  #: (n_slots + n_spare, n_words) for a split on a high-cardinality column
    heap: np.ndarray  #: the slots of the open nodes: a priority queue if best first, or else a stack
    free: np.ndarray  #: the unused slots
    features: np.ndarray  #: the features that this tree may use
    quantized: np.ndarray  #: (n, n_channels) each row's quantized weight and targets; or see `node.labels`
    indices: np.ndarray  #: (n,) row numbers, grouped by node
    spare_indices: np.ndarray  #: (n,) scratch space for `partition`
    splits: np.ndarray  #: the SPLIT records so far
    sets: np.ndarray  #: the bitsets of the categorical splits so far: see `Tree`
    leaves: np.ndarray  #: each node's leaf number, or -1; after `list_leaves`, those numbers in node order
    leaf_spans: np.ndarray  #: (max_leaves, n_spans, 2)
    leaf_values: np.ndarray  #: (max_leaves, k)
    #: (max_leaves,) 0, or the channel of a leaf's only class, in which case its values are not written
    pure_channels: np.ndarray
    leaf_weights: np.ndarray  #: (max_leaves,)
