"""Each family's fit and predict, on every workload."""

import functools

from tests.benchmarks.contestants import adaboosts, boosters, fitting, forests, mistakes, predicting
from tests.benchmarks.measuring import Contest
from tests.benchmarks.workloads import GENERATED, TABLES, has_real_data, load

QUICK = ["500x28", "5kx28", "100kx28", "adult", "california_housing"]
# On these the peers need minutes for a full model, so all contestants fit a smaller one.
_LARGE = {"100kx28_regression", "500kx28", "50kx5000_sparse", "flights_late", "fremtpl2_freq"}
_SOME = {"5kx28", "100kx28", "adult", "california_housing", "covertype_100k", "house_sales", "magic_gamma"}
_SOME |= {"25kx60", "60kx14_regression"}
_ADABOOST = {"100kx28", "50kx28_5_classes", "adult", "bank_marketing", "covertype_100k", "credit_default"}
_ADABOOST |= {"diabetes_readmission", "electricity", "flights_late", "25kx60"}


def contests(quick):
    names = [*GENERATED, *(TABLES if has_real_data() else [])]
    for name in names:
        if name in QUICK or not quick:
            for group, target, entries in _for_workload(name):
                yield Contest(
                    group, name, target, functools.partial(lambda make, name: make(load(name)), entries, name)
                )


def _for_workload(name):
    rounds = 10 if name == "fashion_mnist_20k" else 20 if name in ("5kx2000", "50kx5000_sparse") else 100
    trees = 100 if name in ("500x28", "5kx28", "5kx28_regression") else 10 if name in _LARGE else 30
    yield "boosting fit, by depth", 2.5, lambda work: fitting(boosters(work, True, rounds))
    yield "boosting fit, by leaves", 2.5, lambda work: fitting(boosters(work, False, rounds))
    yield "forest fit", 3, lambda work: fitting(forests(work, trees=trees), mistakes, with_size=True)
    if name in _SOME:
        yield "extra-trees fit", 3, lambda work: fitting(forests(work, "ExtraTrees", trees), mistakes)
        yield "bagged-tree fit", 3, lambda work: fitting(forests(work, "Bagging", 10), mistakes)
    if name in _ADABOOST:
        yield "AdaBoost fit", 30, lambda work: fitting(adaboosts(work), mistakes)
    if name in _SOME | {"5kx2000", "flights_late"}:
        yield "boosting predict", 2, lambda work: predicting(boosters(work, True, rounds, sklearn=None))
        yield "forest predict", 2, lambda work: predicting(forests(work, trees=trees))
    if name in ("500x28", "5kx28", "adult"):
        form, target = ("array", 5) if name == "500x28" else ("data frame", 2)
        yield f"one row, {form}", target, lambda work: predicting(boosters(work, True), one_row=True)
        if name == "500x28":
            yield "one row, forest", target, lambda work: predicting(forests(work, trees=100), one_row=True)
