"""Looks inside fitted ensembles: ours, scikit-learn's and, as far as they allow, XGBoost's and LightGBM's."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import ensemble as sklearn_ensemble
from sklearn.pipeline import Pipeline

from ensemble_kit.analysis.contest.fitting import NumberedLabels, predict, standardise
from ensemble_kit.analysis.contest.problem import Problem
from ensemble_kit.core.ensemble import Ensemble
from ensemble_kit.core.members import AbreastView
from ensemble_kit.learners.rules import Node

# These have no staged prediction. Their members take arrays and predict the positions of classes.
SKLEARN_AVERAGES = (
    sklearn_ensemble.BaggingClassifier,
    sklearn_ensemble.BaggingRegressor,
    sklearn_ensemble.ExtraTreesClassifier,
    sklearn_ensemble.ExtraTreesRegressor,
    sklearn_ensemble.RandomForestClassifier,
    sklearn_ensemble.RandomForestRegressor,
)
SKLEARN_ADABOOST = sklearn_ensemble.AdaBoostClassifier, sklearn_ensemble.AdaBoostRegressor
SKLEARN_BOOSTING = sklearn_ensemble.GradientBoostingClassifier, sklearn_ensemble.GradientBoostingRegressor


def unwrap(fitted: Any, X: Any) -> tuple[Any, Any]:
    """The last step of a pipeline, and the input that it gets."""
    while isinstance(fitted, Pipeline):
        fitted, X = fitted[-1], fitted[:-1].transform(X) if len(fitted) > 1 else X
    return fitted, X


def corrects_errors(model: Any) -> bool:
    """Whether its members predict corrections to each other, and not the target."""
    return getattr(model, "learns_gradients", False) or isinstance(model, SKLEARN_BOOSTING)


def stages(fitted: Any, X: Any, problem: Problem) -> Iterator[tuple[int, np.ndarray]]:
    """Numbers of members, with the predictions of that many. Nothing, for a model that has no stages."""
    labels = None
    if isinstance(fitted, NumberedLabels):
        fitted, labels = fitted.estimator_, fitted.classes_
    model, X = unwrap(fitted, X)
    for n_members, predicted in _raw_stages(model, X):
        yield n_members, standardise(predicted if labels is None else labels[predicted], X.shape[0], problem)


def _raw_stages(model: Any, X: Any) -> Iterator[tuple[int, np.ndarray]]:
    if hasattr(model, "staged_predict"):
        with warnings.catch_warnings():
            # scikit-learn's AdaBoost drops the column names itself, and then complains of it.
            warnings.filterwarnings("ignore", "X does not have valid feature names, but AdaBoost")
            yield from enumerate(model.staged_predict(X), start=1)
    elif isinstance(model, SKLEARN_AVERAGES):
        total: Any = 0
        for n_members, output in enumerate(_sklearn_outputs(model, X), start=1):
            total = total + output
            yield n_members, _sklearn_prediction(model, total / n_members)
    elif hasattr(model, "get_booster"):
        for n_members in _some_counts(model.get_booster().num_boosted_rounds()):
            yield n_members, model.predict(X, iteration_range=(0, n_members))
    elif hasattr(model, "booster_"):
        for n_members in _some_counts(model.booster_.current_iteration()):
            yield n_members, model.predict(X, num_iteration=n_members)


def _some_counts(n_members: int) -> list[int]:
    """Each of these stages costs a whole prediction."""
    return np.unique(np.geomspace(1, n_members, 30).round().astype(int)).tolist()


def member_predictions(fitted: Any, X: Any, problem: Problem, at_most: int) -> list[np.ndarray]:
    """What members, spread evenly through the ensemble, predict alone. Nothing, if they cannot do that."""
    model, X = unwrap(fitted, X)
    if corrects_errors(model) or not isinstance(model, (Ensemble, *SKLEARN_AVERAGES, *SKLEARN_ADABOOST)):
        return []
    n_members = len(model.estimators_)
    chosen = np.linspace(0, n_members - 1, min(n_members, at_most)).round().astype(int)
    if isinstance(model, SKLEARN_AVERAGES):
        outputs = _sklearn_outputs(model, X, chosen)
        return [standardise(_sklearn_prediction(model, each), X.shape[0], problem) for each in outputs]
    X = _as_numbers(X) if isinstance(model, SKLEARN_ADABOOST) else X
    return [predict(model.estimators_[position], X, problem) for position in chosen]


def _sklearn_outputs(model: Any, X: Any, positions: Any = None) -> Iterator[np.ndarray]:
    """Each member's share in the average: its prediction, or a probability for each class."""
    X = _as_numbers(X)
    for position in range(len(model.estimators_)) if positions is None else positions:
        member = model.estimators_[position]
        seen = X[:, model.estimators_features_[position]] if hasattr(model, "estimators_features_") else X
        if not hasattr(model, "classes_"):
            yield member.predict(seen)
        elif hasattr(member, "predict_proba"):
            yield member.predict_proba(seen) @ np.eye(len(model.classes_))[member.classes_.astype(int)]
        else:
            yield np.eye(len(model.classes_))[member.predict(seen).astype(int)]


def _sklearn_prediction(model: Any, output: np.ndarray) -> np.ndarray:
    return model.classes_[output.argmax(axis=1)] if output.ndim == 2 else output


def _as_numbers(X: Any) -> Any:
    return X if sparse.issparse(X) else np.asarray(X, dtype=float)


def tree_of(fitted: Any, index: int, problem: Problem) -> Node | None:
    """A member, or a lone tree, in words. Of a round that has a tree for each class, the first class's."""
    members = getattr(fitted, "estimators_", [fitted])
    if not 0 <= index < len(members):
        raise ValueError(f"index must be from 0 to {len(members) - 1}, not {index}.")
    member = members[index][0] if isinstance(members[index], AbreastView | np.ndarray) else members[index]
    if hasattr(member, "describe"):
        return member.describe()
    if not hasattr(member, "tree_"):
        return None
    names = np.array(problem.data.names)
    # Ours gives a plugged-in tree its share of the columns under their names, where they have any.
    if hasattr(member, "feature_names_in_"):
        names = member.feature_names_in_
    elif len(getattr(fitted, "estimators_features_", ())):
        names = names[fitted.estimators_features_[index]]
    labels = getattr(fitted if isinstance(fitted, SKLEARN_AVERAGES) else member, "classes_", None)
    return _describe_sklearn_tree(member.tree_, names, labels, problem)


def _describe_sklearn_tree(tree: Any, names: np.ndarray, labels: Any, problem: Problem) -> Node:
    left, right, values = tree.children_left, tree.children_right, tree.value[:, 0]
    if labels is not None:
        values = values @ np.eye(len(problem.classes))[problem.codes(labels)]
    conditions = {0: ""}
    for node in np.flatnonzero(left >= 0).tolist():
        for child, sign in (left[node], "<="), (right[node], ">"):
            conditions[child] = f"{names[tree.feature[node]]} {sign} {tree.threshold[node]:.6g}"
    nodes: dict[int, Node] = {}
    for node in reversed(range(tree.node_count)):  # Children come after their parent.
        value = values[node]
        words = (
            f"{value[0]:.6g}" if labels is None else f"{problem.classes[value.argmax()]} ({value.max():.0%})"
        )
        children = (nodes.pop(left[node]), nodes.pop(right[node])) if left[node] >= 0 else ()
        nodes[node] = Node(
            conditions[node], tree.weighted_n_node_samples[node], tuple(value), words, children
        )
    return nodes[0]
