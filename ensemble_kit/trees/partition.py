"""Divides a node's rows between its children."""

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inline, inner
from ensemble_kit.jit.instructions import bit_count, opaque
from ensemble_kit.jit.vectors import Vector, bits_of, convert, load, pick, rearrange, store
from ensemble_kit.trees.records import SplitInfo

#: For each mask of eight lanes, the lanes that are not in it and then those that are.
_UNSET_FIRST = np.argsort(np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.int32)


@inline
def goes_right(code: Vector | int, is_set: int, cut: int, missing_right: int) -> int:
    """A bit for each code."""
    if is_set:
        return bits_of((cut >> code) & 1 != 0)
    # Subtracting 1 wraps the missing code, 0, round to the top.
    return bits_of((code - missing_right) & 0x1FFFF > cut - missing_right)


@inline
def partition(
    codes: np.ndarray, step: int, is_set: int, split_info: SplitInfo, indices: np.ndarray, spare: np.ndarray
) -> int:
    """Move the rows that go left to the front of `indices`, keeping both sides sorted, and count them.

    The code of `indices[i]` is `codes[i * step]` or, if `step` is 0, `codes[indices[i]]`. Each row is written
    to both sides and only one position advances, so there is no branch to mispredict.
    """
    n_right, cut, missing_right, n_whole = 0, split_info.cut, split_info.missing_right, len(indices) & ~7
    steps = load(_UNSET_FIRST, 0, 8) * step
    for i in range(0, n_whole, 8):
        rows = load(indices, i, 8)
        some = pick(codes, i * step, steps) if step else pick(codes, 0, rows)
        right = goes_right(convert(some, np.int32), is_set, cut, missing_right)
        store(indices, i - n_right, rearrange(rows, load(_UNSET_FIRST, 8 * right, 8)))
        store(spare, n_right, rearrange(rows, load(_UNSET_FIRST, 8 * (255 - right), 8)))
        n_right += bit_count(right)
    for i in range(n_whole, len(indices)):
        row = indices[unsigned(i)]
        code = np.int64(codes[unsigned(i * step if step else row)])
        indices[unsigned(i - n_right)] = spare[unsigned(n_right)] = row
        n_right += opaque(goes_right(code, is_set, cut, missing_right))
    n_left = len(indices) - n_right
    for i in range(0, n_right - 7, 8):
        store(indices, n_left + i, load(spare, i, 8))
    for i in range(n_right & ~7, n_right):
        indices[unsigned(n_left + i)] = opaque(spare[unsigned(i)])
    return n_left


@inline
def n_at_most(ascending: np.ndarray, value: float) -> int:
    """`np.searchsorted(ascending, value, side="right")`, without branches."""
    found, length = 0, len(ascending)
    while length:
        half = (length + 1) // 2
        found += half & -opaque(ascending[unsigned(found + half - 1)] <= value)
        length -= half
    return found


@inline
def is_in_set(sets: np.ndarray, start: int, code: int) -> int:
    """1 if a code's bit is set in the bitset that begins at word `start`, and else 0."""
    return np.int64(sets[unsigned(start + (code >> 5))]) >> (code & 31) & 1  # type: ignore[return-value]


@inner
def partition_high_cardinality(
    fold_codes: np.ndarray, words: np.ndarray, indices: np.ndarray, spare: np.ndarray
) -> int:
    """`partition` for a high-cardinality column, whose bitset is `words`."""
    n_right = 0
    for i in range(len(indices)):
        row = indices[i]
        indices[unsigned(i - n_right)] = spare[unsigned(n_right)] = row
        n_right += opaque(is_in_set(words, 0, np.int64(fold_codes[row]) >> 1))
    n_left = len(indices) - n_right
    for i in range(n_right):
        indices[unsigned(n_left + i)] = spare[i]
    return n_left
