"""Owns the buffers that trees grow in, and drives the kernels from Python."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ensemble_kit.data.binning import SPARSE
from ensemble_kit.machine.compiling import compiled_for
from ensemble_kit.machine.team import IS_IDLE, SESSION, new_board
from ensemble_kit.parallel import SERIAL_ROWS, background, check_cancelled, n_threads
from ensemble_kit.trees.buckets import N_BUCKETS
from ensemble_kit.trees.direct_search import COUNTED, Direct, grow_directly
from ensemble_kit.trees.layout import Layout
from ensemble_kit.trees.leaves import pick_rows
from ensemble_kit.trees.records import CHOICE, NODE, PROGRESS, SPLIT, Growth, Rows, Table
from ensemble_kit.trees.team_search import MAGNITUDES, ROOT_TOTAL, grow_together
from ensemble_kit.trees.team_tasks import Team


def most_open_nodes(rules: np.ndarray) -> int:
    if rules["best_first"][0]:
        return int(rules["max_leaves"][0]) + 1
    return min(int(rules["max_depth"][0]), int(rules["count_mask"][0]).bit_length()) + 2


class Grower:
    """Grows one tree at a time. Buffers are sized for the worst case, and cost memory only where used."""

    def __init__(self, table: Table, rules: np.ndarray, n_parts: int = 1, n_spare: int = 0) -> None:
        self.table, self.rules = table, rules.copy()
        n_rows, n_features = table.codes.shape[1], len(table.first_column) - 1
        n_slots, n_outputs, max_leaves = (
            most_open_nodes(rules),
            int(rules["n_outputs"][0]),
            int(rules["max_leaves"][0]),
        )
        n_lanes = (n_outputs + 2) // 2 * 2
        self.growth = Growth(
            rules=self.rules,
            progress=np.zeros(8, dtype=PROGRESS)[4:5],  # Alone in its cache line: the leader writes it often.
            nodes=np.zeros(n_slots, dtype=NODE),
            totals=np.zeros((n_slots, n_lanes), dtype=np.int64),
            spans=np.zeros((n_slots, n_parts, 2), dtype=np.int64),
            status=np.empty((n_slots, n_features), dtype=np.uint8),
            groups=np.empty((n_slots, table.interactions[:, 0].max(initial=-1) + 1), dtype=bool),
            choices=np.zeros(n_slots + n_spare, dtype=CHOICE),
            lefts=np.zeros((n_slots + n_spare, n_lanes), dtype=np.int64),
            heap=np.empty(n_slots, dtype=np.int64),
            free=np.empty(n_slots, dtype=np.int64),
            features=np.empty(n_features, dtype=np.int64),
            swaps=np.empty(n_features, dtype=np.int64),
            cells=np.zeros((n_rows, n_lanes), dtype=np.int64),
            order=np.empty(n_rows, dtype=np.uint32),
            spare_order=np.empty(n_rows, dtype=np.uint32),
            splits=np.empty(max_leaves, dtype=SPLIT),
            leaf_nodes=np.empty(max_leaves, dtype=np.int32),
            leaf_spans=np.empty((max_leaves, n_parts, 2), dtype=np.uint32),
            leaf_values=np.empty((max_leaves, n_outputs)),
            leaf_weights=np.empty(max_leaves, dtype=np.float32),
        )

    #: Whether `grow` writes every row's value to `rows.out` and its leaves' spans hold the left-out rows too.
    places_all_rows = False

    def grow(self, rows: Rows, features: np.ndarray, seed: int, max_features: int, max_step: float) -> None:
        self.growth.features[: len(features)] = features
        self.growth.progress[0] = (0, 0, 0, 0, len(features), 0, seed, 0, 1.0, 1.0)
        rules = self.rules[0]
        rules["max_features"], rules["max_step"] = max_features, max_step
        self._grow(rows)

    def _grow(self, rows: Rows) -> None:
        raise NotImplementedError

    def result(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The splits, the order that sorts the leaves by node, and the unit of the gains."""
        n_splits, n_leaves, *_, target_unit, weight_unit = self.growth.progress.item()
        gain_unit = 2.0**60 / target_unit * weight_unit / target_unit
        return self.growth.splits[:n_splits].copy(), self.growth.leaf_nodes[:n_leaves].argsort(), gain_unit

    def drawn_rows(self, leaf: int) -> np.ndarray:
        spans = self.growth.leaf_spans[leaf, ::2].tolist()
        return np.concatenate([self.growth.order[start:stop] for start, stop in spans], dtype=np.intp)

    def random_rows(self, rows: Rows, random: np.random.Generator) -> np.ndarray:
        """One drawn row of each leaf, chosen by weight."""
        picked = np.empty(self.growth.progress["n_leaves"][0], dtype=np.intp)
        pick_rows(rows, self.growth.order, self.growth.leaf_spans, random.random(len(picked)), picked)
        return picked


class DirectGrower(Grower):
    def __init__(self, table: Table, rules: np.ndarray) -> None:
        super().__init__(table, rules)
        n_rows, n_lanes = self.growth.cells.shape
        n_sparse = n_rows * bool((table.columns["storage"] == SPARSE).any())
        self.direct = Direct(
            one_output=(1,) * (n_lanes == 2),
            node_cells=np.empty((n_rows, n_lanes), dtype=np.int64),
            node_codes=np.empty(n_rows + 1, dtype=np.uint16),
            buckets=np.zeros((N_BUCKETS, n_lanes), dtype=np.int64),
            counted=np.zeros(2, dtype=COUNTED),
            filled=np.zeros((2, N_BUCKETS + 1, n_lanes), dtype=np.int64),
            lasts=np.zeros((2, N_BUCKETS + 1), dtype=np.int64),
            scratch=np.zeros((N_BUCKETS, n_lanes), dtype=np.int64),
            ranks=np.zeros(N_BUCKETS, dtype=np.int64),
            owners=np.empty(n_sparse, dtype=np.int32),
            entries=np.empty(n_sparse + 1, dtype=np.uint32),
            entry_cells=np.empty((n_sparse + 1, n_lanes), dtype=np.int64),
            scattered=np.empty(n_sparse, dtype=table.codes.dtype),
        )

    def _grow(self, rows: Rows) -> None:
        arguments, resume = (self.table, rows, self.growth, self.direct), False
        grow = compiled_for(
            (self.table.codes.dtype, self.direct.one_output), grow_directly, *arguments, resume
        )
        while not grow(*arguments, resume):
            resume = True
            check_cancelled()


class TeamGrower(Grower):
    """`exchange`, if given, adds up an array in place over all machines that hold rows of the same table."""

    places_all_rows = True

    def __init__(
        self,
        table: Table,
        rules: np.ndarray,
        layout: Layout,
        exchange: Callable[[np.ndarray], None] | None = None,
    ) -> None:
        n_rows, n_cells, n_groups = table.codes.shape[1], layout.places["start"][-1], len(layout.groups)
        n_shards = n_useful_threads(n_rows, n_cells, len(layout.places))
        super().__init__(table, rules, 2 * n_shards, 8 * (2 * n_groups + 2))
        self.layout, self.exchange = layout, exchange
        self.team = Team(
            board=new_board(max(n_shards, n_groups)),
            histograms=np.empty((len(self.growth.nodes), n_cells, 2), dtype=np.int64),
            shard_histograms=np.empty((n_shards, n_cells, 2), dtype=np.int64),
            shard_totals=np.zeros((n_shards, 2), dtype=np.int64),
            shard_magnitudes=np.zeros((n_shards, 2)),
            wanted=np.zeros((2, len(table.first_column) - 1), dtype=bool),
            scattered=np.empty(n_rows, dtype=np.uint8),
            set_cells=np.empty((n_groups, 2, 64, 2), dtype=np.int64),
            set_codes=np.empty((n_groups, 2, 64), dtype=np.int64),
            exchange=0,
        )
        self._alone, self._counts = contextlib.nullcontext(self.team), np.empty(n_rows, dtype=np.int32)
        self._helpers: list[Any] = []
        self._buffers: list[tuple[int, int]] = []

    def _grow(self, rows: Rows) -> None:
        board = self.team.board
        if len(rows.counts):
            self._counts[:] = rows.counts
            rows = rows._replace(counts=self._counts)
        with self._exchanging() if self.exchange else self._alone as team:
            arguments, resume, is_finished = (self.table, self.layout, rows, self.growth, team), False, False
            grow = compiled_for(None, grow_together, *arguments, resume, 0, 0)
            board[IS_IDLE] = 0
            try:
                self._call_helpers(grow, arguments, rows)
                while not grow(*arguments, resume, 0, 0):
                    resume = True
                    check_cancelled()
                is_finished = True
            finally:
                board[IS_IDLE] = 1
                if not is_finished or len(rows.weights) > SERIAL_ROWS:
                    self._dismiss_helpers()

    def _call_helpers(self, grow: Any, arguments: tuple[Any, ...], rows: Rows) -> None:
        """Waking a thread takes as long as a small tree. So helpers wait a moment for the next one, and
        serve it too if its rows are in the same buffers, as they are in boosting."""
        n_helpers = min(len(self.team.shard_totals), n_threads()) - 1
        if n_helpers:
            buffers = [(array.ctypes.data, array.size) for array in rows]
            if buffers != self._buffers or any(helper.done() for helper in self._helpers):
                self._dismiss_helpers()
                session, self._buffers = int(self.team.board[SESSION]), buffers
                self._helpers = [
                    background(grow, *arguments, False, 1 + i, session) for i in range(n_helpers)
                ]

    def _dismiss_helpers(self) -> None:
        self.team.board[SESSION] += 1
        self._buffers = []

    @contextlib.contextmanager
    def _exchanging(self) -> Iterator[Any]:
        """The team, with a callback that the kernel can reach. An error in it is raised afterwards."""
        exchange: Any = self.exchange
        errors = []
        sums = {MAGNITUDES: self.team.shard_magnitudes[0], ROOT_TOTAL: self.growth.totals[0]}

        def call(what: int) -> int:
            try:
                exchange(sums[what] if what < 0 else self.team.histograms[what])
            except BaseException as error:
                errors.append(error)
            return len(errors)

        callback = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(call)
        yield self.team._replace(exchange=ctypes.cast(callback, ctypes.c_void_p).value or 0)
        if errors:
            raise errors[0]


def n_useful_threads(n_rows: int, n_cells: int, n_columns: int) -> int:
    """Each thread needs some microseconds of work in a job, or sharing it costs more than it saves."""
    return int(np.clip((n_rows * n_columns // 8 + n_cells) // 2000, 1, n_threads()))
