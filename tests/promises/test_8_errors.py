"""Promise 8: bad input gets an error that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge

import ensemble_kit as ek
from ensemble_kit.data import limits
from tests.estimators import SUPERVISED, answers, make
from tests.promises.problems import (
    every_classifier,
    every_estimator,
    every_host,
    every_regressor,
    having,
    hosting,
    numbers,
    table,
    wants_classifier,
)


def with_value(array, place, value):
    array = np.array(array, dtype=float if isinstance(value, float) else object)
    array[place] = value
    return array


def out_of_range(X):
    matrix = sparse.csr_matrix(X)
    matrix.indices[-1] = X.shape[1]
    return matrix


BAD_FITS = {
    "no rows": (lambda X, y: (X[:0], y[:0]), "0 sample"),
    "no columns": (lambda X, y: (X[:, :0], y), "0 feature"),
    "one dimension": (lambda X, y: (X[:, 0], y), "Reshape"),
    "three dimensions": (lambda X, y: (X[:, :, None], y), r"shape \(150, 4, 1\)"),
    "ragged": (lambda X, y: ([[1, 2], [3]], y[:2]), "same length"),
    "lazy": (lambda X, y: (pl.LazyFrame(X), y), "Collect"),
    "complex": (lambda X, y: (X + 1j, y), "Complex"),
    "a word among numbers": (
        lambda X, y: (with_value(X, (7, 2), "refused"), y),
        r"Column 2 .*'refused' \(row 7\)",
    ),
    "two columns of one name": (lambda X, y: (pd.DataFrame(X, columns=list("abcb")), y), "named 'b'"),
    "broken sparse matrix": (lambda X, y: (out_of_range(X), y), "ind"),
    "no y": (lambda X, y: (X, None), "y is None"),
    "short y": (lambda X, y: (X, y[1:]), "150 and 149"),
    "NaN in y": (lambda X, y: (X, with_value(y, 7, np.nan)), "row 7"),
    "None in y": (lambda X, y: (X, with_value(y, 7, None)), "row 7"),
    "infinity in y": (lambda X, y: (X, with_value(y, 7, np.inf)), "row 7"),
    "infinity among objects in y": (lambda X, y: (X, with_value(y, 7, np.inf).astype(object)), "row 7"),
    "short weights": (lambda X, y: (X, y, np.ones(3)), "sample_weight has shape"),
    "negative weight": (lambda X, y: (X, y, with_value(y * 0, 7, -1.0)), "sample_weight.*entry 7"),
    "NaN weight": (lambda X, y: (X, y, with_value(y * 0, 7, np.nan)), "sample_weight.*entry 7"),
    "no weight at all": (lambda X, y: (X, y, y * 0), "all zeros"),
}


@every_estimator
def test_bad_training_data_is_named(cls):
    for name, (spoil, message) in BAD_FITS.items():
        if name.endswith(" y") and cls not in SUPERVISED:
            continue
        with pytest.raises((ValueError, TypeError), match=message):
            make(cls).fit(*spoil(*numbers(cls)))


@every_estimator
@pytest.mark.parametrize("n_rows", [1, 200])
def test_a_column_that_has_changed_its_kind_is_named(cls, n_rows):
    X, y = table(cls)
    model = make(cls).fit(X, y)
    for name, value in [("size", "large"), ("size", pd.Timestamp(0)), ("town", 3), ("member", "yes")]:
        with pytest.raises(ValueError, match=f"Column '{name}' held"):
            model.predict(X[:n_rows].assign(**{name: value}))


@every_estimator
def test_predict_checks_the_width_and_that_there_was_a_fit(cls):
    X, y = numbers(cls)
    with pytest.raises(NotFittedError):
        make(cls).predict(X)
    model = make(cls).fit(X, y)
    for narrow in (X[:, :3], sparse.csr_matrix(X[:, :3])):
        with pytest.raises(ValueError, match=r"X has 3 features.*expecting 4"):
            model.predict(narrow)


@every_estimator
def test_every_setting_refuses_nonsense_by_name(cls):
    X, y = numbers(cls, 60)
    for name in make(cls).get_params(deep=False):
        for value in (object(), float("nan"), "nonsense", [["nonsense"]]):
            with pytest.raises(ValueError, match=name):
                make(
                    cls, **{name: value, "n_iter_no_change": value if name == "n_iter_no_change" else 2}
                ).fit(X, y)


@every_classifier
@pytest.mark.parametrize("kind", ["fractions", "whole prices", "integer prices"])
def test_a_classifier_given_a_quantity_says_what_to_use(cls, kind):
    X = numbers(cls)[0]
    prices = (1000 * X[:, 0]).round()
    y = {"fractions": X[:, 0], "whole prices": prices, "integer prices": prices.astype(int)}[kind]
    with pytest.raises(ValueError, match=r"continuous.*[rR]egressor"):
        make(cls).fit(X, y)


@every_regressor
def test_a_regressor_given_labels_says_what_to_use(cls):
    with pytest.raises(ValueError, match="use a classifier"):
        make(cls).fit([[0], [1]], ["no", "yes"])


@every_host
def test_a_learner_of_the_wrong_kind_is_refused_with_what_to_use(cls):
    wrong, right = (Ridge(), "Classifier") if wants_classifier(cls) else (LogisticRegression(), "Regressor")
    with pytest.raises(ValueError, match=f"{type(wrong).__name__}.*DecisionTree{right}"):
        hosting(cls, wrong).fit(*numbers(cls))


class Faulty:
    def __init__(self, fault):
        self.fault = fault

    def fit(self, X, y):
        if self.fault == "fit raises":
            raise KeyError("oops")

    def predict(self, X):
        if self.fault == "predict raises":
            raise KeyError("oops")
        return {"NaN": np.full(len(X), np.nan), "shape": np.zeros(3), "text": ["word"] * len(X)}[self.fault]


@every_host
@pytest.mark.parametrize("fault", ["fit raises", "predict raises", "NaN", "shape", "text"])
def test_a_faulty_learner_is_named_with_its_round(cls, fault):
    X, y = numbers(cls)
    with pytest.raises(ValueError, match=r"Faulty.* (round|fold) 1\b"):
        hosting(cls, Faulty(fault), n_jobs=1).fit(X, y).predict(X)


class Mean:
    """It does not fail on missing values, but returns them."""

    def fit(self, X, y):
        self.label_ = y[0] + 0 * np.asarray(X).mean()

    def predict(self, X):
        return np.full(len(X), self.label_)


@every_host
@pytest.mark.parametrize("columns", [["count", "size"], ["count", "town"]], ids=["missing", "text"])
def test_a_learner_that_fails_on_a_table_is_told_of_encoded_which_cures_it(cls, columns):
    X, y = table(cls, n_classes=2)
    X, learner = X[columns], LogisticRegression() if wants_classifier(cls) else Ridge()
    for failing in (learner, Mean()):
        with pytest.raises(ValueError, match=rf"'{columns[1]}'.*Encoded\({type(failing).__name__}"):
            hosting(cls, failing).fit(X, y).predict(X)
    assert np.isfinite(answers(hosting(cls, ek.Encoded(learner), n_estimators=2).fit(X, y), X)).all()


@every_estimator
def test_too_many_rows_or_columns_are_refused_before_any_is_read(cls):
    for shape, what in (((limits.MAX_ROWS + 1, 2), "rows"), ((2, limits.MAX_COLUMNS + 1), "columns")):
        with pytest.raises(ValueError, match=f"{what}; the limit is {max(shape) - 1:,}"):
            make(cls).fit(np.broadcast_to(0.0, shape), np.broadcast_to(0, shape[:1]))


@every_classifier
def test_too_many_classes_are_refused(cls):
    y = np.arange(limits.MAX_CLASSES + 1)
    with pytest.raises(ValueError, match=r"10,001 classes.*limit is 10,000"):
        make(cls).fit(y[:, None], y)
    y = np.arange(500_000) % limits.MAX_CLASSES
    with pytest.raises(ValueError, match="rows times classes; the limit"):
        make(cls).fit(y[:, None], y)


@every_estimator
def test_too_many_categories_are_refused(cls, monkeypatch):
    monkeypatch.setattr("ensemble_kit.data.schema.MAX_CATEGORIES", 10)
    with pytest.raises(ValueError, match="categories in column 'town'; the limit is 10"):
        make(cls).fit(*table(cls))


@having("max_samples", "oob_score")
@pytest.mark.parametrize("name", ["n_estimators", "max_samples"])
def test_endless_bags_are_refused(cls, name):
    with pytest.raises(ValueError, match=f"{name}; the limit"):
        make(cls, **{name: 10**12}).fit(*numbers(cls))


def test_a_table_too_wide_for_the_linear_learner_is_refused():
    with pytest.raises(ValueError, match="LinearRegressor; the limit is 10,000"):
        ek.LinearRegressor().fit(sparse.eye(2, 10_001), [0, 1])


@having("weights")
def test_a_vote_in_which_no_one_has_a_say_is_refused(cls):
    with pytest.raises(ValueError, match="weights gives 0"):
        make(cls, weights=[1, 0]).set_params(tree="drop").fit(*numbers(cls))
