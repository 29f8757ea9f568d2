"""Importances by permutation on out-of-bag rows (Breiman, 2001)."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from ensemble_kit.data.dataset import Data
from ensemble_kit.data.labels import above_half
from ensemble_kit.data.rearranging import with_column_from
from ensemble_kit.data.schema import Column, Schema
from ensemble_kit.data.top_class import top_class
from ensemble_kit.ensembles.bags.draws import Bag
from ensemble_kit.jit.parallel import check_cancelled, each
from ensemble_kit.protocols import Member
from ensemble_kit.trees.predict.packed import pack_side_by_side
from ensemble_kit.trees.tree import Tree
from ensemble_kit.trees.tree_sum import NotASumOfTrees


def permutation_importances(
    members: Sequence[Member], bags: Sequence[Bag], data: Data, n_repeats: int, seed: int
) -> Bunch:
    def judge(index: int) -> np.ndarray | None:
        return _rises(members[index], bags[index], data, n_repeats, np.random.default_rng([seed, index]))

    _ = data.values, data.copies  # Found once, before the threads ask for them.
    found = [rises for rises in each(judge, range(len(bags))) if rises is not None]
    if not found:
        raise ValueError("No member left a row out: set bootstrap=True, or max_samples below 1.")
    rises = np.column_stack(found)
    return Bunch(importances=rises, importances_mean=rises.mean(axis=1), importances_std=rises.std(axis=1))


def _only_tree(member: Member, schema: Schema) -> Tree | None:
    with contextlib.suppress(NotASumOfTrees):
        match member.as_trees(schema) if hasattr(member, "as_trees") else None:
            case [tree]:
                return tree
    return None


def _rises(
    member: Member, bag: Bag, data: Data, n_repeats: int, random: np.random.Generator
) -> np.ndarray | None:
    """(n_features,) the rise in one member's loss."""
    rows, features = bag.left_out(data), bag.features()
    if rows is None:
        return None
    held_out = data.take(rows)
    table, schema, weights = held_out.X, data.schema, held_out.weights
    if bag.weighted is not None:  # Heavy rows are left out less often, so they count for more when they are.
        weights = weights / np.maximum(1 - bag.weighted.chance_drawn()[rows], 1 / len(data))
    if tree := _only_tree(member, schema):  # It reads numbers, so the table is encoded only once.
        features, member = tree.used_features, pack_side_by_side([tree])
        table = (
            np.array(held_out.values, dtype=float).T if isinstance(held_out.values, list) else held_out.values
        )
        schema = Schema(tuple(map(Column, range(len(schema)))), has_names=False)

    def loss(table: Any) -> float:
        check_cancelled()
        output = member.output(Data(table, schema))
        if data.label_classes is not None:
            return np.average((above_half(output) != held_out.y).mean(axis=1), weights=weights)
        if data.classes is None:
            return np.average(((output - held_out.targets) ** 2).mean(axis=1), weights=weights)
        return np.average(top_class(output) != held_out.y, weights=weights)

    before, rises = loss(table), np.zeros(len(schema))
    for order in [random.permutation(len(held_out)) for _ in range(n_repeats)]:
        for feature in range(len(schema)) if features is None else features.tolist():
            rises[feature] += loss(with_column_from(table, feature, order)) - before
    return rises / n_repeats
