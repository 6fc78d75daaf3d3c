"""Shrinking by area, as OpenCV's INTER_AREA does, which is several times slower for any factor but a whole one."""

import math

import cv2
import numpy as np

from bovwdist.simd import kernel


def resized(image: np.ndarray, long_side: int) -> np.ndarray:
    factor = long_side / max(image.shape[:2])
    height, width = (max(1, round(length * factor)) for length in image.shape[:2])
    if factor >= 1:
        return cv2.resize(image, (width, height), interpolation=cv2.INTER_CUBIC)
    return eight_bits(_means(image, height, width, image.shape[0] / height, image.shape[1] / width))


def shrunk(image: np.ndarray, factor: float) -> np.ndarray:
    """An 8-bit image at exactly `factor` times its size, in float32. The last row and column may cover less."""
    if factor == 1:
        return image.astype(np.float32, order="C")
    return _means(image, round(image.shape[0] * factor), round(image.shape[1] * factor), 1 / factor, 1 / factor)


def eight_bits(values: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(values)


def _means(image: np.ndarray, height: int, width: int, down: float, across: float) -> np.ndarray:
    out = np.empty((height, width, *image.shape[2:]), np.float32)
    rows = np.ascontiguousarray(image).reshape(len(image), -1)
    rows.flags.writeable = False  # as decoded images are; Numba would compile once more for the other kind
    _fill_means(rows, image.shape[1], down, across, out.reshape(height, -1))
    return out


@kernel
def _fill_means(image: np.ndarray, width: int, down: float, across: float, out: np.ndarray) -> None:
    planes = image.shape[1] // width
    tops, row_shares = _overlaps(len(image), len(out), down)
    lefts, shares = _overlaps(width, out.shape[1] // planes, across)
    line = np.empty((width + shares.shape[1]) * planes, np.float32)
    for y in range(len(out)):
        for x in range(len(line)):
            line[x] = 0
        for tap in range(min(row_shares.shape[1], len(image) - tops[y])):
            row, share = image[tops[y] + tap], row_shares[y, tap]
            for x in range(len(row)):
                line[x] += share * np.float32(row[x])
        for plane in range(planes):
            for tap in range(0, shares.shape[1], 3):
                for x in range(len(lefts)):
                    at, target = (lefts[x] + tap) * planes + plane, np.uint64(x * planes + plane)
                    mean = out[y, target] if tap else np.float32(0)
                    for step in range(3):
                        mean += shares[x, np.uint64(tap + step)] * line[np.uint64(at + step * planes)]
                    out[y, target] = mean


@kernel
def _overlaps(length: int, count: int, size: float) -> tuple[np.ndarray, np.ndarray]:
    """The first pixel of each of `count` cells, and the cell's shares of its pixels, filled up to whole threes."""
    firsts = np.empty(count, np.int64)
    shares = np.empty((count, 3 * math.ceil((math.ceil(size) + (size % 1 > 0)) / 3)), np.float32)
    for cell in range(count):
        start, end = cell * size, min((cell + 1) * size, length)
        firsts[cell] = int(start)
        for tap in range(shares.shape[1]):
            pixel = firsts[cell] + tap
            shares[cell, tap] = max(min(end, pixel + 1) - max(start, pixel), 0) / (end - start)
    return firsts, shares
