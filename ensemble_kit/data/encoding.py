"""How features become the columns that trees split.

Numbers, dates and ordered categories are one column each. So is a feature with few categories, which a
tree splits into any two sets. With many categories there is always a set that fits the noise, so such a
feature is replaced by *statistics*: how common each category is, and its mean target. A training row's
mean is cross-fitted, taken from other rows only, so a tree cannot read the row's own target from it.
"""

import functools
import hashlib
from typing import Any

import attrs
import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.machine.compiling import kernel
from ensemble_kit.machine.elementary import weighted_sum
from ensemble_kit.machine.instructions import opaque
from ensemble_kit.machine.vectors import join, load, store

MAX_SET_LEVELS = 31  # With missing values, a set then fits in 32 bits.
N_GRADES = 128  # A statistic is a whole number below this.
_N_RANKS = N_GRADES // 2
_N_FOLDS = 5
_PRIOR_ROWS = 10.0  # A category's mean starts as the mean of all rows, held as firmly as this many rows.
_MAX_MEANS = 8  # More targets or classes than this are reduced to their main directions.


@attrs.frozen(slots=False, eq=False)
class Encoding:
    """The columns of a fitted tree."""

    features: np.ndarray  #: (n_columns,) the feature that each column is made from, ascending
    is_set: np.ndarray  #: (n_columns,) whether the column holds category positions, split by set
    grades: dict[int, np.ndarray]  #: for each statistic's column: a grade for each category, then for missing

    @functools.cached_property
    def digest(self) -> bytes:
        """Equal for encodings that give equal columns."""
        parts = (self.features, self.is_set, *self.grades.values())
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).digest()


class Encoder:
    """Plans the columns for some training data, and works out their statistics."""

    def __init__(self, data: Data) -> None:
        self.data = data
        n_targets = data.y[0].size if data.classes is None else len(data.classes)
        self._binary = data.classes is not None and n_targets == 2
        self._n_means = 1 if self._binary else min(n_targets, _MAX_MEANS)
        self._levels: dict[int, np.ndarray] = {}
        widths, is_set = np.ones(len(data.schema), dtype=int), np.zeros(len(data.schema), dtype=bool)
        for feature, column in enumerate(data.schema.columns):
            if column.kind == "category":
                n_levels = len(column.categories or ())
                # In a small table, even a few categories can be one for each row.
                is_set[feature] = n_levels <= min(MAX_SET_LEVELS, max(8, data.n_total // 2))
                if not is_set[feature]:
                    self._levels[feature] = np.nan_to_num(data.column(feature), nan=n_levels).astype(np.int32)
                    widths[feature] = 1 + self._n_means
        self.features = np.repeat(np.arange(len(widths)), widths)
        self.is_set = is_set[self.features]
        self.is_statistic = (widths > 1)[self.features]

    def fit(self, counts: np.ndarray | None = None, seed: int = 0) -> tuple[Encoding, np.ndarray]:
        """The encoding, and the training rows' grades (n_statistics, n), learned from the drawn rows."""
        grades: list[np.ndarray] = []
        training = np.empty((self.is_statistic.sum(), len(self.data)), dtype=np.uint8)
        if self._levels:
            weights = self.data.weights if counts is None else self.data.weights * counts
            folds = np.random.PCG64(seed).random_raw(len(weights) // 8 + 1).view(np.uint8)
            targets = self.data.targets.T[1:] if self._binary else self.data.targets.T
            targets = self._standardised(targets, weights)
            for feature, levels in self._levels.items():
                n_levels = len(self.data.schema.columns[feature].categories or ()) + 1
                cells, sums = np.empty_like(levels), np.zeros((_N_FOLDS + 1, n_levels, 2 + 4 * len(targets)))
                _add_up(levels, folds, weights, targets, cells, sums)
                for table in self._tables(np.ascontiguousarray(self.data.total(sums).transpose(2, 0, 1))):
                    look_up(table.ravel(), cells, training[len(grades)])
                    grades.append(table[_N_FOLDS].copy())
        columns = np.flatnonzero(self.is_statistic).tolist()
        return Encoding(self.features, self.is_set, dict(zip(columns, grades, strict=True))), training

    def _standardised(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The targets (k, n), centred and free of units."""
        total, weight = self.data.total, self.data.total(weights.sum())
        centred = targets - total(np.array([weighted_sum(row, weights) for row in targets]))[:, None] / weight
        spread = total(np.array([weighted_sum(np.abs(row), weights) for row in centred])) / weight
        centred *= 1 / np.where(spread > 0, spread, 1)[:, None]
        return centred

    def _tables(self, sums: np.ndarray) -> list[np.ndarray]:
        """Grades [fold, category] of the count and each mean. The last fold has learned from all rows."""
        rows, totals = sums[0], sums.sum(axis=1, keepdims=True)
        sizes = totals[1] - sums[1]
        means = (totals[2::4] - sums[2::4]) / (sizes + _PRIOR_ROWS)
        # A training row always counts itself, so the rarest grade that a tree can learn is "seen once".
        count = _rank(np.maximum(totals[0], 1), totals[0]).repeat(len(rows), axis=0)
        powers = totals[2:, 0]
        if not _matters(powers):  # Columns of noise would win some splits, so they are made constant.
            by_count = np.array([np.bincount(count[0], power, N_GRADES) for power in powers])
            return [count * _matters(by_count), *[np.zeros_like(count)] * self._n_means]
        if len(means) > self._n_means:
            directions = np.linalg.svd(means[:, -1] * np.sqrt(sizes[-1]), full_matrices=False)[0]
            means = np.tensordot(directions[:, : self._n_means].T, means, 1)
        return [count, *(_grade(table, rows) for table in means)]


@kernel
def look_up(table: Any, positions: Any, out: Any) -> None:
    """`table.take(positions)`, without making wide integers of the positions first."""
    for row in range(len(positions)):
        out[row] = table[np.uint64(positions[row])]


@kernel
def _add_up(levels: Any, folds: Any, weights: Any, targets: Any, cells: Any, sums: Any) -> None:
    """For each fold and category: the rows, their weight, and each weighted target with its square and
    fourth power and a 0. `folds` are random bytes. Left-out rows go in the last fold, with new rows."""
    for row in range(len(levels)):
        weight = weights[row]
        fold = max(folds[row] * _N_FOLDS >> 8, opaque(weight == 0) * _N_FOLDS)
        cells[row] = cell = fold * sums.shape[1] + levels[row]
        first = cell * sums.shape[2]
        store(sums, first, load(sums, first, 2) + join(float(opaque(weight > 0)), weight))
        for output in range(len(targets)):
            target, place = weight * targets[output, row], opaque(first + 2 + 4 * output)
            powers = join(join(target, target * target), join((target * target) ** 2, 0.0))
            store(sums, place, load(sums, place, 4) + powers)


def _matters(powers: np.ndarray) -> bool:
    """Whether the targets of rows in one group agree by two standard errors more than chance."""
    sums, squares, fourths = powers[0::4], powers[1::4], powers[2::4]
    return bool((sums**2 - squares).sum() > 2 * np.sqrt(max(2 * (squares**2 - fourths).sum(), 0)) + 1e-9)


def _rank(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Rank a statistic into steps of about equally many rows. A value that no row has joins the nearest."""
    grades = np.empty(table.shape, dtype=np.uint8)
    _rank_in_order(table.ravel(), rows.ravel(), table.argsort(axis=None), rows.sum(), grades.ravel())
    return grades


@kernel
def _rank_in_order(values: Any, rows: Any, order: Any, n_rows: float, grades: Any) -> None:
    n_graded, size, below, last_value, last_grade = 0, 0.0, 0.0, -np.inf, 0
    for place in range(len(order)):
        value = values[order[place]]
        size += rows[order[place]]
        if size and (place + 1 == len(order) or values[order[place + 1]] != value):
            grade = int((below + size / 2) * (_N_RANKS / n_rows))
            for cell in order[n_graded : place + 1]:
                grades[cell] = grade if values[cell] > (last_value + value) / 2 else last_grade
            n_graded, size, below, last_value, last_grade = place + 1, 0.0, below + size, value, grade
    for cell in order[n_graded:]:
        grades[cell] = last_grade


def _grade(means: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Half by rank and half by value, so that a few categories far from the rest are told apart too."""
    means = means.round(9)  # What is equal in one unit of the target stays equal in another.
    seen = means[rows > 0]
    low, high = seen.min(), seen.max()
    by_value = ((means - low) / (high - low or 1.0)).clip(0, 1) * _N_RANKS + 1e-6
    return _rank(means, rows) + by_value.astype(np.uint8)
