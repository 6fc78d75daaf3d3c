"""Matrix products in 16-bit integers, which is most of what encoding and an SVM's Gram matrix cost.

An x86 core multiplies them about 1.5 times faster than floats. Rows and columns are scaled to one length before
they are rounded, so no sum can overflow, and a product is typically off by 1e-5 of |row| |column|.
"""

from typing import NamedTuple

import numpy as np

from bovwdist.simd import aligned, kernel, padded, simd, whole_lanes
from bovwdist.simd.simd import LANES, load, store
from bovwdist.simd.target import CPU_FEATURES
from bovwdist.simd.tile import TILE_ROWS, tile

BLOCK = 96  # rows that are multiplied at once, and then used while they are in cache
LENGTH = 32767  # of a rounded row
_SLAB = 512  # columns of long rows that are multiplied at once, so that a panel stays in the first cache


class Quantized(NamedTuple):
    """Rows as `whole * steps[:, None]`."""

    whole: np.ndarray  # (rows, width) int16
    steps: np.ndarray

    @classmethod
    def empty(cls, count: int, width: int) -> "Quantized":
        return cls(aligned(count, width, dtype=np.int16), aligned(count))

    @classmethod
    def of(cls, rows: np.ndarray, columns: slice = slice(None)) -> "Quantized":
        first, end, _ = columns.indices(rows.shape[1])
        if (end - first) % LANES or rows.dtype != np.float32 or not rows.flags.c_contiguous:
            return cls.of(padded(rows[:, columns]))
        rounded = cls.empty(len(rows), end - first)
        _round(rows.ravel()[first:], rows.shape[1], np.zeros(end - first, np.float32), *rounded)
        return rounded

    def values(self) -> np.ndarray:
        return self.whole * self.steps[:, None].astype(np.float64)

    def panels(self) -> np.ndarray:
        pairs = self.whole.view(np.int32)
        panels = aligned(whole_lanes(len(pairs)) // LANES, pairs.shape[1], LANES, dtype=np.int32)
        _interleave(pairs, panels)
        return panels


class Affine(NamedTuple):
    """(x - origin) @ weights + bias, with both widths filled up to whole vectors."""

    origin: np.ndarray
    panels: np.ndarray  # (output width / LANES, input width / 2, LANES) int32, each a pair of int16
    steps: np.ndarray  # of each output's weights
    errors: np.ndarray  # times a row's step, the most by which rounding can move each output
    bias: np.ndarray

    @classmethod
    def of(
        cls,
        origin: np.ndarray,
        weights: np.ndarray,
        bias: np.ndarray,
        bias_fill: float = 0,
        exact_at: np.ndarray | None = None,
    ) -> "Affine":
        """`weights` has a row for each output. So may `exact_at`: the x - origin at which rounding it costs nothing."""
        rounded = Quantized.of(weights)
        if exact_at is not None:
            bias = bias + np.vecdot(exact_at, weights - rounded.values())
        # Each operand is off by a vector no longer than step * sqrt(width) / 2. The tenth is for float32.
        errors = rounded.steps * (1.1 * LENGTH * np.sqrt(rounded.whole.shape[1]))
        return cls(padded(origin), rounded.panels(), padded(rounded.steps), padded(errors), padded(bias, bias_fill))


@kernel
def multiply(rows: np.ndarray, affine: Affine, rounded: Quantized, out: np.ndarray) -> None:
    """Fill as many rows of `out` as the padded `rows` has. `rounded` is room for a block, and is left with the last."""
    for start in range(0, len(rows), BLOCK):
        block = rows[start : start + BLOCK]
        _round(block.ravel(), rows.shape[1], affine.origin, rounded.whole, rounded.steps[: len(block)])
        multiply_rounded(rounded, block, affine, out[start:])


@kernel
def multiply_rounded(rounded: Quantized, block: np.ndarray, affine: Affine, out: np.ndarray) -> None:
    """`rounded` was made from `block`. The rows that follow it in memory are fetched meanwhile."""
    _, panels, steps, _, bias = affine
    ahead, lines = block.size, -(-TILE_ROWS * block.shape[1] // (LANES * len(panels)))
    for panel in range(len(panels)):
        for top in range(0, len(block), TILE_ROWS):
            for _ in range(lines):
                simd.prefetch(block, ahead)
                ahead += LANES
            sums, column = tile(rounded.whole, top, len(block) - 1, panels, panel), panel * LANES
            for offset in range(TILE_ROWS):
                if top + offset < len(block):
                    scale = load(steps, column) * rounded.steps[np.uint64(top + offset)]
                    store(out, (top + offset) * out.shape[1] + column, load(bias, column) + sums[offset] * scale)


def dot_products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a @ b.T for many long rows. Passing one array twice halves the work."""
    if "avx2" not in CPU_FEATURES or min(len(a), len(b)) < BLOCK:  # where integers would not pay
        return a @ b.T
    return integer_products(a, b)


def integer_products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a @ b.T. Unlike BLAS, it gives a pair of rows the same bits whichever others come with them."""
    out = aligned(len(a), whole_lanes(len(b)))
    out.fill(0)
    for start in range(0, a.shape[1], _SLAB):
        left = Quantized.of(a, slab := slice(start, start + _SLAB))
        right = left if b is a else Quantized.of(b, slab)
        _add_products(left, right.panels(), padded(right.steps), b is a, out)
    if b is a:
        _mirror(out)
    return np.ascontiguousarray(out[:, : len(b)])


@kernel
def _interleave(pairs: np.ndarray, panels: np.ndarray) -> None:
    for panel in range(len(panels)):
        for lane in range(LANES):
            row = panel * LANES + lane
            for depth in range(pairs.shape[1]):
                panels[panel, depth, lane] = pairs[row, depth] if row < len(pairs) else 0


@kernel
def _round(values: np.ndarray, stride: int, origin: np.ndarray, whole: np.ndarray, steps: np.ndarray) -> None:
    """Rows that start every `stride` values, less `origin`. Each pass covers several, so their latencies overlap."""
    width = len(origin)
    for start in range(0, len(steps), 2 * LANES):
        block = range(start, min(start + 2 * LANES, len(steps)))
        for row in block:
            energy = simd.splat(1e-30)
            for column in range(0, width, LANES):
                x = load(values, row * stride + column) - load(origin, column)
                energy += x * x
            steps[row] = np.sqrt(simd.total(energy)) * np.float32(1 / LENGTH)
        for row in block:
            scale = np.float32(1) / steps[row]
            for column in range(0, width, LANES):
                x = load(values, row * stride + column) - load(origin, column)
                simd.store_rounded(whole, row * width + column, x * scale)


@kernel
def _add_products(rows: Quantized, panels: np.ndarray, steps: np.ndarray, upper_only: bool, out: np.ndarray) -> None:
    count, stride = out.shape
    for start in range(0, count, BLOCK):
        for panel in range(start // LANES if upper_only else 0, len(panels)):
            for top in range(start, min(start + BLOCK, count), TILE_ROWS):
                corner = top * stride + panel * LANES
                for offset in range(TILE_ROWS):
                    simd.prefetch(out, corner + offset * stride)
                sums = tile(rows.whole, top, count - 1, panels, panel)
                for offset in range(TILE_ROWS):
                    if top + offset < count:
                        scale, at = load(steps, panel * LANES) * rows.steps[top + offset], corner + offset * stride
                        store(out, at, load(out, at) + sums[offset] * scale)


@kernel
def _mirror(square: np.ndarray) -> None:
    """Copy the upper triangle over the lower."""
    for left in range(0, len(square), LANES):
        for row in range(left, len(square)):
            for column in range(left, min(left + LANES, row)):
                square[row, column] = square[column, row]
