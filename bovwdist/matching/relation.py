"""Decide whether two images are related: exposures, frames of a burst or edited versions of one photograph.

Most pairs are settled by their thumbnails. The files decide what a thumbnail cannot show: whether the two are copies,
and whether two documents on one template hold the same words.
"""

import enum
from typing import NamedTuple

import cv2
import numpy as np

from bovwdist.matching.affine import FLIPS_AND_TURNS, SAME_FRAME, corner_distance, warp_of
from bovwdist.matching.alignment import Alignment, align, detail_of
from bovwdist.matching.derivation import Derivation
from bovwdist.matching.picture import Picture

COMPARED_SIDE = 512  # files are decoded at this size, where the words on two copies of one form differ
_THUMBNAIL_PIXELS = 6400  # are compared, of the overlap
_FEWEST_CONFIRMING = 12
# In a burst the camera hardly moves, but the subject may. An edit may move anything, but moves it all as one.
_STILL_MOTION, _STILL_MISFIT, _STILL_SHARE = 0.12, 0.6, 0.3
_EDIT_MISFIT, _EDIT_SHARE = 0.27, 0.45
_FEWEST_POSSIBLE, _POSSIBLE_SHARE, _POSSIBLE_MISFIT, _POSSIBLE_CORRELATION = 4, 0.2, 0.4, 0.85
_ALIGNED_MOTION, _PROPOSED_MOTION = 0.01, 0.05  # by which a copy's mapping may be off, if it was refined and if not
_SAME_CORRELATION = 0.95  # between the detail of two copies
_SMALL_SIDE, _SMALL_SAME_CORRELATION = 64, 0.997  # two small digits by different hands can pass 0.99
# Two images may share only a template if this much of each has one brightness. A product on white has less than a
# page does, and is suspected only if it lies in the same place.
_DOCUMENT_GROUND, _STILL_GROUND = 0.72, 0.5
_MOST_CONTRADICTING = 0.01  # of the cells, in two files that may share only a template
_REPEATING = 0.75  # a pattern's correlation with itself, a period away


class Relation(enum.IntEnum):
    """How two images are related. Each level includes those below it."""

    NONE = 0
    POSSIBLE = 1  # too little to keep two images together, but enough to compare their files for `duplicates`
    RELATED = 2
    COPY = 3  # the same picture, resized or saved again


class Doubt(enum.IntFlag):
    """What only the files can settle."""

    NONE = 0
    SAME_PICTURE = 1
    SAME_TEMPLATE = 2


class Verdict(NamedTuple):
    """What the thumbnails say of a pair. `share` is that of the cells which confirm it."""

    relation: Relation
    doubt: Doubt
    share: float
    mapping: np.ndarray


def judge_thumbnails(a: np.ndarray, b: np.ndarray, mapping: np.ndarray) -> Verdict:
    """Compare two grey thumbnails under a proposed mapping from `a` to `b`."""
    found = align(a, b, mapping, _THUMBNAIL_PIXELS)
    relation = Relation.RELATED if _is_confirmed(found) and not _repeats(b) else Relation.NONE
    doubt = Doubt.SAME_PICTURE if _may_be_same_picture(a, b, found.mapping, relation) else Doubt.NONE
    least_ground = _STILL_GROUND if _is_still(found) else _DOCUMENT_GROUND
    if (relation or doubt) and min(_ground_share(a), _ground_share(b)) > least_ground:
        doubt |= Doubt.SAME_TEMPLATE
    if not relation and (doubt or _is_possible(a, b, found)):
        relation = Relation.POSSIBLE
    return Verdict(relation, doubt, found.confirming / max(found.cells, 1), found.mapping)


def judge_files(a: Picture, b: Picture, verdict: Verdict) -> Relation:
    """Settle the doubts of a verdict, from both images at `COMPARED_SIDE`."""
    if verdict.doubt & Doubt.SAME_TEMPLATE:
        found = align(a.gray, b.gray, verdict.mapping, COMPARED_SIDE**2)
        if found.contradicting > _MOST_CONTRADICTING * found.cells:
            return Relation.NONE
    turn = _nearest_turn(verdict.mapping)
    of_b = Derivation(b, a, turn)
    of_smaller = of_b.reversed() if a.gray.size < b.gray.size else of_b
    if verdict.doubt & Doubt.SAME_PICTURE and of_smaller.shows_nothing_more:
        return Relation.COPY if np.array_equal(turn, SAME_FRAME) else Relation.RELATED
    return verdict.relation


def _is_confirmed(found: Alignment) -> bool:
    if found.confirming < _FEWEST_CONFIRMING:
        return False
    share = found.confirming / found.cells
    if _is_still(found):
        return share >= _STILL_SHARE and found.misfit < _STILL_MISFIT
    return share >= _EDIT_SHARE and found.misfit < _EDIT_MISFIT


def _is_possible(a: np.ndarray, b: np.ndarray, found: Alignment) -> bool:
    """Whether the two may be copies of a picture that is too small, smooth or regular to be confirmed."""
    if min(max(a.shape), max(b.shape)) < _SMALL_SIDE:
        return False
    if found.confirming >= max(_FEWEST_POSSIBLE, _POSSIBLE_SHARE * found.cells) and found.misfit < _POSSIBLE_MISFIT:
        return True
    turn = _nearest_turn(found.mapping)
    is_whole = bool(corner_distance(found.mapping, turn) < _PROPOSED_MOTION)
    return is_whole and _correlation(a, b, turn) > _POSSIBLE_CORRELATION


def _is_still(found: Alignment) -> bool:
    return bool(corner_distance(found.mapping, SAME_FRAME) < _STILL_MOTION)


def _nearest_turn(mapping: np.ndarray) -> np.ndarray:
    return FLIPS_AND_TURNS[corner_distance(mapping, FLIPS_AND_TURNS).argmin()]


def _may_be_same_picture(a: np.ndarray, b: np.ndarray, mapping: np.ndarray, relation: Relation) -> bool:
    """Whether the two fill one frame with the same detail, unless they are turned and known to be related anyway."""
    turn = _nearest_turn(mapping)
    if corner_distance(mapping, turn) > (_ALIGNED_MOTION if relation else _PROPOSED_MOTION):
        return False
    if relation and not np.array_equal(turn, SAME_FRAME):
        return False
    is_small = np.minimum(sorted(a.shape), sorted(b.shape)).max() < _SMALL_SIDE
    return _correlation(a, b, turn) >= (_SMALL_SAME_CORRELATION if is_small else _SAME_CORRELATION)


def _correlation(a: np.ndarray, b: np.ndarray, turn: np.ndarray) -> float:
    """Return the correlation of two whole pictures' detail, once the first has been flipped or turned."""
    shape = a.shape if turn[0, 0] else a.shape[::-1]
    a = cv2.warpAffine(a, warp_of(turn, a.shape, shape)[:2], shape[::-1])
    size = np.minimum(a.shape, b.shape)[::-1]
    first, second = (detail_of(cv2.resize(image, size, interpolation=cv2.INTER_AREA), 1.5) for image in (a, b))
    norms = np.linalg.norm(first) * np.linalg.norm(second)
    return float(np.vdot(first, second) / norms) if norms else 1.0


def _ground_share(gray: np.ndarray) -> float:
    """Return the largest share of the pixels that has about one brightness."""
    return float(np.convolve(np.bincount(gray.ravel(), minlength=256), np.ones(7)).max() / gray.size)


def _repeats(gray: np.ndarray) -> bool:
    """Whether the image is a regular pattern, which matches any other sample of that pattern somewhere."""
    signs = np.sign(detail_of(gray, 1))
    height, width = signs.shape
    middle = signs[height // 4 : height - height // 4, width // 4 : width - width // 4]
    correlations = cv2.matchTemplate(signs, middle, cv2.TM_CCORR_NORMED)
    # A straight edge correlates with itself too, but along a ridge that starts at no shift.
    peak_count, _ = cv2.connectedComponents((correlations > _REPEATING).view(np.uint8))
    return peak_count > 3  # the background and the peak at no shift are among them
