"""Grows a tree of random cuts on a few rows. It reads their own values, so the table needs no binning."""

from typing import NamedTuple

import numpy as np

from ensemble_kit.jit.compiling import inline, inner, kernel
from ensemble_kit.trees.growth import splitmix64

_LARGEST = float(np.finfo(float).max)
#: Where a node's rows start and stop in `order`, their weight, and whether it has been split.
NODE = np.dtype([("start", "i8"), ("stop", "i8"), ("depth", "i8"), ("weight", "f8"), ("is_split", "i8")])


class Sample(NamedTuple):
    """The drawn rows, dense or by sparse columns; the arrays of the other form are empty."""

    dense: np.ndarray  #: (m, n_features)
    starts: np.ndarray  #: (n_features + 1,) in `entry_rows` and `entries`
    entry_rows: np.ndarray
    entries: np.ndarray
    weights: np.ndarray  #: (m,)
    is_set: np.ndarray  #: (n_features,)
    table_starts: np.ndarray  #: (n_features + 1,) in `tables`; a feature of numbers has no table
    tables: np.ndarray  #: each category's code or statistic, and then that of missing values


class Buffers(NamedTuple):
    order: np.ndarray  #: (m,) the rows, grouped by node
    values: np.ndarray  #: (m,) one feature of one node's rows
    zeros: np.ndarray  #: (m,) for unpacking a sparse column
    features: np.ndarray  #: those that may be cut, in any order
    random: np.ndarray  #: (1,) the counter that random numbers are made from
    nodes: np.ndarray  #: (2m - 1,) NODE, zeroed
    splits: np.ndarray  #: (m - 1,) SPLIT, zeroed
    sets: np.ndarray  #: (m - 1,) a word for each split on a set


@kernel
def grow(sample: Sample, buffers: Buffers, max_depth: int) -> tuple[int, int]:
    """Split nodes in order, each on a random feature that varies in it. Returns how many splits and sets."""
    nodes, order, n_splits, n_sets, number = buffers.nodes, buffers.order, 0, 0, 0
    nodes[0].stop = len(order)
    while number <= 2 * n_splits:
        node = nodes[number]
        rows = order[node.start : node.stop]
        for row in rows:
            node.weight += sample.weights[row]
        feature = _draw_feature(sample, buffers, rows) if node.depth < max_depth and len(rows) > 1 else -1
        if feature >= 0:
            split = buffers.splits[n_splits]
            split.node, split.column, node.is_split = number, feature, 1
            if sample.is_set[feature]:
                buffers.sets[n_sets] = _cut_set(sample, buffers, rows)
                n_sets += 1
            else:
                split.threshold, split.missing_right = _cut_numbers(sample, buffers, rows)
            left, right = nodes[2 * n_splits + 1], nodes[2 * n_splits + 2]
            left.start, right.stop = node.start, node.stop
            left.stop = right.start = node.start + _partition(rows, buffers.values)
            left.depth = right.depth = node.depth + 1
            n_splits += 1
        number += 1
    return n_splits, n_sets


@inline
def _uniform(buffers: Buffers) -> float:
    buffers.random[0] += 1
    return (splitmix64(buffers.random[0]) >> 10) / 2.0**53


@inner
def _draw_feature(sample: Sample, buffers: Buffers, rows: np.ndarray) -> int:
    """A feature that varies among the rows, whose values it leaves in `values`; or -1."""
    features, values = buffers.features, buffers.values
    for n_left in range(len(features), 0, -1):
        place = int(_uniform(buffers) * n_left)
        feature = features[place]
        features[place], features[n_left - 1] = features[n_left - 1], feature
        if len(sample.dense):
            for i in range(len(rows)):
                values[i] = sample.dense[rows[i], feature]
        elif not _read_sparse(sample, feature, rows, buffers):
            continue
        table = sample.tables[sample.table_starts[feature] : sample.table_starts[feature + 1]]
        if len(table):
            for i in range(len(rows)):
                values[i] = table[len(table) - 1 if np.isnan(values[i]) else int(values[i])]
        for i in range(1, len(rows)):
            if values[i] != values[0] and not (np.isnan(values[i]) and np.isnan(values[0])):
                return feature
    return -1


@inline
def _read_sparse(sample: Sample, feature: int, rows: np.ndarray, buffers: Buffers) -> bool:
    """Returns False at once for a column of zeros."""
    first, last = sample.starts[feature], sample.starts[feature + 1]
    if first == last:
        return False
    for entry in range(first, last):
        buffers.zeros[sample.entry_rows[entry]] += sample.entries[entry]
    for i in range(len(rows)):
        buffers.values[i] = buffers.zeros[rows[i]]
    for entry in range(first, last):
        buffers.zeros[sample.entry_rows[entry]] = 0.0
    return True


@inner
def _cut_numbers(sample: Sample, buffers: Buffers, rows: np.ndarray) -> tuple[float, bool]:
    """A uniform threshold, and the side of missing values. `values` become 1 for right and 0 for left."""
    values, low, high, has_missing = buffers.values[: len(rows)], np.inf, -np.inf, False
    for value in values:
        if np.isnan(value):
            has_missing = True
        else:
            low, high = min(low, value), max(high, value)
    threshold, missing_right, lead = np.inf, True, 0.0
    if low < high:
        share, missing_right = _uniform(buffers), _uniform(buffers) < 0.5
        threshold = (1 - share) * max(low, -_LARGEST) + share * min(high, _LARGEST)
        if not low <= threshold < high:  # By rounding.
            threshold = low
    for i in range(len(rows)):
        values[i] = missing_right if np.isnan(values[i]) else values[i] > threshold
        lead += sample.weights[rows[i]] * (2 * values[i] - 1)
    return threshold, missing_right if has_missing else lead > 0


@inner
def _cut_set(sample: Sample, buffers: Buffers, rows: np.ndarray) -> int:
    """The bits of the codes that go right, and `values` as above. A code that the rows lack is rare here,
    so it goes to the lighter side."""
    values, present, right, lead = buffers.values[: len(rows)], 0, 0, 0.0
    for value in values:
        present |= 1 << int(value)
    while right == 0 or right == present:
        right = int(_uniform(buffers) * 2.0**32) & present
    for i in range(len(rows)):
        values[i] = right >> int(values[i]) & 1
        lead += sample.weights[rows[i]] * (2 * values[i] - 1)
    return right if lead > 0 else right | (~present & 0xFFFFFFFF)


@inline
def _partition(rows: np.ndarray, goes_right: np.ndarray) -> int:
    """Move the rows that go left to the front, and return their number."""
    n_left = 0
    for i in range(len(rows)):
        if not goes_right[i]:
            rows[i], rows[n_left] = rows[n_left], rows[i]
            n_left += 1
    return n_left
