"""One suite for all losses: derivatives by finite differences, and constants that are minima."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

from ensemble_kit import losses
from ensemble_kit.protocols import Loss

SMOOTH = [
    losses.SquaredError(), losses.Poisson(), losses.Gamma(), losses.Tweedie(1.3), losses.LogLoss(),
    losses.Exponential(), losses.Softmax(),
]  # fmt: skip
KINKED = [losses.AbsoluteError(), losses.Quantile(0.2), losses.Quantile(0.9), losses.Huber(0.7)]
every_loss = pytest.mark.parametrize("loss", SMOOTH + KINKED, ids=repr)


def sample(loss, n_rows=200):
    random = np.random.default_rng(0)
    y = random.gamma(2, size=n_rows)
    if isinstance(loss, losses.Softmax):
        y = np.eye(4)[random.integers(4, size=n_rows)]
    elif isinstance(loss, losses.LogLoss | losses.Exponential):
        y = (y > 2).astype(float)
    elif isinstance(loss, losses.Tweedie) and loss.power < 2:
        y = np.floor(y)
    return y, random.normal(size=y.shape) * 1.5, random.uniform(0.2, 3, n_rows)


def nudges(scores, size):
    return np.eye(scores.shape[1]) * size if scores.ndim == 2 else [size]


def test_the_suite_covers_every_loss():
    exported = {name for name in losses.__all__ if hasattr(getattr(losses, name), "gradient")}
    assert {type(loss).__name__ for loss in SMOOTH + KINKED} == exported
    assert all(isinstance(loss, Loss) for loss in SMOOTH + KINKED)


@every_loss
def test_the_gradient_is_the_slope_of_the_value(loss):
    y, scores, _ = sample(loss)
    slopes = [(loss.value(y, scores + d) - loss.value(y, scores - d)) / 2e-6 for d in nudges(scores, 1e-6)]
    assert_allclose(loss.gradient(y, scores), np.squeeze(slopes).T, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("loss", [loss for loss in SMOOTH if not hasattr(loss, "leaf_value")], ids=repr)
def test_the_hessian_is_the_slope_of_the_gradient(loss):
    y, scores, _ = sample(loss)
    slopes = sum(
        (loss.gradient(y, scores + d) - loss.gradient(y, scores - d)) / 2e-6 * (d > 0)
        for d in nudges(scores, 1e-6)
    )
    assert_allclose(loss.hessian(y, scores), slopes, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("loss", SMOOTH + KINKED[:-1], ids=repr)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_no_other_constant_has_a_lower_loss(loss, is_weighted):
    y, scores, weights = sample(loss)
    weights = weights if is_weighted else np.ones(len(y))
    best = np.zeros_like(scores) + loss.constant(y, weights)
    for nudge in [*nudges(scores, 1e-3), *nudges(scores, -1e-3)]:
        assert weights @ loss.value(y, best) <= weights @ loss.value(y, best + nudge) + 1e-10


@pytest.mark.parametrize("loss", KINKED, ids=repr)
def test_a_refitted_leaf_is_at_or_near_the_least_loss(loss):
    y, scores, weights = sample(loss)
    least = min(weights @ loss.value(y, scores + step) for step in np.linspace(-2, 7, 2000))
    found = weights @ loss.value(y, scores + loss.leaf_value(y, scores, weights))
    assert found <= least * (1.001 if isinstance(loss, losses.Huber) else 1 + 1e-12)


@pytest.mark.parametrize("loss", SMOOTH[1:], ids=repr)
def test_the_link_undoes_its_inverse(loss):
    predictions = loss.inverse_link(sample(loss)[1])
    assert_allclose(loss.inverse_link(loss.link(predictions)), predictions, rtol=1e-9)


@every_loss
def test_large_scores_give_finite_terms(loss):
    y, scores, _ = sample(loss)
    for method in (loss.value, loss.gradient, loss.hessian):
        assert np.isfinite(method(y, np.sign(scores) * 600)).all()


@pytest.mark.parametrize(
    ("loss", "metric"),
    [
        (losses.SquaredError(), lambda y, p: metrics.mean_squared_error(y, p) / 2),
        (losses.AbsoluteError(), metrics.mean_absolute_error),
        (losses.Quantile(0.8), lambda y, p: metrics.mean_pinball_loss(y, p, alpha=0.8)),
        (losses.Poisson(), lambda y, p: metrics.mean_poisson_deviance(y, p) / 2),
        (losses.Gamma(), lambda y, p: metrics.mean_gamma_deviance(y, p) / 2),
        (losses.Tweedie(1.3), lambda y, p: metrics.mean_tweedie_deviance(y, p, power=1.3) / 2),
        (losses.LogLoss(), metrics.log_loss),
        (losses.Softmax(), metrics.log_loss),
    ],
)
def test_the_value_is_the_metric_of_scikit_learn_up_to_a_constant(loss, metric):
    y, scores, _ = sample(loss)
    predict = getattr(loss, "inverse_link", np.asarray)
    ours = (loss.value(y, scores) - loss.value(y, scores / 3)).mean()
    assert ours == pytest.approx(metric(y, predict(scores)) - metric(y, predict(scores / 3)))


def test_huber_without_a_delta_takes_a_quantile_of_the_errors():
    assert losses.Huber(quantile=0.9).adapt(np.arange(101.0), np.zeros(101), np.ones(101)).delta == 90


@pytest.mark.parametrize(
    "make", [lambda: losses.Quantile(1), lambda: losses.Huber(0), lambda: losses.Tweedie(3)]
)
def test_a_loss_refuses_a_setting_out_of_range(make):
    with pytest.raises(ValueError, match=r"quantile|delta|power"):
        make()
