"""Divides a node's rows between its children."""

from typing import Any

from numpy import uint64 as unsigned

from ensemble_kit.machine.compiling import inline
from ensemble_kit.machine.instructions import opaque


@inline
def partition(
    codes: Any, is_set: int, choice: Any, order: Any, spare: Any, finds_gap: bool
) -> tuple[int, int, int]:
    """Move the rows that go left to the front of `order`, keeping both sides sorted, and count them.

    With `finds_gap`, also return the codes nearest to the cut on its left and right. Each row is written
    to both sides and only one position advances, so there is no branch to mispredict.
    """
    n_right, cut, shift = 0, choice.cut, choice.missing_right
    below = above = unsigned(1 << 16)
    for i in range(len(order)):
        row = order[i]
        code = int(codes[row])
        order[unsigned(i - n_right)] = spare[unsigned(n_right)] = row
        # Subtracting 1 wraps the missing code, 0, round to the top.
        n_right += (cut >> code) & 1 if is_set else int(unsigned(code - shift) > unsigned(cut - shift))
        if finds_gap:  # The distance to a code on the other side wraps round too.
            below, above = min(below, unsigned(cut - opaque(code))), min(above, unsigned(code - cut - 1))
    right = order[len(order) - n_right :]
    for i in range(n_right):
        right[i] = spare[i]
    return len(order) - n_right, cut - opaque(below), cut + 1 + opaque(above)
