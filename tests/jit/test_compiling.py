"""Kernels check their arguments, survive a damaged cache, and also run on numba's public API alone."""

import os
import shutil
import subprocess
import sys
import textwrap
from collections import namedtuple
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError

from ensemble_kit.jit import cache, plain_numba
from ensemble_kit.jit.compiling import USES_INTERNALS, backend, inner, kernel, repeated
from ensemble_kit.jit.vectors import load, store

Pair = namedtuple("Pair", ["source", "target"])
with_internals = pytest.mark.skipif(not USES_INTERNALS, reason="plain numba has its own cache")


@kernel
def copy_four(pair):
    store(pair.target, 0, load(pair.source, 0, 4))


def test_a_repeated_call_with_other_types_gets_their_code_or_an_error():
    call, source = repeated(copy_four), np.arange(4)
    for dtype in (np.int64, np.int64, np.int8):
        memory = np.zeros(32, dtype)
        call(Pair(source, memory[:4]))
        assert memory.tolist() == [0, 1, 2, 3] + [0] * 28
    memory = np.zeros(8, np.int64)
    for wrong in (Pair(source, memory[::2]), Pair(source, np.frombuffer(bytes(32), np.int64)), source):
        with pytest.raises((TypeError, TypingError)):
            call(wrong)
    assert not memory.any()


@pytest.mark.skipif(not USES_INTERNALS, reason="with plain numba, Python can call any function")
def test_python_cannot_call_an_inner_function():
    double = inner(lambda number: 2 * number)
    assert numba.njit(lambda number: double(number))(4) == 8
    with pytest.raises(TypeError, match="only a kernel can call it"):
        double(4)


def add_one(number):
    return number + 1


def make_unwritable(path):
    path.unlink()
    path.mkdir()  # File modes would not stop root.


FAULTS = {
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-40]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "unwritable": make_unwritable,
}


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_the_cache_of_plain_numba_is_a_miss(suffix, fault, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert plain_numba.compile_kernel(add_one, {})(1) == 2
    (path,) = tmp_path.rglob(f"*.{suffix}")
    FAULTS[fault](path)
    for _ in range(2):
        assert plain_numba.compile_kernel(add_one, {})(2) == 3
    if fault != "unwritable":
        repaired = numba.njit(cache=True)(add_one)
        assert repaired(3) == 4 and repaired.stats.cache_hits


def is_loaded_from_disk():
    compiled = backend.compile_kernel(add_one, {})
    assert compiled(2) == 3
    return bool(compiled.stats.cache_hits)


@with_internals
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_our_cache_is_one_miss(fault, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folders", lambda: [tmp_path / "first", tmp_path / "second"])
    assert [is_loaded_from_disk(), is_loaded_from_disk()] == [False, True]
    FAULTS[fault](*tmp_path.rglob("*.bin"))
    assert [is_loaded_from_disk(), is_loaded_from_disk()] == [False, True]


@with_internals
def test_the_cache_serves_after_a_move_to_a_folder_that_cannot_be_written(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folders", lambda: [tmp_path / "built"])
    assert not is_loaded_from_disk()
    shutil.copytree(tmp_path / "built", tmp_path / "installed", copy_function=shutil.copyfile)
    monkeypatch.setattr(cache, "folders", lambda: [tmp_path / "installed"])
    monkeypatch.setattr(cache, "write", None)
    assert is_loaded_from_disk()


def test_an_unknown_version_of_numba_gives_the_same_model_without_its_internals():
    code = """
        import sys
        import numba
        import numpy as np

        numba.__version__ = sys.argv[1]
        import ensemble_kit as ek

        X = np.random.default_rng(0).normal(size=(3000, 5))
        model = ek.GradientBoostingClassifier(n_estimators=5, n_jobs=2, random_state=0)
        print("ensemble_kit.jit.numba_internals" in sys.modules)
        print(*model.fit(X, X[:, 0] * X[:, 1] > X[:, 2]).decision_function(X[:20]))
    """

    def run(version):
        command = [sys.executable, "-c", textwrap.dedent(code), version]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
        uses_internals, *scores = subprocess.check_output(command, env=environment, text=True).split()
        return uses_internals, np.array(scores, dtype=float)

    (uses_internals, scores), (_, expected) = run("99.0.0"), run(numba.__version__)
    assert uses_internals == "False"
    np.testing.assert_allclose(scores, expected, rtol=1e-9)
