"""A linear model in each leaf of a tree."""

from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inline, kernel
from ensemble_kit.jit.vectors import halves, lane_of, load, pick, repeat, where

_CACHED_ROWS = 256


@attrs.frozen(eq=False, kw_only=True)
class LinearLeaves:
    """Adds `coefficients * (clip(x, lows, highs) - centres)`, for up to m features, to each leaf's value.

    A missing feature adds nothing, and so counts as its centre. So does an unknown one, in SHAP.
    """

    features: np.ndarray  #: (n, m) positions among the table's features; -1 where a leaf has fewer than m
    coefficients: np.ndarray  #: (n, m, k)
    centres: np.ndarray  #: (n, m) usually the feature's mean in the leaf
    lows: np.ndarray  #: (n, m) finite, so that the output is bounded
    highs: np.ndarray  #: (n, m)

    def check(self, n_leaves: int, n_outputs: int, n_features: int) -> None:
        features, numbers = self.features, (self.centres, self.lows, self.highs)
        if (
            features.ndim != 2
            or self.coefficients.shape != (n_leaves, features.shape[1], n_outputs)
            or any(array.shape != self.coefficients.shape[:2] for array in (features, *numbers))
        ):
            raise ValueError(
                f"Linear leaves need coefficients of shape ({n_leaves}, m, {n_outputs}), "
                f"and other arrays of shape ({n_leaves}, m)."
            )
        if features.dtype.kind != "i" or not ((features >= -1) & (features < n_features)).all():
            raise ValueError(f"The features of linear leaves must be integers from -1 to {n_features - 1}.")
        if not all(np.isfinite(array).all() for array in (self.coefficients, *numbers)):
            raise ValueError("The coefficients, centres, lows and highs of linear leaves must be finite.")
        if (self.lows > self.highs).any():
            raise ValueError("A linear leaf has a low above its high.")


class JoinedLeaves(NamedTuple):
    """The linear leaves of several trees, end to end and padded to one size, for kernels."""

    features: np.ndarray  #: the distinct features, ascending
    slots: np.ndarray  #: (n, m) positions in `features`, or -1
    coefficients: np.ndarray  #: (n, m, k)
    ranges: np.ndarray  #: (n, m, 3) the centre, the low and the high

    @classmethod
    def of(cls, models: Sequence[LinearLeaves | None], n_leaves: Sequence[int]) -> "JoinedLeaves":
        m, k = np.max([(0, 0), *(model.coefficients.shape[1:] for model in models if model)], axis=0)
        features = np.full((sum(n_leaves), m), -1)
        coefficients, ranges = np.zeros((*features.shape, k)), np.zeros((*features.shape, 3))
        for model, stop in zip(models, np.cumsum(n_leaves).tolist(), strict=True):
            if model:
                size, m, k = model.coefficients.shape
                part = np.s_[stop - size : stop, :m]
                features[part], coefficients[*part, :k] = model.features, model.coefficients
                ranges[part] = np.stack([model.centres, model.lows, model.highs], axis=2)
        used = np.unique(features[features >= 0])
        return cls(used, np.where(features < 0, -1, np.searchsorted(used, features)), coefficients, ranges)


@inline
def centred(joined: JoinedLeaves, leaf: int, term: int, value: float) -> float:
    """What a coefficient multiplies."""
    centre, low, high = (
        joined.ranges[leaf, term, 0],
        joined.ranges[leaf, term, 1],
        joined.ranges[leaf, term, 2],
    )
    return min(max(value, low), high) - centre if value == value else 0.0


def in_fours(joined: JoinedLeaves) -> tuple[np.ndarray, np.ndarray]:
    """Four terms to a vector: the slots (n, 4q), and for each output and leaf, q times the lows, highs,
    centres and coefficients (k, n, 16q). Padding has a coefficient of 0, so it needs no branch."""
    (n, m, k), is_used = joined.coefficients.shape, joined.slots >= 0
    q = -(-m // 4)
    slots, numbers = np.zeros((n, 4 * q), dtype=np.uint32), np.zeros((k, n, 4 * q, 4))
    slots[:, :m], numbers[:, :, :m, :3] = joined.slots * is_used, joined.ranges[:, :, [1, 2, 0]]
    numbers[:, :, :m, 3] = joined.coefficients.transpose(2, 0, 1) * is_used
    return slots, numbers.reshape(k, n, q, 4, 4).swapaxes(3, 4).reshape(k, n, 16 * q)


@kernel
def add_linear_leaves(
    slots: np.ndarray, terms: np.ndarray, n_terms: np.ndarray, values: np.ndarray, weights: np.ndarray,
    first_outputs: np.ndarray, leaves: np.ndarray, block: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """Add each tree's weighted output to `out`, given `leaves[row, tree]` and `block[row, slot]`.

    `slots` and `terms` are from `in_fours`, and `n_terms` is the most that a leaf of each tree has.
    """
    for start in range(0, len(out), _CACHED_ROWS):
        for tree in range(len(weights)):
            for output in range(values.shape[1]):
                size, weight, column = n_terms[tree], weights[tree], unsigned(first_outputs[tree] + output)
                for row in range(unsigned(start), unsigned(min(start + _CACHED_ROWS, len(out)))):
                    leaf, line, sums = unsigned(int(leaves[row, tree])), block[row], repeat(0.0, 4)
                    own, at = terms[output, leaf], slots[leaf]
                    for i in range((size + 3) // 4):
                        numbers = pick(line, 0, load(at, 4 * i, 4))
                        low, high = load(own, 16 * i, 4), load(own, 16 * i + 4, 4)
                        clipped = where(numbers < low, low, where(numbers > high, high, numbers))
                        products = (clipped - load(own, 16 * i + 8, 4)) * load(own, 16 * i + 12, 4)
                        sums += where(numbers == numbers, products, 0.0)
                    first, second = halves(sums)
                    pair = first + second
                    out[row, column] += (
                        values[leaf, output] + (lane_of(pair, 0) + lane_of(pair, 1))
                    ) * weight
