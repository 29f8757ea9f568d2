"""A weighted sum of trees, laid out for fast prediction. It is rebuilt when needed, never stored."""

import functools
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.data.limits import check_limit
from ensemble_kit.jit.memory import aligned_zeros
from ensemble_kit.jit.parallel import blocks, check_cancelled, each, n_threads
from ensemble_kit.trees.predict.lines import TILE, Lines, write_entries
from ensemble_kit.trees.predict.sweeping import SWEEP_ROWS, Sweep, plan_sweep, sweep
from ensemble_kit.trees.predict.walking import WALK_NODE, WALK_ROWS, WALK_TREE, link, walk

_NO_ROWS = np.empty(0, dtype=np.int32)
_BLOCK_VALUES = 1 << 19  # A deep tree is slow to bring into the cache, so each visit serves many rows.
_MAX_KEPT_VALUES = 1 << 25
_all_lines: Any = weakref.WeakKeyDictionary()


class Forest:
    """Adds up `weight * tree` in order, so a row's sum has the same bits by any route and in any batch.

    With `abreast` = k, each k trees in turn fill k neighbouring outputs, as in boosting for k classes.
    """

    def __init__(
        self, trees: Sequence[Any], weights: Any, abreast: int = 1, lines: Lines | None = None
    ) -> None:
        self.trees, self.weights, self.abreast = trees, weights, abreast
        self.width = trees[0].values.shape[1]
        self._shares_lines = lines is not None
        encodings = {tree.encoding.digest: tree.encoding for tree in trees}
        if lines is None:
            is_used = np.zeros(len(trees[0].encoding.features), dtype=bool)
            is_used[0] = not any(len(tree.splits) for tree in trees)  # Even a leaf reads line 0.
            for tree in trees:
                is_used[tree.splits["column"]] = True
            lines = Lines(list(encodings.values()), np.flatnonzero(is_used))
        self._lines = lines
        n_nodes = sum(2 * len(tree.splits) + 1 for tree in trees)
        check_limit(n_nodes, 2**32 - 1, "tree nodes")
        self._nodes = np.empty(n_nodes, dtype=WALK_NODE)
        self._values = np.concatenate([(t.values * w).ravel() for t, w in zip(trees, weights, strict=True)])
        numbers = {digest: number for number, digest in enumerate(encodings)}
        self._sets = np.concatenate([tree.sets for tree in trees])
        heads, root, first_value, first_word = [], 0, 0, 0
        for position, tree in enumerate(trees):
            value_rows = _NO_ROWS if tree.value_rows is None else tree.value_rows
            link(
                tree.splits, value_rows, first_value, self.width, tree.encoding.n_words, first_word,
                lines.line_of, len(lines.features), self._nodes, root,
            )  # fmt: skip
            heads.append((root, numbers[tree.encoding.digest], position % abreast * self.width))
            root, first_value = root + 2 * len(tree.splits) + 1, first_value + tree.values.size
            first_word += len(tree.sets)
        self._heads = np.array(heads, dtype=WALK_TREE)

    @classmethod
    def of_one(cls, tree: Any) -> "Forest":
        """One tree. All such forests read every column, so that they can share what they read of a table."""
        if tree.encoding not in _all_lines:
            _all_lines[tree.encoding] = Lines([tree.encoding], np.arange(len(tree.encoding.features)))
        return cls([tree], [1.0], lines=_all_lines[tree.encoding])

    def output(self, data: Data, statistics: np.ndarray | None = None) -> np.ndarray:
        """(n, k). A forest `of_one` may be given the rows' statistics, as codes, in place of its lookups."""
        out = np.zeros((len(data), self.width * self.abreast))
        _ = data.by_row if data.is_sparse else data.values  # Converted once, before the threads ask.
        many = len(data) >= SWEEP_ROWS // 4 and not self._shares_lines and not data.is_sparse
        predict = self._sweep_rows if many and self._sweep else functools.partial(self._walk_rows, statistics)
        if len(data) * (len(self.trees) + self._lines.n_lines) < 200_000:
            predict(data, slice(0, len(data)), out)
        else:
            size = min(-(-len(data) // n_threads()), 1 << 15)
            each(lambda rows: predict(data, rows, out), blocks(len(data), size))
        return out

    def _walk_rows(self, statistics: np.ndarray | None, data: Data, span: slice, out: np.ndarray) -> None:
        lines = self._lines
        plan = lines.plan if statistics is None else lines.plan[lines.plan["is_set"] > 0]
        size = min(
            span.stop - span.start,
            1 << 14,
            max(_BLOCK_VALUES // max(lines.n_lines, 1), 32 if data.is_sparse else 256),
        )
        keeps = self._shares_lines and len(data) * lines.n_lines <= _MAX_KEPT_VALUES
        leaves, has_missing = np.empty(WALK_ROWS, dtype=np.uint32), True
        if data.is_sparse:
            matrix = data.by_row
            tiles, line_of_feature = lines.new_sparse_tiles(data, size)
        elif not keeps:
            tiles = lines.new_tiles(size)
        for start in range(span.start, span.stop, size):
            check_cancelled()
            rows = slice(start, min(start + size, span.stop))
            if data.is_sparse:
                starts = matrix.indptr[rows.start : rows.stop + 1]
                entries = starts, matrix.indices, matrix.data, line_of_feature, lines.n_numeric
                write_entries(*entries, False, tiles)
            elif keeps:
                tiles, has_missing = self._kept_tiles(data, rows)
            else:
                has_missing = lines.read_tiles(data, rows, tiles)
            if statistics is not None:
                given, places = lines.plan["line"][lines.plan["is_set"] == 0], np.arange(rows.stop - start)
                tiles[places // TILE, given[:, None], places % TILE] = statistics[:, rows]
            trees = self._heads, self._nodes, self._sets, self._values, self.width
            walk(*trees, plan, lines.lookups, tiles, has_missing, leaves, out[rows])
            if data.is_sparse:
                write_entries(*entries, True, tiles)

    def _kept_tiles(self, data: Data, rows: slice) -> tuple[np.ndarray, bool]:
        """Tiles that stay with the table, for the next tree: validation scores ask tree after tree."""

        def read() -> tuple[np.ndarray, bool]:
            tiles = self._lines.new_tiles(rows.stop - rows.start)
            return tiles, self._lines.read_tiles(data, rows, tiles)

        # `walk` writes its lookups into the tiles, so with lookups they belong to one thread.
        owner = threading.get_ident() if len(self._lines.plan) else None
        return data.cached((Lines, rows.start, rows.stop), read, (self._lines.features.tobytes(), owner))

    @functools.cached_property
    def _sweep(self) -> tuple[Sweep, np.ndarray] | None:
        splits_by_tree = [tree.splits for tree in self.trees]
        plan = plan_sweep(splits_by_tree, self._sets, self.trees[0].encoding.n_words, self._lines)
        if plan is None:
            return None
        is_leaf = self._nodes["left"] == np.arange(len(self._nodes))
        first_values = np.where(is_leaf, ~self._nodes["threshold"], 0)
        return plan, self._values[first_values + np.arange(self.width)[:, None]]

    def _sweep_rows(self, data: Data, span: slice, out: np.ndarray) -> None:
        assert self._sweep is not None
        lines, (plan, node_values) = self._lines, self._sweep
        size = min(span.stop - span.start, SWEEP_ROWS * max(1, 256 // max(lines.n_lines, 1)))
        block = np.empty(
            (len(lines.features), size + 8)
        )  # Padded, so that lines fall into different cache sets.
        codes, rungs = aligned_zeros((lines.n_lines + 1, SWEEP_ROWS), np.uint8), np.empty(256 + 16)
        long_codes = np.empty((lines.n_lines, SWEEP_ROWS), dtype=np.uint16)
        sums = np.empty((out.shape[1], SWEEP_ROWS))
        for start in range(span.start, span.stop, size):
            check_cancelled()
            rows = slice(start, min(start + size, span.stop))
            data.read_block(lines.features, rows, block)
            sweep(
                plan,
                self._heads,
                node_values,
                lines.plan,
                lines.lookups,
                block,
                rungs,
                codes,
                long_codes,
                sums,
                out[rows],
            )
