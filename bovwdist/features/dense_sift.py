"""Upright SIFT on a regular grid, equal to VLFeat's `dsift` with a flat window.

Each pixel's gradient is shared between two of 8 orientations. A triangular filter then pools every
orientation over a bin, so a descriptor is just 4 x 4 pooled pixels, gathered and normalised.

The image streams through two rings of rows that stay in cache. Within a row, a pixel is 8 floats, and
pixels are grouped by `x % bin_size`. The 4 bins of a descriptor's row are then 32 adjacent floats, and
both passes of the filter are the same weighted sum of shifted rows.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from bovwdist.features.descriptors import Descriptors
from bovwdist.features.grid import describe_scales
from bovwdist.kernels import aligned, inline, kernel, simd, whole_lanes
from bovwdist.kernels.simd import LANES, load, store

WIDTH = 128
_ORIENTATIONS = 8
_STRIP = 4 * LANES  # floats filtered at once
_CLIP = 0.2
_EPSILON = float(np.finfo(np.float32).eps)
_FLAT = 1e-8  # a smaller squared gradient is rounding noise from resizing


def dense_sift(gray: np.ndarray, step: int, bin_size: int, scales: int, root: bool) -> Descriptors:
    """Unit-length descriptors of an 8-bit grey image; zeros where it is flat."""

    def fill(level: np.ndarray, out: np.ndarray) -> None:
        columns = whole_lanes((-(-level.shape[1] // bin_size) + 2) * _ORIENTATIONS) // _ORIENTATIONS
        rows = aligned(5 * bin_size + 2, bin_size * columns * _ORIENTATIONS + _STRIP)
        rows.fill(0)  # the filter runs over gaps too, and stray denormals there would slow it down
        _describe(level, step, bin_size, root, columns, _window(bin_size), rows, out)

    image = np.divide(gray, np.float32(255), dtype=np.float32, order="C")
    return describe_scales(image, scales, 3 * bin_size + 1, step, WIDTH, fill)


@cache
def _window(bin_size: int) -> np.ndarray:
    """Per descriptor entry, the mean over its bin of a Gaussian with a deviation of 2 bins."""
    offsets = np.arange(1 - bin_size, bin_size) - bin_size * (np.arange(4)[:, None] - 1.5)
    means = np.exp(-0.5 * (offsets / (2 * bin_size)) ** 2).mean(axis=1)
    return np.repeat(np.outer(means, means), _ORIENTATIONS).astype(np.float32)


@kernel
def _describe(
    gray: np.ndarray,
    step: int,
    bin_size: int,
    root: bool,
    columns: int,
    window: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
) -> None:
    height, width = gray.shape
    stride, group = rows.shape[1], columns * _ORIENTATIONS
    used = group - 2 * _ORIENTATIONS  # the rest of a group is margin
    # Row 0 holds raw orientations; a ring pooled across follows, then a ring pooled both ways.
    across_ring, pooled_ring = 2 * bin_size, 3 * bin_size + 1
    across, pooled = stride, (1 + across_ring) * stride
    spacing = math.gcd(step, bin_size)  # bins only ever fall on multiples of this

    taps = np.empty(2 * bin_size - 1, np.float32)
    for tap in range(len(taps)):
        taps[tap] = 1 - abs(tap + 1 - bin_size) / bin_size
    place = np.empty(width + 2 * bin_size, np.int64)
    for x in range(len(place)):
        place[x] = x % bin_size * group + x // bin_size * _ORIENTATIONS
    sources = np.empty(len(taps), np.int64)
    gradients = np.empty((2, width + LANES), np.float32)
    gradients[:] = 0

    rows_read = written = 0
    for y in range(0, height, spacing):
        while rows_read < min(y + bin_size, height):
            _orient(gray, rows_read, bin_size, place, gradients, rows[0])
            target = across + rows_read % across_ring * stride
            for phase in range(0, bin_size, spacing):
                _pool(rows, place[phase + 1 :], taps, target + phase * group, 0, used)
            rows_read += 1
        for tap in range(len(taps)):
            sources[tap] = across + min(max(y + tap + 1 - bin_size, 0), height - 1) % across_ring * stride
        for phase in range(0, bin_size, spacing):
            _pool(rows, sources, taps, pooled + y % pooled_ring * stride, phase * group, used)
        top = y - 3 * bin_size
        if top >= 0 and top % step == 0:
            for bin_row in range(4):
                sources[bin_row] = pooled + (top + bin_row * bin_size) % pooled_ring * stride
            written = _gather(rows, sources, place[: width - 3 * bin_size], step, window, root, out, written)


@kernel
def _orient(gray: np.ndarray, y: int, margin: int, place: np.ndarray, scratch: np.ndarray, out: np.ndarray) -> None:
    """Write the 8 orientations of each pixel in row `y`, repeating the end pixels over the margins."""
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
        store(first, x, simd.where_less(squared, _FLAT, 0, simd.sqrt(squared)))
        store(second, x, _octants(dx, dy))

    for index in range(len(out)):
        out[index] = 0
    for padded_x in range(len(place)):
        x = min(max(padded_x - margin, 0), width - 1)
        lower = int(second[x])
        upper_share = (second[x] - np.float32(lower)) * first[x]
        out[np.uint64(place[padded_x] + (lower & 7))] = first[x] - upper_share
        out[np.uint64(place[padded_x] + ((lower + 1) & 7))] = upper_share


@inline
def _octants(dx: Any, dy: Any) -> Any:
    """The gradient's angle in eighths of a turn, never negative, by the cubic that VLFeat uses for atan2."""
    rise, run = simd.absolute(dy) + _EPSILON, simd.absolute(dx)
    ratio = (run - rise) / (run + rise)
    quadrant = simd.maximum(1 + (0.1821 * ratio * ratio - 0.9675) * ratio * (4 / math.pi), 0)
    half_turn = simd.where_less(dx, 0, 4 - quadrant, quadrant)
    return simd.where_less(dy, 0, 8 - half_turn, half_turn)


@kernel
def _pool(rows: np.ndarray, sources: np.ndarray, taps: np.ndarray, target: int, first: int, count: int) -> None:
    """rows[target + i] = sum over t of taps[t] * rows[sources[t] + i], for `count` i, rounded up to strips."""
    for start in range(first, first + count, _STRIP):
        a = b = c = d = simd.splat(0)
        for tap in range(len(taps)):
            weight, source = taps[tap], sources[tap] + start
            a += weight * load(rows, source)
            b += weight * load(rows, source + LANES)
            c += weight * load(rows, source + 2 * LANES)
            d += weight * load(rows, source + 3 * LANES)
        store(rows, target + start, a)
        store(rows, target + start + LANES, b)
        store(rows, target + start + 2 * LANES, c)
        store(rows, target + start + 3 * LANES, d)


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
