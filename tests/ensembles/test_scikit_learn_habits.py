"""What code written for scikit-learn's ensembles relies on gives scikit-learn's answers."""

import numpy as np
import pandas as pd
import pytest
import sklearn
import sklearn.ensemble
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

import ensemble_kit as ek

random = np.random.default_rng(3)
X = pd.DataFrame(random.normal(size=(120, 4)), columns=list("abcd"))
AMOUNT = (X["a"] + X["b"] + random.normal(0, 0.5, 120)).to_numpy()
TWO, THREE = np.where(AMOUNT > 0, "up", "down"), np.array(list("xyz"))[np.digitize(AMOUNT, [-0.6, 0.9])]
CLASSIFIERS = [("logistic", LogisticRegression()), ("gone", "drop"), ("bayes", GaussianNB())]
SCORERS = [("logistic", LogisticRegression()), ("ridge", RidgeClassifier())]
REGRESSORS = [("line", LinearRegression()), ("ridge", Ridge(30))]
STACK = {"cv": KFold(3), "final_estimator": LogisticRegression(tol=1e-10)}


@pytest.mark.parametrize(
    ("name", "learners", "settings", "y"),
    [
        ("VotingClassifier", CLASSIFIERS, {}, THREE),
        ("VotingClassifier", CLASSIFIERS, {"voting": "soft", "weights": [1, 2, 3]}, TWO),
        ("VotingRegressor", REGRESSORS, {"weights": [1, 3]}, AMOUNT),
        ("StackingClassifier", CLASSIFIERS, STACK, TWO),
        ("StackingClassifier", SCORERS, STACK | {"passthrough": True}, THREE),
        ("StackingClassifier", SCORERS, STACK | {"stack_method": "decision_function"}, TWO),
        ("StackingClassifier", SCORERS, STACK | {"stack_method": "decision_function"}, THREE),
        ("StackingClassifier", SCORERS, STACK | {"stack_method": "predict"}, TWO),
        ("StackingRegressor", REGRESSORS, {"cv": KFold(3), "passthrough": True}, AMOUNT),
    ],
)
def test_votes_and_stacks_transform_as_scikit_learns_do(name, learners, settings, y):
    ours, theirs = (
        getattr(module, name)(learners, **settings).fit(X, y) for module in (ek, sklearn.ensemble)
    )
    assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-9)
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    assert list(ours.set_output(transform="pandas").transform(X)) == list(theirs.get_feature_names_out())
    if name == "StackingClassifier":
        assert ours.stack_method_ == theirs.stack_method_
        assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-5)
    with pytest.raises(ValueError, match="input_features must be the columns that fit saw"):
        ours.get_feature_names_out(list("dcba"))


def test_a_soft_vote_can_give_a_table_for_each_member():
    ours, theirs = (
        module.VotingClassifier(CLASSIFIERS, voting="soft", flatten_transform=False).fit(X, THREE)
        for module in (ek, sklearn.ensemble)
    )
    assert_allclose(ours.transform(X), theirs.transform(X))


def test_a_stack_method_that_a_member_lacks_is_named():
    with pytest.raises(
        ValueError, match="stack_method='predict_proba' needs a method that RidgeClassifier lacks"
    ):
        ek.StackingClassifier(SCORERS, stack_method="predict_proba").fit(X, TWO)


def test_an_ensemble_is_a_collection_of_members_but_is_never_false_or_unpacked():
    unfitted, fitted = ek.BaggingRegressor(n_estimators=3), ek.BaggingRegressor(n_estimators=3).fit(X, AMOUNT)
    assert len(fitted) == 3
    assert list(fitted) == fitted[:] == fitted.estimators_
    assert fitted[-1] is fitted.estimators_[2]
    with pytest.raises(NotFittedError):
        len(unfitted)
    for model in (unfitted, fitted):
        assert (model or None) is model
        assert (
            np.array([model, model]).tolist()
            == np.array([model, model], dtype=object).tolist()
            == [model] * 2
        )
        search = GridSearchCV(Pipeline([("last", Ridge())]), {"last": [model, model]}, cv=2).fit(X, AMOUNT)
        results = pd.DataFrame(search.cv_results_)
        assert results["param_last"].tolist() == [model, model]
        assert repr(results)


def test_features_drawn_with_replacement_are_as_many_as_scikit_learns_and_are_saved(tmp_path):
    wide, settings = (
        np.random.default_rng(0).normal(size=(120, 20)),
        {"bootstrap_features": True, "random_state": 0},
    )
    ours, theirs = (
        module.BaggingRegressor(Ridge(), n_estimators=100, max_features=15, **settings).fit(wide, AMOUNT)
        for module in (ek, sklearn.ensemble)
    )
    mine, expected = (np.mean([len(set(f)) for f in m.estimators_features_]) for m in (ours, theirs))
    assert mine == pytest.approx(expected, abs=0.6)
    assert [len(member.coef_) for member in ours] == [len(features) for features in ours.estimators_features_]
    trees = ek.BaggingRegressor(n_estimators=3, **settings).fit(wide, AMOUNT)
    ek.save(trees, tmp_path / "model")
    for tree, features in zip(trees, ek.load(tmp_path / "model").estimators_features_, strict=True):
        assert set(np.flatnonzero(tree.feature_importances_)) <= set(features) < set(range(20))


def test_a_draw_with_replacement_may_be_larger_than_the_table():
    ours, theirs = (
        module.RandomForestRegressor(n_estimators=2, max_samples=2.5).fit(X, AMOUNT)
        for module in (ek, sklearn.ensemble)
    )
    assert len(ours.estimators_samples_[0]) == len(theirs.estimators_samples_[0]) == 300
    with pytest.raises(ValueError, match="the draw has no replacement"):
        ours.set_params(bootstrap=False).fit(X, AMOUNT)


def test_balanced_subsample_weighs_each_draw_as_scikit_learn_does():
    forest = ek.RandomForestClassifier(
        n_estimators=3, class_weight="balanced_subsample", max_depth=2, max_features=None, random_state=0
    ).fit(X, THREE)
    for tree, rows in zip(forest, forest.estimators_samples_, strict=True):
        drawn, labels = X.iloc[rows], THREE[rows]
        expected = sklearn.tree.DecisionTreeClassifier(max_depth=2)
        expected.fit(drawn, labels, compute_sample_weight("balanced", labels))
        assert_allclose(tree.predict_proba(drawn), expected.predict_proba(drawn), atol=1e-9)


@pytest.mark.parametrize("y", [TWO, THREE])
def test_bagging_averages_its_members_scores(y):
    ours, theirs = (
        module.BaggingClassifier(RidgeClassifier(), n_estimators=2, bootstrap=False).fit(X, y)
        for module in (ek, sklearn.ensemble)
    )
    assert_allclose(ours.decision_function(X), theirs.decision_function(X))
    assert not hasattr(ek.BaggingClassifier(), "decision_function")


class Witness(RegressorMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None, row=None, note=None):
        self.index_, self.row_, self.note_, self.weights_ = X.index.to_numpy(), row, note, sample_weight
        assert row is None or np.array_equal(row, self.index_)
        return self

    def predict(self, X):
        return X["a"]


HOSTS = [
    lambda learner: ek.BaggingRegressor(learner, n_estimators=2),
    lambda learner: ek.VotingRegressor([("it", learner), ("other", Witness())]),
    lambda learner: ek.StackingRegressor([("it", learner), ("other", ek.LinearRegressor())]),
]


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("is_piped", [False, True])
def test_metadata_reaches_the_members_that_ask_for_it_cut_to_their_rows(host, is_piped):
    given = {"number": np.arange(120), "note": "hello", "sample_weight": np.arange(120) % 4}
    with sklearn.config_context(enable_metadata_routing=True):
        learner = Witness().set_fit_request(row="number", note=True, sample_weight=True)
        if is_piped:
            scaler = StandardScaler().set_fit_request(sample_weight=False).set_output(transform="pandas")
            learner = make_pipeline(scaler, learner)
        model = host(learner).set_score_request(sample_weight=False)
        found = cross_validate(
            model, X, AMOUNT, params=given, cv=2, return_estimator=True, error_score="raise"
        )
    member = found["estimator"][0][0][-1] if is_piped else found["estimator"][0][0]
    assert_array_equal(member.row_, member.index_)
    assert (member.row_ % 4 > 0).all()
    assert member.note_ == "hello"
    assert member.weights_ is not None


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("is_routing", [False, True])
def test_metadata_that_no_member_asks_for_is_an_error(host, is_routing):
    with sklearn.config_context(enable_metadata_routing=is_routing), pytest.raises(TypeError, match="'note'"):
        host(Witness()).fit(X, AMOUNT, note="hello")
