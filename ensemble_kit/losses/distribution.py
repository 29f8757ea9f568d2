"""The base of objectives that predict a whole distribution for each row."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.losses.state import NewtonState

#: With heavy tails, no one spread makes all of these central intervals cover their share.
CALIBRATED_SHARES = np.array([0.5, 0.8, 0.9, 0.95])

#: Negative log-likelihood (n,), its gradient (n, 2), and the Fisher information's diagonal (n, 2).
LikelihoodTerms = tuple[np.ndarray, np.ndarray, np.ndarray]


class Distribution:
    """The negative log-likelihood of a family with two scores: a location, and the logarithm of a spread.

    Members learn the natural gradient (Duan et al., 2020): the gradient over the Fisher information. The two
    parameters must be orthogonal, so that the information is diagonal.
    """

    location: ClassVar[slice] = slice(0, 1)
    min_leaf_rows: ClassVar[int] = 20  # Fewer say little about a spread.

    def terms(self, y: np.ndarray, scores: np.ndarray) -> LikelihoodTerms:
        raise NotImplementedError

    def constant(self, y: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """(2,) the best scores for all rows, if `offsets` (n,) is added to the location."""
        raise NotImplementedError

    def distribution(self, scores: np.ndarray) -> Any:
        """A frozen SciPy distribution, with parameters (n,)."""
        raise NotImplementedError

    def derivatives(self, y: np.ndarray, scores: np.ndarray) -> LikelihoodTerms:
        """What members learn from. The information takes the hessian's place, so steps are natural ones."""
        return self.terms(y, scores)

    def check_target(self, y: np.ndarray) -> None:
        """Raise a `ValueError` for a target that the family cannot give."""

    def quantiles(self, scores: np.ndarray, levels: np.ndarray) -> np.ndarray:
        return self.distribution(scores).ppf(levels[:, None]).T

    def bind(self, data: Data) -> NewtonState:
        return _DistributionState(self, data, n_outputs=2)


class _DistributionState(NewtonState):
    objective: Distribution

    def derivatives(self, scores: np.ndarray) -> LikelihoodTerms:
        return self.objective.derivatives(self.data.y, scores)

    def best_constant(self, offsets: np.ndarray | None = None) -> np.ndarray:
        data = self.data
        return self.objective.constant(
            data.y, data.weights, np.zeros(len(data)) if offsets is None else offsets[:, 0]
        )

    def loss_on(self, data: Data) -> Callable[[np.ndarray], float]:
        self.objective.check_target(np.append(data.y, self.data.y.max()))  # Held-out counts may all be 0.
        return super().loss_on(data)
