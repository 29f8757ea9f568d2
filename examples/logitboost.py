"""LogitBoost (Friedman, Hastie and Tibshirani, 2000, algorithm 6): Newton steps by weighted regression."""

import numpy as np
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

from ensemble_kit import DecisionTreeRegressor
from ensemble_kit.core import Aggregation, Boosting, Classifier
from ensemble_kit.losses import Link
from ensemble_kit.protocols import Task


class LogitBoost(Classifier, Boosting):
    learner_kind = "regressor"
    aggregation = Aggregation("sum", link=Link("softmax"))

    def choose_learner(self, data):
        return DecisionTreeRegressor(max_depth=1)

    def start(self, run):
        run.scores = np.zeros((len(run.data), run.n_outputs))

    def next_task(self, run, turn):
        p = self.aggregation.predictions(run.scores)
        w = np.maximum(p * (1 - p), 1e-10)
        z = np.clip((run.data.targets - p) / w, -4, 4)  # The working response, bounded as the paper advises.
        w *= run.data.weights[:, None]
        return Task(w * z, w, seed=turn.seed)  # Each class has its own weights, so it gets its own regressor.

    def vote(self, run, output):
        return (
            run.n_outputs - 1
        ) / run.n_outputs  # The paper also centres the scores, which softmax ignores.

    def update(self, run, output, weight):
        run.scores += weight * output


if __name__ == "__main__":
    X_train, X_test, y_train, y_test = train_test_split(*load_wine(return_X_y=True), random_state=0)
    stages = list(
        LogitBoost(n_estimators=20, random_state=0).fit(X_train, y_train).staged_score(X_test, y_test)
    )
    print(f"One round: {stages[0]:.3f}\nTwenty rounds: {stages[-1]:.3f}")
