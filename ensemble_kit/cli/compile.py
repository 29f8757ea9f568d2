"""`ensemble-kit compile`: uses the kernels once, so that their code is on disk before anyone waits."""

import argparse

import numpy as np
import pandas as pd

from ensemble_kit import ensembles
from ensemble_kit.learners import LinearRegressor, LinearTreeRegressor, ObliviousTreeRegressor

SUMMARY = "compile for this machine now, as in a container build"


def add_flags(parser: argparse.ArgumentParser) -> None:
    """This command has no flags of its own."""


def run(arguments: argparse.Namespace) -> None:
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 4))
    frame = pd.DataFrame(
        {"x": X[:, 0], "a": X[:, 1] > 0, "b": X[:, 3] > 0, "many": (X[:, 2] * 20).astype(int).astype(str)}
    )
    targets: dict[str, list[np.ndarray]] = {
        "Regressor": [X[:, 0]],
        "Classifier": [X[:, 0] > 0, np.digitize(X[:, 0], [-1, 1])],
    }
    for family in ("GradientBoosting", "RandomForest", "AdaBoost"):
        for kind, ys in targets.items():
            for y in ys:
                for table in (X, X.astype(np.float32), frame):
                    model = getattr(ensembles, family + kind)(n_estimators=3, random_state=0).fit(table, y)
                    model.predict(table)
                    model.predict(table[:1])
    ensembles.GradientBoostingRegressor(n_estimators=3, subsample=0.5).fit(X, X[:, 0]).shap_values(X)
    ensembles.GradientBoostingRegressor(n_estimators=3, vector_leaves=True).fit(X, X[:, :2]).predict(X)
    ensembles.GradientBoostingRanker(n_estimators=3).fit(X, X[:, 0] > 0, groups=X[:, 1] > 0)
    lifetimes = pd.DataFrame({"event": X[:, 0] > 0, "time": np.exp(X[:, 1])})
    ensembles.GradientBoostingSurvival(n_estimators=3, loss="aft").fit(X, lifetimes).score(X, lifetimes)
    ensembles.IsolationForest(n_estimators=3).fit(X).predict(X)
    for loss in ("huber", "negative_binomial"):
        ensembles.GradientBoostingRegressor(n_estimators=3, loss=loss).fit(X, np.arange(len(X)))
    for learner in (LinearRegressor, LinearTreeRegressor, ObliviousTreeRegressor):
        learner().fit(X, X[:, 0]).predict(X)
