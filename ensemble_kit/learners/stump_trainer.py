"""Sorts a table once, so that each stump costs one running sum for each column."""

from typing import Any

import attrs
import numpy as np

from ensemble_kit.data.binning import threshold_between
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.encoding import Encoder
from ensemble_kit.parallel import each, n_threads
from ensemble_kit.protocols import Task
from ensemble_kit.trees.forest import Forest
from ensemble_kit.trees.records import SPLIT
from ensemble_kit.trees.stump_search import (
    CUT,
    N_CODES,
    Sorted,
    Weights,
    new_scratch,
    place_rows,
    round_weights,
    score_columns,
)
from ensemble_kit.trees.tree import Tree

_TOTAL = 2.0**61
_TIE = 1e-12 * _TOTAL
_ROWS_TO_JUDGE = 10


@attrs.frozen(eq=False)
class Stump(Tree):
    plain_threshold: float = np.nan  #: exactly midway, where the tree's own lies a hair higher


class StumpTrainer:
    def __init__(self, data: Data, n_steps: int | None, use_gini: bool, draw: Task | None = None) -> None:
        self.data, self.n_steps, self.use_gini = data, n_steps, use_gini
        self.encoder, self._is_for_one_draw = Encoder(data), draw is not None
        self.encoding, self.grades = self.encoder.fit(draw.counts, draw.seed) if draw else self.encoder.fit()
        self._grade_rows = np.cumsum(self.encoder.is_statistic) - 1
        data.values  # noqa: B018 - converted once, before the threads ask for it
        is_set, n_columns = self.encoding.is_set, len(self.encoding.is_set)
        self._grids: dict[int, np.ndarray] = {}
        self._usual = np.zeros(n_columns)
        runs = each(self._sort_column, range(n_columns), heavy=len(data) > 2000 and not data.is_sparse)
        edges = np.cumsum([0, *(len(run) for column in runs for run in column)])
        entries = np.empty(edges[-1], dtype=np.uint32)
        for column in range(n_columns):  # One at a time, each freed as it goes, so that no two copies exist.
            np.concatenate(runs[column], out=entries[edges[3 * column] : edges[3 * column + 3]])
            runs[column] = []
        self._set_codes = [self._pooled_codes(column) for column in np.flatnonzero(is_set).tolist()]
        set_codes = [
            codes[self._positions(c)]
            for c, codes in zip(np.flatnonzero(is_set).tolist(), self._set_codes, strict=True)
        ]
        self.table = Sorted(
            entries=entries,
            runs=edges[3 * np.arange(n_columns)[:, None] + np.arange(4)],
            set_rows=np.where(is_set, np.cumsum(is_set) - 1, -1),
            set_codes=np.array(set_codes, dtype=np.uint8).reshape(-1, len(data)),
            labels=data.y.astype(np.int16),
        )
        self._costs = np.where(is_set, len(data), np.diff(edges[::3]))

    def _positions(self, column: int) -> np.ndarray:
        """A set column's categories from 1, with 0 for missing."""
        return np.nan_to_num(self.data.column(self.encoding.features[column]) + 1).astype(np.uint8)

    def _pooled_codes(self, column: int) -> np.ndarray:
        """The code of each of `_positions`: itself, or the pool's if it is too rare to judge."""
        counts = np.bincount(self._positions(column), minlength=N_CODES - 1)
        is_rare = counts < min(_ROWS_TO_JUDGE, np.sqrt(len(self.data)) / 2)
        is_rare[0] = False
        return np.where(counts == 0, 0, np.where(is_rare, N_CODES - 1, np.arange(N_CODES - 1)))

    def _sort_column(self, column: int) -> list[np.ndarray]:
        if self.encoding.is_set[column]:
            return [np.empty(0, dtype=np.uint32)] * 3
        if self.encoder.is_statistic[column]:
            rows, values = None, self.grades[self._grade_rows[column]].astype(float)
        else:
            rows, values = self.data.entries(self.encoding.features[column])
        has_zeros = len(values) < len(self.data)
        if self.n_steps and not self.encoder.is_statistic[column]:
            finite = np.append(values[np.isfinite(values)], [0.0] * has_zeros)
            low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
            grid = self._grids[column] = low + np.arange(-1, self.n_steps + 1) * ((high - low) / self.n_steps)
            values = np.where(np.isnan(values), np.nan, self._up_to_grid(grid, values))
        if has_zeros:
            usual = self._up_to_grid(self._grids[column], 0.0) if column in self._grids else 0.0
        else:
            usual = _most_common(values)
        self._usual[column] = usual
        order = np.flatnonzero(values != usual)
        values = values.take(order)
        n_present, ranks = len(values) - np.count_nonzero(np.isnan(values)), values.argsort()
        values, order = values.take(ranks), order.take(ranks)
        rows = (order if rows is None else rows.take(order)).astype(np.uint32)
        first, changes = np.searchsorted(values, usual), values[1:] != values[:-1]
        is_cut = np.concatenate([changes[: max(first - 1, 0)], [True] * (1 + bool(first)), changes[first:]])
        rows[:n_present] += is_cut[:n_present].astype(np.uint32) << 31
        return [rows[n_present:], rows[:first], rows[first:n_present][::-1]]

    @staticmethod
    def _up_to_grid(grid: np.ndarray, values: Any) -> Any:
        """The lowest threshold that each value is at or below, so that only the grid's cuts remain."""
        return np.append(grid, np.inf)[np.searchsorted(grid, values)]

    def fit_member(self, task: Task, out: np.ndarray | None = None) -> Stump:
        if len(self.grades) and task.counts is not None and not self._is_for_one_draw:
            # A row that is left out of the bag must not reach the stump through a category's mean either.
            return StumpTrainer(self.data, self.n_steps, self.use_gini, task).fit_member(task, out)
        n_rows, n_classes = len(self.data), len(self.data.classes)
        drawn = np.asarray(task.weights if task.counts is None else task.weights * task.counts, dtype=float)
        if drawn.shape != (n_rows,) or not 0 < (total := drawn.sum()) < np.inf:
            raise ValueError(f"The task needs a weight for each of the {n_rows} rows, not all 0.")
        weights = Weights(
            np.empty(n_rows, dtype=np.int64), np.zeros(n_classes, dtype=np.int64), self.use_gini
        )
        round_weights(self.table.labels, drawn, _TOTAL / total, weights.rows, weights.classes)

        features = self.encoding.features
        allowed = (
            np.arange(len(features))
            if task.features is None
            else np.flatnonzero(np.isin(features, task.features))
        )
        columns = np.concatenate([[-1], allowed])
        merits = self._score(weights, columns)
        floor = merits.max() - _TIE
        column = int(columns[np.argmax(merits >= floor)])
        is_right = np.zeros(n_rows, dtype=np.uint8)
        if column < 0:  # No cut is best, and all rows go left; or right, on the textbook's grid.
            column, right, cut = int(allowed[0]), 0 * weights.classes, (np.inf, False, np.inf)
            if self.encoding.is_set[column]:
                cut = 0.0, False, np.nan
            elif n_classes == 2 and (lowest := self._below_all(column)) is not None:
                is_right[:], right, cut = 1, weights.classes, (lowest, True, lowest)
        else:
            sums, found = new_scratch(n_classes)
            place_rows(self.table, weights, column, floor, sums, found, is_right)
            right = sums[0]
            cut = self._cut(column, found, 2 * right.sum() > weights.classes.sum())

        sides = np.array([weights.classes - right, right], dtype=float)
        sizes = sides.sum(axis=1, keepdims=True)
        shares = sides / np.maximum(sizes, 1)
        if not sizes[0, 0]:  # On that grid, the two sides always predict opposite classes.
            shares[0] = np.arange(n_classes) != shares[1].argmax()
        if not sizes[1, 0]:
            shares[1] = shares[0]
        gain = (merits.max() - merits[0]) / _TOTAL
        splits = np.array([(cut[0], 0, column, gain, cut[1])], dtype=SPLIT)
        leaf_weights = (sizes[:, 0] * (total / _TOTAL)).astype(np.float32)
        if out is not None:
            for position in range(n_classes):
                shares[:, position].take(is_right, out=out[:, position], mode="clip")
        return Stump(self.encoding, splits, shares, None, leaf_weights, total, plain_threshold=cut[2])

    def replay(self, stump: Stump, out: np.ndarray) -> None:
        is_own = len(self.grades) and stump.encoding.digest == self.encoding.digest
        out[:] = Forest.of_one(stump).output(self.data, self.grades + 1 if is_own else None)

    def _score(self, weights: Weights, columns: np.ndarray) -> np.ndarray:
        merits, work = np.empty(len(columns)), np.cumsum(self._costs[columns] * (columns >= 0))
        n_parts = int(min(n_threads(), work[-1] // 100_000 + 1))
        edges = [0, *np.searchsorted(work, np.arange(1, n_parts) * work[-1] / n_parts, "right"), len(columns)]

        def score_part(part: int) -> None:
            span = slice(edges[part], edges[part + 1])
            score_columns(
                self.table, weights, columns[span], merits[span], *new_scratch(len(weights.classes))
            )

        each(score_part, range(n_parts))
        return merits

    def _below_all(self, column: int) -> float | None:
        """The grid's first threshold, if the column has a grid and no value is at or below that."""
        if column not in self._grids:
            return None
        lowest = float(self._grids[column][0])
        return None if (self.data.column(self.encoding.features[column]) <= lowest).any() else lowest

    def _cut(self, column: int, found: np.ndarray, right_is_heavier: bool) -> tuple[float, bool, float]:
        """The threshold, the side for missing values and the plain threshold of what `place_rows` found."""
        if self.encoding.is_set[column]:
            codes = self._set_codes[self.table.set_rows[column]]
            has_missing = self.table.set_codes[self.table.set_rows[column]].min() == 0
            goes_right = (found[0] >> codes) & 1
            goes_right[codes == 0] = goes_right[0] if has_missing else right_is_heavier
            return float(goes_right @ (1 << np.arange(len(codes)))), bool(goes_right[0]), np.nan
        (run, length, joins), runs = found[:3], self.table.runs[column]
        missing_right = bool((run == 2) == joins) if runs[1] > runs[0] else right_is_heavier
        if length == 0:
            return np.inf, True, np.inf
        place = runs[run] + length
        inner = self._value(column, place) if place < runs[run + 1] else self._usual[column]
        low, high = sorted([self._value(column, place - 1), float(inner)])
        if column in self._grids:
            return low, missing_right, low
        threshold = threshold_between.py_func(low, high)
        return threshold, missing_right, low / 2 + high / 2 if threshold > low else low

    def _value(self, column: int, place: int) -> float:
        row = int(self.table.entries[place]) % CUT
        if self.encoder.is_statistic[column]:
            return float(self.grades[self._grade_rows[column], row])
        value = self.data.value(row, self.encoding.features[column])
        return float(self._up_to_grid(self._grids[column], value)) if column in self._grids else value


def _most_common(values: np.ndarray) -> float:
    """Judged from a sample: any value gives the same stumps, and a common one gives them sooner."""
    sample = values[:: 1 + len(values) // 1000]
    distinct, counts = np.unique(sample[sample == sample], return_counts=True)
    return distinct[counts.argmax()] if len(distinct) else np.fmax.reduce(values, initial=-np.inf)
