"""A weighted sum of trees, laid out for fast prediction. It is rebuilt when needed, never stored."""

import functools
import threading
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.data.encoding import Encoding
from ensemble_kit.data.limits import check_limit
from ensemble_kit.jit.memory import aligned_zeros
from ensemble_kit.jit.parallel import blocks, check_cancelled, each, n_threads
from ensemble_kit.trees.linear_leaves import JoinedLeaves, add_linear_leaves, in_fours
from ensemble_kit.trees.predict.by_row import (
    BY_ROW_ROWS,
    LONG_SET,
    MISSING_RIGHT,
    PACKED_NODE,
    PACKED_TREE,
    SHORT_SET,
    pack_nodes,
    predict_by_row,
)
from ensemble_kit.trees.predict.by_split import BY_SPLIT_ROWS, RankedSplits, predict_by_split, rank_splits
from ensemble_kit.trees.predict.layout import BATCH_ROWS, BlockLayout, read_features, write_entries

if TYPE_CHECKING:
    from ensemble_kit.trees.tree import Tree

_NO_ROWS = np.empty(0, dtype=np.int32)
_SPARE_WORD = np.zeros(1, dtype=np.uint32)
_BLOCK_VALUES = 1 << 19  # A deep tree is slow to bring into the cache, so each visit serves many rows.
_LEAST_SHARED_NANOSECONDS = 700_000  # Less work is done before a thread would pay.
_MAX_CACHED_VALUES = 1 << 25
_full_layouts: weakref.WeakKeyDictionary[Encoding, BlockLayout] = weakref.WeakKeyDictionary()


def pack(
    trees: Sequence["Tree"], weights: Sequence[float], first_outputs: Sequence[int],
    layout: BlockLayout | None = None,
) -> "PackedTrees":  # fmt: skip
    """Each tree, times its weight, adds to the outputs from its first on. All share columns and width.

    They are added in order, so a row's sum has the same bits by either kernel and in any batch.
    """
    kind = PackedLinearTrees if any(tree.linear for tree in trees) else PackedTrees
    return kind(trees, weights, first_outputs, layout)


def pack_side_by_side(trees: Sequence["Tree"]) -> "PackedTrees":
    """Each tree has its own outputs."""
    return pack(trees, [1.0] * len(trees), [number * trees[0].n_outputs for number in range(len(trees))])


def pack_one(tree: "Tree") -> "PackedTrees":
    """Lone trees read every column, so that all those of one encoding share what is read of a table."""
    if tree.encoding not in _full_layouts:
        _full_layouts[tree.encoding] = BlockLayout([tree.encoding], np.arange(len(tree.encoding.features)))
    return pack([tree], [1.0], [0], _full_layouts[tree.encoding])


class PackedTrees:
    def __init__(
        self, trees: Sequence["Tree"], weights: Sequence[float], first_outputs: Sequence[int],
        layout: BlockLayout | None = None,
    ) -> None:  # fmt: skip
        self._trees, self._width = trees, trees[0].n_outputs
        self.n_outputs = max(first_outputs) + self._width
        self._n_features = int(trees[0].encoding.features[-1]) + 1
        self._shares_layout = layout is not None
        encodings = {tree.encoding.digest: tree.encoding for tree in trees}
        if layout is None:
            is_used = np.zeros(len(trees[0].encoding.features), dtype=bool)
            is_used[0] = not any(len(tree.splits) for tree in trees)  # Even a leaf reads slot 0.
            for tree in trees:
                is_used[tree.splits["column"]] = True
            layout = BlockLayout(list(encodings.values()), np.flatnonzero(is_used))
        self._layout = layout
        n_nodes = sum(2 * len(tree.splits) + 1 for tree in trees)
        check_limit(n_nodes, 2**32 - 1, "tree nodes")
        self._nodes = np.empty(n_nodes, dtype=PACKED_NODE)
        self._values = np.concatenate([(t.values * w).ravel() for t, w in zip(trees, weights, strict=True)])
        numbers = {digest: number for number, digest in enumerate(encodings)}
        # With a spare word, since `by_row` reads word 0 for a numeric split too.
        self._sets = np.concatenate([*(tree.sets for tree in trees), _SPARE_WORD])
        self._set_test = (
            (SHORT_SET if layout.highest_set_code < 63 else LONG_SET) if len(self._sets) > 1 else 0
        )
        roots, root, first_value, first_word = [], 0, 0, 0
        for tree, first_output in zip(trees, first_outputs, strict=True):
            value_rows = _NO_ROWS if tree.value_rows is None else tree.value_rows
            pack_nodes(
                tree.splits, value_rows, first_value, self._width, tree.encoding.n_words, self._sets,
                first_word, self._set_test, layout.slot_of, len(layout.features), self._nodes, root,
            )  # fmt: skip
            roots.append((root, numbers[tree.encoding.digest], first_output))
            root, first_value = root + 2 * len(tree.splits) + 1, first_value + tree.values.size
            first_word += len(tree.sets)
        self._roots = np.array(roots, dtype=PACKED_TREE)
        # Roughly. A small tree is tested by split, and a large one costs as much as its depth.
        by_tree = min(n_nodes / len(trees) / 64, 20) + self._width / 2
        self._nanoseconds_per_row = len(trees) * by_tree + 2 * layout.n_slots

    def output(self, data: Data, statistics: np.ndarray | None = None) -> np.ndarray:
        """(n, k). After `pack_one`, the codes of the rows' `statistics` may replace those of the encoding."""
        if len(data.schema) != self._n_features:
            raise ValueError(f"The trees are for {self._n_features} features, not {len(data.schema)}.")
        out = np.zeros((len(data), self.n_outputs))
        if not len(data):  # A worker may hold none of the validation rows.
            return out
        _ = data.by_row if data.is_sparse else data.values  # Converted once, before the threads need it.
        if len(data) * self._nanoseconds_per_row < _LEAST_SHARED_NANOSECONDS:
            self._predict(data, slice(0, len(data)), statistics, out)
        else:
            size = min(-(-len(data) // n_threads()), 1 << 15)
            each(lambda rows: self._predict(data, rows, statistics, out[rows]), blocks(len(data), size))
        return out

    def _predict(self, data: Data, span: slice, statistics: np.ndarray | None, out: np.ndarray) -> None:
        """Add to `out`, for the rows in `span`."""
        many = len(data) >= BY_SPLIT_ROWS // 4 and not self._shares_layout and not data.is_sparse
        if many and self._ranked:
            self._predict_by_split(*self._ranked, data, span, out)
        else:
            self._predict_by_row(data, span, statistics, out)

    def _predict_by_row(
        self, data: Data, span: slice, statistics: np.ndarray | None, out: np.ndarray
    ) -> None:
        layout = self._layout
        lookups = layout.lookups if statistics is None else layout.lookups[layout.lookups["is_set"] > 0]
        size = min(len(out), 1 << 14, max(_BLOCK_VALUES // layout.n_slots, 32 if data.is_sparse else 256))
        is_cached = self._shares_layout and len(data) * layout.n_slots <= _MAX_CACHED_VALUES
        leaves, has_missing = np.empty(BY_ROW_ROWS, dtype=np.uint32), True
        if data.is_sparse:
            matrix = data.by_row
            batches, slot_of_feature = layout.new_sparse_batches(data, size)
        elif not is_cached:
            batches = layout.new_batches(size)
        for start in range(span.start, span.stop, size):
            check_cancelled()
            rows = slice(start, min(start + size, span.stop))
            if data.is_sparse:
                starts = matrix.indptr[rows.start : rows.stop + 1]
                entries = starts, matrix.indices, matrix.data, slot_of_feature, layout.n_numeric
                write_entries(*entries, False, batches)
            elif is_cached:
                batches, has_missing = self._cached_batches(data, rows)
            else:
                has_missing = layout.read_batches(data, rows, batches)
            if statistics is not None:
                slots = layout.lookups["slot"][layout.lookups["is_set"] == 0]
                batch, place = np.divmod(np.arange(rows.stop - start), BATCH_ROWS)
                batches[batch, slots[:, None], place] = statistics[:, rows]
            predict_by_row(
                self._roots, self._nodes, self._sets, self._values, self._width, lookups, layout.codes,
                batches, self._set_test | MISSING_RIGHT * has_missing, leaves,
                out[start - span.start : rows.stop - span.start],
            )  # fmt: skip
            if data.is_sparse:
                write_entries(*entries, True, batches)

    def _cached_batches(self, data: Data, rows: slice) -> tuple[np.ndarray, bool]:
        """Batches that stay with the table, since validation rows are predicted by one tree after another."""
        layout = self._layout

        def read() -> tuple[np.ndarray, bool]:
            batches = layout.new_batches(rows.stop - rows.start)
            return batches, layout.read_batches(data, rows, batches)

        # The kernel writes the codes of categories into the batches, so then they belong to one thread.
        owner = threading.get_ident() if len(layout.lookups) else None
        return data.cached((BlockLayout, rows.start, rows.stop), read, (layout.features.tobytes(), owner))

    @functools.cached_property
    def _ranked(self) -> tuple[RankedSplits, np.ndarray] | None:
        """The splits and each node's values (width, n_nodes), if the trees suit `by_split`."""
        splits = [tree.splits for tree in self._trees]
        ranked = rank_splits(splits, self._sets, self._trees[0].encoding.n_words, self._layout)
        if ranked is None:
            return None
        is_leaf = self._nodes["left"] == np.arange(len(self._nodes))
        first_values = np.where(is_leaf, ~self._nodes["threshold"], 0)
        return ranked, self._values[first_values + np.arange(self._width)[:, None]]

    def _predict_by_split(
        self, ranked: RankedSplits, node_values: np.ndarray, data: Data, span: slice, out: np.ndarray
    ) -> None:
        layout = self._layout
        size = min(len(out), BY_SPLIT_ROWS * max(1, 256 // layout.n_slots))
        block = np.empty((len(layout.features), size + 8))  # Padded, so that slots use different cache sets.
        codes, pivots = (
            aligned_zeros((layout.n_slots + len(ranked.sources) + 1, BY_SPLIT_ROWS), np.uint8),
            np.empty(256 + 16),
        )
        long_codes = np.empty((layout.n_slots, BY_SPLIT_ROWS), dtype=np.uint16)
        sums = np.empty((out.shape[1], BY_SPLIT_ROWS))
        for start in range(span.start, span.stop, size):
            check_cancelled()
            rows = slice(start, min(start + size, span.stop))
            data.read_block(layout.features, rows, block)
            predict_by_split(
                ranked, self._roots, node_values, layout.lookups, layout.codes, block, pivots, codes,
                long_codes, sums, out[start - span.start : rows.stop - span.start],
            )  # fmt: skip


class PackedLinearTrees(PackedTrees):
    """Finds each row's leaf in every tree, and then adds up the leaves' linear models.

    The trees after the last linear one are added by the faster kernels of plain trees.
    """

    def __init__(
        self, trees: Sequence["Tree"], weights: Sequence[float], first_outputs: Sequence[int],
        layout: BlockLayout | None = None,
    ) -> None:  # fmt: skip
        n_outputs = max(first_outputs) + trees[0].n_outputs
        stop = max(number for number, tree in enumerate(trees) if tree.linear) + 1
        self._rest = (
            pack(trees[stop:], weights[stop:], first_outputs[stop:], layout) if trees[stop:] else None
        )
        trees, weights, first_outputs = trees[:stop], weights[:stop], first_outputs[:stop]
        sizes = [tree.n_leaves for tree in trees]
        numbers = np.split(np.arange(sum(sizes)), np.cumsum(sizes[:-1], dtype=int))
        numbered = [tree.with_leaf_numbers(own) for tree, own in zip(trees, numbers, strict=True)]
        super().__init__(numbered, [1.0] * len(trees), range(len(trees)), layout)
        self.n_outputs = n_outputs
        joined = JoinedLeaves.of([tree.linear for tree in trees], sizes)
        self._features, self._terms = joined.features, in_fours(joined)
        used = (joined.slots >= 0) * np.arange(1, joined.slots.shape[1] + 1)
        self._n_terms = np.array([used[own].max(initial=0) for own in numbers])
        self._leaf_values = np.concatenate([tree.leaf_values for tree in trees])
        self._weights, self._first_outputs = np.array(weights, dtype=float), np.array(first_outputs)

    def _predict(self, data: Data, span: slice, statistics: np.ndarray | None, out: np.ndarray) -> None:
        features = self._features
        size = min(len(out), max(_BLOCK_VALUES // (len(self._trees) + len(features)), BY_SPLIT_ROWS))
        block = np.empty((len(features), size))
        for start in range(span.start, span.stop, size):
            rows = slice(start, min(start + size, span.stop))
            leaves = np.zeros((rows.stop - start, len(self._trees)))
            super()._predict(data, rows, statistics, leaves)
            read_features(data, features, rows, block)
            add_linear_leaves(
                *self._terms, self._n_terms, self._leaf_values, self._weights, self._first_outputs, leaves,
                block.T.copy(), out[start - span.start : rows.stop - span.start],
            )  # fmt: skip
        if self._rest:
            self._rest._predict(data, span, statistics, out)
