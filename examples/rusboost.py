"""RUSBoost (Seiffert et al., 2010), for a rare class: a new ensemble from one overridden hook."""

import attrs
import numpy as np
from sklearn.datasets import make_classification
from sklearn.metrics import recall_score
from sklearn.model_selection import train_test_split

from ensemble_kit import AdaBoostClassifier


class RUSBoost(AdaBoostClassifier):
    """Each member learns from a balanced draw. Its error and vote come from all rows, as in AdaBoost."""

    def next_task(self, run, turn):
        y = run.data.y  # Each row's position in `classes_`.
        sizes, counts = np.bincount(y), np.zeros(len(y), dtype=int)
        for label in range(len(sizes)):
            counts[turn.random.choice(np.flatnonzero(y == label), sizes.min(), replace=False)] = 1
        return attrs.evolve(super().next_task(run, turn), counts=counts)


X, y = make_classification(6000, n_informative=5, weights=[0.96], flip_y=0, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

for kind in (AdaBoostClassifier, RUSBoost):
    model = kind(n_estimators=50, learning_rate=0.2, random_state=0).fit(X_train, y_train)
    common, rare = recall_score(y_test, model.predict(X_test), average=None)
    print(f"{kind.__name__}: finds {rare:.0%} of the rare class and {common:.0%} of the common one")
