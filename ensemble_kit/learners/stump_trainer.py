"""Bins a table once, so that each stump costs one histogram and a close look at a few bins."""

import attrs
import numpy as np

from ensemble_kit.data.binning import DENSE, SPARSE, bin_columns, threshold_between
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.encoding import Encoder, look_up
from ensemble_kit.jit.memory import plain
from ensemble_kit.jit.parallel import each, n_threads
from ensemble_kit.learners.stump_grid import Grid
from ensemble_kit.protocols import Task
from ensemble_kit.trees.histogram.layout import lay_out
from ensemble_kit.trees.records import SPLIT, Table
from ensemble_kit.trees.stump.class_histogram import complete, count_classes
from ensemble_kit.trees.stump.search import (
    N_CODES,
    Search,
    Weights,
    best_pooled_set,
    choose_by_side,
    score_columns,
    weights_of,
)
from ensemble_kit.trees.stump.sorted_bins import CUT, SortedBins
from ensemble_kit.trees.tree import Tree

_TOTAL = 2.0**61
_TIE = 1e-12 * _TOTAL
_ROWS_TO_JUDGE = 10
_MOST_SUMS = 1 << 24  # With very many classes and columns, fewer bins keep a histogram to about this size.
_CELLS_PER_THREAD = 300_000


@attrs.frozen(eq=False)
class Stump(Tree):
    plain_threshold: float = np.nan  #: exactly midway, where the tree's own lies a hair higher


def _words(in_set: np.ndarray | None) -> np.ndarray:
    if in_set is None:
        return np.empty(0, dtype=np.uint32)
    padded = np.append(in_set, np.zeros(-len(in_set) % 32, dtype=bool))
    return np.packbits(padded, bitorder="little").view("<u4").astype(np.uint32)


class StumpTrainer:
    def __init__(self, data: Data, n_steps: int | None, use_gini: bool, draw: Task | None = None) -> None:
        self.data, self.n_steps, self.use_gini = data, n_steps, use_gini
        encoder, self._is_for_one_draw = Encoder(data), draw is not None
        self.encoding, grades = encoder.fit(draw.counts, draw.seed) if draw else encoder.fit()
        features, is_set = self.encoding.features, encoder.is_set & ~encoder.is_pooled
        on_grid = np.flatnonzero(~encoder.is_set & ~encoder.is_statistic).tolist() if n_steps else []
        self._grids = {column: Grid(data, features[column], n_steps or 0) for column in on_grid}
        max_bins = min(max(_MOST_SUMS // (len(data.classes) * len(features)), 16), 255)
        self.table = Table.of(bin_columns(encoder, grades, max_bins, self._steps), len(data.schema))
        self.statistics = grades + 1
        self._layout = lay_out(self.table, self.statistics, 1)

        columns, places = self.table.columns, self._layout.places
        first_cells = np.full(len(columns), -1)
        first_cells[places["column"][:-1]] = places["first_bin"][:-1]
        self._column_of = np.repeat(places["column"][:-1], np.diff(places["start"]))  # For each cell.
        codes = np.arange(len(self._column_of)) - first_cells[self._column_of]
        codes[encoder.is_pooled[self._column_of]] = 0  # Their bins stand for no values.
        bins = columns["first_bin"][self._column_of] + np.maximum(codes - 1, 0)
        self._pooled_cells = {
            column: slice(first_cells[column], first_cells[column] + columns["n_bins"][column] + 1)
            for column in self.encoding.pools
            if first_cells[column] >= 0
        }
        first_cells[encoder.is_pooled] = -1
        self._labels = data.y.astype(np.int16)
        pools = []
        if is_set.any():
            sizes = self._count(np.ones(len(data)), 1.0).histogram.sum(axis=0)
            for column in np.flatnonzero(is_set):
                pools.append(self._pooled(sizes[first_cells[column] :][: columns["n_bins"][column] + 1]))
        self._sorted = SortedBins(self.table, first_cells, len(codes), self._values_at)
        self._search = Search(
            columns=columns,
            first_cells=first_cells,
            is_mixed=(codes > 0) & (self.table.lowest[bins] < self.table.highest[bins]),
            pools=np.array(pools, dtype=np.int64).reshape(-1, N_CODES - 1),
            set_rows=np.cumsum(is_set) - 1,
            spans=self._sorted.spans,
            entries=self._sorted.entries,
            labels=self._labels,
            use_gini=use_gini,
        )

    def _steps(self, column: int, values: np.ndarray) -> np.ndarray:
        return self._grids[column].steps(values) if column in self._grids else values

    def _values_at(self, column: int, rows: np.ndarray) -> np.ndarray:
        return self._steps(column, self.data.values_at(self.encoding.features[column], rows))

    def _codes(self, column: int) -> np.ndarray:
        table = self.table
        _, _, _, _, storage, start, stop, usual_code, *_ = table.columns[column].item()
        if storage != SPARSE:
            return (table.codes if storage == DENSE else self.statistics)[start]
        codes = np.full(len(self.data), usual_code, dtype=np.uint8)
        codes[table.entry_rows[start:stop]] = table.entry_codes[start:stop]
        return codes

    def _pooled(self, sizes: np.ndarray) -> np.ndarray:
        """For each of a set column's codes: itself, the pool's if it is too rare to judge, or 0 if unused."""
        counts = np.zeros(N_CODES - 1, dtype=np.int64)
        counts[: len(sizes)] = sizes
        is_rare = counts < min(_ROWS_TO_JUDGE, np.sqrt(len(self.data)) / 2)
        is_rare[0] = False
        return np.where(counts == 0, 0, np.where(is_rare, N_CODES - 1, np.arange(N_CODES - 1)))

    def fit_member(self, task: Task, out: np.ndarray | None = None) -> Stump:
        if not (task.learns_y or np.array_equal(task.labels, self._labels)):
            relabelled = attrs.evolve(self.data, y=task.labels)
            return StumpTrainer(relabelled, self.n_steps, self.use_gini).fit_member(task, out)
        if len(self.statistics) and task.counts is not None and not self._is_for_one_draw:
            # A row that is left out of the bag must not reach the stump through a category's mean either.
            return StumpTrainer(self.data, self.n_steps, self.use_gini, task).fit_member(task, out)
        n_rows, n_classes, features = len(self.data), len(self.data.classes), self.encoding.features
        drawn = plain(task.weights if task.counts is None else task.weights * task.counts, float)
        if drawn.shape != (n_rows,) or not 0 < (total := drawn.sum()) < np.inf:
            raise ValueError(f"The task needs a weight for each of the {n_rows} rows, not all 0.")
        # The unit for a tiny total would overflow.
        weights = self._count(drawn, _TOTAL / total) if total > 1e-200 else self._count(drawn / total, _TOTAL)
        columns = np.arange(-1, len(features))
        if task.features is not None:
            columns = columns[np.append(True, np.isin(features, task.features))]
        column, gain = self._best_column(weights, columns)
        in_set = None  # Whether each code goes right.
        for pooled in sorted(self._pooled_cells.keys() & columns.tolist()):
            sums = weights.histogram[:, self._pooled_cells[pooled]]
            if (found := best_pooled_set(sums, self.use_gini)) and found[0] > gain * _TOTAL + _TIE:
                column, gain, in_set, left = pooled, found[0] / _TOTAL, found[1], found[2]
        if in_set is not None:
            cut, halves = (0.0, in_set[0], np.nan), self.table.halves[self.table.columns["start"][column]]
            is_right = np.empty(n_rows, dtype=np.uint8)
            look_up(in_set.repeat(2).view(np.uint8), halves, is_right)
        elif column < 0:  # No cut is best, and all rows go left; or right, on the textbook's grid.
            column, left, cut = int(columns[1]), weights.classes, (np.inf, False, np.inf)
            if self.encoding.is_set[column]:
                cut, in_set = (0.0, False, np.nan), np.zeros(1, dtype=bool)
            elif (
                n_classes == 2
                and column in self._grids
                and (lowest := self._grids[column].below_all) is not None
            ):
                left, cut = 0 * left, (lowest, True, lowest)
            is_right = np.full(n_rows, cut[1], dtype=np.uint8)
        else:
            left = weights.sums[0]
            right_is_heavier = 2 * left.sum() < weights.classes.sum()
            if self.encoding.is_set[column]:
                in_set, is_right = self._set(column, int(weights.found["code"][0]), right_is_heavier)
                cut = 0.0, in_set[0], np.nan
            else:
                cut, is_right = self._cut(column, weights.found, right_is_heavier)

        sides = np.array([left, weights.classes - left], dtype=float)
        sizes = sides.sum(axis=1, keepdims=True)
        shares = sides / np.maximum(sizes, 1)
        if not sizes[0, 0]:  # On that grid, the two sides always predict opposite classes.
            shares[0] = np.arange(n_classes) != shares[1].argmax()
        if not sizes[1, 0]:
            shares[1] = shares[0]
        splits = np.array([(cut[0], 0, column, gain, cut[1])], dtype=SPLIT)
        leaf_weights = (sizes[:, 0] * (total / _TOTAL)).astype(np.float32)
        if out is not None:
            if out.shape != (n_rows, n_classes):
                raise ValueError(f"`out` must have shape {n_rows, n_classes}, not {out.shape}.")
            choose_by_side(is_right[:n_rows], shares, out.T)
        return Stump(
            self.encoding, splits, _words(in_set), shares, None, leaf_weights, total, plain_threshold=cut[2]
        )

    def replay(self, stump: Stump, out: np.ndarray) -> None:
        out[:] = stump.training_output(self.data, self.encoding, self.statistics)

    def _count(self, weights: np.ndarray, unit: float) -> Weights:
        layout, n_rows = self._layout, len(weights)
        n_parts = min(
            (layout.row_bytes.size + 2 * len(layout.list_cells)) // _CELLS_PER_THREAD or 1, n_threads()
        )
        rounded = np.empty(n_rows, dtype=np.int64)

        def count_part(part: int) -> np.ndarray:
            histogram = np.zeros((len(self.data.classes), len(self._column_of) + 1), dtype=np.int64)
            span = n_rows * part // n_parts, n_rows * (part + 1) // n_parts
            count_classes(layout, self._labels, weights, unit, *span, rounded, histogram)
            return histogram

        histogram, *others = each(count_part, range(n_parts))
        for other in others:
            histogram += other
        complete(self.table.columns, layout, histogram)
        return weights_of(rounded, histogram)

    def _best_column(self, weights: Weights, columns: np.ndarray) -> tuple[int, float]:
        """The first column with the best merit, whose cut is left in `weights`; and its gain."""

        def score(listed: np.ndarray, bar: float, floor: float) -> np.ndarray:
            merits = np.empty(len(listed))
            score_columns(self._search, weights, listed, bar, floor, merits)
            return merits

        merits = score(columns, np.inf, np.inf)
        bar = merits.max() - 2 * _TIE
        if len(cells := np.flatnonzero(weights.bounds >= bar)):
            self._sorted.sort(cells, self._column_of[cells])
            opened = np.flatnonzero(np.bincount(self._column_of[cells]))
            merits[np.searchsorted(columns, opened)] = score(opened, bar, np.inf)
        best = merits.max()
        first = np.argmax(merits >= best - _TIE)
        score(columns[first : first + 1], best - 2 * _TIE, best - _TIE)
        return int(columns[first]), (best - merits[0]) / _TOTAL

    def _set(self, column: int, bits: int, right_is_heavier: bool) -> tuple[np.ndarray, np.ndarray]:
        """Which codes of a set column go right, and which rows."""
        codes, is_right = self._codes(column), np.empty(len(self.data), dtype=np.uint8)
        pools = self._search.pools[self._search.set_rows[column]]
        in_set = (bits >> pools) & 1 > 0
        in_set[pools == 0] = in_set[0] if codes.min() == 0 else right_is_heavier
        look_up(in_set.view(np.uint8), codes, is_right)
        return in_set, is_right

    def _cut(
        self, column: int, found: np.ndarray, right_is_heavier: bool
    ) -> tuple[tuple[float, bool, float], np.ndarray]:
        """The threshold, the side for missing values and the plain threshold; and which rows go right."""
        codes, is_right = self._codes(column), np.empty(len(self.data) + 1, dtype=np.uint8)
        (code, entry, missing_left), has_missing = found.item(), codes.min() == 0
        _, _, n_bins, first_bin, *_ = self.table.columns[column].item()
        sides = (np.arange(256) > code).view(np.uint8)
        sides[0] = missing_right = not missing_left if has_missing else bool(right_is_heavier)
        if entry < 0:
            look_up(sides, codes, is_right)
            if code == n_bins:
                return (np.inf, True, np.inf), is_right
            low, high = (
                float(self.table.highest[first_bin + code - 1]),
                float(self.table.lowest[first_bin + code]),
            )
        else:
            start, stop = self._sorted.spans[self._search.first_cells[column] + code]
            rows, n_left = self._sorted.entries[start:stop] % CUT, entry + 1 - start
            pair = rows[n_left - 1 : n_left + 1]
            low, high = np.where(pair < len(codes), self._values_at(column, pair % len(codes)), 0.0).tolist()
            sides[code] = low < 0  # For zeros that are not listed.
            look_up(sides, codes, is_right)
            is_right[rows] = np.arange(len(rows)) >= n_left
        if column in self._grids:
            threshold = self._grids[column].threshold_above(low)
            return (threshold, missing_right, threshold), is_right
        threshold = threshold_between.py_func(low, high)
        return (threshold, missing_right, low / 2 + high / 2 if threshold > low else low), is_right
