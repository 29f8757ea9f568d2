"""`ensemble-kit compile`: uses every kernel once, so that its code is on disk before anyone waits."""

import argparse
from collections.abc import Iterator

import joblib
import numpy as np
import pandas as pd
from scipy import sparse

import ensemble_kit as ek
from ensemble_kit import toolkit
from ensemble_kit.data.containers import Table

SUMMARY = "compile for this machine now, as in a container build"

_X = np.random.default_rng(0).normal(size=(3000, 4))
_VALUES, _TWO_CLASSES, _THREE_CLASSES = _X[:, 0], _X[:, 0] > 0, np.digitize(_X[:, 0], [-1, 1])


def add_flags(parser: argparse.ArgumentParser) -> None:
    """This command has no flags of its own."""


def run(arguments: argparse.Namespace) -> None:
    """numba compiles on one core, so each group of kernels gets a process."""
    joblib.Parallel(-1)(joblib.delayed(group)() for group in GROUPS)


def _tables() -> Iterator[Table]:
    """A kernel is compiled for each type and order of array."""
    for dtype in (np.float64, np.float32, np.int64):
        yield from (np.array(_X * 1000, dtype, order=order) for order in ("C", "F"))
    for dtype in (np.float64, np.float32):
        for order in ("C", "F"):
            read_only = _X.astype(dtype, order=order)  # As a data frame's values are.
            read_only.flags.writeable = False
            yield read_only
        yield sparse.csr_matrix(_X * (_X > 1.5), dtype=dtype)
    text = (_X[:, 1:3] * [1, 20]).astype(int).astype(str)
    yield pd.DataFrame({"x": _X[:, 0], "few": text[:, 0], "many": text[:, 1], "flag": _X[:, 3] > 0})


def _use(family: str, **settings: object) -> None:
    for kind, y in (("Regressor", _VALUES), ("Classifier", _TWO_CLASSES), ("Classifier", _THREE_CLASSES)):
        for X in _tables():
            model = getattr(ek, family + kind)(n_estimators=3, n_jobs=2, **settings).fit(X, y)
            model.predict(X)
            model.predict(X[:1])


def _boosting() -> None:
    _use("GradientBoosting")
    large = np.tile(_X, (10, 5))  # Enough for the threads to share.
    ek.GradientBoostingRegressor(n_estimators=2, n_jobs=2).fit(large, large[:, 0])
    ek.GradientBoostingRegressor(n_estimators=3, subsample=0.5).fit(_X, _VALUES).shap_values(_X[:9])
    for loss in ("huber", "quantile", "poisson", "normal", "negative_binomial"):
        ek.GradientBoostingRegressor(n_estimators=3, loss=loss).fit(_X, _THREE_CLASSES)


def _forests() -> None:
    _use("RandomForest")
    _use("ExtraTrees")
    ek.RandomForestClassifier(n_estimators=3, oob_score=True).fit(_X, _TWO_CLASSES, np.exp(_VALUES))
    ek.DecisionTreeClassifier(ccp_alpha=0.01, criterion="entropy").fit(_X, _THREE_CLASSES)


def _vector_leaves() -> None:
    ek.GradientBoostingRegressor(n_estimators=3, vector_leaves=True).fit(_X, _X[:, :2]).predict(_X)
    for X in _tables():
        ek.GradientBoostingClassifier(n_estimators=3, vector_leaves=True).fit(X, _THREE_CLASSES).predict(X)


def _others() -> None:
    _use("AdaBoost")
    shops = pd.DataFrame({"shop": (np.arange(len(_X)) % 40).astype(str)})
    ek.AdaBoostClassifier(n_estimators=3).fit(shops, np.arange(len(_X)) % 2)
    ek.GradientBoostingRanker(n_estimators=3).fit(_X, _TWO_CLASSES, groups=np.arange(len(_X)) // 10)
    lifetimes = pd.DataFrame({"event": _TWO_CLASSES, "time": np.exp(_X[:, 1])})
    for loss in ("cox", "aft"):
        ek.GradientBoostingSurvival(n_estimators=3, loss=loss).fit(_X, lifetimes).score(_X, lifetimes)
    for X in _tables():
        ek.IsolationForest(n_estimators=3).fit(X).predict(X)
        for learner in (ek.LinearRegressor(), ek.LinearTreeRegressor(), ek.ObliviousTreeRegressor()):
            ek.GradientBoostingRegressor(learner, n_estimators=3, n_jobs=2).fit(X, _VALUES).predict(X)
    many = np.tile(_X, (30, 1))  # Enough for the threads to share.
    ek.GradientBoostingRegressor(ek.ObliviousTreeRegressor(), n_estimators=1, n_jobs=2).fit(many, many[:, 0])
    data, _ = ek.GradientBoostingRegressor().read_training(_X, _VALUES)
    toolkit.Bins(data).edges(0).apply(data)


def _blends() -> None:
    for y in (_TWO_CLASSES, _THREE_CLASSES):
        ek.AutoEnsembleClassifier(cv=2, random_state=0).fit(_X[:100], y[:100]).predict(_X)


GROUPS = (_boosting, _forests, _vector_leaves, _others, _blends)
