"""Which of an image's matches agree on where the query lies in it.

One pair of frames gives a whole similarity: a shift, a zoom and a turn. Each of the best matches proposes its own.
"""

from typing import NamedTuple

import cv2
import numpy as np

from bovwdist.simd import kernel

_PROPOSALS = 40
# An inlier lies within the sum of these from where it should: in the query's long sides; in its distance from the
# proposing match, which allows for a change of viewpoint; and in the image's long sides.
_QUERY_TOLERANCE, _RELATIVE_TOLERANCE, _IMAGE_TOLERANCE = 0.01, 0.15, 0.005
_ZOOM_TOLERANCE = 1.73
_LEAST_COSINE = 0.85  # between the two turns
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
    """Each image's support, which is the weight of its inliers but for the one that proposed them; and their mask."""
    zooms = pairs.image_frames[:, 2] / pairs.query_frames[:, 2]
    turns = pairs.image_frames[:, 3] - pairs.query_frames[:, 3]
    changes = np.column_stack([zooms, np.cos(turns), np.sin(turns)])
    cells = np.column_stack([_cells(pairs.query_frames), _cells(pairs.image_frames) + _GRID**2])
    support = np.zeros(len(pairs.edges) - 1, np.float32)
    is_inlier = np.zeros(len(pairs.weights), bool)
    _best_proposals(pairs, changes, cells, np.full(2 * _GRID**2, -1, np.int32), support, is_inlier)
    return support, is_inlier


def mapping(query_points: np.ndarray, image_points: np.ndarray, extent: np.ndarray) -> np.ndarray:
    """A homography from the query, of this extent, to the image. With few inliers, or wild ones, only a similarity."""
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


@kernel
def _best_proposals(
    pairs: Pairs, changes: np.ndarray, cells: np.ndarray, taken: np.ndarray, support: np.ndarray, is_inlier: np.ndarray
) -> None:
    """`taken` has the last trial in which each cell was an inlier's, so that a point counts once."""
    edges, in_query, in_image, weights = pairs
    trial = 0
    for image in range(len(support)):
        first, end = edges[image], edges[image + 1]
        last_proposal = min(end, first + _PROPOSALS)
        best = first
        for turn in range(first, last_proposal + (end > first)):
            is_final = turn == last_proposal  # the best is tried once more, to mark its inliers
            proposer = best if is_final else turn
            zoom, cosine, sine = changes[proposer, 0], changes[proposer, 1], changes[proposer, 2]
            total = -weights[proposer]
            trial += 1
            for match in range(first, end):
                ratio = changes[match, 0] / zoom
                turns_alike = changes[match, 1] * cosine + changes[match, 2] * sine > _LEAST_COSINE
                if not (turns_alike and 1 / _ZOOM_TOLERANCE < ratio < _ZOOM_TOLERANCE):
                    continue
                x = zoom * (in_query[match, 0] - in_query[proposer, 0])
                y = zoom * (in_query[match, 1] - in_query[proposer, 1])
                miss_x = in_image[match, 0] - in_image[proposer, 0] - (cosine * x - sine * y)
                miss_y = in_image[match, 1] - in_image[proposer, 1] - (sine * x + cosine * y)
                tolerance = _QUERY_TOLERANCE * zoom + _RELATIVE_TOLERANCE * np.sqrt(x * x + y * y) + _IMAGE_TOLERANCE
                is_new = taken[cells[match, 0]] != trial and taken[cells[match, 1]] != trial
                if is_new and miss_x * miss_x + miss_y * miss_y < tolerance * tolerance:
                    taken[cells[match, 0]] = taken[cells[match, 1]] = trial
                    total += weights[match]
                    is_inlier[match] = is_final
            if total > support[image]:
                support[image], best = total, proposer
