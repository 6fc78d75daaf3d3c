"""Tell an image of none of the classes from an image of one, with no examples of such images.

Four signs are added, each standardised on held-out images: the best class's raw score, and three cosines to a few
prototypes of each class. The sum becomes a *familiarity*: the share of held-out images whose sum is lower. That is a
conformal p-value, so calling every image below R unknown costs about the share R of the known ones.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bovwdist.normalization import unit_rows

DEFAULT_UNKNOWN_RATE = 0.02
FEWEST_HELD_OUT = 10  # images; from fewer, no threshold is set
_IMAGES_PER_PROTOTYPE = 8
_MOST_PROTOTYPES = 16  # of one class
_ROUNDS = 5
# Two signs correct the score, and their weights are relative to its own. A class whose images are all alike gives high
# scores to whatever is near it, and an image that is far from every class is rejected by none in particular.
_CLASS_MEAN_WEIGHT, _OVERALL_MEAN_WEIGHT = -0.4, 0.2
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


class Prototypes(NamedTuple):
    """The prototypes of every class, as unit vectors, and the label of each."""

    vectors: np.ndarray
    labels: np.ndarray

    def cosines(self, vectors: np.ndarray) -> np.ndarray:
        """Return three columns: the cosine to the nearest prototype, the mean over its class, and the mean over all."""
        cosines = unit_rows(vectors.copy()) @ self.vectors.T
        is_nearest_class = self.labels[cosines.argmax(axis=1), None] == self.labels
        return np.column_stack(
            [cosines.max(axis=1), cosines.mean(axis=1, where=is_nearest_class), cosines.mean(axis=1)]
        )


@dataclass(frozen=True)
class Familiarity:
    """Turns an image's signs into its familiarity. Its fields are what is stored.

    Attributes
    ----------
    weights : ndarray, shape (4,)
        Those of the best score, and of the columns of `Prototypes.cosines`.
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
        of_score = min(math.sqrt(class_count) / 4, 2)
        importance = np.array([of_score, 1, _CLASS_MEAN_WEIGHT * of_score, _OVERALL_MEAN_WEIGHT * of_score])
        weights = np.where(spreads > 1e-6, importance / np.maximum(spreads, 1e-6), 0)
        return cls(weights, np.sort(signs @ weights))

    def of(self, best_scores: np.ndarray, cosines: np.ndarray) -> np.ndarray:
        """Return the familiarity of new images. Below the lowest held-out image, it falls off exponentially."""
        sums, count = np.column_stack([best_scores, cosines]) @ self.weights, len(self.held_out)
        within = np.interp(sums, self.held_out, np.arange(1, count + 1) / (count + 1))
        tail = self.held_out[: max(round(_TAIL_SHARE * count), _SHORTEST_TAIL) + 1]
        scale = max(float(np.mean(tail[-1] - tail[:-1])), 0.1)
        return within * np.exp(np.minimum(sums - self.held_out[0], 0) / scale)
