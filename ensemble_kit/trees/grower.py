"""Owns the buffers that trees grow in, and drives the kernels from Python."""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np

from ensemble_kit.data.binning import POOLED, SPARSE
from ensemble_kit.data.workers import LOCAL, Workers
from ensemble_kit.jit.compiling import repeated
from ensemble_kit.jit.memory import aligned_zeros
from ensemble_kit.jit.parallel import (
    WaitingThreads,
    background,
    check_cancelled,
    n_threads,
    offer_waiting_threads,
)
from ensemble_kit.jit.work_sharing import IS_IDLE, SESSION, new_job_state
from ensemble_kit.trees.histogram.counting import BLOCK_CODES, BLOCK_ROWS, BLOCK_STRIPS
from ensemble_kit.trees.histogram.layout import Layout
from ensemble_kit.trees.histogram.search import MAGNITUDES, ROOT_TOTAL, grow_together, have_moved
from ensemble_kit.trees.histogram.tasks import Team
from ensemble_kit.trees.leaves import list_rows, pick_rows
from ensemble_kit.trees.level_search import level_buffers
from ensemble_kit.trees.node.packing import N_BUCKETS, Packed
from ensemble_kit.trees.node.panel import WIDTH
from ensemble_kit.trees.node.panel_cuts import BLOCK
from ensemble_kit.trees.node.panel_search import Direct
from ensemble_kit.trees.node.search import grow_directly
from ensemble_kit.trees.records import CHOICE, NODE, PROGRESS, SPLIT, Growth, Rows, Table

MAX_TEAM_LEAVES = 1 << 14
_NO_CODES = np.empty((0, 0), dtype=np.uint16)


def most_open_nodes(rules: np.ndarray) -> int:
    if rules["best_first"][0]:
        return int(rules["max_leaves"][0]) + 1
    return min(int(rules["max_depth"][0]), int(rules["count_mask"][0]).bit_length()) + 2


class Grower:
    """Grows one tree at a time. Buffers are sized for the worst case, and cost memory only where used."""

    def __init__(self, table: Table, rules: np.ndarray, n_parts: int = 1, n_spare: int = 0) -> None:
        self.table, self.rules = table, aligned_zeros((1,), rules.dtype)
        self.rules[:] = rules
        n_rows, n_features = table.codes.shape[1], len(table.first_column) - 1
        n_slots, n_outputs, max_leaves = (
            most_open_nodes(rules),
            int(rules["n_outputs"][0]),
            int(rules["max_leaves"][0]),
        )
        n_lanes = (n_outputs + 2) // 2 * 2
        #: The most codes of any pooled column.
        self.n_codes = (
            int(table.columns["n_bins"][table.columns["storage"] == POOLED].max(initial=1)) // 2 + 1
        )
        n_words = -(-self.n_codes // 32)
        self.growth = Growth(
            rules=self.rules,
            progress=aligned_zeros((1,), PROGRESS),
            nodes=aligned_zeros((n_slots,), NODE),
            totals=aligned_zeros((n_slots, n_lanes), np.int64),
            spans=aligned_zeros((n_slots, n_parts, 4), np.int64),
            status=aligned_zeros((n_slots, n_features), np.uint8),
            groups=aligned_zeros((n_slots, table.interactions[:, 0].max(initial=-1) + 1), bool),
            choices=aligned_zeros((n_slots + n_spare,), CHOICE),
            lefts=aligned_zeros((n_slots + n_spare, n_lanes), np.int64),
            choice_sets=np.empty((n_slots + n_spare, n_words), dtype=np.uint32),
            heap=aligned_zeros((n_slots,), np.int64),
            free=aligned_zeros((n_slots,), np.int64),
            features=np.empty(n_features, dtype=np.int64),
            cells=aligned_zeros((n_rows, n_lanes), np.int64),
            order=np.empty(n_rows, dtype=np.uint32),
            spare_order=np.empty(n_rows, dtype=np.uint32),
            splits=np.empty(max_leaves, dtype=SPLIT),
            sets=np.empty(n_words * min(max_leaves, MAX_TEAM_LEAVES), dtype=np.uint32),
            leaves=np.empty(2 * max_leaves, dtype=np.intp),
            leaf_spans=np.empty((max_leaves, n_parts, 2), dtype=np.uint32),
            leaf_values=np.empty((max_leaves, n_outputs)),
            leaf_weights=np.empty(max_leaves, dtype=np.float32),
        )
        self._split_bytes = self.growth.splits.view(np.uint8).reshape(max_leaves, -1)

    #: Whether `grow` writes every row's value to `rows.out` and its leaves' spans hold the left-out rows too.
    places_all_rows = False

    def grow(self, rows: Rows, features: np.ndarray, seed: int, max_features: int, max_step: float) -> None:
        self.growth.features[: len(features)] = features
        self.growth.progress[0] = (0, 0, 0, 0, len(features), seed, 0, 0, 0, 0, 1.0, 1.0)
        self.rules["max_features"], self.rules["max_step"] = max_features, max_step
        self._grow(rows)

    def _grow(self, rows: Rows) -> None:
        raise NotImplementedError

    def result(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """The splits, their sets, the order that sorts the leaves by node, and the unit of the gains."""
        n_splits, n_leaves, *_, n_words, target_unit, weight_unit = self.growth.progress.item()
        gain_unit = 2.0**60 / target_unit * weight_unit / target_unit
        splits = np.frombuffer(
            bytearray(self._split_bytes[:n_splits]), SPLIT
        )  # NumPy would go field by field.
        return splits, self.growth.sets[:n_words].copy(), self.growth.leaves[:n_leaves], gain_unit

    def drawn_rows(self, leaves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The drawn rows of each leaf in turn, and the edges between the leaves."""
        rows, edges = (
            np.empty(len(self.growth.order), dtype=np.intp),
            np.zeros(len(leaves) + 1, dtype=np.intp),
        )
        list_rows(self.growth.order, self.growth.leaf_spans, leaves, rows, edges)
        return rows[: edges[-1]], edges

    def random_rows(self, rows: Rows, seed: int) -> np.ndarray:
        """One drawn row of each leaf, chosen by weight."""
        picked = np.empty(self.growth.progress["n_leaves"][0], dtype=np.intp)
        pick_rows(rows, self.growth.order, self.growth.leaf_spans, seed, picked)
        return picked


class DirectGrower(Grower):
    def __init__(self, table: Table, rules: np.ndarray, packed: Packed, knots: np.ndarray) -> None:
        super().__init__(table, rules)
        n_rows, n_lanes = self.growth.cells.shape
        n_pairs, n_sparse = n_lanes // 2, n_rows * bool((table.columns["storage"] == SPARSE).any())
        self.table = table._replace(
            codes=_NO_CODES, entry_codes=table.entry_codes.astype(np.uint16, copy=False)
        )
        self.packed = packed
        self._kernel = repeated(grow_directly)
        self.direct = Direct(
            one_output=(1,) * (n_lanes == 2),
            knots=knots,
            kept=np.zeros(n_lanes + 1, dtype=np.int64),
            total=np.zeros(n_lanes, dtype=np.int64),
            cells=np.empty((n_pairs, n_rows, 2), dtype=np.int64),
            queue=np.zeros((2, len(table.columns) + WIDTH), dtype=np.int64),
            panels=np.empty((2, n_rows + 4, WIDTH), dtype=np.uint16),
            numbers=aligned_zeros((2, BLOCK + 4, WIDTH), np.uint16),
            cuts=np.zeros((2, WIDTH), dtype=np.int64),
            buckets=aligned_zeros((n_pairs, N_BUCKETS, WIDTH, 2), np.int64),
            lasts=np.zeros(WIDTH, dtype=np.int64),
            filled=aligned_zeros((2, N_BUCKETS, n_lanes), np.int64),
            listed=np.zeros((WIDTH + 1, N_BUCKETS + 1), dtype=np.int64),
            level_sums=np.zeros((2 * self.n_codes, n_lanes), dtype=np.int64),
            levels=level_buffers(self.n_codes, n_lanes),
            is_inside=np.zeros(n_sparse, dtype=np.uint8),
            places=np.empty(n_sparse, dtype=np.uint32),
            entries=np.empty(n_sparse + 1, dtype=np.uint32),
            entry_cells=np.empty((n_pairs, n_sparse + 1, 2), dtype=np.int64),
        )

    def _grow(self, rows: Rows) -> None:
        shared, resume = (self.table, self.packed, rows), False
        while not self._kernel(*shared, self.growth, self.direct, resume):
            resume, sets = True, self.growth.sets
            if 2 * self.growth.progress["n_words"][0] > len(sets):
                self.growth = self.growth._replace(sets=np.tile(sets, 2))
            check_cancelled()


class TeamGrower(Grower):
    """Grows a tree from histograms, which it adds up over all `workers`."""

    places_all_rows = True

    def __init__(
        self,
        table: Table,
        rules: np.ndarray,
        layout: Layout,
        workers: Workers = LOCAL,
    ) -> None:
        n_rows, n_cells, n_groups = table.codes.shape[1], layout.places["start"][-1], len(layout.groups)
        n_shards = n_useful_threads(n_rows, n_cells, len(layout.places))
        super().__init__(table, rules, 2 * n_shards, 8 * (2 * n_groups + 2))
        self.layout, self.workers = layout, workers
        self._kernel = repeated(grow_together)
        self.team = Team(
            job_state=new_job_state(max(n_shards, n_groups)),
            histograms=aligned_zeros((len(self.growth.nodes), n_cells, 2), np.int64),
            shard_histograms=aligned_zeros((n_shards, n_cells, 2), np.int64),
            shard_totals=np.zeros((n_shards, 2), dtype=np.int64),
            shard_magnitudes=np.zeros((n_shards, 2)),
            wanted=aligned_zeros((2, len(table.first_column) - 1), bool),
            scattered=np.empty(n_rows, dtype=np.uint8),
            set_cells=np.empty((n_groups, 2, 64, 2), dtype=np.int64),
            set_codes=np.empty((n_groups, 2, 64), dtype=np.int64),
            levels=level_buffers(self.n_codes, 2, n_groups),
            block_cells=aligned_zeros((n_shards, BLOCK_ROWS, 2), np.int64),
            block_codes=aligned_zeros((n_shards, BLOCK_STRIPS, BLOCK_CODES), np.uint8),
            exchange=0,
        )
        self._alone, self._counts = contextlib.nullcontext(self.team), np.empty(n_rows, dtype=np.int32)
        self._helpers: list[Any] = []
        self._places = np.zeros(len(Rows._fields), dtype=np.uint64)

    def _grow(self, rows: Rows) -> None:
        job_state = self.team.job_state
        if len(rows.counts):
            self._counts[:] = rows.counts
            rows = rows._replace(counts=self._counts)
        with self._alone if self.workers.is_local else self._exchanging() as team:
            arguments, resume, is_finished = (self.table, self.layout, rows, self.growth, team), False, False
            job_state[IS_IDLE] = 0
            try:
                self._call_helpers(arguments, rows)
                while not self._kernel(*arguments, resume, 0, 0):
                    resume = True
                    check_cancelled()
                is_finished = True
            finally:
                job_state[IS_IDLE] = 1
                if not is_finished:
                    self._dismiss_helpers()

    def _call_helpers(self, arguments: tuple[Any, ...], rows: Rows) -> None:
        """Waking a thread takes as long as a small tree. So helpers wait a moment for the next one, and
        serve it too if its rows are in the same buffers, as they are in boosting."""
        n_helpers = min(len(self.team.shard_totals), n_threads()) - 1
        if n_helpers:
            has_moved = have_moved(rows, self._places)
            if has_moved or not self._helpers or any(helper.done() for helper in self._helpers):
                self._dismiss_helpers()
                session = int(self.team.job_state[SESSION])
                self._helpers = [
                    background(grow_together, *arguments, False, 1 + i, session) for i in range(n_helpers)
                ]
                offer_waiting_threads(
                    WaitingThreads(self.team.job_state, 1 + n_helpers, self._dismiss_helpers)
                )

    def _dismiss_helpers(self) -> None:
        self.team.job_state[SESSION] += 1
        self._helpers = []

    @contextlib.contextmanager
    def _exchanging(self) -> Iterator[Any]:
        """The team, with a callback that the kernel can reach. An error in it is raised afterwards."""
        errors = []
        sums = {MAGNITUDES: self.team.shard_magnitudes[0], ROOT_TOTAL: self.growth.totals[0]}

        def call(what: int, _: int) -> int:
            try:
                self.workers.sum_in_place(sums[what] if what < 0 else self.team.histograms[what])
            except BaseException as error:
                errors.append(error)
            return len(errors)

        callback = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(call)
        yield self.team._replace(exchange=ctypes.cast(callback, ctypes.c_void_p).value or 0)
        if errors:
            raise errors[0]


def n_useful_threads(n_rows: int, n_cells: int, n_columns: int) -> int:
    """Each thread needs some microseconds of work in a job, or sharing it costs more than it saves."""
    return int(np.clip((n_rows * n_columns // 8 + n_cells) // 2000, 1, n_threads()))
