"""The short vectors that search runs on."""

from dataclasses import dataclass

import numpy as np

from bovwdist.normalization import unit_rows
from bovwdist.simd.product import integer_products

_SPARE_AXES = 32
_POWER_ROUNDS = 2


@dataclass(frozen=True)
class SearchProjection:
    mean: np.ndarray  # (width,)
    axes: np.ndarray  # (dimensions, width)

    @classmethod
    def fit(
        cls, sample: np.ndarray, gram: np.ndarray | None, dimensions: int, whitening: float, seed: int
    ) -> "SearchProjection":
        """Randomised PCA of unit vectors.

        Parameters
        ----------
        sample : ndarray of float32, shape (images, width)
            It is overwritten.
        gram : ndarray of float32, shape (images, images)
            The cosines between those, from which the power iterations are quick. Only if `needs_gram`.
        whitening : float
            1 evens out the axes wholly.
        """
        count, width = sample.shape
        random = np.random.default_rng(seed)
        dimensions = min(dimensions, width)
        mean = unit_rows(sample).sum(axis=0) / np.float32(count + 1)  # so that a lone image is not centred away
        if gram is None:
            spanning = sample - mean
        else:
            basis = random.standard_normal((count, dimensions + _SPARE_AXES), np.float32)
            for _ in range(_POWER_ROUNDS):
                basis = _orthonormal(_centred(gram @ _centred(basis)))
            spanning = _centred(basis).T @ sample
        energies, mixes = np.linalg.eigh((spanning @ spanning.T).astype(np.float64))
        kept = np.flatnonzero(energies > 1e-5 * energies[-1])[::-1][:dimensions]
        axes = (mixes[:, kept] / np.sqrt(energies[kept])).T.astype(np.float32) @ spanning
        # A small collection spans few axes. Random ones keep what is new in a query, or in an image added later.
        spare = random.standard_normal((dimensions - len(axes), width), np.float32)
        spare = (spare - (spare @ axes.T) @ axes) / np.float32(np.sqrt(max(len(spare), 1)))
        scales = (energies[kept] / np.median(energies[kept])) ** (-whitening / 2)
        return cls(mean, np.vstack([axes * np.minimum(scales, 2)[:, None].astype(np.float32), spare]))

    @staticmethod
    def needs_gram(images: int, dimensions: int) -> bool:
        """Whether the projection needs the sample's Gram matrix. A smaller sample is taken as it is."""
        return images > dimensions + _SPARE_AXES

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        """Unit vectors, whose dot product is the similarity. `vectors` is overwritten."""
        return unit_rows(self._offsets(vectors) @ self.axes.T)

    def apply_repeatably(self, vectors: np.ndarray) -> np.ndarray:
        """Project vectors so that a row's bits do not depend on its shard.

        This is faster than `apply` for many rows.
        """
        return unit_rows(integer_products(self._offsets(vectors), self.axes))

    def _offsets(self, vectors: np.ndarray) -> np.ndarray:
        return np.subtract(unit_rows(vectors), self.mean, out=vectors)


def _centred(columns: np.ndarray) -> np.ndarray:
    """Apply to mixes of the sample's rows what taking the mean from the sample would do to them."""
    return columns - columns.sum(axis=0) / np.float32(len(columns) + 1)


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    """Orthonormalise columns through their small Gram matrix, which is several times faster than QR.

    Empty directions become zero.
    """
    wide = columns.astype(np.float64)
    energies, mixes = np.linalg.eigh(wide.T @ wide)
    scales = np.where(energies > 1e-12 * energies[-1], np.maximum(energies, 1e-300) ** -0.5, 0)
    return (wide @ (mixes * scales)).astype(np.float32)
