"""The best single cut for a weighted classification, from rows that were sorted once.

A numeric column lists its rows in three runs: those with no value, those below its most common value in
ascending order, and those above it in descending order. Rows with that value are left out, which makes
sparse and two-valued columns cheap. An entry is a row number, plus `CUT` if a cut may follow it.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.machine.compiling import inline, inner, kernel

CUT = 1 << 31
N_CODES = 33  # Of a set column: missing, 31 categories, and the pool of rare ones.
_MAX_PAIRED = 8


class Sorted(NamedTuple):
    entries: Any
    runs: Any  #: (n_columns, 4) where each column's three runs start and end
    set_rows: Any  #: (n_columns,) the column's row in `set_codes`, or -1 if it is numeric
    set_codes: Any  #: (n_sets, n)
    labels: Any  #: (n,) class positions


class Weights(NamedTuple):
    """Integers, so that sums are exact."""

    rows: Any  #: (n,); with two classes, negative for the first
    classes: Any  #: (k,)
    use_gini: bool


@kernel
def round_weights(labels: Any, weights: Any, unit: float, rounded: Any, classes: Any) -> None:
    if len(classes) == 2:
        total = signed = 0
        for row in range(len(labels)):
            weight = int(weights[row] * unit + 0.5)
            rounded[row] = weight * (2 * labels[row] - 1)
            total, signed = total + weight, signed + rounded[row]
        classes[0], classes[1] = (total - signed) // 2, (total + signed) // 2
    else:
        for row in range(len(labels)):
            rounded[row] = int(weights[row] * unit + 0.5)
            classes[unsigned(labels[row])] += rounded[row]


@inline
def _merit(weights: Any, side: Any, extra: Any, n_extra: int) -> float:
    """For `side + n_extra * extra` against the rest: the weight classified rightly, or Gini's like."""
    top = other_top = size = other_size = 0
    squares = other_squares = 0.0
    for label in range(len(side)):
        here = side[label] + n_extra * extra[label]
        there = weights.classes[label] - here
        top, other_top, size, other_size = (
            max(top, here),
            max(other_top, there),
            size + here,
            other_size + there,
        )
        squares, other_squares = squares + float(here) ** 2, other_squares + float(there) ** 2
    if weights.use_gini:
        return squares / max(size, 1) + other_squares / max(other_size, 1)
    return float(top + other_top)


@inline
def _add(table: Any, weights: Any, entries: Any, sums: Any) -> None:
    for entry in entries:
        sums[unsigned(table.labels[entry % CUT])] += abs(weights.rows[entry % CUT])


@inner
def _scan(table: Any, weights: Any, column: int, floor: float, sums: Any, found: Any) -> float:
    """The best merit of a numeric column. `found` gets the lowest cut whose merit reaches `floor`: its run,
    how many of the run's entries come before it, and whether the missing rows join those."""
    runs, missing, side = table.runs[column], sums[0], sums[1]
    missing[:] = side[:] = 0
    _add(table, weights, table.entries[runs[0] : runs[1]], missing)
    best = _merit(weights, side, missing, 1)
    found[0], found[1], found[2] = 2, 0, 1  # Missing against the rest is the highest cut of all.
    for run in (2, 1):
        side[:] = 0
        entries, is_found = table.entries[runs[run] : runs[run + 1]], False
        for i in range(len(entries)):
            row = entries[i] % CUT
            side[unsigned(table.labels[row])] += abs(weights.rows[row])
            if entries[i] >= CUT:
                for joins in range(1 + (runs[1] > runs[0])):
                    merit = _merit(weights, side, missing, joins)
                    best = max(best, merit)
                    if merit >= floor and not (is_found and run == 1):
                        found[0], found[1], found[2], is_found = run, i + 1, joins, True
    return best


@inline
def _scan_two_classes(table: Any, weights: Any, column: int) -> float:
    """`_scan`'s result, from the extremes of one running sum: the least error is at one of them."""
    runs, missing, lowest, highest = table.runs[column], 0, 0, 0
    for entry in table.entries[runs[0] : runs[1]]:
        missing += weights.rows[entry % CUT]
    for run in (1, 2):
        entries, running = table.entries[runs[run] : runs[run + 1]], 0
        for i in range(len(entries)):
            running += weights.rows[unsigned(entries[i] & (CUT - 1))]
            at_cut = running & -np.int64(entries[i] >> 31)
            lowest, highest = min(lowest, at_cut), max(highest, at_cut)
    first, second = weights.classes[0], weights.classes[1]
    return float(max(first + highest + max(missing, 0), second - lowest - min(missing, 0)))


@inner
def _best_set(table: Any, weights: Any, column: int, sums: Any, found: Any) -> float:
    """The best merit of a set column; `found[0]` gets the bits of the codes that go right.

    For each pair of classes, every category goes to the one that it has more of.
    """
    codes, side, by_code = table.set_codes[table.set_rows[column]], sums[0], sums[2:]
    sums[:] = 0
    for row in range(len(codes)):  # Four tables in turn, so that an addition need not wait for the last.
        by_code[unsigned((row & 3) * N_CODES + codes[row]), unsigned(table.labels[row])] += abs(
            weights.rows[row]
        )
    for code in range(N_CODES, 4 * N_CODES):
        for label in range(len(side)):
            by_code[code % N_CODES, label] += by_code[code, label]
    best, classes, paired = -1.0, weights.classes, found[3:]
    n_paired = _heaviest(classes, paired)
    for first in paired[:n_paired]:
        for second in paired[:n_paired]:
            if first < second:
                scale = classes[first] / max(classes[second], 1) if weights.use_gini else 1.0
                side[:], bits = 0, 0
                for code in range(N_CODES):
                    if by_code[code, second] * scale > by_code[code, first]:
                        bits |= 1 << code
                        for label in range(len(side)):
                            side[label] += by_code[code, label]
                merit = _merit(weights, side, side, 0)
                if merit > best:
                    best, found[0] = merit, bits
    return best


@inline
def _heaviest(classes: Any, out: Any) -> int:
    n_found = 0
    for label in range(len(classes)):
        n_heavier = 0
        for other in range(len(classes) if len(classes) > _MAX_PAIRED else 0):
            n_heavier += classes[other] > classes[label] or (
                classes[other] == classes[label] and other < label
            )
        if n_heavier < _MAX_PAIRED:
            out[n_found] = label
            n_found += 1
    return n_found


def new_scratch(n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    return np.empty((2 + 4 * N_CODES, n_classes), dtype=np.int64), np.zeros(3 + _MAX_PAIRED, dtype=np.int64)


@kernel
def score_columns(table: Any, weights: Any, columns: Any, merits: Any, sums: Any, found: Any) -> None:
    """The best merit of each column listed. Column -1 stands for no cut at all."""
    for i in range(len(columns)):
        if columns[i] < 0:
            merits[i] = _merit(weights, weights.classes, weights.classes, 0)
        elif table.set_rows[columns[i]] >= 0:
            merits[i] = _best_set(table, weights, columns[i], sums, found)
        elif len(weights.classes) == 2 and not weights.use_gini:
            merits[i] = _scan_two_classes(table, weights, columns[i])
        else:
            merits[i] = _scan(table, weights, columns[i], np.inf, sums, found)


@kernel
def place_rows(
    table: Any, weights: Any, column: int, floor: float, sums: Any, found: Any, is_right: Any
) -> None:
    """Mark the rows right of the column's first cut that reaches `floor`, and add them up in `sums[0]`."""
    if table.set_rows[column] >= 0:
        _best_set(table, weights, column, sums, found)
        codes = table.set_codes[table.set_rows[column]]
        for row in range(len(codes)):
            is_right[row] = (found[0] >> codes[row]) & 1
        sums[0, :] = 0
        for code in range(N_CODES):
            for label in range(sums.shape[1]):
                sums[0, label] += sums[2 + code, label] * ((found[0] >> code) & 1)
        return
    _scan(table, weights, column, floor, sums, found)
    runs, side_is_right = table.runs[column], found[0] == 2
    is_right[:], sums[0, :] = not side_is_right, 0
    for start, length in ((runs[found[0]], found[1]), (runs[0], (runs[1] - runs[0]) * found[2])):
        _add(table, weights, table.entries[start : start + length], sums[0])
        for entry in table.entries[start : start + length]:
            is_right[entry % CUT] = side_is_right
    for label in range(sums.shape[1] * (not side_is_right)):
        sums[0, label] = weights.classes[label] - sums[0, label]
