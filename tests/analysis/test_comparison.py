import json
import os
import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import datasets, metrics, model_selection, tree
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import ensemble_kit as ek
from ensemble_kit.analysis.comparison import DEFAULT_NAMES, compare, infer_task
from tests.real_data import load_table

X, y = datasets.make_classification(240, 5, flip_y=0.1, random_state=0)
WORDS = np.array(["no", "yes"])[y]
AMOUNTS = X[:, 0] + 2 * X[:, 1] + np.random.default_rng(0).normal(size=len(X))
WEIGHTS = np.random.default_rng(1).uniform(0.1, 3, len(X))


def classifiers():
    return {"bayes": GaussianNB(), "tree": tree.DecisionTreeClassifier(max_depth=3, random_state=1)}


class NearestMean:
    """A plain learner: nothing inherited, no weights and no probabilities."""

    def fit(self, X, y):
        self.labels_ = np.unique(y)
        self.means_ = np.array([X[y == label].mean(axis=0) for label in self.labels_])

    def predict(self, X):
        return self.labels_[((X[:, None] - self.means_) ** 2).sum(axis=2).argmin(axis=1)]


@pytest.mark.parametrize("target", [y, y + 1, WORDS, y.astype(bool), pd.Series(WORDS, dtype="category")])
def test_default_class_scores_are_those_of_cross_validate(target):
    result = compare(X, target, classifiers())
    folds = model_selection.StratifiedKFold(5, shuffle=True, random_state=0)
    for name, model in classifiers().items():
        expected = model_selection.cross_validate(
            model, X, target, cv=folds, scoring=["accuracy", "roc_auc", "neg_log_loss"]
        )
        np.testing.assert_allclose(result.scores[name]["accuracy"], expected["test_accuracy"])
        np.testing.assert_allclose(result.scores[name]["roc_auc"], expected["test_roc_auc"])
        np.testing.assert_allclose(result.scores[name]["log_loss"], -expected["test_neg_log_loss"])


def test_auc_of_many_classes_is_the_mean_of_each_against_the_rest():
    X, y = datasets.load_iris(return_X_y=True)
    result = compare(X[:, :2], y, {"bayes": GaussianNB()})
    expected = model_selection.cross_val_score(
        GaussianNB(), X[:, :2], y, cv=result.folds, scoring="roc_auc_ovr"
    )
    np.testing.assert_allclose(result.scores["bayes"]["roc_auc"], expected)


@pytest.mark.parametrize("target", [y, y + 1])
@pytest.mark.parametrize(
    "scorer",
    ["f1", "balanced_accuracy", "average_precision", metrics.make_scorer(metrics.fbeta_score, beta=2)],
)
def test_any_scorer_and_splitter_agree_with_scikit_learn(scorer, target):
    splitter = model_selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=3)
    result = compare(X, target, {"bayes": GaussianNB()}, cv=splitter, scoring={"mine": scorer})
    expected = model_selection.cross_val_score(GaussianNB(), X, target, cv=splitter, scoring=scorer)
    np.testing.assert_allclose(result.scores["bayes"]["mine"], expected)


def test_the_last_text_label_is_the_positive_class():
    words, numbers = (compare(X, target, classifiers(), scoring="f1") for target in (WORDS, y))
    np.testing.assert_array_equal(words.scores["tree"]["f1"], numbers.scores["tree"]["f1"])


@pytest.mark.parametrize("scoring", [None, "mae", "neg_mean_squared_error", "r2"])
def test_the_best_has_the_least_loss_whichever_way_the_metric_runs(scoring):
    models = {"blunt": Ridge(alpha=300), "sharp": LinearRegression(), "blunter": Ridge(alpha=3000)}
    result = compare(X, AMOUNTS, models, scoring=scoring)
    assert result.best == "sharp"
    assert list(result.to_frame().index) == ["sharp", "blunt", "blunter", "baseline"]


def test_a_splitter_that_never_repeats_itself_still_gives_all_models_the_same_folds():
    splitter = model_selection.KFold(4, shuffle=True, random_state=np.random.RandomState(0))
    result = compare(X, y, {"a": GaussianNB(), "b": GaussianNB()}, cv=splitter)
    np.testing.assert_array_equal(result.scores["a"]["log_loss"], result.scores["b"]["log_loss"])
    assert result.tied_with_best == ["b"]


@pytest.mark.parametrize(("target", "model"), [(y, GaussianNB()), (AMOUNTS, Ridge())])
def test_no_group_is_on_both_sides_of_a_fold(target, model):
    groups = np.array([f"patient {row // 6}" for row in range(len(X))])
    for train, test in compare(X, target, [model], groups=groups).folds:
        assert not set(groups[train]) & set(groups[test])


@pytest.mark.parametrize("model", [Ridge(), make_pipeline(StandardScaler(with_std=False), Ridge())])
def test_weights_apply_to_fitting_and_to_scoring(model):
    result = compare(X, AMOUNTS, {"ridge": model}, sample_weight=WEIGHTS)
    for fold, (train, test) in enumerate(result.folds):
        predicted = Ridge().fit(X[train], AMOUNTS[train], WEIGHTS[train]).predict(X[test])
        expected = metrics.root_mean_squared_error(AMOUNTS[test], predicted, sample_weight=WEIGHTS[test])
        assert result.scores["ridge"]["rmse"][fold] == pytest.approx(expected)


def test_a_model_that_takes_no_weights_still_does_not_learn_from_rows_of_weight_zero():
    spoiled = np.arange(len(X)) % 2 == 0
    target = np.where(spoiled, 1e6, AMOUNTS)
    result = compare(X, target, {"near": KNeighborsRegressor()}, sample_weight=WEIGHTS * ~spoiled)
    assert result.scores["near"]["rmse"].max() < 3
    assert "weighted resample" in str(result)


def test_predictions_are_out_of_fold_and_in_the_users_labels_and_order():
    result = compare(X, WORDS, classifiers())
    for method, found in ("predict", result.predictions), ("predict_proba", result.probabilities):
        expected = model_selection.cross_val_predict(GaussianNB(), X, WORDS, cv=result.folds, method=method)
        assert found["bayes"] == pytest.approx(expected)


def test_rows_that_no_fold_holds_out_have_no_prediction():
    result = compare(X, WORDS, classifiers(), cv=model_selection.TimeSeriesSplit(3))
    np.testing.assert_array_equal(pd.isna(result.predictions["tree"]), np.arange(len(X)) < 60)


def test_a_test_set_is_scored_by_one_fit_on_all_training_rows_with_columns_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abcde"))
    result = compare(frame[:150], WORDS[:150], classifiers(), test=(frame[150:][list("edcba")], WORDS[150:]))
    expected = GaussianNB().fit(X[:150], WORDS[:150]).predict(X[150:])
    np.testing.assert_array_equal(result.predictions["bayes"], expected)
    assert result.scores["bayes"]["accuracy"] == pytest.approx([np.mean(expected == WORDS[150:])])


def test_a_class_of_one_row_is_scored_and_named():
    target = np.where(np.arange(len(X)) == 7, "maybe", WORDS)
    result = compare(X, target, classifiers())
    assert np.isfinite(result.to_frame()[["accuracy", "roc_auc"]]).all(axis=None)
    assert result.probabilities["tree"][7, 0] == 0
    assert "maybe (1 row)" in str(result)


def test_the_baseline_ignores_the_features():
    result = compare(X, y, classifiers())
    expected = model_selection.cross_val_score(DummyClassifier(), X, y, cv=result.folds)
    np.testing.assert_allclose(result.baseline["accuracy"], expected)


def test_a_users_model_may_be_called_baseline():
    result = compare(X, y, {"baseline": GaussianNB()})
    assert result.scores["baseline"]["accuracy"].mean() > result.baseline["accuracy"].mean() + 0.2


class Broken(NearestMean):
    def fit(self, X, y):
        raise RuntimeError("out of cheese")


class Inventive(NearestMean):
    def predict(self, X):
        return np.full(len(X), 0.5)


def test_models_that_fail_are_reported_and_the_others_go_on():
    result = compare(X, y, {"broken": Broken(), "odd": Inventive(), "ridge": Ridge(), **classifiers()})
    assert list(result.scores) == ["bayes", "tree"]
    assert result.failures["broken"] == "RuntimeError: out of cheese"
    assert "0.5, which is not one of the labels" in result.failures["odd"]
    assert "for regression" in result.failures["ridge"]
    assert "broken failed: RuntimeError: out of cheese" in str(result)


def test_a_model_that_fails_on_text_is_told_the_cure():
    frame = pd.DataFrame({"x": X[:, 0], "word": WORDS})
    result = compare(frame, y, {"raw": LogisticRegression(), "encoded": ek.Encoded(LogisticRegression())})
    assert "Encoded(LogisticRegression(...))" in result.failures["raw"]
    assert result.scores["encoded"]["accuracy"].mean() == 1


def test_a_model_without_probabilities_keeps_the_metrics_that_it_can_have():
    result = compare(X, WORDS, {"ridge": RidgeClassifier(), "plain": NearestMean()})
    summary = json.loads(json.dumps(result.to_dict(), allow_nan=False))["models"]
    expected = model_selection.cross_val_score(RidgeClassifier(), X, y, cv=result.folds, scoring="roc_auc")
    assert summary["ridge"]["roc_auc"] == pytest.approx(expected.mean())
    assert summary["ridge"]["log_loss"] is summary["plain"]["roc_auc"] is None
    assert summary["plain"]["accuracy"] > 0.7


def test_xgboost_is_compared_on_text_labels_as_on_numbers():
    words, numbers = (compare(X, t, {"xgb": XGBClassifier(n_estimators=5, n_jobs=1)}) for t in (WORDS, y))
    np.testing.assert_array_equal(words.to_frame()["log_loss"], numbers.to_frame()["log_loss"])
    assert "XGBClassifier(n_estimators=5, n_jobs=1, random_state=0)" in str(words)


def test_a_rerun_agrees_and_the_users_models_are_left_alone():
    model = make_pipeline(StandardScaler(), tree.ExtraTreeClassifier())
    first, second, other = (compare(X, y, {"m": model}, random_state=seed) for seed in (4, 4, 5))
    np.testing.assert_array_equal(first.predictions["m"], second.predictions["m"])
    assert (first.predictions["m"] != other.predictions["m"]).any()
    assert model[-1].random_state is None
    assert not hasattr(model[-1], "tree_")


@pytest.mark.parametrize(("target", "metric"), [(WORDS, "accuracy"), (AMOUNTS, "r2")])
def test_the_default_models_beat_the_baseline_and_print_their_settings(target, metric):
    result = compare(X, target, n_estimators=15, cv=3)
    assert tuple(result.scores) == DEFAULT_NAMES
    for scores in result.scores.values():
        assert scores[metric].mean() > result.baseline[metric].mean() + 0.1
    assert str(result).count("n_estimators=15") == 4
    assert (result.predictions["bagging"] != result.predictions["random_forest"]).any()


@pytest.mark.parametrize(
    ("learner", "target", "names"),
    [
        (ek.DecisionStump(), WORDS, ["alone", "bagging", "adaboost"]),
        (NearestMean(), WORDS, ["alone", "bagging", "adaboost"]),
        (Ridge(), AMOUNTS, ["alone", "bagging", "adaboost", "gradient_boosting"]),
        (Ridge(), WORDS, ["gradient_boosting"]),
    ],
)
def test_one_learner_goes_into_each_ensemble_that_can_take_it(learner, target, names):
    result = compare(X, target, estimator=learner, n_estimators=4, cv=2)
    assert list(result.scores) == names
    assert not result.failures


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table, sparse.coo_array, np.ndarray.tolist])
def test_every_kind_of_table_gives_the_same_scores_and_importances(kind):
    by_name = kind in (pd.DataFrame, pl.DataFrame, pa.table)
    table = kind({f"x[{position}]": column for position, column in enumerate(X.T)} if by_name else X)
    models = {"forest": ek.RandomForestClassifier(n_estimators=5)}
    found, expected = compare(table, y, models, cv=2), compare(X, y, models, cv=2)
    np.testing.assert_array_equal(found.probabilities["forest"], expected.probabilities["forest"])
    pd.testing.assert_frame_equal(found.importances().to_frame(), expected.importances().to_frame())
    pd.testing.assert_frame_equal(found.decision_regions().to_frame(), expected.decision_regions().to_frame())


def test_threads_and_processes_give_the_same_bits():
    def run(**settings):
        models = {"forest": ek.RandomForestClassifier(n_estimators=5), "bayes": GaussianNB()}
        scoring = {"log_loss": "log_loss", "process": lambda model, X, y: os.getpid()}
        return compare(X, y, models, scoring=scoring, **settings)

    local, threaded = run(), run(n_jobs=2)
    with joblib.parallel_config(backend="loky", n_jobs=2):
        spread = run()
    for other in threaded, spread:
        np.testing.assert_array_equal(other.probabilities["forest"], local.probabilities["forest"])
    assert local.scores["forest"]["process"][0] not in spread.scores["forest"]["process"]


def test_size_is_that_of_the_pickled_model_and_a_comparison_can_be_pickled():
    result = pickle.loads(pickle.dumps(compare(X, AMOUNTS, {"near": KNeighborsRegressor()})))
    train = result.folds[0][0]
    expected = len(pickle.dumps(KNeighborsRegressor().fit(X[train], AMOUNTS[train])))
    assert result.to_frame().loc["near", "size_bytes"] == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    ("target", "task"),
    [
        (["a", "b", "c"], "classification"),
        ([True, False], "classification"),
        ([-1.0, 1.0, 1.0], "classification"),
        (list(range(10)) * 20, "classification"),
        (pd.Series(range(50), dtype="category"), "classification"),
        (list(range(60)) * 20, "regression"),
        ([3, 9, 27, 81, 243], "regression"),
        ([0.5, 1.5] * 20, "regression"),
    ],
)
def test_the_task_follows_from_the_target(target, task):
    assert infer_task(target) == task


def test_regressors_make_whole_numbers_a_regression():
    assert compare(X, y, [Ridge()]).task == "regression"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": y[:-1]}, "240 and 239"),
        ({"y": np.where(np.arange(240) == 9, np.nan, y)}, "first in row 9"),
        ({"y": np.zeros(240)}, "only one class"),
        ({"y": [f"id{row}" for row in range(240)]}, "too many to be classes"),
        ({"y": WORDS, "task": "regression"}, "needs a numeric target"),
        ({"y": AMOUNTS}, "y is continuous"),
        ({"task": "ranking"}, "task must be"),
        ({"sample_weight": -WEIGHTS}, "negative"),
        ({"groups": y}, "only 2 groups for 5 folds"),
        ({"cv": 1}, "at least 2"),
        ({"cv": [(np.arange(200), np.arange(150, 240))]}, "also trains on"),
        ({"scoring": "acuracy"}, "Try accuracy"),
        ({"scoring": metrics.f1_score}, "make_scorer"),
        ({"scoring": "log_loss", "models": [NearestMean()]}, "No model could be scored by log_loss"),
        ({"scoring": "r2"}, "r2 is a metric for regression"),
        ({"y": AMOUNTS, "models": [Ridge()], "scoring": "roc_auc"}, "roc_auc is a metric for classification"),
        ({"models": {}}, "at least one"),
        ({"models": {"a": GaussianNB}}, r"GaussianNB\(\), not the class"),
        ({"models": [GaussianNB(), GaussianNB()]}, "2 models are called"),
        ({"models": [Broken()]}, "Every model failed.*cheese"),
        ({"n_estimators": 5}, "with models"),
        ({"test": (X[:, :4], y)}, "X has 4 features"),
        ({"test": (X, WORDS)}, "none of the training labels"),
    ],
)
def test_bad_input_gets_an_error_that_names_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        compare(**{"X": X, "y": y, "models": classifiers()} | arguments)


def test_boosting_beats_one_tree_on_a_real_table_with_text_and_missing_values():
    result = compare(*load_table("adult", rows=4000), cv=3)
    assert not result.failures
    assert result.scores["gradient_boosting"]["accuracy"].mean() > 0.84
    assert "tree" not in [result.best, *result.tied_with_best]
