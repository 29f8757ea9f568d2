"""Several quantiles from one fit, and predicted distributions."""

import functools
import pickle

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

import ensemble_kit as ek
from ensemble_kit import GradientBoostingRegressor as Booster
from ensemble_kit import losses

LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]
DISTRIBUTIONS = ["normal", "lognormal", "negative_binomial"]
every_loss = pytest.mark.parametrize("loss", ["quantile", *DISTRIBUTIONS])
every_family = pytest.mark.parametrize(
    "family", [losses.Normal(), losses.LogNormal(), losses.NegativeBinomial()], ids=repr
)


def problem(loss, n_rows, seed=0):
    """The first column sets the location, and the second the spread. Also gives the true distribution."""
    random = np.random.default_rng(seed)
    X = random.uniform(size=(n_rows, 3))
    centre, spread = 2 + np.sin(4 * X[:, 0]), 0.2 + 0.6 * X[:, 1]
    truth = {
        "lognormal": stats.lognorm(spread, scale=np.exp(centre)),
        "negative_binomial": stats.nbinom(spread**-2, 1 / (1 + spread**2 * np.exp(centre + 1))),
    }.get(loss, stats.norm(centre, spread))
    return X, truth.rvs(random_state=random), truth


def booster(loss, *learner, **settings):
    levels = {"quantile": LEVELS} if loss == "quantile" else {}
    return Booster(*learner, loss=loss, **levels | {"random_state": 0} | settings)


@functools.cache
def automatic(loss):
    return booster(loss).fit(*problem(loss, 3000)[:2])


def excess_loss(model, loss, n_rows=5000):
    """The model's pinball loss on new rows, over that of the true quantiles."""
    X, y, truth = problem(loss, n_rows, seed=1)
    levels = np.array(LEVELS)
    errors = y[:, None] - [model.predict_quantiles(X, levels), truth.ppf(levels[:, None]).T]
    ours, least = np.maximum(levels * errors, (levels - 1) * errors).mean(axis=(1, 2))
    return ours / least


def scores_and_targets(family):
    random = np.random.default_rng(0)
    y = random.geometric(0.1, 300) - isinstance(family, losses.NegativeBinomial)
    return y.astype(float), random.normal([1, -1], [1, 2], (300, 2))


@every_family
def test_the_value_is_the_negative_log_likelihood_of_scipy(family):
    y, scores = scores_and_targets(family)
    found = family.distribution(scores)
    expected = -(found.logpmf(y) if hasattr(found.dist, "pmf") else found.logpdf(y))
    assert_allclose(family.terms(y, scores)[0], expected, rtol=1e-8)
    scores[:, 1] = scores[:, 1].clip(max=1)
    assert_allclose(family.inverse_link(scores), family.distribution(scores).mean(), rtol=1e-9)


@every_family
def test_the_gradient_is_the_slope_of_the_value(family):
    y, scores = scores_and_targets(family)
    scores[:, 1] = scores[:, 1].clip(-3)
    slopes = [
        (family.terms(y, scores + d)[0] - family.terms(y, scores - d)[0]) / 2e-5 for d in np.eye(2) * 1e-5
    ]
    assert_allclose(family.terms(y, scores)[1], np.transpose(slopes), rtol=1e-5, atol=1e-6)


@every_family
def test_members_learn_the_natural_gradient(family):
    y, scores = scores_and_targets(family)
    value, gradient, information = family.terms(y, scores)
    learned_value, weighted, weights = family.derivatives(y, scores)
    is_near = gradient[:, 1] > -24
    pace = [1, 1 if isinstance(family, losses.NegativeBinomial) else 0.5]
    assert_allclose((weighted / weights)[is_near], (gradient / information * pace)[is_near])
    assert_allclose(learned_value[is_near], value[is_near])


@every_family
@pytest.mark.parametrize("scores", [(0, -1), (3, -2), (3, 1), (-1, 1)])
def test_the_information_is_the_variance_of_the_gradient(family, scores):
    scores = np.tile(np.array(scores, dtype=float), (50_000, 1))
    y = family.distribution(scores).rvs(random_state=0).astype(float)
    _, gradient, information = family.terms(y, scores)
    ratios = gradient.var(axis=0) / information[0]
    assert ratios[0] == pytest.approx(1, rel=0.1)
    factor = 2 if isinstance(family, losses.NegativeBinomial) else 1.1  # Its information is approximate.
    assert 1 / factor < ratios[1] < factor
    assert abs(np.corrcoef(gradient.T)[0, 1]) < 0.05


@every_loss
def test_automatic_quantiles_are_near_the_true_ones_and_cover_their_share(loss):
    model, (X, _, truth) = automatic(loss), problem(loss, 5000, seed=1)
    assert excess_loss(model, loss) < 1.04
    found, true = model.predict_quantiles(X, LEVELS).T, truth.ppf(np.array(LEVELS)[:, None])
    covered, due = truth.cdf(found).mean(axis=1), truth.cdf(true).mean(axis=1)  # Counts cover more.
    assert_allclose(covered[:2:-1] - covered[:2], due[:2:-1] - due[:2], atol=0.03)


@pytest.mark.parametrize("loss", DISTRIBUTIONS)
def test_the_prediction_is_the_mean_of_the_distribution(loss):
    model, X = automatic(loss), problem(loss, 50)[0]
    found = model.predict_distribution(X)
    assert found.dist.name == problem(loss, 1)[2].dist.name
    assert_allclose(model.predict(X), found.mean())
    assert_array_equal(model.predict_quantiles(X, 0.9), found.ppf(0.9))
    assert_allclose(list(model.staged_predict(X))[-1], model.predict(X))


def heavy_tailed(n_rows, seed):
    """One error in thirty is twelve times as large as the others."""
    random = np.random.default_rng(seed)
    X = random.uniform(size=(n_rows, 3))
    errors = random.normal(size=n_rows) * np.where(random.random(n_rows) < 1 / 30, 1.2, 0.1)
    return X, np.sin(4 * X[:, 0]) + errors, errors


@pytest.mark.parametrize(("loss", "transform"), [("normal", np.asarray), ("lognormal", np.exp)])
def test_heavy_tails_spoil_neither_the_intervals_nor_the_likelihood(loss, transform, tmp_path):
    (X, y, _), (X_new, y_new, errors) = heavy_tailed(5000, 0), heavy_tailed(20_000, 1)
    ek.save(booster(loss).fit(X, transform(y)), tmp_path / "model")
    model, shares = ek.load(tmp_path / "model"), np.array([0.5, 0.8, 0.9, 0.95])
    low, high = (model.predict_quantiles(X_new, 0.5 + side * shares / 2).T for side in (-1, 1))
    assert_allclose(((low <= transform(y_new)) & (transform(y_new) <= high)).mean(axis=1), shares, atol=0.03)
    mean, log_deviation = model.raw_scores(X_new).T
    best = stats.norm(0, errors.std()).logpdf(errors).mean()
    assert stats.norm(mean, np.exp(log_deviation)).logpdf(y_new).mean() > best - 0.15
    levels = np.r_[1e-9, np.linspace(0.001, 0.999, 500), 1 - 1e-9]
    assert (np.diff(model.predict_quantiles(X_new[:20], levels)) > 0).all()


@every_loss
def test_pilots_that_calibrate_side_by_side_change_no_bit(loss):
    X, y, _ = problem(loss, 400)
    assert_array_equal(*(booster(loss, n_jobs=n).fit(X, y).predict_quantiles(X, LEVELS) for n in (1, 3)))


def test_the_errors_of_given_validation_rows_set_the_quantiles():
    (X, y, _), (X_val, y_val, _) = heavy_tailed(2000, 0), heavy_tailed(2000, 1)
    model = booster("normal").fit(X, y, X_val=X_val, y_val=y_val)
    levels = stats.norm.cdf([-2, -0.5, 1])
    assert_allclose(
        (y_val[:, None] <= model.predict_quantiles(X_val, levels)).mean(axis=0), levels, atol=1e-3
    )


def test_a_normals_own_error_quantiles_change_nothing():
    scores, levels = np.array([[1.0, -1], [-2, 0.5]]), np.array([1e-6, 0.03, 0.5, 0.77, 0.9999])
    for family in (losses.Normal, losses.LogNormal):
        given = family(error_quantiles=np.linspace(-2.5, 2.5, 21))
        assert_allclose(given.quantiles(scores, levels), family().quantiles(scores, levels))


def test_quantiles_never_cross_and_come_in_the_order_asked():
    X, y, _ = problem("quantile", 300)
    model = Booster(loss="quantile", quantile=[0.9, 0.48, 0.1, 0.85], n_estimators=60, learning_rate=0.8)
    X_new = np.random.default_rng(1).uniform(-1, 2, (2000, 3))
    scores = model.fit(X, y).raw_scores(X_new)
    assert (scores[:, 3] > scores[:, 4]).any() and (scores[:, 2] > 0).any()
    levels = np.linspace(0.1, 0.9, 81)
    found = model.predict_quantiles(X_new, levels)
    assert (np.diff(found) >= 0).all()
    assert_array_equal(model.predict_quantiles(X_new, levels[[80, 0]]), found[:, [80, 0]])
    assert_array_equal(model.predict(X_new), found[:, 40])


@every_loss
@pytest.mark.parametrize(
    "learner", [DecisionTreeRegressor(max_depth=3, min_samples_leaf=40), Ridge()], ids=str
)
def test_any_learner_learns_the_location_and_the_spread(loss, learner):
    X, y, truth = problem(loss, 1500)
    if isinstance(learner, Ridge):
        X[:, 0] = np.sin(4 * X[:, 0])
    model = booster(loss, learner, n_estimators=30, learning_rate=0.2).fit(X, y)
    low, median, high = model.predict_quantiles(X, [0.05, 0.5, 0.95]).T
    assert np.corrcoef(median, truth.median())[0, 1] > 0.9
    assert np.corrcoef(high - low, truth.ppf(0.95) - truth.ppf(0.05))[0, 1] > 0.75


@pytest.mark.parametrize(("loss", "origin"), [("quantile", 50), ("normal", 50), ("lognormal", 0)])
@pytest.mark.parametrize("unit", [2.0**-40, 2.0**40])
def test_the_units_of_the_target_do_not_matter(loss, origin, unit):
    X, y, _ = problem(loss, 400)
    plain, scaled = (booster(loss).fit(X, t).predict_quantiles(X, LEVELS) for t in (y, (y + origin) * unit))
    assert_allclose(scaled / unit - origin, plain, rtol=1e-5, atol=1e-5)


@every_loss
def test_threads_warm_starts_and_files_give_the_same_bits(loss, tmp_path):
    X, y, _ = problem(loss, 600)
    whole = booster(loss, n_estimators=12, subsample=0.7, n_jobs=2).fit(X, y)
    stepped = booster(loss, n_estimators=5, subsample=0.7, n_jobs=1, warm_start=True).fit(X, y)
    stepped.set_params(n_estimators=12).fit(X, y).set_params(loss="squared_error", quantile=0.3)
    assert_array_equal(stepped.predict_quantiles(X, LEVELS), whole.predict_quantiles(X, LEVELS))
    ek.save(automatic(loss), tmp_path / "model")
    expected = automatic(loss).predict_quantiles(X, LEVELS)
    for copy in (ek.load(tmp_path / "model"), pickle.loads(pickle.dumps(automatic(loss)))):
        assert_array_equal(copy.predict_quantiles(X, LEVELS), expected)
        assert_array_equal(copy.predict_quantiles(X[7:8], LEVELS), expected[7:8])


@every_loss
def test_the_chosen_settings_give_the_same_model_again(loss):
    X, y, _ = problem(loss, 500)
    y[0] = 1e9  # So that the start is chosen too.
    model = booster(loss).fit(X, y)
    again = booster(loss, n_estimators=model.n_estimators_, **model.settings_).fit(X, y)
    assert_array_equal(again.raw_scores(X), model.raw_scores(X))


@every_loss
def test_heavy_rows_decide_the_distribution(loss):
    X, y, _ = problem(loss, 3000)
    is_light = np.arange(3000) % 3 == 0
    y, weights = np.where(is_light, 2 * y + 1, y), np.where(is_light, 1e-3, 1)
    weighted, plain = (booster(loss).fit(X, y, given) for given in (weights, None))
    assert excess_loss(weighted, loss) < 1.06 < 1.1 < excess_loss(plain, loss)


@every_loss
def test_an_offset_or_exposure_moves_the_location_alone(loss):
    X, y, _ = problem(loss, 1000)
    is_added = loss in ("quantile", "normal")
    X[:, 2] = np.random.default_rng(0).integers(1, 9, 1000)
    y = y + X[:, 2] if is_added else y * X[:, 2]
    model = booster(loss, n_estimators=40, **{"offset" if is_added else "exposure": 2}).fit(X, y)
    before, after = model.raw_scores(X), model.raw_scores(X * [1, 1, 2])
    assert_allclose(after[:, 0] - before[:, 0], X[:, 2] if is_added else np.log(2))
    assert_array_equal(after[:, 1:], before[:, 1:])
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.05)


@every_loss
@pytest.mark.parametrize("init", ["zero", 2.0, ek.DecisionTreeRegressor(max_depth=2)], ids=str)
def test_init_sets_the_location_and_the_spread_is_learned(loss, init):
    model = booster(loss, init=init, n_estimators=120, max_depth=2).fit(*problem(loss, 2000)[:2])
    assert excess_loss(model, loss) < 1.1


@every_loss
def test_one_wild_target_does_not_widen_every_interval(loss):
    X, y, _ = problem(loss, 2000)
    y[0] = 1e9
    X_new, _, truth = problem(loss, 2000, seed=1)
    low, high = booster(loss).fit(X, y).predict_quantiles(X_new, [0.05, 0.95]).T
    assert np.quantile((high - low) / (truth.ppf(0.95) - truth.ppf(0.05)), [0.1, 0.9]) == pytest.approx(
        1, abs=0.5
    )


@every_loss
@pytest.mark.parametrize("n_rows", [1, 5, 200])
def test_a_constant_target_is_predicted(loss, n_rows):
    X = problem(loss, n_rows)[0]
    model = booster(loss).fit(X, np.full(n_rows, 7))
    assert_allclose(model.predict(X), 7)
    expected = stats.poisson(7).ppf([0.05, 0.95]) if loss == "negative_binomial" else [7, 7]
    assert_allclose(model.predict_quantiles(X, [0.05, 0.95]), [expected] * n_rows)


def test_rows_with_a_certain_target_do_not_stop_the_others_being_learned():
    X, y, _ = problem("normal", 4000)
    model = booster("normal").fit(X, np.where(X[:, 2] < 0.4, 0, y))
    X_new, _, truth = problem("normal", 2000, seed=1)
    X_new[:, 2] = 0.8
    assert model.score(X_new, truth.mean()) > 0.75
    assert np.median(model.predict_distribution(X_new).std() / truth.std()) == pytest.approx(1, abs=0.2)


@every_loss
def test_shap_and_onnx_agree_with_the_model(loss):
    X, y, _ = problem(loss, 400)
    X[:, 2] += 1
    model = booster(loss, offset=2, init=ek.DecisionTreeRegressor(max_depth=2))
    if loss not in ("quantile", "normal"):
        model = booster(loss, exposure=2)
    model.fit(X, y)
    scores = model.raw_scores(X)
    assert_allclose(model.shap_values(X).sum(axis=1) + model.expected_value_, scores, atol=1e-9)
    session = onnxruntime.InferenceSession(ek.to_onnx(model).SerializeToString())
    prediction, more = session.run(["prediction", "quantiles" if loss == "quantile" else "scores"], {"X": X})
    assert_allclose(prediction, model.predict(X), rtol=1e-5)
    assert_allclose(more, model.predict_quantiles(X, LEVELS) if loss == "quantile" else scores, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "y", "cause"),
    [
        ({"loss": "lognormal"}, [1, 2, 0, 4], "positive; row 2 is 0"),
        ({"loss": "negative_binomial"}, [1, 2.5, 0, 4], "counts.*row 1 is 2.5"),
        ({"loss": "negative_binomial"}, [1, 2, 0, -4], "counts.*row 3 is -4"),
        ({"loss": "negative_binomial"}, [0, 0, 0, 0], "all are 0"),
        ({"loss": "normal", "exposure": 0}, [1, 2, 3, 4], "exposure needs a loss with a log link"),
        ({"loss": "quantile", "quantile": [0.1, 1]}, [1, 2, 3, 4], "quantile must be"),
        ({"loss": "quantile", "quantile": []}, [1, 2, 3, 4], "quantile must be"),
        ({"loss": "normal", "score_shift": [0, 1, 2]}, [1, 2, 3, 4], "score_shift must be one number, or 2"),
        ({"quantile": [0.1, 0.9]}, [1, 2, 3, 4], 'needs loss="quantile"'),
    ],
)
def test_a_bad_target_or_setting_is_named(settings, y, cause):
    with pytest.raises(ValueError, match=cause):
        Booster(**settings).fit([[1], [2], [3], [4]], y)


@pytest.mark.parametrize("loss", ["lognormal", "negative_binomial"])
def test_a_bad_validation_target_is_named(loss):
    X, y, _ = problem(loss, 50)
    with pytest.raises(ValueError, match="row 1 is -1"):
        booster(loss, n_estimators=2).fit(X, y, X_val=X[:2], y_val=[1, -1])


def test_a_model_gives_only_what_it_fitted():
    X, y, _ = problem("normal", 100)
    assert not hasattr(Booster(), "predict_quantiles") and not hasattr(
        booster("quantile"), "predict_distribution"
    )
    single = Booster(loss="quantile", quantile=[0.9], n_estimators=3).fit(X, y)
    assert_array_equal(single.predict_quantiles(X, 0.9), single.predict(X))
    for model, levels, cause in [
        (single, [0.1, 0.9], "only the quantile 0.9"),
        (automatic("quantile"), [0.01], "from 0.05 to 0.95"),
        (automatic("normal"), [5, 95], "between 0 and 1"),
        (automatic("normal"), [np.nan], "between 0 and 1"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.predict_quantiles(X, levels)
