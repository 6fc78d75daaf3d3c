"""The little that is kept of an image for finding its copies: a few signed keypoints, and a signature of the whole."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import cv2
import numpy as np

from bovwdist.features.base import to_gray
from bovwdist.features.descriptors import Descriptors
from bovwdist.features.fast_sift import FastSift
from bovwdist.features.resizing import no_larger_than
from bovwdist.features.sift import mirrored
from bovwdist.matching.comparison import is_grey, picture_mask
from bovwdist.retrieval.copies.miniature import SIDE, miniature
from bovwdist.retrieval.copies.resaved import SIGNATURE_WIDTH, signature
from bovwdist.retrieval.objects.tree import WordTree

DECODED_SIDE = 512  # so that a picture within wide bars still has detail
_SIDE = 224
_EXTRACTOR = FastSift(max_points=160, contrast=0.01)
_BAR_SPREAD = 12  # levels of brightness within a bar
_FILL_STEPS, _FILL_SLACK = 20, 0.2  # filled corners are measured in steps, so that noise does not decide


class Draft(NamedTuple):
    """One image's sketch, before its keypoints are signed."""

    keypoints: Descriptors  # with points in fractions of the whole image
    moments: np.ndarray  # the signature
    miniature: np.ndarray
    box: np.ndarray  # left, top, width and height of the picture within any bars, in fractions of the image
    size: tuple[int, int]
    detail: float  # how much of the picture it keeps, to choose the best copy by
    has_more_frames: bool


_NO_KEYPOINTS = Descriptors(np.zeros((0, 128), np.uint8), np.zeros((0, 2)))
NO_DRAFT = Draft(
    _NO_KEYPOINTS, np.zeros(SIGNATURE_WIDTH), np.zeros((SIDE, SIDE), np.uint8), np.zeros(4), (0, 0), 0, False
)


def draft(rgb: np.ndarray, size: tuple[int, int], has_more_frames: bool) -> Draft:
    left, top, width, height = box = _within_bars(to_gray(rgb))
    picture = no_larger_than(np.ascontiguousarray(rgb[top : top + height, left : left + width]), _SIDE)
    fractions = np.divide(box, 2 * rgb.shape[1::-1])
    rows, points = _EXTRACTOR.extract(picture)
    keypoints = Descriptors(rows, fractions[:2] + points[:, :2] * fractions[2:])
    detail = _detail(picture, round(np.prod(fractions[2:] * size)))
    return Draft(keypoints, signature(picture), miniature(picture), fractions, size, detail, has_more_frames)


def _detail(picture: np.ndarray, pixels: int) -> float:
    """Samples of brightness and colour. Filled corners count twice against it, so a turned copy loses to its source."""
    channels = 1 if is_grey(cv2.cvtColor(picture, cv2.COLOR_RGB2YCrCb)) else 3
    unfilled = np.floor(_FILL_STEPS * picture_mask(picture).mean() + _FILL_SLACK) / _FILL_STEPS
    return pixels * channels * float(unfilled) ** 2


def _within_bars(gray: np.ndarray) -> tuple[int, int, int, int]:
    """Bars are plain rows or columns on two opposite sides, or all around."""
    spans = []
    for axis in (0, 1):
        varied = np.flatnonzero(np.ptp(gray, axis=axis) > _BAR_SPREAD)
        length = gray.shape[1 - axis]
        has_bars = len(varied) >= 16 and varied[0] > 1 and varied[-1] < length - 2
        spans.append((int(varied[0]), int(varied[-1] + 1 - varied[0])) if has_bars else (0, length))
    (left, width), (top, height) = spans
    return left, top, width, height


@dataclass(frozen=True)
class Sketches:
    """Of some images. Its fields are what is stored. A keypoint has two words: its own, and its mirror image's."""

    counts: np.ndarray  # of each image's keypoints
    words: np.ndarray  # (keypoints, 2) uint16
    signatures: np.ndarray  # (keypoints, 2, 2) uint64
    points: np.ndarray  # (keypoints, 2) float16
    moments: np.ndarray  # (images, 24)
    miniatures: np.ndarray  # (images, 32, 32) uint8
    boxes: np.ndarray  # (images, 4)
    sizes: np.ndarray  # (images, 2)
    detail: np.ndarray
    has_more_frames: np.ndarray

    @classmethod
    def of(cls, drafts: Sequence[Draft], tree: WordTree) -> "Sketches":
        keypoints = Descriptors.joined([found.keypoints for found in drafts])
        rows = np.stack([keypoints.rows, mirrored(keypoints).rows], axis=1).reshape(-1, 128)
        words, signatures = tree.sign_stored(rows)
        return cls(
            counts=np.array([len(found.keypoints.rows) for found in drafts]),
            words=words.reshape(-1, 2).astype(np.uint16),
            signatures=signatures.reshape(-1, 2, 2),
            points=keypoints.points.astype(np.float16),
            moments=np.array([found.moments for found in drafts], np.float32),
            miniatures=np.stack([found.miniature for found in drafts]),
            boxes=np.array([found.box for found in drafts], np.float32),
            sizes=np.array([found.size for found in drafts], np.int32),
            detail=np.array([found.detail for found in drafts], np.float32),
            has_more_frames=np.array([found.has_more_frames for found in drafts]),
        )

    @classmethod
    def joined(cls, parts: Sequence[Mapping[str, np.ndarray]]) -> "Sketches":
        return cls(**{field.name: np.concatenate([part[field.name] for part in parts]) for field in fields(cls)})
