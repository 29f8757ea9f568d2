"""Draws of rows, as counts of how often each row comes up."""

import numpy as np

from ensemble_kit.jit.compiling import brief_kernel, kernel, summing_kernel
from ensemble_kit.trees.growth import splitmix64


def with_replacement(n_rows: int, size: int, seed: int) -> np.ndarray:
    counts = np.zeros(n_rows, dtype=np.int32)
    _count_draws(counts, size, seed)
    return counts


@brief_kernel
def _count_draws(counts: np.ndarray, size: int, seed: int) -> None:
    for number in range(size):  # 35 random bits are plenty for 2**28 rows, and their product fits.
        counts[np.uint64((splitmix64(~(seed << 30) - number) >> 28) * len(counts) >> 35)] += 1


def without_replacement(n_rows: int, size: int, random: np.random.Generator) -> np.ndarray:
    """A coin is tossed for each row, which is quick, and a few random rows then make the size exact."""
    is_drawn = np.frombuffer(random.bytes(n_rows), dtype=np.uint8) < min(256 * size // n_rows, 255)
    while excess := int(np.count_nonzero(is_drawn)) - size:
        share = np.count_nonzero(is_drawn == (excess > 0)) / n_rows
        tried = random.integers(n_rows, size=int(abs(excess) / share) + 8)
        is_drawn[tried[is_drawn[tried] == (excess > 0)][: abs(excess)]] = excess < 0
    return is_drawn.astype(np.int32)


def by_weight(weights: np.ndarray, random: np.random.Generator, size: int | None = None) -> np.ndarray:
    """Counts of a draw with replacement, in which each row's chance is its share of the weight."""
    points = random.standard_exponential((size or len(weights)) + 1).cumsum()  # Uniform, and already sorted.
    edges = weights.cumsum()
    counts = np.zeros(len(weights), dtype=np.int32)
    _count_points(points[:-1], edges * (points[-1] / edges[-1]), counts)
    return counts


@kernel
def _count_points(points: np.ndarray, edges: np.ndarray, counts: np.ndarray) -> None:
    point = row = 0
    while point < len(points):
        is_inside = (points[point] < edges[row]) | (row == len(edges) - 1)
        counts[row] += is_inside
        point, row = point + is_inside, row + 1 - is_inside


def reweighted(weights: np.ndarray, factors: np.ndarray, least_factor: float) -> np.ndarray:
    """`weights * maximum(factors, least_factor)`, with mean 1. None falls to 0, which would drop its row."""
    result = np.empty(len(weights))
    _reweigh(weights, factors, least_factor, result)
    return result


@summing_kernel
def _reweigh(weights: np.ndarray, factors: np.ndarray, least_factor: float, out: np.ndarray) -> None:
    total = 0.0
    for row in range(len(out)):
        factor = np.float64(factors[row])
        out[row] = weights[row] * (factor if factor > least_factor else least_factor)
        total += out[row]
    scale = len(out) / total
    for row in range(len(out)):
        out[row] = out[row] * scale if out[row] * scale > 1e-300 else 1e-300
