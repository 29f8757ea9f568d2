"""The functions of `numba_internals` on numba's public API, for versions that it is not known to fit."""

import contextlib
import functools
import pickle
from collections.abc import Callable
from typing import Any

import numba
from numba.extending import overload

Function = Callable[..., Any]

# Reference counting makes small trees several times slower. The option that turns it off is not documented,
# so it is given only while numba still declares it.
_OPTIONS: dict[str, bool] = {}
with contextlib.suppress(AttributeError):
    if hasattr(numba.core.options.DefaultOptions, "_nrt"):
        _OPTIONS["_nrt"] = False


def compile_kernel(function: Function, options: Any) -> Function:
    options = _OPTIONS | options
    uncached = dispatcher = numba.njit(**options)(function)
    with contextlib.suppress(RuntimeError, OSError):  # No folder is writable: compile in each process.
        dispatcher = numba.njit(**options, cache=True)(function)

    @functools.wraps(function)
    def call(*arguments: object) -> Any:
        nonlocal dispatcher
        try:
            return dispatcher(*arguments)
        except (OSError, EOFError, pickle.UnpicklingError):  # From the cache, before the kernel has run.
            dispatcher = uncached
            with contextlib.suppress(RuntimeError, OSError):
                numba.njit(**options, cache=True)(function).recompile()  # This empties the cache's index.
            return uncached(*arguments)

    overload(call, jit_options=options, strict=False)(lambda *types: function)  # For calls from kernels.
    vars(call)["py_func"] = function
    return call


def compile_inner(function: Function, options: dict[str, Any]) -> Function:
    merged: Any = _OPTIONS | options
    return numba.njit(**merged)(function)


def repeated(kernel: Function) -> Function:
    return kernel


def call_in_callback(*arguments: object) -> None:
    """The public API cannot emit this call, so the callback is empty. See `compiling.HAS_CLOSURES`."""


def targets(context: object, feature: str) -> bool:
    return False
