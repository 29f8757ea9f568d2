"""Losses for counts and amounts, with a log link."""

from typing import ClassVar

import attrs
import numpy as np

from ensemble_kit.losses.adapter import Terms
from ensemble_kit.losses.base import JointLoss
from ensemble_kit.losses.links import Link, bounded_exp


@attrs.frozen
class Tweedie(JointLoss):
    """Half the Tweedie deviance, less its terms in `y` alone, for amounts that are often 0. Log link.

    Parameters
    ----------
    power : float
        From 1, which is Poisson, to 2, which is gamma.
    """

    power: float = attrs.field(default=1.5, validator=[attrs.validators.ge(1), attrs.validators.le(2)])
    max_step: ClassVar[float] = 5.0
    inverse_link = Link("exp")
    link = inverse_link.to_scores
    is_distributable = True

    def terms(self, y: np.ndarray, scores: np.ndarray) -> Terms:
        falling, rising = 1 - self.power, 2 - self.power
        observed = y * bounded_exp(falling * scores) if falling else y
        expected = bounded_exp(rising * scores) if rising else 1.0
        value = (expected / rising if rising else scores) - (observed / falling if falling else y * scores)
        return value, expected - observed, rising * expected - falling * observed

    def constant(self, y: np.ndarray, weights: np.ndarray) -> float:
        return np.log(np.average(y, weights=weights))

    def hessian_unit(self, amount: float) -> float:
        """About the hessian of a row with that target. It is far below 1 for small amounts."""
        return amount ** (2 - self.power)

    def check_target(self, y: np.ndarray) -> None:
        if y.min() < 0 or (y.min() if self.power == 2 else y.max()) == 0:
            needed = "positive" if self.power == 2 else "at least 0, and not all 0"
            raise ValueError(
                f"For the {type(self).__name__} loss, y must be {needed}; row {y.argmin()} is {y.min()}."
            )


@attrs.frozen
class Poisson(Tweedie):
    """For counts."""

    power: float = attrs.field(default=1.0, init=False, repr=False)


@attrs.frozen
class Gamma(Tweedie):
    """For positive amounts whose spread grows with their size."""

    power: float = attrs.field(default=2.0, init=False, repr=False)
