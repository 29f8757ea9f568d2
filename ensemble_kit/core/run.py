"""The records that an ensemble's hooks and a user's callback get while a fit is under way."""

import functools
import hashlib
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import attrs
import numpy as np

from ensemble_kit.core.committee import Committee
from ensemble_kit.core.validation import Validation
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.labels import is_binary
from ensemble_kit.protocols import FastLearner, Member, ObjectiveState, Trainer

State = TypeVar("State")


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
class Run(Generic[State]):
    """One fit. Hooks keep here whatever they need until it ends, in `state` or in new attributes."""

    data: Data
    present: np.ndarray  #: which of the user's rows `data` holds: those whose weight is not 0
    n_rounds: int
    n_outputs: int  #: of each member
    validation: Validation | None = None
    learner: FastLearner | None = None
    members: list[Member] = attrs.field(factory=list)
    weights: list[float] = attrs.field(factory=list)  #: of the members; hooks may change earlier ones
    history: list[dict[str, float]] = attrs.field(factory=list)
    metrics: dict[str, float] = attrs.field(factory=dict)  #: this round's entries for `history_`
    #: (n,) how much each row matters to the next member. Like `scores`, it is None until a hook sets it.
    sample_weight: np.ndarray = attrs.field(default=None)
    scores: np.ndarray = attrs.field(default=None)  #: (n, k) the ensemble so far, on the training rows
    objective: ObjectiveState = attrs.field(init=False)  #: in gradient boosting
    state: State = attrs.field(default=None)
    finished: bool = False  #: set this to end the fit after the current round
    _noted_weights: list[float] = attrs.field(factory=list, init=False)
    _reweightings: list[tuple[int, int, float]] = attrs.field(factory=list, init=False)
    _trainer: Trainer | None = attrs.field(default=None, init=False)

    @property
    def trainer(self) -> Trainer:
        if self._trainer is None:
            assert self.learner is not None
            self._trainer = self.learner.prepare(self.data)
        return self._trainer

    def add(self, member: Member, weight: float) -> None:
        self.members.append(member)
        self.weights.append(weight)
        self._noted_weights.append(weight)
        self.metrics = {"weight": weight}

    def note_reweightings(self) -> None:
        """Record which weights the hooks have changed, so that earlier stages keep the earlier weights."""
        if self.weights != self._noted_weights:
            latest, pairs = len(self.members) - 1, zip(self._noted_weights, self.weights, strict=True)
            changes = [(latest, member, old) for member, (old, new) in enumerate(pairs) if old != new]
            self._reweightings += [change for change in changes if change[1] < latest]
            self._noted_weights = list(self.weights)

    def committee(self) -> Committee:
        """The members so far."""
        reweightings = np.array(self._reweightings, dtype=float) if self._reweightings else None
        return Committee(tuple(self.members), np.array(self.weights, dtype=float), reweightings)

    def keep_first(self, n_rounds: int) -> None:
        """Go back to the end of an earlier round."""
        self.weights = self.committee().weights_after(n_rounds).tolist()
        self._noted_weights = list(self.weights)
        self._reweightings = [change for change in self._reweightings if change[0] < n_rounds]
        del self.members[n_rounds:], self.history[n_rounds:]

    def __getstate__(self) -> dict[str, Any]:
        """Another process prepares for itself, and has no use for the members so far."""
        return vars(self) | {"_trainer": None, "members": []}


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
    validation_scores: np.ndarray | None  #: the same on the validation rows, if there are any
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


def margins(scores: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """Scores (n, k) as users see them: (n,) for one score, or for the second of two classes' lead."""
    if scores.shape[1] == 2 and is_binary(classes):
        return scores[:, 1] - scores[:, 0]
    return (scores[:, 0] if scores.shape[1] == 1 else scores).copy()
