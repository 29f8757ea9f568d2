"""A model as its aggregation declares it. Trees are written at once, and other parts write themselves."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from ensemble_kit.core.aggregation import Aggregation
from ensemble_kit.core.committee import Committee, Transform
from ensemble_kit.core.explaining import overridden_prediction
from ensemble_kit.core.exporting import NotExportable, Tensor
from ensemble_kit.core.votes import vote
from ensemble_kit.io.exporting.inputs import Inputs
from ensemble_kit.io.exporting.locations import add_prediction
from ensemble_kit.io.exporting.trees import add_tree_sum
from ensemble_kit.losses.links import LEAST_PROBABILITY, Link, LocationLink
from ensemble_kit.trees.tree_sum import NotASumOfTrees, TreeSum


class ModelWriter(Inputs):
    """The `OnnxTable` of `core.exporting`, which documents these methods."""

    def predictions(self, estimator: Any) -> Tensor:
        if hasattr(estimator, "write_onnx"):
            _refuse_overrides(estimator)
            return estimator.write_onnx(self)
        scores = self.scores(estimator)
        if len(getattr(estimator, "classes_", ())) == 1:
            return Tensor(self.apply("Add", self.zeros(), 1.0), 1)
        predictions = self.linked(scores, estimator.combination()[1].link)
        return self.for_both_classes(predictions) if hasattr(estimator, "classes_") else predictions

    def scores(self, estimator: Any) -> Tensor:
        """Before the link."""
        _refuse_overrides(estimator)
        committee, aggregation = estimator.combination()
        if aggregation.rule == "learned":
            raise NotExportable(f"{type(estimator).__name__} does not say how its members combine")
        if aggregation.rule != "median":
            with contextlib.suppress(NotASumOfTrees):
                return self._trees(aggregation.as_trees(committee, self.schema))
        outputs = [self.output(member, aggregation.transform) for member in committee.members]
        scores = self._combined([output.name for output in outputs], committee, aggregation)
        if aggregation.start is not None:
            scores = self.apply("Add", scores, self.output(aggregation.start).name)
        return Tensor(scores, outputs[0].width)

    def _combined(self, outputs: list[str], committee: Committee, aggregation: Aggregation) -> str:
        apply, weights = self.apply, committee.weights
        if aggregation.rule == "median":
            stacked = apply("Concat", *(apply("Unsqueeze", output, [2]) for output in outputs), axis=2)
            ascending, order = self.graph.apply_all("TopK", 2, stacked, [len(outputs)], largest=0)
            below = apply("CumSum", apply("Gather", weights, order), 2)
            is_past = apply("GreaterOrEqual", below, apply("Div", apply("Gather", below, [-1], axis=2), 2.0))
            middle = apply("ArgMax", apply("Cast", is_past, to=TensorProto.DOUBLE), axis=2)
            return apply("Squeeze", apply("GatherElements", ascending, middle, axis=2), [2])
        terms = [apply("Mul", output, weight) for output, weight in zip(outputs, weights, strict=True)]
        total = functools.reduce(functools.partial(apply, "Add"), terms)
        return apply("Div", total, weights.cumsum()[-1] or 1.0) if aggregation.rule == "mean" else total

    def output(self, member: Any, transform: Transform | None = None) -> Tensor:
        try:
            return self._trees(TreeSum.of(member, self.schema).transformed(transform))
        except NotASumOfTrees as error:
            if transform is vote:
                return self.vote(self.output(member))
            if transform is not None or not hasattr(member, "write_onnx"):
                raise NotExportable(str(error)) from None
        return member.write_onnx(self)

    def _trees(self, total: TreeSum) -> Tensor:
        return Tensor(add_tree_sum(self, total), total.n_outputs)

    def side_by_side(self, members: Sequence[object]) -> Tensor:
        names, widths = zip(*map(self.output, members), strict=True)
        return Tensor(self.apply("Concat", *names, axis=1), sum(widths))

    def vote(self, scores: Tensor) -> Tensor:
        is_top = self.apply("Equal", self.apply("ArgMax", scores.name, axis=1), np.arange(scores.width))
        return Tensor(self.apply("Cast", is_top, to=TensorProto.DOUBLE), scores.width)

    def for_both_classes(self, probabilities: Tensor) -> Tensor:
        second, width = probabilities
        if width > 1:
            return probabilities
        return Tensor(self.apply("Concat", self.apply("Sub", 1.0, second), second, axis=1), 2)

    def linked(self, scores: Tensor, link: Callable[[np.ndarray], np.ndarray] | None) -> Tensor:
        if link is None:
            return scores
        if isinstance(link, LocationLink):
            return Tensor(add_prediction(self.graph, link, scores.name), 1)
        if not isinstance(link, Link):
            raise NotExportable(f"it has an inverse_link of its own, {getattr(link, '__qualname__', link)}")
        apply, scaled = self.apply, self.apply("Mul", scores.name, float(link.scale))
        if link.function == "softmax":
            return Tensor(apply("Softmax", scaled, axis=1), scores.width)
        if link.function == "exp":
            return Tensor(apply("Exp", scaled), scores.width)
        # Not `Sigmoid`, which runtimes approximate too roughly for small probabilities.
        return Tensor(apply("Div", 1.0, apply("Add", apply("Exp", apply("Neg", scaled)), 1.0)), scores.width)

    def unlinked(self, predictions: Tensor, link: Link) -> Tensor:
        apply, odds = self.apply, predictions.name
        if link.function != "exp":
            odds = apply("Max", odds, LEAST_PROBABILITY)
        if link.function == "expit":
            clipped = apply("Min", odds, 1 - LEAST_PROBABILITY)
            odds = apply("Div", clipped, apply("Sub", 1.0, clipped))
        return Tensor(apply("Div", apply("Log", odds), float(link.scale)), predictions.width)


def _refuse_overrides(estimator: object) -> None:
    if method := overridden_prediction(estimator):
        raise NotExportable(f"{type(estimator).__name__} has its own `{method}`")
