"""Importances by permutation on out-of-bag rows (Breiman, 2001)."""

import functools
import zlib
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from ensemble_kit.core.aggregation import top_class
from ensemble_kit.core.settings import SEED, draw_seed, integer
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.rearranging import with_column_from
from ensemble_kit.data.schema import Column, Schema
from ensemble_kit.parallel import check_cancelled, each, threads
from ensemble_kit.trees.tree import Tree


class Permutable:
    """For ensembles that have `bags_`."""

    def oob_permutation_importance(
        self: Any, X: Any, y: Any, sample_weight: Any = None, *, n_repeats: int = 1, random_state: Any = 0
    ) -> Bunch:
        """How much worse each member does on the rows that it did not draw, when one feature is shuffled.

        Pass what `fit` was given: the model keeps no training rows. The loss is the error rate, or the mean
        squared error. The result has `importances` (n_features, n_members), and their `importances_mean` and
        `importances_std` over the members. A member that drew every row is left out.
        """
        self._check_fitted()
        for name, value, allowed in (
            ("n_repeats", n_repeats, integer(1)),
            ("random_state", random_state, SEED),
        ):
            if not allowed.accepts(value):
                raise ValueError(f"{name} must be {allowed.description}, not {value!r}.")
        data, present = self._intake().read(X, y, sample_weight)
        if zlib.crc32(np.ascontiguousarray(data.y).data, zlib.crc32(present.data)) != self.rows_checksum_:
            raise ValueError(
                "Out-of-bag importances need the rows that all members were fitted on, in the same order and "
                "with the same weights. For other rows, use sklearn.inspection.permutation_importance."
            )
        data.values  # noqa: B018 - converted once, before the threads ask for it
        judge = functools.partial(_rises, self, data, n_repeats, draw_seed(random_state))
        with threads(self.n_jobs):
            found = [rises for rises in each(judge, range(len(self.bags_))) if rises is not None]
        if not found:
            raise ValueError("No member left a row out: set bootstrap=True, or max_samples below 1.")
        rises = np.column_stack(found)
        return Bunch(
            importances=rises, importances_mean=rises.mean(axis=1), importances_std=rises.std(axis=1)
        )


def _rises(model: Any, data: Data, n_repeats: int, seed: int, index: int) -> np.ndarray | None:
    """(n_features,) the rise in one member's loss."""
    bag, member = model.bags_[index], model.committee_.members[index]
    rows, features = bag.left_out(data), bag.features()
    if rows is None:
        return None
    held_out = data.take(rows)
    table, schema, weights = held_out.X, data.schema, held_out.weights
    if bag.weighted is not None:  # Heavy rows are left out less often, so they count for more when they are.
        weights = weights / np.maximum(1 - bag.weighted.chance_drawn()[rows], 1 / len(data))
    if isinstance(member, Tree):  # It reads numbers, so the table need not be encoded again for each feature.
        features, member = (
            np.unique(member.encoding.features[member.splits["column"]]),
            Tree.pack([member], np.ones(1)),
        )
        table = (
            np.array(held_out.values, dtype=float).T if isinstance(held_out.values, list) else held_out.values
        )
        schema = Schema(tuple(map(Column, range(len(schema)))), has_names=False)

    def loss(table: Any) -> float:
        check_cancelled()
        output = member.output(Data(table, schema))
        if data.classes is None:
            return np.average(((output - held_out.targets) ** 2).mean(axis=1), weights=weights)
        return np.average(top_class(output) != held_out.y, weights=weights)

    random, before, rises = np.random.default_rng([seed, index]), loss(table), np.zeros(len(schema))
    for order in [random.permutation(len(held_out)) for _ in range(n_repeats)]:
        for feature in range(len(schema)) if features is None else features.tolist():
            rises[feature] += loss(with_column_from(table, feature, order)) - before
    return rises / n_repeats
