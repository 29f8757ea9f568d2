"""Real AdaBoost (Friedman, Hastie and Tibshirani, 2000, algorithm 2): members vote with their confidence."""

import numpy as np
from sklearn.datasets import make_hastie_10_2

from ensemble_kit import AdaBoostClassifier, DecisionTreeClassifier
from ensemble_kit.core import Aggregation, Boosting, Classifier
from ensemble_kit.losses import Link


def half_log_odds(probabilities):
    p = np.clip(probabilities[:, 1:], 1e-6, 1 - 1e-6)
    return np.log(p / (1 - p)) / 2


class RealAdaBoost(Classifier, Boosting):
    """For two classes."""

    aggregation = Aggregation("sum", transform=half_log_odds, link=Link("expit", scale=2))

    def choose_learner(self, data):
        return DecisionTreeClassifier(max_depth=1)

    def start(self, run):
        if len(run.data.classes) != 2:
            raise ValueError("Real AdaBoost needs two classes.")
        run.sample_weight = run.data.weights

    def update(self, run, output, weight):
        sign = 2 * run.data.y - 1
        weights = run.sample_weight * np.exp(-sign * half_log_odds(output)[:, 0])
        run.sample_weight = weights / weights.mean()


if __name__ == "__main__":
    X, y = make_hastie_10_2(6000, random_state=0)  # The paper's nested spheres.
    for name, kind in (("Discrete", AdaBoostClassifier), ("Real", RealAdaBoost)):
        model = kind(n_estimators=200, random_state=0).fit(X[:2000], y[:2000])
        print(f"{name}: {model.score(X[2000:], y[2000:]):.3f}")
