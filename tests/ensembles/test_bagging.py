"""Draws, votes, out-of-bag scores, quantiles and several targets."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, linear_model, metrics
from sklearn.neighbors import KNeighborsRegressor

import ensemble_kit
from ensemble_kit import (
    AdaBoostClassifier,
    BaggingClassifier,
    BaggingRegressor,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreesRegressor,
    GradientBoostingRegressor,
    LinearRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests.real_data import load_table
from tests.samples import classification, regression


def counts_of(**settings):
    model = BaggingClassifier(
        DecisionTreeClassifier(max_depth=1), n_estimators=40, random_state=0, **settings
    )
    model.fit(regression()[0], np.arange(400) < 50)
    counts = np.array([np.bincount(rows, minlength=400) for rows in model.estimators_samples_])
    assert_allclose([member.describe().weight for member in model.estimators_], counts.sum(axis=1))
    assert len(np.unique(counts, axis=0)) == 40
    return counts


def test_a_bootstrap_draws_as_many_rows_as_there_are_and_misses_a_third():
    counts = counts_of()
    assert set(counts.sum(axis=1)) == {400}
    assert (counts == 0).mean() == pytest.approx(np.exp(-1), abs=0.015)
    assert_array_equal(counts_of(bootstrap="unique"), counts > 0)


@pytest.mark.parametrize(("max_samples", "size"), [(0.5, 200), (3, 3), (390, 390)])
def test_a_draw_without_replacement_has_the_exact_size_and_favours_no_rows(max_samples, size):
    counts = counts_of(bootstrap=False, max_samples=max_samples)
    assert (counts.max(), set(counts.sum(axis=1))) == (1, {size})
    assert counts[:, :200].mean() == pytest.approx(size / 400, abs=0.02)


def test_a_partition_gives_each_row_to_one_member():
    counts = counts_of(bootstrap="partition")
    assert (set(counts.sum(axis=0)), set(counts.sum(axis=1))) == ({1}, {10})


def test_a_balanced_draw_takes_as_many_of_each_class_as_the_rarest_has():
    counts = counts_of(bootstrap="balanced")
    assert set(counts[:, :50].sum(axis=1)) == set(counts[:, 50:].sum(axis=1)) == {50}


def test_a_sampler_of_the_users_chooses_the_rows():
    class EvenRows:
        def draw(self, data, size, random):
            return np.bincount(2 * random.integers(len(data) // 2, size=size), minlength=len(data))

    counts = counts_of(bootstrap=EvenRows(), max_samples=70)
    assert (counts[:, 1::2].max(), set(counts.sum(axis=1))) == (0, {70})


@pytest.mark.parametrize(
    "learner", [LinearRegressor(), linear_model.LinearRegression(), KNeighborsRegressor()]
)
def test_each_member_is_its_learner_fitted_on_its_own_rows_and_features(learner):
    (X, y), (X_new, _) = regression(), regression(50, seed=1)
    model = BaggingRegressor(learner, n_estimators=6, max_features=0.5, random_state=0).fit(X, y)
    draws = zip(model.estimators_samples_, model.estimators_features_, strict=True)
    expected = [learner.fit(X[rows][:, some], y[rows]).predict(X_new[:, some]) for rows, some in draws]
    assert {len(features) for features in model.estimators_features_} == {2}
    assert_allclose([member.predict(X_new) for member in model.estimators_], expected, atol=1e-9)
    assert_allclose(model.predict(X_new), np.mean(expected, axis=0), atol=1e-9)


@pytest.mark.parametrize("voting", ["soft", "hard"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_votes_and_out_of_bag_votes_are_means_over_the_members(voting, n_classes):
    X, y = classification(n_classes=n_classes)
    model = RandomForestClassifier(
        n_estimators=25, max_depth=3, voting=voting, oob_score=True, random_state=0
    )
    outputs = np.array([member.predict_proba(X) for member in model.fit(X, y).estimators_])
    outputs = outputs if voting == "soft" else np.eye(n_classes)[outputs.argmax(axis=2)]
    assert_allclose(model.predict_proba(X), outputs.mean(axis=0))

    is_out = np.array([~np.isin(np.arange(400), rows) for rows in model.estimators_samples_])[..., None]
    expected = outputs.mean(axis=0, where=is_out)
    assert_allclose(model.oob_decision_function_, expected)
    assert model.oob_score_ == np.mean(model.classes_[expected.argmax(axis=1)] == y)


@pytest.mark.parametrize("bootstrap", [True, "unique", "partition"])
def test_the_out_of_bag_score_estimates_the_held_out_one(bootstrap):
    model = BaggingRegressor(n_estimators=40, bootstrap=bootstrap, oob_score=metrics.mean_absolute_error)
    (X_new, y_new), _ = regression(2000, seed=1), model.set_params(random_state=0).fit(*regression(1000))
    assert model.oob_score_ == pytest.approx(np.abs(model.predict(X_new) - y_new).mean(), rel=0.08)


@pytest.mark.parametrize(
    "name", ["RandomForestClassifier", "RandomForestRegressor", "ExtraTreesClassifier", "ExtraTreesRegressor"]
)
def test_forests_are_as_accurate_as_those_of_scikit_learn(name):
    problem = classification if name.endswith("Classifier") else regression
    ours, theirs = (
        getattr(library, name)(n_estimators=50, random_state=0)
        .fit(*problem(1000))
        .score(*problem(4000, seed=1))
        for library in (ensemble_kit, ensemble)
    )
    assert ours == pytest.approx(theirs, abs=0.008)


@pytest.mark.parametrize("make", [BaggingRegressor, RandomForestRegressor, ExtraTreesRegressor])
def test_several_targets_are_learned_at_once(make):
    (X, y), (X_new, y_new) = regression(), regression(seed=1)
    model = make(n_estimators=20, bootstrap=True, oob_score=True, random_state=0)
    predicted = model.fit(X, np.column_stack([y, -y, X[:, 3]])).predict(X_new)
    assert_allclose(predicted[:, 0], -predicted[:, 1])
    assert metrics.r2_score(np.column_stack([y_new, -y_new, X_new[:, 3]]), predicted) > 0.75
    assert model.oob_prediction_.shape == (400, 3)


def test_bagging_learns_several_targets_with_any_learner():
    X, y = regression()
    model = BaggingRegressor(KNeighborsRegressor(), n_estimators=4, random_state=0)
    assert_allclose(model.fit(X, np.column_stack([X[:, 0], y])).predict(X)[:, 1], model.fit(X, y).predict(X))


@pytest.mark.parametrize("make", [RandomForestRegressor, ExtraTreesRegressor])
def test_quantiles_are_those_of_the_target_and_respect_weights(make):
    random = np.random.default_rng(0)
    X = random.integers(2, size=(6000, 1))
    y = np.where(X[:, 0], 10 + 4 * random.random(6000), random.random(6000))
    model = make(n_estimators=600, random_state=0).fit(X, y, np.where(y > 12, 3, 1))
    assert_allclose(model.predict_quantiles([[0]], [0.1, 0.5, 0.9]), [[0.1, 0.5, 0.9]], atol=0.06)
    assert_allclose(model.predict_quantiles([[1]], 0.625), [13], atol=0.2)


def test_quantiles_of_several_targets_have_an_axis_for_each():
    X, y = regression()
    model = RandomForestRegressor(n_estimators=20, min_samples_leaf=5).fit(X, np.column_stack([y, y + 100]))
    quantiles = model.predict_quantiles(X[:7], [0.1, 0.5, 0.9])
    assert quantiles.shape == (7, 2, 3)
    assert_allclose(quantiles[:, 0] + 100, quantiles[:, 1], atol=1e-5)


def test_quantiles_keep_no_copy_of_the_targets():
    model = RandomForestRegressor(n_estimators=10, max_depth=4)
    few, many = (len(pickle.dumps(model.fit(*regression(n_rows)))) for n_rows in (1000, 10_000))
    assert many < 1.2 * few


def test_a_ninety_percent_interval_covers_about_that_share_of_house_prices():
    X, y = load_table("california_housing")
    model = RandomForestRegressor(max_features=1.0, min_samples_leaf=1, random_state=0).fit(
        X[:15_000], y[:15_000]
    )
    low, high = model.predict_quantiles(X[15_000:], [0.05, 0.95]).T
    assert 0.87 <= y[15_000:].between(low, high).mean() <= 0.95


@pytest.mark.parametrize("n_estimators", [40, "auto"])
def test_bagged_boosting_just_works(n_estimators):
    X, y = regression()
    inner = GradientBoostingRegressor(n_estimators=n_estimators, learning_rate=0.2)
    model = BaggingRegressor(inner, n_estimators=4, random_state=0).fit(X, y)
    assert_allclose(model.predict(X), np.mean([member.predict(X) for member in model.estimators_], axis=0))
    assert model.score(*regression(seed=1)) > 0.88


def test_boosted_bagging_just_works():
    forest = RandomForestClassifier(n_estimators=5, max_depth=2)
    model = AdaBoostClassifier(forest, n_estimators=10, random_state=0).fit(*classification())
    assert model.score(*classification(seed=1)) > 0.87
    bag = BaggingRegressor(DecisionTreeRegressor(max_depth=3), n_estimators=3)
    model = GradientBoostingRegressor(bag, n_estimators=15, learning_rate=0.3, random_state=0).fit(
        *regression()
    )
    assert model.score(*regression(seed=1)) > 0.88
