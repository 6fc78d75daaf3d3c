"""A vector of 16 floats for Numba kernels, with the usual operators.

Left to itself, LLVM vectorises only innermost loops, at half the width of AVX-512, and keeps no tile in
registers. These vectors say exactly what is meant, and LLVM maps them to whatever the CPU has.
`load` and `store` take a flat index into a contiguous float32 array and check no bounds.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_FUSE = ("contract",)


class VectorType(types.Type):
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(name=f"{element}x{lanes}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(kind.element, kind.lanes))


vector = VectorType(ir.FloatType(), LANES)


def broadcast(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, lanes)(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))


def saturated(builder: Any, integers: Any) -> Any:
    """Saturate int32 lanes to int16, in the form that LLVM knows as one instruction."""
    lanes = integers.type.count
    for relation, limit in (("<", 32767), (">", -32768)):
        limits = integers.type([limit] * lanes)
        integers = builder.select(builder.icmp_signed(relation, integers, limits), integers, limits)
    return builder.trunc(integers, ir.VectorType(ir.IntType(16), lanes))


def _operation(arity: int, result: Any, emit: Callable[..., Any]) -> Any:
    """Return an intrinsic over vectors. A number among its operands is spread over the lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [
            value if kind == vector else broadcast(builder, context.cast(builder, value, kind, types.float32))
            for value, kind in zip(values, signature.args, strict=True)
        ]
        return emit(builder, *operands)

    typers = {
        1: lambda _, a: (result(a), generate),
        2: lambda _, a, b: (result(a, b), generate),
        4: lambda _, a, b, c, d: (result(a, b, c, d), generate),
    }
    return intrinsic(typers[arity])


def _llvm(name: str, result: Any = FLOATS, flags: tuple[str, ...] = ()) -> Callable[..., Any]:
    def emit(builder: Any, *operands: Any) -> Any:
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f32")
        return builder.call(function, operands, fastmath=flags)

    return emit


def vector_at(builder: Any, data: Any, index: Any, lanes: int = LANES) -> Any:
    return builder.bitcast(builder.gep(data, [index]), ir.VectorType(data.type.pointee, lanes).as_pointer())


def address(context: Any, builder: Any, signature: Any, values: Any, lanes: int = LANES) -> Any:
    """Return the address of a vector, for an intrinsic whose first arguments are an array and a flat index."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return vector_at(builder, data, values[1], lanes)


def is_flat(array: Any, dtype: Any = types.float32) -> bool:
    return isinstance(array, types.Array) and array.dtype == dtype and array.layout == "C"


def _type_load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(address(context, builder, signature, values), align=4)

    return (vector(array, types.intp), generate) if is_flat(array) else None


def _type_store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], address(context, builder, signature, values), align=4)

    return (types.void(array, types.intp, vector), generate) if is_flat(array) else None


def _type_store_rounded(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        integers = _llvm(f"lrint.v{LANES}i32", INTEGERS)(builder, values[2])
        builder.store(saturated(builder, integers), address(context, builder, signature, values), align=2)

    return (types.void(array, types.intp, vector), generate) if is_flat(array, types.int16) else None


def _type_prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        line, number = address(context, builder, signature, values), ir.IntType(32)
        declared = ir.FunctionType(ir.VoidType(), [line.type, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
        builder.call(function, [line, number(0), number(2), number(1)])  # to read, into L2, as data

    return types.void(array, types.intp), generate


def _type_count_bits(_: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, values: builder.ctpop(values[0])


def _emit_select(builder: Any, a: Any, b: Any, if_less: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), if_less, otherwise)


def _emit_bits(relation: str, builder: Any, a: Any, b: Any) -> Any:
    return builder.zext(builder.bitcast(builder.fcmp_ordered(relation, a, b), ir.IntType(LANES)), ir.IntType(64))


def _emit_power_of_two(builder: Any, exponents: Any) -> Any:
    biased = builder.add(builder.fptosi(exponents, INTEGERS), INTEGERS([127] * LANES))
    return builder.bitcast(builder.shl(biased, INTEGERS([23] * LANES)), FLOATS)


def _emit_total(builder: Any, lanes: Any) -> Any:
    return _llvm("vector.reduce.fadd", ir.FloatType(), ("reassoc", "nsz"))(builder, ir.FloatType()(0), lanes)


load = intrinsic(_type_load)
store = intrinsic(_type_store)
store_rounded = intrinsic(_type_store_rounded)  # into an int16 array
prefetch = intrinsic(_type_prefetch)  # harmless past the end
count_bits = intrinsic(_type_count_bits)  # that are set in an integer
splat = _operation(1, vector, lambda builder, a: a)
absolute = _operation(1, vector, _llvm("fabs"))
sqrt = _operation(1, vector, _llvm("sqrt"))
floor = _operation(1, vector, _llvm("floor"))
power_of_two = _operation(1, vector, _emit_power_of_two)  # of whole numbers from -126 to 127
minimum = _operation(2, vector, lambda builder, a, b: _emit_select(builder, a, b, a, b))
maximum = _operation(2, vector, lambda builder, a, b: _emit_select(builder, b, a, a, b))
where_less = _operation(4, vector, _emit_select)  # (a, b, x, y) -> x where a < b, else y
lanes_at_most = _operation(2, types.int64, partial(_emit_bits, "<="))  # bit i is set where a[i] <= b[i]
lanes_below = _operation(2, types.int64, partial(_emit_bits, "<"))
lowest_set_bit = trailing_zeros  # its index, by which a loop visits the lanes of such a mask
total = _operation(1, types.float32, _emit_total)
largest = _operation(1, types.float32, _llvm("vector.reduce.fmax", ir.FloatType(), ("nnan",)))


def _define(operators: tuple[Any, ...], instruction: str, flags: tuple[str, ...]) -> None:
    apply = _operation(2, vector, lambda builder, a, b: getattr(builder, instruction)(a, b, flags=flags))
    for symbol in operators:
        overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if vector in (a, b) else None)


_define((operator.add, operator.iadd), "fadd", _FUSE)
_define((operator.sub, operator.isub), "fsub", _FUSE)
_define((operator.mul, operator.imul), "fmul", _FUSE)
_define((operator.truediv,), "fdiv", ("fast",))  # a reciprocal estimate, refined once: good to 2 or 3 ulp
