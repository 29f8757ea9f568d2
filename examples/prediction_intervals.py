"""A 90% interval in three ways: a forest's leaves, boosted quantiles and a boosted distribution."""

import matplotlib.pyplot as plt
import numpy as np

from ensemble_kit import GradientBoostingRegressor, RandomForestRegressor

random = np.random.default_rng(0)
X_train, X_test = np.sort(random.uniform(0, 10, size=(2, 1500, 1)), axis=1)
y_train, y_test = (np.sin(X[:, 0]) + random.normal(scale=0.1 + X[:, 0] / 15) for X in (X_train, X_test))

models = {
    "Forest": RandomForestRegressor(n_estimators=300, min_samples_leaf=40, random_state=0),
    "Quantiles": GradientBoostingRegressor(loss="quantile", quantile=[0.05, 0.95], random_state=0),
    "Normal": GradientBoostingRegressor(loss="normal", random_state=0),
}

figure, panels = plt.subplots(1, 3, figsize=(13, 3.5), sharey=True, layout="constrained")
for panel, (name, model) in zip(panels, models.items(), strict=True):
    low, high = model.fit(X_train, y_train).predict_quantiles(X_test, [0.05, 0.95]).T
    title = f"{name}: covers {np.mean((low <= y_test) & (y_test <= high)):.0%} of new rows"
    print(title)
    panel.scatter(X_test, y_test, s=4, color="grey")
    panel.fill_between(X_test[:, 0], low, high, alpha=0.3)
    panel.set(title=title, xlabel="x")
figure.savefig("prediction_intervals.png")
print("Wrote prediction_intervals.png")

chance = models["Normal"].predict_distribution([[8.0]]).sf(1.5)[0]
print(f"At x = 8, the chance of a target above 1.5 is {chance:.2f}")
