"""A worker's rows for boosting: a byte for each value, under bins that all workers share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from ensemble_kit.data.binning import COLUMN, LISTED_SHARE, STATISTIC, Binned, describe_pooled
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.encoding import N_GRADES
from ensemble_kit.distributed.bins import Bins
from ensemble_kit.distributed.partitions import Partition, Reader, naming
from ensemble_kit.distributed.refusals import MAX_BINS
from ensemble_kit.distributed.survey import Survey
from ensemble_kit.learners.tree_trainer import TreeTrainer


class Packed(NamedTuple):
    """Rows as they are stored and sent. The last axis of each array is the row."""

    codes: np.ndarray  #: (n_features, n)
    exact: np.ndarray  #: (n_exact, n) the numbers of the features that a byte is too coarse for
    y: np.ndarray
    weights: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Packed":
        return Packed(*(a[..., rows] if isinstance(rows, slice) else a.take(rows, axis=-1) for a in self))


def join(parts: Sequence[Packed], spans: Sequence[slice]) -> Packed:
    return Packed(
        *(np.concatenate(arrays, axis=-1) for arrays in zip(*map(Packed.take, parts, spans), strict=True))
    )


@attrs.frozen(eq=False)
class Packing:
    """How the rows of any partition become `Packed`, and those become `Data`."""

    reader: Reader
    bins: list[Bins]  #: for each feature
    exact: list[int]  #: offsets, exposures, and features with more categories than a byte has codes

    @classmethod
    def plan(cls, survey: Survey, reader: Reader, max_bins: int, exact: list[int]) -> "Packing":
        bins = []
        for feature, column in enumerate(survey.schema.columns):
            if column.kind != "category":
                bins.append(survey.sketches[feature].bins(max_bins))
                continue
            positions = np.arange(len(column.categories or ()), dtype=float)
            if len(positions) > MAX_BINS:
                exact, positions = [*exact, feature], np.empty(0)
            bins.append(Bins(positions, positions))
        return cls(reader, bins, exact)

    def pack(self, partition: Partition, n_rows: int) -> Packed:
        data = self.reader.read_again(partition, n_rows)
        codes, exact = np.empty((len(self.bins), n_rows), np.uint8), np.empty((len(self.exact), n_rows))
        with naming(partition[0]):
            for feature, bins in enumerate(self.bins):
                bins.encode(data.column(feature), codes[feature])
        for line, feature in zip(exact, self.exact, strict=True):
            line[:] = data.column(feature)
        return Packed(
            codes, exact, data.y.copy(), data.weights
        )  # A view of y would keep the whole partition.

    def unpack(self, rows: Packed, exchange: Callable[[np.ndarray], None] | None) -> "Shard":
        validator, rows = self.reader.validator, Packed(*map(np.ascontiguousarray, rows))
        assert validator.schema is not None
        plain = rows.codes.T, validator.schema, rows.y, validator.classes, rows.weights
        return Shard(*plain, exchange=exchange, rows=rows, packing=self)


@attrs.frozen(slots=False, eq=False, kw_only=True)
class Shard(Data):
    """`Data` whose values are read back from their codes. No tree can tell them from the originals."""

    rows: Packed
    packing: Packing

    @property
    def values(self) -> Any:
        return self.X

    @property
    def n_total(self) -> int:
        # Python 3.11's cached_property has one lock for all instances, and we wait here for other shards.
        if "n_total" not in self.memo:
            self.memo["n_total"] = int(self.total(len(self)))
        return self.memo["n_total"]

    def column(self, feature: int) -> np.ndarray:
        column = np.empty((1, len(self)))
        self.read_block(np.array([feature]), slice(0, len(self)), column)
        return column[0]

    def value(self, row: int, feature: int) -> float:
        return float(self.take(slice(row, row + 1)).column(feature)[0])

    def read_block(self, features: np.ndarray, rows: slice, out: np.ndarray) -> None:
        exact = self.packing.exact
        for line, feature in zip(out[:, : rows.stop - rows.start], features.tolist(), strict=False):
            if feature in exact:
                line[:] = self.rows.exact[exact.index(feature), rows]
            else:
                self.packing.bins[feature].examples().take(
                    self.rows.codes[feature, rows], out=line, mode="clip"
                )

    def take(self, rows: np.ndarray | slice) -> "Shard":
        return self.packing.unpack(self.rows.take(rows), self.exchange)


@attrs.frozen(eq=False)
class ShardLearner:
    """The built-in tree as a `FastLearner` for shards."""

    tree: Any

    def prepare(self, data: Data) -> "ShardTrainer":
        return ShardTrainer(self.tree, data)


class ShardTrainer(TreeTrainer):
    def bin_columns(self, grades: np.ndarray) -> Binned:
        """The shard's own codes, described by the rows of all shards, so that all histograms line up."""
        data, encoder = self.data, self.encoder
        assert isinstance(data, Shard)
        columns = np.zeros(len(encoder.features), dtype=COLUMN)
        columns["feature"] = columns["start"] = encoder.features
        columns["is_set"], is_statistic = encoder.is_set, encoder.is_statistic
        columns["storage"][is_statistic], columns["start"][is_statistic] = STATISTIC, np.arange(len(grades))

        by_grade = Bins(*[np.arange(N_GRADES, dtype=float)] * 2)
        bins = [data.packing.bins[feature] for feature in encoder.features]
        own_sizes = np.zeros((len(columns), MAX_BINS + 1), dtype=np.int64)
        for position, start in enumerate(columns["start"]):
            if is_statistic[position]:
                bins[position] = by_grade
            codes = grades[start] + 1 if is_statistic[position] else data.rows.codes[start]
            own_sizes[position] = np.bincount(codes, minlength=MAX_BINS + 1)
        sizes = data.total(own_sizes)

        columns["n_bins"] = [len(some.highest) for some in bins]
        columns["first_bin"] = np.cumsum(columns["n_bins"]) - columns["n_bins"]
        columns["usual_code"] = usual = sizes.argmax(axis=1)
        columns["n_unusual"] = len(data) - own_sizes[np.arange(len(columns)), usual]
        n_unusual = data.n_total - sizes.max(axis=1)
        halves = describe_pooled(encoder, columns)
        n_unusual[encoder.is_pooled] = data.total(columns["n_unusual"])[encoder.is_pooled]
        columns["rank"] = np.cumsum(n_unusual > 0) * (n_unusual > 0)
        columns["is_listed"] = (n_unusual <= LISTED_SHARE * data.n_total) & ~is_statistic
        return Binned(
            columns,
            np.concatenate([some.lowest for some in bins]),
            np.concatenate([some.highest for some in bins]),
            data.rows.codes,
            np.empty(0, dtype=np.uint32),
            np.empty(0, dtype=np.uint8),
            halves,
        )
