"""An adapted member as trees, and in ONNX. Its learner is one of our estimators, or one of scikit-learn's."""

from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
from sklearn.base import is_classifier
from sklearn.frozen import FrozenEstimator

from ensemble_kit.core import scikit_learn
from ensemble_kit.core.estimator import Estimator
from ensemble_kit.core.explaining import Explainable
from ensemble_kit.core.exporting import NotExportable, OnnxTable, Tensor
from ensemble_kit.core.votes import vote
from ensemble_kit.data.schema import Schema
from ensemble_kit.data.validation import label_positions
from ensemble_kit.losses.links import Link
from ensemble_kit.trees.tree import constant_tree
from ensemble_kit.trees.tree_sum import InnerColumns, NotASumOfTrees, TreeSum

if TYPE_CHECKING:
    from ensemble_kit.core.adapter import AdaptedMember

_NOT_NUMBERS = "reads columns that are not plain numbers in training order"


def as_trees(member: "AdaptedMember", schema: Schema, link: Link | None) -> TreeSum:
    learner = _learner_of(member)
    name = type(learner).__name__
    if member.constant is not None:
        total, own_link = TreeSum.of(constant_tree(schema, [1.0]), schema), None
    elif isinstance(learner, Explainable):
        total, own_link = learner.scores_as_trees(), learner.combination()[1].link
        total = total.inside(_inner_columns(member, schema))
    elif scikit_learn.is_tree(learner) and is_classifier(learner) == (member.classes is not None):
        if not scikit_learn.reads_numbers(learner, schema, _features(member, schema)):
            raise NotASumOfTrees(f"{name} {_NOT_NUMBERS}")
        total, own_link = (
            TreeSum.of(scikit_learn.as_tree(learner, schema, _features(member, schema)), schema),
            None,
        )
    else:
        raise NotASumOfTrees(f"{name} is not a tree that can be read")
    if own_link != link or (member.gives_scores and member.constant is None):
        how = "is not linear in its trees" if link is None else "has another link than the outer loss"
        raise NotASumOfTrees(f"what the inner {name} predicts {how}")
    if member.classes is None and link is None and total.n_outputs != member.n_outputs:
        raise NotASumOfTrees(f"the inner {name} has {total.n_outputs} outputs, not {member.n_outputs}")
    if member.classes is None or link is not None:
        return total if member.scale == 1 else total.times(member.scale * np.eye(total.n_outputs))
    to_outer = _to_outer_classes(member)
    if total.n_outputs != len(to_outer):
        raise NotASumOfTrees(f"the inner {name} has no score for each class")
    return total.transformed(vote if member.votes else None).times(to_outer)


def write_onnx(member: "AdaptedMember", table: OnnxTable) -> Tensor:
    learner, features = _learner_of(member), _features(member, table.schema)
    name = type(learner).__name__
    if scikit_learn.is_tree(learner):
        as_trees(member, table.schema, None)  # Raises the reason why it was not written as a tree.
    if isinstance(learner, Estimator):
        table = table.inner(_inner_columns(member, table.schema))
        if member.gives_scores and not hasattr(learner, "write_onnx_scores"):
            raise NotExportable(f"the `decision_function` of {name} cannot be read")
        output = (
            member.learner.write_onnx_scores(table) if member.gives_scores else table.predictions(learner)
        )
    else:
        model = scikit_learn.as_linear_model(learner)
        if model is None:
            raise NotExportable(f"{name} is neither a tree nor a linear model that can be read")
        if not scikit_learn.reads_numbers(learner, table.schema, features):
            raise NotExportable(f"{name} {_NOT_NUMBERS}: wrap it in Encoded")
        if member.features is not None:
            columns = tuple(table.schema.columns[feature] for feature in features)
            table = table.inner(InnerColumns(attrs.evolve(table.schema, columns=columns), features))
        output = table.linked(table.linear(model.coefficients, model.intercepts), model.link)
        if member.classes is not None and model.link is not None:
            output = table.for_both_classes(output)
        elif member.classes is not None:
            output = Tensor(table.apply("Mul", output.name, [-1.0, 1.0]), 2) if output.width == 1 else output
            output = output if member.gives_scores else table.vote(output)
    if member.classes is None:
        return Tensor(table.apply("Mul", output.name, float(member.scale)), output.width)
    to_outer = _to_outer_classes(member)
    if output.width != len(to_outer) or (member.gives_scores and len(to_outer) != member.n_outputs):
        raise NotExportable(f"the inner {name} has no score for each class")
    output = table.vote(output) if member.votes else output
    return Tensor(table.apply("MatMul", output.name, to_outer), member.n_outputs)


def _learner_of(member: "AdaptedMember") -> Any:
    return member.learner.estimator if type(member.learner) is FrozenEstimator else member.learner


def _features(member: "AdaptedMember", schema: Schema) -> np.ndarray:
    return np.arange(len(schema)) if member.features is None else member.features


def _inner_columns(member: "AdaptedMember", schema: Schema) -> InnerColumns:
    """Those of a learner of ours. One that was fitted elsewhere may have them in another order."""
    theirs, features = member.learner.schema_, _features(member, schema)
    if theirs.has_names and schema.has_names:
        positions = {name: position for position, name in enumerate(schema.names)}
        features = np.array([positions[name] for name in theirs.names if name in positions])
    if len(features) != len(theirs):
        raise NotASumOfTrees(f"the inner {type(_learner_of(member)).__name__} was fitted on other columns")
    return InnerColumns(theirs, features)


def _to_outer_classes(member: "AdaptedMember") -> np.ndarray:
    """The matrix that puts the learner's classes in their places among the ensemble's."""
    assert member.classes is not None
    if member.constant is not None:
        return np.eye(member.n_outputs)[[member.constant]]
    try:
        return np.eye(member.n_outputs)[label_positions(member.learner.classes_, member.classes)]
    except KeyError as error:
        raise NotASumOfTrees(f"an inner model has the label {error}, which the outer one lacks") from None
