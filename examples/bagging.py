"""Bagging: deep trees that each overfit their own draw of rows make a good model when averaged."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from ensemble_kit import BaggingClassifier, DecisionTreeClassifier

X_train, X_test, y_train, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)

tree = DecisionTreeClassifier(random_state=0).fit(X_train, y_train)
bag = BaggingClassifier(tree, n_estimators=50, oob_score=True, random_state=0).fit(X_train, y_train)

print(f"One tree: test accuracy {tree.score(X_test, y_test):.3f}")
print(f"50 trees: test accuracy {bag.score(X_test, y_test):.3f}")
# Each draw misses about a third of the rows, so those rows can test the member for free.
print(f"The first tree saw {len(set(bag.estimators_samples_[0]))} of {len(X_train)} rows.")
print(f"Out-of-bag accuracy, with no test set: {bag.oob_score_:.3f}")
