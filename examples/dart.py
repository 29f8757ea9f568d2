"""DART (Rashmi and Gilad-Bachrach, 2015): gradient boosting in which each round drops some earlier trees."""

import numpy as np
from sklearn.datasets import make_friedman1

from ensemble_kit import GradientBoostingRegressor
from ensemble_kit.core import estimator_class


@estimator_class
class DART(GradientBoostingRegressor):
    drop_rate: float = 0.1

    def start(self, run):
        super().start(run)
        run.outputs = []  # Of each member, on the training rows.

    def next_task(self, run, turn):
        run.dropped = np.flatnonzero(turn.random.random(len(run.members)) < self.drop_rate)
        for member in run.dropped:
            run.objective.step(run.outputs[member], -run.weights[member])
        return super().next_task(run, turn)

    def vote(self, run, output):
        return super().vote(run, output) / (len(run.dropped) + 1)

    def update(self, run, output, weight):
        for member in run.dropped:  # They come back smaller, since the new tree has done their work again.
            run.weights[member] *= len(run.dropped) / (len(run.dropped) + 1)
            run.objective.step(run.outputs[member], run.weights[member])
        run.outputs.append(output.copy())
        super().update(run, output, weight)


if __name__ == "__main__":
    X, y = make_friedman1(3000, noise=2, random_state=0)
    for name, kind in (("Without dropout", GradientBoostingRegressor), ("With dropout", DART)):
        model = kind(n_estimators=100, learning_rate=1.0, max_depth=4, random_state=0).fit(X[:1000], y[:1000])
        print(f"{name}: {model.score(X[1000:], y[1000:]):.3f}")
