"""The outputs of a model whose first score is a location: several quantiles, or a distribution."""

import numpy as np

from ensemble_kit.io.exporting.graph import Graph
from ensemble_kit.losses.links import LocationLink


def add_prediction(graph: Graph, link: LocationLink, scores: str) -> str:
    """(n, 1) the link's result."""
    prediction = graph.apply("Gather", scores, [0], axis=1)
    if link.function == "lognormal":
        variance = graph.apply("Exp", graph.apply("Mul", graph.apply("Gather", scores, [1], axis=1), 2.0))
        prediction = graph.apply("Add", prediction, graph.apply("Div", variance, 2.0))
    return prediction if link.function == "identity" else graph.apply("Exp", prediction)


def add_location_outputs(graph: Graph, link: LocationLink, scores: str, n_scores: int) -> None:
    """`prediction`, and then the ascending `quantiles`, or else a distribution's `scores`."""
    graph.output("prediction", graph.apply("Squeeze", add_prediction(graph, link, scores), [1]), float)
    if not link.levels:
        return graph.output("scores", scores, float, [n_scores])
    sides = np.sign(np.array(link.levels) - 0.5)
    distances = graph.apply("Mul", graph.apply("Max", graph.apply("Mul", scores, sides), 0.0), sides)
    ascending, _ = graph.apply_all("TopK", 2, distances, [n_scores], largest=0)
    location = graph.apply("Gather", scores, [0], axis=1)
    graph.output("quantiles", graph.apply("Add", location, ascending), float, [n_scores])
