"""Upright SIFT on a regular grid, equal to VLFeat's `dsift` with a flat window.

Each pixel's gradient is shared between two of 8 orientations. A triangular filter then pools every
orientation over a bin, so a descriptor is just 4 x 4 pooled pixels, gathered and normalised.

The image streams through rings of rows that stay in cache, in which a pixel is a vector of 8 orientations.
A triangle's second difference is 1, -2, 1, a bin apart, so the filter is that, summed twice, whatever the bin's size.
The sums are in integers: floats would drift, and a flat region would no longer be exactly zero.
"""

import math
from functools import cache
from typing import Any, ClassVar

import numpy as np

from bovwdist.features.base import is_blank, to_gray
from bovwdist.features.descriptors import Descriptors, LazyDescriptors
from bovwdist.features.gradients import CLIP, WHITE, octants
from bovwdist.features.grid import DenseDescriptors, DenseExtractor, Grid
from bovwdist.simd import kernel, octet, simd, subroutine
from bovwdist.simd.simd import LANES, load, store

WIDTH = 128
_ORIENTATIONS = octet.SIZE
_FLAT = (WHITE * 1e-4) ** 2  # a smaller squared gradient is rounding noise from resizing


class DenseSift(DenseExtractor):
    """Descriptors of unit length, and zeros where the image is flat."""

    kind: str = "dense-sift"
    root: bool = False

    width: ClassVar[int] = WIDTH
    # A mirror reverses each row of bins, and turns an angle into its supplement.
    mirror_order: ClassVar = np.arange(WIDTH).reshape(4, 4, 8)[:, ::-1, (4 - np.arange(8)) % 8].ravel()

    def compute(self, rgb: np.ndarray) -> LazyDescriptors:
        gray = to_gray(rgb)
        if is_blank(gray):
            return Descriptors.none(WIDTH)
        grid = Grid(WIDTH, self.step, span=3 * self.bin_size + 1, margin=self.bin_size)
        return DenseDescriptors(gray, self.scales, grid, self._fill)

    @property
    def patch_side(self) -> int:
        return 5 * self.bin_size

    def _fill(self, level: np.ndarray, step: int, out: np.ndarray) -> None:
        _describe(level, step, self.bin_size, self.root, _window(self.bin_size), out)


@cache
def _window(bin_size: int) -> np.ndarray:
    """Return the weight of each descriptor entry: the mean over its bin of a Gaussian with a deviation of 2 bins."""
    offsets = np.arange(1 - bin_size, bin_size) - bin_size * (np.arange(4)[:, None] - 1.5)
    means = np.exp(-0.5 * (offsets / (2 * bin_size)) ** 2).mean(axis=1)
    return np.repeat(np.outer(means, means), _ORIENTATIONS).astype(np.float32)


@kernel
def _describe(gray: np.ndarray, step: int, bin_size: int, root: bool, window: np.ndarray, out: np.ndarray) -> None:
    height, width = gray.shape
    spacing = math.gcd(step, bin_size)  # bins only ever fall on multiples of this
    columns = -(-width // spacing)  # that are pooled
    gain_bits = math.ceil(math.log2(bin_size * bin_size))  # each pass of the filter adds this many to a value
    gradient_scale = (1 << (30 - gain_bits)) / WHITE

    # Pooled pixels are grouped by x % bin_size, so that the 4 bins of a descriptor's row are adjacent.
    group = -(-width // bin_size)
    places = np.empty(columns, np.int64)
    for column in range(columns):
        x = column * spacing
        places[column] = (x % bin_size // spacing * group + x // bin_size) * _ORIENTATIONS
    lefts = places[: -(-(width - 3 * bin_size) // spacing)]  # of the columns at which a descriptor can start

    gradients = np.empty((2, width + LANES), np.float32)
    oriented = np.zeros((width + 4 * bin_size, _ORIENTATIONS), np.int32)  # two bins of zeros, then a row with margins
    across = np.zeros((2 * bin_size, columns * _ORIENTATIONS), np.int32)  # a ring of rows, filtered across
    sums = np.zeros((columns, 2 * _ORIENTATIONS), np.int32)  # each column's two running sums
    pooled = np.empty((3 * bin_size // spacing + 1, bin_size // spacing * group * _ORIENTATIONS), np.float32)  # a ring
    bin_rows = np.empty(4, np.int64)  # where in `pooled` a descriptor's rows of bins start

    written: Any = np.int64(0)  # for a plain 0, Numba would compile `_gather` once more
    for turn in range(height + 2 * bin_size - 2):
        y_read = turn - (bin_size - 1)
        y_pooled = y_read - (bin_size - 1)
        if turn == 0 or 0 < y_read < height:  # the first and the last row are repeated
            _orient(gray, max(y_read, 0), gradient_scale, gradients, oriented[2 * bin_size :])
        one_bin_up = across[(turn + bin_size) % len(across)]
        two_bins_up = across[turn % len(across)]
        target = pooled[-(-y_pooled // spacing) % len(pooled)]  # rows between the bins are written over
        _pool(oriented, bin_size, spacing, gain_bits, one_bin_up, two_bins_up, sums, places, target)
        top = y_pooled - 3 * bin_size
        if top >= 0 and top % step == 0:
            for bin_row in range(4):
                bin_rows[bin_row] = (top + bin_row * bin_size) // spacing % len(pooled) * pooled.shape[1]
            written = _gather(pooled, bin_rows, lefts, step // spacing, window, root, out, written)


@subroutine
def _orient(gray: np.ndarray, y: int, scale: float, scratch: np.ndarray, out: np.ndarray) -> None:
    """Write the orientations of each pixel in row `y` to the middle of `out`, and repeat the end pixels beside it."""
    height, width = gray.shape
    row, above, below = gray[y], gray[max(y - 1, 0)], gray[min(y + 1, height - 1)]

    # Central differences, and one-sided ones at the edges.
    dxs, dys = scratch[0], scratch[1]
    half = np.float32(0.5)
    y_factor = half if 0 < y < height - 1 else np.float32(1)
    for x in range(width):
        dys[x] = y_factor * (below[x] - above[x])
    for x in range(width - 2):
        dxs[x + 1] = half * (row[x + 2] - row[x])
    dxs[0] = row[1] - row[0]
    dxs[width - 1] = row[width - 1] - row[width - 2]
    for x in range(width, len(dxs)):
        dxs[x] = dys[x] = 0

    magnitudes, angles = dxs, dys  # in their place
    for x in range(0, width, LANES):
        dx, dy = load(dxs, x), load(dys, x)
        squared = dx * dx + dy * dy
        store(magnitudes, x, simd.where_less(squared, _FLAT, 0, simd.sqrt(squared) * scale))
        store(angles, x, octants(dx, dy))

    margin = (len(out) - width) // 2
    planes = out.ravel()
    for index in range(len(planes)):
        planes[index] = 0
    for x in range(width):
        at = (margin + x) * _ORIENTATIONS
        lower = np.int32(angles[x])
        upper_part = (angles[x] - np.float32(lower)) * magnitudes[x]
        planes[np.uint64(at + (lower & 7))] = np.int32(magnitudes[x] - upper_part)
        planes[np.uint64(at + ((lower + 1) & 7))] = np.int32(upper_part)

    left = octet.load(out, margin * _ORIENTATIONS)
    right = octet.load(out, (margin + width - 1) * _ORIENTATIONS)
    for x in range(margin):
        octet.store(out, x * _ORIENTATIONS, left)
        octet.store(out, (margin + width + x) * _ORIENTATIONS, right)


@subroutine
def _pool(
    oriented: np.ndarray,
    bin_size: int,
    spacing: int,
    gain_bits: int,
    one_bin_up: np.ndarray,
    two_bins_up: np.ndarray,
    sums: np.ndarray,
    places: np.ndarray,
    out: np.ndarray,
) -> None:
    """Filter a row across, let it take the place of `two_bins_up`, and move each column's filter down by one."""
    reach = bin_size * _ORIENTATIONS
    at = 0
    end = 2 * reach
    slope = level = octet.load(oriented, 0)  # zeros
    for column in range(len(places)):
        while at < end:
            middle = octet.load(oriented, at + reach)
            slope += octet.load(oriented, at) - middle - middle + octet.load(oriented, at + 2 * reach)
            level += slope
            at += _ORIENTATIONS
        end += spacing * _ORIENTATIONS
        here = column * _ORIENTATIONS
        across = level >> gain_bits
        middle = octet.load(one_bin_up, here)
        slope_down = octet.load(sums, 2 * here) + octet.load(two_bins_up, here) - middle - middle + across
        level_down = octet.load(sums, 2 * here + _ORIENTATIONS) + slope_down
        octet.store(two_bins_up, here, across)
        octet.store(sums, 2 * here, slope_down)
        octet.store(sums, 2 * here + _ORIENTATIONS, level_down)
        octet.store(out, places[column], level_down)


@subroutine
def _gather(
    pooled: np.ndarray,
    bin_rows: np.ndarray,
    lefts: np.ndarray,
    step: int,
    window: np.ndarray,
    root: bool,
    out: np.ndarray,
    written: int,
) -> int:
    """Append one grid row of descriptors to `out`: weight, L2, clip, then L2 or RootSIFT's L1 and root."""
    for column in range(0, len(lefts), step):
        start = written * WIDTH
        energy = simd.splat(0)
        for part in range(WIDTH // LANES):
            two_bins = load(pooled, bin_rows[part // 2] + lefts[column] + part % 2 * LANES)
            values = two_bins * load(window, part * LANES)
            store(out, start + part * LANES, values)
            energy += values * values
        ceiling = np.float32(CLIP) * np.sqrt(simd.total(energy))
        mass = simd.splat(0)
        for part in range(WIDTH // LANES):
            values = simd.minimum(load(out, start + part * LANES), ceiling)
            mass += values if root else values * values
        norm = simd.total(mass) if root else np.sqrt(simd.total(mass))
        scale = np.float32(1) / norm if norm > 0 else np.float32(0)
        for part in range(WIDTH // LANES):
            values = simd.minimum(load(out, start + part * LANES), ceiling) * scale
            store(out, start + part * LANES, simd.sqrt(values) if root else values)
        written += 1
    return written
