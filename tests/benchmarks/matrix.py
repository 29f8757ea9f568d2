"""Each family's fit and predict, on every workload."""

import functools

from tests.benchmarks.contestants import adaboosts, boosters, fitting, forests, mistakes, predicting
from tests.benchmarks.measuring import Contest
from tests.benchmarks.workloads import FRESH, GENERATED, TABLES, has_real_data, load

QUICK = ["500x28", "5kx28", "100kx28", "adult", "california_housing"]
# On these the peers need minutes for a full model, so all contestants fit a smaller one.
_LARGE = {"100kx28_regression", "500kx28", "50kx5000_sparse", "flights_late", "fremtpl2_freq"}
_LARGE |= {"20kx20_1000_classes", "2kx200k_sparse"}
_SOME = {"5kx28", "100kx28", "adult", "california_housing", "covertype_100k", "house_sales", "magic_gamma"}
_SOME |= {"25kx60", "60kx14_regression"}
_ADABOOST = {"100kx28", "50kx28_5_classes", "adult", "bank_marketing", "covertype_100k", "credit_default"}
_ADABOOST |= {"diabetes_readmission", "electricity", "flights_late", "25kx60"}


_SOME |= set(FRESH)
_ADABOOST |= {"3500x57_mostly_zeros", "stackoverflow", "hpc_data", "nassCDS"}
_ROUNDS = {"fashion_mnist_20k": 10, "5kx2000": 20, "50kx5000_sparse": 20, "2kx200k_sparse": 20}
_ROUNDS |= {"15kx16_26_classes": 20, "20kx20_1000_classes": 1}


def contests(quick):
    for name in [*GENERATED, *FRESH, *(TABLES if has_real_data() else [])]:
        if name in QUICK or not quick:
            for group, target, entries in _for_workload(name):
                yield Contest(
                    group, name, target, functools.partial(lambda make, name: make(load(name)), entries, name)
                )


def _for_workload(name):
    rounds = _ROUNDS.get(name, 100)
    trees = 100 if name in ("500x28", "5kx28", "5kx28_regression", *FRESH) else 10 if name in _LARGE else 30
    yield "boosting fit, by depth", 3, lambda work: fitting(boosters(work, True, rounds))
    yield "boosting fit, by leaves", 3, lambda work: fitting(boosters(work, False, rounds))
    yield "forest fit", 4, lambda work: fitting(forests(work, trees=trees), mistakes, with_size=True)
    if name in _SOME:
        yield "extra-trees fit", 4, lambda work: fitting(forests(work, "ExtraTrees", trees), mistakes)
        yield "bagged-tree fit", 4, lambda work: fitting(forests(work, "Bagging", 10), mistakes)
    if name in _ADABOOST:
        yield "AdaBoost fit", 60, lambda work: fitting(adaboosts(work), mistakes)
    if name in _SOME | {"5kx2000", "flights_late"}:
        yield "boosting predict", 4, lambda work: predicting(boosters(work, True, rounds, sklearn=None))
        yield "forest predict", 4, lambda work: predicting(forests(work, trees=trees))
    if name in ("500x28", "15kx16_26_classes", "adult", *FRESH):
        yield "one row, boosting", 10, lambda work: predicting(boosters(work, True, rounds), one_row=True)
    if name == "500x28":
        yield "one row, forest", 10, lambda work: predicting(forests(work, trees=100), one_row=True)
