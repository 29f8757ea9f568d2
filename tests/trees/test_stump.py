"""The stump search against one that tries every cut."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ensemble_kit import DecisionStump
from ensemble_kit.jit.parallel import threads
from ensemble_kit.learners import stump_trainer
from ensemble_kit.protocols import Task
from tests.trees.twins import SETS, goes_right, output_of, random_table, read, stored


def cuts_of(values, n_steps=None, is_set=False):
    """Which rows go right, for each cut in ascending order."""
    is_missing = np.isnan(values)
    thresholds = np.unique(values[~is_missing])
    if is_set:
        sets = itertools.chain(*(itertools.combinations(thresholds, size) for size in range(8)))
        return [np.isin(values, subset) for subset in sets]
    if n_steps:
        low, high = thresholds[np.isfinite(thresholds)][[0, -1]]
        thresholds = [low + j * ((high - low) / n_steps) for j in range(-1, n_steps + 1)]
    cuts = [
        np.where(is_missing, side, values > threshold) for threshold in thresholds for side in (False, True)
    ]
    return [*cuts, is_missing]


def score(class_weights, is_right, criterion):
    sides = [class_weights[side].sum(axis=0) for side in (is_right, ~is_right)]
    return sum(s.max() if criterion == "error" else s @ s / (s.sum() or 1) for s in sides)


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("n_steps", [None, 7])
@pytest.mark.parametrize("criterion", ["error", "gini"])
@pytest.mark.parametrize("n_classes", [2, 3, 5])
def test_a_stump_takes_the_best_cut_of_each_kind_of_column(storage, n_steps, criterion, n_classes):
    random = np.random.default_rng([n_classes, n_steps or 0])
    X, y = random_table(random, 200)
    data = read(stored(X, storage), y.argsort().argsort() * n_classes // 200, None, SETS, is_classifier=True)
    trainer = DecisionStump(n_steps=n_steps, criterion=criterion).prepare(data)
    # By Gini, the search tries only one set of categories for each pair of classes.
    usable = [feature for feature in range(8) if criterion == "error" or feature not in SETS]
    for features in [*([feature] for feature in usable), usable] * 2:
        counts, weights = random.poisson(1.5, 200), random.lognormal(sigma=1.5, size=200)
        out, by_class = np.empty((200, n_classes)), data.targets * (weights * counts)[:, None]
        stump = trainer.fit_member(Task.of(data, weights, counts=counts, features=np.array(features)), out)

        is_right = goes_right(stump, stump.splits[0], X)
        cuts = [cut for f in features for cut in cuts_of(X[:, f], n_steps, f in SETS)]
        best = max(score(by_class, cut, criterion) for cut in cuts)
        assert score(by_class, is_right, criterion) == pytest.approx(best, rel=1e-10), features
        assert stump.splits["column"][0] in features
        assert_array_equal(out, output_of(stump, X))
        for side in (is_right, ~is_right):
            if by_class[side].any():
                assert_allclose(out[side][0], by_class[side].sum(axis=0) / by_class[side].sum(), atol=1e-12)


@pytest.mark.parametrize("n_steps", [None, 4])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_ties_go_to_no_cut_then_the_first_feature_then_the_lowest_threshold(n_steps, n_classes):
    random = np.random.default_rng(0)
    for _ in range(60):
        X, y = random.integers(-2, 3, size=(10, 3)).astype(float), random.permutation(10) % n_classes
        cuts = [(0, np.ones(10, dtype=bool))] + [
            (f, cut) for f in range(3) for cut in cuts_of(X[:, f], n_steps)
        ]
        feature, is_right = max(cuts, key=lambda cut: score(np.eye(n_classes)[y], cut[1], "error"))
        stump = DecisionStump(n_steps=n_steps).fit(X, y)
        assert stump.feature_ == feature
        assert_array_equal(X[:, feature] > stump.threshold_, is_right)


def test_any_number_of_threads_finds_the_same_stump():
    random = np.random.default_rng(1)
    X = random.normal(size=(90_000, 12))
    data, stumps = read(X, X[:, 10] + random.normal(size=90_000) > 0, is_classifier=True), []
    for n_threads in (1, 2, 5):
        with threads(n_threads):
            stumps.append(DecisionStump().prepare(data).fit_member(Task.of(data)))
        assert_array_equal(stumps[-1].splits, stumps[0].splits)
    assert stumps[0].splits["column"] == [10]


def best_merit_of_sorted(values, by_class, criterion):
    """Over all thresholds, and both sides for the missing values."""
    is_missing, order = np.isnan(values), values.argsort()[: np.count_nonzero(~np.isnan(values))]
    lefts = by_class[order].cumsum(axis=0)[np.append(values[order][1:] != values[order][:-1], True)]
    lefts = np.vstack([lefts, lefts + by_class[is_missing].sum(axis=0)])
    sides = np.array([lefts, by_class.sum(axis=0) - lefts])
    if criterion == "error":
        return sides.max(axis=2).sum(axis=0).max()
    return ((sides**2).sum(axis=2) / np.maximum(sides.sum(axis=2), 1e-6)).sum(axis=0).max()


@pytest.mark.parametrize("max_sums", [1 << 24, 1])
@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("criterion", ["error", "gini"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_stump_finds_the_best_cut_inside_a_bin(max_sums, storage, criterion, n_classes, monkeypatch):
    monkeypatch.setattr(stump_trainer, "_MAX_SUMS", max_sums)  # As with very many classes and columns.
    random, n_rows = np.random.default_rng(n_classes), 9000
    X = random.normal(size=(n_rows, 5))
    X[:, 1] = X[:, 1].round(2)
    X[:, 2] = np.where(random.random(n_rows) < 0.1, np.nan, X[:, 2])
    X[:, 3] *= random.random(n_rows) < 0.1
    X[:, 4] = (X[:, 4] - 2.6) * (random.random(n_rows) < 0.1)  # Its zeros share a bin with other values.
    y = (np.nan_to_num(X) @ [0.1, 0.1, 0.1, 1, 1] + random.normal(size=n_rows)).argsort().argsort()
    data = read(stored(X, storage), y * n_classes // n_rows, is_classifier=True)
    trainer = DecisionStump(criterion=criterion).prepare(data)
    for features in [[0], [1], [2], [3], [4], [0, 1, 2, 3, 4]] * 4:
        weights, out = random.lognormal(sigma=2, size=n_rows), np.empty((n_rows, n_classes))
        weights[(X[:, 4] > 0) & (random.random() < 0.5)] *= 300
        stump = trainer.fit_member(Task.of(data, weights, features=np.array(features)), out)

        by_class = data.targets * weights[:, None]
        best = max(best_merit_of_sorted(X[:, feature], by_class, criterion) for feature in features)
        assert score(by_class, goes_right(stump, stump.splits[0], X), criterion) == pytest.approx(
            best, rel=1e-10
        )
        assert_array_equal(out, output_of(stump, X))


def test_a_fine_grid_is_kept_to_inside_a_bin():
    random = np.random.default_rng(2)
    X = random.normal(size=(3000, 1))
    y = X[:, 0] + random.normal(size=3000) > 0
    stump, by_class = DecisionStump(n_steps=2000).fit(X, y), np.eye(2)[y * 1]
    best = max(cuts_of(X[:, 0], 2000), key=lambda cut: score(by_class, cut, "error"))
    assert_array_equal(X[:, 0] > stump.threshold_, best)
    assert stump.threshold_ in X.min() + np.arange(2001) * (np.ptp(X) / 2000)


@pytest.mark.parametrize("scale", [1e-305, 1e30])
def test_the_scale_of_a_tasks_weights_does_not_matter(scale):
    random = np.random.default_rng(3)
    X, weights = random.normal(size=(400, 3)), random.uniform(0.5, 2, 400)
    data = read(X, X[:, 1] + random.normal(size=400) > 0, is_classifier=True)
    plain, scaled = (
        DecisionStump().prepare(data).fit_member(Task.of(data, w)) for w in (weights, weights * scale)
    )
    assert_allclose(output_of(scaled, X), output_of(plain, X))
