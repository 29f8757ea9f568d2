"""The accelerated failure time model, with log-normal times: log(time) = -score + scale * normal noise."""

import math
from collections.abc import Callable
from typing import ClassVar

import attrs
import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.jit.compiling import inline, kernel
from ensemble_kit.jit.parallel import blocks, each
from ensemble_kit.losses.state import NewtonState

_BLOCK_ROWS = 20_000  # Enough work for a thread.
_SCALE_RANGE = 100.0  # The scale stays within this factor of the log times' standard deviation.
_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


@attrs.frozen
class AcceleratedFailureTime:
    """The negative log likelihood of `row_arrays["time"]` and `["event"]`. The median time is exp(-score).

    The scale is learned too, by one step of expectation maximisation in each round.
    """

    is_robust: ClassVar[bool] = True

    def bind(self, data: Data) -> "FailureTimeState":
        return FailureTimeState(self, data)

    def check_times(self, times: np.ndarray, rows: np.ndarray) -> None:
        if not times.all():
            raise ValueError(
                f'loss="aft" needs every time to be above 0, and row {rows[times.argmin()]} has the time 0. '
                'Use loss="cox", or a finer unit of time.'
            )

    def baseline(self, data: Data, scores: np.ndarray) -> np.ndarray:
        """(1,) the scale that is most likely under these scores."""
        state = self.bind(data)
        state.reset(scores[:, None])
        return np.array([state.scale])

    def survival(self, baseline: np.ndarray, scores: np.ndarray, times: np.ndarray) -> np.ndarray:
        from scipy.special import ndtr

        with np.errstate(divide="ignore"):
            return ndtr(-(np.log(times) + scores[:, None]) / baseline[0])


class FailureTimeState(NewtonState):
    def __init__(self, objective: AcceleratedFailureTime, data: Data) -> None:
        super().__init__(objective, data)
        self._log_times, self._is_event = np.log(data.row_arrays["time"]), data.row_arrays["event"]
        self._spread = float(self._log_times.std()) if np.ptp(self._log_times) else 1.0
        self.scale = self._next_scale = self._spread

    def evaluate(self, scores: np.ndarray, scale: float) -> tuple[float, float]:
        """Write the derivatives at scores (n,). Returns the total loss, and the mean squared noise."""
        inputs = self._log_times, self._is_event, self.data.weights, np.ascontiguousarray(scores)
        arrays = *inputs, self.negative_gradients[:, 0], self.hessians[:, 0]
        parts = blocks(len(scores), _BLOCK_ROWS)
        loss, squares = np.sum(each(lambda rows: _terms(*(a[rows] for a in arrays), scale), parts), axis=0)
        return loss, squares / self.total_weight

    def _most_likely(self, scores: np.ndarray, most_shift: float) -> tuple[float, float]:
        """The constant to add to scores (n,), and the scale."""
        from scipy.optimize import minimize

        def loss_and_slopes(point: np.ndarray) -> tuple[float, list[float]]:
            loss, squares = self.evaluate(scores + self._spread * point[0], self._spread * math.exp(point[1]))
            slope = -self._spread * self.negative_gradients.sum() / self.total_weight
            return loss / self.total_weight, [slope, 1 - squares]

        bounds = [(-most_shift, most_shift), (-math.log(_SCALE_RANGE), math.log(_SCALE_RANGE))]
        shift, log_scale = minimize(
            loss_and_slopes, [0, 0], jac=True, bounds=bounds, method="SLSQP", tol=1e-9
        ).x
        return self._spread * shift, self._spread * math.exp(log_scale)

    def best_constant(self, offsets: np.ndarray | None = None) -> np.ndarray:
        scores = np.zeros(len(self.data)) if offsets is None else offsets[:, 0]
        mean = -np.average(self._log_times + scores, weights=self.data.weights)
        return np.array([mean + self._most_likely(scores + mean, _SCALE_RANGE)[0]])

    def reset(self, scores: np.ndarray) -> float:
        self.scores[:] = scores
        self._next_scale = self._most_likely(self.scores[:, 0], 0.0)[1]
        return self.step()

    def advance(self, output: np.ndarray | None, weight: float) -> float:
        if output is not None:
            self.scores += weight * output
        self.scale = self._next_scale
        loss, squares = self.evaluate(self.scores[:, 0], self.scale)
        self._next_scale = max(self.scale * math.sqrt(squares), self._spread / _SCALE_RANGE)
        return loss

    def loss_on(self, data: Data) -> Callable[[np.ndarray], float]:
        other = FailureTimeState(AcceleratedFailureTime(), data)
        return lambda scores: other.evaluate(scores[:, 0], self.scale)[0] / other.total_weight


@kernel
def _terms(
    log_times: np.ndarray, is_event: np.ndarray, weights: np.ndarray, scores: np.ndarray,
    negative_gradients: np.ndarray, hessians: np.ndarray, scale: float,
) -> tuple[float, float]:  # fmt: skip
    """Returns the weighted sums of the loss, and of the noise's expected square."""
    loss, squares, constant, precision = 0.0, 0.0, math.log(scale) + _LOG_ROOT_2PI, 1 / scale
    for row in range(len(scores)):
        noise, weight = (log_times[row] + scores[row]) * precision, weights[row]
        if is_event[row]:
            value, expected, curvature, square = noise * noise / 2 + constant, noise, 1.0, noise * noise
        else:
            value, expected = _normal_tail(noise)
            curvature, square = expected * (expected - noise), 1 + noise * expected
        loss, squares = loss + weight * value, squares + weight * square
        negative_gradients[row] = -weight * expected * precision
        hessians[row] = weight * curvature * precision * precision
    return loss, squares


@inline
def _normal_tail(z: float) -> tuple[float, float]:
    """For standard normal noise: -log of its chance to be above z, and its mean if it is."""
    log_density = -z * z / 2 - _LOG_ROOT_2PI
    if z > 25:  # The chance is about to underflow, and Laplace's continued fraction is exact enough.
        mean = z + 1 / (z + 2 / (z + 3 / (z + 4 / z)))
        return math.log(mean) - log_density, mean
    chance = math.erfc(z * math.sqrt(0.5)) / 2
    return -math.log(chance), math.exp(log_density) / chance
