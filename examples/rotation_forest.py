"""Rotation forest (Rodríguez, Kuncheva and Alonso, 2006): each tree sees its own principal components."""

import numpy as np
from sklearn.datasets import make_classification

from ensemble_kit import BaggingClassifier, DecisionTreeClassifier, Ensemble
from ensemble_kit.core import Classifier


class RotatedTree:
    """Splits the features into random groups of three, and rotates each by the PCA of a random sample."""

    random_state = None

    def fit(self, X, y, sample_weight=None):
        X, random, labels = np.asarray(X, float), np.random.default_rng(self.random_state), np.unique(y)
        self.rotation_ = np.zeros((X.shape[1], X.shape[1]))
        for group in np.array_split(random.permutation(X.shape[1]), max(X.shape[1] // 3, 1)):
            rows = np.flatnonzero(np.isin(y, random.choice(labels, len(labels))))
            sample = X[np.ix_(random.choice(rows, max(3 * len(rows) // 4, 2)), group)]
            self.rotation_[np.ix_(group, group)] = np.linalg.eigh(np.atleast_2d(np.cov(sample.T)))[1]
        self.tree_ = DecisionTreeClassifier(random_state=self.random_state)
        self.tree_.fit(X @ self.rotation_, y, sample_weight)
        return self

    def predict(self, X):
        return self.tree_.predict(np.asarray(X, float) @ self.rotation_)


class RotationForest(Classifier, Ensemble):
    """Every tree learns from all rows, and all have an equal say: what `Ensemble` does by default."""

    def choose_learner(self, data):
        return RotatedTree()


if __name__ == "__main__":
    X, y = make_classification(3000, 12, n_informative=8, random_state=0)
    for name, kind in (("Bagging", BaggingClassifier), ("Rotation forest", RotationForest)):
        model = kind(n_estimators=30, random_state=0).fit(X[:500], y[:500])
        print(f"{name}: {model.score(X[500:], y[500:]):.3f}")
