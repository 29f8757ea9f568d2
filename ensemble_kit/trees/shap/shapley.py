"""Exact Shapley values of a sum of trees, for a block of rows at once.

The game is that of Lundberg et al. (2020): where a tree splits on an unknown feature, a row goes both ways,
in proportion to the training weight. Say the path to a leaf of value v keeps the share q[j] of the weight
at its splits on feature j, and s[j] is 1 if the row agrees with all of those. Shapley's weights are beta
integrals, so the leaf gives feature i

    v (s[i] - q[i]) * integral from 0 to 1 of the product over j != i of f[j](t),   f = q (1 - t) + s t.

With d features on the path the integrand has degree d - 1, so Gauss-Legendre quadrature on d / 2 points is
exact. The product of all f is carried down the tree, and its sum over the leaves back up, where each edge
takes its feature's part. Every factor lies in [0, 1], so deep trees lose no precision.

A linear leaf adds a[j] for each feature j that is known. That is a leaf of value a[j] with q[j] = 0, so v
gains a[j] s[j] t / f[j] under the integral, and j gets the further a[j] s[j] q[j] / f[j]^2 times the product.
"""

from typing import NamedTuple

import numpy as np

from ensemble_kit.jit.compiling import inline, kernel
from ensemble_kit.trees.linear_leaves import JoinedLeaves, centred
from ensemble_kit.trees.partition import is_in_set
from ensemble_kit.trees.predict.layout import Record

#: One `output` of one tree, times `weight`. The other fields say where its arrays start.
TERM = np.dtype(
    [(name, "i8") for name in ("split", "n_splits", "word", "leaf", "value", "width", "column", "point")]
    + [("n_points", "i8"), ("output", "i8"), ("is_linear", "i8"), ("weight", "f8")]
)

#: How a tree's column is read from a slot of the block. Its categories' codes are `codes[start : last + 1]`.
SOURCE = np.dtype([(name, "i8") for name in ("slot", "n_words", "start", "last")])

#: `split` is -1 in a leaf. A node `matters` if any leaf below it is not 0. A set starts at `word`.
NODE = np.dtype(
    [(name, "i8") for name in ("split", "leaf", "word", "matters")] + [("weight", "f8"), ("value", "f8")]
)

#: A step of the current path. `earlier` is the depth of the last step on the same feature, or 0, and
#: `share` is that feature's q so far.
STEP = np.dtype([("node", "i8"), ("side", "i8"), ("slot", "i8"), ("earlier", "i8"), ("share", "f8")])

LEAST_WEIGHT = 1e-100  # Leaves that no row reached then share their parent's weight equally.


class Trees(NamedTuple):
    """The arrays of all trees, end to end."""

    splits: np.ndarray
    leaf_weights: np.ndarray
    value_rows: np.ndarray
    values: np.ndarray
    sources: np.ndarray
    codes: np.ndarray
    sets: np.ndarray
    points: np.ndarray  #: (n, 2) the position and the weight of each point of each quadrature rule
    linear: JoinedLeaves  #: with the block's slots


class Scratch(NamedTuple):
    nodes: np.ndarray
    path: np.ndarray
    last_step: np.ndarray  #: (n_slots,) the depth of the path's last step on each slot, or 0
    leaf_values: np.ndarray  #: (row,) a linear leaf's v
    goes_right: np.ndarray  #: (depth, row)
    agrees: np.ndarray  #: (depth, row) the s of the step's feature
    products: np.ndarray  #: (depth, point, row) the product of all f
    sums: np.ndarray  #: (depth, point, row) the sum of v times that product, over the leaves below


@kernel
def measure(splits: np.ndarray, features: np.ndarray, depths: np.ndarray, n_distinct: np.ndarray) -> None:
    """For the children of each split: their depth, and how many features their path uses."""
    for number in range(len(splits)):
        feature, above = features[splits[number].column], (splits[number].node - 1) >> 1
        depths[number] = 1 + (depths[above] if above >= 0 else 0)
        n_distinct[number] = n_distinct[above] if above >= 0 else 0
        while above >= 0 and features[splits[above].column] != feature:
            above = (splits[above].node - 1) >> 1
        n_distinct[number] += above < 0


@inline
def _unpack(term: Record, trees: Trees, nodes: np.ndarray) -> None:
    splits = trees.splits[term.split : term.split + term.n_splits]
    for node in range(2 * len(splits) + 1):
        nodes[node].split = -1
    word = term.word
    for number in range(len(splits)):
        nodes[splits[number].node].split, nodes[splits[number].node].word = number, word
        word += trees.sources[term.column + splits[number].column].n_words
    leaf = term.leaf
    for node in nodes[: 2 * len(splits) + 1]:
        if node.split < 0:
            node.value = (
                term.weight * trees.values[term.value + term.output + trees.value_rows[leaf] * term.width]
            )
            node.leaf, node.weight = leaf, trees.leaf_weights[leaf]
            node.matters = node.value != 0 or term.is_linear != 0
            leaf += 1
    for number in range(len(splits) - 1, -1, -1):
        node, left, right = nodes[splits[number].node], nodes[2 * number + 1], nodes[2 * number + 2]
        node.weight, node.matters = left.weight + right.weight, left.matters | right.matters


@inline
def _route(
    trees: Trees,
    split: Record,
    word: int,
    source: Record,
    values: np.ndarray,
    n_rows: int,
    goes_right: np.ndarray,
) -> None:
    threshold, missing_right = split.threshold, split.missing_right
    if source.start >= 0:
        missing = source.last - source.start
        for row in range(n_rows):
            position = int(values[row]) if 0 <= values[row] < missing else missing
            code = np.int64(trees.codes[source.start + position])
            goes_right[row] = is_in_set(trees.sets, word, code) if source.n_words else code - 1 > threshold
    elif missing_right:
        for row in range(n_rows):
            goes_right[row] = 0.0 if values[row] <= threshold else 1.0
    else:
        for row in range(n_rows):
            goes_right[row] = 1.0 if values[row] > threshold else 0.0


@inline
def _step_down(
    scratch: Scratch, depth: int, side: int, value: float, points: np.ndarray, n_rows: int
) -> None:
    """Replace the feature's factor in the product. A leaf's products, times `value`, are its sums."""
    step = scratch.path[depth]
    node = scratch.nodes[step.node]
    agrees, agreed, goes_right = (
        scratch.agrees[depth],
        scratch.agrees[step.earlier],
        scratch.goes_right[depth - 1],
    )
    for row in range(n_rows):
        agrees[row] = agreed[row] if goes_right[row] == side else 0.0
    share, earlier_share = step.share, scratch.path[step.earlier].share
    if_gone = value * node.weight / scratch.nodes[scratch.path[depth - 1].node].weight
    for point in range(len(points)):
        t = points[point, 0]
        scale = value / (earlier_share * (1 - t) + t)
        if_agrees, if_leaves = (share * (1 - t) + t) * scale, share * (1 - t) * scale
        above = scratch.products[depth - 1, point]
        here = scratch.sums[depth, point] if node.split < 0 else scratch.products[depth, point]
        for row in range(n_rows):
            otherwise = if_leaves if agreed[row] != 0 else if_gone
            here[row] = above[row] * (if_agrees if agrees[row] != 0 else otherwise)


@inline
def _step_up(
    scratch: Scratch, depth: int, is_first: bool, points: np.ndarray, n_rows: int, out: np.ndarray
) -> None:
    """Credit the feature with (s - q) / f of the sums, less what its earlier step will credit it with."""
    step = scratch.path[depth]
    agrees, agreed = scratch.agrees[depth], scratch.agrees[step.earlier]
    share, earlier_share = step.share, scratch.path[step.earlier].share
    for point in range(len(points)):
        t, weight = points[point, 0], points[point, 1]
        earlier = (1 - earlier_share) / (earlier_share * (1 - t) + t)
        if_agrees = weight * ((1 - share) / (share * (1 - t) + t) - earlier)
        if_leaves = weight * (-1 / (1 - t) - earlier)
        here, above = scratch.sums[depth, point], scratch.sums[depth - 1, point]
        for row in range(n_rows):
            otherwise = if_leaves if agreed[row] != 0 else 0.0
            out[row] += here[row] * (if_agrees if agrees[row] != 0 else otherwise)
        if is_first:
            for row in range(n_rows):
                above[row] = here[row]
        else:
            for row in range(n_rows):
                above[row] += here[row]


@inline
def _add_linear_leaf(
    term: Record,
    linear: JoinedLeaves,
    scratch: Scratch,
    depth: int,
    points: np.ndarray,
    block: np.ndarray,
    n_rows: int,
    out: np.ndarray,
) -> None:
    """Turn a leaf's sums, which hold the bare products, into those of its linear model."""
    node = scratch.nodes[scratch.path[depth].node]
    for point in range(len(points)):
        t, weight = points[point, 0], points[point, 1]
        products, values = scratch.sums[depth, point], scratch.leaf_values
        values[:] = node.value
        for j in range(linear.slots.shape[1]):
            slot = linear.slots[node.leaf, j]
            if slot < 0:
                continue
            step = scratch.last_step[slot]
            share, agrees = scratch.path[step].share, scratch.agrees[step]
            factor = share * (1 - t) + t
            slope = term.weight * linear.coefficients[node.leaf, j, term.output] / factor
            for row in range(n_rows):
                gain = slope * agrees[row] * centred(linear, node.leaf, j, block[slot, row])
                values[row] += gain * t
                out[slot, row] += gain * products[row] * (weight * share / factor)
        for row in range(n_rows):
            products[row] *= values[row]


@kernel
def add_shapley_values(
    terms: np.ndarray, trees: Trees, block: np.ndarray, n_rows: int, scratch: Scratch, out: np.ndarray
) -> None:
    """Add to `out[slot, row]` for the rows of `block[slot, row]`."""
    nodes, path, last_step = scratch.nodes, scratch.path, scratch.last_step
    scratch.agrees[0], scratch.products[0], path[0].share = 1.0, 1.0, 1.0
    for term in terms:
        _unpack(term, trees, nodes)
        points = trees.points[term.point : term.point + term.n_points]
        depth, path[0].node, path[0].side = 0, 0, 0
        if not term.n_splits:  # The tree is one linear leaf.
            scratch.sums[0] = 1.0
            _add_linear_leaf(term, trees.linear, scratch, 0, points, block, n_rows, out)
            continue
        while depth or path[0].side < 2:
            step = path[depth]
            number = nodes[step.node].split
            if number < 0 or step.side == 2:
                is_first = step.node % 2 == 1 or not nodes[step.node - 1].matters
                _step_up(scratch, depth, is_first, points, n_rows, out[step.slot])
                last_step[step.slot] = step.earlier
                depth -= 1
                continue
            split, side = trees.splits[term.split + number], step.side
            source, child = trees.sources[term.column + split.column], 2 * number + 1 + side
            step.side += 1
            if side == 0:
                word, values = nodes[step.node].word, block[source.slot]
                _route(trees, split, word, source, values, n_rows, scratch.goes_right[depth])
            if nodes[child].matters:
                depth += 1
                below = path[depth]
                below.node, below.side, below.slot, below.earlier = (
                    child,
                    0,
                    source.slot,
                    last_step[source.slot],
                )
                below.share = path[below.earlier].share * (nodes[child].weight / nodes[step.node].weight)
                last_step[source.slot] = depth
                is_leaf = nodes[child].split < 0
                value = nodes[child].value if is_leaf and not term.is_linear else 1.0
                _step_down(scratch, depth, side, value, points, n_rows)
                if is_leaf and term.is_linear:
                    _add_linear_leaf(term, trees.linear, scratch, depth, points, block, n_rows, out)
