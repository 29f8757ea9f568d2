"""Finds every public estimator, so that one added later is tested without being listed."""

import inspect

from sklearn.base import BaseEstimator, is_classifier

import ensemble_kit as ek
from ensemble_kit.ensembles.blending.candidates import DEFAULT_NAMES

# The lazy names are functions and records, and looking them up would import half the package.
ESTIMATORS = [
    found
    for found in map(vars(ek).get, ek.__all__)
    if inspect.isclass(found) and issubclass(found, BaseEstimator) and found is not ek.Ensemble
]
ENSEMBLES = [cls for cls in ESTIMATORS if issubclass(cls, ek.Ensemble)]
#: For an `AutoEnsemble` that tries only what a test gives it.
WITHOUT_DEFAULTS = [(name, "drop") for name in DEFAULT_NAMES]


def takes(cls, *settings):
    return set(settings) <= set(inspect.signature(cls).parameters)


def make(cls, **settings):
    """A small, seeded estimator with built-in learners. Settings that it does not have are left out."""
    defaults = {"n_estimators": 8, "random_state": 0}
    if cls is ek.Encoded:
        defaults["estimator"] = ek.DecisionTreeClassifier(max_depth=4)
    elif takes(cls, "estimators") and is_classifier(cls()):
        defaults["estimators"] = [
            ("tree", ek.DecisionTreeClassifier(max_depth=4)),
            ("forest", ek.RandomForestClassifier(n_estimators=3)),
        ]
    elif takes(cls, "estimators"):
        defaults["estimators"] = [
            ("tree", ek.DecisionTreeRegressor(max_depth=4)),
            ("forest", ek.RandomForestRegressor(n_estimators=3)),
        ]
    if takes(cls, "time_limit"):
        defaults["cv"] = 2
        defaults["estimators"] += WITHOUT_DEFAULTS
        if isinstance(settings.get("estimators"), list):
            settings["estimators"] = [*settings["estimators"], *WITHOUT_DEFAULTS]
    if takes(cls, "final_estimator"):
        defaults["cv"] = 3
    if takes(cls, "subsample"):
        defaults["learning_rate"] = 0.3
    return cls(**{name: value for name, value in (defaults | settings).items() if takes(cls, name)})


CLASSIFIERS = [cls for cls in ESTIMATORS if is_classifier(make(cls))]
REGRESSORS = [cls for cls in ESTIMATORS if cls not in CLASSIFIERS]


def answers(model, X):
    """The finest output that a model has: probabilities or values."""
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)
