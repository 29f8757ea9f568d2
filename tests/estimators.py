"""Finds every public estimator, so that one added later is tested without being listed."""

import inspect

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_outlier_detector

import ensemble_kit as ek
from ensemble_kit.ensembles.blending.defaults import DEFAULT_NAMES

# The lazy names are functions and records, and looking them up would import half the package.
ESTIMATORS = [
    found
    for found in map(vars(ek).get, ek.__all__)
    if inspect.isclass(found) and issubclass(found, BaseEstimator) and found is not ek.Ensemble
]
ENSEMBLES = [cls for cls in ESTIMATORS if issubclass(cls, ek.Ensemble)]
#: For an `AutoEnsemble` that tries only what a test gives it.
WITHOUT_DEFAULTS = [(name, "drop") for name in DEFAULT_NAMES]


def _digits(y):
    """From 0 to 7, by a number's last digits: like a random draw, but it stays with its row."""
    return (np.abs(np.nan_to_num(np.asarray(y, dtype=float), posinf=0)) * 1000 % 1 * 8).astype(int)


def own_target(cls, y):
    """The arguments of `fit` that say, in the estimator's own way, that a higher `y` comes first."""
    if y is None or cls not in ON_NUMBERS:
        return {"y": y}
    y = y if hasattr(y, "dtype") else np.asarray(y)
    is_spoilt = y.dtype.kind not in "biuf" or np.isinf(y).any()  # It stays so, for the estimator to refuse.
    with np.errstate(invalid="ignore"):
        if cls is ek.GradientBoostingRanker:
            return {"y": y if is_spoilt else np.logaddexp(0, y), "groups": _digits(y)}
        return {"y": {"event": _digits(y) < 6, "time": y if is_spoilt else np.exp(-1.0 * y)}}


class GradientBoostingRanker(ek.GradientBoostingRanker):
    """Takes plain numbers, so that a test can slice or spoil them as it does for a regressor."""

    def fit(self, X, y, sample_weight=None, *, X_val=None, y_val=None, groups=None):
        given = {"groups": groups} if groups is not None else {}
        held_out = {f"{k}_val": v for k, v in own_target(ek.GradientBoostingRanker, y_val).items()}
        arguments = own_target(ek.GradientBoostingRanker, y) | given | held_out
        return super().fit(X, sample_weight=sample_weight, X_val=X_val, **arguments)

    def score(self, X, y, sample_weight=None, *, groups=None):
        given = {"groups": groups} if groups is not None else {}
        arguments = own_target(ek.GradientBoostingRanker, y) | given
        return super().score(X, sample_weight=sample_weight, **arguments)

    def staged_score(self, X, y):
        return super().staged_score(X, **own_target(ek.GradientBoostingRanker, y))

    __metadata_request__fit = __metadata_request__score = {}  # noqa: RUF012


class GradientBoostingSurvival(ek.GradientBoostingSurvival):
    """As above."""

    def _read_times(self, X, y, weights, **more):
        return super()._read_times(X, own_target(ek.GradientBoostingSurvival, y)["y"], weights, **more)


#: The estimators whose predictions only put rows in order, and the subclasses that `make` gives for them.
ON_NUMBERS = {cls.__base__: cls for cls in (GradientBoostingRanker, GradientBoostingSurvival)}


def takes(cls, *settings):
    return set(settings) <= set(inspect.signature(cls).parameters)


def make(cls, **settings):
    """A small, seeded estimator with built-in learners. Settings that it does not have are left out."""
    return ON_NUMBERS.get(cls, cls)(**_settings(cls, settings))


def fit(cls, X, y, sample_weight=None, **settings):
    """`make(cls).fit(X, y)`, but always of the class itself, as a model file needs."""
    return cls(**_settings(cls, settings)).fit(X, sample_weight=sample_weight, **own_target(cls, y))


def _settings(cls, settings):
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
    return {name: value for name, value in (defaults | settings).items() if takes(cls, name)}


CLASSIFIERS = [cls for cls in ESTIMATORS if is_classifier(make(cls))]
SUPERVISED = [cls for cls in ESTIMATORS if not is_outlier_detector(make(cls))]
REGRESSORS = [cls for cls in SUPERVISED if cls not in CLASSIFIERS and cls not in ON_NUMBERS]


def answers(model, X):
    """The finest output that a model has: probabilities, values or outlier scores."""
    if is_outlier_detector(model):
        return model.decision_function(X)
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)
