"""Verify a query's keypoint matches in several images, and find where the query lies in one of them."""

from typing import NamedTuple

import cv2
import numpy as np

from bovwdist.matching import verification
from bovwdist.matching.verification import FrameMatches

_PROPOSALS = 40
# An inlier lies within the sum of these from where it should: in the query's long sides; in its distance from the
# proposing match, which allows for a change of viewpoint; and in the image's long sides.
_QUERY_TOLERANCE, _RELATIVE_TOLERANCE, _IMAGE_TOLERANCE = 0.01, 0.15, 0.005
_GRID = 256  # points in one cell of this grid are the same point, under several angles or sizes
_FEWEST_FOR_PERSPECTIVE = 15
_PIXELS = 1000  # to a long side, for OpenCV's thresholds


class Pairs(NamedTuple):
    """Matches in several images, the heaviest of each first. Image i's are those from edges[i] to edges[i + 1]."""

    edges: np.ndarray
    query_frames: np.ndarray
    image_frames: np.ndarray
    weights: np.ndarray


def verify(pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight of each image's inliers, without the one that proposed them; and a mask of the inliers."""
    zooms = pairs.image_frames[:, 2] / pairs.query_frames[:, 2]
    matches = FrameMatches(
        pairs.edges,
        frames=np.stack([_affine_frames(pairs.query_frames), _affine_frames(pairs.image_frames)], axis=1),
        points=np.column_stack([_cells(pairs.query_frames), _cells(pairs.image_frames) + _GRID**2]),
        weights=pairs.weights,
        slack=(_QUERY_TOLERANCE * zooms + _IMAGE_TOLERANCE).astype(np.float32),
    )
    found = verification.verify(matches, _PROPOSALS, _RELATIVE_TOLERANCE)
    return np.maximum(found.totals - np.append(pairs.weights, np.float32(0))[found.proposers], 0), found.is_inlier


def mapping(query_points: np.ndarray, image_points: np.ndarray, extent: np.ndarray) -> np.ndarray:
    """Fit a homography from a query of this extent to the image.

    With few inliers, or wild ones, it is only a similarity.
    """
    if len(query_points) >= _FEWEST_FOR_PERSPECTIVE:
        found, agree = cv2.findHomography(query_points * _PIXELS, image_points * _PIXELS, cv2.RANSAC, _PIXELS / 100)
        if found is not None and agree.mean() > 0.5:
            to_pixels = np.diag([_PIXELS, _PIXELS, 1])
            homography = np.linalg.inv(to_pixels) @ found @ to_pixels
            depths = np.column_stack([corners(extent), np.ones(4)]) @ homography[2]
            if depths.min() > depths.max() / 3 and np.linalg.det(homography) > 0:
                return homography

    # As complex numbers, a similarity is a line.
    source, target = (points.astype(np.float64) @ np.array([1, 1j]) for points in (query_points, image_points))
    slope, shift = np.linalg.lstsq(np.column_stack([source, np.ones(len(source))]), target)[0]
    return np.array([[slope.real, -slope.imag, shift.real], [slope.imag, slope.real, shift.imag], [0, 0, 1]])


def corners(extent: np.ndarray) -> np.ndarray:
    """Clockwise from the top left."""
    return np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * extent


def mapped(points: np.ndarray, homography: np.ndarray) -> np.ndarray:
    moved = np.column_stack([points, np.ones(len(points))]) @ homography.T
    return moved[:, :2] / moved[:, 2:]


def _cells(frames: np.ndarray) -> np.ndarray:
    x, y = np.minimum(frames[:, :2] * _GRID, _GRID - 1).astype(np.int32).T
    return y * _GRID + x


def _affine_frames(frames: np.ndarray) -> np.ndarray:
    """Turn rows of x, y, scale and angle into frames of two axes and a centre."""
    x, y, scale, angle = frames.T
    cosine, sine = scale * np.cos(angle), scale * np.sin(angle)
    return np.column_stack([cosine, -sine, x, sine, cosine, y]).astype(np.float32).reshape(-1, 2, 3)
