"""`Data`: a table that has been checked once, in the form that every learner and member takes."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import attrs
import numpy as np

from ensemble_kit.data.columns import RawColumn
from ensemble_kit.data.containers import is_sparse, take_rows
from ensemble_kit.data.duplicates import find_copies
from ensemble_kit.data.schema import Schema
from ensemble_kit.data.workers import LOCAL, Workers
from ensemble_kit.jit.compiling import kernel

Cached = TypeVar("Cached")


class Prebinned(NamedTuple):
    """Features that are stored as bin codes already, under bins that all workers or folds share."""

    bins: Sequence[tuple[np.ndarray, np.ndarray]]  #: for each feature, its bins' lowest and highest values
    codes: np.ndarray  #: (n_features, n)

    def take(self, rows: np.ndarray | slice) -> "Prebinned":
        return Prebinned(self.bins, np.array(self.codes[:, rows], order="C"))


@attrs.frozen(slots=False, eq=False)
class Data:
    """Rows to learn from or to predict. Treat every array as read-only: some are the user's own."""

    X: Any  #: the user's own kind of table, with its columns in training order
    schema: Schema
    y: Any = None  #: floats (n,) or (n, k), or positions in `classes` (n,); None when predicting
    classes: Any = None  #: the user's labels, sorted; None for regression
    weights: Any = None  #: (n,), all positive, with mean 1; None when predicting
    _raw_columns: list[RawColumn] | None = None
    #: (k, 2) if `y` (n, k) is several labels, which members learn as numbers: `classes` is then None.
    label_classes: np.ndarray | None = attrs.field(default=None, kw_only=True)
    #: Adds up sums over all processes that hold rows of this table. In a local fit there is one.
    workers: Workers = attrs.field(default=LOCAL, kw_only=True)
    prebinned: Prebinned | None = attrs.field(default=None, kw_only=True)
    #: More values for each row, by name, such as "groups". `take` carries them along.
    row_arrays: dict[str, np.ndarray] = attrs.field(factory=dict, kw_only=True)
    _cache: dict[Hashable, tuple[object, Any]] = attrs.field(factory=dict, init=False)

    def cached(self, key: Hashable, make: Callable[[], Cached], version: object = None) -> Cached:
        """Work on these rows that members can share, done on first use, and again for another `version`."""
        entry = self._cache.get(key)
        if entry is None or entry[0] != version:
            entry = self._cache[key] = version, make()
        return entry[1]

    def __len__(self) -> int:
        return self.X.shape[0]

    @property
    def fitted_classes(self) -> np.ndarray | None:
        """The `classes_` of a model that learns from these rows."""
        return self.classes if self.label_classes is None else self.label_classes

    @functools.cached_property
    def values(self) -> Any:
        """The features as numbers, in whichever form costs least: see `Schema.encode`."""
        values = self.schema.encode(self.X, self._raw_columns)
        object.__setattr__(self, "_raw_columns", None)
        if isinstance(values, np.ndarray) and not (
            values.dtype.isnative and values.dtype.char in "fdbBhHiIlL"
        ):
            return values.astype(float)
        return values

    @functools.cached_property
    def parsed(self) -> Any:
        """`X` as a plugged-in learner gets it: amounts that came as text are numbers."""
        return self.schema.parse_text(self.X)

    @functools.cached_property
    def targets(self) -> np.ndarray:
        """`y` as (n, k) floats, one-hot for classes. Each column is contiguous."""
        if self.classes is None:
            return np.array(self.y.reshape(len(self), -1), order="F")
        return (self.y == np.arange(len(self.classes))[:, None]).astype(float).T

    @functools.cached_property
    def weighted_targets(self) -> np.ndarray:
        return self.targets * self.weights[:, None] if self.is_weighted else self.targets

    @functools.cached_property
    def is_weighted(self) -> bool:
        return bool(self.weights.min() != self.weights.max())

    @functools.cached_property
    def copies(self) -> np.ndarray | None:
        """(n,) each row's group of repeated rows, which no split may part; None if no row is repeated."""
        return find_copies(self)

    @functools.cached_property
    def is_sparse(self) -> bool:
        return is_sparse(self.X)

    @functools.cached_property
    def by_column(self) -> Any:
        """Sparse features as a CSC matrix."""
        return self.values.tocsc()

    @functools.cached_property
    def by_row(self) -> Any:
        """Sparse features as a CSR matrix."""
        return self.values.tocsr()

    @property
    def n_entries(self) -> np.ndarray:
        """How many values `entries` lists for each feature."""
        return np.diff(self.by_column.indptr) if self.is_sparse else np.full(len(self.schema), len(self))

    def entries(self, feature: int) -> tuple[np.ndarray | None, np.ndarray]:
        """`rows, values` of a feature. Rows not listed hold 0; `rows` is None if every row is listed."""
        if not self.is_sparse:
            return None, self.column(feature)
        matrix = self.by_column
        span = slice(matrix.indptr[feature], matrix.indptr[feature + 1])
        return matrix.indices[span], matrix.data[span].astype(float)

    def column(self, feature: int) -> np.ndarray:
        """A new float64 array with a feature's numbers, NaN where it is missing."""
        if self.is_sparse:
            rows, values = self.entries(feature)
            column = np.zeros(len(self))
            column[rows] = values
            return column
        return self._dense(feature).astype(float)

    def _dense(self, feature: int) -> np.ndarray:
        return self.values[feature] if isinstance(self.values, list) else self.values[:, feature]

    def is_single(self, feature: int) -> bool:
        """Whether a feature's type is one that float32 holds exactly."""
        return np.can_cast((self.values if self.is_sparse else self._dense(feature)).dtype, np.float32)

    def values_at(self, feature: int, rows: np.ndarray) -> np.ndarray:
        """`column(feature)[rows]`."""
        return self.column(feature).take(rows) if self.is_sparse else self._dense(feature)[rows].astype(float)

    def read_block(self, features: np.ndarray, rows: slice, out: np.ndarray) -> None:
        """Copy some features of some rows of a dense table into the start of `out[feature, row]`."""
        if isinstance(self.values, list):
            for line, feature in zip(out, features.tolist(), strict=False):
                line[: rows.stop - rows.start] = self.values[feature][rows]
        else:
            _transpose(self.values, features, rows.start, rows.stop, out)

    def take(self, rows: np.ndarray | slice) -> "Data":
        """Some of the rows, under the same schema and classes. Their weights are not rescaled."""
        y, weights = (None if array is None else array[rows] for array in (self.y, self.weights))
        arrays = {name: values[rows] for name, values in self.row_arrays.items()}
        X = take_rows(self.X, rows)
        taken = Data(
            X,
            self.schema,
            y,
            self.classes,
            weights,
            label_classes=self.label_classes,
            workers=self.workers,
            prebinned=self.prebinned and self.prebinned.take(rows),
            row_arrays=arrays,
        )
        if isinstance(vars(self).get("values"), list):  # Do not look the categories up again.
            vars(taken)["values"] = [column[rows] for column in self.values]
        return taken


@kernel
def _transpose(values: Any, features: Any, start: int, stop: int, out: Any) -> None:
    for first in range(start, stop, 16):  # A few rows at a time keeps both sides in the cache.
        rows = values[first : min(first + 16, stop)]
        for position in range(len(features)):
            feature, line = np.uint64(features[position]), out[position, first - start :]
            for row in range(len(rows)):
                line[row] = rows[row, feature]
