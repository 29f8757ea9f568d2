"""Cross-validates the candidates a fold at a time, and drops those that show no promise."""

import time
from collections.abc import Callable
from concurrent.futures import CancelledError

import attrs
import numpy as np

from ensemble_kit.core.configured import Configured
from ensemble_kit.core.splitting import Split
from ensemble_kit.ensembles.blending.candidates import Candidate
from ensemble_kit.ensembles.blending.selection import LossOn, plain_loss, select
from ensemble_kit.jit.parallel import check_cancelled, each, threads
from ensemble_kit.protocols import Data, Member

DROPPED, OUT_OF_TIME = "dropped", "out of time"


@attrs.define(eq=False)
class Trial:
    """One candidate, and what the folds have shown of it."""

    name: str
    candidate: Candidate
    outputs: list[np.ndarray] = attrs.field(factory=list)  #: for each fold's test rows
    first_member: Member | None = None  #: stands in if there is no time to fit all rows
    seconds: float = 0.0
    first_seconds: float = 0.0  #: those of the first fold
    outcome: str = ""  #: why it left; empty while it is still in

    def run_fold(self, training: Data, testing: Data, seed: int, deadline: float | None) -> None:
        start = time.monotonic()
        try:
            with threads(None, deadline):
                check_cancelled()
                member = self.candidate.fit_fold(training, seed)
                self.outputs.append(member.output(testing))
            self.first_member = self.first_member or member
        except CancelledError:
            check_cancelled()  # The whole fit may have been interrupted.
        except Exception as error:
            name = type(self.candidate.learner).__name__
            self.outcome = f"{name} failed in fold {len(self.outputs) + 1}: {error}"
        self.seconds += time.monotonic() - start
        self.first_seconds = self.first_seconds or self.seconds


@attrs.define(eq=False)
class Trials:
    trials: list[Trial]
    data: Data
    loss_on: LossOn
    tested: list[np.ndarray] = attrs.field(factory=list)  #: the test rows of each finished fold

    @property
    def remaining(self) -> list[Trial]:
        return [trial for trial in self.trials if not trial.outcome]

    def run(self, folds: list[Split], seed: int, deadline: float | None, show: Callable[[], None]) -> None:
        """Under a deadline, a later fold counts only if all the remaining candidates finish it."""
        _ = self.data.values  # Converted once for all folds. An unreadable column fails the whole fit.
        for number, (training, testing) in enumerate(folds):
            self._run_fold(training, self.data.take(testing), seed, deadline, show)
            late = [trial for trial in self.remaining if len(trial.outputs) <= number]
            if late and number:
                return
            for trial in late:
                trial.outcome = OUT_OF_TIME
            if not self.remaining:
                return
            self.tested.append(testing)
            if number + 1 < len(folds):
                self._drop_hopeless()

    def _run_fold(
        self, rows: np.ndarray, testing: Data, seed: int, deadline: float | None, show: Callable[[], None]
    ) -> None:
        tables = {trial: trial.candidate.table(self.data) for trial in self.remaining}
        training = {table: table.take(rows) for table in set(tables.values())}

        def run_one(trial: Trial) -> None:
            trial.run_fold(training[tables[trial]], testing, seed, deadline)
            show()

        each(Configured(run_one), self.remaining)

    def out_of_fold(self, trials: list[Trial]) -> tuple[list[np.ndarray], Data]:
        """The trials' outputs on the folds that all of them finished, and those rows."""
        n_folds = min(len(self.tested), *(len(trial.outputs) for trial in trials))
        outputs = [np.concatenate(trial.outputs[:n_folds]) for trial in trials]
        return outputs, self.data.take(np.concatenate(self.tested[:n_folds]))

    def _drop_hopeless(self) -> None:
        """Those with no weight and a clearly higher loss. The first stays: the blend must not be worse."""
        remaining = self.remaining
        outputs, rows = self.out_of_fold(remaining)
        weights, losses = (
            select(outputs, rows, self.loss_on),
            np.array([plain_loss(rows)(o) for o in outputs]),
        )
        bar = losses.min() * (1 + 1 / np.sqrt(len(rows)))  # About a standard error above the best.
        for trial, weight, loss in list(zip(remaining, weights, losses, strict=True))[1:]:
            if not weight and loss > bar:
                trial.outcome, trial.first_member = DROPPED, None
