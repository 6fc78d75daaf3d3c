"""Short vectors: each value as one of 15 or of 255 levels.

A vector of unit length needs no scale of its own. It stands for its levels, brought to unit length again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bovwdist.normalization import unit_rows
from bovwdist.simd import aligned, kernel, padded, whole_lanes
from bovwdist.simd.product import SLAB, Quantized, add_products, symmetrize

EXACT_BITS = 32
_TOP_LEVEL = {4: 7, 8: 127}
_DEVIATIONS = 3  # that the 15 levels reach to either side


def shortened(vector: np.ndarray, bits: int) -> np.ndarray:
    """Return a vector's levels as int8. With `EXACT_BITS`, the vector itself is returned."""
    if bits == EXACT_BITS:
        return vector
    if bits == 4:  # zeros, from words that the image lacks, say nothing of the other values' spread
        reach = _DEVIATIONS * np.sqrt(vector @ vector / max(np.count_nonzero(vector), 1))
    else:
        reach = np.abs(vector).max()
    top = _TOP_LEVEL[bits]
    levels = np.rint(vector * np.float32(top / reach if reach else 0))
    return np.clip(levels, -top, top, out=levels).astype(np.int8)


def rounded(vector: np.ndarray, bits: int) -> np.ndarray:
    """Return the float32 vector that its short form stands for."""
    return vector if bits == EXACT_BITS else unit_rows(shortened(vector, bits).astype(np.float32))


def packed(levels: np.ndarray, bits: int) -> np.ndarray:
    """Pack levels into bytes.

    At 4 bits, the first half of each row goes into the low nibbles, and the second into the high ones.
    """
    if bits != 4:
        return levels
    low, high = np.hsplit(np.pad(levels, [(0, 0), (0, levels.shape[1] % 2)]), 2)
    return (low & 15) | (high << 4)


@dataclass(frozen=True)
class ShortChannel:
    """Some images' vectors in one channel, as `levels * steps[:, None]`."""

    levels: np.ndarray  # (rows, width) int8
    steps: np.ndarray  # (rows,) float32
    bits: int
    length: float  # of each row that is not zero

    @classmethod
    def unpacked(cls, stored: np.ndarray, bits: int, width: int, length: float) -> "ShortChannel":
        """Make a channel from levels in their packed form."""
        levels = stored
        if bits == 4:
            levels = np.empty((len(stored), 2 * stored.shape[1]), np.int8)
            _unpack_nibbles(stored, levels)
        energies = np.empty(len(levels), np.float32)
        _sum_squares(levels, energies)
        steps = np.where(energies > 0, np.float32(length) / np.sqrt(np.maximum(energies, 1)), 0)
        return cls(levels[:, :width], steps, bits, length)

    def floats(self, out: np.ndarray) -> None:
        np.multiply(self.levels, self.steps[:, None], out=out)

    def slab(self, start: int, offset: int = 0) -> Quantized:
        """Return some columns as an operand.

        Sums of 8-bit levels would overflow the products of bytes, so they take 16.
        """
        columns = self.levels[:, start : start + SLAB]
        width = columns.shape[1]
        values = aligned(len(columns), whole_lanes(width), dtype=np.int8 if self.bits == 4 else np.int16)
        np.add(columns, offset, out=values[:, :width])
        values[:, width:] = 0
        return Quantized(values, self.steps)


def cosines(a: Sequence[ShortChannel], b: Sequence[ShortChannel]) -> np.ndarray:
    """Return the cosine between each row of `a` and each of `b`, with their channels joined.

    Passing one list twice halves the work.
    """
    is_symmetric = b is a
    a_count, b_count = len(a[0].steps), len(b[0].steps)
    out = aligned(a_count, whole_lanes(b_count))
    out.fill(0)
    products = out[:, :b_count]
    for left, right in zip(a, b, strict=True):
        # One side of a product of bytes has no sign, so its levels are raised, and what that adds is taken off.
        offset = _TOP_LEVEL[4] if left.bits == 4 else 0
        for start in range(0, left.levels.shape[1], SLAB):
            add_products(left.slab(start, offset), right.slab(start).panels(), padded(right.steps), is_symmetric, out)
        if offset:
            products -= np.outer(
                offset * left.steps, right.levels.sum(axis=1, dtype=np.int32).astype(np.float32) * right.steps
            )
    products *= _inverse_lengths(a)[:, None]
    products *= _inverse_lengths(b)
    if is_symmetric:
        symmetrize(out)
    return np.ascontiguousarray(products)


def unit_floats(channels: Sequence[ShortChannel]) -> np.ndarray:
    """Return the joined rows, at unit length."""
    widths = [channel.levels.shape[1] for channel in channels]
    rows = np.empty((len(channels[0].steps), sum(widths)), np.float32)
    factors = _inverse_lengths(channels)
    for channel, columns in zip(channels, np.hsplit(rows, np.cumsum(widths[:-1], dtype=int)), strict=True):
        replace(channel, steps=channel.steps * factors).floats(out=columns)
    return rows


def _inverse_lengths(channels: Sequence[ShortChannel]) -> np.ndarray:
    """Return the inverse length of each joined row. A channel that found no features adds nothing to it."""
    energies = np.sum([np.where(channel.steps > 0, channel.length**2, 0) for channel in channels], axis=0)
    return (np.where(energies > 0, energies, 1) ** -0.5).astype(np.float32)


@kernel
def _unpack_nibbles(stored: np.ndarray, levels: np.ndarray) -> None:
    half = stored.shape[1]
    for row in range(len(stored)):
        source, low, high = stored[row], levels[row, :half], levels[row, half:]
        for column in range(half):
            low[column] = ((source[column] & 15) ^ 8) - 8
            high[column] = source[column] >> 4


@kernel
def _sum_squares(levels: np.ndarray, energies: np.ndarray) -> None:
    for row in range(len(levels)):
        values = levels[row]
        energy = np.float32(0)
        for column in range(len(values)):
            energy += np.float32(values[column]) * np.float32(values[column])
        energies[row] = energy
