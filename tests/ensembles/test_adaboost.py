"""AdaBoost against scikit-learn's SAMME and against Drucker's recipe."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, tree
from sklearn.neighbors import KNeighborsClassifier

from ensemble_kit import AdaBoostClassifier, AdaBoostRegressor, DecisionStump, DecisionTreeRegressor
from tests.samples import classification, regression


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("rate", [1.0, 0.4])
@pytest.mark.parametrize(
    "learner", [DecisionStump(criterion="gini"), tree.DecisionTreeClassifier(max_depth=1)]
)
def test_votes_are_half_those_of_scikit_learn(n_classes, rate, learner):
    X, y = classification(n_classes=n_classes)
    weights, settings = (
        np.random.default_rng(0).uniform(0.5, 2, 400),
        {"n_estimators": 20, "learning_rate": rate},
    )
    ours = AdaBoostClassifier(learner, **settings).fit(X, y, weights)
    theirs = ensemble.AdaBoostClassifier(**settings).fit(X, y, weights)
    assert_allclose(ours.estimator_errors_, theirs.estimator_errors_)
    assert_allclose(2 * ours.estimator_weights_, theirs.estimator_weights_)
    assert_array_equal(ours.predict(X), theirs.predict(X))


def test_training_ends_at_the_first_round_that_reaches_the_target_error():
    X, y = classification()
    errors = 1 - np.array(list(AdaBoostClassifier(target_error=0.08).fit(X, y).staged_score(X, y)))
    assert errors[-1] <= 0.08 + 1e-12 < errors[:-1].min()


def test_a_learner_without_weights_is_boosted_by_resampling():
    model = AdaBoostClassifier(KNeighborsClassifier(25), n_estimators=8, random_state=0).fit(
        *classification()
    )
    assert model.estimator_errors_[1:].min() > model.estimator_errors_[0]
    assert model.score(*classification(seed=1)) > 0.85


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
def test_the_regressor_follows_drucker_round_by_round(loss):
    (X, y), rounds, weights = regression(), [], np.full(400, 1 / 400)
    model = AdaBoostRegressor(
        loss=loss, n_estimators=9, learning_rate=0.7, random_state=0, callback=rounds.append
    )
    outputs = np.array([estimator.predict(X) for estimator in model.fit(X, y).estimators_])
    assert len(rounds) == 9
    for one, output in zip(rounds, outputs, strict=True):
        assert_allclose(one.sample_weight, weights)
        share = np.abs(output - y) / np.abs(output - y).max()
        losses = {"linear": share, "square": share**2, "exponential": 1 - np.exp(-share)}[loss]
        beta = weights @ losses / (1 - weights @ losses)
        assert one.weight == pytest.approx(0.7 * np.log(1 / beta))
        weights = weights * beta ** (0.7 * (1 - losses))
        weights /= weights.sum()
    median = np.quantile(outputs, 0.5, axis=0, weights=model.estimator_weights_, method="inverted_cdf")
    assert_array_equal(model.predict(X), median)


def test_the_regressor_beats_its_member_and_matches_scikit_learn():
    models = AdaBoostRegressor(random_state=0), ensemble.AdaBoostRegressor(random_state=0)
    ours, theirs, alone = (
        model.fit(*regression(1000)).score(*regression(2000, seed=1))
        for model in (*models, DecisionTreeRegressor(max_depth=3))
    )
    assert ours > max(theirs - 0.015, alone + 0.05)
