"""An outsider's fast learner, an outsider's ensemble, and callbacks."""

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LinearRegression

from ensemble_kit import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    BaggingRegressor,
    DecisionTreeRegressor,
    Ensemble,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    StackingRegressor,
    VotingRegressor,
)
from ensemble_kit.core import Regressor, estimator_class
from ensemble_kit.losses import AbsoluteError
from ensemble_kit.protocols import FastLearner, Task
from tests.samples import classification, regression

PREPARED = []


class SignLearner:
    """A constant on each side of 0 in the first feature: the fast protocol and nothing else."""

    def prepare(self, data):
        PREPARED.append(len(data))
        return SignTrainer(data)


@attrs.frozen
class SignTrainer:
    data: object

    def fit_member(self, task, out=None):
        sides = np.eye(2)[(self.data.column(0) > 0).astype(int)].T * (
            1 if task.counts is None else task.counts
        )
        member = SignMember(sides @ task.weighted_targets / (sides @ task.weights)[:, None])
        if out is not None:
            out[:] = member.output(self.data)
        return member


@attrs.frozen
class SignMember:
    values: np.ndarray

    def output(self, data):
        return self.values[(data.column(0) > 0).astype(int)]


@pytest.mark.parametrize(
    ("model", "problem"),
    [
        (BaggingRegressor(oob_score=True), regression()),
        (AdaBoostRegressor(), regression()),
        (GradientBoostingRegressor(subsample=0.5), regression()),
        (GradientBoostingClassifier(), classification(noise=2)),
        (GradientBoostingClassifier(), classification(noise=2, n_classes=3)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_outsiders_fast_learner_is_prepared_once_and_treated_as_ours(model, problem):
    X, y = np.sign(problem[0][:, :1]), problem[1]
    PREPARED.clear()
    outsider, ours = (
        clone(model).set_params(estimator=learner, n_estimators=12, random_state=0).fit(X, y)
        for learner in (SignLearner(), DecisionTreeRegressor(max_depth=1))
    )
    assert isinstance(SignLearner(), FastLearner)
    assert PREPARED == [400]
    method = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    assert_allclose(getattr(outsider, method)(X), getattr(ours, method)(X), atol=1e-8)
    assert_allclose(outsider.estimators_[0].predict(X), ours.estimators_[0].predict(X), atol=1e-8)


@pytest.mark.parametrize("make", [VotingRegressor, StackingRegressor])
def test_a_fast_learner_can_be_a_named_member(make):
    X, y = regression()
    model = make([("sign", SignLearner()), ("line", LinearRegression())]).fit(X, y)
    means = np.where(X[:, 0] > 0, y[X[:, 0] > 0].mean(), y[X[:, 0] <= 0].mean())
    assert_allclose(model.named_estimators_["sign"].predict(X), means)
    assert model.score(X, y) > 0.55


@estimator_class
class BayesianBagging(Regressor, Ensemble):
    concentration: float = 1.0

    def next_task(self, run, turn):
        weights = run.data.weights * turn.random.gamma(self.concentration, size=len(run.data))
        return Task.of(run.data, weights / weights.mean(), seed=turn.seed)


@pytest.mark.parametrize("learner", [DecisionTreeRegressor(min_samples_leaf=3), LinearRegression()], ids=repr)
def test_a_subclass_with_one_hook_is_a_whole_estimator(learner):
    X, y = regression()
    model = BayesianBagging(learner, n_estimators=8, concentration=0.5, random_state=0, n_jobs=1).fit(X, y)
    outputs = [member.predict(X) for member in model.estimators_]
    assert len(np.unique(outputs, axis=0)) == 8
    assert_allclose(model.predict(X), np.mean(outputs, axis=0))
    assert_array_equal(clone(model).set_params(n_jobs=3).fit(X, y).predict(X), model.predict(X))


@pytest.mark.parametrize("make", [RandomForestClassifier, AdaBoostClassifier, GradientBoostingClassifier])
def test_a_callback_sees_each_round_and_can_end_the_fit(make):
    (X, y), rounds = classification(), []
    model = make(n_estimators=30, random_state=0, callback=lambda one: rounds.append(one) or one.index == 4)
    model.fit(X, y)
    assert [one.index for one in rounds] == [0, 1, 2, 3, 4]
    assert_array_equal(
        model.predict_proba(X), make(n_estimators=5, random_state=0).fit(X, y).predict_proba(X)
    )
    assert_array_equal(
        [one.predictions for one in rounds], [member.predict(X) for member in model.estimators_]
    )
    for name, values in model.history_.items():
        assert_array_equal([one.metrics[name] for one in rounds], values)
    if make is not RandomForestClassifier:
        assert_allclose([one.scores for one in rounds], list(model.staged_decision_function(X)), atol=1e-9)


def test_a_subclass_of_adaboost_has_the_runs_state_to_itself():
    class WithState(AdaBoostClassifier):
        def start(self, run):
            super().start(run)
            run.state = 0

    X = np.random.default_rng(0).normal(size=(300, 3))
    y = X.sum(axis=1) > 0
    assert_array_equal(
        WithState().fit(X, y).estimator_weights_, AdaBoostClassifier().fit(X, y).estimator_weights_
    )


def test_a_loss_may_change_the_weights_that_its_leaf_value_is_given():
    class Normalising(AbsoluteError):
        def leaf_value(self, y, scores, weights):
            weights /= weights.sum()
            return super().leaf_value(y, scores, weights)

    X = np.random.default_rng(0).normal(size=(300, 3))
    mine, plain = (
        GradientBoostingRegressor(loss=loss, n_estimators=10, random_state=0).fit(X, X.sum(axis=1))
        for loss in (Normalising(), AbsoluteError())
    )
    assert_array_equal(mine.predict(X), plain.predict(X))


@pytest.mark.parametrize("n_rows", [1, 300])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("kind", [GradientBoostingClassifier, AdaBoostClassifier, RandomForestClassifier])
def test_each_stage_is_the_model_of_that_many_members(kind, n_classes, n_rows):
    X = np.random.default_rng(0).normal(size=(300, 3))
    y = X.sum(axis=1).argsort().argsort() * n_classes // 300
    stages = list(kind(n_estimators=40, random_state=0).fit(X, y).staged_predict_proba(X[:n_rows]))
    for size in (1, 2, 33, 34, 40):
        assert_array_equal(
            stages[size - 1], kind(n_estimators=size, random_state=0).fit(X, y).predict_proba(X[:n_rows])
        )
