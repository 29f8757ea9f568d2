"""One column of one node: its codes, gathered and then counted into a few buckets.

A node spreads the range of codes that it holds over its own buckets. Large nodes thus choose among coarse
cuts, and the nodes below them can still part any two values. Most nodes have only a few rows, so every
loop here is short and plain.
"""

from typing import Any

from numpy import uint64 as unsigned

from ensemble_kit.machine.compiling import inline, inner
from ensemble_kit.machine.instructions import add_pair, bit_length, lowest_bit, move_pair, opaque
from ensemble_kit.trees.split import copy_cell

N_BUCKETS = 256
_WORD = 64


@inline
def gather(column_codes: Any, order: Any, codes: Any) -> tuple[int, int, bool]:
    """Copy the rows' codes. Returns the lowest and highest that are not missing, and whether any is."""
    below_low, high, least = unsigned(0xFFFF), 0, 1
    for i in range(len(order)):
        code = opaque(column_codes[order[i]])
        codes[i] = code
        below_low, high, least = min(below_low, unsigned(code - 1)), max(high, code), min(least, code)
    return opaque(below_low) + 1, high, least == 0


@inline
def n_at_most(ascending: Any, value: Any) -> int:
    found, length = 0, len(ascending)
    while length:
        half = (length + 1) // 2
        found += half & -opaque(ascending[unsigned(found + half - 1)] <= value)
        length -= half
    return found


@inner
def find_entries(rows: Any, owners: Any, node_id: int, order: Any, found: Any) -> int:
    """List which of a sparse column's entries, by their `rows`, are in a node, and count them."""
    n_found = 0
    if len(rows) < 32 * len(order):
        for i in range(len(rows)):
            found[unsigned(n_found)] = i
            n_found += owners[rows[i]] == node_id
    else:
        for row in order:
            i = n_at_most(rows, row) - 1
            found[unsigned(n_found)] = i
            n_found += i >= 0 and rows[i] == row
    return n_found


@inner
def load_entry_cells(cells: Any, rows: Any, entries: Any, total: Any, entry_cells: Any) -> None:
    """The cells of some entries, then one for all the node's other rows."""
    others = entry_cells[len(entries)]
    copy_cell(total, others)
    for i in range(len(entries)):
        for lane in range(len(total)):
            entry_cells[i, lane] = cells[rows[entries[i]], lane]
            others[lane] -= entry_cells[i, lane]


@inline
def shift_for(span: int, n_rows: int) -> int:
    """How many low bits of a code a node ignores."""
    most = N_BUCKETS - 1 if n_rows > 4 * N_BUCKETS else _WORD - 1
    shift = max(bit_length(span) - bit_length(most), 0)
    return shift + (span >> shift >= most)


@inline
def count(
    codes: Any, cells: Any, low: int, high: int, shift: int, buckets: Any, filled: Any, lasts: Any
) -> int:
    """Add cells into buckets of 2**shift codes from `low` on, with bucket 0 for the missing.

    That and the buckets that hold rows move to `filled`, and the last code of each to `lasts`. Returns how
    many they are, and leaves `buckets` all zero.
    """
    n_lanes, base, n_buckets = buckets.shape[1], low - (1 << shift), ((high - low) >> shift) + 2
    # With few buckets, four sets take turns, so that an addition need not wait for the one before.
    turns = 3 * (len(codes) > 16 * n_buckets and n_buckets <= _WORD)
    touched = 1
    for i in range(len(codes)):
        bucket = opaque(max(codes[i] - base, 0) >> (shift & 63))
        touched |= 1 << (bucket & 63)
        bucket += (i & turns) * _WORD
        for lane in range(0, n_lanes, 2):
            add_pair(buckets, n_lanes * bucket + lane, cells[i, unsigned(lane)], cells[i, unsigned(lane + 1)])
    for turn in range(turns):
        for bucket in range(n_buckets):
            for lane in range(n_lanes):
                buckets[bucket, lane] += opaque(buckets[(turn + 1) * _WORD + bucket, lane])
                buckets[(turn + 1) * _WORD + bucket, lane] = 0
    n_filled = 0
    for first in range(0, n_buckets, _WORD):
        waiting = touched  # A small node visits only the buckets that it may have touched.
        while waiting:
            bucket = opaque(first + lowest_bit(waiting))
            waiting &= waiting - 1
            is_kept = (buckets[unsigned(bucket), 0] != 0) | (bucket == 0)
            for lane in range(0, n_lanes, 2):
                move_pair(buckets, n_lanes * bucket + lane, filled, n_lanes * n_filled + lane)
            lasts[unsigned(n_filled)] = low + (bucket << (shift & 63)) - 1
            n_filled += is_kept
    return n_filled


@inline
def count_sides(
    codes: Any, cells: Any, is_set: int, cut: int, has_missing: bool, total: Any, filled: Any
) -> int:
    """`count` for one given cut: the missing, the left and the right. Returns how many of those to use."""
    for lane in range(0, len(total), 2):
        for side in range(1 - has_missing, 2):
            first = second = 0
            for i in range(len(codes)):
                code = opaque(codes[i])
                is_counted = (code == 0) if side == 0 else ((cut >> code) & 1 != 0) if is_set else code > cut
                mask = -opaque(is_counted)
                first += cells[i, unsigned(lane)] & mask
                second += cells[i, unsigned(lane + 1)] & mask
            filled[2 * side, unsigned(lane)], filled[2 * side, unsigned(lane + 1)] = first, second
    for lane in range(len(total)):
        filled[0, lane] *= opaque(has_missing)
        filled[1, lane] = total[lane] - filled[0, lane] - filled[2, lane]
    if filled[1, 0] == 0:
        copy_cell(filled[2], filled[1])
        return 2
    return 2 + (filled[2, 0] != 0)
