"""The state of a growing tree.

Sums are integers, so they are exact: the same in any order, on any number of threads, and after one
histogram is subtracted from another. A *cell* holds one row's, bin's or node's sums in int64 lanes. Lane 0
is the weight, whose lowest bits count the rows. The others are the weighted targets.
"""

from typing import Any, NamedTuple

import numpy as np

from ensemble_kit.data.binning import Binned


def _record(integers: str, floats: str = "") -> np.dtype:
    fields = [(name, "i8") for name in integers.split()] + [(name, "f8") for name in floats.split()]
    return np.dtype(fields, align=True)


#: The tree's settings, in the user's units. `count_mask` picks the row count out of lane 0.
#: `is_plain` says that no penalty or constraint, other than on rows, bears on a split.
#: `skips_classes` says that, besides, the outputs are shares of several classes.
RULES = _record(
    "n_outputs max_depth max_leaves min_leaf min_split max_features best_first random_cuts needs_gain"
    " count_mask is_gradient is_plain skips_classes",
    "min_weight_fraction l1 l2 min_gain max_step",
)

#: What changes as the tree grows. `target_unit` and `weight_unit` are the root's.
PROGRESS = _record(
    "n_splits n_leaves n_open n_free n_features seed prime place stride n_words", "target_unit weight_unit"
)

#: A node that may yet be split. Its floats are in cell units: the user's, times `weight_unit` for weights
#: and `target_unit` for targets. `lower` and `upper` bound its leaves. `seed` follows from its path alone.
NODE = _record("id depth priority seed", "weight_unit target_unit l1 l2 min_weight min_gain lower upper")

#: The best split found so far. Codes above `cut` go right or, in a set column, those whose bit is in `cut`.
#: A pooled column's set is too long for that, and is in `Growth.choice_sets`.
#: `key` ranks gains, treating near-equal ones as equal, and `tie` ranks equal keys.
CHOICE = _record("column cut missing_right key tie", "gain threshold")

#: Split number i divides `node` into nodes 2i + 1 (left) and 2i + 2 (right). See `Tree`.
SPLIT = np.dtype(
    [("threshold", "f8"), ("node", "i4"), ("column", "i4"), ("gain", "f4"), ("missing_right", "?")]
)

USABLE, CONSTANT, FORBIDDEN = range(3)


class Table(NamedTuple):
    """The binned training rows: see `Binned`. Shared by all threads and never changed."""

    columns: Any
    first_column: Any  #: (n_features + 1,) where each feature's columns start
    lowest: Any
    highest: Any
    codes: Any
    entry_rows: Any
    entry_codes: Any
    halves: Any
    monotone: Any  #: (n_columns,) -1, 0 or 1
    interactions: Any  #: (n, 2) pairs of group and feature; a path may use the features of one group only

    @classmethod
    def of(cls, binned: Binned, n_features: int, monotone: Any = None, interactions: Any = None) -> "Table":
        first_column = np.searchsorted(binned.columns["feature"], np.arange(n_features + 1))
        arrays = binned.lowest, binned.highest, binned.codes, binned.entry_rows, binned.entry_codes
        monotone = np.zeros(n_features, dtype=np.int64) if monotone is None else monotone
        interactions = np.empty((0, 2), dtype=np.int64) if interactions is None else interactions
        directions = monotone[binned.columns["feature"]]
        return cls(binned.columns, first_column, *arrays, binned.halves, directions, interactions)


class Rows(NamedTuple):
    """What one tree is to learn."""

    targets: Any  #: (k, n), multiplied by the weights
    weights: Any  #: (n,)
    counts: Any  #: (n,) draw counts, or empty if every row counts once
    statistics: Any  #: (n_statistics, n) codes
    centre: Any  #: (k,) subtracted from the targets, so that a large offset costs no precision
    out: Any  #: (n,) for each row's leaf value, or empty


class Growth(NamedTuple):
    """Buffers. An open node lives in a *slot*, which its larger child inherits."""

    rules: Any
    progress: Any
    nodes: Any  #: (n_slots,) NODE
    totals: Any  #: (n_slots, n_lanes)
    spans: Any  #: (n_slots, n_shards, 4) where in `order` the node's rows start and stop; then padding
    status: Any  #: (n_slots, n_features) USABLE, CONSTANT or FORBIDDEN
    groups: Any  #: (n_slots, n_groups) which interaction groups the path still fits in
    choices: Any  #: (n_slots + spare,) CHOICE
    lefts: Any  #: (n_slots + spare, n_lanes) the sums left of each choice
    choice_sets: Any  #: (n_slots + spare, n_words) the set of each choice on a pooled column
    heap: Any  #: the open slots
    free: Any  #: the unused slots
    features: Any  #: the features that this tree may use
    cells: Any  #: (n, n_lanes) one for each row
    order: Any  #: (n,) row numbers, grouped by node
    spare_order: Any
    splits: Any  #: SPLIT
    sets: Any  #: see `Tree`; `progress.n_words` are in use
    leaves: (
        Any  #: (n_nodes,) each node's leaf number, or -1; in the end, just those numbers, by ascending node
    )
    leaf_spans: Any  #: (max_leaves, n_shards, 2)
    leaf_values: Any  #: (max_leaves, k)
    leaf_weights: Any
