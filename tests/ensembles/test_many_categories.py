"""Default models on columns of many levels, where the right answer is known."""

import functools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import mean_absolute_error, mean_pinball_loss, root_mean_squared_error

import ensemble_kit as ek

SWITCHES = [8, 9, 31, 32, 33, 254, 255, 256, 257, 600]


class Towns:
    """A text column and a number. The first half of the rows is for training."""

    def __init__(self, n_levels, rows_per_level=30):
        self.n, self.random = max(3000, rows_per_level * n_levels), np.random.default_rng(n_levels)
        self.levels = self.random.integers(n_levels, size=2 * self.n)
        self.x, self.noise = self.random.uniform(-1, 1, 2 * self.n), self.random.normal(size=2 * self.n)
        self.effect = (
            self.random.choice([-1, 1], n_levels)[self.levels]
            * self.random.uniform(0.5, 1.5, n_levels)[self.levels]
        )
        self.X = pd.DataFrame({"town": np.char.add("t", self.levels.astype(str)), "x": self.x})

    def predicted(self, model, y):
        model.set_params(random_state=0).fit(self.X[: self.n], y[: self.n])
        return model.predict(self.X[self.n :])

    def error(self, model, truth, noise=0.2):
        """Against the truth, on new rows."""
        return root_mean_squared_error(truth[self.n :], self.predicted(model, truth + noise * self.noise))


def averaging(kind):
    return kind(n_estimators=20)


@pytest.mark.parametrize("n_levels", [*SWITCHES, 3000])
@pytest.mark.parametrize("linear_rounds", ["auto", 0])
def test_boosting_finds_a_slope_at_any_number_of_levels(request, n_levels, linear_rounds):
    """Without the towns, the error would be 0.6."""
    if (n_levels, linear_rounds) == (256, "auto"):
        request.applymarker(
            pytest.mark.xfail(strict=True, reason="0.161 here, and 0.150 with constant leaves")
        )
    towns, model = Towns(n_levels), ek.GradientBoostingRegressor(linear_rounds=linear_rounds)
    assert towns.error(model, towns.effect * towns.x) < 0.15


def test_linear_leaves_find_those_slopes_too():
    """A few towns' chance errors decide any one table's, so it takes the mean."""
    tables = map(Towns, [32, 255, 256, 257])
    assert np.mean([one.error(ek.GradientBoostingRegressor(), one.effect * one.x) for one in tables]) < 0.11


@pytest.mark.parametrize("n_levels", [31, 32, 256, 600])
@pytest.mark.parametrize("kind", [ek.RandomForestRegressor, ek.ExtraTreesRegressor, ek.BaggingRegressor])
def test_deep_trees_find_a_slope(kind, n_levels):
    towns = Towns(n_levels)
    assert towns.error(averaging(kind), towns.effect * towns.x) < 0.2


@pytest.mark.parametrize("n_levels", [31, 32, 256, 600])
@pytest.mark.parametrize(
    "make",
    [ek.GradientBoostingRegressor, ek.DecisionTreeRegressor, lambda: averaging(ek.RandomForestRegressor)],
)
def test_a_category_is_found_beside_a_much_stronger_feature(make, n_levels):
    """Without the towns, the error would be 1."""
    towns = Towns(n_levels)
    towns.X["x"] = steps = (towns.x * 2).round()
    assert towns.error(make(), 50 * steps + towns.effect) < 0.35


@pytest.mark.parametrize("n_levels", [31, 32, 300])
def test_a_quantile_follows_the_spread_of_each_level(n_levels):
    towns = Towns(n_levels, 100)
    spread = np.where(towns.effect > 0, 5.0, 1.0)
    y, new = spread * towns.noise, slice(towns.n, None)
    predicted = towns.predicted(ek.GradientBoostingRegressor(loss="quantile", quantile=0.9), y)
    loss = functools.partial(mean_pinball_loss, y[new], alpha=0.9)
    best, blind = loss(1.2816 * spread[new]), loss(np.full(towns.n, np.quantile(y, 0.9)))
    assert loss(predicted) < best + 0.3 * (blind - best)


@pytest.mark.parametrize("n_levels", [31, 32, 300])
def test_rates_are_found_under_very_unequal_exposures(n_levels):
    towns = Towns(n_levels)
    towns.X["hours"] = hours = towns.random.lognormal(1, 2, 2 * towns.n)
    counts = towns.random.poisson(np.exp(towns.effect / 2) * hours)
    predicted = towns.predicted(ek.GradientBoostingRegressor(loss="poisson", exposure="hours"), counts)
    assert mean_absolute_error(towns.effect[towns.n :] / 2, np.log(predicted / hours[towns.n :])) < 0.1


@pytest.mark.parametrize("n_levels", [31, 32, 300])
@pytest.mark.parametrize(
    "make",
    [
        ek.GradientBoostingClassifier,
        lambda: averaging(ek.RandomForestClassifier),
        lambda: ek.AdaBoostClassifier(ek.DecisionTreeClassifier(max_depth=6), n_estimators=20),
    ],
)
def test_many_classes_that_each_level_deals_out_in_its_own_way(make, n_levels):
    towns = Towns(n_levels)
    labels = (towns.levels + 5 * (towns.x > 0)) % 10
    assert np.mean(towns.predicted(make(), labels) == labels[towns.n :]) > 0.95


@pytest.mark.parametrize("n_levels", [32, 600, 100_000])
def test_a_column_of_noise_or_ids_costs_nothing(n_levels):
    towns = Towns(n_levels, 0)
    with_it = towns.error(ek.GradientBoostingRegressor(), towns.x, noise=1)
    towns.X = towns.X[["x"]]
    without = towns.error(ek.GradientBoostingRegressor(), towns.x, noise=1)
    assert np.hypot(with_it, 1) < 1.01 * np.hypot(without, 1)


@pytest.mark.parametrize("make", [ek.GradientBoostingRegressor, ek.RandomForestRegressor])
def test_long_sets_are_explained_exported_and_saved(make, tmp_path):
    towns = Towns(200)
    model = make(n_estimators=5)
    towns.predicted(model, towns.effect * towns.x + towns.effect + towns.noise / 5)
    assert all(tree.encoding.n_words[tree.splits["column"]].max() > 1 for tree in model.committee_.members)
    new = towns.X[-300:].copy()
    new.iloc[:2, 0] = [None, "unseen"]
    expected = model.predict(new)
    assert expected[2:].tolist() == [model.predict(new[i : i + 1])[0] for i in range(2, 300)]
    assert_allclose(model.shap_values(new).sum(axis=1) + model.expected_value_, expected, atol=1e-9)
    ek.save(model, tmp_path / "towns.model")
    assert_array_equal(ek.load(tmp_path / "towns.model").predict(new), expected)

    session = pytest.importorskip("onnxruntime").InferenceSession(ek.to_onnx(model).SerializeToString())
    inputs = {"town": new[["town"]].fillna("").to_numpy(object), "x": new[["x"]].to_numpy()}
    assert_allclose(session.run(None, inputs)[0].ravel(), expected, atol=1e-9)


def test_rules_list_the_levels_of_a_long_set():
    levels = np.tile(np.arange(40), 50)
    X = pd.DataFrame({"town": [f"t{level:02}" for level in levels], "late": np.arange(2000) >= 1000})
    model = ek.DecisionTreeRegressor(max_depth=2).fit(
        X, 9 * X["late"] + np.isin(levels, [3, 37]) * (2 * X["late"] - 1)
    )
    assert model.rules().count("if town in {t03, t37}:") == 2
