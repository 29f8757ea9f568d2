"""Looks inside fitted ensembles, through the attributes that ours and other libraries' have."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from ensemble_kit.analysis.evaluation.fitting import Fitted
from ensemble_kit.analysis.evaluation.problem import Problem
from ensemble_kit.core.rules import Node
from ensemble_kit.data.containers import Table
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.validation import label_positions


def corrects_errors(model: object) -> bool:
    """Whether its members predict corrections to a starting score, and not the target."""
    return getattr(model, "learner_kind", None) == "regressor" or hasattr(model, "init_")


def _is_plain_average(model: object) -> bool:
    """Bagging without stages, as in scikit-learn. Its members take arrays and predict class positions."""
    return hasattr(type(model), "estimators_samples_") and not hasattr(model, "staged_predict")


def _unwrap(fitted: Fitted, data: Data) -> tuple[Any, Table, np.ndarray | None]:
    """The model at the end of any pipeline, its input, and its labels if the adapter has numbered them."""
    model, X, labels = fitted.learner, data.X, None
    if fitted.constant is not None:  # The fold had one class, so the model was never fitted.
        return None, X, None
    if hasattr(model, "learner") and not hasattr(model, "fit"):
        model, labels = model.learner, model.classes_
    while hasattr(model, "steps"):
        model, X = model[-1], model[:-1].transform(X) if len(model) > 1 else X
    return model, X, labels


def _like_targets(predicted: np.ndarray, labels: np.ndarray | None, data: Data) -> np.ndarray:
    predicted = np.ravel(predicted if labels is None else labels[predicted])
    return predicted if data.classes is None else label_positions(predicted, data.classes)


def stages(fitted: Fitted, data: Data) -> Iterator[tuple[int, np.ndarray]]:
    """Numbers of members, with the predictions of that many. Nothing, for a model that has no stages."""
    model, X, labels = _unwrap(fitted, data)
    for n_members, predicted in _raw_stages(model, X):
        yield n_members, _like_targets(predicted, labels, data)


def _raw_stages(model: Any, X: Table) -> Iterator[tuple[int, np.ndarray]]:
    if hasattr(model, "staged_predict"):
        with warnings.catch_warnings():
            # scikit-learn's AdaBoost drops the column names itself, and then complains of it.
            warnings.filterwarnings("ignore", "X does not have valid feature names, but AdaBoost")
            yield from enumerate(model.staged_predict(X), start=1)
    elif _is_plain_average(model):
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


def member_predictions(fitted: Fitted, data: Data, at_most: int) -> list[np.ndarray]:
    """What members, spread evenly through the ensemble, predict alone. Nothing, if they cannot do that."""
    model, X, labels = _unwrap(fitted, data)
    n_members = 0 if corrects_errors(model) else len(getattr(model, "estimators_", ()))
    chosen = np.linspace(0, n_members - 1, min(n_members, at_most)).round().astype(int)
    if _is_plain_average(model):
        found = [_sklearn_prediction(model, each) for each in _sklearn_outputs(model, X, chosen)]
    elif hasattr(model, "schema_"):  # Our members predict from the user's own table.
        found = [model.estimators_[position].predict(X) for position in chosen]
    elif hasattr(model, "estimator_weights_"):
        found = [model.estimators_[position].predict(_as_numbers(X)) for position in chosen]
    else:
        found = []
    return [_like_targets(each, labels, data) for each in found]


def _sklearn_outputs(model: Any, X: Table, positions: np.ndarray | None = None) -> Iterator[np.ndarray]:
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


def _as_numbers(X: Table) -> Table:
    return X if sparse.issparse(X) else np.asarray(X, dtype=float)


def tree_of(fitted: Any, index: int, problem: Problem) -> Node | None:
    """A member, or a lone tree, in words. Of a round that has a tree for each class, the first class's."""
    members = getattr(fitted, "estimators_", [fitted])
    if not 0 <= index < len(members):
        raise ValueError(f"index must be from 0 to {len(members) - 1}, not {index}.")
    member = members[index]
    if corrects_errors(fitted) and hasattr(member, "__getitem__") and not hasattr(member, "fit"):
        member = member[0]
    if hasattr(member, "describe"):
        return member.describe()
    if not hasattr(member, "tree_"):
        return None
    names = np.array(problem.names)
    # Ours gives a plugged-in tree its share of the columns under their names, where they have any.
    if hasattr(member, "feature_names_in_"):
        names = member.feature_names_in_
    elif len(getattr(fitted, "estimators_features_", ())):
        names = names[fitted.estimators_features_[index]]
    labels = getattr(fitted if _is_plain_average(fitted) else member, "classes_", None)
    return _describe_sklearn_tree(member.tree_, names, labels, problem)


def _describe_sklearn_tree(tree: Any, names: np.ndarray, labels: np.ndarray | None, problem: Problem) -> Node:
    left, right, values = tree.children_left, tree.children_right, tree.value[:, 0]
    if labels is not None:
        values = values @ np.eye(len(problem.classes))[label_positions(labels, problem.classes)]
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
