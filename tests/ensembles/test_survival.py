"""Survival: likelihoods and concordance against plain twins, and curves against the truth."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.linear_model import Ridge

import ensemble_kit as ek
from ensemble_kit import GradientBoostingSurvival

every_loss = pytest.mark.parametrize("loss", ["cox", "aft"])


def lifetimes(n_rows=300, seed=0, loss="cox", censoring=2.0):
    """Column 0 is the true risk."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 3))
    noise = random.exponential(size=n_rows) if loss == "cox" else random.lognormal(0, 0.7, n_rows)
    times, ends = noise * np.exp(-X[:, 0]), random.exponential(censoring, n_rows)
    return X, pd.DataFrame({"time": np.minimum(times, ends), "event": times <= ends})


def efron(y, scores, weights):
    risks, total = weights * np.exp(scores), -(weights * scores)[y.event].sum()
    for time in set(y.time[y.event]):
        is_tied = y.event & (y.time == time)
        sets = risks[y.time >= time].sum() - np.arange(is_tied.sum()) / is_tied.sum() * risks[is_tied].sum()
        total += weights[is_tied].mean() * np.log(sets).sum()
    return total


def log_normal(y, scores, weights, scale):
    noise = stats.norm(-scores, scale)
    return -weights @ np.where(y.event, noise.logpdf(np.log(y.time)), noise.logsf(np.log(y.time)))


@every_loss
@pytest.mark.parametrize("has_ties", [False, True])
def test_the_loss_is_the_likelihood_and_the_gradient_its_slope(loss, has_ties):
    X, y = lifetimes(20)
    y = y.assign(time=np.ceil(2 * y.time)) if has_ties else y
    model, scores = GradientBoostingSurvival(loss=loss), X[:, 1]
    data, _ = model.read_training(X, y, np.arange(1, 21))
    state = model.make_loss().bind(data)
    found = state.reset(scores[:, None])

    def total(scores):
        return (
            efron(y, scores, data.weights)
            if loss == "cox"
            else log_normal(y, scores, data.weights, state.scale)
        )

    up, down = (np.array([total(scores + nudge) for nudge in size * np.eye(20)]) for size in (1e-3, -1e-3))
    curvature = (up + down - 2 * total(scores)) / 1e-6
    assert found == pytest.approx(total(scores) / 20)
    assert_allclose(-state.negative_gradients[:, 0], (up - down) / 2e-3, atol=1e-6)
    if loss == "cox":
        assert np.all(state.hessians[:, 0] >= curvature - 1e-6)
        assert state.hessians.sum() == pytest.approx(data.weights[y.event].sum())
    else:
        assert_allclose(state.hessians[:, 0], curvature, atol=1e-6)


def test_the_failure_time_loss_is_exact_far_into_the_tail():
    X, y = np.zeros((6, 1)), pd.DataFrame({"time": 1.0, "event": [True] + [False] * 5})
    state = ek.losses.AcceleratedFailureTime().bind(GradientBoostingSurvival().read_training(X, y)[0])
    scores = np.array([0, -50, 10, 24.9, 25.1, 300])
    assert state.evaluate(scores, 1.0)[0] == pytest.approx(log_normal(y, scores, np.ones(6), 1), rel=1e-12)
    means = np.exp(stats.norm.logpdf(scores) - stats.norm.logsf(scores))
    assert_allclose(-state.negative_gradients[1:, 0], means[1:], rtol=1e-9)


def test_the_failure_time_model_starts_from_the_most_likely_distribution():
    X, y = lifetimes(loss="aft", censoring=0.3)
    scale, _, median = stats.lognorm.fit(stats.CensoredData.right_censored(y.time, ~y.event), floc=0)
    model = GradientBoostingSurvival(loss="aft", n_estimators=1).fit(0 * X, y)
    assert_allclose([np.exp(-model.predict(X[:1])[0]), *model.baseline_], [median, scale], rtol=1e-3)


def test_concordance_counts_every_comparable_pair():
    X, y = lifetimes()
    y, weights = y.assign(time=np.ceil(5 * y.time)), np.arange(300) % 4
    model = GradientBoostingSurvival(n_estimators=2, max_depth=2).fit(X, y)
    risks, times, events = model.predict(X), y.time.to_numpy(), y.event.to_numpy()
    outlives = (times > times[:, None]) | ((times == times[:, None]) & ~events)
    pairs = outlives * np.outer(events * weights, weights)
    expected = np.average((1 + np.sign(risks[:, None] - risks)) / 2, weights=pairs)
    assert model.score(X, y, weights) == pytest.approx(expected)


@every_loss
@pytest.mark.parametrize("learner", [None, Ridge()], ids=str)
@pytest.mark.parametrize(
    "settings", [{}, {"n_estimators": 300, "n_iter_no_change": 30}], ids=["auto", "stops"]
)
def test_any_learner_finds_the_true_curves(loss, learner, settings):
    (X, y), new, times = lifetimes(3000, loss=loss), lifetimes(seed=1)[0], np.array([0, 0.3, 1, 2])
    model = GradientBoostingSurvival(learner, loss=loss, random_state=0, **settings).fit(X, y)
    scaled, found = times * np.exp(new[:, :1]), model.predict_survival(new, times)
    truth = np.exp(-scaled) if loss == "cox" else stats.lognorm.sf(scaled, 0.7)
    slack = 2 if settings else 1  # Given rounds have large trees, which fit some noise.
    assert np.abs(found - truth).mean() < 0.03 * slack
    assert np.abs((found - truth).mean(axis=0)).max() < 0.02 * slack
    assert np.all(found[:, 0] == 1) and np.all(np.diff(found) <= 0)


def test_with_heavy_ties_and_no_feature_the_curve_is_kaplan_meiers():
    X, y = lifetimes(3000)
    y = y.assign(time=np.floor(2 * y.time))
    curve = stats.ecdf(stats.CensoredData.right_censored(y.time, ~y.event)).sf
    found = GradientBoostingSurvival().fit(0 * X, y).predict_survival(X[:1], [0, 0.5, 1, 3])
    assert_allclose(found[0], curve.evaluate([0, 0.5, 1, 3]), atol=1e-3)


@every_loss
def test_rare_events_are_learned(loss):
    (X, y), (new, truth) = (lifetimes(4000, seed, censoring=0.003) for seed in (0, 1))
    assert y.event.sum() < 25
    assert GradientBoostingSurvival(loss=loss, random_state=0).fit(X, y).score(new, truth) > 0.6


@every_loss
def test_every_form_of_the_target_and_any_unit_of_time_give_the_same_curves(loss):
    X, y = lifetimes()
    model = GradientBoostingSurvival(loss=loss, n_estimators=5, random_state=0)
    expected = model.fit(X, y).predict_survival(X, [0.5, 1])
    other_names = np.rec.fromarrays([y.event, y.time], names="Status,Days")
    forms = pl.from_pandas(y), pa.Table.from_pandas(y), y.astype(float), y.convert_dtypes(), dict(y)
    for form in (*forms, y.to_records(), other_names):
        assert_array_equal(model.fit(X, form).predict_survival(X, [0.5, 1]), expected)
    model.fit(X, y.assign(time=y.time * 1e9))
    assert_allclose(model.predict_survival(X, [0.5e9, 1e9]), expected, atol=1e-6)


@pytest.mark.parametrize("scoring", ["concordance", GradientBoostingSurvival.score])
def test_it_stops_on_concordance(scoring):
    (X, y), (new, truth) = lifetimes(), lifetimes(seed=1)
    model = GradientBoostingSurvival(n_estimators=30, random_state=0)
    stages = np.array([*model.fit(X, y).staged_score(new, truth)])
    model.set_params(scoring=scoring, n_iter_no_change=30).fit(X, y, X_val=new, y_val=truth)
    assert_allclose(model.history_["validation_score"], stages[: stages.argmax() + 1])


@every_loss
def test_threads_share_many_rows_and_change_no_bit(loss):
    X, y = lifetimes(210_000)
    models = (GradientBoostingSurvival(loss=loss, n_estimators=2, random_state=0, n_jobs=n) for n in (1, 3))
    assert_array_equal(*(model.fit(X, y).predict_survival(X[:99], [1]) for model in models))


@every_loss
@pytest.mark.parametrize("events", [[1] * 40, [1] + [0] * 39, [0] * 39 + [1]])
@pytest.mark.parametrize("times", [np.ones(40), np.arange(1.0, 41), np.logspace(-200, 200, 40)])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_extreme_targets_give_proper_curves(loss, events, times):
    X = np.arange(40)[:, None]
    for settings in ({}, {"n_estimators": 200, "learning_rate": 1}):
        model = GradientBoostingSurvival(loss=loss, **settings).fit(X, {"event": events, "time": times})
        curves = model.predict_survival(X, [0, 1, 20, np.inf])
        assert np.isfinite(model.predict(X)).all() and curves.min() >= 0 and np.all(np.diff(curves) <= 0)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1, 2, 3], "columns 'event' and 'time', but it has no named columns"),
        ({"status": [1, 1, 0], "time": [1, 2, 3]}, r"it has \['status', 'time'\]"),
        ({"event": [1, 1, 0], "time": [1, -2, 3]}, "negative, and y has -2.0 in row 1"),
        ({"event": [1, 1, 0], "time": [1, 2, np.nan]}, "row 2"),
        ({"event": [1, 1, 0], "time": [1, 0, 3]}, 'row 1 has the time 0. Use loss="cox"'),
        ({"event": [1, 2, 1], "time": [1, 2, 3]}, "censored; row 1 has 2"),
        ({"event": ["dead", "alive", "dead"], "time": [1, 2, 3]}, "row 0 has 'dead'"),
        ({"event": [1, None, 1], "time": [1, 2, 3]}, "event has no value in row 1"),
        ({"event": [1, 1, 0], "time": pd.to_timedelta([1, 2, 3], "D")}, "time must be a number"),
        ({"event": [0, 0, 0], "time": [1, 2, 3]}, "every row is censored"),
    ],
)
def test_a_bad_target_is_named(y, message):
    with pytest.raises(ValueError, match=message):
        GradientBoostingSurvival(loss="aft").fit([[0], [1], [2]], y)


@pytest.mark.parametrize("times", [[-1], [np.nan], [[1, 2]], "soon"])
def test_bad_times_are_named(times):
    X, y = lifetimes()
    with pytest.raises(ValueError, match="times must be"):
        GradientBoostingSurvival(n_estimators=1).fit(X, y).predict_survival(X, times)
