"""Bagging and forests draw rows by weight."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.metrics import recall_score

import ensemble_kit as ek

ROWS = np.arange(120.0)[:, None]
WEIGHTS = np.tile([1.0, 2.0, 5.0], 40)


def rare_event(n_rows, seed):
    random = np.random.default_rng(seed)
    X = random.uniform(-2, 2, (n_rows, 4))
    return X, (X[:, 0] + X[:, 1] + random.logistic(size=n_rows) > 3.8).astype(int)


def recall(model):
    X, y = rare_event(5000, 1)
    return recall_score(
        y, model.set_params(n_estimators=30, random_state=0).fit(*rare_event(2000, 0)).predict(X)
    )


def bagged_means(n_estimators=300, **settings):
    leaf = ek.DecisionTreeRegressor(min_samples_split=10_000)
    return ek.BaggingRegressor(leaf, n_estimators=n_estimators, random_state=0, **settings)


@pytest.mark.parametrize(
    ("kind", "bootstrap"),
    [
        (ek.BaggingClassifier, {}),
        (ek.ExtraTreesClassifier, {}),
        (ek.RandomForestClassifier, {"bootstrap": "unique"}),
        (ek.RandomForestClassifier, {"bootstrap": "balanced"}),
        (ek.RandomForestClassifier, {"bootstrap": False, "max_samples": 0.2}),
    ],
)
def test_weighting_a_class_up_raises_its_recall(kind, bootstrap):
    assert recall(kind(class_weight={1: 30}, **bootstrap)) > recall(kind(**bootstrap)) + 0.05


def test_recall_is_near_that_of_scikit_learn():
    ours, theirs = (recall(m.RandomForestClassifier(class_weight="balanced")) for m in (ek, ensemble))
    assert ours == pytest.approx(theirs, abs=0.08)


@pytest.mark.parametrize(("bootstrap", "size"), [(True, 120), (True, 500), (False, 30)])
def test_rows_come_up_in_proportion_to_their_weights(bootstrap, size):
    draws = (
        bagged_means(bootstrap=bootstrap, max_samples=size).fit(ROWS, WEIGHTS, WEIGHTS).estimators_samples_
    )
    assert {len(rows if bootstrap else set(rows)) for rows in draws} == {size}
    assert_allclose(np.bincount(np.concatenate(draws) % 3) / (300 * size), [1 / 8, 2 / 8, 5 / 8], atol=0.015)


@pytest.mark.parametrize("bootstrap", [True, False, "unique", "partition"])
@pytest.mark.parametrize("share", [0.3, 0.8, 1.0])
def test_a_weight_counts_once(bootstrap, share):
    model = bagged_means(3 if bootstrap == "partition" else 100, bootstrap=bootstrap, max_samples=share)
    y = np.tile(WEIGHTS, 10)
    assert model.fit(np.tile(ROWS, (10, 1)), y, y).predict([[0]]) == pytest.approx(30 / 8, abs=0.15)


@pytest.mark.parametrize("draw", [{}, {"bootstrap": False, "max_samples": 0.5}])
def test_the_heaviest_rows_have_out_of_bag_scores(draw):
    X, y = rare_event(1000, 0)
    model = ek.RandomForestClassifier(class_weight={1: 500}, oob_score=True, random_state=0, **draw).fit(X, y)
    assert not np.isnan(model.oob_decision_function_).any()


def test_out_of_bag_importances_give_heavy_rows_their_weight():
    X = np.random.default_rng(0).integers(2, size=(2000, 3))
    y, weights = np.where(X[:, 2], X[:, 0], X[:, 1]), np.where(X[:, 2], 9, 1)
    model = ek.BaggingRegressor(n_estimators=30, random_state=0).fit(X, y, weights)
    assert_allclose(
        model.oob_permutation_importance(X, y, weights).importances_mean[:2], [0.45, 0.05], atol=0.03
    )


def test_warm_starts_and_files_keep_each_bag(tmp_path):
    whole = bagged_means(6).fit(ROWS, WEIGHTS, WEIGHTS).estimators_samples_
    model = bagged_means(3, warm_start=True).fit(ROWS, WEIGHTS, WEIGHTS)
    model.set_params(n_estimators=6).fit(ROWS, WEIGHTS, WEIGHTS)
    model.set_params(n_estimators=8).fit(ROWS, WEIGHTS, 1 / WEIGHTS)
    ek.save(model, tmp_path / "model")
    loaded = ek.load(tmp_path / "model")
    assert_array_equal(loaded.estimators_samples_[:6], whole)
    assert_array_equal(loaded.estimators_samples_, model.estimators_samples_)
    assert len({id(bag.weighted) for bag in loaded.bags_}) == 2
