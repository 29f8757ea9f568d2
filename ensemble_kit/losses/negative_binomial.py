"""The negative binomial distribution, for counts that vary more than Poisson's."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import attrs
import numpy as np

from ensemble_kit.jit.compiling import inline, kernel
from ensemble_kit.losses.distribution import CALIBRATED_SHARES, Distribution, LikelihoodTerms
from ensemble_kit.losses.links import Link, LocationLink, bounded_exp

_LOG_DISPERSIONS = (-25.0, 10.0)  # Beyond these, the likelihood's terms cancel to rounding.
_LEAST_EXCESS = 1e-6  # Of the variance over the mean, as a share. With less, SciPy's `p` would round to 1.
_LEAST_INFORMATION = 1e-4  # For the dispersion, of which nearly Poisson counts say almost nothing.
_COVERAGE_ROWS, _COVERAGE_PENALTY = 5000, 50.0  # An interval that is 3 points out costs 0.045 in log loss.


@attrs.frozen
class NegativeBinomial(Distribution):
    """The scores are the logarithms of the mean m and the dispersion a. The variance is m + a m²."""

    max_step: ClassVar[float] = 5.0
    inverse_link = LocationLink("exp")
    link = Link("exp").to_scores

    def terms(self, y: np.ndarray, scores: np.ndarray) -> LikelihoodTerms:
        out = np.empty((5, len(y)))
        _terms(np.array(y, dtype=float), np.array(scores.T, dtype=float, order="C"), out)
        return out[0], out[1:3].T, out[3:].T

    def constant(self, y: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """The mean that balances the total, and the likeliest dispersion with it."""
        log_mean = math.log((weights * y).sum() / (weights * np.exp(offsets)).sum())
        scores = np.column_stack([offsets + log_mean, np.zeros(len(y))])
        lowest = -6 - max(log_mean + offsets.mean(), 0)
        change = _best_change(lambda moved: (weights * self.terms(y, moved)[0]).sum(), scores, lowest, 8)
        return np.array([log_mean, change])

    def shift(self, y: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Scales the dispersion so that intervals cover their share. Rare counts are covered about as well
        by any dispersion, and then the likelihood decides."""
        some = slice(None, None, math.ceil(len(y) / _COVERAGE_ROWS))
        low, high = 0.5 - CALIBRATED_SHARES[:, None] / 2, 0.5 + CALIBRATED_SHARES[:, None] / 2

        def loss(moved: np.ndarray) -> float:
            # A count spans a range of levels, of which an interval covers a part.
            values = self.terms(y, moved)[0]
            top, span = self.distribution(moved[some]).cdf(y[some]), np.exp(-values[some]).clip(1e-9)
            covered = ((top - low) / span).clip(0, 1) - ((top - high) / span).clip(0, 1)
            misses = np.average(covered, axis=1, weights=weights[some]) - CALIBRATED_SHARES
            return np.average(values, weights=weights) + _COVERAGE_PENALTY * np.square(misses).sum()

        return np.array([0.0, _best_change(loss, scores, -5, 5)])

    def distribution(self, scores: np.ndarray) -> Any:
        from scipy.stats import nbinom

        mean = bounded_exp(scores[:, 0])
        excess = np.maximum(mean * bounded_exp(scores[:, 1].clip(*_LOG_DISPERSIONS)), _LEAST_EXCESS)
        success = 1 / (1 + excess)
        return nbinom(mean * success / (1 - success), success)

    def check_target(self, y: np.ndarray) -> None:
        invalid = np.flatnonzero((y < 0) | (y != np.floor(y)))
        if len(invalid) or not y.any():
            found = f"row {invalid[0]} is {y[invalid[0]]}" if len(invalid) else "all are 0"
            raise ValueError(f"For the negative binomial distribution, y must be counts, not all 0; {found}.")


def _best_change(loss: Callable[[np.ndarray], float], scores: np.ndarray, low: float, high: float) -> float:
    """What to add to the second score."""
    from scipy.optimize import minimize_scalar

    second = np.array([0, 1])
    return minimize_scalar(lambda x: loss(scores + x * second), bounds=(low, high), options={"xatol": 0.01}).x


@kernel
def _terms(y: np.ndarray, scores: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(y)):
        count, log_mean = y[row], min(max(scores[0, row], -300.0), 300.0)
        mean, dispersion = (
            math.exp(log_mean),
            math.exp(min(max(scores[1, row], _LOG_DISPERSIONS[0]), _LOG_DISPERSIONS[1])),
        )
        size, excess = 1 / dispersion, dispersion * mean
        log_ratio, share = math.log1p(excess), excess / (1 + excess)  # The ratio of variance to mean.
        value, slope = (size + count) * log_ratio, 0.0
        if count:
            rising, slope = _log_rising_factorial(size, count)
            value += math.lgamma(count + 1) - rising - count * (log_mean - math.log(size))
        out[0, row] = value
        out[1, row] = by_mean = (mean - count) / (1 + excess)
        out[2, row] = size * (slope - log_ratio) + by_mean
        out[3, row] = mean / (1 + excess)
        # The exact information is an infinite sum. A nearby one changes the steps, but not where they lead.
        out[4, row] = share * share / 2 * (1 + log_ratio) / (1 + log_ratio + dispersion) + _LEAST_INFORMATION


@inline
def _log_rising_factorial(x: float, count: float) -> tuple[float, float]:
    """`lgamma(x + count) - lgamma(x)` and its slope by x. Stirling's series does not lose digits."""
    ratio, slope = 1.0, 0.0
    while x < 10:
        ratio, slope, x = ratio * x / (x + count), slope + count / (x * (x + count)), x + 1
    growth, near, far = math.log1p(count / x), 1 / x, 1 / (x + count)
    value = math.log(ratio) + (x + count - 0.5) * growth + count * (math.log(x) - 1)
    value += (far - near) / 12 - (far**3 - near**3) / 360 + (far**5 - near**5) / 1260
    slope += growth + count * near * far / 2 - (far**2 - near**2) / 12 + (far**4 - near**4) / 120
    return value, slope - (far**6 - near**6) / 252
