"""The rows and features that each member of a bagging ensemble draws."""

from typing import Literal

import attrs
import numpy as np

from ensemble_kit.core import Turn
from ensemble_kit.core.sampling import by_weight, with_replacement, without_replacement
from ensemble_kit.data.limits import MAX_ROWS, check_limit
from ensemble_kit.data.validation import OWN_WEIGHTS
from ensemble_kit.protocols import Data, Sampler

Bootstrap = bool | Literal["auto", "unique", "partition", "balanced"] | Sampler


@attrs.frozen
class Balanced:
    """A `Sampler` that draws equally often from each class: as often as the rarest class has rows,
    times the share `size / n`."""

    replace: bool = True

    def draw(self, data: Data, size: int, random: np.random.Generator) -> np.ndarray:
        if data.classes is None:
            raise ValueError(
                "A balanced draw needs classes: it cannot be used for regression or several labels."
            )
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
    replaces_features: bool = False  #: whether features are drawn with replacement; repeats are dropped

    def with_sample(self, sampler: Sampler, data: Data) -> "Bag":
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

    def drawn_rows(self, absent_rows: np.ndarray) -> np.ndarray:
        """With their repeats, as positions among the user's rows."""
        rows, counts = np.delete(np.arange(self.n_rows + len(absent_rows)), absent_rows), self.counts()
        if counts is not None and not counts.any():
            raise AttributeError(
                "estimators_samples_ is not known for members that were fitted on a cluster: each drew from "
                "a shuffled group of rows, whose positions in the whole table are not kept."
            )
        return rows if counts is None else np.repeat(rows, counts)

    def left_out(self, data: Data) -> np.ndarray | None:
        """The rows of which no copy was drawn; None if there are none."""
        counts = self.counts()
        if counts is not None and data.copies is not None:
            counts = np.bincount(data.copies, counts)[data.copies]
        return None if counts is None or counts.all() else np.flatnonzero(counts == 0)

    def features(self) -> np.ndarray | None:
        if self.replaces_features:
            return np.unique(self._random(1).integers(self.n_features, size=self.n_drawn_features))
        if self.n_drawn_features == self.n_features:
            return None
        return np.sort(self._random(1).choice(self.n_features, self.n_drawn_features, replace=False))


def plan_bags(
    kept: list[Bag], turns: list[Turn], data: Data, bootstrap: Bootstrap, size: int, n_drawn_features: int
) -> tuple[list[Bag], Data]:
    """The kept bags and one for each turn; and the rows, under the weights that the draws do not express."""
    n_rows, n_features, n_bags = len(data), len(data.schema), len(kept) + len(turns)
    check_limit(size, MAX_ROWS, "draws in max_samples")
    if n_drawn_features > n_features:
        raise ValueError(f"max_features={n_drawn_features} is more than the {n_features} features.")
    weights = data.weights
    if bootstrap == "auto":
        bootstrap = data.is_weighted
    elif bootstrap == "balanced" and data.is_weighted:
        size = int(Balanced().draw(data, size, np.random.default_rng(0)).sum())
        bootstrap, weights = True, weights / np.bincount(data.y)[data.y]
    elif bootstrap == "balanced":
        bootstrap = Balanced()
    if isinstance(bootstrap, Sampler):
        bags = [Bag(turn, None, n_rows, size, n_bags, n_features, n_drawn_features) for turn in turns]
        return kept + [bag.with_sample(bootstrap, data) for bag in bags], data

    replace = bootstrap in (True, "unique")
    if size > n_rows and not replace:
        raise ValueError(
            f"max_samples={size} is more than the {n_rows} rows, and the draw has no replacement."
        )
    if bootstrap == "partition" and (n_bags > n_rows or (kept and turns)):
        raise ValueError(
            f'bootstrap="partition" cuts the {n_rows} rows into n_estimators={n_bags} parts at '
            "once: it needs a row for each, and warm_start cannot add more."
        )
    draw = None
    if data.is_weighted and bootstrap != "partition" and (replace or size < n_rows):
        draw, earlier = WeightedDraw.of(weights, size, replace), kept[-1].weighted if kept else None
        if earlier and earlier.replace == replace and np.array_equal(earlier.expected, draw.expected):
            draw = earlier  # Warm starts on the same weights store them once.
        data = _with_remaining_weights(data, draw, repeats=replace and bootstrap != "unique")
    shape = n_rows, size, n_bags, n_features, n_drawn_features
    return kept + [Bag(turn, bootstrap, *shape, weighted=draw) for turn in turns], data


def _with_remaining_weights(data: Data, draw: WeightedDraw, repeats: bool) -> Data:
    """The rows under the part of their weight that the draw does not express, so that none counts twice."""
    weights = np.ones(len(data)) if repeats else data.weights / np.maximum(draw.chance_drawn(), 1e-300)
    row_arrays = {OWN_WEIGHTS: data.weights} | data.row_arrays
    return attrs.evolve(data, weights=weights / weights.mean(), row_arrays=row_arrays)
