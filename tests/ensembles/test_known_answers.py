"""Problems whose truth is known. Each default model must come near it, and near a peer's defaults."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit
from sklearn import ensemble, metrics

import ensemble_kit as ek
from ensemble_kit import GradientBoostingClassifier, GradientBoostingRegressor

lightgbm = pytest.importorskip("lightgbm")
N_NEW = 4000
PEER = {"verbose": -1, "n_jobs": 1}


def table(n_rows, seed=0, n_columns=4):
    """A generator, and the training rows followed by the new ones."""
    random = np.random.default_rng(seed)
    return random, random.normal(size=(n_rows + N_NEW, n_columns))


def regressor(**settings):
    return GradientBoostingRegressor(random_state=0, **settings)


def distance(model, X, y, truth, n_rows):
    """From the truth on new rows, as a share of the truth's own spread."""
    predicted = model.fit(X[:n_rows], y[:n_rows]).predict(X[n_rows:])
    return metrics.root_mean_squared_error(truth[n_rows:], predicted) / truth.std()


SHAPES = {
    "main effects": lambda X: np.sin(2 * X[:, 0]) + np.abs(X[:, 1]) + (X[:, 2] > 0.5),
    "interaction": lambda X: 2.0 * ((X[:, 0] > 0) ^ (X[:, 1] > 0)),
}
REGRESSORS = {
    "boosting": (regressor(), lightgbm.LGBMRegressor(**PEER)),
    **{
        name: tuple(getattr(library, name)(n_estimators=30, random_state=0) for library in (ek, ensemble))
        for name in ("RandomForestRegressor", "ExtraTreesRegressor", "BaggingRegressor")
    },
}


@pytest.mark.parametrize("noise", ["normal", "heavy tails"])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", REGRESSORS)
def test_regression_is_near_the_truth_and_a_peer(name, shape, noise):
    random, X = table(2000)
    truth = SHAPES[shape](X)
    y = truth + 0.3 * (random.normal(size=len(X)) if noise == "normal" else random.standard_t(3, len(X)))
    ours, theirs = (distance(model, X, y, truth, 2000) for model in REGRESSORS[name])
    assert ours < min(0.45, 1.1 * theirs + 0.02)


@pytest.mark.parametrize("n_rows", [19, 20, 21, 50, 178, 255, 256, 257, 3333, 3340, 6660, 6670])
def test_no_size_at_which_the_method_changes_is_a_cliff(n_rows):
    """Rows are first held out at 20, outnumber the bins at 256, and give 500 and 1,000 held-out rows."""
    random, X = table(n_rows, n_columns=3)
    truth = 2 * X[:, 0] + X[:, 1]
    y = truth + random.normal(size=len(X))
    assert distance(regressor(), X, y, truth, n_rows) < 2.1 / n_rows ** (1 / 3)


@pytest.mark.parametrize("n_classes", [2, 3, 9])
@pytest.mark.parametrize("rarest", [0.02, 1.0])
def test_class_probabilities_are_near_the_truth_and_a_peer(n_classes, rarest):
    random, X = table(2500)
    odds = np.exp(X[:, :2] @ random.normal(size=(2, n_classes))) * np.linspace(rarest, 1, n_classes)
    truth = odds / odds.sum(axis=1, keepdims=True)
    y = (truth.cumsum(axis=1) < random.random((len(X), 1))).sum(axis=1)
    ours, theirs = (
        (truth * np.log(truth / model.fit(X[:2500], y[:2500]).predict_proba(X)))[2500:].sum(axis=1).mean()
        for model in (GradientBoostingClassifier(random_state=0), lightgbm.LGBMClassifier(**PEER))
    )
    assert ours < min(0.01 * (n_classes + 1), theirs)


def test_weights_move_the_probabilities_to_the_weighted_truth():
    random, X = table(3000)
    y = random.random(len(X)) < expit(X[:, 0] - 2)
    model = GradientBoostingClassifier(random_state=0).fit(X[:3000], y[:3000], np.where(y[:3000], 5, 1))
    assert np.abs(model.predict_proba(X[3000:])[:, 1] - expit(X[3000:, 0] - 2 + np.log(5))).mean() < 0.07


@pytest.mark.parametrize("repeats", ["three times", "bootstrap", "oversampled class"])
def test_repeated_rows_are_not_memorised(repeats):
    random, X = table(1000)
    y = random.random(len(X)) < expit(X[:, 0] - 1.5)
    rows = {
        "three times": np.tile(np.arange(1000), 3),
        "bootstrap": random.integers(1000, size=3000),
        "oversampled class": np.repeat(np.arange(1000), np.where(y[:1000], 4, 1)),
    }[repeats]
    truth = expit(X[1000:, 0] - 1.5 + np.log(4 if repeats == "oversampled class" else 1))
    model = GradientBoostingClassifier(random_state=0).fit(X[rows], y[rows])
    assert np.abs(model.predict_proba(X[1000:])[:, 1] - truth).mean() < 0.1


@pytest.mark.parametrize("kind", [ek.RandomForestClassifier, ek.BaggingClassifier])
def test_out_of_bag_scores_find_nothing_in_repeated_coin_tosses(kind):
    random = np.random.default_rng(0)
    X, y = np.tile(random.normal(size=(400, 3)), (2, 1)), np.tile(random.integers(2, size=400), 2)
    model = kind(oob_score=True, random_state=0).fit(X, y)
    assert model.oob_score_ == pytest.approx(0.5, abs=0.07)
    assert model.oob_permutation_importance(X, y).importances_mean.max() < 0.04


def test_a_stack_does_not_trust_a_member_that_memorises_repeated_rows():
    random, X = table(500)
    y, rows = X[:, 0] + random.normal(size=len(X)), np.tile(np.arange(500), 2)
    members = [("tree", ek.DecisionTreeRegressor()), ("line", ek.LinearRegressor())]
    stack = ek.StackingRegressor(members, random_state=0).fit(X[rows], y[rows])
    assert metrics.root_mean_squared_error(X[500:, 0], stack.predict(X[500:])) < 0.25


def test_cells_of_a_small_grid_are_learned_one_by_one():
    random = np.random.default_rng(0)
    X, means = random.integers(0, 6, (5000, 2)), random.normal(size=(6, 6))
    truth = means[tuple(X.T)]
    assert np.abs(regressor().fit(X, truth + random.normal(size=5000)).predict(X) - truth).mean() < 0.1


def with_wild_targets(n_rows, n_wild, wild):
    random, X = table(n_rows, n_columns=3)
    X[:n_rows, 2].sort()  # As a time would be, so that the wild rows are neighbours.
    y = 50 + 6 * X[:, 0] + 3 * X[:, 1] + random.normal(size=len(X))
    y[:n_wild] = wild
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


@pytest.mark.parametrize("wild", [-1e7, 1e7])
@pytest.mark.parametrize(
    "settings",
    [
        {"loss": "absolute_error"},
        {"loss": "huber"},
        {"loss": "huber", "n_estimators": 150},
        {"loss": "quantile", "quantile": 0.05},
        {"loss": "quantile", "quantile": 0.95},
    ],
    ids=repr,
)
def test_robust_losses_ignore_wild_targets(settings, wild):
    X, y, X_new, y_new = with_wild_targets(600, 10, wild)
    assert np.abs(regressor(**settings).fit(X, y).predict(X_new) - y_new).max() < 100


@pytest.mark.parametrize("wild", [3e3, 1e9])
@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
@pytest.mark.parametrize("seed", range(3))
def test_one_wild_target_does_not_decide_the_rounds(seed, loss, wild):
    X, y, X_new, y_new = with_wild_targets(1000, 1, wild)
    model = GradientBoostingRegressor(loss=loss, random_state=seed).fit(X, y)
    assert np.median(np.abs(model.predict(X_new) - y_new)) < 1


@pytest.mark.parametrize("where", ["training", "validation"])
def test_nor_does_it_with_given_validation_rows(where):
    X, y, X_new, y_new = with_wild_targets(1000, int(where == "training"), 1e7)
    y_val = np.r_[1e7 if where == "validation" else y_new[0], y_new[1:300]]
    model = regressor().fit(X, y, X_val=X_new[:300], y_val=y_val)
    assert np.median(np.abs(model.predict(X_new) - y_new)) < 1


@pytest.mark.parametrize("size", [20, 100, 1e6])
def test_outliers_that_a_feature_explains_are_learned(size):
    random, X = table(0)
    X[:, 0], y = np.arange(len(X)) % 500 == 0, random.normal(size=len(X))
    y += size * X[:, 0]
    assert regressor().fit(X, y).predict(X[::500]).mean() == pytest.approx(size, rel=0.15)


@pytest.mark.parametrize("has_validation", [False, True])
@pytest.mark.parametrize("quantile", [0.05, 0.25, 0.9])
def test_a_quantile_covers_its_share_of_new_rows_and_follows_the_spread(quantile, has_validation):
    random, X = table(3000)
    y = 5 * np.sin(2 * X[:, 0]) + 3 * X[:, 2] + np.where(X[:, 1] > 0, 3, 1) * random.normal(size=len(X))
    given = {"X_val": X[2000:3000], "y_val": y[2000:3000]} if has_validation else {}
    model = regressor(loss="quantile", quantile=quantile).fit(X[:2000], y[:2000], **given)
    is_below = y[3000:] <= model.predict(X[3000:])
    assert is_below.mean() == pytest.approx(quantile, abs=0.025)
    assert is_below[X[3000:, 1] > 0].mean() == pytest.approx(quantile, abs=0.06)


@pytest.mark.parametrize("loss", ["tweedie", "gamma", "poisson"])
def test_predicted_amounts_add_up_to_the_observed(loss):
    random, X = table(4000)
    has_claim = random.random(len(X)) < (1 if loss == "gamma" else expit(X[:, 0] - 3))
    y = (has_claim * random.lognormal(6 + X[:, 1] / 2, 1.3))[:4000]
    y = random.poisson(np.exp(X[:4000, 0] / 2 - 2)) if loss == "poisson" else y
    predicted = regressor(loss=loss).fit(X[:4000], y).predict(X)
    assert predicted[:4000].sum() == pytest.approx(y.sum())
    assert predicted[4000:].sum() == pytest.approx(y.sum(), rel=0.08)


@pytest.mark.parametrize(
    "settings", [{"loss": "tweedie"}, {"loss": "quantile", "quantile": 0.8}, {}], ids=repr
)
def test_the_chosen_start_and_shift_give_the_same_model_again(settings):
    X, y, X_new, _ = with_wild_targets(300, 1, 1e6)
    chosen = regressor(**settings).fit(X, y)
    again = regressor(n_estimators=chosen.n_estimators_, **settings, **chosen.settings_).fit(X, y)
    assert_array_equal(again.predict(X_new), chosen.predict(X_new))
