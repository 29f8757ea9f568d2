"""The rows of a task, divided into leaves a level at a time: their histograms, best cuts and values."""

from typing import NamedTuple, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from ensemble_kit.data.limits import check_limit
from ensemble_kit.jit.compiling import repeated
from ensemble_kit.jit.memory import aligned_zeros, plain
from ensemble_kit.jit.parallel import check_cancelled
from ensemble_kit.jit.spinning import SpinningThreads
from ensemble_kit.protocols import Task, Tree
from ensemble_kit.toolkit.bins import Bins
from ensemble_kit.toolkit.tasks import check_task
from ensemble_kit.trees.histogram import levels
from ensemble_kit.trees.histogram.building import BLOCK_CODES, BLOCK_ROWS
from ensemble_kit.trees.histogram.grower import n_useful_threads
from ensemble_kit.trees.histogram.layout import BLOCK_STRIPS
from ensemble_kit.trees.records import NODE, SPLIT, SPLIT_INFO, TREE_PARAMS, TreeInputs
from ensemble_kit.trees.row_weights import RowWeights

_MAX_HISTOGRAM_BYTES = 1 << 32
_NO_COUNTS, _NO_CODES = np.empty(0, dtype=np.int32), np.empty(0, dtype=np.uint8)


class Cut(NamedTuple):
    column: int
    #: Codes above this go right. In a set column it is a bit mask: code c goes right if bit c is set.
    code: int
    missing_right: bool | None = False  #: None is the heavier side if no drawn row is missing, and else left
    gain: float = 0.0  #: the fall in penalised, weighted squared error


class Leaves:
    """The rows of a task with one output, at first all in one leaf. `split` may be called `max_depth` times.

    Sums are exact integers, so every result has the same bits on any number of threads. Use it in a `with`
    block, at whose end the next member gets its memory.
    """

    def __init__(self, bins: Bins, task: Task, max_depth: int = 0) -> None:
        check_task(task, len(bins.data))
        if task.weighted_targets.shape[1] != 1 or not 0 <= max_depth <= 16:
            raise ValueError("Leaves needs a max_depth from 0 to 16, and one output: see `each_output`.")
        self.bins, self.task, self._depth_left = bins.for_task(task), task, max_depth
        self._layout, self._first_bins = self.bins.layout
        self._idle = self.bins.idle.setdefault((Leaves, max_depth), [])
        try:
            self._buffers: _Buffers | None = cast(_Buffers, self._idle.pop())
        except IndexError:
            self._buffers = _Buffers(self.bins, max_depth)
        counts = _NO_COUNTS if task.counts is None else plain(task.counts, np.int32)
        targets, weights = plain(task.weighted_targets.T, float), plain(task.weights, float)
        self._centre, self._allows_all = 0.0, False
        self._split: tuple[np.ndarray, int] | None = None
        if not task.is_gradient:
            drawn = 1 if task.counts is None else counts
            self._centre = float((targets[0] * drawn).sum() / ((weights * drawn).sum() or 1))
        offset = np.array([self._centre])
        self._inputs = TreeInputs(targets, weights, counts, self.bins.statistics, offset, self._buffers.out)
        self._state.params["is_gradient"] = task.is_gradient
        self._buffers.threads.next_round()
        self._run(levels.START, seed=task.seed)
        root = self._state.root[0]
        self._weight_scale, self._target_scale = float(root["weight_scale"]), float(root["target_scale"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if kind is None and self._buffers:
            self._idle.append(self._buffers)
        self._buffers = None

    def __len__(self) -> int:
        self._apply_split()
        return int(self._state.progress["n_leaves"][0])

    def histograms(self, columns: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The sums of the drawn rows' weights, and of their weighted targets: each [leaf, column, code]."""
        columns = self._checked(columns)
        self._run(levels.BUILD)
        n_bins = self.bins.n_bins[columns, None]
        codes = np.arange(n_bins.max(initial=0) + 1)
        histograms = self._state.histograms  # The last bin of each is padding, and stays 0.
        places = np.where(codes <= n_bins, self._first_bins[columns, None] + codes, histograms.shape[1] - 1)
        places = places + histograms.shape[1] * self._slots[:, None, None]
        return self._unscaled(histograms.reshape(-1, 2).take(places, axis=0))

    def best_cut(self, columns: ArrayLike | None = None, l2: float = 0.0) -> Cut | None:
        """The cut that gains most in all leaves together, or None if none gains. `l2` is as in `values`.

        It tries `columns`, or all that the task allows, with the missing values on either side. Categories
        are ordered by how far they lie above their leaves' means, and that order is cut.
        """
        state = self._state
        if columns is not None or not self._allows_all:
            allowed = self.bins.columns(self.task) if columns is None else self._checked(columns)
            state.is_allowed[:] = False
            state.is_allowed[allowed], self._allows_all = True, columns is None
        self._run(levels.SEARCH, l2=l2)
        column, code, missing_right, _, _, gain, _ = state.cut.item()
        gain = gain / self._target_scale * self._weight_scale / self._target_scale
        # Targets that differ from their mean by rounding alone are all the same.
        rounding = 1e-15 * self._centre
        if column < 0 or (rounding and gain < rounding * rounding * state.totals[0, 0] / self._weight_scale):
            return None
        return Cut(column, code, None if missing_right < 0 else bool(missing_right), gain)

    def split(self, cut: Cut) -> None:
        """Divide each leaf that has drawn rows on both sides of the cut."""
        codes, column = self.bins.codes(cut.column), cut.column
        if not (
            0 <= cut.code < 2**32 if self.bins.is_set[column] else 1 <= cut.code <= self.bins.n_bins[column]
        ):
            raise ValueError(f"Column {column} has no cut at {cut.code}.")
        if not self._depth_left:
            raise ValueError("These leaves have been split `max_depth` times already.")
        self._apply_split()
        self._depth_left -= 1
        missing_right = -1 if cut.missing_right is None else bool(cut.missing_right)
        self._state.cut[0] = column, cut.code, missing_right, 0, 0, 0.0, 0.0
        # The next step applies it, which saves a call.
        self._split = codes, int(self._first_bins[column])

    def _apply_split(self) -> None:
        if self._split:
            self._run(levels.NOTHING)

    def values(self, l2: float = 0.0) -> np.ndarray:
        """(n_leaves,) the best constants, by the task's `leaf_value` and `max_step` if it has them.

        `l2` shrinks each as would that much more weight at the mean target or, for a gradient, at 0.
        """
        task, slots = self.task, self._slots
        sums = self._state.totals.take(slots, axis=0)
        weights = sums[:, 0] / self._weight_scale
        if not task.leaf_value:
            steps = sums[:, 1] / self._target_scale / (weights + l2)
            return np.minimum(np.maximum(self._centre + steps, -task.max_step), task.max_step)
        spans, indices = self._state.spans[::2], self._state.indices
        rows = [
            np.concatenate([indices[a:b] for a, b in spans[:, slot].tolist()], dtype=np.intp)
            for slot in self._slots
        ]
        if task.leaf_values:
            values = task.leaf_values(np.concatenate(rows), np.cumsum([0, *map(len, rows)]))
        else:
            values = np.array([task.leaf_value(some) for some in rows])
        return values * (weights / (weights + l2))

    def tree(self, values: ArrayLike, out: np.ndarray | None = None) -> Tree:
        """The splits so far with a value for each leaf, as a member. `out` (n, 1) gets each row's value."""
        state, n_leaves, values = self._state, len(self), np.array(values, dtype=float)
        if values.shape != (n_leaves,):
            raise ValueError(f"`values` must have the shape ({n_leaves},), not {values.shape}.")
        if out is not None:
            if out.shape != (len(state.indices), 1):
                raise ValueError(f"`out` must have the shape ({len(state.indices)}, 1), not {out.shape}.")
            state.values[:n_leaves], inputs = values, self._inputs
            is_direct = out.flags.carray and out.dtype == float
            self._inputs = inputs._replace(out=out[:, 0]) if is_direct else inputs
            self._run(levels.WRITE)
            self._inputs = inputs
            if not is_direct:
                out[:, 0] = inputs.out
        # Copied as bytes, because NumPy copies records field by field.
        splits = np.frombuffer(bytearray(state.splits[: n_leaves - 1].view(np.uint8)), SPLIT)
        sets = state.sets[: state.progress["n_words"][0]].copy()
        if out is None:
            weights = (state.totals[self._slots, 0] / self._weight_scale).astype(np.float32)
        else:
            row_weights = self.bins.data.cached(RowWeights, lambda: RowWeights(self.bins.data))
            weights = row_weights.of_spans(state.indices, state.spans.swapaxes(0, 1), self._slots)
        gain_unit = 2.0**60 / self._target_scale * self._weight_scale / self._target_scale
        return Tree(self.bins.encoding, splits, sets, values[:, None], None, weights, gain_unit)

    @property
    def _state(self) -> levels.LevelState:
        if self._buffers is None:
            raise ValueError("These leaves cannot be used after their `with` block.")
        return self._buffers.state

    @property
    def _slots(self) -> np.ndarray:
        return self._state.order[: len(self)]

    def _checked(self, columns: ArrayLike) -> np.ndarray:
        found = np.asarray(columns)
        if found.ndim == 1 and not found.size:
            return found.astype(np.intp)
        is_valid = (
            found.ndim == 1
            and found.dtype.kind in "iu"
            and 0 <= found.min() <= found.max() < len(self._first_bins)
        )
        if not is_valid or self._first_bins[found].min() < 0:
            raise ValueError("`columns` must list some of `bins.columns()`.")
        return found

    def _unscaled(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = sums[..., 0] / self._weight_scale
        return weights, sums[..., 1] / self._target_scale + self._centre * weights

    def _run(self, step: int, seed: int = 0, l2: float = 0.0) -> None:
        state, buffers = self._state, cast(_Buffers, self._buffers)
        (codes, argument), self._split = self._split or (_NO_CODES, seed), None
        check_cancelled()
        buffers.threads.wake()
        buffers.run(
            self.bins.dataset, self._layout, self._inputs, state, codes, step, int(argument), float(l2)
        )


class _Buffers:
    """Sized for the worst case. They cost memory only where they are used."""

    def __init__(self, bins: Bins, max_depth: int) -> None:
        layout, n_rows = bins.layout[0], len(bins.data)
        n_slots, n_total_bins = min(2**max_depth, n_rows), int(layout.column_slices["start"][-1])
        check_limit(
            16 * n_slots * n_total_bins,
            _MAX_HISTOGRAM_BYTES,
            "bytes of histograms (lower max_depth or max_bins)",
        )
        n_tasks = n_useful_threads(n_rows, n_total_bins, len(layout.column_slices))
        self.threads, self.run, self.out = (
            SpinningThreads(n_tasks),
            repeated(levels.run_step),
            np.empty(n_rows),
        )
        self.state = levels.LevelState(
            job_state=self.threads.job_state,
            params=aligned_zeros((1,), TREE_PARAMS),
            root=aligned_zeros((1,), NODE),
            progress=aligned_zeros((1,), levels.LEVEL_PROGRESS),
            cut=aligned_zeros((1,), SPLIT_INFO),
            best_cuts=aligned_zeros((n_tasks, 4), SPLIT_INFO),
            is_allowed=aligned_zeros((len(bins.features),), bool),
            quantized=aligned_zeros((n_rows, 2), np.int64),
            indices=np.empty(n_rows, dtype=np.uint32),
            spare_indices=np.empty(n_rows, dtype=np.uint32),
            spans=aligned_zeros((2 * n_tasks, n_slots, 2), np.int64),
            totals=aligned_zeros((2 * n_slots, 2), np.int64),
            histograms=aligned_zeros((n_slots, n_total_bins + 8, 2), np.int64),
            siblings=np.zeros(n_slots, dtype=np.int64),
            nodes=np.zeros(n_slots, dtype=np.int64),
            order=np.zeros(n_slots, dtype=np.int64),
            values=np.zeros(n_slots),
            splits=np.zeros(n_slots, dtype=SPLIT),
            sets=np.zeros(n_slots, dtype=np.uint32),
            chunk_sums=np.zeros((n_tasks, 2)),
            chunk_totals=np.zeros((n_tasks, 2), dtype=np.int64),
            block_quantized=aligned_zeros((n_tasks, BLOCK_ROWS, 2), np.int64),
            block_codes=aligned_zeros((n_tasks, BLOCK_STRIPS, BLOCK_CODES), np.uint8),
            gains=aligned_zeros((n_tasks, 2, levels.MOST_CODES), float),
            category_bins=aligned_zeros((n_tasks, levels.MOST_CODES, 2), np.int64),
            category_codes=aligned_zeros((n_tasks, levels.MOST_CODES), np.int64),
        )
        self.state.params["count_mask"] = 2 ** n_rows.bit_length() - 1
