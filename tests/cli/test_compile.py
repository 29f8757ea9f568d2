"""After `ensemble-kit compile`, nobody waits for the compiler."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ensemble_kit.jit.compiling import USES_INTERNALS

# A new process, since other tests have used kernels in this one. Code from the disk counts as a use too.
SCRIPT = """
import importlib, pkgutil
import ensemble_kit as ek
from ensemble_kit.cli.compile import GROUPS
from ensemble_kit.jit.numba_internals import _KernelCache
from sklearn import datasets

modules = [m.name for m in pkgutil.walk_packages(ek.__path__, "ensemble_kit.") if "__main__" not in m.name]
found = (value for name in modules for value in vars(importlib.import_module(name)).values())
kernels = {value for value in found if isinstance(getattr(value, "_cache", None), _KernelCache)}
for group in GROUPS:
    group()
before = {kernel: len(kernel.signatures) for kernel in kernels}
print(len(kernels), "unused:", *sorted(kernel.__name__ for kernel in kernels if not before[kernel]))

for load, kind in ((datasets.load_wine, "Classifier"), (datasets.load_diabetes, "Regressor")):
    X, y = load(return_X_y=True, as_frame=True)
    for table in (X, X.to_numpy(), X.assign(town=[f"t{row % 40}" for row in range(len(X))])):
        for family in ("GradientBoosting", "RandomForest", "ExtraTrees", "Bagging", "AdaBoost"):
            model = getattr(ek, family + kind)(random_state=0).fit(table, y)
            model.predict(table), model.predict(table[:1])
print("missed:", *sorted(kernel.__name__ for kernel in kernels if len(kernel.signatures) > before[kernel]))
"""


@pytest.mark.skipif(not USES_INTERNALS, reason="plain numba does not list what it has loaded")
def test_it_uses_every_kernel_and_all_that_ordinary_tables_need():
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    n_kernels, *lists = subprocess.check_output(
        [sys.executable, "-c", SCRIPT], env=environment, text=True
    ).split()
    assert int(n_kernels) > 30
    assert lists == ["unused:", "missed:"]
