"""Propose the pairs of images that may come from one photograph, each with an affine map between them.

Regions are sorted by their hashes, once with each part of the hash in the lead, and each is compared only with those
that follow it closely. So the work grows about as the collection does. Matches that agree on one map then vote for
their pair of images.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bovwdist.matching.affine import add_point, solve
from bovwdist.matching.regions import HASH_BITS, HASH_PARTS, REGIONS, WHOLE_REGIONS
from bovwdist.matching.verification import FrameMatches, verify
from bovwdist.simd import kernel, simd, subroutine

_WINDOW = 64  # regions that follow each one in the sorted order
_MOST_BITS_APART = 12
_BUCKET_BITS = 12  # regions that share these leading bits are never parted
_WEIGHTS = np.exp(-((np.arange(_MOST_BITS_APART + 1) / 9) ** 2)).astype(np.float32)  # by the bits that differ
_WHOLE_WEIGHT = 0.25  # two whole pictures match under all eight flips and turns at once
_HYPOTHESES = 8  # of a pair's matches, whose maps are tried
_TOLERANCE, _SLACK = 0.2, 0.05  # of an inlier's distance from the match that gave the map, and of that one's patch
_AXIS_REACH = 0.15  # the ends of a patch's axes, at this share of its side, count as matched points too
_REWEIGHTINGS, _USUAL_MISS = 3, 0.015  # the second is in fractions of a side
_LEAST_VOTES = 0.95
PROPOSALS_PER_IMAGE = 3


class Matches(NamedTuple):
    """Pairs of regions with similar hashes. A region's number is its image's times `REGIONS`, plus its place.

    Attributes
    ----------
    regions : ndarray of int, shape (matches, 2)
        The lower number comes first.
    bits_apart : ndarray of uint8, shape (matches,)
    """

    regions: np.ndarray
    bits_apart: np.ndarray


class Bucket(NamedTuple):
    """A share of the regions in one of the sorted orders, which can be matched without the others."""

    order: int
    number: int
    among: int  # the number of that order's buckets

    def select(self, hashes: np.ndarray, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers of these images' regions that are in the bucket, and their hashes in its order.

        `hashes` is (images, regions). `images` has each one's number, or -1 to leave it out.
        """
        shift = self.order * HASH_BITS // HASH_PARTS
        rotated = hashes << np.uint64(shift) | hashes >> np.uint64((HASH_BITS - shift) % HASH_BITS)
        buckets = (rotated >> np.uint64(HASH_BITS - _BUCKET_BITS)) % np.uint64(self.among)
        owners, places = np.nonzero((hashes != 0) & (images >= 0)[:, None] & (buckets == self.number))
        return images[owners] * REGIONS + places, rotated[owners, places]


class Proposals(NamedTuple):
    """Pairs of images that are worth aligning.

    Attributes
    ----------
    pairs : ndarray of int, shape (pairs, 2)
        The lower image comes first.
    mappings : ndarray of float32, shape (pairs, 2, 3)
        The affine map from the first image to the second, in fractions of their sides.
    votes : ndarray of float32, shape (pairs,)
    """

    pairs: np.ndarray
    mappings: np.ndarray
    votes: np.ndarray

    def take(self, indices: np.ndarray) -> "Proposals":
        return Proposals(*(column[indices] for column in self))


def match_regions(regions: np.ndarray, hashes: np.ndarray, groups: np.ndarray) -> Matches:
    """Match each region of a bucket with the most similar that follow it, in images of other `groups`.

    The matches are in order of their lower region. They do not depend on the order in which the regions are given.
    """
    by_number = np.argsort(regions, kind="stable")
    index_bits = np.uint64(len(regions).bit_length())
    # A plain sort of hashes that end in their index is stable, and several times faster than `argsort`.
    keys = hashes[by_number] >> index_bits << index_bits | np.arange(len(regions), dtype=np.uint64)
    order = by_number[np.sort(keys) & (np.uint64(1) << index_bits) - np.uint64(1)]
    regions = regions[order]

    found = np.empty((2 * len(regions), 3), np.int32)
    found = found[: _scan(hashes[order], groups[regions // REGIONS], found)]
    first, second = regions[found[:, 0]], regions[found[:, 1]]
    pairs = np.column_stack([np.minimum(first, second), np.maximum(first, second)])
    by_lower = np.argsort(pairs[:, 0], kind="stable")
    return Matches(pairs[by_lower], found[by_lower, 2].astype(np.uint8))


def vote(matches: Matches, frames_of: Callable[[np.ndarray], np.ndarray]) -> Proposals:
    """Turn all the matches of some pairs of images into proposals. A match may be listed several times.

    `frames_of` returns the frames of the regions with the given numbers.
    """
    images, places = np.divmod(matches.regions, REGIONS)
    pair_keys = (images[:, 0] - images.min(initial=2**40)) * (images.max(initial=0) + 1) + images[:, 1]
    keys = ((pair_keys * len(_WEIGHTS) + matches.bits_apart) * REGIONS + places[:, 0]) * REGIONS + places[:, 1]
    order = np.argsort(keys)  # by pair, with its closest matches first
    order = order[np.diff(keys[order], prepend=-1) > 0]
    weights = _WEIGHTS[matches.bits_apart[order]]
    weights[np.maximum(*places[order].T) < WHOLE_REGIONS] *= _WHOLE_WEIGHT

    pair_of = np.cumsum(np.diff(pair_keys[order], prepend=-1) > 0) - 1
    is_hopeful = (np.bincount(pair_of, weights) >= _LEAST_VOTES)[pair_of]
    order, weights = order[is_hopeful], weights[is_hopeful]
    starts = np.flatnonzero(np.diff(pair_keys[order], prepend=-1))

    frames = frames_of(matches.regions[order]).astype(np.float32)
    slack = _SLACK * np.linalg.norm(frames[:, 1, :, :2], axis=(1, 2))
    edges, points = np.append(starts, len(order)), places[order] + [0, REGIONS]
    verified = verify(FrameMatches(edges, frames, points, weights, slack), _HYPOTHESES, _TOLERANCE)
    mappings = np.zeros((len(starts), 2, 3), np.float32)
    _fit_mappings(edges, verified.proposers, frames, weights * verified.is_inlier, np.empty((3, 5)), mappings)
    found = Proposals(images[order[starts]], mappings, verified.totals)
    return best_of_each_image(found.take(np.flatnonzero(found.votes >= _LEAST_VOTES)))


def best_of_each_image(proposals: Proposals) -> Proposals:
    """Keep the pairs that are among the few with the most votes, for either of their images."""
    images, partners = proposals.pairs.ravel(), proposals.pairs[:, ::-1].ravel()
    order = np.lexsort((partners, -np.repeat(proposals.votes, 2), images))
    ranks = np.arange(len(order)) - np.searchsorted(images[order], images[order])
    return proposals.take(np.unique(order[ranks < PROPOSALS_PER_IMAGE] // 2))


@kernel
def _scan(hashes: np.ndarray, groups: np.ndarray, found: np.ndarray) -> int:
    """List each region's two closest in its window, with the bits that differ. Return the number of matches."""
    count = 0
    for region in range(len(hashes)):
        best: Any = -1
        second: Any = -1
        best_apart = second_apart = _MOST_BITS_APART + 1
        for other in range(np.uint64(region + 1), np.uint64(min(region + 1 + _WINDOW, len(hashes)))):
            apart: Any = np.int64(simd.count_bits(hashes[region] ^ hashes[other]))
            if apart < second_apart and groups[other] != groups[region]:
                second, second_apart = np.int64(other), apart
                if apart < best_apart:
                    best, best_apart, second, second_apart = second, second_apart, best, best_apart
        for partner, apart in ((best, best_apart), (second, second_apart)):
            if partner >= 0:
                found[count, 0], found[count, 1], found[count, 2] = region, partner, apart
                count += 1
    return count


@kernel
def _fit_mappings(
    edges: np.ndarray,
    proposers: np.ndarray,
    frames: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
    mappings: np.ndarray,
) -> None:
    """Fit each pair's affine map to its matches, by iteratively reweighted least squares from its proposer's map."""
    for pair in range(len(mappings)):
        mapping = mappings[pair]
        sums[:] = 0
        _add_match(frames[proposers[pair]], 1.0, sums)
        solve(sums, mapping)
        for _ in range(_REWEIGHTINGS):
            sums[:] = 0
            for match in range(edges[pair], edges[pair + 1]):
                x, y, miss = frames[match, 0, 0, 2], frames[match, 0, 1, 2], 0.0
                for row in range(2):
                    miss += (
                        mapping[row, 0] * x + mapping[row, 1] * y + mapping[row, 2] - frames[match, 1, row, 2]
                    ) ** 2
                _add_match(frames[match], weights[match] / (1 + miss / _USUAL_MISS**2), sums)
            solve(sums, mapping)


@subroutine
def _add_match(frames: np.ndarray, weight: float, sums: np.ndarray) -> None:
    """Add the four ends of the patches' axes to the normal equations of an affine map."""
    for axis in range(2):
        for reach in (-_AXIS_REACH, _AXIS_REACH):
            x, y = frames[0, 0, 2] + reach * frames[0, 0, axis], frames[0, 1, 2] + reach * frames[0, 1, axis]
            u, v = frames[1, 0, 2] + reach * frames[1, 0, axis], frames[1, 1, 2] + reach * frames[1, 1, axis]
            add_point(x, y, u, v, weight, sums)
