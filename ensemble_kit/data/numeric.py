"""A table as plain finite numbers, for learners that cannot take text or missing values."""

import attrs
import numpy as np
from scipy import sparse

from ensemble_kit.data.containers import Table
from ensemble_kit.data.dataset import Data

MAX_INDICATORS = 100


@attrs.frozen(eq=False)
class NumericEncoding:
    """Each output column is a standardised number, or a 0/1 indicator of a missing number or a category.

    A missing number becomes the mean, and an infinite one the nearest finite training value. The
    `MAX_INDICATORS` most common categories of a feature get an indicator each, if they occur twice or the
    feature has no more categories than half its rows. Sparse input is not centred, so it stays sparse.
    """

    features: np.ndarray  #: (n_columns,) the feature of each output column, ascending
    marks: np.ndarray  #: (n_columns,) NaN for a number, -1 to mark missing values, or the category's position
    statistics: np.ndarray  #: (n_features, 4) the mean, standard deviation, least and greatest value
    is_sparse: bool

    @classmethod
    def fit(cls, data: Data) -> "NumericEncoding":
        features: list[int] = []
        marks: list[float] = []
        statistics = np.tile([0.0, 1.0, 0.0, 0.0], (len(data.schema), 1))
        total = data.weights.sum()
        for feature, column in enumerate(data.schema.columns):
            if column.kind == "category":
                values = data.column(feature)
                counts = np.bincount(values[values == values].astype(np.intp))
                common = np.argsort(-counts, kind="stable")[:MAX_INDICATORS]
                least = 1 if np.count_nonzero(counts) <= max(8, len(data) // 2) else 2
                found = np.sort(common[counts[common] >= least]).tolist()
            else:
                rows, values = data.entries(feature)
                weights = data.weights if rows is None else data.weights[rows]
                is_finite, zeros = np.isfinite(values), len(values) < len(data)
                finite = np.append(values[is_finite], [0.0] * zeros)
                shares = np.append(weights[is_finite], [max(total - weights.sum(), 0.0)] * zeros)
                if len(finite):
                    statistics[feature] = _statistics(finite, shares)
                found = [np.nan]
            found += [-1] * bool(np.isnan(values).any())
            features += [feature] * len(found)
            marks += found
        return cls(
            np.array(features, dtype=np.intp), np.array(marks, dtype=float), statistics, data.is_sparse
        )

    def transform(self, data: Data) -> Table:
        """(n, n_columns): an array, or a CSC matrix if the training rows were sparse."""
        edges = np.searchsorted(self.features, np.arange(len(data.schema) + 1)).tolist()
        dense = np.zeros((0 if self.is_sparse else len(data), len(self.features)), order="F")
        parts: list[tuple[np.ndarray, np.ndarray]] = []
        for feature, column in enumerate(data.schema.columns):
            keeps_zeros = self.is_sparse and column.kind != "category"
            rows, values = data.entries(feature) if keeps_zeros else (None, data.column(feature))
            for position in range(edges[feature], edges[feature + 1]):
                numbers = self._numbers(position, values)
                if self.is_sparse:
                    kept = np.flatnonzero(numbers)
                    parts.append((numbers[kept], kept if rows is None else rows[kept]))
                else:
                    dense[:, position] = numbers
        if not self.is_sparse:
            return dense
        numbers, rows = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        starts = np.cumsum([0, *(len(part[0]) for part in parts)])
        return sparse.csc_matrix((numbers, rows, starts), shape=(len(data), len(self.features)))

    def _numbers(self, position: int, values: np.ndarray) -> np.ndarray:
        mark = self.marks[position]
        if mark == mark:
            return (np.isnan(values) if mark < 0 else values == mark).astype(float)
        mean, spread, least, greatest = self.statistics[self.features[position]]
        if not np.isfinite(values).all():
            values = np.nan_to_num(values, nan=mean, neginf=least, posinf=greatest)
        return (values if self.is_sparse else values - mean) / spread


def _statistics(values: np.ndarray, weights: np.ndarray) -> tuple[float, float, float, float]:
    least, greatest = values.min(), values.max()
    # Scaled to about 1, no square overflows or underflows. Dividing by a power of two is exact.
    unit = np.ldexp(0.5, np.frexp(max(-least, greatest))[1])
    mean = np.clip(np.average(values / unit, weights=weights), least / unit, greatest / unit)
    spread = np.sqrt(np.average((values / unit - mean) ** 2, weights=weights))
    return mean * unit, spread * unit or 1.0, least, greatest
