"""How features become the columns that trees split.

Numbers, dates and ordered categories are one column each. So is a feature with few categories, which a tree
splits into any two sets. A feature with many becomes several columns:

- *Statistics* (count and target encoding): how common each category is, and its mean target. A training row's
  mean is cross-fitted, taken from other rows only, so a tree cannot read the row's own target from it.
- A *high-cardinality* column of its frequent categories, in which the rare ones count as missing. A tree
  splits it into sets too, but only if the significance test in `trees.high_cardinality` passes.
"""

import functools
import hashlib

import attrs
import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.jit.compiling import kernel
from ensemble_kit.jit.elementary import weighted_sum
from ensemble_kit.jit.instructions import opaque
from ensemble_kit.jit.vectors import join, load, store

MAX_SET_LEVELS = 31  # With missing values, a set then fits in 32 bits.
MAX_FREQUENT_CATEGORIES = 2**15 - 1  # A fold code then fits in 16 bits.
_MIN_FREQUENT_ROWS = 4  # A category with fewer is rare.
N_STATISTIC_LEVELS = 128  # A statistic is a whole number below this.
_N_RANKS = N_STATISTIC_LEVELS // 2
_N_FOLDS = 5
_PRIOR_ROWS = 10.0  # The weight, in rows, of the overall mean in each category's smoothed mean.
_MAX_MEANS = 8  # More targets or classes than this are reduced to their principal components.
_MAX_DEVIATIONS = 6.0  # For the means, a target is clipped to this many standard deviations.
_MAX_CLIPS = 20
_SET_CODES = np.roll(np.arange(MAX_SET_LEVELS + 1, dtype=np.uint16), -1)


@attrs.frozen(slots=False, eq=False)
class Encoding:
    """The columns of a fitted tree."""

    features: np.ndarray  #: (n_columns,) the feature that each column is made from, ascending
    is_set: np.ndarray  #: (n_columns,) whether the column is split by sets of its codes
    #: For each statistic's column: its quantized value for each category, then for missing.
    statistics: dict[int, np.ndarray]
    #: For each high-cardinality column: a code for each category, then for missing.
    frequent_codes: dict[int, np.ndarray]

    @functools.cached_property
    def digest(self) -> bytes:
        """Equal for encodings that give equal columns."""
        parts = (self.features, self.is_set, *self.statistics.values(), *self.frequent_codes.values())
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).digest()

    @property
    def layout(self) -> tuple[object, ...]:
        """Equal for encodings that differ only in their statistics, whose trees can be packed together."""
        sizes = [(column, len(table)) for column, table in (self.statistics | self.frequent_codes).items()]
        return self.features.tobytes(), self.is_set.tobytes(), *sizes

    @functools.cached_property
    def n_words(self) -> np.ndarray:
        """(n_columns,) how many 32-bit words hold a set of each column's codes; 0 if it has no sets."""
        n_words = self.is_set.astype(np.int64)
        for column, codes in self.frequent_codes.items():
            n_words[column] += int(codes.max()) // 32
        return n_words

    def codes(self, column: int) -> np.ndarray:
        """A set's or a statistic's code for each category position. The last is for missing values, and for
        any position from there on. A statistic's code is its value plus 1."""
        if column in self.statistics:
            return self.statistics[column].astype(np.uint16) + 1
        return self.frequent_codes.get(column, _SET_CODES)


class Encoder:
    """Plans the columns for some training data, and computes their statistics."""

    def __init__(self, data: Data) -> None:
        self.data = data
        n_targets = data.y[0].size if data.classes is None else len(data.classes)
        self._binary = data.classes is not None and n_targets == 2
        self._n_means = 1 if self._binary else min(n_targets, _MAX_MEANS)
        self._categories: dict[int, np.ndarray] = {}
        widths, is_set = np.ones(len(data.schema), dtype=int), np.zeros(len(data.schema), dtype=bool)
        n_rows = data.workers.count(data)
        for feature, column in data.schema.not_numbers.items():
            if column.kind == "category":
                n_categories = len(column.categories or ())
                # In a small table, even a few categories can be one for each row.
                is_set[feature] = n_categories <= min(MAX_SET_LEVELS, max(8, n_rows // 2))
                if not is_set[feature]:
                    self._categories[feature] = np.nan_to_num(data.column(feature), nan=n_categories).astype(
                        np.int32
                    )
                    widths[feature] = 2 + self._n_means
        self.features = np.repeat(np.arange(len(widths)), widths)
        self.is_high_cardinality = (widths > 1)[self.features] & (np.diff(self.features, append=-1) != 0)
        self.is_statistic = (widths > 1)[self.features] & ~self.is_high_cardinality
        self.is_set = is_set[self.features] | self.is_high_cardinality
        # Duplicate rows together count as one row, and go in the same fold.
        self._duplicate_of = copies = data.copies if self._categories else None
        self._duplicate_weights = None if copies is None else 1 / np.bincount(copies)[copies]
        self.frequent_codes = {
            column: self._number_frequent(self.features[column])
            for column in np.flatnonzero(self.is_high_cardinality).tolist()
        }

    def _n_categories(self, feature: int) -> int:
        """The number of categories, plus one for the missing values."""
        return len(self.data.schema.columns[feature].categories or ()) + 1

    def _number_frequent(self, feature: int) -> np.ndarray:
        """Each category's code in a high-cardinality column: from 1 if it is frequent, and else 0."""
        sizes = self.data.workers.sum(
            np.bincount(self._categories[feature], self._duplicate_weights, self._n_categories(feature))
        )
        sizes = np.append(sizes[:-1].round(), 0)
        is_kept = sizes >= _MIN_FREQUENT_ROWS
        is_kept[np.argsort(-sizes, kind="stable")[MAX_FREQUENT_CATEGORIES:]] = False
        return (np.cumsum(is_kept) * is_kept).astype(np.uint16)

    def _random_bytes(self, seed: int) -> np.ndarray:
        """One for each row, and the same for duplicate rows."""
        drawn = np.random.PCG64(seed).random_raw(len(self.data) // 8 + 1).view(np.uint8)
        return drawn[: len(self.data)] if self._duplicate_of is None else drawn[self._duplicate_of]

    def fold_codes(self) -> np.ndarray:
        """(n_high_cardinality_columns, n) `2 * code + fold` for each training row.

        The fold is 0 or 1 at random, and always 0 for code 0.
        """
        fold_codes = np.empty((len(self.frequent_codes), len(self.data)), dtype=np.uint16)
        for line, (column, codes) in zip(fold_codes, self.frequent_codes.items(), strict=True):
            look_up(2 * codes, self._categories[self.features[column]], line)
            line += self._random_bytes(0) & (line > 0)
        return fold_codes

    def fit(self, counts: np.ndarray | None = None, seed: int = 0) -> tuple[Encoding, np.ndarray]:
        """The encoding, and the training rows' statistics (n_statistics, n), learned from the drawn rows."""
        statistics: list[np.ndarray] = []
        training = np.empty((self.is_statistic.sum(), len(self.data)), dtype=np.uint8)
        if self._categories:
            weights = self.data.weights if counts is None else self.data.weights * counts
            weights = weights if self._duplicate_weights is None else weights * self._duplicate_weights
            folds = self._random_bytes(seed)
            targets = self.data.targets.T[1:] if self._binary else self.data.targets.T
            if self.data.classes is None:
                targets = self._clipped(targets, weights)
            targets = self._standardised(targets, weights)[0]
            for feature, categories in self._categories.items():
                positions = np.empty_like(categories)
                sums = np.zeros((_N_FOLDS + 1, self._n_categories(feature), 2 + len(targets)))
                _sum_by_fold(categories, folds, weights, targets, positions, sums)
                sums = np.ascontiguousarray(self.data.workers.sum(sums).transpose(2, 0, 1))
                for table in self._tables(sums):
                    look_up(table.ravel(), positions, training[len(statistics)])
                    statistics.append(table[_N_FOLDS].copy())
        by_column = dict(zip(np.flatnonzero(self.is_statistic).tolist(), statistics, strict=True))
        return Encoding(self.features, self.is_set, by_column, self.frequent_codes), training

    def _mean(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(k, 1) over all workers."""
        sums = self.data.workers.sum(np.array([weights.sum(), *(weighted_sum(row, weights) for row in rows)]))
        return sums[1:, None] / sums[0]

    def _standardised(self, targets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
        """The targets (k, n), centred and free of units; and the centre and the unit."""
        centre = self._mean(targets, weights)
        centred = targets - centre
        unit = self._mean(np.abs(centred), weights)
        centred *= 1 / np.where(unit > 0, unit, 1)
        return centred, centre, unit

    def _clipped(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.array([row.clip(*self._limits(row, weights)) for row in targets])

    def _limits(self, target: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
        """Where to clip a target. An outlier widens the limits too, so they are recomputed without the rows
        outside them, until they hardly narrow.
        """
        low, high = -np.inf, np.inf
        for _ in range(_MAX_CLIPS):
            scaled, centres, units = self._standardised(np.where(weights > 0, target, 0)[None], weights)
            spread = np.sqrt(self._mean(np.square(scaled * (weights > 0)), weights)) * units
            centre, reach = centres.item(), _MAX_DEVIATIONS * spread.item()
            if not 1e-12 * abs(centre) < reach < 0.4 * (high - low):
                break
            low, high = centre - reach, centre + reach
            is_inside = (low <= target) & (target <= high)
            if not self.data.workers.sum(weights[~is_inside].sum()):
                break
            weights = weights * is_inside
        return low, high

    def _tables(self, sums: np.ndarray) -> list[np.ndarray]:
        """The quantized count and means, each [fold, category]. The last fold has learned from all rows."""
        rows, totals = sums[0], sums.sum(axis=1, keepdims=True)
        sizes = totals[1] - sums[1]
        means = (totals[2:] - sums[2:]) / (sizes + _PRIOR_ROWS)
        # A training row always counts itself, so the lowest count that a tree can learn is "seen once".
        count = _rank(np.maximum(totals[0], 1), totals[0]).repeat(len(rows), axis=0)
        # Columns of noise would win some splits, so they are made constant. The means of a quantity are kept:
        # they also help trees to find a slope for each category, which this test cannot see.
        if self.data.classes is not None and not _groups_differ(sums[2:]):
            by_count = np.apply_along_axis(lambda line: np.bincount(count[0], line), 2, sums[2:])
            return [count * _groups_differ(by_count), *[np.zeros_like(count)] * self._n_means]
        if len(means) > self._n_means:
            directions = np.linalg.svd(means[:, -1] * np.sqrt(sizes[-1]), full_matrices=False)[0]
            means = np.tensordot(directions[:, : self._n_means].T, means, 1)
        if step := _rounding_step(sums[1, :, :-1], sums[2:, :, :-1]):
            means = (means / step).round() * step
        return [count, *(_quantize_means(table, rows) for table in means)]


@kernel
def look_up(table: np.ndarray, positions: np.ndarray, out: np.ndarray) -> None:
    """`table.take(positions)`, without making wide integers of the positions first."""
    for row in range(len(positions)):
        out[row] = table[np.uint64(positions[row])]


@kernel
def _sum_by_fold(
    categories: np.ndarray,
    folds: np.ndarray,
    weights: np.ndarray,
    targets: np.ndarray,
    positions: np.ndarray,
    sums: np.ndarray,
) -> None:
    """For each fold and category: the rows, their weight, and each weighted target.

    `folds` are random bytes. Out-of-bag rows go in the last fold, which also serves new rows. `positions`
    receives each row's flat index into a [fold, category] table.
    """
    for row in range(len(categories)):
        weight = weights[row]
        fold = max(folds[row] * _N_FOLDS >> 8, opaque(weight == 0) * _N_FOLDS)
        positions[row] = position = fold * sums.shape[1] + categories[row]
        first = position * sums.shape[2]
        store(sums, first, load(sums, first, 2) + join(float(opaque(weight > 0)), weight))
        for output in range(len(targets)):
            sums[fold, categories[row], 2 + output] += weight * targets[output, row]


def _groups_differ(sums: np.ndarray) -> bool:
    """Whether the folds of a group agree by two standard errors more than chance, given the sums of centred
    targets [target, fold, group].
    """
    squares = np.square(sums)
    agreement = np.square(sums.sum(axis=1)).sum() - squares.sum()
    variance = 2 * (np.square(squares.sum(axis=1)).sum() - np.square(squares).sum())
    return bool(agreement > 2 * np.sqrt(max(variance, 0)) + 1e-9)


def _rounding_step(weights: np.ndarray, sums: np.ndarray) -> float:
    """What to round the means to, given the weights [fold, category] and the sums [target, fold, category].

    A finer statistic would tell the folds of a category apart, and a tree would memorise them. The step is a
    few standard errors for large categories, which the high-cardinality column can still tell apart. It is
    smaller for small ones.
    """
    sizes, has_rows = weights.sum(axis=0), weights > 0
    n_free = len(sums) * (has_rows.sum() - np.count_nonzero(sizes))
    means = sums.sum(axis=1, keepdims=True) / np.where(sizes > 0, sizes, 1)
    variance = ((sums - means * weights) ** 2 / np.where(has_rows, weights, 1)).sum() / max(n_free, 1)
    size = (sizes**2).sum() / (sizes.sum() or 1)  # Of the average row's category.
    error = np.sqrt(round(variance, 9) * size) / (size + _PRIOR_ROWS)
    return float(3 * error * size / (size + 2 * _PRIOR_ROWS))


def _rank(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Rank a statistic into steps of about equally many rows. A value that no row has joins the nearest."""
    ranks = np.empty(table.shape, dtype=np.uint8)
    _rank_in_order(table.ravel(), rows.ravel(), table.argsort(axis=None), rows.sum(), ranks.ravel())
    return ranks


@kernel
def _rank_in_order(
    values: np.ndarray, rows: np.ndarray, order: np.ndarray, n_rows: float, ranks: np.ndarray
) -> None:
    n_ranked, size, below, last_value, last_rank = 0, 0.0, 0.0, -np.inf, 0
    for place in range(len(order)):
        value = values[order[place]]
        size += rows[order[place]]
        if size and (place + 1 == len(order) or values[order[place + 1]] != value):
            rank = int((below + size / 2) * (_N_RANKS / n_rows))
            for position in order[n_ranked : place + 1]:
                ranks[position] = rank if values[position] > (last_value + value) / 2 else last_rank
            n_ranked, size, below, last_value, last_rank = place + 1, 0.0, below + size, value, rank
    for position in order[n_ranked:]:
        ranks[position] = last_rank


def _quantize_means(means: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Half by rank and half by value, so that a few categories far from the rest stay distinct too."""
    means = means.round(9)  # What is equal in one unit of the target stays equal in another.
    seen = means[rows > 0]
    low, high = seen.min(), seen.max()
    by_value = ((means - low) / (high - low or 1.0)).clip(0, 1) * _N_RANKS + 1e-6
    return _rank(means, rows) + by_value.astype(np.uint8)
