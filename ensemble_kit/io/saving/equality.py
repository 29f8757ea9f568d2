"""Whether a copy of an object holds the same state, judged by what pickle would store of each."""

import copyreg
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

_SCALARS = (type(None), bool, int, float, complex, str)
_STORED_BY_NAME = (type, types.ModuleType, types.FunctionType, np.ufunc)


def first_difference(original: object, copy: object) -> str | None:
    """The path, such as `.class_weight`, to a part in which the two differ; None if there is none."""
    waiting: list[tuple[str, Any, Any]] = [("", original, copy)]
    seen = {}  # It keeps the objects alive, so that their ids are not used again.
    while waiting:
        path, first, second = waiting.pop()
        if first is second or (id(first), id(second)) in seen:
            continue
        seen[id(first), id(second)] = first, second
        if type(first) is not type(second) or isinstance(first, _STORED_BY_NAME):
            return path
        if type(first) in (bytes, bytearray):
            continue  # They are stored as they are, and some compiled learners write other bytes each time.
        if type(first) in _SCALARS or isinstance(first, np.generic):
            if first != second and (first == first or second == second):
                return path
            continue
        parts, copied_parts = _parts(first), _parts(second)
        if parts.keys() != copied_parts.keys():
            return path
        waiting += [(path + step, part, copied_parts[key, step]) for (key, step), part in parts.items()]
    return None


def _parts(value: Any) -> dict[tuple[object, str], object]:
    """The objects directly inside a value, each under a key and its step in a path."""
    if type(value) is dict:
        return {(key, f".{key}" if isinstance(key, str) else f"[{key}]"): v for key, v in value.items()}
    if type(value) in (list, tuple):
        return {(position, f"[{position}]"): item for position, item in enumerate(value)}
    if type(value) in (set, frozenset):
        return {(item, ""): None for item in value}
    if type(value) is np.ndarray and value.dtype.names:  # By field, since padding holds arbitrary bytes.
        return {(name, f"[{name!r}]"): value[name] for name in value.dtype.names}
    if type(value) is np.ndarray:
        if value.dtype.kind in "OT":
            return {((value.shape, value.dtype), ""): value.tolist()}
        return {((value.shape, value.dtype, value.tobytes()), ""): None}
    if isinstance(value, np.random.BitGenerator):  # Its first seed is not stored, and does not affect draws.
        return {("state", ""): value.state}
    reduce = copyreg.dispatch_table.get(type(value))
    reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return {(reduced, ""): None}
    return {(i, ""): list(part) if isinstance(part, Iterator) else part for i, part in enumerate(reduced)}
