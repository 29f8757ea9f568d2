"""Prediction for any tree: eight rows step down it together, with no branch on their values."""

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.jit.compiling import inline, inner, kernel
from ensemble_kit.jit.instructions import assume, flatten, opaque, prefetch, reinterpret
from ensemble_kit.jit.vectors import lane_of, load, store
from ensemble_kit.trees.partition import is_in_set
from ensemble_kit.trees.predict.layout import BATCH_ROWS, SIGN, look_up, sort_key

#: `test` is where the slot starts in a batch, plus one of the flags below. A leaf is its own left child, and
#: its `threshold`, the complement of where its values start, is above every key. The `threshold` of a short
#: set is its bits, with the top one set so that it too is above every key. A long set's is its first word.
PACKED_NODE = np.dtype([("threshold", "i8"), ("left", "u4"), ("test", "u4")])

#: A tree's first node, its row of `BlockLayout.codes`, and the first output that it adds to.
PACKED_TREE = np.dtype([("root", "i8"), ("encoding", "i8"), ("output", "i8")])

BY_ROW_ROWS = 128  # Their leaves are still in the cache when their values are added.
MISSING_RIGHT, SHORT_SET, LONG_SET = 1, 2, 4
_Four = tuple[int, int, int, int]


@kernel
def pack_nodes(
    splits: np.ndarray, value_rows: np.ndarray, first_value: int, width: int, n_words: np.ndarray,
    sets: np.ndarray, first_word: int, set_test: int, slot_of: np.ndarray, first_lookup: int,
    nodes: np.ndarray, root: int,
) -> None:  # fmt: skip
    """Write one tree's nodes from `root` on. `value_rows` is empty if each leaf has its own values."""
    for node in range(root, root + 2 * len(splits) + 1):
        nodes[node].left = node
    for number in range(len(splits)):
        split, node = splits[number], nodes[root + splits[number].node]
        slot, node.left = slot_of[split.column], root + 2 * number + 1
        if slot < first_lookup:
            node.threshold = sort_key(split.threshold)
            node.test = BATCH_ROWS * slot + split.missing_right
        elif n_words[split.column]:
            node.threshold, node.test = first_word, BATCH_ROWS * slot + set_test
            if set_test == SHORT_SET:
                high = np.int64(sets[first_word + 1]) if n_words[split.column] > 1 else 0
                node.threshold = SIGN | high << 32 | sets[first_word]
            first_word += n_words[split.column]
        else:
            node.threshold, node.test = int(min(max(split.threshold + 1, 0), 255)), BATCH_ROWS * slot
    leaf = 0
    for node in range(root, root + 2 * len(splits) + 1):
        if nodes[node].left == node:
            row = value_rows[leaf] if len(value_rows) else leaf
            nodes[node].threshold, nodes[node].test = ~(first_value + row * width), 0
            leaf += 1


@inline
def _step(nodes: np.ndarray, sets: np.ndarray, at: int, batch: np.ndarray, row: int, tests: int) -> int:
    """The node that a row goes to next. `tests` has the flags that can occur."""
    node = nodes[unsigned(at)]
    key, threshold = lane_of(load(batch[row:], node.test & -BATCH_ROWS, 1), 0), node.threshold
    if tests & LONG_SET:  # It compares the code's bit with 0. Masks select that, or the number's test.
        is_set = opaque(-(node.test >> 2 & 1))
        bit = is_in_set(sets, threshold & is_set, key & is_set)
        key, threshold = key & ~is_set | bit & is_set, threshold & ~is_set
    left = node.left + (threshold >> (key & 63) & node.test >> 1 & 1 if tests & SHORT_SET else 0)
    shift = node.test & tests & MISSING_RIGHT  # Subtracting 1 wraps the missing key, 0, to the highest.
    return opaque(opaque(left) + (unsigned(key - shift) > unsigned(threshold - shift)))


@inline
def _four_steps(
    nodes: np.ndarray, sets: np.ndarray, at: _Four, batch: np.ndarray, row: int, tests: int
) -> _Four:
    return (
        _step(nodes, sets, at[0], batch, row, tests),
        _step(nodes, sets, at[1], batch, row + 1, tests),
        _step(nodes, sets, at[2], batch, row + 2, tests),
        _step(nodes, sets, at[3], batch, row + 3, tests),
    )


@inline
def _four(nodes: np.ndarray, first: int) -> _Four:
    return opaque(nodes[first]), opaque(nodes[first + 1]), opaque(nodes[first + 2]), opaque(nodes[first + 3])


@inline
def _descend(nodes: np.ndarray, sets: np.ndarray, batch: np.ndarray, tests: int, leaves: np.ndarray) -> None:
    """Move eight rows from the nodes in `leaves` down to leaves, together, so that their loads overlap."""
    first, second = _four(leaves, 0), _four(leaves, 4)
    before, places = -1, 0  # All are in leaves when no node number changes.
    while places != before:
        first = _four_steps(nodes, sets, first, batch, 0, tests)
        second = _four_steps(nodes, sets, second, batch, 4, tests)
        before, places = (
            places,
            first[0] + first[1] + first[2] + first[3] + second[0] + second[1] + second[2] + second[3],
        )
    for row, leaf in enumerate(first + second):
        leaves[row] = leaf


@inner
def _find_leaves(
    nodes: np.ndarray, sets: np.ndarray, batches: np.ndarray, tests: int, leaves: np.ndarray
) -> None:
    for number in range(len(batches)):
        batch, found = flatten(batches[number]), leaves[BATCH_ROWS * number :]
        assume(len(batch) >= BATCH_ROWS)
        fetches_next = len(batch) < 1024 and number + 1 < len(batches)  # Few slots of a wide batch are read.
        if fetches_next:
            for place in range(len(batch), 2 * len(batch), BATCH_ROWS):
                prefetch(batch, place)
        if tests == 0:  # Several calls, so that each is compiled for its case.
            _descend(nodes, sets, batch, 0, found)
        elif tests == SHORT_SET:
            _descend(nodes, sets, batch, SHORT_SET, found)
        elif tests < LONG_SET:
            _descend(nodes, sets, batch, SHORT_SET | MISSING_RIGHT, found)
        elif tests == LONG_SET:
            _descend(nodes, sets, batch, LONG_SET, found)
        else:
            _descend(nodes, sets, batch, LONG_SET | MISSING_RIGHT, found)


@inline
def _look_up(lookups: np.ndarray, codes: np.ndarray, batches: np.ndarray, is_first: bool) -> None:
    for lookup in lookups:
        if is_first or lookup.varies:
            for batch in batches:
                positions, found = batch[unsigned(lookup.source)], batch[unsigned(lookup.slot)]
                for row in range(BATCH_ROWS):
                    found[row] = look_up(codes, lookup, reinterpret(positions[row]))


@inline
def _add_values(
    nodes: np.ndarray, values: np.ndarray, width: int, leaves: np.ndarray, first_output: int, sums: np.ndarray
) -> None:
    """Two outputs at a time, and then any odd one."""
    for output in range(0, width - 1, 2):
        for row in range(len(sums)):
            place, first = row * sums.shape[1] + first_output + output, opaque(~nodes[leaves[row]].threshold)
            store(sums, place, load(sums, place, 2) + load(values, first + output, 2))
    for row in range(len(sums) if width % 2 else 0):
        last = opaque(~nodes[leaves[row]].threshold) + width - 1
        sums[row, unsigned(first_output + width - 1)] += values[unsigned(last)]


@kernel
def predict_by_row(
    trees: np.ndarray, nodes: np.ndarray, sets: np.ndarray, values: np.ndarray, width: int,
    lookups: np.ndarray, codes: np.ndarray, batches: np.ndarray, tests: int, leaves: np.ndarray,
    out: np.ndarray,
) -> None:  # fmt: skip
    """Add the trees' values for some batches of keys to `out`. `leaves` is scratch space."""
    if len(out) == len(codes) == 1 and len(trees) > 1:  # A lone row goes down eight trees at once.
        for slot in range(batches.shape[1]):
            batches[0, slot, :] = batches[0, slot, 0]
        _look_up(lookups, codes[0], batches[:1], True)
        for first in range(0, len(trees), BATCH_ROWS):
            group = trees[first : first + BATCH_ROWS]
            for lane in range(BATCH_ROWS):
                leaves[lane] = group[min(lane, len(group) - 1)].root
            _find_leaves(nodes, sets, batches[:1], tests, leaves)
            for lane, tree in enumerate(group):
                _add_values(nodes, values, width, leaves[lane:], tree.output, out)
        return
    encoding = -1
    for tree in trees:
        for start in range(0, len(out), len(leaves)):
            sums = out[start : start + len(leaves)]
            some = batches[start // BATCH_ROWS : (start + len(sums) + BATCH_ROWS - 1) // BATCH_ROWS]
            if tree.encoding != encoding:
                _look_up(lookups, codes[tree.encoding], some, encoding < 0)
            leaves[:] = tree.root
            _find_leaves(nodes, sets, some, tests, leaves)
            _add_values(nodes, values, width, leaves, tree.output, sums)
        encoding = tree.encoding
