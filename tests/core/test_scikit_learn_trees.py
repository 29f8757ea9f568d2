"""scikit-learn's trees, as members, run in our kernels and give the bits of their own `predict`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import tree
from sklearn.frozen import FrozenEstimator

import ensemble_kit as ek
from ensemble_kit.core.adapter import AdaptedMember
from tests.core.test_explaining import assert_adds_up
from tests.estimators import answers
from tests.io.test_onnx import assert_agrees

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 4)) * [1, 1e-30, 1e20, 1] + [0, 0, 0, 1e6]
Y = X[:, 0] + X[:, 2] / 1e20 + np.sin(X[:, 3])
X[RANDOM.random(300) < 0.2, 0] = np.nan
LABELS = np.array(["c", "a", "b"])[np.digitize(Y, [-1, 1])]
FEW = {"n_estimators": 6, "random_state": 0}


def rows_at_the_thresholds(model):
    """Values on both sides of each point at which rounding to float32 changes a row's way."""
    members = [part for member in model.committee_.members for part in getattr(member, "parts", [member])]
    rows = np.tile(X, (10, 1))
    for member in (member for member in members if member.constant is None):
        nodes = member.learner.tree_
        for node in np.flatnonzero((nodes.feature >= 0) & np.isfinite(nodes.threshold)):
            threshold = nodes.threshold[node]
            step = float(np.spacing(np.float32(threshold)))
            near = float(np.float32(threshold)) + step * np.array([-1, -0.5, 0, 0.5, 1])
            near = np.concatenate(
                [near, np.nextafter(near, np.inf), np.nextafter(near, -np.inf), [threshold]]
            )
            feature = nodes.feature[node] if member.features is None else member.features[nodes.feature[node]]
            rows[RANDOM.integers(len(rows), size=len(near)), feature] = near
    return np.where(RANDOM.random(rows.shape) < 0.03, np.nan, rows)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (ek.BaggingRegressor(tree.DecisionTreeRegressor(), max_features=3, **FEW), np.column_stack([Y, -Y])),
        (ek.BaggingClassifier(tree.ExtraTreeClassifier(min_samples_leaf=15), **FEW), LABELS),
        (ek.BaggingClassifier(tree.DecisionTreeClassifier(), max_samples=2, n_estimators=30), LABELS),
        (ek.AdaBoostClassifier(tree.DecisionTreeClassifier(max_depth=2), **FEW), LABELS),
        (ek.GradientBoostingRegressor(tree.DecisionTreeRegressor(max_depth=3), loss="huber", **FEW), Y),
        (ek.GradientBoostingClassifier(tree.DecisionTreeRegressor(max_depth=3), **FEW), LABELS),
    ],
    ids=lambda value: type(value).__name__,
)
def test_they_are_packed_explained_and_exported(model, y, monkeypatch):
    rows = rows_at_the_thresholds(model.fit(X, y))
    with monkeypatch.context() as patch:
        patch.delattr(AdaptedMember, "as_trees")
        expected = answers(pickle.loads(pickle.dumps(model)), rows)
    monkeypatch.delattr(AdaptedMember, "output")
    assert_array_equal(answers(model, rows), expected)
    assert_adds_up(model, rows[:200])
    assert_agrees(model, rows)


def test_sparse_rows_give_the_same():
    rows = np.where(X > 0, X, 0)
    model = ek.BaggingRegressor(tree.DecisionTreeRegressor(), **FEW).fit(sparse.csr_array(rows), Y)
    assert_allclose(
        model.predict(sparse.csr_array(rows)), np.mean([t.predict(rows) for t in model.estimators_], 0)
    )


def test_shap_values_are_those_of_the_shap_package():
    shap = pytest.importorskip("shap")
    rows = np.nan_to_num(X)
    model = ek.BaggingRegressor(tree.DecisionTreeRegressor(max_depth=5), **FEW).fit(rows, Y)
    theirs = [shap.TreeExplainer(member).shap_values(rows[:40]) for member in model.estimators_]
    assert_allclose(model.shap_values(rows[:40]), np.mean(theirs, axis=0), atol=1e-9)


def test_a_tree_that_reads_category_codes_predicts_by_itself():
    codes = np.column_stack([10 * np.digitize(Y, [-1, 0, 1]), X[:, 0]])
    model = ek.BaggingRegressor(tree.DecisionTreeRegressor(), categorical_features=[0], **FEW).fit(codes, Y)
    assert_allclose(model.predict(codes + 1), np.mean([t.predict(codes + 1) for t in model.estimators_], 0))
    with pytest.raises(ValueError, match="not plain numbers"):
        model.shap_values(codes)


def test_a_tree_fitted_on_columns_in_another_order_is_not_misread():
    table = pd.DataFrame(X, columns=list("abcd"))
    frozen = FrozenEstimator(tree.DecisionTreeRegressor().fit(table[list("dcba")], Y))
    with pytest.raises(Exception, match="feature names"):
        ek.VotingRegressor([("tree", frozen)]).fit(table, Y).predict(table)


@pytest.mark.parametrize(
    ("inner", "columns", "labels", "cause"),
    [
        (tree.DecisionTreeClassifier(), "abcd", Y > 0, "label"),
        (ek.DecisionTreeClassifier(), "abcd", Y > 0, "label"),
        (ek.DecisionTreeClassifier(), "abce", LABELS, "column"),
    ],
)
def test_a_frozen_tree_of_another_problem_is_refused_with_the_cause(inner, columns, labels, cause):
    table = pd.DataFrame(X, columns=list("abcd"))
    frozen = FrozenEstimator(inner.fit(pd.DataFrame(X, columns=list(columns)), labels))
    model = ek.VotingClassifier([("tree", frozen)]).fit(table, LABELS)
    for use in (model.predict, model.shap_values, lambda _: ek.to_onnx(model)):
        with pytest.raises(Exception, match=cause):
            use(table)
