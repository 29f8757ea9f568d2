"""Reads scikit-learn's fitted trees and linear models, but no subclass, which may predict otherwise."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import get_tags

from ensemble_kit.data.schema import Schema
from ensemble_kit.losses.links import Link
from ensemble_kit.trees.tree import Tree

_TREES = {"DecisionTreeClassifier", "DecisionTreeRegressor", "ExtraTreeClassifier", "ExtraTreeRegressor"}
#: Their probabilities are the logistic function or the softmax of their scores.
_LOGISTIC = {"LogisticRegression", "LogisticRegressionCV", "LinearDiscriminantAnalysis"}
_LOG_LINEAR = {"PoissonRegressor", "GammaRegressor"}
_LINEAR = {
    "ARDRegression", "BayesianRidge", "ElasticNet", "ElasticNetCV", "HuberRegressor", "Lasso", "LassoCV",
    "LinearRegression", "LinearSVC", "LinearSVR", "QuantileRegressor", "Ridge", "RidgeCV", "RidgeClassifier",
    "RidgeClassifierCV", "SGDRegressor",
}  # fmt: skip


class LinearModel(NamedTuple):
    coefficients: np.ndarray  #: (n_features, k)
    intercepts: np.ndarray  #: (k,)
    link: Link | None  #: None for a classifier that has no probabilities


def _is_one_of(learner: object, names: set[str]) -> bool:
    return type(learner).__module__.startswith("sklearn.") and type(learner).__name__ in names


def reads_numbers(learner: Any, schema: Schema, features: np.ndarray) -> bool:
    """Whether a fitted learner sees those features as `Data.column` gives them, which categories are not."""
    columns = [schema.columns[feature] for feature in features.tolist()]
    names = getattr(learner, "feature_names_in_", None) if schema.has_names else None
    return (
        learner.n_features_in_ == len(columns)
        and all(column.kind == "number" for column in columns)
        and (names is None or names.tolist() == [column.name for column in columns])
    )


def is_tree(learner: Any) -> bool:
    """One that has a rule for missing values, and for a classifier one target."""
    return (
        _is_one_of(learner, _TREES)
        and hasattr(learner, "tree_")
        and get_tags(learner).input_tags.allow_nan
        and (learner.n_outputs_ == 1 or not is_classifier(learner))
    )


def as_tree(learner: Any, schema: Schema, features: np.ndarray) -> Tree:
    """Its leaves hold the values, or the probability of each of its own `classes_`."""
    nodes = learner.tree_
    return Tree.from_nodes(
        schema,
        left=nodes.children_left,
        right=nodes.children_right,
        features=features[nodes.feature.clip(0)],
        thresholds=_before_rounding(nodes.threshold),
        missing_right=nodes.missing_go_to_left == 0,
        values=nodes.value.reshape(nodes.node_count, -1),
        weights=nodes.weighted_n_node_samples.clip(0),
    )


def _before_rounding(thresholds: np.ndarray) -> np.ndarray:
    """The highest float64 that goes left, given that scikit-learn rounds its input to float32."""
    down, up = np.float32(-np.inf), np.float32(np.inf)
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
        highest = np.where(nearest > thresholds, np.nextafter(nearest, down), nearest)
        halfway = (highest.astype(float) + np.nextafter(highest, up)) / 2
        return np.where(halfway.astype(np.float32) == highest, halfway, np.nextafter(halfway, -np.inf))


def as_linear_model(learner: Any) -> LinearModel | None:
    """None unless it is one of those listed, or has this method itself."""
    if hasattr(type(learner), "as_linear_model"):
        return learner.as_linear_model()
    if not _is_one_of(learner, _LINEAR | _LOGISTIC | _LOG_LINEAR):
        return None
    coefficients = np.atleast_2d(learner.coef_).T.astype(float)
    intercepts = np.zeros(coefficients.shape[1]) + learner.intercept_
    if _is_one_of(learner, _LOGISTIC):
        return LinearModel(coefficients, intercepts, Link("expit" if len(intercepts) == 1 else "softmax"))
    return LinearModel(coefficients, intercepts, Link("exp") if _is_one_of(learner, _LOG_LINEAR) else None)
