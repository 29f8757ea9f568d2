"""From class scores to votes."""

import numpy as np

from ensemble_kit.data.top_class import top_class
from ensemble_kit.jit.compiling import kernel


def vote(output: np.ndarray) -> np.ndarray:
    """(n, k) true for each row's top class, and false for the others. Each column is contiguous."""
    top = top_class(output)
    return (top == np.arange(output.shape[1], dtype=top.dtype)[:, None]).T


@kernel
def add_votes(scores_by_class: np.ndarray, positions: np.ndarray, weight: float) -> None:
    for row in range(len(positions)):
        scores_by_class[np.uint64(positions[row]), row] += weight
