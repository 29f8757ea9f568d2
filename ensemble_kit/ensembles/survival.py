"""Gradient boosting of the time until an event, from rows of which some are censored."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, Protocol, Self

import attrs
import numpy as np
from numpy.typing import ArrayLike

from ensemble_kit.core import Ballot, Run, estimator_class
from ensemble_kit.core.scoring import SCORING, Scoring
from ensemble_kit.core.settings import fitted, having, is_auto, one_of, setting
from ensemble_kit.data.containers import Table
from ensemble_kit.data.survival import checked_events, event_and_time
from ensemble_kit.ensembles.gradient_boosting import GradientBoosting
from ensemble_kit.ensembles.tuning.rules import LEAST_ROWS_TO_SPLIT
from ensemble_kit.losses import AcceleratedFailureTime, Cox
from ensemble_kit.losses.concordance import concordance
from ensemble_kit.protocols import Data, Objective


class SurvivalObjective(Objective, Protocol):
    """An objective of `row_arrays["time"]` and `["event"]`, whose score is a risk.

    It may also have `check_times(times, row_numbers)`, which raises an error for a time that it cannot take.
    """

    def baseline(self, data: Data, scores: np.ndarray) -> np.ndarray:
        """What `survival` needs to know of the training rows, whose final scores (n,) these are."""

    def survival(self, baseline: np.ndarray, scores: np.ndarray, times: np.ndarray) -> np.ndarray:
        """(n, n_times) the chance that the event comes after each time."""


_LOSSES: dict[str, Callable[[], SurvivalObjective]] = {"cox": Cox, "aft": AcceleratedFailureTime}


@estimator_class
class GradientBoostingSurvival(GradientBoosting):
    """Gradient boosting for censored times. `predict` is a risk, higher for sooner.

    `y` has the columns "event" and "time": a data frame, a dict, or scikit-survival's structured array.

    loss : "cox" for proportional hazards, where the risk is the log hazard ratio; "aft" for log-normal
        times, where the median time is exp(-risk); or a `SurvivalObjective`.
    scoring : "concordance", or a scorer, which gets `y` as a structured array.

    >>> X, y = [[i] for i in range(40)], {"event": [1, 1, 1, 0] * 10, "time": range(1, 41)}
    >>> model = GradientBoostingSurvival(n_estimators=50).fit(X, y)
    >>> model.predict_survival([[2], [35]], times=[20]).round(1)
    array([[0.], [1.]])
    """

    loss: str | SurvivalObjective = setting(
        default="cox", allowed=one_of(*_LOSSES) | having("an objective", "bind", "baseline", "survival")
    )
    scoring: Scoring = setting(default=None, allowed=one_of("concordance") | SCORING)

    loss_: SurvivalObjective = fitted()
    baseline_: np.ndarray = fitted()  #: what the loss needs to turn risks into survival curves

    def read_training(
        self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None, *, like: Data | None = None,
        **row_arrays: ArrayLike | None,
    ) -> tuple[Data, np.ndarray]:  # fmt: skip
        """`data.y`, which the statistics of categories learn, is each row's martingale residual."""
        data, present = self._read_times(X, y, sample_weight, like=like, **row_arrays)
        if check_times := getattr(self.make_loss(), "check_times", None):
            check_times(data.row_arrays["time"], np.flatnonzero(present))
        no_effect = Cox().bind(data)
        no_effect.step()
        return attrs.evolve(data, y=no_effect.negative_gradients[:, 0] / data.weights), present

    def _read_times(
        self, X: Table, y: Any, weights: ArrayLike | None, **more: Any
    ) -> tuple[Data, np.ndarray]:
        events, times = event_and_time(y)
        data, present = super().read_training(X, times, weights, event=events, **more)
        is_event = checked_events(data.row_arrays["event"], data.y, np.flatnonzero(present))
        data.row_arrays.update(time=data.y, event=is_event, strata=is_event)
        return data, present

    def make_loss(self) -> SurvivalObjective:
        return _LOSSES[self.loss]() if isinstance(self.loss, str) else copy.deepcopy(self.loss)

    def choose_settings(self, data: Data) -> dict[str, Any]:
        """Censored times say little, so "auto" sizes trees by the number of events, and draws rows."""
        chosen = super().choose_settings(data)
        if is_auto(self.n_estimators) and len(data) >= LEAST_ROWS_TO_SPLIT:
            if is_auto(self.subsample):
                chosen["subsample"] = 0.6
            if is_auto(self.max_leaf_nodes) and chosen.get("max_leaf_nodes"):
                chosen["max_leaf_nodes"] = int(np.clip(0.2 * data.row_arrays["event"].sum() ** 0.5, 4, 255))
        return chosen

    def finish(self, run: Run) -> None:
        super().finish(run)
        scores = run.scores + self.init_.shift
        if run.validation is not None:  # The last rounds may have been dropped.
            scores = self.aggregate(Ballot(run.committee(), run.data))
        self.baseline_ = self.loss_.baseline(run.data, scores[:, 0])

    def predict_survival(self, X: Table, times: ArrayLike) -> np.ndarray:
        """(n_rows, n_times) the chance that a row's event comes after each time."""
        risks, times = self.predict(X), np.atleast_1d(times)
        if times.ndim != 1 or times.dtype.kind not in "iuf" or not (times >= 0).all():
            raise ValueError(f"times must be a list of numbers that are at least 0, not {times!r}.")
        return self.loss_.survival(self.baseline_, risks, times.astype(float))

    def scorer_on(self, data: Data) -> Callable[[Self], float]:
        if self.scoring == "concordance":
            return lambda model: _concordance(data, model.predict(data.X))
        y = np.empty(len(data), dtype=[("event", bool), ("time", float)])
        y["event"], y["time"] = data.row_arrays["event"], data.row_arrays["time"]
        return super().scorer_on(attrs.evolve(data, y=y))

    def score(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Harrell's concordance: the share of comparable pairs in which the sooner has the higher risk."""
        risks = self.predict(X)
        data, present = self._read_times(X, y, sample_weight)
        return _concordance(data, risks[present])

    def staged_score(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Iterator[float]:
        """`score` after each round."""
        stages = self.staged_predict(X)
        data, present = self._read_times(X, y, sample_weight)
        return (_concordance(data, risks[present]) for risks in stages)


def _concordance(data: Data, risks: np.ndarray) -> float:
    return concordance(data.row_arrays["time"], data.row_arrays["event"], risks, data.weights)
