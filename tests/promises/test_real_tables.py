"""Real tables go from Parquet straight into each family, and many categories help or do no harm."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import ensemble_kit as ek
from tests.estimators import CLASSIFIERS, ENSEMBLES, ON_NUMBERS, SUPERVISED, make
from tests.promises.problems import TREE_MODELS, across, assert_same, fit_and_answer, target
from tests.real_data import data_path, load_table

FOR_REGRESSION = ["ames", "bike_sharing", "california_housing", "fremtpl2_freq", "house_sales"]
FOR_CLASSIFICATION = [
    "adult",
    "bank_marketing",
    "covertype_100k",
    "credit_default",
    "diabetes_readmission",
    "electricity",
    "fashion_mnist_20k",
    "flights_late",
    "higgs_7500",
    "magic_gamma",
]


@pytest.mark.parametrize("name", FOR_REGRESSION + FOR_CLASSIFICATION)
@pytest.mark.filterwarnings("ignore:The least populated class")
def test_pandas_and_polars_give_the_same_predictions(name):
    path = data_path(f"tables/{name}.parquet")
    in_pandas, in_polars = pd.read_parquet(path), pl.read_parquet(path)
    training, new = np.random.default_rng(0).choice(len(in_pandas), (2, 300), replace=False)
    for cls in ENSEMBLES:
        if (cls in CLASSIFIERS) == (name in FOR_CLASSIFICATION):
            X, y = in_pandas.iloc[training].drop(columns="target"), in_pandas["target"].iloc[training]
            unit = y.max() if cls in ON_NUMBERS else None
            expected = fit_and_answer(cls, X, y / unit if unit else y, in_pandas.iloc[new], n_estimators=2)
            X, y = in_polars[training].drop("target"), in_polars["target"][training]
            y = y.to_numpy() / unit if unit else y
            assert_same(fit_and_answer(cls, X, y, in_polars[new], n_estimators=2), expected)


@pytest.mark.parametrize(
    "cls", [ek.RandomForestClassifier, ek.GradientBoostingClassifier, ek.AdaBoostClassifier]
)
def test_thousands_of_tail_numbers_do_no_harm(cls):
    X, y = load_table("flights_late", 40_000)
    assert X["tailnum"].nunique() > 3000

    def area(X):
        model = cls(n_estimators=50, random_state=0).fit(X[:20_000], y[:20_000])
        return roc_auc_score(y[20_000:], model.predict_proba(X[20_000:])[:, 1])

    assert area(X) > area(X.drop(columns="tailnum")) - 0.01


def many_levels(cls, effect, n_classes):
    random = np.random.default_rng(0)
    levels, x = random.integers(1000, size=16_000), random.normal(size=16_000)
    signal = x + effect * random.normal(size=1000)[levels] + random.normal(0, 0.5, 16_000)
    return pd.DataFrame({"x": x, "level": levels.astype(str)}), target(cls, signal, n_classes)


def held_out_loss(model, X, y):
    """The squared error, which suits the classes too: they are bands of one quantity, in order."""
    model.fit(X[:8000], y[:8000])
    if isinstance(model, tuple(ON_NUMBERS)):  # Its predictions are on a scale of their own.
        return 1 - model.score(X[8000:], y[8000:])
    return np.mean((model.predict(X[8000:]) - y[8000:]) ** 2)


@across(
    cls for cls in ENSEMBLES if cls in TREE_MODELS and cls in SUPERVISED and not hasattr(cls(), "estimators")
)
def test_a_thousand_categories_help_if_they_matter_and_otherwise_do_no_harm(cls):
    model = make(cls, n_estimators=12, min_samples_leaf=20, ndcg_at=None)
    for n_classes in (2, 12) if cls in CLASSIFIERS else (None,):
        for effect, most in ((1.5, 0.8), (0, 1.05)):
            X, y = many_levels(cls, effect, n_classes)
            assert held_out_loss(model, X, y) < most * held_out_loss(model, X[["x"]], y), (n_classes, effect)
