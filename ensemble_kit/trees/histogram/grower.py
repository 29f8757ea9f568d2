"""Grows one tree on many threads: the main thread takes the decisions, and posts `jobs` for all to share."""

import contextlib
import ctypes
from collections.abc import Iterator
from concurrent.futures import Future

import numpy as np

from ensemble_kit.data.binning import HIGH_CARDINALITY, SPARSE
from ensemble_kit.data.workers import LOCAL, Workers
from ensemble_kit.jit.compiling import inline, inner, kernel, repeated
from ensemble_kit.jit.instructions import call_back, prefetch
from ensemble_kit.jit.memory import aligned_zeros
from ensemble_kit.jit.parallel import (
    WaitingThreads,
    background,
    check_cancelled,
    n_threads,
    offer_waiting_threads,
)
from ensemble_kit.jit.trials import ThreadTrials
from ensemble_kit.jit.work_sharing import (
    IS_IDLE,
    JOB,
    SESSION,
    new_job_state,
    next_ticket,
    post,
    wait_until_finished,
)
from ensemble_kit.trees.grower import Grower
from ensemble_kit.trees.growth import (
    add_leaf,
    add_split,
    can_split,
    init_root,
    list_leaves,
    next_feature,
    pop,
    pop_unreachable,
    push,
    start_feature_sampling,
)
from ensemble_kit.trees.high_cardinality import category_buffers
from ensemble_kit.trees.histogram.building import BLOCK_CODES, BLOCK_ROWS
from ensemble_kit.trees.histogram.jobs import (
    BUILD_CHUNK,
    BUILD_GROUP,
    FIND_SPLITS,
    FROM_CHUNKS,
    PARTITION,
    QUANTIZE,
    SUM_ABSOLUTE,
    WRITE_OUTPUTS,
    HistogramBuffers,
    group_slot,
    rows_of,
    work_on_job,
)
from ensemble_kit.trees.histogram.layout import BLOCK_STRIPS, RowLayout
from ensemble_kit.trees.leaves import have_same_targets
from ensemble_kit.trees.records import USABLE, BinnedDataset, GrowerState, SplitInfo, TreeInputs
from ensemble_kit.trees.splitting import copy_sums, leaf_value

#: What `all_reduce` is to add up over all machines. Other numbers name a slot's histogram.
ABSOLUTE_SUMS, ROOT_TOTAL = -1, -2

# Histogram additions before the kernel returns to Python, which can then see Ctrl-C.
_WORK_PER_CALL = 1 << 28


class HistogramGrower(Grower):
    """The grower for boosting. Under Dask it adds up each histogram over all `workers`."""

    writes_outputs = True

    def __init__(
        self,
        dataset: BinnedDataset,
        params: np.ndarray,
        layout: RowLayout,
        knots: np.ndarray,
        workers: Workers = LOCAL,
    ) -> None:
        n_rows, n_total_bins, n_groups = (
            dataset.codes.shape[1],
            layout.column_slices["start"][-1],
            len(layout.groups),
        )
        n_chunks = n_useful_threads(n_rows, n_total_bins, len(layout.column_slices))
        super().__init__(dataset, params, 2 * n_chunks, 8 * (2 * n_groups + 2))
        self.layout, self.workers = layout, workers
        self._kernel = repeated(grow_from_histograms)
        n_channels = self.state.totals.shape[1]
        self.buffers = HistogramBuffers(
            channels=tuple(range(n_channels)),
            job_state=new_job_state(max(n_chunks, n_groups)),
            histograms=aligned_zeros((len(self.state.nodes), n_total_bins, n_channels), np.int64),
            chunk_histograms=aligned_zeros((n_chunks, n_total_bins, n_channels), np.int64),
            chunk_totals=np.zeros((n_chunks, n_channels), dtype=np.int64),
            chunk_absolute_sums=np.zeros((n_chunks, 2)),
            sampled_features=aligned_zeros((2, len(dataset.first_column) - 1), bool),
            densified=np.empty(n_rows, dtype=np.uint8),
            category_bins=np.empty((n_groups, 2, 64, n_channels), dtype=np.int64),
            category_codes=np.empty((n_groups, 2, 64), dtype=np.int64),
            category_scratch=category_buffers(self.n_codes, n_channels, n_groups),
            knots=knots,
            block_quantized=aligned_zeros((n_chunks, BLOCK_ROWS, n_channels), np.int64),
            block_codes=aligned_zeros((n_chunks, BLOCK_STRIPS, BLOCK_CODES), np.uint8),
            all_reduce=0,
        )
        self._local_buffers, self._counts = (
            contextlib.nullcontext(self.buffers),
            np.empty(n_rows, dtype=np.int32),
        )
        self._threads: list[Future[int]] = []
        self._trials = ThreadTrials()
        self._addresses = np.zeros(len(TreeInputs._fields), dtype=np.uint64)

    def _grow(self, inputs: TreeInputs) -> None:
        job_state = self.buffers.job_state
        if len(inputs.counts):
            self._counts[:] = inputs.counts
            inputs = inputs._replace(counts=self._counts)
        with self._local_buffers if self.workers.is_local else self._exchanging() as buffers:
            arguments, root_is_done, is_finished = (
                (self.dataset, self.layout, inputs, self.state, buffers),
                False,
                False,
            )
            job_state[IS_IDLE] = 0
            try:
                self._start_threads(arguments, inputs)
                while not self._kernel(*arguments, root_is_done, 0, 0):
                    root_is_done = True
                    check_cancelled()
                is_finished = True
            finally:
                job_state[IS_IDLE] = 1
                if not is_finished:
                    self._stop_threads()

    def _start_threads(self, arguments: tuple[object, ...], inputs: TreeInputs) -> None:
        """Waking a thread takes as long as growing a small tree. So threads spin for a moment after each
        tree, and also serve the next if its inputs are at the same addresses, as they are in boosting.
        """
        n_others = min(len(self.buffers.chunk_totals), n_threads()) - 1
        if n_others and not self._trials.next_round():
            self._stop_threads()
        elif n_others:
            has_moved = addresses_changed(inputs, self._addresses)
            if has_moved or not self._threads or any(thread.done() for thread in self._threads):
                self._stop_threads()
                session = int(self.buffers.job_state[SESSION])
                self._threads = [
                    background(grow_from_histograms, *arguments, False, 1 + i, session)
                    for i in range(n_others)
                ]
                offer_waiting_threads(
                    WaitingThreads(self.buffers.job_state, 1 + n_others, self._stop_threads)
                )

    def _stop_threads(self) -> None:
        self.buffers.job_state[SESSION] += 1
        self._threads = []

    @contextlib.contextmanager
    def _exchanging(self) -> Iterator[HistogramBuffers]:
        """The buffers, with a C callback that sums over workers. An error in it is raised afterwards."""
        errors = []
        sums = {ABSOLUTE_SUMS: self.buffers.chunk_absolute_sums[0], ROOT_TOTAL: self.state.totals[0]}

        def call(what: int, _: int) -> int:
            try:
                self.workers.sum_in_place(sums[what] if what < 0 else self.buffers.histograms[what])
            except BaseException as error:
                errors.append(error)
            return len(errors)

        callback = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(call)
        yield self.buffers._replace(all_reduce=ctypes.cast(callback, ctypes.c_void_p).value or 0)
        if errors:
            raise errors[0]


def n_useful_threads(n_rows: int, n_total_bins: int, n_columns: int) -> int:
    """Each thread needs some microseconds of work in a job, or sharing it costs more than it saves."""
    return int(np.clip((n_rows * n_columns // 8 + n_total_bins) // 2000, 1, n_threads()))


@kernel
def grow_from_histograms(
    dataset: BinnedDataset,
    layout: RowLayout,
    inputs: TreeInputs,
    state: GrowerState,
    buffers: HistogramBuffers,
    root_is_done: bool,
    thread: int,
    session: int,
) -> int:
    """As thread 0, the main one, grow the tree for a while: return 1 if it is finished, 0 if not, and -1 if
    `all_reduce` failed. As any other thread, work on the posted jobs until the session ends.

    Each pass of the loop splits one node, builds its smaller child's histogram, and finds the best splits of
    both children. The first pass treats the root as a smaller child with no sibling (`slot` is -1).
    """
    if thread:
        ticket = next_ticket(buffers.job_state, 0, session)
        while ticket:
            work_on_job(dataset, layout, inputs, state, buffers, ticket, thread)
            ticket = next_ticket(buffers.job_state, ticket, session)
        return 0

    progress, n_chunks, work = state.progress[0], len(buffers.chunk_totals), 0
    slot, smaller_slot, steps = -1, 0, BUILD_CHUNK
    if not root_is_done and not _start(dataset, layout, inputs, state, buffers):
        return -1
    while True:
        if root_is_done:
            if progress.n_open == 0:
                break
            if work > _WORK_PER_CALL:
                return 0
            slot = pop(state)
            if not can_split(state, slot):
                _make_leaf(inputs, state, slot)
                continue
            smaller_slot, steps = add_split(dataset, state, slot), PARTITION | BUILD_CHUNK
            _densify(dataset, buffers, state.split_infos[slot].column)
        root_is_done = True
        n_smaller = state.totals[smaller_slot, 0] & state.params[0].count_mask
        work += n_smaller * len(layout.column_slices) + buffers.histograms.shape[1]
        has_features = _sample_features(state, smaller_slot, buffers.sampled_features[0]) | _sample_features(
            state, slot, buffers.sampled_features[1]
        )
        by_chunk = has_features and n_chunks > 1 and 2 * n_smaller > buffers.histograms.shape[1]
        if not by_chunk:
            steps &= ~BUILD_CHUNK
        _run_job(dataset, layout, inputs, state, buffers, steps, n_chunks, slot, smaller_slot)
        if has_features:
            steps = BUILD_GROUP | FROM_CHUNKS if by_chunk else BUILD_GROUP
            if buffers.all_reduce:
                _run_job(
                    dataset, layout, inputs, state, buffers, steps, len(layout.groups), slot, smaller_slot
                )
                if call_back(buffers.all_reduce, smaller_slot, 0):
                    return -1
                steps = 0
            _run_job(
                dataset,
                layout,
                inputs,
                state,
                buffers,
                steps | FIND_SPLITS,
                len(layout.groups),
                slot,
                smaller_slot,
            )
            for spare in range(group_slot(state, 0, 0), group_slot(state, len(layout.groups), 0), 8):
                prefetch(state.split_infos, spare)
                prefetch(state.left_sums, len(buffers.channels) * spare)
        for child, child_slot in ((1, slot), (0, smaller_slot)):
            if child_slot >= 0:
                if has_features and _reduce_split_infos(
                    dataset, inputs, state, len(layout.groups), child, child_slot
                ):
                    push(state, child_slot)
                    child_slot = pop_unreachable(state)  # This frees its histogram for another node.
                if child_slot >= 0:
                    _make_leaf(inputs, state, child_slot)
    _run_job(
        dataset,
        layout,
        inputs,
        state,
        buffers,
        WRITE_OUTPUTS,
        n_chunks if len(inputs.out) else 0,
        slot,
        smaller_slot,
    )
    list_leaves(state)
    return 1


@inline
def _start(
    dataset: BinnedDataset,
    layout: RowLayout,
    inputs: TreeInputs,
    state: GrowerState,
    buffers: HistogramBuffers,
) -> bool:
    """Quantize the rows, and put them all in the root. Returns False if `all_reduce` failed."""
    n_chunks, sizes, total = len(buffers.chunk_totals), buffers.chunk_absolute_sums, state.totals[0]
    _run_job(dataset, layout, inputs, state, buffers, SUM_ABSOLUTE, n_chunks, -1, 0)
    for chunk in range(1, n_chunks):
        sizes[0, 0], sizes[0, 1] = sizes[0, 0] + sizes[chunk, 0], sizes[0, 1] + sizes[chunk, 1]
    if buffers.all_reduce and call_back(buffers.all_reduce, ABSOLUTE_SUMS, 0):
        return False
    init_root(state, sizes[0, 0], sizes[0, 1])
    _run_job(dataset, layout, inputs, state, buffers, QUANTIZE, n_chunks, -1, 0)
    total[:] = 0
    for chunk in range(n_chunks):
        for channel in range(len(buffers.channels)):
            total[channel] += buffers.chunk_totals[chunk, channel]
    return not (buffers.all_reduce and call_back(buffers.all_reduce, ROOT_TOTAL, 0))


@inline
def _make_leaf(inputs: TreeInputs, state: GrowerState, slot: int) -> None:
    """Its value is that of the first output. With several, `vector_leaves` computes the values instead."""
    node, total = state.nodes[slot], state.totals[slot]
    value = leaf_value(node, float(total[1]), float(total[0])) * node.weight_scale / node.target_scale
    state.leaf_values[add_leaf(state, slot), 0] = inputs.target_center[0] + value


@inline
def _densify(dataset: BinnedDataset, buffers: HistogramBuffers, position: int) -> None:
    """If a column is sparse, write its code for each row to `buffers.densified`, for `partition`."""
    column = dataset.columns[position]
    if column.storage == SPARSE:
        buffers.densified[:] = column.default_code
        for entry in range(column.start, column.stop):
            buffers.densified[dataset.entry_rows[entry]] = dataset.entry_codes[entry]


@inline
def _sample_features(state: GrowerState, slot: int, sampled_features: np.ndarray) -> bool:
    """Mark the features that a node will try, and say whether there are any."""
    progress, n_wanted = state.progress[0], 0
    sampled_features[:] = False
    if slot >= 0 and can_split(state, slot):
        start_feature_sampling(state, slot)
        most = state.params[0].max_features
        for _ in range(progress.n_features):
            if n_wanted == most:
                break
            feature = next_feature(state)
            sampled_features[feature] = state.feature_status[slot, feature] == USABLE
            n_wanted += sampled_features[feature]
    return n_wanted > 0


@inline
def _reduce_split_infos(
    dataset: BinnedDataset, inputs: TreeInputs, state: GrowerState, n_groups: int, child: int, slot: int
) -> bool:
    """Give a node the best of the column groups' splits, and say whether there is one."""
    best = -1
    for group in range(n_groups):
        spare = group_slot(state, group, child)
        if state.split_infos[spare].column >= 0 and (
            best < 0 or _beats(state.split_infos[spare], state.split_infos[best])
        ):
            best = spare
    if best >= 0 and state.split_infos[best].gain == 0 and _is_pure(inputs, state, slot):
        return False
    if best >= 0:
        state.split_infos[slot] = state.split_infos[best]
        copy_sums(state.left_sums[best], state.left_sums[slot])
        if dataset.columns[state.split_infos[best].column].storage == HIGH_CARDINALITY:
            copy_sums(state.split_bitsets[best], state.split_bitsets[slot])
    return best >= 0


@inline
def _is_pure(inputs: TreeInputs, state: GrowerState, slot: int) -> bool:
    first, pure = -1, True
    for span in range(0, state.spans.shape[1], 2):
        indices = rows_of(state, slot, span)
        if len(indices):
            first = int(indices[0]) if first < 0 else first
            pure &= have_same_targets(inputs.targets, inputs.weights, indices, first)
    return pure


@inline
def _beats(split_info: SplitInfo, other: SplitInfo) -> bool:
    return split_info.key > other.key or (split_info.key == other.key and split_info.tie > other.tie)


@inner
def _run_job(
    dataset: BinnedDataset,
    layout: RowLayout,
    inputs: TreeInputs,
    state: GrowerState,
    buffers: HistogramBuffers,
    steps: int,
    n_tasks: int,
    slot: int,
    smaller_slot: int,
) -> None:
    """Post a job, work on it, and wait until all its tasks are done."""
    buffers.job_state[JOB], buffers.job_state[JOB + 1], buffers.job_state[JOB + 2] = steps, slot, smaller_slot
    ticket = post(buffers.job_state, n_tasks)
    work_on_job(dataset, layout, inputs, state, buffers, ticket, 0)
    wait_until_finished(buffers.job_state, ticket)


@kernel
def addresses_changed(inputs: TreeInputs, addresses: np.ndarray) -> bool:
    """Whether the input arrays are at other addresses than in the last call, which stored them."""
    counts, out = inputs.counts, inputs.out
    now = (
        inputs.targets.ctypes.data,
        inputs.weights.ctypes.data,
        inputs.statistics.ctypes.data,
        inputs.target_center.ctypes.data,
    )
    has_moved = False
    for i, address in enumerate((*now, counts.ctypes.data, out.ctypes.data)):
        has_moved |= addresses[i] != address
        addresses[i] = address
    return has_moved
