"""Several numbers in one register, for the loops of kernels that the compiler cannot vectorise itself.

A vector takes Python's arithmetic and comparisons, lane by lane, with another of its type or with a number,
so one formula can serve for one value and for many. A comparison gives a *mask*, a vector of booleans.
Arrays must be C-contiguous, and positions count their elements as if they were flat. Sizes must be constants.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from ensemble_kit.jit.compiling import backend
from ensemble_kit.jit.instructions import Definition, NumbaType, Values, address_of, call, instruction

if TYPE_CHECKING:
    from numba.core.base import BaseContext as Context
    from numba.core.datamodel.manager import DataModelManager
    from numba.core.typing import Context as TypingContext
    from numba.core.typing import Signature

#: Emits an operation on two values: for floats, for signed integers, and for unsigned ones.
_Emitters: TypeAlias = Sequence[Callable[..., ir.Value] | None]

_INT32 = ir.IntType(32)
_EIGHT = ir.VectorType(_INT32, 8)
_sized = instruction(prefer_literal=True)


class Vector(types.Type):
    def __init__(self, dtype: NumbaType, size: int) -> None:
        self.dtype, self.size = types.unliteral(dtype), size
        super().__init__(f"Vector({self.dtype}, {size})")

    # As an annotation in a kernel, it stands for a value, with the operators from `_define`.
    if TYPE_CHECKING:

        def __add__(self, other: Vector | float) -> Vector: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __add__
        __and__ = __or__ = __lshift__ = __rshift__ = __rrshift__ = __gt__ = __ge__ = __le__ = __add__


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.size))


def _build(builder: ir.IRBuilder, lanes: Values) -> ir.Value:
    vector = ir.VectorType(lanes[0].type, len(lanes))(ir.Undefined)
    for position, lane in enumerate(lanes):
        vector = builder.insert_element(vector, lane, _INT32(position))
    return vector


def _shuffle(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, lanes: list[int]) -> ir.Value:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(lanes))(lanes))


def _as(kind: Vector, context: Context, builder: ir.IRBuilder, value: ir.Value, given: NumbaType) -> ir.Value:
    """A value as a vector of that kind. A number goes into every lane."""
    if not isinstance(given, Vector):
        one = _build(builder, [context.cast(builder, value, given, kind.dtype)])
        return _shuffle(builder, one, one, [0] * kind.size)
    old, new, target = given.dtype, kind.dtype, context.get_value_type(kind)
    if old == new:
        return value
    if new == types.float64:
        integers = _as(Vector(types.int64, kind.size), context, builder, value, given)
        has_instruction = backend.targets(context, "avx512dq") or backend.targets(context, "neon")
        return builder.sitofp(integers, target) if has_instruction else _to_floats(builder, integers)
    if old != types.boolean and old.bitwidth > new.bitwidth:
        return builder.trunc(value, target)
    return (builder.sext if getattr(old, "signed", False) else builder.zext)(value, target)


def _to_floats(builder: ir.IRBuilder, integers: ir.Value) -> ir.Value:
    """Rounds as a plain conversion does, which AVX2 lacks for vectors: each half is written into
    the low bits of a large float, and the large parts are taken off again."""
    kind, size = integers.type, integers.type.count
    floats = ir.VectorType(ir.DoubleType(), size)
    low = builder.or_(builder.and_(integers, kind([2**32 - 1] * size)), kind([0x433 << 52] * size))
    high = builder.xor(builder.lshr(integers, kind([32] * size)), kind([0x453 << 52 | 1 << 31] * size))
    high = builder.fsub(builder.bitcast(high, floats), floats([2.0**84 + 2.0**63 + 2.0**52] * size))
    return builder.fadd(high, builder.bitcast(low, floats))


def _common(*kinds: NumbaType) -> NumbaType:
    """The one vector type among these, if the others are numbers."""
    found = {kind for kind in kinds if not isinstance(kind, types.Number | types.Boolean)}
    return found.pop() if len(found) == 1 and isinstance(next(iter(found)), Vector) else None


def _compare(symbol: str) -> _Emitters:
    names = "fcmp_ordered", "icmp_signed", "icmp_unsigned"
    return [lambda builder, a, b, name=name: getattr(builder, name)(symbol, a, b) for name in names]


def _choose(symbol: str) -> _Emitters:
    return [
        lambda builder, a, b, test=test: builder.select(test(builder, a, b), a, b)
        for test in _compare(symbol)
    ]


_B = ir.IRBuilder
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
#: The instruction for floats, for signed integers, and for unsigned ones.
_ARITHMETIC: dict[str, _Emitters] = {
    "add": (_B.fadd, _B.add, _B.add),
    "sub": (_B.fsub, _B.sub, _B.sub),
    "mul": (_B.fmul, _B.mul, _B.mul),
    "truediv": (_B.fdiv, None, None),
    "and": (None, _B.and_, _B.and_),
    "or": (None, _B.or_, _B.or_),
    "lshift": (None, _B.shl, _B.shl),
    "rshift": (None, _B.ashr, _B.lshr),
}


def _define(operation: Callable[..., object], instructions: _Emitters, gives_mask: bool = False) -> None:
    def result(first: NumbaType, second: NumbaType) -> Vector | None:
        kind = _common(first, second)
        return Vector(types.boolean, kind.size) if kind and gives_mask else kind

    def generate(
        context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        kind = _common(*signature.args)
        case = 0 if isinstance(kind.dtype, types.Float) else 2 - getattr(kind.dtype, "signed", False)
        pair = zip(arguments, signature.args, strict=True)
        emit = instructions[case]
        if emit is None:
            raise TypeError(f"{kind} has no {operation.__name__}.")
        return emit(builder, *(_as(kind, context, builder, *given) for given in pair))

    type_callable(operation)(lambda context: result)
    for number in (types.Number, types.Boolean):
        lower_builtin(operation, Vector, number)(generate)
        lower_builtin(operation, number, Vector)(generate)
    lower_builtin(operation, Vector, Vector)(generate)


for _name, _instructions in _ARITHMETIC.items():
    _define(getattr(operator, f"__{_name}__"), _instructions)
    _define(getattr(operator, f"__i{_name}__"), _instructions)
for _name, _symbol in _COMPARISONS.items():
    _define(getattr(operator, _name), _compare(_symbol), gives_mask=True)
_define(min, _choose("<"))
_define(max, _choose(">"))


@_sized
def load(typing: TypingContext, array: types.Array, position: types.Integer, size: NumbaType) -> Definition:
    """`array.flat[position : position + size]`. A tuple stands for its length, which is a constant too."""
    if not isinstance(size, types.Literal | types.BaseTuple):
        return None
    kind = Vector(array.dtype, len(size) if isinstance(size, types.BaseTuple) else size.literal_value)

    def generate(
        context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        address = address_of(context, builder, signature, arguments, kind.size)
        return builder.load(builder.bitcast(address, context.get_value_type(kind).as_pointer()), align=1)

    return kind(array, position, size), generate


@instruction
def store(typing: TypingContext, array: types.Array, position: types.Integer, vector: Vector) -> Definition:
    """The reverse of `load`. It converts to the array's type."""

    def generate(context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> None:
        value = _as(Vector(array.dtype, vector.size), context, builder, arguments[2], vector)
        address = address_of(context, builder, signature, arguments, vector.size)
        builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=1)

    return (types.void(array, position, vector), generate) if array.mutable else None


@instruction
def add_to(
    typing: TypingContext, array: NumbaType, start: types.Integer, position: types.Integer, vector: Vector
) -> Definition:
    """Add integers to the elements from `start + position` on. `start` is the part that seldom changes."""

    def generate(context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> None:
        further, value = context.cast(builder, arguments[2], position, types.intp), arguments[3]
        address = address_of(context, builder, signature, arguments, vector.size, further)
        address = builder.bitcast(address, value.type.as_pointer())
        builder.store(builder.add(builder.load(address, align=1), value), address, align=1)

    fits = array.mutable and array.dtype.bitwidth == vector.dtype.bitwidth
    return (types.void(array, start, position, vector), generate) if fits else None


@instruction
def pick(typing: TypingContext, array: types.Array, start: types.Integer, positions: Vector) -> Definition:
    """`array.flat[start + positions]`."""

    def generate(
        context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        lanes = [builder.extract_element(arguments[2], _INT32(lane)) for lane in range(positions.size)]
        steps = [context.cast(builder, lane, positions.dtype, types.intp) for lane in lanes]
        addresses = [address_of(context, builder, signature, arguments, further=step) for step in steps]
        return _build(builder, [builder.load(address) for address in addresses])

    return Vector(array.dtype, positions.size)(array, start, positions), generate


@_sized
def repeat(typing: TypingContext, value: NumbaType, times: NumbaType) -> Definition:
    """A number, or a whole vector, that many times over."""
    if not isinstance(times, types.Literal):
        return None
    size, is_vector = getattr(value, "size", 1), isinstance(value, Vector)

    def generate(
        context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        vector = arguments[0] if is_vector else _build(builder, arguments[:1])
        return _shuffle(builder, vector, vector, [*range(size)] * times.literal_value)

    return Vector(value.dtype if is_vector else value, size * times.literal_value)(value, times), generate


@instruction
def join(typing: TypingContext, first: NumbaType, second: NumbaType) -> Definition:
    """Two numbers, or two vectors, of one type side by side."""
    size, is_vector = getattr(first, "size", 1), isinstance(first, Vector)

    def generate(
        context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        return (
            _shuffle(builder, arguments[0], arguments[1], [*range(2 * size)])
            if is_vector
            else _build(builder, arguments)
        )

    return Vector(first.dtype if is_vector else first, 2 * size)(first, first), generate


@instruction
def halves(typing: TypingContext, vector: Vector) -> Definition:
    """The reverse of `join`."""
    size = vector.size // 2
    result = types.UniTuple(Vector(vector.dtype, size), 2)

    def generate(
        context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        (whole,) = arguments
        parts = [_shuffle(builder, whole, whole, [*range(start, start + size)]) for start in (0, size)]
        return context.make_tuple(builder, result, parts)

    return result(vector), generate


def _look_up_bytes(builder: ir.IRBuilder, source: ir.Value, lanes: ir.Value) -> ir.Value:
    """`rearrange` of eight 32-bit lanes on Arm, whose instruction picks 16 bytes out of 32."""
    positions = builder.add(builder.mul(lanes, _EIGHT([0x04040404] * 8)), _EIGHT([0x03020100] * 8))

    def in_halves(vector: ir.Value) -> list[ir.Value]:
        whole = builder.bitcast(vector, ir.VectorType(ir.IntType(8), 32))
        return [_shuffle(builder, whole, whole, [*range(start, start + 16)]) for start in (0, 16)]

    table = in_halves(source)
    low, high = (
        call(builder, "llvm.aarch64.neon.tbl2.v16i8", half.type, *table, half)
        for half in in_halves(positions)
    )
    return builder.bitcast(_shuffle(builder, low, high, [*range(32)]), _EIGHT)


@instruction
def rearrange(typing: TypingContext, vector: Vector, lanes: NumbaType) -> Definition:
    """The lanes that a tuple or another vector lists."""
    is_vector = isinstance(lanes, Vector)
    size = lanes.size if is_vector else len(lanes)

    def generate(
        context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        source, listed = arguments
        if is_vector and source.type == listed.type == _EIGHT:  # LLVM would not find these instructions.
            if backend.targets(context, "avx2"):
                return call(builder, "llvm.x86.avx2.permd", _EIGHT, source, listed)
            if backend.targets(context, "neon"):
                return _look_up_bytes(builder, source, listed)
        positions = (
            builder.extract_element(listed, _INT32(i)) if is_vector else builder.extract_value(listed, i)
            for i in range(size)
        )
        return _build(builder, [builder.extract_element(source, position) for position in positions])

    return Vector(vector.dtype, size)(vector, lanes), generate


@instruction
def lane_of(typing: TypingContext, vector: Vector, lane: types.Integer) -> Definition:
    return vector.dtype(vector, types.int64), lambda context, builder, _, given: builder.extract_element(
        *given
    )


@instruction
def convert(typing: TypingContext, vector: Vector, dtype: NumbaType) -> Definition:
    """`vector.astype(dtype)`, from integers or a mask."""
    kind = Vector(dtype.dtype, vector.size)

    def generate(
        context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        return _as(kind, context, builder, arguments[0], vector)

    return kind(vector, dtype), generate


@instruction
def where(typing: TypingContext, mask: NumbaType, first: NumbaType, second: NumbaType) -> Definition:
    kind = _common(first, second)

    def generate(
        context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        pair = zip(arguments[1:], (first, second), strict=True)
        return builder.select(arguments[0], *(_as(kind, context, builder, *given) for given in pair))

    return kind(mask, first, second), generate


@instruction
def bits_of(typing: TypingContext, mask: NumbaType) -> Definition:
    """An integer whose bit i is lane i, on a little-endian machine; or a boolean's 0 or 1."""

    def generate(
        context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        return builder.zext(
            builder.bitcast(arguments[0], ir.IntType(getattr(mask, "size", 1))), ir.IntType(64)
        )

    return types.int64(mask), generate


@instruction
def greatest(typing: TypingContext, vector: Vector) -> Definition:
    """The highest lane of a vector of integers."""

    def generate(
        context: Context, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        sign = "s" if vector.dtype.signed else "u"
        function = f"llvm.vector.reduce.{sign}max.v{vector.size}i{vector.dtype.bitwidth}"
        found = call(builder, function, context.get_value_type(vector.dtype), *arguments)
        return context.cast(builder, found, vector.dtype, types.int64)

    return types.int64(vector), generate
