"""Reads, changes and copies a learner: a scikit-learn estimator, a dataclass, attrs or a plain class."""

import copy
import copyreg
import functools
import inspect
from typing import Any

import attrs
import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import get_tags

_COPYING_METHODS = ("__sklearn_clone__", "get_params", "set_params", "__setattr__")


def settings_of(learner: Any) -> dict[str, Any]:
    """Its settings, with those of learners inside it as `outer__inner`."""
    if hasattr(learner, "get_params"):
        return learner.get_params(deep=True)
    names = [
        *constructor_arguments(learner),
        *_class_defaults(learner),
        *getattr(learner, "__dict__", ()),
    ]
    own = {
        name: getattr(learner, name)
        for name in names
        if "_" not in (name[0], name[-1]) and hasattr(learner, name)
    }
    return own | nested_settings(own)


def nested_settings(parts: dict[str, Any]) -> dict[str, Any]:
    learners = {name: part for name, part in parts.items() if is_tunable(part)}
    return {
        f"{name}__{key}": value for name, part in learners.items() for key, value in settings_of(part).items()
    }


def is_tunable(part: Any) -> bool:
    return not isinstance(part, type) and any(
        hasattr(part, name) for name in ("get_params", "fit", "prepare")
    )


def with_settings(learner: Any, changes: dict[str, Any]) -> Any:
    """The learner with some settings changed: itself if it has `set_params`, and otherwise a copy."""
    if hasattr(learner, "set_params"):
        learner.set_params(**changes)
        return learner
    make_copyable(learner)
    changes = resolve_changes(learner, settings_of(learner), changes)
    arguments = constructor_arguments(learner)
    through_constructor = {name: changes[name] for name in arguments if name in changes}
    if through_constructor and all(hasattr(learner, name) for name in arguments):
        changed = _constructed_again(learner, arguments, through_constructor)
        changes = {name: value for name, value in changes.items() if name not in arguments}
    else:
        changed = copy.copy(learner)
    for name, value in changes.items():
        object.__setattr__(changed, name, value)  # It may be frozen.
    return changed


def _constructed_again(learner: Any, arguments: tuple[str, ...], changes: dict[str, Any]) -> Any:
    """A copy in which whatever the constructor works out from the changed arguments is new.

    The rest stays as the learner has it, which may not be what the constructor would give.
    """
    current = {name: getattr(learner, name) for name in arguments}
    unchanged, changed = type(learner)(**current), type(learner)(**current | changes)
    for name in {*arguments, *getattr(learner, "__dict__", ())} - changes.keys():
        is_stored = not isinstance(getattr(type(learner), name, None), property)
        if is_stored and _are_equal(getattr(unchanged, name, None), getattr(changed, name, None)):
            object.__setattr__(changed, name, getattr(learner, name))
    return changed


def _are_equal(first: Any, second: Any) -> bool:
    try:
        return first is second or bool(np.all(first == second))
    except ValueError:  # Arrays of different shapes, or inside a list.
        return False


def resolve_changes(owner: Any, current: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Changes to the owner's own settings, with each `outer__inner` applied to its outer one."""
    own: dict[str, Any] = {}
    nested: dict[str, dict[str, Any]] = {}
    for key, value in changes.items():
        name, _, inner = key.partition("__")
        if name not in current:
            known = sorted(name for name in current if "__" not in name)
            raise ValueError(
                f"Invalid parameter {name!r} for {type(owner).__name__}. Valid parameters are: {known}."
            )
        if inner:
            nested.setdefault(name, {})[inner] = value
        else:
            own[name] = value
    for name, inner_changes in nested.items():
        part = own.get(name, current[name])
        if not is_tunable(part):
            raise ValueError(
                f"Cannot set {name}__{next(iter(inner_changes))}: {name} is {part!r}, not a learner."
            )
        own[name] = with_settings(part, inner_changes)
    return own


def fresh_copy(learner: Any) -> Any:
    if hasattr(learner, "get_params"):
        return clone(learner)
    make_copyable(learner)
    return copy.deepcopy(learner)


def flat_copy(learner: Any) -> Any | None:
    """An unfitted copy of a scikit-learn estimator that holds only plain values; None for any other learner.

    A shallow copy of the result is as good as a `clone`, and much quicker.
    """
    cls, names = type(learner), constructor_arguments(learner) if isinstance(learner, BaseEstimator) else ()
    if not names or any(getattr(cls, name) is not getattr(BaseEstimator, name) for name in _COPYING_METHODS):
        return None
    if not (_is_flat(learner) and vars(learner).keys() >= set(names)):
        return None
    made = cls(**{name: getattr(learner, name) for name in names})
    is_faithful = all(vars(made).get(name, made) is getattr(learner, name) for name in names)
    return made if is_faithful and _is_flat(made) else None


def _is_flat(learner: object) -> bool:
    return all(isinstance(value, str | int | float | None) for value in vars(learner).values())


def make_copyable(part: Any) -> None:
    """Let `copy` and `pickle` take an attrs learner whose fitted fields have no value yet.

    The pickling that attrs gives a class with slots reads every field, and so raises before `fit`.
    """
    cls = type(part)
    is_incomplete = attrs.has(cls) and not all(hasattr(part, field.name) for field in attrs.fields(cls))
    if is_incomplete and "__slots__" in vars(cls) and attrs.inspect(cls).added_pickling:
        copyreg.pickle(cls, _fields_with_values)


def _fields_with_values(learner: Any) -> tuple[Any, ...]:
    names = [field.name for field in attrs.fields(type(learner)) if hasattr(learner, field.name)]
    return object.__new__, (type(learner),), {name: getattr(learner, name) for name in names}


def seed_names(learner: Any) -> list[str]:
    return seeds_among(settings_of(learner))


def seeds_among(settings: dict[str, Any]) -> list[str]:
    return [name for name in settings if name.split("__")[-1] == "random_state"]


def kind_of(learner: Any) -> str | None:
    """Whether the learner says that it is a "classifier" or a "regressor", if it does."""
    try:
        return get_tags(learner).estimator_type
    except AttributeError:
        return "classifier" if hasattr(learner, "predict_proba") else None


def _class_defaults(learner: Any) -> list[str]:
    """Plain values in the body of its class, such as `random_state = None`; not methods or properties."""
    bodies = (vars(cls) for cls in type(learner).__mro__[:-1])
    return [name for body in bodies for name, value in body.items() if not hasattr(value, "__get__")]


def constructor_arguments(learner: Any) -> tuple[str, ...]:
    return _arguments_of(type(learner).__init__)


@functools.lru_cache  # Reading a signature takes longer than fitting a small member.
def _arguments_of(method: Any) -> tuple[str, ...]:
    parameters = list(inspect.signature(method).parameters.values())[1:]
    return tuple(sorted(p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)))
