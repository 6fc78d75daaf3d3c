"""Keypoints as object search takes them: of the collection's images, and of a query."""

import math
from typing import NamedTuple

import numpy as np

from bovwdist.features.descriptors import Descriptors
from bovwdist.features.fast_sift import FastSift
from bovwdist.features.resizing import resized
from bovwdist.features.sift import sift_rows

CONTRAST = 0.01
# A query is also described at these fractions of its size, which is how an object looks within a larger scene.
_REDUCTIONS = (0.5, 0.35, 0.25)
_POINTS_PER_REDUCTION = 1 / 3  # of the whole query's most
_SMALLEST_REDUCTION = 96  # pixels
# In the negative of an image each keypoint points the other way, so its bins come in reverse.
_NEGATIVE_ORDER = np.arange(128).reshape(4, 4, 8)[::-1, ::-1].ravel()


class Keypoints(NamedTuple):
    rows: np.ndarray  # (n, 128) float32 RootSIFT
    frames: np.ndarray  # (n, 4) float32: x, y and sigma in units of the image's long side, and the angle

    def negative(self) -> "Keypoints":
        """Return the keypoints of the image's negative, in which light and dark are exchanged."""
        return Keypoints(self.rows[:, _NEGATIVE_ORDER], self.frames + np.array([0, 0, 0, math.pi], np.float32))


def extent_of(width: float, height: float) -> np.ndarray:
    """Return an image's width and height, in units of its long side."""
    return np.array([width, height], np.float32) / max(width, height, 1)


def from_stored(stored: Descriptors, extent: np.ndarray) -> Keypoints:
    width, height = extent
    return Keypoints(sift_rows(stored.rows, root=True), stored.points * np.array([width, height, width, 1], np.float32))


def of_query(rgb: np.ndarray, max_points: int) -> Keypoints:
    parts = [FastSift(contrast=CONTRAST, max_points=max_points).extract(rgb)]
    reduced = FastSift(contrast=CONTRAST, max_points=math.ceil(max_points * _POINTS_PER_REDUCTION))
    for factor in _REDUCTIONS:
        if (side := round(factor * max(rgb.shape[:2]))) >= _SMALLEST_REDUCTION:
            parts.append(reduced.extract(resized(rgb, side)))
    if not (found := [part for part in parts if len(part.rows)]):
        return Keypoints(np.zeros((0, 128), np.float32), np.zeros((0, 4), np.float32))
    return from_stored(Descriptors.joined(found), extent_of(rgb.shape[1], rgb.shape[0]))
