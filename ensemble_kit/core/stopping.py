"""Early stopping: when the loss on held-out rows has stopped falling."""

from typing import Any

import attrs
import numpy as np

from ensemble_kit.core.descent import Descent
from ensemble_kit.data.dataset import Data


@attrs.define
class Validation:
    """Follows the loss on rows that no member learns from."""

    data: Data
    descent: Descent
    patience: int | None  #: rounds without progress before it is time to stop; None only watches
    tolerance: float
    n_rounds: int = 0
    best_round: int = 0  #: how many rounds gave the least loss
    least_loss: float = np.inf
    _loss_to_beat: float = np.inf
    _last_progress: int = 0

    def step(self, member: Any, weight: float) -> float:
        loss = self.descent.step(member.output(self.data), weight)
        self.n_rounds += 1
        if loss < self.least_loss:
            self.best_round, self.least_loss = self.n_rounds, loss
        if loss < self._loss_to_beat:
            self._last_progress, self._loss_to_beat = (
                self.n_rounds,
                loss - max(self.tolerance, 1e-12 * abs(loss)),
            )
        return loss

    @property
    def has_stalled(self) -> bool:
        return self.patience is not None and self.n_rounds - self._last_progress >= self.patience
