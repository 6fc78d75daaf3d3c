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
    def fit(cls, sample: np.ndarray, dimensions: int, whitening: float, seed: int) -> "SearchProjection":
        """Randomised PCA of unit vectors; `sample` is overwritten. `whitening` = 1 evens out the axes wholly."""
        count, width = sample.shape
        random, dimensions = np.random.default_rng(seed), min(dimensions, width)
        mean = unit_rows(sample).sum(axis=0) / np.float32(count + 1)  # so that a lone image is not centred away
        sample -= mean
        basis = random.standard_normal((count, min(count, dimensions + _SPARE_AXES)), np.float32)
        for _ in range(_POWER_ROUNDS if basis.shape[1] < count else 0):
            basis = _orthonormal(sample @ (basis.T @ sample).T)
        spanning = (basis if basis.shape[1] < count else np.eye(count, dtype=np.float32)).T @ sample
        energies, mixes = np.linalg.eigh((spanning @ spanning.T).astype(np.float64))
        kept = np.flatnonzero(energies > 1e-5 * energies[-1])[::-1][:dimensions]
        axes = (mixes[:, kept] / np.sqrt(energies[kept])).T.astype(np.float32) @ spanning
        # A small collection spans few axes. Random ones keep what is new in a query, or in an image added later.
        spare = random.standard_normal((dimensions - len(axes), width), np.float32)
        spare = (spare - (spare @ axes.T) @ axes) / np.float32(np.sqrt(max(len(spare), 1)))
        scales = (energies[kept] / np.median(energies[kept])) ** (-whitening / 2)
        return cls(mean, np.vstack([axes * np.minimum(scales, 2)[:, None].astype(np.float32), spare]))

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        """Unit vectors, whose dot product is the similarity. `vectors` is overwritten."""
        return unit_rows(self._centred(vectors) @ self.axes.T)

    def apply_repeatably(self, vectors: np.ndarray) -> np.ndarray:
        """As `apply`, and faster for many rows. A row's bits do not depend on the shard that it comes in."""
        return unit_rows(integer_products(self._centred(vectors), self.axes))

    def _centred(self, vectors: np.ndarray) -> np.ndarray:
        return np.subtract(unit_rows(vectors), self.mean, out=vectors)


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    """Through the small Gram matrix, which is several times faster than QR. Empty directions become zero."""
    wide = columns.astype(np.float64)
    energies, mixes = np.linalg.eigh(wide.T @ wide)
    scales = np.where(energies > 1e-12 * energies[-1], np.maximum(energies, 1e-300) ** -0.5, 0)
    return (wide @ (mixes * scales)).astype(np.float32)
