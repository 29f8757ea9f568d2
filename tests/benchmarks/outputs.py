"""Several targets, several labels and many classes beside the peers: `python -m tests.benchmarks.outputs`.

"equal" gives each library 100 rounds of 31 leaves for each output; "defaults" leaves every setting alone.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor

import ensemble_kit as ek
from tests.benchmarks.contestants import CORES, installed
from tests.real_data import data_path

KINDS = {
    "yeast": "labels",
    "water_quality": "targets",
    "generated": "targets",
    "digits": "classes",
    "covertype_100k": "classes",
}


def load(name):
    if name == "digits":
        return load_digits(return_X_y=True)
    if name == "generated":  # Ten targets that mix four hidden effects.
        random = np.random.default_rng(0)
        X = random.normal(size=(60_000, 30))
        effects = np.sin(X[:, :4]) * X[:, 4:8] + np.abs(X[:, 8:12])
        return X, effects @ random.normal(size=(4, 10)) + random.normal(size=(len(X), 10))
    table = pd.read_parquet(data_path(f"tables/{name}.parquet"))[:: 2 if name == "covertype_100k" else 1]
    targets = table.filter(regex="^target")
    y = targets.to_numpy(float) if targets.shape[1] > 1 else pd.factorize(targets["target"])[0]
    return table.drop(columns=targets.columns).to_numpy(float), y.astype(int) if name == "yeast" else y


def models(kind, is_equal):
    role = "Regressor" if kind == "targets" else "Classifier"
    for_each = {"targets": MultiOutputRegressor, "labels": MultiOutputClassifier}.get(kind, lambda one: one)

    def make(module, prefix, equal, **settings):
        return getattr(module, prefix + role)(random_state=0, **settings, **(equal if is_equal else {}))

    yield "ours", make(ek, "GradientBoosting", {"n_estimators": 100})
    yield "scikit-learn", for_each(make(ensemble, "HistGradientBoosting", {"early_stopping": False}))
    if lightgbm := installed("lightgbm"):
        yield "lightgbm", for_each(make(lightgbm, "LGBM", {}, verbose=-1, n_jobs=CORES))
    if xgboost := installed("xgboost"):
        equal = {"learning_rate": 0.1, "max_leaves": 31, "max_depth": 0, "grow_policy": "lossguide"}
        yield "xgboost", make(xgboost, "XGB", equal, n_jobs=CORES)
    if not is_equal:
        yield "ours, a tree for each", make(ek, "GradientBoosting", {}, vector_leaves=False)
        yield "our forest", make(ek, "RandomForest", {})
        yield "scikit-learn's forest", make(ensemble, "RandomForest", {}, n_jobs=CORES)
        yield "scikit-learn's extra trees", make(ensemble, "ExtraTrees", {}, n_jobs=CORES)
        if catboost := installed("catboost"):
            loss = {"targets": "MultiRMSE", "labels": "MultiLogloss", "classes": "MultiClass"}[kind]
            quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": CORES}
            yield "catboost", make(catboost, "CatBoost", {}, loss_function=loss, **quiet)


def held_out_loss(model, kind, X, y):
    """RMSE over all targets, or the mean log loss."""
    if kind == "targets":
        return np.sqrt(np.square(model.predict(X) - y).mean())
    found = model.predict_proba(X)
    if kind == "classes":
        return -np.log(found[np.arange(len(y)), y].clip(1e-6)).mean()
    found = np.column_stack([table[:, 1] for table in found]) if isinstance(found, list) else found
    return -np.log(np.where(y, found, 1 - found).clip(1e-6)).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--settings", nargs="+", choices=["equal", "defaults"], default=["equal", "defaults"])
    parser.add_argument("--skip", nargs="+", default=[], help="contestants to leave out, such as catboost")
    parser.add_argument("--splits", type=int, default=1)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for table in arguments.tables:
        kind, (X, y) = KINDS[table], load(table)
        splits = [train_test_split(X, y, random_state=seed) for seed in range(arguments.splits)]
        for settings in arguments.settings:
            for name, model in models(kind, settings == "equal"):
                if name in arguments.skip:
                    continue
                if name.startswith("our"):  # Compiles, or loads the kernels.
                    model.fit(X[:: len(X) // 300], y[:: len(X) // 300])
                results = []
                for X_train, X_test, y_train, y_test in splits:
                    start = time.perf_counter()
                    model.fit(X_train, y_train)
                    results.append((time.perf_counter() - start, held_out_loss(model, kind, X_test, y_test)))
                seconds, loss = np.mean(results, axis=0)
                print(f"{table:16}{settings:10}{name:28}{seconds:8.2f} s   loss {loss:.4f}", flush=True)


if __name__ == "__main__":
    main()
