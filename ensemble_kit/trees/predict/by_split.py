"""Prediction for small trees: each split is tested on hundreds of rows at once, a byte to a row."""

from typing import NamedTuple

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.binning import count_below
from ensemble_kit.jit.compiling import inline, kernel
from ensemble_kit.jit.instructions import lowest_bit
from ensemble_kit.jit.vectors import Vector, bits_of, convert, load, store, where
from ensemble_kit.trees.partition import is_in_set
from ensemble_kit.trees.predict.layout import BlockLayout, Record, look_up

BY_SPLIT_ROWS = 512
_LANES = 64
_MAX_SPLITS = 127  # A node's number must fit in a byte.
_MAX_THRESHOLDS = 254

#: `cut` is the highest code that goes left. A set has `n_words` words instead, from `first_word` on.
#: One record stands for the same test in `n_nodes` consecutive nodes, as in a level of an oblivious tree.
_SPLIT = np.dtype(
    [
        ("slot", "i4"),
        ("first_word", "u4"),
        ("n_words", "u2"),
        ("cut", "u1"),
        ("node", "u1"),
        ("missing_right", "u1"),
        ("n_nodes", "u1"),
        ("left", "u1"),
    ],
    align=True,
)


class RankedSplits(NamedTuple):
    splits: np.ndarray  #: the splits of all trees
    sets: np.ndarray
    first_split: np.ndarray  #: (n_trees + 1,)
    thresholds: np.ndarray  #: the distinct thresholds of each numeric slot, ascending
    #: (n_groups + 1,) they are cut into groups that a byte can number. A group's codes get their own
    #: slot, after those of the layout.
    first_threshold: np.ndarray
    sources: np.ndarray  #: (n_groups,) the numeric slot of each group


def rank_splits(
    splits_by_tree: list[np.ndarray], sets: np.ndarray, n_words: np.ndarray, layout: BlockLayout
) -> RankedSplits | None:
    """The trees with each threshold replaced by a rank, or None if a byte cannot number their nodes."""
    sizes = list(map(len, splits_by_tree))
    if max(sizes) > _MAX_SPLITS or len(layout.codes) > 1:
        return None
    found = np.frombuffer(b"".join(one.tobytes() for one in splits_by_tree), dtype=splits_by_tree[0].dtype)
    splits = np.zeros(len(found), dtype=_SPLIT)
    splits["slot"], splits["node"] = layout.slot_of[found["column"]], found["node"]
    splits["n_words"], splits["missing_right"] = n_words[found["column"]], found["missing_right"]
    splits["first_word"] = np.cumsum(splits["n_words"]) - splits["n_words"]
    is_numeric = splits["slot"] < layout.n_numeric

    values, ranks = np.unique(found["threshold"][is_numeric], return_inverse=True)
    pairs, ranks = np.unique(splits["slot"][is_numeric] * len(values) + ranks, return_inverse=True)
    slots, positions = np.divmod(pairs, max(len(values), 1))
    in_group = (np.arange(len(pairs)) - np.searchsorted(slots, slots)) % _MAX_THRESHOLDS
    starts = np.flatnonzero(in_group == 0)
    splits["cut"] = np.clip(found["threshold"] + 1, 0, 255)  # A statistic's code is its value plus 1.
    splits["cut"][is_numeric] = in_group[ranks] + 1
    splits["slot"][is_numeric] = layout.n_slots + np.searchsorted(starts, ranks, "right") - 1
    splits, first_split = _join_runs(splits, sets, np.cumsum([0, *sizes]))
    return RankedSplits(
        splits, sets, first_split, values[positions], np.append(starts, len(pairs)), slots[starts]
    )


def _join_runs(
    splits: np.ndarray, sets: np.ndarray, first_split: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Keep one record for each run of splits that make the same test in consecutive nodes."""
    splits["left"] = 2 * (np.arange(len(splits)) - np.repeat(first_split[:-1], np.diff(first_split))) + 1
    words = sets[splits["first_word"]] * (splits["n_words"] > 0)
    continues = (splits["node"][1:] == splits["node"][:-1] + 1) & (splits["n_words"][1:] <= 1)
    tests = words.astype(np.int64) << 31 | splits["slot"]
    tests = np.where(
        splits["n_words"] > 0, tests, ~(tests << 9 | 2 * splits["cut"].astype(int) | splits["missing_right"])
    )
    parents = np.arange(len(splits)) - splits["left"] // 2 + (splits["node"].astype(int) - 1) // 2
    # A node must exist before the run that splits it, so one that repeats its parent's test starts a run.
    continues &= (tests[1:] == tests[:-1]) & (tests != tests[parents])[1:]
    starts = np.flatnonzero(np.append(True, ~continues)[: len(splits)])
    runs = splits[starts]
    runs["n_nodes"] = np.diff(starts, append=len(splits))
    return runs, np.searchsorted(starts, first_split)


@inline
def _move(at: np.ndarray, row: int, node: int, n_nodes: int, left: int, right: Vector) -> None:
    place = load(at, row, _LANES) - node
    store(at, row, where(place < n_nodes, place + place + left + right, load(at, row, _LANES)))


@inline
def _apply_split(
    split: Record, sets: np.ndarray, codes: np.ndarray, long_codes: np.ndarray, at: np.ndarray
) -> None:
    """Move the rows that are `at` the split's nodes to their children, which are numbered from `left` on."""
    node, left, cut, shift = split.node, split.left, split.cut, split.missing_right
    n_nodes = split.n_nodes
    if split.n_words > 1:  # Too long for a register, so only the node's own rows are looked up, one by one.
        for first in range(0, BY_SPLIT_ROWS, _LANES):
            waiting = unsigned(bits_of(load(at, first, _LANES) == node))
            while waiting:
                own, waiting = unsigned(first + lowest_bit(waiting)), waiting & (waiting - unsigned(1))
                at[own] = left + is_in_set(sets, split.first_word, np.int64(long_codes[own]))
    elif split.n_words:
        word = sets[split.first_word]
        for row in range(0, BY_SPLIT_ROWS, _LANES):
            right = convert(word >> convert(load(codes, row, _LANES), np.uint32) & 1, np.uint8)
            _move(at, row, node, n_nodes, left, right)
    elif n_nodes > 1:
        for row in range(0, BY_SPLIT_ROWS, _LANES):
            _move(
                at,
                row,
                node,
                n_nodes,
                left,
                convert(load(codes, row, _LANES) - shift > cut - shift, np.uint8),
            )
    else:
        for row in range(0, BY_SPLIT_ROWS, _LANES):  # Subtracting 1 wraps the missing code, 0, to 255.
            right = convert(load(codes, row, _LANES) - shift > cut - shift, np.uint8)
            store(at, row, where(load(at, row, _LANES) == node, left + right, load(at, row, _LANES)))


@inline
def _encode(
    ranked: RankedSplits, lookups: np.ndarray, tables: np.ndarray, block: np.ndarray, start: int, stop: int,
    pivots: np.ndarray, codes: np.ndarray, long_codes: np.ndarray,
) -> None:  # fmt: skip
    """A number's code is 1 plus how many thresholds lie below it, or 0 if it is missing."""
    for group, source in enumerate(ranked.sources):
        numbers, found = block[source, start:stop], codes[len(long_codes) + group]
        count_below(
            ranked.thresholds[ranked.first_threshold[group] : ranked.first_threshold[group + 1]],
            numbers,
            pivots,
            found,
        )
        for row in range(len(numbers)):
            found[row] = (found[row] + 1) * (numbers[row] == numbers[row])
    for lookup in lookups:
        positions = block[lookup.source, start:stop]
        found, in_full = codes[lookup.slot], long_codes[lookup.slot]
        for row in range(len(positions)):
            found[row] = in_full[row] = look_up(tables[0], lookup, positions[row])
        in_full[len(positions) :] = 0


@kernel
def predict_by_split(
    ranked: RankedSplits, trees: np.ndarray, node_values: np.ndarray, lookups: np.ndarray,
    tables: np.ndarray, block: np.ndarray, pivots: np.ndarray, codes: np.ndarray, long_codes: np.ndarray,
    sums: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """Add the sum of the trees for a block of floats to `out`. `pivots` to `sums` are scratch space."""
    at = codes[len(codes) - 1]
    for start in range(0, len(out), BY_SPLIT_ROWS):
        n_rows = min(BY_SPLIT_ROWS, len(out) - start)
        _encode(ranked, lookups, tables, block, start, start + n_rows, pivots, codes, long_codes)
        for output in range(len(sums)):  # The lines of `sums` share cache sets, so it takes one at a time.
            for row in range(n_rows):
                sums[output, row] = out[unsigned(start + row), output]
        for number in range(len(trees)):
            at[:] = 0
            splits = ranked.splits[ranked.first_split[number] : ranked.first_split[number + 1]]
            for i in range(len(splits)):
                slot = unsigned(splits[i].slot)
                _apply_split(
                    splits[i],
                    ranked.sets,
                    codes[slot],
                    long_codes[min(splits[i].slot, len(long_codes) - 1)],
                    at,
                )
            for output in range(len(node_values)):
                values, total = node_values[output, trees[number].root :], sums[trees[number].output + output]
                for row in range(n_rows):
                    total[row] += values[at[row]]
        for output in range(len(sums)):
            for row in range(n_rows):
                out[unsigned(start + row), output] = sums[output, row]
