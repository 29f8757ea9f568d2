"""Single instructions that numba lacks, in portable LLVM. Only kernels can call them.

Arrays must be C-contiguous, and positions count their elements as if they were flat.
"""

from __future__ import annotations

import platform
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ensemble_kit.jit.compiling import CHECKS_BOUNDS, Function, backend

if TYPE_CHECKING:
    from numba.core.base import BaseContext as Context
    from numba.core.typing import Context as TypingContext
    from numba.core.typing import Signature

#: A numba type. Each instruction takes several classes of them, and reads the attributes of each.
NumbaType: TypeAlias = Any
Values: TypeAlias = Sequence[ir.Value]
#: An instruction's signature and the function that emits its code, or None if it refuses the types.
Definition: TypeAlias = "tuple[Signature, Callable[..., ir.Value | None]] | None"

# numba's type hints count the `typing` argument, which callers never pass.
instruction: Any = intrinsic

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_CALLBACK = ir.FunctionType(_INT64, [_INT64, _INT64])


def address_of(
    context: Context,
    builder: ir.IRBuilder,
    signature: Signature,
    arguments: Values,
    width: int = 1,
    further: ir.Value | None = None,
) -> ir.Value:
    """The address of the `width` elements at `arguments[0].flat[arguments[1] + further]`, which is checked
    in a run that checks bounds, unless `width` is 0."""
    if width and signature.args[0].layout != "C":
        raise TypeError(f"This instruction needs a C-contiguous array, not {signature.args[0]}.")
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    position = context.cast(builder, arguments[1], signature.args[1], types.intp)
    further = position.type(0) if further is None else further
    for step in (0, width - 1) if CHECKS_BOUNDS and width else ():
        last = builder.add(builder.add(position, further), position.type(step))
        cgutils.do_boundscheck(context, builder, last, array.nitems)
    return builder.gep(builder.gep(array.data, [position]), [further])


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@instruction
def prefetch(typing: TypingContext, array: types.Array, position: types.Integer) -> Definition:
    """Start loading an element into the cache. A position outside the array is harmless."""

    def generate(context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> None:
        address = builder.bitcast(address_of(context, builder, signature, arguments, 0), cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(3), _INT32(1))

    return types.void(array, position), generate


@instruction
def lowest_bit(typing: TypingContext, bits: types.Integer) -> Definition:
    """The position of the lowest set bit of a non-zero integer."""

    def generate(
        context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), generate


@instruction
def bit_count(typing: TypingContext, bits: types.Integer) -> Definition:
    return types.int64(types.int64), lambda context, builder, _, arguments: builder.ctpop(arguments[0])


@instruction
def bit_length(typing: TypingContext, number: types.Integer) -> Definition:
    """`int.bit_length` of a non-negative integer."""

    def generate(
        context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        return builder.sub(arguments[0].type(64), builder.ctlz(arguments[0], cgutils.false_bit))

    return types.int64(types.int64), generate


@instruction
def reinterpret(typing: TypingContext, value: NumbaType) -> Definition:
    """The bits of a float64 as an int64, or the reverse; also for a vector of them."""
    result = types.int64 if getattr(value, "dtype", value) == types.float64 else types.float64
    result = type(value)(result, value.size) if hasattr(value, "size") else result

    def generate(
        context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(value), generate


@instruction
def atomic_load(typing: TypingContext, array: types.Array, position: types.Integer) -> Definition:
    """Read an int64 that another thread writes, and see all that it wrote before."""

    def generate(
        context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        return builder.load_atomic(address_of(context, builder, signature, arguments), "acquire", 8)

    return (types.int64(array, position), generate) if array.dtype == types.int64 else None


@instruction
def atomic_store(
    typing: TypingContext, array: types.Array, position: types.Integer, value: NumbaType
) -> Definition:
    """Write an int64, and publish all that this thread wrote before."""

    def generate(context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> None:
        builder.store_atomic(arguments[2], address_of(context, builder, signature, arguments), "release", 8)

    return (types.void(array, position, types.int64), generate) if array.mutable else None


@instruction
def compare_and_swap(
    typing: TypingContext,
    array: types.Array,
    position: types.Integer,
    expected: types.Integer,
    value: NumbaType,
) -> Definition:
    """Replace an int64 if it still holds `expected`, and say whether it did."""

    def generate(
        context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        address = address_of(context, builder, signature, arguments)
        return builder.extract_value(builder.cmpxchg(address, *arguments[2:], "acq_rel", "acquire"), 1)

    return (types.boolean(array, position, types.int64, types.int64), generate) if array.mutable else None


@instruction
def pause(typing: TypingContext) -> Definition:
    """Tell the processor that this thread is waiting in a loop."""

    def generate(context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> None:
        if platform.machine().lower() in ("x86_64", "amd64"):
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        elif platform.machine().lower() in ("aarch64", "arm64"):
            call(builder, "llvm.aarch64.hint", ir.VoidType(), _INT32(1))  # yield

    return types.void(), generate


@instruction
def yield_core(typing: TypingContext) -> Definition:
    """Let the operating system run another thread on this core."""

    def generate(context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> None:
        call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", _INT32)

    return types.void(), generate


@instruction
def call_back(
    typing: TypingContext, address: types.Integer, first: NumbaType, second: NumbaType
) -> Definition:
    """Call the C function `(int64, int64) -> int64` at `address`. Kernels that do so can be cached."""

    def generate(
        context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        return builder.call(builder.inttoptr(arguments[0], _CALLBACK.as_pointer()), arguments[1:])

    return types.int64(types.int64, types.int64, types.int64), generate


def closure_of(function: Function) -> Function:
    """An instruction that takes a tuple, and gives two addresses: until the kernel returns,
    `call_back(*addresses, number)` on any thread is `function(*tuple, number)`."""

    def close(typing: TypingContext, bound: NumbaType) -> Definition:
        called = typing.resolve_function_type(types.Dispatcher(function), (*bound, types.int64), {})
        result = types.UniTuple(types.int64, 2)

        def generate(
            context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values
        ) -> ir.Value:
            place = cgutils.alloca_once_value(builder, arguments[0])
            entry = ir.Function(builder.module, _CALLBACK, builder.module.get_unique_name("closure"))
            entry.linkage, inside = "internal", ir.IRBuilder(entry.append_basic_block())
            values = cgutils.unpack_tuple(inside, inside.load(inside.inttoptr(entry.args[0], place.type)))
            backend.call_in_callback(context, inside, function, called, [*values, entry.args[1]])
            inside.ret(_INT64(0))
            return context.make_tuple(
                builder, result, [builder.ptrtoint(one, _INT64) for one in (entry, place)]
            )

        return result(bound), generate

    return instruction(close)


@instruction
def flatten(typing: TypingContext, array: types.Array) -> Definition:
    """A 1-D view of an array. `ravel` would bring in code that allocates."""
    result = array.copy(ndim=1)

    def generate(
        context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        source = context.make_array(array)(context, builder, arguments[0])
        view = context.make_array(result)(context, builder)
        size = source.itemsize
        context.populate_array(
            view, data=source.data, shape=[source.nitems], strides=[size], itemsize=size, meminfo=None
        )
        return view._getvalue()

    return (result(array), generate) if array.layout == "C" else None


@instruction
def multiply_add(typing: TypingContext, first: NumbaType, second: NumbaType, third: NumbaType) -> Definition:
    """`first * second + third`, as one instruction if the processor has it."""

    def generate(
        context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        return call(builder, "llvm.fmuladd.f64", ir.DoubleType(), *arguments)

    return types.float64(types.float64, types.float64, types.float64), generate


@instruction
def opaque(typing: TypingContext, number: types.Integer) -> Definition:
    """The same integer, but the compiler cannot see where it came from.

    It then keeps arithmetic on it as written, and does not turn it into a branch that would be mispredicted.
    Nor does it unroll the loop around it, which would cost a loop of a few turns more than it saves.
    """

    def generate(
        context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        kind = ir.FunctionType(_INT64, [_INT64])
        return builder.asm(kind, "", "=r,0", arguments, side_effect=False)

    return types.int64(types.int64), generate


@instruction
def assume(typing: TypingContext, condition: types.Boolean) -> Definition:
    """Let the compiler rely on a condition. It must be true."""

    def generate(context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> None:
        builder.assume(arguments[0])

    return types.void(types.boolean), generate
