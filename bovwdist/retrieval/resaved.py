"""Whether one picture is another, resized or saved again. Such a pair must not lie across a split.

A short signature proposes the closest pairs, at a cost that grows about as the collection does. The pixels decide.
"""

from functools import lru_cache

import cv2
import numpy as np

from bovwdist.normalization import unit_rows
from bovwdist.retrieval.geometry import disagreement

_FREQUENCIES = 5  # along each axis
SIGNATURE_WIDTH = _FREQUENCIES**2 - 1
_RADIUS = 0.12  # between signatures, which have unit length; a copy is typically 0.01 away
_NEIGHBOURS = 4  # larger groups join up through their members
_SLACK = 2  # the tree is only sure to find pairs within a third of the radius, and so prunes far more
COMPARED_SIDE = 384  # where the words on two copies of one form differ
_LEAST_AGREEMENT, _WORST_TILE = 0.85, 0.35
_WORST_TINT = 4  # levels of chroma, over an 8 x 8 grid, since JPEG blurs any finer colour
_SAME_FRAME = np.array([[1.0, 0, 0], [0, 1, 0]])


def signature(rgb: np.ndarray) -> np.ndarray:
    """The lowest cosine moments of the brightness, which no change of size or shape alters. Zero if it is flat."""
    gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
    moments = _cosines(gray.shape[0]) @ gray @ _cosines(gray.shape[1]).T
    # A photograph's moments fall with their frequency, and the lowest would otherwise decide alone.
    whitened = (moments * np.hypot(*np.indices(moments.shape, np.float32))).ravel()[1:]
    return unit_rows(whitened) if np.abs(whitened).max() > 0.01 else np.zeros_like(whitened)


@lru_cache(maxsize=512)
def _cosines(length: int) -> np.ndarray:
    centres = (np.arange(length) + 0.5) / length
    return (np.cos(np.pi * np.arange(_FREQUENCIES)[:, None] * centres) / length).astype(np.float32)


def closest_pairs(signatures: np.ndarray) -> np.ndarray:
    """(pairs, 2) indices, each pair once."""
    from scipy.spatial import KDTree

    indices = np.flatnonzero(signatures.any(axis=1))
    indices = indices[KDTree(signatures[indices]).indices]  # in the tree's own order, queries stay in cache
    points = signatures[indices]
    _, nearest = KDTree(points).query(points, _NEIGHBOURS + 1, eps=_SLACK, distance_upper_bound=_RADIUS)
    first, rank = np.nonzero((nearest < len(points)) & (nearest != np.arange(len(points))[:, None]))
    return np.unique(np.sort(indices[np.column_stack([first, nearest[first, rank]])], axis=1), axis=0)


def is_resaved(a: np.ndarray, b: np.ndarray) -> bool:
    """Both are compared whole, at the size of the smaller. Two shots of a burst differ in some tile."""
    size = min(a.shape[1], b.shape[1]), min(a.shape[0], b.shape[0])
    a, b = (cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in (a, b))
    if not _colours_agree(a, b) or not (measured := disagreement(a, b, _SAME_FRAME)):
        return False
    agreement, worst_tile, _ = measured
    return agreement > _LEAST_AGREEMENT and worst_tile < _WORST_TILE


def _colours_agree(a: np.ndarray, b: np.ndarray) -> bool:
    """A copy that was saved in grey has none to differ in."""
    small = (cv2.resize(image, (8, 8), interpolation=cv2.INTER_AREA) for image in (a, b))
    first, second = (cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb)[..., 1:].astype(int) - 128 for image in small)
    return not (first.any() and second.any()) or np.abs(first - second).mean() <= _WORST_TINT


def first_of_group(pairs: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` items, the lowest that a chain of pairs joins it to."""
    first = np.arange(count)
    while len(apart := pairs[first[pairs[:, 0]] != first[pairs[:, 1]]]):
        ends = first[apart]
        np.minimum.at(first, ends.max(axis=1), ends.min(axis=1))
        while (first != first[first]).any():
            first = first[first]
    return first
