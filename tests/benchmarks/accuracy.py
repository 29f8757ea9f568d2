"""Held-out loss and fit time, with every model's own defaults."""

import argparse
import os
import statistics
import tempfile
import time
import warnings

import numpy as np
from sklearn import datasets, ensemble

import ensemble_kit as ek
from tests.benchmarks import workloads
from tests.benchmarks.contestants import CORES, installed, log_losses, mistakes, squared_errors

TUNED = [
    "adult", "ames", "california_housing", "covertype_100k", "credit_default", "electricity", "flights_late",
    "higgs_7500", "house_sales",
]  # fmt: skip
HELD_BACK = ["bank_marketing", "bike_sharing", "diabetes_readmission", "magic_gamma"]
#: name: the target, whether it is a quantity, and the columns that are IDs or leak it
FILES = {
    "Folds5x2_pp.xlsx": (-1, True, []),
    "Telco-Customer-Churn.csv": (-1, False, ["customerID"]),
    "bank-additional.csv": (-1, False, ["duration"]),
    "horseColicTraining2.txt": (-1, False, []),
    "house-prices-train.csv": (-1, True, ["Id"]),
    "penguins.csv": ("species", False, []),
    "titanic.csv": ("Survived", False, ["PassengerId"]),
    "winequality-red.csv": (-1, True, []),
}
BUNDLED = ["breast_cancer", "diabetes", "digits", "iris", "wine"]
SETS = {"tuned": TUNED, "held-back": HELD_BACK, "fresh": workloads.FRESH, "small": [*FILES, *BUNDLED]}


def load(name, seed, most_rows):
    if name in BUNDLED:
        return workloads.split(*getattr(datasets, f"load_{name}")(return_X_y=True), name == "diabetes", seed)
    if name in FILES:
        target, is_regression, dropped = FILES[name]
        X, y = ek.read_table(workloads.data_folder() / "files" / name, target)
        return workloads.split(X.drop(columns=dropped), y, is_regression, seed)
    return workloads.real(name, seed, most_rows)


def boosters(work):
    """The reference peer comes second."""
    yield "ours", getattr(ek, f"GradientBoosting{work.kind}")(random_state=0), work
    if catboost := installed("catboost"):
        as_text = {
            name: lambda X, name=name: X[name].astype(object).fillna("").astype(str)
            for name in work.categorical
        }
        theirs = workloads.Workload(
            work.X.assign(**as_text), work.y, work.X_test.assign(**as_text), work.y_test, work.is_regression
        )
        quiet = {"verbose": 0, "allow_writing_files": False}
        yield (
            "catboost",
            getattr(catboost, f"CatBoost{work.kind}")(cat_features=work.categorical, **quiet),
            theirs,
        )
    if lightgbm := installed("lightgbm"):
        yield "lightgbm", getattr(lightgbm, f"LGBM{work.kind}")(verbose=-1), work
    if xgboost := installed("xgboost"):
        yield "xgboost", getattr(xgboost, f"XGB{work.kind}")(enable_categorical=True), work
    yield from chimera(work)


class AutoGluon:
    """Its default preset, with no time limit, behind `fit` and `predict`."""

    def __init__(self, is_regression):
        self.is_regression, self.folder = is_regression, tempfile.TemporaryDirectory()

    def fit(self, X, y):
        settings = {"problem_type": "regression"} if self.is_regression else {"eval_metric": "log_loss"}
        predictor = installed("autogluon.tabular").TabularPredictor
        self.predictor = predictor("target", path=self.folder.name, verbosity=0, **settings)
        self.predictor.fit(X.assign(target=y), num_cpus=CORES)

    def predict(self, X):
        return self.predictor.predict(X).to_numpy()

    def predict_proba(self, X):
        return self.predictor.predict_proba(X).to_numpy()


def automatic(work):
    yield "ours", getattr(ek, f"AutoEnsemble{work.kind}")(random_state=0), work
    if installed("autogluon"):
        yield "autogluon", AutoGluon(work.is_regression), work
    yield "our_boosting", getattr(ek, f"GradientBoosting{work.kind}")(random_state=0), work
    yield from chimera(work)


def chimera(work):
    if library := installed("chimeraboost"):
        model = getattr(library, f"ChimeraBoost{work.kind}")(
            cat_features=work.categorical or None, random_state=0
        )
        yield "chimeraboost", model, work


def same_name(family):
    def models(work):
        yield "ours", getattr(ek, family + work.kind)(random_state=0), work
        theirs = getattr(ensemble, family + work.kind)(random_state=0)
        yield (
            "sklearn",
            theirs.set_params(**{"n_jobs": CORES} if hasattr(theirs, "n_jobs") else {}),
            work.plain,
        )

    return models


FAMILIES = {"GradientBoosting": boosters, "AutoEnsemble": automatic} | {
    name: same_name(name) for name in ("RandomForest", "ExtraTrees", "Bagging", "AdaBoost")
}


def cpu_seconds():
    """Those of child processes count too."""
    children = os.times()
    return time.process_time() + children.children_user + children.children_system


def measure(name, options):
    """{model: (mean loss, mean seconds, standard error of our loss less the model's)} over the splits."""
    losses, seconds, clock = {}, {}, cpu_seconds if options.cpu else time.perf_counter
    for seed in range(options.splits):
        for label, model, work in FAMILIES[options.family](load(name, seed, options.rows)):
            if label not in options.without:
                start = clock()
                model.fit(work.X, work.y)
                seconds.setdefault(label, []).append(clock() - start)
                loss = log_losses if options.family in ("GradientBoosting", "AutoEnsemble") else mistakes
                losses.setdefault(label, []).append(
                    (squared_errors if work.is_regression else loss)(model, work)
                )
    found = {}
    for label, rows in losses.items():
        mean, differences = np.mean(rows), np.subtract(losses["ours"], rows)
        error = differences.std() / np.sqrt(differences.shape[1])
        found[label] = (mean**0.5, error / 2 / mean**0.5) if work.is_regression else (mean, error)
    return {label: (loss, statistics.mean(seconds[label]), error) for label, (loss, error) in found.items()}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.accuracy", description=__doc__)
    parser.add_argument(
        "tables", nargs="*", default=list(SETS), help=f"tables, or the sets {', '.join(SETS)}"
    )
    parser.add_argument("--family", choices=FAMILIES, default="GradientBoosting")
    parser.add_argument("--splits", type=int, default=1)
    parser.add_argument("--rows", type=int, default=60_000, help="the most rows of a table to use")
    parser.add_argument("--without", nargs="*", default=[], metavar="PEER")
    parser.add_argument("--cpu", action="store_true", help="count CPU seconds, and not elapsed ones")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with_categories = ["titanic.csv", "house-prices-train.csv"] if workloads.has_real_data() else []
    for name in ("iris", "diabetes", "breast_cancer", *with_categories):  # Compiles, and loads the peers.
        measure(
            name,
            argparse.Namespace(
                **vars(options) | {"splits": 1, "without": [*options.without, "catboost", "autogluon"]}
            ),
        )

    for key in options.tables:
        ratios = {}
        for name in SETS.get(key, [key]):
            (_, (loss, seconds, _)), *peers = measure(name, options).items()
            cells = [f"{name:24} ours {loss:<8.5g} {seconds:5.2f} s"]
            for label, (theirs, their_seconds, error) in peers:
                ratios.setdefault(label, []).append(
                    (max(loss, 1e-9) / max(theirs, 1e-9), their_seconds / seconds)
                )
                mark = " (we lose by more than noise)" if loss - theirs > 2 * error else ""
                cells.append(
                    f"{label} {theirs:.5g} {their_seconds:.2f} s, ratio {ratios[label][-1][0]:.3f}{mark}"
                )
            print(" | ".join(cells), flush=True)
        for label, pairs in ratios.items() if key in SETS else ():
            losses, speeds = zip(*pairs, strict=True)
            print(
                f"{key}, to {label}: loss {statistics.geometric_mean(losses):.3f} in geometric mean, median "
                f"{statistics.median(losses):.3f}, worst {max(losses):.3f}; "
                f"{statistics.geometric_mean(speeds):.1f}x as fast"
            )


if __name__ == "__main__":
    main()
