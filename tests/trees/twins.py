"""Naive twins of the tree engine, and the random tables that both are run on."""

import attrs
import numpy as np
from numpy.testing import assert_allclose
from scipy import sparse

from ensemble_kit.data.validation import InputValidator


def read(X, y, weights=None, categorical=None, is_classifier=False):
    validator = InputValidator(
        owner="test",
        is_classifier=is_classifier,
        multi_output=not is_classifier,
        categorical_features=categorical,
    )
    return validator.read(X, y, weights)[0]


SETS = [4, 5]


def random_table(random, n_rows, missing=True):
    """Eight columns of few values, so that binning loses nothing, and a target that depends on most.

    Columns 2 and 3 are mostly 0, `SETS` hold category codes, 6 is mostly 3, and 7 is constant.
    """
    X = np.column_stack(
        [
            random.integers(-12, 12, n_rows) / 4,
            random.choice([-np.inf, -1e9, -1, 0, 1e-9, 2, np.inf], n_rows),
            random.integers(-4, 5, n_rows) * (random.random(n_rows) < 0.09),
            random.random(n_rows) < 0.15,
            random.permutation(n_rows) % 6,
            random.permutation(n_rows) % 3,
            np.where(random.random(n_rows) < 0.9, 3, random.integers(0, 7, n_rows)),
            np.ones(n_rows),
        ]
    )
    y = (
        np.sin(X[:, 0] * 2)
        + np.sign(X[:, 1]) * X[:, 3]
        + X[:, 2] / 2
        + X[:, 6] / 2
        + X[:, 0] * (X[:, 5] == 1)
    )
    y += random.normal(size=6)[X[:, 4].astype(int)] + random.normal(size=n_rows) / 2
    if missing:
        for column, share in ((0, 0.1), (2, 0.02), (4, 0.1), (6, 0.03)):
            is_missing = random.random(n_rows) < share
            X[is_missing, column] = np.nan
            y[is_missing] += random.normal()
    return X, y


def stored(X, storage):
    return sparse.csr_array(X) if storage == "sparse" else X


def set_of(tree, number):
    """The bits of a split's set, by code."""
    sizes = [
        int(tree.encoding.frequent_codes[column].max()) // 32 + 1
        if column in tree.encoding.frequent_codes
        else 1
        for column in tree.splits["column"][: number + 1].tolist()
        if tree.encoding.is_set[column]
    ]
    return np.array(
        [int(word) >> bit & 1 for word in tree.sets[sum(sizes[:-1]) : sum(sizes)] for bit in range(32)]
    )


def goes_right(tree, split, X):
    """Which rows a split sends right, by the rules in `Tree`'s docstring. Categories are their positions."""
    column, encoding = int(split["column"]), tree.encoding
    values = X[:, encoding.features[column]]
    is_missing = np.isnan(values)
    if column not in encoding.statistics and not encoding.is_set[column]:
        return np.where(is_missing, split["missing_right"], values > split["threshold"])
    positions = np.where(is_missing, -1, values).astype(int)
    if column in encoding.statistics:
        return encoding.statistics[column][positions] > split["threshold"]
    codes = encoding.frequent_codes[column][positions] if column in encoding.frequent_codes else positions + 1
    return set_of(tree, tree.splits["node"].tolist().index(split["node"]))[codes] == 1


def nodes_of(tree, X):
    nodes = np.zeros(len(X), dtype=int)
    for number, split in enumerate(tree.splits):
        nodes = np.where(nodes == split["node"], 2 * number + 1 + goes_right(tree, split, X), nodes)
    return nodes


def output_of(tree, X):
    return tree.leaf_values[np.searchsorted(tree.leaf_nodes, nodes_of(tree, X))]


@attrs.frozen
class Node:
    rows: np.ndarray
    depth: int = 0
    lower: float = -np.inf
    upper: float = np.inf
    path: frozenset = frozenset()


class Audit:
    """Checks a tree node by node against a search that tries every cut. Any of several tied cuts passes."""

    def __init__(self, settings, X, task, sets=SETS):
        self.settings, self.X, self.task, self.sets = settings, X, task, sets
        counts = np.ones(len(X)) if task.counts is None else task.counts
        self.targets, self.weights = task.weighted_targets * counts[:, None], task.weights * counts
        self.root = Node(np.flatnonzero(counts), 0, -task.max_step, task.max_step)
        self.directions = settings.monotonic_cst or {}
        self.tolerance = 1e-6 * (self.targets**2).sum() / self.weights.mean() / len(X)

    def leaf(self, node, rows):
        """The best value for some rows, and how much it lowers their penalised squared error."""
        l1, l2 = self.settings.l1_regularization, self.settings.l2_regularization
        target, weight = self.targets[rows].sum(axis=0), self.weights[rows].sum() + l2
        value = np.clip(np.sign(target) * np.maximum(abs(target) - l1, 0) / weight, node.lower, node.upper)
        return value, (2 * target * value - weight * value**2 - 2 * l1 * abs(value)).sum()

    def gain(self, node, feature, is_right):
        sides = node.rows[~is_right], node.rows[is_right]
        least_weight = self.settings.min_weight_fraction_leaf * self.weights.sum() * (1 - 1e-9)
        if any(
            len(s) < self.settings.min_samples_leaf or self.weights[s].sum() < least_weight for s in sides
        ):
            return -np.inf
        (low, left), (high, right) = (self.leaf(node, side) for side in sides)
        if self.directions.get(feature, 0) * (high[0] - low[0]) < -1e-12:
            return -np.inf
        return left + right - self.leaf(node, node.rows)[1]

    def features(self, node):
        everything = set(range(self.X.shape[1]))
        allowed = everything if self.task.features is None else set(self.task.features.tolist())
        groups = [set(group) for group in self.settings.interaction_cst or []]
        groups.append(everything.difference(*groups))
        return allowed & set().union(*(group for group in groups if node.path <= group))

    def ranks(self, node, values):
        """Categories as their mean target or, of several targets, the one that varies most between them."""
        members = [node.rows[values == level] for level in np.unique(values[~np.isnan(values)])]
        if not members:
            return values
        sums = np.array([self.targets[rows].sum(axis=0) for rows in members])
        sizes = np.array([[self.weights[rows].sum()] for rows in members])
        mean = self.targets[node.rows].sum(axis=0) / self.weights[node.rows].sum()
        output = ((sums - mean * sizes) ** 2 / sizes).sum(axis=0).argmax()
        ranks = np.full(len(self.X), np.nan)
        for rows, rank in zip(
            members, (sums / (sizes + self.settings.l2_regularization))[:, output], strict=True
        ):
            ranks[rows] = rank
        return ranks[node.rows]

    def is_missing(self, node, feature):
        return np.isnan(self.X[node.rows, feature])

    def best_gain(self, node):
        best = -np.inf
        if node.depth == self.settings.max_depth or len(node.rows) < self.settings.min_samples_split:
            return best
        for feature in self.features(node):
            values = self.X[node.rows, feature]
            values = self.ranks(node, values) if feature in self.sets else values
            is_missing = np.isnan(values)
            for threshold in np.unique(values[~is_missing]):
                for missing_right in {True, not is_missing.any()}:
                    is_right = np.where(is_missing, missing_right, values > threshold)
                    best = max(best, self.gain(node, feature, is_right))
        return best

    def children(self, node, feature, is_right):
        left, right = (
            attrs.evolve(node, rows=node.rows[side], depth=node.depth + 1, path=node.path | {feature})
            for side in (~is_right, is_right)
        )
        direction = self.directions.get(feature, 0)
        if not direction:
            return left, right
        middle = (self.leaf(node, left.rows)[0][0] + self.leaf(node, right.rows)[0][0]) / 2
        low, high = (left, right)[::direction]
        return (attrs.evolve(low, upper=middle), attrs.evolve(high, lower=middle))[::direction]

    def check(self, tree, row_weights=None):
        """A tree that was asked for its output keeps the `row_weights` of all rows, and not the task's."""
        nodes, gains = {0: self.root}, {0: self.best_gain(self.root)}
        is_full = len(tree.splits) + 1 == self.settings.max_leaf_nodes
        for number, split in enumerate(tree.splits):
            best = max(gains.values()) if is_full else gains[split["node"]]
            node, feature = nodes.pop(split["node"]), int(tree.encoding.features[split["column"]])
            assert gains.pop(split["node"]) > -np.inf, f"split {number} is not allowed"
            assert feature in self.features(node)
            is_right = goes_right(tree, split, self.X[node.rows])
            gain = self.gain(node, feature, is_right)
            assert gain >= max(best, self.settings.min_split_gain) - self.tolerance, f"split {number}"
            assert_allclose(split["gain"] * tree.gain_unit, gain, rtol=1e-5, atol=self.tolerance)
            lead = self.weights[node.rows] @ (2 * is_right - 1)
            if not self.is_missing(node, feature).any() and abs(lead) > 1e-6:
                assert split["missing_right"] == (lead > 0), "missing values must follow the heavier child"
            for child, made in enumerate(self.children(node, feature, is_right), 2 * number + 1):
                nodes[child], gains[child] = made, self.best_gain(made)
        assert len(nodes) <= (self.settings.max_leaf_nodes or np.inf)
        assert is_full or max(gains.values()) <= self.settings.min_split_gain + self.tolerance, "ended early"
        leaves = [nodes[number] for number in tree.leaf_nodes]
        assert_allclose(tree.leaf_values, [self.leaf(n, n.rows)[0] for n in leaves], rtol=1e-7, atol=1e-8)
        weights = [self.weights[n.rows].sum() for n in leaves]
        if row_weights is not None:
            weights = np.bincount(nodes_of(tree, self.X), row_weights)[tree.leaf_nodes]
        assert_allclose(tree.leaf_weights, weights, rtol=1e-5)
