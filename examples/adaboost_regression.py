"""AdaBoost.R2: rows with large errors are drawn more often, and the prediction is a weighted median."""

from sklearn.datasets import make_friedman1
from sklearn.model_selection import train_test_split

from ensemble_kit import AdaBoostRegressor, DecisionTreeRegressor

X, y = make_friedman1(2000, noise=1, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

tree = DecisionTreeRegressor(max_depth=4)
boosted = AdaBoostRegressor(tree, n_estimators=100, random_state=0)
for name, model in {"One tree": tree, "AdaBoost": boosted}.items():
    print(f"{name}: test R2 {model.fit(X_train, y_train).score(X_test, y_test):.3f}")
