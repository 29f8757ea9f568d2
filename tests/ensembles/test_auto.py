"""AutoEnsemble finds a good blend, reports it honestly, and returns something that can be shipped."""

import collections
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.dummy import DummyClassifier
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import GroupKFold, TimeSeriesSplit
from sklearn.neighbors import KNeighborsRegressor

import ensemble_kit as ek
from ensemble_kit.data import binning
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.schema import Schema
from ensemble_kit.ensembles.blending import shared_bins
from ensemble_kit.ensembles.blending.defaults import default_candidates
from ensemble_kit.ensembles.blending.selection import blend, plain_loss, select
from ensemble_kit.ensembles.tuning import settings
from tests.estimators import WITHOUT_DEFAULTS
from tests.mixed_table import mixed_table, new_rows
from tests.samples import classification, regression


def among(kind, candidates, **given):
    return kind([*WITHOUT_DEFAULTS, *candidates], random_state=0, **given)


def test_selection_comes_near_the_best_convex_weights():
    random = np.random.default_rng(0)
    y = random.normal(size=2000)
    outputs = [(y + size * random.normal(size=2000))[:, None] for size in (0.5, 0.7, 1, 5)]
    data = Data(y[:, None], Schema.infer(y[:, None])[0], y, None, np.ones(2000))
    loss = plain_loss(data)
    best = minimize(lambda w: loss(blend(outputs, w**2 / (w**2).sum()))[0], np.ones(4))
    assert loss(blend(outputs, select(outputs, data, plain_loss)))[0] < 1.01 * best.fun


def test_the_default_blend_is_no_worse_than_boosting_and_can_be_shipped(tmp_path):
    (X, y), (X_new, y_new) = classification(600, n_classes=3), classification(3000, 1, n_classes=3)
    model, boosting = (
        kind(random_state=0).fit(X, y) for kind in (ek.AutoEnsembleClassifier, ek.GradientBoostingClassifier)
    )
    probabilities = model.predict_proba(X_new)
    assert log_loss(y_new, probabilities) < 1.01 * log_loss(y_new, boosting.predict_proba(X_new))
    assert list(model.named_estimators_) == list(model.weights_)
    assert min(model.weights_.values()) > 0 and sum(model.weights_.values()) == pytest.approx(1)
    ek.save(model, tmp_path / "model")
    loaded = ek.load(tmp_path / "model")
    assert_array_equal(loaded.predict_proba(X_new), probabilities)
    assert loaded.leaderboard_.equals(model.leaderboard_)


def test_the_boosters_of_all_folds_share_bins_and_a_pilot(monkeypatch):
    calls = collections.Counter()
    for module, name in ((binning, "find_bins"), (shared_bins, "find_bins"), (settings, "choose_rounds")):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given, f=function: calls.update([f.__name__]) or f(*given))
    dropped = [pair for pair in WITHOUT_DEFAULTS if pair[0] not in ("boosting", "shallow_boosting")]
    ek.AutoEnsembleRegressor(dropped, random_state=0, n_jobs=1).fit(*regression())
    assert calls == {"find_bins": 4, "choose_rounds": 2}


def test_shared_bins_give_the_model_that_its_own_would():
    X, y = mixed_table()
    model = ek.GradientBoostingRegressor(n_estimators=20, random_state=0)
    expected = model.fit(X, y).predict(new_rows())
    with model.fitting() as draft:
        draft.learn(shared_bins.with_bins(draft.read_training(X, y)[0]))
    assert_array_equal(model.predict(new_rows()), expected)


def test_the_reported_score_allows_for_the_selection():
    """The best of many coin tossers looks skilled on the rows that chose it."""
    X, y = classification(200)
    tossers = [(f"coin{i}", DummyClassifier(strategy="stratified", random_state=i)) for i in range(60)]
    model = among(ek.AutoEnsembleClassifier, tossers, scoring="roc_auc", cv=2).fit(X, y)
    scores = model.leaderboard_["score"]
    assert scores["blend"] == pytest.approx(roc_auc_score(y, model.oof_decision_function_[:, 1]))
    assert scores["blend"] < 0.58 < scores.max()


class Broken:
    def fit(self, X, y):
        raise RuntimeError("no luck")

    def predict(self, X):
        raise AssertionError


def test_a_failing_candidate_is_noted_and_a_hopeless_one_dropped():
    X, y = regression()
    candidates = [("forest", ek.RandomForestRegressor(n_estimators=20)), ("broken", Broken())]
    with pytest.warns(UserWarning, match="'broken' is left out"):
        model = among(ek.AutoEnsembleRegressor, [*candidates, ("mean", KNeighborsRegressor(300))]).fit(X, y)
    board = model.leaderboard_
    assert "no luck" in board.loc["broken", "note"]
    assert (board.loc["mean", "note"], board.loc["mean", "folds"]) == ("dropped", 1)
    assert model.weights_ == {"forest": 1}
    with pytest.raises(ValueError, match=r"broken: Broken failed.*no luck"):
        among(ek.AutoEnsembleRegressor, candidates[1:]).fit(X, y)


@pytest.mark.parametrize("how", ["groups", "copies", "time"])
def test_a_memoriser_gains_nothing_from_related_rows(how):
    random, groups = np.random.default_rng(0), np.arange(600) // 3
    X, y = random.normal(size=(200, 4))[groups], random.normal(size=200)[groups]
    X += 0 if how == "copies" else random.normal(scale=1e-6, size=X.shape)
    candidates = [("near", KNeighborsRegressor(1)), ("line", ek.LinearRegressor())]
    model = among(ek.AutoEnsembleRegressor, candidates, cv=TimeSeriesSplit(3) if how == "time" else None)
    predicted = model.fit(X, y, groups=groups if how == "groups" else None).oof_prediction_
    is_tested = ~np.isnan(predicted)
    assert is_tested.all() != (how == "time")
    assert root_mean_squared_error(y[is_tested], predicted[is_tested]) > 0.9


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("cv", "n_groups"), [(GroupKFold(3), 3), (None, 2)])
def test_few_groups_leave_the_boosters_a_pilot(cv, n_groups):
    X, y = regression(200)
    model = ek.AutoEnsembleRegressor(cv=cv, random_state=0).fit(X, y, groups=np.arange(200) % n_groups)
    assert model.leaderboard_.loc["boosting", "folds"] == n_groups


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc_ovr"])
def test_a_scorer_copes_with_a_class_of_one_row(scoring):
    X, y = classification(200)
    y[0] = "z"
    candidates = [("prior", DummyClassifier()), ("forest", ek.RandomForestClassifier(n_estimators=20))]
    assert among(ek.AutoEnsembleClassifier, candidates, scoring=scoring).fit(X, y).weights_["forest"] > 0.5


def test_selection_on_a_sample_sees_both_of_two_alternating_classes():
    y = np.arange(40_000) % 2
    data = Data(y[:, None], Schema.infer(y[:, None])[0], y, np.arange(2), np.ones(len(y)))
    assert select([np.tile([0.99, 0.01], (len(y), 1)), 0.1 + 0.8 * np.eye(2)[y]], data, plain_loss)[1] == 1


@pytest.mark.parametrize("limit", [3, 300, 3000, 10_000])
def test_a_time_limit_ends_the_fit_with_a_usable_model(limit, monkeypatch):
    """The clock ticks once each time that it is read, so nothing here depends on the machine."""
    X, y = regression()
    clock = itertools.count()
    monkeypatch.setattr("time.monotonic", lambda: float(next(clock)))
    model = ek.AutoEnsembleRegressor(time_limit=limit, random_state=0, n_jobs=1).fit(X, y)
    assert next(clock) < 1.1 * limit + 50
    assert model.score(*regression(seed=1)) > (0.8 if limit > 3 else 0.05)


def test_with_little_time_the_final_booster_takes_fewer_and_longer_steps():
    data, _ = ek.GradientBoostingRegressor().read_training(*regression())
    booster = default_candidates(data, None)["boosting"]
    booster.fit_fold(data.take(slice(300)), 0)
    hurried, patient = (booster.fit_all(data, 0, allowance).learner for allowance in (2, np.inf))
    assert hurried.n_estimators_ < patient.n_estimators_ / 3
    assert hurried.history_["weight"].sum() == pytest.approx(patient.history_["weight"].sum(), abs=0.1)


@pytest.mark.parametrize("problem", [regression, classification])
def test_a_comparison_gives_its_best_model_and_a_blend(problem, tmp_path):
    (X, y), (X_new, y_new) = problem(), problem(3000, seed=1)
    comparison = ek.compare(X, y, n_estimators=20)
    best, blended = comparison.refit(), comparison.blend()
    assert_array_equal(best.predict(X_new), comparison.models[comparison.best].fit(X, y).predict(X_new))
    assert blended.score(X_new, y_new) > best.score(X_new, y_new) - 0.01
    assert_allclose(sum(blended.weights), 1)
    ek.save(blended, tmp_path / "model")
    assert_array_equal(ek.load(tmp_path / "model").predict(X_new), blended.predict(X_new))
