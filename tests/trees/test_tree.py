"""An outsider's trees, through `Tree.from_nodes` and `as_trees`, against plain NumPy."""

import itertools
import math

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import ensemble_kit as ek
from ensemble_kit.core import Aggregation, Regressor
from ensemble_kit.protocols import LinearLeaves, Tree
from tests.io.test_onnx import assert_agrees
from tests.mixed_table import as_labels, mixed_table, new_rows

X, Y = mixed_table()
NEW = new_rows()


@attrs.frozen(eq=False)
class Nodes:
    """A member that follows its arrays one node at a time."""

    arrays: dict

    def output(self, data, known=None, node=0):
        """A feature that is not `known` sends a row both ways, and adds nothing in a leaf."""
        a, linear = self.arrays, self.arrays["linear"]
        if a["left"][node] < 0:
            out = np.tile(a["values"][node], (len(data), 1))
            for j, feature in enumerate(linear.features[node] if linear else ()):
                if feature >= 0 and (known is None or feature in known):
                    x = data.column(feature).clip(linear.lows[node, j], linear.highs[node, j])
                    out += np.nan_to_num(x - linear.centres[node, j])[:, None] * linear.coefficients[node, j]
            return out
        left, right, x = a["left"][node], a["right"][node], data.column(a["features"][node])
        share = (
            np.isin(x, a["categories_right"][node])
            if node in a["categories_right"]
            else x > a["thresholds"][node]
        )
        share = np.where(np.isnan(x), a["missing_right"][node], share)[:, None]
        if known is not None and a["features"][node] not in known:
            share = a["weights"][right] / a["weights"][node]
        return (1 - share) * self.output(data, known, left) + share * self.output(data, known, right)

    def as_trees(self, schema):
        return [Tree.from_nodes(schema, **self.arrays)]


@attrs.define
class RandomTrees:
    """Learns nothing. Its nodes come in no order."""

    n_splits: int = 6
    is_linear: bool = False
    gives_tree: bool = False

    def prepare(self, data):
        return RandomTrainer(self, data)


@attrs.frozen
class RandomTrainer:
    settings: RandomTrees
    data: object

    def fit_member(self, task, out=None):
        random, n, k = np.random.default_rng(task.seed), 2 * self.settings.n_splits + 1, task.targets.shape[1]
        columns, free, leaves = self.data.schema.columns, list(1 + random.permutation(n - 1)), [0]
        left, right, weights, parents = np.full(n, -1), np.full(n, -1), random.uniform(1, 9, n), []
        while free:
            parents.append(leaves.pop(random.integers(len(leaves))))
            left[parents[-1]], right[parents[-1]] = free.pop(), free.pop()
            leaves += [left[parents[-1]], right[parents[-1]]]
        for node in reversed(parents):
            weights[node] = weights[left[node]] + weights[right[node]]
        features = random.integers(len(columns), size=n)
        numeric = [j for j, column in enumerate(columns) if column.kind != "category"]
        lows = random.normal(size=(n, 3))
        linear = LinearLeaves(
            features=random.choice([-1, *numeric], (n, 3)), coefficients=random.normal(size=(n, 3, k)),
            centres=lows + 0.5, lows=lows, highs=lows + 2,
        )  # fmt: skip
        arrays = {
            "left": left,
            "right": right,
            "features": features,
            "thresholds": [np.nan_to_num(random.choice(self.data.column(j))) for j in features],
            "values": random.random((n, k)),
            "weights": weights,
            "missing_right": random.random(n) < 0.5,
            "categories_right": {
                node: np.flatnonzero(random.random(len(columns[features[node]].categories)) < 0.5)
                for node in parents
                if features[node] not in numeric
            },
            "linear": linear if self.settings.is_linear else None,
        }
        member = Tree.from_nodes(self.data.schema, **arrays) if self.settings.gives_tree else Nodes(arrays)
        if out is not None:
            out[:] = member.output(self.data)
        return member


def bagged(y=Y, table=X, **settings):
    return ek.BaggingRegressor(RandomTrees(**settings), n_estimators=5, random_state=0).fit(table, y)


def mean_output(model, rows, known=None):
    return np.mean([member.output(model.read(rows), known) for member in model.committee_.members], axis=0)


@pytest.mark.parametrize("is_linear", [False, True])
@pytest.mark.parametrize("n_splits", [0, 1, 9, 140])
def test_packed_trees_and_their_export_give_the_members_own_output(n_splits, is_linear, monkeypatch):
    model = bagged(np.column_stack([Y, -Y]), n_splits=n_splits, is_linear=is_linear)
    expected = [mean_output(model, rows) for rows in (X, NEW)]
    monkeypatch.delattr(Nodes, "output")
    assert_allclose(model.predict(X), expected[0], atol=1e-13)
    assert_allclose(model.predict(NEW), expected[1], atol=1e-13)
    assert_array_equal(model.predict(X[5:6]), model.predict(X)[5:6])
    assert_array_equal(list(model.staged_predict(NEW))[-1], model.predict(NEW))
    assert_agrees(model, NEW)


@pytest.mark.parametrize("is_linear", [False, True])
@pytest.mark.parametrize("n_splits", [0, 1, 4, 20])
def test_shap_values_equal_those_from_every_subset_of_features(n_splits, is_linear):
    model, n = bagged(np.column_stack([Y, -Y]), n_splits=n_splits, is_linear=is_linear), X.shape[1]
    subsets = [frozenset(s) for size in range(n + 1) for s in itertools.combinations(range(n), size)]
    worths = {known: mean_output(model, NEW, known) for known in subsets}
    values = [
        sum((worths[s | {i}] - worths[s]) / (n * math.comb(n - 1, len(s))) for s in subsets if i not in s)
        for i in range(n)
    ]
    assert_allclose(model.shap_values(NEW), np.stack(values, axis=1), atol=1e-12)
    assert_allclose(model.expected_value_, worths[frozenset()][0])


def test_linear_leaves_are_bounded_and_agree_on_sparse_rows_and_many_threads():
    rows = np.random.default_rng(0).choice([0, 0, 0.3, -1.2, 1e300, -np.inf, np.nan], (30_000, 4))
    model = bagged(Y, rows[: len(Y)], is_linear=True).set_params(n_jobs=3)
    assert_allclose(model.predict(rows), mean_output(model, rows)[:, 0], atol=1e-13)
    assert_array_equal(model.predict(sparse.csr_array(rows)), model.predict(rows))
    assert_array_equal(model.shap_values(sparse.csr_array(rows[:9])), model.shap_values(rows[:9]))
    assert_agrees(model, rows[:500])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_booster_of_linear_trees_is_explained_exported_and_saved(n_classes, tmp_path):
    learner = RandomTrees(is_linear=True, gives_tree=True)
    model = ek.GradientBoostingClassifier(learner, n_estimators=4, learning_rate=0.3, random_state=0)
    model.fit(X, as_labels(Y, n_classes))
    assert_allclose(model.shap_values(NEW).sum(axis=1) + model.expected_value_, model.decision_function(NEW))
    assert_agrees(model, NEW)
    ek.save(model, tmp_path / "model")
    assert_array_equal(
        ek.load(tmp_path / "model", [RandomTrees]).predict_proba(NEW), model.predict_proba(NEW)
    )


@pytest.mark.parametrize("start", [3.0, [3.0, -1.0]])
def test_a_starting_constant_keeps_shap_and_export(start):
    class Shifted(Regressor, ek.Ensemble):
        aggregation = Aggregation("mean", start=start)

        def __sklearn_tags__(self):
            return ek.BaggingRegressor().__sklearn_tags__()

    model = Shifted(RandomTrees(), n_estimators=3).fit(X, np.column_stack([Y, -Y]))
    assert_allclose(model.predict(NEW), mean_output(model, NEW) + start)
    assert_allclose(model.shap_values(NEW).sum(axis=1) + model.expected_value_, model.predict(NEW))
    assert_agrees(model, NEW)


def test_a_pack_of_a_members_own_is_used(monkeypatch):
    class Sevens:
        def output(self, data):
            return np.full((len(data), 1), 7.0)

    monkeypatch.setattr(Nodes, "pack", staticmethod(lambda *arguments: Sevens()), raising=False)
    assert_array_equal(bagged().predict(NEW), 7 / 5)


SCHEMA = ek.DecisionStump().fit([[0, "a"], [1, "b"]], [0, 1]).schema_
STUMP = {
    "left": [1, -1, -1], "right": [2, -1, -1], "features": 0, "thresholds": 5, "values": [[0], [1], [2]],
    "weights": 1,
}  # fmt: skip
ONES = np.ones((3, 1))
LINE = LinearLeaves(
    features=np.zeros((3, 1), int),
    coefficients=-2 * ONES[:, None],
    centres=4 * ONES,
    lows=ONES,
    highs=9 * ONES,
)


def test_a_member_prints_as_rules():
    assert bagged(n_splits=1).estimators_[0].rules().count("if ") == 2
    member = Tree.from_nodes(SCHEMA, **STUMP, linear=LINE)
    assert ek.DecisionTreeRegressor().wrap(member, SCHEMA, None).rules() == (
        "if x[0] <= 5 or missing: 1 - 2 * (x[0] - 4)\nif x[0] > 5: 2 - 2 * (x[0] - 4)"
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"left": [0, -1, -1]}, "do not form a tree"),
        ({"left": [3, -1, -1]}, "do not form a tree"),
        ({"left": [2, -1, -1]}, "do not form a tree"),
        ({"left": [-1, 1, -1], "right": [-1, 2, -1]}, "do not form a tree"),
        ({"right": [2, 1, -1]}, "do not form a tree"),
        ({"right": [2, -1]}, "`right` must hold an integer"),
        ({"features": 0.5}, "`features` must hold an integer"),
        ({"features": 2}, "from 0 to 1"),
        ({"features": -1}, "from 0 to 1"),
        ({"features": 1}, "must list exactly"),
        ({"categories_right": {0: [0]}}, "must list exactly"),
        ({"features": 1, "categories_right": {0: [-1]}}, "positions among"),
        ({"features": 1, "categories_right": {0: [99]}}, "positions among"),
        ({"thresholds": np.nan}, "NaN"),
        ({"values": [0, 1, 2]}, "shape"),
        ({"values": [[0], [1], [np.inf]]}, "finite"),
        ({"weights": -1}, "negative"),
        ({"linear": attrs.evolve(LINE, features=LINE.features + 1)}, "kind 'category'"),
        ({"linear": attrs.evolve(LINE, features=LINE.features + 2)}, "from -1 to 1"),
        ({"linear": attrs.evolve(LINE, lows=ONES[1:])}, "a row for each"),
        ({"linear": attrs.evolve(LINE, coefficients=ONES)}, "shape"),
        ({"linear": attrs.evolve(LINE, highs=np.inf * ONES)}, "finite"),
        ({"linear": attrs.evolve(LINE, highs=0 * ONES)}, "low above"),
    ],
)
def test_a_wrong_table_is_refused_with_the_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        Tree.from_nodes(SCHEMA, **STUMP | change)


def test_a_tree_refuses_a_table_of_another_width():
    with pytest.raises(ValueError, match="for 2 features, not 5"):
        Tree.from_nodes(SCHEMA, **STUMP).output(bagged().read(NEW))
