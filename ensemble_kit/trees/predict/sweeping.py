"""Prediction for small trees: each split is tested on hundreds of rows at once, a byte to a row."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.binning import count_below
from ensemble_kit.jit.compiling import inline, kernel
from ensemble_kit.jit.instructions import lowest_bit
from ensemble_kit.jit.vectors import bits_of, convert, load, store, where
from ensemble_kit.trees.partition import is_in_set
from ensemble_kit.trees.predict.lines import Lines, look_up

SWEEP_ROWS = 512
_MAX_SPLITS = 127  # A node's number must fit in a byte.
_MAX_THRESHOLDS = 254

#: `cut` is the highest code that goes left. A set has `n_words` words instead, from `first_word` on.
_SPLIT = np.dtype(
    [
        ("line", "i4"),
        ("first_word", "u4"),
        ("n_words", "u2"),
        ("cut", "u1"),
        ("node", "u1"),
        ("missing_right", "u1"),
    ],
    align=True,
)


class Sweep(NamedTuple):
    splits: Any  #: the splits of all trees
    sets: Any
    first_split: Any  #: (n_trees + 1,)
    thresholds: Any  #: the distinct thresholds of each numeric line, ascending
    first_threshold: Any  #: (n_numeric + 1,)


def plan_sweep(
    splits_by_tree: list[Any], sets: np.ndarray, n_words: np.ndarray, lines: Lines
) -> Sweep | None:
    """The trees with each threshold replaced by its rank in its column, or None if bytes cannot hold them."""
    sizes = list(map(len, splits_by_tree))
    if max(sizes) > _MAX_SPLITS or len(lines.lookups) > 1:
        return None
    found = np.frombuffer(b"".join(splits_by_tree), dtype=splits_by_tree[0].dtype)
    splits = np.zeros(len(found), dtype=_SPLIT)
    splits["line"], splits["node"] = lines.line_of[found["column"]], found["node"]
    splits["n_words"], splits["missing_right"] = n_words[found["column"]], found["missing_right"]
    splits["first_word"] = np.cumsum(splits["n_words"]) - splits["n_words"]
    is_numeric = splits["line"] < lines.n_numeric

    values, ranks = np.unique(found["threshold"][is_numeric], return_inverse=True)
    pairs, ranks = np.unique(splits["line"][is_numeric] * len(values) + ranks, return_inverse=True)
    first_threshold = np.searchsorted(pairs, np.arange(lines.n_numeric + 1) * len(values))
    if np.diff(first_threshold).max(initial=0) > _MAX_THRESHOLDS:
        return None
    splits["cut"] = np.clip(
        found["threshold"] + 1, 0, 255
    )  # Right for a statistic, whose code is its grade + 1.
    splits["cut"][is_numeric] = ranks - first_threshold[splits["line"][is_numeric]] + 1
    return Sweep(splits, sets, np.cumsum([0, *sizes]), values[pairs % max(len(values), 1)], first_threshold)


@inline
def _sweep_split(split: Any, left: int, sets: Any, codes: Any, long_codes: Any, at: Any) -> None:
    node, cut, shift = split.node, split.cut, split.missing_right
    if split.n_words > 1:  # Too long for a register, so only the node's own rows are looked up, one by one.
        for first in range(0, SWEEP_ROWS, 32):
            waiting = bits_of(load(at, first, 32) == node)
            while waiting:
                own, waiting = unsigned(first + lowest_bit(waiting)), waiting & (waiting - 1)
                at[own] = left + is_in_set(sets, split.first_word, np.int64(long_codes[own]))
    elif split.n_words:
        word = sets[split.first_word]
        for row in range(0, SWEEP_ROWS, 32):
            right = convert(word >> convert(load(codes, row, 32), np.uint32) & 1, np.uint8)
            store(at, row, where(load(at, row, 32) == node, left + right, load(at, row, 32)))
    else:
        for row in range(0, SWEEP_ROWS, 32):  # The missing code, 0, wraps to the top.
            right = convert(load(codes, row, 32) - shift > cut - shift, np.uint8)
            store(at, row, where(load(at, row, 32) == node, left + right, load(at, row, 32)))


@inline
def _encode(
    layout: Any, plan: Any, lookups: Any, block: Any, start: int, stop: int, rungs: Any, codes: Any,
    long_codes: Any,
) -> None:  # fmt: skip
    for line in range(len(layout.first_threshold) - 1):
        numbers, found = block[line, start:stop], codes[line]
        count_below(
            layout.thresholds[layout.first_threshold[line] : layout.first_threshold[line + 1]],
            numbers,
            rungs,
            found,
        )
        for row in range(len(numbers)):
            found[row] = (found[row] + 1) * (numbers[row] == numbers[row])
    for lookup in plan:
        positions = block[lookup.source, start:stop]
        found, in_full = codes[lookup.line], long_codes[lookup.line]
        for row in range(len(positions)):
            found[row] = in_full[row] = look_up(lookups[0], lookup, positions[row])
        in_full[len(positions) :] = 0


@kernel
def sweep(
    layout: Any,
    trees: Any,
    node_values: Any,
    plan: Any,
    lookups: Any,
    block: Any,
    rungs: Any,
    codes: Any,
    long_codes: Any,
    sums: Any,
    out: Any,
) -> None:
    """Write the sum of the trees for a block of floats to `out`. `rungs` to `sums` are scratch space."""
    at = codes[len(codes) - 1]
    for start in range(0, len(out), SWEEP_ROWS):
        n_rows = min(SWEEP_ROWS, len(out) - start)
        _encode(layout, plan, lookups, block, start, start + n_rows, rungs, codes, long_codes)
        sums[:] = 0
        for number in range(len(trees)):
            at[:] = 0
            splits = layout.splits[layout.first_split[number] : layout.first_split[number + 1]]
            for i in range(len(splits)):
                line = unsigned(splits[i].line)
                _sweep_split(splits[i], 2 * i + 1, layout.sets, codes[line], long_codes[line], at)
            for output in range(len(node_values)):
                values, total = node_values[output, trees[number].root :], sums[trees[number].output + output]
                for row in range(n_rows):
                    total[row] += values[at[row]]
        for row in range(n_rows):
            for output in range(len(sums)):
                out[unsigned(start + row), output] = sums[output, row]
