"""Any loss with any learner, stopping, starting points, subsampling and constraints."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import linear_model, tree
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsRegressor

from ensemble_kit import (
    DecisionTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    LinearRegressor,
    RandomForestRegressor,
    losses,
)
from tests.samples import classification, regression

REGRESSION_LOSSES = ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]
every_learner = pytest.mark.parametrize(
    "learner",
    [
        None,
        DecisionTreeRegressor(max_depth=3),
        LinearRegressor(),
        tree.DecisionTreeRegressor(max_depth=3),
        KNeighborsRegressor(15),
    ],
    ids=["default", "direct tree", "linear", "foreign tree", "neighbours"],
)


@every_learner
@pytest.mark.parametrize("name", REGRESSION_LOSSES)
def test_every_regression_loss_works_with_any_learner(name, learner):
    (X, y), (X_new, y_new) = regression(), regression(seed=1)
    model = GradientBoostingRegressor(learner, loss=name, n_estimators=12, learning_rate=0.4, random_state=0)
    model.fit(X, np.exp(y / 3))
    assert model.score(X_new, np.exp(y_new / 3)) > 0.65
    if name != "huber":  # Its delta changes from round to round.
        assert (np.diff(model.history_["train_loss"]) < 1e-12).all()


@every_learner
@pytest.mark.parametrize(("name", "n_classes"), [("log_loss", 2), ("exponential", 2), ("softmax", 3)])
def test_every_classification_loss_works_with_any_learner(name, n_classes, learner):
    model = GradientBoostingClassifier(learner, loss=name, n_estimators=12, learning_rate=0.4, random_state=0)
    model.fit(*classification(n_classes=n_classes))
    assert model.score(*classification(seed=1, n_classes=n_classes)) > {2: 0.85, 3: 0.75}[n_classes]
    assert (np.diff(model.history_["train_loss"]) < 0).all()


@pytest.mark.parametrize("max_bins", [255, None])
def test_a_tree_refits_its_leaves_to_the_quantile_of_their_rows(max_bins):
    X, y = regression()
    model = GradientBoostingRegressor(
        loss=losses.Quantile(0.8), n_estimators=1, learning_rate=1, max_depth=3, max_bins=max_bins
    ).fit(X, y)
    by_leaf = pd.Series(y).groupby(model.estimators_[0].apply(X))
    expected = by_leaf.transform(lambda values: np.quantile(values, 0.8, method="averaged_inverted_cdf"))
    assert_allclose(model.predict(X), expected)


def test_another_learner_gets_the_best_step_along_its_output():
    X, y = regression()
    model = GradientBoostingRegressor(
        KNeighborsRegressor(), loss="absolute_error", n_estimators=1, learning_rate=1, init="zero"
    ).fit(X, y)
    direction = KNeighborsRegressor().fit(X, np.sign(y)).predict(X)
    least = min(np.abs(y - step * direction).mean() for step in np.linspace(0, 4, 4001))
    assert np.abs(y - model.predict(X)).mean() == pytest.approx(least, rel=1e-5)


class Squared:
    def value(self, y, scores):
        return (scores - y) ** 2 / 2

    def gradient(self, y, scores):
        return scores - y


class Logistic:
    def value(self, y, scores):
        return np.logaddexp(0, scores) - y * scores

    def gradient(self, y, scores):
        return expit(scores) - y

    def hessian(self, y, scores):
        return expit(scores) * expit(-scores)


@pytest.mark.parametrize("subsample", [1.0, 0.6])
def test_a_loss_of_the_users_gives_the_trees_of_the_built_in_one(subsample):
    settings = {"n_estimators": 10, "max_depth": 3, "subsample": subsample, "random_state": 0}
    X, y = regression()
    own, built_in = (
        GradientBoostingRegressor(loss=x, **settings).fit(X, y) for x in (Squared(), "squared_error")
    )
    assert_allclose(own.predict(X), built_in.predict(X), atol=1e-5)
    assert isinstance(own.estimators_[0], DecisionTreeRegressor)
    own, built_in = (
        GradientBoostingClassifier(loss=x, **settings).fit(X, y > 0) for x in (Logistic(), "log_loss")
    )
    assert_allclose(own.predict_proba(X), built_in.predict_proba(X), atol=1e-5)


def test_an_integer_means_that_many_rounds_on_all_rows():
    X, y = regression()
    model = GradientBoostingRegressor(n_estimators=37).fit(X, y)
    assert model.n_estimators_ == len(model.estimators_) == 37
    assert {estimator.describe().weight for estimator in model.estimators_} == {400}
    assert model.settings_["subsample"] == 1
    staged = [np.mean((y - predicted) ** 2) / 2 for predicted in model.staged_predict(X)]
    assert_allclose(model.history_["train_loss"], staged)


def test_training_ends_at_the_first_round_that_reaches_the_target_loss():
    history = GradientBoostingRegressor(n_estimators=500, target_loss=0.1).fit(*regression()).history_
    assert history["train_loss"][-1] <= 0.1 < history["train_loss"][-2]


@pytest.mark.parametrize("tol", [0, 0.01])
def test_training_ends_when_validation_stalls_and_keeps_the_best_round(tol):
    (X, y), (X_val, y_val), rounds = regression(noise=1), regression(seed=1, noise=1), []
    weights = np.random.default_rng(0).uniform(0.1, 3, 400)
    model = GradientBoostingRegressor(n_estimators=500, n_iter_no_change=7, tol=tol, callback=rounds.append)
    model.fit(X, y, X_val=X_val, y_val=y_val, sample_weight_val=weights)

    longer = GradientBoostingRegressor(n_estimators=len(rounds), random_state=model.seed_).fit(X, y)
    curve = [np.average((y_val - p) ** 2, weights=weights) / 2 for p in longer.staged_predict(X_val)]
    assert_allclose([one.metrics["validation_loss"] for one in rounds], curve)
    assert model.n_estimators_ == np.argmin(curve) + 1 == len(model.history_["validation_loss"])
    assert len(rounds) < model.n_estimators_ + 7 if tol else len(rounds) == model.n_estimators_ + 7


def test_validation_rows_are_held_out_of_training():
    model = GradientBoostingRegressor(n_estimators=500, n_iter_no_change=5, validation_fraction=0.25)
    model.fit(*regression(noise=1))
    assert model.n_estimators_ < 200
    assert model.estimators_[0].describe().weight == pytest.approx(300)


def test_each_round_draws_its_own_share_of_rows_and_features():
    draws = []

    class Recording(GradientBoostingRegressor):
        def next_task(self, run, turn):
            task = super().next_task(run, turn)
            draws.append(task.counts.copy())
            return task

    model = Recording(n_estimators=40, subsample=0.3, max_features=1, max_depth=1, random_state=0)
    model.fit(*regression())
    assert {counts.sum() for counts in draws} == {120}
    assert len(np.unique(draws, axis=0)) == 40
    assert {estimator.feature_importances_.argmax() for estimator in model.estimators_} == {0, 1, 2, 3}


def test_trees_grow_by_depth_or_by_best_leaf():
    def first_tree(**settings):
        return GradientBoostingRegressor(n_estimators=1, **settings).fit(*regression(3000)).estimators_[0]

    by_depth, by_leaf = first_tree(max_depth=6, min_samples_leaf=1), first_tree(max_leaf_nodes=11)
    assert (by_depth.get_depth(), by_leaf.get_n_leaves()) == (6, 11)
    assert by_depth.get_n_leaves() > 55


def test_a_fitted_model_to_start_from_is_used_as_it_is_and_any_other_is_fitted():
    X, y = regression()
    for init in (linear_model.LinearRegression().fit(X[:20], y[:20]), linear_model.LinearRegression()):
        model = GradientBoostingRegressor(n_estimators=5, init=init, random_state=0).fit(X, y)
        start = (init if hasattr(init, "coef_") else init.fit(X, y)).predict(X)
        rest = GradientBoostingRegressor(n_estimators=5, init="zero", random_state=0).fit(X, y - start)
        assert_allclose(model.predict(X), start + rest.predict(X), atol=1e-9)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_boosting_from_a_boosted_model_goes_on_where_it_ended(n_classes):
    X, y = classification(n_classes=n_classes)
    first, whole = (GradientBoostingClassifier(n_estimators=n, max_depth=2).fit(X, y) for n in (5, 10))
    second = GradientBoostingClassifier(n_estimators=5, max_depth=2, init=first).fit(X, y)
    assert_allclose(second.predict_proba(X), whole.predict_proba(X), atol=1e-7)


@every_learner
def test_an_offset_is_added_to_the_score_and_hidden_from_the_members(learner):
    X, y = regression()
    frame = pd.DataFrame(X, columns=list("abcd")).assign(known=np.random.default_rng(0).normal(size=400) * 9)
    model = GradientBoostingRegressor(learner, n_estimators=5, offset="known").fit(frame, y + frame["known"])
    plain = GradientBoostingRegressor(learner, n_estimators=5).fit(X, y)
    assert_allclose(model.predict(frame), plain.predict(X) + frame["known"], atol=1e-6)


@pytest.mark.parametrize("n_estimators", [30, "auto"])
def test_an_exposure_scales_the_prediction_and_travels_through_folds(n_estimators):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"young": random.random(4000) < 0.3, "years": random.uniform(0.1, 5, 4000)})
    expected = np.where(X["young"], 2, 0.5) * X["years"]
    y = random.poisson(expected)
    model = GradientBoostingRegressor(
        loss="poisson", exposure="years", n_estimators=n_estimators, learning_rate=0.3, random_state=0
    )
    assert_allclose(cross_val_predict(model, X, y, cv=2), expected, rtol=0.1)
    assert_allclose(model.fit(X, y).predict(X.assign(years=X["years"] * 3)), 3 * model.predict(X))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"exposure": 0}, "log link"),
        ({"offset": "nothing"}, "nothing"),
        ({"loss": "poisson"}, "at least 0"),
        ({"estimator": LinearRegressor(), "max_depth": 2}, "max_depth"),
    ],
)
def test_settings_that_cannot_work_name_their_cause(settings, cause):
    with pytest.raises(ValueError, match=cause):
        GradientBoostingRegressor(**settings).fit(*regression())


def along(model, X, feature):
    """(20, 30) the predictions of 20 rows as one feature rises."""
    rows = np.repeat(X[:20], 30, axis=0)
    rows[:, feature] = np.tile(np.linspace(-1, 1, 30), 20)
    return getattr(model, "decision_function", model.predict)(rows).reshape(20, 30)


@pytest.mark.parametrize(
    "model",
    [
        *(
            GradientBoostingRegressor(loss=x, n_estimators=25, subsample=0.7)
            for x in [*REGRESSION_LOSSES, Squared()]
        ),
        GradientBoostingRegressor(),
        GradientBoostingClassifier(),
        RandomForestRegressor(n_estimators=10),
    ],
    ids=lambda model: f"{type(model).__name__}-{str(getattr(model, 'loss', ''))[:14]}",
)
def test_a_monotone_constraint_holds_whatever_the_loss(model):
    X, y = regression(noise=1)
    X[::9, 0] = np.nan
    model.set_params(monotonic_cst={0: 1, 1: -1}, random_state=0)
    model.fit(X, y > 0 if hasattr(model, "predict_proba") else np.exp(y / 3))
    assert np.diff(along(model, X, 0)).min() >= 0 >= np.diff(along(model, X, 1)).max()
    assert np.ptp(along(model, X, 0), axis=1).min() > 0.2


@pytest.mark.parametrize("n_estimators", [30, "auto"])
@pytest.mark.parametrize("groups", ["no_interactions", [[0], [1, 2]], None], ids=repr)
def test_features_kept_apart_have_effects_that_add_up(n_estimators, groups):
    X, y = regression()
    model = GradientBoostingRegressor(n_estimators=n_estimators, interaction_cst=groups, random_state=0)
    effects = np.diff(along(model.fit(X, y), X, 0))
    assert np.allclose(effects, effects[0], atol=1e-9) == (groups is not None)
