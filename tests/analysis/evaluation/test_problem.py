"""Which rows and columns a comparison uses, and which metric ranks its models."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import ensemble_kit as ek

random = np.random.default_rng(0)
X, COIN = random.normal(size=(300, 4)), random.integers(2, size=300)
TREE = {"tree": ek.DecisionTreeClassifier()}


@pytest.mark.parametrize("settings", [{}, {"cv": KFold(5)}, {"groups": np.arange(900) % 7}], ids=str)
def test_no_fold_and_no_analysis_tests_a_copy_of_a_training_row(settings):
    original = np.random.default_rng(1).permutation(np.repeat(np.arange(300), 3))
    result = ek.compare(X[original], COIN[original], TREE, **settings)
    for training, test in result.folds:
        assert not set(original[training]) & set(original[test])
    assert result.bias_variance().to_frame()["error"].iloc[0] > 0.4
    assert result.decision_regions().to_frame()["test_error"].iloc[0] > 0.3
    assert "600 rows repeat" in str(result)


def test_a_row_of_weight_0_is_absent_and_the_others_keep_their_positions():
    weights = np.arange(300) % 3
    result = ek.compare(X, np.where(weights, COIN, np.nan), TREE, sample_weight=weights)
    assert sorted(np.concatenate([test for _, test in result.folds])) == np.flatnonzero(weights).tolist()
    np.testing.assert_array_equal(pd.isna(result.predictions["tree"]), weights == 0)


@pytest.mark.parametrize("kind", ["numbers", "dates", "text", "crowded"])
def test_with_time_each_fold_is_tested_on_later_rows(kind):
    days = np.random.default_rng(2).integers(40, size=300)
    days = np.maximum(days, 32) if kind == "crowded" else days
    dates = np.datetime64("2020-01-01") + days
    result = ek.compare(X, COIN, TREE, time={"dates": dates, "text": dates.astype(str)}.get(kind, days))
    assert len(result.folds) == 5
    for training, test in result.folds:
        np.testing.assert_array_equal(training, np.flatnonzero(days < days[test].min()))
    assert sum(map(len, result.folds[-1])) == 300


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"time": COIN}, "only 2 different values"),
        ({"time": ["soon"] * 300}, "numbers or dates, not 'soon'"),
        ({"time": np.r_[np.nan, 1:300]}, "no value in row 0"),
        ({"time": range(7)}, "each of the 300 rows"),
        ({"time": range(300), "groups": COIN}, "cannot be given with groups"),
        ({"time": range(300), "test": (X, COIN)}, "with a test set"),
    ],
)
def test_a_time_that_cannot_make_folds_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        ek.compare(X, COIN, TREE, **settings)


@pytest.mark.parametrize(
    ("frame", "name", "numbers"),
    [
        (pd.DataFrame, "Unnamed: 0", np.arange(300)),
        (pd.DataFrame, "index", 3 * np.arange(300)),
        (pl.DataFrame, "row_nr", np.arange(1, 301)),
    ],
)
def test_row_numbers_are_not_a_feature_but_a_year_is(frame, name, numbers):
    y = np.arange(300) < 150
    result = ek.compare(frame({name: numbers, "x": X[:, 0]}), y, TREE)
    assert result.scores["tree"]["accuracy"].mean() < 0.6
    assert f'Left out "{name}"' in str(result)
    assert (
        ek.compare(frame({"year": numbers, "x": X[:, 0]}), y, TREE).scores["tree"]["accuracy"].mean() > 0.95
    )


def test_a_model_of_the_users_may_read_a_column_that_ours_cannot():
    table = pd.DataFrame({"x": X[:, 0], "tags": [["a"]] * 300})
    model = make_pipeline(make_column_transformer(("passthrough", ["x"])), Ridge())
    result = ek.compare(table, 2 * X[:, 0], {"line": model})
    assert "line has rmse" in str(result)
    assert "rises" in result.effects().finding


def test_the_test_set_may_have_a_class_that_training_lacks():
    y = np.where(X[:, 0] > 0, "b", "c")
    result = ek.compare(X[:200], y[:200], TREE, test=(X[200:], np.r_[["a"], y[201:]]))
    assert result.classes.tolist() == ["a", "b", "c"]
    assert (result.predictions["tree"] == y[200:]).mean() > 0.95


@pytest.mark.parametrize("n_rare_classes", [1, 2])
def test_the_default_ranking_sees_a_signal_that_never_makes_a_rare_class_the_likeliest(n_rare_classes):
    random = np.random.default_rng(3)
    X = random.uniform(size=(4000, 2))
    y = (random.random(4000) < 0.1 * X[:, 0] ** 2) * random.integers(1, n_rare_classes + 1, 4000)
    result = ek.compare(X, y, {**TREE, "line": LogisticRegression()})
    np.testing.assert_array_equal(result.scores["line"]["accuracy"], result.baseline["accuracy"])
    assert result.finding.startswith("The best model is line, with roc_auc")


def test_models_that_give_only_labels_are_ranked_by_balanced_accuracy_if_a_class_is_rare():
    class Labels:
        def fit(self, X, y):
            pass

        def predict(self, X):
            return X[:, 0] > 1

    result = ek.compare(X, X[:, 0] > 1, {"bayes": GaussianNB(), "labels": Labels()})
    assert result.finding.startswith("The best model is labels, with balanced_accuracy 1.000")
