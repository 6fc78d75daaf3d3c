"""A vector of 8 int32 for Numba kernels. Its sums wrap around, so a running sum stays exact for ever."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from bovwdist.simd.simd import VectorType, address, broadcast, is_flat

SIZE = 8
_octet = VectorType(ir.IntType(32), SIZE)


def _type_load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(address(context, builder, signature, values, SIZE), align=4)

    return (_octet(array, types.intp), generate) if is_flat(array, types.int32) else None


def _type_store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target = address(context, builder, signature, values, SIZE)
        builder.store(builder.sitofp(values[2], target.type.pointee) if is_flat(array) else values[2], target, align=4)

    return (types.void(array, types.intp, _octet), generate) if is_flat(array) or is_flat(array, types.int32) else None


def _define(operators: tuple[Any, ...], instruction: str) -> None:
    """Define an operator on octets. The right operand may be a number."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (left, right), kind = values, signature.args[1]
        right = right if kind == _octet else broadcast(builder, context.cast(builder, right, kind, types.int32), SIZE)
        return getattr(builder, instruction)(left, right)

    apply = intrinsic(lambda _, a, b: (_octet(a, b), generate))
    for symbol in operators:
        overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if a == _octet else None)


load = intrinsic(_type_load)
store = intrinsic(_type_store)  # into an int32 array, or converted into a float32 one
_define((operator.add, operator.iadd), "add")
_define((operator.sub,), "sub")
_define((operator.rshift,), "ashr")
