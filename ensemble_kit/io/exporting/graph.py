"""An ONNX graph, written one operator at a time."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import ensemble_kit
from ensemble_kit.core.exporting import NotExportable

_ML = "ai.onnx.ml"
_OPSETS = [helper.make_opsetid("", 18), helper.make_opsetid(_ML, 4)]


class Graph:
    def __init__(self) -> None:
        self._graph = onnx.GraphProto()
        self._taken: set[str] = set()
        self._numbers = itertools.count()
        self.n_tree_nodes = 0

    def input(self, name: str, element: int, width: int) -> str:
        """Declare all inputs first: they keep their names, and everything else gives way."""
        if not name or name in self._taken:
            raise NotExportable(
                f"an input cannot be named {name!r}, since names must be unique and not empty"
            )
        self._taken.add(name)
        self._graph.input.append(helper.make_tensor_value_info(name, element, [None, width]))
        return name

    def output(self, name: str, value: str, dtype: Any, shape: Iterable[int] = ()) -> None:
        name, element = self._free(name), helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, element, [None, *shape]))

    def apply(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add an operator, and return its result's name. Inputs that are not names become constants."""
        return self.apply_all(operator, 1, *inputs, **attributes)[0]

    def apply_all(self, operator: str, n_results: int, *inputs: Any, **attributes: Any) -> list[str]:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        results = [self._free(f"{operator}_{next(self._numbers)}") for _ in range(n_results)]
        node = self._graph.node.add(op_type=operator, input=names, output=results)
        if operator in ("LabelEncoder", "TreeEnsembleRegressor"):
            node.domain = _ML
        for name, value in attributes.items():
            if name.endswith("_tensor"):
                value = numpy_helper.from_array(np.asarray(value))
            if isinstance(value, np.ndarray):  # `make_attribute` would test each of millions for its type.
                node.attribute.add(name=name, type=onnx.AttributeProto.INTS, ints=value.tolist())
            else:
                node.attribute.append(helper.make_attribute(name, value))
        return results

    def finish(self, name: str) -> onnx.ModelProto:
        self._graph.name = name
        return helper.make_model(
            self._graph,
            opset_imports=_OPSETS,
            ir_version=helper.find_min_ir_version_for(_OPSETS),
            producer_name="ensemble_kit",
            producer_version=ensemble_kit.__version__,
        )

    def _constant(self, value: Any) -> str:
        name = self._free(f"constant_{next(self._numbers)}")
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _free(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name
