"""Limits the threads of BLAS and OpenMP inside members, which would otherwise compete with ours.

A limit never depends on `n_jobs`, because these libraries may round differently with another thread count.
Some keep a limit for each thread, and others one for the whole process.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import NamedTuple

from threadpoolctl import LibController, ThreadpoolController, get_cached_controller


class _Libraries(NamedTuple):
    controller: ThreadpoolController
    openmp: list[LibController]
    thread_blas: list[LibController]  #: with a limit for each thread
    process_blas: list[LibController]


def _libraries() -> _Libraries:
    return _sorted(get_cached_controller())


@functools.lru_cache(1)
def _sorted(controller: ThreadpoolController) -> _Libraries:
    found = _Libraries(controller, [], [], [])
    for library in found.controller.lib_controllers:
        kind = library.internal_api, library.info().get("threading_layer")
        if library.user_api == "openmp":
            found.openmp.append(library)
        elif library.internal_api == "mkl" or kind == ("openblas", "openmp"):
            found.thread_blas.append(library)
        elif library.user_api == "blas":
            found.process_blas.append(library)
    return found


def openmp_threads() -> int | None:
    """This thread's limit, or None without OpenMP.

    It is the highest, since threadpoolctl limits every runtime, whereas a library may lower only its own.
    """
    return max((runtime.num_threads for runtime in _libraries().openmp), default=None)


@contextlib.contextmanager
def limit_libraries(n_openmp_threads: int | None = None) -> Iterator[None]:
    """Hold BLAS to one thread and, on this thread, OpenMP to so many if a number is given."""
    libraries = _libraries()
    # Microsoft's runtime has one limit for the process, which a thread could not safely restore.
    limits = [
        (one, n_openmp_threads) for one in libraries.openmp if n_openmp_threads and one.prefix != "vcomp"
    ]
    limits += [(one, 1) for one in libraries.thread_blas]
    before = [(library, library.num_threads) for library, _ in limits]
    try:
        for library, limit in limits:
            library.set_num_threads(limit)
        with _process_limit.held():
            yield
    finally:
        for library, limit in before:
            library.set_num_threads(limit)


class _ProcessLimit:
    """The first call to enter lowers the limit, and the last to leave restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: dict[object, int] = {}  # The thread of each call that is inside.
        self._before: dict[str, tuple[LibController, int]] = {}

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        token = object()
        try:
            with self._lock:
                self._holders[token] = threading.get_ident()
                new = [one for one in _libraries().process_blas if one.filepath not in self._before]
                self._before |= {one.filepath: (one, one.num_threads) for one in new}
                _set_limits([(one, 1) for one in new])
            yield
        finally:
            with self._lock:
                self._holders.pop(token, None)
                self._restore_if_free()

    def _restore_if_free(self) -> None:
        if not self._holders:
            _set_limits(list(self._before.values()))
            self._before = {}

    def after_fork(self) -> None:
        """Only the thread that forked goes on in the child."""
        self._lock, own = threading.Lock(), threading.get_ident()
        self._holders = {token: thread for token, thread in self._holders.items() if thread == own}
        self._restore_if_free()


def _set_limits(limits: list[tuple[LibController, int]]) -> None:
    if changes := [(library, limit) for library, limit in limits if library.num_threads != limit]:
        # threadpoolctl ignores other threads once one has set a limit, until that one leaves such a block.
        with _libraries().controller.select(user_api=[]).limit():
            for library, limit in changes:
                library.set_num_threads(limit)


_process_limit = _ProcessLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process_limit.after_fork)
