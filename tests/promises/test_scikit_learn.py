"""Every estimator is a scikit-learn estimator."""

import dataclasses
import pickle

import attrs
import numpy as np
import pytest
import sklearn
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_html_repr
from sklearn.utils.estimator_checks import check_estimator

import ensemble_kit as ek
from tests.estimators import CLASSIFIERS, REGRESSORS, SUPERVISED, answers, make, takes
from tests.promises.problems import (
    HOSTS,
    across,
    assert_same,
    every_ensemble,
    every_estimator,
    fit_and_answer,
    having,
    hosting,
    numbers,
    table,
)

WEIGHTS_AS_ROWS = {f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")}


def allowed_failures(model):
    """Weights are relative, so they are not repeated rows where rows are drawn, counted or penalised."""
    cls = type(model)
    draws_rows = getattr(model, "bootstrap", False) or cls in (ek.AdaBoostRegressor, ek.IsolationForest)
    counts_or_penalises_rows = any(
        takes(cls, name) for name in ("subsample", "final_estimator", "linear_regularization")
    )
    allowed = WEIGHTS_AS_ROWS if draws_rows or counts_or_penalises_rows else set()
    # The check expects a weight of 1000 to outvote a member that fits every row.
    is_too_flexible = cls is ek.AdaBoostClassifier
    return allowed | ({"check_class_weight_classifiers"} if is_too_flexible else set())


@every_estimator
@pytest.mark.filterwarnings("ignore")
def test_it_passes_check_estimator(cls):
    tree = ek.DecisionTreeRegressor if cls in REGRESSORS else ek.DecisionTreeClassifier
    learners = [(f"depth {depth}", tree(max_depth=depth, min_weight_fraction_leaf=0.01)) for depth in (3, 5)]
    model = make(cls, estimators=learners)
    results = check_estimator(model, on_fail=None)
    failures = {
        result["check_name"]: result["exception"] for result in results if result["status"] == "failed"
    }
    assert len(results) > (50 if cls in CLASSIFIERS + REGRESSORS else 45)
    assert {name: error for name, error in failures.items() if name not in allowed_failures(model)} == {}


@every_estimator
def test_it_can_be_tuned_in_a_pipeline(cls):
    X, y = table(cls)
    pipeline = make_pipeline(FunctionTransformer(), make(cls))
    scoring = None if cls in SUPERVISED else lambda model, X, y: model.score_samples(X).mean()
    name = f"{pipeline.steps[-1][0]}__categorical_features"
    search = GridSearchCV(
        pipeline, {name: [None, ["count"]]}, cv=2, error_score="raise", scoring=scoring
    ).fit(X, y)
    assert_same(answers(search, X), fit_and_answer(cls, X, y, categorical_features=search.best_params_[name]))
    assert cls.__name__ in estimator_html_repr(search.best_estimator_)


@every_estimator
def test_metadata_routing_brings_the_weights(cls):
    X, y = numbers(cls)
    weights = np.random.default_rng(0).random(len(y))
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(FunctionTransformer(), make(cls).set_fit_request(sample_weight="mass"))
        for _ in range(2):  # The request outlives both a fit and a clone.
            pipeline = clone(pipeline).fit(X, y, mass=weights)
    assert_same(answers(pipeline, X), fit_and_answer(cls, X, y, X, weights))


@having("cv")
def test_metadata_routing_brings_the_groups(cls):
    X, y = numbers(cls)
    groups = np.arange(len(y)) % 10
    with sklearn.config_context(enable_metadata_routing=True):
        model = make(cls, n_iter_no_change=2).set_fit_request(groups=True)
        options = {"params": {"groups": groups}, "return_estimator": True, "return_indices": True}
        found = cross_validate(model, X, y, cv=GroupKFold(2), error_score="raise", **options)
    rows = found["indices"]["train"][0]
    expected = clone(model).fit(X[rows], y[rows], groups=groups[rows])
    assert_same(answers(found["estimator"][0], X), answers(expected, X))


@every_ensemble
def test_a_callback_gets_each_round_and_can_end_the_fit(cls):
    class Recorder(list):  # It is false while it is empty.
        def __call__(self, round):
            self.append(round)
            return True

    (X, y), rounds = table(cls), Recorder()
    model = make(cls, callback=rounds, passthrough=True, verbose=True).fit(X, y)
    assert len(rounds) == len(model.estimators_) == 1
    assert_same(rounds[0].predictions, model.estimators_[0].predict(X))
    if cls in SUPERVISED:
        assert model.score(X, y) > (0.4 if is_classifier(model) else 0.2)


class Line:
    def fit(self, X, y):
        object.__setattr__(self, "line_", np.polyfit(X[:, self.column], y, 1))

    def predict(self, X):
        return np.polyval(self.line_, X[:, self.column])


class Plain(Line):
    def __init__(self, column=3):
        self.column = column


@dataclasses.dataclass
class Dataclass(Line):
    column: int = 3


@dataclasses.dataclass(frozen=True)
class FrozenDataclass(Line):
    column: int = 3


@attrs.define
class Attrs:
    column: int = 3
    line_: np.ndarray = attrs.field(init=False)
    fit, predict = Line.fit, Line.predict


@attrs.frozen
class FrozenAttrs:
    column: int = 3
    line_: np.ndarray | None = None
    predict = Line.predict

    def fit(self, X, y):
        return attrs.evolve(self, line_=np.polyfit(X[:, self.column], y, 1))


@across(cls for cls in HOSTS if cls in REGRESSORS)
@pytest.mark.parametrize("kind", [Plain, Dataclass, FrozenDataclass, Attrs, FrozenAttrs])
def test_any_kind_of_learner_is_tunable(cls, kind):
    learner, name = kind(), "estimator__column" if takes(cls, "estimator") else "mine__column"
    search = GridSearchCV(hosting(cls, learner), {name: [3, 0, 1]}, cv=2, error_score="raise")
    assert search.fit(*numbers(cls)).best_estimator_.get_params()[name] == 0
    assert pickle.loads(pickle.dumps(search)).score(*numbers(cls, seed=1)) > 0.6
    assert learner.column == 3 and getattr(learner, "line_", None) is None


def test_seeding_a_member_renews_what_follows_from_the_seed_and_nothing_else():
    class Derived(Plain):
        def __init__(self, percent=50, random_state=None):
            super().__init__()
            self.percent, self.random_state = percent / 100, random_state
            self.drawn = np.random.default_rng(random_state).random()

    model = ek.BaggingRegressor(Derived(), n_estimators=3, random_state=0).set_params(estimator__column=0)
    members = model.fit(*numbers(ek.BaggingRegressor)).estimators_
    assert len({member.random_state for member in members}) == 3
    for member in members:
        assert (member.column, member.percent) == (0, 0.5)
        assert member.drawn == np.random.default_rng(member.random_state).random()
