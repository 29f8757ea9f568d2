"""How an ensemble's members combine. Prediction, stages, validation, SHAP and ONNX all read this."""

from collections.abc import Callable
from typing import Literal, Protocol, cast

import attrs
import numpy as np
from numpy.typing import ArrayLike

from ensemble_kit.core.committee import Ballot, Committee, Transform
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.schema import Schema
from ensemble_kit.losses.adapter import flat
from ensemble_kit.trees.tree import Tree, constant_tree
from ensemble_kit.trees.tree_sum import TreeSum


class StartingScores(Protocol):
    """For SHAP and ONNX, it must also have a member's `as_trees`."""

    def scores(self, data: Data) -> np.ndarray:
        """(n, k)"""


@attrs.frozen(eq=False)
class _Constant:
    values: np.ndarray  #: (k,), or (1,) for all outputs

    def scores(self, data: Data) -> np.ndarray:
        return np.tile(self.values, (len(data), 1))

    def as_trees(self, schema: Schema) -> list[Tree]:
        return [constant_tree(schema, self.values)]


def _as_start(start: StartingScores | ArrayLike | None) -> StartingScores | None:
    if start is None or hasattr(start, "scores"):
        return cast(StartingScores | None, start)
    return _Constant(np.array(start, dtype=float).ravel())


@attrs.frozen
class Aggregation:
    """The prediction is `link(start + rule(transform(each member's output)))`.

    Parameters
    ----------
    rule : the members' weighted "sum", "mean" or "median". "learned" leaves it to `Ensemble.aggregate`.
    transform : maps each row of a member's output, as `vote` does.
    start : what is added to the members' scores: a number, one for each output, or an object with `scores`.
    link : from scores (n, k) to values or probabilities. One score gives the second of two classes.
    """

    rule: Literal["sum", "mean", "median", "learned"] = attrs.field(
        validator=attrs.validators.in_(("sum", "mean", "median", "learned"))
    )
    transform: Transform | None = attrs.field(default=None, kw_only=True)
    start: StartingScores | None = attrs.field(default=None, kw_only=True, converter=_as_start)
    link: Callable[[np.ndarray], np.ndarray] | None = attrs.field(default=None, kw_only=True)

    def scores(self, ballot: Ballot) -> np.ndarray:
        """(n, k) before the link."""
        if self.rule == "learned":
            raise NotImplementedError('An ensemble whose rule is "learned" must override `aggregate`.')
        scores = getattr(ballot, self.rule)(transform=self.transform)
        if self.start is not None:
            running = ballot.running
            start = (
                self.start.scores(ballot.data) if running is None or running.start is None else running.start
            )
            if running is not None:
                running.start = start
            scores += start
        return scores

    def as_trees(self, committee: Committee, schema: Schema) -> TreeSum:
        """The scores of a "sum" or a "mean"."""
        members = [TreeSum.of(member, schema).transformed(self.transform) for member in committee.members]
        total = TreeSum.add(members, committee.weights.tolist())
        divisor = float(committee.weights.cumsum()[-1] or 1.0) if self.rule == "mean" else 1.0
        if self.start is not None:
            start = TreeSum.of(self.start, schema)
            if start.n_outputs == 1 < total.n_outputs:
                start = start.times(np.ones((1, total.n_outputs)))
            total = TreeSum.add([total, start], [1.0, divisor])
        return total._replace(divisor=divisor)

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        """(n, k) after the link, which gets a single score as (n,)."""
        if self.link is None:
            return scores
        return self.link(flat(scores)).reshape(len(scores), -1)
