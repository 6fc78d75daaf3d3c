"""A first look at a proposed pair, on pictures of 32x32. It spares reading the files of most that share only a part."""

import cv2
import numpy as np

from bovwdist.features.base import to_gray
from bovwdist.matching.comparison import pixel_warp

SIDE = 32
_LEAST_AGREEMENT = 0.5
_FEWEST_PIXELS = 100  # in a smaller overlap, chance decides
_FAINT = 2  # levels of brightness. Stronger detail all counts alike, so a watermark weighs no more than its area


def miniature(rgb: np.ndarray) -> np.ndarray:
    return cv2.resize(to_gray(rgb), (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def may_be_copies(a: np.ndarray, b: np.ndarray, mapping: np.ndarray) -> bool:
    """Whether their detail agrees where they overlap. `mapping` is as `compare` takes it. Doubt means yes."""
    area = abs(np.linalg.det(mapping[:, :2]))
    if area > 1:  # compare in the frame that shows less detail
        a, b, mapping, area = b, a, cv2.invertAffineTransform(mapping), 1 / area
    warp = pixel_warp(mapping, a, b)[:2]
    softened = cv2.GaussianBlur(a.astype(np.float32), (0, 0), 0.3 / np.sqrt(area))
    shared = cv2.warpAffine(np.ones_like(softened), warp, (SIDE, SIDE)) > 0.99
    if shared.sum() < _FEWEST_PIXELS:
        return True
    weight = shared.astype(np.float32)

    def detail(image: np.ndarray) -> np.ndarray:
        surroundings = cv2.blur(image * weight, (5, 5))[shared] / cv2.blur(weight, (5, 5))[shared]
        return np.tanh((image[shared] - surroundings) / _FAINT)

    first, second = detail(cv2.warpAffine(softened, warp, (SIDE, SIDE))), detail(b.astype(np.float32))
    energy = np.sqrt((first @ first) * (second @ second))
    return bool(energy < 0.05 * len(first) or first @ second > _LEAST_AGREEMENT * energy)
