"""Whether two pictures show the same thing: keypoint matches that agree on one map between them."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from bovwdist.features.descriptors import Descriptors
from bovwdist.features.sift import mirrored, sift_rows

FEWEST_INLIERS = 10  # chance seldom gives a plausible homography this many
_RATIO = 0.8  # Lowe's, between the nearest descriptor and the next
_VIEW_TOLERANCE, _COPY_TOLERANCE = 0.012, 0.015  # as fractions of a picture's side
_WHOLE_FRAME = [
    np.array(matrix, np.float64)
    for a in ((1, 0), (-1, 1))
    for b in ((1, 0), (-1, 1))
    for matrix in ([[a[0], 0, a[1]], [0, b[0], b[1]]], [[0, a[0], a[1]], [b[0], 0, b[1]]])
]
_SMALLEST_OVERLAPS = (0.1, 0.65)  # of the picture that is covered less, and of the other
_LEAST_AGREEMENT, _WORST_TILE, _WORST_TINT = 0.85, 0.35, 8.0
_TILE = 8


class Picture(NamedTuple):
    keypoints: Descriptors  # SIFT, as bytes
    thumbnail: np.ndarray  # RGB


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
        found, mask = cv2.findHomography(source * 1000, target * 1000, cv2.USAC_FAST, 1000 * _VIEW_TOLERANCE)
        if found is not None:
            return np.hstack([source, target])[mask.ravel() > 0]
    return np.zeros((0, 4), np.float32)


def are_copies(a: Picture, b: Picture) -> bool:
    """Geometry proposes a map and the pixels must bear it out, since look-alikes share keypoints too."""
    return any(_pixels_agree(a.thumbnail, b.thumbnail, mapping) for mapping in _mappings(a, b))


def _mappings(a: Picture, b: Picture) -> Iterator[np.ndarray]:
    """Affine maps from `a` to `b`, in fractions of their sides."""
    for keypoints in (a.keypoints, a.keypoints._replace(rows=mirrored(a.keypoints).rows)):
        source, target = matches(keypoints, b.keypoints)
        if len(source) > 3:
            found, mask = cv2.estimateAffine2D(source, target, ransacReprojThreshold=_COPY_TOLERANCE, maxIters=300)
            if found is not None and mask.sum() > 3 and 0.02 < abs(np.linalg.det(found[:, :2])) < 50:
                yield found
    # A smooth picture has too few keypoints, but may still have been resized, turned or flipped whole.
    small_a, small_b = (_standardised(picture.thumbnail) for picture in (a, b))
    for mapping in _WHOLE_FRAME:
        moved = (small_a.T if mapping[0, 1] else small_a)[:: int(mapping[1, :2].sum()), :: int(mapping[0, :2].sum())]
        if np.mean(moved * small_b) > 0.95:
            yield mapping


def _standardised(rgb: np.ndarray) -> np.ndarray:
    small = cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), (16, 16), interpolation=cv2.INTER_AREA).astype(np.float32)
    return (small - small.mean()) / (small.std() + 1e-3)


def _pixels_agree(a: np.ndarray, b: np.ndarray, mapping: np.ndarray) -> bool:
    measured = disagreement(a, b, mapping)
    return bool(measured and measured[0] > _LEAST_AGREEMENT and measured[1] < _WORST_TILE and measured[2] < _WORST_TINT)


def disagreement(a: np.ndarray, b: np.ndarray, mapping: np.ndarray) -> tuple[float, float, float] | None:
    """Where the two overlap: the correlation of their detail, the worst tile's error, and the gap in colour."""
    to_pixels = [np.array([[w, 0, -0.5], [0, h, -0.5], [0, 0, 1]]) for h, w, _ in (a.shape, b.shape)]
    warp = to_pixels[1] @ np.vstack([mapping, [0, 0, 1]]) @ np.linalg.inv(to_pixels[0])
    if (zoom := np.sqrt(abs(np.linalg.det(warp)))) > 1:  # compare in the frame that shows less detail
        a, b, warp, zoom = b, a, np.linalg.inv(warp), 1 / zoom
    size = b.shape[1::-1]
    inside = cv2.warpAffine(np.ones(a.shape[:2], np.uint8), warp[:2], size, flags=cv2.INTER_NEAREST)
    overlaps = sorted([inside.mean(), inside.sum() / zoom**2 / a[..., 0].size])
    inside = cv2.erode(inside, np.ones((5, 5), np.uint8), borderValue=0) > 0
    if any(np.less(overlaps, _SMALLEST_OVERLAPS)) or inside.sum() < 2 * _TILE**2:
        return None

    a, b = (cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb).astype(np.float32) for image in (a, b))
    a = cv2.warpAffine(cv2.GaussianBlur(a, (0, 0), 1 / zoom), warp[:2], size, borderMode=cv2.BORDER_REPLICATE)
    b = cv2.GaussianBlur(b, (0, 0), 1)
    weight = inside.astype(np.float32)
    support = cv2.GaussianBlur(weight, (0, 0), 3) + 1e-6
    detail_a, detail_b = (
        (y - cv2.GaussianBlur(y * weight, (0, 0), 3) / support) * weight for y in (a[..., 0], b[..., 0])
    )
    energy_a, energy_b = (float(np.sum(detail**2)) + 1e-3 for detail in (detail_a, detail_b))
    agreement = float(np.sum(detail_a * detail_b) / np.sqrt(energy_a * energy_b))

    detail_a *= np.sqrt(energy_b / energy_a)
    error, local = (
        cv2.blur(values, (_TILE, _TILE)) for values in ((detail_a - detail_b) ** 2, detail_a**2 + detail_b**2)
    )
    worst_tile = float(np.max(error / (local + energy_b / inside.sum() + 8)))
    tints = [image[inside][:, 1:] - 128 for image in (a, b)]
    either_grey = min(np.abs(tint).mean() for tint in tints) < 0.5
    return agreement, worst_tile, 0.0 if either_grey else float(np.abs(tints[0] - tints[1]).mean())
