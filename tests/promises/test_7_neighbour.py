"""Promise 7: a good neighbour."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import ensemble_kit as ek
from tests.estimators import ENSEMBLES, ESTIMATORS, SUPERVISED, answers, make
from tests.promises.problems import (
    assert_same,
    every_ensemble,
    every_estimator,
    every_host,
    fit_and_answer,
    hosting,
    numbers,
    table,
    wants_classifier,
)

ROOT = Path(__file__).parents[2]
on_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals and file modes")


def run_python(code, folder=ROOT, **environment):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@on_posix
def test_every_estimator_fits_and_predicts_after_fork():
    printed = run_python("""
        import os, signal
        from tests.estimators import ESTIMATORS, answers, make
        from tests.promises.problems import numbers

        for cls in ESTIMATORS:
            X, y = numbers(cls, 2500)
            model = make(cls, n_jobs=2, n_estimators=3).fit(X, y)
            expected = answers(model, X)
            if not os.fork():
                signal.alarm(120)
                found = [answers(model, X), answers(model.fit(X, y), X)]
                os._exit(int((found != expected[None]).any()))
            print(os.wait()[1], flush=True)
    """)
    assert printed.split() == ["0"] * len(ESTIMATORS)


@every_estimator
def test_many_threads_may_fit_and_predict_at_once(cls):
    X, y = table(cls)
    expected, shared = fit_and_answer(cls, X, y), make(cls, n_jobs=2).fit(X, y)
    together = threading.Barrier(4)

    def work(_):
        together.wait()
        return [answers(shared, X), fit_and_answer(cls, X, y, n_jobs=2), answers(shared, X)]

    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(work, range(4)):
            assert_same(found, [expected] * 3)


@every_ensemble
def test_a_limit_of_one_cpu_means_one_thread(cls, monkeypatch):
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: started.append(thread) or start(thread))
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # joblib takes the least of this and the container's quota.
    X, y = numbers(cls, 2500)
    fit_and_answer(cls, X, y, n_estimators=2)
    assert not started
    fit_and_answer(cls, X, y, n_estimators=2, n_jobs=2)
    assert started and not any(thread.is_alive() for thread in started)


def test_a_grid_search_on_processes_gives_the_scores_of_a_serial_one():
    for cls in ENSEMBLES:
        X, y = numbers(cls, 90)
        serial, parallel = (
            GridSearchCV(
                make(cls, n_estimators=3),
                {"random_state": [0]},
                cv=2,
                n_jobs=n,
                error_score="raise",
                scoring=None if cls in SUPERVISED else lambda model, X, y: model.score_samples(X).mean(),
            )
            .fit(X, y)
            .best_score_
            for n in (1, 2)
        )
        assert serial == parallel


@on_posix
def test_it_works_where_no_folder_can_hold_compiled_code(tmp_path):
    package = tmp_path / "ensemble_kit"
    shutil.copytree(Path(ek.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file in the place of each cache folder stops even root, whom file modes do not.
    for module in package.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    (tmp_path / "home").touch()
    before, nowhere = set(tmp_path.rglob("*")), str(tmp_path / "home" / "cache")
    code = """
        import ensemble_kit as ek
        print(ek.__file__, ek.LinearRegressor().fit([[0], [1]], [0, 2]).predict([[2]]).round())
    """
    printed = run_python(code, tmp_path, HOME=nowhere, XDG_CACHE_HOME=nowhere, NUMBA_CACHE_DIR=nowhere)
    assert printed.split() == [str(package / "__init__.py"), "[4.]"]
    assert set(tmp_path.rglob("*")) == before


def unsorted_with_repeats(X):
    matrix = sparse.csr_matrix(np.hstack([X, X])[:, ::-1] / 2)
    indices = X.shape[1] - 1 - matrix.indices % X.shape[1]
    return sparse.csr_matrix((matrix.data, indices, matrix.indptr), shape=X.shape)


@every_estimator
@pytest.mark.parametrize("kind", ["array", "frame", "sparse"])
def test_the_callers_data_is_neither_changed_nor_kept(cls, kind):
    X, y = table(cls) if kind == "frame" else numbers(cls)
    X = unsorted_with_repeats(X) if kind == "sparse" else X
    weights = np.linspace(0.5, 2, len(y))

    def contents():
        return pickle.dumps([(X.data, X.indices) if kind == "sparse" else np.asarray(X).tolist(), y, weights])

    before, new = contents(), X.copy()
    model = make(cls, class_weight="balanced").fit(X, y, sample_weight=weights)
    expected = answers(model, X)
    assert contents() == before
    y[:], weights[:] = 0, 0
    if kind != "frame":
        X *= 0
    assert_same(answers(model, new), expected)


@every_estimator
def test_read_only_arrays_are_accepted(cls):
    X, y = numbers(cls)
    weights = np.linspace(0.5, 2, len(y))
    expected = fit_and_answer(cls, X, y, X, weights)
    for array in (X, y, weights):
        array.flags.writeable = False
    assert_same(fit_and_answer(cls, X, y, X, weights), expected)


@every_host
def test_the_callers_learner_and_global_seed_are_left_alone(cls):
    ours = ek.DecisionTreeClassifier if wants_classifier(cls) else ek.DecisionTreeRegressor
    theirs = DecisionTreeClassifier if wants_classifier(cls) else DecisionTreeRegressor
    X, y = numbers(cls)
    for learner in (ours(max_depth=2), theirs(max_depth=2)):
        before = joblib.hash([learner, np.random.get_state()])
        hosting(cls, learner, categorical_features=[3]).fit(X.round(), y)
        assert joblib.hash([learner, np.random.get_state()]) == before


@on_posix
@every_ensemble
def test_ctrl_c_ends_a_fit_and_leaves_the_model_and_no_thread(cls):
    X, y = numbers(cls, 2500)
    model = make(cls, n_jobs=2, n_estimators=2).fit(X, y)
    expected, threads, rounds = answers(model, X), set(threading.enumerate()), []

    def interrupt(round):
        rounds.append(round.index)
        signal.raise_signal(signal.SIGINT)

    vars(model).update(callback=interrupt, n_estimators=5000)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y[::-1])
    assert rounds == [0] and set(threading.enumerate()) <= threads
    assert_same(answers(model, X), expected)


_LONG_FIT = """
import numpy as np, ensemble_kit as ek
X, y = np.random.default_rng(0).normal(size=(200_000, 20)), np.arange(200_000) % 200
model = ek.RandomForestClassifier(n_estimators=1, max_features=None).fit(X[:999], y[:999])
try:
    print("fitting", flush=True)
    model.set_params(n_estimators=10_000).fit(X, y)
except KeyboardInterrupt:
    print("interrupted with", len(model), "tree")
"""


@on_posix
def test_a_signal_from_outside_ends_a_fit_that_is_inside_long_kernels():
    """`python -m tests.benchmarks --only Ctrl-C` times it."""
    with subprocess.Popen([sys.executable, "-c", _LONG_FIT], stdout=subprocess.PIPE, text=True) as fit:
        try:
            assert fit.stdout.readline() == "fitting\n"
            time.sleep(1)
            fit.send_signal(signal.SIGINT)
            assert fit.communicate(timeout=120)[0] == "interrupted with 1 tree\n"
        finally:
            fit.kill()


@every_estimator
def test_a_fit_that_fails_leaves_the_model_as_it_was(cls):
    X, y = numbers(cls)
    unreadable = X[:, :2].astype(object)
    unreadable[5, 1] = {}
    model = make(cls, warm_start=True)
    with pytest.raises(TypeError, match="dict"):
        model.fit(unreadable, y)
    with pytest.raises(NotFittedError):
        model.predict(X)
    expected = answers(model.fit(X, y), X)
    with pytest.raises((TypeError, ValueError)):
        model.fit(unreadable, y + 1)
    assert_same(answers(model, X), expected)


@every_ensemble
def test_a_warm_start_that_fails_half_way_can_be_taken_up_again(cls):
    X, y = numbers(cls)
    model = make(cls, n_estimators=3, warm_start=True).fit(X, y)
    vars(model).update(n_estimators=8, callback=lambda round: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.fit(X, y)
    assert_same(answers(model.set_params(callback=None).fit(X, y), X), fit_and_answer(cls, X, y))
