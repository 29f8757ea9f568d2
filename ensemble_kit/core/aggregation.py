"""How an ensemble's members combine. Prediction, stages, validation, SHAP and ONNX all read this."""

from collections.abc import Callable
from typing import Literal, Protocol

import attrs
import numpy as np

from ensemble_kit.core.committee import Ballot, Transform
from ensemble_kit.data.dataset import Data
from ensemble_kit.losses.adapter import flat


class StartingScores(Protocol):
    def scores(self, data: Data) -> np.ndarray:
        """(n, k)"""


@attrs.frozen
class Aggregation:
    """The prediction is `link(start + rule(transform(each member's output)))`.

    Parameters
    ----------
    rule : the members' weighted "sum", "mean" or "median". "learned" leaves it to `Ensemble.aggregate`.
    transform : maps each row of a member's output, as `vote` does.
    start : a score that is added to the members'.
    link : from scores (n, k) to values or probabilities. One score gives the second of two classes.
    """

    rule: Literal["sum", "mean", "median", "learned"] = attrs.field(
        validator=attrs.validators.in_(("sum", "mean", "median", "learned"))
    )
    transform: Transform | None = attrs.field(default=None, kw_only=True)
    start: StartingScores | None = attrs.field(default=None, kw_only=True)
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

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        """(n, k) after the link, which gets a single score as (n,)."""
        if self.link is None:
            return scores
        return self.link(flat(scores)).reshape(len(scores), -1)
