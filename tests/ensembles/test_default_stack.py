"""A default stack of classifiers is no worse than its best member."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.svm import SVC, LinearSVC

import ensemble_kit as ek


def logistic_problem(n_classes, n_rows=800):
    random = np.random.default_rng(n_classes)
    X = random.normal(size=(n_rows + 4000, 4))
    y = (2 * X @ random.normal(size=(4, n_classes)) + random.gumbel(size=(len(X), n_classes))).argmax(axis=1)
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


@pytest.mark.parametrize(("n_classes", "passthrough"), [(2, False), (3, True), (12, False)])
def test_weak_members_do_not_spoil_the_true_model(n_classes, passthrough):
    X, y, X_new, y_new = logistic_problem(n_classes)
    members = [
        ("constant", DummyClassifier(strategy="constant", constant=0)),
        ("line", LogisticRegression()),
        ("forest", ek.RandomForestClassifier(n_estimators=10)),
        ("tree", ek.DecisionTreeClassifier()),
    ]
    stack = ek.StackingClassifier(members, passthrough=passthrough, random_state=0).fit(X, y)
    ours, best = (log_loss(y_new, m.predict_proba(X_new)) for m in (stack, stack.named_estimators_.line))
    assert ours < 1.015 * best


@pytest.mark.parametrize("member", [LinearSVC(), ek.Encoded(RidgeClassifier())], ids=["plain", "encoded"])
def test_scores_become_probabilities(member):
    X, y, X_new, y_new = logistic_problem(2)
    ours, best = (
        log_loss(y_new, model.fit(X, y).predict_proba(X_new))
        for model in (ek.StackingClassifier([("member", member)]), LogisticRegression())
    )
    assert ours < 1.03 * best


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_final_learner_of_the_users_sees_probabilities_and_scores(n_classes):
    X, y, X_new, _ = logistic_problem(n_classes)
    line, svm = LogisticRegression().fit(X, y), LinearSVC().fit(X, y)
    stack = ek.StackingClassifier(
        [("a", line), ("b", svm)], final_estimator=LogisticRegression(), cv="prefit"
    )
    shown = np.column_stack([line.predict_proba(X_new)[:, n_classes == 2 :], svm.decision_function(X_new)])
    assert_allclose(stack.fit(X, y).predict_proba(X_new), stack.final_estimator_.predict_proba(shown))


def test_scores_for_pairs_of_classes_give_way_to_labels():
    X, y, X_new, y_new = logistic_problem(4, 300)
    stack = ek.StackingClassifier([("svm", SVC(decision_function_shape="ovo"))]).fit(X, y)
    assert stack.score(X_new, y_new) > stack.estimators_[0].score(X_new, y_new) - 0.01


def test_a_saved_stack_keeps_its_scores_and_log_odds(tmp_path):
    X, y, X_new, _ = logistic_problem(3, 200)
    stack = ek.StackingClassifier([("svm", LinearSVC()), ("tree", ek.DecisionTreeClassifier())]).fit(X, y)
    ek.save(stack, tmp_path / "model")
    loaded = ek.load(tmp_path / "model", trusted=[LinearSVC])
    assert_array_equal(loaded.predict_proba(X_new), stack.predict_proba(X_new))
