"""The best set of a pooled column, whose many levels always hold a set that fits the noise.

Each level's rows are dealt into two halves. Where the halves of a level differ from the node's mean in the
same way, that is signal; where they differ from each other, that is noise. The levels are put in order of
their means, shrunk by what those two say of their size (Efron and Morris, 1975), and the gain of the best cut
of that order is discounted to what new rows would show.

`sums` has the cells of a node: row 2c + h for half h of code c. Code 0, the missing and rare, has no half 1.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inline, inner, kernel
from ensemble_kit.jit.instructions import opaque
from ensemble_kit.trees.split import best_cut, copy_cell, key_of

N_RANKS = 64  # Levels are ordered by a counting sort. Rank 0 is for code 0.
_MIDDLE = N_RANKS // 2
_LEVELS_PER_ROW = 24
_ENOUGH_ROWS = 10
_STANDARD_ERRORS = 2.0


class LevelBuffers(NamedTuple):
    """Scratch space for one search at a time."""

    codes: Any  #: (n_codes,) the codes above 0 that the node has
    ranks: Any  #: (n_codes,) and the rank of each
    ranked: Any  #: (N_RANKS, n_lanes) the sums of each rank
    cells: Any  #: (3, n_lanes) the node's sums, those left of the best cut, and a spare


def level_buffers(n_codes: int, n_lanes: int, *n_copies: int) -> LevelBuffers:
    shapes = (n_codes,), (n_codes,), (N_RANKS, n_lanes), (3, n_lanes)
    return LevelBuffers(*(np.zeros((*n_copies, *shape), dtype=np.int64) for shape in shapes))


@inline
def is_large_enough(rules: Any, n_rows: int, column: Any) -> bool:
    """In a smaller node, boosting has too little to go on, and a deep tree's set would outweigh its rows."""
    return n_rows * (1 if rules.is_gradient else _LEVELS_PER_ROW) >= column.n_bins // 2


@inner
def list_codes(sums: Any, codes: Any) -> int:
    """List the codes above 0 that have rows, and count them."""
    n_listed = 0
    for code in range(1, len(sums) // 2):
        codes[unsigned(n_listed)] = code
        n_listed += opaque(sums[2 * code, 0] | sums[2 * code + 1, 0] != 0)
    return n_listed


@inner
def count_levels(halves: Any, order: Any, cells: Any, sums: Any, codes: Any, total: Any) -> int:
    """Add the cells of some rows into `sums`, which is all 0, and write their total. List the codes above 0
    that they have, and count those."""
    n_listed = 0
    for row in order:
        half, cell = np.int64(halves[row]), cells[row]
        own = sums[unsigned(half)]
        codes[unsigned(n_listed)] = half >> 1
        n_listed += opaque((own[0] | sums[unsigned(half ^ 1), 0] == 0) & (half > 1))
        for lane in range(len(cell)):
            own[lane] += opaque(cell[lane])
    for lane in range(len(total)):
        lane_total = sums[0, lane]
        for code in codes[:n_listed]:
            lane_total += sums[unsigned(2 * code), lane] + sums[unsigned(2 * code + 1), lane]
        total[lane] = lane_total
    return n_listed


@inner
def clear_levels(sums: Any, codes: Any) -> None:
    sums[0] = 0
    for code in codes:
        for lane in range(sums.shape[1]):
            sums[unsigned(2 * code), lane] = sums[unsigned(2 * code + 1), lane] = opaque(0)


class _Evidence(NamedTuple):
    """In the units of a gain."""

    sure: float  #: the signal, less its standard errors
    reliability: float  #: the share of the spread of the levels' means that is signal
    lane: int  #: the output with the most signal
    spread: float  #: the standard deviation of that output's true means
    prior: float  #: the weight at which a level's own mean is half trusted


@inner
def _weigh(sums: Any, codes: Any, total: Any) -> _Evidence:
    all_signal = all_noise = variance = most = 0.0
    best, spread, prior = 1, 1.0, 0.0
    for lane in range(1, len(total)):
        mean, signal, noise, weight, n_paired = total[lane] / total[0], 0.0, 0.0, 0.0, 0
        for code in codes[: len(codes) if total[lane] or len(total) == 2 else 0]:
            first, second = sums[unsigned(2 * code)], sums[unsigned(2 * code + 1)]
            a, b = float(first[0]), float(second[0])
            above_a, above_b = first[lane] - mean * a, second[lane] - mean * b
            inverse = 1 / max(a * b * (a + b), 1.0)  # Both terms are 0 if a half is empty.
            disagreement = (above_a * b - above_b * a) ** 2 * inverse
            signal += 4 * above_a * above_b * (a * b * inverse)
            noise, variance = noise + disagreement, variance + disagreement * disagreement
            weight, n_paired = weight + 4 * a * b * (a * b * inverse), n_paired + (a * b > 0)
        all_signal, all_noise = all_signal + signal, all_noise + noise
        if signal > most * (1 + 1e-9):
            most, best = signal, lane
            spread, prior = math.sqrt(signal / weight), noise / n_paired * weight / signal
    # Without signal, a level's term has 4/3 the mean square of its disagreement.
    sure = all_signal - _STANDARD_ERRORS * math.sqrt(4 / 3 * variance)
    return _Evidence(sure, sure / (all_signal + all_noise) if sure > 0 else 0.0, best, spread, prior)


@inner
def _rank(sums: Any, codes: Any, total: Any, evidence: _Evidence, ranks: Any, ranked: Any) -> None:
    lane = evidence.lane
    mean = total[lane] / total[0]
    ranked[:] = 0
    copy_cell(sums[0], ranked[0])
    for i, code in enumerate(codes):
        first, second = sums[unsigned(2 * code)], sums[unsigned(2 * code + 1)]
        weight = first[0] + second[0]
        excess = first[lane] + second[lane] - mean * weight
        # From -1 to 1, so that one far level does not crowd the others. Odd constants keep ties off steps.
        squashed = excess / (abs(excess) + evidence.spread * (weight + evidence.prior))
        ranks[i] = rank = int(_MIDDLE + 0.37 + 30.61 * squashed)
        for other in range(len(total)):
            ranked[unsigned(rank), other] += opaque(first[other] + second[other])


@inline
def _should_wait(rules: Any, total: Any, n_levels: int, evidence: _Evidence) -> bool:
    """Whether boosting holds back small levels, as the node's own mean is still the larger thing to learn.

    A stronger feature then hides the levels from the larger nodes, but later rounds will see them there. If
    each small node learned their effects now, it would leave nothing to learn for the levels that it lacks.
    """
    are_small = total[0] & rules.count_mask < _ENOUGH_ROWS * n_levels
    return rules.is_gradient and are_small and abs(total[1] / total[0]) > evidence.spread


@inner
def best_set(
    rules: Any, node: Any, total: Any, sums: Any, codes: Any, buffers: Any, scale: float,
    choice: Any, words: Any,
) -> bool:  # fmt: skip
    """If the best set's gain, times `scale`, beats `choice.key`: update the choice, write the set to `words`
    and its left sums to `buffers.cells[1]`, and return True."""
    evidence = _weigh(sums, codes, total)
    if not (evidence.sure > 0 and key_of(evidence.sure * scale) > choice.key):
        return False
    if _should_wait(rules, total, len(codes), evidence):
        return False
    _rank(sums, codes, total, evidence, buffers.ranks, buffers.ranked)
    key, gain, missing_right = choice.key, choice.gain, choice.missing_right
    choice.key = 0
    last_left = best_cut(rules, node, total, buffers.ranked, 0, choice, buffers.cells[1], buffers.cells[2])
    found = min(choice.gain * evidence.reliability, evidence.sure) * scale
    if last_left == 0 or key_of(found) <= key:
        choice.key, choice.gain, choice.missing_right = key, gain, missing_right
        return False
    choice.key, choice.gain = key_of(found), found
    words[:] = 0xFFFFFFFF * choice.missing_right  # Codes that the node lacks follow the missing.
    for i, code in enumerate(codes):
        words[unsigned(code >> 5)] ^= ((buffers.ranks[i] > last_left) ^ choice.missing_right) << (code & 31)
    return True


@kernel
def rank_levels(total: Any, sums: Any, buffers: Any, rank_of: Any) -> float:
    """For a caller that judges the cuts itself: write each code's rank, or leave it 0 if it has no rows, and
    fill `buffers.ranked`. Returns the share of a gain to trust; if that is 0, nothing is ranked."""
    codes = buffers.codes[: list_codes(sums, buffers.codes)]
    evidence = _weigh(sums, codes, total)
    if evidence.sure > 0:
        _rank(sums, codes, total, evidence, buffers.ranks, buffers.ranked)
        for i, code in enumerate(codes):
            rank_of[code] = buffers.ranks[i]
    return evidence.reliability
