"""Promise 8, for boosting: inputs on which a sum of members can overflow, stall or break a constraint."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.datasets import load_iris
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score

import ensemble_kit as ek
from tests.estimators import CLASSIFIERS, ENSEMBLES, answers, make
from tests.promises.problems import (
    across,
    assert_close,
    assert_same,
    every_classifier,
    having,
    numbers,
    target,
)

XOR = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]


@across(cls for cls in ENSEMBLES if cls.sequential)
def test_500_rounds_at_a_learning_rate_of_3_stay_finite(cls):
    X, y = load_iris(return_X_y=True)
    model = make(cls, learning_rate=3, n_estimators=500).fit(X, y)
    for values in (answers(model, X), model.feature_importances_, *model.history_.values()):
        assert np.isfinite(values).all()


class PerfectTheThirdTime:
    """Reads the answer from the first column, but gets one row wrong until two have been weighted up."""

    def fit(self, X, y, sample_weight):
        n_weighted_up = np.count_nonzero(sample_weight > sample_weight.min() * 1.001)
        self.wrong_row_ = n_weighted_up if n_weighted_up < 2 else -1

    def predict(self, X):
        return np.where(X[:, 1] == self.wrong_row_, 1 - X[:, 0], X[:, 0])


def test_a_perfect_member_outvotes_all_before_it():
    y = np.arange(1000) % 2
    X = np.column_stack([y, np.arange(1000)])
    model = ek.AdaBoostClassifier(PerfectTheThirdTime()).fit(X, y)
    assert len(model.estimators_) == len(model.estimator_weights_) == len(model.estimator_errors_) == 3
    assert model.estimator_weights_[2] > model.estimator_weights_[:2].sum()
    assert_same(model.predict(X), y)


def test_stumps_on_xor_get_an_error_that_says_what_to_try_and_that_works():
    with pytest.raises(ValueError, match=r"No stump beats chance.*max_depth=3"):
        ek.AdaBoostClassifier().fit(*XOR)
    model = ek.AdaBoostClassifier(ek.DecisionTreeClassifier(max_depth=3)).fit(*XOR)
    assert model.predict(XOR[0]).tolist() == XOR[1]


def test_adaboosts_probabilities_are_not_overconfident_on_iris():
    scores = cross_val_score(ek.AdaBoostClassifier(), *load_iris(return_X_y=True), scoring="neg_log_loss")
    assert -scores.mean() < 0.4


def test_adaboosts_probability_for_two_classes_is_expit_of_twice_the_score():
    X, y = numbers(ek.AdaBoostClassifier, n_classes=2)
    model = ek.AdaBoostClassifier().fit(X, y)
    assert_close(model.predict_proba(X)[:, 1], expit(2 * model.decision_function(X)))


@every_classifier
def test_the_top_probability_is_the_predicted_class(cls):
    X, y = load_iris(return_X_y=True)
    model, new = make(cls).fit(X, y), np.random.default_rng(0).uniform(0, 8, (500, 4))
    assert_same(model.predict_proba(new).argmax(axis=1), model.predict(new))


def test_100_small_classes_without_a_penalty_have_bounded_leaves_and_a_falling_loss():
    random = np.random.default_rng(0)
    y = np.repeat(np.arange(100), 16)
    X = random.normal(size=(100, 5))[y] + random.normal(0, 0.5, (1600, 5))
    model = ek.GradientBoostingClassifier(n_estimators=8, l2_regularization=0, random_state=0).fit(X, y)
    assert np.all(np.diff(model.history_["train_loss"]) < 0)
    assert np.abs(model.decision_function(X)).max() < 30


def test_classes_of_10_rows_in_50_000_never_blow_up_the_held_out_loss():
    random = np.random.default_rng(0)
    y = np.repeat(np.arange(7), [25_000, 20_000, 4_000, 970, 10, 10, 10])
    X, new = 4 * random.normal(size=(7, 4))[y] + random.normal(size=(2, len(y), 4))
    model = ek.GradientBoostingClassifier(n_estimators=40, random_state=0)
    losses = model.fit(X, y, X_val=new, y_val=y).history_["validation_loss"]
    assert losses[-1] == pytest.approx(log_loss(y, model.predict_proba(new)))
    assert np.all(losses < 1.1 * np.minimum.accumulate(losses)) and losses[-1] < losses[0] / 5


def assert_monotone(cls, **settings):
    random = np.random.default_rng(0)
    X = random.random((400, 2))
    y = target(cls, X[:, 0] + np.sin(12 * X[:, 0]) * X[:, 1] + random.exponential(size=400) + 1, n_classes=2)
    model = make(cls, n_estimators=20, monotonic_cst=[1, 0], **settings).fit(X, y)
    grid = np.array([(x, other) for other in np.linspace(0, 1, 9) for x in np.linspace(0, 1, 100)])
    found = answers(model, grid)
    steps = np.diff((found[:, 1] if cls in CLASSIFIERS else found).reshape(9, 100))
    assert steps.min() >= -1e-12 and steps.max() > 0


@having("monotonic_cst")
def test_a_monotone_constraint_holds(cls):
    assert_monotone(cls)


@pytest.mark.parametrize("loss", ["quantile", "absolute_error", "huber", "poisson", "gamma", "tweedie"])
def test_a_monotone_constraint_holds_under_every_loss(loss):
    assert_monotone(ek.GradientBoostingRegressor, loss=loss, quantile=0.9)
