"""From pixels to local descriptors. Runs, queries and estimators all come through `describe`."""

import cv2
import numpy as np

from bovwdist.features import colour, dense_sift, keypoints, plugins
from bovwdist.features.descriptors import Descriptors
from bovwdist.features.grid import DenseDescriptors
from bovwdist.features.resizing import resized
from bovwdist.settings import Features
from bovwdist.sizes import long_side_for

Described = Descriptors | DenseDescriptors
SMALLEST_SIDE = 16  # no descriptor covers fewer pixels than this
_WIDTHS = {"dense-sift": dense_sift.WIDTH, "sift": 128, "dense-colour": colour.DENSE_WIDTH}


def is_stored(features: Features) -> bool:
    """Keypoints and plug-ins are slow to find and small to keep; dense descriptors are the opposite."""
    return features.store or features.kind in ("sift", "orb") or plugins.is_plugin(features)


def as_extracted(features: Features) -> Features:
    """Without the settings that `unpack` applies, so that changing those extracts nothing again."""
    return features.model_copy(update={"root": False, "mirror": False}) if features.kind == "sift" else features


def describe(image: np.ndarray, features: Features) -> Descriptors:
    """Descriptors of an 8-bit grey or RGB image. A blank or tiny image has none."""
    found = describe_lazily(image, features)
    return Descriptors(found.rows, found.points)


def describe_lazily(image: np.ndarray, features: Features) -> Described:
    return unpack(extract(image, features), features) if is_stored(features) else _compute(image, features)


def extract(image: np.ndarray, features: Features) -> Descriptors:
    """Descriptors in the form that is stored: bytes, except where their range is not known."""
    found = _compute(image, features)
    if features.kind in ("dense-sift", "dense-colour"):
        return Descriptors(np.rint(found.rows * 255).astype(np.uint8), found.points)
    return Descriptors(found.rows, found.points)


def unpack(stored: Descriptors, features: Features) -> Descriptors:
    match features.kind:
        case "sift":
            if features.mirror:
                stored = Descriptors(*map(np.concatenate, zip(stored, keypoints.mirrored(stored), strict=True)))
            return Descriptors(keypoints.sift_rows(stored.rows, features.root), stored.points)
        case "orb":
            return Descriptors(keypoints.orb_rows(stored.rows.astype(np.uint8, copy=False)), stored.points)
        case "dense-sift" | "dense-colour":
            return Descriptors(stored.rows / np.float32(255), stored.points)
    return stored


def _compute(image: np.ndarray, features: Features) -> Described:
    nothing = Descriptors.none(_WIDTHS.get(features.kind, 0))
    if min(image.shape[:2]) < SMALLEST_SIDE or _is_blank(image):
        return nothing
    image = at_working_size(image, features)
    match features.kind:
        case "dense-sift":
            if _is_blank(gray := to_gray(image)):
                return nothing
            return dense_sift.dense_sift(gray, features.step, features.bin_size, features.scales, features.root)
        case "dense-colour":
            return colour.dense_colour(_to_rgb(image), features.step, features.bin_size, features.scales)
        case "hsv":
            return colour.fine_histogram(_to_rgb(image))
        case "sift":
            return Descriptors(*keypoints.sift_bytes(to_gray(image), features.max_points, features.contrast))
        case "orb":
            return Descriptors(*keypoints.orb_bytes(to_gray(image), features.max_points))
    return plugins.describe_with_plugin(_to_rgb(image), features)


def _is_blank(image: np.ndarray) -> bool:
    return bool((image[len(image) // 2] == image[0, 0]).all() and (image == image[0, 0]).all())


def at_working_size(image: np.ndarray, features: Features) -> np.ndarray:
    """Enlarging past twice the size would only add work."""
    if not features.side:
        return image
    return resized(image, min(long_side_for(image.shape[:2], features.side), 2 * max(image.shape[:2])))


def to_gray(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def _to_rgb(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
