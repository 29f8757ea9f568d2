"""The class with the highest score in each row."""

import numpy as np

from ensemble_kit.jit.compiling import kernel
from ensemble_kit.jit.vectors import load, repeat, store, where


def top_class(scores: np.ndarray) -> np.ndarray:
    """`scores.argmax(axis=1)`, which NumPy does slowly for short rows."""
    if scores.shape[1] == 2:
        return (scores[:, 1] > scores[:, 0]).view(np.int8)
    if scores.flags.c_contiguous or len(scores) < 8:
        return scores.argmax(axis=1)
    top = np.empty(len(scores), dtype=np.int32)
    _find_top(np.ascontiguousarray(scores.T, dtype=float), top)
    return top


@kernel
def _find_top(scores_by_class: np.ndarray, top: np.ndarray) -> None:
    for first in range(0, len(top), 8):
        row = min(first, len(top) - 8)
        highest, found = load(scores_by_class, row, 8), repeat(0, 8)
        for position in range(1, len(scores_by_class)):
            scores = load(scores_by_class, position * len(top) + row, 8)
            highest, found = max(scores, highest), where(scores > highest, position, found)
        store(top, row, found)
