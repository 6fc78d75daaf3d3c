"""The pairs of images that may be copies, each with a map between them.

An image proposes only earlier ones. So what it proposes stays the same when more are added, and all the versions of a
picture still join up, each through its few best.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from bovwdist.retrieval.copies import resaved
from bovwdist.retrieval.copies.miniature import may_be_copies
from bovwdist.retrieval.copies.sketch import Sketches
from bovwdist.simd import kernel, simd

_MOST_BITS_APART = 34
_PROPOSED = 4  # by an image, with its keypoints and again with its signature
_FEWEST_INLIERS = 5
_TOLERANCE = 0.015  # of the picture's side
_LARGEST_ZOOM = 7
_WORDS = 1 << 16


class Proposal(NamedTuple):
    later: int
    earlier: int
    mapping: np.ndarray  # (2, 3) affine from the later to the earlier, in fractions of their sides


def proposals(later: Sketches, earlier: Sketches, is_present: np.ndarray) -> Iterator[Proposal]:
    """By the images' numbers among these. Passing one set twice finds the pairs within it.

    `is_present` is a mask of the earlier ones: those that are gone must not take the few places.
    """
    is_candidate = is_present & ~earlier.has_more_frames  # the rest of such a file has not been seen
    limits = np.arange(len(later.counts)) if later is earlier else np.full(len(later.counts), len(earlier.counts))
    limits[later.has_more_frames] = 0
    yield from _by_signatures(later, earlier, is_candidate, limits)
    for proposal in _by_keypoints(later, earlier, is_candidate, limits):
        image, other, mapping = proposal
        to_box = np.linalg.inv(_from_box(earlier.boxes[other]))
        between_boxes = to_box @ np.vstack([mapping, [0, 0, 1]]) @ _from_box(later.boxes[image])
        if may_be_copies(later.miniatures[image], earlier.miniatures[other], between_boxes[:2]):
            yield proposal


def _by_signatures(
    later: Sketches, earlier: Sketches, is_candidate: np.ndarray, limits: np.ndarray
) -> Iterator[Proposal]:
    """A smooth picture has too few keypoints, but may still have been resized, turned or flipped whole."""
    from scipy.spatial import KDTree

    candidates = np.flatnonzero(is_candidate & earlier.moments.any(axis=1))
    tree = KDTree(earlier.moments[candidates])
    for turn in range(8):
        turned = resaved.turned_signatures(later.moments, turn)
        pending, count = np.flatnonzero(limits), _PROPOSED + 1
        while len(pending):
            _, nearest = tree.query(turned[pending], count, eps=resaved.SLACK, distance_upper_bound=resaved.RADIUS)
            is_earlier = nearest < np.searchsorted(candidates, limits[pending])[:, None]
            for place, rank in np.argwhere(is_earlier & (is_earlier.cumsum(axis=1) <= _PROPOSED)).tolist():
                image, other = int(pending[place]), int(candidates[nearest[place, rank]])
                from_later = np.linalg.inv(_from_box(later.boxes[image]))
                mapping = _from_box(earlier.boxes[other]) @ resaved.turn_mapping(turn) @ from_later
                yield Proposal(image, other, mapping[:2])
            # The first of many close versions sees only later ones, so it looks further.
            pending = pending[(nearest[:, -1] < len(candidates)) & ~is_earlier.any(axis=1)]
            count *= 8


def _from_box(box: np.ndarray) -> np.ndarray:
    left, top, width, height = box
    return np.array([[width, 0, left], [0, height, top], [0, 0, 1]], float)


def _by_keypoints(
    later: Sketches, earlier: Sketches, is_candidate: np.ndarray, limits: np.ndarray
) -> Iterator[Proposal]:
    owners = np.repeat(np.arange(len(earlier.counts), dtype=np.int32), earlier.counts)
    entries = np.flatnonzero(is_candidate[owners])
    entries = entries[np.argsort(earlier.words[entries, 0], kind="stable")]  # so owners ascend within a word
    starts = np.append(0, np.cumsum(np.bincount(earlier.words[entries, 0], minlength=_WORDS)))
    inverted = starts, earlier.signatures[entries, 0], owners[entries]

    found = np.empty((1 << 16, 3), np.int64)
    edges = np.append(0, np.cumsum(later.counts))
    for image in np.flatnonzero(limits).tolist():
        span = slice(*edges[image : image + 2])
        count = _scan(later.words[span], later.signatures[span], *inverted, limits[image], found)
        if count < _FEWEST_INLIERS:
            continue
        keypoints, places, versions = found[:count].T  # a version is twice the image, plus 1 if it is mirrored
        distinct, votes = np.unique(versions, return_counts=True)
        for best in np.argsort(-votes, kind="stable")[:_PROPOSED]:
            if votes[best] >= _FEWEST_INLIERS:
                other, is_mirrored = divmod(int(distinct[best]), 2)
                matches = versions == distinct[best]
                source, target = later.points[span][keypoints[matches]], earlier.points[entries[places[matches]]]
                mapping = _affine(
                    source, target, later.sizes[image], earlier.sizes[other], earlier.boxes[other], is_mirrored
                )
                if mapping is not None:
                    yield Proposal(image, other, mapping)


def _affine(
    source: np.ndarray, target: np.ndarray, source_size: np.ndarray, size: np.ndarray, box: np.ndarray, is_mirrored: int
) -> np.ndarray | None:
    """A similarity in pixels; or any affine map, if that explains more, as when a picture was squeezed."""
    pairs = np.unique(np.hstack([source, target]).astype(np.float64), axis=0)  # one point may have several angles
    if len(pairs) < _FEWEST_INLIERS:
        return None
    to_pixels = source_size * ((-1, 1) if is_mirrored else (1, 1))
    source, target = pairs[:, :2] * to_pixels, pairs[:, 2:] * size
    options = {"ransacReprojThreshold": _TOLERANCE * float(max(box[2:] * size)), "maxIters": 100}
    found, agree = cv2.estimateAffinePartial2D(source, target, **options)
    inliers = 0 if found is None else agree.sum()
    if len(pairs) > max(inliers, _FEWEST_INLIERS) + 1:
        general, agree = cv2.estimateAffine2D(source, target, **options)
        if general is not None and agree.sum() > max(inliers, _FEWEST_INLIERS) + 1:
            found, inliers = general, agree.sum()
    if inliers < _FEWEST_INLIERS:
        return None
    mapping = found * np.append(to_pixels, 1) / size[:, None]
    zooms = np.linalg.svd(mapping[:, :2], compute_uv=False)
    return mapping if zooms[0] < _LARGEST_ZOOM and zooms[1] > 1 / _LARGEST_ZOOM else None


@kernel
def _scan(
    words: np.ndarray,
    wanted: np.ndarray,
    starts: np.ndarray,
    signatures: np.ndarray,
    owners: np.ndarray,
    limit: int,
    found: np.ndarray,
) -> int:
    """List one image's matches with those before `limit`: at most one for each keypoint and other image."""
    count = 0
    room = len(found) // max(2 * len(words), 1)  # for each, where a picture has thousands of copies
    for keypoint in range(len(words)):
        for mirror in range(2):
            word, low, high = words[keypoint, mirror], wanted[keypoint, mirror, 0], wanted[keypoint, mirror, 1]
            last_owner, end = -1, count + room
            for entry in range(np.uint64(starts[word]), np.uint64(starts[word + 1])):
                owner = owners[entry]
                if owner >= limit or count == end:
                    break
                apart = simd.count_bits(signatures[entry, 0] ^ low) + simd.count_bits(signatures[entry, 1] ^ high)
                if apart <= np.uint64(_MOST_BITS_APART) and owner != last_owner:
                    found[count, 0], found[count, 1], found[count, 2] = keypoint, entry, 2 * owner + mirror
                    count += 1
                    last_owner = owner
    return count
