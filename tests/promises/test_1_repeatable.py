"""Promise 1: one seed gives the same bits."""

import pickle

import joblib
import numpy as np
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import ensemble_kit as ek
from tests.estimators import SUPERVISED, answers, make
from tests.promises.problems import (
    assert_same,
    every_ensemble,
    every_estimator,
    every_host,
    fit_and_answer,
    having,
    hosting,
    numbers,
    quick,
    table,
    wants_classifier,
)


@every_ensemble
@pytest.mark.parametrize("n_classes", [2, 3])
def test_threads_do_not_change_a_bit_on_a_table_large_enough_to_use_them(cls, n_classes):
    X, y = table(cls, 12_000, n_classes=n_classes)
    weights = np.random.default_rng(0).random(len(y))
    settings = {"n_estimators": 3, "subsample": 0.7}
    one, *others = (fit_and_answer(cls, X, y, None, weights, n_jobs=n, **settings) for n in (1, 2, 5))
    for other in others:
        assert_same(one, other)


@every_ensemble
@quick(4)
@given(
    seed=st.integers(0, 2**63), n_rows=st.integers(30, 400), n_jobs=st.sampled_from([2, 3, 7, -1, -2, None])
)
def test_any_seed_gives_the_same_bits_for_any_n_jobs(cls, seed, n_rows, n_jobs):
    X, y = numbers(cls, n_rows, seed)
    assert_same(*(fit_and_answer(cls, X, y, random_state=seed, n_jobs=n) for n in (1, n_jobs)))


def test_processes_give_the_bits_of_threads():
    for cls in (ek.RandomForestRegressor, ek.VotingClassifier):
        X, y = table(cls)
        with joblib.parallel_config(backend="loky"):
            from_processes = fit_and_answer(cls, X, y, n_jobs=2)
        assert_same(from_processes, fit_and_answer(cls, X, y, n_jobs=2))


@every_host
def test_threads_see_the_callers_scikit_learn_configuration(cls):
    X, y = table(cls)
    tree = DecisionTreeClassifier if wants_classifier(cls) else DecisionTreeRegressor
    by_name = make_column_transformer(("passthrough", ["count"]))  # It needs the scaler to return a frame.
    learner = make_pipeline(StandardScaler(), by_name, tree(max_depth=2))
    X = X[["count", "member"]]
    with sklearn.config_context(transform_output="pandas"):
        assert_same(*(answers(hosting(cls, learner, n_jobs=n).fit(X, y), X) for n in (1, 2)))


@having("warm_start")
@pytest.mark.parametrize(("n_classes", "n_rounds"), [(2, 30), (3, 4)])
def test_rounds_added_one_at_a_time_are_one_fit(cls, n_classes, n_rounds):
    X, y = table(cls, 120, n_classes=n_classes)
    settings = {"subsample": 0.7, "oob_score": n_rounds < 30, "bootstrap": True}
    whole, stepped = (
        make(cls, n_estimators=n_rounds, **settings).fit(X, y),
        make(cls, warm_start=True, **settings),
    )
    for n_estimators in range(1, n_rounds + 1):
        stepped.set_params(n_estimators=n_estimators).fit(X, y)
    assert_same(answers(stepped, X), answers(whole, X))
    assert getattr(stepped, "oob_score_", None) == getattr(whole, "oob_score_", None)
    np.testing.assert_equal(stepped.history_, whole.history_)


@having("warm_start", "estimator")
def test_a_warm_start_of_a_random_plugged_in_learner_is_one_fit(cls):
    X, y = numbers(cls)
    learner = (DecisionTreeClassifier if wants_classifier(cls) else DecisionTreeRegressor)(
        max_depth=3, max_features=2
    )
    stepped = hosting(cls, learner, n_estimators=3, warm_start=True, subsample=0.7).fit(X, y)
    stepped = pickle.loads(pickle.dumps(stepped)).set_params(n_estimators=8).fit(X, y)
    assert_same(answers(stepped, X), answers(hosting(cls, learner, subsample=0.7).fit(X, y), X))


@having("warm_start")
def test_a_warm_start_cannot_remove_members(cls):
    X, y = numbers(cls)
    with pytest.raises(ValueError, match="fewer than"):
        make(cls, warm_start=True).fit(X, y).set_params(n_estimators=2).fit(X, y)


@every_estimator
@pytest.mark.parametrize("problem", [numbers, table])
def test_a_rows_prediction_does_not_depend_on_its_batch(cls, problem):
    model, new = make(cls).fit(*problem(cls)), problem(cls, 1500, seed=1)[0]
    together = answers(model, new)

    @quick(8)
    @given(st.lists(st.integers(0, 1499), min_size=1, max_size=40))
    def check(rows):
        assert_same(answers(model, new.take(rows, axis=0)), together[rows])

    check()
    assert_same(np.concatenate([answers(model, new[row : row + 1]) for row in range(10)]), together[:10])


@every_estimator
def test_a_row_alone_gets_the_same_bits_with_many_classes(cls):
    X, y = numbers(cls, 300, n_classes=12)
    model = make(cls, n_estimators=3).fit(X, y)
    assert_same(np.concatenate([answers(model, X[[row]]) for row in range(10)]), answers(model, X)[:10])


@every_estimator
def test_pickle_keeps_every_bit(cls):
    X, y = table(cls)
    model = make(cls).fit(X, y)
    expected = answers(model, X)
    assert_same(answers(pickle.loads(pickle.dumps(model)), X), expected)


@every_estimator
def test_changing_every_setting_after_fit_changes_no_prediction(cls):
    X, y = table(cls)
    model = make(cls).fit(X, y)
    method = getattr(model, "predict_proba", model.predict).__name__
    expected = getattr(model, method)(X)
    changes = dict.fromkeys(model.get_params(deep=False), "changed") | {"n_jobs": 1}
    for name, value in changes.items():
        setattr(model, name, value)
    assert_same(getattr(model, method)(X), expected)


@having("bootstrap")
def test_another_seed_gives_another_model(cls):
    X, y = numbers(cls)
    first, second = (fit_and_answer(cls, X, y, X + 0.1, random_state=seed) for seed in (0, 1))
    assert not np.array_equal(first, second)


@every_ensemble
def test_each_stage_is_the_model_of_that_many_rounds(cls):
    X, y = table(cls)
    model = make(cls).fit(X, y)
    if cls.__name__.startswith("Stacking"):
        assert not hasattr(model, "staged_predict")
        return
    shorter = make(cls, callback=lambda round: round.index == 0).fit(X, y)
    for method in ("predict", "predict_proba", "decision_function"):
        if hasattr(model, method):
            stages = list(getattr(model, f"staged_{method}")(X))
            assert len(stages) == len(model.estimators_)
            assert_same(stages[0], getattr(shorter, method)(X))
            assert_same(stages[-1], getattr(model, method)(X))
    if cls in SUPERVISED:
        assert list(model.staged_score(X, y))[-1] == model.score(X, y)
