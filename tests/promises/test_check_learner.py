"""`check_learner` passes sound learners, and names each fault and no other."""

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import ExtraTreeClassifier

import ensemble_kit as ek
from ensemble_kit.testing import check_learner
from tests.estimators import make
from tests.promises.problems import every_estimator


class Line:
    def fit(self, X, y, sample_weight=None):
        self.line_ = np.polyfit(X[:, 0], y, 1, w=None if sample_weight is None else sample_weight**0.5)

    def predict(self, X):
        return np.polyval(self.line_, X[:, 0])


class SignStump:
    """As in the textbook: labels are -1 and 1, and weights are required."""

    def fit(self, X, y, sample_weight):
        self.sign_ = 1 if sample_weight @ (y * np.where(X[:, 0] > 2.5, 1, -1)) > 0 else -1

    def predict(self, X):
        return self.sign_ * np.where(X[:, 0] > 2.5, 1, -1)


class Seeded(Line):
    random_state = None

    def predict(self, X):
        return super().predict(X) + np.random.default_rng(self.random_state).random()


class OnlyFast:
    def prepare(self, data):
        return ek.LinearRegressor().prepare(data)


SOUND = [
    Line(),
    SignStump(),
    Seeded(),
    OnlyFast(),
    Ridge(),
    DummyClassifier(),
    ExtraTreeClassifier(),
    KNeighborsClassifier(),
    KNeighborsRegressor(),
    make_pipeline(StandardScaler(), LogisticRegression()),
]


@pytest.mark.parametrize("learner", SOUND, ids=lambda learner: type(learner).__name__)
def test_a_sound_learner_passes(learner):
    assert check_learner(learner) is None


@every_estimator
def test_our_own_estimators_pass(cls):
    assert check_learner(make(cls, n_estimators=3)) is None


class IgnoresWeights(Line):
    def fit(self, X, y, sample_weight=None):
        super().fit(X, y)


class ChangesX(Line):
    def fit(self, X, y):
        X -= X.mean()
        super().fit(X, y)


class ChangesWeights(Line):
    def fit(self, X, y, sample_weight):
        sample_weight /= sample_weight.sum()
        super().fit(X, y, sample_weight)


class ChangesXInPredict(Line):
    def predict(self, X):
        X *= 2
        return super().predict(X)


class Remembers(Line):
    line_ = 0

    def fit(self, X, y):
        self.line_ = self.line_ + np.polyfit(X[:, 0], y, 1)


class SharesState(Line):
    def fit(self, X, y):
        SharesState.line_ = np.polyfit(X[:, 0], y, 1)


class Unseeded(Line):
    def fit(self, X, y):
        super().fit(X, y + np.random.default_rng().random())


class IgnoresItsSeed(Unseeded):
    random_state = None


class OwnSeed(Line):
    def __init__(self, seed=0):
        self.seed = seed


class TwoColumns(Line):
    def predict(self, X):
        return X[:, :2]


class Squeezes(Line):
    def predict(self, X):
        return super().predict(X).squeeze()


class ReturnsNaN(Line):
    def predict(self, X):
        return X[:, 0] * np.nan


class Raises(Line):
    def fit(self, X, y):
        raise KeyError("oops")


class CentresEachBatch(Line):
    def predict(self, X):
        return super().predict(X - X.mean())


class ScoresAsProbabilities(SignStump):
    def predict_proba(self, X):
        return X[:, :2].copy()


class InventsLabels(ScoresAsProbabilities):
    def predict(self, X):
        return np.full(len(X), 7)


FAULTS = [
    (IgnoresWeights(), "ignores weights"),
    (ChangesX(), "fit changes its input X"),
    (ChangesWeights(), "fit changes its input sample_weight"),
    (ChangesXInPredict(), "predict changes its input X"),
    (Remembers(), "keeps state between fits"),
    (SharesState(), "state that its copies share"),
    (Unseeded(), "cannot seed"),
    (IgnoresItsSeed(), "cannot seed"),
    (OwnSeed(), "cannot seed: every member gets the same `seed`"),
    (TwoColumns(), r"wrong shape: \(120, 2\)"),
    (Squeezes(), r"wrong shape: \(\) for 1 row"),
    (ReturnsNaN(), "NaN"),
    (Raises(), "fit raises KeyError"),
    (CentresEachBatch(), "other rows in its batch"),
    (ScoresAsProbabilities(), "add up to 1"),
    (InventsLabels(), "7, which is not one of the labels"),
    (Line, "It is a class"),
    (StandardScaler(), "no predict method"),
]


@pytest.mark.parametrize(("learner", "words"), FAULTS, ids=[type(fault[0]).__name__ for fault in FAULTS])
def test_a_fault_is_named_and_no_other(learner, words):
    with pytest.raises(AssertionError, match=words) as caught:
        check_learner(learner)
    assert str(caught.value).count("\n- ") == 1


def test_all_faults_are_listed_at_once():
    class Careless(Remembers):
        def fit(self, X, y, sample_weight=None):
            y += 1
            super().fit(X, y)

    with pytest.raises(
        AssertionError, match=r"(?s)Careless.*changes its input y.*keeps state.*ignores weights"
    ):
        check_learner(Careless())
