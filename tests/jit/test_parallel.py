"""With `n_jobs=None`, the usual ways to limit threads are kept."""

import joblib
import pytest
from threadpoolctl import threadpool_limits

from ensemble_kit.jit.parallel import n_threads, threads


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    monkeypatch.setattr("ensemble_kit.jit.parallel._cpu_count", lambda *_: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with threadpool_limits(8, "openmp"):
        yield


def allowed(n_jobs=None):
    with threads(n_jobs):
        return n_threads()


@pytest.mark.parametrize(("n_jobs", "expected"), [(None, 8), (1, 1), (3, 3), (-2, 7), (50, 8)])
def test_joblibs_configuration_is_the_default(n_jobs, expected):
    with joblib.parallel_config(n_jobs=n_jobs):
        assert (allowed(), allowed(5), allowed(-1)) == (expected, 5, 8)


def test_a_threadpoolctl_limit_holds_while_it_lasts():
    with threadpool_limits(2):
        assert (allowed(), allowed(5)) == (2, 5)
    with threadpool_limits(1, "blas"):
        assert allowed() == 8


@pytest.mark.parametrize(("value", "expected"), [("1", 1), (" 3", 3), ("4,2", 4), ("", 8), ("0", 8)])
def test_omp_num_threads_is_a_limit(monkeypatch, value, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert (allowed(), allowed(5)) == (expected, 5)
