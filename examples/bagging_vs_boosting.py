"""Bagging steadies a learner that is too flexible. Boosting strengthens one that is too simple.

Compares a deep tree and a stump, each alone and in the ensemble that suits it, and draws
bagging_vs_boosting.png in the current folder.
"""

from matplotlib.figure import Figure
from sklearn.datasets import make_moons

from ensemble_kit import AdaBoostClassifier, BaggingClassifier, DecisionStump, DecisionTreeClassifier, compare

X, y = make_moons(600, noise=0.22, random_state=0)
y[::12] = 1 - y[::12]  # Some wrong labels, for the deep tree to chase.
models = {
    "deep tree": DecisionTreeClassifier(),
    "50 bagged trees": BaggingClassifier(DecisionTreeClassifier(), n_estimators=50, max_samples=0.3),
    "stump": DecisionStump(),
    "50 boosted stumps": AdaBoostClassifier(DecisionStump(), n_estimators=50),
}
comparison = compare(X, y, models)
bias_variance = comparison.bias_variance()
print(comparison, bias_variance, sep="\n\n")

figure = Figure(figsize=(9, 3.9), layout="constrained")
left, right = figure.subfigures(1, 2, width_ratios=[6, 5], wspace=0.04)
for ax in comparison.decision_regions([0, 1]).plot(ax=left.subplots(2, 2)).flat:
    ax.set_axis_off()
    ax.get_legend().remove()
bias_variance.plot(ax=right.subplots()).set_title("", loc="left")
right.suptitle("Bagging cuts variance. Boosting cuts bias.", fontsize=10, fontweight="bold")
figure.savefig("bagging_vs_boosting.png", dpi=110)
