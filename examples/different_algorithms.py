"""Making members differ, 1 of 3: different algorithms, combined by a vote or by a learner (stacking)."""

from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

from ensemble_kit import DecisionTreeClassifier, StackingClassifier, VotingClassifier

X, y = make_classification(4000, n_features=30, n_informative=6, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.5, random_state=0)

members = [
    ("logistic", LogisticRegression()),
    ("neighbours", KNeighborsClassifier()),
    ("tree", DecisionTreeClassifier(min_samples_leaf=10, random_state=0)),
]
ensembles = [
    ("majority vote", VotingClassifier(members)),
    ("weighted soft vote", VotingClassifier(members, voting="soft", weights=[1, 2, 2])),
    ("stacking", StackingClassifier(members)),
]
for name, model in members + ensembles:
    print(f"{name}: test accuracy {model.fit(X_train, y_train).score(X_test, y_test):.3f}")
