"""LambdaRank (Burges, 2010): a logistic loss on each pair of a query's rows, weighted by its effect on NDCG.

As in LightGBM, a pair's weight is divided by the gap between its scores, and a query's total pull is damped
to its logarithm. Rows with equal scores count as the mean over all their orders, so the order of the table
has no say.
"""

import math
from collections.abc import Callable
from typing import ClassVar, Literal, NamedTuple

import attrs
import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.jit.compiling import inner, kernel, summing_inner
from ensemble_kit.jit.elementary import exp
from ensemble_kit.jit.parallel import blocks, each
from ensemble_kit.losses.state import NewtonState

_BLOCK_ROWS = 10_000  # Enough work for a thread.
_LEAST_GAP = 0.01


@attrs.frozen
class LambdaRank:
    """Raises the mean NDCG of the queries in `row_arrays["groups"]`. Its loss is 1 less that mean.

    Parameters
    ----------
    ndcg_at : int or None
        How many places count; None for all.
    gain : "exponential" or "linear"
        A row's gain is 2**y - 1, or y.
    """

    ndcg_at: int | None = 10
    gain: Literal["exponential", "linear"] = "exponential"
    max_step: ClassVar[float] = 5.0
    is_robust: ClassVar[bool] = True

    def bind(self, data: Data) -> "LambdaRankState":
        return LambdaRankState(self, data)

    def queries(self, data: Data) -> "Queries":
        """A query's weight is the mean of its rows' weights."""
        groups = data.row_arrays["groups"]
        rows = np.lexsort((-data.y, groups))
        y, weights = data.y[rows], data.weights[rows]
        starts = np.flatnonzero(np.r_[True, groups[rows[1:]] != groups[rows[:-1]], True])
        firsts, sizes = starts[:-1], np.diff(starts)
        places = np.arange(sizes.max())
        discounts = (places < (self.ndcg_at or math.inf)) / np.log2(places + 2)
        # Each query's gains are scaled so that none overflows; NDCG does not change.
        gains = y if self.gain == "linear" else -np.expm1(-math.log(2) * y)
        highest = y[firsts].repeat(sizes)
        gains = gains / np.where(highest > 0, gains[firsts].repeat(sizes), 1)
        if self.gain != "linear":
            gains *= np.exp2(y - highest)
        ideal = np.add.reduceat(gains * discounts[np.arange(len(y)) - firsts.repeat(sizes)], firsts)
        query_weights = np.add.reduceat(weights, firsts) / sizes
        return Queries(
            starts,
            rows,
            gains / np.where(ideal > 0, ideal, 1).repeat(sizes),
            weights / np.sqrt(query_weights).repeat(sizes),
            query_weights,
            discounts,
            np.arange(len(y)),
            np.ones(len(sizes)),
        )


class Queries(NamedTuple):
    """Rows by position: query after query, and in each the most relevant first."""

    starts: np.ndarray  #: (n_queries + 1,) each query's first position
    rows: np.ndarray  #: (n,) each position's row
    gains: np.ndarray  #: (n,) over the query's ideal DCG
    pair_weights: np.ndarray  #: (n,) a pair's weight is the product of two of these
    weights: np.ndarray  #: (n_queries,)
    discounts: np.ndarray  #: for each place in the longest query
    order: np.ndarray  #: (n,) the positions by their latest scores, from which the next sort is quick
    ndcg: np.ndarray  #: (n_queries,) at the latest scores; 1 if no row is relevant

    def rank(self, scores: np.ndarray, *derivatives: np.ndarray) -> float:
        """The mean NDCG. It also fills the negative gradients and the hessians (n,), if they are given."""
        scores, outputs = np.array(scores, dtype=float, copy=None, order="C"), derivatives or np.empty((2, 0))
        parts = blocks(len(self.weights), max(_BLOCK_ROWS * len(self.weights) // len(self.rows), 1))

        def rank_part(part: slice) -> None:
            items = _Items(*np.empty((len(_Items._fields), len(self.discounts))))
            _rank_queries(self, part.start, part.stop, scores, items, *outputs)

        each(rank_part, parts)
        return float((self.ndcg * self.weights).sum() / self.weights.sum())


class LambdaRankState(NewtonState):
    def __init__(self, objective: LambdaRank, data: Data) -> None:
        super().__init__(objective, data)
        self.queries_of, self.queries = objective.queries, objective.queries(data)

    def best_constant(self, offsets: np.ndarray | None = None) -> np.ndarray:
        return np.zeros(1)

    def advance(self, output: np.ndarray | None, weight: float) -> float:
        if output is not None:
            self.scores += weight * output
        if not math.isfinite(self.scores.sum()):
            return math.nan
        ndcg = self.queries.rank(self.scores[:, 0], self.negative_gradients[:, 0], self.hessians[:, 0])
        return (1 - ndcg) * self.total_weight

    def loss_on(self, data: Data) -> Callable[[np.ndarray], float]:
        queries = self.queries_of(data)
        return lambda scores: 1 - queries.rank(scores[:, 0])


class _Items(NamedTuple):
    """Scratch space for one query. Rows of equal score and gain are one item, so ties add few pairs."""

    row_scores: np.ndarray  #: by place; all the others are by item
    sizes: np.ndarray
    scores: np.ndarray
    gains: np.ndarray
    weights: np.ndarray
    discounts: np.ndarray  #: the mean over the places of its score
    tied_change: np.ndarray  #: the mean difference in discount between two of those places
    odds: np.ndarray  #: exp(score - the query's top score)
    negative_gradients: np.ndarray  #: for a unit of weight, as are the hessians
    hessians: np.ndarray


@kernel
def _rank_queries(
    queries: Queries, first: int, last: int, scores: np.ndarray, items: _Items,
    negative_gradients: np.ndarray, hessians: np.ndarray,
) -> None:  # fmt: skip
    for query in range(first, last):
        order = queries.order[queries.starts[query] : queries.starts[query + 1]]
        for place in range(len(order)):
            items.row_scores[place] = scores[queries.rows[order[place]]]
        _sort(items.row_scores, order)
        n_items, ndcg = _merge_ties(queries, order, items)
        queries.ndcg[query] = ndcg if queries.gains[queries.starts[query]] > 0 else 1.0
        if len(hessians):
            total = 2 * _add_pairs(items, n_items) / queries.weights[query]
            scale, place = math.log2(1 + total) / total if total > 1e-9 else 1.0, 0
            for item in range(n_items):
                for _ in range(int(items.sizes[item])):
                    row, weight = queries.rows[order[place]], scale * queries.pair_weights[order[place]]
                    negative_gradients[row] = weight * items.negative_gradients[item]
                    hessians[row] = weight * items.hessians[item]
                    place += 1


@inner
def _sort(scores: np.ndarray, order: np.ndarray) -> None:
    """Shell sort, by falling score and then by position. One round changes little, so it moves few rows."""
    gap = 1
    while gap < len(order) // 32:
        gap = 3 * gap + 1
    while gap:
        for unsorted in range(gap, len(order)):
            place, score, position = unsorted, scores[unsorted], order[unsorted]
            while place >= gap and (
                scores[place - gap] < score
                or (scores[place - gap] == score and order[place - gap] > position)
            ):
                scores[place], order[place] = scores[place - gap], order[place - gap]
                place -= gap
            scores[place], order[place] = score, position
        gap //= 3


@inner
def _merge_ties(queries: Queries, order: np.ndarray, items: _Items) -> tuple[int, float]:
    """Make the items of a sorted query. Returns their number, and the NDCG."""
    n_items, ndcg, start = 0, 0.0, 0
    while start < len(order):
        score, stop = items.row_scores[start], start + 1
        while stop < len(order) and items.row_scores[stop] == score:
            stop += 1
        discount, change, size = queries.discounts[start], 0.0, stop - start
        if size > 1:
            discount = 0.0
            for place in range(start, stop):
                discount += queries.discounts[place] / size
                change += queries.discounts[place] * (start + stop - 1 - 2 * place)
            change *= 2 / (size * (size - 1))
        for place in range(start, stop):
            gain = queries.gains[order[place]]
            ndcg += gain * discount
            if place == start or gain != items.gains[n_items - 1]:
                items.scores[n_items], items.gains[n_items] = score, gain
                items.discounts[n_items], items.tied_change[n_items] = discount, change
                items.sizes[n_items] = items.weights[n_items] = 0.0
                n_items += 1
            items.sizes[n_items - 1] += 1
            items.weights[n_items - 1] += queries.pair_weights[order[place]]
        start = stop
    return n_items, ndcg


@inner
def _add_pairs(items: _Items, n_items: int) -> float:
    """Each item's derivatives, from pairs whose upper item is in a place that counts. Returns their sum."""
    for item in range(n_items):
        items.odds[item] = exp(max(items.scores[item] - items.scores[0], -300.0))
        items.negative_gradients[item] = items.hessians[item] = 0.0
    total, least_gap = 0.0, _LEAST_GAP if items.scores[0] > items.scores[n_items - 1] else 1.0
    for upper in range(n_items - 1):
        if items.discounts[upper] == 0:
            break
        total += _add_pairs_of(items, upper, n_items, least_gap)
    return total


@summing_inner
def _add_pairs_of(items: _Items, upper: int, n_items: int, least_gap: float) -> float:
    score, gain, weight, odds = (
        items.scores[upper],
        items.gains[upper],
        items.weights[upper],
        items.odds[upper],
    )
    discount, tied_change = items.discounts[upper], items.tied_change[upper]
    negative_gradient = hessian = total = 0.0
    for lower in range(np.uint64(upper + 1), np.uint64(n_items)):
        change = tied_change if items.scores[lower] == score else discount - items.discounts[lower]
        change *= (gain - items.gains[lower]) / (least_gap + (score - items.scores[lower]))
        swapped = items.odds[lower] / (odds + items.odds[lower])  # The chance that the lower one is better.
        pull = change * (swapped if change > 0 else 1 - swapped)
        curvature = abs(change) * swapped * (1 - swapped)
        negative_gradient += items.weights[lower] * pull
        hessian += items.weights[lower] * curvature
        total += items.weights[lower] * abs(pull)
        items.negative_gradients[lower] -= weight * pull
        items.hessians[lower] += weight * curvature
    items.negative_gradients[upper] += negative_gradient
    items.hessians[upper] += hessian
    return weight * total
