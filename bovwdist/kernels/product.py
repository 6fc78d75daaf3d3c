"""Many rows times one small matrix, which is most of what encoding costs.

BLAS repacks both operands on every call, and at these sizes that is a fifth of its time. Here the matrix is
packed once, rows are read where they lie, and a tile of sums stays in registers.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bovwdist.kernels import aligned, kernel, padded, simd
from bovwdist.kernels.simd import LANES

BLOCK = 96  # rows that are multiplied at once, and then used while they are in cache


class Affine(NamedTuple):
    """x @ weights + bias, with both widths filled up to whole vectors."""

    panels: np.ndarray  # (output width / LANES, input width, LANES)
    bias: np.ndarray

    @classmethod
    def of(cls, weights: np.ndarray, bias: np.ndarray, bias_fill: float = 0) -> "Affine":
        columns = padded(weights).reshape(len(weights), -1, LANES)
        panels = aligned(columns.shape[1], len(weights), LANES)
        panels[:] = columns.transpose(1, 0, 2)
        return cls(panels, padded(bias, bias_fill))


@kernel
def multiply(rows: np.ndarray, affine: Affine, out: np.ndarray) -> None:
    """Fill as many rows of `out` as `rows` has."""
    panels, bias = affine
    lines = -(-_TILE_ROWS * rows.shape[1] // (LANES * len(panels)))
    for start in range(0, len(rows), BLOCK):
        ahead = (start + BLOCK) * rows.shape[1]  # the next block arrives, a little with each tile
        for panel in range(len(panels)):
            for top in range(start, min(start + BLOCK, len(rows)), _TILE_ROWS):
                for _ in range(lines if ahead < rows.size else 0):
                    simd.prefetch(rows, ahead)
                    ahead += LANES
                _tile(rows, top, panels, panel, bias, out)


def _type_tile(_: Any, rows: Any, top: Any, panels: Any, panel: Any, bias: Any, out: Any) -> Any:
    """out[top : top + _TILE_ROWS, panel's lanes], unrolled. Past the last row, that row is computed again."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        a, b, offsets, c = (context.make_array(signature.args[i])(context, builder, values[i]) for i in (0, 2, 4, 5))
        number, (count, depth), stride = (
            values[1].type,
            cgutils.unpack_tuple(builder, a.shape),
            builder.extract_value(c.shape, 1),
        )
        column, last = builder.mul(values[3], number(LANES)), builder.sub(count, number(1))
        wanted = [builder.add(values[1], number(offset)) for offset in range(_TILE_ROWS)]
        own = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in wanted]
        starts = [builder.gep(a.data, [builder.mul(row, depth)]) for row in own]
        weights = builder.gep(b.data, [builder.mul(column, depth)])
        first = builder.load(simd.vector_at(builder, offsets.data, column), align=4)
        totals = [cgutils.alloca_once_value(builder, first) for _ in own]
        with cgutils.for_range(builder, depth) as loop:
            y = builder.load(simd.vector_at(builder, weights, builder.mul(loop.index, number(LANES))), align=4)
            for start, total in zip(starts, totals, strict=True):
                x = simd.broadcast(builder, builder.load(builder.gep(start, [loop.index])))
                builder.store(simd.multiply_add(builder, x, y, builder.load(total)), total)
        for row, total in zip(own, totals, strict=True):
            target = simd.vector_at(builder, c.data, builder.add(builder.mul(row, stride), column))
            builder.store(builder.load(total), target, align=4)

    if all(map(simd.is_flat_floats, (rows, panels, bias, out))):
        return types.void(rows, types.intp, panels, types.intp, bias, out), generate
    return None


_TILE_ROWS = 12 if simd.HAS_AVX512 else 6  # twelve registers of sums, either way
_tile = intrinsic(_type_tile)
