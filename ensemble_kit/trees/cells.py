"""From float weights and targets to the integer cells that histograms add up."""

import math
from typing import Any

from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inline, inner, summing_inner
from ensemble_kit.jit.elementary import nearest_integer
from ensemble_kit.jit.instructions import bit_length, flatten, reinterpret
from ensemble_kit.trees.split import leaf_value


@inline
def count_of(rows: Any, row: int) -> float:
    return float(rows.counts[unsigned(row)]) if len(rows.counts) else 1.0


@summing_inner
def magnitudes(rows: Any, order: Any) -> tuple[float, float]:
    """The summed weights, and the summed absolute targets, of the rows in a list or, quicker, a range."""
    weight = target = 0.0
    for output in range(len(rows.centre)):
        targets, centre, weight = rows.targets[output], rows.centre[output], 0.0
        for row in order:
            count, row_weight = count_of(rows, row), rows.weights[unsigned(row)]
            weight += count * row_weight
            target += count * abs(targets[unsigned(row)] - centre * row_weight)
    return weight, target


@inline
def unit_for(magnitude: float) -> float:
    """The power of two that brings a sum close to 2**61.

    The odd factor keeps round sums, whose last bit depends on the order of adding, away from the steps.
    """
    exponent = (reinterpret(magnitude * 1.1234567) >> 52) - 1023
    return reinterpret((min(60 - exponent, 1000) + 1023) << 52)


@inner
def fill_cells(rows: Any, order: Any, node: Any, rules: Any, cells: Any, total: Any) -> None:
    """Round each row in a list or range into its cell, and add the cells up in `total`."""
    bits = bit_length(rules.count_mask)
    weight_unit, target_unit, weight = node.weight_unit / (1 << bits), node.target_unit, 0
    if rules.is_gradient:  # Always one output. The ratio of gradient to hessian could overflow.
        targets, lanes, target = rows.targets[0], flatten(cells), 0
        for row in order:
            count = count_of(rows, row)
            row_weight = (nearest_integer(rows.weights[unsigned(row)] * count * weight_unit) << bits) + (
                count > 0
            )
            row_target = nearest_integer(targets[unsigned(row)] * count * target_unit)
            lanes[unsigned(2 * row)], lanes[unsigned(2 * row + 1)] = row_weight, row_target
            weight, target = weight + row_weight, target + row_target
        total[0], total[1] = weight, target
        return
    total[:] = 0
    by_weight = 1 / node.weight_unit
    for row in order:
        count, given, cell = count_of(rows, row), rows.weights[unsigned(row)], cells[unsigned(row)]
        cell[0] = row_weight = (int(given * count * weight_unit + 0.5) << bits) + (count > 0)
        weight += row_weight
        # Scaled by the rounded weight, so that rounding never makes equal targets look different.
        scale = row_weight * by_weight
        for output in range(len(rows.centre)):
            value = rows.targets[output, unsigned(row)] / given if given > 0 else 0.0
            scaled = (value - rows.centre[output]) * scale * target_unit
            cell[unsigned(output + 1)] = row_target = int(scaled + math.copysign(0.5, scaled))
            total[unsigned(output + 1)] += row_target
    total[0] = weight


@inline
def change_units(node: Any, weight_unit: float, target_unit: float) -> None:
    by_weight, by_target = weight_unit / node.weight_unit, target_unit / node.target_unit
    node.weight_unit, node.target_unit = weight_unit, target_unit
    node.l1 *= by_target
    node.l2 *= by_weight
    node.min_weight *= by_weight
    node.min_gain = node.min_gain * by_target / by_weight * by_target
    node.lower = node.lower * by_target / by_weight
    node.upper = node.upper * by_target / by_weight


@inner
def round_afresh(rows: Any, order: Any, node: Any, rules: Any, cells: Any, total: Any) -> None:
    """Give a node units that suit its own rows."""
    weight, target = magnitudes(rows, order)
    change_units(node, unit_for(weight), unit_for(target))
    fill_cells(rows, order, node, rules, cells, total)


@inline
def are_like(targets: Any, weights: Any, order: Any, other: int) -> bool:
    """Whether the listed rows all have the same targets as another row."""
    for output in range(len(targets)):
        own, target, weight = targets[output], targets[output, unsigned(other)], weights[unsigned(other)]
        for row in order:
            if abs(own[row] * weight - target * weights[row]) > 5e-16 * abs(own[row] * weight):
                return False
    return True


@inline
def value_leaf(rows: Any, node: Any, order: Any, pure: bool, values: Any) -> None:
    """From unrounded sums, so that a leaf of one class gives it a probability of exactly 1."""
    is_free = node.l1 == 0 and node.l2 == 0 and node.lower == -math.inf and node.upper == math.inf
    for output in range(len(values)):
        if is_free and pure:
            weight, target = rows.weights[order[0]], rows.targets[output, order[0]]
        else:
            weight = target = 0.0
            for row in order:
                weight += count_of(rows, row) * rows.weights[row]
                target += count_of(rows, row) * rows.targets[output, row]
        if is_free:
            values[output] = target / weight if weight > 0 else 0.0
        else:
            centre, by_weight, by_target = rows.centre[output], node.weight_unit, node.target_unit
            value = leaf_value(node, (target - centre * weight) * by_target, weight * by_weight + 1)
            values[output] = centre + value * by_weight / by_target
