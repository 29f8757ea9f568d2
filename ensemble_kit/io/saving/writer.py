"""From a model to a JSON description, in which arrays stand for the next bytes of the file."""

import enum
import math
from typing import Any

import attrs
import numpy as np

import ensemble_kit
from ensemble_kit.core.estimator import Estimator
from ensemble_kit.io.saving.plugins import dump_plugins, full_name, take_out
from ensemble_kit.io.saving.records import BY_CLASS, Record, check_object
from ensemble_kit.io.saving.values import form_of, tag_of
from ensemble_kit.trees.records import SPLIT


def describe(model: object) -> tuple[dict[str, Any], list[Any]]:
    """The description, and the chunks of bytes that follow it."""
    writer = _Writer()
    root = writer.write(model)
    archive, needed = dump_plugins(writer.plugins) if writer.plugins else (b"", set())
    description = {
        "library": ensemble_kit.__version__,
        "trust": sorted(needed | writer.needs_trust),
        "plugin_bytes": len(archive),
        "model": root,
    }
    return description, [archive, *writer.chunks]


def _is_ours(value: object) -> bool:
    return type(value) in BY_CLASS or issubclass(type(value), Estimator)


class _Writer:
    def __init__(self) -> None:
        self.chunks: list[Any] = []
        self.plugins: list[object] = []
        self.needs_trust: set[str] = set()
        self._shared: dict[int, int] = {}

    def write(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind in (list, range):  # Kept as a range, a few bytes could stand for any number of items.
            return [self.write(item) for item in value]
        if isinstance(value, np.ndarray):
            return self._array(value)
        if isinstance(value, np.generic):
            return {"scalar": self._array(np.asarray(value))}
        if id(value) in self._shared:
            return {"shared": self._shared[id(value)]}
        if _is_ours(value):
            return self._object(value)
        if isinstance(value, enum.Enum):
            self.needs_trust.add(full_name(kind))
            return {"enum": [full_name(kind), value.name]}
        if tag := tag_of(value):
            return {tag: [self.write(part) for part in form_of(tag).parts(value)]}
        if kind.__module__.startswith("ensemble_kit."):
            raise TypeError(f"Cannot save a {kind.__name__}: model files have no record for it.")
        plugin, parts = take_out(value, _is_ours)
        written = [self.write(part) for part in parts]
        self.plugins.append(plugin)
        return {"plugin": written}

    def _array(self, array: np.ndarray) -> Any:
        if array.dtype.kind in "OT":
            return {"objects": [list(array.shape), [self.write(item) for item in array.flat]]}
        if array.dtype != SPLIT and array.dtype.kind not in "biufmMSU":
            raise TypeError(f"Cannot save an array of {array.dtype}.")
        # The order decides how BLAS adds, and so the last bit of a prediction.
        order = "F" if np.isfortran(array) else "C"
        little = array.astype(array.dtype.newbyteorder("<"), copy=False)
        self.chunks.append(little.ravel(order).view(np.uint8).data)  # type: ignore[arg-type]
        return {"array": ["split" if array.dtype == SPLIT else little.dtype.str, list(array.shape), order]}

    def _object(self, value: object) -> Any:
        record = BY_CLASS.get(type(value))
        if record is None:  # A subclass of one of our estimators.
            record = Record(full_name(value), type(value))
            self.needs_trust.add(record.name)
        fields = {key: self.write(item) for key, item in _state(value, record).items()}
        check_object(value)  # Better to learn now than from a file that will not load.
        if record.is_shared:
            self._shared[id(value)] = len(self._shared)
        return {"object": [record.name, fields]}


def _state(value: object, record: Record) -> dict[str, object]:
    if not hasattr(value, "get_params"):
        own = {field.alias: getattr(value, field.name) for field in attrs.fields(record.cls) if field.init}
        stored_names = {attribute: stored for stored, attribute in record.attributes.items()}
        return own if record.fields is None else {stored_names[name]: item for name, item in own.items()}
    is_subclass = type(value) not in BY_CLASS
    # A callback watches one fit, in one process. It and scikit-learn's routing are no part of the model.
    return {
        name: item
        for name, item in sorted(vars(value).items())
        if name not in ("callback", "_metadata_request") and (is_subclass or not name.startswith("_"))
    }
