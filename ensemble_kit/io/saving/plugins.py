"""Objects of other people's classes. skops stores them, and they load only if the caller trusts them."""

import copy
import gc
import importlib
import io
import numbers
import shlex
import types
import zipfile
from collections.abc import Callable, Iterable
from typing import Any

import attrs
import numpy as np

from ensemble_kit.data.text import escaped
from ensemble_kit.io.saving.container import ModelFileError
from ensemble_kit.io.saving.equality import first_difference

#: The compiled parts of scikit-learn's estimators, which trust in an estimator of that package extends to.
_PARTS = {
    "sklearn.tree.": {"sklearn.tree._tree.Tree"},
    "sklearn.ensemble.": {
        "sklearn.tree._tree.Tree",
        "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    },
    "sklearn.neighbors.": {
        "sklearn.neighbors._kd_tree.KDTree",
        "sklearn.neighbors._ball_tree.BallTree",
        "sklearn.metrics._dist_metrics.EuclideanDistance64",
        "sklearn.metrics._dist_metrics.ManhattanDistance64",
    },
}


def full_name(thing: Any) -> str:
    """The name under which a class or a function, or an instance's class, is trusted."""
    named = thing if hasattr(thing, "__qualname__") or type(thing).__name__ == "ufunc" else type(thing)
    return f"{named.__module__}.{named.__name__}"


@attrs.define(slots=False, eq=False)
class Placeholder:
    """Stands for one of our objects inside a plug-in, as in a `Pipeline`. We store and check those."""

    number: int


class Trust:
    """The classes and functions that the caller of `load` vouches for."""

    def __init__(self, trusted: Iterable[Any]) -> None:
        if isinstance(trusted, bool):
            raise TypeError("trusted must list classes or their full names, not be True or False.")
        listed = [trusted] if isinstance(trusted, str | type) else list(trusted or ())
        self._classes = {full_name(item): item for item in listed if not isinstance(item, str)}
        self.names = {item for item in listed if isinstance(item, str)} | self._classes.keys()
        self.names |= _parts_of(self.names)

    def require(self, names: Iterable[str]) -> None:
        missing = set(names) - self.names
        if missing:
            needed = sorted(missing - _parts_of(missing))
            raise ModelFileError(
                "it holds plugged-in classes, whose code would run. If you trust them and the file's source, "
                f"add them to `trusted`: load(path, trusted={needed}). "
                f"For the predict command, pass --trust {shlex.quote(','.join(needed))}."
            )

    def find_class(self, name: str, base: type) -> Any:
        self.require([name])
        module, _, attribute = name.rpartition(".")
        cls = self._classes.get(name) or getattr(importlib.import_module(module), attribute)
        if not issubclass(cls, base):
            raise TypeError(f"{name} is not a kind of {base.__name__}")
        return cls


def _parts_of(names: set[str]) -> set[str]:
    estimators = names.difference(*_PARTS.values())
    return set().union(*(v for k, v in _PARTS.items() if any(name.startswith(k) for name in estimators)))


def take_out(plugin: object, is_ours: Callable[[object], bool]) -> tuple[object, list[object]]:
    """The plug-in with a placeholder for each part that we store ourselves, and those parts."""
    parts = _find(plugin, lambda value: is_ours(value) or _is_keyed_by_boolean(value))
    return _replaced(plugin, {id(part): Placeholder(number) for number, part in enumerate(parts)}), parts


def _is_keyed_by_boolean(value: object) -> bool:
    """As `class_weight` is for a boolean target. skops would load the key False as True."""
    return (
        type(value) is dict
        and any(isinstance(key, bool | np.bool_) for key in value)
        and all(isinstance(item, numbers.Real | str) for item in value.values())
    )


def put_back(plugin: object, parts: list[object]) -> Any:
    places = _find(plugin, lambda value: type(value) is Placeholder) if parts else []
    return _replaced(plugin, {id(place): parts[place.number] for place in places})


def _replaced(plugin: object, replacements: dict[int, object]) -> Any:
    return copy.deepcopy(plugin, replacements) if replacements else plugin


def _find(root: object, is_wanted: Callable[[object], bool]) -> list[Any]:
    found, seen, waiting = [], {id(root)}, [root]
    while waiting:
        value = waiting.pop()
        if is_wanted(value):
            found.append(value)
        elif not isinstance(value, type | types.ModuleType | types.FunctionType | types.BuiltinFunctionType):
            inner = {id(item): item for item in gc.get_referents(value) if id(item) not in seen}
            seen.update(inner)
            waiting += inner.values()
    return found


def dump_plugins(plugins: list[object]) -> tuple[bytes, set[str]]:
    """A skops archive, and the names that loading it needs trust in."""
    import skops.io

    try:
        archive = skops.io.dumps(plugins)
        inner = skops.io.get_untrusted_types(data=archive)
        copies = skops.io.loads(archive, trusted=inner)  # Better to learn now that it could never be loaded.
        differences = list(map(first_difference, plugins, copies))
    except Exception as error:
        raise TypeError(
            f"Cannot save a model that holds {', '.join(sorted(set(map(full_name, plugins))))}: {error}. "
            "Plugged-in classes and functions must be at the top level of a module, and not be lambdas."
        ) from error
    for plugin, path in zip(plugins, differences, strict=True):
        if path is not None:
            raise ValueError(
                f"Cannot save the model: {type(plugin).__name__}{escaped(path)} would load as another value. "
                "Keep that state in plain numbers, text, lists, arrays and dicts with text keys."
            )
    return archive, {*inner, *map(full_name, plugins)} - {full_name(Placeholder)}


def load_plugins(archive: bytes, trust: Trust) -> list[object]:
    if not trust.names:
        raise ValueError("it holds plug-ins that it does not declare")
    import skops.io

    with zipfile.ZipFile(io.BytesIO(archive)) as entries:
        if sum(entry.file_size for entry in entries.infolist()) > len(archive):
            raise ModelFileError("it is oversized: its plug-ins unpack to more than the file holds.")
    trust.require(set(skops.io.get_untrusted_types(data=archive)) - {full_name(Placeholder)})
    plugins = skops.io.loads(archive, trusted=[*trust.names, full_name(Placeholder)])
    trust.require(map(full_name, plugins))  # skops by itself trusts all of scikit-learn.
    return plugins
