"""`check_learner` passes sound learners, and names each fault and no other."""

import attrs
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
from tests.promises.problems import every_supervised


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


@every_supervised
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


class FastLine:
    """A sound fast learner, unless it is told to forget one part of its task."""

    def __init__(self, forgets=None):
        self.forgets = forgets

    def prepare(self, data):
        self.data, self.trainer = data, ek.LinearRegressor().prepare(data)
        return self

    def fit_member(self, task, out=None):
        if self.forgets in ("counts", "features"):
            task = attrs.evolve(task, **{self.forgets: None})
        elif self.forgets == "targets":
            task = attrs.evolve(task, weighted_targets=self.data.targets * task.weights[:, None])
        return self.trainer.fit_member(task, None if self.forgets == "out" else out)


@pytest.mark.parametrize(
    ("forgets", "words"),
    [
        ("counts", "not drawn"),
        ("features", "not allow"),
        ("targets", "task's targets"),
        ("out", "fill `out`"),
    ],
)
def test_a_fast_learner_that_forgets_part_of_its_task_is_told_which(forgets, words):
    with pytest.raises(AssertionError, match=words) as caught:
        check_learner(FastLine(forgets))
    assert str(caught.value).count("\n- ") == 1


@pytest.mark.parametrize("n_classes", [0, 2])
def test_compare_takes_a_learner_that_has_only_prepare(n_classes):
    X = np.random.default_rng(0).normal(size=(150, 3))
    y = np.where(X[:, 0] > 0, "high", "low") if n_classes else 3 * X[:, 0]
    result = ek.compare(
        X, y, estimator=OnlyFast(), n_estimators=30, cv=3, scoring="accuracy" if n_classes else "r2"
    )
    assert not result.failures
    assert result.scores.keys() == {"alone", "bagging", "adaboost", "gradient_boosting"}
    assert all(next(iter(scores.values())).mean() > 0.85 for scores in result.scores.values())
