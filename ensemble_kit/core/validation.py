"""The loss on held-out rows after each round, and when it has stopped falling."""

from collections.abc import Callable

import attrs
import numpy as np

from ensemble_kit.core.committee import Ballot, Committee, RunningOutputs
from ensemble_kit.data.dataset import Data


@attrs.define(eq=False)
class Validation:
    """Follows the ensemble on rows that no member learns from."""

    data: Data
    patience: int | None = None  #: rounds without progress before it is time to stop; None only watches
    tolerance: float = 0.0
    least_rounds: int = 0  #: those that a warm start keeps in any case
    scores: np.ndarray | None = attrs.field(default=None, init=False)  #: (n, k) after the latest round
    best_round: int = attrs.field(default=0, init=False)  #: how many rounds gave the least loss
    _least_loss: float = attrs.field(default=np.inf, init=False)
    _loss_to_beat: float = attrs.field(default=np.inf, init=False)
    _n_rounds: int = attrs.field(default=0, init=False)
    _last_progress: int = attrs.field(default=0, init=False)
    _running: RunningOutputs = attrs.field(factory=RunningOutputs, init=False)

    def advance(self, committee: Committee, aggregate: Callable[[Ballot], np.ndarray]) -> np.ndarray:
        """The scores of the members so far. Only new and reweighted members are asked to predict."""
        self.scores = aggregate(Ballot(committee, self.data, running=self._running))
        return self.scores

    def record(self, loss: float) -> None:
        """Take in the latest round's loss, or its metric negated."""
        self._n_rounds += 1
        if loss < self._least_loss or self._n_rounds <= self.least_rounds:
            self.best_round, self._least_loss = self._n_rounds, loss
        if loss < self._loss_to_beat or self._n_rounds <= self.least_rounds:
            self._last_progress = self._n_rounds
            self._loss_to_beat = loss - max(self.tolerance, 1e-12 * abs(loss))

    @property
    def has_stalled(self) -> bool:
        return self.patience is not None and self._n_rounds - self._last_progress >= self.patience
