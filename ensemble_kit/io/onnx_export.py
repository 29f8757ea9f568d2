"""`to_onnx`: a sum or mean of built-in trees as an ONNX graph. docs/onnx.md lists its inputs and outputs."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

try:
    import onnx
except ImportError as error:
    raise ImportError('to_onnx needs the onnx package: pip install "ensemble_kit[onnx]".') from error

from ensemble_kit.io.exporting.graph import Graph, NotExportable
from ensemble_kit.io.exporting.inputs import Inputs
from ensemble_kit.io.exporting.locations import add_location_outputs
from ensemble_kit.io.exporting.trees import add_tree_sum
from ensemble_kit.losses.links import Link, LocationLink
from ensemble_kit.trees.tree_sum import NotASumOfTrees


def to_onnx(model: Any) -> onnx.ModelProto:
    """A graph that gives a regressor's `prediction`, or a classifier's `label` and `probabilities`.

    A model that was fitted on an array takes one input, `X`. One fitted on a data frame takes an (n, 1)
    input for each column. Numbers are doubles, and text is strings. A model that cannot be expressed raises
    a `ValueError` that names the part at fault.
    """
    if hasattr(model, "__sklearn_tags__"):
        check_is_fitted(model)
    graph = Graph()
    try:
        if not hasattr(model, "scores_as_trees"):
            raise NotExportable(f"{type(model).__name__} is not a sum of trees")
        total = model.scores_as_trees()
        scores, n_scores = add_tree_sum(Inputs.declare(graph, model.schema_), total), total.n_outputs
        if hasattr(model, "classes_"):
            probabilities, labels = _probabilities(graph, model, scores, n_scores), _labels(model.classes_)
            top = graph.apply("ArgMax", probabilities, axis=1, keepdims=0)
            graph.output("label", graph.apply("Gather", labels, top), labels.dtype)
            graph.output("probabilities", probabilities, float, [len(labels)])
        elif isinstance(link := model.combination()[1].link, LocationLink):
            add_location_outputs(graph, link, scores, n_scores)
        elif n_scores > 1:
            graph.output("prediction", scores, float, [n_scores])
        else:
            values = _linked(graph, model, scores)
            graph.output("prediction", graph.apply("Squeeze", values, [1]), float)
    except (NotASumOfTrees, NotExportable) as error:
        raise NotExportable(f"Cannot export this {type(model).__name__} to ONNX: {error}.") from None
    return graph.finish(type(model).__name__)


def _probabilities(graph: Graph, model: Any, scores: str, n_scores: int) -> str:
    if len(model.classes_) == 1:
        return graph.apply("Softmax", scores, axis=1)
    shares = _linked(graph, model, scores)
    return shares if n_scores > 1 else graph.apply("Concat", graph.apply("Sub", 1.0, shares), shares, axis=1)


def _linked(graph: Graph, model: Any, scores: str) -> str:
    link = model.combination()[1].link
    if link is None:
        return scores
    if not isinstance(link, Link):
        raise NotExportable(f"it has an inverse_link of its own, {getattr(link, '__qualname__', link)}")
    if link.function == "softmax":
        return graph.apply("Softmax", graph.apply("Mul", scores, float(link.scale)), axis=1)
    if link.function == "exp":
        return graph.apply("Exp", graph.apply("Mul", scores, float(link.scale)))
    # Not `Sigmoid`, which runtimes approximate too roughly for small probabilities.
    odds = graph.apply("Exp", graph.apply("Mul", scores, -float(link.scale)))
    return graph.apply("Div", 1.0, graph.apply("Add", odds, 1.0))


def _labels(classes: np.ndarray) -> np.ndarray:
    """Numbers and booleans as they are, and any other labels as text."""
    labels = classes.tolist()
    if (
        len(set(map(type, labels))) == 1
        and type(labels[0]) in (bool, int, float)
        and classes.dtype.kind not in "mM"
    ):
        plain = np.array(labels)
        if plain.dtype.kind in "biuf" and plain.tolist() == labels:
            return plain
    text = np.array(list(map(str, classes)), dtype=object)
    if len(set(text)) < len(text):
        raise NotExportable("its labels cannot be told apart as text")
    return text
