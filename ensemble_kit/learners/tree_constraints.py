"""A tree's settings as the engine takes them, and the monotone constraint for leaves that are refitted."""

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ensemble_kit.core.settings import is_integer, share_of
from ensemble_kit.data.schema import Schema
from ensemble_kit.trees.records import TREE_PARAMS

if TYPE_CHECKING:
    from ensemble_kit.learners.tree import _DecisionTree


def make_params(
    tree: "_DecisionTree",
    n_rows: int,
    n_outputs: int,
    is_gradient: bool,
    has_classes: bool,
    random_cuts: bool,
) -> np.ndarray:
    params = np.zeros(1, dtype=TREE_PARAMS)
    min_samples_leaf = min(share_of(tree.min_samples_leaf, n_rows, math.ceil), n_rows)
    max_depth = min(tree.max_depth or n_rows, n_rows)
    most_leaves = min(n_rows // min_samples_leaf, 2 ** min(max_depth, 40))
    max_leaves = min(tree.max_leaf_nodes or n_rows, most_leaves)
    least_decrease = tree.min_impurity_decrease * (1 - 1e-7)  # A decrease that equals it is enough.
    if tree.uses_entropy and (tree.l1_regularization or tree.l2_regularization):
        raise ValueError(
            f"l1_regularization and l2_regularization cannot go with criterion={tree.criterion!r}."
        )
    values = {
        "n_outputs": n_outputs,
        "max_depth": max_depth,
        "max_leaves": max_leaves,
        "best_first": max_leaves < most_leaves,
        "min_samples_leaf": min_samples_leaf,
        "min_samples_split": max(
            min(share_of(tree.min_samples_split, n_rows, math.ceil), n_rows + 1), 2 * min_samples_leaf
        ),
        "min_weight_fraction": tree.min_weight_fraction_leaf,
        "random_cuts": random_cuts,
        "l1": tree.l1_regularization,
        "l2": tree.l2_regularization,
        "min_gain": tree.min_split_gain,
        "min_gain_per_weight": least_decrease * gain_per_impurity(tree, n_outputs, has_classes),
        "uses_entropy": tree.uses_entropy,
        "needs_gain": is_gradient
        or max(tree.l1_regularization, tree.l2_regularization, tree.min_split_gain, least_decrease) > 0,
        "is_gradient": is_gradient,
        "count_mask": 2 ** n_rows.bit_length() - 1,
    }
    for name, value in values.items():
        params[name] = value
    params["is_unconstrained"] = not (
        values["needs_gain"]
        or tree.min_weight_fraction_leaf
        or tree.monotonic_cst is not None
        or tree.uses_entropy
    )
    return params


def gain_per_impurity(tree: "_DecisionTree", n_outputs: int, has_classes: bool) -> float:
    """A gain is the weight times the fall in impurity times this.

    Gains add up over several targets or labels, where impurity is their mean. Of two classes, as of a
    label's two values, they count only one.
    """
    if not has_classes:
        return n_outputs / 2 if tree.criterion == "gini" else n_outputs
    return 0.5 if n_outputs == 1 and not tree.uses_entropy else 1.0


def n_features_to_sample(max_features: str | float | None, n_features: int) -> int:
    if max_features is None:
        return n_features
    if isinstance(max_features, str):
        return max(1, int(math.sqrt(n_features) if max_features == "sqrt" else math.log2(max(n_features, 1))))
    return min(share_of(max_features, n_features), n_features)


def monotone_directions(constraint: Any, schema: Schema, n_outputs: int) -> np.ndarray:
    """-1, 0 or 1 for each feature."""
    directions = np.zeros(len(schema), dtype=np.int64)
    if constraint is None:
        return directions
    if not hasattr(constraint, "items") and len(constraint) != len(schema):
        raise ValueError(f"monotonic_cst has {len(constraint)} entries, but X has {len(schema)} columns.")
    for key, direction in constraint.items() if hasattr(constraint, "items") else enumerate(constraint):
        (feature,) = schema.locate([key], "monotonic_cst")
        column = schema.columns[feature]
        if direction not in (-1, 0, 1):
            raise ValueError(
                f"monotonic_cst must be -1, 0 or 1, but is {direction!r} for column {column.name!r}."
            )
        if direction and column.kind == "category":
            raise ValueError(
                f"monotonic_cst cannot apply to column {column.name!r}: its categories have no order."
            )
        directions[feature] = direction
    if directions.any() and n_outputs > 1:
        raise ValueError("monotonic_cst needs one target or two classes.")
    return directions


def interaction_pairs(constraint: Any, schema: Schema) -> np.ndarray:
    """(n, 2) pairs of group and feature."""
    features = range(len(schema))
    groups: list[Sequence[int]] = []
    if isinstance(constraint, str):
        if constraint not in ("pairwise", "no_interactions"):
            raise ValueError(
                f"interaction_cst must be 'pairwise', 'no_interactions' or groups, not {constraint!r}."
            )
        groups = list(itertools.combinations(features, 2 if constraint == "pairwise" else 1))
    elif constraint is not None:
        if any(isinstance(group, str) or is_integer(group) for group in constraint):
            raise ValueError(
                f"interaction_cst must be a list of groups, such as [[0, 1], [2]], not {constraint!r}."
            )
        groups = [schema.locate(group, "interaction_cst") for group in constraint]
        groups.append(sorted(set(features).difference(*groups)))
    pairs = [(number, feature) for number, group in enumerate(groups) for feature in group]
    return np.array(pairs, dtype=np.int64).reshape(-1, 2)


def make_monotone(
    splits: np.ndarray,
    directions: np.ndarray,
    leaf_nodes: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Leaf values, clipped so that none on a monotone split's low side passes any on its high side."""
    sums = np.zeros((2 * len(splits) + 1, 2))
    sums[leaf_nodes] = np.column_stack([values * weights, weights])
    for number in reversed(range(len(splits))):
        sums[splits["node"][number]] = sums[2 * number + 1] + sums[2 * number + 2]
    bounds = np.tile([-np.inf, np.inf], (len(sums), 1))
    for number, (node, column) in enumerate(splits[["node", "column"]].tolist()):
        children = [2 * number + 1, 2 * number + 2]
        bounds[children] = bounds[node]
        if directions[column]:
            low, high = children[:: directions[column]]
            bounds[low, 1] = bounds[high, 0] = np.clip(sums[node, 0] / sums[node, 1], *bounds[node])
    return np.clip(values, *bounds[leaf_nodes].T)
