"""Ranking a collection by how surely each image holds the query's object, from the inverted file alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bovwdist.evaluation.ranking import best_first
from bovwdist.retrieval.objects import geometry
from bovwdist.retrieval.objects.keypoints import Keypoints, extent_of
from bovwdist.retrieval.objects.postings import Matches, Postings, Probes, decoded_frames
from bovwdist.retrieval.objects.tree import WordTree

FEWEST_INLIERS = 6  # for an outline; chance often gives fewer
_PROBES = 8
_VERIFIED = 100  # images
_MOST_VERIFIED_MATCHES = 400  # of an image
_SUPPORT_GAIN = 15  # what an inlier's weight counts for, beside any match's
_BURST_POWER = 0.75
_FEWEST_KEYPOINTS = 300  # an image with fewer would gain too much from a few stray matches
_NEGATIVE_WEIGHT, _FEWEST_NEGATIVE_INLIERS = 0.8, 3
_EXPANSION_WEIGHT = 0.5
_EXPANSION_MARGIN = 0.15  # around a hit's inliers, in their extent


class Inliers(NamedTuple):
    """The matched points in the query and in a hit. Each is (n, 2), in units of its image's long side."""

    in_query: np.ndarray
    in_image: np.ndarray


class Found(NamedTuple):
    scores: np.ndarray  # by row; 0 where nothing matches
    inliers: dict[int, Inliers]  # by row, for the images that were verified


class ObjectFinder:
    def __init__(self, tree: WordTree, shards: Sequence[tuple[Postings, np.ndarray]], row_count: int) -> None:
        """Hold the shards' postings.

        Each shard comes with the row of each of its positions, or -1 for one that is left out.
        """
        self._tree, self._shards = tree, shards
        self._places = np.full((row_count, 2), -1)  # each row's shard and position
        self._norms = np.ones(row_count, np.float32)
        for number, (postings, rows) in enumerate(shards):
            positions = np.flatnonzero(rows >= 0)
            self._places[rows[positions]] = np.column_stack([np.full(len(positions), number), positions])
            self._norms[rows[positions]] = np.sqrt(np.maximum(postings.keypoint_counts[positions], _FEWEST_KEYPOINTS))

    def find(self, query: Keypoints, allowed: np.ndarray, expansions: int) -> Found:
        """Search for a query among the rows of the mask.

        Up to `expansions` of the best hits are then asked as queries too.
        """
        found, negative = (
            self._ask(Probes.of(self._tree.sign(keypoints.rows, _PROBES), keypoints.frames), allowed)
            for keypoints in (query, query.negative())
        )
        for row, inliers in negative.inliers.items():  # a logo or a print comes in both polarities
            score = _NEGATIVE_WEIGHT * negative.scores[row]
            if len(inliers.in_image) >= _FEWEST_NEGATIVE_INLIERS and score > found.scores[row]:
                found.scores[row], found.inliers[row] = score, inliers
        return self._expanded(found, allowed, expansions)

    def find_like(self, row: int, allowed: np.ndarray) -> Found:
        """Search with one of the collection's own images as the query."""
        return self._ask_as_query(row, allowed, around=None)

    def size_of(self, row: int) -> np.ndarray:
        """Return an image's width and height in pixels."""
        number, position = self._places[row]
        return self._shards[number][0].sizes[position]

    def outline(self, row: int, inliers: Inliers, query_size: tuple[int, int]) -> np.ndarray:
        """Return the query's four corners in the pixels of a hit, with shape (4, 2)."""
        extent = extent_of(*query_size)
        homography = geometry.mapping(inliers.in_query, inliers.in_image, extent)
        return geometry.mapped(geometry.corners(extent), homography) * self.size_of(row).max()

    def _expanded(self, found: Found, allowed: np.ndarray, expansions: int) -> Found:
        """Query expansion: what is like the object in a sure hit is probably the object too."""
        gains = np.zeros_like(found.scores)
        for row in best_first(found.scores, expansions).tolist() if expansions else ():
            if row in found.inliers and len(points := found.inliers[row].in_image) >= FEWEST_INLIERS:
                scores = self._ask_as_query(row, allowed, around=points).scores
                scores *= min(1, found.scores[row] / max(scores.max(), 1e-9))
                scores[row] = found.scores[row]  # so that nothing overtakes the hit that has led to it
                gains = np.maximum(gains, scores)
        return Found(found.scores + _EXPANSION_WEIGHT * gains, found.inliers)

    def _ask_as_query(self, row: int, allowed: np.ndarray, around: np.ndarray | None) -> Found:
        """Search with an image's own entries, or with those `around` some points. The image does not find itself."""
        number, position = self._places[row]
        postings = self._shards[number][0]
        entries = np.flatnonzero(postings.positions == position)
        if around is not None:
            points = postings.frames_of(entries)[:, :2]
            margin = _EXPANSION_MARGIN * np.ptp(around, axis=0).max()
            is_near = (points >= around.min(axis=0) - margin) & (points <= around.max(axis=0) + margin)
            entries = entries[is_near.all(axis=1)]
        others = allowed.copy()
        others[row] = False
        return self._ask(postings.as_probes(entries), others)

    def _ask(self, probes: Probes, allowed: np.ndarray) -> Found:
        by_shard = [postings.match(probes, allowed[rows] & (rows >= 0)) for postings, rows in self._shards]
        _temper_common(by_shard, len(probes.frames))
        votes = np.zeros(len(allowed), np.float32)
        for (_, rows), matches in zip(self._shards, by_shard, strict=True):
            positions = np.flatnonzero(np.diff(matches.edges))
            votes[rows[positions]] = np.add.reduceat(matches.weights, matches.edges[positions])

        best = best_first(np.where(votes > 0, votes / self._norms, -np.inf), _VERIFIED)
        if not len(best):
            return Found(votes, {})
        pairs = self._pairs(best, probes, by_shard)
        support, is_inlier = geometry.verify(pairs)
        votes[best] += _SUPPORT_GAIN * support
        inliers = {}
        for row, start, end in zip(best.tolist(), pairs.edges, pairs.edges[1:], strict=False):
            kept = start + np.flatnonzero(is_inlier[start:end])
            inliers[row] = Inliers(pairs.query_frames[kept, :2], pairs.image_frames[kept, :2])
        return Found(votes / self._norms, inliers)

    def _pairs(self, rows: np.ndarray, probes: Probes, by_shard: Sequence[Matches]) -> geometry.Pairs:
        counts, keypoints, frames, weights = [], [], [], []
        for number, position in self._places[rows].tolist():
            matches = by_shard[number]
            start, end = matches.edges[position : position + 2]
            heaviest_first = start + np.argsort(-matches.weights[start:end], kind="stable")[:_MOST_VERIFIED_MATCHES]
            counts.append(len(heaviest_first))
            keypoints.append(matches.keypoints[heaviest_first])
            frames.append(self._shards[number][0].frames[matches.entries[heaviest_first]])
            weights.append(matches.weights[heaviest_first])
        sizes = np.repeat([self.size_of(row) for row in rows], counts, axis=0)
        image_frames = decoded_frames(np.concatenate(frames), sizes)
        query_frames = probes.frames[np.concatenate(keypoints)]
        return geometry.Pairs(np.cumsum([0, *counts]), query_frames, image_frames, np.concatenate(weights))


def _temper_common(by_shard: Sequence[Matches], keypoint_count: int) -> None:
    """Lower the weights of keypoints that match all over the collection, since they say little about any one image."""
    totals = np.zeros(keypoint_count)
    for matches in by_shard:
        totals += np.bincount(matches.keypoints, matches.weights, keypoint_count)
    totals = totals.astype(np.float32)
    for _, keypoints, _, weights in by_shard:
        weights *= (weights / totals[keypoints]) ** np.float32(_BURST_POWER)
