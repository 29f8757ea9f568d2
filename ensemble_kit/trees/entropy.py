"""The cut that lowers the entropy of the classes most (Quinlan, 1986).

It reads the same sums as least squares on one-hot targets. A gain is the fall in entropy, in bits, times the
node's weight. It is scaled like a fall in squared error, so that the rest of the grower treats both alike.
"""

import math

import numpy as np

from ensemble_kit.jit.compiling import inline, inner
from ensemble_kit.trees.records import Node, SplitInfo, TreeParams
from ensemble_kit.trees.splitting import copy_sums, gain_key, leaf_value, record_cut

_NOISE = 1e-13  # A smaller gain for each unit of weight is rounding error.


@inline
def _divergence(part: float, weight: float, share: float) -> float:
    """A class's term in how far a child's shares are from its parent's, times the child's weight."""
    return part * math.log2(part / (weight * share)) if part > 0 and share > 0 else 0.0


@inline
def _gain(node: Node, total: np.ndarray, left: np.ndarray) -> float:
    unit, whole = node.weight_scale / node.target_scale, float(total[0])
    a, b, gain = float(left[0]), float(total[0] - left[0]), 0.0
    for channel in range(1, len(total)):
        on_left, on_right = left[channel] * unit, (total[channel] - left[channel]) * unit
        share = total[channel] * unit / whole
        gain += _divergence(on_left, a, share) + _divergence(on_right, b, share)
        if len(total) == 2:  # Of two classes, only the second has a channel.
            gain += _divergence(a - on_left, a, 1 - share) + _divergence(b - on_right, b, 1 - share)
    return gain / (unit * unit) if gain > _NOISE * whole else 0.0


@inline
def _is_allowed(params: TreeParams, node: Node, total: np.ndarray, left: np.ndarray, direction: int) -> bool:
    right = total[0] - left[0]
    if min(left[0] & params.count_mask, right & params.count_mask) < params.min_samples_leaf:
        return False
    if min(left[0], right) < node.min_weight:
        return False
    if direction == 0:
        return True
    rise = leaf_value(node, float(total[1] - left[1]), right) - leaf_value(node, float(left[1]), left[0])
    return direction * rise > 0


@inner
def best_entropy_cut(
    params: TreeParams,
    node: Node,
    total: np.ndarray,
    bins: np.ndarray,
    direction: int,
    split_info: SplitInfo,
    best_left: np.ndarray,
    left: np.ndarray,
) -> int:
    """`splitting.best_cut`, by entropy."""
    found, has_missing = 0, bins[0, 0] != 0
    for missing_left in range(1 + has_missing):
        for channel in range(len(left)):
            left[channel] = bins[0, channel] * missing_left
        for position in range(1, len(bins)):
            for channel in range(len(left)):
                left[channel] += bins[position, channel]
            if bins[position, 0] != 0 and _is_allowed(params, node, total, left, direction):
                gain = _gain(node, total, left)
                if gain_key(gain) > split_info.key:
                    found = position
                    record_cut(split_info, gain, has_missing, missing_left, left[0], total[0])
                    copy_sums(left, best_left)
    return found


@inner
def entropy_per_squared_error(node: Node, total: np.ndarray) -> float:
    """The ratio of a node's two impurities. A high-cardinality column is searched by least squares, and this
    turns its gain into one that removes the same share of the entropy."""
    entropy = squared_error = 0.0
    for channel in range(1, len(total)):
        share = total[channel] / total[0] * (node.weight_scale / node.target_scale)
        if 0 < share < 1:
            squared_error += share * (1 - share)
            entropy -= share * math.log2(share)
            if len(total) == 2:
                entropy -= (1 - share) * math.log2(1 - share)
    return entropy / squared_error if squared_error > 0 else 1.0
