"""Whether two pictures show the same thing: keypoint matches that agree on one map between them."""

import cv2
import numpy as np

from bovwdist.features.descriptors import Descriptors
from bovwdist.features.sift import sift_rows

FEWEST_INLIERS = 10  # chance seldom gives a plausible homography this many
_RATIO = 0.8  # Lowe's, between the nearest descriptor and the next
_TOLERANCE = 0.012  # of a picture's side


def matches(a: Descriptors, b: Descriptors) -> tuple[np.ndarray, np.ndarray]:
    """The points of SIFT keypoints that are each other's nearest, by a clear margin."""
    if min(len(a.rows), len(b.rows)) < 2:
        return a.points[:0], b.points[:0]
    closeness, rows = sift_rows(a.rows, root=True) @ sift_rows(b.rows, root=True).T, np.arange(len(a.rows))
    nearest = closeness.argmax(axis=1)
    best = closeness[rows, nearest]
    mutual = best >= closeness.max(axis=0)[nearest]
    closeness[rows, nearest] = -1
    kept = mutual & (1 - best < _RATIO**2 * (1 - closeness.max(axis=1)))
    pairs = np.unique(np.hstack([a.points[kept], b.points[nearest[kept]]]), axis=0)  # one point, several angles
    return pairs[:, :2].copy(), pairs[:, 2:].copy()


def inliers(a: Descriptors, b: Descriptors) -> np.ndarray:
    """(n, 4): x and y in `a`, then in `b`, of the matches that one change of viewpoint explains."""
    source, target = matches(a, b)
    if len(source) > 4:
        # USAC's own thresholds assume pixels.
        found, mask = cv2.findHomography(source * 1000, target * 1000, cv2.USAC_FAST, 1000 * _TOLERANCE)
        if found is not None:
            return np.hstack([source, target])[mask.ravel() > 0]
    return np.zeros((0, 4), np.float32)
