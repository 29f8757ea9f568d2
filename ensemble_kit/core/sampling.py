"""The ways to draw each member's rows and features."""

from typing import Any

import attrs
import numpy as np

from ensemble_kit.core.run import Turn
from ensemble_kit.data.dataset import Data
from ensemble_kit.machine.compiling import brief_kernel, kernel, summing_kernel
from ensemble_kit.trees.growth import scramble


def with_replacement(n_rows: int, size: int, seed: int) -> np.ndarray:
    counts = np.zeros(n_rows, dtype=np.int32)
    _count_draws(counts, size, seed)
    return counts


@brief_kernel
def _count_draws(counts: Any, size: int, seed: int) -> None:
    for number in range(size):  # 35 random bits are plenty for 2**28 rows, and their product fits.
        counts[np.uint64((scramble(~(seed << 30) - number) >> 28) * len(counts) >> 35)] += 1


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
def _count_points(points: Any, edges: Any, counts: Any) -> None:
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
def _reweigh(weights: Any, factors: Any, least_factor: float, out: Any) -> None:
    total = 0.0
    for row in range(len(out)):
        out[row] = weights[row] * max(np.float64(factors[row]), least_factor)
        total += out[row]
    scale = len(out) / total
    for row in range(len(out)):
        out[row] = max(out[row] * scale, 1e-300)


@attrs.frozen
class Balanced:
    """A `Sampler` that draws equally often from each class: as often as the rarest class has rows,
    times the share `size / n`."""

    replace: bool = True

    def draw(self, data: Data, size: int, random: np.random.Generator) -> np.ndarray:
        if data.classes is None:
            raise ValueError("A balanced draw needs classes: it cannot be used for regression.")
        sizes = np.bincount(data.y)
        each_class = max(1, round(sizes[sizes > 0].min() * size / len(data)))
        by_class = np.split(np.argsort(data.y, kind="stable"), np.cumsum(sizes)[:-1])
        drawn = [random.choice(rows, each_class, replace=self.replace) for rows in by_class if len(rows)]
        return np.bincount(np.concatenate(drawn), minlength=len(data))


#: However heavy a row is, one bag in this many leaves it out, so that it has an out-of-bag score.
_LEFT_OUT_EVERY = 10
_LEAST_LEFT_OUT = 1 / _LEFT_OUT_EVERY


@attrs.frozen(eq=False)
class WeightedDraw:
    """A draw in which heavier rows come up more often. All the bags of a fit share one.

    A tree with pure leaves predicts the same whatever its rows weigh, so weights must act through the draw.
    """

    expected: np.ndarray  #: (n,) how many times each row is drawn on average
    replace: bool

    @classmethod
    def of(cls, weights: np.ndarray, size: int, replace: bool) -> "WeightedDraw":
        if replace:
            return cls(weights * (size / weights.sum()), replace)
        # The heaviest rows reach the largest chance allowed, and the others share the rest by weight.
        most = max(1 - _LEAST_LEFT_OUT, (1 + size / len(weights)) / 2)
        ascending = np.sort(weights)
        n_heavier = np.arange(len(weights))[::-1]
        return cls(
            np.minimum(weights * ((size - most * n_heavier) / ascending.cumsum()).max(), most), replace
        )

    @property
    def _is_heavy(self) -> np.ndarray:
        """The rows that come up more often than in a plain bootstrap. The lightest never count."""
        return self.expected > max(1, self.expected.min())

    def counts(self, size: int, turn: Turn, random: np.random.Generator) -> np.ndarray:
        if not self.replace:  # Systematic sampling, in a random order, gives each row exactly its chance.
            order, counts = random.permutation(len(self.expected)), np.zeros(len(self.expected), np.int32)
            edges = self.expected[order].cumsum()
            counts[order[np.searchsorted(edges[:-1], random.random() + np.arange(size))]] = 1
            return counts
        weights, heavy = self.expected.copy(), np.flatnonzero(self._is_heavy)
        offsets = np.random.default_rng(turn.ensemble_seed).integers(_LEFT_OUT_EVERY, size=len(heavy))
        weights[heavy] *= (offsets != turn.index % _LEFT_OUT_EVERY) / (1 - _LEAST_LEFT_OUT)
        return by_weight(weights, random, size)

    def chance_drawn(self) -> np.ndarray:
        """(n,) each row's chance to be in a bag at least once."""
        if not self.replace:
            return self.expected
        allowed = np.where(self._is_heavy, 1 - _LEAST_LEFT_OUT, 1)
        return allowed * -np.expm1(-self.expected / allowed)


@attrs.frozen(eq=False)
class Bag:
    """How one member's rows and features were drawn. It draws them again when asked, so nothing is stored,
    except the rows of a `Sampler`, which needs the data."""

    turn: Turn
    bootstrap: bool | str | None  #: None for a `Sampler`
    n_rows: int
    size: int
    n_parts: int
    n_features: int
    n_drawn_features: int
    sampled: np.ndarray | None = None
    weighted: WeightedDraw | None = None  #: None if all rows have the same chance

    def with_sample(self, sampler: Any, data: Data) -> "Bag":
        counts = np.asarray(sampler.draw(data, self.size, self._random(0)))
        if (
            counts.shape != (len(data),)
            or counts.dtype.kind not in "biu"
            or counts.min() < 0
            or not counts.any()
        ):
            raise ValueError(
                f"{type(sampler).__name__}.draw must return how many times each of the {len(data)} rows "
                "is drawn."
            )
        return attrs.evolve(self, sampled=counts.astype(np.min_scalar_type(int(counts.max()))))

    def _random(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.turn.ensemble_seed, self.turn.index, purpose, 2])

    def counts(self) -> np.ndarray | None:
        """How many times each row is drawn; None if every row is, once."""
        if self.sampled is not None:
            return self.sampled.astype(np.int32)
        if self.bootstrap == "partition":
            part = np.random.default_rng(self.turn.ensemble_seed).permutation(self.n_rows)[
                self.turn.index :: self.n_parts
            ]
            return np.bincount(part[: max(1, len(part) * self.size // self.n_rows)], minlength=self.n_rows)
        if self.weighted is not None:
            counts = self.weighted.counts(self.size, self.turn, self._random(0))
        elif self.bootstrap:
            counts = with_replacement(self.n_rows, self.size, self.turn.seed)
        else:
            return (
                None
                if self.size == self.n_rows
                else without_replacement(self.n_rows, self.size, self._random(0))
            )
        return np.minimum(counts, 1) if self.bootstrap == "unique" else counts

    def left_out(self, data: Data) -> np.ndarray | None:
        """The rows of which no copy was drawn; None if there are none."""
        counts = self.counts()
        if counts is not None and data.copies is not None:
            counts = np.bincount(data.copies, counts)[data.copies]
        return None if counts is None or counts.all() else np.flatnonzero(counts == 0)

    def features(self) -> np.ndarray | None:
        if self.n_drawn_features == self.n_features:
            return None
        return np.sort(self._random(1).choice(self.n_features, self.n_drawn_features, replace=False))
