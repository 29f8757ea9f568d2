import numpy as np
import pytest
from scipy import stats
from sklearn import datasets, model_selection
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from ensemble_kit.analysis.comparison import compare


class OneColumnLine:
    def __init__(self, column):
        self.column = column

    def fit(self, X, y):
        self.line_ = np.polyfit(X[:, self.column], y, 1)

    def predict(self, X):
        return np.polyval(self.line_, X[:, self.column])


def squared_error(model, X, y):
    return -np.mean((model.predict(X) - y) ** 2)


def test_intervals_and_p_values_are_those_of_the_corrected_resampled_t_test():
    X, y = datasets.make_classification(200, 5, flip_y=0.2, random_state=0)
    result = compare(X, y, {"bayes": GaussianNB(), "tree": DecisionTreeClassifier()}, cv=8)
    bayes, tree = (result.scores[name]["accuracy"] for name in ("bayes", "tree"))
    widening = np.sqrt(1 + 8 / 7)  # (1/k + test/train) / (1/k)
    row = result.to_frame().loc["tree"]
    assert row["p_value"] == pytest.approx(
        2 * stats.t.sf(stats.ttest_rel(bayes, tree).statistic / widening, 7)
    )
    interval = stats.t.interval(0.95, 7, tree.mean(), stats.sem(tree) * widening)
    assert (row["accuracy_low"], row["accuracy_high"]) == pytest.approx(interval)


def test_equally_good_models_are_seldom_told_apart_where_a_plain_t_test_often_would():
    ours = plain = 0
    for seed in range(60):
        random = np.random.default_rng(seed)
        X = random.normal(size=(80, 2))
        y = X.sum(axis=1) + random.normal(size=80)
        splitter = model_selection.ShuffleSplit(20, test_size=0.3, random_state=seed)
        result = compare(
            X, y, {"a": OneColumnLine(0), "b": OneColumnLine(1)}, cv=splitter, scoring=squared_error
        )
        ours += not result.tied_with_best
        plain += (
            stats.ttest_rel(*(scores["squared_error"] for scores in result.scores.values())).pvalue < 0.05
        )
    assert ours <= 9
    assert plain >= 20


def test_the_interval_of_a_test_set_is_about_the_binomial_one():
    X, y = datasets.make_classification(2500, 5, flip_y=0.3, random_state=0)
    margins = []
    for seed in range(6):
        result = compare(
            X[:500], y[:500], [GaussianNB()], test=(X[500:], y[500:]), scoring="accuracy", random_state=seed
        )
        accuracy, low = result.to_frame().iloc[0][["accuracy", "accuracy_low"]]
        margins.append(accuracy - low)
    expected = stats.t.ppf(0.975, 19) * np.sqrt(accuracy * (1 - accuracy) / 2000)
    assert np.mean(margins) == pytest.approx(expected, rel=0.15)


def test_the_finding_tells_a_real_lead_from_a_tie_and_from_no_skill():
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 2))
    y = X @ [2, 1] + random.normal(size=300)
    half = make_pipeline(make_column_transformer(("passthrough", [0])), LinearRegression())
    clear = compare(X, y, {"half": half, "whole": LinearRegression()}).finding
    assert clear.startswith("The best model is whole")
    assert "more than noise" in clear
    assert "could be noise" in compare(X, y, {"ridge": Ridge(), "whole": LinearRegression()}).finding
    overfitted = compare(X, random.permutation(y), [DecisionTreeRegressor()])
    assert overfitted.finding.startswith("No model beats doing nothing")
    assert "2 folds are too few" in compare(X[:30], y[:30], [Ridge()], cv=2).finding
    assert "3 folds are too few" in compare(X, y, [Ridge(), LinearRegression()], cv=3).finding
    faint = compare(X[:60], y[:60] + 4 * np.random.default_rng(1).normal(size=60), [Ridge()])
    assert faint.scores["Ridge"]["rmse"].mean() < faint.baseline["rmse"].mean()
    assert faint.finding.startswith("No model beats doing nothing by more than noise")


class Reader:
    """Predicts what one column says."""

    def __init__(self, column):
        self.column = column

    def fit(self, X, y):
        pass

    def predict(self, X):
        return X[:, self.column]


def test_one_more_row_right_in_every_fold_is_not_a_clear_lead():
    y = np.arange(150) % 2
    X = np.column_stack([y, np.where(np.arange(150) % 30 == 0, 1 - y, y)])
    result = compare(X, y, {"right": Reader(0), "nearly": Reader(1)}, cv=model_selection.KFold(5))
    assert result.tied_with_best == ["nearly"]


def test_later_metrics_break_a_tie_in_the_first():
    X, y = datasets.make_blobs(100, centers=[[0, 0], [20, 20]], random_state=0)
    result = compare(X, y, {"timid": LogisticRegression(C=0.001), "sure": LogisticRegression()})
    assert result.finding == "The best model is sure, with accuracy 1.000, but timid does about as well."
