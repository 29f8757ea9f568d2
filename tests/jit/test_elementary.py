"""Our exp and log against NumPy's, through the losses that call them."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from ensemble_kit.losses import Exponential, LogLoss

RANDOM = np.random.default_rng(0)
POINTS = np.concatenate(
    [
        RANDOM.uniform(-708, 709, 20_000),
        RANDOM.normal(size=20_000),
        np.arange(-900, 900) * np.log(2) / 2,
        [1e-300],
    ]
)


def exp(x):
    return Exponential().value(np.zeros(len(x)), x)


def softplus(x):
    return LogLoss().value(np.zeros(len(x)), x)


def test_exp_is_right_to_a_few_units_in_the_last_place():
    assert_allclose(exp(POINTS), np.exp(POINTS), rtol=1e-15)
    assert exp(np.zeros(1)) == 1


def test_log_is_right_to_a_few_units_in_the_last_place():
    assert_allclose(softplus(POINTS), np.logaddexp(0, POINTS), rtol=2e-15)


def test_exp_neither_overflows_nor_reaches_zero():
    low, high = exp(np.array([-np.inf, -1e300, -800])), exp(np.array([800, 1e300, np.inf]))
    assert ((low > 0) & (low < 1e-300)).all()
    assert ((high > 1e300) & (high < np.inf)).all()


def test_a_value_gets_the_same_bits_wherever_it_is_in_an_array():
    some = POINTS[20_000:20_101]
    for function in (exp, softplus):
        assert_array_equal(function(some), [function(some[i : i + 1])[0] for i in range(len(some))])
