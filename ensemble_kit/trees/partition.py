"""Divides a node's rows between its children."""

from typing import Any

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inline, inner
from ensemble_kit.jit.instructions import bit_count, opaque
from ensemble_kit.jit.vectors import bits_of, convert, load, pick, rearrange, store

#: For each mask of eight lanes, the lanes that are not in it and then those that are.
_UNSET_FIRST = np.argsort(np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.int32)


@inline
def _goes_right(code: Any, is_set: int, cut: int, missing_right: int) -> int:
    """A bit for each code."""
    if is_set:
        return bits_of((cut >> code) & 1 != 0)
    # Subtracting 1 wraps the missing code, 0, round to the top.
    return bits_of((code - missing_right) & 0x1FFFF > cut - missing_right)


@inline
def partition(codes: Any, step: int, is_set: int, choice: Any, order: Any, spare: Any) -> int:
    """Move the rows that go left to the front of `order`, keeping both sides sorted, and count them.

    The code of `order[i]` is `codes[i * step]` or, if `step` is 0, `codes[order[i]]`. Each row is written to
    both sides and only one position advances, so there is no branch to mispredict.
    """
    n_right, cut, missing_right, n_whole = 0, choice.cut, choice.missing_right, len(order) & ~7
    steps = load(_UNSET_FIRST, 0, 8) * step
    for i in range(0, n_whole, 8):
        rows = load(order, i, 8)
        some = pick(codes, i * step, steps) if step else pick(codes, 0, rows)
        right = _goes_right(convert(some, np.int32), is_set, cut, missing_right)
        store(order, i - n_right, rearrange(rows, load(_UNSET_FIRST, 8 * right, 8)))
        store(spare, n_right, rearrange(rows, load(_UNSET_FIRST, 8 * (255 - right), 8)))
        n_right += bit_count(right)
    for i in range(n_whole, len(order)):
        row = order[unsigned(i)]
        code = np.int64(codes[unsigned(i * step if step else row)])
        order[unsigned(i - n_right)] = spare[unsigned(n_right)] = row
        n_right += opaque(_goes_right(code, is_set, cut, missing_right))
    n_left = len(order) - n_right
    for i in range(0, n_right - 7, 8):
        store(order, n_left + i, load(spare, i, 8))
    for i in range(n_right & ~7, n_right):
        order[unsigned(n_left + i)] = opaque(spare[unsigned(i)])
    return n_left


@inline
def is_in_set(sets: Any, start: int, code: int) -> int:
    """1 if a code goes right by the set whose words begin at `start`, and else 0."""
    return np.int64(sets[unsigned(start + (code >> 5))]) >> (code & 31) & 1  # type: ignore[return-value]


@inner
def partition_pooled(halves: Any, words: Any, order: Any, spare: Any) -> int:
    """`partition` for a pooled column."""
    n_right = 0
    for i in range(len(order)):
        row = order[i]
        order[unsigned(i - n_right)] = spare[unsigned(n_right)] = row
        n_right += opaque(is_in_set(words, 0, np.int64(halves[row]) >> 1))
    n_left = len(order) - n_right
    for i in range(n_right):
        order[unsigned(n_left + i)] = spare[i]
    return n_left
