"""The graph's inputs, and how each becomes the numbers that trees split."""

import numbers
from typing import Any

import numpy as np
from onnx import TensorProto

from ensemble_kit.data.schema import Column, Schema
from ensemble_kit.io.exporting.graph import Graph, NotExportable


class Inputs:
    """One (n, 1) input for each named column, or one (n, n_features) input `X` for an array."""

    def __init__(self, graph: Graph, schema: Schema) -> None:
        self._graph, self._is_text = graph, list(map(_is_text, schema.columns))
        self._columns: dict[int, str] = {}
        self._positions: dict[tuple[int, Column], str] = {}
        if schema.has_names:
            for feature, column in enumerate(schema.columns):
                self._columns[feature] = graph.input(str(column.name), _element(self._is_text[feature]), 1)
        else:
            self._is_text = [any(self._is_text)] * len(schema)
            graph.input("X", _element(self._is_text[0]), len(schema))

    def numbers(self, feature: int) -> str:
        """(n, 1) doubles."""
        apply, column = self._graph.apply, self.column(feature)
        if not self._is_text[feature]:
            return column
        # In an array that holds text too, a number comes as text.
        is_missing = apply(
            "LabelEncoder",
            column,
            keys_strings=["", "None", "<NA>"],
            values_int64s=[1, 1, 1],
            default_int64=0,
        )
        column = apply(
            "Where", apply("Cast", is_missing, to=TensorProto.BOOL), np.array("NaN", object), column
        )
        return apply("Cast", column, to=TensorProto.DOUBLE)

    def look_up(self, feature: int, column: Column, table: np.ndarray) -> str:
        """(n, 1) each category's entry of `table`, whose last is for missing values and unseen categories."""
        if (feature, column) not in self._positions:
            self._positions[feature, column] = self._find_positions(feature, column)
        found = self._graph.apply("Gather", table, self._positions[feature, column])
        return self._graph.apply("Cast", found, to=TensorProto.DOUBLE)

    def _find_positions(self, feature: int, column: Column) -> str:
        categories: Any = column.categories
        if _is_text(column):
            values, keys = self.column(feature), np.array(list(map(str, categories)), dtype=object)
            is_exact = len(set(keys)) == len(keys)
        else:
            values, keys = self.numbers(feature), np.array(categories, dtype=float)
            is_exact = keys.tolist() == list(categories)
        if not is_exact:
            raise NotExportable(f"the categories of {column.name!r} cannot be told apart as text or doubles")
        return self._graph.apply(
            "LabelEncoder",
            values,
            keys_tensor=keys,
            values_tensor=np.arange(len(keys)),
            default_tensor=[len(keys)],
        )

    def column(self, feature: int) -> str:
        if feature not in self._columns:
            self._columns[feature] = self._graph.apply("Gather", "X", [feature], axis=1)
        return self._columns[feature]


def _is_text(column: Column) -> bool:
    if column.categories is None:
        return False
    return not (column.categories and all(isinstance(c, numbers.Real | np.bool_) for c in column.categories))


def _element(is_text: bool) -> int:
    return TensorProto.STRING if is_text else TensorProto.DOUBLE
