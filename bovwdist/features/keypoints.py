"""What keypoint detectors share. Their descriptors are bytes, which is also how they are stored.

A stored keypoint has its whole frame: x and y, then its blur as a fraction of the image's width, and its angle in
radians from the x axis towards the y axis.
"""

from typing import Annotated, ClassVar

import cv2
import numpy as np
from pydantic import Field

from bovwdist.features.base import Extractor
from bovwdist.features.descriptors import Descriptors


class KeypointExtractor(Extractor):
    max_points: Annotated[int, Field(ge=0, le=1_000_000)] = 0

    images_per_piece: ClassVar[int] = 256  # a whole shard


def detect(detector: cv2.Feature2D, gray: np.ndarray, max_points: int) -> Descriptors:
    """Detect and describe up to `max_points` of the strongest keypoints. A limit of 0 keeps them all."""
    keypoints, rows = detector.detectAndCompute(gray, None)  # SIFT's are floats, but whole numbers up to 255
    if not keypoints:
        return Descriptors(np.zeros((0, detector.descriptorSize()), np.uint8), np.zeros((0, 4), np.float32))
    points = (cv2.KeyPoint.convert(keypoints) + 0.5) / gray.shape[::-1]
    shapes = np.array([(keypoint.size, keypoint.angle) for keypoint in keypoints]) * (0.5 / gray.shape[1], np.pi / 180)
    found = Descriptors(rows.astype(np.uint8), np.hstack([points, shapes], dtype=np.float32))
    if not max_points:
        return found
    strongest_first = np.argsort([-keypoint.response for keypoint in keypoints], kind="stable")
    return found.take(strongest_first[:max_points])  # OpenCV overshoots on ties


def without_frames(keypoints: Descriptors) -> Descriptors:
    """Drop the keypoints' scales and angles, so that they have x and y alone as other descriptors do."""
    return Descriptors(keypoints.rows, keypoints.points[:, :2])
