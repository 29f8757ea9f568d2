"""Promise 5: columns match by name, and categories by value."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import ensemble_kit as ek
from tests.estimators import CLASSIFIERS, ON_NUMBERS, answers, make
from tests.promises.problems import (
    assert_close,
    assert_same,
    every_estimator,
    every_host,
    every_supervised,
    every_supervised_tree_model,
    every_tree_model,
    fit_and_answer,
    having,
    hosting,
    numbers,
    table,
    target,
    wants_classifier,
    zeros_and_ones,
)

LIBRARIES = {"pandas": pd.DataFrame, "polars": pl.from_pandas, "arrow": pa.Table.from_pandas}


@every_estimator
@pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)
def test_columns_match_by_name(cls, convert):
    X, y = table(cls)
    model = make(cls).fit(convert(X), y)
    assert_same(answers(model, convert(X.iloc[:, ::-1].assign(spare="x"))), answers(model, X))
    with pytest.raises(ValueError, match="'colour'"):
        model.predict(convert(X.rename(columns={"colour": "color"})))


@every_host
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_learner_that_picks_columns_by_name_gets_a_frame(cls, library):
    X, y = table(cls)
    tree = DecisionTreeClassifier if wants_classifier(cls) else DecisionTreeRegressor
    learner = make_pipeline(make_column_transformer(("passthrough", ["size"])), tree(max_depth=2))
    model = hosting(cls, learner, n_estimators=2).fit(LIBRARIES[library](X), y)
    alone = hosting(cls, tree(max_depth=2), n_estimators=2).fit(X[["size"]], y)
    assert_close(answers(model, LIBRARIES[library](X.iloc[:, ::-1])), answers(alone, X[["size"]]))


@every_estimator
def test_categories_match_by_value_not_by_code(cls):
    X, y = table(cls)
    shuffled = X.assign(colour=pd.Categorical(X["colour"], ["red", "unused", "green", "blue"]))
    expected = fit_and_answer(cls, X, y)
    assert_same(fit_and_answer(cls, shuffled, y, X), expected)
    assert_same(fit_and_answer(cls, X, y, shuffled.astype({"town": "category"})), expected)


@every_estimator
@pytest.mark.parametrize("n_rows", [1, 200])
def test_an_unseen_category_counts_as_missing(cls, n_rows):
    X, y = table(cls)
    model, new = make(cls).fit(X, y), X[:n_rows]
    missing = answers(model, new.assign(colour=None, town=np.nan))
    assert_same(answers(model, new.assign(colour="mauve", town="elsewhere")), missing)


@every_tree_model
def test_an_ordered_categorical_keeps_its_order(cls):
    grades = ["poor", "fair", "good", "fine", "best"]
    codes = np.random.default_rng(0).choice([0, 1, 3, 4], 200)
    y, new = target(cls, codes + np.random.default_rng(1).normal(0, 0.5, 200)), np.arange(5)

    def frame(positions):
        return pd.DataFrame({"grade": pd.Categorical.from_codes(positions, grades, ordered=True)})

    expected = fit_and_answer(cls, codes[:, None], y, new[:, None])
    enum = pl.DataFrame({"grade": pl.Series([grades[code] for code in codes], dtype=pl.Enum(grades))})
    for X in (frame(codes), pa.Table.from_pandas(frame(codes)), enum):
        assert_same(fit_and_answer(cls, X, y, frame(new)), expected)


@every_estimator
@pytest.mark.parametrize("marks", [["code"], [1], [False, True]], ids=["name", "position", "mask"])
def test_categorical_features_makes_integers_categories(cls, marks):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"noise": random.random(200), "code": random.integers(8, size=200)})
    y = target(cls, X["code"] % 2 + random.normal(0, 0.3, 200))
    new = X.assign(code=random.integers(9, size=200))
    as_text = fit_and_answer(cls, X.astype({"code": str}), y, new.astype({"code": str}))
    assert_same(fit_and_answer(cls, X, y, new, categorical_features=marks), as_text)


@every_host
def test_the_categorical_features_of_an_ensemble_and_of_its_learner_both_count(cls):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.integers(8, size=(200, 2)), columns=["a", "b"])
    y, as_text = target(cls, X["a"] % 2 + X["b"] % 3), X.astype(str)
    tree = ek.DecisionTreeClassifier if wants_classifier(cls) else ek.DecisionTreeRegressor
    marked = hosting(cls, tree(max_depth=2, categorical_features=["a"]), categorical_features=["b"]).fit(X, y)
    assert_same(answers(marked, X), answers(hosting(cls, tree(max_depth=2)).fit(as_text, y), as_text))


@having("estimator", "bootstrap")
def test_categorical_features_reaches_a_nested_estimator_that_sees_some_columns(cls):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.integers(8, size=(200, 3)), columns=["a", "b", "code"])
    y = target(cls, X["code"] % 2 + X["a"] / 4)
    inner = (ek.RandomForestClassifier if cls in CLASSIFIERS else ek.RandomForestRegressor)(
        n_estimators=2, max_depth=2
    )
    expected = fit_and_answer(cls, X.astype({"code": str}), y, estimator=inner, max_features=2)
    assert_same(
        fit_and_answer(cls, X, y, estimator=inner, max_features=2, categorical_features=[2]), expected
    )
    inner.set_params(categorical_features=["code"])
    assert_same(fit_and_answer(cls, X, y, estimator=inner, max_features=2), expected)


@every_tree_model
@pytest.mark.parametrize("heavier", [0.0, 5.0])
def test_a_missing_value_that_training_lacked_follows_the_heavier_child(cls, heavier):
    X = np.where(np.arange(200) % 5 > 0, heavier, 5 - heavier)[:, None]
    y = (X[:, 0] > 0).astype(int)
    if cls in ON_NUMBERS:  # A row weighs by its hessian, and rows that all tie with each other have little.
        y = y + np.random.default_rng(0).normal(0, 2, 200)
    model = make(cls, ndcg_at=None).fit(X, y)
    assert_same(answers(model, [[np.nan]]), answers(model, [[heavier]]))


@every_supervised_tree_model
@pytest.mark.parametrize("side", [0, 1])
def test_a_missing_value_follows_the_side_learned_for_it(cls, side):
    x = np.tile([1 - side] * 3 + [side, np.nan], 40)
    model = make(cls).fit(x[:, None], np.nan_to_num(x, nan=side).astype(int))
    assert zeros_and_ones(model, [[np.nan], [1 - side]]).tolist() == [side, 1 - side]


@every_supervised_tree_model
@pytest.mark.parametrize("infinity", [np.inf, -np.inf])
def test_infinity_is_kept_apart_from_missing(cls, infinity):
    X, y = np.array([[0], [1], [infinity], [np.nan], [np.nan]]), np.array([0, 0, 0, 1, 1])
    many = make(cls).fit(np.tile(X, (20, 1)), np.tile(y, 20))
    assert_same(zeros_and_ones(many, X), y)


@pytest.mark.parametrize("cls", [ek.DecisionStump, ek.DecisionTreeClassifier, ek.GradientBoostingClassifier])
def test_five_rows_are_enough_to_keep_infinity_apart_from_missing(cls):
    X, y = [[0], [1], [np.inf], [np.nan], [np.nan]], [0, 0, 0, 1, 1]
    assert cls().fit(X, y).predict(X).tolist() == y


@every_supervised_tree_model
def test_infinities_are_ordinary_extreme_values(cls):
    X, y = np.tile([-np.inf, 0, 1, np.inf], 50)[:, None], np.tile([0, 0, 0, 1], 50)
    assert zeros_and_ones(make(cls).fit(X, y), [[-np.inf], [0.5], [np.inf]]).tolist() == [0, 0, 1]
    X, y = numbers(cls)
    model = make(cls).fit(X, y)
    assert_same(answers(model, np.sign(X) * np.inf), answers(model, np.sign(X) * 1e6))


@every_estimator
@pytest.mark.parametrize("marks", [None, [3]], ids=["numbers", "codes"])
def test_sparse_and_dense_copies_agree(cls, marks):
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 6)) * (random.random((300, 6)) < [0.05, 0.1, 0.6, 1, 0, 0.1])
    X[:, 3] = random.integers(4, size=300) * (random.random(300) < 0.15)
    y = target(cls, X.sum(axis=1) + random.normal(0, 0.3, 300))
    X[:5, 1] = np.nan
    model = make(cls, categorical_features=marks).fit(X, y)
    expected = answers(model, X)
    for kind in (sparse.csr_matrix, sparse.csc_array):
        assert_close(answers(model, kind(X)), expected)
        assert_close(fit_and_answer(cls, kind(X), y, X, categorical_features=marks), expected)


@every_supervised
def test_an_id_column_does_no_harm(cls):
    (X, y), (new, truth) = numbers(cls, 1000), numbers(cls, 2000, seed=1)
    X, new = pd.DataFrame(X, columns=list("abcd")), pd.DataFrame(new, columns=list("abcd"))
    without = make(cls, n_estimators=20).fit(X, y).score(new, truth)
    model = make(cls, n_estimators=20).fit(X.assign(id=[f"row {i}" for i in X.index]), y)
    assert model.score(new.assign(id=[f"new {i}" for i in new.index]), truth) > without - 0.02
