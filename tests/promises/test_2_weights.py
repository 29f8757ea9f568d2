"""Promise 2: weights are relative, and a row of weight 0 is an absent row."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import accuracy_score
from sklearn.model_selection import PredefinedSplit
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import ensemble_kit as ek
from tests.estimators import answers, make
from tests.promises.problems import (
    assert_close,
    assert_same,
    every_estimator,
    every_host,
    every_supervised,
    fit_and_answer,
    having,
    hosting,
    numbers,
    table,
    wants_classifier,
    zeros_and_ones,
)


@every_estimator
@pytest.mark.parametrize("bootstrap", [True, False])
def test_a_row_of_weight_0_is_an_absent_row(cls, bootstrap):
    X, y = table(cls)
    weights = np.random.default_rng(0).integers(3, size=len(y)).astype(float)
    is_kept = weights > 0
    X.loc[~is_kept, ["size", "colour"]] = 1e9, "only in absent rows"
    y[~is_kept] = 99
    with_zeros = make(cls, bootstrap=bootstrap).fit(X, y, sample_weight=weights)
    without = make(cls, bootstrap=bootstrap).fit(X[is_kept], y[is_kept], sample_weight=weights[is_kept])
    assert_same(answers(with_zeros, X), answers(without, X))


@having("oob_score")
def test_a_row_of_weight_0_is_neither_drawn_nor_scored(cls):
    X, y = numbers(cls)
    is_kept = np.arange(len(y)) % 4 > 0
    with_zeros = make(cls, oob_score=True, bootstrap=True).fit(X, y, sample_weight=is_kept)
    without = clone(with_zeros).fit(X[is_kept], y[is_kept])
    assert with_zeros.oob_score_ == without.oob_score_
    assert_same(with_zeros.estimators_samples_, np.flatnonzero(is_kept)[without.estimators_samples_])


@having("cv")
def test_folds_given_by_position_count_the_absent_rows_too(cls):
    X, y = numbers(cls)
    is_kept, folds = np.arange(len(y)) % 4 > 0, np.random.default_rng(0).integers(3, size=len(y))
    assert_same(
        fit_and_answer(cls, X, y, X, is_kept, cv=PredefinedSplit(folds), n_iter_no_change=3),
        fit_and_answer(
            cls, X[is_kept], y[is_kept], X, cv=PredefinedSplit(folds[is_kept]), n_iter_no_change=3
        ),
    )


@every_estimator
@pytest.mark.parametrize("weight", [1 / 200, 1e-300, 1e300])
def test_equal_weights_are_no_weights(cls, weight):
    X, y = table(cls)
    assert_same(fit_and_answer(cls, X, y, X, np.full(len(y), weight)), fit_and_answer(cls, X, y))


@every_estimator
def test_the_scale_of_the_weights_does_not_matter(cls):
    X, y = table(cls)
    weights, penalty = np.random.default_rng(0).uniform(0.1, 3, len(y)), {"l2_regularization": 2.0}
    expected = fit_and_answer(cls, X, y, X, weights, **penalty)
    for scale in (1e-7, 3e11):
        assert_close(fit_and_answer(cls, X, y, X, scale * weights, **penalty), expected)


def contradiction():
    """Each place has as many rows that say 0 as say 1, so only the weights can decide."""
    X, y = np.tile(np.arange(3.0), 100)[:, None], np.arange(300) % 2
    return X, y, np.where(y == (X[:, 0] > 0), 50.0, 1.0)


@every_supervised
def test_weights_decide_between_rows_that_disagree(cls):
    X, y, weights = contradiction()
    assert_same(zeros_and_ones(make(cls).fit(X, y, sample_weight=weights), [[0], [2]]), [0, 1])


@every_host
@pytest.mark.parametrize("kind", ["neighbours", "pipeline", "pipeline of neighbours"])
def test_weights_reach_a_plugged_in_learner_or_become_a_resample(cls, kind):
    X, y, weights = contradiction()
    if kind == "pipeline":
        learner = DecisionTreeClassifier() if wants_classifier(cls) else DecisionTreeRegressor()
    else:
        learner = KNeighborsClassifier(15) if wants_classifier(cls) else KNeighborsRegressor(15)
    learner = learner if kind == "neighbours" else make_pipeline(StandardScaler(), learner)
    for given, expected in ((weights, [0, 1]), (1 / weights, [1, 0])):
        model = hosting(cls, learner, n_estimators=3, learning_rate=0.5).fit(X, y, sample_weight=given)
        assert_same(zeros_and_ones(model, [[0], [2]]), expected)


def test_adaboost_hands_its_learner_weights_of_mean_1():
    class Recorder(DecisionTreeClassifier):
        def fit(self, X, y, sample_weight=None):
            self.mean_ = sample_weight.mean()
            return super().fit(X, y, sample_weight)

    X, y = numbers(ek.AdaBoostClassifier)
    model = hosting(ek.AdaBoostClassifier, Recorder(max_depth=1)).fit(X, y, np.arange(1, len(y) + 1))
    assert_close([member.mean_ for member in model.estimators_], np.ones(8))


@having("class_weight")
def test_class_weights_are_sample_weights(cls):
    X, y = numbers(cls)
    y[:40] = 0
    for class_weight, by_class in (({1: 4, 2: 0.5}, np.array([1, 4, 0.5])), ("balanced", 1 / np.bincount(y))):
        assert_close(
            fit_and_answer(cls, X, y, class_weight=class_weight), fit_and_answer(cls, X, y, X, by_class[y])
        )


@having("class_weight")
def test_a_class_of_weight_0_is_never_predicted(cls):
    X, y = numbers(cls)
    model = make(cls, class_weight={1: 0}).fit(X, y)
    assert set(model.predict(X)) == {0, 2}
    assert_close(model.predict_proba(X).sum(axis=1), 1)


@having("class_weight", "oob_score")
def test_the_out_of_bag_score_is_weighted_as_score_is_not_by_class(cls):
    X, y = numbers(cls)
    weights = np.random.default_rng(0).random(len(y))
    model = make(cls, n_estimators=30, oob_score=True, bootstrap=True, class_weight={1: 20}).fit(
        X, y, weights
    )
    expected = accuracy_score(y, model.oob_decision_function_.argmax(axis=1), sample_weight=weights)
    assert model.oob_score_ == pytest.approx(expected)
