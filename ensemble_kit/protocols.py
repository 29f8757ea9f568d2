"""What a learner, a loss or a sampler must do to plug in. There is nothing to inherit.

A `WeakLearner` is enough. A `FastLearner` prepares once and then fits many members, as ours do.
"""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import attrs
import numpy as np

from ensemble_kit.data.dataset import Data

__all__ = ["Data", "FastLearner", "Loss", "Member", "Sampler", "Task", "Trainer", "WeakLearner"]


@runtime_checkable
class WeakLearner(Protocol):
    """Anything that can fit and predict. Each member is a copy.

    It sees the user's own labels and kind of table. A `sample_weight` argument of `fit`, a
    `predict_proba` method and a `random_state` attribute are used if it has them.
    """

    def fit(self, X: Any, y: Any) -> Any: ...

    def predict(self, X: Any) -> Any: ...


@attrs.define(eq=False)
class _Product:
    data: Data
    weights: np.ndarray
    found: np.ndarray | None = None

    def __call__(self) -> np.ndarray:
        self.found = self.data.targets * self.weights[:, None] if self.found is None else self.found
        return self.found


@attrs.frozen(eq=False)
class Task:
    """What one member is asked to learn: the least weighted squared error on `weighted_targets / weights`.

    The best constant for some rows is the sum of `counts * weighted_targets` over the sum of
    `counts * weights`. The arrays belong to the ensemble: do not change or keep them.
    """

    _weighted_targets: np.ndarray | Callable[[], np.ndarray]
    weights: np.ndarray  #: (n,): w, or w * hessian
    counts: np.ndarray | None = attrs.field(default=None, kw_only=True)  #: (n,) times drawn; 0 is left out
    features: np.ndarray | None = attrs.field(default=None, kw_only=True)  #: the ones allowed, ascending
    seed: int = attrs.field(default=0, kw_only=True)  #: below 2**32
    #: Only the member's top class will count, so one that has a `predict` of its own should output that.
    votes: bool = attrs.field(default=False, kw_only=True)
    #: Quantiles will be asked for, so each leaf should also keep the target of one of its rows.
    keeps_examples: bool = attrs.field(default=False, kw_only=True)
    #: The targets are a gradient, not the user's `y`. Then k is 1, and the fields below may be set.
    is_gradient: bool = attrs.field(default=False, kw_only=True)
    #: The most that a Newton step may be in either direction, for where the hessian is nearly 0.
    max_step: float = attrs.field(default=np.inf, kw_only=True)
    #: The best constant for the drawn rows listed, if a Newton step is not it.
    leaf_value: Callable[[np.ndarray], float] | None = attrs.field(default=None, kw_only=True)
    #: The best multiple of some outputs (n,), for a member that cannot take a Newton step.
    line_search: Callable[[np.ndarray], float] | None = attrs.field(default=None, kw_only=True)

    @property
    def weighted_targets(self) -> np.ndarray:
        """(n, k): w * y, w * one_hot(y), or -w * gradient. Given as a function, it is made only if needed."""
        return self._weighted_targets() if callable(self._weighted_targets) else self._weighted_targets

    @classmethod
    def of(cls, data: Data, weights: np.ndarray | None = None, **fields: Any) -> "Task":
        """The task of learning `data.y`, under its own weights or others."""
        if weights is not None:
            return cls(_Product(data, weights), weights, **fields)
        if "weighted targets" not in data.memo:
            data.memo["weighted targets"] = (
                data.targets * data.weights[:, None] if data.is_weighted else data.targets
            )
        return cls(data.memo["weighted targets"], data.weights, **fields)


class Member(Protocol):
    """A fitted member. It never changes, and holds none of the training rows.

    It may also have `importances(n_features)`, and a static `pack(members, weights, votes=False, abreast=1)`
    that returns one faster member for their weighted sum (of one-hot top classes, with `votes`; with each
    `abreast` members in turn side by side).
    """

    def output(self, data: Data) -> np.ndarray:
        """(n, k): values, or the probability of each class."""


class Trainer(Protocol):
    """Fits members on the data that it was prepared for.

    If what it writes to `out` is not `member.output(data)`, as with cross-fitted statistics, it should
    also have `replay(member, out)`, which writes the same again for a warm start.
    """

    def fit_member(self, task: Task, out: np.ndarray | None = None) -> Member:
        """Fit one member and fill `out` (n, k) with its output for every row. Threads call this at once."""


@runtime_checkable
class FastLearner(Protocol):
    """A learner that does its binning, sorting or factorising once for the whole ensemble.

    It may also have `wrap(member, schema, classes)`, which returns what `estimators_` shows for a member.
    """

    def prepare(self, data: Data) -> Trainer: ...


@runtime_checkable
class Loss(Protocol):
    """What gradient boosting lowers. `y` and `scores` have the same shape: (n,), or (n, k) for k classes.

    Threads call it on blocks of rows. `ensemble_kit.losses` lists the optional methods.
    """

    def value(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """(n,) the loss of each row."""

    def gradient(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Its derivative by each score."""


@runtime_checkable
class Sampler(Protocol):
    """Chooses the rows of each member of a bagging ensemble."""

    def draw(self, data: Data, size: int, random: np.random.Generator) -> np.ndarray:
        """(n,) how many times each row is drawn, for about `size` draws in all."""
