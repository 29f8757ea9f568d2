"""Both tree searches against one that tries every cut."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, tree

from ensemble_kit import DecisionTreeClassifier, DecisionTreeRegressor, GradientBoostingRegressor
from ensemble_kit.jit.parallel import threads
from ensemble_kit.protocols import Task
from ensemble_kit.trees import grower
from ensemble_kit.trees.histogram import grower as histogram_grower
from tests.trees.twins import SETS, Audit, goes_right, nodes_of, output_of, random_table, read, stored

# A tree of limited size on one-byte bins goes to `HistogramGrower`, and any other to `NodeGrower`.
SEARCHES = {"node": {"max_bins": None}, "histogram": {"max_bins": 255}}
both_searches = pytest.mark.parametrize("search", SEARCHES)

SETTINGS = {
    "plain": {},
    "large leaves": {"min_samples_leaf": 15, "min_samples_split": 50},
    "heavy leaves": {"min_weight_fraction_leaf": 0.08},
    "l2": {"l2_regularization": 7.0},
    "l1": {"l1_regularization": 4.0},
    "least gain": {"min_split_gain": 9.0, "l1_regularization": 1.0, "l2_regularization": 2.0},
    "best first": {"max_leaf_nodes": 11, "max_depth": None},
    "best first, shallow": {"max_leaf_nodes": 6, "max_depth": 3, "l2_regularization": 1.0},
    "monotone": {"monotonic_cst": {0: 1, 2: 1, 6: -1}},
    "monotone, penalised": {"monotonic_cst": {0: -1, 2: 1}, "l1_regularization": 1.0, "l2_regularization": 3},
    "interactions": {"interaction_cst": [[0, 5], [0, 2, 4], [1, 3]]},
}


def random_task(random, data, kind):
    n_rows = len(data)
    counts = random.poisson(1, n_rows) if "drawn" in kind else None
    features = np.array([0, 2, 3, 5, 6, 7]) if "drawn" in kind else None
    fields = {"counts": counts, "features": features, "seed": int(random.integers(2**32))}
    if "gradient" not in kind:
        return Task.of(data, **fields)
    hessians = random.uniform(0.05, 1, n_rows)
    max_step = 1.5 if "bounded" in kind else np.inf
    return Task(data.targets - data.y.mean(), hessians, is_gradient=True, max_step=max_step, **fields)


def fit_and_audit(learner, X, data, task):
    out = np.full(task.weighted_targets.shape, np.nan, order="F")
    member = learner.prepare(data).fit_member(task, out)
    Audit(learner, X, task).check(member, data.weights)
    assert_array_equal(out, output_of(member, X))
    return member


@both_searches
def test_the_settings_used_here_reach_the_search_that_they_name(search, monkeypatch):
    used, grow = [], grower.Grower.grow
    monkeypatch.setattr(grower.Grower, "grow", lambda self, *rest: used.append(self) or grow(self, *rest))
    DecisionTreeRegressor(max_depth=4, **SEARCHES[search]).fit(*random_table(np.random.default_rng(0), 300))
    assert [type(one).__name__ for one in used] == [f"{search.title()}Grower"]


@both_searches
@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize(
    "kind", ["even", "weighted, drawn, sparse", "gradient, sparse", "gradient, bounded, drawn"]
)
def test_every_split_is_the_best_allowed_and_every_leaf_its_best_value(search, settings, kind):
    random = np.random.default_rng(list(f"{settings}{kind}".encode()))
    X, y = random_table(random, 300, missing=kind != "even")
    weights = random.lognormal(size=len(y)) if "weighted" in kind else None
    data = read(stored(X, kind.split(", ")[-1]), y, weights, SETS)
    learner = DecisionTreeRegressor(**{"max_depth": 4} | SEARCHES[search] | SETTINGS[settings])
    assert len(fit_and_audit(learner, X, data, random_task(random, data, kind)).splits) >= 2


@both_searches
@pytest.mark.parametrize("n_rows", [17, 33, 70])
@pytest.mark.parametrize("storage", ["dense", "sparse"])
def test_a_tree_grown_to_single_rows_is_still_the_best(search, n_rows, storage):
    random = np.random.default_rng(n_rows)
    X, y = random_table(random, n_rows)
    X[:6, 4] = range(6)
    data = read(stored(X, storage), y, None, SETS)
    fit_and_audit(DecisionTreeRegressor(max_depth=30, **SEARCHES[search]), X, data, Task.of(data))


@pytest.mark.parametrize("settings", [name for name in SETTINGS if name != "plain"])
def test_the_audit_tells_a_tree_under_these_settings_from_a_plain_one(settings):
    X, y = random_table(np.random.default_rng(0), 300)
    data, plain = read(X, y, None, SETS), DecisionTreeRegressor(max_depth=4)
    other = DecisionTreeRegressor(**{"max_depth": 4} | SETTINGS[settings])
    for grown, audited in ((plain, other), (other, plain)):
        member = grown.prepare(data).fit_member(Task.of(data))
        with pytest.raises(AssertionError):
            Audit(audited, X, Task.of(data)).check(member)


@pytest.mark.parametrize("n_outputs", [2, 3, 4])
@pytest.mark.parametrize("settings", ["plain", "large leaves", "least gain", "best first"])
def test_several_targets_share_the_splits_that_are_best_for_their_sum(n_outputs, settings):
    random = np.random.default_rng(n_outputs)
    X, y = random_table(random, 250)
    Y = y[:, None] * random.normal(size=n_outputs) + random.normal(size=(250, n_outputs))
    data = read(X, Y, random.uniform(0.5, 2, 250), SETS)
    learner = DecisionTreeRegressor(**{"max_depth": 3} | SETTINGS[settings])
    fit_and_audit(learner, X, data, random_task(random, data, "drawn"))


@pytest.mark.parametrize("n_classes", [3, 4, 7])
@pytest.mark.parametrize("storage", ["dense", "sparse"])
def test_a_gini_tree_is_least_squares_on_one_hot_targets(n_classes, storage):
    random = np.random.default_rng(n_classes)
    X, y = random_table(random, 300)
    labels = y.argsort().argsort() * n_classes // 300
    data = read(stored(X, storage), labels, random.uniform(0.5, 2, 300), SETS, is_classifier=True)
    fit_and_audit(DecisionTreeClassifier(max_depth=3), X, data, Task.of(data))


@both_searches
@pytest.mark.parametrize("seed", range(4))
def test_a_category_split_is_the_best_of_all_sets(search, seed):
    random = np.random.default_rng(seed)
    codes, weights = random.integers(8, size=200), random.lognormal(size=200)
    y = random.normal(size=8)[codes] + random.normal(size=200)
    X = np.where(codes == 7, np.nan, codes)[:, None]
    model = DecisionTreeRegressor(max_depth=1, categorical_features=[0], **SEARCHES[search])

    def error(is_right):
        return sum(
            weights[s] @ (y[s] - np.average(y[s], weights=weights[s])) ** 2 for s in (is_right, ~is_right)
        )

    subsets = itertools.chain(*(itertools.combinations(range(8), size) for size in range(1, 5)))
    least = min(error(np.isin(codes, subset)) for subset in subsets)
    assert weights @ (y - model.fit(X, y, weights).predict(X)) ** 2 == pytest.approx(least)


@both_searches
def test_all_thirty_one_categories_of_a_set_can_be_told_apart(search):
    X = np.tile([*range(31), np.nan], 5)[:, None]
    y = np.tile(np.random.default_rng(0).normal(size=32), 5)
    model = DecisionTreeRegressor(max_depth=31, categorical_features=[0], **SEARCHES[search]).fit(X, y)
    assert model.member_.encoding.is_set.all()
    assert_allclose(model.predict(X), y, atol=1e-9)


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("kind", ["even", "gradient, drawn"])
def test_a_team_of_any_size_grows_the_same_best_tree(storage, kind):
    random = np.random.default_rng(1)
    X, y = random_table(random, 9000)
    X = np.column_stack([X, random.integers(5, size=(9000, 51)) * (random.random((9000, 51)) < 0.5)])
    data = read(stored(X, storage), y + X[:, -1] + X[:, 30], None, SETS)
    task, trees = random_task(random, data, kind), []
    learner = DecisionTreeRegressor(max_leaf_nodes=5, max_bins=255)
    for n_threads in (1, 1, 2, 3, 5):
        with threads(n_threads):
            out = np.empty((9000, 1))
            trees.append(learner.prepare(data).fit_member(task, out))
        assert_array_equal(out, output_of(trees[0], X))
        assert_array_equal(trees[-1].splits, trees[0].splits)
    Audit(learner, X, task).check(trees[0], data.weights)


@both_searches
def test_each_node_draws_its_own_features_with_equal_chances(search):
    random = np.random.default_rng(2)
    X = random.integers(20, size=(200, 4)).astype(float)
    data = read(X, X @ [8, 4, 2, 1])
    trainer = DecisionTreeRegressor(max_depth=2, max_features=2, **SEARCHES[search]).prepare(data)
    columns = np.array([trainer.fit_member(Task.of(data, seed=seed)).splits["column"] for seed in range(400)])
    # The stronger of two drawn features wins the root: the first is in 3 of the 6 pairs, the last wins none.
    assert_allclose(np.bincount(columns[:, 0], minlength=4) / 400, [3 / 6, 2 / 6, 1 / 6, 0], atol=0.07)
    assert (columns[columns[:, 0] == 2, 1:] == 0).any()


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("settings", [{"splitter": "random"}, {"max_features": 2}, {"max_bins": 16}, {}])
def test_coarse_or_random_cuts_leave_each_row_in_the_leaf_that_learned_from_it(storage, settings):
    random = np.random.default_rng(3)
    X, y = random_table(random, 3000)
    X[:, [0, 2]] *= random.lognormal(size=(3000, 2))
    model = DecisionTreeRegressor(min_samples_leaf=3, random_state=0, categorical_features=SETS, **settings)
    member = model.fit(stored(X, storage), y).member_
    leaves = np.searchsorted(member.leaf_nodes, nodes_of(member, X))
    assert len(member.splits) > 200
    assert np.bincount(leaves).min() >= 3
    assert_allclose(member.leaf_values[:, 0], np.bincount(leaves, y) / np.bincount(leaves), atol=1e-9)


@pytest.mark.parametrize("storage", ["dense", "sparse"])
def test_random_cuts_of_histograms_leave_each_row_in_the_leaf_that_learned_from_it(storage):
    random = np.random.default_rng(3)
    X, y = random_table(random, 9000)
    data = read(stored(X, storage), y, None, SETS)
    task = random_task(random, data, "gradient")
    learner, trees = DecisionTreeRegressor(splitter="random", max_leaf_nodes=300, max_bins=255), []
    for n_threads in (1, 3):
        with threads(n_threads):
            out = np.empty((9000, 1))
            trees.append(learner.prepare(data).fit_member(task, out))
        assert_array_equal(out, output_of(trees[0], X))
    leaves = np.searchsorted(trees[0].leaf_nodes, nodes_of(trees[0], X))
    steps = np.bincount(leaves, task.weighted_targets[:, 0]) / np.bincount(leaves, task.weights)
    assert len(steps) == 300 and set(SETS) <= set(trees[0].split_features)
    assert_allclose(trees[0].leaf_values[:, 0], steps, atol=1e-7)


@pytest.mark.parametrize("is_gradient", [False, True])  # A gradient's cuts are made from histograms.
def test_a_random_cut_is_uniform_over_the_range_of_the_values(is_gradient):
    X = np.random.default_rng(4).random((300, 1)) ** 4
    data = read(X, X[:, 0])
    settings = {"max_bins": 255} if is_gradient else {}
    trainer = DecisionTreeRegressor(max_depth=1, splitter="random", **settings).prepare(data)
    tasks = (Task.of(data, seed=seed, is_gradient=is_gradient) for seed in range(500))
    cuts = [trainer.fit_member(task).splits["threshold"][0] for task in tasks]
    assert_allclose(np.sort(cuts), np.linspace(X.min(), X.max(), 500), atol=0.08)


@pytest.mark.parametrize("n_rows", [5000, 70_000])
def test_a_deep_tree_parts_any_two_of_many_values(n_rows):
    X = np.random.default_rng(5).normal(size=(n_rows, 1))
    y = np.sin(X[:, 0] * 3)
    tolerance = 1e-9 if n_rows < 2**16 else np.ptp(np.sort(X[:, 0])[[[0, 2], [-3, -1]]], axis=1).max() * 3
    assert np.abs(DecisionTreeRegressor().fit(X, y).predict(X) - y).max() < tolerance


@both_searches
def test_a_pure_node_is_not_split(search):
    X = np.random.default_rng(7).integers(20, size=(500, 3))
    for kind, y in ((DecisionTreeClassifier, X[:, 0] > 7), (DecisionTreeRegressor, (X[:, 0] > 7) + 0.1)):
        assert kind(max_depth=5, **SEARCHES[search]).fit(X, y).get_n_leaves() == 2


def test_a_threshold_lies_midway_between_the_values_on_either_side():
    X, y = random_table(np.random.default_rng(6), 200, missing=False)
    X = X[:, [0, 2, 6]]
    member, rows = DecisionTreeRegressor(max_depth=5).fit(X, y).member_, [X]
    for split in member.splits:
        here = rows[split["node"]]
        is_right = goes_right(member, split, here)
        rows += [here[~is_right], here[is_right]]
        middle = (rows[-2][:, split["column"]].max() + rows[-1][:, split["column"]].min()) / 2
        assert split["threshold"] == pytest.approx(middle, abs=1e-6)


@both_searches
@pytest.mark.parametrize("seed", range(3))
def test_trees_and_boosting_give_the_training_predictions_of_scikit_learn(search, seed):
    random = np.random.default_rng(seed)
    X = random.integers(200, size=(1500, 6)) / 100
    y = np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] + random.normal(size=1500) / 2
    weights, shared = random.uniform(0.5, 2, 1500), {"max_depth": 3, "min_samples_leaf": 10}
    ours = shared | SEARCHES[search]

    assert_allclose(
        DecisionTreeRegressor(**ours).fit(X, y, weights).predict(X),
        tree.DecisionTreeRegressor(**shared).fit(X, y, weights).predict(X),
        atol=1e-8,
    )
    for labels in (y > 1, np.digitize(y, [0.5, 1.5])):
        assert_allclose(
            DecisionTreeClassifier(**ours).fit(X, labels, weights).predict_proba(X),
            tree.DecisionTreeClassifier(**shared).fit(X, labels, weights).predict_proba(X),
            atol=1e-8,
        )
    boosting = {"n_estimators": 25, "learning_rate": 0.2}
    mine = GradientBoostingRegressor(**boosting, **ours).fit(X, y, weights)
    theirs = ensemble.GradientBoostingRegressor(**boosting, **shared).fit(X, y, weights)
    assert_allclose(mine.predict(X), theirs.predict(X), atol=1e-7)
    assert_allclose(mine.feature_importances_, theirs.feature_importances_, atol=1e-5)


@pytest.mark.parametrize("n_classes", [3, 4, 5, 8])
@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("settings", [{}, {"min_samples_leaf": 3}])
def test_deep_nodes_that_hold_few_of_the_classes_still_get_the_best_split(n_classes, storage, settings):
    random = np.random.default_rng(n_classes)
    X, y = random_table(random, 120)
    X[:, SETS] = random.integers(5, size=(120, 2))
    labels = y.argsort().argsort() * n_classes // 120
    data = read(stored(X, storage), labels, random.uniform(0.5, 2, 120), is_classifier=True)
    learner, task = DecisionTreeClassifier(max_depth=40, **settings), Task.of(data)
    member = learner.prepare(data).fit_member(task)
    Audit(learner, X, task, sets=[]).check(member)
    assert len(member.splits) > 15


@pytest.mark.parametrize("n_columns", [9, 40, 90, 170, 400])
def test_every_column_is_read_rightly_however_wide_the_packed_rows(n_columns):
    random = np.random.default_rng(n_columns)
    X = random.integers(random.choice([2, 7, 30], n_columns), size=(600, n_columns)).astype(float)
    data = read(X, random.normal(size=600))
    trainer = DecisionTreeRegressor(max_depth=1).prepare(data)
    for feature in range(n_columns):
        tree_of_one = trainer.fit_member(Task.of(data, features=np.array([feature])))
        oracle = tree.DecisionTreeRegressor(max_depth=1).fit(X[:, [feature]], data.y)
        assert_allclose(output_of(tree_of_one, X)[:, 0], oracle.predict(X[:, [feature]]), atol=1e-12)


@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize("kind", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_sparse_and_dense_copies_of_many_values_grow_the_same_deep_tree(splitter, kind):
    random = np.random.default_rng(8)
    X = random.normal(size=(6000, 20)) * (random.random((6000, 20)) < [0.1, 0.5, 0.02, 0.11] * 5)
    y = np.digitize(X.sum(axis=1) + random.normal(size=6000), [-1, 0, 1])
    model = kind(max_features=11, splitter=splitter, random_state=0)
    dense, sparse = (model.fit(stored(X, storage), y).member_.splits for storage in ("dense", "sparse"))
    assert len(dense) > 1000
    assert_array_equal(dense[["node", "column", "threshold"]], sparse[["node", "column", "threshold"]])


def test_a_random_cut_is_uniform_over_a_long_tail_too():
    X = np.random.default_rng(9).lognormal(sigma=2, size=(20_000, 1))
    data = read(X, X[:, 0])
    trainer = DecisionTreeRegressor(max_depth=1, splitter="random").prepare(data)
    cuts = [trainer.fit_member(Task.of(data, seed=seed)).splits["threshold"][0] for seed in range(400)]
    assert_allclose(np.sort(cuts) / X.max(), np.linspace(0, 1, 400), atol=0.08)


def test_within_one_tree_no_feature_is_favoured():
    random = np.random.default_rng(10)
    X = random.normal(size=(4000, 12))
    splits = (
        DecisionTreeRegressor(max_features=1, random_state=0).fit(X, random.normal(size=4000)).member_.splits
    )
    assert_allclose(np.bincount(splits["column"]) / len(splits), 1 / 12, atol=0.025)


def test_boosting_keeps_a_growers_inputs_in_place_so_that_its_threads_serve_every_round(monkeypatch):
    monkeypatch.setattr("ensemble_kit.jit.trials.ThreadTrials.next_round", lambda _: True)
    moves, changed = [], histogram_grower.addresses_changed

    def record(*arguments):
        moves.append(changed(*arguments))
        return moves[-1]

    monkeypatch.setattr(histogram_grower, "addresses_changed", record)
    X = np.random.default_rng(0).normal(size=(20_000, 20))
    GradientBoostingRegressor(n_estimators=10, n_jobs=2).fit(X, X[:, 0])
    assert moves == [True] + [False] * 9
