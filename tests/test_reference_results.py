"""Three worked problems of discrete AdaBoost, figure by figure."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

from ensemble_kit import AdaBoostClassifier, DecisionStump
from tests.real_data import data_path

FIVE_X, FIVE_Y = [[1, 2.1], [2, 1.1], [1.3, 1], [1, 1], [2, 1]], [1, 1, -1, -1, 1]
ELEVEN_X = np.array([[1, 1, 1, 1, 1, 2, 2, 2, 2, 2, 3], [1, 2, 2, 1, 1, 1, 2, 2, 3, 3, 3]]).T
ELEVEN_Y = [-1, -1, 1, 1, -1, -1, -1, 1, 1, 1, 1]


@pytest.fixture(scope="module")
def five_points():
    rounds = []
    model = AdaBoostClassifier(
        DecisionStump(n_steps=10), n_estimators=9, target_error=0, callback=rounds.append
    )
    return model.fit(FIVE_X, FIVE_Y), rounds


def test_five_points_take_the_three_stumps_of_the_book(five_points):
    model, _ = five_points
    assert [stump.feature_ for stump in model.estimators_] == [0, 1, 0]
    assert_allclose([stump.threshold_ for stump in model.estimators_], [1.3, 1.0, 0.9], rtol=1e-12)
    assert_allclose(model.estimator_errors_, [0.2, 0.125, 1 / 7], rtol=1e-12)
    votes = [0.6931471805599453, 0.9729550745276565, 0.8958797346140273]
    assert_allclose(model.estimator_weights_, votes, rtol=1e-12)
    assert_allclose(model.history_["train_error"], [0.2, 0.2, 0], atol=1e-12)


def test_five_points_are_reweighted_as_in_the_book(five_points):
    _, rounds = five_points
    expected = [[0.2] * 5, [0.5] + [0.125] * 4, [2 / 7, 1 / 14, 1 / 14, 1 / 14, 1 / 2]]
    assert_allclose([one.sample_weight for one in rounds], expected, rtol=1e-12)
    assert_array_equal([one.predictions for one in rounds], [[-1, 1, -1, -1, 1], [1, 1, -1, -1, -1], [1] * 5])


def test_five_points_get_the_scores_of_the_book(five_points):
    model, rounds = five_points
    scores = [1.17568763, 2.56198199, -0.77022252, -0.77022252, 0.61607184]
    assert_allclose(model.decision_function(FIVE_X), scores, atol=1e-8)
    assert_allclose([one.scores for one in rounds], list(model.staged_decision_function(FIVE_X)), atol=1e-12)
    assert_allclose(model.decision_function([[5, 5], [0, 0]]), [2.56198199, -2.56198199], atol=1e-8)
    assert_array_equal(model.predict([[5, 5], [0, 0]]), [1, -1])


class FourThresholdStump:
    def fit(self, X, y, sample_weight):
        least = np.inf
        for feature in range(X.shape[1]):
            for threshold in (1, 1.5, 2, 2.5):
                for left in (-1, 1):
                    wrong = np.where(X[:, feature] <= threshold, left, -left) != y
                    if (error := np.average(wrong, weights=sample_weight)) < least - 1e-12:
                        least, self.rule = error, (feature, threshold, left)

    def predict(self, X):
        feature, threshold, left = self.rule
        return np.where(X[:, feature] <= threshold, left, -left)


@pytest.mark.parametrize(
    ("stump", "last_votes", "score"),
    [
        (DecisionStump(), [0.2711621, 0.2124416], 0.10548357743545969),
        (DecisionStump(n_steps=4), [0.2711621, 0.2124416], 0.10548357743545969),
        (FourThresholdStump(), [0.1783375, 0.1511404], 0.07396006503831123),
    ],
)
def test_eleven_points_put_the_question_in_the_positive_class(stump, last_votes, score):
    one = AdaBoostClassifier(stump, n_estimators=1).fit(ELEVEN_X, ELEVEN_Y)
    assert_allclose(one.estimator_weights_, [0.49041462650586315], rtol=1e-12)
    assert_allclose(one.decision_function([[1, 2]]), [0.49041462650586315], rtol=1e-12)

    four = AdaBoostClassifier(stump, n_estimators=4, target_error=0.2).fit(ELEVEN_X, ELEVEN_Y)
    assert_allclose(four.estimator_weights_, [0.4904146, 0.4436516, *last_votes], atol=1e-7)
    assert_allclose(four.decision_function([[1, 2]]), [score], rtol=1e-12)
    assert_allclose(four.history_["train_error"], [3 / 11] * 4)
    assert one.predict([[1, 2]]) == four.predict([[1, 2]]) == [1]


def horse_colic(name):
    table = np.loadtxt(data_path(f"files/horseColic{name}2.txt"))
    return table[:, :-1], table[:, -1]


@pytest.mark.parametrize(
    ("n_stumps", "training_errors", "test_errors"),
    [(1, 85, 18), (10, 69, 16), (50, 56, 14), (100, 57, 15), (500, 47, 17), (1000, 42, 21), (10_000, 33, 22)],
)
def test_horse_colic_has_the_error_counts_of_the_book(n_stumps, training_errors, test_errors):
    training, test = horse_colic("Training"), horse_colic("Test")
    model = AdaBoostClassifier(DecisionStump(n_steps=10), n_estimators=n_stumps).fit(*training)
    assert [(model.predict(X) != y).sum() for X, y in (training, test)] == [training_errors, test_errors]


def test_horse_colic_has_the_area_under_the_curve_of_the_book():
    X, y = horse_colic("Training")
    model = AdaBoostClassifier(DecisionStump(n_steps=10), n_estimators=10).fit(X, y)
    assert roc_auc_score(y, model.decision_function(X)) == pytest.approx(0.8586916148, abs=1e-10)
