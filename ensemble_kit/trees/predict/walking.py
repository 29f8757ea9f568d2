"""Prediction for any tree: eight rows step down it together, with no branch on their values."""

from typing import Any

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inline, inner, kernel
from ensemble_kit.jit.instructions import assume, flatten, opaque, prefetch, reinterpret
from ensemble_kit.jit.vectors import lane_of, load
from ensemble_kit.trees.partition import is_in_set
from ensemble_kit.trees.predict.lines import TILE, key_of, look_up

#: `test` is where the line starts in a tile, plus `_SET` or `_MISSING_RIGHT`. A leaf is its own left
#: child, and its `threshold`, the complement of where its values start, is above every key. A set's
#: `threshold` is where its words start.
WALK_NODE = np.dtype([("threshold", "i8"), ("left", "u4"), ("test", "u4")])

#: Where a tree starts among the nodes, which row of lookups it uses, and the first output that it adds to.
WALK_TREE = np.dtype([("root", "i8"), ("encoding", "i8"), ("output", "i8")])

WALK_ROWS = 128  # Their leaves are still in the cache when their values are added.
_MISSING_RIGHT, _SET = 1, 2


@kernel
def link(
    splits: Any, value_rows: Any, first_value: int, width: int, n_words: Any, first_word: int,
    line_of: Any, first_lookup: int, nodes: Any, root: int,
) -> None:  # fmt: skip
    """Write one tree's nodes from `root` on. `value_rows` is empty if each leaf has its own values."""
    for node in range(root, root + 2 * len(splits) + 1):
        nodes[node].left = node
    for number in range(len(splits)):
        split, node = splits[number], nodes[root + splits[number].node]
        line, node.left = line_of[split.column], root + 2 * number + 1
        if line < first_lookup:
            node.threshold = key_of(split.threshold)
            node.test = TILE * line + split.missing_right
        elif n_words[split.column]:
            node.threshold, node.test = first_word, TILE * line + _SET
            first_word += n_words[split.column]
        else:
            node.threshold, node.test = int(min(max(split.threshold + 1, 0), 255)), TILE * line
    leaf = 0
    for node in range(root, root + 2 * len(splits) + 1):
        if nodes[node].left == node:
            row = value_rows[leaf] if len(value_rows) else leaf
            nodes[node].threshold, nodes[node].test = ~(first_value + row * width), 0
            leaf += 1


@inline
def _step(nodes: Any, sets: Any, at: int, tile: Any, row: int, tests: int) -> int:
    node = nodes[unsigned(at)]
    key, threshold = lane_of(load(tile[row:], node.test & -TILE, 1), 0), node.threshold
    if tests & _SET:  # The code's bit in the set is compared with 0. A number reads the first bit, in vain.
        is_set = opaque(-(node.test >> 1 & 1))
        bit = is_in_set(sets, threshold & is_set, key & is_set)
        key, threshold = key & ~is_set | bit & is_set, threshold & ~is_set
    shift = node.test & tests & _MISSING_RIGHT  # 0 - 1 wraps to the top.
    return opaque(node.left + (unsigned(key - shift) > unsigned(threshold - shift)))


@inline
def _four_steps(nodes: Any, sets: Any, at: Any, tile: Any, row: int, tests: int) -> Any:
    return (
        _step(nodes, sets, at[0], tile, row, tests),
        _step(nodes, sets, at[1], tile, row + 1, tests),
        _step(nodes, sets, at[2], tile, row + 2, tests),
        _step(nodes, sets, at[3], tile, row + 3, tests),
    )


@inline
def _descend(nodes: Any, sets: Any, root: int, tile: Any, tests: int, leaves: Any) -> None:
    """The rows' places stay in registers, and their steps overlap. They have arrived when none moves."""
    first = second = (root, root, root, root)
    before, places = -1, 0
    while places != before:
        first = _four_steps(nodes, sets, first, tile, 0, tests)
        second = _four_steps(nodes, sets, second, tile, 4, tests)
        before, places = (
            places,
            first[0] + first[1] + first[2] + first[3] + second[0] + second[1] + second[2] + second[3],
        )
    for row, leaf in enumerate(first + second):
        leaves[row] = leaf


@inner
def _find_leaves(nodes: Any, sets: Any, root: int, tiles: Any, tests: int, leaves: Any) -> None:
    for number in range(len(tiles)):
        tile, found = flatten(tiles[number]), leaves[TILE * number :]
        assume(len(tile) >= TILE)
        fetches_next = len(tile) < 1024 and number + 1 < len(tiles)  # Of a wide tile, few lines will be read.
        for place in range(len(tile), 2 * len(tile) * fetches_next, TILE):
            prefetch(tile, place)
        if tests == 0:  # Three calls, so that each is compiled for its case.
            _descend(nodes, sets, root, tile, 0, found)
        elif tests == _SET:
            _descend(nodes, sets, root, tile, _SET, found)
        else:
            _descend(nodes, sets, root, tile, _SET | _MISSING_RIGHT, found)


@inline
def _look_up(plan: Any, lookups: Any, tiles: Any, is_first: bool) -> None:
    for lookup in plan:
        if is_first or lookup.varies:
            for tile in tiles:
                positions, codes = tile[unsigned(lookup.source)], tile[unsigned(lookup.line)]
                for row in range(TILE):
                    codes[row] = look_up(lookups, lookup, reinterpret(positions[row]))


@kernel
def walk(
    trees: Any, nodes: Any, sets: Any, values: Any, width: int, plan: Any, lookups: Any, tiles: Any,
    has_missing: bool, leaves: Any, out: Any,
) -> None:  # fmt: skip
    """Add the trees' values for some tiles of keys to `out`. `leaves` is scratch space."""
    encoding, tests = -1, _MISSING_RIGHT * has_missing | _SET * (len(sets) > 0)
    for tree in trees:
        for start in range(0, len(out), len(leaves)):
            sums = out[start : start + len(leaves)]
            some = tiles[start // TILE : (start + len(sums) + TILE - 1) // TILE]
            if tree.encoding != encoding:
                _look_up(plan, lookups[tree.encoding], some, encoding < 0)
            _find_leaves(nodes, sets, tree.root, some, tests, leaves)
            for output in range(width):
                for row in range(len(sums)):
                    first = opaque(~nodes[leaves[row]].threshold)
                    sums[row, unsigned(tree.output + output)] += values[unsigned(first + output)]
        encoding = tree.encoding
