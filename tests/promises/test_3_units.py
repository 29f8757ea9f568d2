"""Promise 3: units do not matter."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

import ensemble_kit as ek
from tests.estimators import make
from tests.promises.problems import (
    assert_close,
    assert_same,
    every_estimator,
    every_regressor,
    every_supervised,
    every_supervised_tree_model,
    every_tree_regressor,
    fit_and_answer,
    numbers,
    quick,
    table,
    zeros_and_ones,
)


@every_estimator
@quick(5)
@given(
    seed=st.integers(0, 1000), power=st.integers(-200, 200), shift=st.floats(-1e4, 1e4), whole=st.booleans()
)
def test_scaling_and_shifting_the_features_changes_only_rounding(cls, seed, power, shift, whole):
    (X, y), new = numbers(cls, seed=seed), numbers(cls, seed=seed + 1)[0]
    if whole:  # Many ties, and new values that lie exactly between two old ones.
        X, new = 2 * X.round(), (2 * new).round()
    scales = 10.0**power * np.array([1, 0.3, 7, 1e-3])
    moved = fit_and_answer(cls, (X + shift) * scales, y, (new + shift) * scales)
    assert_close(moved, fit_and_answer(cls, X, y, new), 1e-6)


@every_regressor
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e-100, 0), (1e100, 0), (3, -1000)])
def test_scaling_and_shifting_the_target_changes_only_rounding(cls, scale, shift):
    (X, y), new = table(cls), table(cls, seed=1)[0]
    moved = fit_and_answer(cls, X, y * scale + shift, new)
    assert_close((moved - shift) / scale, fit_and_answer(cls, X, y, new), 1e-6)


@every_regressor
def test_a_target_far_from_0_is_learned_as_well(cls):
    (X, y), (new, truth) = numbers(cls, 400), numbers(cls, 400, seed=1)
    far = make(cls).fit(X, y + 1e9).score(new, truth + 1e9)
    assert far == pytest.approx(make(cls).fit(X, y).score(new, truth), abs=1e-3)


@every_supervised
@pytest.mark.parametrize("dtype", [float, np.int64, "datetime64[s]"])
def test_a_step_among_sixty_unix_seconds_is_found(cls, dtype):
    order = np.random.default_rng(0).permutation(60)
    X, y = (1_700_000_000 + order)[:, None].astype(dtype), (order >= 30).astype(int)
    is_right = zeros_and_ones(make(cls).fit(X, y), X) == y
    assert is_right[np.abs(order - 29.5) > 2].all()


@every_supervised
def test_thresholds_are_float64(cls):
    X, y = 1 + 1e-13 * (np.arange(100) % 2)[:, None], np.arange(100) % 2
    assert_same(zeros_and_ones(make(cls).fit(X, y), X), y)


@every_supervised_tree_model
def test_an_outlier_in_a_feature_is_only_its_largest_value(cls):
    X, y = numbers(cls, 300)
    plain = make(cls).fit(X, y).score(X, y)
    X[X[:, 0].argmax(), 0] = 1e300
    assert make(cls).fit(X, y).score(X, y) > plain - 0.03


@pytest.mark.parametrize(
    "model",
    [
        ek.DecisionTreeRegressor(max_depth=4),
        ek.RandomForestRegressor(n_estimators=5, bootstrap=False),
        ek.ExtraTreesRegressor(n_estimators=5, random_state=0),
        ek.GradientBoostingRegressor(n_estimators=3, learning_rate=1, min_samples_leaf=1),
    ],
    ids=lambda model: type(model).__name__,
)
def test_an_outlier_in_the_target_does_not_wash_out_the_other_rows(model):
    X = np.arange(200.0)[:, None]
    y = np.append(X[:-1, 0] >= 100, 1e12)
    assert_close(model.fit(X, y).predict(X[:-1]), y[:-1], 1e-3)


@every_tree_regressor
def test_bins_go_to_the_tail_of_a_column_that_is_nearly_all_0(cls):
    random = np.random.default_rng(0)
    X = random.permutation(np.append(np.zeros(9700), random.uniform(1, 2, 300)))[:, None]
    y = np.where(X[:, 0] > 0, X[:, 0] - 1.5, 0)
    model = make(cls, max_bins=255, min_samples_leaf=1, n_estimators=20).fit(X, y)
    assert model.score(X, y) > 0.97


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ek.RandomForestRegressor, RandomForestRegressor),
        (ek.BaggingRegressor, RandomForestRegressor),
        (ek.ExtraTreesRegressor, ExtraTreesRegressor),
    ],
)
def test_a_forest_has_no_staircase_from_binning(ours, theirs):
    X, new = np.random.default_rng(0).random((2, 20_000, 1))
    errors = [
        np.std(cls(n_estimators=5, random_state=0).fit(X, X[:, 0]).predict(new) - new[:, 0])
        for cls in (ours, theirs)
    ]
    assert errors[0] < 2 * errors[1]
