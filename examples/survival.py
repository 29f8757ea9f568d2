"""Survival: how long until a machine fails, when many were still running at the end of the study."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from ensemble_kit import GradientBoostingSurvival

random = np.random.default_rng(0)
X = pd.DataFrame({"load": random.uniform(0, 1, 3000), "site": random.choice(["dry", "damp"], 3000)})
failure = 1000 * random.weibull(2, 3000) * np.exp(-X["load"] - 0.5 * (X["site"] == "damp"))
watched = random.uniform(100, 1000, 3000)
y = pd.DataFrame({"event": failure <= watched, "time": np.minimum(failure, watched)})

model = GradientBoostingSurvival(random_state=0).fit(X[:2000], y[:2000])
print(f"Concordance on new machines: {model.score(X[2000:], y[2000:]):.3f}")

days, machines = np.arange(1000), pd.DataFrame({"load": [0.1, 0.9, 0.9], "site": ["dry", "dry", "damp"]})
figure, panel = plt.subplots(layout="constrained")
for machine, curve in zip(machines.itertuples(), model.predict_survival(machines, days), strict=True):
    panel.plot(days, curve, label=f"load {machine.load}, {machine.site}")
panel.set(xlabel="Days", ylabel="Chance that it still runs")
panel.legend()
figure.savefig("survival.png")
print("Wrote survival.png")
