import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn import datasets, ensemble, tree
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

import ensemble_kit as ek
from ensemble_kit.analysis.comparison import NotApplicable, compare
from ensemble_kit.analysis.diagnostics.bias_variance import decompose
from ensemble_kit.analysis.evaluation.problem import read_problem

X, y = datasets.make_moons(500, noise=0.3, random_state=0)
X = pd.DataFrame(X, columns=["across", "up"])
WORDS = np.array(["lower", "upper"])[y]
TRAINING, TEST = (X[:300], WORDS[:300]), (X[300:], WORDS[300:])


def known_problem(task):
    """Noisy training rows, and test rows with the true answer, so that measured bias holds no noise."""
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, size=(2200, 3))
    truth = np.sin(3 * X[:, 0]) + 2 * X[:, 1] ** 2 + X[:, 2] - 0.7
    noisy = truth + random.normal(scale=0.7, size=len(X))
    if task == "classification":
        truth, noisy = truth > 0, noisy > 0
    return {"X": X[:1200], "y": noisy[:1200], "test": (X[1200:], truth[1200:])}


@pytest.mark.parametrize(
    ("task", "learner"),
    [("regression", ek.DecisionTreeRegressor()), ("classification", ek.DecisionTreeClassifier())],
)
def test_bagging_cuts_the_variance_of_a_deep_tree(task, learner):
    parts = compare(**known_problem(task), estimator=learner, n_estimators=40).bias_variance().to_frame()
    alone, bagged = parts.loc["alone"], parts.loc["bagging"]
    assert alone["variance"] > alone["bias"]
    # A class flips when its score crosses a line, and the chance of that goes as the root of the variance.
    assert bagged["variance"] < (0.5 if task == "regression" else 0.5**0.5) * alone["variance"]
    # A mean leaves the bias alone. A vote also settles near ties the right way, which counts as less bias.
    change = abs(bagged["bias"] - alone["bias"]) / (alone["variance"] - bagged["variance"])
    assert change < (0.2 if task == "regression" else 0.5)


@pytest.mark.parametrize(
    ("task", "learner", "booster"),
    [
        ("regression", ek.DecisionTreeRegressor(max_depth=1), "gradient_boosting"),
        ("classification", ek.DecisionStump(), "adaboost"),
    ],
)
def test_boosting_cuts_the_bias_of_a_stump_and_bagging_does_not(task, learner, booster):
    bias = (
        compare(**known_problem(task), estimator=learner, n_estimators=120).bias_variance().to_frame()["bias"]
    )
    assert bias[booster] < 0.35 * bias["alone"]
    assert bias["bagging"] > 0.7 * bias["alone"]


def test_bias_and_variance_of_a_straight_line_are_the_textbook_ones():
    random = np.random.default_rng(0)
    X = random.normal(size=(21_000, 10))
    # A line cannot follow the square, which adds 2 to the bias. With the noise, 3 is left unexplained.
    truth = X[:, 0] + X[:, 1] ** 2
    noisy = truth + random.normal(size=len(X))
    result = compare(X[:18_000], noisy[:18_000], [LinearRegression()], test=(X[18_000:], truth[18_000:]))
    bias, variance, _ = result.bias_variance(n_refits=60, max_rows=400).to_frame().iloc[0]
    assert bias == pytest.approx(2, rel=0.15)
    assert variance == pytest.approx((3 * 11 + 8) / 400, rel=0.2)  # The slope on x1 has 8 more.


def test_two_refits_do_not_pass_variance_off_as_bias():
    rows = read_problem(np.zeros((20_000, 1)), np.arange(20_000) % 3, "classification", seed=0).data
    right = np.random.default_rng(0).random((2, len(rows))) < 0.7
    bias, variance, error = decompose(np.where(right, rows.y, (rows.y + 1) % 3), rows)
    assert (bias, variance, error) == pytest.approx((0.3**2, 0.3 * 0.7, 0.3), abs=0.01)


@pytest.mark.parametrize(
    "model",
    [
        ek.AdaBoostClassifier(),
        ek.RandomForestClassifier(),
        ek.GradientBoostingClassifier(),
        ensemble.RandomForestClassifier(),
        ensemble.BaggingClassifier(),
        ensemble.AdaBoostClassifier(),
        XGBClassifier(n_jobs=1),
        LGBMClassifier(n_jobs=1, verbose=-1),
    ],
    ids=lambda model: type(model).__module__,
)
@pytest.mark.filterwarnings("error")
def test_each_point_of_an_error_curve_is_the_error_of_a_model_of_that_size(model):
    sizes = {size: clone(model).set_params(n_estimators=size) for size in (3, 9)}
    result = compare(*TRAINING, sizes, test=TEST)
    curve = result.error_curves().to_frame().loc["9"]
    for size in sizes:
        assert curve.loc[size, "test_error"] == pytest.approx(1 - result.scores[str(size)]["accuracy"][0])


def test_a_booster_that_overfits_is_named_and_a_forest_is_not():
    models = {
        "greedy": ek.GradientBoostingRegressor(n_estimators=300, learning_rate=0.5, max_leaf_nodes=4),
        "forest": ek.RandomForestRegressor(n_estimators=30),
    }
    finding = compare(**known_problem("regression"), models=models).error_curves().finding
    assert "greedy did better with about" in finding
    assert "forest did better" not in finding


def test_curves_and_diversity_refit_nothing_and_see_through_a_pipeline():
    fits = []

    class Counted(ensemble.RandomForestClassifier):
        def fit(self, X, y):
            fits.append(len(y))
            return super().fit(X, y)

    result = compare(*TRAINING, {"forest": make_pipeline(StandardScaler(), Counted(25))}, test=TEST)
    curve, diversity = result.error_curves().to_frame().loc["forest"], result.diversity().to_frame()
    assert fits == [300]
    assert curve["training_error"].iloc[-1] < 0.02 < curve["test_error"].iloc[-1]
    assert diversity.loc["forest", "ensemble_error"] == pytest.approx(curve["test_error"].iloc[-1])


def test_diversity_is_the_mean_disagreement_of_pairs_of_members():
    models = {
        "bagged": ek.BaggingClassifier(n_estimators=6, random_state=1),
        "clones": ek.BaggingClassifier(GaussianNB(), n_estimators=3, bootstrap=False),
        "boosted": ek.GradientBoostingClassifier(n_estimators=3),
    }
    found = compare(*TRAINING, models, test=TEST).diversity().to_frame()
    votes = np.array([member.predict(TEST[0]) for member in models["bagged"].fit(*TRAINING).estimators_])
    assert found.loc["bagged", "disagreement"] == pytest.approx((votes[:, None] != votes).mean() * 6 / 5)
    assert found.loc["bagged", "member_error"] == pytest.approx((votes != TEST[1]).mean())
    assert found.loc["clones", "disagreement"] == 0
    assert "boosted" not in found.index


def test_a_tree_that_memorises_loses_the_share_of_labels_that_is_wrong_and_a_simple_model_does_not():
    X, y = datasets.make_blobs(1500, centers=[[0, 0], [9, 9]], random_state=0)
    models = {"tree": ek.DecisionTreeClassifier(), "bayes": GaussianNB()}
    study = compare(X, y, models).label_noise([0.1, 0.3])
    assert study.to_frame().loc["tree"].tolist() == pytest.approx([1, 0.9, 0.7], abs=0.04)
    assert study.to_frame().loc["bayes"].min() > 0.99
    assert "holds up best for bayes" in study.finding


def test_adaboost_weighs_mislabelled_rows_most_and_they_keep_their_positions():
    X, y = datasets.make_blobs(200, centers=[[0, 0], [9, 9]], random_state=0)
    wrong = [17, 90, 151]
    y[wrong] = 1 - y[wrong]
    weights = np.repeat([0, 8, 1], [10, 5, 185])
    found = compare(
        X, y, {"boost": ek.AdaBoostClassifier(n_estimators=30)}, sample_weight=weights
    ).hard_rows()
    assert sorted(found.to_frame().index[:3]) == wrong
    assert np.average(found.to_frame()["weight"].sort_index(), weights=weights[10:]) == pytest.approx(1)
    assert len(found.to_frame()) == 190


def test_the_drawn_regions_are_what_the_model_predicts_there():
    from matplotlib.figure import Figure

    table = X.assign(noise=np.random.default_rng(0).normal(size=len(X)))
    study = compare(table, X["up"] > 0.3, {"stump": ek.DecisionStump()}).decision_regions(["noise", "up"])
    ax = study.plot(ax=Figure().add_subplot())
    surface, (_, _, bottom, top) = ax.images[0].get_array(), ax.images[0].get_extent()
    heights = np.linspace(bottom, top, len(surface))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("noise", "up")
    assert (surface[heights > 0.32] == 1).all()
    assert (surface[heights < 0.28] == 0).all()


@pytest.mark.parametrize(
    "model",
    [
        ek.DecisionTreeClassifier(),
        ek.AdaBoostClassifier(),
        tree.DecisionTreeClassifier(),
        ensemble.RandomForestClassifier(2, max_features=None, bootstrap=False),
        ensemble.BaggingClassifier(n_estimators=2, bootstrap=False),
        ek.BaggingClassifier(tree.DecisionTreeClassifier(), n_estimators=2, bootstrap=False),
    ],
)
def test_a_member_is_drawn_with_the_users_columns_and_labels(model):
    table = pd.DataFrame({"noise": np.arange(40) % 2, "age": np.arange(40)})
    stage = np.where(table["age"] < 10, "child", "adult")
    rules = compare(table, stage, [model], test=(table, stage)).member().to_frame()
    assert [rule[:8] for rule in rules.index] == ["age <= 9", "age > 9."]
    assert rules["prediction"].tolist() == ["child (100%)", "adult (100%)"]
    assert rules["share"].tolist() == pytest.approx([0.25, 0.75])


@pytest.mark.parametrize("analysis", ["error_curves", "diversity", "hard_rows", "member", "residuals"])
def test_an_analysis_without_a_meaning_says_why(analysis):
    with pytest.raises(NotApplicable, match=r"\w+ \w+ \w+"):
        getattr(compare(X, WORDS, [GaussianNB()]), analysis)()
