"""The stump search against one that tries every cut."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ensemble_kit import DecisionStump
from ensemble_kit.parallel import threads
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


def merit(class_weights, is_right, criterion):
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
        best = max(merit(by_class, cut, criterion) for cut in cuts)
        assert merit(by_class, is_right, criterion) == pytest.approx(best, rel=1e-10), features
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
        feature, is_right = max(cuts, key=lambda cut: merit(np.eye(n_classes)[y], cut[1], "error"))
        stump = DecisionStump(n_steps=n_steps).fit(X, y)
        assert stump.feature_ == feature
        assert_array_equal(X[:, feature] > stump.threshold_, is_right)


def test_any_number_of_threads_finds_the_same_stump():
    random = np.random.default_rng(1)
    X = random.normal(size=(30_000, 12))
    data, stumps = read(X, X[:, 10] + random.normal(size=30_000) > 0, is_classifier=True), []
    for n_threads in (1, 2, 5):
        with threads(n_threads):
            stumps.append(DecisionStump().prepare(data).fit_member(Task.of(data)))
        assert_array_equal(stumps[-1].splits, stumps[0].splits)
    assert stumps[0].splits["column"] == [10]
