"""The innermost step of a product in 16-bit integers: a few rows times one panel, with the sums in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bovwdist.simd import simd
from bovwdist.simd.simd import FLOATS, INTEGERS, LANES
from bovwdist.simd.target import CPU_FEATURES

TILE_ROWS = 12 if "avx512bw" in CPU_FEATURES else 6  # twelve registers of sums, either way
_PAIRS = ir.VectorType(ir.IntType(16), 2 * LANES)
_WIDE_PAIRS = ir.VectorType(ir.IntType(32), 2 * LANES)


def _pair_products(builder: Any, first: Any, second: Any) -> Any:
    """Each lane holds two int16, and gets the sum of their two products. On x86 this is one instruction."""
    products = builder.mul(*(builder.sext(builder.bitcast(lanes, _PAIRS), _WIDE_PAIRS) for lanes in (first, second)))
    even, odd = (builder.shuffle_vector(products, products, INTEGERS(list(range(n, 2 * LANES, 2)))) for n in (0, 1))
    return builder.add(even, odd)


def _type_tile(_: Any, rows: Any, top: Any, last: Any, panels: Any, panel: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b = (context.make_array(signature.args[i])(context, builder, values[i]) for i in (0, 3))
        number, depth = values[1].type, builder.extract_value(b.shape, 1)
        pairs = builder.bitcast(a.data, b.data.type)
        wanted = [builder.add(values[1], number(offset)) for offset in range(TILE_ROWS)]
        own = [builder.select(builder.icmp_signed("<", row, values[2]), row, values[2]) for row in wanted]
        starts = [builder.gep(pairs, [builder.mul(row, depth)]) for row in own]
        weights = builder.gep(b.data, [builder.mul(values[4], builder.mul(depth, number(LANES)))])
        totals = [cgutils.alloca_once_value(builder, INTEGERS(None)) for _ in own]
        with cgutils.for_range(builder, depth) as loop:
            y = builder.load(simd.vector_at(builder, weights, builder.mul(loop.index, number(LANES))), align=4)
            for start, total in zip(starts, totals, strict=True):
                x = simd.broadcast(builder, builder.load(builder.gep(start, [loop.index]), align=2))
                builder.store(builder.add(builder.load(total), _pair_products(builder, x, y)), total)
        sums = [builder.sitofp(builder.load(total), FLOATS) for total in totals]
        return context.make_tuple(builder, signature.return_type, sums)

    if simd.is_flat(rows, types.int16) and simd.is_flat(panels, types.int32):
        return types.UniTuple(simd.vector, TILE_ROWS)(rows, types.intp, types.intp, panels, types.intp), generate
    return None


# tile(rows, top, last, panels, panel) gives a vector for each row from `top`. Past `last`, that row is repeated.
tile = intrinsic(_type_tile)
