"""Gradient boosting against XGBoost, LightGBM and scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import ensemble, linear_model
from sklearn.model_selection import ShuffleSplit

from ensemble_kit import GradientBoostingClassifier, GradientBoostingRegressor, LinearRegressor, losses
from tests.real_data import load_table
from tests.samples import classification, regression

lightgbm, xgboost = pytest.importorskip("lightgbm"), pytest.importorskip("xgboost")


@pytest.mark.parametrize("max_bins", [255, None])
@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic"])
@pytest.mark.parametrize(("l1", "l2", "least_gain"), [(0, 0, 0), (0, 5, 0), (1.5, 0, 0), (0.7, 2, 1.5)])
def test_penalised_leaves_and_gains_are_those_of_xgboost(max_bins, objective, l1, l2, least_gain):
    X, y = regression(200, noise=1.5)
    X, is_binary = (X * 25).round(), objective == "binary:logistic"
    X[np.random.default_rng(0).random(X.shape) < 0.05] = np.nan
    y, weights = y > 0 if is_binary else y, np.random.default_rng(1).uniform(0.5, 1.5, 200)
    ours = (GradientBoostingClassifier if is_binary else GradientBoostingRegressor)(
        n_estimators=4, learning_rate=0.3, max_depth=2, min_samples_leaf=1, max_bins=max_bins, init="zero",
        l1_regularization=l1, l2_regularization=l2, min_split_gain=least_gain,
    ).fit(X, y, weights)  # fmt: skip
    settings = {
        "objective": objective,
        "base_score": 0.5 * is_binary,
        "eta": 0.3,
        "max_depth": 2,
        "nthread": 1,
    }
    settings |= {"alpha": l1, "lambda": l2, "gamma": least_gain, "min_child_weight": 0}
    table = xgboost.DMatrix(X, y, weight=weights / weights.mean(), nthread=1)
    theirs = xgboost.train(settings, table, 4)

    scores = ours.decision_function(X) if is_binary else ours.predict(X)
    assert_allclose(scores, theirs.predict(table, output_margin=True), atol=1e-5)
    nodes = theirs.trees_to_dataframe()
    for number, tree in enumerate(estimator.member_ for estimator in ours.estimators_):
        gains = nodes["Gain"][(nodes["Tree"] == number) & (nodes["Feature"] != "Leaf")]
        assert_allclose(np.sort(tree.splits["gain"] * tree.gain_unit), np.sort(gains), rtol=1e-3)


@pytest.mark.parametrize("l2", [0, 30])
def test_linear_boosting_converges_to_least_squares(l2):
    X, y = regression()
    X[:, 3] = X[:, 0] * 1000 + X[:, 3] * 300
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = GradientBoostingRegressor(
        LinearRegressor(l2_regularization=l2), n_estimators=150, learning_rate=0.5
    )
    closed_form = linear_model.LinearRegression().fit(X, y, weights)
    assert_allclose(model.fit(X, y, weights).predict(X), closed_form.predict(X), atol=1e-6)


@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_linear_boosting_converges_to_the_generalised_linear_model(power):
    X, y = regression()
    y = np.exp(y / 2)
    ours = GradientBoostingRegressor(
        LinearRegressor(), loss=losses.Tweedie(power), n_estimators=60, learning_rate=1
    )
    theirs = linear_model.TweedieRegressor(power=power, alpha=0, solver="newton-cholesky", tol=1e-10)
    assert_allclose(ours.fit(X, y).predict(X), theirs.fit(X, y).predict(X), rtol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_linear_boosting_converges_to_logistic_regression(n_classes):
    X, y = classification(n_classes=n_classes, noise=1.5)
    ours = GradientBoostingClassifier(LinearRegressor(), n_estimators=150, learning_rate=0.5)
    theirs = linear_model.LogisticRegression(C=np.inf, tol=1e-10, max_iter=1000)
    assert_allclose(ours.fit(X, y).predict_proba(X), theirs.fit(X, y).predict_proba(X), atol=1e-4)


EQUAL = {"n_estimators": 60, "learning_rate": 0.15}
OURS = EQUAL | {"max_leaf_nodes": 15, "min_samples_leaf": 20, "max_bins": 255, "n_jobs": 1}
LIGHTGBM = EQUAL | {"num_leaves": 15, "min_child_samples": 20, "n_jobs": 1, "verbose": -1}
SCIKIT_LEARN = EQUAL | {"max_leaf_nodes": 15, "min_samples_leaf": 20, "max_depth": None, "random_state": 0}


def held_out_ratio(ours, theirs, X, y, mean_loss):
    X, y, totals = X.select_dtypes("number").fillna(0).to_numpy(float), np.asarray(y), np.zeros(2)
    for train, test in ShuffleSplit(3, test_size=0.5, random_state=0).split(X):
        totals += [mean_loss(model.fit(X[train], y[train]), X[test], y[test]) for model in (ours, theirs)]
    return totals[0] / totals[1]


@pytest.mark.parametrize(
    ("loss", "peer"),
    [
        (losses.SquaredError(), {"objective": "l2"}),
        (losses.AbsoluteError(), {"objective": "l1"}),
        (losses.Quantile(0.9), {"objective": "quantile", "alpha": 0.9}),
        (losses.Poisson(), {"objective": "poisson", "poisson_max_delta_step": 1e-9}),
        (losses.Gamma(), {"objective": "gamma"}),
        (losses.Tweedie(1.5), {"objective": "tweedie", "tweedie_variance_power": 1.5}),
        (losses.Huber(), None),  # LightGBM does not refit Huber's leaves.
    ],
    ids=repr,
)
def test_each_regression_loss_is_within_two_percent_of_a_peer(loss, peer):
    X, y = load_table("california_housing", None if peer else 4000)
    theirs = (
        lightgbm.LGBMRegressor(**LIGHTGBM, **peer)
        if peer
        else ensemble.GradientBoostingRegressor(loss="huber", **SCIKIT_LEARN)
    )
    link = getattr(loss, "link", np.asarray)

    def mean_loss(model, X, y):
        return (loss.value(y, link(model.predict(X))) - loss.value(y, link(y))).mean()

    assert held_out_ratio(GradientBoostingRegressor(loss=loss, **OURS), theirs, X, y / 1e5, mean_loss) < 1.02


@pytest.mark.parametrize(
    ("name", "table", "n_rows"),
    [
        ("log_loss", "magic_gamma", None),
        ("softmax", "covertype_100k", 10_000),
        ("exponential", "adult", 10_000),
    ],
)
def test_each_classification_loss_is_within_two_percent_of_a_peer(name, table, n_rows):
    X, y = load_table(table, n_rows)
    theirs = (
        ensemble.GradientBoostingClassifier(loss=name, **SCIKIT_LEARN)
        if name == "exponential"
        else lightgbm.LGBMClassifier(**LIGHTGBM, reg_lambda=1)
    )
    ours = GradientBoostingClassifier(loss=name, **OURS, l2_regularization=float(name != "exponential"))

    def mean_loss(model, X, y):
        right = model.predict_proba(X)[model.classes_ == y[:, None]]
        return (np.sqrt(1 / right - 1) if name == "exponential" else -np.log(right)).mean()

    assert held_out_ratio(ours, theirs, X, y, mean_loss) < 1.02


@pytest.mark.parametrize("settings", [{}, {"n_estimators": 50}], ids=repr)
def test_predicted_claims_add_up_to_the_observed(settings):
    X, y = load_table("fremtpl2_freq", 100_000)
    model = GradientBoostingRegressor(
        loss="poisson", exposure="Exposure", random_state=0, n_jobs=1, **settings
    )
    assert model.fit(X, y).predict(X).sum() == pytest.approx(y.sum(), rel=0.02)
