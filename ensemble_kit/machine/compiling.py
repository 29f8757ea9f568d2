"""The decorators that turn Python functions into machine code, once for each machine."""

import contextlib
import functools
import hashlib
import logging
import re
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import numba
from numba.core import event

from ensemble_kit.machine.linking import KernelCache, KernelCompiler, PartCompiler

_PACKAGE = Path(__file__).parents[1]
CHECKS_BOUNDS = bool(vars(numba.config)["BOUNDSCHECK"])

# Kernels allocate nothing: callers pass the buffers. That lets us turn off reference counting (`_nrt`),
# whose atomic updates would otherwise cost more than a small tree node does.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INNER_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True, "pipeline_class": PartCompiler}
_entry_points: dict[Any, Any] = {}


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that Python calls. It releases the GIL and is cached on disk where possible."""
    # numba names the cache file after the function and notices changes to that one file only.
    function.__qualname__ += "_" + _fingerprint(function.__module__)
    compiled = numba.njit(**_OPTIONS | options, pipeline_class=KernelCompiler)(function)
    with contextlib.suppress(RuntimeError):  # No folder is writable: compile in each process.
        compiled._cache = KernelCache(function)
    return compiled


def summing_kernel(function: Callable[..., Any]) -> Any:
    """A `kernel` that may add floats in another order, to use vector instructions; always the same order."""
    return kernel(function, fastmath={"reassoc"})


def brief_kernel(function: Callable[..., Any]) -> Any:
    """A `kernel` that keeps the GIL: getting it back from another thread would take longer than the work."""
    return kernel(function, nogil=False)


def compiled_for(case: Hashable, compiled: Any, *arguments: Any) -> Any:
    """A kernel's machine code for these arguments, to call with no look at their types.

    That look costs as much as a small tree. The types must be the same whenever `case` is.
    """
    if (compiled, case) not in _entry_points:
        _entry_points[compiled, case] = compiled.compile(tuple(map(numba.typeof, arguments)))
    return _entry_points[compiled, case]


def call_compiled(compiled: Any, *arguments: Any) -> Any:
    """Call a kernel whose arguments always have the same types, through `compiled_for`."""
    return compiled_for(None, compiled, *arguments)(*arguments)


def inner(function: Callable[..., Any], fastmath: Any = False) -> Any:
    """Compile a function that only kernels call. Calling it from Python crashes: wrap it in a kernel.

    It stays apart from its callers, so a hot loop in it has all the registers.
    """
    return _compiled_once(numba.njit(**_INNER_OPTIONS, forceinline=False, fastmath=fastmath)(function))


def summing_inner(function: Callable[..., Any]) -> Any:
    """Is to `inner` as `summing_kernel` is to `kernel`."""
    return inner(function, {"reassoc"})


def inline(function: Callable[..., Any]) -> Any:
    """Like `inner`, for a function that is small or hot enough to be copied into its callers."""
    return _compiled_once(numba.njit(**_INNER_OPTIONS, forceinline=True, fastmath=False)(function))


def view(function: Callable[..., Any]) -> Any:
    """Like `inline`, for a function that returns part of an array, which a real call could not."""
    return numba.njit(**_INNER_OPTIONS, inline="always")(function)


def _compiled_once(dispatcher: Any) -> Any:
    """numba would compile the function again for each constant, such as 0 or -1, that it is called with."""
    template_for = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: template_for(
        tuple(map(numba.types.unliteral, args)), kws
    )
    return dispatcher


@functools.cache
def _fingerprint(module: str) -> str:
    """A digest of a module and of every module of ours that it imports, directly or not."""
    path = _PACKAGE.parent.joinpath(*module.split(".")).with_suffix(".py")
    source = path.read_text(encoding="utf-8") if path.exists() else ""
    imported = re.findall(r"^from (ensemble_kit\.[\w.]+) import", source, flags=re.MULTILINE)
    parts = [source, str(CHECKS_BOUNDS), *map(_fingerprint, imported)]
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:12]


class _Announcer(event.Listener):
    """Explains the pause, once in a process, when a kernel is not in the cache."""

    announced = False

    def on_start(self, event: Any) -> None:
        if not self.announced and event.data["dispatcher"].py_func.__module__.startswith("ensemble_kit."):
            self.announced = True
            logging.getLogger("ensemble_kit").warning(
                "ensemble_kit: compiling for this machine. It takes some seconds, and only the first time."
            )

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
