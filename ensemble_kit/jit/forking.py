"""Shares work that holds the GIL with forked copies of this process.

A fork needs no imports, no pickled function and no main guard, and starts in milliseconds. It can also
inherit a lock that nobody will release. So the caller works too, and itself does any item that a child
fails to deliver.
"""

import contextlib
import mmap
import multiprocessing
import pickle
import signal
import sys
import time
import warnings
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")

_TRIAL_SECONDS = 0.004  # Threads work for this long before their use of the cores is judged.
_FORK_SECONDS = 0.04  # Forks cost more than they save on less remaining work than this, for each of them.
_LEAST_CORE_USE = 0.8  # Threads that use a smaller share of their cores are waiting for the GIL.
#: A child is waited for that long, plus so many times the caller's slowest item.
_PATIENCE_SECONDS, _PATIENCE_ITEMS = 1.0, 4


def can_fork() -> bool:
    """macOS's own libraries do not survive a fork, Windows has none, and a daemon may have no children."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def _seconds_to_send(result: object) -> float:
    """How long a result takes to pickle and unpickle; infinity if it cannot."""
    start = time.thread_time()
    try:
        pickle.loads(pickle.dumps(result, pickle.HIGHEST_PROTOCOL))
    except Exception:  # A user's class may raise anything.
        return float("inf")
    return time.thread_time() - start


class GilWatch:
    """Watches threads at work, to see whether processes would do better."""

    def __init__(self, n_threads: int) -> None:
        self.n_threads, self.n_done, self.send_seconds = n_threads, 0, 0.0
        self.start, self.cpu_start = time.perf_counter(), time.process_time()

    def useful_forks(self, result: object, n_left: int) -> int:
        """How many child processes should join the caller, now that another result has come."""
        self.n_done += 1
        elapsed, used = time.perf_counter() - self.start, time.process_time() - self.cpu_start
        if elapsed < _TRIAL_SECONDS or used > _LEAST_CORE_USE * self.n_threads * elapsed:
            return 0
        each_item = used / (self.n_done + self.n_threads - 1)  # The other threads are well into theirs.
        n_children = min(self.n_threads - 1, n_left - 1, int(each_item * n_left / _FORK_SECONDS))
        if n_children < 1 or not can_fork():
            return 0
        self.send_seconds = self.send_seconds or _seconds_to_send(result)
        return n_children if self.send_seconds < each_item / 4 else 0


def on_forks(work: Callable[[int], Result], n_items: int, n_children: int) -> Generator[Result, None, None]:
    """Yield `work(position)` for each position in order. No child outlives the generator."""
    context, is_taken = multiprocessing.get_context("fork"), mmap.mmap(-1, n_items)
    done: dict[int, Result] = {}
    readers: list[Connection] = []
    children, slowest = [], 0.0
    shown: dict[Any, int] = {}  # The warnings that the filters show only once.

    def collect(timeout: float) -> bool:
        ready = wait(readers, timeout) if readers else []
        for reader in [reader for reader in readers if reader in ready]:
            try:
                position, result, caught = reader.recv()
            except Exception:  # The child has ended, or its result cannot be unpickled.
                readers.remove(reader)
                reader.close()
                continue
            done[position] = result
            for message, category, filename, line in caught:
                warnings.warn_explicit(message, category, filename, line, registry=shown)
        return bool(ready)

    try:
        with contextlib.suppress(OSError):  # With no room for another process, fewer share the work.
            for _ in range(n_children):
                reader, writer = context.Pipe(duplex=False)
                readers.append(reader)
                with writer:
                    child = context.Process(target=_serve, args=(work, is_taken, readers, writer))
                    child.start()
                children.append(child)
        for wanted in range(n_items):
            while wanted not in done:
                if collect(0):
                    continue
                position = _take(is_taken)
                if position < 0 and collect(_PATIENCE_SECONDS + _PATIENCE_ITEMS * slowest):
                    continue
                position, start = wanted if position < 0 else position, time.perf_counter()
                done[position] = work(position)
                slowest = max(slowest, time.perf_counter() - start)
            yield done.pop(wanted)
    finally:
        for child in children:
            child.kill()
        for child in children:
            child.join()
        for reader in readers:
            reader.close()


def _take(is_taken: mmap.mmap) -> int:
    """The first free position, or -1. There is no lock to inherit: at worst, two processes do one item."""
    position = is_taken.find(b"\0", 0)
    if position >= 0:
        is_taken[position] = 1
    return position


def _serve(
    work: Callable[[int], object], is_taken: mmap.mmap, readers: list[Connection], writer: Connection
) -> None:
    """A child's loop. On any error it ends, and the caller meets the error when it does that item itself."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the caller's to handle.
    sys.setswitchinterval(1e-4)  # The sending thread must not keep the caller waiting for half a message.
    np.random.seed()
    for reader in readers:
        reader.close()
    parent = multiprocessing.parent_process()
    with contextlib.suppress(BaseException), ThreadPoolExecutor(1) as sender:
        while parent and parent.is_alive() and (position := _take(is_taken)) >= 0:
            with warnings.catch_warnings(record=True) as caught:
                result = work(position)
            issued = [(str(one.message), one.category, one.filename, one.lineno) for one in caught]
            sender.submit(
                writer.send_bytes, pickle.dumps((position, result, issued), pickle.HIGHEST_PROTOCOL)
            )
