"""Divides a node's rows between its children."""

from typing import Any

from numpy import uint64 as unsigned

from ensemble_kit.machine.compiling import inner


@inner
def partition(codes: Any, is_set: int, choice: Any, order: Any, spare: Any) -> int:
    """Move the rows that go left to the front of `order`, keeping both sides sorted, and count them.

    Each row is written to both sides and only one position advances, so there is no branch to mispredict.
    """
    n_left, cut, shift = 0, choice.cut, choice.missing_right
    for i in range(len(order)):
        row = order[i]
        code = int(codes[row])
        # Subtracting 1 wraps the missing code, 0, round to the top.
        goes_right = (cut >> code) & 1 if is_set else int(unsigned(code - shift) > unsigned(cut - shift))
        order[unsigned(n_left)] = spare[unsigned(i - n_left)] = row
        n_left += 1 - goes_right
    right = order[n_left:]
    for i in range(len(right)):
        right[i] = spare[i]
    return n_left
