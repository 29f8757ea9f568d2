"""Making members differ, 3 of 3: each learns from its own part of the data, and no row is used twice."""

from sklearn.datasets import make_friedman1
from sklearn.model_selection import train_test_split

from ensemble_kit import BaggingRegressor, DecisionTreeRegressor

X, y = make_friedman1(10_000, noise=2, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

tree = DecisionTreeRegressor(random_state=0).fit(X_train, y_train)
parts = BaggingRegressor(tree, n_estimators=10, bootstrap="partition", random_state=0).fit(X_train, y_train)

print("Rows in each part:", [len(rows) for rows in parts.estimators_samples_])
print(f"One tree on all rows: test R2 {tree.score(X_test, y_test):.3f}")
print(f"One tree on one part: test R2 {parts.estimators_[0].score(X_test, y_test):.3f}")
print(f"The mean of all ten: test R2 {parts.score(X_test, y_test):.3f}")
