"""The records of a model file. Their names and their fields' names belong to the format, not to our classes.

Public estimators and losses need no entry: they are stored under their public names.
"""

from collections.abc import Callable
from typing import Any

import attrs

from ensemble_kit import ensembles, learners, losses
from ensemble_kit.core.adapter import AdaptedMember
from ensemble_kit.core.committee import Committee
from ensemble_kit.core.estimator import Estimator
from ensemble_kit.core.members import SideBySide
from ensemble_kit.core.numbered_labels import NumberedLabels
from ensemble_kit.core.run import Turn
from ensemble_kit.data.encoding import Encoding
from ensemble_kit.data.numeric import NumericEncoding
from ensemble_kit.data.schema import Column, NumberedColumns, Schema
from ensemble_kit.ensembles.bags.draws import Bag, Balanced, WeightedDraw
from ensemble_kit.ensembles.starting_point import StartingPoint
from ensemble_kit.io.saving import checks, member_checks
from ensemble_kit.learners.isolation import IsolationTree
from ensemble_kit.learners.linear import LinearMember
from ensemble_kit.learners.logistic import SteadyLogisticRegression
from ensemble_kit.learners.network import NetworkMember, Ramps
from ensemble_kit.learners.stump_trainer import Stump
from ensemble_kit.trees.linear_leaves import LinearLeaves
from ensemble_kit.trees.tree import Tree


@attrs.frozen
class Record:
    name: str
    cls: type
    #: The stored fields, as words. "stored=own" is for one whose attribute has another name. With None,
    #: it is an estimator or a loss, and its attributes keep their names.
    fields: str | None = None
    check: Callable[[Any], None] | None = None  #: raises an error if an object does not hold together
    #: Stored once, however many members use it. Few records are, so a small file cannot be a huge model.
    is_shared: bool = False

    @property
    def attributes(self) -> dict[str, str]:
        """The attribute for each stored field."""
        return {word.split("=")[0]: word.split("=")[-1] for word in (self.fields or "").split()}


_TREE = "columns=encoding splits sets values value_rows leaf_weights gain_unit deviations linear"
# fmt: off
RECORDS = (
    Record("schema", Schema, "columns has_names", checks.check_schema),
    Record("column", Column, "name kind categories was_empty was_text reading", checks.check_column),
    Record("numbered_columns", NumberedColumns, "size", checks.check_numbered_columns),
    Record("members", Committee, "members weights reweightings", checks.check_committee),
    Record("side_by_side", SideBySide, "members=parts", member_checks.check_side_by_side),
    Record("start", StartingPoint, "loss constant model offset exposure shift", checks.check_start),
    Record("tree", Tree, _TREE, member_checks.check_tree),
    Record("stump", Stump, f"{_TREE} threshold=plain_threshold", member_checks.check_tree),
    Record("tree_columns", Encoding, "features is_set statistics pooled_codes=frequent_codes",
           member_checks.check_encoding, is_shared=True),
    Record("linear_leaves", LinearLeaves, "features coefficients centres lows highs",
           member_checks.check_linear_leaves),
    Record("isolation_tree", IsolationTree, "max_depth"),
    Record("linear", LinearMember, "columns=encoding coefficients intercepts", member_checks.check_linear),
    Record("linear_columns", NumericEncoding, "features marks statistics is_sparse",
           member_checks.check_numeric_encoding, is_shared=True),
    Record("network", NetworkMember, "ramps layers classifies", member_checks.check_network),
    Record("ramps", Ramps, "columns=encoding positions=columns lows highs", member_checks.check_ramps),
    Record("logistic", SteadyLogisticRegression, None, checks.check_logistic),
    Record("learner", AdaptedMember,
           "learner features classes n_outputs votes scale seen constant gives_scores",
           member_checks.check_adapted),
    Record("numbered_labels", NumberedLabels, "learner classes=classes_", checks.check_numbered_labels),
    Record("draw", Bag,
           "seed=turn bootstrap n_rows size n_parts n_features n_drawn_features sampled weighted "
           "replaces_features",
           checks.check_bag),
    Record("draw_seed", Turn, "ensemble_seed round=index attempt"),
    Record("draw_weights", WeightedDraw, "expected replace", is_shared=True),
    Record("balanced_sampler", Balanced, "replace"),
)
# fmt: on

_PUBLIC = [getattr(module, name) for module in (ensembles, learners, losses) for name in module.__all__]
BY_NAME = {cls.__name__: Record(cls.__name__, cls) for cls in filter(attrs.has, _PUBLIC)}
BY_NAME |= {record.name: record for record in RECORDS}
BY_CLASS = {record.cls: record for record in BY_NAME.values()}


def check_object(value: object) -> None:
    """Raises an error if an object does not hold together. Its parts have been checked before it."""
    if isinstance(value, Estimator):
        checks.check_estimator(value)
    elif check := BY_CLASS[type(value)].check:
        check(value)
