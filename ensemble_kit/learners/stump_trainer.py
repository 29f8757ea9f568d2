"""Bins a table once, so that each stump costs one histogram and an exact search inside a few bins."""

import attrs
import numpy as np

from ensemble_kit.data.binning import DENSE, SPARSE, bin_columns, threshold_between
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.encoding import Encoder, look_up
from ensemble_kit.jit.elementary import weighted_sum
from ensemble_kit.jit.memory import plain
from ensemble_kit.jit.parallel import each, n_threads
from ensemble_kit.learners.stump_grid import Grid
from ensemble_kit.protocols import Task
from ensemble_kit.trees.histogram.layout import make_row_layout
from ensemble_kit.trees.records import SPLIT, BinnedDataset
from ensemble_kit.trees.stump.class_histogram import build_class_histogram, complete_histogram
from ensemble_kit.trees.stump.sorted_bins import CAN_CUT, SortedBins
from ensemble_kit.trees.stump.splitting import (
    N_CODES,
    StumpBuffers,
    StumpDataset,
    best_high_cardinality_split,
    make_buffers,
    score_columns,
    write_outputs,
)
from ensemble_kit.trees.tree import Tree

_TOTAL = 2.0**61
_TIE = 1e-12 * _TOTAL
_MIN_CATEGORY_ROWS = 10
_MAX_SUMS = 1 << 24  # With very many classes and columns, fewer bins keep a histogram to about this size.
_CODES_PER_THREAD = 300_000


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
        self.encoding, quantized_statistics = encoder.fit(draw.counts, draw.seed) if draw else encoder.fit()
        features, is_set = self.encoding.features, encoder.is_set & ~encoder.is_high_cardinality
        on_grid = np.flatnonzero(~encoder.is_set & ~encoder.is_statistic).tolist() if n_steps else []
        self._grids = {column: Grid(data, features[column], n_steps or 0) for column in on_grid}
        max_bins = min(max(_MAX_SUMS // (len(data.classes) * len(features)), 16), 255)
        self.dataset = BinnedDataset.of(
            bin_columns(encoder, quantized_statistics, max_bins, self._steps if n_steps else None),
            len(data.schema),
        )
        self.statistics = quantized_statistics + 1
        self._layout = make_row_layout(self.dataset, self.statistics, 1)

        columns, column_slices = self.dataset.columns, self._layout.column_slices
        first_bins = np.full(len(columns), -1)
        first_bins[column_slices["column"][:-1]] = column_slices["first_bin"][:-1]
        # For each bin.
        self._column_of = np.repeat(column_slices["column"][:-1], np.diff(column_slices["start"]))
        codes = np.arange(len(self._column_of)) - first_bins[self._column_of]
        codes[encoder.is_high_cardinality[self._column_of]] = 0  # Their bins stand for no values.
        bins = columns["first_bin"][self._column_of] + np.maximum(codes - 1, 0)
        self._high_cardinality_bins = {
            column: slice(first_bins[column], first_bins[column] + columns["n_bins"][column] + 1)
            for column in self.encoding.frequent_codes
            if first_bins[column] >= 0
        }
        first_bins[encoder.is_high_cardinality] = -1
        self._labels = data.y.astype(np.int16)
        merged_codes = []
        if is_set.any():
            sizes = self._build_histogram(np.ones(len(data)), 1.0).histogram.sum(axis=0)
            for column in np.flatnonzero(is_set):
                merged_codes.append(
                    self._merge_rare(sizes[first_bins[column] :][: columns["n_bins"][column] + 1])
                )
        self._sorted = SortedBins(self.dataset, first_bins, len(codes), self._values_at)
        self._stump_dataset = StumpDataset(
            columns=columns,
            first_bins=first_bins,
            is_mixed=(codes > 0) & (self.dataset.lowest[bins] < self.dataset.highest[bins]),
            merged_codes=np.array(merged_codes, dtype=np.int64).reshape(-1, N_CODES - 1),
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
        dataset = self.dataset
        _, _, _, _, storage, start, stop, default_code, *_ = dataset.columns[column].item()
        if storage != SPARSE:
            return (dataset.codes if storage == DENSE else self.statistics)[start]
        codes = np.full(len(self.data), default_code, dtype=np.uint8)
        codes[dataset.entry_rows[start:stop]] = dataset.entry_codes[start:stop]
        return codes

    def _merge_rare(self, sizes: np.ndarray) -> np.ndarray:
        """For each code of a categorical column: itself, one shared code if it is rare, or 0 if unused."""
        counts = np.zeros(N_CODES - 1, dtype=np.int64)
        counts[: len(sizes)] = sizes
        is_rare = counts < min(_MIN_CATEGORY_ROWS, np.sqrt(len(self.data)) / 2)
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
        weights = (
            self._build_histogram(drawn, _TOTAL / total)
            if total > 1e-200
            else self._build_histogram(drawn / total, _TOTAL)
        )
        columns = np.arange(-1, len(features))
        if task.features is not None:
            columns = columns[np.append(True, np.isin(features, task.features))]
        column, gain = self._best_column(weights, columns)
        in_set = None  # Whether each code goes right.
        for candidate in sorted(self._high_cardinality_bins.keys() & columns.tolist()):
            sums = weights.histogram[:, self._high_cardinality_bins[candidate]]
            if (found := best_high_cardinality_split(sums, self.use_gini)) and found[
                0
            ] > gain * _TOTAL + _TIE:
                column, gain, in_set, left = candidate, found[0] / _TOTAL, found[1], found[2]
        if in_set is not None:
            cut, fold_codes = (
                (0.0, in_set[0], np.nan),
                self.dataset.fold_codes[self.dataset.columns["start"][column]],
            )
            is_right = np.empty(n_rows, dtype=np.uint8)
            look_up(in_set.repeat(2).view(np.uint8), fold_codes, is_right)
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
                in_set, is_right = self._apply_set(column, int(weights.found["code"][0]), right_is_heavier)
                cut = 0.0, in_set[0], np.nan
            else:
                cut, is_right = self._apply_cut(column, weights.found, right_is_heavier)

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
            write_outputs(is_right[:n_rows], shares, out.T)
            leaf_weights = self._row_weights(is_right[:n_rows])
        return Stump(
            self.encoding, splits, _words(in_set), shares, None, leaf_weights, total, plain_threshold=cut[2]
        )

    def _row_weights(self, is_right: np.ndarray) -> np.ndarray:
        """In boosting, each side keeps its rows' own weight, as a tree's leaves do."""
        weights = self.data.weights
        if not self.data.is_weighted:
            n_right = np.count_nonzero(is_right)
            return np.array([len(is_right) - n_right, n_right], dtype=np.float32)
        sides = [weighted_sum(is_right == side, weights) for side in (0, 1)]
        return np.array(sides, dtype=np.float32)

    def replay(self, stump: Stump, out: np.ndarray) -> None:
        out[:] = stump.training_output(self.data, self.encoding, self.statistics)

    def _build_histogram(self, weights: np.ndarray, scale: float) -> StumpBuffers:
        layout, n_rows = self._layout, len(weights)
        n_parts = min(
            (layout.row_bytes.size + 2 * len(layout.csr_bins)) // _CODES_PER_THREAD or 1, n_threads()
        )
        quantized = np.empty(n_rows, dtype=np.int64)

        def build_part(part: int) -> np.ndarray:
            histogram = np.zeros((len(self.data.classes), len(self._column_of) + 1), dtype=np.int64)
            span = n_rows * part // n_parts, n_rows * (part + 1) // n_parts
            build_class_histogram(layout, self._labels, weights, scale, *span, quantized, histogram)
            return histogram

        histogram, *others = each(build_part, range(n_parts))
        for other in others:
            histogram += other
        complete_histogram(self.dataset.columns, layout, histogram)
        return make_buffers(quantized, histogram)

    def _best_column(self, buffers: StumpBuffers, columns: np.ndarray) -> tuple[int, float]:
        """The first column with the best score, whose cut is left in `buffers`; and its gain."""

        def score_listed(listed: np.ndarray, min_bound: float, min_score: float) -> np.ndarray:
            scores = np.empty(len(listed))
            score_columns(self._stump_dataset, buffers, listed, min_bound, min_score, scores)
            return scores

        scores = score_listed(columns, np.inf, np.inf)
        min_bound = scores.max() - 2 * _TIE
        if len(bins := np.flatnonzero(buffers.bounds >= min_bound)):
            self._sorted.sort(bins, self._column_of[bins])
            searched = np.flatnonzero(np.bincount(self._column_of[bins]))
            scores[np.searchsorted(columns, searched)] = score_listed(searched, min_bound, np.inf)
        best = scores.max()
        first = np.argmax(scores >= best - _TIE)
        score_listed(columns[first : first + 1], best - 2 * _TIE, best - _TIE)
        return int(columns[first]), (best - scores[0]) / _TOTAL

    def _apply_set(self, column: int, bits: int, right_is_heavier: bool) -> tuple[np.ndarray, np.ndarray]:
        """Which codes of a categorical column go right, and which rows."""
        codes, is_right = self._codes(column), np.empty(len(self.data), dtype=np.uint8)
        merged_codes = self._stump_dataset.merged_codes[self._stump_dataset.set_rows[column]]
        in_set = (bits >> merged_codes) & 1 > 0
        in_set[merged_codes == 0] = in_set[0] if codes.min() == 0 else right_is_heavier
        look_up(in_set.view(np.uint8), codes, is_right)
        return in_set, is_right

    def _apply_cut(
        self, column: int, found: np.ndarray, right_is_heavier: bool
    ) -> tuple[tuple[float, bool, float], np.ndarray]:
        """The threshold, the side for missing values and the plain threshold; and which rows go right."""
        codes, is_right = self._codes(column), np.empty(len(self.data) + 1, dtype=np.uint8)
        (code, entry, missing_left), has_missing = found.item(), codes.min() == 0
        _, _, n_bins, first_bin, *_ = self.dataset.columns[column].item()
        sides = (np.arange(256) > code).view(np.uint8)
        sides[0] = missing_right = not missing_left if has_missing else bool(right_is_heavier)
        if entry < 0:
            look_up(sides, codes, is_right)
            if code == n_bins:
                return (np.inf, True, np.inf), is_right
            low, high = (
                float(self.dataset.highest[first_bin + code - 1]),
                float(self.dataset.lowest[first_bin + code]),
            )
        else:
            start, stop = self._sorted.spans[self._stump_dataset.first_bins[column] + code]
            rows, n_left = self._sorted.entries[start:stop] % CAN_CUT, entry + 1 - start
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
