"""Match the keypoints of two images directly, without an inverted file, and verify the matches."""

import numpy as np

from bovwdist.retrieval.objects import geometry
from bovwdist.retrieval.objects.keypoints import Keypoints

FEWEST_INLIERS = 10  # chance seldom gives one map this many
_RATIO = 0.8  # Lowe's, between the nearest descriptor and the next


def matches(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the index pairs of RootSIFT rows that are each other's nearest by a clear margin, the clearest first."""
    if min(len(a), len(b)) < 2:
        return np.zeros((0, 2), np.int64)
    closeness, rows = a @ b.T, np.arange(len(a))
    nearest = closeness.argmax(axis=1)
    best = closeness[rows, nearest]
    is_mutual = best >= closeness.max(axis=0)[nearest]
    closeness[rows, nearest] = -1
    ratios = (1 - best) / np.maximum(1 - closeness.max(axis=1), 1e-6)
    kept = np.flatnonzero(is_mutual & (ratios < _RATIO**2))
    return np.column_stack([rows, nearest])[kept[np.argsort(ratios[kept], kind="stable")]]


def inliers(a: Keypoints, b: Keypoints) -> tuple[np.ndarray, np.ndarray]:
    """Return the places in `a` and in `b` of the matches that one change of viewpoint explains."""
    in_a, in_b = matches(a.rows, b.rows).T
    pairs = geometry.Pairs(np.array([0, len(in_a)]), a.frames[in_a], b.frames[in_b], np.ones(len(in_a), np.float32))
    _, is_inlier = geometry.verify(pairs)
    return pairs.query_frames[is_inlier, :2], pairs.image_frames[is_inlier, :2]
