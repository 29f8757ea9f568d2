"""Checks that an object from a file holds together. Its parts have been checked before it."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from ensemble_kit import losses
from ensemble_kit.core.adapter import AdaptedMember
from ensemble_kit.core.committee import Committee
from ensemble_kit.core.ensemble import Ensemble
from ensemble_kit.core.estimator import Estimator
from ensemble_kit.core.numbered_labels import NumberedLabels
from ensemble_kit.core.run import Turn
from ensemble_kit.core.settings import JOBS, LEARNER, is_integer
from ensemble_kit.data.labels import is_multilabel
from ensemble_kit.data.limits import MAX_CLASSES, MAX_COLUMNS, MAX_ROWS
from ensemble_kit.data.numeric import NumericEncoding
from ensemble_kit.data.schema import Column, NumberedColumns, Schema
from ensemble_kit.ensembles import BaggingClassifier, VotingClassifier
from ensemble_kit.ensembles.bags.bagged import Bagged
from ensemble_kit.ensembles.bags.draws import Bag, WeightedDraw
from ensemble_kit.ensembles.forest import RandomForestClassifier, RandomForestRegressor
from ensemble_kit.ensembles.gradient_boosting import GradientBoosting
from ensemble_kit.ensembles.named import NamedEnsemble
from ensemble_kit.ensembles.stacking import Stacking
from ensemble_kit.ensembles.starting_point import StartingPoint
from ensemble_kit.io.saving import member_checks
from ensemble_kit.io.saving.member_checks import (
    check_array,
    check_members,
    check_positions,
    is_built_in,
    is_position,
    require,
)
from ensemble_kit.learners import Encoded, LinearRegressor
from ensemble_kit.learners.linear import LinearMember
from ensemble_kit.learners.standalone import Standalone
from ensemble_kit.trees.tree import Tree

_INNER_FAULT = "an inner learner does not fit its model"
_KINDS = ("number", "date", "duration", "category", "ordered", "other")


def check_column(column: Column) -> None:
    require(column.kind in _KINDS, "a column is of an unknown kind")
    require(isinstance(column.reading, dict | None), "a column's reading is not one")
    for key, value in (column.reading or {}).items():
        words = value if key == "missing" and isinstance(value, list) else [value]
        require(all(isinstance(word, str) for word in words), "a column's reading is not text")
    if column.kind in ("category", "ordered"):
        categories = column.categories
        require(type(categories) is tuple and len(set(categories)) == len(categories), "categories repeat")
    else:
        require(column.categories is None, "a column of numbers has categories")


def check_numbered_labels(model: NumberedLabels) -> None:
    require(hasattr(model.learner, "predict"), "a member's learner cannot predict")
    check_array(model.classes_, "biufmMSUO", (None,), "a member's labels")


def check_numbered_columns(columns: NumberedColumns) -> None:
    require(type(columns.size) is int and 0 < columns.size <= MAX_COLUMNS, "the number of columns is wrong")


def check_schema(schema: Schema) -> None:
    if type(schema.columns) is NumberedColumns and schema.has_names is False:
        return
    require(type(schema.columns) is tuple and isinstance(schema.has_names, bool), "the schema is not one")
    require(all(type(column) is Column for column in schema.columns), "a column is not one")
    require(len(set(schema.names)) == len(schema), "column names repeat")


def check_committee(committee: Committee) -> None:
    require(type(committee.members) is tuple and committee.members, "there are no members")
    check_array(committee.weights, float, (len(committee.members),), "the members' weights", finite=True)
    if committee.reweightings is not None:
        check_array(committee.reweightings, float, (None, 3), "the earlier weights", finite=True)
        require(committee.reweightings[:, 1].min(initial=0) >= 0, "an earlier weight has no member")


def check_bag(bag: Bag) -> None:
    require(type(bag.turn) is Turn, "a draw has no seed")
    require(
        is_position(bag.turn.ensemble_seed, np.inf) and is_position(bag.turn.index, bag.n_parts),
        "a draw's seed is not valid",
    )
    require(bag.bootstrap in (True, False, None, "unique", "partition"), "a draw is of an unknown kind")
    require(isinstance(bag.replaces_features, bool), "a draw of features is of an unknown kind")
    most = bag.n_rows if bag.bootstrap in (False, "partition") else MAX_ROWS
    for count, limit in ((bag.n_rows, MAX_ROWS), (bag.size, most), (bag.n_drawn_features, bag.n_features)):
        require(is_integer(count) and 1 <= count <= limit, "a draw's size is out of range")
    require(is_integer(bag.n_parts) and is_integer(bag.n_features), "a draw's size is not an integer")
    if bag.bootstrap is None or bag.sampled is not None:
        check_array(bag.sampled, "u", (bag.n_rows,), "a draw's counts")
    if bag.weighted is not None:
        require(type(bag.weighted) is WeightedDraw, "a draw's weights are of an unknown kind")
        check_array(bag.weighted.expected, float, (bag.n_rows,), "a draw's weights", finite=True)


def check_logistic(model: Any) -> None:
    if hasattr(model, "coef_"):
        check_array(model.classes_, "biufmMSUO", (None,), "the labels")
        n_scores = len(model.classes_) if len(model.classes_) > 2 else 1
        require(is_integer(model.n_features_in_), "n_features_in_ is wrong")
        check_array(model.coef_, "f", (n_scores, model.n_features_in_), "the coefficients", finite=True)
        check_array(model.intercept_, "f", (n_scores,), "the intercepts", finite=True)


def check_estimator(model: Estimator) -> None:
    if not hasattr(model, "schema_"):
        return  # Not fitted: a setting of another estimator.
    schema = model.schema_
    require(type(schema) is Schema and len(schema), "there is no schema")
    require(
        is_integer(model.n_features_in_) and model.n_features_in_ == len(schema), "n_features_in_ is wrong"
    )
    if hasattr(model, "feature_names_in_"):
        require(model.feature_names_in_.tolist() == schema.names, "feature_names_in_ is not the schema's")
    if not isinstance(model, Encoded):
        require(hasattr(model, "classes_") == is_classifier(model), "only and all classifiers have labels")
    if is_multilabel(getattr(model, "classes_", None)):
        check_array(model.classes_, "biuf", (None, 2), "the labels")
        require(len(model.classes_) > 1 and (model.classes_ == [0, 1]).all(), "the labels are not 0 and 1")
    elif hasattr(model, "classes_"):
        check_array(model.classes_, "biufmMSUO", (None,), "the labels")
        require(0 < len(set(model.classes_)) == len(model.classes_) <= MAX_CLASSES, "labels repeat or lack")
    if isinstance(model, Ensemble):
        _check_ensemble(model)
    elif isinstance(model, Standalone):
        kind = LinearMember if isinstance(model, LinearRegressor) else Tree
        require(isinstance(model.member_, kind) or not is_built_in(model), "the member is of another kind")
        _check_width(model, check_members([model.member_], schema))
    elif isinstance(model, Encoded):
        encoding = model.encoding_
        require(type(encoding) is NumericEncoding and len(encoding.statistics) == len(schema), "no encoding")
        _check_width(model, _check_inner(model.member_))
        require(LEARNER.accepts(model.estimator), "Encoded has no learner")
        require(hasattr(model, "classes_") == (model.member_.classes is not None), "the labels are missing")


def _check_width(model: Estimator, width: int | None, link: object = None) -> None:
    """A classifier has a score for each class or, through a link, one for two. A subclass may have any."""
    if width is not None and hasattr(model, "classes_") and is_built_in(model):
        n_classes = len(model.classes_)
        is_one_for_two = (
            link is not None and width == 1 and n_classes <= 2 and not is_multilabel(model.classes_)
        )
        require(width == n_classes or is_one_for_two, f"a member has {width} outputs, not {n_classes}")
    if isinstance(link, losses.Link) and link.function == "softmax":
        require(width != 1, "the loss is for other scores")


def _check_inner(member: object) -> int:
    """Returns its number of outputs."""
    if type(member) is not AdaptedMember or member.features is not None:
        raise ValueError(_INNER_FAULT)
    return member.n_outputs


def _check_ensemble(model: Ensemble) -> None:
    require(type(model.committee_) is Committee, "there are no members")
    require(
        JOBS.accepts(model.n_jobs) and is_position(model.seed_, np.inf), "n_jobs or the seed is not valid"
    )
    members: list[Any] = list(model.committee_.members)
    require(all(type(values) is np.ndarray for values in model.history_.values()), "the history is not one")
    width = check_members(members, model.schema_)
    if isinstance(model, GradientBoosting):
        require(type(model.init_) is StartingPoint, "there is no starting point")
        require(_is_loss(model.loss_), "the loss is not one")
    if is_built_in(model) or isinstance(model, GradientBoosting):  # Else `aggregation` may be any code.
        declared = model.aggregation
        _check_width(model, width, declared.link)
        if isinstance(declared.start, StartingPoint):
            _check_start_fits(declared.start, model, width)
    if isinstance(model, RandomForestClassifier | RandomForestRegressor) and is_built_in(model):
        require(all(type(member) is Tree for member in members), "a forest's member is not a tree")
    if isinstance(model, BaggingClassifier | VotingClassifier):
        require(model.voting_ in ("soft", "hard"), "the voting is of an unknown kind")
    if isinstance(model, Bagged):
        _check_bags(model)
    if isinstance(model, NamedEnsemble):
        names = model.names_
        require(len(names) >= len(members) and all(isinstance(n, str) for n in names), "members lack names")
    else:
        require(hasattr(model, "estimator_"), "there is no learner")
    if isinstance(model, Stacking):
        require(isinstance(model.passthrough_, bool | np.bool_), "passthrough_ is not a boolean")
        if hasattr(model, "probability_floors_"):
            check_array(model.probability_floors_, float, (len(members),), "the floors", finite=True)
        require(width in (None, _check_inner(model.final_member_)), _INNER_FAULT)


def _check_bags(model: Bagged) -> None:
    bags = model.bags_
    require(type(bags) is list and len(bags) == len(model.committee_.members), "members lack their draws")
    require(all(type(bag) is Bag and bag.n_features == len(model.schema_) for bag in bags), "a draw is wrong")
    check_positions(model.absent_rows_, MAX_ROWS, "the rows of weight 0")


def _is_loss(loss: object) -> bool:
    return hasattr(loss, "gradient") or hasattr(loss, "bind")


def check_start(start: StartingPoint) -> None:
    check_array(start.constant, float, (None,), "the starting scores", finite=True)
    if isinstance(start.shift, np.ndarray):
        check_array(start.shift, float, start.constant.shape, "the shifts of the scores", finite=True)
    else:
        require(member_checks.is_finite(start.shift), "the shift of the scores is no number")
    require(_is_loss(start.loss), "the loss is not one")


def _check_start_fits(start: StartingPoint, model: Ensemble, width: int | None) -> None:
    require(width in (None, len(start.constant)), "the starting scores are not the members'")
    columns = model.schema_.columns
    for feature in start.columns:
        is_number = is_position(feature, len(columns)) and columns[feature].kind == "number"
        require(is_number, "the offset or exposure is not a column of numbers")
    if start.model is not None:
        _check_width(model, _check_inner(start.model))
