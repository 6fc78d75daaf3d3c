"""ORB keypoints, from OpenCV. A descriptor is 256 bits."""

import cv2
import numpy as np

from bovwdist.features.base import to_gray
from bovwdist.features.descriptors import Descriptors
from bovwdist.features.keypoints import KeypointExtractor, detect, without_frames

_DEFAULT_POINTS = 500
_PATCH_SIDE = 31


class Orb(KeypointExtractor):
    kind: str = "orb"

    def compute(self, rgb: np.ndarray) -> Descriptors:
        max_points = self.max_points or _DEFAULT_POINTS
        # OpenCV's border of a whole patch leaves little of a small image; it mirrors the edge, so half is enough.
        detector = cv2.ORB.create(max_points, edgeThreshold=_PATCH_SIDE // 2 + 1, patchSize=_PATCH_SIDE)
        return detect(detector, to_gray(rgb), max_points)

    def unpack(self, stored: Descriptors) -> Descriptors:
        """Give each bit a coordinate, at unit length. Squared distance is then the Hamming distance over 64."""
        bits = np.unpackbits(stored.rows.astype(np.uint8, copy=False), axis=1)
        return Descriptors((bits.astype(np.float32) - np.float32(0.5)) / np.float32(8), without_frames(stored).points)
