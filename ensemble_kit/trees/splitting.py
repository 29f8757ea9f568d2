"""The best split of one column's histogram, with penalties, constraints, missing values and categories.

A *cut* is a place between two bins. `bins` is (n_bins, n_channels), and `total` is the node's sums.
"""

import math

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inline, inner
from ensemble_kit.jit.instructions import opaque, reinterpret
from ensemble_kit.jit.vectors import Vector, bits_of, convert, join, lane_of, load, rearrange, repeat, store
from ensemble_kit.trees.records import Node, SplitInfo, TreeParams

NEAR_TIE = 1e-9  # A gain must be this much higher than another to beat it.
_IGNORED_BITS = 26  # Gains that agree to about 1e-8 tie, whatever unit they are in.
_KEY_OFFSET = 0x2345678  # Keeps gains that are round numbers away from the boundaries between keys.
_MIN_ROUNDING_ERROR = 1 << 14  # A sum that should be 0 may be off by this much, or by its number of rows.


@inline
def gain_key(gain: float) -> int:
    """A gain as an integer that ignores its last bits, so that nearly equal gains compare as equal."""
    return (reinterpret(gain) + _KEY_OFFSET) >> _IGNORED_BITS


@inline
def rounding_error(params: TreeParams, total: np.ndarray) -> float:
    """How far quantization may have moved a node's sums."""
    return float(max(total[0] & params.count_mask, _MIN_ROUNDING_ERROR))


@inline
def leaf_value(node: Node, target: float, weight: float) -> float:
    """The constant that minimises the penalised squared error, within the node's bounds."""
    shrunk = math.copysign(max(abs(target) - node.l1, 0.0), target)
    return min(max(shrunk / (weight + node.l2), node.lower), node.upper)


@inline
def _gain_lost(node: Node, target: float, weight: float) -> float:
    """How much less a leaf gains than it would without the L1 penalty and the bounds."""
    penalised = weight + node.l2
    if node.l1 == 0 and node.lower * penalised <= target <= node.upper * penalised:
        return 0.0
    value = leaf_value(node, target, weight)
    return (target - penalised * value) ** 2 / penalised + 2 * node.l1 * abs(value)


@inline
def _common_gain(node: Node, total: np.ndarray) -> float:
    """The part of the gain that is the same for every cut. It is 0 without penalties and bounds."""
    weight, gain = float(total[0]), 0.0
    for channel in range(1, len(total)):
        target = float(total[channel])
        gain += _gain_lost(node, target, weight)
        if node.l2 > 0:
            gain -= target * target * node.l2 / ((weight + node.l2) * (weight + 2 * node.l2))
    return gain


@inline
def _gain(
    params: TreeParams, node: Node, total: np.ndarray, left: np.ndarray, direction: int, common_gain: float
) -> float:
    """The fall in penalised squared error, or -1 if the cut is not allowed.

    It is worked out from the difference between the two means. The usual difference of squared sums
    would cancel, and this form gives the same bits when left and right change places.
    """
    right_weight = total[0] - left[0]
    if min(left[0] & params.count_mask, right_weight & params.count_mask) < params.min_samples_leaf:
        return -1.0
    if min(left[0], right_weight) < node.min_weight:
        return -1.0
    a, b = left[0] + node.l2, right_weight + node.l2
    rounding = (a + b) * rounding_error(params, total)
    separation = gain_lost = 0.0
    for channel in range(1, len(total)):
        on_left, on_right = float(left[channel]), float(total[channel] - left[channel])
        difference = on_left * b - on_right * a
        separation += difference * difference if abs(difference) > rounding else 0.0
        gain_lost += _gain_lost(node, on_left, left[0]) + _gain_lost(node, on_right, right_weight)
        if direction * difference > 0 and node.l1 == 0:
            return -1.0
        if (
            direction
            and direction * (leaf_value(node, on_left, left[0]) - leaf_value(node, on_right, right_weight))
            > 0
        ):
            return -1.0
    return separation / (a * b * (a + b)) - gain_lost + common_gain


@inline
def _could_gain(
    weight: Vector | float, target: Vector | float, mean: float, whole: float, min_gain: float
) -> Vector | bool:
    """Whether the unpenalised gain could reach `min_gain * whole`, for one cut or for a vector of cuts."""
    excess = target - mean * weight
    return excess * excess >= min_gain * weight * (whole - weight)


@inline
def deinterleave(pairs: Vector) -> tuple[Vector, Vector]:
    """The first and the second values of eight pairs."""
    return rearrange(pairs, (0, 2, 4, 6, 8, 10, 12, 14)), rearrange(pairs, (1, 3, 5, 7, 9, 11, 13, 15))


@inline
def _cumulative_sum(values: Vector) -> Vector:
    """Of eight lanes."""
    zeros = repeat(0, 8)
    values += rearrange(join(zeros, values), (7, 8, 9, 10, 11, 12, 13, 14))
    values += rearrange(join(zeros, values), (6, 7, 8, 9, 10, 11, 12, 13))
    return values + rearrange(join(zeros, values), (4, 5, 6, 7, 8, 9, 10, 11))


@inline
def running_sums(bins: np.ndarray, position: int) -> tuple[Vector, Vector]:
    """The cumulative weights and targets of eight bins of one output."""
    weights, targets = deinterleave(load(bins, 2 * position, 16))
    return _cumulative_sum(weights), _cumulative_sum(targets)


@inline
def last_lane(values: Vector) -> Vector:
    return rearrange(values, (7, 7, 7, 7, 7, 7, 7, 7))


@inline
def _skip_unpromising(
    bins: np.ndarray,
    position: int,
    stop: int,
    left: np.ndarray,
    total: np.ndarray,
    l2: float,
    min_gain: float,
) -> int:
    """For four channels: add bins to `left`, four at a time, while none of their cuts could gain enough."""
    sums, whole = load(left, 0, 4), total[0] + 2 * l2
    means = total[1] / whole, total[2] / whole, total[3] / whole
    while position + 4 <= stop:
        first = sums + load(bins, 4 * position, 4)
        second = first + load(bins, 4 * position + 4, 4)
        third = second + load(bins, 4 * position + 8, 4)
        fourth = third + load(bins, 4 * position + 12, 4)
        cuts = convert(join(join(first, second), join(third, fourth)), np.float64)
        weights = rearrange(cuts, (0, 4, 8, 12)) + l2
        a = rearrange(cuts, (1, 5, 9, 13)) - means[0] * weights
        b = rearrange(cuts, (2, 6, 10, 14)) - means[1] * weights
        c = rearrange(cuts, (3, 7, 11, 15)) - means[2] * weights
        if bits_of(a * a + b * b + c * c >= min_gain * weights * (whole - weights)):
            break
        sums, position = fourth, position + 4
    store(left, 0, sums)
    return position


@inline
def _next_promising(
    bins: np.ndarray,
    position: int,
    stop: int,
    left: np.ndarray,
    total: np.ndarray,
    l2: float,
    min_gain: float,
) -> int:
    """Add bins to `left` until the cut after one could gain `min_gain`. Return that bin, or `stop`.

    Nearly all the time of a search is spent here, so the test is an upper bound that needs no division.
    """
    whole, weight = total[0] + 2 * l2, left[0]
    min_gain /= whole
    if len(total) == 2:
        weights_before, targets_before, mean = repeat(weight, 8), repeat(left[1], 8), total[1] / whole
        while position + 8 <= stop:
            weights, targets = running_sums(bins, position)
            on_left = convert(weights_before + weights, np.float64) + l2
            if bits_of(
                _could_gain(on_left, convert(targets_before + targets, np.float64), mean, whole, min_gain)
            ):
                break
            weights_before += last_lane(weights)
            targets_before += last_lane(targets)
            position += 8
        weight, target = lane_of(weights_before, 0), lane_of(targets_before, 0)
        while position < stop:
            weight += bins[unsigned(position), 0]
            target += bins[unsigned(position), 1]
            if _could_gain(weight + l2, float(target), mean, whole, min_gain) and bins[unsigned(position), 0]:
                break
            position += 1
        left[1] = target
    else:
        if len(total) == 4:
            position = _skip_unpromising(bins, position, stop, left, total, l2, min_gain)
            weight = left[0]
        while position < stop:
            bin_sums = bins[unsigned(position)]
            weight += bin_sums[0]
            a = weight + l2
            share, squares = a / whole, 0.0
            for channel in range(1, len(total)):
                left[unsigned(channel)] += bin_sums[unsigned(channel)]
                excess = left[unsigned(channel)] - share * total[unsigned(channel)]
                squares += excess * excess
            if squares >= min_gain * a * (whole - a):
                break
            position += 1
    left[0] = weight
    return position


@inline
def copy_sums(source: np.ndarray, target: np.ndarray) -> None:
    for channel in range(len(target)):
        target[unsigned(channel)] = opaque(source[unsigned(channel)])


@inline
def reset_split_info(params: TreeParams, node: Node, split_info: SplitInfo) -> None:
    """Start from no split. An unpenalised tree accepts one that gains nothing, as XOR needs."""
    split_info.column = -1
    split_info.key = gain_key(node.min_gain) if params.needs_gain else -1


@inline
def record_cut(
    split_info: SplitInfo, gain: float, has_missing: int, missing_left: int, left: int, whole: int
) -> None:
    """Record a cut's gain. If the node has no missing values, they will follow the heavier child."""
    split_info.key, split_info.gain = gain_key(gain), gain
    split_info.missing_right = not missing_left if has_missing else whole - left > left


@inline
def best_cut(
    params: TreeParams,
    node: Node,
    total: np.ndarray,
    bins: np.ndarray,
    direction: int,
    split_info: SplitInfo,
    best_left: np.ndarray,
    left: np.ndarray,
) -> int:
    """Try each cut of ordered bins, of which bin 0 holds the missing values.

    If one beats `split_info.key`, update `split_info` and `best_left`, and return the last bin on its left.
    Otherwise return 0. `direction` is the column's monotone constraint, and `left` is scratch space.
    """
    common_gain, found = _common_gain(node, total), 0
    has_missing = bins[0, 0] != 0
    for missing_left in range(1 + has_missing):
        for channel in range(len(left)):
            left[unsigned(channel)] = opaque(bins[0, unsigned(channel)] * missing_left)
        # Skip the cuts that leave too few rows on a side: their noise would often pass the bound.
        position, stop, n_right = 0, len(bins), bins[0, 0] * (1 - missing_left) & params.count_mask
        while n_right < params.min_samples_leaf and stop > 1:
            stop -= 1
            n_right += bins[unsigned(stop), 0] & params.count_mask
        while (
            position + 1 < stop
            and (left[0] + bins[unsigned(position + 1), 0]) & params.count_mask < params.min_samples_leaf
        ):
            position += 1
            for channel in range(len(left)):
                left[unsigned(channel)] += bins[unsigned(position), unsigned(channel)]
        while True:
            least = reinterpret(max(((split_info.key + 1) << _IGNORED_BITS) - _KEY_OFFSET - (1 << 20), 0))
            position = _next_promising(bins, position + 1, stop, left, total, node.l2, least - common_gain)
            if position >= stop:
                break
            gain = _gain(params, node, total, left, direction, common_gain)
            if gain >= 0 and gain_key(gain) > split_info.key and bins[unsigned(position), 0] != 0:
                found = position
                record_cut(split_info, gain, has_missing, missing_left, left[0], total[0])
                copy_sums(left, best_left)
    return found


@inner
def sort_categories(
    node: Node, total: np.ndarray, bins: np.ndarray, codes: np.ndarray, scratch: np.ndarray, keys: np.ndarray
) -> None:
    """Sort the bins of categories, and their codes, by ascending mean. Bin 0, the missing, stays first.

    For one output the best set is then a cut of that order (Fisher, 1958). For several, the order is that of
    the output that varies most between the categories.
    """
    channel, widest = 1, 0.0
    for candidate in range(1, len(total) if len(total) > 2 else 0):
        spread, mean = 0.0, total[candidate] / total[0]
        for place in range(1, len(bins) if total[candidate] else 0):
            spread += (opaque(bins[place, candidate]) - mean * bins[place, 0]) ** 2 / bins[place, 0]
        if spread > widest * (1 + 1e-9):
            channel, widest = candidate, spread
    for place in range(1, len(bins)):
        mean = bins[place, channel] / (bins[place, 0] + node.l2)
        keys[place] = opaque(gain_key(abs(mean)) * (1 - 2 * (mean < 0))) * 64 + codes[place]
        copy_sums(bins[place], scratch[place])
    for place in range(1, len(bins)):  # A rank sort, which has no branch to mispredict.
        rank = 1
        for other in range(1, len(bins)):
            rank += opaque(keys[unsigned(other)] < keys[place])
        codes[unsigned(rank)] = keys[place] & 63
        copy_sums(scratch[place], bins[unsigned(rank)])


@inline
def make_bitset(codes: np.ndarray, last_left: int, missing_right: int) -> int:
    """The bitset of the codes that go right. Codes that the node lacks follow the missing values."""
    bits = 0xFFFFFFFF * missing_right
    for place in range(1, len(codes)):
        bits = bits & ~(1 << codes[place]) | (place > last_left) << codes[place]
    return bits
