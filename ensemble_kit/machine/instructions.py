"""Single instructions that numba has no words for, in portable LLVM. Only kernels can call them.

Arrays must be C-contiguous, and positions count their elements as if they were flat.
"""

import platform
import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ensemble_kit.machine.compiling import CHECKS_BOUNDS

# numba's type hints count the `typing` argument, which callers never pass.
instruction: Any = intrinsic

_INT32 = ir.IntType(32)
_PAIR = ir.VectorType(ir.IntType(64), 2)


def address_of(context: Any, builder: Any, signature: Any, arguments: Any, width: int = 1) -> Any:
    """The address of the `width` elements at `arguments[0].flat[arguments[1]]`. Width 0 is not checked."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    position = context.cast(builder, arguments[1], signature.args[1], types.intp)
    if CHECKS_BOUNDS and width:
        for step in (0, width - 1):
            cgutils.do_boundscheck(context, builder, builder.add(position, position.type(step)), array.nitems)
    return builder.gep(array.data, [position])


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@instruction
def add_pair(typing: Any, array: Any, position: Any, first: Any, second: Any) -> Any:
    """Add two int64 values to two neighbouring elements, in one vector instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(address_of(context, builder, signature, arguments, 2), _PAIR.as_pointer())
        pair = _PAIR(ir.Undefined)
        for lane in range(2):
            pair = builder.insert_element(pair, arguments[2 + lane], _INT32(lane))
        builder.store(builder.add(builder.load(address, align=8), pair), address, align=8)

    return types.void(array, position, types.int64, types.int64), generate


@instruction
def prefetch(typing: Any, array: Any, position: Any) -> Any:
    """Start loading an element into the cache. A position outside the array is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(address_of(context, builder, signature, arguments, 0), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(3), _INT32(1))

    return types.void(array, position), generate


@instruction
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest set bit of a non-zero integer."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), generate


@instruction
def bit_length(typing: Any, number: Any) -> Any:
    """`int.bit_length` of a non-negative integer."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sub(arguments[0].type(64), builder.ctlz(arguments[0], cgutils.false_bit))

    return types.int64(types.int64), generate


@instruction
def reinterpret(typing: Any, value: Any) -> Any:
    """The bits of a float64 as an int64, or the reverse."""
    result = types.int64 if value == types.float64 else types.float64

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(value), generate


@instruction
def atomic_load(typing: Any, array: Any, position: Any) -> Any:
    """Read an int64 that another thread writes, and see all that it wrote before."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(address_of(context, builder, signature, arguments), "acquire", 8)

    return types.int64(array, position), generate


@instruction
def atomic_store(typing: Any, array: Any, position: Any, value: Any) -> Any:
    """Write an int64, and publish all that this thread wrote before."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store_atomic(arguments[2], address_of(context, builder, signature, arguments), "release", 8)

    return types.void(array, position, types.int64), generate


@instruction
def compare_and_swap(typing: Any, array: Any, position: Any, expected: Any, value: Any) -> Any:
    """Replace an int64 if it still holds `expected`, and say whether it did."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = address_of(context, builder, signature, arguments)
        return builder.extract_value(builder.cmpxchg(address, *arguments[2:], "acq_rel", "acquire"), 1)

    return types.boolean(array, position, types.int64, types.int64), generate


@instruction
def pause(typing: Any) -> Any:
    """Tell the processor that this thread is waiting in a loop."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if platform.machine().lower() in ("x86_64", "amd64"):
            _call(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return types.void(), generate


@instruction
def yield_core(typing: Any) -> Any:
    """Let the operating system run another thread on this core."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", _INT32)

    return types.void(), generate


@instruction
def call_back(typing: Any, address: Any, argument: Any) -> Any:
    """Call the `ctypes` function `int64 -> int64` at `address`. Being data, it does not stop caching."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(64), [ir.IntType(64)])
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])

    return types.int64(types.int64, types.int64), generate


@instruction
def load_four(typing: Any, array: Any, position: Any) -> Any:
    """Four neighbouring bytes in one load, the first in the lowest bits."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = address_of(context, builder, signature, arguments, 4)
        word = builder.load(builder.bitcast(address, _INT32.as_pointer()), align=1)
        return builder.zext(word if sys.byteorder == "little" else builder.bswap(word), ir.IntType(64))

    return types.int64(array, position), generate


@instruction
def flatten(typing: Any, array: Any) -> Any:
    """A 1-D view of an array. `ravel` would bring in code that allocates."""
    result = array.copy(ndim=1)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = context.make_array(array)(context, builder, arguments[0])
        view = context.make_array(result)(context, builder)
        size = source.itemsize
        context.populate_array(
            view, data=source.data, shape=[source.nitems], strides=[size], itemsize=size, meminfo=None
        )
        return view._getvalue()

    return (result(array), generate) if array.layout == "C" else None


@instruction
def multiply_add(typing: Any, first: Any, second: Any, third: Any) -> Any:
    """`first * second + third`, as one instruction if the processor has it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, "llvm.fmuladd.f64", ir.DoubleType(), *arguments)

    return types.float64(types.float64, types.float64, types.float64), generate


@instruction
def opaque(typing: Any, number: Any) -> Any:
    """The same integer, but the compiler cannot see where it came from.

    It then keeps arithmetic on it as written, and does not turn it into a branch that would be mispredicted.
    Nor does it unroll the loop around it, which would cost a loop of a few turns more than it saves.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(64), [ir.IntType(64)])
        return builder.asm(kind, "", "=r,0", arguments, side_effect=False)

    return types.int64(types.int64), generate


@instruction
def assume(typing: Any, condition: Any) -> Any:
    """Let the compiler rely on a condition. It must be true."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.assume(arguments[0])

    return types.void(types.boolean), generate


@instruction
def move_pair(typing: Any, source: Any, position: Any, target: Any, new_position: Any) -> Any:
    """Move two neighbouring int64 values to another array, and leave zeros behind."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        second = types.void(*signature.args[2:]), arguments[2:]
        old, new = (
            builder.bitcast(address_of(context, builder, *where, 2), _PAIR.as_pointer())
            for where in ((signature, arguments), second)
        )
        builder.store(builder.load(old, align=8), new, align=8)
        builder.store(_PAIR(None), old, align=8)

    return types.void(source, position, target, new_position), generate
