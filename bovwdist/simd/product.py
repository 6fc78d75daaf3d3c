"""Matrix products in 16-bit integers, which is most of what encoding and an SVM's Gram matrix cost.

An x86 core multiplies them about 1.5 times faster than floats. Rows and columns are scaled to one length before
they are rounded, so no sum can overflow, and a product is typically off by 1e-5 of |row| |column|.

The right operand is laid out in panels. A panel holds 16 of its rows, interleaved, so that one load fetches the same
two columns of all 16.
"""

from typing import NamedTuple

import numpy as np

from bovwdist.simd import aligned, kernel, padded, simd, whole_lanes
from bovwdist.simd.simd import LANES, load, store
from bovwdist.simd.target import CPU_FEATURES
from bovwdist.simd.tile import TILE_ROWS, tile

BLOCK = 96  # rows that are multiplied at once, and then used while they are in cache
LENGTH = 32767  # of a quantized row
SLAB = 512  # columns of long rows that are multiplied at once, so that a panel stays in the first cache


class Quantized(NamedTuple):
    """Rows as `values * steps[:, None]`."""

    values: np.ndarray  # (rows, width) of small integers
    steps: np.ndarray  # (rows,) float32

    @classmethod
    def empty(cls, count: int, width: int) -> "Quantized":
        return cls(aligned(count, width, dtype=np.int16), aligned(count))

    @classmethod
    def of(cls, rows: np.ndarray, columns: slice = slice(None)) -> "Quantized":
        """Quantize these columns to 16 bits, padded to whole vectors."""
        first, end, _ = columns.indices(rows.shape[1])
        width = end - first
        if width % LANES or rows.dtype != np.float32 or not rows.flags.c_contiguous:
            return cls.of(padded(rows[:, columns]))
        quantized = cls.empty(len(rows), width)
        no_origin = np.zeros(width, np.float32)
        _quantize(rows.ravel()[first:], rows.shape[1], no_origin, quantized.values, quantized.steps)
        return quantized

    def dequantized(self) -> np.ndarray:
        return self.values * self.steps[:, None].astype(np.float64)

    def panels(self) -> np.ndarray:
        """Return the values as int32 with shape (rows / LANES, depth, LANES). Each is four bytes of one row."""
        words = self.values.view(np.int32)
        panels = aligned(whole_lanes(len(words)) // LANES, words.shape[1], LANES, dtype=np.int32)
        _interleave(words, panels)
        return panels


class Affine(NamedTuple):
    """The map (x - origin) @ weights + bias, with both widths filled up to whole vectors."""

    origin: np.ndarray
    panels: np.ndarray  # of the weights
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
        """Prepare a map.

        Parameters
        ----------
        origin : ndarray, shape (inputs,)
        weights : ndarray, shape (outputs, inputs)
        bias : ndarray, shape (outputs,)
        bias_fill : float
            What the outputs that are only padding get.
        exact_at : ndarray, shape (outputs, inputs), optional
            For each output, the x - origin at which the rounding of its weights is made up for by its bias.
        """
        quantized = Quantized.of(weights)
        if exact_at is not None:
            bias = bias + np.vecdot(exact_at, weights - quantized.dequantized())
        # Each operand is off by a vector no longer than step * sqrt(width) / 2. The tenth is for float32.
        errors = quantized.steps * (1.1 * LENGTH * np.sqrt(quantized.values.shape[1]))
        return cls(padded(origin), quantized.panels(), padded(quantized.steps), padded(errors), padded(bias, bias_fill))


@kernel
def multiply(rows: np.ndarray, affine: Affine, quantized: Quantized, out: np.ndarray) -> None:
    """Apply the map to the padded `rows`. `quantized` is room for a block of them, and is left with the last."""
    for start in range(0, len(rows), BLOCK):
        block = rows[start : start + BLOCK]
        _quantize(block.ravel(), rows.shape[1], affine.origin, quantized.values, quantized.steps[: len(block)])
        multiply_quantized(quantized, block, affine, out[start:])


@kernel
def multiply_quantized(quantized: Quantized, block: np.ndarray, affine: Affine, out: np.ndarray) -> None:
    """Multiply the `quantized` form of a block by an affine map.

    The rows that follow the block in memory are fetched meanwhile.
    """
    panels, steps, bias = affine.panels, affine.steps, affine.bias
    values, row_steps = quantized
    next_to_fetch = block.size
    fetches_per_tile = -(-TILE_ROWS * block.shape[1] // (LANES * len(panels)))
    for panel in range(len(panels)):
        column = panel * LANES
        for top in range(0, len(block), TILE_ROWS):
            for _ in range(fetches_per_tile):
                simd.prefetch(block, next_to_fetch)
                next_to_fetch += LANES
            sums = tile(values, top, len(block) - 1, panels, panel)
            for offset in range(TILE_ROWS):
                row = top + offset
                if row < len(block):
                    scale = load(steps, column) * row_steps[np.uint64(row)]
                    store(out, row * out.shape[1] + column, load(bias, column) + sums[offset] * scale)


def dot_products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a @ b.T for many long rows. Passing one array twice halves the work."""
    return integer_products(a, b) if integers_pay(len(a), len(b)) else a @ b.T


def integers_pay(a_rows: int, b_rows: int) -> bool:
    return "avx2" in CPU_FEATURES and min(a_rows, b_rows) >= BLOCK


def integer_products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a @ b.T. Unlike BLAS, it gives a pair of rows the same bits whichever others come with them."""
    is_symmetric = b is a
    out = aligned(len(a), whole_lanes(len(b)))
    out.fill(0)
    for start in range(0, a.shape[1], SLAB):
        slab = slice(start, start + SLAB)
        left = Quantized.of(a, slab)
        right = left if is_symmetric else Quantized.of(b, slab)
        add_products(left, right.panels(), padded(right.steps), is_symmetric, out)
    if is_symmetric:
        symmetrize(out)
    return np.ascontiguousarray(out[:, : len(b)])


@kernel
def _interleave(words: np.ndarray, panels: np.ndarray) -> None:
    for panel in range(len(panels)):
        for lane in range(LANES):
            row = panel * LANES + lane
            for depth in range(words.shape[1]):
                panels[panel, depth, lane] = words[row, depth] if row < len(words) else 0


@kernel
def _quantize(floats: np.ndarray, stride: int, origin: np.ndarray, values: np.ndarray, steps: np.ndarray) -> None:
    """Rows that start every `stride` floats, less `origin`. Each pass covers several, so their latencies overlap."""
    width = len(origin)
    for start in range(0, len(steps), 2 * LANES):
        block = range(start, min(start + 2 * LANES, len(steps)))
        for row in block:
            energy = simd.splat(1e-30)
            for column in range(0, width, LANES):
                x = load(floats, row * stride + column) - load(origin, column)
                energy += x * x
            steps[row] = np.sqrt(simd.total(energy)) * np.float32(1 / LENGTH)
        for row in block:
            scale = np.float32(1) / steps[row]
            for column in range(0, width, LANES):
                x = load(floats, row * stride + column) - load(origin, column)
                simd.store_rounded(values, row * width + column, x * scale)


@kernel
def add_products(rows: Quantized, panels: np.ndarray, steps: np.ndarray, upper_only: bool, out: np.ndarray) -> None:
    """Add the products of `rows` with those in `panels`, whose `steps` are padded, to `out`."""
    values, row_steps = rows
    count, stride = out.shape
    for start in range(0, count, BLOCK):
        for panel in range(start // LANES if upper_only else 0, len(panels)):
            for top in range(start, min(start + BLOCK, count), TILE_ROWS):
                corner = top * stride + panel * LANES
                for offset in range(TILE_ROWS):
                    simd.prefetch(out, corner + offset * stride)
                sums = tile(values, top, count - 1, panels, panel)
                for offset in range(TILE_ROWS):
                    if top + offset < count:
                        scale = load(steps, panel * LANES) * row_steps[top + offset]
                        at = corner + offset * stride
                        store(out, at, load(out, at) + sums[offset] * scale)


@kernel
def symmetrize(square: np.ndarray) -> None:
    """Copy the upper triangle over the lower."""
    for left in range(0, len(square), LANES):
        for row in range(left, len(square)):
            for column in range(left, min(left + LANES, row)):
                square[row, column] = square[column, row]
