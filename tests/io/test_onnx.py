import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from scipy import sparse
from sklearn import discriminant_analysis, linear_model, svm
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVR

import ensemble_kit as ek
from ensemble_kit.core import scikit_learn
from ensemble_kit.ensembles.blending.defaults import DEFAULT_NAMES
from tests.core.test_explaining import FEW, NEW, TARGETS, Doubled, X, Y, nested_models
from tests.estimators import ON_NUMBERS, fit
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


@pytest.mark.parametrize("cls", ON_NUMBERS)
def test_the_graph_and_shap_values_give_a_rankers_scores_and_a_survival_models_risks(cls):
    model = fit(cls, X, Y)
    assert_agrees(model, NEW)
    np.testing.assert_allclose(model.expected_value_ + model.shap_values(NEW).sum(axis=1), model.predict(NEW))


def test_the_graph_finds_an_isolation_forests_outliers():
    model = fit(ek.IsolationForest, X, None, contamination=0.3)
    labels, scores = run(model, NEW)
    np.testing.assert_array_equal(labels, model.predict(NEW))
    np.testing.assert_allclose(scores, model.score_samples(NEW), rtol=1e-7)
    assert set(labels) == {-1, 1}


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


def other_models():
    line, logistic = ek.LinearRegressor(l2_regularization=1), ek.Encoded(linear_model.LogisticRegression())
    booster, forest = ek.GradientBoostingClassifier(**FEW), ek.RandomForestClassifier(**FEW)
    classifiers = [("booster", booster), ("forest", forest), ("logistic", logistic)]
    regressors = [("booster", ek.GradientBoostingRegressor(loss="normal", **FEW)), ("line", line)]
    scored = [*classifiers, ("margins", ek.Encoded(linear_model.RidgeClassifier()))]
    elsewhere = FrozenEstimator(ek.LinearRegressor().fit(X[["town", "size"]][:150], Y[:150]))
    few_rows = {"max_samples": 3, "n_estimators": 12, "random_state": 0}
    for target in ("two", "three"):
        yield logistic, target
        yield ek.StackingClassifier(scored, cv=2, random_state=0), target
        yield ek.StackingClassifier(classifiers, cv=2, passthrough=True, random_state=0), target
        yield ek.StackingClassifier(classifiers, cv=2, final_estimator=booster, passthrough=True), target
        yield (
            ek.StackingClassifier(classifiers, cv=2, final_estimator=linear_model.LogisticRegression()),
            target,
        )
        yield ek.VotingClassifier(classifiers, voting="soft", weights=[1, 2, 3]), target
        yield ek.VotingClassifier(scored, random_state=0), target
        yield ek.GradientBoostingClassifier(line, **FEW), target
        yield ek.GradientBoostingClassifier(init=logistic, **FEW), target
    yield ek.BaggingClassifier(logistic, **few_rows), "three"
    yield ek.BaggingClassifier(booster, max_features=3, **FEW), "three"
    yield ek.AdaBoostClassifier(logistic, **FEW), "three"
    yield ek.Encoded(ek.DecisionTreeClassifier(max_depth=3)), "three"
    yield line, "pair"
    dropped = [(name, "drop") for name in DEFAULT_NAMES if name != "linear"]
    yield ek.AutoEnsembleClassifier([*dropped, ("few", booster)], cv=2, random_state=0), "two"
    yield ek.AdaBoostRegressor(n_estimators=9, random_state=0), "number"
    yield ek.GradientBoostingRegressor(ek.Encoded(linear_model.Ridge()), init=elsewhere, **FEW), "number"
    yield ek.StackingRegressor(regressors, cv=2, passthrough=True), "number"
    yield (
        ek.VotingRegressor([("stack", ek.StackingRegressor(regressors, cv=2)), ("line", elsewhere)]),
        "number",
    )


@pytest.mark.parametrize(
    ("model", "target"), list(other_models()), ids=lambda v: v if isinstance(v, str) else type(v).__name__
)
def test_the_runtime_agrees_on_stacks_votes_and_linear_members(model, target):
    rows = pd.concat([NEW, X], ignore_index=True)
    rows.loc[:1, "size"] = [np.inf, -np.inf]
    assert_agrees(model.fit(X, TARGETS[target]), rows)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", sorted(scikit_learn._LINEAR | scikit_learn._LOGISTIC | scikit_learn._LOG_LINEAR)
)
def test_the_runtime_agrees_on_each_linear_model_of_scikit_learn(name):
    kind = (vars(linear_model) | vars(svm) | vars(discriminant_analysis))[name]
    X, y = regression(90)
    for labels in (1 + (y > 0), 1 + (y > 0) + (y > 1)):
        bagging = ek.BaggingClassifier if is_classifier(kind()) else ek.BaggingRegressor
        assert_agrees(bagging(kind(), n_estimators=2, max_features=3, random_state=0).fit(X, labels), X)


def test_a_linear_model_of_sparse_rows_and_an_init_under_a_log_link_are_exported():
    X, y = regression()
    X = np.where(X > 0, X, 0)
    assert_agrees(ek.LinearRegressor().fit(sparse.csr_array(X), y), X)
    booster = ek.GradientBoostingRegressor(
        loss="gamma", init=ek.RandomForestRegressor(**FEW), offset=1, **FEW
    )
    assert_agrees(booster.fit(X, np.exp(y / 9)), X)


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
        (ek.Encoded(KNeighborsRegressor()), "KNeighborsRegressor"),
        (ek.StackingRegressor([("line", ek.LinearRegressor())], final_estimator=SVR()), "SVR"),
        (ek.BaggingRegressor(Doubled(), **FEW), "Doubled has its own `predict`"),
        (ek.BaggingRegressor(linear_model.Ridge(), categorical_features=[0], **FEW), "Encoded"),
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
