"""Runs scikit-learn's own ensemble tests, from its installed package, with our classes put in for its own.

    python -m tests.benchmarks.scikit_learn_suite [FILE ...] [pytest's options]

FILE is a name such as `test_voting.py`; the default is all. `--lf` reruns the last failures. Every class of
`sklearn.ensemble` and `sklearn.tree` whose name we export is replaced. A test that passes without using one
of ours is counted apart. A failure always counts against us, whatever its cause.
"""

import collections
import sys
import tempfile
from pathlib import Path

import pytest
import sklearn.ensemble
import sklearn.tree

from ensemble_kit import ensembles, learners
from ensemble_kit.core.estimator import Estimator

SUITE = Path(sklearn.ensemble.__file__).parent / "tests"
OUTCOMES = ("passed", "failed", "not ours", "skipped")


class Tally:
    """A pytest plugin that counts the outcomes of each file."""

    def __init__(self):
        self.counts = collections.defaultdict(collections.Counter)
        self.uncollected = []
        self.used_ours = False

    def pytest_runtest_logstart(self):
        def notice(estimator, name):
            self.used_ours = True
            Estimator.__getattribute__ = object.__getattribute__
            return object.__getattribute__(estimator, name)

        self.used_ours, Estimator.__getattribute__ = False, notice

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or (report.when == "setup" and not report.passed):
            outcome = "not ours" if report.passed and not self.used_ours else report.outcome
            self.counts[Path(report.fspath).name][outcome] += 1

    def pytest_collectreport(self, report):
        if report.failed:
            self.uncollected.append(report.nodeid)

    def show(self):
        total = sum(self.counts.values(), collections.Counter())
        print(f"\n{'':28}" + "".join(f"{outcome:>10}" for outcome in OUTCOMES))
        for name, counts in [*sorted(self.counts.items()), ("all", total)]:
            print(f"{name:28}" + "".join(f"{counts[outcome]:10}" for outcome in OUTCOMES))
        print(
            f"\n{total['passed']} of the {total['passed'] + total['failed']} tests that use our classes pass."
        )
        for name in self.uncollected:
            print(f"{name} could not be imported, so its tests all fail and are missing from these counts.")


def main(arguments):
    for theirs, ours in ((sklearn.ensemble, ensembles), (sklearn.tree, learners)):
        for name in set(theirs.__all__) & set(ours.__all__):
            setattr(theirs, name, getattr(ours, name))
    files = [argument for argument in arguments if argument.startswith("test_") and ".py" in argument]
    options = [argument for argument in arguments if argument not in files]
    cache, tally = Path(tempfile.gettempdir()) / "ensemble_kit_scikit_learn_suite", Tally()
    paths = [str(SUITE / name) for name in files or [""]]
    fixed = ["-q", "--tb=no", "--disable-warnings", "--continue-on-collection-errors"]
    fixed += [f"--rootdir={SUITE}", f"--confcutdir={SUITE.parents[1]}"]  # Its fixtures are two folders up.
    pytest.main([*paths, "-o", f"cache_dir={cache}", *fixed, *options], plugins=[tally])
    tally.show()


if __name__ == "__main__":
    main(sys.argv[1:])
