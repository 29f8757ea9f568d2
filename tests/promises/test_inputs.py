"""Every kind of table gives the model that a plain array of the same numbers does, and odd shapes work."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

import ensemble_kit as ek
from tests.estimators import CLASSIFIERS, ON_NUMBERS, answers, make, takes
from tests.promises.problems import (
    assert_close,
    assert_same,
    every_estimator,
    every_supervised,
    fit_and_answer,
    having,
    numbers,
    quick,
    table,
    target,
)

NAMES = list("abcd")
TYPES = ["u1", "i2", "i8", "u8", "f2", "f4", ">f8", "longdouble", "O"]
CONTAINERS = {
    **{dtype: lambda X, dtype=dtype: X.astype(dtype) for dtype in TYPES},
    "column-major": np.asfortranarray,
    "strided": lambda X: np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
    "masked": np.ma.masked_invalid,
    "lists": np.ndarray.tolist,
    "tuples": lambda X: tuple(map(tuple, X)),
    "pandas": lambda X: pd.DataFrame(X, columns=NAMES, index=np.zeros(len(X))),
    "pandas without names": pd.DataFrame,
    "pandas, nullable": lambda X: pd.DataFrame(X).convert_dtypes(),
    "pandas on Arrow": lambda X: pd.DataFrame(X).convert_dtypes(dtype_backend="pyarrow"),
    "polars": lambda X: pl.DataFrame(X, NAMES),
    "Arrow": lambda X: pa.table(list(X.T), NAMES),
    "Arrow batch": lambda X: pa.record_batch(list(X.T), NAMES),
    "coo": sparse.coo_array,
    "lil": sparse.lil_matrix,
    "csr of bytes": lambda X: sparse.csr_array(X, dtype="u1"),
    "csc of long doubles": lambda X: sparse.csc_array(X, dtype="longdouble"),
}


@every_estimator
def test_every_container_of_numbers_gives_the_same_model(cls):
    X, y = numbers(cls, 80)
    X = (3 * X + 3).round().clip(0)
    expected = fit_and_answer(cls, X, y, n_estimators=3)
    for name, convert in CONTAINERS.items():
        model = make(cls, n_estimators=3).fit(convert(X), y)
        for n_rows in (1, 80):
            found = answers(model, convert(X[:n_rows]))
            np.testing.assert_allclose(found, expected[:n_rows], atol=1e-9, err_msg=name)


@every_estimator
def test_every_library_gives_the_same_model_of_a_mixed_table(cls):
    X, y = table(cls)
    expected, rows = fit_and_answer(cls, X, y), X.to_numpy(dtype=object)
    chunked = pa.concat_tables(pa.Table.from_pandas(part.reset_index(drop=True)) for part in (X[:70], X[70:]))
    for other in (pl.from_pandas(X), chunked, X.convert_dtypes(dtype_backend="pyarrow"), rows, rows.tolist()):
        model = make(cls).fit(other, y)
        assert_same([answers(model, other), answers(model, X)], [expected] * 2)


DAYS = [datetime.date(2024, 1, 1) + datetime.timedelta(days) for days in range(4)]
MOMENTS = [datetime.datetime(2024, 1, 1, hour) for hour in range(4)]
ZONED = [moment.replace(tzinfo=datetime.UTC) for moment in MOMENTS]
SPANS = [datetime.timedelta(minutes=minutes) for minutes in range(4)]
WORDS, WHOLE, FLAGS = ["", "NA", "b", "ü"], [0, 1, 2, 3], [False, False, True, True]
DECIMALS = [decimal.Decimal(tenths) / 10 for tenths in range(4)]
TIMES = [datetime.time(hour) for hour in range(4)]


def in_pandas(dtype):
    return lambda values: pd.DataFrame({"x": pd.Series(values, dtype=dtype)})


def in_polars(dtype):
    return lambda values: pl.DataFrame({"x": pl.Series(values, dtype=dtype)})


def in_arrow(dtype=None, **encoding):
    if encoding:
        return lambda values: pa.table({"x": pa.array(values, dtype).dictionary_encode(**encoding)})
    return lambda values: pa.table({"x": pa.array(values, dtype)})


COLUMNS = {
    "integers": (WHOLE, in_pandas("Int8"), in_pandas("Float32"), in_polars(pl.UInt8), in_polars(pl.Int128)),
    "booleans": (FLAGS, in_pandas("boolean"), in_pandas("bool[pyarrow]"), in_polars(pl.Boolean)),
    "decimals": (DECIMALS, in_polars(pl.Decimal(4, 1)), in_pandas(pd.ArrowDtype(pa.decimal128(4, 1)))),
    "text": (
        WORDS,
        *map(in_pandas, ["string", "category", pd.ArrowDtype(pa.string())]),
        *map(in_polars, [pl.String, pl.Categorical]),
        in_arrow(pa.large_string()),
        in_arrow(pa.string_view()),
        in_arrow(null_encoding="mask"),
        in_arrow(null_encoding="encode"),
    ),
    "dates": (DAYS, in_pandas("datetime64[s]"), in_pandas("period[D]"), in_polars(pl.Date)),
    "moments": (MOMENTS, in_pandas("datetime64[ns]"), in_pandas("timestamp[ms][pyarrow]"), in_polars(None)),
    "zoned": (ZONED, in_pandas("datetime64[us, Asia/Tokyo]"), in_polars(pl.Datetime("ms", "Asia/Tokyo"))),
    "durations": (SPANS, in_pandas("timedelta64[ns]"), in_polars(pl.Duration)),
    "times of day": (TIMES, in_polars(pl.Time)),
}


@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.parametrize("cls", [ek.DecisionTreeRegressor, ek.LinearRegressor])
def test_a_column_with_gaps_means_the_same_in_every_library(cls, kind):
    values, *makers = COLUMNS[kind]
    values, y = [*values, None] * 8, np.tile([0.0, 0, 1, 1, 5], 8)
    makers += [in_pandas(object), in_arrow()]
    expected = cls().fit(makers[0](values), y).predict(makers[0](values))
    assert_close(expected, y, 0.31 if cls is ek.LinearRegressor else 1e-12)
    for for_fit in makers:
        model = cls().fit(for_fit(values), y)
        for for_predict in makers:
            for rows in (slice(None), slice(2, 3), slice(4, 5)):
                assert_close(model.predict(for_predict(values[rows])), expected[rows])


def test_categories_that_are_numbers_stay_numbers_in_arrow():
    X, y = pd.DataFrame({"x": pd.Categorical([10, 2, 33] * 20)}), [0, 1, 2] * 20
    assert ek.DecisionTreeClassifier().fit(pa.Table.from_pandas(X), y).predict(X).tolist() == y


@every_estimator
@pytest.mark.parametrize("empty", [None, np.nan], ids=["objects", "floats"])
def test_a_column_that_was_empty_in_training_may_hold_anything_later(cls, empty):
    X, y = table(cls)
    model = make(cls).fit(X.assign(note=empty), y)
    expected = answers(model, X.assign(note=empty))
    for value in ("text", 3.5):
        assert_close(answers(model, X.assign(note=value)), expected)


@having("passthrough")
def test_passthrough_takes_every_kind_of_table(cls):
    X, y = table(cls)
    expected = fit_and_answer(cls, X, y, passthrough=True, categorical_features=[1])
    assert not np.allclose(fit_and_answer(cls, X, y, passthrough=True), expected)
    for other in (pl.from_pandas(X), pa.Table.from_pandas(X), X.to_numpy(dtype=object)):
        assert_close(fit_and_answer(cls, other, y, passthrough=True, categorical_features=[1]), expected)


def fit_or_refuse(cls, X, y):
    """The fitted model, or None after one of the two refusals that a tiny problem may deserve."""
    try:
        return make(cls).fit(X, y)
    except ValueError as error:
        is_unboostable = cls is ek.AdaBoostClassifier and "beats chance" in str(error)
        is_unfoldable = takes(cls, "cv", "estimators") and len(y) == 1 and "1 sample" in str(error)
        if not (is_unboostable or is_unfoldable):
            raise
        return None


@every_supervised
@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (2, 1), (40, 1), (6, 300)])
def test_one_class_or_a_constant_target_is_predicted(cls, shape):
    X = np.random.default_rng(0).random(shape)
    if model := fit_or_refuse(cls, X, np.full(len(X), 7)):
        assert_close(model.predict(X + 1), 0 if cls in ON_NUMBERS else 7)
        assert answers(model, X).size == len(X)


@every_supervised
@pytest.mark.parametrize("value", [0.0, np.nan, np.inf, "word"])
def test_useless_columns_give_the_usual_answer(cls, value):
    X, y = np.full((100, 2), value), (np.arange(100) % 5 > 0).astype(int)
    predicted = make(cls).fit(X, y).predict(X)
    assert np.ptp(predicted) == 0
    assert predicted[0] == pytest.approx(0 if cls in ON_NUMBERS else 0.85, abs=0.16)


@every_supervised
def test_more_columns_than_rows_can_be_learned(cls):
    X = np.random.default_rng(0).normal(size=(30, 400))
    X[:, ::4] += 3 * X[:, :1]
    y = target(cls, X[:, 0], n_classes=2)
    assert make(cls).fit(X, y).score(X, y) > 0.8


@every_estimator
@pytest.mark.filterwarnings(
    "error::RuntimeWarning", "ignore:The least populated", "ignore:The number of unique"
)
@quick(20)
@given(data=st.data(), n_rows=st.integers(1, 12), n_columns=st.integers(1, 4), is_sparse=st.booleans())
def test_any_small_table_gives_finite_answers(cls, data, n_rows, n_columns, is_sparse):
    odd = st.sampled_from([0, 0, 1, -1, 2.5, np.nan, np.inf, -np.inf, 1e300, -1e300, 5e-324])
    X = data.draw(arrays(float, (n_rows, n_columns), elements=odd))
    y = data.draw(arrays(int, n_rows, elements=st.integers(0, 2)))
    X = sparse.csr_array(X) if is_sparse else X
    if model := fit_or_refuse(cls, X, y):
        found = answers(model, X)
        assert np.isfinite(found).all() and len(found) == n_rows
        if cls in CLASSIFIERS:
            assert_close(found.sum(axis=1), 1)


@pytest.mark.parametrize("cls", [ek.DecisionTreeClassifier, ek.ExtraTreesClassifier, ek.Encoded])
def test_more_classes_than_a_byte_holds_are_told_apart(cls):
    y = np.arange(300)
    model = make(cls, n_estimators=2)
    model = model.set_params(estimator__max_depth=None) if cls is ek.Encoded else model
    assert_same(model.fit(y[:, None], y).predict(y[:, None]), y)


def test_depth_has_no_limit():
    X, y = sparse.eye_array(2200), np.arange(2200) % 2  # A split can only set one row apart.
    tree = ek.DecisionTreeClassifier(random_state=0).fit(X, y)
    assert tree.get_depth() > 1000
    assert_same(tree.predict(X), y)
