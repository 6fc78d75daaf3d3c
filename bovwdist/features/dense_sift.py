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
from bovwdist.features.grid import DenseDescriptors, DenseExtractor, Grid
from bovwdist.simd import inline, kernel, octet, simd
from bovwdist.simd.simd import LANES, load, store

WIDTH = 128
_ORIENTATIONS = octet.SIZE
_CLIP = 0.2
_WHITE = 255
_EPSILON = _WHITE * float(np.finfo(np.float32).eps)
_FLAT = (_WHITE * 1e-4) ** 2  # a smaller squared gradient is rounding noise from resizing


class DenseSift(DenseExtractor):
    """Descriptors of unit length, and zeros where the image is flat."""

    kind: str = "dense-sift"
    root: bool = False

    width: ClassVar[int] = WIDTH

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
    """Per descriptor entry, the mean over its bin of a Gaussian with a deviation of 2 bins."""
    offsets = np.arange(1 - bin_size, bin_size) - bin_size * (np.arange(4)[:, None] - 1.5)
    means = np.exp(-0.5 * (offsets / (2 * bin_size)) ** 2).mean(axis=1)
    return np.repeat(np.outer(means, means), _ORIENTATIONS).astype(np.float32)


@kernel
def _describe(gray: np.ndarray, step: int, bin_size: int, root: bool, window: np.ndarray, out: np.ndarray) -> None:
    (height, width), spacing = gray.shape, math.gcd(step, bin_size)  # bins only ever fall on multiples of this
    gain_bits = math.ceil(math.log2(bin_size * bin_size))  # each pass of the filter adds this many to a value
    kept = np.arange(0, width, spacing)
    # Pooled pixels are grouped by x % bin_size, so that the 4 bins of a descriptor's row are adjacent.
    group = -(-width // bin_size)
    place = (kept % bin_size // spacing * group + kept // bin_size) * _ORIENTATIONS
    pooled = np.empty((3 * bin_size // spacing + 1, bin_size // spacing * group * _ORIENTATIONS), np.float32)
    oriented = np.zeros((width + 4 * bin_size, _ORIENTATIONS), np.int32)  # two bins of zeros, then a row with margins
    across = np.zeros((2 * bin_size, len(kept) * _ORIENTATIONS), np.int32)  # a ring of rows, filtered across
    sums = np.zeros((len(kept), 2, _ORIENTATIONS), np.int32)  # each column's two running sums
    gradients, sources = np.zeros((2, width + LANES), np.float32), np.empty(4, np.int64)

    written = 0
    for turn in range(height + 2 * bin_size - 2):
        read, y = turn - (bin_size - 1), turn - 2 * (bin_size - 1)
        if turn == 0 or 0 < read < height:  # the first and the last row are repeated
            _orient(gray, max(read, 0), (1 << 30 - gain_bits) / _WHITE, gradients, oriented[2 * bin_size :])
        target = pooled[-(-y // spacing) % len(pooled)]  # rows between the bins are written over
        earlier = across[(turn + bin_size) % len(across)], across[turn % len(across)]
        _pool(oriented, bin_size, spacing, gain_bits, *earlier, sums, place, target)
        top = y - 3 * bin_size
        if top >= 0 and top % step == 0:
            for bin_row in range(4):
                sources[bin_row] = (top + bin_row * bin_size) // spacing % len(pooled) * pooled.shape[1]
            lefts = place[: -(-(width - 3 * bin_size) // spacing)]
            written = _gather(pooled, sources, lefts, step // spacing, window, root, out, written)


@kernel
def _orient(gray: np.ndarray, y: int, scale: float, scratch: np.ndarray, out: np.ndarray) -> None:
    """Write the orientations of each pixel in row `y` to the middle of `out`, and repeat the end pixels beside it."""
    height, width = gray.shape
    row, above, below = gray[y], gray[max(y - 1, 0)], gray[min(y + 1, height - 1)]
    first, second = scratch[0], scratch[1]
    half = np.float32(0.5)
    rise = half if 0 < y < height - 1 else np.float32(1)
    for x in range(width):
        second[x] = rise * (below[x] - above[x])
    for x in range(width - 2):
        first[x + 1] = half * (row[x + 2] - row[x])
    first[0], first[width - 1] = row[1] - row[0], row[width - 1] - row[width - 2]

    for x in range(0, width, LANES):
        dx, dy = load(first, x), load(second, x)
        squared = dx * dx + dy * dy
        store(first, x, simd.where_less(squared, _FLAT, 0, simd.sqrt(squared) * scale))
        store(second, x, _octants(dx, dy))

    margin, planes = (len(out) - width) // 2, out.ravel()
    for index in range(len(planes)):
        planes[index] = 0
    for x in range(width):
        lower, at = np.int32(second[x]), (margin + x) * _ORIENTATIONS
        upper_share = (second[x] - np.float32(lower)) * first[x]
        planes[np.uint64(at + (lower & 7))] = np.int32(first[x] - upper_share)
        planes[np.uint64(at + (lower + 1 & 7))] = np.int32(upper_share)
    left, right = octet.load(out, margin * _ORIENTATIONS), octet.load(out, (margin + width - 1) * _ORIENTATIONS)
    for x in range(margin):
        octet.store(out, x * _ORIENTATIONS, left)
        octet.store(out, (margin + width + x) * _ORIENTATIONS, right)
    first[width:], second[width:] = 0, 0


@inline
def _octants(dx: Any, dy: Any) -> Any:
    """The gradient's angle in eighths of a turn, never negative, by the cubic that VLFeat uses for atan2."""
    rise, run = simd.absolute(dy) + _EPSILON, simd.absolute(dx)
    ratio = (run - rise) / (run + rise)
    quadrant = simd.maximum(1 + (0.1821 * ratio * ratio - 0.9675) * ratio * (4 / math.pi), 0)
    half_turn = simd.where_less(dx, 0, 4 - quadrant, quadrant)
    return simd.where_less(dy, 0, 8 - half_turn, half_turn)


@kernel
def _pool(
    oriented: np.ndarray,
    bin_size: int,
    spacing: int,
    gain_bits: int,
    one_bin_up: np.ndarray,
    two_bins_up: np.ndarray,
    sums: np.ndarray,
    place: np.ndarray,
    out: np.ndarray,
) -> None:
    """Filter a row across, let it take the place of `two_bins_up`, and move each column's filter down by one."""
    reach, at, end = bin_size * _ORIENTATIONS, 0, 2 * bin_size * _ORIENTATIONS
    slope = level = octet.load(oriented, 0)  # zeros
    for column in range(len(place)):
        while at < end:
            middle = octet.load(oriented, at + reach)
            slope += octet.load(oriented, at) - middle - middle + octet.load(oriented, at + 2 * reach)
            level += slope
            at += _ORIENTATIONS
        end += spacing * _ORIENTATIONS
        here = column * _ORIENTATIONS
        across, middle = level >> gain_bits, octet.load(one_bin_up, here)
        slope_down = octet.load(sums, 2 * here) + octet.load(two_bins_up, here) - middle - middle + across
        level_down = octet.load(sums, 2 * here + _ORIENTATIONS) + slope_down
        octet.store(two_bins_up, here, across)
        octet.store(sums, 2 * here, slope_down)
        octet.store(sums, 2 * here + _ORIENTATIONS, level_down)
        octet.store(out, place[column], level_down)


@kernel
def _gather(
    rows: np.ndarray,
    sources: np.ndarray,
    place: np.ndarray,
    step: int,
    window: np.ndarray,
    root: bool,
    out: np.ndarray,
    written: int,
) -> int:
    """Append one grid row of descriptors to `out`: weight, L2, clip, then L2 or RootSIFT's L1 and root."""
    for x in range(0, len(place), step):
        start = written * WIDTH
        energy = simd.splat(0)
        for part in range(WIDTH // LANES):
            values = load(rows, sources[part // 2] + place[x] + part % 2 * LANES) * load(window, part * LANES)
            store(out, start + part * LANES, values)
            energy += values * values
        ceiling = np.float32(_CLIP) * np.sqrt(simd.total(energy))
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
