"""All our use of numba's internals. It is imported only for the versions in `compiling.KNOWN_VERSIONS`.

numba would optimise each inner function and make machine code of it, and then do both again in every caller.
Here LLVM works on a kernel once, as a whole. `plain_numba` offers the same functions on the public API.
"""

import gc
import hashlib
import pickle
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numba
from llvmlite import ir
from llvmlite.binding import Linkage
from numba._dispatcher import compute_fingerprint
from numba.core.base import BaseContext
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.registry import CPUDispatcher
from numba.core.serialize import dumps
from numba.core.typing import Signature

from ensemble_kit.jit import cache

Function = Callable[..., Any]
ArgumentTypes = tuple[numba.types.Type, ...]

# Kernels allocate nothing: callers pass the buffers. That lets us turn off reference counting (`_nrt`),
# whose atomic updates would otherwise cost more than a small tree node does.
_OPTIONS: dict[str, Any] = {"_nrt": False, "no_cfunc_wrapper": True}
#: By kernel and its arguments' fingerprints. `numba.typeof` takes a millisecond on a grower's records.
_entry_points: dict[tuple[object, ...], Function] = {}


def compile_kernel(function: Function, options: dict[str, Any]) -> Function:
    dispatcher = numba.njit(**_OPTIONS | options, pipeline_class=_KernelCompiler)(function)
    dispatcher._cache = _KernelCache(function)
    return dispatcher


def compile_inner(function: Function, options: dict[str, Any]) -> Function:
    options = _OPTIONS | options | {"nopython": True, "no_cpython_wrapper": True}
    return _InnerDispatcher(function, {}, options, _InnerCompiler)


def repeated(kernel: Any) -> Function:
    """Checks only the types of the arguments that are other objects than in the last call."""
    checked: list[object] = []
    fingerprints: list[bytes] = []
    entry_point = kernel

    def call(*arguments: Any) -> Any:
        nonlocal entry_point
        if len(arguments) == len(checked):
            for argument, last, fingerprint in zip(arguments, checked, fingerprints):  # noqa: B905 - slower
                if argument is not last and compute_fingerprint(argument) != fingerprint:
                    break
            else:
                return entry_point(*arguments)
        found = list(map(compute_fingerprint, arguments))
        if (key := (kernel, *found)) not in _entry_points:
            _entry_points[key] = kernel.compile(tuple(map(numba.typeof, arguments)))
        entry_point = _entry_points[key]
        checked[:], fingerprints[:] = arguments, found
        return entry_point(*arguments)

    return call


def call_in_callback(
    context: BaseContext,
    builder: ir.IRBuilder,
    function: Any,
    signature: Signature,
    arguments: list[ir.Value],
) -> None:
    """Emit a call to an inner function from a C callback, which has no way to pass on an exception."""
    compiled = function.overloads[signature.args]
    context.add_linking_libs([compiled.library])
    context.call_internal_no_propagate(builder, compiled.fndesc, signature, arguments)


def targets(context: Any, feature: str) -> bool:
    """Whether the code may use a feature of the processor, by LLVM's name. All 64-bit Arms have "neon"."""
    triple, _, features = context.codegen().magic_tuple()
    return (
        triple.startswith(("aarch64", "arm64")) if feature == "neon" else f"+{feature}" in features.split(",")
    )


class _InnerDispatcher(CPUDispatcher):
    def __call__(self, *arguments: object, **keywords: object) -> NoReturn:
        raise TypeError(f"{self.py_func.__name__} has no machine code of its own: only a kernel can call it.")

    def get_call_template(self, args: Sequence[Any], kws: Any) -> Any:
        """numba would compile the function again for each constant, such as 0 or -1, that it is given."""
        return super().get_call_template(tuple(map(numba.types.unliteral, args)), kws)


class _InnerLibrary(JITCodeLibrary):
    """Code that never runs by itself, and is only linked into kernels."""

    def add_ir_module(self, module: ir.Module) -> None:
        for function in module.functions:
            if not function.is_declaration and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline" if self.name in function.name else "alwaysinline")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        return self if self._finalized else self._codegen

    def set_env(self, name: str, environment: object) -> None:
        pass


class _KernelLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """A call to a private function need not pass the hundreds of array fields that it never reads."""
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr and "ensemble_kit" in function.name:
                function.linkage = Linkage.internal
        super()._optimize_final_module()


class _InnerCompiler(Compiler):
    library_class: type[JITCodeLibrary] = _InnerLibrary

    def compile_extra(self, function: Function) -> CompileResult:
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _KernelCompiler(_InnerCompiler):
    library_class = _KernelLibrary

    def compile_extra(self, function: Function) -> CompileResult:
        """The garbage collector would take a tenth of the time."""
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()


class _KernelCache(NullCache):
    """Keeps code in `cache`. numba's own cache ignores a folder that it cannot write to."""

    def __init__(self, function: Function) -> None:
        self.function = function

    def _name(self, signature: ArgumentTypes, context: Any) -> str:
        """The function's name ends in a digest of its source: see `compiling.kernel`."""
        function, target = self.function, context.codegen().magic_tuple()
        versions = numba.__version__, sys.implementation.cache_tag
        key = repr((function.__module__, function.__qualname__, signature, target, versions))
        return f"{function.__name__}.{hashlib.sha256(key.encode()).hexdigest()[:24]}.bin"

    def load_overload(self, signature: ArgumentTypes, context: BaseContext) -> CompileResult | None:
        """Unlike numba's, this does not import the compiler, which takes ten times as long as loading."""
        stored = cache.read(self._name(signature, context))
        compiled = stored and CompileResult._rebuild(context, *pickle.loads(stored))
        return compiled if compiled and compiled.signature.args == signature else None

    def save_overload(self, signature: ArgumentTypes, compiled: Any) -> None:
        if not compiled.library.has_dynamic_globals:  # Those are addresses in this process.
            cache.write(self._name(signature, compiled.target_context), dumps(compiled._reduce()))
