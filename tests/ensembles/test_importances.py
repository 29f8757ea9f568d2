import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.linear_model import LinearRegression

import ensemble_kit as ek
from tests.mixed_table import as_labels, mixed_table
from tests.samples import regression


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ek.DecisionTreeRegressor(max_depth=3), tree.DecisionTreeRegressor(max_depth=3)),
        (ek.DecisionTreeClassifier(max_depth=2), tree.DecisionTreeClassifier(max_depth=2)),
        (
            ek.GradientBoostingRegressor(n_estimators=5, max_depth=2, min_samples_leaf=9, max_bins=None),
            ensemble.GradientBoostingRegressor(n_estimators=5, max_depth=2, min_samples_leaf=9),
        ),
    ],
)
def test_gain_importances_are_those_of_scikit_learn(ours, theirs):
    X, y = regression()
    X = (4 * X).round()  # With few values, our binned search tries every cut, and the trees are the same.
    y = as_labels(y) if hasattr(ours, "predict_proba") else y
    np.testing.assert_allclose(
        ours.fit(X, y).feature_importances_, theirs.fit(X, y).feature_importances_, atol=1e-6
    )


def test_the_gains_of_all_columns_made_from_a_feature_go_to_it():
    X, _ = mixed_table(2000)
    model = ek.DecisionTreeRegressor(max_depth=4).fit(X, np.sin(X["town"].astype(float).fillna(0)))
    assert model.feature_importances_.shape == (5,)
    assert model.feature_importances_[3] > 0.95


def test_shuffling_costs_a_linear_member_twice_the_variance_of_its_term():
    X = np.random.default_rng(0).normal(size=(4000, 3))
    y = X @ [3.0, 1.0, 0.0]
    model = ek.BaggingRegressor(LinearRegression(), n_estimators=8, random_state=0).fit(X, y)
    found = model.oob_permutation_importance(X, y, n_repeats=2)
    assert found.importances.shape == (3, 8)
    np.testing.assert_allclose(found.importances_mean, [18, 2, 0], rtol=0.06, atol=1e-12)


def test_noise_that_trees_have_memorised_gains_but_does_not_matter_out_of_bag():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"side": random.choice(["a", "b"], 1000), "noise": random.normal(size=1000)})
    y = (X["side"] == "a") ^ (random.random(1000) < 0.2)
    model = ek.RandomForestClassifier(n_estimators=20, random_state=0).fit(X, y)
    side, noise = model.oob_permutation_importance(X, y).importances_mean
    assert model.feature_importances_[1] > 0.5
    assert side > 0.12
    assert abs(noise) < 0.03


class Plain(ek.DecisionTreeRegressor):
    """Its own `predict` makes it a plugged-in learner, which is handed the user's kind of table."""

    def predict(self, X):
        return super().predict(X)


@pytest.mark.parametrize("learner", [ek.DecisionTreeRegressor(max_depth=3), Plain(max_depth=3)])
def test_the_result_is_the_same_for_any_kind_of_table_and_any_threads(learner):
    X, y = regression()
    X, weights = np.maximum(X, 0), np.arange(len(y)) % 3
    model = ek.BaggingRegressor(learner, n_estimators=4, max_features=3, random_state=0, n_jobs=1)
    expected = model.fit(X, y, weights).oob_permutation_importance(X, y, weights).importances
    assert expected.max() > 0.1
    for table in (pd.DataFrame(X), pl.DataFrame(X), sparse.csr_array(X), sparse.csc_matrix(X)):
        found = model.set_params(n_jobs=2).oob_permutation_importance(table, y, weights)
        np.testing.assert_array_equal(found.importances, expected)


def test_other_rows_and_members_that_drew_every_row_are_refused():
    X, y = regression(50)
    with pytest.raises(ValueError, match="same order"):
        ek.RandomForestRegressor(n_estimators=2).fit(X, y).oob_permutation_importance(X[::-1], y[::-1])
    with pytest.raises(ValueError, match="bootstrap=True"):
        ek.ExtraTreesRegressor(n_estimators=2).fit(X, y).oob_permutation_importance(X, y)


def test_a_member_prints_with_column_names_and_category_values():
    X = pd.DataFrame({"port": ["Cork", "Oslo", "Oslo", "Riga"] * 10, "age": [30, 10, 50, 30] * 10})
    model = ek.BaggingClassifier(n_estimators=1, bootstrap=False, random_state=0)
    model.fit(X, ["no", "no", "yes", "no"] * 10)
    assert model.estimators_[0].rules() == "if age <= 40 or missing: no (100%)\nif age > 40: yes (100%)"
    model.fit(X, ["no", "yes", "yes", "no"] * 10)
    lines = model.estimators_[0].rules().replace(" or missing", "").splitlines()
    assert sorted(lines) == ["if port in {Cork, Riga}: no (100%)", "if port in {Oslo}: yes (100%)"]
