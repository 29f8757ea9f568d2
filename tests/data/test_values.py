"""A value means the same whichever type or library carries it."""

import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline, make_pipeline

import ensemble_kit as ek
from tests.estimators import answers, make
from tests.promises.problems import every_estimator, every_supervised, numbers


def objects(values):
    return np.array(values, dtype=object)[:, None]


def frame(dtype):
    return lambda values: pd.DataFrame({"c": pd.array(values, dtype=dtype)})


ANY_VALUES = {
    "objects": objects,
    "list": lambda values: [[value] for value in values],
    "pandas objects": lambda values: pd.DataFrame(objects(values), columns=["c"], dtype=object),
    "polars": lambda values: pl.DataFrame({"c": values}),
    "arrow": lambda values: pa.table({"c": values}),
}
INTEGERS = ANY_VALUES | {
    "nullable": frame("Int64"),
    "unsigned": frame("UInt64"),
    "arrow-backed": frame("int64[pyarrow]"),
    "polars 128": lambda values: pl.DataFrame({"c": values}, {"c": pl.Int128}),
    "decimal": lambda values: pa.table({"c": [value and Decimal(value) for value in values]}),
    "masked": lambda values: np.ma.masked_equal([[value or 0] for value in values], 0),
    "list with NaN": lambda values: [[value or np.nan] for value in values],
}
TEXT = ANY_VALUES | {"string": frame("string"), "arrow-backed": frame(pd.ArrowDtype(pa.string()))}


def memorise(X, n_levels, **settings):
    """A tree that predicts each row's position among the first `n_levels`, which then repeat."""
    return ek.DecisionTreeRegressor(**settings).fit(X, np.arange(20 * n_levels) % n_levels)


@pytest.mark.parametrize("table", INTEGERS.values(), ids=INTEGERS)
def test_codes_above_2_to_the_53_stay_apart(table):
    codes = [2**60 + 1, 2**60 + 2, 2**60 + 3, None]
    model = memorise(table(codes * 20), 4, categorical_features=[0])
    assert model.schema_.columns[0].categories == tuple(codes[:3])
    for later in INTEGERS.values():
        assert_allclose(model.predict(later(codes)), range(4))
        assert_allclose(model.predict(later(codes * 20))[:4], range(4))


def test_large_codes_stay_apart_in_a_sparse_matrix():
    X = sparse.csr_array(np.array([[2**60 + 1], [0], [2**60 + 2]] * 20))
    assert_allclose(memorise(X, 3, categorical_features=[0]).predict(X[:3]), range(3))


@pytest.mark.parametrize(
    ("then", "now"),
    [
        (["1", "2", "many"], objects([1, 2.0, "many"])),
        ([1, 2, "many"], objects(["1", "2.0", "many"])),
        (["007", "012", "100"], np.array([[7], [12], [100]])),
        ([0.1, 0.2, 0.7], np.float32([[0.1], [0.2], [0.7]])),
        (np.float32([0.1, 0.2, 0.7]).tolist(), np.array([[0.1], [0.2], [0.7]])),
        ([10**8 + 1, 2 * 10**8 + 1, 5], pl.DataFrame({"c": np.float32([10**8, 2 * 10**8, 5])})),
        ([False, True], frame("string")(["False", "True"])),
    ],
)
def test_levels_of_another_type_match_by_value(then, now):
    model = memorise(objects(then * 20), len(then), categorical_features=[0])
    assert_allclose(model.predict(now), range(len(then)))


@pytest.mark.parametrize(
    ("then", "now", "message"),
    [
        (["01", "1"], [[1]], "may be '01' or '1'"),
        ([2**60, 2**60 + 1], pd.DataFrame({"c": [2.0**60]}), "may be"),
        ([2**24, 2**24 + 1], np.float32([[2**24]]), "may be"),
        (["a", "b"], [[b"a"]], "never match"),
    ],
)
def test_levels_that_cannot_be_matched_for_certain_are_reported(then, now, message):
    model = memorise(objects(then * 20), 2, categorical_features=[0])
    with pytest.raises(ValueError, match=message):
        model.predict(now)


def test_an_unseen_level_is_missing_in_any_type():
    model = memorise(objects(["1", "2", None] * 20), 3)
    for unseen in (3, "3", "01", "x"):
        assert model.predict([[unseen]]) == 2


@pytest.mark.parametrize("table", TEXT.values(), ids=TEXT)
@pytest.mark.parametrize("model", [ek.DecisionTreeRegressor(), ek.LinearRegressor()], ids=str)
def test_amounts_in_text_give_the_model_of_their_numbers(table, model):
    text, amounts = ["12.5", " ", "3", "-1e2", "?", " 7.25"], [12.5, None, 3, -100, None, 7.25]
    expected = model.fit(objects(amounts * 9), np.arange(54) % 6).predict(objects([*amounts, 9]))
    assert_array_equal(model.predict(table([*text, "9"])), expected)
    model.fit(table(text * 9), np.arange(54) % 6)
    assert_array_equal(model.predict(table([*text, "9"])), expected)
    assert_array_equal(model.predict(table(["9"])), expected[-1:])
    with pytest.raises(ValueError, match="now holds values such as 'free'"):
        model.predict(table(["1.5", "free"]))


@every_estimator
def test_every_estimator_reads_amounts_in_text(cls):
    X, y = numbers(cls)
    assert_array_equal(
        answers(make(cls).fit(X.astype(str), y), X.astype(str)), answers(make(cls).fit(X, y), X)
    )


@pytest.mark.parametrize("table", TEXT.values(), ids=TEXT)
def test_a_plugged_in_learner_gets_amounts_as_numbers(table, tmp_path):
    model = ek.VotingRegressor([("line", make_pipeline(SimpleImputer(), Ridge(1e-9)))])
    ek.save(model.fit(table(["1.5", " ", "2.5"]), [3, 4, 5]), tmp_path / "m")
    model = ek.load(tmp_path / "m", trusted=[Pipeline, "numpy.dtype"])
    for one in (model, model.estimators_[0]):
        assert_allclose(one.predict(table(["10", ""])), [20, 4])


@pytest.mark.parametrize(
    "codes", [["10", "20", " "], ["1.0", "2.0"], ["3.1", "3.10"], ["01.1", "02.5"], ["250.1", "V57"]]
)
def test_codes_in_text_stay_categories(codes):
    assert memorise(objects(codes * 20), len(codes)).schema_.columns[0].categories == tuple(sorted(codes))


def test_a_declared_category_is_never_an_amount():
    codes = ["1.5", "2.5"] * 20
    for model in (
        memorise(frame("category")(codes), 2),
        memorise(objects(codes), 2, categorical_features=[0]),
    ):
        assert model.schema_.columns[0].categories == ("1.5", "2.5")


def test_a_lettered_code_among_many_numbers_makes_them_all_codes():
    model = memorise(objects([*map(str, np.arange(199) / 4), "V57"]), 10)
    assert len(model.schema_.columns[0].categories) == 200


def test_a_stray_word_among_many_amounts_is_named():
    with pytest.raises(TypeError, match=r"mixes numbers with 'ask' \(row 199\)"):
        memorise(objects([*map(str, np.arange(199) / 4), "ask"]), 10)


@every_supervised
def test_the_same_index_labels_in_another_order_are_reported(cls):
    X, y = numbers(cls)
    X, y, weights = pd.DataFrame(X), pd.Series(y), pd.Series(np.ones(len(y)))
    with pytest.warns(UserWarning, match="X and y have the same index labels"):
        make(cls).fit(X[::-1], y)
    with pytest.warns(UserWarning, match="X and sample_weight have the same index labels"):
        model = make(cls).fit(X, y, sample_weight=weights[::-1])
    with pytest.warns(UserWarning, match="X and y have the same index labels"):
        model.score(X[::-1], y)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*index labels")
        make(cls).fit(X[::-1], y[::-1])
        make(cls).fit(X.set_axis(X.index + 5), y)


@every_supervised
def test_masked_targets_and_weights_are_missing(cls):
    X, y = numbers(cls)
    mask = np.arange(len(y)) == 3
    with pytest.raises(ValueError, match=r"missing value in 1 place.*row 3"):
        make(cls).fit(X, np.ma.array(y, mask=mask))
    with pytest.raises(ValueError, match=r"sample_weight.*entry 3"):
        make(cls).fit(X, y, sample_weight=np.ma.array(np.ones(len(y)), mask=mask))
    model = make(cls).fit(X, np.ma.array(y, mask=mask), sample_weight=~mask)
    with pytest.raises(ValueError, match=r"masked|missing value in 1 place"):
        model.score(X, np.ma.array(y, mask=mask))
    assert_array_equal(answers(model, X), answers(make(cls).fit(X[~mask], y[~mask]), X))


def ordered_chunks(*orders):
    chunks = (pa.DictionaryArray.from_arrays([0, 1] * 10, order, ordered=True) for order in orders)
    return pa.table({"c": pa.chunked_array(chunks)})


@pytest.mark.parametrize("convert", [lambda t: t, lambda t: t.to_pandas(types_mapper=pd.ArrowDtype)])
def test_ordered_arrow_chunks_give_the_true_order_or_an_error(convert):
    X = convert(ordered_chunks(["warm", "hot"], ["cold", "warm"]))
    model = ek.DecisionTreeRegressor().fit(X, [1, 2] * 10 + [0, 1] * 10, sample_weight=np.arange(40))
    assert model.schema_.columns[0].categories == ("cold", "warm", "hot")
    assert_allclose(model.predict(X)[[0, 1, 20]], [1, 2, 0])
    for other, message in ((["cold", "hot"], "leave the order"), (["hot", "warm"], "disagree")):
        with pytest.raises(ValueError, match=f"'c' is ordered, but its parts {message}"):
            memorise(convert(ordered_chunks(["warm", "hot"], other)), 2)
