"""What both growers share: the buffers that a tree grows in, and reading the finished tree from them."""

from typing import NamedTuple

import numpy as np

from ensemble_kit.data.binning import HIGH_CARDINALITY
from ensemble_kit.jit.memory import aligned_zeros
from ensemble_kit.trees.leaves import list_rows, sample_leaf_rows
from ensemble_kit.trees.records import (
    NODE,
    PROGRESS,
    SPLIT,
    SPLIT_INFO,
    BinnedDataset,
    GrowerState,
    TreeInputs,
)

MAX_HISTOGRAM_LEAVES = 1 << 14


class LeafRows(NamedTuple):
    """All training rows, grouped by leaf."""

    rows: np.ndarray  #: (n,)
    #: (2 * n_leaves + 1,) leaf i has its drawn rows from `edges[2i]` on, and the others from `edges[2i + 1]`
    edges: np.ndarray


def max_open_nodes(params: np.ndarray) -> int:
    if params["best_first"][0]:
        return int(params["max_leaves"][0]) + 1
    return min(int(params["max_depth"][0]), int(params["count_mask"][0]).bit_length()) + 2


class Grower:
    """Grows one tree at a time. Buffers are sized for the worst case, and cost memory only where used."""

    def __init__(
        self,
        dataset: BinnedDataset,
        params: np.ndarray,
        n_spans: int = 1,
        n_spare: int = 0,
        has_labels: bool = False,
    ) -> None:
        self.dataset, self.params = dataset, aligned_zeros((1,), params.dtype)
        self.params[:] = params
        n_rows, n_features = dataset.codes.shape[1], len(dataset.first_column) - 1
        n_slots, n_outputs, max_leaves = (
            max_open_nodes(params),
            int(params["n_outputs"][0]),
            int(params["max_leaves"][0]),
        )
        n_channels = (n_outputs + 2) // 2 * 2  # Even, as vectors add them in pairs.
        #: The largest number of codes in a high-cardinality column.
        self.n_codes = (
            int(dataset.columns["n_bins"][dataset.columns["storage"] == HIGH_CARDINALITY].max(initial=1)) // 2
            + 1
        )
        n_words = -(-self.n_codes // 32)
        self.state = GrowerState(
            params=self.params,
            progress=aligned_zeros((1,), PROGRESS),
            nodes=aligned_zeros((n_slots,), NODE),
            totals=aligned_zeros((n_slots, n_channels), np.int64),
            spans=aligned_zeros((n_slots, n_spans, 4), np.int64),
            feature_status=aligned_zeros((n_slots, n_features), np.uint8),
            groups=aligned_zeros((n_slots, dataset.interactions[:, 0].max(initial=-1) + 1), bool),
            split_infos=aligned_zeros((n_slots + n_spare,), SPLIT_INFO),
            left_sums=aligned_zeros((n_slots + n_spare, n_channels), np.int64),
            split_bitsets=np.empty((n_slots + n_spare, n_words), dtype=np.uint32),
            heap=aligned_zeros((n_slots,), np.int64),
            free=aligned_zeros((n_slots,), np.int64),
            features=np.empty(n_features, dtype=np.int64),
            quantized=aligned_zeros((n_rows, 2 if has_labels else n_channels), np.int64),
            indices=np.empty(n_rows, dtype=np.uint32),
            spare_indices=np.empty(n_rows, dtype=np.uint32),
            splits=np.empty(max_leaves, dtype=SPLIT),
            sets=np.empty(n_words * min(max_leaves, MAX_HISTOGRAM_LEAVES), dtype=np.uint32),
            leaves=np.empty(2 * max_leaves, dtype=np.intp),
            leaf_spans=np.empty((max_leaves, n_spans, 2), dtype=np.uint32),
            leaf_values=np.empty((max_leaves, n_outputs)),
            pure_channels=np.zeros(max_leaves, dtype=np.int32),
            leaf_weights=np.empty(max_leaves, dtype=np.float32),
        )
        self._split_bytes = self.state.splits.view(np.uint8).reshape(max_leaves, -1)

    #: Whether `grow` writes each row's value to `inputs.out`, out-of-bag rows included.
    writes_outputs = False

    def grow(
        self, inputs: TreeInputs, features: np.ndarray, seed: int, max_features: int, max_step: float
    ) -> None:
        self.state.features[: len(features)] = features
        self.state.progress[0] = (0, 0, 0, 0, len(features), seed, 0, 0, 0, 0, 1.0, 1.0)
        self.params["max_features"], self.params["max_step"] = max_features, max_step
        self._grow(inputs)

    def _grow(self, inputs: TreeInputs) -> None:
        raise NotImplementedError

    def result(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """The splits, their sets, the order that sorts the leaves by node, and the unit of the gains."""
        n_splits, n_leaves, *_, n_words, target_scale, weight_scale = self.state.progress.item()
        gain_unit = 2.0**60 / target_scale * weight_scale / target_scale
        # Copied as bytes, because NumPy copies records field by field.
        splits = np.frombuffer(bytearray(self._split_bytes[:n_splits]), SPLIT)
        return splits, self.state.sets[:n_words].copy(), self.state.leaves[:n_leaves], gain_unit

    def leaf_rows(self, leaves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The drawn rows of each leaf in turn, and the edges between the leaves."""
        rows, edges = (
            np.empty(len(self.state.indices), dtype=np.intp),
            np.zeros(len(leaves) + 1, dtype=np.intp),
        )
        list_rows(self.state.indices, self.state.leaf_spans, leaves, 1, rows, edges)
        return rows[: edges[-1]], edges

    def all_leaf_rows(self, leaves: np.ndarray) -> LeafRows:
        """For a grower that `writes_outputs`, whose odd spans hold the out-of-bag rows."""
        rows, edges = np.empty(len(self.state.indices), dtype=np.intp), np.zeros(2 * len(leaves) + 1, np.intp)
        list_rows(self.state.indices, self.state.leaf_spans, leaves, 2, rows, edges)
        return LeafRows(rows, edges)

    def random_rows(self, inputs: TreeInputs, seed: int) -> np.ndarray:
        """One in-bag row of each leaf, sampled by weight."""
        picked = np.empty(self.state.progress["n_leaves"][0], dtype=np.intp)
        sample_leaf_rows(inputs, self.state.indices, self.state.leaf_spans, seed, picked)
        return picked
