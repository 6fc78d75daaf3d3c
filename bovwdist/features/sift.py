"""Lowe's SIFT keypoints, from OpenCV."""

from typing import ClassVar, Self

import cv2
import numpy as np

from bovwdist.features.base import to_gray
from bovwdist.features.descriptors import Descriptors, LazyDescriptors
from bovwdist.features.keypoints import KeypointExtractor, detect, without_frames
from bovwdist.settings import Positive

_OCTAVE_LAYERS, _EDGE_THRESHOLD, _SIGMA = 3, 10, 1.6  # Lowe's
STORED_LENGTH = 512  # OpenCV scales a descriptor to about this, so that bytes hold it


class Sift(KeypointExtractor):
    kind: str = "sift"
    contrast: Positive = 0.04
    root: bool = False
    mirror: bool = False

    width: ClassVar[int] = 128
    # A descriptor is aligned with its keypoint, so a mirror reverses its rows of bins and negates its angles.
    mirror_order: ClassVar = np.arange(128).reshape(4, 4, 8)[::-1, :, -np.arange(8) % 8].ravel()

    def compute(self, rgb: np.ndarray) -> Descriptors:
        detector = cv2.SIFT.create(self.max_points, _OCTAVE_LAYERS, self.contrast, _EDGE_THRESHOLD, _SIGMA)
        return detect(detector, to_gray(rgb), self.max_points)

    def unpack(self, stored: Descriptors) -> Descriptors:
        stored = without_frames(stored)
        if self.mirror:
            stored = Descriptors.joined([stored, mirrored(stored)])
        return Descriptors(sift_rows(stored.rows, self.root), stored.points)

    def _frames_of(self, computed: LazyDescriptors) -> np.ndarray:
        frames = computed.points
        if not (self.mirror and len(frames)):
            return frames
        x, y, scale, angle = frames.T
        return np.concatenate([frames, np.column_stack([1 - x, y, scale, (np.pi - angle) % (2 * np.pi)])])

    def as_stored(self) -> Self:
        return self.model_copy(update={"root": False, "mirror": False})

    def at_one_scale(self) -> Self:
        return self.model_copy(update={"mirror": False})


def mirrored(sift: Descriptors) -> Descriptors:
    """Return the SIFT keypoints of the image flipped from left to right."""
    return Descriptors(sift.rows[:, Sift.mirror_order], np.abs(sift.points - np.array([1, 0], np.float32)))


def sift_rows(stored: np.ndarray, root: bool) -> np.ndarray:
    """Unit vectors of float32. With `root`, Arandjelović and Zisserman's RootSIFT."""
    rows = stored.astype(np.float32)
    if root:
        return np.sqrt(rows / np.maximum(rows.sum(axis=1, keepdims=True), 1))
    return rows / np.float32(STORED_LENGTH)
