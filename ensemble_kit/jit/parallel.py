"""Threads. Each call of `fit` or `predict` owns its pool, so nothing outlives it or crosses a `fork`."""

import collections
import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import joblib
import numpy as np

from ensemble_kit.jit.compiling import HAS_CLOSURES
from ensemble_kit.jit.forking import GilWatch, on_forks
from ensemble_kit.jit.library_threads import openmp_threads

Item = TypeVar("Item")
Result = TypeVar("Result")
Shared = TypeVar("Shared")

#: One pass over no more rows than this is not worth waking a thread for.
SERIAL_ROWS = 50_000
#: On a table with fewer values, a cheap learner has finished before a thread would pay.
SMALL_VALUES = 50_000
_BRIEF_SECONDS = 0.00015  # Threads would spend longer passing the GIL than they save on so brief a job.
_BATCH_SECONDS = 0.005  # Briefer jobs go in batches, since the caller takes a core for each result.
_BRIEF_PLAIN_SECONDS = 0.003  # A plain learner spends about this long in Python, however few the rows.


class WaitingThreads(NamedTuple):
    """Worker threads that spin inside a kernel until it posts a job: see `jit.work_sharing`."""

    job_state: np.ndarray  #: the shared memory in which jobs are posted
    size: int  #: the number of threads, the caller included
    dismiss: Callable[[], None]


class _Pool:
    """The threads that one call may use. They start when first needed."""

    def __init__(self, n_jobs: int | None, outer: "_Pool | None", deadline: float | None = None) -> None:
        self.n_jobs, self.outer, self.deadline = n_jobs, outer, deadline
        self.cancelled = False
        self.waiting_threads: WaitingThreads | None = None
        self._size = 0
        self._executor: ThreadPoolExecutor | None = None

    @property
    def size(self) -> int:
        if not self._size:
            wanted = self.n_jobs or joblib.parallel.get_active_backend()[1] or -1
            if wanted < 0 or not self.n_jobs:
                available = self.outer.size if self.outer else _usable_cores()
                wanted = min(wanted, available) if wanted > 0 else available + 1 + wanted
            self._size = max(1, min(wanted, self.outer.size) if self.outer else wanted)
        return self._size

    def submit(self, share: int, function: Callable[..., Result], *arguments: object) -> Future[Result]:
        self._executor = self._executor or ThreadPoolExecutor(self.size, "ensemble_kit")
        return self._executor.submit(self.call, share, function, *arguments)

    def call(self, share: int, function: Callable[..., Result], *arguments: object) -> Result:
        """Call a function that may use only `share` threads itself."""
        before, pool = _local.pool, _Pool(share, self)
        _local.pool = pool
        try:
            return function(*arguments)
        finally:
            pool.close()
            _local.pool = before

    def release_waiting_threads(self) -> None:
        if self.waiting_threads:
            self.waiting_threads.dismiss()
            self.waiting_threads = None

    def close(self) -> None:
        self.cancelled = True
        self.stop_threads()

    def stop_threads(self) -> None:
        self.release_waiting_threads()
        if self._executor:
            self._executor.shutdown(cancel_futures=True)
            self._executor = None


class _Local(threading.local):
    pool: _Pool | None = None


_local = _Local()


def _current_pool() -> _Pool:
    assert _local.pool, "only for use inside `threads`"
    return _local.pool


@functools.lru_cache(1)
def _cpu_count(affinity: int, limit: str | None, second: int) -> int:
    """Reading a container's quota takes as long as a small prediction, so it is done once a second."""
    return joblib.cpu_count()


def _usable_cores() -> int:
    """The cores that affinity and container limits allow, within any limit on OpenMP threads."""
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    limits = [_cpu_count(affinity, os.environ.get("LOKY_MAX_CPU_COUNT"), int(time.monotonic()))]
    # joblib gives its workers their share in this variable. OpenMP itself reads it only when it is loaded.
    share = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if share.isdecimal() and int(share):
        limits.append(int(share))
    return min(*limits, openmp_threads() or limits[0])


@contextlib.contextmanager
def threads(n_jobs: int | None, deadline: float | None = None) -> Iterator[None]:
    """Allow `n_jobs` threads inside the block, or fewer if an enclosing ensemble has taken the others.

    Once `time.monotonic()` passes the `deadline`, work inside the block ends with `CancelledError`.
    """
    outer = _local.pool
    pool = _local.pool = _Pool(n_jobs, outer, deadline)
    try:
        yield
    finally:
        _local.pool = outer
        pool.close()


def n_threads() -> int:
    """How many threads the caller may use, itself included."""
    return _local.pool.size if _local.pool else 1


def check_cancelled() -> None:
    """End this thread's work if the call that it serves has ended, as after Ctrl-C."""
    pool = _local.pool
    while pool:
        if pool.cancelled or (pool.deadline and time.monotonic() > pool.deadline):
            raise CancelledError
        pool = pool.outer


def background(function: Callable[..., Result], *arguments: object) -> Future[Result]:
    """Start a function on another thread, and do not wait for it."""
    return _current_pool().submit(1, function, *arguments)


def offer_waiting_threads(threads: WaitingThreads) -> None:
    """Let other kernels post jobs to these spinning threads, until their cores are needed."""
    _current_pool().waiting_threads = threads


def waiting_threads() -> WaitingThreads | None:
    return _local.pool.waiting_threads if _local.pool and HAS_CLOSURES else None


def each(function: Callable[[Item], Result], items: Sequence[Item], *, heavy: bool = True) -> list[Result]:
    """`[function(item) for item in items]` on the threads, or on this one if the work is not `heavy`."""
    if not heavy or len(items) < 2 or n_threads() == 1:
        return [function(item) for item in items]
    pool, waiting = _current_pool(), collections.deque(enumerate(items))
    results: list[Any] = [None] * len(items)
    pool.release_waiting_threads()

    def work() -> None:
        while True:
            try:
                position, item = waiting.popleft()
            except IndexError:
                return
            check_cancelled()
            results[position] = function(item)

    workers = [pool.submit(1, work) for _ in range(min(pool.size, len(items)) - 1)]
    try:
        pool.call(1, work)
    finally:
        waiting.clear()
    for worker in workers:
        if not worker.cancel():  # One that never started, because its core is busy, is not waited for.
            worker.result()
    return results


def uses_processes() -> bool:
    """Whether the caller chose a process back end with `joblib.parallel_config`."""
    backend, _ = joblib.parallel.get_active_backend(prefer="threads")
    return not getattr(backend, "supports_sharedmem", False)


def spread(
    function: Callable[[Shared, Item], Result],
    shared: Shared,
    items: Sequence[Item],
    n_jobs: int | None = None,
    may_hold_gil: bool = False,
    is_small: bool = False,
) -> Iterator[Result]:
    """Yield `function(shared, item)` for each item, in order, working ahead on threads or processes.

    Each process of a joblib back end gets one batch of items, so that `shared` is sent to it once. If the
    function `may_hold_gil` and turns out to, the work moves from threads to forked processes. If the problem
    `is_small`, threads start only once an item has shown itself long enough for them.
    """
    if uses_processes():
        n_jobs = n_jobs or joblib.parallel.get_active_backend()[1] or -1
        size = -(-len(items) // joblib.effective_n_jobs(n_jobs)) or 1
        batches = [items[start : start + size] for start in range(0, len(items), size)]
        jobs = (joblib.delayed(_work_batch)(function, shared, batch) for batch in batches)
        for batch in joblib.Parallel(n_jobs, batch_size=1)(jobs):
            yield from batch
        return
    pool = _Pool(n_jobs, _local.pool)
    try:
        if pool.size == 1 or len(items) == 1:
            yield from (pool.call(pool.size, function, shared, item) for item in items)
            return
        share, waiting = max(1, pool.size // max(1, len(items))), collections.deque(items)
        ahead: collections.deque[Future[tuple[list[Result], float]]] = collections.deque()
        brief, seconds = _BRIEF_PLAIN_SECONDS if may_hold_gil else _BRIEF_SECONDS, 0.0 if is_small else 1.0
        watch, n_children = GilWatch(min(pool.size, len(items))), 0
        while ahead or (waiting and not n_children):
            if seconds > brief and not ahead:
                watch = GilWatch(watch.n_threads)  # Work done without threads says nothing about them.
            # Results can be large, so only a few may wait.
            while waiting and len(ahead) <= 2 * pool.size and seconds > brief and not n_children:
                size = (
                    1 if may_hold_gil else min(int(_BATCH_SECONDS / seconds), len(waiting) // (2 * pool.size))
                )
                batch = [waiting.popleft() for _ in range(size or 1)]
                ahead.append(pool.submit(share, _timed, function, shared, batch))
            was_threaded = bool(ahead)
            results, seconds = (
                ahead.popleft().result()
                if ahead
                else pool.call(pool.size, _timed, function, shared, [waiting.popleft()])
            )
            if may_hold_gil and (was_threaded or seconds <= brief) and not n_children:
                n_unstarted = len(waiting) + sum(not (job.running() or job.done()) for job in ahead)
                n_children = watch.useful_forks(results[0], n_unstarted)
                while n_children and ahead and ahead[-1].cancel():
                    waiting.appendleft(items[len(items) - len(waiting) - 1])
                    ahead.pop()
            yield from results
        if waiting:
            pool.stop_threads()
            rest = list(waiting)

            def work(position: int) -> Result:
                check_cancelled()
                return pool.call(1, function, shared, rest[position])

            yield from on_forks(work, len(rest), n_children)
    finally:
        pool.close()


def _timed(
    function: Callable[[Shared, Item], Result], shared: Shared, items: list[Item]
) -> tuple[list[Result], float]:
    """The results, and the seconds that each took."""
    start = time.perf_counter()
    return [function(shared, item) for item in items], (time.perf_counter() - start) / len(items)


def _work_batch(
    function: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]
) -> list[Result]:
    with threads(1):
        return [function(shared, item) for item in items]


def blocks(n_rows: int, size: int) -> list[slice]:
    """Consecutive slices of about `size` rows. They do not depend on the threads, so sums do not either."""
    n_blocks = max(1, -(-n_rows // size))
    if 1 < n_blocks < n_rows:
        n_blocks += n_blocks % 2  # An even number divides better among threads.
    return [slice(n_rows * i // n_blocks, n_rows * (i + 1) // n_blocks) for i in range(n_blocks)]
