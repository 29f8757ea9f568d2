"""Algorithms written from the manual alone match their papers, and get the whole framework for nothing."""

import ast
import re
from pathlib import Path

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn import tree
from sklearn.datasets import make_friedman1
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss, mean_squared_error

import ensemble_kit as ek
from ensemble_kit.core import Boosting, Classifier, Regressor
from ensemble_kit.losses import NewtonState
from ensemble_kit.protocols import Task
from examples.dart import DART
from examples.logitboost import LogitBoost
from examples.real_adaboost import RealAdaBoost
from examples.rotation_forest import RotatedTree, RotationForest

ROOT = Path(__file__).parents[2]
X, AMOUNTS = make_friedman1(500, 6, noise=1, random_state=0)
X = (X * 100).round()  # Few enough values for every split search to try them all.
TWO, THREE = AMOUNTS > 14, np.digitize(AMOUNTS, [12, 17])
PROBLEMS = {
    "LogitBoost": (LogitBoost, THREE),
    "LogitBoost, two classes": (LogitBoost, TWO),
    "Real AdaBoost": (RealAdaBoost, TWO),
    "DART": (DART, AMOUNTS),
    "rotation forest": (RotationForest, THREE),
}
SUMS = list(PROBLEMS)[:4]


def make(name, **settings):
    kind, y = PROBLEMS[name]
    return kind(**{"n_estimators": 15, "random_state": 0} | settings), y


def answers(model, rows):
    return model.predict_proba(rows) if hasattr(model, "classes_") else model.predict(rows)


@pytest.mark.parametrize("name", ["logitboost", "real_adaboost", "dart", "rotation_forest"])
def test_the_examples_import_only_documented_names(name):
    manual = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    nodes = ast.walk(ast.parse((ROOT / "examples" / f"{name}.py").read_text(encoding="utf-8")))
    ours = [node for node in nodes if isinstance(node, ast.ImportFrom) and "ensemble_kit" in node.module]
    assert ours
    for node in ours:
        assert f"from {node.module} import" in manual
        assert all(re.search(rf"\b{alias.name}\b", manual) for alias in node.names)


@pytest.mark.parametrize("learner", [None, tree.DecisionTreeRegressor(max_depth=1)])
def test_logitboost_is_the_algorithm_of_its_paper(learner):
    F, one_hot = np.zeros((len(X), 3)), np.eye(3)[THREE]
    for _ in range(6):
        p = softmax(F, axis=1)
        w = p * (1 - p)
        z = np.clip((one_hot - p) / w, -4, 4)
        stumps = [tree.DecisionTreeRegressor(max_depth=1).fit(X, z[:, j], w[:, j]) for j in range(3)]
        f = np.column_stack([stump.predict(X) for stump in stumps])
        F += 2 / 3 * (f - f.mean(axis=1, keepdims=True))
    assert_allclose(LogitBoost(learner, n_estimators=6).fit(X, THREE).predict_proba(X), softmax(F, axis=1))


@pytest.mark.parametrize("learner", [None, tree.DecisionTreeClassifier(max_depth=1)])
def test_real_adaboost_is_the_algorithm_of_its_paper(learner):
    F, w = np.zeros(len(X)), np.ones(len(X))
    for _ in range(6):
        p = (
            tree.DecisionTreeClassifier(max_depth=1)
            .fit(X, TWO, w)
            .predict_proba(X)[:, 1]
            .clip(1e-6, 1 - 1e-6)
        )
        F += np.log(p / (1 - p)) / 2
        w = np.exp(-np.where(TWO, F, -F))
    assert_allclose(RealAdaBoost(learner, n_estimators=6).fit(X, TWO).decision_function(X), F)


def test_dart_that_drops_every_tree_is_that_of_xgboost():
    xgboost = pytest.importorskip("xgboost")
    settings = {"n_estimators": 6, "learning_rate": 1.0, "max_depth": 2}
    ours = DART(**settings, drop_rate=1.0, min_samples_leaf=1, init="zero").fit(X, AMOUNTS)
    theirs = xgboost.XGBRegressor(
        **settings, booster="dart", rate_drop=1, reg_lambda=0, base_score=0, n_jobs=1
    )
    assert_allclose(ours.predict(X), theirs.fit(X, AMOUNTS).predict(X), rtol=1e-4)


def test_a_rotation_keeps_distances_and_mixes_features_in_groups_of_three():
    for member in make("rotation forest")[0].fit(X, THREE).estimators_:
        assert_allclose(member.rotation_ @ member.rotation_.T, np.eye(6), atol=1e-12)
        assert_array_equal(np.count_nonzero(member.rotation_, axis=0), 3)


@pytest.mark.parametrize("name", PROBLEMS)
def test_each_stage_is_the_model_of_that_many_rounds(name):
    model, y = make(name)
    model.fit(X, y)
    stages = list(model.staged_predict_proba(X) if hasattr(model, "classes_") else model.staged_predict(X))
    for size in (1, 7, 15):
        assert_allclose(stages[size - 1], answers(make(name, n_estimators=size)[0].fit(X, y), X), atol=1e-12)
    assert hasattr(model, "decision_function") == (name in SUMS[:3])


@pytest.mark.parametrize("name", SUMS)
def test_validation_follows_the_stages_and_keeps_the_best(name):
    model, y = make(name, n_estimators=40, n_iter_no_change=40)
    model.fit(X[:60], y[:60], X_val=X[60:], y_val=y[60:])
    whole = make(name, n_estimators=40)[0].fit(X[:60], y[:60])
    if hasattr(whole, "classes_"):
        losses = [log_loss(y[60:], stage.clip(1e-15)) for stage in whole.staged_predict_proba(X[60:])]
    else:
        losses = [mean_squared_error(y[60:], stage) / 2 for stage in whole.staged_predict(X[60:])]
    best = int(np.argmin(losses)) + 1
    assert_allclose(model.history_["validation_loss"], losses[:best])
    assert_array_equal(answers(model, X), answers(make(name, n_estimators=best)[0].fit(X[:60], y[:60]), X))


@pytest.mark.parametrize("name", PROBLEMS)
def test_they_can_be_compared_and_saved(name, tmp_path):
    model, y = make(name)
    assert ek.compare(X, y, models={"mine": model}, cv=3).best == "mine"
    ek.save(model.fit(X, y), tmp_path / "model")
    loaded = ek.load(tmp_path / "model", trusted=[type(model), RotatedTree])
    assert_array_equal(answers(loaded, X), answers(model, X))
    assert list(loaded.staged_score(X, y)) == list(model.staged_score(X, y))


@pytest.mark.parametrize("name", SUMS)
def test_sums_of_trees_have_shap_values_and_export(name):
    runtime = pytest.importorskip("onnxruntime")
    model, y = make(name)
    model.fit(X, y)
    scores = getattr(model, "decision_function", model.predict)(X)
    assert_allclose(model.shap_values(X).sum(axis=1) + model.expected_value_, scores, atol=1e-9)
    session = runtime.InferenceSession(ek.to_onnx(model).SerializeToString())
    assert_allclose(session.run(None, {"X": X})[-1], answers(model, X), atol=1e-9)


def test_a_warm_start_is_refused_once_members_have_been_reweighted():
    model = DART(n_estimators=5, drop_rate=0.9, warm_start=True, random_state=0).fit(X, AMOUNTS)
    with pytest.raises(ValueError, match="reweighted"):
        model.set_params(n_estimators=8).fit(X, AMOUNTS)


def test_gradient_boosting_learns_what_next_task_says():
    class OneFeature(ek.GradientBoostingRegressor):
        def next_task(self, run, turn):
            return attrs.evolve(super().next_task(run, turn), features=np.array([2]))

    assert OneFeature(n_estimators=5).fit(X, AMOUNTS).feature_importances_[2] == 1


@pytest.mark.parametrize("learner", [LinearRegression(), ek.LinearRegressor(), ek.DecisionTreeRegressor()])
def test_every_regressor_learns_the_targets_of_its_task(learner):
    class Other(Regressor, ek.Ensemble):
        def next_task(self, run, turn):
            weights = turn.random.uniform(1, 2, len(X))
            return Task(weights[:, None] * X[:, :1], weights)

    assert_allclose(Other(learner, n_estimators=2).fit(X, AMOUNTS).predict(X), X[:, 0], atol=1e-6)


@pytest.mark.parametrize(
    "learner", [tree.DecisionTreeClassifier(), ek.DecisionStump(), ek.DecisionTreeClassifier()]
)
def test_every_classifier_learns_the_labels_of_its_task(learner):
    class Other(Classifier, Boosting):
        def next_task(self, run, turn):
            return Task(np.eye(2)[(X[:, 0] > 50).astype(int)], np.ones(len(X)))

    assert_array_equal(Other(learner, n_estimators=2).fit(X, TWO).predict(X), X[:, 0] > 50)


def test_a_classifier_that_is_given_numbers_to_learn_says_what_to_do():
    class Forgetful(LogitBoost):
        learner_kind = None

    with pytest.raises(ValueError, match="learner_kind"):
        Forgetful(tree.DecisionTreeClassifier()).fit(X, THREE)


class Squares(NewtonState):
    def derivatives(self, scores):
        errors = scores[:, 0] - self.data.y
        return errors**2 / 2, errors, np.ones(len(errors))


class SquaresObjective:
    def bind(self, data):
        return Squares(self, data)


@pytest.mark.parametrize(
    "settings", [{}, {"estimator": LinearRegression(), "n_estimators": 5}, {"offset": 0}]
)
def test_an_objective_gives_the_model_of_the_same_loss(settings):
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    mine, built_in = (
        ek.GradientBoostingRegressor(loss=loss, learning_rate=0.3, random_state=0, **settings)
        for loss in (SquaresObjective(), "squared_error")
    )
    assert_allclose(
        mine.fit(X, AMOUNTS, weights).predict(X), built_in.fit(X, AMOUNTS, weights).predict(X), atol=1e-4
    )
