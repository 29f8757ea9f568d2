"""The graph's inputs, and how each becomes the numbers that members read."""

import functools
import numbers
from collections.abc import Sequence
from typing import Any, Self

import attrs
import numpy as np
from onnx import TensorProto

from ensemble_kit.core.exporting import NotExportable, Tensor
from ensemble_kit.data.numeric import NumericEncoding
from ensemble_kit.data.schema import Column, Schema
from ensemble_kit.io.exporting.graph import Graph
from ensemble_kit.trees.tree_sum import InnerColumns


@attrs.define(eq=False, slots=False)
class _Source:
    """One column of a tensor. Its operators are written when first needed, and once."""

    graph: Graph
    tensor: str
    is_text: bool = False
    position: int | None = None  #: None if the tensor has no other column
    _positions: dict[Column, str] = attrs.field(factory=dict)

    @functools.cached_property
    def raw(self) -> str:
        if self.position is None:
            return self.tensor
        return self.graph.apply("Gather", self.tensor, [self.position], axis=1)

    @functools.cached_property
    def numbers(self) -> str:
        apply = self.graph.apply
        if not self.is_text:
            return self.raw
        # In an array that holds text too, a number comes as text.
        marks = ["", "None", "<NA>"]
        is_missing = apply(
            "LabelEncoder", self.raw, keys_strings=marks, values_int64s=[1] * 3, default_int64=0
        )
        text = apply(
            "Where", apply("Cast", is_missing, to=TensorProto.BOOL), np.array("NaN", object), self.raw
        )
        return apply("Cast", text, to=TensorProto.DOUBLE)

    def positions(self, column: Column) -> str:
        """Each value's position among the column's categories, or their number if it is not one of them."""
        if column not in self._positions:
            categories = column.categories or ()
            if _is_text(column):
                values, keys = self.raw, np.array(list(map(str, categories)), dtype=object)
                is_exact = len(set(keys)) == len(keys)
            else:
                values, keys = self.numbers, np.array(categories, dtype=float)
                is_exact = keys.tolist() == list(categories)
            if not is_exact:
                raise NotExportable(
                    f"the categories of {column.name!r} cannot be told apart as text or doubles"
                )
            self._positions[column] = self.graph.apply(
                "LabelEncoder", values, keys_tensor=keys, values_tensor=np.arange(len(keys)),
                default_tensor=[len(keys)],
            )  # fmt: skip
        return self._positions[column]


@attrs.frozen(eq=False, slots=False)
class Inputs:
    """A model's table, inside the graph."""

    graph: Graph
    schema: Schema
    _sources: Sequence[_Source]
    _whole: str | None = None  #: the tensor whose columns they are, if it holds just those, as numbers
    _encoded: dict[NumericEncoding, Any] = attrs.field(factory=dict, init=False)

    @classmethod
    def declare(cls, graph: Graph, schema: Schema) -> Self:
        """One (n, 1) input for each named column, or one (n, n_features) input `X` for an array."""
        are_text = list(map(_is_text, schema.columns))
        if schema.has_names:
            sources = [
                _Source(graph, graph.input(str(name), _element(is_text), 1), is_text)
                for name, is_text in zip(schema.names, are_text, strict=True)
            ]
        else:
            is_text = any(are_text)
            table = graph.input("X", _element(is_text), len(schema))
            sources = [_Source(graph, table, is_text, feature) for feature in range(len(schema))]
        return cls(graph, schema, sources)

    def apply(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.graph.apply(operator, *inputs, **attributes)

    def after(self, numbers: Tensor, keeps_columns: bool) -> Self:
        columns = [Column(position) for position in range(numbers.width)]
        sources = [_Source(self.graph, numbers.name, position=column.name) for column in columns]
        if keeps_columns:
            columns, sources = [*columns, *self.schema.columns], [*sources, *self._sources]
        schema = Schema(tuple(columns), has_names=False)
        return type(self)(self.graph, schema, sources, None if keeps_columns else numbers.name)

    def encoded(self, encoding: NumericEncoding) -> Self:
        if encoding not in self._encoded:  # The members of one fit share it.
            self._encoded[encoding] = self.after(self._encode(encoding), keeps_columns=False)
        return self._encoded[encoding]

    def _encode(self, encoding: NumericEncoding) -> Tensor:
        apply, marks = self.apply, encoding.marks
        means, spreads, least, greatest = encoding.statistics[encoding.features].T
        values = apply("Gather", self._matrix, encoding.features, axis=1)
        is_present = apply("Equal", values, values)
        numbers = apply("Where", is_present, values, means)
        for infinity, nearest in ((-np.inf, least), (np.inf, greatest)):
            numbers = apply("Where", apply("Equal", values, infinity), nearest, numbers)
        numbers = apply("Div", numbers if encoding.is_sparse else apply("Sub", numbers, means), spreads)
        is_marked = apply(
            "Or",
            apply("Equal", values, np.where(marks < 0, np.nan, marks)),
            apply("And", apply("Not", is_present), marks < 0),
        )
        indicators = apply("Cast", is_marked, to=TensorProto.DOUBLE)
        return Tensor(apply("Where", np.isnan(marks), numbers, indicators), len(marks))

    @functools.cached_property
    def _matrix(self) -> str:
        return self._whole or self.apply("Concat", *map(self.column, range(len(self.schema))), axis=1)

    def linear(self, coefficients: np.ndarray, intercepts: np.ndarray) -> Tensor:
        return Tensor(
            self.apply("Add", self.apply("MatMul", self._matrix, coefficients), intercepts), len(intercepts)
        )

    def inner(self, columns: InnerColumns | None) -> Self:
        if columns is None:
            return self
        return type(self)(
            self.graph, columns.schema, [self._sources[feature] for feature in columns.features]
        )

    def column(self, feature: int) -> str:
        """(n, 1) doubles, as `Data.column` gives them."""
        categories = self.schema.columns[feature].categories
        if categories is None:
            return self._sources[feature].numbers
        return self.look_up(feature, np.append(np.arange(len(categories)), np.nan))

    def look_up(self, feature: int, table: np.ndarray) -> str:
        """(n, 1) each category's entry of `table`, whose last is for missing values and unseen categories."""
        positions = self._sources[feature].positions(self.schema.columns[feature])
        return self.graph.apply("Cast", self.graph.apply("Gather", table, positions), to=TensorProto.DOUBLE)

    def zeros(self) -> str:
        """(n, 1)"""
        return self.graph.apply("Expand", 0.0, self.graph.apply("Shape", self._sources[0].raw))


def _is_text(column: Column) -> bool:
    if column.categories is None:
        return False
    return not (column.categories and all(isinstance(c, numbers.Real | np.bool_) for c in column.categories))


def _element(is_text: bool) -> int:
    return TensorProto.STRING if is_text else TensorProto.DOUBLE
