"""The fitted members of an ensemble, and their outputs for some rows."""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

import attrs
import numpy as np

from ensemble_kit.core.configured import Configured
from ensemble_kit.core.errors import as_learner_error
from ensemble_kit.core.votes import vote
from ensemble_kit.data.dataset import Data
from ensemble_kit.data.schema import Schema
from ensemble_kit.jit.library_threads import limit_libraries, openmp_threads
from ensemble_kit.jit.parallel import SMALL_VALUES, each, n_threads
from ensemble_kit.protocols import Member
from ensemble_kit.trees.tree_sum import NotASumOfTrees, TreeSum

#: Maps each row of a member's output (n, k) by itself, so it can also be applied to a tree's leaves.
Transform = Callable[[np.ndarray], np.ndarray]
Derived = TypeVar("Derived")

_BRIEF_SECONDS = 0.001  # A plain learner spends about this long in Python to predict.

_MAX_READ_AHEAD = 1 << 19  # How many output values staged prediction may compute early.


@attrs.define(eq=False, slots=False)
class Committee:
    """The members of a fitted ensemble, with the weight of each."""

    members: Sequence[Member]
    weights: np.ndarray
    #: (n_changes, 3) the round, the member and its weight before, for each later change to a member's weight.
    reweightings: np.ndarray | None = None

    def weights_after(self, n_rounds: int) -> np.ndarray:
        """The weights of the first members, as they were when that many rounds had ended."""
        weights = self.weights[:n_rounds]
        if self.reweightings is not None:
            rounds, members, before = self.reweightings[::-1].T
            is_undone = (rounds >= n_rounds) & (members < n_rounds)
            weights = weights.copy()
            weights[members[is_undone].astype(np.intp)] = before[is_undone]  # The earliest is written last.
        return weights

    @functools.cached_property
    def _derived(self) -> dict[Hashable, Any]:
        return {}

    def derived(self, key: Hashable, make: Callable[[], Derived]) -> Derived:
        """Something that follows from the members, made on first use. It is never saved or pickled."""
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]

    def take(self, positions: slice) -> "Committee":
        """Some of the members. Their trees are not read again."""
        taken = Committee(self.members[positions], self.weights[positions])
        if sums := self._derived.get(TreeSum):
            taken._derived[TreeSum] = sums[positions]
        return taken

    def can_pack(self, schema: Schema) -> bool:
        return self._own_pack is not None or self._plain_sums(schema) is not None

    def packed(
        self, schema: Schema, transform: Transform | None = None, side_by_side: bool = False
    ) -> Member | None:
        """One fast member for the weighted sum, or for all side by side; None if they cannot be packed."""
        # A property may make a new function for each prediction, so only the last of those is kept.
        key = "packed", side_by_side, transform is None, transform is vote
        entry = self._derived.get(key)
        if entry is None or entry[0] != transform:
            entry = self._derived[key] = transform, self._pack(schema, transform, side_by_side)
        return entry[1]

    def _pack(self, schema: Schema, transform: Transform | None, side_by_side: bool) -> Member | None:
        size = len(self.members)
        weights = np.ones(size) if side_by_side else self.weights
        if self._own_pack and transform in (None, vote):
            return self._own_pack(self.members, weights, transform is vote, size if side_by_side else 1)
        if (sums := self._plain_sums(schema)) is None:
            return None
        try:
            sums = [one.transformed(transform) for one in sums]
            return TreeSum.add(sums, weights.tolist(), sums[0].n_outputs if side_by_side else 0).packed()
        except NotASumOfTrees:
            return None

    @functools.cached_property
    def _own_pack(self) -> Callable[..., Member] | None:
        """The `pack` of the members' class, if they have one."""
        first = self.members[0]
        return getattr(first, "pack", None) if all(type(m) is type(first) for m in self.members) else None

    def _plain_sums(self, schema: Schema) -> list[TreeSum] | None:
        """Each member's trees, if all are plain."""

        def find() -> list[TreeSum] | None:
            if any(getattr(member, "packs_itself", False) for member in self.members):
                return None
            sums = (TreeSum.of(member, schema) for member in self.members)
            try:
                plain = list(itertools.takewhile(lambda one: one.is_plain, sums))
            except NotASumOfTrees:
                return None
            return plain if len(plain) == len(self.members) else None

        return self.derived(TreeSum, find)

    @functools.cached_property
    def is_of_one_learner(self) -> bool:
        return len({type(getattr(member, "learner", member)) for member in self.members}) == 1

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Committee, (self.members, self.weights, self.reweightings)


@attrs.define(eq=False)
class RunningOutputs:
    """What the successive stages of one prediction share, so that each goes on from the one before."""

    reads_ahead: bool = False  #: whether later members exist already
    #: For each transform: the weights of the members that have been added up, and their sum.
    sums: dict[Transform | None, tuple[np.ndarray, np.ndarray | float]] = attrs.field(factory=dict)
    outputs: list[np.ndarray] = attrs.field(factory=list)
    ahead: dict[int, np.ndarray] = attrs.field(factory=dict)  #: outputs, by the member's position
    start: np.ndarray | None = None  #: the starting scores


@attrs.define(eq=False)
class Ballot:
    """The outputs of a committee's first `size` members for some rows. Each is worked out when asked for."""

    committee: Committee
    data: Data
    size: int = attrs.Factory(lambda self: len(self.committee.members), takes_self=True)
    running: RunningOutputs | None = None

    @property
    def weights(self) -> np.ndarray:
        return self.committee.weights_after(self.size)

    def sum(self, transform: Transform | None = None) -> np.ndarray:
        """(n, k) the weighted sum of the outputs."""
        if self.running is None and (pack := self.committee.packed(self.data.schema, transform)):
            return pack.output(self.data)
        sums, weights = {} if self.running is None else self.running.sums, self.weights
        added, total = sums.get(transform, (weights[:0], 0.0))
        positions, changes = list(range(len(added), self.size)), weights[len(added) :].tolist()
        if self.committee.reweightings is not None:
            changed = np.flatnonzero(weights[: len(added)] != added)
            positions, changes = (
                [*changed.tolist(), *positions],
                [*(weights[changed] - added[changed]), *changes],
            )
        for weight, output in zip(changes, self._outputs(positions), strict=True):
            total = total + weight * (output if transform is None else transform(output))
        sums[transform] = weights, total
        return np.array(total)

    def votes(self) -> np.ndarray:
        """(n, k) the weight of the members whose top class is each class."""
        return self.sum(vote)

    def mean(self, votes: bool = False, transform: Transform | None = None) -> np.ndarray:
        """(n, k) the weighted mean of the outputs, or the share of the votes."""
        total = self.sum(vote if votes else transform)
        # The weights are added in the same order as the outputs, so a unanimous vote is exactly 1.
        total /= self.weights.cumsum()[-1] or 1.0
        return total

    def median(self, transform: Transform | None = None) -> np.ndarray:
        """(n, k) the lowest output that has half of the weight at or below it."""
        outputs = self.side_by_side().reshape(len(self.data), self.size, -1)
        if transform is not None:
            outputs = transform(outputs.reshape(-1, outputs.shape[2])).reshape(len(outputs), self.size, -1)
        order = outputs.argsort(axis=1)
        below = self.weights[order].cumsum(axis=1)
        middle = (below >= below[:, -1:] / 2).argmax(axis=1)[:, None]
        return np.take_along_axis(outputs, np.take_along_axis(order, middle, axis=1), axis=1)[:, 0]

    def side_by_side(self) -> np.ndarray:
        """(n, members * k) each member's output in turn, without its weight."""
        if self.running is None and (pack := self.committee.packed(self.data.schema, side_by_side=True)):
            return pack.output(self.data)
        found = [] if self.running is None else self.running.outputs
        found.extend(self._outputs(range(len(found), self.size)))
        return np.hstack(found[: self.size])

    def stages(self) -> Iterator["Ballot"]:
        """The ballots of the first member, the first two, and so on."""
        running = RunningOutputs(reads_ahead=self.committee.can_pack(self.data.schema))
        return (Ballot(self.committee, self.data, size, running) for size in range(1, self.size + 1))

    def _outputs(self, positions: Sequence[int]) -> Iterator[np.ndarray]:
        if self.running is not None and self.running.reads_ahead and len(positions) == 1:
            yield self._read_ahead(self.running, positions[0])
            return
        step = 4 * n_threads()  # Only so many outputs are held at once.
        is_heavy = len(self.data) > 100 and len(positions) > 1
        output: Callable[[int], np.ndarray] = self._output
        is_limited = self.size > 1 and not hasattr(self.committee.members[0], "pack")
        if is_heavy:
            # Copies of one learner can fill the cores. Of different ones, the slowest may need them all.
            output = Configured(output, 1 if self.committee.is_of_one_learner else openmp_threads())
        if is_heavy and is_limited and len(self.data) * len(self.data.schema) < SMALL_VALUES:
            began = time.perf_counter()  # The first member shows whether threads would pay.
            first = output(positions[0])
            positions, is_heavy = positions[1:], time.perf_counter() - began > _BRIEF_SECONDS
            yield first
        for start in range(0, len(positions), step):
            with limit_libraries() if is_limited else contextlib.nullcontext():
                outputs = each(output, positions[start : start + step], heavy=is_heavy)
            yield from outputs

    def _read_ahead(self, running: RunningOutputs, position: int) -> np.ndarray:
        """A stage's member is packed with the next few, since reading the rows costs more than one member."""
        if position not in running.ahead:
            earlier = next(iter(running.ahead.values()), None)
            size = 1 if earlier is None else min(max(_MAX_READ_AHEAD // (earlier.size or 1), 1), 32)
            some = self.committee.take(slice(position, position + size))
            outputs = Ballot(some, self.data).side_by_side()
            running.ahead = dict(enumerate(np.hsplit(outputs, len(some.members)), position))
        return running.ahead[position]

    def _output(self, position: int) -> np.ndarray:
        member = self.committee.members[position]
        name = type(getattr(member, "learner", member)).__name__
        with as_learner_error(lambda: f"{name} of round {position + 1} could not predict"):
            return member.output(self.data)
