"""Our changes to how numba builds and loads code. They reach into it, so its version is pinned.

It would optimise each inner function and make machine code of it, and then do both again in every caller.
Here LLVM works on a kernel once, as a whole.
"""

import gc
from typing import Any

from llvmlite.binding import Linkage
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Part(JITCodeLibrary):
    """Code that never runs by itself, and is only linked into kernels."""

    def add_ir_module(self, module: Any) -> None:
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

    def set_env(self, name: str, environment: Any) -> None:
        pass


class _Whole(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """A call to a private function need not pass the hundreds of array fields that it never reads."""
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr and "ensemble_kit" in function.name:
                function.linkage = Linkage.internal
        super()._optimize_final_module()


class PartCompiler(Compiler):
    library_class: Any = _Part

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class KernelCompiler(PartCompiler):
    library_class = _Whole

    def compile_extra(self, function: Any) -> Any:
        """The garbage collector would take a tenth of the time."""
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()


class KernelCache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first import all that it needs to compile, which takes ten times as long as loading."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)
