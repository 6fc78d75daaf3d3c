"""Search by category without labels: vectors are drawn towards those of their neighbours.

Some images are the anchors. With Z their vectors and N their normalised graph, F = Z + alpha N F is iterated (Zhou et
al., 2004). Any image, in the collection or not, is then moved towards the F of its nearest anchors. Since queries and
hits go through this one function, an image is still its own best hit, and no update has to touch the graph.
"""

from dataclasses import dataclass

import numpy as np

from bovwdist.evaluation.ranking import best_columns
from bovwdist.normalization import unit_rows
from bovwdist.simd.product import integer_products

_NEIGHBOURS = 10
_ROUNDS = 8
_ONE_SIDED_WEIGHT = 0.2  # of an edge that only one of its ends has chosen
_OWN_WEIGHT = 2  # of an image's vector beside the moved one, which keeps its copies before its category
_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class Smoothing:
    anchors: np.ndarray  # (anchors, dimensions), of unit length
    pulls: np.ndarray  # alpha F

    @classmethod
    def fit(cls, anchors: np.ndarray, alpha: float) -> "Smoothing":
        from scipy import sparse

        count = len(anchors)
        nearest, cosines = _nearest(anchors, anchors, _NEIGHBOURS + 1)  # the first is itself
        starts = np.arange(count + 1) * _NEIGHBOURS
        chosen = sparse.csr_array((_affinity(cosines[:, 1:]).ravel(), nearest[:, 1:].ravel(), starts), (count, count))
        edges = _ONE_SIDED_WEIGHT * chosen.maximum(chosen.T) + (1 - _ONE_SIDED_WEIGHT) * chosen.minimum(chosen.T)
        scales = sparse.diags_array(edges.sum(axis=1) ** -0.5)
        graph = scales @ edges @ scales
        smoothed = anchors
        for _ in range(_ROUNDS):
            smoothed = anchors + alpha * (graph @ smoothed)
        return cls(anchors, (alpha * smoothed).astype(np.float32))

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        """Draw unit vectors towards their nearest anchors, and return them at unit length."""
        nearest, cosines = _nearest(vectors, self.anchors, _NEIGHBOURS + 1)
        # Counted from the first that is left out, a weight fades to nothing before its anchor is replaced.
        weights = _affinity(cosines[:, :-1]) - _affinity(cosines[:, -1:]) + np.float32(1e-12)
        weights /= weights.sum(axis=1, keepdims=True)
        moved = vectors.copy()
        for rank in range(_NEIGHBOURS):
            moved += weights[:, rank, None] * self.pulls[nearest[:, rank]]
        return unit_rows(unit_rows(moved) + _OWN_WEIGHT * vectors)


def _affinity(cosines: np.ndarray) -> np.ndarray:
    return np.maximum(cosines, np.float32(1e-3)) ** 3


def _nearest(vectors: np.ndarray, anchors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each vector's nearest anchors and their cosines, the nearest first. No row's result depends on another."""
    nearest, cosines = np.empty((len(vectors), count), np.int64), np.empty((len(vectors), count), np.float32)
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        span = slice(start, start + _ROWS_AT_ONCE)
        products = integer_products(vectors[span], anchors)
        nearest[span] = best_columns(products, count)
        cosines[span] = np.take_along_axis(products, nearest[span], axis=1)
    return nearest, cosines
