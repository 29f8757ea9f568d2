"""What a part needs to write itself into an ONNX graph, if it is not trees. `io.exporting` supplies it.

Such a member, start or estimator has `write_onnx(table)`, which returns the `Tensor` of its output.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from ensemble_kit.data.numeric import NumericEncoding
from ensemble_kit.data.schema import Schema
from ensemble_kit.losses.links import Link
from ensemble_kit.trees.tree_sum import InnerColumns


class NotExportable(ValueError):
    """A model holds something that the graph cannot express."""


class Tensor(NamedTuple):
    """(n, width) doubles in the graph."""

    name: str
    width: int


class OnnxTable(Protocol):
    """The rows that a model predicts from, inside the graph."""

    @property
    def schema(self) -> Schema: ...

    def apply(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add an ONNX operator, and return its result's name. Inputs that are not names become constants."""

    def column(self, feature: int) -> str:
        """(n, 1) as `Data.column` gives it."""

    def inner(self, columns: InnerColumns | None) -> Self:
        """The table as a model inside this one reads it."""

    def encoded(self, encoding: NumericEncoding) -> Self:
        """The table of `encoding.transform`."""

    def after(self, numbers: Tensor, keeps_columns: bool) -> Self:
        """A table of those numbers, and then perhaps of this one's columns."""

    def linear(self, coefficients: np.ndarray, intercepts: np.ndarray) -> Tensor:
        """`table @ coefficients + intercepts`"""

    def linked(self, scores: Tensor, link: Callable[[np.ndarray], np.ndarray] | None) -> Tensor: ...

    def unlinked(self, predictions: Tensor, link: Link) -> Tensor:
        """`link.to_scores`"""

    def for_both_classes(self, probabilities: Tensor) -> Tensor:
        """One probability is the second of two classes'. Any more stay as they are."""

    def vote(self, scores: Tensor) -> Tensor:
        """1 for each row's top class, and 0 for the others."""

    def output(self, member: object) -> Tensor: ...

    def side_by_side(self, members: Sequence[object]) -> Tensor:
        """Each member's output in turn."""

    def predictions(self, estimator: Any) -> Tensor:
        """The values, or the probability of each class, from one of our estimators."""
