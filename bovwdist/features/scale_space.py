"""Lowe's detector: the extrema of differences of Gaussians, over position and scale.

The image is doubled first. Each octave then has six layers, whose blur doubles in three steps.
"""

import math
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from bovwdist.features.gradients import WHITE
from bovwdist.simd import aligned, inline, kernel, simd, subroutine
from bovwdist.simd.simd import LANES, load, store

STEPS = 3  # of blur in an octave
SIGMA = 1.6  # of an octave's first layer, in its own pixels
_LAYERS = STEPS + 3
_CAMERA_SIGMA = 0.5  # that any image is taken to have
_BORDER = 5
_EDGE_RATIO = 10  # between the two curvatures, past which an extremum lies on an edge
_MOST_MOVES = 5
_SPAN = 2 * LANES  # pixels that are blurred at once, so that four sums hide each other's latency
_REACH = 3  # of a Gaussian filter, in deviations


class Octave(NamedTuple):
    layers: np.ndarray  # (6, height, stride) float32
    width: int
    extrema: np.ndarray  # (n, 4) float32: x, y, the layer with its fraction, and the contrast


def octaves(gray: np.ndarray, contrast: float) -> Iterator[Octave]:
    """Yield an image's octaves, the finest first.

    Pixel p of octave n is pixel p * 2**n of the doubled image. `contrast` has OpenCV's meaning.
    """
    doubled = cv2.resize(gray.astype(np.float32), None, fx=2, fy=2, interpolation=cv2.INTER_LINEAR)
    return octaves_from(doubled, 2 * _CAMERA_SIGMA, SIGMA, contrast)


def octaves_from(first: np.ndarray, blur: float, sigma: float, contrast: float) -> Iterator[Octave]:
    """Yield the octaves of an image that has the finest one's size. Its `blur` is first raised to `sigma`."""
    threshold = contrast * WHITE / STEPS
    while min(first.shape) > 2 * _BORDER + 2:
        height, width = first.shape
        stride = -(-width // _SPAN) * _SPAN + LANES  # the spare vector is read past a row's end
        rows = aligned(_LAYERS * height + 3 * (STEPS + 2), stride)
        layers = rows[: _LAYERS * height].reshape(_LAYERS, height, stride)
        ring = rows[_LAYERS * height :].reshape(3, STEPS + 2, stride)
        found = np.empty((height * width // 8, 4), np.float32)
        count = _fill_octave(np.ascontiguousarray(first), *_filters(blur, sigma), threshold, layers, ring, found)
        yield Octave(layers, width, found[:count])
        first, blur = layers[STEPS, ::2, :width:2], sigma


@cache
def _filters(blur: float, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the taps of the filter that makes each layer, one after another, and where each filter starts and ends.

    The first has no taps if the image already has its blur.
    """
    sigmas = [blur, *(sigma * 2 ** (layer / STEPS) for layer in range(_LAYERS))]
    filters = [_filter(before, after) if before < after else np.zeros(0) for before, after in pairwise(sigmas)]
    return np.concatenate(filters, dtype=np.float32), np.cumsum([0, *map(len, filters)])


def _filter(before: float, after: float) -> np.ndarray:
    """Return the middle and one side of the Gaussian that takes one blur to the other."""
    sigma = math.sqrt(after**2 - before**2)
    side = np.exp(-0.5 * (np.arange(math.ceil(_REACH * sigma) + 1) / sigma) ** 2)
    return (side / (2 * side.sum() - 1)).astype(np.float32)


@kernel
def _fill_octave(
    image: np.ndarray,
    taps: np.ndarray,
    edges: np.ndarray,
    threshold: float,
    layers: np.ndarray,
    ring: np.ndarray,
    found: np.ndarray,
) -> int:
    """Blur the image into the layers, and list their extrema. Return how many there are."""
    height, width = image.shape
    needs_blur = edges[1] > 0
    start = layers[int(needs_blur)]
    for y in range(height):
        for x in range(start.shape[1]):
            start[y, x] = image[y, x] if x < width else 0
    line = np.zeros(start.shape[1] + 2 * LANES, np.float32)
    for layer in range(0 if needs_blur else 1, _LAYERS):
        _blur(layers[abs(layer - 1)], width, taps[edges[layer] : edges[layer + 1]], line, layers[layer])
    return _find_extrema(layers, width, threshold, ring, found)


@subroutine
def _blur(source: np.ndarray, width: int, taps: np.ndarray, line: np.ndarray, out: np.ndarray) -> None:
    """Blur a plane. Each row is filtered down into the middle of `line`, and from there across. Edges are mirrored."""
    height, stride = source.shape
    for y in range(height):
        for x in range(0, width, _SPAN):
            first = load(source, y * stride + x) * taps[0]
            second = load(source, y * stride + x + LANES) * taps[0]
            for tap in range(1, len(taps)):
                above = abs(y - tap) * stride + x
                below = (height - 1 - abs(height - 1 - y - tap)) * stride + x
                first += (load(source, above) + load(source, below)) * taps[tap]
                second += (load(source, above + LANES) + load(source, below + LANES)) * taps[tap]
            store(line, LANES + x, first)
            store(line, 2 * LANES + x, second)
        for tap in range(1, len(taps)):
            line[LANES - tap] = line[LANES + tap]
            line[LANES + width - 1 + tap] = line[LANES + width - 1 - tap]
        for x in range(0, width, _SPAN):
            first = load(line, LANES + x) * taps[0]
            second = load(line, 2 * LANES + x) * taps[0]
            for tap in range(1, len(taps)):
                first += (load(line, LANES + x - tap) + load(line, LANES + x + tap)) * taps[tap]
                second += (load(line, 2 * LANES + x - tap) + load(line, 2 * LANES + x + tap)) * taps[tap]
            store(out, y * stride + x, first)
            store(out, y * stride + x + LANES, second)
        store(out, (y + 1) * stride - LANES, simd.splat(0))


@subroutine
def _find_extrema(layers: np.ndarray, width: int, threshold: float, ring: np.ndarray, found: np.ndarray) -> int:
    """List the extrema in `found`, and return their number.

    `ring` is room for the last three rows of each difference.
    """
    _, height, stride = layers.shape
    count = 0
    for newest in range(_BORDER - 1, height - _BORDER + 1):
        for layer in range(STEPS + 2):
            source, target = (layer * height + newest) * stride, (newest % 3 * (STEPS + 2) + layer) * stride
            for x in range(0, stride, LANES):
                store(ring, target + x, load(layers, source + height * stride + x) - load(layers, source + x))
        y = newest - 1
        for layer in range(1, STEPS + 1 if y >= _BORDER else 0):
            above = ((y - 1) % 3 * (STEPS + 2) + layer) * stride
            here = (y % 3 * (STEPS + 2) + layer) * stride
            below = (newest % 3 * (STEPS + 2) + layer) * stride
            for x in range(_BORDER, width - _BORDER, LANES):
                value = load(ring, here + x)
                low, high = _range_of_three(ring, above + x, here + x, below + x, value, value)
                extreme = simd.lanes_at_most(high, value) | simd.lanes_at_most(value, low)
                extreme &= simd.lanes_below(threshold / 2, simd.absolute(value))
                if not extreme:  # most end here, in their own layer
                    continue
                for shift in range(-stride, 2 * stride, 2 * stride):
                    low, high = _range_of_three(ring, above + shift + x, here + shift + x, below + shift + x, low, high)
                extreme &= simd.lanes_at_most(high, value) | simd.lanes_at_most(value, low)
                while extreme and count < len(found):
                    column = x + simd.lowest_set_bit(extreme)
                    extreme &= extreme - 1
                    if column < width - _BORDER:
                        count += _refine(layers, width, layer, y, column, threshold, found[count])
    return count


@inline
def _range_of_three(ring: np.ndarray, above: int, here: int, below: int, low: object, high: object) -> tuple:
    """Widen `low` and `high` by three rows of three columns."""
    for shift in range(-1, 2):
        a, b, c = load(ring, above + shift), load(ring, here + shift), load(ring, below + shift)
        low = simd.minimum(simd.minimum(a, b), simd.minimum(c, low))
        high = simd.maximum(simd.maximum(a, b), simd.maximum(c, high))
    return low, high


@subroutine
def _difference(layers: np.ndarray, layer: int, y: int, x: int) -> float:
    row, column = np.uint64(y), np.uint64(x)
    return layers[np.uint64(layer + 1), row, column] - layers[np.uint64(layer), row, column]


@subroutine
def _refine(layers: np.ndarray, width: int, layer: int, y: int, x: int, threshold: float, out: np.ndarray) -> bool:
    """Move to the peak of a quadratic through the neighbours. False if that is faint, on an edge, or out of bounds."""
    d = _difference
    for _ in range(_MOST_MOVES):
        value = d(layers, layer, y, x)
        left, right = d(layers, layer, y, x - 1), d(layers, layer, y, x + 1)
        up, down = d(layers, layer, y - 1, x), d(layers, layer, y + 1, x)
        finer, coarser = d(layers, layer - 1, y, x), d(layers, layer + 1, y, x)
        gx, gy, gs = (right - left) / 2, (down - up) / 2, (coarser - finer) / 2
        xx, yy, ss = left + right - 2 * value, up + down - 2 * value, finer + coarser - 2 * value
        xy = xs = ys = 0.0
        for a in range(-1, 2, 2):
            for b in range(-1, 2, 2):
                xy += a * b * d(layers, layer, y + a, x + b) / 4
                xs += a * b * d(layers, layer + a, y, x + b) / 4
                ys += a * b * d(layers, layer + a, y + b, x) / 4

        # The offset is minus the inverse Hessian times the gradient, by Cramer's rule.
        c_xx, c_xy, c_xs = yy * ss - ys * ys, xs * ys - xy * ss, xy * ys - xs * yy
        c_yy, c_ys, c_ss = xx * ss - xs * xs, xy * xs - xx * ys, xx * yy - xy * xy
        determinant = xx * c_xx + xy * c_xy + xs * c_xs
        dx = -(c_xx * gx + c_xy * gy + c_xs * gs) / determinant
        dy = -(c_xy * gx + c_yy * gy + c_ys * gs) / determinant
        ds = -(c_xs * gx + c_ys * gy + c_ss * gs) / determinant
        if abs(dx) < 0.5 and abs(dy) < 0.5 and abs(ds) < 0.5:
            out[0], out[1], out[2] = x + dx, y + dy, layer + ds
            out[3] = abs(value + (gx * dx + gy * dy + gs * ds) / 2)
            return out[3] >= threshold and (xx + yy) ** 2 * _EDGE_RATIO < (_EDGE_RATIO + 1) ** 2 * c_ss
        if not abs(dx) + abs(dy) + abs(ds) < width:  # NaN too
            return False
        x, y, layer = x + round(dx), y + round(dy), layer + round(ds)
        if not (1 <= layer <= STEPS and _BORDER <= x < width - _BORDER and _BORDER <= y < layers.shape[1] - _BORDER):
            return False
    return False
