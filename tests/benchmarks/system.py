"""Checks of how we use the machine. Each returns a line of text."""

import compileall
import contextlib
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import timeit

import numpy as np

import ensemble_kit as ek
from ensemble_kit.data.validation import InputValidator
from ensemble_kit.jit import parallel
from ensemble_kit.jit.compiling import kernel
from ensemble_kit.jit.vectors import add_to, repeat
from ensemble_kit.trees.histogram.building import BLOCK_CODES, BLOCK_ROWS, build_dense
from ensemble_kit.trees.histogram.layout import BLOCK_STRIPS
from tests.benchmarks.measuring import peak_memory
from tests.benchmarks.workloads import generate

_SMALL_FIT = """
import numpy as np
from {module} import {name}
X = np.random.default_rng(0).normal(size=(500, 10))
{name}({settings}).fit(X, (X[:, 0] > X[:, 1]) * 1).predict(X)
"""


def _models():
    return {
        "boosting": ek.GradientBoostingClassifier(n_estimators=50),
        "forest": ek.RandomForestClassifier(n_estimators=4),
        "AdaBoost": ek.AdaBoostClassifier(n_estimators=20),
    }


def _seconds(run, repeats=3):
    return statistics.median(timeit.repeat(run, number=1, repeat=repeats))


def _script_seconds(module, name, settings="", **environment):
    script = _SMALL_FIT.format(module=module, name=name, settings=settings)
    run = {"env": os.environ | environment, "check": True, "capture_output": True}
    return _seconds(lambda: subprocess.run([sys.executable, "-c", script], **run), repeats=1)


def ten_times_the_rows():
    found = {name: [] for name in _models()}
    for n_rows in (500_000, 5_000_000):
        work = generate(n_rows, 28, 2, "c32")
        for name, model in _models().items():
            model.fit(work.X[:5000], work.y[:5000])
            with peak_memory(memory := {}):
                seconds = _seconds(lambda: model.fit(work.X, work.y), repeats=1)  # noqa: B023
            found[name].append((seconds, memory["megabytes"]))
    return "; ".join(
        f"{n} {b[0] / a[0]:.1f}x the time, {b[1] / a[1]:.1f}x the memory" for n, (a, b) in found.items()
    )


def one_core_busy():
    lines = []
    for n_rows in (5_000, 100_000):
        work = generate(n_rows, 28, 2, "c32")

        def times(work=work):
            return {
                name: _seconds(lambda m=model: m.fit(work.X, work.y), 5) for name, model in _models().items()
            }

        quiet = times()
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as hog:
            try:
                busy = times()
            finally:
                hog.kill()
        lines += [f"{name} on {n_rows:,} rows {busy[name] / quiet[name]:.1f}x" for name in quiet]
    return "; ".join(lines)


def new_process():
    pairs = {
        "RandomForestClassifier": ("RandomForestClassifier", ""),
        "GradientBoostingClassifier": ("HistGradientBoostingClassifier", "n_estimators=100"),
        "AdaBoostClassifier": ("AdaBoostClassifier", ""),
    }
    lines = []
    compileall.compile_dir(ek.__path__[0], quiet=1)  # As installing does.
    for name, (peer, settings) in pairs.items():
        _script_seconds("ensemble_kit", name, settings)
        runs = [
            (_script_seconds("ensemble_kit", name, settings), _script_seconds("sklearn.ensemble", peer))
            for _ in range(3)
        ]
        ours, theirs = np.median(runs, axis=0)
        lines.append(f"{name} {ours:.2f} s, {ours / theirs:.2f}x scikit-learn's")
    return "; ".join(lines)


def first_run():
    lines = []
    for name in ("RandomForestClassifier", "GradientBoostingClassifier", "AdaBoostClassifier"):
        with tempfile.TemporaryDirectory() as empty:
            lines.append(f"{name} {_script_seconds('ensemble_kit', name, NUMBA_CACHE_DIR=empty):.1f} s")
    return "; ".join(lines)


_INTERRUPTED = """
import numpy as np, ensemble_kit as ek
X = np.random.default_rng(0).normal(size=({rows}, 20))
y, model = np.arange(len(X)) % {classes}, ek.{model}
model.fit(X[:3000], y[:3000])
try:
    print(flush=True)
    while True:
        model.fit(X, y)
except KeyboardInterrupt:
    print(flush=True)
"""


def ctrl_c():
    """The longest wait after a signal from outside, at three moments of a long fit."""
    lines = []
    for model, rows, classes in [
        ("DecisionTreeClassifier()", 20_000, 1000),
        ("RandomForestClassifier(n_estimators=4)", 1_000_000, 2),
        ("GradientBoostingClassifier(n_estimators=100)", 1_000_000, 2),
    ]:
        waits, code = [], _INTERRUPTED.format(model=model, rows=rows, classes=classes)
        for delay in (0.3, 1, 2):
            with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as fit:
                fit.stdout.readline()
                time.sleep(delay)
                fit.send_signal(signal.SIGINT)
                waits.append(_seconds(fit.stdout.readline, repeats=1))
        lines.append(f"{model} {max(waits):.2f} s")
    return "; ".join(lines)


@contextlib.contextmanager
def _timing(owner, name, spans):
    original = getattr(owner, name)

    def timed(*arguments, **keywords):
        start = time.perf_counter()
        try:
            return original(*arguments, **keywords)
        finally:
            spans.append((start, time.perf_counter()))

    setattr(owner, name, timed)
    try:
        yield
    finally:
        setattr(owner, name, original)


def serial_share():
    """On one thread: the share of a large fit that is outside all work that more threads would share.

    The tree kernel counts as shared; its leader's own steps are microseconds for each split.
    """
    from ensemble_kit.core import loops
    from ensemble_kit.data import binning
    from ensemble_kit.losses import NewtonState
    from ensemble_kit.trees.histogram import grower, layout
    from ensemble_kit.trees.node import packing

    shared = [
        (binning, "each"),
        (layout, "each"),
        (packing, "each"),
        (NewtonState, "step"),
        (grower.HistogramGrower, "_grow"),
        (loops, "_fit_independently"),
    ]
    work, lines = generate(1_000_000, 28, 2, "c32"), []
    for model in (
        ek.GradientBoostingClassifier(n_estimators=100, n_jobs=1),
        ek.RandomForestClassifier(n_estimators=8, n_jobs=1),
    ):
        model.fit(work.X[:5000], work.y[:5000])
        with contextlib.ExitStack() as stack:
            spans = []
            for owner, name in shared:
                stack.enter_context(_timing(owner, name, spans))
            seconds = _seconds(lambda: model.fit(work.X, work.y), repeats=1)  # noqa: B023
        lines.append(f"{type(model).__name__} {1 - sum(stop - start for start, stop in spans) / seconds:.1%}")
    return "; ".join(lines)


@kernel
def _only_add(histogram, n_additions):
    for i in range(n_additions):
        add_to(histogram, 0, 2 * (i * 37 & 1023), repeat(n_additions, 2))


@kernel
def _count(layout, indices, quantized, block_quantized, block_codes, histogram):
    build_dense(
        layout,
        0,
        layout.row_bytes.shape[1],
        indices,
        quantized,
        block_quantized,
        block_codes,
        histogram,
        (0, 1),
    )


def histogram_floor():
    """The root's histogram pass, beside as many additions in the first cache, and beside its reads."""
    work = generate(1_000_000, 28, 2, "c32")
    data, _ = InputValidator(owner="", is_classifier=False).read(work.X, work.y)
    with parallel.threads(1):
        layout = ek.DecisionTreeRegressor(max_bins=255).prepare(data)._layout
    indices, quantized = np.arange(len(data), dtype=np.uint32), np.ones((len(data), 2), dtype=np.int64)
    histogram = np.zeros((layout.column_slices["start"][-1], 2), dtype=np.int64)

    block = np.empty((BLOCK_ROWS, 2), dtype=np.int64), np.empty((BLOCK_STRIPS, BLOCK_CODES), dtype=np.uint8)
    n_codes = layout.row_bytes.size
    runs = {
        "our pass": lambda: _count(layout, indices, quantized, *block, histogram),
        "additions alone": lambda: _only_add(histogram, n_codes),
        "reading its input alone": lambda: (
            layout.row_bytes.view(np.uint32).max(),
            quantized.max(),
            indices.max(),
        ),
    }
    return "; ".join(f"{name} {_seconds(run, 5) / n_codes * 1e9:.2f} ns a code" for name, run in runs.items())


CHECKS = {
    "ten times the rows": ten_times_the_rows,
    "slow-down with one core busy": one_core_busy,
    "new process": new_process,
    "first run, compiling": first_run,
    "Ctrl-C": ctrl_c,
    "share on one thread": serial_share,
    "histogram floor": histogram_floor,
}
