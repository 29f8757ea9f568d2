"""Splits of a high-cardinality column against a plain twin that works on each node's rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ensemble_kit import DecisionStump, DecisionTreeClassifier, DecisionTreeRegressor
from ensemble_kit.data import encoding
from ensemble_kit.jit.parallel import threads
from ensemble_kit.protocols import Task
from tests.trees.twins import Audit, output_of, read, stored

SEARCHES = {"node": {"max_bins": None}, "histogram": {"max_bins": 255}}


@pytest.fixture(autouse=True)
def no_statistics(monkeypatch):
    """Training rows and new rows then read alike, and a category can only be split as a set."""
    tables = encoding.Encoder._tables
    monkeypatch.setattr(encoding.Encoder, "_tables", lambda *given: [0 * t for t in tables(*given)])


def table(random, n_levels, n_rows=3000):
    """A number, and a category with rare and missing levels that sets an effect and a slope."""
    levels = np.append(np.arange(n_levels), (random.random(n_rows - n_levels) ** 3 * n_levels).astype(int))
    x = random.integers(-4, 5, n_rows)
    effects, slopes = random.normal(size=(2, n_levels))
    y = x + effects[levels] + slopes[levels] * x / 2 + random.normal(size=n_rows)
    levels = np.where((random.random(n_rows) < 0.03) & (np.arange(n_rows) >= n_levels), np.nan, levels)
    return np.column_stack([x, levels, random.random(n_rows).round(1)]), y


class HighCardinalityAudit(Audit):
    """Feature 1 has many levels: its cuts are those of the levels' ranks, and their gains are discounted."""

    def __init__(self, settings, X, task, fold_codes):
        super().__init__(settings, X, task, sets=[1])
        self.fold_codes, self._known = fold_codes.astype(int), {}

    def evidence(self, node):
        """The sure signal, the reliability, and the rank of each of the node's rows."""
        key = node.rows.tobytes()
        if key not in self._known:
            self._known[key] = self._evidence(node.rows)
        return self._known[key]

    def _evidence(self, rows):
        fold_codes, n_codes = self.fold_codes[rows], self.fold_codes.max() // 2 + 1
        mean = self.targets[rows].sum(axis=0) / self.weights[rows].sum()
        residuals = self.targets[rows] - np.outer(self.weights[rows], mean)
        sizes = np.bincount(fold_codes, self.weights[rows], 2 * n_codes).reshape(-1, 2, 1)
        sums = np.column_stack([np.bincount(fold_codes, r, 2 * n_codes) for r in residuals.T]).reshape(
            n_codes, 2, -1
        )
        is_paired = sizes.all(axis=(1, 2))
        means, weights = sums[is_paired] / sizes[is_paired], sizes[is_paired]
        harmonic = weights.prod(axis=1) / weights.sum(axis=1)
        signals = (4 * harmonic * means.prod(axis=1)).sum(axis=0)
        noises = harmonic * (means[:, 0] - means[:, 1]) ** 2
        sure = signals.sum() - 2 * np.sqrt(4 / 3 * (noises**2).sum())
        nothing = 0.0, 0.0, np.full(len(rows), np.nan)
        if sure <= 0 or len(rows) < (n_codes - 1) / (1 if self.task.is_gradient else 24):
            return nothing
        output = signals.argmax()
        variance = signals[output] / (4 * harmonic).sum()
        are_small = len(rows) < 10 * np.count_nonzero(sizes[1:].sum(axis=1))
        if self.task.is_gradient and are_small and mean[0] ** 2 > variance:
            return nothing
        shrunk = sums[..., output].sum(axis=1) / (
            sizes.sum(axis=(1, 2)) + noises[:, output].mean() / variance
        )
        ranks = np.floor(32.37 + 30.61 * shrunk / (np.abs(shrunk) + np.sqrt(variance)))
        return (
            sure,
            sure / (signals.sum() + noises.sum()),
            np.where(fold_codes, ranks[fold_codes // 2], np.nan),
        )

    def ranks(self, node, values):
        return self.evidence(node)[2]

    def is_missing(self, node, feature):
        return self.fold_codes[node.rows] == 0 if feature == 1 else super().is_missing(node, feature)

    def gain(self, node, feature, is_right):
        gain = super().gain(node, feature, is_right)
        sure, reliability, _ = self.evidence(node)
        return gain if feature != 1 else min(gain * reliability, sure) if sure else -np.inf


def fit_and_audit(learner, X, data, task):
    trainer, out = learner.prepare(data), np.empty(task.weighted_targets.shape, order="F")
    member = trainer.fit_member(task, out)
    HighCardinalityAudit(learner, X, task, trainer.dataset.fold_codes[0]).check(member, data.weights)
    assert_array_equal(out, output_of(member, X))
    assert np.isin(member.splits["column"], list(member.encoding.frequent_codes)).any()


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("n_levels", [32, 65, 400])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("dense", {}),
        ("drawn, sparse", {"min_samples_leaf": 40}),
        ("gradient, dense", {"l2_regularization": 5.0, "max_leaf_nodes": 9}),
        ("gradient, drawn, sparse", {"l1_regularization": 2.0, "min_split_gain": 5.0}),
    ],
)
def test_every_split_has_the_best_discounted_gain(search, n_levels, kind, settings):
    random = np.random.default_rng(n_levels)
    X, y = table(random, n_levels)
    data = read(stored(X, kind.split(", ")[-1]), y, random.uniform(0.5, 2, len(y)), [1])
    counts = random.poisson(1, len(y)) if "drawn" in kind else None
    task = Task.of(data, counts=counts)
    if "gradient" in kind:
        task = Task(data.targets - y.mean(), random.uniform(0.5, 1, len(y)), is_gradient=True, counts=counts)
    fit_and_audit(DecisionTreeRegressor(max_depth=4, **SEARCHES[search], **settings), X, data, task)


@pytest.mark.parametrize("n_classes", [3, 4, 12])
def test_many_classes_share_the_best_set(n_classes):
    random = np.random.default_rng(n_classes)
    X, y = table(random, 70)
    labels = y.argsort().argsort() * n_classes // len(y)
    data = read(X, labels, random.uniform(0.5, 2, len(y)), [1], is_classifier=True)
    fit_and_audit(DecisionTreeClassifier(max_depth=5), X, data, Task.of(data))


def test_any_number_of_threads_grows_the_same_sets():
    X, y = table(np.random.default_rng(0), 900, 30_000)
    data, trees = read(np.column_stack([X, X[::-1, 1]]), y, None, [1, 3]), []
    for n_threads in (1, 2, 5):
        with threads(n_threads):
            trainer = DecisionTreeRegressor(max_leaf_nodes=20, max_bins=255).prepare(data)
            trees.append(trainer.fit_member(Task.of(data)))
        assert_array_equal(trees[-1].splits, trees[0].splits)
        assert_array_equal(trees[-1].sets, trees[0].sets)
    assert len(trees[0].sets) > 50


def test_a_deep_tree_outgrows_its_first_room_for_sets(monkeypatch):
    X, y = table(np.random.default_rng(0), 100)
    model = DecisionTreeRegressor(categorical_features=[1], random_state=0)
    expected = model.fit(X, y).member_
    monkeypatch.setattr("ensemble_kit.trees.grower.MAX_HISTOGRAM_LEAVES", 2)
    assert_array_equal(model.fit(X, y).member_.sets, expected.sets)
    assert len(expected.sets) > 50


@pytest.mark.parametrize("criterion", ["error", "gini"])
@pytest.mark.parametrize("n_levels", [32, 300])
def test_a_stump_finds_the_set_that_its_weights_show(criterion, n_levels):
    """Without the weights, every level is evenly split between the classes."""
    random = np.random.default_rng(n_levels)
    levels, labels = random.integers(n_levels, size=60 * n_levels), random.integers(2, size=60 * n_levels)
    favoured = random.integers(2, size=n_levels)
    X = np.column_stack([levels, random.normal(size=len(levels))])
    data = read(X, labels, None, [0], is_classifier=True)
    weights, out = np.where(labels == favoured[levels], 1.9, 0.1), np.empty((len(X), 2))
    stump = DecisionStump(criterion=criterion).prepare(data).fit_member(Task(data.targets, weights), out)
    assert_array_equal(out, stump.output(data))
    assert_array_equal(out.argmax(axis=1), favoured[levels])
    assert_allclose(out.max(axis=1), 0.95, atol=0.01)
