"""A course exercise for AdaBoost: given eleven points, what is the class of (1, M)?"""

import matplotlib.pyplot as plt
import numpy as np

from ensemble_kit import AdaBoostClassifier, DecisionStump

S, M, L = 1, 2, 3
X = np.array([[1, 1, 1, 1, 1, 2, 2, 2, 2, 2, 3], [S, M, M, S, S, S, M, M, L, L, L]]).T
y = np.array([-1, -1, 1, 1, -1, -1, -1, 1, 1, 1, 1])


def show(round):
    stump = round.estimator
    print(f"Round {round.index + 1}: cut x{stump.feature_ + 1} at {stump.threshold_:g}")
    print("  row weights   ", round.sample_weight.round(3))
    print("  predictions   ", round.predictions)
    print(f"  weighted error {round.metrics['error']:.4f}, so the vote is {round.weight:.4f}")
    print("  running score ", round.scores.round(2))
    print(f"  ensemble error {round.metrics['train_error']:.4f}")


# The target is out of reach: three pairs of equal points have different labels, so 3 of 11 stay wrong.
model = AdaBoostClassifier(DecisionStump(), n_estimators=4, target_error=0.2, callback=show).fit(X, y)
first, *_, last = model.staged_decision_function([[1, M]])
print(f"The score of (1, M) is {first[0]:.4f} after one round and {last[0]:.4f} after four.")
print(f"Its class is {model.predict([[1, M]])[0]:+}.")

# Equal points are drawn side by side.
shifts = [0.12 * (X[:row] == point).all(axis=1).sum() for row, point in enumerate(X)]
figure, panels = plt.subplots(1, 2, figsize=(8, 3.6), sharey=True, layout="constrained")
for panel, title, labels in zip(
    panels, ("True class", "Predicted class"), (y, model.predict(X)), strict=True
):
    for label, marker in ((1, "o"), (-1, "s")):
        rows = labels == label
        panel.scatter((X[:, 0] + shifts)[rows], X[rows, 1], s=80, marker=marker, label=f"class {label:+}")
    panel.set(title=title, xlabel="x1", xticks=[1, 2, 3], yticks=[S, M, L], yticklabels=["S", "M", "L"])
panels[0].set(ylabel="x2")
panels[0].legend(loc="lower right")
figure.savefig("eleven_points.png")
print("Wrote eleven_points.png")
