"""Times ensembles of plain learners beside scikit-learn's ensembles of the same learners.

    python -m tests.benchmarks.learners TABLE [--rows N] [--only WORD]

TABLE is any name of `workloads`. Both sides get one standardised array, and the target or its bins.
scikit-learn runs with `n_jobs=None` and with `n_jobs=-1` on running processes; the faster counts.
Ratios are for each member kept. AdaBoost here retries a rejected member, where scikit-learn's stops.
"""

import argparse
import statistics
import time
import warnings

import numpy as np
from sklearn import ensemble, linear_model, naive_bayes, neighbors, tree
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.preprocessing import StandardScaler

import ensemble_kit as ek
from tests.benchmarks import workloads

SECONDS = 0.6  # Each contestant repeats until it has run for about this long.
PYTHON_ROWS = 4000


class Perceptron(ClassifierMixin, BaseEstimator):
    """One pass in pure Python, which holds the GIL throughout."""

    def fit(self, X, y, sample_weight=None):
        self.classes_, codes = np.unique(y, return_inverse=True)
        weights = np.ones(len(y)) if sample_weight is None else sample_weight / np.mean(sample_weight)
        lines = [[0.0] * (X.shape[1] + 1) for _ in self.classes_]
        for row, code, weight in zip(X.tolist(), codes.tolist(), weights.tolist(), strict=True):
            row.append(1.0)
            scores = [sum(a * b for a, b in zip(line, row, strict=True)) for line in lines]
            if (guess := scores.index(max(scores))) != code:
                lines[code] = [a + weight * b for a, b in zip(lines[code], row, strict=True)]
                lines[guess] = [a - weight * b for a, b in zip(lines[guess], row, strict=True)]
        self.lines_ = np.array(lines)
        return self

    def predict(self, X):
        return self.classes_[(X @ self.lines_[:, :-1].T + self.lines_[:, -1]).argmax(axis=1)]


#: For each name: the learner, given a number that varies it.
LEARNERS = {
    "logistic regression": lambda i: linear_model.LogisticRegression(C=10.0**-i),
    "naive Bayes": lambda i: naive_bayes.GaussianNB(var_smoothing=10.0 ** (i - 6)),
    "tree": lambda i: tree.DecisionTreeClassifier(max_depth=4 + i, random_state=0),
    "nearest neighbours": lambda i: neighbors.KNeighborsClassifier(5 + 5 * i),
    "ridge": lambda i: linear_model.Ridge(10.0**i),
    "pure Python": lambda i: Perceptron(),
}


def build(library, method, make):
    cls = getattr(library, method + ("Classifier" if is_classifier(make(0)) else "Regressor"))
    if method in ("Voting", "Stacking"):
        return cls([(f"member{i}", make(i)) for i in range(4)])
    return cls(make(0), n_estimators=20, random_state=0)


def seconds_for(model, X, y, X_test):
    """The least time to fit and predict, and the members that this took: AdaBoost may stop early."""
    times = []
    while len(times) < 2 or sum(times) < SECONDS:
        start = time.perf_counter()
        model.fit(X, y).predict(X_test)
        times.append(time.perf_counter() - start)
        if times[0] > SECONDS:
            break
    return min(times), len(model.estimators_)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("--rows", type=int, default=20_000, help="at most so many training rows")
    parser.add_argument("--only", default="", help="a word that a contest's name must hold")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    table = workloads.load(options.table).plain
    X, X_test = (np.where(part > -1e9, part, np.nan).astype(float) for part in (table.X, table.X_test))
    scaler = StandardScaler().fit(X)
    X, X_test = (np.nan_to_num(scaler.transform(part)) for part in (X[: options.rows], X_test))
    y = table.y[: len(X)]
    labels = (y > np.median(y)).astype(int) if table.is_regression else y
    ensemble.BaggingRegressor(n_jobs=-1).fit(X[:50], y[:50])  # Starts scikit-learn's processes.
    ratios = []
    for name, make in LEARNERS.items():
        # Smaller tables for the slowest two keep the whole run under two minutes.
        n_rows = PYTHON_ROWS if name in ("pure Python", "nearest neighbours") else len(X)
        target = labels if is_classifier(make(0)) else y.astype(float)
        problem = X[:n_rows], target[:n_rows], X_test[: min(n_rows, len(X)) // 4]
        for method in ("Bagging", "AdaBoost", "Voting", "Stacking"):
            title = f"{method} of {name}"
            if options.only.lower() not in title.lower() or title == "AdaBoost of nearest neighbours":
                continue  # scikit-learn's AdaBoost needs a learner that takes weights.
            ours, theirs = build(ek, method, make), build(ensemble, method, make)
            jobs = [{}] if method == "AdaBoost" else [{"n_jobs": None}, {"n_jobs": -1}]
            try:
                ours.fit(problem[0][:300], problem[1][:300])  # Loads the kernels.
                peer, n_theirs = min(seconds_for(theirs.set_params(**some), *problem) for some in jobs)
                own, n_ours = seconds_for(ours, *problem)
            except ValueError as error:  # As when AdaBoost's first member is no better than chance.
                print(f"{title:32} {error}")
                continue
            ratios.append((peer / n_theirs) / (own / n_ours))
            print(
                f"{title:32} {own:7.3f} s for {n_ours:2}   scikit-learn {peer:7.3f} s for {n_theirs:2}"
                f"   {ratios[-1]:5.2f}x a member",
                flush=True,
            )
    print(f"Geometric mean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
