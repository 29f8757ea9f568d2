"""The fitted members, and the ways to combine what they say about some rows."""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import Any

import attrs
import numpy as np
import sklearn

from ensemble_kit.data.dataset import Data
from ensemble_kit.machine.compiling import kernel
from ensemble_kit.machine.vectors import load, repeat, store, where
from ensemble_kit.parallel import each, n_threads

_MOST_AHEAD = 1 << 19  # Outputs that stages work out before they are needed.


class LearnerError(ValueError, TypeError, RuntimeError):
    """A learner failed, or returned something that cannot be used. Its own error is the `__cause__`.

    It has several bases, so that code which catches the learner's usual errors catches this too.
    """


@attrs.frozen(eq=False)
class Configured:
    """A function that keeps the caller's `sklearn.set_config` on other threads, each of which has its own."""

    function: Callable[..., Any]
    config: dict[str, Any] = attrs.field(factory=sklearn.get_config)

    def __call__(self, *arguments: Any) -> Any:
        if sklearn.get_config() == self.config:
            return self.function(*arguments)
        with sklearn.config_context(**self.config):
            return self.function(*arguments)


@attrs.define(eq=False, slots=False)
class Committee:
    """The members of a fitted ensemble, with the weight of each."""

    members: tuple[Any, ...]
    weights: np.ndarray

    @functools.cached_property
    def can_pack(self) -> bool:
        first = self.members[0]
        return hasattr(first, "pack") and all(type(member) is type(first) for member in self.members)

    def packed(self, votes: bool = False, abreast: bool = False) -> Any:
        """One fast member for the weighted sum, or for all side by side; None if they cannot be packed."""
        packs = vars(self).setdefault("_packs", {})
        if (votes, abreast) not in packs:
            how = (np.ones(len(self.members)), votes, len(self.members)) if abreast else (self.weights, votes)
            packs[votes, abreast] = self.members[0].pack(self.members, *how) if self.can_pack else None
        return packs[votes, abreast]

    def __reduce__(self) -> tuple[Any, ...]:
        return Committee, (self.members, self.weights)  # Without the packs, which are quickly made again.


@attrs.define(eq=False)
class Ballot:
    """The outputs of a committee's first `size` members for some rows. Each is worked out when asked for."""

    committee: Committee
    data: Data
    size: int
    _running: dict[Any, Any] | None = None  # Shared by the stages of one prediction.

    @property
    def weights(self) -> np.ndarray:
        return self.committee.weights[: self.size]

    def sum(self) -> np.ndarray:
        """(n, k) the weighted sum of the outputs."""
        return self._add_up(votes=False)

    def votes(self) -> np.ndarray:
        """(n, k) the weight of the members whose top class is each class."""
        return self._add_up(votes=True)

    def mean(self, votes: bool = False) -> np.ndarray:
        """(n, k) the weighted mean of the outputs, or the share of the votes."""
        total = self._add_up(votes)
        # The weights are added in the same order as the outputs, so a unanimous vote is exactly 1.
        total /= self.weights.cumsum()[-1] or 1.0
        return total

    def side_by_side(self) -> np.ndarray:
        """(n, members * k) each member's output in turn, without its weight."""
        if self._running is None and (pack := self.committee.packed(abreast=True)):
            return pack.output(self.data)
        found = [] if self._running is None else self._running.setdefault("outputs", [])
        found.extend(self._outputs(len(found)))
        return np.hstack(found[: self.size])

    def stages(self) -> Iterator["Ballot"]:
        """The ballots of the first member, the first two, and so on. Each goes on from the one before."""
        running: dict[Any, Any] = {}
        return (Ballot(self.committee, self.data, size, running) for size in range(1, self.size + 1))

    def _add_up(self, votes: bool) -> np.ndarray:
        if self._running is None and (pack := self.committee.packed(votes)):
            return pack.output(self.data)
        running = {} if self._running is None else self._running
        n_added, total = running.get(votes, (0, 0.0))
        for weight, output in zip(self.weights[n_added:], self._outputs(n_added), strict=True):
            total = total + weight * (one_hot(top_class(output), output.shape[1]) if votes else output)
        running[votes] = self.size, total
        return total.copy()

    def _outputs(self, first: int) -> Iterator[np.ndarray]:
        if self._running is not None and self.committee.can_pack:
            yield from (self._read_ahead(self._running, position) for position in range(first, self.size))
            return
        step = 4 * n_threads()  # Only so many outputs are held at once.
        is_heavy = len(self.data) > 100
        output = Configured(self._output) if is_heavy else self._output
        for start in range(first, self.size, step):
            yield from each(output, range(start, min(start + step, self.size)), heavy=is_heavy)

    def _read_ahead(self, running: dict[Any, Any], position: int) -> np.ndarray:
        """A stage's member is packed with the next few, since reading the rows costs more than one member."""
        start, outputs = running.get("ahead", (0, []))
        if not start <= position < start + len(outputs):
            size = min(max(_MOST_AHEAD // (outputs[0].size or 1), 1), 32) if outputs else 1
            members = self.committee.members[position : position + size]
            together = members[0].pack(members, np.ones(len(members)), False, len(members)).output(self.data)
            start, outputs = running["ahead"] = position, np.hsplit(together, len(members))
        return outputs[position - start]

    def _output(self, position: int) -> np.ndarray:
        member = self.committee.members[position]
        try:
            return member.output(self.data)
        except (CancelledError, MemoryError):
            raise
        except Exception as error:
            name = type(getattr(member, "learner", member)).__name__
            raise LearnerError(f"{name} of round {position + 1} could not predict: {error}") from error


def top_class(scores: np.ndarray) -> np.ndarray:
    """`scores.argmax(axis=1)`, which NumPy does slowly for short rows."""
    if scores.shape[1] == 2:
        return (scores[:, 1] > scores[:, 0]).view(np.int8)
    if scores.flags.c_contiguous or len(scores) < 8:
        return scores.argmax(axis=1)
    top = np.empty(len(scores), dtype=np.int32)
    _find_top(np.ascontiguousarray(scores.T, dtype=float), top)
    return top


@kernel
def _find_top(scores_by_class: Any, top: Any) -> None:
    for first in range(0, len(top), 8):
        row = min(first, len(top) - 8)
        highest, found = load(scores_by_class, row, 8), repeat(0, 8)
        for position in range(1, len(scores_by_class)):
            scores = load(scores_by_class, position * len(top) + row, 8)
            highest, found = max(scores, highest), where(scores > highest, position, found)
        store(top, row, found)


@kernel
def add_votes(scores_by_class: Any, positions: Any, weight: float) -> None:
    for row in range(len(positions)):
        scores_by_class[np.uint64(positions[row]), row] += weight


def one_hot(positions: np.ndarray, n_classes: int) -> np.ndarray:
    """(n, n_classes) booleans, with each column contiguous."""
    return (positions == np.arange(n_classes, dtype=positions.dtype)[:, None]).T


def weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row of `values` (n, m): the lowest value that has half of the weight at or below it."""
    order = values.argsort(axis=1)
    below = weights[order].cumsum(axis=1)
    middle = (below >= below[:, -1:] / 2).argmax(axis=1)[:, None]
    return np.take_along_axis(values, np.take_along_axis(order, middle, axis=1), axis=1)
