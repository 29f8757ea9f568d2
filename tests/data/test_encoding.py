"""The statistics that stand in for a feature with many categories."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import rankdata, spearmanr

from ensemble_kit import DecisionStump, DecisionTreeClassifier, DecisionTreeRegressor
from ensemble_kit.data.encoding import Encoder
from ensemble_kit.protocols import Task
from tests.trees.twins import output_of, read


def table(seed, n_rows=4000, n_levels=60):
    random = np.random.default_rng(seed)
    levels = np.concatenate(
        [np.arange(n_levels), (random.random(n_rows - n_levels) ** 2 * n_levels).astype(int)]
    )
    return levels, random.normal(size=n_levels)[levels] + random.normal(size=n_rows), random


@pytest.mark.parametrize("seed", range(3))
def test_statistics_rank_the_categories_by_count_and_by_shrunken_mean(seed):
    levels, y, random = table(seed)
    data = read(levels[:, None], y, random.uniform(0.5, 2, len(y)), [0])
    by_count, by_mean = (
        statistics[:-1].astype(int) for statistics in Encoder(data).fit()[0].statistics.values()
    )

    counts = np.bincount(levels)
    assert_array_equal(by_count[levels], ((rankdata(counts[levels]) - 0.5) * (64 / len(y))).astype(int))
    centred = (y - np.average(y, weights=data.weights)) * data.weights
    means = np.bincount(levels, centred) / (np.bincount(levels, data.weights) + 10)
    assert (np.diff(by_mean[means.argsort()]) >= 0).all()
    assert len(np.unique(by_mean)) > 10


def test_a_training_row_is_encoded_by_the_targets_of_other_rows_only():
    levels, y, _ = table(0)
    _, statistics = Encoder(read(levels[:, None], y, None, [0])).fit()
    assert spearmanr(statistics[1], y).statistic > 0.5

    noise, pairs = np.random.default_rng(1).normal(size=4000), np.arange(4000) // 2
    encoding, statistics = Encoder(read(pairs[:, None], noise, None, [0])).fit()
    assert abs(spearmanr(statistics[1], noise).statistic) < 0.06
    assert (
        spearmanr(encoding.statistics[1][pairs], noise).statistic > 0.6
    )  # What it would be without the folds.


def test_the_statistics_of_categories_that_do_not_differ_are_constant():
    levels, _, random = table(0, n_levels=400)
    labels = random.normal(size=len(levels)) > 0
    _, statistics = Encoder(read(levels[:, None], labels, None, [0], is_classifier=True)).fit()
    assert not statistics.any()


def test_the_statistics_of_a_column_of_ids_are_constant():
    noise = np.random.default_rng(1).normal(size=4000)
    encoder = Encoder(read(np.arange(4000)[:, None], noise, None, [0]))
    assert not np.ptp(encoder.fit()[1], axis=1).any()
    assert not encoder.fold_codes().any()


@pytest.mark.parametrize("wild", [1e5, -1e12, 1e100])
def test_one_wild_target_leaves_the_other_categories_their_means(wild):
    levels, y, _ = table(0)
    clean, found = (
        Encoder(read(levels[:, None], np.append(first, y[1:]), None, [0])).fit()[0].statistics[1]
        for first in (y[0], wild)
    )
    assert spearmanr(clean[1:], found[1:]).statistic > 0.98


def test_the_copies_of_a_row_share_a_fold_and_a_half_and_count_once():
    random = np.random.default_rng(3)
    levels = np.append(np.arange(300), random.integers(300, 400, 1200))
    X, y = np.column_stack([levels, random.normal(size=1500)]), random.normal(size=1500)
    once, often = (Encoder(read(X.repeat(n, axis=0), y.repeat(n), None, [0])) for n in (1, 5))
    assert_array_equal(often.frequent_codes[2], once.frequent_codes[2])
    assert_array_equal(often.fold_codes(), once.fold_codes().repeat(5, axis=1))
    assert_array_equal(often.fit()[1][1], once.fit()[1][1].repeat(5))


@pytest.mark.parametrize("learner", [DecisionTreeClassifier(max_depth=4), DecisionStump()], ids=repr)
def test_rows_left_out_of_a_draw_do_not_reach_the_member(learner):
    levels, y, random = table(1)
    counts, outputs = random.poisson(1, len(y)), []
    for labels in (y > 0, np.where(counts == 0, y < 0, y > 0)):
        data = read(levels[:, None], labels, None, [0], is_classifier=True)
        outputs.append(learner.prepare(data).fit_member(Task.of(data, counts=counts)).output(data))
    assert_array_equal(*outputs)
    assert np.ptp(outputs[0]) > 0.3


@pytest.mark.parametrize("max_bins", [None, 8, 255])
@pytest.mark.parametrize("n_targets", [1, 3, 12])
def test_a_tree_learns_many_categories_and_takes_an_unseen_one_as_missing(max_bins, n_targets):
    levels, _, random = table(2)
    truth = random.normal(size=(60, 1)) * random.normal(size=n_targets)
    model = DecisionTreeRegressor(max_depth=4, max_bins=max_bins, categorical_features=[0])
    model.fit(levels[:, None], (truth[levels] + random.normal(size=(len(levels), n_targets)) / 10).squeeze())
    X = np.array([[*range(60), np.nan]]).T
    predicted = model.predict(X).reshape(61, -1)
    assert_array_equal(predicted, output_of(model.member_, X))
    assert np.mean((predicted[:60] - truth) ** 2) < 0.1 * truth.var(axis=0).mean()
    assert_array_equal(model.predict([[999]]).ravel(), predicted[60])
