"""AdaBoost's weakness: it piles weight on rows that it cannot get right, such as those with wrong labels."""

import numpy as np
from sklearn.datasets import make_moons

from ensemble_kit import (
    AdaBoostClassifier,
    BaggingClassifier,
    DecisionTreeClassifier,
    GradientBoostingClassifier,
)

X, y = make_moons(1000, noise=0.15, random_state=0)
X_test, y_test = make_moons(5000, noise=0.15, random_state=1)
is_wrong = np.random.default_rng(0).permutation(1000) < 100
noisy = np.where(is_wrong, 1 - y, y)

tree = DecisionTreeClassifier(max_depth=5, min_samples_leaf=5)
models = {
    "AdaBoost": AdaBoostClassifier(tree, n_estimators=200, random_state=0),
    "Bagging": BaggingClassifier(tree, n_estimators=200, random_state=0),
    "Log-loss boosting": GradientBoostingClassifier(random_state=0),
}
print(f"{'Test error':<18} clean labels   10% wrong")
for name, model in models.items():
    clean_error, noisy_error = (1 - model.fit(X, labels).score(X_test, y_test) for labels in (y, noisy))
    print(f"{name:<18} {clean_error:12.1%} {noisy_error:11.1%}")

rounds = []
AdaBoostClassifier(tree, n_estimators=10, random_state=0, callback=rounds.append).fit(X, noisy)
share = rounds[-1].sample_weight[is_wrong].sum()
print(f"In round 10, the wrong 10% of the rows hold {share:.0%} of AdaBoost's weight.")
