"""Gradient boosting: each small tree learns what the sum of the trees before it still gets wrong."""

import matplotlib.pyplot as plt
import numpy as np

from ensemble_kit import GradientBoostingRegressor

random = np.random.default_rng(0)
X = np.sort(random.uniform(0, 10, size=(400, 1)), axis=0)
y = np.sin(X[:, 0]) + random.normal(scale=0.3, size=400)

textbook = GradientBoostingRegressor(n_estimators=50, learning_rate=0.2, max_depth=2).fit(X, y)
stages = list(textbook.staged_predict(X))

figure, panels = plt.subplots(1, 3, figsize=(11, 3.2), sharey=True, layout="constrained")
for panel, n_rounds in zip(panels, (1, 5, 50), strict=True):
    panel.scatter(X, y, s=6, color="silver")
    panel.plot(X, stages[n_rounds - 1])
    panel.set(title=f"After round {n_rounds}", xlabel="x")
figure.savefig("gradient_boosting.png")
print("Wrote gradient_boosting.png")

automatic = GradientBoostingRegressor(random_state=0).fit(X, y)
print(f"With no settings, it chose {automatic.n_estimators_} rounds and {automatic.settings_}")
