"""A 90% prediction interval in two ways: from a forest's leaves, and by boosting the quantile loss."""

import matplotlib.pyplot as plt
import numpy as np

from ensemble_kit import GradientBoostingRegressor, RandomForestRegressor
from ensemble_kit.losses import Quantile

random = np.random.default_rng(0)
X_train, X_test = np.sort(random.uniform(0, 10, size=(2, 1500, 1)), axis=1)
y_train, y_test = (np.sin(X[:, 0]) + random.normal(scale=0.1 + X[:, 0] / 15) for X in (X_train, X_test))

forest = RandomForestRegressor(n_estimators=300, min_samples_leaf=40, random_state=0).fit(X_train, y_train)
boosters = [GradientBoostingRegressor(loss=Quantile(q), n_estimators=150, max_depth=2) for q in (0.05, 0.95)]
intervals = {
    "Forest": forest.predict_quantiles(X_test, [0.05, 0.95]).T,
    "Boosting": [booster.fit(X_train, y_train).predict(X_test) for booster in boosters],
}

figure, panels = plt.subplots(1, 2, figsize=(10, 3.5), sharey=True, layout="constrained")
for panel, (name, (low, high)) in zip(panels, intervals.items(), strict=True):
    title = f"{name}: covers {np.mean((low <= y_test) & (y_test <= high)):.0%} of new rows"
    print(title)
    panel.scatter(X_test, y_test, s=4, color="grey")
    panel.fill_between(X_test[:, 0], low, high, alpha=0.3)
    panel.set(title=title, xlabel="x")
figure.savefig("prediction_intervals.png")
print("Wrote prediction_intervals.png")
