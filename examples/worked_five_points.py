"""AdaBoost round by round on five points (Harrington, Machine Learning in Action, chapter 7)."""

import matplotlib.pyplot as plt
import numpy as np

from ensemble_kit import AdaBoostClassifier, DecisionStump

X = np.array([[1, 2.1], [2, 1.1], [1.3, 1], [1, 1], [2, 1]])
y = np.array([1, 1, -1, -1, 1])
figure, panels = plt.subplots(1, 3, figsize=(11, 3.6), sharex=True, sharey=True, layout="constrained")


def show(round):
    stump = round.estimator
    print(f"Round {round.index + 1}: cut feature {stump.feature_} at {stump.threshold_:g}")
    print("  row weights   ", round.sample_weight.round(4))
    print("  predictions   ", round.predictions)
    print(f"  weighted error {round.metrics['error']:.4f}, so the vote is {round.weight:.4f}")
    print("  running score ", round.scores.round(4))
    print(f"  ensemble error {round.metrics['train_error']:g}")

    panel = panels[round.index]
    for label, marker in ((1, "o"), (-1, "s")):
        sizes = 1000 * round.sample_weight[y == label]
        panel.scatter(*X[y == label].T, s=sizes, marker=marker, label=f"class {label:+}")
    (panel.axhline if stump.feature_ else panel.axvline)(stump.threshold_, color="black", linestyle="--")
    panel.set(title=f"Round {round.index + 1}: vote {round.weight:.2f}", xlabel="feature 0")


model = AdaBoostClassifier(DecisionStump(n_steps=10), n_estimators=9, target_error=0, callback=show)
print("Scores of (5, 5) and (0, 0):", model.fit(X, y).decision_function([[5, 5], [0, 0]]))

panels[0].set(ylabel="feature 1", xlim=(0.7, 2.2), ylim=(0.8, 2.3))
panels[0].legend(markerscale=0.6)
figure.suptitle("Each stump's cut. A point's area is its weight going into the round.")
figure.savefig("five_points.png")
print("Wrote five_points.png")
