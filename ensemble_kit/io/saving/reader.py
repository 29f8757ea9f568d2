"""From a description back to a model. Each object is checked as soon as it is made."""

import enum
import inspect
import math
import re
import sys
from typing import Any

import attrs
import numpy as np

from ensemble_kit.core.estimator import Estimator
from ensemble_kit.io.saving.member_checks import require
from ensemble_kit.io.saving.migration import upgrade
from ensemble_kit.io.saving.plugins import Trust, load_plugins, put_back
from ensemble_kit.io.saving.records import BY_CLASS, BY_NAME, Record, check_object
from ensemble_kit.io.saving.values import form_of
from ensemble_kit.trees.records import SPLIT

_PLAIN_DTYPE = re.compile(r"[<|]([biufSU][1-9]\d*|[mM]8(\[\w+\])?)")


def rebuild(description: dict[str, Any], data: memoryview, version: int, trust: Trust) -> Any:
    trust.require(description["trust"])  # All at once, for the message. Each is required again where used.
    reader = _Reader(data, version, trust)
    if archive := reader.take(description["plugin_bytes"]):
        reader.plugins = load_plugins(bytes(archive), trust)[::-1]
    model = reader.read(description["model"])
    require(not reader.data and not reader.plugins, "it holds data that the model does not use")
    return model


class _Reader:
    def __init__(self, data: memoryview, version: int, trust: Trust) -> None:
        self.data, self.version, self.trust = data, version, trust
        self.plugins: list[Any] = []
        self._shared: list[Any] = []

    def take(self, n_bytes: int) -> memoryview:
        require(0 <= n_bytes <= len(self.data), "an array is larger than what is left of the file")
        taken, self.data = self.data[:n_bytes], self.data[n_bytes:]
        return taken

    def read(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.read(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((tag, content),) = node.items()
        match tag:
            case "array":
                return self._array(*content)
            case "objects":
                shape, items = content
                require(_size(shape) == len(items), "an array has no valid shape")
                return np.fromiter(map(self.read, items), dtype=object, count=len(items)).reshape(shape)
            case "scalar":
                return self.read(content)[()]
            case "shared":
                return self._shared[content]
            case "object":
                return self._object(content[0], content[1])
            case "enum":
                return self.trust.find_class(content[0], enum.Enum)[content[1]]
            case "plugin":
                parts = self.read(content)
                return put_back(self.plugins.pop(), parts)
        require(isinstance(content, list), f"the parts of a {tag} are not a list")
        return form_of(tag).build(*self.read(content))

    def _array(self, name: str, shape: list[int], order: Any) -> np.ndarray:
        require(name == "split" or _PLAIN_DTYPE.fullmatch(name), "an array has an unknown type")
        dtype = SPLIT if name == "split" else np.dtype(name)
        stored = np.frombuffer(self.take(_size(shape) * dtype.itemsize), dtype.newbyteorder("<"))
        if name == "split" or dtype.kind == "b":
            flags = stored["missing_right"] if name == "split" else stored
            require(flags.view(np.uint8).max(initial=0) <= 1, "a boolean is neither true nor false")
        if dtype.kind == "U":
            require(stored.view("<u4").max(initial=0) <= sys.maxunicode, "some text is not Unicode")
        # The copy is aligned and writable, as kernels expect.
        return stored.astype(dtype.newbyteorder("=")).reshape(shape, order=order)

    def _object(self, name: str, nodes: dict[str, Any]) -> Any:
        name, fields = upgrade(self.version, name, {key: self.read(node) for key, node in nodes.items()})
        require("." in name or name in BY_NAME, f"it names the unknown record {name!r}")
        record = BY_NAME.get(name) or Record(name, self.trust.find_class(name, Estimator))
        if record.fields is not None:
            attributes = record.attributes
            fields = {attributes[key]: value for key, value in fields.items()}
        value = _estimator(record.cls, fields) if hasattr(record.cls, "get_params") else record.cls(**fields)
        check_object(value)
        if record.is_shared:
            self._shared.append(value)
        return value


def _size(shape: list[int]) -> int:
    is_valid = len(shape) <= 8 and all(type(length) is int and length >= 0 for length in shape)
    # An empty array takes no bytes, so nothing else would limit how many empty rows it has.
    require(
        is_valid and (all(shape) or math.prod(filter(None, shape)) < 2**16), "an array has no valid shape"
    )
    return math.prod(shape)


def _estimator(cls: Any, state: dict[str, Any]) -> Any:
    """A setting that is newer than the file gets its default."""
    estimator = object.__new__(cls)
    settings = inspect.signature(cls).parameters
    vars(estimator).update({name: s.default for name, s in settings.items() if s.default is not s.empty})
    declared = {*settings, *(attrs.fields_dict(cls) if attrs.has(cls) else ())}
    is_subclass = cls not in BY_CLASS
    for name in state.keys() - declared:
        is_free = not hasattr(cls, name) and not name.startswith("__" if is_subclass else "_")
        require(is_free, f"it would replace {cls.__name__}.{name}")
    vars(estimator).update(state)
    return estimator
