"""Four floats in one register, for a loop whose running sum keeps the compiler from vectorising it.

A `Four` takes +, - and * with another or with a float, so one formula serves for one value and for four.
`a >= b` is true if it holds for any of the four.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from ensemble_kit.machine.instructions import address_of, instruction

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_FLOATS, _INTEGERS, _PAIR = (
    ir.VectorType(ir.DoubleType(), 4),
    ir.VectorType(_INT64, 4),
    ir.VectorType(_INT64, 2),
)


class _Vector(types.Type):
    pass


FOUR, PAIR = _Vector("Four"), _Vector("Pair")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS if kind == FOUR else _PAIR)


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(lanes))(lanes))


def _as_four(builder: Any, value: Any) -> Any:
    if value.type == _FLOATS:
        return value
    first = builder.insert_element(_FLOATS(ir.Undefined), value, _INT32(0))
    return _shuffle(builder, first, first, [0] * 4)


def _define(operation: Any, instruction: str) -> None:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, second = (_as_four(builder, argument) for argument in arguments)
        if operation is not operator.ge:
            return getattr(builder, instruction)(first, second)
        holds = builder.bitcast(builder.fcmp_ordered(instruction, first, second), ir.IntType(4))
        return builder.icmp_unsigned("!=", holds, holds.type(0))

    pairs = [(FOUR, FOUR), (FOUR, types.float64), (types.float64, FOUR)]
    result = types.boolean if operation is operator.ge else FOUR
    type_callable(operation)(
        lambda context: lambda first, second: result if (first, second) in pairs else None
    )
    for pair in pairs:
        lower_builtin(operation, *pair)(generate)


for _pair in {operator.add: "fadd", operator.sub: "fsub", operator.mul: "fmul", operator.ge: ">="}.items():
    _define(*_pair)


@instruction
def make_pair(typing: Any, first: Any, second: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pair = builder.insert_element(_PAIR(ir.Undefined), arguments[0], _INT32(0))
        return builder.insert_element(pair, arguments[1], _INT32(1))

    return PAIR(types.int64, types.int64), generate


@instruction
def lane_of(typing: Any, pair: Any, lane: Any) -> Any:
    return types.int64(PAIR, types.int64), lambda context, builder, _, arguments: builder.extract_element(
        *arguments
    )


def _to_floats(builder: Any, integers: Any) -> Any:
    """Rounds as a plain conversion does, which few processors have for vectors: each half is written into
    the low bits of a large float, and the large parts are taken off again."""
    low = builder.or_(builder.and_(integers, _INTEGERS([2**32 - 1] * 4)), _INTEGERS([0x433 << 52] * 4))
    high = builder.xor(builder.lshr(integers, _INTEGERS([32] * 4)), _INTEGERS([0x453 << 52 | 1 << 31] * 4))
    high = builder.fsub(builder.bitcast(high, _FLOATS), _FLOATS([2.0**84 + 2.0**63 + 2.0**52] * 4))
    return builder.fadd(high, builder.bitcast(low, _FLOATS))


@instruction
def running_sums(typing: Any, array: Any, position: Any, start: Any) -> Any:
    """Add four neighbouring int64 pairs to `start` in turn. Returns the four sums of the pairs' first
    values, the four of their second values, and the last pair of sums."""
    result = types.Tuple([FOUR, FOUR, PAIR])

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(address_of(context, builder, signature, arguments, 8), _PAIR.as_pointer())
        sums = [arguments[2]]
        for step in range(4):
            sums.append(builder.add(sums[-1], builder.load(builder.gep(address, [_INT32(step)]), align=8)))
        odd, even = (_shuffle(builder, sums[i], sums[i + 2], [0, 1, 2, 3]) for i in (1, 2))
        firsts, seconds = (_shuffle(builder, odd, even, [i, 4 + i, 2 + i, 6 + i]) for i in (0, 1))
        return context.make_tuple(
            builder, result, [_to_floats(builder, firsts), _to_floats(builder, seconds), sums[4]]
        )

    return result(array, position, PAIR), generate
