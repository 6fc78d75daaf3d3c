"""Tell an image of none of the classes from an image of one, with no examples of such images.

Two signs are added, each standardised on held-out images: the best class's raw score, and the cosine to the nearest of
a few prototypes of each class. The sum becomes a *familiarity*: the share of held-out images whose sum is lower. That
is a conformal p-value, so calling every image below R unknown costs about the share R of the known ones.
"""

import math
from dataclasses import dataclass

import numpy as np

from bovwdist.normalization import unit_rows

DEFAULT_UNKNOWN_RATE = 0.02
FEWEST_HELD_OUT = 10  # images; from fewer, no threshold is set
_IMAGES_PER_PROTOTYPE = 8
_MOST_PROTOTYPES = 16  # of one class
_ROUNDS = 5
_TAIL_SHARE, _SHORTEST_TAIL = 0.1, 5  # of the held-out images, from which the tail below them is estimated


def prototypes_of(vectors: np.ndarray) -> np.ndarray:
    """Cluster one class's unit vectors by spherical k-means, and return the centres as int8 rows.

    The first vectors are the starting centres, so their order should be random.
    """
    count = int(np.clip(len(vectors) // _IMAGES_PER_PROTOTYPE, 1, _MOST_PROTOTYPES))
    gram, members = vectors @ vectors.T, np.eye(len(vectors), count, dtype=np.float32)
    for _ in range(_ROUNDS):
        products = gram @ members
        cosines = products / np.sqrt(np.maximum(np.vecdot(members.T, products.T), 1e-12))
        members = np.eye(count, dtype=np.float32)[cosines.argmax(axis=1)]
    centres = members.T[members.any(axis=0)] @ vectors
    return np.rint(127 * centres / np.maximum(np.abs(centres).max(axis=1, keepdims=True), 1e-12)).astype(np.int8)


def nearest_cosines(vectors: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    """Return each vector's cosine to the nearest of these prototypes, which have unit length."""
    return (unit_rows(vectors.copy()) @ prototypes.T).max(axis=1)


@dataclass(frozen=True)
class Familiarity:
    """Turns an image's two signs into its familiarity. Its fields are what is stored.

    Attributes
    ----------
    weights : ndarray, shape (2,)
        Those of the best score and of the nearest cosine.
    held_out : ndarray, shape (images,)
        The held-out images' weighted sums, in ascending order.
    """

    weights: np.ndarray
    held_out: np.ndarray

    @classmethod
    def fit(cls, best_scores: np.ndarray, cosines: np.ndarray, class_count: int) -> "Familiarity":
        """Fit on the signs of held-out images.

        A classifier learns what is not a class only from the other classes, so its score weighs more among many.
        """
        signs = np.column_stack([best_scores, cosines]).astype(np.float64)
        spreads = signs.std(axis=0)
        importance = np.array([min(math.sqrt(class_count) / 4, 2), 1])
        weights = np.where(spreads > 1e-6, importance / np.maximum(spreads, 1e-6), 0)
        return cls(weights, np.sort(signs @ weights))

    def of(self, best_scores: np.ndarray, cosines: np.ndarray) -> np.ndarray:
        """Return the familiarity of new images. Below the lowest held-out image, it falls off exponentially."""
        sums, count = np.column_stack([best_scores, cosines]) @ self.weights, len(self.held_out)
        within = np.interp(sums, self.held_out, np.arange(1, count + 1) / (count + 1))
        tail = self.held_out[: max(round(_TAIL_SHARE * count), _SHORTEST_TAIL) + 1]
        scale = max(float(np.mean(tail[-1] - tail[:-1])), 0.1)
        return within * np.exp(np.minimum(sums - self.held_out[0], 0) / scale)
