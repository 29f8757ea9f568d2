"""The clock is simulated, so nothing here depends on the machine."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ensemble_kit as ek
from ensemble_kit.jit import trials


def choices(monkeypatch, seconds, n_rounds):
    """`seconds(round, uses_threads)` is how long a round takes."""
    now, found, chooser = 0.0, [], trials.ThreadTrials()
    monkeypatch.setattr(trials, "time", SimpleNamespace(perf_counter=lambda: now))
    for index in range(n_rounds):
        found.append(chooser.next_round())
        now += seconds(index, found[-1])
    return np.array(found)


@pytest.mark.parametrize("alone", [0.3, 0.9, 1.1, 3])
def test_nine_rounds_in_ten_go_the_quicker_way(monkeypatch, alone):
    found = choices(monkeypatch, lambda _, shared: 2e-4 * (1 if shared else alone), 100)
    assert np.mean(found == (alone > 1)) >= 0.9


def test_it_goes_back_to_threads_once_they_gain_again(monkeypatch):
    found = choices(
        monkeypatch, lambda index, shared: 2e-4 * ((2 if index < 30 else 0.5) if shared else 1), 1000
    )
    assert not found[10:30].any() and found[600:].mean() > 0.95


def test_long_rounds_are_never_tried_on_one_thread(monkeypatch):
    assert choices(monkeypatch, lambda *_: 0.01, 500).all()


@pytest.mark.parametrize("learner", [None, ek.ObliviousTreeRegressor(), ek.LinearTreeRegressor()])
@pytest.mark.parametrize("n_classes", [2, 5])
def test_changing_between_threads_and_none_changes_no_bit(monkeypatch, learner, n_classes):
    def flip(self):
        self.uses_threads = not self.uses_threads
        return self.uses_threads

    monkeypatch.setattr(trials.ThreadTrials, "next_round", flip)
    X = np.random.default_rng(0).normal(size=(6000, 12))
    y, model = (
        X[:, :n_classes].argmax(axis=1),
        ek.GradientBoostingClassifier(learner, n_estimators=6, random_state=0),
    )
    assert_array_equal(*(model.set_params(n_jobs=n_jobs).fit(X, y).predict_proba(X) for n_jobs in (1, 2)))
