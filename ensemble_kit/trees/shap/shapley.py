"""Exact Shapley values of a sum of trees, for a block of rows at once.

The game is that of Lundberg et al. (2020): where a tree splits on an unknown feature, a row goes both ways,
in proportion to the training weight. Say the path to a leaf of value v keeps the share q[j] of the weight
at its splits on feature j, and s[j] is 1 if the row agrees with all of those. Shapley's weights are beta
integrals, so the leaf gives feature i

    v (s[i] - q[i]) * integral from 0 to 1 of the product over j != i of f[j](t),   f = q (1 - t) + s t.

With d features on the path the integrand has degree d - 1, so Gauss-Legendre quadrature on d / 2 points is
exact. The product of all f is carried down the tree, and its sum over the leaves back up, where each edge
takes its feature's part. Every factor lies in [0, 1], so deep trees lose no precision.
"""

from typing import Any, NamedTuple

import numpy as np

from ensemble_kit.jit.compiling import inline, kernel
from ensemble_kit.trees.partition import is_in_set

#: One column of one tree's values, times `weight`. The other fields say where its arrays start.
TERM = np.dtype(
    [(name, "i8") for name in ("split", "n_splits", "word", "leaf", "value", "width", "column", "point")]
    + [("n_points", "i8"), ("weight", "f8")]
)

#: How a tree's column is read from a line of the block. Its categories' codes are `codes[start : last + 1]`.
SOURCE = np.dtype([(name, "i8") for name in ("line", "n_words", "start", "last")])

#: `split` is -1 in a leaf. A node `matters` if any leaf below it is not 0. A set starts at `word`.
NODE = np.dtype([("split", "i8"), ("word", "i8"), ("matters", "i8"), ("weight", "f8"), ("value", "f8")])

#: A step of the current path. `earlier` is the depth of the last step on the same feature, or 0, and
#: `share` is that feature's q so far.
STEP = np.dtype([("node", "i8"), ("side", "i8"), ("line", "i8"), ("earlier", "i8"), ("share", "f8")])

LEAST_WEIGHT = 1e-100  # Leaves that no row reached then share their parent's weight equally.


class Trees(NamedTuple):
    """The arrays of all trees, end to end."""

    splits: Any
    leaf_weights: Any
    value_rows: Any
    values: Any
    sources: Any
    codes: Any
    sets: Any
    points: Any  #: (n, 2) the position and the weight of each point of each quadrature rule


class Scratch(NamedTuple):
    nodes: Any
    path: Any
    last_step: Any  #: (n_lines,) the depth of the path's last step on each line, or 0
    goes_right: Any  #: (depth, row)
    agrees: Any  #: (depth, row) the s of the step's feature
    products: Any  #: (depth, point, row) the product of all f
    sums: Any  #: (depth, point, row) the sum of v times that product, over the leaves below


@kernel
def measure(splits: Any, features: Any, depths: Any, n_distinct: Any) -> None:
    """For the children of each split: their depth, and how many features their path uses."""
    for number in range(len(splits)):
        feature, above = features[splits[number].column], (splits[number].node - 1) >> 1
        depths[number] = 1 + (depths[above] if above >= 0 else 0)
        n_distinct[number] = n_distinct[above] if above >= 0 else 0
        while above >= 0 and features[splits[above].column] != feature:
            above = (splits[above].node - 1) >> 1
        n_distinct[number] += above < 0


@inline
def _link(term: Any, trees: Any, nodes: Any) -> None:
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
            node.value = term.weight * trees.values[term.value + trees.value_rows[leaf] * term.width]
            node.weight, node.matters = trees.leaf_weights[leaf], node.value != 0
            leaf += 1
    for number in range(len(splits) - 1, -1, -1):
        node, left, right = nodes[splits[number].node], nodes[2 * number + 1], nodes[2 * number + 2]
        node.weight, node.matters = left.weight + right.weight, left.matters | right.matters


@inline
def _route(trees: Any, split: Any, word: int, source: Any, values: Any, n_rows: int, goes_right: Any) -> None:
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
def _step_down(scratch: Any, depth: int, side: int, points: Any, n_rows: int) -> None:
    """Replace the feature's factor in the product. A leaf's products, times its value, are its sums."""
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
    value = node.value if node.split < 0 else 1.0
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
def _step_up(scratch: Any, depth: int, is_first: bool, points: Any, n_rows: int, out: Any) -> None:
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


@kernel
def add_shapley_values(terms: Any, trees: Any, block: Any, n_rows: int, scratch: Any, out: Any) -> None:
    """Add to `out[line, row]` for the rows of `block[line, row]`. Each term has at least one split."""
    nodes, path, last_step = scratch.nodes, scratch.path, scratch.last_step
    scratch.agrees[0], scratch.products[0], path[0].share = 1.0, 1.0, 1.0
    for term in terms:
        _link(term, trees, nodes)
        points = trees.points[term.point : term.point + term.n_points]
        depth, path[0].node, path[0].side = 0, 0, 0
        while depth or path[0].side < 2:
            step = path[depth]
            number = nodes[step.node].split
            if number < 0 or step.side == 2:
                is_first = step.node % 2 == 1 or not nodes[step.node - 1].matters
                _step_up(scratch, depth, is_first, points, n_rows, out[step.line])
                last_step[step.line] = step.earlier
                depth -= 1
                continue
            split, side = trees.splits[term.split + number], step.side
            source, child = trees.sources[term.column + split.column], 2 * number + 1 + side
            step.side += 1
            if side == 0:
                word, values = nodes[step.node].word, block[source.line]
                _route(trees, split, word, source, values, n_rows, scratch.goes_right[depth])
            if nodes[child].matters:
                depth += 1
                below = path[depth]
                below.node, below.side, below.line, below.earlier = (
                    child,
                    0,
                    source.line,
                    last_step[source.line],
                )
                below.share = path[below.earlier].share * (nodes[child].weight / nodes[step.node].weight)
                last_step[source.line] = depth
                _step_down(scratch, depth, side, points, n_rows)
