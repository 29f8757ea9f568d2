"""Several quantiles from one fit."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import attrs
import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.losses.links import LocationLink
from ensemble_kit.losses.robust import Quantile, RobustState
from ensemble_kit.losses.state import NewtonState
from ensemble_kit.protocols import Task


def _median_first(levels: Iterable[float]) -> tuple[float, ...]:
    return 0.5, *sorted({Quantile(float(level)).quantile for level in levels} - {0.5})


@attrs.frozen
class Quantiles:
    """The mean pinball loss of the median and of some other levels. The prediction is the median.

    The first score is the median, and each other is a quantile's distance from it. Few rows lie beyond an
    extreme quantile, so it gains from all that the median learns.

    Parameters
    ----------
    levels : sequence of float
        The quantiles to predict, between 0 and 1.
    """

    levels: tuple[float, ...] = attrs.field(converter=_median_first, validator=attrs.validators.min_len(2))
    location: ClassVar[slice] = slice(0, 1)
    is_robust: ClassVar[bool] = True

    @property
    def inverse_link(self) -> LocationLink:
        return LocationLink("identity", self.levels)

    def bind(self, data: Data) -> NewtonState:
        return _QuantilesState(self, data)

    @property
    def min_leaf_rows(self) -> int:
        return max(Quantile(level).min_leaf_rows for level in self.levels)

    def shift(self, y: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """What makes each quantile but the median cover its share of these rows."""
        errors = y - scores[:, 0]
        pairs = zip(self.levels[1:], scores.T[1:], strict=True)
        return np.array([0.0, *(Quantile(level).constant(errors - own, weights) for level, own in pairs)])

    def quantiles(self, scores: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Each is kept on its side of the median, and they are sorted (Chernozhukov et al., 2010), so none
        cross. Between the fitted levels, the interpolation is the one that is exact for a normal target."""
        from scipy.special import ndtri

        fitted = np.sort(self.levels)
        if levels.min() < fitted[0] - 1e-9 or levels.max() > fitted[-1] + 1e-9:
            raise ValueError(
                f"This model knows the quantiles from {fitted[0]} to {fitted[-1]}, and not all of "
                f'{levels.tolist()}. List them in `quantile`, or fit a distribution, as with loss="normal".'
            )
        sides = np.sign(np.array(self.levels) - 0.5)
        distances = np.sort(sides * np.maximum(sides * scores, 0), axis=1)
        places = np.interp(ndtri(levels), ndtri(fitted), range(len(fitted))).round(9)
        low, high = distances[:, np.floor(places).astype(int)], distances[:, np.ceil(places).astype(int)]
        return scores[:, :1] + np.minimum(low + (high - low) * (places % 1), high)


class _QuantilesState(NewtonState):
    """Each score's members lower the loss of its own level."""

    def __init__(self, objective: Quantiles, data: Data) -> None:
        super().__init__(objective, data, len(objective.levels))
        self._parts = [RobustState(Quantile(level), data) for level in objective.levels]
        for output, part in enumerate(self._parts):
            part.negative_gradients = self.negative_gradients[:, output : output + 1]
        self.hessians[:] = data.weights[:, None]

    def best_constant(self, offsets: np.ndarray | None = None) -> np.ndarray:
        errors = self.data.y if offsets is None else self.data.y - offsets[:, 0]
        constant = np.array([part.loss.constant(errors, self.data.weights) for part in self._parts])
        constant[1:] -= constant[0]
        return constant

    def advance(self, output: np.ndarray | None, weight: float) -> float:
        if output is not None:
            self.scores += weight * output
        for column, part in enumerate(self._parts):
            np.add(self.scores[:, 0], self.scores[:, column] if column else 0.0, out=part.scores[:, 0])
        return sum(part.advance(None, 0.0) for part in self._parts) / len(self._parts)

    def leaf_rule(self, counts: np.ndarray | None, max_step: float) -> Callable[..., float]:
        return lambda rows, output=0: self._parts[output].leaf_rule(counts, max_step)(rows)

    def line_search(
        self, direction: np.ndarray, output: int, counts: np.ndarray | None, max_step: float
    ) -> float:
        return self._parts[output].line_search(direction, 0, counts, max_step)

    def task(self, *arguments: Any, **keywords: Any) -> Task:
        return attrs.evolve(
            super().task(*arguments, **keywords),
            leaf_values=lambda rows, edges, output=0: self._parts[output].leaf_values(rows, edges),
        )
