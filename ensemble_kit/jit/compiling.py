"""The decorators that turn Python functions into machine code, once for each machine."""

import functools
import hashlib
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event

#: The versions of numba with which the tests have passed on `numba_internals`.
KNOWN_VERSIONS = ("0.68.",)
USES_INTERNALS = numba.__version__.startswith(KNOWN_VERSIONS)
#: Whether the callbacks of `instructions.closure_of` work. If not, no kernel may hand one to another thread.
HAS_CLOSURES = USES_INTERNALS

if USES_INTERNALS:
    from ensemble_kit.jit import numba_internals as backend
else:
    from ensemble_kit.jit import plain_numba as backend  # type: ignore[no-redef]

Function = Callable[..., Any]

_PACKAGE = Path(__file__).parents[1]
CHECKS_BOUNDS = bool(vars(numba.config)["BOUNDSCHECK"])
_OPTIONS = {"nogil": True, "error_model": "numpy"}


def kernel(function: Function, **options: object) -> Any:
    """Compile a function that Python calls. It releases the GIL and is cached on disk where possible."""
    # numba names the cache file after the function and notices changes to that one file only.
    function.__qualname__ += "_" + _fingerprint(function.__module__)
    return backend.compile_kernel(function, _OPTIONS | options)


def summing_kernel(function: Function) -> Any:
    """A `kernel` that may add floats in another order, to use vector instructions; always the same order."""
    return kernel(function, fastmath={"reassoc"})


def brief_kernel(function: Function) -> Any:
    """A `kernel` that keeps the GIL: getting it back from another thread would take longer than the work."""
    return kernel(function, nogil=False)


def repeated(compiled: Function) -> Function:
    """A kernel, for one thread to call many times with mostly the same objects, which it keeps alive.

    Checking the types of some fifty arrays in each call would add a twentieth to the time of a small tree.
    """
    return backend.repeated(compiled)


def inner(function: Function, fastmath: set[str] | bool = False) -> Any:
    """Compile a function that only kernels call. To call it from Python, wrap it in a kernel.

    It is not inlined, so a hot loop in it has all the registers.
    """
    return backend.compile_inner(function, _OPTIONS | {"forceinline": False, "fastmath": fastmath})


def summing_inner(function: Function) -> Any:
    """An `inner` function that may add floats in another order, as a `summing_kernel` does."""
    return inner(function, {"reassoc"})


def inline(function: Function) -> Any:
    """Like `inner`, for a function that is small or hot enough to be copied into its callers."""
    return backend.compile_inner(function, _OPTIONS | {"forceinline": True, "fastmath": False})


def view(function: Function) -> Any:
    """Like `inline`, for a function that returns part of an array, which a real call could not."""
    return backend.compile_inner(function, _OPTIONS | {"inline": "always"})


@functools.cache
def _fingerprint(module: str) -> str:
    """A digest of a module and of every module of ours that it imports, directly or not."""
    path = _PACKAGE.parent.joinpath(*module.split(".")).with_suffix(".py")
    source = path.read_text(encoding="utf-8") if path.exists() else ""
    imported = re.findall(r"^from (ensemble_kit\.[\w.]+) import", source, flags=re.MULTILINE)
    imported += [backend.__name__] if module == __name__ else []
    parts = [source, str(CHECKS_BOUNDS), *map(_fingerprint, imported)]
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:12]


class _CompileNotice(event.Listener):
    """Explains the pause, once in a process, when a kernel is not in the cache."""

    announced = False

    def on_start(self, event: event.Event) -> None:
        if not self.announced and event.data["dispatcher"].py_func.__module__.startswith("ensemble_kit."):
            self.announced = True
            logging.getLogger("ensemble_kit").warning(
                "ensemble_kit: compiling for this machine. It takes some seconds, and only the first time."
            )

    def on_end(self, event: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
