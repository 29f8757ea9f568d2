"""A classifier that takes only the labels 0 to k - 1 is a member like any other."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import ensemble_kit as ek

HOSTS = {
    "hard voting": lambda learner: ek.VotingClassifier([("x", learner)]),
    "soft voting": lambda learner: ek.VotingClassifier(
        [("x", make_pipeline(StandardScaler(), learner))], voting="soft"
    ),
    "stacking": lambda learner: ek.StackingClassifier([("x", learner)], final_estimator=learner, cv=2),
    "bagging": lambda learner: ek.BaggingClassifier(learner, n_estimators=3, max_features=2),
    "adaboost": lambda learner: ek.AdaBoostClassifier(learner, n_estimators=3),
    "encoded": ek.Encoded,
    "init": lambda learner: ek.GradientBoostingClassifier(init=learner, n_estimators=2),
}


def booster():
    return XGBClassifier(n_estimators=3, max_depth=2, n_jobs=1)


def problem():
    X = np.random.default_rng(4).normal(size=(150, 3))
    return X, np.digitize(X.sum(axis=1), [-0.7, 0.7])


@pytest.mark.parametrize("labels", [["high", "low", "mid"], [-1, 1, 2]])
@pytest.mark.parametrize("host", HOSTS.values(), ids=HOSTS)
def test_other_labels_give_the_model_that_numbered_ones_do(host, labels):
    (X, codes), labels = problem(), np.array(labels)
    model, plain = (host(booster()).set_params(random_state=0).fit(X, y) for y in (labels[codes], codes))
    assert_allclose(model.predict_proba(X), plain.predict_proba(X))
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), labels[plain.predict(X)])
    if not isinstance(model, ek.Encoded | ek.GradientBoostingClassifier):
        assert_array_equal(model.estimators_[0].predict(X), labels[plain.estimators_[0].predict(X)])


def test_a_draw_may_lack_a_class():
    y = np.array([0] * 30 + [1] + [2] * 30)
    X = y[:, None].astype(float)
    model = ek.BaggingClassifier(booster(), n_estimators=8, random_state=0).fit(X, y)
    assert [0, 2] in [member.classes_.tolist() for member in model.estimators_]
    assert all(member.predict(X[[0, -1]]).tolist() == [0, 2] for member in model.estimators_)
    assert model.predict(X[[0, -1]]).tolist() == [0, 2]


def test_it_is_saved_with_its_labels(tmp_path):
    X, codes = problem()
    model = ek.VotingClassifier([("x", booster())]).fit(X, np.array(["a", "b", "c"])[codes])
    ek.save(model, tmp_path / "m")
    loaded = ek.load(tmp_path / "m", trusted=[XGBClassifier, "xgboost.core.Booster"])
    assert_array_equal(loaded.predict(X), model.predict(X))


def test_a_setting_that_names_other_labels_stays_an_error():
    X, codes = problem()
    with pytest.raises(ValueError, match="class_weight"):
        ek.VotingClassifier([("x", LogisticRegression(class_weight={0: 5, 1: 1, 2: 1}))]).fit(X, codes + 1)
