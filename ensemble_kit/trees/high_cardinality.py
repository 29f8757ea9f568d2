"""The best split of a high-cardinality column, among whose many categories some set always fits the noise.

Each category's rows are divided at random into two folds. Where both folds differ from the node's mean in the
same way, that is signal; where they differ from each other, that is noise. The categories are ordered by
their means, shrunk according to that signal and noise (Efron and Morris, 1975). The gain of the best cut of
that order is then discounted to what new rows would show.

`sums` is the node's histogram: row 2c + f for fold f of code c. Code 0, the missing and rare, has no fold 1.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.binning import BinnedColumn
from ensemble_kit.jit.compiling import inline, inner, kernel
from ensemble_kit.jit.instructions import opaque
from ensemble_kit.trees.records import Node, SplitInfo, TreeParams
from ensemble_kit.trees.splitting import best_cut, copy_sums, gain_key

N_RANKS = 64  # Categories are ordered by a counting sort. Rank 0 is for code 0.
_MIDDLE = N_RANKS // 2
_CATEGORIES_PER_ROW = 24
_ENOUGH_ROWS = 10
_STANDARD_ERRORS = 2.0


class CategoryBuffers(NamedTuple):
    """Scratch space for one search at a time."""

    codes: np.ndarray  #: (n_codes,) the codes above 0 that the node has
    ranks: np.ndarray  #: (n_codes,) and the rank of each
    ranked: np.ndarray  #: (N_RANKS, n_lanes) the sums of each rank
    totals: np.ndarray  #: (3, n_lanes) the node's sums, those left of the best cut, and a spare


def category_buffers(n_codes: int, n_channels: int, *n_copies: int) -> CategoryBuffers:
    shapes = (n_codes,), (n_codes,), (N_RANKS, n_channels), (3, n_channels)
    return CategoryBuffers(*(np.zeros((*n_copies, *shape), dtype=np.int64) for shape in shapes))


@inline
def is_large_enough(params: TreeParams, n_rows: int, column: BinnedColumn) -> bool:
    """Whether a node has enough rows to try the column. In a smaller one, boosting could not tell signal from
    noise, and a deep tree's bitset would take more memory than the rows that it divides.
    """
    return n_rows * (1 if params.is_gradient else _CATEGORIES_PER_ROW) >= column.n_bins // 2


@inner
def list_codes(sums: np.ndarray, codes: np.ndarray) -> int:
    """List the codes above 0 that have rows, and count them."""
    n_listed = 0
    for code in range(1, len(sums) // 2):
        codes[unsigned(n_listed)] = code
        n_listed += opaque(sums[2 * code, 0] | sums[2 * code + 1, 0] != 0)
    return n_listed


@inner
def build_category_histogram(
    fold_codes: np.ndarray,
    indices: np.ndarray,
    quantized: np.ndarray,
    sums: np.ndarray,
    codes: np.ndarray,
    total: np.ndarray,
) -> int:
    """Add the listed rows into `sums`, which is all 0, and write their `total`. List the codes above 0 that
    they have, and return how many. Rows that are narrower than the sums are a weight and its channel.
    """
    n_listed = 0
    for row in indices:
        fold_code, row_sums = np.int64(fold_codes[row]), quantized[row]
        own = sums[unsigned(fold_code)]
        codes[unsigned(n_listed)] = fold_code >> 1
        n_listed += opaque((own[0] | sums[unsigned(fold_code ^ 1), 0] == 0) & (fold_code > 1))
        if len(row_sums) < len(own):
            own[0] += row_sums[0]
            own[unsigned(row_sums[1])] += row_sums[0]
        else:
            for channel in range(len(row_sums)):
                own[channel] += opaque(row_sums[channel])
    for channel in range(len(total)):
        lane_total = sums[0, channel]
        for code in codes[:n_listed]:
            lane_total += sums[unsigned(2 * code), channel] + sums[unsigned(2 * code + 1), channel]
        total[channel] = lane_total
    return n_listed


@inner
def clear_category_histogram(sums: np.ndarray, codes: np.ndarray) -> None:
    sums[0] = 0
    for code in codes:
        for channel in range(sums.shape[1]):
            sums[unsigned(2 * code), channel] = sums[unsigned(2 * code + 1), channel] = opaque(0)


class _SignalEstimate(NamedTuple):
    """How much the categories' true means differ."""

    lower_bound: float  #: the signal, less two standard errors, in the units of a gain
    reliability: float  #: the share of the variance of the categories' means that is signal
    channel: int  #: the output with the most signal
    spread: float  #: the standard deviation of that output's true means
    prior: float  #: the weight at which a category's mean is shrunk halfway to the node's


@inner
def _estimate_signal(sums: np.ndarray, codes: np.ndarray, total: np.ndarray) -> _SignalEstimate:
    all_signal = all_noise = variance = most = 0.0
    best, spread, prior = 1, 1.0, 0.0
    for channel in range(1, len(total)):
        mean, signal, noise, weight, n_paired = total[channel] / total[0], 0.0, 0.0, 0.0, 0
        for code in codes[: len(codes) if total[channel] or len(total) == 2 else 0]:
            first, second = sums[unsigned(2 * code)], sums[unsigned(2 * code + 1)]
            a, b = float(first[0]), float(second[0])
            above_a, above_b = first[channel] - mean * a, second[channel] - mean * b
            inverse = 1 / max(a * b * (a + b), 1.0)  # Both terms are 0 if a fold is empty.
            disagreement = (above_a * b - above_b * a) ** 2 * inverse
            signal += 4 * above_a * above_b * (a * b * inverse)
            noise, variance = noise + disagreement, variance + disagreement * disagreement
            weight, n_paired = weight + 4 * a * b * (a * b * inverse), n_paired + (a * b > 0)
        all_signal, all_noise = all_signal + signal, all_noise + noise
        if signal > most * (1 + 1e-9):
            most, best = signal, channel
            spread, prior = math.sqrt(signal / weight), noise / n_paired * weight / signal
    # Without signal, a category's term has 4/3 the mean square of its disagreement.
    lower_bound = all_signal - _STANDARD_ERRORS * math.sqrt(4 / 3 * variance)
    return _SignalEstimate(
        lower_bound, lower_bound / (all_signal + all_noise) if lower_bound > 0 else 0.0, best, spread, prior
    )


@inner
def _rank(
    sums: np.ndarray,
    codes: np.ndarray,
    total: np.ndarray,
    estimate: _SignalEstimate,
    ranks: np.ndarray,
    ranked: np.ndarray,
) -> None:
    """Rank the categories by their shrunk means, and add up the sums of each rank in `ranked`."""
    channel = estimate.channel
    mean = total[channel] / total[0]
    ranked[:] = 0
    copy_sums(sums[0], ranked[0])
    for i, code in enumerate(codes):
        first, second = sums[unsigned(2 * code)], sums[unsigned(2 * code + 1)]
        weight = first[0] + second[0]
        excess = first[channel] + second[channel] - mean * weight
        # From -1 to 1, so that one extreme category does not push the others into one rank. The irregular
        # constants keep round values off the boundaries between ranks.
        squashed = excess / (abs(excess) + estimate.spread * (weight + estimate.prior))
        ranks[i] = rank = int(_MIDDLE + 0.37 + 30.61 * squashed)
        for other in range(len(total)):
            ranked[unsigned(rank), other] += opaque(first[other] + second[other])


@inline
def _should_defer(
    params: TreeParams, total: np.ndarray, n_categories: int, estimate: _SignalEstimate
) -> bool:
    """Whether boosting leaves small categories for later, because the node's own mean is further from 0 than
    the categories are from each other.

    In that case a stronger feature takes the splits near the root, and later rounds will find the categories
    there. If each small node fitted their effects now, no residual would be left for the categories it lacks.
    """
    are_small = total[0] & params.count_mask < _ENOUGH_ROWS * n_categories
    return params.is_gradient != 0 and are_small and abs(total[1] / total[0]) > estimate.spread


@inner
def best_category_split(
    params: TreeParams,
    node: Node,
    total: np.ndarray,
    sums: np.ndarray,
    codes: np.ndarray,
    buffers: CategoryBuffers,
    scale: float,
    split_info: SplitInfo,
    words: np.ndarray,
) -> bool:
    """If the best set's gain, times `scale`, beats `split_info.key`: update `split_info`, write the bitset to
    `words` and the left sums to `buffers.totals[1]`, and return True.
    """
    estimate = _estimate_signal(sums, codes, total)
    if not (estimate.lower_bound > 0 and gain_key(estimate.lower_bound * scale) > split_info.key):
        return False
    if _should_defer(params, total, len(codes), estimate):
        return False
    _rank(sums, codes, total, estimate, buffers.ranks, buffers.ranked)
    key, gain, missing_right = split_info.key, split_info.gain, split_info.missing_right
    split_info.key = 0
    last_left = best_cut(
        params, node, total, buffers.ranked, 0, split_info, buffers.totals[1], buffers.totals[2]
    )
    found = min(split_info.gain * estimate.reliability, estimate.lower_bound) * scale
    if last_left == 0 or gain_key(found) <= key:
        split_info.key, split_info.gain, split_info.missing_right = key, gain, missing_right
        return False
    split_info.key, split_info.gain = gain_key(found), found
    words[:] = 0xFFFFFFFF * split_info.missing_right  # Codes that the node lacks follow the missing.
    for i, code in enumerate(codes):
        words[unsigned(code >> 5)] ^= ((buffers.ranks[i] > last_left) ^ split_info.missing_right) << (
            code & 31
        )
    return True


@kernel
def rank_categories(
    total: np.ndarray, sums: np.ndarray, buffers: CategoryBuffers, rank_of: np.ndarray
) -> float:
    """For a caller that scores the cuts itself: write each code's rank, or leave it 0 if it has no rows, and
    fill `buffers.ranked`. Returns the factor that discounts a gain; if that is 0, nothing is ranked.
    """
    codes = buffers.codes[: list_codes(sums, buffers.codes)]
    estimate = _estimate_signal(sums, codes, total)
    if estimate.lower_bound > 0:
        _rank(sums, codes, total, estimate, buffers.ranks, buffers.ranked)
        for i, code in enumerate(codes):
            rank_of[code] = buffers.ranks[i]
    return estimate.reliability
