"""AdaBoost on the horse colic data (Harrington, Machine Learning in Action, chapter 7).

Give it the folder that holds the book's horseColicTraining2.txt and horseColicTest2.txt:

    python worked_horse_colic.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import RocCurveDisplay

from ensemble_kit import AdaBoostClassifier, DecisionStump

if len(sys.argv) != 2:
    sys.exit(__doc__)
training, test = (np.loadtxt(Path(sys.argv[1], f"horseColic{part}2.txt")) for part in ("Training", "Test"))
X, y, X_test, y_test = training[:, :-1], training[:, -1], test[:, :-1], test[:, -1]


def show(round):
    stump = round.estimator
    print(f"Round {round.index + 1}: cut feature {stump.feature_} at {stump.threshold_:g}")
    print("  row weights   ", round.sample_weight[:6].round(4), "...")
    print("  predictions   ", round.predictions[:6], "...")
    print(f"  weighted error {round.metrics['error']:.4f}, so the vote is {round.weight:.4f}")
    print("  running score ", round.scores[:6].round(4), "...")
    print(f"  ensemble error {round.metrics['train_error']:.4f}")


model = AdaBoostClassifier(DecisionStump(n_steps=10), n_estimators=10, callback=show).fit(X, y)
curve = RocCurveDisplay.from_predictions(
    y, model.decision_function(X), name="10 stumps", plot_chance_level=True
)
curve.ax_.set(title="Horse colic, training rows", xlabel="False positive rate", ylabel="True positive rate")
curve.figure_.savefig("horse_colic_roc.png")
print(f"Training AUC {curve.roc_auc:.4f}. Wrote horse_colic_roc.png")

print("\nThe training error keeps falling, but after 50 stumps the test error rises.")
print("Stumps   Training errors   Test errors")
for n_stumps in (1, 10, 50, 100, 500, 1000):
    model = AdaBoostClassifier(DecisionStump(n_steps=10), n_estimators=n_stumps).fit(X, y)
    print(f"{n_stumps:6} {np.sum(model.predict(X) != y):17} {np.sum(model.predict(X_test) != y_test):13}")
