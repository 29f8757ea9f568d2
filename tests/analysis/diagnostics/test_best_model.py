import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB

import ensemble_kit as ek
from ensemble_kit.analysis.comparison import compare

random = np.random.default_rng(0)
N = 3000
X = pd.DataFrame(random.normal(size=(N, 3)), columns=["noise", "strong", "weak"])
SIGNAL = 2 * X["strong"] + X["weak"]
AMOUNTS = SIGNAL + random.normal(size=N)
WORDS = np.where(SIGNAL + random.logistic(size=N) > 0, "yes", "no")
WEIGHTS = random.uniform(0, 2, N)


@pytest.fixture(scope="module")
def weighted():
    return compare(X, WORDS, {"logistic": LogisticRegression()}, sample_weight=WEIGHTS)


def test_shuffling_a_feature_of_a_line_costs_twice_its_squared_slope():
    found = compare(X, AMOUNTS, [LinearRegression()], scoring="mse").importances().to_frame()["importance"]
    assert found.index.tolist() == ["strong", "weak", "noise"]
    assert found.tolist() == pytest.approx([8, 2, 0], rel=0.12, abs=0.01)


def test_noise_that_a_tree_memorises_has_no_held_out_importance():
    found = compare(X, WORDS, [ek.DecisionTreeClassifier()]).importances().to_frame()["importance"]
    memorised = ek.DecisionTreeClassifier(random_state=0).fit(X, WORDS)
    on_training_rows = permutation_importance(memorised, X, WORDS, random_state=0).importances_mean[0]
    assert abs(found["noise"]) < 0.025  # Three standard errors on 2,400 rows.
    assert min(on_training_rows, found["strong"]) > 0.1


def test_the_feature_that_matters_is_found_in_a_wide_table():
    wide = np.random.default_rng(1).normal(size=(400, 300))
    study = compare(wide, wide[:, 250] > 0, [GaussianNB()], test=(wide, wide[:, 250] > 0)).importances()
    assert study.to_frame().index[0] == "x[250]"
    assert "80 of 300" in study.method


def test_roc_thresholds_and_confusion_agree_with_scikit_learn(weighted):
    chance, truth, weights = (
        weighted.probabilities["logistic"][:, 1],
        WORDS == "yes",
        {"sample_weight": WEIGHTS},
    )
    assert weighted.roc().to_frame()["auc"].iloc[0] == pytest.approx(
        metrics.roc_auc_score(truth, chance, **weights)
    )
    for threshold, row in weighted.thresholds().to_frame().iterrows():
        scores = metrics.precision_score, metrics.recall_score, metrics.accuracy_score
        assert row.tolist()[1:] == pytest.approx(
            [score(truth, chance >= threshold, **weights) for score in scores]
        )
    expected = metrics.confusion_matrix(WORDS, weighted.predictions["logistic"], **weights)
    np.testing.assert_allclose(weighted.confusion().to_frame(), expected)


def test_calibration_tells_the_true_model_from_a_timid_one():
    result = compare(X, WORDS, {"true": LogisticRegression(), "timid": LogisticRegression(C=0.001)})
    gaps = {}
    for name in result.scores:
        bins = result.calibration(name).to_frame()
        assert bins["rows"].sum() == N
        gaps[name] = np.average((bins["predicted"] - bins["observed"]).abs(), weights=bins["rows"])
    assert gaps["true"] < 0.03 < 0.1 < gaps["timid"]


def test_residuals_show_the_curve_that_a_line_misses():
    curved = 3 * X["strong"] + X["strong"] ** 2
    means = compare(X, curved, [LinearRegression()]).residuals().to_frame()["mean_residual"]
    assert means.iloc[[0, -1]].min() > 0.5
    assert means.iloc[2] < -0.5


@pytest.mark.parametrize("target", [WORDS, AMOUNTS])
def test_ids_and_leaks_are_named_and_honest_columns_are_not(target):
    random = np.random.default_rng(2)
    leaks = {
        "refund": np.where(target == "yes", random.random(N), np.nan) if target is WORDS else np.exp(target)
    }
    identifiers = {
        "serial": random.permutation(N) + 1000,
        "email": [f"person{row}@example.com" for row in range(N)],
        "customerID": random.choice(10**9, N, replace=False),
    }
    honest = {"price": random.choice(10**7, N, replace=False), "town": random.choice(list("abcdef"), N)}
    table = X.assign(**leaks, **identifiers, **honest)
    found = compare(table, target, n_estimators=3, cv=2).suspects().to_frame()["looks_like"]
    assert found.to_dict() == dict.fromkeys(leaks, "leak") | dict.fromkeys(identifiers, "ID")


def test_a_clean_table_has_no_suspects(weighted):
    assert weighted.suspects().to_frame().empty
