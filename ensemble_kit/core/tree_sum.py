"""Sees a fitted model as a weighted sum of trees, if it is one. SHAP and ONNX both start from here."""

import functools
from typing import Any

import attrs
import numpy as np
from sklearn.frozen import FrozenEstimator

from ensemble_kit.core.adapter import AdaptedMember
from ensemble_kit.core.explaining import Explainable
from ensemble_kit.core.members import SideBySide
from ensemble_kit.core.votes import vote
from ensemble_kit.data.schema import Schema
from ensemble_kit.data.validation import label_positions
from ensemble_kit.ensembles.starting_point import StartingPoint
from ensemble_kit.losses import Link
from ensemble_kit.trees.shap.explainer import Explainer, Term
from ensemble_kit.trees.tree import Tree

_PREDICTING = ("predict", "predict_proba", "decision_function", "probabilities", "predictions", "aggregate")


class NotASumOfTrees(ValueError, AttributeError):
    """It is an `AttributeError` too, so that `hasattr(model, "expected_value_")` tells which models are."""


@attrs.define(eq=False, slots=False)
class Part:
    """The trees of one model. That is the outermost, or one of ours that serves as its learner or `init`."""

    schema: Schema
    features: np.ndarray  #: where each of its features is among the outermost model's
    terms: list[Term] = attrs.field(factory=list)  #: only trees that have a split
    #: Each adds one feature, or its logarithm, times a weight, to the only output.
    offsets: list[tuple[StartingPoint, float]] = attrs.field(factory=list)

    @functools.cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.terms)


@attrs.frozen(eq=False)
class _Place:
    """Where a model's outputs go: output j, times `weights[j]`, adds to the sum's `outputs[j]`."""

    features: np.ndarray
    outputs: np.ndarray
    weights: np.ndarray

    def select(self, columns: Any, scale: float = 1.0) -> "_Place":
        return _Place(self.features, self.outputs[columns], self.weights[columns] * scale)


class TreeSum:
    """The model's scores (n, k), times `mixing`, are `(constant + the parts) / divisor`.

    `mixing` gives a number for each score, and then there is one output: their weighted sum.
    """

    def __init__(self, model: Any, mixing: list[float] | None = None) -> None:
        width = n_scores(model)
        place = _Place(np.arange(model.n_features_in_), np.arange(width), np.ones(width))
        if mixing:
            place = _Place(place.features, np.zeros(width, dtype=int), np.array(mixing))
        self.parts: list[Part] = []
        self.constant = np.zeros(1 if mixing else width)
        self.divisor = _rule_of(
            model
        ).divisor  # Kept apart, so that votes add up exactly, and ties stay ties.
        self._add_model(model, place.select(slice(None), self.divisor))

    @functools.cached_property
    def mean(self) -> np.ndarray:
        """(k,) the outputs for a row of which nothing is known. Offsets count as 0."""
        total = self.constant.copy()
        for term in (term for part in self.parts for term in part.terms):
            np.add.at(total, term.outputs, term.mean)
        return total / self.divisor

    def _add_model(self, model: Any, place: _Place, votes: bool = False) -> None:
        part, rule = Part(model.schema_, place.features), _rule_of(model)
        self.parts.append(part)
        place = attrs.evolve(place, weights=place.weights / rule.divisor)
        if not hasattr(model, "committee_"):
            return self._add_member(model.member_, part, place, votes)
        for member, weight in zip(model.committee_.members, model.committee_.weights, strict=True):
            self._add_member(member, part, place.select(slice(None), weight), rule.votes)
        if hasattr(model, "init_"):
            self._add_start(model.init_, part, place)

    def _add_member(self, member: Any, part: Part, place: _Place, votes: bool) -> None:
        if isinstance(member, SideBySide):
            for output, one in enumerate(member.parts):
                self._add_member(one, part, place.select([output]), votes)
        elif isinstance(member, Tree):
            tree = member.as_votes() if votes else member
            if len(tree.splits):
                part.terms.append(Term(tree, place.outputs, place.weights))
            else:
                np.add.at(self.constant, place.outputs, tree.leaf_values[0] * place.weights)
        elif isinstance(member, AdaptedMember):
            self._add_adapted(member, part, place, votes or member.votes)
        else:
            raise NotASumOfTrees(f"{type(member).__name__} is not a built-in tree")

    def _add_adapted(self, member: AdaptedMember, part: Part, place: _Place, votes: bool) -> None:
        if member.constant is not None:
            self.constant[place.outputs[member.constant]] += place.weights[member.constant]
            return
        learner = _learner_of(member)
        name = type(learner).__name__
        if not _rule_of(learner).is_prediction or (votes and hasattr(learner, "committee_")):
            raise NotASumOfTrees(
                f"what the inner {name} {'votes' if votes else 'predicts'} is not linear in its trees"
            )
        columns = slice(None) if member.classes is None else label_positions(learner.classes_, member.classes)
        self._add_model(learner, _inside(member, part, place.select(columns, member.scale)), votes)

    def _add_start(self, start: StartingPoint, part: Part, place: _Place) -> None:
        np.add.at(self.constant, place.outputs, (start.constant + start.shift) * place.weights)
        alone = StartingPoint(start.loss, np.zeros(1))
        for name in ("offset", "exposure"):
            if getattr(start, name) is not None:
                part.offsets.append((attrs.evolve(alone, **{name: getattr(start, name)}), place.weights[0]))
        if start.model is None:
            return
        learner, loss = _learner_of(start.model), start.loss
        if not hasattr(loss, "link") and start.model.classes is None:
            self._add_adapted(start.model, part, place, votes=False)
        elif _link_of(loss) and _link_of(loss) == _link_of(getattr(learner, "loss_", None)):
            self._add_model(learner, _inside(start.model, part, place))  # The link undoes its inverse link.
        else:
            raise NotASumOfTrees(f"its init, {type(learner).__name__}, goes through the link of its loss")


def _learner_of(member: AdaptedMember) -> Any:
    return member.learner.estimator if type(member.learner) is FrozenEstimator else member.learner


def _inside(member: AdaptedMember, part: Part, place: _Place) -> _Place:
    """The place of a member's learner. One fitted elsewhere may have its columns in another order."""
    theirs, ours = _learner_of(member).schema_, part.schema
    if theirs.has_names and ours.has_names:
        positions = {name: position for position, name in enumerate(ours.names)}
        return attrs.evolve(place, features=part.features[[positions[name] for name in theirs.names]])
    return attrs.evolve(
        place, features=part.features[slice(None) if member.features is None else member.features]
    )


def _link_of(loss: Any) -> Link | None:
    link = getattr(loss, "inverse_link", None)
    return link if isinstance(link, Link) and link.function != "softmax" else None


@attrs.frozen
class _Rule:
    """How a model combines its members."""

    votes: bool = False
    divisor: float = 1.0
    is_prediction: bool = True  #: whether the scores are the values or probabilities themselves


def _rule_of(model: Any) -> _Rule:
    name = type(model).__name__
    if not issubclass(type(model), Explainable):
        raise NotASumOfTrees(f"{name} is not a built-in tree")
    for method in _PREDICTING:
        if not getattr(getattr(type(model), method, _rule_of), "__module__", "").startswith("ensemble_kit."):
            raise NotASumOfTrees(f"{name} has its own `{method}`")
    if not hasattr(model, "committee_"):
        return _Rule()
    declared = model.aggregation
    if declared.rule not in ("sum", "mean") or declared.transform not in (None, vote):
        raise NotASumOfTrees(f"{name} does not add or average its members")
    divisor = float(model.committee_.weights.cumsum()[-1]) if declared.rule == "mean" else 1.0
    return _Rule(declared.transform is vote, divisor or 1.0, is_prediction=declared.link is None)


def n_scores(model: Any) -> int:
    """The width of the model's combined scores."""
    _rule_of(model)
    if hasattr(model, "init_"):
        return len(model.init_.constant)
    if hasattr(model, "classes_") and not getattr(model, "learner_kind", None):
        return len(model.classes_)
    first = model.committee_.members[0] if hasattr(model, "committee_") else model.member_
    if isinstance(first, SideBySide):
        return len(first.parts)
    return first.values.shape[1] if isinstance(first, Tree) else getattr(first, "n_outputs", 1)
