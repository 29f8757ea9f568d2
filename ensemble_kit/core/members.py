"""Members made of other members, and how any member appears in `estimators_`."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from ensemble_kit.core.exporting import OnnxTable, Tensor
from ensemble_kit.core.rules import ReadableTree
from ensemble_kit.data.containers import Table, as_table
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.labels import predicted_labels
from ensemble_kit.data.schema import Schema
from ensemble_kit.protocols import Member
from ensemble_kit.trees.tree_sum import NotASumOfTrees, TreeSum


@attrs.frozen(eq=False)
class SideBySide:
    """Members side by side, each giving one output: a round of boosting for many classes."""

    parts: tuple[Any, ...]

    def output(self, data: Data) -> np.ndarray:
        return np.hstack([part.output(data) for part in self.parts])

    def importances(self, n_features: int) -> np.ndarray:
        return np.sum([part.importances(n_features) for part in self.parts], axis=0)

    def as_trees(self, schema: Schema) -> TreeSum:
        return TreeSum.add([TreeSum.of(part, schema) for part in self.parts], stride=1)

    @property
    def packs_itself(self) -> bool:
        return any(getattr(part, "packs_itself", False) for part in self.parts)

    def write_onnx(self, table: OnnxTable) -> Tensor:
        return table.side_by_side(self.parts)

    @property
    def pack(self) -> Callable[..., Member]:
        """Exists only if the parts have it."""
        pack, width = self.parts[0].pack, len(self.parts)

        def pack_parts(
            members: Sequence[SideBySide], weights: np.ndarray, votes: bool, n_side: int
        ) -> Member:
            parts = [part for member in members for part in member.parts]
            return pack(parts, np.repeat(weights, width), votes, width * n_side)

        return pack_parts


@attrs.frozen(eq=False)
class MemberView:
    """A member that predicts from the user's own `X`. Other attributes are its learner's."""

    member: Member
    schema: Schema
    classes: np.ndarray | None

    def _output(self, X: Table) -> np.ndarray:
        return self.member.output(Data(self.schema.align(as_table(X), "the member"), self.schema))

    def predict(self, X: Table) -> np.ndarray:
        output = self._output(X)
        if self.classes is not None:
            return predicted_labels(self.classes, output)
        return output[:, 0] if output.shape[1] == 1 else output

    def __getattr__(self, name: str) -> Any:
        if name == "predict_proba" and self.classes is not None:
            return self._output
        if name.startswith(("__", "predict", "decision", "score")) or name in ("member", "classes"):
            raise AttributeError(name)
        if name in ("describe", "rules"):
            with contextlib.suppress(NotASumOfTrees):
                return getattr(ReadableTree.of(self.member, self.schema, self.classes), name)
        return getattr(getattr(self.member, "learner", self.member), name)


@attrs.frozen(eq=False)
class SideBySideView:
    """A round's estimators, one for each class. `predict` gives their scores side by side."""

    estimators: tuple[Any, ...]

    def predict(self, X: Table) -> np.ndarray:
        return np.column_stack([estimator.predict(X) for estimator in self.estimators])

    def __getitem__(self, position: int) -> Any:
        return self.estimators[position]

    def __len__(self) -> int:
        return len(self.estimators)


def as_estimator(learner: object, member: Member, schema: Schema, classes: np.ndarray | None) -> Any:
    if parts := getattr(member, "parts", None):
        return SideBySideView(tuple(as_estimator(learner, part, schema, None) for part in parts))
    return (
        learner.wrap(member, schema, classes)
        if hasattr(learner, "wrap")
        else MemberView(member, schema, classes)
    )
