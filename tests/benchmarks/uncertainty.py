"""Quantiles and distributions beside their peers: held-out loss, coverage and fit time, with defaults."""

import argparse
import time
import warnings

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

import ensemble_kit as ek
from tests.benchmarks import workloads
from tests.benchmarks.contestants import CORES, installed

AMOUNTS = ["ames", "bike_sharing", "california_housing", "house_sales"]
TABLES = {
    "quantile": AMOUNTS,
    "normal": [*AMOUNTS, "lecture_ratings"],
    "lognormal": AMOUNTS,
    "negative_binomial": ["bike_sharing", "fremtpl2_freq"],
}
SHARES = np.array([0.5, 0.8, 0.9, 0.95])
LEVELS = np.concatenate([0.5 - SHARES[::-1] / 2, [0.5], 0.5 + SHARES / 2]).round(3)
#: NGBoost's default rounds and depth, for equal work. It lengthens its steps by a line search, and we do not.
LIKE_NGBOOST = {"n_estimators": 500, "learning_rate": 0.03, "max_depth": 3, "min_samples_leaf": 1}


def quantile_models(work):
    """Each library's models, which between them predict `LEVELS`, and the table as it takes it."""
    yield "ours", [ek.GradientBoostingRegressor(loss="quantile", quantile=LEVELS, random_state=0)], work
    yield "scikit-learn", [
        HistGradientBoostingRegressor(loss="quantile", quantile=q, random_state=0) for q in LEVELS
    ], work  # fmt: skip
    if lightgbm := installed("lightgbm"):
        settings = {"objective": "quantile", "verbose": -1, "n_jobs": CORES}
        yield "lightgbm", [lightgbm.LGBMRegressor(alpha=q, **settings) for q in LEVELS], work
    if xgboost := installed("xgboost"):
        settings = {"objective": "reg:quantileerror", "enable_categorical": True, "n_jobs": CORES}
        yield "xgboost", [xgboost.XGBRegressor(quantile_alpha=LEVELS, **settings)], work


def distribution_models(work, loss):
    yield "ours", [ek.GradientBoostingRegressor(loss=loss, random_state=0)], work
    yield (
        "ours, as NGBoost",
        [ek.GradientBoostingRegressor(loss=loss, random_state=0, **LIKE_NGBOOST)],
        work.plain,
    )
    if ngboost := installed("ngboost"):
        # It has no negative binomial, so counts are compared with its Poisson.
        family = {"normal": "Normal", "lognormal": "LogNormal", "negative_binomial": "Poisson"}[loss]
        model = ngboost.NGBRegressor(Dist=getattr(ngboost.distns, family), verbose=False, random_state=0)
        yield "ngboost", [model], work.plain


def measure(models, work):
    """The mean pinball loss, the negative log-likelihood if there is one, and each interval's coverage."""
    X, y, first, found = work.X_test, work.y_test, models[0], None
    if hasattr(first, "pred_dist") or hasattr(first, "predict_distribution"):
        found = first.pred_dist(X).dist if hasattr(first, "pred_dist") else first.predict_distribution(X)
    if hasattr(first, "predict_quantiles"):
        quantiles = first.predict_quantiles(X, LEVELS)
    else:
        quantiles = found.ppf(LEVELS[:, None]).T if found else np.sort([m.predict(X) for m in models], 0).T
    if found and hasattr(found.dist, "pmf"):
        likelihood = -found.logpmf(y).mean()
        # A count spans a range of levels, and takes a random one of them (Dunn and Smyth, 1996).
        places = found.cdf(y) - np.random.default_rng(0).random(len(y)) * found.pmf(y)
        coverage = (np.abs(places - 0.5)[:, None] <= SHARES / 2).mean(axis=0)
    else:
        likelihood = -found.logpdf(y).mean() if found else np.nan
        low, high = quantiles[:, : len(SHARES)][:, ::-1], quantiles[:, -len(SHARES) :]
        coverage = ((low <= y[:, None]) & (y[:, None] <= high)).mean(axis=0)
    errors = y[:, None] - quantiles
    return np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean(), likelihood, coverage


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.uncertainty", description=__doc__)
    parser.add_argument("--losses", nargs="+", default=list(TABLES), choices=list(TABLES))
    parser.add_argument("--tables", nargs="+", help="other tables than each loss's own")
    parser.add_argument("--only", nargs="+", metavar="MODEL", help="such as ours or ngboost")
    parser.add_argument("--rows", type=int, default=60_000, help="the most rows of a table")
    parser.add_argument("--seed", type=int, default=0, help="of the split")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for loss in options.losses:
        for table in options.tables or TABLES[loss]:
            whole = workloads.real(table, options.seed, options.rows)
            ek.GradientBoostingRegressor(loss=loss).fit(whole.X[:500], whole.y[:500])  # Compiles.
            contestants = quantile_models(whole) if loss == "quantile" else distribution_models(whole, loss)
            for name, models, work in contestants:
                if options.only and name not in options.only:
                    continue
                start = time.perf_counter()
                for model in models:
                    model.fit(work.X, work.y)
                seconds = time.perf_counter() - start
                pinball, likelihood, coverage = measure(models, work)
                print(
                    f"{loss:18}{table:19}{name:17}{seconds:7.2f} s  pinball {pinball:<9.5g} "
                    f"log loss {likelihood:<7.4f} covers {' '.join(f'{share:.1%}' for share in coverage)}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
