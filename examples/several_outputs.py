"""Several labels, and several targets, from one model whose trees are shared by all outputs."""

import numpy as np
from sklearn.datasets import make_multilabel_classification, make_regression
from sklearn.metrics import hamming_loss
from sklearn.model_selection import train_test_split

from ensemble_kit import GradientBoostingClassifier, GradientBoostingRegressor, RandomForestClassifier

X, Y = make_multilabel_classification(1500, n_classes=6, random_state=0)  # Y has a column of 0 and 1 a label.
X_train, X_test, Y_train, Y_test = train_test_split(X, Y, random_state=0)
for model in (RandomForestClassifier(random_state=0), GradientBoostingClassifier(random_state=0)):
    model.fit(X_train, Y_train)
    print(
        f"{type(model).__name__}: {hamming_loss(Y_test, model.predict(X_test)):.1%} of the labels are wrong"
    )
print("Boosting's first row of probabilities:", model.predict_proba(X_test[:1])[0].round(2))

X, Y = make_regression(1500, 8, n_informative=4, n_targets=3, noise=20, random_state=0)
Y *= [1, 1e3, 1e-3]  # Each target counts the same, whatever its unit.
X_train, X_test, Y_train, Y_test = train_test_split(X, Y, random_state=0)
model = GradientBoostingRegressor(random_state=0).fit(X_train, Y_train)
print(f"Three targets: mean R² {model.score(X_test, Y_test):.3f}")
print("Each target's most important feature:", np.abs(model.shap_values(X_test)).mean(axis=0).argmax(axis=0))
