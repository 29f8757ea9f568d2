"""The normal and log-normal distributions."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import attrs
import numpy as np
from scipy.special import ndtr, ndtri

from ensemble_kit.jit.compiling import summing_kernel
from ensemble_kit.jit.elementary import exp
from ensemble_kit.losses.distribution import CALIBRATED_SHARES, Distribution, LikelihoodTerms
from ensemble_kit.losses.links import Link, LocationLink, bounded_exp
from ensemble_kit.losses.selection import weighted_quantile

_LEAST_LOG_DEVIATION = -230.0
_FARTHEST = 5.0  # A row more deviations out than this pulls on the scores no harder.
_MOST_WEIGHT = 20.0  # Else rows whose target is certain would be all that the mean learns from.
#: The spread that covers best may be this far below the likeliest one, which costs 0.04 in log loss.
_MOST_NARROWING = 1.2
_WILD_SHARE = 0.001  # So many of the largest errors count only as much as the next.
_KNOTS = np.linspace(-2.5, 2.5, 21)  # The quantiles of a standard normal at which other errors' are kept.


def _floats(values: Iterable[float]) -> tuple[float, ...]:
    if len(found := tuple(map(float, values))) not in (0, len(_KNOTS)) or not (np.diff(found) >= 0).all():
        raise ValueError(f"error_quantiles must be {len(_KNOTS)} rising numbers, not {found}.")
    return found


@attrs.frozen
class Normal(Distribution):
    """The scores are the mean and the logarithm of the standard deviation.

    Parameters
    ----------
    error_quantiles : sequence of float
        For `quantiles`, if the errors are not normal: the values, in standard deviations, that take the place
        of the normal's -2.5, -2.25, ..., 2.5. Under "auto" they are measured on held-out rows.
    """

    error_quantiles: tuple[float, ...] = attrs.field(default=(), converter=_floats, repr=False, kw_only=True)
    inverse_link = LocationLink("identity")
    rate_factor: ClassVar[float] = 2.5  # The steps are damped, and a round has two members.

    def transform(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """The values that are normal, and what the change of variable adds to the loss."""
        return y, 0.0

    def untransform(self, values: np.ndarray) -> np.ndarray:
        return values

    def terms(self, y: np.ndarray, scores: np.ndarray) -> LikelihoodTerms:
        distances, deviations, rest = self._standardised(y, scores)
        gradient = np.array([-distances / deviations, 1 - distances**2])
        return distances**2 / 2 + rest, gradient.T, np.array([deviations**-2, np.full(len(y), 2.0)]).T

    def derivatives(self, y: np.ndarray, scores: np.ndarray) -> LikelihoodTerms:
        """The mean's natural gradient is weighted by 1 / deviation, not by the information, which would
        neglect noisy rows (Seitzer et al., 2022). The spread takes half steps, so as to lag the mean."""
        (values, added), out = self.transform(y), np.empty((5, len(y)))
        _derivatives(np.array(values, dtype=float), np.array(scores.T, dtype=float, order="C"), out)
        return out[0] + added, out[1:3].T, out[3:].T

    def _standardised(self, y: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's distance from the mean in deviations, the deviation, and the loss at distance 0."""
        (values, added), log_deviations = self.transform(y), np.maximum(scores[:, 1], _LEAST_LOG_DEVIATION)
        deviations = bounded_exp(log_deviations)
        return (
            (values - scores[:, 0]) / deviations,
            deviations,
            log_deviations + (added + math.log(math.tau) / 2),
        )

    def constant(self, y: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        errors = self.transform(y)[0] - offsets
        mean = errors[0] + np.average(errors - errors[0], weights=weights)  # Exact for a constant target.
        deviation = math.sqrt(np.average(np.square(errors - mean), weights=weights))
        return np.array([mean, math.log(max(deviation, 1e-15 * abs(mean), math.exp(_LEAST_LOG_DEVIATION)))])

    def shift(self, y: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Scales the deviations so that the usual intervals, on average, cover their share of the rows. With
        heavy tails that would make large errors seem impossible, so the scale moves to the likeliest one."""
        distances = np.abs(self._standardised(y, scores)[0])
        ratios = distances / ndtri(0.5 + CALIBRATED_SHARES / 2)[:, None]  # To each interval's half width.
        covering = weighted_quantile(ratios.ravel(), np.tile(weights, len(ratios)), CALIBRATED_SHARES.mean())
        tamed = np.minimum(distances, weighted_quantile(distances, weights, 1 - _WILD_SHARE))
        likeliest = math.sqrt(np.average(np.square(tamed), weights=weights))
        excess = likeliest / (_MOST_NARROWING * covering) if covering else 0.0
        factor = min(covering * excess**2, likeliest) if excess > 1 else covering
        return np.array([0.0, math.log(factor or 1.0)])

    def calibrated(self, y: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> Self:
        """With the quantiles of these rows' errors, if a normal's intervals clearly miss their share."""
        errors, shares = self._standardised(y, scores)[0], CALIBRATED_SHARES
        covered = np.average(np.abs(errors) <= ndtri(0.5 + shares / 2)[:, None], axis=1, weights=weights)
        chance = np.sqrt(shares * (1 - shares) * np.square(weights).sum()) / weights.sum()
        if (np.abs(covered - shares) <= 2.5 * chance).all():
            return self
        return attrs.evolve(
            self, error_quantiles=[weighted_quantile(errors, weights, p) for p in ndtr(_KNOTS)]
        )

    def quantiles(self, scores: np.ndarray, levels: np.ndarray) -> np.ndarray:
        if not self.error_quantiles:
            return super().quantiles(scores, levels)
        normal, known = ndtri(levels), np.array(self.error_quantiles)
        # Beyond the last knots, the tails go on as a normal's that reaches them from the median.
        median, inside = known[len(known) // 2], normal.clip(_KNOTS[0], _KNOTS[-1])
        errors = median + (np.interp(inside, _KNOTS, known) - median) * np.maximum(
            abs(normal) / _KNOTS[-1], 1
        )
        return self.untransform(scores[:, :1] + bounded_exp(scores[:, 1:]) * errors)

    def calibrated_loss(self, y: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
        """The loss after `shift`: without it, a fit would stop once the spread had shrunk to the training
        errors. It has the bounds of `derivatives`, so that neither far nor certain rows decide."""
        scores = scores + self.shift(y, scores, weights)
        scores[:, 1] = np.maximum(scores[:, 1], math.log(bounded_exp(scores[:, 1]).mean() / _MOST_WEIGHT))
        distances, _, rest = self._standardised(y, scores)
        beyond = np.maximum(np.abs(distances) / _FARTHEST, 1)
        values = np.square(distances / beyond) / 2 + _FARTHEST**2 * np.log(beyond) + rest
        return float(np.average(values, weights=weights))

    def distribution(self, scores: np.ndarray) -> Any:
        from scipy.stats import norm

        return norm(scores[:, 0], bounded_exp(scores[:, 1]))


@attrs.frozen
class LogNormal(Normal):
    """For positive amounts. The scores are those of `Normal` for the logarithm of the target.

    Parameters
    ----------
    error_quantiles : sequence of float
        As for `Normal`, of the logarithm's errors.
    """

    inverse_link = LocationLink("lognormal")
    link = Link("exp").to_scores

    def transform(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logarithms = np.log(y)
        return logarithms, logarithms

    def untransform(self, values: np.ndarray) -> np.ndarray:
        return bounded_exp(values)

    def distribution(self, scores: np.ndarray) -> Any:
        from scipy.stats import lognorm

        return lognorm(bounded_exp(scores[:, 1]), scale=bounded_exp(scores[:, 0]))

    def check_target(self, y: np.ndarray) -> None:
        if y.min() <= 0:
            raise ValueError(
                f"For the log-normal distribution, y must be positive; row {y.argmin()} is {y.min()}."
            )


@summing_kernel
def _derivatives(y: np.ndarray, scores: np.ndarray, out: np.ndarray) -> None:
    means, log_deviations, deviations, total = scores[0], scores[1], out[3], 0.0  # Weights replace them.
    for row in range(len(y)):
        deviations[row] = exp(max(log_deviations[row], _LEAST_LOG_DEVIATION))
        total += deviations[row]
    values, by_mean, by_spread, typical = out[0], out[1], out[2], total / len(y)
    for row in range(len(y)):
        deviation = deviations[row]
        distance = (y[row] - means[row]) / deviation
        near = min(max(distance, -_FARTHEST), _FARTHEST)
        weight = min(typical / deviation, _MOST_WEIGHT)  # Free of the target's units.
        rest = max(log_deviations[row], _LEAST_LOG_DEVIATION) + math.log(2 * math.pi) / 2
        values[row] = distance * distance / 2 + rest
        by_mean[row], by_spread[row], deviations[row] = -near * deviation * weight, 1 - near * near, weight
    for row in range(len(y)):
        out[4, row] = 4.0
