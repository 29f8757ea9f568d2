"""A table as small integer codes: found once from the training rows, and applied to any others."""

import functools
from collections.abc import Hashable

import attrs
import numpy as np

from ensemble_kit.core.settings import integer
from ensemble_kit.data.binning import DENSE, HIGH_CARDINALITY, SPARSE, apply_bins, bin_columns
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.encoding import Encoder
from ensemble_kit.jit.parallel import n_threads
from ensemble_kit.protocols import Task, Tree
from ensemble_kit.trees.histogram.layout import RowLayout, make_row_layout
from ensemble_kit.trees.records import BinnedDataset


@attrs.frozen(eq=False)
class Edges:
    """How one column is binned. It holds no training rows, so a member may keep it."""

    feature: int
    lowest: np.ndarray  #: (n_bins,) the lowest training value of codes 1, 2, ...
    highest: np.ndarray
    category_codes: np.ndarray | None  #: for a categorical feature: each category's code, then missing's

    def apply(self, data: Data) -> np.ndarray:
        """(n,) the code of each row. Do not change it: members that ask for the same codes share them."""
        arrays = (self.lowest, self.highest, self.category_codes)
        key = Edges, self.feature, *(None if array is None else array.tobytes() for array in arrays)
        return data.cached(key, lambda: self._codes(data.column(self.feature)))

    def _codes(self, values: np.ndarray) -> np.ndarray:
        codes = np.empty(len(values), dtype=np.uint8)
        if self.category_codes is None:
            apply_bins(self.lowest, self.highest, values, codes)
        else:
            codes[:] = self.category_codes[np.fmin(values, len(self.category_codes) - 1).astype(np.intp)]
        return codes


class Bins:
    """The training rows as *columns* of codes from 1 to `n_bins[column]`. Code 0 means missing.

    A number, a date or an ordered category is one column, in quantile bins. A feature with few categories is
    one column with a code for each (`is_set`). One with many gives columns of statistics, which are ordered:
    how common each category is, and its mean target, cross-fitted so that no row sees its own.
    """

    def __init__(self, data: Data, max_bins: int = 255) -> None:
        if not integer(2, 255).accepts(max_bins):
            raise ValueError(f"max_bins must be an integer from 2 to 255, not {max_bins!r}.")
        if data.y is None or not data.workers.is_local:
            raise ValueError("Bins needs the training rows that `prepare` gets, all on this machine.")
        self.data, self._encoder = data, Encoder(data)
        self.encoding, statistics = self._encoder.fit()
        binned = bin_columns(self._encoder, statistics, max_bins)
        binned.columns["rank"][binned.columns["storage"] == HIGH_CARDINALITY] = 0
        self.statistics, self.dataset = statistics + 1, BinnedDataset.of(binned, len(data.schema))
        self.features: np.ndarray = self.encoding.features  #: (n_columns,) the feature of each column
        self.is_set: np.ndarray = self.encoding.is_set  #: (n_columns,) whether its codes have no order
        self.n_bins: np.ndarray = binned.columns["n_bins"].copy()  #: (n_columns,)
        self._varying = np.flatnonzero(binned.columns["rank"])
        self._varying.flags.writeable = False
        self.idle: dict[Hashable, list[object]] = {}  #: buffers that the next member can use again

    def columns(self, task: Task | None = None) -> np.ndarray:
        """The columns that vary, and that the task allows."""
        if task is None or task.features is None:
            return self._varying
        return self._varying[np.isin(self.features[self._varying], task.features)]

    def codes(self, column: int) -> np.ndarray:
        """(n,) the training rows' codes. Do not change them."""
        dataset, (storage, start, stop, default) = self.dataset, self._described(column)
        if storage != SPARSE:
            return (dataset.codes if storage == DENSE else self.statistics)[start]
        codes = np.full(len(self.data), default, dtype=np.uint8)
        codes[dataset.entry_rows[start:stop]] = dataset.entry_codes[start:stop]
        return codes

    def edges(self, column: int) -> Edges:
        """What gives new rows their codes."""
        self._described(column)
        first = self.dataset.columns["first_bin"][column]
        own = slice(first, first + self.n_bins[column])
        is_category = self.is_set[column] or column in self.encoding.statistics
        return Edges(
            int(self.features[column]), self.dataset.lowest[own].copy(), self.dataset.highest[own].copy(),
            self.encoding.codes(column) if is_category else None,
        )  # fmt: skip

    def for_task(self, task: Task) -> "Bins":
        """These bins or, for a bag, ones whose category statistics know nothing of the rows left out."""
        if not len(self.statistics) or task.counts is None or task.is_gradient:
            return self
        own = object.__new__(Bins)
        vars(own).update({name: value for name, value in vars(self).items() if name != "layout"}, idle={})
        own.encoding, statistics = self._encoder.fit(task.counts, task.seed)
        own.statistics = statistics + 1
        return own

    def training_output(self, tree: Tree) -> np.ndarray:
        """(n, 1) what `Leaves.tree` wrote to `out`, for a trainer's `replay`."""
        return tree.training_output(self.data, self.encoding, self.statistics)

    @functools.cached_property
    def layout(self) -> tuple[RowLayout, np.ndarray]:
        """The codes by row, and where each column starts in a histogram."""
        layout = make_row_layout(self.dataset, self.statistics, n_threads())
        first_bins = np.full(len(self.features), -1)
        first_bins[layout.column_slices["column"][:-1]] = layout.column_slices["first_bin"][:-1]
        return layout, first_bins

    def _described(self, column: int) -> tuple[int, int, int, int]:
        if not 0 <= column < len(self.features) or not self.dataset.columns["rank"][column]:
            raise ValueError(f"Column {column} is not one of `bins.columns()`.")
        return self._storage[column]

    @functools.cached_property
    def _storage(self) -> list[tuple[int, int, int, int]]:
        return self.dataset.columns[["storage", "start", "stop", "default_code"]].tolist()
