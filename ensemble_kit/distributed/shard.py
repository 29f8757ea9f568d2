"""A worker's rows for boosting: a byte for each value, under bins that all workers share."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np

from ensemble_kit.data.binning import apply_bins
from ensemble_kit.data.dataset import Data, Prebinned
from ensemble_kit.data.workers import Workers
from ensemble_kit.distributed.copies import RowHashes
from ensemble_kit.distributed.partitions import Partition, Reader, naming
from ensemble_kit.distributed.refusals import MAX_BINS, refuse
from ensemble_kit.distributed.survey import Survey


class Packed(NamedTuple):
    """Rows as they are stored and sent. The last axis of each array is the row."""

    codes: np.ndarray  #: (n_features, n)
    exact: np.ndarray  #: (n_exact, n) the numbers of the features that a byte is too coarse for
    y: np.ndarray
    weights: np.ndarray
    first_copy: np.ndarray  #: see `copies.find_first_copies`; shape (0, n) if the table has no copies

    def take(self, rows: np.ndarray | slice) -> "Packed":
        return Packed(*(a[..., rows] if isinstance(rows, slice) else a.take(rows, axis=-1) for a in self))


def concatenate(parts: Sequence[Packed]) -> Packed:
    return Packed(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))


@attrs.frozen(eq=False)
class Packing:
    """How the rows of any partition become `Packed`, and those become `Data`."""

    reader: Reader
    bins: list[tuple[np.ndarray, np.ndarray]]  #: for each feature, its bins' lowest and highest values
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
            bins.append((positions, positions))
        return cls(reader, bins, exact)

    def pack(self, partition: Partition, n_rows: int, hashing: bool) -> tuple[Packed, RowHashes | None]:
        data = self.reader.read_again(partition, n_rows)
        if data.y.ndim > 1:
            refuse("Boosting of several targets", "fit a model for each")
        codes, exact = np.empty((len(self.bins), n_rows), np.uint8), np.empty((len(self.exact), n_rows))
        with naming(partition[0]):
            for feature, bins in enumerate(self.bins):
                apply_bins(*bins, data.column(feature), codes[feature])
        for line, feature in zip(exact, self.exact, strict=True):
            line[:] = data.column(feature)
        y = data.y.copy()  # A view would keep the whole partition.
        rows = Packed(codes, exact, y, data.weights, np.empty((0, n_rows), np.int32))
        return rows, RowHashes.of(data) if hashing else None

    def unpack(self, rows: Packed, workers: Workers) -> "Shard":
        validator, rows = self.reader.validator, Packed(*map(np.ascontiguousarray, rows))
        assert validator.schema is not None
        plain = rows.codes.T, validator.schema, rows.y, validator.classes, rows.weights
        return Shard(
            *plain, workers=workers, prebinned=Prebinned(self.bins, rows.codes), rows=rows, packing=self
        )


@attrs.frozen(slots=False, eq=False, kw_only=True)
class Shard(Data):
    """`Data` whose values are read back from their codes. No tree can tell them from the originals."""

    rows: Packed
    packing: Packing

    @property
    def values(self) -> np.ndarray:
        return self.X

    @functools.cached_property
    def copies(self) -> np.ndarray | None:
        """As found from the original values: rows that only share their bins are not copies."""
        first = self.rows.first_copy
        return np.unique(first, return_inverse=True)[1] if first.ndim == 1 else None

    def column(self, feature: int) -> np.ndarray:
        column = np.empty((1, len(self)))
        self.read_block(np.array([feature]), slice(0, len(self)), column)
        return column[0]

    def read_block(self, features: np.ndarray, rows: slice, out: np.ndarray) -> None:
        exact = self.packing.exact
        for line, feature in zip(out[:, : rows.stop - rows.start], features.tolist(), strict=False):
            if feature in exact:
                line[:] = self.rows.exact[exact.index(feature), rows]
            else:
                values = np.append(np.nan, self.packing.bins[feature][1])
                values.take(self.rows.codes[feature, rows], out=line, mode="clip")

    def take(self, rows: np.ndarray | slice) -> "Shard":
        return self.packing.unpack(self.rows.take(rows), self.workers)
