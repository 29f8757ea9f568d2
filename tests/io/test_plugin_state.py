"""`save` writes a plugged-in learner only if it would load with the same state."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import ensemble_kit as ek
from ensemble_kit.io.saving.equality import first_difference

X = np.random.default_rng(3).normal(size=(80, 2))


class Holder:
    def __init__(self, state):
        self.state = state

    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.zeros(len(X))


def test_boolean_class_weights_come_back(tmp_path):
    weights = {False: 9, True: 1}
    model = ek.BaggingClassifier(LogisticRegression(class_weight=weights), n_estimators=2).fit(X, X[:, 0] > 0)
    ek.save(model, tmp_path / "m")
    loaded = ek.load(tmp_path / "m", trusted=[LogisticRegression])
    assert loaded.estimator.class_weight == loaded.estimators_[1].class_weight == weights
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_a_learner_that_keeps_a_random_generator_is_saved(tmp_path):
    model = ek.VotingRegressor([("h", Holder(np.random.RandomState(1)))]).fit(X, X[:, 0])
    ek.save(model, tmp_path / "m")
    loaded = ek.load(tmp_path / "m", trusted=[Holder])
    assert loaded.estimators_[0].state.random() == np.random.RandomState(1).random()


@pytest.mark.parametrize("state", [{False: [1], True: [2]}, {1: "number", "1": "text"}])
def test_state_that_would_change_is_refused_and_the_old_file_stays(tmp_path, state):
    (tmp_path / "m").write_text("old")
    with pytest.raises(ValueError, match=r"Holder\.state\[0\] would load as another value"):
        ek.save(ek.VotingRegressor([("h", Holder([state]))]).fit(X, X[:, 0]), tmp_path / "m")
    assert (tmp_path / "m").read_text() == "old"


@pytest.mark.parametrize(
    "make",
    [
        lambda n: [np.nan, n],
        lambda n: {"a", n},
        lambda n: np.array([np.nan, n]),
        lambda n: np.zeros((n, 2 // n)),
        lambda n: np.array([None, [n]], dtype=object),
        lambda n: np.array([(1, n)], dtype=np.dtype("i1,f8", align=True)),
        lambda n: np.ma.masked_equal([1, 2], n),
        lambda n: sparse.csr_array([[0, n]]),
        lambda n: np.random.default_rng(n),
        lambda n: [1, True][n - 1],
    ],
)
def test_a_difference_is_found_at_any_depth(make):
    assert first_difference(Holder(make(1)), Holder(make(1))) is None
    assert first_difference(Holder(make(1)), Holder(make(2))).startswith(".state")
