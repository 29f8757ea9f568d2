"""Settings that say which values they take. They are checked in `fit`, as scikit-learn requires."""

import math
import numbers
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal

import attrs
import numpy as np

Seed = int | np.random.RandomState | np.random.Generator | None
#: Names, positions or a mask.
Columns = Collection[str] | Collection[int] | Collection[bool]
ClassWeight = Literal["balanced"] | Mapping[Any, float] | None
Auto = Literal["auto"]


@attrs.frozen
class Allowed:
    description: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "Allowed") -> "Allowed":
        return Allowed(
            f"{self.description} or {other.description}", lambda v: self.accepts(v) or other.accepts(v)
        )


def is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def integer(least: int, most: float = math.inf) -> Allowed:
    text = f"an integer of at least {least}" if most == math.inf else f"an integer from {least} to {most}"
    return Allowed(text, lambda value: is_integer(value) and least <= value <= most)


def number(interval: str) -> Allowed:
    """A number in an interval that is written as in mathematics, such as "(0, 1]"."""
    low, high = map(float, interval[1:-1].split(","))

    def accepts(value: Any) -> bool:
        if not isinstance(value, numbers.Real) or isinstance(value, bool):
            return False
        return (
            low < float(value) < high
            or (value, interval[0]) == (low, "[")
            or (value, interval[-1]) == (high, "]")
        )

    return Allowed(f"a number in {interval}", accepts)


def one_of(*options: str | None) -> Allowed:
    return Allowed(
        " or ".join(map(repr, options)), lambda value: isinstance(value, str | None) and value in options
    )


def list_of(item: Allowed, description: str) -> Allowed:
    """A list, tuple or array that is not empty."""

    def accepts(value: Any) -> bool:
        is_list = isinstance(value, list | tuple | range) or (
            isinstance(value, np.ndarray) and value.ndim == 1
        )
        return is_list and len(value) > 0 and all(map(item.accepts, value))

    return Allowed(description, accepts)


def having(description: str, *methods: str) -> Allowed:
    return Allowed(
        description, lambda v: not isinstance(v, type) and all(hasattr(v, name) for name in methods)
    )


NONE, AUTO = one_of(None), one_of("auto")
BOOLEAN = Allowed("True or False", lambda value: isinstance(value, bool | np.bool_))
COLLECTION = having("a list", "__len__")
LEARNER = having("a learner (an instance with fit and predict)", "fit", "predict") | having(
    "one with prepare", "prepare"
)
SEED = (
    NONE
    | integer(0)
    | Allowed("a NumPy generator", lambda v: isinstance(v, np.random.RandomState | np.random.Generator))
)
CLASS_WEIGHT = NONE | one_of("balanced") | having("a dict of weights by label", "items")
JOBS = NONE | Allowed("a non-zero integer", lambda value: is_integer(value) and value != 0)


def setting(*, default: Any, allowed: Allowed, kw_only: bool = True) -> Any:
    return attrs.field(default=default, kw_only=kw_only, metadata={"allowed": allowed})


def fitted(*, init: Literal[False] = False) -> Any:
    """An attribute that exists only after `fit`, or a setting of the base class that does not apply.

    Editors read `init`, and so leave it out of the signature.
    """
    return attrs.field(init=init)


def check_settings(estimator: Any) -> None:
    for field in attrs.fields(type(estimator)):
        allowed = field.metadata.get("allowed")
        if allowed and not allowed.accepts(value := getattr(estimator, field.name)):
            raise ValueError(
                f"{type(estimator).__name__}: {field.name} must be {allowed.description}, not {value!r}."
            )


def share_of(value: float, total: int, rounding: Callable[[float], int] = int) -> int:
    """A setting that is either a count or, as a float, a share of `total`."""
    return int(value) if is_integer(value) else max(1, rounding(value * total))


def draw_seed(random_state: Any) -> int:
    if is_integer(random_state):
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**32))
    return int((random_state or np.random).randint(2**32, dtype=np.int64))
