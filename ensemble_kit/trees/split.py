"""The best cut of one column's histogram: penalties, constraints, missing values and categories."""

import math
from typing import Any

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inline, inner
from ensemble_kit.jit.instructions import opaque, reinterpret
from ensemble_kit.jit.vectors import bits_of, convert, join, lane_of, load, rearrange

NEAR_TIE = 1e-9  # A gain must be this much higher than another to beat it.
_IGNORED_BITS = 26  # Gains that agree to about 1e-8 tie, whatever unit they are in.
_HALF_KEY = 0x2345678  # Keeps round gains away from the steps between keys.
_ROUNDING = 1 << 14  # A sum that should be 0 may be this far off, or as far as it has rows.


@inline
def key_of(gain: float) -> int:
    return (reinterpret(gain) + _HALF_KEY) >> _IGNORED_BITS


@inline
def rounding_of(rules: Any, total: Any) -> float:
    return float(max(total[0] & rules.count_mask, _ROUNDING))


@inline
def leaf_value(node: Any, target: float, weight: float) -> float:
    """The constant that minimises the penalised squared error, within the node's bounds."""
    shrunk = math.copysign(max(abs(target) - node.l1, 0.0), target)
    return min(max(shrunk / (weight + node.l2), node.lower), node.upper)


@inline
def _shortfall(node: Any, target: float, weight: float) -> float:
    """How much less a leaf gains than it would without the L1 penalty and the bounds."""
    penalised = weight + node.l2
    if node.l1 == 0 and node.lower * penalised <= target <= node.upper * penalised:
        return 0.0
    value = leaf_value(node, target, weight)
    return (target - penalised * value) ** 2 / penalised + 2 * node.l1 * abs(value)


@inline
def _common_gain(
    node: Any,
    total: Any,
) -> float:
    """The part of the gain that is the same for every cut. It is 0 without penalties and bounds."""
    weight, gain = float(total[0]), 0.0
    for lane in range(1, len(total)):
        target = float(total[lane])
        gain += _shortfall(node, target, weight)
        if node.l2 > 0:
            gain -= target * target * node.l2 / ((weight + node.l2) * (weight + 2 * node.l2))
    return gain


@inline
def _gain(rules: Any, node: Any, total: Any, left: Any, direction: int, common_gain: float) -> float:
    """The fall in penalised squared error, or -1 if the cut is not allowed.

    It is worked out from the difference between the two means. The usual difference of squared sums
    would cancel, and this form gives the same bits when left and right change places.
    """
    right_weight = total[0] - left[0]
    if min(left[0] & rules.count_mask, right_weight & rules.count_mask) < rules.min_leaf:
        return -1.0
    if min(left[0], right_weight) < node.min_weight:
        return -1.0
    a, b = left[0] + node.l2, right_weight + node.l2
    rounding = (a + b) * rounding_of(rules, total)
    separation = shortfall = 0.0
    for lane in range(1, len(total)):
        on_left, on_right = float(left[lane]), float(total[lane] - left[lane])
        difference = on_left * b - on_right * a
        separation += difference * difference if abs(difference) > rounding else 0.0
        shortfall += _shortfall(node, on_left, left[0]) + _shortfall(node, on_right, right_weight)
        if direction * difference > 0 and node.l1 == 0:
            return -1.0
        if (
            direction
            and direction * (leaf_value(node, on_left, left[0]) - leaf_value(node, on_right, right_weight))
            > 0
        ):
            return -1.0
    return separation / (a * b * (a + b)) - shortfall + common_gain


@inline
def _could_gain(weight: Any, target: Any, mean: float, whole: float, bar: float) -> Any:
    excess = target - mean * weight
    return excess * excess >= bar * weight * (whole - weight)


@inline
def unpair(sums: Any) -> tuple[Any, Any]:
    """The first and the second values of four pairs, in the order that is quickest: 0, 2, 1, 3."""
    return rearrange(sums, (0, 4, 2, 6)), rearrange(sums, (1, 5, 3, 7))


@inline
def _running_sums(cells: Any, position: int, start: Any) -> tuple[Any, Any, Any]:
    """Add four cells of one output to `start` in turn. Returns the weights, the targets and the last sums."""
    first = start + load(cells, 2 * position, 2)
    second = first + load(cells, 2 * position + 2, 2)
    third = second + load(cells, 2 * position + 4, 2)
    fourth = third + load(cells, 2 * position + 6, 2)
    weights, targets = unpair(join(join(first, third), join(second, fourth)))
    return convert(weights, np.float64), convert(targets, np.float64), fourth


@inline
def _next_promising(
    cells: Any, position: int, stop: int, left: Any, total: Any, l2: float, bar: float
) -> int:
    """Add cells to `left` until the cut after one could gain `bar`, and return that one, or `stop`.

    Nearly all the time of a search is spent here, so the test is a bound with no division in it.
    """
    whole, weight = total[0] + 2 * l2, left[0]
    bar /= whole
    if len(total) == 2:
        sums, mean = join(weight, left[1]), total[1] / whole
        while position + 4 <= stop:
            weights, targets, later_sums = _running_sums(cells, position, sums)
            if bits_of(_could_gain(weights + l2, targets, mean, whole, bar)):
                break
            sums, position = later_sums, position + 4
        weight, target = lane_of(sums, 0), lane_of(sums, 1)
        while position < stop:
            weight += cells[unsigned(position), 0]
            target += cells[unsigned(position), 1]
            if _could_gain(weight + l2, float(target), mean, whole, bar) and cells[unsigned(position), 0]:
                break
            position += 1
        left[1] = target
    else:
        while position < stop:
            cell = cells[unsigned(position)]
            weight += cell[0]
            a = weight + l2
            share, squares = a / whole, 0.0
            for lane in range(1, len(total)):
                left[unsigned(lane)] += cell[unsigned(lane)]
                excess = left[unsigned(lane)] - share * total[unsigned(lane)]
                squares += excess * excess
            if squares >= bar * a * (whole - a):
                break
            position += 1
    left[0] = weight
    return position


@inline
def copy_cell(source: Any, target: Any) -> None:
    for lane in range(len(target)):
        target[unsigned(lane)] = opaque(source[unsigned(lane)])


@inline
def reset_choice(rules: Any, node: Any, choice: Any) -> None:
    """Start from no split. A plain tree takes one that gains nothing, as the first of XOR does."""
    choice.column = -1
    choice.key = key_of(node.min_gain) if rules.needs_gain else -1


@inline
def take_cut(choice: Any, gain: float, has_missing: int, missing_left: int, left: int, whole: int) -> None:
    """If the node has no missing values, any that come later will follow the greater weight."""
    choice.key, choice.gain = key_of(gain), gain
    choice.missing_right = not missing_left if has_missing else whole - left > left


@inline
def best_cut(
    rules: Any, node: Any, total: Any, cells: Any, direction: int, choice: Any, best_left: Any, left: Any
) -> int:
    """Try each cut of ordered cells, of which cell 0 holds the missing values.

    If one beats `choice.key`, update the choice and `best_left`, and return the last cell on its left.
    Otherwise return 0. `left` is scratch space.
    """
    common_gain, found = _common_gain(node, total), 0
    has_missing = cells[0, 0] != 0
    for missing_left in range(1 + has_missing):
        for lane in range(len(left)):
            left[unsigned(lane)] = opaque(cells[0, unsigned(lane)] * missing_left)
        # Cuts that leave too few rows on a side are passed over: their noise would often look promising.
        position, stop, n_right = 0, len(cells), cells[0, 0] * (1 - missing_left) & rules.count_mask
        while n_right < rules.min_leaf and stop > 1:
            stop -= 1
            n_right += cells[unsigned(stop), 0] & rules.count_mask
        while (
            position + 1 < stop
            and (left[0] + cells[unsigned(position + 1), 0]) & rules.count_mask < rules.min_leaf
        ):
            position += 1
            for lane in range(len(left)):
                left[unsigned(lane)] += cells[unsigned(position), unsigned(lane)]
        while True:
            least = reinterpret(max(((choice.key + 1) << _IGNORED_BITS) - _HALF_KEY - (1 << 20), 0))
            position = _next_promising(cells, position + 1, stop, left, total, node.l2, least - common_gain)
            if position >= stop:
                break
            gain = _gain(rules, node, total, left, direction, common_gain)
            if gain >= 0 and key_of(gain) > choice.key and cells[unsigned(position), 0] != 0:
                found = position
                take_cut(choice, gain, has_missing, missing_left, left[0], total[0])
                copy_cell(left, best_left)
    return found


@inner
def sort_categories(node: Any, total: Any, cells: Any, codes: Any, scratch: Any, keys: Any) -> None:
    """Sort the cells of categories, and their codes, by ascending mean. Cell 0, the missing, stays.

    For one output the best set is then a cut of that order (Fisher, 1958). For several, the order is that
    of the output that varies most between the categories.
    """
    lane, widest = 1, 0.0
    for candidate in range(1, len(total) if len(total) > 2 else 0):
        spread, mean = 0.0, total[candidate] / total[0]
        for place in range(1, len(cells) if total[candidate] else 0):
            spread += (opaque(cells[place, candidate]) - mean * cells[place, 0]) ** 2 / cells[place, 0]
        if spread > widest * (1 + 1e-9):
            lane, widest = candidate, spread
    for place in range(1, len(cells)):
        mean = cells[place, lane] / (cells[place, 0] + node.l2)
        keys[place] = opaque(key_of(abs(mean)) * (1 - 2 * (mean < 0))) * 64 + codes[place]
        copy_cell(cells[place], scratch[place])
    for place in range(1, len(cells)):  # Counting the smaller keys has no branch to mispredict.
        rank = 1
        for other in range(1, len(cells)):
            rank += opaque(keys[unsigned(other)] < keys[place])
        codes[unsigned(rank)] = keys[place] & 63
        copy_cell(scratch[place], cells[unsigned(rank)])


@inline
def set_of(codes: Any, last_left: int, missing_right: int) -> int:
    """The bits of the codes that go right. Codes that the node did not have follow the missing values."""
    bits = 0xFFFFFFFF * missing_right
    for place in range(1, len(codes)):
        bits = bits & ~(1 << codes[place]) | (place > last_left) << codes[place]
    return bits
