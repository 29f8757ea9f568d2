"""Making members differ, 2 of 3: one algorithm under different settings, in place of choosing the best."""

from sklearn.datasets import make_friedman1
from sklearn.model_selection import train_test_split

from ensemble_kit import DecisionTreeRegressor, StackingRegressor, VotingRegressor

X, y = make_friedman1(2000, noise=1, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

members = [
    (f"leaves of {size}", DecisionTreeRegressor(min_samples_leaf=size, random_state=0))
    for size in (1, 5, 20, 80)
]
mean, stack = VotingRegressor(members), StackingRegressor(members)
for name, model in [*members, ("their mean", mean), ("stacking", stack)]:
    print(f"{name}: test R2 {model.fit(X_train, y_train).score(X_test, y_test):.3f}")
print("The weights that stacking learned:", stack.final_estimator_.coef_.round(2))
