"""The last steps for a grown tree's leaves."""

import math
from typing import Any

from ensemble_kit.jit.compiling import brief_kernel, kernel
from ensemble_kit.trees.cells import count_of
from ensemble_kit.trees.growth import scramble


@kernel
def fill_outputs(growth: Any, first_part: int, last_part: int, out: Any) -> None:
    """Give each row in those parts of the leaves' spans its leaf's value."""
    for leaf in range(growth.progress[0].n_leaves):
        value = growth.leaf_values[leaf, 0]
        for span in growth.leaf_spans[leaf, first_part:last_part]:
            for row in growth.order[span[0] : span[1]]:
                out[row] = value


@brief_kernel
def share_pure_leaves(shares: Any, row_of_class: Any, values: Any, value_rows: Any) -> int:
    """Write each leaf's class probabilities to `values`, with one row for all leaves that hold only one
    and the same class, and count the rows. With two classes, `shares` has only the second's."""
    n_rows, n_implied = 0, values.shape[1] - shares.shape[1]
    row_of_class[:] = -1
    for leaf in range(len(shares)):
        row, total, only_class = values[n_rows], 0.0, -1
        for position in range(len(row)):
            share = min(max(shares[leaf, max(position - n_implied, 0)], 0.0), 1.0)
            row[position] = 1 - share if position < n_implied else share
            total += row[position]
            only_class = position if row[position] == 1 else only_class
        for position in range(len(row) * (abs(total - 1) > 1e-9)):  # An L1 penalty shrinks each class alone.
            row[position] /= total
        if only_class >= 0 and row_of_class[only_class] >= 0:
            value_rows[leaf] = row_of_class[only_class]
            continue
        if only_class >= 0:
            row_of_class[only_class] = n_rows
        value_rows[leaf], n_rows = n_rows, n_rows + 1
    return n_rows


@brief_kernel
def largest_count(weights: Any) -> float:
    """The largest weight if all are whole numbers, and otherwise infinity."""
    largest = 0.0
    for weight in weights:
        largest = max(largest, weight if weight == int(weight) else math.inf)
    return largest


@kernel
def pick_rows(rows: Any, order: Any, leaf_spans: Any, seed: int, picked: Any) -> None:
    """A drawn row of each leaf, by weight: each in turn takes over with its share of the weight so far."""
    for leaf in range(len(picked)):
        total = 0.0
        for part in range(0, leaf_spans.shape[1], 2):
            for row in order[leaf_spans[leaf, part, 0] : leaf_spans[leaf, part, 1]]:
                weight = count_of(rows, row) * rows.weights[row]
                total += weight
                if scramble((seed << 30) + row) / 2.0**63 * total <= weight:
                    picked[leaf] = row


@kernel
def list_rows(order: Any, leaf_spans: Any, leaves: Any, rows: Any, edges: Any) -> None:
    """The drawn rows of each of those leaves in turn, and where each leaf's end."""
    for i, leaf in enumerate(leaves):
        edges[i + 1] = edges[i]
        for span in leaf_spans[leaf, ::2]:
            some, listed = order[span[0] : span[1]], rows[edges[i + 1] :]
            for place in range(len(some)):
                listed[place] = some[place]
            edges[i + 1] += len(some)
