"""The learners on their own."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ensemble_kit import (
    DecisionStump,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    Encoded,
    GradientBoostingRegressor,
    LinearRegressor,
)
from tests.samples import classification, regression


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_targets", [1, 2])
def test_the_linear_learner_is_weighted_least_squares(store, n_targets):
    X, y = regression()
    X, y = X * [1, 1e3, 1e-3, 1] + [0, 500, 0, 7], np.column_stack([y, y**2])[:, :n_targets].squeeze()
    weights = np.random.default_rng(0).uniform(0.1, 3, 400)
    ours, theirs = LinearRegressor().fit(store(X), y, weights), LinearRegression(tol=1e-12).fit(X, y, weights)
    assert_allclose(ours.coef_, theirs.coef_, rtol=1e-6)
    assert_allclose(ours.intercept_, theirs.intercept_, rtol=1e-6)
    assert_allclose(ours.predict(store(X)), theirs.predict(X), atol=1e-8)


def test_the_linear_penalty_is_ridge_on_standardised_columns():
    X, y = regression()
    ridge = make_pipeline(StandardScaler(), Ridge(50)).fit(X, y)
    assert_allclose(LinearRegressor(l2_regularization=50).fit(X, y).predict(X), ridge.predict(X))


@pytest.mark.parametrize("learner", [LinearRegressor(), Encoded(LinearRegression())], ids=repr)
def test_missing_values_and_categories_get_terms_of_their_own(learner):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"size": random.normal(size=200), "colour": random.choice(["red", "green", None], 200)})
    X.loc[::7, "size"] = np.nan
    y = (3 * X["size"]).fillna(20) + X["colour"].map({"red": 1, "green": -4}).fillna(9)
    assert_allclose(learner.fit(X, y).predict(X), y, atol=1e-8)


def test_linear_boosting_factorises_once(monkeypatch):
    calls, eigh = [], np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda matrix: calls.append(matrix) or eigh(matrix))
    X, y = regression()
    GradientBoostingRegressor(LinearRegressor(), loss="poisson", n_estimators=10).fit(X, np.exp(y))
    assert len(calls) == 1


def test_an_encoded_classifier_sees_standardised_numbers():
    X, y = classification(n_classes=3)
    ours, theirs = Encoded(LogisticRegression()), make_pipeline(StandardScaler(), LogisticRegression())
    assert_allclose(ours.fit(X, y).predict_proba(X), theirs.fit(X, y).predict_proba(X), atol=1e-8)


@pytest.mark.parametrize("n_rows", [20, 400])
def test_an_id_column_cannot_win_the_stump(n_rows):
    X, y = classification(n_rows)
    frame = pd.DataFrame({"id": [f"row {i}" for i in range(n_rows)], "signal": X[:, 0]})
    assert DecisionStump().fit(frame, y).feature_ == 1


def test_a_tree_reads_as_rules_in_the_users_words():
    X = pd.DataFrame({"age": [20, 30, 60, 70, 20, 30, 60], "town": ["a"] * 4 + ["b"] * 3})
    model = DecisionTreeRegressor().fit(X, [1, 1, 2, 2, 9, 9, 9])
    assert model.rules().splitlines() == [
        "if town in {a} or missing:",
        "    if age <= 45 or missing: 1",
        "    if age > 45: 2",
        "if town in {b}: 9",
    ]
    assert (model.get_depth(), model.get_n_leaves(), len(set(model.apply(X)))) == (2, 3, 3)


def test_a_plain_tree_takes_a_split_that_gains_nothing():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert_array_equal(DecisionTreeClassifier().fit(X, y).predict(X), y)


def test_constraints_go_by_name_or_by_position():
    X, y = regression()
    frame = pd.DataFrame(X, columns=list("abcd"))
    named = DecisionTreeRegressor(monotonic_cst={"b": -1}, interaction_cst=[["a", "b"]], random_state=0)
    placed = DecisionTreeRegressor(monotonic_cst=[0, -1, 0, 0], interaction_cst=[[0, 1]], random_state=0)
    assert_array_equal(named.fit(frame, y).predict(frame), placed.fit(X, y).predict(X))
    assert (named.predict(frame.assign(b=X[:, 1] + 0.3)) <= named.predict(frame)).all()
    assert (named.predict(frame.assign(c=0, d=0)) == named.predict(frame)).all()
