"""The decorators that turn Python functions into machine code, once for each machine."""

import functools
import hashlib
import logging
import re
import sys
import time
import uuid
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
    if module.startswith("ensemble_kit."):
        path = _PACKAGE.parent.joinpath(*module.split("."))
        path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    else:
        path = Path(sys.modules[module].__file__ or "")
    if not path.is_file():  # With no source to go by, no stored code can be trusted.
        return uuid.uuid4().hex[:12]
    source = path.read_text(encoding="utf-8")
    imported = re.findall(r"^from (ensemble_kit\.[\w.]+) import", source, flags=re.MULTILINE)
    imported += [backend.__name__] if module == __name__ else []
    parts = [source, str(CHECKS_BOUNDS), *map(_fingerprint, imported)]
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:12]


class _CompileProgress(event.Listener):
    """Explains the pause once in a process. In a terminal, it also names each function as it is compiled."""

    def __init__(self) -> None:
        self.has_explained, self.depth, self.start = False, 0, 0.0

    def on_start(self, event: event.Event) -> None:
        function = event.data["dispatcher"].py_func
        if not function.__module__.startswith("ensemble_kit."):
            return
        if not self.has_explained:
            self.has_explained, self.start = True, time.monotonic()
            logging.getLogger("ensemble_kit").warning(
                "ensemble_kit: compiling for this machine. It takes some seconds, and only the first time."
            )
        self.depth += 1
        self._show(f"{time.monotonic() - self.start:3.0f} s  {function.__name__}")

    def on_end(self, event: event.Event) -> None:
        if event.data["dispatcher"].py_func.__module__.startswith("ensemble_kit."):
            self.depth -= 1
            if not self.depth:
                self._show("")

    def _show(self, text: str) -> None:
        if sys.stderr is not None and sys.stderr.isatty():
            print(f"\r{text:50.50}\r", end="", file=sys.stderr, flush=True)


event.register("numba:compile", _CompileProgress())
