"""Brings what a file of format 1 holds up to the current format. The model then predicts the same bits.

The reader calls `upgrade` for each object, from the innermost out: the objects among its fields are already
current, and checked. Its arrays are not checked yet. To change a record, add a step for it to `_STEPS`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ensemble_kit.io.saving.member_checks import check_positions, require

Fields = dict[str, Any]


def upgrade(version: int, name: str, fields: Fields) -> tuple[str, Fields]:
    """The current name and fields of an object that a file of that version calls `name`."""
    if version > 1 or name not in _NAMES:
        return name, fields
    fields = _STEPS[name](fields) if name in _STEPS else fields
    name, renamed = _NAMES[name]
    return name, {renamed.get(key, key): value for key, value in fields.items()}


def _add_pooled_columns(fields: Fields) -> Fields:
    """A feature's statistics are now followed by a pooled column. The old trees do not use it, but those that
    a warm start adds will, and all trees of a model must have the same columns."""
    features, grades = fields["features"], fields["grades"]
    last_columns = {int(features[column]): column for column in grades}
    ends = np.array(list(last_columns.values()), dtype=np.intp) + 1
    return {
        "features": np.insert(features, ends, list(last_columns)),
        "is_set": np.insert(fields["is_set"], ends, True),
        "grades": {column + int((ends <= column).sum()): table for column, table in grades.items()},
        "pools": {
            end + n_before: np.zeros(len(grades[end - 1]), dtype=np.uint16)
            for n_before, end in enumerate(ends.tolist())
        },
    }


def _move_sets_out_of_thresholds(fields: Fields) -> Fields:
    """A set was the bits of its split's threshold, but for the missing values' bit."""
    encoding, splits = fields["encoding"], fields["splits"]
    old_columns = np.delete(np.arange(len(encoding.features)), list(encoding.frequent_codes))
    check_positions(splits["column"], len(old_columns), "a tree's columns")
    splits["column"] = old_columns[splits["column"]]
    is_set = encoding.is_set[splits["column"]]
    bits = splits["threshold"][is_set]
    require((bits == bits.clip(0, 2**32 - 1).round()).all(), "a set of categories is not valid")
    splits["threshold"][is_set] = 0
    return fields | {"sets": bits.astype(np.uint32) >> 1 << 1 | splits["missing_right"][is_set]}


_STEPS: dict[str, Callable[[Fields], Fields]] = {
    "Encoding": _add_pooled_columns,
    "Stump": _move_sets_out_of_thresholds,
    "Tree": _move_sets_out_of_thresholds,
}

#: Each record's name in format 2, and the fields whose names differ there.
_NAMES: dict[str, tuple[str, dict[str, str]]] = {
    "Abreast": ("side_by_side", {"parts": "members"}),
    "AdaptedMember": ("learner", {}),
    "Bag": ("draw", {"turn": "seed"}),
    "Balanced": ("balanced_sampler", {}),
    "Column": ("column", {}),
    "Committee": ("members", {}),
    "Encoding": ("tree_columns", {"grades": "statistics", "pools": "pooled_codes"}),
    "LinearMember": ("linear", {"encoding": "columns"}),
    "NumberedLabels": ("numbered_labels", {"classes_": "classes"}),
    "NumericEncoding": ("linear_columns", {}),
    "Schema": ("schema", {}),
    "StartingPoint": ("start", {}),
    "SteadyLogisticRegression": ("logistic", {}),
    "Stump": ("stump", {"encoding": "columns", "plain_threshold": "threshold"}),
    "Tree": ("tree", {"encoding": "columns"}),
    "Turn": ("draw_seed", {"index": "round"}),
    "WeightedDraw": ("draw_weights", {}),
}
