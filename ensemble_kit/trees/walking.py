"""Prediction for any tree: many rows step down it together, with no branch on their values."""

from typing import Any

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.machine.compiling import inline, kernel
from ensemble_kit.machine.instructions import opaque, reinterpret
from ensemble_kit.trees.lines import key_of, look_up

#: `test` is the line, then a bit for a set, then a bit for "missing goes right". A leaf is its own left
#: child, and its `threshold`, the complement of where its values start, is above every key.
WALK_NODE = np.dtype([("threshold", "i8"), ("left", "u4"), ("test", "u4")])

#: Where a tree starts among the nodes, which row of lookups it uses, and the first output that it adds to.
WALK_TREE = np.dtype([("root", "i8"), ("encoding", "i8"), ("output", "i8")])

_STEPS = 4  # Between checks for rows that have arrived.


@kernel
def link(
    splits: Any, value_rows: Any, first_value: int, width: int, is_set: Any, line_of: Any, first_lookup: int,
    nodes: Any, root: int,
) -> None:  # fmt: skip
    """Write one tree's nodes from `root` on. `value_rows` is empty if each leaf has its own values."""
    for node in range(root, root + 2 * len(splits) + 1):
        nodes[node].left = node
    for number in range(len(splits)):
        split, node = splits[number], nodes[root + splits[number].node]
        line, node.left = line_of[split.column], root + 2 * number + 1
        if line < first_lookup:
            node.threshold = key_of(split.threshold) - split.missing_right
            node.test = 4 * line + split.missing_right
        elif is_set[split.column]:
            node.threshold, node.test = int(split.threshold) & ~1 | split.missing_right, 4 * line + 2
        else:
            node.threshold, node.test = int(min(max(split.threshold + 1, 0), 255)), 4 * line
    leaf = 0
    for node in range(root, root + 2 * len(splits) + 1):
        if nodes[node].left == node:
            row = value_rows[leaf] if len(value_rows) else leaf
            nodes[node].threshold, nodes[node].test = ~(first_value + row * width), 0
            leaf += 1


@inline
def _step(node: Any, block: Any, row: int, has_sets: bool) -> int:
    key = reinterpret(block[unsigned(node.test >> 2), unsigned(row)])
    right = unsigned(key) - unsigned(node.test & 1) > unsigned(node.threshold)  # 0 - 1 wraps to the top.
    if has_sets:
        right = right & (node.test & 2 == 0) | (key & node.threshold != 0) & (node.test & 2 != 0)
    return node.left + right


@inline
def _descend(nodes: Any, root: int, block: Any, n_rows: int, scratch: Any, has_sets: bool) -> None:
    """Leave each row's leaf in `scratch[0]`. Neighbouring steps are of different rows, so they overlap."""
    leaves, moving, at, n_moving = scratch[0], scratch[1], scratch[2], n_rows
    for row in range(n_rows):
        at[row], moving[row] = root, row
    while n_moving:
        for _ in range(_STEPS):
            for i in range(n_moving):
                at[i] = _step(nodes[unsigned(opaque(at[i]))], block, moving[i], has_sets)
        n_left = 0
        for i in range(n_moving):
            row, node = moving[i], at[i]
            leaves[row] = at[unsigned(n_left)] = node
            moving[unsigned(n_left)] = row
            n_left += opaque(nodes[node].left != node)
        n_moving = n_left


@kernel
def walk(
    trees: Any,
    nodes: Any,
    values: Any,
    width: int,
    plan: Any,
    lookups: Any,
    block: Any,
    scratch: Any,
    out: Any,
) -> None:
    """Add the trees' values for a block of keys to `out`."""
    encoding, has_sets = -1, False
    for tree in trees:
        if tree.encoding != encoding:
            encoding = tree.encoding
            for lookup in plan:
                has_sets |= lookup.is_set != 0
                for row in range(len(out)):
                    code = look_up(lookups[encoding], lookup, block[lookup.source, row])
                    block[lookup.line, row] = reinterpret(1 << code if lookup.is_set else np.int64(code))
        if has_sets:  # Two calls, so that each is compiled for its case.
            _descend(nodes, tree.root, block, len(out), scratch, True)
        else:
            _descend(nodes, tree.root, block, len(out), scratch, False)
        for row in range(len(out)):
            first = opaque(~nodes[scratch[0, row]].threshold)
            for output in range(width):
                out[row, unsigned(tree.output + output)] += values[unsigned(opaque(first + output))]
