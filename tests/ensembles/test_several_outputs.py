"""Several targets and several labels: against one model for each, scikit-learn, and the promises."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, tree
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import ensemble_kit as ek
from ensemble_kit import distributed
from ensemble_kit.cli import main
from ensemble_kit.data.labels import as_columns
from tests.io.test_onnx import run as run_onnx
from tests.real_data import data_path

Regressor, Classifier = ek.GradientBoostingRegressor, ek.GradientBoostingClassifier
FEW = {"n_estimators": 8, "random_state": 0}


def problem(n_rows=400, n_outputs=4, seed=0):
    """A table with text and missing values, positive targets, and labels."""
    random = np.random.default_rng(seed)
    numbers, town = random.normal(size=(n_rows, 3)), random.integers(40, size=n_rows)
    effects = np.column_stack([numbers, np.sin(town)]) @ np.random.default_rng(1).normal(size=(4, n_outputs))
    scores = effects + random.normal(0, 0.5, effects.shape)
    X = pd.DataFrame(numbers, columns=["a", "b", "c"]).assign(town=[f"town {t}" for t in town])
    X.loc[::17, "b"] = np.nan
    return X, np.exp(scores / 3), (scores > 0).astype(int)


X, TARGETS, LABELS = problem()
NUMBERS = X[["a", "b", "c"]].fillna(0).to_numpy()
MODELS = {
    "targets apart": Regressor(**FEW),
    "targets together": Regressor(vector_leaves=True, subsample=0.7, **FEW),
    "counts together": Regressor(loss="poisson", vector_leaves=True, **FEW),
    "medians together": Regressor(loss="absolute_error", vector_leaves=True, **FEW),
    "labels apart": Classifier(**FEW),
    "labels together": Classifier(vector_leaves=True, **FEW),
    "tree": ek.DecisionTreeClassifier(min_samples_leaf=3, random_state=0),
    "forest": ek.RandomForestClassifier(n_estimators=7, random_state=0),
    "extra trees": ek.ExtraTreesClassifier(n_estimators=7, random_state=0),
    "bagging": ek.BaggingClassifier(n_estimators=7, max_features=3, random_state=0),
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def target_of(model):
    return LABELS if is_classifier(model) else TARGETS


def output(model, X):
    return as_columns(model.predict_proba(X) if is_classifier(model) else model.predict(X))


@pytest.mark.parametrize(
    "model",
    [
        *(Regressor(loss=loss, **FEW) for loss in ("squared_error", "huber", "quantile", "poisson")),
        Regressor(Ridge(), **FEW),
        Classifier(**FEW),
        Classifier(loss="exponential", **FEW),
    ],
    ids=repr,
)
def test_a_member_for_each_output_is_a_model_for_each(model):
    Y, x = target_of(model), NUMBERS[:, :1]  # One feature, so that no seed breaks a tie.
    each = [output(clone(model).fit(x, y), x).reshape(len(x), -1)[:, -1] for y in Y.T]
    assert_allclose(output(clone(model).fit(x, Y), x), np.transpose(each), rtol=1e-7)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "gamma"])
def test_one_tree_for_copies_of_a_target_is_the_tree_for_that_target(loss):
    model, y = Regressor(loss=loss, vector_leaves=True, l2_regularization=1, **FEW), TARGETS[:, :1]
    expected = clone(model).fit(NUMBERS[:, :1], y).predict(NUMBERS[:, :1])
    assert_allclose(model.fit(NUMBERS[:, :1], y.repeat(5, axis=1)).predict(NUMBERS[:, :1]).T, [expected] * 5)


def test_a_tree_for_labels_is_scikit_learns():
    theirs = tree.DecisionTreeClassifier(max_depth=3).fit(NUMBERS[:200].round(1), LABELS[:200])
    ours = ek.DecisionTreeClassifier(max_depth=3).fit(NUMBERS[:200].round(1), LABELS[:200])
    expected = theirs.predict_proba(NUMBERS[:200].round(1))
    assert_allclose(ours.predict_proba(NUMBERS[:200].round(1)), expected)
    assert_array_equal(ours.classes_, theirs.classes_)


@every_model
@pytest.mark.parametrize("n_outputs", [2, 4])
def test_shap_files_and_onnx(model, n_outputs, tmp_path):
    model = clone(model).fit(X, target_of(model)[:, :n_outputs])
    scores = model.raw_scores(X) if hasattr(model, "loss_") else output(model, X)
    assert scores.shape == model.predict(X).shape == (len(X), n_outputs)
    assert_allclose(model.shap_values(X).sum(axis=1) + model.expected_value_, scores, atol=1e-9)
    assert len(ek.partial_dependence(model, X, "a").average) == n_outputs
    if hasattr(model, "decision_function"):
        assert_array_equal(model.decision_function(X), scores)
    ek.save(model, tmp_path / "model")
    assert_array_equal(output(ek.load(tmp_path / "model"), X), output(model, X))
    exported = run_onnx(model, X)
    assert_allclose(exported[-1], output(model, X), rtol=1e-7, atol=1e-15)
    assert_allclose(exported[0], model.predict(X), rtol=1e-7, strict=True)


@every_model
def test_absent_rows_the_scale_of_weights_and_the_order_of_columns_change_nothing(model):
    Y, weights = target_of(model), np.arange(len(X)) % 3.0
    expected = output(clone(model).fit(X[weights > 0], Y[weights > 0], weights[weights > 0]), X)
    spoilt = np.where(weights[:, None] > 0, Y, np.nan)
    assert_array_equal(output(clone(model).fit(X, spoilt, weights * 4), X[X.columns[::-1]]), expected)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "tree"])
def test_threads_warm_starts_and_stages_give_the_same_bits(name):
    model, Y = MODELS[name], target_of(MODELS[name])
    whole = clone(model).set_params(n_jobs=2).fit(X, Y)
    stepped = clone(model).set_params(n_estimators=3, n_jobs=1, warm_start=True).fit(X, Y)
    assert_allclose(list(whole.staged_predict(X))[2], stepped.predict(X))
    assert_array_equal(
        output(stepped.set_params(n_estimators=model.n_estimators).fit(X, Y), X), output(whole, X)
    )
    with pytest.raises(ValueError, match=r"training rows had 4|another number of targets"):
        stepped.fit(X, Y[:, :3])


@pytest.mark.parametrize("first", [True, False])
def test_a_warm_start_can_change_the_kind_of_round(first, tmp_path):
    model = Regressor(vector_leaves=first, warm_start=True, **FEW).fit(X, TARGETS)
    before = model.score(X, TARGETS)
    model.set_params(vector_leaves=not first, n_estimators=16).fit(X, TARGETS)
    ek.save(model, tmp_path / "model")
    assert ek.load(tmp_path / "model").score(X, TARGETS) > before


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
def test_each_target_may_have_any_unit(loss):
    units, model = (
        np.array([2.0**-20, 1, 2.0**25, 8]),
        Regressor(loss=loss, learning_rate=0.3, random_state=0),
    )
    expected = clone(model).fit(X, TARGETS).predict(X)
    assert_allclose(model.fit(X, TARGETS * units).predict(X) / units, expected, rtol=1e-6)


def test_an_outlier_or_a_constant_in_one_target_leaves_the_others_alone():
    (new, truth, _), spoilt = problem(seed=5), TARGETS.copy()
    spoilt[3, 1], spoilt[:, 2] = 1e9, 7
    errors = [np.abs(Regressor(random_state=0).fit(X, Y).predict(new) - truth) for Y in (TARGETS, spoilt)]
    assert errors[1][:, [0, 3]].mean() < 1.15 * errors[0][:, [0, 3]].mean()
    assert_allclose(errors[1][:, 2], np.abs(7 - truth[:, 2]))


def test_auto_calibrates_each_target():
    assert_allclose(Regressor(loss="poisson").fit(X, TARGETS).predict(X).sum(axis=0), TARGETS.sum(axis=0))
    x, Y, _ = problem(9000)
    model = Regressor(loss="quantile", quantile=0.8, learning_rate=0.3, random_state=0).fit(
        x[:3000], Y[:3000]
    )
    assert_allclose((Y[3000:] <= model.predict(x[3000:])).mean(axis=0), 0.8, atol=0.03)


def test_auto_shares_trees_unless_the_targets_have_nothing_in_common():
    random = np.random.default_rng(0)
    x, model = random.normal(size=(1500, 12)), Regressor(learning_rate=0.15, random_state=0)
    unrelated = np.sign(x[:, :6]) * np.sign(x[:, 6:] + 0.5) + random.normal(0, 0.1, (1500, 6))
    assert not model.fit(x, unrelated).settings_["vector_leaves"]
    assert model.fit(x, unrelated[:, :1] + random.normal(size=(1500, 6))).settings_["vector_leaves"]


def test_many_classes_share_trees_by_default_and_lose_nothing_by_it():
    x, y = make_classification(3000, 12, n_informative=7, n_classes=5, random_state=0)
    shared, apart = (
        Classifier(vector_leaves=setting, splitter="best", learning_rate=0.15, random_state=0).fit(
            x[:1500], y[:1500]
        )
        for setting in ("auto", False)
    )
    assert shared.estimators_[0].predict(x).shape == (3000, 5)
    assert len(apart.estimators_[0]) == 5
    assert log_loss(y[1500:], shared.predict_proba(x[1500:])) < log_loss(
        y[1500:], apart.predict_proba(x[1500:])
    )


@pytest.mark.parametrize("model", [Classifier(random_state=0), MODELS["forest"], MODELS["tree"]], ids=repr)
@pytest.mark.parametrize("dtype", [bool, np.uint8, float])
def test_labels_keep_their_type_and_may_be_constant(model, dtype):
    Y = np.column_stack([LABELS[:, 0], np.zeros(len(X)), np.ones(len(X))]).astype(dtype)
    predicted = clone(model).fit(X, pd.DataFrame(Y)).predict(X)
    assert_array_equal(predicted[:, 1:], Y[:, 1:], strict=True)
    assert (predicted[:, 0] == Y[:, 0]).mean() > 0.8


@pytest.mark.parametrize("n_outputs", [2, 4])
def test_scorers_validation_and_callbacks_see_every_label(n_outputs):
    Y, rounds = LABELS[:, :n_outputs], []
    model = Classifier(scoring="roc_auc", callback=rounds.append, **FEW)
    model.fit(X[:300], Y[:300], X_val=X[300:], y_val=Y[300:])
    probabilities = model.predict_proba(X[300:])
    assert model.history_["validation_score"][-1] == pytest.approx(roc_auc_score(Y[300:], probabilities))
    assert model.history_["validation_loss"][-1] == pytest.approx(
        log_loss(Y[300:].ravel(), probabilities.ravel())
    )
    assert rounds[-1].scores.shape == (300, n_outputs)
    assert cross_val_score(MODELS["forest"], X, Y, scoring="roc_auc", cv=2).min() > 0.8


def test_out_of_bag_scores_estimate_new_rows():
    model = ek.RandomForestClassifier(n_estimators=60, oob_score=True, random_state=0).fit(X, LABELS)
    new, _, truth = problem(3000, seed=5)
    assert model.oob_score_ == ((model.oob_decision_function_ > 0.5) == LABELS).all(axis=1).mean()
    assert model.oob_score_ == pytest.approx(model.score(new, truth), abs=0.07)
    assert model.oob_permutation_importance(X, LABELS).importances_mean[:3].min() > 0.01


@pytest.mark.parametrize(
    "learner", [KNeighborsClassifier(), ek.DecisionTreeClassifier(max_depth=2)], ids=repr
)
@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_bagging_averages_its_members_probabilities_or_labels(learner, voting):
    Y = np.column_stack([LABELS, np.ones(len(X), dtype=int)])
    model = ek.BaggingClassifier(learner, voting=voting, **FEW).fit(NUMBERS, Y)
    found = [
        one.predict_proba(NUMBERS) if voting == "soft" else one.predict(NUMBERS) for one in model.estimators_
    ]
    found = [np.column_stack([p[:, -1] for p in some]) if isinstance(some, list) else some for some in found]
    assert_allclose(output(model, NUMBERS), np.mean(found, axis=0))


RAGGED = [[0, 1], [1]] * 200


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (Classifier(), RAGGED, "y is ragged"),
        (Regressor(), RAGGED, "y is ragged"),
        (ek.RandomForestClassifier(), pd.Series(RAGGED), "y is ragged"),
        (ek.DecisionTreeClassifier(), [set(row) for row in RAGGED], "y is ragged"),
        (Classifier(), LABELS * [1, 2, 1, 1], "each 0 or 1, but column 1 holds 2"),
        (Classifier(), np.where(LABELS, "yes", "no"), "each 0 or 1, but column 0 holds '(yes|no)'"),
        (Classifier(), np.where(LABELS, 1, np.nan), "missing value"),
        (Classifier(class_weight="balanced"), LABELS, "class_weight cannot go with several labels"),
        (Regressor(loss="normal"), TARGETS, "Normal has several scores for one target"),
        (Regressor(loss="gamma"), TARGETS * [1, -1, 1, 1], "Gamma|gamma"),
        (Regressor(offset=0), TARGETS, "several targets"),
        (ek.BaggingClassifier(LogisticRegression()), LABELS, "LogisticRegression takes only one"),
        (ek.BaggingClassifier(ek.DecisionStump()), LABELS, "DecisionStump takes only one"),
        (ek.BaggingClassifier(bootstrap="balanced"), LABELS, "several labels"),
        (ek.RandomForestClassifier(criterion="entropy"), LABELS, 'labels need criterion="gini"'),
        (ek.RandomForestClassifier(class_weight="balanced_subsample"), LABELS, "class_weight"),
        (ek.AdaBoostClassifier(), LABELS, "1d array for AdaBoostClassifier"),
    ],
)
def test_a_bad_target_gets_an_error_that_names_it(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(NUMBERS, y)


@pytest.mark.parametrize("model", [Regressor(**FEW), Classifier(**FEW)], ids=repr)
def test_validation_rows_must_have_the_same_outputs(model):
    with pytest.raises(ValueError, match=r"y has 1 column\(s\), but the training rows had 4"):
        model.fit(X, LABELS, X_val=X, y_val=LABELS[:, 0])


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (Regressor(), "Boosting for several targets"),
        (Classifier(), "Several labels"),
        (MODELS["forest"], "Several labels"),
    ],
)
def test_a_cluster_refuses_them_by_name(model, name):
    with pytest.raises(ValueError, match=f"^{name} cannot be distributed"):
        distributed.fit(model, da.from_array(NUMBERS), da.from_array(LABELS))


def test_the_command_line_refuses_a_model_with_several_outputs(tmp_path, capsys):
    ek.save(clone(MODELS["forest"]).fit(X, LABELS), tmp_path / "model")
    X.to_csv(tmp_path / "rows.csv", index=False)
    assert main(["predict", str(tmp_path / "model"), str(tmp_path / "rows.csv")]) != 0
    assert "several targets or labels" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["yeast", "water_quality"])
def test_on_real_tables_default_boosting_beats_scikit_learns_forest(name):
    table = pd.read_parquet(data_path(f"tables/{name}.parquet")).sample(frac=1, random_state=0)
    Y = table.filter(regex="^target")
    x, Y, n = table.drop(columns=Y.columns), Y.to_numpy(float), len(table) // 2
    ours = (Classifier if name == "yeast" else Regressor)(random_state=0).fit(x[:n], Y[:n])
    theirs = ensemble.RandomForestRegressor(max_features="sqrt" if name == "yeast" else 1.0, random_state=0)
    theirs.fit(x[:n], Y[:n])
    assert np.square(output(ours, x[n:]) - Y[n:]).mean() < np.square(theirs.predict(x[n:]) - Y[n:]).mean()


@pytest.mark.parametrize(("n_rows", "n_classes", "shares"), [(499, 3, False), (500, 3, True), (499, 4, True)])
def test_auto_shares_trees_between_classes_unless_three_have_few_rows(n_rows, n_classes, shares):
    x = np.random.default_rng(0).uniform(0, n_classes, (n_rows, 2))
    model = Classifier(learning_rate=0.15, random_state=0).fit(x, x[:, 0].astype(int))
    assert model.settings_["vector_leaves"] == shares
    assert model.predict([[0.5, 1], [1.5, 1], [2.5, 1]]).tolist() == [0, 1, 2]


def test_an_explanation_names_labels_by_their_positions():
    X = np.random.default_rng(0).normal(size=(60, 3))
    model = ek.GradientBoostingClassifier(n_estimators=2).fit(X, X > 0)
    assert list(model.explain(X).output_names) == ["0", "1", "2"]
