"""Shrinking by area, as OpenCV's INTER_AREA does, which is several times slower for any factor but a whole one."""

import math
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from bovwdist.simd import kernel
from bovwdist.sizes import long_side_for


def resized(image: np.ndarray, long_side: int) -> np.ndarray:
    factor = long_side / max(image.shape[:2])
    height, width = (max(1, round(length * factor)) for length in image.shape[:2])
    if factor >= 1:
        return cv2.resize(image, (width, height), interpolation=cv2.INTER_CUBIC)
    return eight_bits(_means(image, height, width, image.shape[0] / height, image.shape[1] / width))


def no_larger_than(image: np.ndarray, side: int) -> np.ndarray:
    """Reduce an image to `side` as decoding would, so a panorama may stay longer."""
    long_side = long_side_for(image.shape[:2], side)
    return resized(image, long_side) if max(image.shape[:2]) > long_side else image


def shrunk(image: np.ndarray, factor: float) -> np.ndarray:
    """Return an 8-bit image at exactly `factor` times its size, in float32. The last row and column may cover less."""
    if factor == 1:
        return image.astype(np.float32, order="C")
    return _means(image, round(image.shape[0] * factor), round(image.shape[1] * factor), 1 / factor, 1 / factor)


def eight_bits(values: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(values)


def _means(image: np.ndarray, height: int, width: int, down: float, across: float) -> np.ndarray:
    """Return the mean of each cell of `down` by `across` pixels."""
    out = np.empty((height, width, *image.shape[2:]), np.float32)
    rows = np.ascontiguousarray(image).reshape(len(image), -1)
    rows.flags.writeable = False  # as decoded images are; Numba would compile once more for the other kind
    row_taps = _taps(image.shape[0], height, down)
    column_taps = _taps(image.shape[1], width, across)
    planes = rows.shape[1] // image.shape[1]
    line = np.empty((image.shape[1] + column_taps.weights.shape[1]) * planes, np.float32)
    _fill_means(rows, planes, row_taps, column_taps, line, out.reshape(height, -1))
    return out


class _Taps(NamedTuple):
    """Along one axis, the pixels that each cell covers."""

    firsts: np.ndarray  # (cells,)
    weights: np.ndarray  # (cells, taps), filled up to whole threes


@lru_cache(maxsize=1024)
def _taps(length: int, count: int, size: float) -> _Taps:
    starts = np.arange(count)[:, None] * size
    ends = np.minimum(np.arange(1, count + 1)[:, None] * size, length)
    most_pixels = math.ceil(size) + (size % 1 > 0)
    pixels = starts.astype(np.int64) + np.arange(3 * math.ceil(most_pixels / 3))
    overlaps = np.maximum(np.minimum(ends, pixels + 1) - np.maximum(starts, pixels), 0)
    return _Taps(pixels[:, 0].copy(), (overlaps / (ends - starts)).astype(np.float32))


@kernel
def _fill_means(
    image: np.ndarray, planes: int, row_taps: _Taps, column_taps: _Taps, line: np.ndarray, out: np.ndarray
) -> None:
    """Fill each row of `out` with area means, by summing down into `line` and then across."""
    tops, row_weights = row_taps
    lefts, weights = column_taps
    for y in range(len(out)):
        for x in range(len(line)):
            line[x] = 0
        for tap in range(min(row_weights.shape[1], len(image) - tops[y])):
            row = image[tops[y] + tap]
            weight = row_weights[y, tap]
            for x in range(len(row)):
                line[x] += weight * np.float32(row[x])
        for plane in range(planes):
            for tap in range(0, weights.shape[1], 3):
                for x in range(len(lefts)):
                    source = (lefts[x] + tap) * planes + plane
                    target = np.uint64(x * planes + plane)
                    mean = out[y, target] if tap else np.float32(0)
                    for step in range(3):
                        mean += weights[x, np.uint64(tap + step)] * line[np.uint64(source + step * planes)]
                    out[y, target] = mean
