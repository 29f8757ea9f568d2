"""The graph's inputs, and how each becomes the numbers that members read."""

import functools
import numbers
from collections.abc import Sequence

import attrs
import numpy as np
from onnx import TensorProto

from ensemble_kit.data.schema import Column, Schema
from ensemble_kit.io.exporting.graph import Graph, NotExportable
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


@attrs.frozen(eq=False)
class Inputs:
    """A model's table, inside the graph."""

    graph: Graph
    schema: Schema
    _sources: Sequence[_Source]

    @classmethod
    def declare(cls, graph: Graph, schema: Schema) -> "Inputs":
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

    def inner(self, columns: InnerColumns | None) -> "Inputs":
        if columns is None:
            return self
        return Inputs(self.graph, columns.schema, [self._sources[feature] for feature in columns.features])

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
