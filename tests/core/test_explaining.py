import itertools
import math
from fractions import Fraction

import attrs
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import sparse
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.neighbors import KNeighborsRegressor

import ensemble_kit as ek
from tests.mixed_table import as_labels, mixed_table, new_rows
from tests.real_data import load_table
from tests.samples import regression

X, Y = mixed_table()
NEW = new_rows()
TARGETS = {"number": Y, "pair": np.column_stack([Y, Y**2]), "two": as_labels(Y, 2), "three": as_labels(Y)}
FEW = {"n_estimators": 4, "random_state": 0}


def raw_score(model, X):
    if hasattr(model, "decision_function"):
        return model.decision_function(X)
    if not hasattr(model, "classes_"):
        return model.predict(X)
    probabilities = model.predict_proba(X)
    return probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities


def assert_adds_up(model, X, expected=None):
    found = model.shap_values(X).sum(axis=1) + model.expected_value_
    np.testing.assert_allclose(
        found, raw_score(model, X) if expected is None else expected, atol=1e-10, rtol=0
    )


def worth(tree, data, known):
    """(n, k) the tree's mean output if only some features are known. Prediction itself routes the rows."""
    children = {int(split["node"]): number for number, split in enumerate(tree.splits)}
    leaves = dict(zip(tree.leaf_nodes, zip(tree.leaf_values, tree.leaf_weights, strict=True), strict=True))

    def visit(node):
        if node in leaves:
            return np.tile(leaves[node][0], (len(data), 1)), float(leaves[node][1])
        number = children[node]
        (left, left_weight), (right, right_weight) = visit(2 * number + 1), visit(2 * number + 2)
        split = tree.splits[number : number + 1].copy()
        share = right_weight / (left_weight + right_weight)
        if tree.encoding.features[split["column"][0]] in known:
            split["node"] = 0
            ends = np.cumsum([0, *tree.encoding.n_words[tree.splits["column"]]])
            sets, sides = tree.sets[ends[number] : ends[number + 1]], np.array([[0.0], [1.0]])
            share = attrs.evolve(tree, splits=split, sets=sets, values=sides, value_rows=None).output(data)
        return (1 - share) * left + share * right, left_weight + right_weight

    return visit(0)[0]


def as_votes(tree):
    return attrs.evolve(tree, values=np.eye(tree.n_outputs)[tree.values.argmax(axis=1)])


def model_worth(model, data, known):
    if not hasattr(model, "committee_"):
        total = worth(model.member_, data, known)
    else:
        votes = isinstance(model, ek.AdaBoostClassifier) or getattr(model, "voting", "") == "hard"
        total = sum(
            weight
            * np.hstack([worth(as_votes(t) if votes else t, data, known) for t in getattr(m, "parts", [m])])
            for m, weight in zip(model.committee_.members, model.committee_.weights, strict=True)
        )
        total = total + model.init_.constant if hasattr(model, "init_") else total
        total = total if model.sequential else total / len(model.committee_.members)
    if total.shape[1] == 2 and hasattr(model, "classes_"):
        return total[:, 1] - total[:, 0] * isinstance(model, ek.AdaBoostClassifier)
    return total[:, 0] if total.shape[1] == 1 else total


def brute_force(model, X):
    data, n = model.read(X), X.shape[1]
    subsets = [frozenset(s) for size in range(n + 1) for s in itertools.combinations(range(n), size)]
    worths = {known: model_worth(model, data, known) for known in subsets}
    values = [
        sum((worths[s | {i}] - worths[s]) / (n * math.comb(n - 1, len(s))) for s in subsets if i not in s)
        for i in range(n)
    ]
    return np.stack(values, axis=1), worths[frozenset()][0]


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (ek.DecisionStump(), "two"),
        (ek.DecisionTreeRegressor(min_samples_leaf=4, random_state=0), "number"),
        (ek.DecisionTreeClassifier(max_depth=6, random_state=0), "three"),
        (ek.RandomForestClassifier(max_depth=5, **FEW), "two"),
        (ek.RandomForestRegressor(max_depth=4, **FEW), "pair"),
        (ek.ExtraTreesClassifier(max_depth=4, **FEW), "three"),
        (
            ek.BaggingClassifier(
                ek.DecisionTreeClassifier(max_depth=3), voting="hard", max_features=3, **FEW
            ),
            "three",
        ),
        (ek.AdaBoostClassifier(n_estimators=12, random_state=0), "two"),
        (ek.AdaBoostClassifier(ek.DecisionTreeClassifier(max_depth=3), **FEW), "three"),
        (ek.GradientBoostingRegressor(**FEW), "number"),
        (ek.GradientBoostingRegressor(loss="huber", max_depth=3, **FEW), "number"),
        (ek.GradientBoostingClassifier(max_depth=4, **FEW), "two"),
        (ek.GradientBoostingClassifier(max_depth=3, **FEW), "three"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_values_equal_those_from_every_subset_of_features(model, target):
    model.fit(X, TARGETS[target], np.random.default_rng(0).uniform(0.5, 2, len(X)))
    values, mean = brute_force(model, NEW)
    assert model.shap_values(NEW).shape == (len(NEW), 5, *{"three": [3], "pair": [2]}.get(target, []))
    np.testing.assert_allclose(model.shap_values(NEW), values, atol=1e-12)
    np.testing.assert_allclose(model.expected_value_, mean, atol=1e-12)
    assert_adds_up(model, NEW)


def test_a_path_of_sixty_features_keeps_its_precision():
    """The tree peels off one row at a time. For a row of zeros, each leaf's game is solved in fractions."""
    n = 60
    model = ek.DecisionTreeRegressor(random_state=0).fit(np.eye(n + 1, n), np.append(1.2 ** np.arange(n), 0))
    assert model.get_depth() == n
    order = model.member_.encoding.features[model.member_.splits["column"]].tolist()
    exact = [Fraction(0)] * n
    for depth, last in enumerate(order):
        shares = {f: (Fraction(n - d, n + 1 - d), 1) for d, f in enumerate(order[:depth])}
        shares[last] = Fraction(1, n + 1 - depth), 0
        for feature in {order[0], order[30]} & shares.keys():
            by_size = np.array([Fraction(1)])
            for other in shares.keys() - {feature}:
                by_size = np.convolve(by_size, np.array(shares[other], dtype=object))
            total = sum(c / ((depth + 1) * math.comb(depth, size)) for size, c in enumerate(by_size))
            exact[feature] += Fraction(1.2**last) * (shares[feature][1] - shares[feature][0]) * total
    found = model.shap_values(np.zeros((1, n)))[0]
    for feature in (order[0], order[30]):
        assert found[feature] == pytest.approx(float(exact[feature]), rel=1e-11)


@pytest.mark.parametrize("table", ["adult", "covertype_100k"])
def test_values_of_a_full_depth_forest_add_up_on_real_tables(table):
    X, y = load_table(table, 4000)
    assert_adds_up(ek.RandomForestClassifier(**FEW).fit(X[:3700], y[:3700]), X[3700:])


def test_a_row_has_the_same_bits_in_any_batch_and_on_any_threads():
    model = ek.RandomForestRegressor(n_jobs=1, **FEW).fit(X, Y)
    together = model.shap_values(X)
    np.testing.assert_array_equal(model.set_params(n_jobs=3).shap_values(X), together)
    np.testing.assert_array_equal(model.shap_values(X[7:8]), together[7:8])
    np.testing.assert_array_equal(model.shap_values(X[X.columns[::-1]]), together)


def test_sparse_and_dense_rows_agree_and_an_unused_feature_gets_nothing():
    X, y = regression()
    X = np.column_stack([np.zeros(len(X)), np.where(X > 0, X, 0)])
    model = ek.GradientBoostingRegressor(**FEW).fit(X, y)
    np.testing.assert_array_equal(model.shap_values(sparse.csc_array(X)), model.shap_values(X))
    assert not model.shap_values(X)[:, 0].any()


def test_a_forest_on_all_rows_expects_the_mean_target():
    X, y = regression()
    assert ek.ExtraTreesRegressor(**FEW).fit(X, y).expected_value_ == pytest.approx(y.mean())


@pytest.mark.parametrize(
    "weights", [None, np.random.default_rng(0).uniform(0.2, 3, len(X))], ids=["even", "weighted"]
)
@pytest.mark.parametrize(
    ("model", "target"),
    [
        (ek.GradientBoostingClassifier(learning_rate=0.5, **FEW), "two"),
        (ek.GradientBoostingClassifier(learning_rate=0.5, subsample=0.5, **FEW), "three"),
        (
            ek.GradientBoostingClassifier(ek.DecisionTreeRegressor(min_samples_leaf=9), subsample=0.5, **FEW),
            "two",
        ),
        (ek.GradientBoostingRegressor(loss="quantile", quantile=0.9, subsample=0.7, **FEW), "number"),
        (ek.GradientBoostingClassifier(ccp_alpha=0.01, subsample=0.8, learning_rate=0.5, **FEW), "two"),
        (ek.GradientBoostingRegressor(subsample=0.6, **FEW), "pair"),
        (ek.GradientBoostingClassifier(ek.ObliviousTreeRegressor(max_depth=3), subsample=0.7, **FEW), "two"),
        (ek.GradientBoostingClassifier(vector_leaves=True, subsample=0.7, **FEW), "three"),
        (ek.AdaBoostClassifier(n_estimators=12, random_state=0), "three"),
        (ek.AdaBoostClassifier(ek.DecisionTreeClassifier(max_depth=2), **FEW), "two"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_a_booster_expects_the_mean_score_of_its_training_rows(model, target, weights):
    rows = X.loc[:, [X[name].dtype.kind == "f" or X[name].nunique() < 20 for name in X]]
    model.fit(rows, TARGETS[target], weights)
    np.testing.assert_allclose(
        model.expected_value_, np.average(raw_score(model, rows), 0, weights), atol=1e-6
    )
    assert_adds_up(model, rows)


def test_models_without_a_useful_split_explain_nothing():
    X = np.ones((20, 2))
    for model in (ek.RandomForestRegressor(**FEW), ek.DecisionStump(), ek.GradientBoostingClassifier(**FEW)):
        model.fit(X, np.arange(20) % 3 == 0)
        np.testing.assert_allclose(model.shap_values(X), 0, atol=1e-15)
        assert_adds_up(model, X)


def test_a_warm_start_is_explained_afresh():
    model = ek.GradientBoostingRegressor(warm_start=True, **FEW).fit(X, Y)
    model.shap_values(NEW)
    assert_adds_up(model.set_params(n_estimators=8).fit(X, Y), NEW)


def test_an_offset_and_an_exposure_are_credited_to_their_columns():
    table = X.assign(years=np.linspace(0.5, 2, len(X)), shift=np.linspace(-1, 1, len(X)))
    model = ek.GradientBoostingRegressor(loss="poisson", exposure="years", offset="shift", **FEW)
    values = model.fit(table, np.abs(Y).round()).shap_values(table)
    np.testing.assert_allclose(values[:, -2:], np.column_stack([np.log(table["years"]), table["shift"]]))
    assert_adds_up(model, table, np.log(model.predict(table)))


def nested_models():
    forest, booster = ek.RandomForestRegressor(**FEW), ek.GradientBoostingRegressor(**FEW)
    elsewhere = ek.GradientBoostingRegressor(**FEW).fit(X[["town", "size"]][:150], Y[:150])
    classifiers = [("forest", ek.ExtraTreesClassifier(**FEW)), ("stump", ek.DecisionStump())]
    trees = [("tree", ek.DecisionTreeClassifier(max_depth=3)), ("stump", ek.DecisionStump())]
    return [
        (ek.GradientBoostingRegressor(init=forest, **FEW), "number"),
        (ek.GradientBoostingRegressor(init=elsewhere, **FEW), "number"),
        (ek.GradientBoostingRegressor(init=3.0, **FEW), "number"),
        (ek.GradientBoostingClassifier(init=ek.GradientBoostingClassifier(**FEW), **FEW), "two"),
        (ek.GradientBoostingClassifier(forest, **FEW), "three"),
        (ek.BaggingRegressor(booster, max_features=3, **FEW), "number"),
        (
            ek.BaggingClassifier(
                ek.RandomForestClassifier(**FEW), max_samples=3, n_estimators=20, random_state=0
            ),
            "three",
        ),
        (
            ek.VotingRegressor([("forest", forest), ("frozen", FrozenEstimator(elsewhere))], weights=[1, 3]),
            "number",
        ),
        (ek.VotingClassifier(classifiers, voting="soft"), "two"),
        (ek.VotingClassifier(trees, weights=[2, 1]), "three"),
    ]


def test_sums_of_sums_of_trees_add_up_too():
    for model, target in nested_models():
        assert_adds_up(model.fit(X, TARGETS[target]), NEW)


def test_an_inner_model_credits_its_own_columns():
    inner = ek.RandomForestRegressor(**FEW).fit(X[["town", "size"]], Y)
    outer = ek.GradientBoostingRegressor(init=inner, n_estimators=1, min_split_gain=1e9).fit(X, Y)
    np.testing.assert_allclose(outer.shap_values(NEW)[:, [3, 0]], inner.shap_values(NEW))


class Doubled(ek.DecisionTreeRegressor):
    def predict(self, X):
        return 2 * super().predict(X)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (ek.AdaBoostRegressor(**FEW), "AdaBoostRegressor does not add"),
        (ek.StackingRegressor([("tree", ek.DecisionTreeRegressor())]), "StackingRegressor does not add"),
        (ek.BaggingRegressor(KNeighborsRegressor(), **FEW), "KNeighborsRegressor"),
        (ek.BaggingRegressor(Doubled(), **FEW), "Doubled has its own `predict`"),
        (ek.GradientBoostingRegressor(ek.LinearRegressor(), **FEW), "LinearMember"),
        (ek.GradientBoostingRegressor(init=DummyRegressor(), **FEW), "DummyRegressor"),
        (ek.GradientBoostingRegressor(init=ek.RandomForestRegressor(**FEW), loss="gamma", **FEW), "link"),
        (ek.BaggingRegressor(ek.GradientBoostingRegressor(loss="gamma", **FEW), **FEW), "not linear"),
        (ek.VotingClassifier([("forest", ek.RandomForestClassifier(**FEW))]), "not linear"),
    ],
)
def test_any_other_model_is_refused_with_the_reason(model, cause):
    X, y = regression(60)
    model.fit(X, 1 + (y > 0))
    with pytest.raises(ValueError, match=cause):
        model.shap_values(X)
    assert not hasattr(model, "expected_value_")


def test_an_unfitted_model_says_so():
    with pytest.raises(NotFittedError):
        ek.RandomForestRegressor().shap_values(X)


@pytest.mark.parametrize("target", TARGETS)
def test_explain_gives_what_the_plots_of_shap_take(target):
    shap = pytest.importorskip("shap")
    kind = ek.RandomForestRegressor if target in ("number", "pair") else ek.GradientBoostingClassifier
    model = kind(**FEW).fit(X, TARGETS[target])
    found = model.explain(X[X.columns[::-1]][:30])
    total = found.values.sum(axis=1) + found.base_values
    np.testing.assert_allclose(total, raw_score(model, X[:30]), atol=1e-15)  # A score can be exactly 0.
    assert list(found.feature_names) == list(X.columns)
    assert list(found.display_data[:, 3]) == list(X["town"][:30].astype(object).fillna("missing"))
    if target == "three":
        assert list(found.output_names) == list(model.classes_)
    one = found[..., 1] if found.values.ndim == 3 else found
    shap.plots.beeswarm(one, show=False)
    plt.close("all")
    labels = [
        label.get_text()
        for label in shap.plots.waterfall(one[0], show=False).figure.axes[0].get_yticklabels()
    ]
    plt.close("all")
    assert any(f"{found.display_data[0, 3]} = town" in label for label in labels)


def test_apply_on_boosting_has_the_shapes_of_scikit_learn():
    regressor = ek.GradientBoostingRegressor(**FEW).fit(X, Y)
    expected = np.column_stack([tree.apply(NEW) for tree in regressor.estimators_])
    np.testing.assert_array_equal(regressor.apply(NEW), expected, strict=True)
    assert ek.GradientBoostingClassifier(**FEW).fit(X, TARGETS["two"]).apply(NEW).shape == (len(NEW), 4, 1)
    classifier = ek.GradientBoostingClassifier(**FEW).fit(X, TARGETS["three"])
    np.testing.assert_array_equal(classifier.apply(NEW)[:, 3, 2], classifier.estimators_[3][2].apply(NEW))
    with pytest.raises(ValueError, match="LinearMember"):
        ek.GradientBoostingRegressor(ek.LinearRegressor(), **FEW).fit(X, Y).apply(NEW)


def test_a_decision_path_leads_from_the_root_to_the_leaf():
    tree = ek.DecisionTreeRegressor(max_depth=5, random_state=0).fit(X, Y)
    paths, parents = tree.decision_path(NEW), tree.member_.splits["node"]
    assert paths.shape == (len(NEW), 2 * tree.get_n_leaves() - 1)
    for path, leaf in zip(paths.toarray(), tree.apply(NEW), strict=True):
        nodes = np.flatnonzero(path)
        assert (nodes[0], nodes[-1], path.max()) == (0, leaf, 1)
        np.testing.assert_array_equal(parents[(nodes[1:] - 1) // 2], nodes[:-1])
    assert ek.DecisionTreeRegressor().fit(X, 0 * Y).decision_path(NEW).toarray().tolist() == [[1]] * len(NEW)


def test_a_forest_gives_the_paths_of_its_trees_side_by_side():
    forest = ek.RandomForestClassifier(**FEW).fit(X, TARGETS["three"])
    paths, starts = forest.decision_path(NEW)
    assert (starts[0], starts[-1]) == (0, paths.shape[1])
    for tree, start, stop in zip(forest.estimators_, starts[:-1], starts[1:], strict=True):
        np.testing.assert_array_equal(paths[:, start:stop].toarray(), tree.decision_path(NEW).toarray())
