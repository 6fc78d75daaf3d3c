"""The visual words of object search: the leaves of a k-means tree with two levels.

With 256 branches of 256 leaves, a descriptor is compared with about a thousand centres, and not with 65,536. All lie
in one randomly rotated frame. So a descriptor's signature is just the signs of its offset from its word.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from bovwdist.evaluation.ranking import best_columns
from bovwdist.features.sift import sift_rows
from bovwdist.simd import padded
from bovwdist.simd.product import integer_products
from bovwdist.vocabulary.kmeans import Codebook
from bovwdist.vocabulary.words import Training, block_statistics, refine

SAMPLE_PER_WORD = 25
_MOST_WORDS = 512**2
_ROUNDS = 6
_ROWS_PER_BRANCH = 400  # that the first level is fitted on
_BRANCHES_SEARCHED = 4
_ROWS_AT_ONCE = 8192


class Signed(NamedTuple):
    """Each descriptor's nearest words, and its signature of 128 bits under each."""

    words: np.ndarray  # (n, probes) int64
    signatures: np.ndarray  # (n, probes, 2) uint64


def words_for(images: int) -> int:
    """Return the number of words for a collection.

    A query's time grows with the entries for each word, but in many words its matches part ways.
    """
    return min(round(200 * math.sqrt(images)), _MOST_WORDS)


@dataclass(frozen=True)
class WordTree:
    rotation: np.ndarray  # (128, 128)
    branches: np.ndarray  # (branches, 128)
    leaves: np.ndarray  # (branches, leaves of each, 128)

    @classmethod
    def fit(cls, sample: np.ndarray, words: int, seed: int) -> "WordTree":
        """Fit a tree with about so many words, or fewer if the sample of RootSIFT rows is too small for them."""
        random = np.random.default_rng(seed)
        width = sample.shape[1]
        if not len(sample):  # so no image has a keypoint; but those that an update adds may
            sample = np.ones((1, width), np.float32)
        rotation = np.linalg.qr(random.standard_normal((width, width)))[0].astype(np.float32)
        rows = sample[random.permutation(len(sample))] @ rotation
        count = max(1, round(math.sqrt(min(words, len(rows) / SAMPLE_PER_WORD))))
        branches = _k_means(rows[: _ROWS_PER_BRANCH * count], count)
        nearest = Codebook(branches).nearest(rows)
        members = np.split(np.argsort(nearest, kind="stable"), np.cumsum(np.bincount(nearest, minlength=count))[:-1])
        leaves = [
            _k_means(rows[indices] if len(indices) else branch[None], count)
            for branch, indices in zip(branches, members, strict=True)
        ]
        return cls(rotation, branches, np.stack(leaves))

    def arrays(self) -> dict[str, np.ndarray]:
        return {"rotation": self.rotation, "branches": self.branches, "leaves": self.leaves}

    @property
    def word_count(self) -> int:
        return self.leaves.shape[0] * self.leaves.shape[1]

    def sign_stored(self, sift: np.ndarray) -> Signed:
        """Sign many images' keypoints, which are given as bytes.

        Each call of `sign` reads all the leaves, so it is given thousands of rows.
        """
        chunks = np.array_split(sift, len(sift) // _ROWS_AT_ONCE + 1)
        parts = [self.sign(sift_rows(chunk, root=True)) for chunk in chunks]
        return Signed(*map(np.concatenate, zip(*parts, strict=True)))

    def sign(self, rows: np.ndarray, probes: int = 1) -> Signed:
        """Return the nearest words and the binary signatures of RootSIFT rows.

        No row affects another. There are fewer `probes` if the tree has too few words.
        """
        rotated = integer_products(rows, self.rotation.T)
        branch_count, leaf_count, width = self.leaves.shape
        searched = min(max(_BRANCHES_SEARCHED, probes // 2), branch_count)
        near_branches = best_columns(integer_products(rotated, self.branches) - self._branch_energies, searched).ravel()

        # A row's score for a centre is x.c - |c|**2 / 2. Each branch takes all the rows that search it at once.
        scores = np.empty((len(near_branches), leaf_count), np.float32)
        by_branch = np.argsort(near_branches, kind="stable")
        edges = np.searchsorted(near_branches[by_branch], np.arange(branch_count + 1))
        for branch in np.flatnonzero(np.diff(edges)):
            pairs = by_branch[edges[branch] : edges[branch + 1]]
            products = integer_products(rotated[pairs // searched], self.leaves[branch])
            scores[pairs] = products - self._leaf_energies[branch]

        best = best_columns(scores.reshape(len(rows), searched * leaf_count), min(probes, searched * leaf_count))
        branches = np.take_along_axis(near_branches.reshape(len(rows), searched), best // leaf_count, axis=1)
        words = branches * leaf_count + best % leaf_count
        bits = rotated[:, None] > self.leaves.reshape(-1, width)[words]
        return Signed(words, np.packbits(bits, axis=2).view(np.uint64))

    @cached_property
    def _branch_energies(self) -> np.ndarray:
        return np.vecdot(self.branches, self.branches) / 2

    @cached_property
    def _leaf_energies(self) -> np.ndarray:
        return np.vecdot(self.leaves, self.leaves) / 2


def _k_means(shuffled: np.ndarray, count: int) -> np.ndarray:
    """Return k-means centres. With too few rows, some centres are repeated."""
    start = Training(Codebook(np.resize(shuffled, (count, shuffled.shape[1]))), np.ones(count))
    return refine(start, partial(block_statistics, padded(shuffled)), _ROUNDS).words.centres
