"""Voting and stacking against scikit-learn's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor

from ensemble_kit import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingRegressor,
    RandomForestRegressor,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from tests.samples import classification, regression

X_NEW = regression(200, seed=1)[0]
GROUPS = np.arange(400) % 23


def classifiers():
    tree = DecisionTreeClassifier(max_depth=3, random_state=0)
    return [("line", LogisticRegression()), ("bayes", GaussianNB()), ("tree", tree), ("none", "drop")]


def regressors():
    tree = DecisionTreeRegressor(max_depth=4, random_state=0)
    return [("line", Ridge()), ("near", KNeighborsRegressor()), ("tree", tree)]


@pytest.mark.parametrize("voting", ["hard", "soft"])
@pytest.mark.parametrize("weights", [None, [1, 1, 2, 9]])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_classifiers_vote_as_in_scikit_learn(voting, weights, n_classes):
    X, y = classification(n_classes=n_classes)
    ours, theirs = (
        make(classifiers(), voting=voting, weights=weights).fit(X, y, sample_weight=np.tile([0.5, 1.5], 200))
        for make in (VotingClassifier, ensemble.VotingClassifier)
    )
    assert_array_equal(ours.predict(X_NEW), theirs.predict(X_NEW))
    if voting == "soft":
        assert_allclose(ours.predict_proba(X_NEW), theirs.predict_proba(X_NEW), atol=1e-9)


@pytest.mark.parametrize("weights", [None, [3, 0, 0.5]])
def test_regressors_are_averaged_as_in_scikit_learn(weights):
    ours, theirs = (
        make(regressors(), weights=weights) for make in (VotingRegressor, ensemble.VotingRegressor)
    )
    assert_allclose(ours.fit(*regression()).predict(X_NEW), theirs.fit(*regression()).predict(X_NEW))


@pytest.mark.parametrize("cv", [5, KFold(3, shuffle=True, random_state=0)], ids=repr)
@pytest.mark.parametrize("passthrough", [False, True])
def test_stacking_is_that_of_scikit_learn(cv, passthrough):
    settings = {"cv": cv, "passthrough": passthrough, "final_estimator": Ridge()}
    ours, theirs = (
        make(regressors(), **settings) for make in (StackingRegressor, ensemble.StackingRegressor)
    )
    assert_allclose(ours.fit(*regression()).predict(X_NEW), theirs.fit(*regression()).predict(X_NEW))
    for n_classes in (2, 3):
        ours, theirs = (
            make(classifiers(), **settings | {"final_estimator": LogisticRegression(tol=1e-9)})
            .fit(*classification(n_classes=n_classes))
            .predict_proba(X_NEW)
            for make in (StackingClassifier, ensemble.StackingClassifier)
        )
        assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("cv", "groups"),
    [
        (GroupKFold(4), GROUPS),
        (TimeSeriesSplit(4), None),
        (ShuffleSplit(3, test_size=0.4, random_state=0), None),
        (list(KFold(3).split(GROUPS)), None),
    ],
    ids=["groups", "time", "overlapping", "pairs"],
)
def test_the_final_learner_sees_what_any_splitter_holds_out(cv, groups):
    X, y = regression()
    splits = list(cv.split(X, y, groups)) if hasattr(cv, "split") else cv
    held_out = [
        np.concatenate([learner.fit(X[train], y[train]).predict(X[test]) for train, test in splits])
        for _, learner in regressors()
    ]
    final = LinearRegression().fit(np.transpose(held_out), np.concatenate([y[test] for _, test in splits]))
    model = StackingRegressor(regressors(), final_estimator=LinearRegression(), cv=cv).fit(
        X, y, groups=groups
    )
    assert_allclose(model.final_estimator_.coef_, final.coef_)


def test_members_that_are_fitted_already_are_used_as_they_are():
    fitted = [(name, learner.fit(*regression(40, seed=2))) for name, learner in regressors()]
    ours, theirs = (
        make(fitted, cv="prefit", final_estimator=Ridge()).fit(*regression())
        for make in (StackingRegressor, ensemble.StackingRegressor)
    )
    assert_allclose(ours.predict(X_NEW), theirs.predict(X_NEW))
    vote = VotingRegressor([(name, FrozenEstimator(learner)) for name, learner in fitted]).fit(*regression())
    assert_allclose(vote.predict(X_NEW), np.mean([learner.predict(X_NEW) for _, learner in fitted], axis=0))


def test_a_member_is_tuned_by_its_name():
    search = GridSearchCV(VotingRegressor(regressors()), {"tree__max_depth": [1, 5]}, cv=2).fit(*regression())
    assert search.best_estimator_.named_estimators_["tree"].get_depth() == 5


def test_ensembles_nest_and_stacking_finds_the_good_ones():
    good = [
        ("forest", RandomForestRegressor(n_estimators=10)),
        ("boost", GradientBoostingRegressor(n_estimators=40)),
    ]
    members = [("vote", VotingRegressor(good)), ("stump", DecisionTreeRegressor(max_depth=1))]
    model = StackingRegressor(members, cv=3, random_state=0).fit(*regression())
    assert model.score(*regression(seed=1)) > 0.9
    assert_allclose(model.final_estimator_.coef_, [1, 0], atol=0.15)
