"""AdaBoost: one stump is a poor model, but many, each fixing the last one's mistakes, make a good one."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from ensemble_kit import AdaBoostClassifier

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
model = AdaBoostClassifier(n_estimators=100).fit(X_train, y_train)

for stump, vote in zip(model.estimators_[:3], model.estimator_weights_, strict=False):
    print(f"A stump with a vote of {vote:.2f}:\n{stump.rules()}\n")

accuracies = list(model.staged_score(X_test, y_test))
for n_stumps in (1, 10, 100):
    print(f"Test accuracy after round {n_stumps}: {accuracies[n_stumps - 1]:.3f}")
