"""The innermost step of an integer product: a few rows times one panel, with the sums in registers.

Rows of int16 have two values in each lane, and their sums take 32 bits. Rows of bytes have four, and their sums take
16 bits, which doubles the speed. Such rows must not be negative, and must be short and small enough not to overflow.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bovwdist.simd import simd
from bovwdist.simd.simd import FLOATS, INTEGERS, LANES
from bovwdist.simd.target import CPU_FEATURES

TILE_ROWS = 12 if "avx512bw" in CPU_FEATURES else 6  # twelve registers of sums, either way
_SHORTS = ir.VectorType(ir.IntType(16), 2 * LANES)
_BYTES = ir.VectorType(ir.IntType(8), 4 * LANES)


def _vector_of_int32(lanes: int) -> Any:
    return ir.VectorType(ir.IntType(32), lanes)


def _even_and_odd(builder: Any, lanes: Any) -> list[Any]:
    count = lanes.type.count
    masks = [_vector_of_int32(count // 2)(list(range(first, count, 2))) for first in (0, 1)]
    return [builder.shuffle_vector(lanes, lanes, mask) for mask in masks]


def _short_products(builder: Any, first: Any, second: Any) -> Any:
    """Return the sum of each two neighbours' products, in 32 bits. On x86 this is one instruction."""
    wide = [builder.sext(builder.bitcast(lanes, _SHORTS), _vector_of_int32(2 * LANES)) for lanes in (first, second)]
    return builder.add(*_even_and_odd(builder, builder.mul(*wide)))


def _byte_products(builder: Any, unsigned: Any, signed: Any) -> Any:
    """Return the sum of each two neighbours' products, in 16 bits. On x86 this is one instruction too."""
    wide = _vector_of_int32(2 * LANES)
    lefts = [builder.zext(half, wide) for half in _even_and_odd(builder, builder.bitcast(unsigned, _BYTES))]
    rights = [builder.sext(half, wide) for half in _even_and_odd(builder, builder.bitcast(signed, _BYTES))]
    return simd.saturated(builder, builder.add(*map(builder.mul, lefts, rights)))


def _type_tile(_: Any, rows: Any, top: Any, last: Any, panels: Any, panel: Any) -> Any:
    has_bytes = simd.is_flat(rows, types.int8)
    products, sum_type = (_byte_products, _SHORTS) if has_bytes else (_short_products, INTEGERS)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = (context.make_array(signature.args[i])(context, builder, values[i]) for i in (0, 3))
        _, top_row, last_row, _, panel_index = values
        number = top_row.type
        depth = builder.extract_value(right.shape, 1)

        left_words = builder.bitcast(left.data, right.data.type)
        row_starts = []
        for offset in range(TILE_ROWS):
            row = builder.add(top_row, number(offset))
            row = builder.select(builder.icmp_signed("<", row, last_row), row, last_row)
            row_starts.append(builder.gep(left_words, [builder.mul(row, depth)]))
        panel_start = builder.gep(right.data, [builder.mul(panel_index, builder.mul(depth, number(LANES)))])

        totals = [cgutils.alloca_once_value(builder, sum_type(None)) for _ in row_starts]
        with cgutils.for_range(builder, depth) as loop:
            y = builder.load(simd.vector_at(builder, panel_start, builder.mul(loop.index, number(LANES))), align=4)
            for start, total in zip(row_starts, totals, strict=True):
                x = simd.broadcast(builder, builder.load(builder.gep(start, [loop.index]), align=1))
                builder.store(builder.add(builder.load(total), products(builder, x, y)), total)

        sums = [builder.load(total) for total in totals]
        if has_bytes:
            sums = [_short_products(builder, halves, _SHORTS([1] * 2 * LANES)) for halves in sums]
        return context.make_tuple(builder, signature.return_type, [builder.sitofp(lanes, FLOATS) for lanes in sums])

    if (has_bytes or simd.is_flat(rows, types.int16)) and simd.is_flat(panels, types.int32):
        return types.UniTuple(simd.vector, TILE_ROWS)(rows, types.intp, types.intp, panels, types.intp), generate
    return None


# tile(rows, top, last, panels, panel) gives a vector for each row from `top`. Past `last`, that row is repeated.
tile = intrinsic(_type_tile)
