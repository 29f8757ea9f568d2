"""Quantizes weights and targets (hessians and gradients) to the int64 values that histograms add up.

Integer sums are exact: the same in any order, on any number of threads, and after one histogram is subtracted
from another. Each quantity is scaled by a power of two that brings its total close to 2**61.
"""

import math

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inline, inner, summing_inner
from ensemble_kit.jit.elementary import nearest_integer
from ensemble_kit.jit.instructions import bit_length, flatten, reinterpret
from ensemble_kit.trees.records import Node, TreeInputs, TreeParams


@inline
def sample_count(inputs: TreeInputs, row: int) -> float:
    return float(inputs.counts[unsigned(row)]) if len(inputs.counts) else 1.0


@summing_inner
def absolute_sums(inputs: TreeInputs, indices: np.ndarray | range) -> tuple[float, float]:
    """The sum of the weights, and the sum of the absolute targets, of some rows. A range is faster than a
    list.
    """
    weight = target = 0.0
    for output in range(len(inputs.target_center)):
        targets, target_center, weight = inputs.targets[output], inputs.target_center[output], 0.0
        for row in indices:
            count, row_weight = sample_count(inputs, row), inputs.weights[unsigned(row)]
            weight += count * row_weight
            target += count * abs(targets[unsigned(row)] - target_center * row_weight)
    return weight, target


@inline
def scale_for(magnitude: float) -> float:
    """The power of two that brings a sum close to 2**61.

    The last bit of a float sum depends on the order of adding. The irregular factor keeps that bit from
    changing the result when the sum is a power of two.
    """
    exponent = (reinterpret(magnitude * 1.1234567) >> 52) - 1023
    return reinterpret((min(60 - exponent, 1000) + 1023) << 52)


@inner
def quantize(
    inputs: TreeInputs,
    indices: np.ndarray | range,
    node: Node,
    params: TreeParams,
    quantized: np.ndarray,
    total: np.ndarray,
) -> None:
    """Write the listed rows of `quantized`, in the node's scales, and their sums to `total`."""
    bits = bit_length(params.count_mask)
    weight_scale, target_scale, weight = node.weight_scale / (1 << bits), node.target_scale, 0
    # One output. Gradients are scaled directly, as dividing by the hessian could overflow.
    if params.is_gradient:  # Gradients are scaled directly, as dividing by the hessian could overflow.
        targets, flat, target, n_channels = inputs.targets[0], flatten(quantized), 0, len(total)
        for row in indices:
            count = sample_count(inputs, row)
            row_weight = nearest_integer(inputs.weights[unsigned(row)] * count * weight_scale) << bits
            row_weight += count > 0
            row_target = nearest_integer(targets[unsigned(row)] * count * target_scale)
            flat[unsigned(n_channels * row)], flat[unsigned(n_channels * row + 1)] = row_weight, row_target
            weight, target = weight + row_weight, target + row_target
        total[0], total[1] = weight, target
        for output in range(1, len(inputs.targets)):
            targets, target = inputs.targets[output], 0
            for row in indices:
                row_target = nearest_integer(
                    targets[unsigned(row)] * sample_count(inputs, row) * target_scale
                )
                flat[unsigned(n_channels * row + output + 1)] = row_target
                target += row_target
            total[output + 1] = target
        return
    total[:] = 0
    by_weight = 1 / node.weight_scale
    for row in indices:
        count, given, row_sums = (
            sample_count(inputs, row),
            inputs.weights[unsigned(row)],
            quantized[unsigned(row)],
        )
        row_sums[0] = row_weight = (int(given * count * weight_scale + 0.5) << bits) + (count > 0)
        weight += row_weight
        # Scaled by the rounded weight, so that rounding never makes equal targets look different.
        scale = row_weight * by_weight
        for output in range(len(inputs.target_center)):
            value = inputs.targets[output, unsigned(row)] / given if given > 0 else 0.0
            scaled = (value - inputs.target_center[output]) * scale * target_scale
            row_sums[unsigned(output + 1)] = row_target = int(scaled + math.copysign(0.5, scaled))
            total[unsigned(output + 1)] += row_target
    total[0] = weight


@inline
def rescale(node: Node, weight_scale: float, target_scale: float) -> None:
    """Set a node's scales, and convert its penalties and bounds to them."""
    by_weight, by_target = weight_scale / node.weight_scale, target_scale / node.target_scale
    node.weight_scale, node.target_scale = weight_scale, target_scale
    node.l1 *= by_target
    node.l2 *= by_weight
    node.min_weight *= by_weight
    node.min_gain = node.min_gain * by_target / by_weight * by_target
    node.lower = node.lower * by_target / by_weight
    node.upper = node.upper * by_target / by_weight


@inner
def requantize(
    inputs: TreeInputs,
    indices: np.ndarray,
    node: Node,
    params: TreeParams,
    quantized: np.ndarray,
    total: np.ndarray,
) -> None:
    """Quantize a node's rows again, in scales chosen for those rows alone."""
    weight, target = absolute_sums(inputs, indices)
    rescale(node, scale_for(weight), scale_for(target))
    quantize(inputs, indices, node, params, quantized, total)
