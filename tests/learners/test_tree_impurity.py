"""The settings that trees share with scikit-learn's give its trees."""

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal

import ensemble_kit as ek

# Few enough distinct values that every cut is tried, and leaves large enough that no two cuts tie.
random = np.random.default_rng(5)
X = random.integers(0, 60, (400, 4)).astype(float)
SIGNAL = X[:, 0] + X[:, 1] * (X[:, 2] > 25) + random.normal(0, 15, 400)
WEIGHTS = random.uniform(0.5, 2, 400)
TARGETS = {
    "two classes": (SIGNAL > 60).astype(int),
    "four classes": np.digitize(SIGNAL, [20, 45, 80]),
    "one target": SIGNAL / 30,
    "two targets": np.column_stack([SIGNAL, X[:, 3] + random.normal(0, 9, 400)]) / 30,
}
CASES = [(target, criterion) for target in list(TARGETS)[:2] for criterion in ("gini", "entropy", "log_loss")]
CASES += [(target, "squared_error") for target in list(TARGETS)[2:]]


def pair(target, **settings):
    name = "DecisionTreeClassifier" if "classes" in target else "DecisionTreeRegressor"
    settings = {"min_samples_leaf": 12, "random_state": 0} | settings
    return getattr(ek, name)(**settings), getattr(sklearn.tree, name)(**settings)


def outputs(model):
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.mark.parametrize(("target", "criterion"), CASES)
@pytest.mark.parametrize(
    "settings",
    [{}, {"max_leaf_nodes": 7}, {"min_impurity_decrease": 0.01}, {"ccp_alpha": 0.01}, {"ccp_alpha": 9.0}],
    ids=str,
)
def test_a_tree_is_scikit_learns(target, criterion, settings):
    ours, theirs = (m.fit(X, TARGETS[target], WEIGHTS) for m in pair(target, criterion=criterion, **settings))
    assert_allclose(outputs(ours), outputs(theirs), atol=1e-6)
    if settings:  # Without a limit, scikit-learn may split a node in which nothing is left to gain.
        assert ours.get_n_leaves() == theirs.get_n_leaves()
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-5)


@pytest.mark.parametrize(("target", "criterion"), CASES)
def test_the_pruning_path_is_scikit_learns_and_each_alpha_removes_a_branch(target, criterion):
    ours, theirs = pair(target, criterion=criterion)
    path, expected = (m.cost_complexity_pruning_path(X, TARGETS[target], WEIGHTS) for m in (ours, theirs))
    is_real = np.append(True, expected.ccp_alphas[1:] > 1e-12)  # Rounding makes it split some pure nodes.
    assert_allclose(path.ccp_alphas, expected.ccp_alphas[is_real], rtol=1e-4)
    assert_allclose(path.impurities, expected.impurities[is_real], rtol=1e-4)
    sizes = [
        ours.set_params(ccp_alpha=a).fit(X, TARGETS[target], WEIGHTS).get_n_leaves() for a in path.ccp_alphas
    ]
    assert (np.diff(sizes) < 0).all()
    assert sizes[-1] == 1


@pytest.mark.parametrize(
    "class_weight", ["balanced", {0: 5, 1: 1, 2: 0.5, 3: 2}, {0: 0, 1: 1, 2: 3, 3: 1}], ids=str
)
def test_class_weight_is_scikit_learns_alone_and_in_an_ensemble(class_weight):
    y, (ours, theirs) = TARGETS["four classes"], pair("classes", class_weight=class_weight)
    bagged = ek.BaggingClassifier(ours, n_estimators=1, bootstrap=False).fit(X, y, WEIGHTS)
    for model in (bagged, ours.fit(X, y, WEIGHTS)):
        assert_allclose(outputs(model), outputs(theirs.fit(X, y, WEIGHTS)), atol=1e-9)


@pytest.mark.parametrize("setting", ["ccp_alpha", "min_impurity_decrease"])
def test_boosting_limits_its_trees_as_scikit_learn_does(setting):
    settings = {
        setting: 0.01,
        "n_estimators": 5,
        "learning_rate": 0.3,
        "max_depth": 4,
        "min_samples_leaf": 12,
    }
    ours = ek.GradientBoostingRegressor(**settings).fit(X, TARGETS["one target"])
    theirs = sklearn.ensemble.GradientBoostingRegressor(**settings).fit(X, TARGETS["one target"])
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-6)


@pytest.mark.parametrize("setting", ["ccp_alpha", "min_impurity_decrease"])
def test_several_labels_have_scikit_learns_impurity(setting):
    y, (ours, theirs) = (
        np.column_stack([SIGNAL > 60, X[:, 3] + 20 * WEIGHTS > 50]),
        pair("classes", **{setting: 0.005}),
    )
    assert_allclose(outputs(ours.fit(X, y, WEIGHTS)), outputs(theirs.fit(X, y, WEIGHTS)), atol=1e-6)
    path, expected = (model.cost_complexity_pruning_path(X, y, WEIGHTS) for model in (ours, theirs))
    assert_allclose(path.impurities[-4:], expected.impurities[-4:], rtol=1e-4)


@pytest.mark.parametrize("setting", ["ccp_alpha", "min_impurity_decrease"])
def test_a_limit_on_impurity_holds_where_vector_leaves_were_asked_for(setting):
    tree = ek.DecisionTreeRegressor(max_depth=3, vector_leaves=True, **{setting: 1e3})
    for settings in ({"estimator": tree}, {"vector_leaves": True, setting: 1e3}):
        model = ek.GradientBoostingClassifier(n_estimators=2, **settings).fit(X, TARGETS["four classes"])
        assert not np.ptp(model.predict_proba(X), axis=0).any()


def test_a_pruned_leaf_is_refitted_on_all_of_its_rows():
    y = TARGETS["one target"]
    model = ek.GradientBoostingRegressor(
        loss="absolute_error",
        n_estimators=1,
        learning_rate=1.0,
        max_depth=5,
        min_samples_leaf=5,
        ccp_alpha=0.02,
    ).fit(X, y)
    leaves = model.estimators_[0].apply(X)
    assert 1 < len(set(leaves)) < 12
    for leaf in set(leaves):
        assert abs(np.sign(np.round(y - model.predict(X), 9))[leaves == leaf].sum()) <= 1


@pytest.mark.parametrize("n_levels", [6, 70])
@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_pruning_keeps_the_splits_on_categories_that_matter(criterion, n_levels):
    random = np.random.default_rng(0)
    codes = random.integers(n_levels, size=(4000, 2))
    table = pd.DataFrame(codes.astype(str), columns=["shop", "noise"]).assign(size=random.normal(size=4000))
    truth = (codes[:, 0] % 3 == 0) & (table["size"] > -0.5)
    y = truth ^ (random.random(4000) < 0.05)
    tree = ek.DecisionTreeClassifier(criterion=criterion, ccp_alpha=0.01, random_state=0).fit(table, y)
    assert tree.get_n_leaves() == 3
    assert np.mean(tree.predict(table) == truth) > 0.98


def test_entropy_obeys_missing_values_and_monotone_constraints():
    y, gappy = TARGETS["two classes"], np.where(WEIGHTS[:, None] > 1.8, [np.nan, 0, 0, 0], 0) + X
    ours, theirs = (m.fit(gappy, y, WEIGHTS) for m in pair("classes", criterion="entropy"))
    assert_allclose(ours.predict_proba(gappy), theirs.predict_proba(gappy))
    tree = ek.DecisionTreeClassifier(criterion="entropy", monotonic_cst=[1, 0, 0, 0]).fit(X, y)
    assert (tree.predict_proba(X + np.array([7, 0, 0, 0]))[:, 1] >= tree.predict_proba(X)[:, 1]).all()


def test_a_forest_passes_the_settings_to_its_trees():
    settings = {
        "criterion": "entropy",
        "ccp_alpha": 0.02,
        "min_impurity_decrease": 0.01,
        "min_samples_leaf": 12,
    }
    y, whole = TARGETS["four classes"], {"n_estimators": 2, "bootstrap": False, "max_features": None}
    theirs = sklearn.ensemble.RandomForestClassifier(**settings, **whole).fit(X, y, WEIGHTS)
    ours = ek.RandomForestClassifier(**settings, **whole).fit(X, y, WEIGHTS)
    assert_allclose(outputs(ours), outputs(theirs), atol=1e-6)
    extra = ek.ExtraTreesClassifier(n_estimators=3, criterion="entropy", random_state=0).fit(X, y)
    assert_array_equal(extra.predict(X), y)


def test_a_pruned_forest_has_quantiles():
    forest = ek.RandomForestRegressor(ccp_alpha=0.02, random_state=0).fit(X, TARGETS["one target"])
    low, high = forest.predict_quantiles(X, [0.1, 0.9]).T
    assert 0.7 < np.mean((low <= TARGETS["one target"]) & (TARGETS["one target"] <= high)) < 0.92


@pytest.mark.parametrize("criterion", ["absolute_error", "poisson", "gini"])
@pytest.mark.parametrize("model", [ek.DecisionTreeRegressor, ek.ExtraTreesRegressor])
def test_other_regression_criteria_are_refused_by_name(model, criterion):
    with pytest.raises(ValueError, match=f"criterion must be .* not '{criterion}'"):
        model(criterion=criterion).fit(X, SIGNAL)


def test_entropy_refuses_penalties():
    with pytest.raises(ValueError, match="l2_regularization cannot go with criterion='entropy'"):
        ek.DecisionTreeClassifier(criterion="entropy", l2_regularization=1).fit(X, TARGETS["two classes"])
