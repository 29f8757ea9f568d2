import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import KNeighborsRegressor

import ensemble_kit as ek
from tests.core.test_explaining import FEW, NEW, TARGETS, X, Y, nested_models
from tests.real_data import load_table
from tests.samples import regression


def feed(graph, X):
    if isinstance(X, np.ndarray):
        return {"X": X.astype(str).astype(object) if X.dtype == object else X}
    columns = {}
    for declared, name in zip(graph.graph.input, X.columns, strict=True):
        if declared.type.tensor_type.elem_type == onnx.TensorProto.STRING:
            columns[declared.name] = np.array([[str(value)] for value in X[name]], dtype=object)
        else:
            columns[declared.name] = X[[name]].to_numpy(dtype=float, na_value=np.nan)
    return columns


def run(model, X):
    graph, options = ek.to_onnx(model), onnxruntime.SessionOptions()
    onnx.checker.check_model(graph, full_check=True)
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph.SerializeToString(), options).run(None, feed(graph, X))


def assert_agrees(model, X):
    found = run(model, X)
    if hasattr(model, "classes_"):
        np.testing.assert_array_equal(found[0], model.predict(X))
    expected = model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)
    np.testing.assert_allclose(found[-1], expected, rtol=1e-7, atol=1e-15, strict=True)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (ek.DecisionStump(), "two"),
        (ek.DecisionTreeRegressor(random_state=0), "pair"),
        (ek.DecisionTreeClassifier(random_state=0), "three"),
        (ek.RandomForestClassifier(**FEW), "two"),
        (ek.RandomForestRegressor(**FEW), "number"),
        (ek.ExtraTreesClassifier(**FEW), "three"),
        (ek.BaggingClassifier(voting="hard", max_features=3, **FEW), "three"),
        (ek.AdaBoostClassifier(random_state=0), "two"),
        (ek.AdaBoostClassifier(random_state=0), "three"),
        (ek.GradientBoostingRegressor(**FEW), "number"),
        (ek.GradientBoostingRegressor(loss="quantile", **FEW), "number"),
        (ek.GradientBoostingClassifier(**FEW), "two"),
        (ek.GradientBoostingClassifier(loss="exponential", **FEW), "two"),
        (ek.GradientBoostingClassifier(**FEW), "three"),
        *nested_models(),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_the_runtime_agrees_on_missing_values_and_categories(model, target):
    assert_agrees(model.fit(X, TARGETS[target]), pd.concat([NEW, X], ignore_index=True))


@pytest.mark.parametrize(
    ("table", "cls"),
    [
        ("adult", ek.RandomForestClassifier),
        ("adult", ek.AdaBoostClassifier),
        ("flights_late", ek.GradientBoostingClassifier),
        ("covertype_100k", ek.GradientBoostingClassifier),
        ("diabetes_readmission", ek.ExtraTreesClassifier),
        ("ames", ek.GradientBoostingRegressor),
        ("house_sales", ek.RandomForestRegressor),
    ],
)
def test_the_runtime_agrees_on_real_tables(table, cls):
    X, y = load_table(table, 3000)
    assert_agrees(cls(n_estimators=10, random_state=0).fit(X[500:], y[500:]), X)


def test_a_model_fitted_on_an_array_has_one_input():
    X, y = regression()
    X[:, 2] = (5 * X[:, 2]).round() * 1000
    X[::7] = np.nan
    model = ek.RandomForestRegressor(categorical_features=[2], **FEW).fit(X, y)
    graph = ek.to_onnx(model)
    assert isinstance(graph, onnx.ModelProto)
    assert [declared.name for declared in graph.graph.input] == ["X"]
    assert_agrees(model, np.vstack([X, [0, 0, 17, 0]]))


def test_an_array_that_holds_text_is_fed_as_text():
    table = X.to_numpy()
    table[0, 0] = None
    assert_agrees(ek.GradientBoostingRegressor(**FEW).fit(table, Y), table)


def test_thresholds_and_values_keep_the_precision_of_doubles():
    X = 1e9 + np.arange(200.0)[:, None] / 1000
    model = ek.GradientBoostingRegressor(**FEW).fit(X, 1e12 + np.arange(200.0))
    np.testing.assert_allclose(run(model, X)[0], model.predict(X), rtol=1e-15)


def test_an_offset_and_an_exposure_are_applied():
    table = X.assign(years=np.linspace(0.5, 2, len(X)), shift=np.linspace(-1, 1, len(X)))
    model = ek.GradientBoostingRegressor(loss="poisson", exposure="years", offset="shift", **FEW)
    assert_agrees(model.fit(table, np.abs(Y).round()), table)


def test_dates_are_fed_as_seconds_and_intervals_as_text():
    table = pd.DataFrame({"day": pd.date_range("2020", periods=len(Y)), "band": pd.cut(Y, 4), "flag": Y > 1})
    model = ek.RandomForestRegressor(**FEW).fit(table, Y)
    seconds = table.assign(day=(table["day"] - pd.Timestamp(0)).dt.total_seconds())
    np.testing.assert_allclose(run(model, seconds)[0], model.predict(table))


@pytest.mark.parametrize("labels", [[3, 7], [False, True], [0.0, 1.0], ["é", "中"], [5, 5]])
def test_labels_keep_their_type(labels):
    y = np.array(labels)[(Y > 0).astype(int)]
    for model in (ek.GradientBoostingClassifier(**FEW), ek.RandomForestClassifier(**FEW)):
        assert_agrees(model.fit(X, y), X)
        assert type(run(model, X)[0].tolist()[0]) is type(labels[0])


def test_models_without_a_useful_split_are_exported():
    X = pd.DataFrame({"same": ["a"] * 20, "empty": np.nan})
    for model in (ek.RandomForestRegressor(**FEW), ek.DecisionStump(), ek.GradientBoostingClassifier(**FEW)):
        assert_agrees(model.fit(X, np.arange(20) % 3 == 0), X)


def test_columns_may_have_the_names_of_outputs():
    table = X.rename(columns={"size": "label", "count": "Gather_3", "town": "constant_1"})
    assert_agrees(ek.RandomForestClassifier(**FEW).fit(table, TARGETS["two"]), table)


class Cubic(ek.losses.SquaredError):
    def inverse_link(self, scores):
        return scores**3


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (ek.AdaBoostRegressor(**FEW), "AdaBoostRegressor"),
        (ek.LinearRegressor(), "LinearRegressor"),
        (KNeighborsRegressor(), "KNeighborsRegressor"),
        (ek.BaggingRegressor(KNeighborsRegressor(), **FEW), "KNeighborsRegressor"),
        (ek.GradientBoostingRegressor(loss=Cubic(), **FEW), "Cubic"),
    ],
)
def test_what_cannot_be_expressed_is_refused_by_name(model, cause):
    with pytest.raises(ValueError, match=f"Cannot export.*: .*{cause}"):
        ek.to_onnx(model.fit(*regression(60)))


@pytest.mark.parametrize("levels", [[1, "1"], [2**60, 2**60 + 1]])
def test_categories_that_would_merge_are_refused_by_name(levels):
    table = pd.DataFrame({"code": pd.Categorical(levels * 5)})
    with pytest.raises(ValueError, match="categories of 'code'"):
        ek.to_onnx(ek.DecisionTreeRegressor().fit(table, [0, 1] * 5))


def test_an_unfitted_model_says_so():
    with pytest.raises(NotFittedError):
        ek.to_onnx(ek.RandomForestRegressor())
