"""The best ensemble in one call: different models on shared folds, blended by greedy selection."""

from sklearn.datasets import make_friedman1

from ensemble_kit import AutoEnsembleRegressor, GradientBoostingRegressor

X, y = make_friedman1(4000, noise=0.5, random_state=0)
X_train, X_test, y_train, y_test = X[:1000], X[1000:], y[:1000], y[1000:]

boosting = GradientBoostingRegressor(random_state=0).fit(X_train, y_train)
blend = AutoEnsembleRegressor(random_state=0).fit(X_train, y_train)
print(blend.leaderboard_)
print(f"Default boosting: {boosting.score(X_test, y_test):.3f}")
print(f"The blend: {blend.score(X_test, y_test):.3f}")
