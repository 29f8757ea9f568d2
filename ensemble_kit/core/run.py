"""The records that an ensemble's hooks and a user's callback get while a fit is under way."""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.protocols import Trainer


@attrs.frozen(slots=False)
class Turn:
    """One try at one round. Its randomness depends on nothing else, so no thread or warm start changes it."""

    ensemble_seed: int
    index: int
    attempt: int = 0

    @functools.cached_property
    def seed(self) -> int:
        name = f"{self.ensemble_seed} {self.index} {self.attempt}"
        return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=4).digest())

    @functools.cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng([self.ensemble_seed, self.index, self.attempt, 1])


@attrs.define(slots=False, eq=False)
class Run:
    """One fit. Hooks keep here whatever they need until it ends, in these fields or new ones."""

    data: Data
    present: np.ndarray  #: which of the user's rows `data` holds: those whose weight is not 0
    learner: Any  #: a `FastLearner`
    n_rounds: int = 0
    n_outputs: int = 1  #: of each member
    members: list[Any] = attrs.field(factory=list)
    weights: list[float] = attrs.field(factory=list)
    history: list[dict[str, float]] = attrs.field(factory=list)
    metrics: dict[str, float] = attrs.field(factory=dict)  #: this round's entries for `history_`
    sample_weight: Any = None  #: (n,) how much each row matters to the next member
    scores: Any = None  #: (n, k) the ensemble so far, on the training rows
    state: Any = None  #: anything else
    finished: bool = False  #: set this to end the fit after the current round

    @functools.cached_property
    def trainer(self) -> Trainer:
        return self.learner.prepare(self.data)

    def keep_first(self, n_members: int) -> None:
        del self.members[n_members:], self.weights[n_members:], self.history[n_members:]

    def __getstate__(self) -> dict[str, Any]:
        """Another process prepares for itself, and has no use for the members so far."""
        return {name: value for name, value in vars(self).items() if name != "trainer"} | {"members": []}


@attrs.frozen(slots=False, eq=False, kw_only=True)
class Round:
    """What `callback` gets after each member. If it returns a true value, the fit ends there.

    The arrays cover the training rows whose weight is not 0. Ensembles whose members are independent
    have no `sample_weight` or `scores`.
    """

    index: int  #: from 0
    weight: float  #: the member's say in the ensemble
    metrics: dict[str, float]  #: this round's entries in `history_`
    sample_weight: np.ndarray | None  #: the row weights that the member learned under; they sum to 1
    scores: np.ndarray | None  #: the ensemble's running score; one column becomes (n,), as do two classes
    _estimator: Callable[[], Any] = attrs.field(repr=False)
    _predictions: Callable[[], np.ndarray] = attrs.field(repr=False)

    @functools.cached_property
    def estimator(self) -> Any:
        """The new member, as it will be in `estimators_`."""
        return self._estimator()

    @functools.cached_property
    def predictions(self) -> np.ndarray:
        """The new member's labels or values for the training rows."""
        return self._predictions()
