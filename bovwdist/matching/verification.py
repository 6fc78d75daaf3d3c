"""Geometric verification: find the matches between two images that agree on one map between them.

A match pairs two local frames, and so gives a whole affine map. Each of the best matches proposes its own, as in
Philbin et al.'s fast spatial matching. Object search, `search --verify` and the proposals of related images use it.
"""

from typing import NamedTuple

import numpy as np

from bovwdist.simd import kernel, subroutine

_ZOOM_TOLERANCE = 1.73
_LEAST_COSINE = 0.85  # between a frame's axes and where the map puts them


class FrameMatches(NamedTuple):
    """The matches of several pairs of images, with the best of each pair first.

    Attributes
    ----------
    edges : ndarray of int, shape (pairs + 1,)
        Pair i has the matches from `edges[i]` to `edges[i + 1]`.
    frames : ndarray of float32, shape (matches, 2, 2, 3)
        Each match's frame in the first image and in the second. A frame's columns are its two axes and its centre.
    points : ndarray of int, shape (matches, 2)
        Small numbers for those two places. Each place is counted once among a pair's inliers.
    weights : ndarray of float32, shape (matches,)
    slack : ndarray of float32, shape (matches,)
        How far an inlier may lie from where this match's map puts it, however near the two are.
    """

    edges: np.ndarray
    frames: np.ndarray
    points: np.ndarray
    weights: np.ndarray
    slack: np.ndarray


class Verified(NamedTuple):
    """The match whose map has the most support in each pair, and a mask of the inliers of those maps."""

    proposers: np.ndarray
    totals: np.ndarray  # the weight of each pair's inliers
    is_inlier: np.ndarray


def verify(matches: FrameMatches, hypotheses: int, tolerance: float) -> Verified:
    """Try the maps of each pair's first matches. A map's support is the weight of its inliers beside its proposer.

    An inlier may be off by the share `tolerance` of its distance from the proposer, which allows for perspective.
    """
    found = Verified(
        matches.edges[:-1].copy(), np.zeros(len(matches.edges) - 1, np.float32), np.zeros(len(matches.weights), bool)
    )
    _verify(matches, hypotheses, tolerance, np.full(matches.points.max(initial=0) + 1, -1, np.int64), found)
    return found


@kernel
def _verify(matches: FrameMatches, hypotheses: int, tolerance: float, taken: np.ndarray, found: Verified) -> None:
    """Fill in `found` for each pair. `taken` has the last trial in which each point was an inlier's."""
    trial = 0
    for pair in range(len(found.totals)):
        first, end = matches.edges[pair], matches.edges[pair + 1]
        most_support = 0.0
        for proposer in range(first, min(end, first + hypotheses)):
            trial += 1
            total = _mark_inliers(matches, pair, proposer, tolerance, taken, trial, found.is_inlier)
            if total - matches.weights[proposer] > most_support:
                most_support, found.proposers[pair] = total - matches.weights[proposer], proposer
        if end > first:
            trial += 1
            best = found.proposers[pair]
            found.totals[pair] = _mark_inliers(matches, pair, best, tolerance, taken, trial, found.is_inlier)


@subroutine
def _mark_inliers(
    matches: FrameMatches,
    pair: int,
    proposer: int,
    tolerance: float,
    taken: np.ndarray,
    trial: int,
    is_inlier: np.ndarray,
) -> float:
    """Mark the pair's matches that agree with the proposer's map, and return their weight."""
    frames, points = matches.frames, matches.points
    source, target = frames[proposer, 0], frames[proposer, 1]
    determinant = source[0, 0] * source[1, 1] - source[0, 1] * source[1, 0]
    xx = (target[0, 0] * source[1, 1] - target[0, 1] * source[1, 0]) / determinant
    xy = (target[0, 1] * source[0, 0] - target[0, 0] * source[0, 1]) / determinant
    yx = (target[1, 0] * source[1, 1] - target[1, 1] * source[1, 0]) / determinant
    yy = (target[1, 1] * source[0, 0] - target[1, 0] * source[0, 1]) / determinant
    total = 0.0
    for match in range(matches.edges[pair], matches.edges[pair + 1]):
        is_inlier[match] = False
        across, down = frames[match, 0, 0, 2] - source[0, 2], frames[match, 0, 1, 2] - source[1, 2]
        x, y = xx * across + xy * down, yx * across + yy * down
        miss_x, miss_y = frames[match, 1, 0, 2] - target[0, 2] - x, frames[match, 1, 1, 2] - target[1, 2] - y
        reach = matches.slack[proposer] + tolerance * np.sqrt(x * x + y * y)
        if not miss_x * miss_x + miss_y * miss_y < reach * reach:
            continue
        product = expected = actual = 0.0
        for axis in range(2):
            across, down = frames[match, 0, 0, axis], frames[match, 0, 1, axis]
            x, y = xx * across + xy * down, yx * across + yy * down
            u, v = frames[match, 1, 0, axis], frames[match, 1, 1, axis]
            product, expected, actual = product + x * u + y * v, expected + x * x + y * y, actual + u * u + v * v
        turns_alike = product > _LEAST_COSINE * np.sqrt(expected * actual)
        zooms_alike = actual < _ZOOM_TOLERANCE**2 * expected and expected < _ZOOM_TOLERANCE**2 * actual
        if turns_alike and zooms_alike and taken[points[match, 0]] != trial and taken[points[match, 1]] != trial:
            taken[points[match, 0]] = taken[points[match, 1]] = trial
            total += matches.weights[match]
            is_inlier[match] = True
    return total
