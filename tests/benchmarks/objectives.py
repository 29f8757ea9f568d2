"""Ranking, survival and outliers beside the peers: accuracy by default, and speed at equal settings."""

import argparse
import functools
import itertools
import re
import warnings

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.metrics import average_precision_score, ndcg_score, roc_auc_score
from sklearn.model_selection import GroupKFold, KFold

import ensemble_kit as ek
from ensemble_kit.losses.concordance import concordance
from tests.benchmarks.contestants import CORES, installed
from tests.benchmarks.measuring import OURS, Contest, Entry, run_contest
from tests.benchmarks.reporting import print_report
from tests.benchmarks.workloads import data_folder

COMMON = {"n_estimators": 100, "learning_rate": 0.1, "n_jobs": CORES}
EQUAL = {
    OURS: COMMON | {"max_leaf_nodes": 31, "min_samples_leaf": 20, "l2_regularization": 1.0},
    "lightgbm": COMMON | {"reg_lambda": 1},
    "xgboost": COMMON | {"max_depth": 0, "max_leaves": 31, "grow_policy": "lossguide"},
}
DEFAULTS = {OURS: {"random_state": 0}, "lightgbm": {}, "xgboost": {}}


def table(name, *targets):
    """Features as numbers, with medians for missing values since scikit-survival takes none; and targets."""
    X = pd.read_parquet(data_folder() / "tables" / f"{name}.parquet")
    columns = [X.pop(target).to_numpy() for target in targets]
    X = pd.get_dummies(X, drop_first=True).astype(float)
    return X.fillna(X.median()).to_numpy(), *columns


def generated(n_rows, n_features):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, n_features))
    return X, X[:, 0] + X[:, 1] * X[:, 2] + np.sin(2 * X[:, 3:8]).sum(axis=1) / 2, random


def searches(n_rows, n_features, query_rows):
    X, signal, random = generated(n_rows, n_features)
    return X, (signal + random.normal(size=n_rows)).round().clip(0, 4), np.arange(n_rows) // query_rows


def lifetimes(n_rows, n_features):
    X, signal, random = generated(n_rows, n_features)
    times, ends = random.exponential(np.exp(-signal / 2)), random.exponential(2, n_rows)
    return X, np.minimum(times, ends), times <= ends


def rankers(X, y, queries, settings):
    """{contestant: a function that fits it}. The peers need the rows in order of query."""
    fits = {OURS: lambda: ek.GradientBoostingRanker(**settings[OURS]).fit(X, y, groups=queries)}
    if lightgbm := installed("lightgbm"):
        top = {"lambdarank_truncation_level": 10} if settings is EQUAL else {}
        light = lightgbm.LGBMRanker(verbose=-1, **settings["lightgbm"], **top)
        fits["lightgbm"] = lambda: light.fit(X, y, group=np.unique(queries, return_counts=True)[1])
    if xgboost := installed("xgboost"):
        top = {"lambdarank_num_pair_per_sample": 10} if settings is EQUAL else {}
        fits["xgboost"] = lambda: xgboost.XGBRanker(**settings["xgboost"], **top).fit(X, y, qid=queries)
    return fits


def survival_models(X, times, events, settings, loss):
    """Each fit returns a function that gives risks."""
    y = np.rec.fromarrays([events > 0, times.astype(float)], names="event,time")
    fits = {OURS: lambda: ek.GradientBoostingSurvival(loss=loss, **settings[OURS]).fit(X, y).predict}
    if (xgboost := installed("xgboost")) and loss == "cox":
        cox = xgboost.XGBRegressor(objective="survival:cox", **settings["xgboost"])
        fits["xgboost"] = lambda: cox.fit(X, np.where(events, times, -times)).predict
    elif xgboost:

        def fit_aft():  # It has no scikit-learn interface.
            bounds = {"label_lower_bound": times, "label_upper_bound": np.where(events, times, np.inf)}
            given = {"objective": "survival:aft"} | settings["xgboost"]
            n_rounds = given.pop("n_estimators", 100)
            model = xgboost.train(given, xgboost.DMatrix(X, **bounds), n_rounds)
            return lambda new: -model.inplace_predict(new)

        fits["xgboost"] = fit_aft
    if settings is DEFAULTS and loss == "cox" and installed("sksurv"):  # It is far too slow to time.
        exact = installed("sksurv.ensemble").GradientBoostingSurvivalAnalysis(random_state=0)
        fits["scikit-survival"] = lambda: exact.fit(X, y).predict
    return fits


def detectors(X, seed=0):
    kinds = {OURS: ek.IsolationForest, "sklearn": ensemble.IsolationForest}
    return {name: functools.partial(cls(random_state=seed).fit, X) for name, cls in kinds.items()}


def ndcg_at_10(y, scores, queries):
    """As in the peers, a query with no relevant row counts as 1."""
    each = [(2.0 ** y[queries == query] - 1, scores[queries == query]) for query in np.unique(queries)]
    return np.mean([ndcg_score([gains], [s], k=10) if len(s) > 1 and gains.any() else 1 for gains, s in each])


def ranking_scores():
    X, y, queries = table("search_results", "target", "query")
    for seed in range(10, 14):
        for old, new in GroupKFold(5, shuffle=True, random_state=seed).split(X, y, queries):
            for name, fit in rankers(X[old], y[old], queries[old], DEFAULTS).items():
                yield "NDCG at 10", name, ndcg_at_10(y[new], fit().predict(X[new]), queries[new])


def survival_scores(name):
    X, times, events = table(name, "time", "event")
    for (old, new), loss in itertools.product(
        KFold(5, shuffle=True, random_state=0).split(X), ("cox", "aft")
    ):
        for model, fit in survival_models(X[old], times[old], events[old], DEFAULTS, loss).items():
            score = concordance(times[new], events[new] > 0, fit()(X[new]), np.ones(len(new)))
            yield f"concordance, {loss}", model, score


def outlier_scores():
    X, y = table("mammography", "target")
    for seed in range(50):
        for name, fit in detectors(X, seed).items():
            scores = -fit().score_samples(X)
            yield "ROC AUC", name, roc_auc_score(y == y.max(), scores)
            yield "average precision", name, average_precision_score(y == y.max(), scores)


ACCURACY = {
    "search_results": ranking_scores,
    "rotterdam": lambda: survival_scores("rotterdam"),
    "flchain": lambda: survival_scores("flchain"),
    "mammography": outlier_scores,
}
SPEED = {
    "ranking: search_results": lambda: rankers(*table("search_results", "target", "query"), EQUAL),
    "ranking: 200,000 x 40, queries of 100": lambda: rankers(*searches(200_000, 40, 100), EQUAL),
    "ranking: 100,000 x 20, queries of 10": lambda: rankers(*searches(100_000, 20, 10), EQUAL),
    "outliers: mammography": lambda: detectors(table("mammography", "target")[0]),
    "outliers: 500,000 x 10": lambda: detectors(generated(500_000, 10)[0]),
    "outliers: 20,000 x 300": lambda: detectors(generated(20_000, 300)[0]),
}
for loss in ("cox", "aft"):
    SPEED[f"{loss}: 200,000 x 20"] = lambda loss=loss: survival_models(*lifetimes(200_000, 20), EQUAL, loss)
    for name in ("rotterdam", "flchain"):
        SPEED[f"{loss}: {name}"] = lambda name=name, loss=loss: survival_models(
            *table(name, "time", "event"), EQUAL, loss
        )


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.objectives", description=__doc__)
    parser.add_argument("measure", choices=["accuracy", "speed"])
    parser.add_argument("--only", default="", metavar="PATTERN", help="run the workloads that it matches")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each contestant")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = []
    for name, work in (ACCURACY if options.measure == "accuracy" else SPEED).items():
        if not re.search(options.only, name):
            continue
        if options.measure == "accuracy":
            scores = pd.DataFrame(work(), columns=["measure", "model", name])
            print(scores.groupby(["measure", "model"]).agg(["mean", "sem"]).round(4), flush=True)
        else:
            entries = {contestant: Entry(fit) for contestant, fit in work().items()}
            rows.append(run_contest(Contest(*name.split(": "), 2.5, entries.copy), options.repeats))
    if rows:
        print_report(rows)


if __name__ == "__main__":
    main()
