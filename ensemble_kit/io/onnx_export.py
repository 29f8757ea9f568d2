"""`to_onnx`: a fitted model as an ONNX graph. docs/onnx.md lists its inputs and outputs."""

from typing import Any

import numpy as np
from sklearn.base import is_outlier_detector
from sklearn.utils.validation import check_is_fitted

try:
    import onnx
except ImportError as error:
    raise ImportError('to_onnx needs the onnx package: pip install "ensemble_kit[onnx]".') from error

from ensemble_kit.core.estimator import Estimator
from ensemble_kit.core.exporting import NotExportable
from ensemble_kit.data.labels import is_multilabel
from ensemble_kit.io.exporting.graph import Graph
from ensemble_kit.io.exporting.locations import add_location_outputs
from ensemble_kit.io.exporting.models import ModelWriter
from ensemble_kit.losses.links import LocationLink
from ensemble_kit.trees.tree_sum import NotASumOfTrees


def to_onnx(model: Estimator) -> onnx.ModelProto:
    """Export a model as an ONNX graph.

    Parameters
    ----------
    model : estimator
        A fitted model. One that cannot be expressed raises a `ValueError` that names the part at fault.

    Returns
    -------
    onnx.ModelProto
        It gives a regressor's `prediction`, or a classifier's `label` and `probabilities`. A model that was
        fitted on an array takes one input, `X`, and one fitted on a data frame an (n, 1) input for each
        column. Numbers are doubles, and text is strings.
    """
    if hasattr(model, "__sklearn_tags__"):
        check_is_fitted(model)
    graph = Graph()
    try:
        if not isinstance(model, Estimator):
            raise NotExportable(f"{type(model).__name__} is not one of this library's estimators")
        _add_outputs(ModelWriter.declare(graph, model.schema_), model)
    except (NotExportable, NotASumOfTrees) as error:
        raise NotExportable(f"Cannot export this {type(model).__name__} to ONNX: {error}.") from None
    return graph.finish(type(model).__name__)


def _add_outputs(table: ModelWriter, model: Any) -> None:
    graph, link = table.graph, model.combination()[1].link if hasattr(model, "combination") else None
    if isinstance(link, LocationLink):
        return add_location_outputs(graph, link, *table.scores(model))
    predictions, width = table.predictions(model)
    if is_multilabel(getattr(model, "classes_", None)):
        is_on, dtype = graph.apply("Greater", predictions, 0.5), _labels(model.classes_[0]).dtype
        graph.output(
            "label",
            graph.apply("Cast", is_on, to=onnx.helper.np_dtype_to_tensor_dtype(dtype)),
            dtype,
            [width],
        )
        graph.output("probabilities", predictions, float, [width])
    elif hasattr(model, "classes_"):
        labels, top = _labels(model.classes_), graph.apply("ArgMax", predictions, axis=1, keepdims=0)
        graph.output("label", graph.apply("Gather", labels, top), labels.dtype)
        graph.output("probabilities", predictions, float, [width])
    elif is_outlier_detector(model):
        normality = graph.apply("Neg", graph.apply("Squeeze", predictions, [1]))
        is_outlier = graph.apply("Less", normality, float(model.offset_))
        graph.output("label", graph.apply("Where", is_outlier, -1, 1), np.int64)
        graph.output("score_samples", normality, float)
    elif width > 1:
        graph.output("prediction", predictions, float, [width])
    else:
        graph.output("prediction", graph.apply("Squeeze", predictions, [1]), float)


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
