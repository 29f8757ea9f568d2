"""A random forest: bagged trees that each try only a few random features at each node."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from ensemble_kit import ExtraTreesClassifier, RandomForestClassifier

X_train, X_test, y_train, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)

models = {
    "Random forest": RandomForestClassifier(random_state=0),
    "The classroom recipe": RandomForestClassifier(
        bootstrap="unique",  # Draw rows, and drop the repeats.
        max_features=6,  # Try k random features at each node.
        voting="hard",  # Take the majority vote.
        random_state=0,
    ),
    "Extra trees": ExtraTreesClassifier(random_state=0),  # All rows, but random cuts.
}
for name, model in models.items():
    print(f"{name}: test accuracy {model.fit(X_train, y_train).score(X_test, y_test):.3f}")
