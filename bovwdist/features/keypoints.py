"""OpenCV's detectors. Their descriptors are bytes, which is also how they are stored."""

import cv2
import numpy as np

from bovwdist.features.descriptors import Descriptors

_ORB_DEFAULT_POINTS = 500
_ORB_PATCH = 31
# A descriptor is aligned with its keypoint, so a mirror reverses its rows of bins and negates its angles.
_MIRROR_ORDER = np.arange(128).reshape(4, 4, 8)[::-1, :, -np.arange(8) % 8].ravel()


def sift_bytes(gray: np.ndarray, max_points: int, contrast: float) -> tuple[np.ndarray, np.ndarray]:
    """(n, 128) uint8 rows, scaled to a length of about 512, and their points."""
    detector = cv2.SIFT.create(max_points, 3, contrast, 10, 1.6, cv2.CV_8U)
    return _detect(detector, gray, max_points, 128)


def orb_bytes(gray: np.ndarray, max_points: int) -> tuple[np.ndarray, np.ndarray]:
    """(n, 32) uint8 rows of 256 bits each, and their points."""
    max_points = max_points or _ORB_DEFAULT_POINTS
    # OpenCV's border of a whole patch leaves little of a small image; it mirrors the edge, so half is enough.
    detector = cv2.ORB.create(max_points, edgeThreshold=_ORB_PATCH // 2 + 1, patchSize=_ORB_PATCH)
    return _detect(detector, gray, max_points, 32)


def _detect(detector: cv2.Feature2D, gray: np.ndarray, max_points: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    keypoints, rows = detector.detectAndCompute(gray, None)
    if not keypoints:
        return np.zeros((0, width), np.uint8), np.zeros((0, 2), np.float32)
    points = ((cv2.KeyPoint.convert(keypoints) + 0.5) / gray.shape[::-1]).astype(np.float32)
    if max_points:  # OpenCV overshoots on ties
        strongest = np.argsort([-keypoint.response for keypoint in keypoints], kind="stable")[:max_points]
        rows, points = rows[strongest], points[strongest]
    return rows, points


def mirrored(sift: Descriptors) -> Descriptors:
    """The SIFT keypoints of the image flipped from left to right."""
    return Descriptors(sift.rows[:, _MIRROR_ORDER], np.abs(sift.points - np.array([1, 0], np.float32)))


def sift_rows(packed: np.ndarray, root: bool) -> np.ndarray:
    rows = packed.astype(np.float32)
    if root:
        return np.sqrt(rows / np.maximum(rows.sum(axis=1, keepdims=True), 1))
    return rows / np.float32(512)


def orb_rows(packed: np.ndarray) -> np.ndarray:
    """One coordinate per bit, at unit length. Squared distance is then the Hamming distance over 64."""
    return (np.unpackbits(packed, axis=1).astype(np.float32) - np.float32(0.5)) / np.float32(8)
