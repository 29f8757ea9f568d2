"""A learner of your own needs only `fit` and `predict`. Here one is bagged, and then boosted."""

import numpy as np
from sklearn.datasets import make_circles
from sklearn.model_selection import train_test_split

from ensemble_kit import AdaBoostClassifier, BaggingClassifier


class NearestPrototype:
    """Keeps a few random rows of each class, and predicts the class of the nearest."""

    def __init__(self, random_state=None):
        self.random_state = random_state  # The ensemble gives each member a seed of its own.

    def fit(self, X, y):  # With no `sample_weight`, AdaBoost draws the rows by weight instead.
        random = np.random.default_rng(self.random_state)
        rows = np.concatenate([random.choice(np.flatnonzero(y == label), 3) for label in np.unique(y)])
        self.points, self.labels = X[rows], y[rows]
        return self

    def predict(self, X):
        distances = np.linalg.norm(X[:, None] - self.points, axis=2)
        return self.labels[distances.argmin(axis=1)]


X, y = make_circles(1000, noise=0.15, factor=0.5, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

models = {
    "Alone": NearestPrototype(random_state=0),
    "Bagged": BaggingClassifier(NearestPrototype(), random_state=0),
    "Boosted": AdaBoostClassifier(NearestPrototype(), random_state=0),
}
for name, model in models.items():
    print(f"{name}: test accuracy {np.mean(model.fit(X_train, y_train).predict(X_test) == y_test):.3f}")
