"""Small problems, and the decorators that cross a test with every estimator that it applies to."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

import ensemble_kit as ek
from tests.estimators import (
    CLASSIFIERS,
    ENSEMBLES,
    ESTIMATORS,
    ON_NUMBERS,
    REGRESSORS,
    SUPERVISED,
    answers,
    make,
    takes,
)


def across(classes):
    classes = list(classes)
    assert classes
    return pytest.mark.parametrize("cls", classes, ids=lambda cls: cls.__name__)


def having(*names):
    return across(cls for cls in ESTIMATORS if takes(cls, *names))


every_estimator, every_ensemble = across(ESTIMATORS), across(ENSEMBLES)
every_supervised = across(SUPERVISED)
every_classifier, every_regressor = across(CLASSIFIERS), across(REGRESSORS)
# What holds "for trees" holds for all estimators but those that work on imputed, standardised numbers.
TREE_MODELS = [cls for cls in ESTIMATORS if cls not in (ek.LinearRegressor, ek.Encoded)]
every_tree_model = across(TREE_MODELS)
every_supervised_tree_model = across(cls for cls in TREE_MODELS if cls in SUPERVISED)
every_tree_regressor = across(cls for cls in TREE_MODELS if cls in REGRESSORS)
HOSTS = [cls for cls in ENSEMBLES if takes(cls, "estimator") or takes(cls, "estimators")]
every_host = across(HOSTS)


def quick(n_examples):
    return settings(
        max_examples=n_examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def hosting(cls, learner, **settings):
    """An ensemble of one plugged-in learner."""
    return make(cls, estimator=learner, estimators=[("mine", learner)], **settings)


def wants_classifier(cls):
    return cls in CLASSIFIERS and not cls.learner_kind


def target(cls, signal, n_classes=3):
    """Bands of the signal for a classifier, and otherwise the signal itself."""
    if cls not in CLASSIFIERS:
        return np.asarray(signal, dtype=float)
    return np.searchsorted(np.quantile(signal, np.arange(1, n_classes) / n_classes), signal)


def numbers(cls, n_rows=150, seed=0, n_classes=3):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 4))
    return X, target(cls, 2 * X[:, 0] + X[:, 1] * X[:, 2] + random.normal(0, 0.3, n_rows), n_classes)


def table(cls, n_rows=200, seed=0, n_classes=3):
    """A frame with missing values, few and many categories, and a signal in each."""
    random = np.random.default_rng(seed)
    size, colour, town = (
        random.normal(size=n_rows),
        random.integers(4, size=n_rows),
        random.integers(45, size=n_rows),
    )
    X = pd.DataFrame(
        {
            "size": np.where(random.random(n_rows) < 0.1, np.nan, size),
            "count": random.integers(6, size=n_rows),
            "colour": np.array(["red", "green", "blue", None], dtype=object)[colour],
            "town": [f"town {number}" for number in town],
            "member": random.random(n_rows) < 0.4,
        }
    )
    signal = 1.5 * size + (colour == 1) + town % 2 + X["member"].to_numpy() + random.normal(0, 0.3, n_rows)
    return X, target(cls, signal, n_classes)


def fit_and_answer(cls, X, y, new=None, sample_weight=None, **settings):
    return answers(make(cls, **settings).fit(X, y, sample_weight=sample_weight), X if new is None else new)


def zeros_and_ones(model, X):
    """The predictions of a model whose target was 0 or 1. If it only orders rows, `X` must have both."""
    predicted = model.predict(X)
    if isinstance(model, tuple(ON_NUMBERS)):
        return (predicted > (predicted.min() + predicted.max()) / 2).astype(int)
    return predicted.round()


def assert_same(first, second):
    np.testing.assert_array_equal(first, second)


def assert_close(first, second, tolerance=1e-7):
    np.testing.assert_allclose(first, second, rtol=tolerance, atol=tolerance, equal_nan=False)
