"""Finds the rows that are copies of each other, as after oversampling or a careless join.

A copy that is held out from its twin rewards a model for memorising. Rows that are equal by chance, as in
a table of a few small columns, are separate evidence, and must not be taken for copies.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ensemble_kit.jit.compiling import kernel
from ensemble_kit.jit.instructions import reinterpret

if TYPE_CHECKING:
    from ensemble_kit.data.dataset import Data

#: Equal rows are copies if independent columns would give fewer than this many such rows.
CHANCE_ROWS = 0.5
#: More equal rows than this with several targets are a cell of the table, whose columns are not independent.
_MOST_DISAGREEING = 4
#: With fewer groups than this, holding one out hides a large part of the problem.
LEAST_GROUPS = 30
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def find_copies(data: "Data") -> np.ndarray | None:
    """(n,) each row's group of copies, numbered in order of first row; None if no row has a copy."""
    if any(column.kind == "other" for column in data.schema.not_numbers.values()):
        return None  # Only a plugged-in learner can read such a column, so rows cannot be compared.
    hashes = row_hashes(data, unless_distinct=True)
    if hashes is None:
        return None
    first = first_copies(hashes, data.y, lambda rows, is_asked: is_improbable(data, rows, is_asked))
    numbers = np.cumsum(first == np.arange(len(data))) - 1
    return numbers[first] if LEAST_GROUPS <= numbers[-1] + 1 < len(data) else None


def first_copies(
    hashes: np.ndarray, y: np.ndarray, improbable: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """(n,) the first copy of each row, which may be itself.

    `improbable` is `is_improbable` for the positions of the distinct rows, ascending.
    """
    same_features, sizes = _group(hashes)
    same_target, target_sizes = _group(_mix_all(y.reshape(len(y), -1).T))
    same_both, _ = _group(same_features * len(target_sizes) + same_target)
    distinct, size = _first_rows(same_features), sizes[same_features]
    n_targets = np.bincount(same_features[_first_rows(same_both)])
    # Classes often agree by chance. If only the equal rows that agree stayed together, a split would favour
    # those that disagree. Equal rows with different continuous targets are repeated measurements.
    most_disagreeing = _MOST_DISAGREEING if len(target_sizes) < len(y) / 10 else 0
    is_candidate = (sizes > 1) & ((n_targets == 1) | (sizes <= most_disagreeing))
    by_features = improbable(distinct, is_candidate)[same_features]
    # Where the features repeat by chance, a target that few rows have can still show a copy.
    by_target = size * target_sizes[same_target] < CHANCE_ROWS * len(y) / 10
    first = np.where(by_target, _first_rows(same_both)[same_both], np.arange(len(y)))
    return np.where(by_features, distinct[same_features], first)


def row_hashes(data: "Data", unless_distinct: bool = False) -> np.ndarray | None:
    """(n,) a hash of each row's features. With `unless_distinct`, None as soon as all rows differ."""
    hashes = np.zeros(len(data), dtype=np.uint64)
    if data.is_sparse:
        rows, _, entry_hashes = _sparse_entries(data)
        np.add.at(hashes, rows, entry_hashes)
        return None if unless_distinct and _are_distinct(hashes) else hashes
    next_check = 2
    for feature in range(len(data.schema)):
        _mix(hashes, data.column(feature))
        if unless_distinct and feature + 1 in (next_check, len(data.schema)):
            if _are_distinct(hashes):
                return None
            next_check *= 4
    return hashes


def is_improbable(data: "Data", distinct: np.ndarray, is_asked: np.ndarray) -> np.ndarray:
    """For the `distinct` rows: which of those asked about would hardly occur if the columns were independent.

    Each distinct row is counted once, so that copies do not make their own values common.
    """
    n_rows, found = len(distinct), np.zeros(len(distinct), dtype=bool)
    if data.is_sparse:
        rows, features, entry_hashes = _sparse_entries(data.take(distinct))
        same_entry, sizes = _group(entry_hashes)
        zeros = np.log(np.maximum(n_rows - np.bincount(features), 1) / n_rows)
        changes = np.bincount(rows, np.log(sizes[same_entry] / n_rows) - zeros[features], n_rows)
        return is_asked & (zeros.sum() + changes < np.log(CHANCE_ROWS / n_rows))
    rows = np.flatnonzero(is_asked)
    expected = np.full(len(rows), float(n_rows))
    for feature in range(len(data.schema)):
        if not len(rows):
            break
        column = data.values_at(feature, distinct)
        ordered, own = np.sort(column), column[rows]
        expected *= (ordered.searchsorted(own, "right") - ordered.searchsorted(own)) / n_rows
        is_rare = expected < CHANCE_ROWS
        found[rows[is_rare]] = True
        rows, expected = rows[~is_rare], expected[~is_rare]
    return found


def _sparse_entries(data: "Data") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, the feature and a hash of feature and value, for each entry that is not 0."""
    matrix = data.by_row.tocoo()
    rows, features, values = (part[matrix.data != 0] for part in (matrix.row, matrix.col, matrix.data))
    return rows, features, _mix_all([features, values, features])


@kernel
def _mix(hashes: np.ndarray, values: np.ndarray) -> None:
    """Fold a column of floats into the hashes. Adding 0 turns -0.0 into 0.0."""
    for row, value in enumerate(values):
        bits = hashes[row] ^ np.uint64(reinterpret(value + 0.0 if value == value else np.nan))
        hashes[row] = (bits ^ bits >> np.uint64(32)) * _MULTIPLIER


def _mix_all(columns: np.ndarray | list[np.ndarray]) -> np.ndarray:
    hashes = np.zeros(len(columns[0]), dtype=np.uint64)
    for column in columns:
        _mix(hashes, np.array(column, dtype=float))
    return hashes


def _are_distinct(hashes: np.ndarray) -> bool:
    ordered = np.sort(hashes)
    return not (ordered[1:] == ordered[:-1]).any()


def _group(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group of equal keys, numbered in order of first row, and the size of each group."""
    groups, table = (
        np.empty(len(keys), dtype=np.intp),
        np.full(2 << len(keys).bit_length(), -1, dtype=np.int32),
    )
    _number_keys(keys.astype(np.uint64), table, groups)
    return groups, np.bincount(groups)


@kernel
def _number_keys(keys: np.ndarray, first_rows: np.ndarray, groups: np.ndarray) -> None:
    """`first_rows` is a hash table with linear probing, which is several times as fast as sorting."""
    n_groups, mask = 0, len(first_rows) - 1
    for row, key in enumerate(keys):
        place = np.int64(key * _MULTIPLIER >> np.uint64(32)) & mask
        while first_rows[place] >= 0 and keys[first_rows[place]] != key:
            place = place + 1 & mask
        if first_rows[place] < 0:
            first_rows[place], groups[row], n_groups = row, n_groups, n_groups + 1
        else:
            groups[row] = groups[first_rows[place]]


def _first_rows(groups: np.ndarray) -> np.ndarray:
    first = np.empty(groups.max() + 1, dtype=np.intp)
    first[groups[::-1]] = np.arange(len(groups))[::-1]
    return first
