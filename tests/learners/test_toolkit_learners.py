"""Oblivious and linear trees: against their peers and known answers, and in every kind of ensemble."""

import ast
import inspect

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.linear_model import Ridge

import ensemble_kit as ek
from ensemble_kit import protocols, toolkit
from ensemble_kit.testing import check_learner
from ensemble_kit.trees.predict.packed import pack
from tests.estimators import answers
from tests.mixed_table import as_labels, mixed_table

LEARNERS = [ek.ObliviousTreeRegressor, ek.LinearTreeRegressor]
X, Y = make_friedman1(4000, 6, noise=0.5, random_state=0)


@pytest.mark.parametrize("cls", LEARNERS)
def test_it_is_written_on_public_names_alone(cls):
    public = {
        "ensemble_kit": ["toolkit"],
        toolkit.__name__: toolkit.__all__,
        protocols.__name__: protocols.__all__,
    }
    for node in ast.walk(ast.parse(inspect.getsource(inspect.getmodule(cls)))):
        if isinstance(node, ast.Import):
            assert {alias.name for alias in node.names} <= {"attrs", "numpy"}
        elif isinstance(node, ast.ImportFrom):
            assert {alias.name for alias in node.names} <= set(public[node.module])
        elif isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_")
            assert getattr(node.value, "id", "") != "toolkit" or node.attr in toolkit.__all__
    check_learner(cls())


def test_boosted_oblivious_trees_are_catboosts():
    catboost = pytest.importorskip("catboost")
    table = X.round(1)  # So few values that both try every cut.
    theirs = catboost.CatBoostRegressor(
        iterations=8, depth=4, learning_rate=0.3, l2_leaf_reg=3, score_function="L2", random_strength=0,
        boosting_type="Plain", bootstrap_type="No", thread_count=1, verbose=False, allow_writing_files=False,
    )  # fmt: skip
    ours = ek.GradientBoostingRegressor(
        ek.ObliviousTreeRegressor(max_depth=4), n_estimators=8, learning_rate=0.3
    )
    np.testing.assert_allclose(
        ours.fit(table, Y).predict(table), theirs.fit(table, Y).predict(table), atol=1e-4
    )


def test_boosted_linear_trees_are_lightgbms():
    lightgbm = pytest.importorskip("lightgbm")
    table = X.round(1)
    shared = {"learning_rate": 0.3, "n_jobs": 1}
    # LightGBM's first tree has constant leaves, so ours start from that.
    theirs = lightgbm.LGBMRegressor(n_estimators=5, num_leaves=6, linear_tree=True, verbose=-1, **shared)
    start = theirs.fit(table, Y).predict(table, num_iteration=1)
    tree = ek.LinearTreeRegressor(max_leaf_nodes=6, linear_regularization=0)
    ours = ek.GradientBoostingRegressor(tree, n_estimators=4, init="zero", **shared).fit(table, Y - start)
    np.testing.assert_allclose(start + ours.predict(table), theirs.predict(table), atol=1e-4)


@pytest.mark.parametrize("settings", [{}, {"max_bins": None}, {"ccp_alpha": 1.0}])
def test_a_linear_leaf_is_a_ridge_regression_and_stays_bounded(settings):
    weights = np.random.default_rng(0).uniform(0.5, 1.5, len(Y))
    weights /= weights.mean()
    model = ek.LinearTreeRegressor(max_depth=3, linear_regularization=5, **settings).fit(X, Y, weights)
    tree = model.member_
    for node, features in zip(tree.leaf_nodes, tree.linear.features, strict=True):
        rows = tree.apply(model.read(X)) == node
        own = X[rows][:, features[features >= 0]]
        own = own / np.sqrt(np.diag(np.atleast_2d(np.cov(own.T, aweights=weights[rows], ddof=0))))
        expected = Ridge(alpha=5).fit(own, Y[rows], weights[rows]).predict(own)
        np.testing.assert_allclose(model.predict(X[rows]), expected, rtol=1e-7)
    assert np.array_equal(model.predict(np.full((1, 6), 2.0)), model.predict(np.full((1, 6), 1e300)))


def test_each_level_of_an_oblivious_tree_has_one_split():
    splits = ek.ObliviousTreeRegressor(max_depth=4).fit(X, Y).member_.splits
    assert len(splits) == 15
    for level in np.split(splits, [1, 3, 7]):
        assert len(set(level[["column", "threshold"]].tolist())) == 1


def test_a_split_that_repeats_its_parent_is_predicted_in_turn():
    data = ek.DecisionStump().fit(X, Y > 15).read(X)
    tree = protocols.Tree.from_nodes(
        data.schema, left=[1, 3, 5, -1, -1, -1, -1], right=[2, 4, 6, -1, -1, -1, -1], features=0,
        thresholds=0.5, values=np.arange(7)[:, None], weights=1,
    )  # fmt: skip
    assert np.array_equal(pack([tree], [1.0], [0]).output(data)[:, 0], np.where(X[:, 0] > 0.5, 6, 3))


ENSEMBLES = {
    "boosting": lambda tree: ek.GradientBoostingRegressor(
        tree, n_estimators=12, subsample=0.7, learning_rate=0.4
    ),
    "median": lambda tree: ek.GradientBoostingRegressor(
        tree, n_estimators=12, loss="quantile", learning_rate=0.4
    ),
    "classes": lambda tree: ek.GradientBoostingClassifier(tree, n_estimators=8, learning_rate=0.4),
    "bagging": lambda tree: ek.BaggingRegressor(tree, n_estimators=6),
    "adaboost": lambda tree: ek.AdaBoostRegressor(tree, n_estimators=6),
    "stacking": lambda tree: ek.StackingRegressor([("one", tree), ("line", ek.LinearRegressor())], cv=2),
    "voting": lambda tree: ek.VotingRegressor(
        [("one", tree), ("other", clone(tree).set_params(max_depth=8))]
    ),
}


@pytest.mark.parametrize("cls", LEARNERS)
@pytest.mark.parametrize("name", ENSEMBLES)
def test_it_learns_in_every_ensemble_with_the_same_bits_on_any_threads(cls, name, tmp_path):
    table, y = mixed_table(4000)
    y = as_labels(y) if name == "classes" else y
    one, three = (ENSEMBLES[name](cls()).set_params(random_state=0, n_jobs=n).fit(table, y) for n in (1, 3))
    assert one.score(table, y) > 0.7
    ek.save(three, tmp_path / "model")
    assert np.array_equal(answers(one, table), answers(ek.load(tmp_path / "model"), table))
    # A large batch and a small one are predicted by different kernels.
    assert np.array_equal(answers(one, table)[:20], answers(one, table[:20]))
    if name not in ("adaboost", "classes", "stacking"):
        explained = one.expected_value_ + one.shap_values(table[:20]).sum(axis=1)
        np.testing.assert_allclose(explained, one.predict(table[:20]), atol=1e-6)


@pytest.mark.parametrize("cls", LEARNERS)
@pytest.mark.parametrize("max_bins", [40, 255])
def test_training_scores_are_predictions_with_gaps_and_infinities(cls, max_bins):
    table = X.copy()
    table[::7, 0], table[::11, 3], table[::13, 1] = np.nan, np.inf, -np.inf
    model = ENSEMBLES["boosting"](cls(max_bins=max_bins)).set_params(random_state=0).fit(table, Y)
    assert model.history_["train_loss"][-1] == pytest.approx(np.mean((model.predict(table) - Y) ** 2) / 2)


@pytest.mark.parametrize("cls", LEARNERS)
def test_it_has_rules_and_onnx_and_takes_several_targets(cls):
    runtime = pytest.importorskip("onnxruntime")
    assert cls(max_depth=2).fit(X, Y).rules()
    assert cls().fit(X, np.column_stack([Y, 100 - Y])).score(X, np.column_stack([Y, 100 - Y])) > 0.7
    model = ENSEMBLES["boosting"](cls()).set_params(random_state=0).fit(X, Y)
    session = runtime.InferenceSession(ek.to_onnx(model).SerializeToString())
    (given,) = session.get_inputs()
    rows = X[:200].astype(np.float32 if "float" in given.type else float)
    np.testing.assert_allclose(
        session.run(None, {given.name: rows})[0].ravel(), model.predict(rows), rtol=1e-4
    )
