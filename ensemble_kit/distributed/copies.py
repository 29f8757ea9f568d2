"""Finds the copies of rows across partitions, by the rule of `data.duplicates`. Only hashes travel."""

import math
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed, delayed

from ensemble_kit.data.dataset import Data
from ensemble_kit.data.duplicates import CHANCE_ROWS, first_copies, row_hashes

_BUCKET_ROWS = 1 << 21  # About this many rows are compared in one task.
_NEGLIGIBLE = 1e-15  # A chance below this is improbable in a table of any size.


class RowHashes(NamedTuple):
    hashes: np.ndarray
    y: np.ndarray
    #: The chance of each row if the columns were independent, judged by its partition's distinct rows.
    chances: np.ndarray

    @classmethod
    def of(cls, data: Data) -> "RowHashes":
        hashes = row_hashes(data)
        assert hashes is not None
        _, distinct, groups = np.unique(hashes, return_index=True, return_inverse=True)
        chances = np.ones(len(distinct))
        for feature in range(len(data.schema)):
            _, values, counts = np.unique(
                data.values_at(feature, distinct), return_inverse=True, return_counts=True
            )
            chances *= counts[values] / len(distinct)
            if chances.max() < _NEGLIGIBLE:
                break
        return cls(hashes, data.y.copy(), chances.clip(min=_NEGLIGIBLE)[groups])


def find_first_copies(partitions: list[Delayed], starts: list[int]) -> list[Delayed]:
    """For each partition's `RowHashes`, the position in the table of each row's first copy, or its own.

    Equal rows meet in one bucket. `starts` has each partition's first position, and then the row count.
    """
    n_buckets = math.ceil(starts[-1] / _BUCKET_ROWS)
    split, compare = delayed(_split, nout=n_buckets), delayed(_compare, nout=len(partitions))
    pieces = [split(rows, start, n_buckets) for rows, start in zip(partitions, starts, strict=False)]
    buckets = [list(bucket) for bucket in zip(*pieces, strict=True)]
    n_distinct = delayed(sum)([*map(delayed(_count_distinct), buckets)])
    found = [compare(bucket, n_distinct) for bucket in buckets]
    return [delayed(_in_order)(list(answers)) for answers in zip(*found, strict=True)]


def _split(rows: RowHashes, start: int, n_buckets: int) -> list[tuple[np.ndarray, ...]]:
    buckets = (rows.hashes >> np.uint64(32)) % np.uint64(n_buckets)
    chosen = (np.flatnonzero(buckets == bucket) for bucket in range(n_buckets))
    return [(start + some, *(array[some] for array in rows)) for some in chosen]


def _count_distinct(pieces: list[tuple[np.ndarray, ...]]) -> int:
    return len(np.unique(np.concatenate([hashes for _, hashes, _, _ in pieces])))


def _compare(pieces: list[tuple[np.ndarray, ...]], n_distinct: int) -> list[np.ndarray]:
    """For each piece, (2, n): the positions of its rows, and of their first copies."""
    positions, hashes, y, chances = map(np.concatenate, zip(*pieces, strict=True))

    def is_improbable(distinct: np.ndarray, is_asked: np.ndarray) -> np.ndarray:
        _, groups, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
        chance = np.exp(np.bincount(groups, np.log(chances)) / sizes)  # The partitions' geometric mean.
        return is_asked & (chance[groups[distinct]] * n_distinct < CHANCE_ROWS)

    first = positions[first_copies(hashes, y, is_improbable)] if len(y) else positions
    return np.split(np.array([positions, first], np.int32), np.cumsum([len(p[0]) for p in pieces[:-1]]), 1)


def _in_order(answers: list[np.ndarray]) -> np.ndarray:
    positions, first = np.concatenate(answers, axis=1)
    return first[positions.argsort(kind="stable")]
