"""The classes that a model file may name. Their names and their fields' names are part of the format."""

from typing import Any

import attrs

from ensemble_kit import ensembles, learners, losses
from ensemble_kit.core.adapter import AdaptedMember
from ensemble_kit.core.committee import Committee
from ensemble_kit.core.members import Abreast
from ensemble_kit.core.numbered_labels import NumberedLabels
from ensemble_kit.core.run import Turn
from ensemble_kit.data.encoding import Encoding
from ensemble_kit.data.numeric import NumericEncoding
from ensemble_kit.data.schema import Column, Schema
from ensemble_kit.ensembles.bags.draws import Bag, Balanced, WeightedDraw
from ensemble_kit.ensembles.starting_point import StartingPoint
from ensemble_kit.learners.linear import LinearMember
from ensemble_kit.learners.logistic import SteadyLogisticRegression
from ensemble_kit.learners.stump_trainer import Stump
from ensemble_kit.trees.tree import Tree

_RECORDS = (
    Abreast, AdaptedMember, Bag, Balanced, Column, Committee, Encoding, LinearMember, NumericEncoding,
    NumberedLabels, Schema, StartingPoint, SteadyLogisticRegression, Stump, Tree, Turn, WeightedDraw,
)  # fmt: skip
_PUBLIC = [getattr(module, name) for module in (ensembles, learners, losses) for name in module.__all__]

BUILT_IN: dict[str, Any] = {cls.__name__: cls for cls in (*_RECORDS, *filter(attrs.has, _PUBLIC))}

#: Stored once, however many members use them. Nothing else is, so a small file cannot be a huge model.
SHARED = (Encoding, NumericEncoding, WeightedDraw)


def is_built_in(value: Any) -> bool:
    return BUILT_IN.get(type(value).__name__) is type(value)


def full_name(thing: Any) -> str:
    """The name under which a class or a function, or an instance's class, is trusted."""
    named = thing if hasattr(thing, "__qualname__") or type(thing).__name__ == "ufunc" else type(thing)
    return f"{named.__module__}.{named.__name__}"
