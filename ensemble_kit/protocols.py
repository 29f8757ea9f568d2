"""What a learner, a loss or a sampler must do to plug in. There is nothing to inherit.

Learners and losses each have a plain form, `WeakLearner` and `Loss`, and a fast one that prepares once,
`FastLearner` and `Objective`. One adapter lifts each plain form to the fast one.
"""

import functools
from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import attrs
import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.data.workers import Workers
from ensemble_kit.trees.linear_leaves import LinearLeaves
from ensemble_kit.trees.tree import Tree

__all__ = [
    "Data", "FastLearner", "Learner", "LinearLeaves", "Loss", "Member", "Objective", "ObjectiveState",
    "Sampler", "Task", "Trainer", "Tree", "WeakLearner", "Workers",
]  # fmt: skip


@runtime_checkable
class WeakLearner(Protocol):
    """Anything that can fit and predict. Each member is a copy.

    It sees the user's own labels and kind of table. A `sample_weight` argument of `fit`, a
    `predict_proba` method and a `random_state` attribute are used if it has them.
    """

    def fit(self, X: Any, y: Any) -> Any: ...

    def predict(self, X: Any) -> Any: ...


@attrs.define(eq=False, slots=False)
class _OwnTargets:
    """The targets of `data` under some weights. Their product is made only if a trainer asks for it."""

    data: Data
    weights: np.ndarray

    @functools.cached_property
    def weighted(self) -> np.ndarray:
        is_own = self.weights is self.data.weights
        return self.data.weighted_targets if is_own else self.data.targets * self.weights[:, None]


@attrs.frozen(eq=False)
class Task:
    """What one member is asked to learn: the least weighted squared error on `weighted_targets / weights`.

    The best constant for some rows is the sum of `counts * weighted_targets` over the sum of
    `counts * weights`. The arrays belong to the ensemble: do not change or keep them.
    """

    _weighted_targets: np.ndarray | _OwnTargets
    #: (n,): w, or w * hessian. With (n, k) each output has its own, and only a trainer that has
    #: `has_vector_leaves` gets the task whole: any other gets `for_output` of each in turn.
    weights: np.ndarray
    #: (k,) with (n, k) weights: how much each output counts in a member that all share. None is equally.
    output_weights: np.ndarray | None = attrs.field(default=None, kw_only=True)
    counts: np.ndarray | None = attrs.field(default=None, kw_only=True)  #: (n,) times drawn; 0 is left out
    features: np.ndarray | None = attrs.field(default=None, kw_only=True)  #: the ones allowed, ascending
    seed: int = attrs.field(default=0, kw_only=True)  #: below 2**32
    #: Only the member's top class will count, so one that has a `predict` of its own should output that.
    votes: bool = attrs.field(default=False, kw_only=True)
    #: Quantiles will be asked for, so each leaf should also keep the target of one of its rows.
    keeps_examples: bool = attrs.field(default=False, kw_only=True)
    #: The targets are a gradient, which a learner without Newton steps fits under the rows' own weights.
    is_gradient: bool = attrs.field(default=False, kw_only=True)
    #: The most that a Newton step may be in either direction, for where the hessian is nearly 0.
    max_step: float = attrs.field(default=np.inf, kw_only=True)
    #: The best constant for the drawn rows listed, if a Newton step is not it. With (n, k) weights, this
    #: and the next two also take the keyword `output`.
    leaf_value: Callable[..., float] | None = attrs.field(default=None, kw_only=True)
    #: If set, `leaf_values(rows, edges)` is `leaf_value` of each run of `rows` between `edges`, but faster.
    leaf_values: Callable[..., np.ndarray] | None = attrs.field(default=None, kw_only=True)
    #: The best multiple of some outputs (n,), for a member that cannot take a Newton step.
    line_search: Callable[..., float] | None = attrs.field(default=None, kw_only=True)

    @property
    def weighted_targets(self) -> np.ndarray:
        """(n, k): w * y, w * one_hot(y), or -w * gradient."""
        given = self._weighted_targets
        return given.weighted if isinstance(given, _OwnTargets) else given

    @property
    def learns_y(self) -> bool:
        """Whether the targets are the data's own."""
        return isinstance(self._weighted_targets, _OwnTargets)

    @property
    def targets(self) -> np.ndarray:
        """(n, k) without the weights; 0 where the weight is 0."""
        given = self._weighted_targets
        if isinstance(given, _OwnTargets) and given.weights is self.weights:
            return given.data.targets
        weights = self.weights.reshape(len(self.weights), -1)
        return self.weighted_targets / np.where(weights > 0, weights, np.inf)

    @property
    def labels(self) -> np.ndarray:
        """(n,) each row's class, for a learner that needs one: the position of its target that is not 0."""
        given = self._weighted_targets
        if isinstance(given, _OwnTargets):
            return given.data.y
        if given.shape[1] < 2 or given.min() < 0 or (np.count_nonzero(given, axis=1) > 1).any():
            raise ValueError(
                "A classifier needs one-hot targets, and this task has others. If the members are to learn "
                'numbers, set learner_kind = "regressor" on the ensemble.'
            )
        return given.argmax(axis=1)

    @classmethod
    def of(cls, data: Data, weights: np.ndarray | None = None, **fields: Any) -> "Task":
        """The task of learning `data.y`, under its own weights or others."""
        weights = data.weights if weights is None else weights
        return cls(_OwnTargets(data, weights), weights, **fields)

    def reweighted(self, factors: np.ndarray) -> "Task":
        """The same targets, with each row's weight multiplied."""
        given, weights = self._weighted_targets, self.weights * factors
        targets = (
            _OwnTargets(given.data, weights) if isinstance(given, _OwnTargets) else given * factors[:, None]
        )
        return attrs.evolve(self, weighted_targets=targets, weights=weights)

    def for_output(self, output: int) -> "Task":
        """The task for one column of the targets, if each has its own weights."""
        return attrs.evolve(
            self,
            weighted_targets=self.weighted_targets[:, output : output + 1],
            weights=self.weights[:, output],
            output_weights=None,
            seed=(self.seed + output) % 2**32,
            leaf_value=self.leaf_value and functools.partial(self.leaf_value, output=output),
            leaf_values=self.leaf_values and functools.partial(self.leaf_values, output=output),
            line_search=self.line_search and functools.partial(self.line_search, output=output),
        )


class Member(Protocol):
    """A fitted member. It never changes, and holds none of the training rows.

    It may also have `importances(n_features)`, and `as_trees(schema)`: a list of each `Tree` that adds up to
    its output, which gives it packed prediction, SHAP, ONNX and rules. See docs/extending.md.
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

    It may also have `wrap(member, schema, classes)`, which returns what `estimators_` shows for a member,
    and `is_distributable = True` if it takes all its sums over rows through `data.workers`.
    """

    def prepare(self, data: Data) -> Trainer: ...


Learner = WeakLearner | FastLearner


@runtime_checkable
class Loss(Protocol):
    """What gradient boosting lowers. `y` and `scores` have the same shape: (n,), or (n, k) for k classes.

    Threads call it on blocks of rows. docs/losses.md lists the optional methods.
    """

    def value(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """(n,) the loss of each row."""

    def gradient(self, y: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Its derivative by each score."""


class ObjectiveState(Protocol):
    """An objective on some rows during one fit. `ensemble_kit.losses.NewtonState` supplies all of this."""

    scores: np.ndarray  #: (n, k) the ensemble so far

    def best_constant(self, offsets: np.ndarray | None = None) -> np.ndarray:
        """(k,) the best scores to start from, or to add to `offsets` (n, k)."""

    def reset(self, scores: np.ndarray) -> float:
        """Start from these scores, and return the mean loss."""

    def step(self, output: np.ndarray | None = None, weight: float = 0.0) -> float:
        """Add `weight * output` (n, k) to the scores, and return the mean loss."""

    def task(
        self, counts: np.ndarray | None = None, features: np.ndarray | None = None, seed: int = 0,
        max_step: float = np.inf,
    ) -> Task:  # fmt: skip
        """What a member should learn to lower the loss from the present scores."""

    def loss_on(self, data: Data) -> Callable[[np.ndarray], float]:
        """The mean loss of other rows, as a function of their scores."""


@runtime_checkable
class Objective(Protocol):
    """What gradient boosting lowers, if it needs all rows at once or has its own number of scores.

    It sees `data.y` and `data.row_arrays`, and may have a loss's `inverse_link`, `link`, `check_target`,
    `shift`, `min_leaf_rows`, `max_step` and `is_robust`. One that takes all its sums over rows through
    `data.workers` sets `is_distributable = True`. docs/losses.md lists more.
    """

    def bind(self, data: Data) -> ObjectiveState: ...


@runtime_checkable
class Sampler(Protocol):
    """Chooses the rows of each member of a bagging ensemble."""

    def draw(self, data: Data, size: int, random: np.random.Generator) -> np.ndarray:
        """(n,) how many times each row is drawn, for about `size` draws in all."""
