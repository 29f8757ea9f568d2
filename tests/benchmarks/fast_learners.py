"""Times the learners that are written on the toolkit, beside their peers.

    python -m tests.benchmarks.fast_learners [TABLE ...] [--rounds 100] [--only oblivious]

All contestants get the same array of numbers, with categories as codes, so that none gains by its encoding.
"""

import argparse
import os
import runpy
import time
from pathlib import Path

import numpy as np
from scipy.stats import gmean

import ensemble_kit as ek
from tests.benchmarks import measuring, workloads
from tests.benchmarks.measuring import OURS, Contest, Entry

TABLES = ["hotel_rates", "taxi", "check_times", "Caravan", "HI", "california_housing"]
THREADS = int(os.environ.get("OMP_NUM_THREADS", os.cpu_count()))


def boosted(work, learner, rounds):
    kind = getattr(ek, "GradientBoosting" + work.kind)
    return kind(learner, n_estimators=rounds, learning_rate=0.1, subsample=1, n_jobs=THREADS, random_state=0)


def oblivious(work, rounds):
    import catboost

    peer = getattr(catboost, "CatBoost" + work.kind)(
        iterations=rounds, learning_rate=0.1, depth=6, l2_leaf_reg=3, border_count=254, boosting_type="Plain",
        bootstrap_type="No", leaf_estimation_method="Newton", leaf_estimation_iterations=1, random_strength=0,
        boost_from_average=bool(work.is_regression or work.y.max() == 1),  # Not offered for more classes.
        thread_count=THREADS, verbose=False, allow_writing_files=False,
    )  # fmt: skip
    return {OURS: boosted(work, ek.ObliviousTreeRegressor(), rounds), "catboost": peer}


def linear(work, rounds):
    import lightgbm

    peer = getattr(lightgbm, "LGBM" + work.kind)(
        n_estimators=rounds, learning_rate=0.1, linear_tree=True, linear_lambda=1, reg_lambda=1,
        n_jobs=THREADS, verbose=-1,
    )  # fmt: skip
    return {OURS: boosted(work, ek.LinearTreeRegressor(l2_regularization=1), rounds), "lightgbm": peer}


def splines(work, rounds):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "fast_learner.py"))
    fast, plain = example["Spline"](), PlainSpline(example["basis"])
    return {OURS: boosted(work, fast, rounds // 10), "plainly": boosted(work, plain, rounds // 10)}


class PlainSpline:
    """The learner of examples/fast_learner.py, with `fit` and `predict` in place of the toolkit."""

    def __init__(self, basis):
        self.basis = basis

    def fit(self, X, y):
        best = -np.inf
        for feature, column in enumerate(X.T):
            edges = np.unique(np.quantile(column, np.linspace(0, 1, 64)[1:], method="lower"))
            design = self.basis(len(edges))[1 + np.searchsorted(edges[:-1], column)]
            right = design.T @ y
            coefficients = np.linalg.solve(design.T @ design + np.eye(len(right)), right)
            if coefficients @ right > best:
                best, self.feature, self.edges = coefficients @ right, feature, edges
                self.curve = self.basis(len(edges)) @ coefficients
        return self

    def predict(self, X):
        return self.curve[1 + np.searchsorted(self.edges[:-1], X[:, self.feature])]


def row_losses(work, model):
    if work.is_regression:
        return (model.predict(work.X_test) - work.y_test) ** 2
    return -np.log(model.predict_proba(work.X_test)[np.arange(len(work.y_test)), work.y_test].clip(1e-15))


def fit_entries(work, models):
    return {
        name: Entry(lambda m=model: m.fit(work.X, work.y), lambda m: row_losses(work, m), work.is_regression)
        for name, model in models.items()
    }


def predict_entries(work, models):
    """For models that are fitted. Each predicts a batch of 50,000 rows."""
    batch = work.X_test[np.arange(50_000) % len(work.X_test)]
    if work.is_regression:
        return {name: Entry(lambda m=model: m.predict(batch)) for name, model in models.items()}
    return {name: Entry(lambda m=model: m.predict_proba(batch)) for name, model in models.items()}


def main():
    contests = {"oblivious": oblivious, "linear": linear, "splines": splines}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=TABLES)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--only", nargs="+", choices=contests, default=list(contests))
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    arguments = parser.parse_args()
    if arguments.cpu_time:
        time.perf_counter = time.process_time
    ratios = {}

    def run(group, table, entries):
        row = measuring.run_contest(Contest(group, table, None, lambda: entries), arguments.repeats)
        ratios.setdefault(group, []).append(row["ratio"])
        shown = [
            f"{name} {1000 * found['seconds']:7.1f} ms"
            + (f" loss {found['loss']:.4f}" if "loss" in found else "")
            for name, found in row["contestants"].items()
        ]
        verdict = "" if row["as_accurate"] else "LESS ACCURATE"
        print(f"{group:18}{table:20}{row['ratio']:6.2f}x", *shown, verdict, sep="  ", flush=True)

    for table in arguments.tables:
        work = workloads.load(table).plain
        for name in arguments.only:
            models = contests[name](work, arguments.rounds)
            run(f"{name} fit", table, fit_entries(work, models))
            if name == "oblivious":
                run(f"{name} predict", table, predict_entries(work, models))
    for group, found in ratios.items():
        print(f"{group}: geometric mean {gmean(found):.2f}x, worst {min(found):.2f}x")


if __name__ == "__main__":
    main()
