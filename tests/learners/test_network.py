"""The networks that `AutoEnsemble` tries."""

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import ensemble_kit as ek
from ensemble_kit.core.committee import Committee
from ensemble_kit.learners import backpropagation
from ensemble_kit.learners.network import Network
from tests.estimators import WITHOUT_DEFAULTS, answers
from tests.io.test_onnx import assert_agrees
from tests.mixed_table import as_labels, mixed_table, new_rows
from tests.samples import regression


def only_a_network(kind=ek.AutoEnsembleRegressor, **settings):
    return kind([pair for pair in WITHOUT_DEFAULTS if pair[0] != "network"], cv=2, random_state=0, **settings)


def alone(n_epochs=30):
    return ek.VotingRegressor([("network", Network(8, n_epochs))], random_state=0)


@pytest.mark.parametrize("classifies", [False, True])
def test_the_gradient_is_that_of_the_loss(classifies, monkeypatch):
    random, states = np.random.default_rng(0), []
    inputs, weights = random.normal(size=(16, 3)).astype(np.float32), np.linspace(0.5, 1.5, 16)
    targets, start = np.eye(2)[random.integers(2, size=16)], [random.normal(size=(4, n)) for n in (3, 3, 2)]

    def loss(flat):
        values = inputs
        for number, part in enumerate(np.split(flat, [12, 24])):
            values = values @ part.reshape(4, -1)[:-1] + part.reshape(4, -1)[-1]
            values = (values + values**2 / np.hypot(values, 1)) / 2 if number < 2 else values
        if classifies:
            return weights @ (np.logaddexp(*values.T) - (values * targets).sum(axis=1))
        return weights @ np.square(values - targets).sum(axis=1) / 2

    monkeypatch.setattr(backpropagation, "_step", lambda state, *_: states.append(state.astype(float)))
    backpropagation.train(start, inputs, targets, weights, classifies, 1, random)
    ((parameters, gradient, *_),) = states
    differences = [(loss(parameters + step) - loss(parameters - step)) / 2e-6 for step in 1e-6 * np.eye(32)]
    assert_allclose(gradient, differences, rtol=1e-3, atol=1e-4)


def test_it_learns_a_smooth_target_better_than_boosting():
    (X, y), new = regression(1000, noise=0.1), regression(2000, seed=1, noise=0)
    network, boosting = only_a_network().fit(X, y), ek.GradientBoostingRegressor(random_state=0).fit(X, y)
    assert 1 - network.score(*new) < 0.7 * (1 - boosting.score(*new))
    assert network.feature_importances_.argmin() == 3


def test_units_and_sparseness_do_not_matter_and_the_output_is_bounded():
    X, y = regression()
    expected = alone().fit(X, y).predict(X)
    assert_allclose(alone().fit(1e9 + 1e6 * X, 1e-9 * y).predict(1e9 + 1e6 * X) * 1e9, expected, atol=1e-3)
    assert_allclose(alone().fit(sparse.csr_array(X), y).predict(sparse.csr_array(X)), expected, atol=1e-3)
    assert_array_equal(*alone().fit(X, y).predict([[2] * 4, [1e308] * 4]))


def test_it_follows_the_weights():
    X, y = np.tile(regression(200)[0], (2, 1)), np.repeat([0.0, 1.0], 200)
    assert alone().fit(X, y, 1 + 3 * y).predict(X).mean() == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("kind", [ek.AutoEnsembleRegressor, ek.AutoEnsembleClassifier])
def test_it_is_repeatable_and_can_be_shipped(kind, tmp_path):
    (X, y), new = mixed_table(200), new_rows()
    y = y if kind is ek.AutoEnsembleRegressor else as_labels(y)
    model = only_a_network(kind, n_jobs=1).fit(X, y)
    expected = answers(model, new)
    assert_array_equal(answers(only_a_network(kind, n_jobs=2).fit(X, y), new), expected)
    assert_array_equal(answers(model, new[7:8]), expected[7:8])
    ek.save(model, tmp_path / "model")
    assert_array_equal(answers(ek.load(tmp_path / "model"), new), expected)
    assert_agrees(model, new)


def test_layers_that_do_not_fit_together_fail_the_checks_of_a_model_file(tmp_path):
    model = only_a_network().fit(*regression(60))
    (member,) = model.committee_.members
    model.committee_ = Committee((attrs.evolve(member, layers=member.layers[1:]),), np.ones(1))
    with pytest.raises(ValueError, match="a network's weights"):
        ek.save(model, tmp_path / "model")
