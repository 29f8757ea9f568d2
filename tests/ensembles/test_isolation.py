"""The isolation forest against scikit-learn's, and on the tables that only ours takes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble

from ensemble_kit import IsolationForest


def cloud(n_rows=400, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, 3))


@pytest.mark.parametrize(
    ("n_rows", "settings"),
    [
        (1, {}),
        (2, {}),
        (30, {}),
        (1000, {}),
        (1000, {"max_samples": 0.05, "max_features": 2, "bootstrap": True}),
    ],
)
def test_the_scores_are_scikit_learns_but_for_chance(n_rows, settings):
    X, new = cloud(n_rows), 2 * cloud(100, seed=1)
    ours, theirs = (
        cls(n_estimators=400, random_state=0, **settings).fit(X)
        for cls in (IsolationForest, ensemble.IsolationForest)
    )
    differences = ours.score_samples(new) - theirs.score_samples(new)
    assert np.abs(differences).max() < 0.04 and abs(differences.mean()) < 0.01
    assert (ours.max_samples_, ours.offset_) == (theirs.max_samples_, theirs.offset_)
    assert theirs.get_params().keys() <= ours.get_params().keys()


def test_a_member_predicts_the_depth_of_the_leaf_that_its_rows_reach():
    X = cloud(8)
    model = IsolationForest(n_estimators=20, random_state=0).fit(X)
    for member in model.estimators_:
        depths = [0]
        for node in member.member_.splits["node"]:
            depths += [depths[node] + 1] * 2
        leaves = member.apply(X)
        sizes = np.bincount(leaves)[leaves]
        assert_array_equal(member.predict(X)[sizes < 3], (np.take(depths, leaves) + sizes - 1)[sizes < 3])
        assert max(depths) == 3


def test_contamination_is_the_share_of_the_weight_that_is_called_outliers():
    X, model = cloud(1000), IsolationForest(contamination=0.1, random_state=0)
    assert np.count_nonzero(model.fit_predict(X) == -1) == 100
    assert_array_equal(model.decision_function(X) < 0, model.predict(X) == -1)
    weights = np.exp(X[:, 0])
    is_outlier = model.fit(X, sample_weight=weights).predict(X) == -1
    assert np.average(is_outlier, weights=weights) == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("n_rows", [100, 2000])
def test_light_rows_are_unusual(n_rows):
    X = np.arange(n_rows)[:, None] % 2
    for light in (0, 1):
        model = IsolationForest(random_state=0).fit(X, sample_weight=np.where(X[:, 0] == light, 1, 50))
        assert model.score_samples([[0], [1]]).argmin() == light


@pytest.mark.parametrize("n_levels", [2, 30, 31, 60])
def test_a_rare_or_unseen_category_is_unusual(n_levels):
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {"x": random.normal(size=6000), "kind": random.integers(n_levels, size=6000).astype(str)}
    )
    X.loc[:1, "kind"] = "rare"
    new = pd.DataFrame({"x": 0.0, "kind": ["rare", "unseen", *map(str, range(n_levels))]})
    scores = IsolationForest(random_state=0).fit(X).score_samples(new)
    assert scores[:2].max() < np.median(scores[2:]) - 0.01


def test_an_id_column_is_never_cut():
    X = pd.DataFrame({"x": cloud()[:, 0], "id": [f"row {number}" for number in range(400)]})
    assert not IsolationForest(n_estimators=10).fit(X).shap_values(X)[:, 1].any()


@pytest.mark.parametrize("odd", [np.inf, -np.inf, 1e308, 50.0])
def test_an_extreme_value_is_the_most_unusual_among_missing_ones(odd):
    X = cloud(200)
    X[::5, 1], X[7, 1] = np.nan, odd
    assert IsolationForest(random_state=0).fit(X).score_samples(X).argmin() == 7


@pytest.mark.parametrize(("usual", "odd"), [(1.0, np.nan), (np.nan, 1.0), (1.0, 1 + 2e-16), (np.inf, np.nan)])
def test_any_difference_in_an_otherwise_constant_column_is_found(usual, odd):
    X = np.append(np.full(99, usual), odd)[:, None]
    assert_array_equal(IsolationForest(contamination=0.01).fit_predict(X), [1] * 99 + [-1])


def test_a_wide_sparse_table_stays_sparse():
    X = sparse.random_array((300, 200_000), density=1e-4, rng=0, format="lil")
    X[7, :40_000] = 1.0
    assert IsolationForest(n_estimators=5, max_samples=1.0).fit(X).score_samples(X).argmin() == 7


def test_each_tree_has_its_own_rows_and_features():
    X = cloud()
    model = IsolationForest(n_estimators=5, max_samples=10**9, max_features=1).fit(X[:50])
    assert [len(set(rows)) for rows in model.estimators_samples_] == [50] * 5
    for member, features in zip(model.estimators_, model.estimators_features_, strict=True):
        assert set(member.member_.splits["column"]) == set(features)
    with pytest.raises(ValueError, match="trees of 400 rows to trees of 50"):
        model.set_params(warm_start=True, n_estimators=6).fit(X)


def test_shap_values_add_up_to_the_mean_path_length_and_name_the_odd_feature():
    X, new = cloud(), np.array([[0, 5, 0.0]])
    model = IsolationForest(random_state=0).fit(X)
    values = model.shap_values(new)
    assert_allclose(
        model.expected_value_ + values.sum(), np.mean([m.predict(new) for m in model.estimators_])
    )
    assert values.argmin() == 1
