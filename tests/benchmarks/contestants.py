"""Our models and the installed peers' at the same settings, each with the input that suits it best."""

import importlib
import importlib.util
import pickle

import joblib
import numpy as np
from scipy import sparse
from sklearn import ensemble

import ensemble_kit as ek
from tests.benchmarks.measuring import OURS, Entry

CORES = joblib.cpu_count()
PROCESS_USERS = (
    ensemble.BaggingClassifier,
    ensemble.BaggingRegressor,
    ensemble.VotingClassifier,
    ensemble.StackingClassifier,
)


def installed(name):
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


def boosters(work, by_depth=False, rounds=100, **changes):
    """{contestant: (model, workload)}. `changes` holds further settings by contestant; None leaves one out.

    All have rate 0.1, 255 bins, an L2 penalty of 1, and depth 6 or 31 leaves. XGBoost cannot count a leaf's
    rows, so by depth no one limits them, and by leaves it keeps its own least hessian.
    """
    depth, leaves, least = (6, None, 1) if by_depth else (None, 31, 20)
    size = {"max_depth": depth, "max_leaf_nodes": leaves, "min_samples_leaf": least, "l2_regularization": 1.0}
    common = {"n_estimators": rounds, "learning_rate": 0.1, "random_state": 0}
    models = {OURS: getattr(ek, f"GradientBoosting{work.kind}")(**common, **size)}
    if xgboost := installed("xgboost"):
        growth = (
            {"max_depth": 6} if by_depth else {"max_depth": 0, "max_leaves": 31, "grow_policy": "lossguide"}
        )
        models["xgboost"] = getattr(xgboost, f"XGB{work.kind}")(**common, **growth, enable_categorical=True)
    if lightgbm := installed("lightgbm"):
        growth = {"max_depth": depth or -1, "num_leaves": leaves or 64, "min_child_samples": least}
        models["lightgbm"] = getattr(lightgbm, f"LGBM{work.kind}")(
            **common, **growth, reg_lambda=1, verbose=-1
        )
    has_many_levels = any(len(work.X[name].cat.categories) > 255 for name in work.categorical)
    if not sparse.issparse(work.X):
        histogram = getattr(ensemble, f"HistGradientBoosting{work.kind}")
        models["sklearn"] = histogram(max_iter=rounds, early_stopping=False, **size)
    return {
        name: (
            model.set_params(**changes.get(name, {})),
            work.plain if name == "sklearn" and has_many_levels else work,
        )
        for name, model in models.items()
        if changes.get(name, {}) is not None
    }


def forests(work, family="RandomForest", trees=50, **settings):
    settings |= {"n_estimators": trees, "n_jobs": CORES, "random_state": 0}
    models = {OURS: (getattr(ek, family + work.kind)(**settings), work)}
    models["sklearn"] = getattr(ensemble, family + work.kind)(**settings), work.plain
    if not sparse.issparse(work.X) and (intelex := installed("sklearnex")):
        if family == "Bagging":  # It has none, but a forest that tries every feature is the same thing.
            family, settings = "RandomForest", settings | {"max_features": 1.0}
        models["intelex"] = (
            getattr(importlib.import_module(f"{intelex.__name__}.ensemble"), family + work.kind)(**settings),
            work.plain,
        )
    return models


def adaboosts(work):
    name, settings = f"AdaBoost{work.kind}", {"n_estimators": 50, "random_state": 0}
    return {
        OURS: (getattr(ek, name)(**settings), work),
        "sklearn": (getattr(ensemble, name)(**settings), work.plain),
    }


def squared_errors(model, work):
    return (model.predict(work.X_test) - work.y_test) ** 2


def log_losses(model, work):
    return -np.log(
        np.maximum(model.predict_proba(work.X_test)[np.arange(len(work.y_test)), work.y_test], 1e-15)
    )


def mistakes(model, work):
    return (model.predict(work.X_test) != work.y_test).astype(float)


def fitting(models, loss=log_losses, with_size=False, **fit_arguments):
    def entry(model, work):
        if isinstance(
            model, PROCESS_USERS
        ):  # A long run gets no warm-up, and must not pay for starting them.
            joblib.Parallel(CORES)(joblib.delayed(repr)(model) for _ in range(4 * CORES))
        is_squared = work.is_regression and loss in (log_losses, mistakes)
        return Entry(
            run=lambda: model.fit(work.X, work.y, **fit_arguments),
            loss=lambda fitted: (squared_errors if is_squared else loss)(fitted, work),
            is_squared=is_squared,
            size=(lambda fitted: len(pickle.dumps(fitted))) if with_size else None,
        )

    return {name: entry(*pair) for name, pair in models.items()}


def predicting(models, one_row=False):
    def entry(model, work):
        model.fit(work.X, work.y)
        predict = model.predict if work.is_regression or one_row else model.predict_proba
        if not one_row:
            return Entry(lambda: predict(work.X_test))
        rows = [work.X_test[i : i + 1] for i in range(50)]
        return Entry(lambda: [predict(row) for row in rows])

    return {name: entry(*pair) for name, pair in models.items()}
