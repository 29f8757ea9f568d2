"""Members get their share of BLAS and OpenMP, and those that hold the GIL move to other processes."""

import multiprocessing
import os
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from threadpoolctl import OpenBLASController, threadpool_info, threadpool_limits

import ensemble_kit as ek
from ensemble_kit.jit.forking import can_fork, on_forks

X = np.random.default_rng(0).normal(size=(200, 3))
Y = X[:, 0] + X[:, 1] ** 2
needs_fork = pytest.mark.skipif(not can_fork(), reason="needs fork")


def limits():
    return {
        api: max(i["num_threads"] for i in threadpool_info() if i["user_api"] == api)
        for api in ("blas", "openmp")
    }


class Watcher(Ridge):
    """Notes the limits under which it works."""

    def fit(self, X, y, sample_weight=None):
        self.fitted_under_ = limits()
        return super().fit(X, y, sample_weight)

    def predict(self, X):
        self.predicted_under_ = limits()
        return super().predict(X)


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize(
    ("model", "openmp"),
    [
        (ek.BaggingRegressor(Watcher(), n_estimators=3), 1),
        (ek.VotingRegressor([("a", Watcher()), ("b", Watcher())]), 2),
        (ek.AdaBoostRegressor(Watcher(), n_estimators=2, random_state=0), 4),
    ],
)
def test_members_get_their_share_and_the_callers_limits_come_back(model, openmp, n_jobs):
    with threadpool_limits(4):
        before = limits()
        model.set_params(n_jobs=n_jobs).fit(X, Y).predict(X)
        assert limits() == before
    for member in model.estimators_:
        assert member.fitted_under_ == {"blas": 1, "openmp": openmp}
        assert member.predicted_under_ == {"blas": 1, "openmp": 1}


def test_the_limit_lasts_until_the_last_of_two_overlapping_fits_ends_even_in_an_error():
    both_inside, first_ended = threading.Barrier(2, timeout=30), threading.Event()

    class Waiting(Watcher):
        def fit(self, X, y, sample_weight=None):
            both_inside.wait()
            if self.alpha == 1:
                raise ValueError("The first fit ends here.")
            first_ended.wait(30)
            return super().fit(X, y)

    with threadpool_limits(3, "blas"), ThreadPoolExecutor(2) as pool:
        OpenBLASController.clear_controlling_thread()  # As if the limit were the machine's own.
        before = limits()
        first, second = (
            pool.submit(ek.BaggingRegressor(Waiting(a), n_estimators=1).fit, X, Y) for a in (1, 2)
        )
        assert "ends here" in str(first.exception())
        first_ended.set()
        assert second.result().estimators_[0].fitted_under_["blas"] == 1
        assert limits() == before
        with threadpool_limits(2, "blas"):  # The fits' threads are alive, but have given up control.
            assert limits()["blas"] == 2


class Busy(RegressorMixin, BaseEstimator):
    """Holds the GIL, and notes its process."""

    def __init__(self, fault=None, random_state=None):
        self.fault, self.random_state = fault, random_state

    def fit(self, X, y):
        end = time.thread_time() + 0.015
        while time.thread_time() < end:
            pass
        self.mean_, self.process_ = y.mean() + self.random_state % 7, os.getpid()
        if self.fault == "unpicklable":
            self.lock_ = threading.Lock()
        elif self.fault == "warns":
            warnings.warn(f"from {self.random_state}", UserWarning, stacklevel=1)
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


def bagged(fault=None, n_jobs=2):
    return ek.BaggingRegressor(Busy(fault), n_estimators=24, oob_score=True, random_state=0, n_jobs=n_jobs)


@needs_fork
@pytest.mark.parametrize(("fault", "n_processes"), [(None, 2), ("unpicklable", 1)])
def test_a_learner_that_holds_the_gil_gives_the_same_bits_on_processes_that_end_with_the_fit(
    fault, n_processes
):
    before = set(multiprocessing.active_children()), set(threading.enumerate())
    model, serial = bagged(fault).fit(X, Y), bagged(fault, 1).fit(X, Y)
    assert len({member.process_ for member in model.estimators_}) == n_processes
    assert set(multiprocessing.active_children()) <= before[0] and set(threading.enumerate()) <= before[1]
    assert_array_equal(model.predict(X), serial.predict(X))
    assert_array_equal(model.oob_prediction_, serial.oob_prediction_)


def test_every_members_warning_reaches_the_caller():
    with pytest.warns(UserWarning, match="from") as caught:
        bagged("warns").fit(X, Y)
    assert len({str(one.message) for one in caught}) == 24


@needs_fork
@pytest.mark.parametrize("fault", [lambda: time.sleep(600), lambda: os._exit(1), lambda: 1 / 0])
def test_the_caller_does_the_work_of_a_child_that_hangs_dies_or_fails(fault):
    caller, before = os.getpid(), set(multiprocessing.active_children())

    def work(position):
        time.sleep(0.02)
        return position if os.getpid() == caller else fault()

    assert list(on_forks(work, 10, 1)) == list(range(10))
    assert set(multiprocessing.active_children()) == before


def test_it_works_inside_a_grid_search_on_processes():
    searches = (
        GridSearchCV(bagged(), {"max_samples": [0.5]}, cv=2, n_jobs=n, error_score="raise") for n in (1, 2)
    )
    serial, parallel = (search.fit(X, Y).best_score_ for search in searches)
    assert serial == parallel


@needs_fork
def test_a_script_without_a_main_guard_runs_once(tmp_path):
    (tmp_path / "script.py").write_text(
        "import os, numpy as np, ensemble_kit as ek\n"
        "print('started')\n"
        "class Slow:\n"
        "    def fit(self, X, y): self.total_, self.process_ = sum(i for i in range(400_000)), os.getpid()\n"
        "    def predict(self, X): return np.zeros(len(X))\n"
        "model = ek.BaggingRegressor(Slow(), n_estimators=40, n_jobs=2).fit(np.eye(9), np.arange(9))\n"
        "print(len({member.process_ for member in model.estimators_}))\n"
    )
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py"], capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == ["started", "2"]
