"""Affine maps between images: converting them, fitting them to points, and sampling through them.

A *mapping* is a (2, 3) affine map between fractions of two images' sides, so it holds at any size. A *warp* is the
same map as a (3, 3) matrix between their pixels.
"""

import numpy as np

from bovwdist.simd import subroutine

SAME_FRAME = np.array([[1.0, 0, 0], [0, 1, 0]])
_FLIPS = np.array([[[x, 0, x < 0], [0, y, y < 0]] for y in (1, -1) for x in (1, -1)], float)
FLIPS_AND_TURNS = np.concatenate([_FLIPS, _FLIPS[:, ::-1]])  # the mappings that keep the frame; the first is SAME_FRAME
CORNERS = np.array([[0, 1, 0, 1], [0, 0, 1, 1], [1, 1, 1, 1]])


def warp_of(mapping: np.ndarray, source: tuple[int, ...], target: tuple[int, ...]) -> np.ndarray:
    """Return the warp between images of these shapes."""
    return _to_pixels(target) @ square(mapping) @ _from_pixels(source)


def mapping_of(warp: np.ndarray, source: tuple[int, ...], target: tuple[int, ...]) -> np.ndarray:
    """Return the mapping for a warp between images of these shapes."""
    return (_from_pixels(target) @ warp @ _to_pixels(source))[:2]


def square(mapping: np.ndarray) -> np.ndarray:
    """Return an affine map as a (3, 3) matrix, which can be multiplied and inverted."""
    return np.concatenate([mapping[:2], [[0, 0, 1.0]]])


def area_ratio(affine: np.ndarray) -> float:
    """Return the factor by which a mapping or a warp changes areas."""
    return abs(float(affine[0, 0] * affine[1, 1] - affine[0, 1] * affine[1, 0]))


def zoom_of(mapping: np.ndarray, source: tuple[int, ...], target: tuple[int, ...]) -> float:
    """Return how many of the target's pixels span one of the source's, for images of these shapes."""
    return float(np.sqrt(area_ratio(mapping) * target[0] * target[1] / (source[0] * source[1])))


def corner_distance(mapping: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return how far apart two mappings put any corner, in fractions of a side. `other` may hold several."""
    return np.abs((mapping - other) @ CORNERS).max(axis=(-2, -1))


def _to_pixels(shape: tuple[int, ...]) -> np.ndarray:
    return np.array([[shape[1], 0, -0.5], [0, shape[0], -0.5], [0, 0, 1]])


def _from_pixels(shape: tuple[int, ...]) -> np.ndarray:
    return np.array([[1 / shape[1], 0, 0.5 / shape[1]], [0, 1 / shape[0], 0.5 / shape[0]], [0, 0, 1]])


@subroutine
def add_point(x: float, y: float, u: float, v: float, weight: float, sums: np.ndarray) -> None:
    """Add the point (x, y), which should go to (u, v), to the (3, 5) normal equations of an affine map."""
    for row, left in enumerate((x, y, 1.0)):
        for column, right in enumerate((x, y, 1.0, u, v)):
            sums[row, column] += weight * left * right


@subroutine
def solve(sums: np.ndarray, affine: np.ndarray) -> None:
    """Solve the normal equations into `affine` by Gauss-Jordan elimination, which overwrites them."""
    for pivot in range(3):
        for row in range(3):
            factor = sums[row, pivot] / sums[pivot, pivot] if row != pivot else 0.0
            for column in range(5):
                sums[row, column] -= factor * sums[pivot, column]
    for row in range(2):
        for column in range(3):
            affine[row, column] = sums[column, 3 + row] / sums[column, column]


@subroutine
def sample_patch(image: np.ndarray, width: int, frame: np.ndarray, patch: np.ndarray) -> None:
    """Interpolate a square patch. `frame` maps it, as a unit square around the origin, to the image's pixels.

    The image's rows may be longer than its `width`. Its edges are repeated.
    """
    last_x, last_y = np.float32(width - 1.001), np.float32(len(image) - 1.001)
    step = np.float32(1 / len(patch))
    first = (step - np.float32(1)) / np.float32(2)
    for row in range(len(patch)):
        down = first + np.float32(row) * step
        row_x, row_y = frame[0, 2] + down * frame[0, 1], frame[1, 2] + down * frame[1, 1]
        for column in range(len(patch)):
            across = first + np.float32(column) * step
            x = min(max(row_x + across * frame[0, 0], np.float32(0)), last_x)
            y = min(max(row_y + across * frame[1, 0], np.float32(0)), last_y)
            left, top = np.uint32(np.int32(x)), np.uint32(np.int32(y))
            right, bottom = np.uint32(left + 1), np.uint32(top + 1)
            fraction = x - np.float32(np.int32(x))
            upper = image[top, left] + fraction * (image[top, right] - image[top, left])
            lower = image[bottom, left] + fraction * (image[bottom, right] - image[bottom, left])
            patch[row, column] = upper + (y - np.float32(np.int32(y))) * (lower - upper)
