"""Cox's partial likelihood (1972), with Efron's treatment of tied times (1977)."""

import math
from typing import ClassVar, NamedTuple

import attrs
import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.jit.compiling import kernel
from ensemble_kit.jit.elementary import exp, weighted_sum
from ensemble_kit.jit.parallel import SERIAL_ROWS, blocks, each
from ensemble_kit.losses.state import NewtonState

_LOWEST_SCORE = -300.0  # Below the highest. Lower ones count as this, so that no sum overflows.


@attrs.frozen
class Cox:
    """Proportional hazards, for `row_arrays["time"]` and `["event"]`. The score is the log hazard ratio."""

    max_step: ClassVar[float] = 3.0
    is_robust: ClassVar[bool] = True

    def bind(self, data: Data) -> "CoxState":
        return CoxState(self, data)

    def baseline(self, data: Data, scores: np.ndarray) -> np.ndarray:
        """(2, m): each time of an event, and the log of the cumulative hazard there for a score of 0."""
        state = self.bind(data)
        state.reset(scores[:, None])
        times = np.unique(data.row_arrays["time"][data.row_arrays["event"]])
        return np.array([times, np.log(state.risk_sets.hazards[2::2]) - scores.max()])

    def survival(self, baseline: np.ndarray, scores: np.ndarray, times: np.ndarray) -> np.ndarray:
        log_hazards = np.append(-np.inf, baseline[1])[np.searchsorted(baseline[0], times, side="right")]
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(scores[:, None] + log_hazards))


class RiskSets(NamedTuple):
    """Each row has a slot: 2k + 1 for an event at the k-th time of any event, from 0, and 2k + 2 if it is
    censored then or before the next. Slot 0 is for rows that are censored before all events."""

    slots: np.ndarray  #: (n,)
    n_events: np.ndarray  #: (m,) at each time
    event_weights: np.ndarray  #: (m,) their mean weight
    hazards: np.ndarray  #: (2m + 1,) output: the cumulative hazard that a row in each slot has met


class CoxState(NewtonState):
    """The hessian is the number of events expected of a row, which is a close upper bound."""

    def __init__(self, objective: Cox, data: Data) -> None:
        super().__init__(objective, data)
        times, is_event = data.row_arrays["time"], data.row_arrays["event"]
        distinct, positions = np.unique(times, return_inverse=True)
        n_events = np.bincount(positions[is_event], minlength=len(distinct))
        slots = 2 * np.cumsum(n_events > 0)[positions] - is_event
        n_events, self._events = n_events[n_events > 0], data.weights * is_event
        event_weights = np.bincount(slots, self._events, 2 * len(n_events))[1::2] / n_events
        hazards = np.empty(2 * len(n_events) + 1)
        self.risk_sets = RiskSets(slots.astype(np.uint32), n_events, event_weights, hazards)
        self._blocks = blocks(len(data), 4 * SERIAL_ROWS)

    def best_constant(self, offsets: np.ndarray | None = None) -> np.ndarray:
        return np.zeros(1)

    def advance(self, output: np.ndarray | None, weight: float) -> float:
        if output is not None:
            self.scores += weight * output
        scores, descents, risks = self.scores[:, 0], self.negative_gradients[:, 0], self.hessians[:, 0]
        sets, events, weights, highest = self.risk_sets, self._events, self.data.weights, scores.max()
        if not math.isfinite(highest + scores.min()):
            return math.nan

        def find_risks(rows: slice) -> float:
            _risks(scores[rows], highest, weights[rows], descents[rows], risks[rows])
            return weighted_sum(descents[rows], events[rows])

        def find_derivatives(rows: slice) -> None:
            _derivatives(sets.slots[rows], sets.hazards, events[rows], descents[rows], risks[rows])

        observed = sum(each(find_risks, self._blocks))
        expected = _cumulative_hazards(sets, risks)
        each(find_derivatives, self._blocks)
        return expected - observed


@kernel
def _risks(
    scores: np.ndarray, highest: float, weights: np.ndarray, lowered: np.ndarray, risks: np.ndarray
) -> None:
    for row in range(len(scores)):
        lowered[row] = max(scores[row] - highest, _LOWEST_SCORE)
        risks[row] = weights[row] * exp(lowered[row])


@kernel
def _cumulative_hazards(sets: RiskSets, risks: np.ndarray) -> float:
    """Fill `sets.hazards`, and return the weighted sum of the logs of the events' risk sets."""
    table, at_risk, total = sets.hazards, 0.0, 0.0
    table[:] = 0.0
    for row in range(len(risks)):
        table[sets.slots[row]] += risks[row]
    for time in range(len(sets.n_events) - 1, -1, -1):
        at_risk += table[2 * time + 2]
        tied, n_events, weight = table[2 * time + 1], sets.n_events[time], sets.event_weights[time]
        for_events = for_others = 0.0
        for n_left in range(1, n_events + 1):  # Tied events leave the risk set one at a time, in any order.
            share = n_left / n_events
            risk_set = at_risk + share * tied
            total += weight * math.log(risk_set)
            for_others += weight / risk_set
            for_events += share * (weight / risk_set)
        table[2 * time + 1], table[2 * time + 2] = for_events, for_others
        at_risk += tied
    table[0] = 0.0
    for time in range(len(sets.n_events)):
        table[2 * time + 1] += table[2 * time]
        table[2 * time + 2] += table[2 * time]
    return total


@kernel
def _derivatives(
    slots: np.ndarray, hazards: np.ndarray, events: np.ndarray, descents: np.ndarray, risks: np.ndarray
) -> None:
    """`risks` become the hessians."""
    for row in range(len(slots)):
        risks[row] *= hazards[slots[row]]
        descents[row] = events[row] - risks[row]
