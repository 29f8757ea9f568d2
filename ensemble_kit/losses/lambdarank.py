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
from ensemble_kit.jit.compiling import inline, inner, kernel
from ensemble_kit.jit.elementary import exp
from ensemble_kit.jit.parallel import blocks, each
from ensemble_kit.jit.vectors import Vector, convert, halves, lane_of, load, repeat, store, where
from ensemble_kit.losses.state import NewtonState

_BLOCK_ROWS = 10_000  # Enough work for a thread.
_LEAST_GAP = 0.01
_LANES = 8
_SHORT_QUERY = 200  # Up to this many rows, comparing all pairs in vectors is quicker than a sort's branches.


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
            *np.zeros((2, len(y) + _LANES)),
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
    scores: np.ndarray  #: (n,) and a vector more: the latest, by position
    odds: np.ndarray  #: likewise: exp(score - the query's top score)

    def rank(self, scores: np.ndarray, *derivatives: np.ndarray) -> float:
        """The mean NDCG. It also fills the negative gradients and the hessians (n,), if they are given."""
        scores, outputs = np.array(scores, dtype=float, copy=None, order="C"), derivatives or np.empty((2, 0))
        parts = blocks(len(self.weights), max(_BLOCK_ROWS * len(self.weights) // len(self.rows), 1))

        def rank_part(part: slice) -> None:
            items = _Items(*np.zeros((len(_Items._fields), len(self.discounts) + _LANES)))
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
    """Scratch space for one query. Rows of equal score and gain are one item, so ties add few pairs.

    Each array is a vector longer than the longest query.
    """

    row_scores: np.ndarray  #: by place, as is the next; all the others are by item
    row_items: np.ndarray
    scores: np.ndarray
    gains: np.ndarray
    weights: np.ndarray
    discounts: np.ndarray  #: the mean over the places of its score
    tied_change: np.ndarray  #: the mean difference in discount between two of those places
    odds: np.ndarray
    negative_gradients: np.ndarray  #: for a unit of weight, as are the hessians
    hessians: np.ndarray
    #: From the pairs in which it is the upper item. Adding one lane to the others would stall the next load.
    upper_gradients: np.ndarray
    upper_hessians: np.ndarray


@kernel
def _rank_queries(
    queries: Queries, first: int, last: int, scores: np.ndarray, items: _Items,
    negative_gradients: np.ndarray, hessians: np.ndarray,
) -> None:  # fmt: skip
    _gather_scores(queries, first, last, scores, len(hessians) > 0)
    for query in range(first, last):
        start, stop = queries.starts[query], queries.starts[query + 1]
        order = queries.order[start:stop]
        if len(order) <= _SHORT_QUERY:
            _sort_by_counting(queries.scores[start:], start, order, items)
        else:
            for place in range(len(order)):
                items.row_scores[place] = queries.scores[order[place]]
            _sort(items.row_scores, order)
        n_items, ndcg = _merge_ties(queries, order, items)
        queries.ndcg[query] = ndcg if queries.gains[start] > 0 else 1.0
        if len(hessians):
            total = 2 * _add_pairs(items, n_items) / queries.weights[query]
            scale = math.log2(1 + total) / total if total > 1e-9 else 1.0
            for place in range(len(order)):
                position, item = np.uint64(order[place]), np.uint64(np.int64(items.row_items[place]))
                row, weight = np.uint64(queries.rows[position]), scale * queries.pair_weights[position]
                negative_gradients[row] = weight * (
                    items.negative_gradients[item] + items.upper_gradients[item]
                )
                hessians[row] = weight * (items.hessians[item] + items.upper_hessians[item])


@inner
def _gather_scores(queries: Queries, first: int, last: int, scores: np.ndarray, needs_odds: bool) -> None:
    """The odds of all the queries are found in one loop, since a short one would not use vectors."""
    for query in range(first, last):
        start, stop, top = np.uint64(queries.starts[query]), np.uint64(queries.starts[query + 1]), -np.inf
        for position in range(start, stop):
            queries.scores[position] = score = scores[np.uint64(queries.rows[position])]
            top = max(top, score)
        for position in range(start, stop):
            queries.odds[position] = queries.scores[position] - top
    odds = queries.odds[queries.starts[first] : queries.starts[last]]
    for position in range(len(odds) if needs_odds else 0):
        odds[position] = exp(max(odds[position], -300.0))


@inline
def _sort_by_counting(scores: np.ndarray, first: int, order: np.ndarray, items: _Items) -> None:
    """As `_sort`. A row's place is the number of higher scores, and of equal ones that come before it."""
    n_higher, n_tied = items.gains, items.weights  # The items are not made yet.
    for start in range(0, len(order), _LANES):
        some, counts = load(scores, start, _LANES), repeat(0, _LANES)
        for row in range(len(order)):
            counts += convert(scores[row] > some, np.int64)
        store(n_higher, start, convert(counts, np.float64))
        store(n_tied, start, repeat(0.0, _LANES))
    for row in range(len(order)):
        top = np.uint64(np.int64(n_higher[row]))
        place = top + np.uint64(np.int64(n_tied[top]))
        n_tied[top] += 1
        items.row_scores[place], order[place] = scores[row], first + row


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
        for place in range(np.uint64(start), np.uint64(stop)):
            position = np.uint64(order[place])
            gain, weight = queries.gains[position], queries.pair_weights[position]
            ndcg += gain * discount
            if np.int64(place) > start and gain == items.gains[n_items - 1]:
                items.weights[n_items - 1] += weight
            else:
                item = np.uint64(n_items)
                items.scores[item], items.gains[item], items.weights[item] = score, gain, weight
                items.discounts[item], items.tied_change[item] = discount, change
                items.odds[item] = queries.odds[position]
                n_items += 1
            items.row_items[place] = n_items - 1
        start = stop
    return n_items, ndcg


@inner
def _add_pairs(items: _Items, n_items: int) -> float:
    """Each item's derivatives, from pairs whose upper item is in a place that counts. Returns their sum."""
    zeros = repeat(0.0, _LANES)
    store(items.weights, n_items, zeros)  # So that the rest of the last vector adds nothing.
    for start in range(0, n_items, _LANES):
        store(items.negative_gradients, start, zeros)
        store(items.hessians, start, zeros)
        store(items.upper_gradients, start, zeros)
        store(items.upper_hessians, start, zeros)
    total, least_gap = zeros, _LEAST_GAP if items.scores[0] > items.scores[n_items - 1] else 1.0
    for upper in range(n_items - 1):
        if items.discounts[upper] == 0:
            break
        total += _add_pairs_of(items, upper, n_items, least_gap)
    return _sum(total)


@inline
def _add_pairs_of(items: _Items, upper: int, n_items: int, least_gap: float) -> Vector:
    """Whole vectors of lower items at a time. For any that are not lower, the change in NDCG is 0."""
    score, gain, weight = items.scores[upper], items.gains[upper], items.weights[upper]
    odds, discount, tied_change = items.odds[upper], items.discounts[upper], items.tied_change[upper]
    negative_gradient = hessian = total = repeat(0.0, _LANES)
    for start in range((upper + 1) // _LANES * _LANES, n_items, _LANES):
        scores, gains = load(items.scores, start, _LANES), load(items.gains, start, _LANES)
        lower_odds, weights = load(items.odds, start, _LANES), load(items.weights, start, _LANES)
        change = max(discount - load(items.discounts, start, _LANES), 0.0) * (gain - gains)
        change = where(scores == score, tied_change * max(gain - gains, 0.0), change)
        gap, both_odds = least_gap + max(score - scores, 0.0), odds + lower_odds
        inverse = 1.0 / (gap * both_odds)  # One division serves for two.
        change, swapped = change * (both_odds * inverse), lower_odds * gap * inverse
        pull = change * where(
            change > 0.0, swapped, 1.0 - swapped
        )  # `swapped`: that the lower one is better.
        curvature = max(change, 0.0 - change) * swapped * (1.0 - swapped)
        negative_gradient += weights * pull
        hessian += weights * curvature
        total += weights * max(pull, 0.0 - pull)
        store(items.negative_gradients, start, load(items.negative_gradients, start, _LANES) - weight * pull)
        store(items.hessians, start, load(items.hessians, start, _LANES) + weight * curvature)
    items.upper_gradients[upper], items.upper_hessians[upper] = _sum(negative_gradient), _sum(hessian)
    return weight * total


@inline
def _sum(vector: Vector) -> float:
    first, second = halves(vector)
    third, fourth = halves(first + second)
    pair = third + fourth
    return lane_of(pair, 0) + lane_of(pair, 1)
