"""A Gaussian mixture with diagonal covariances: each descriptor is shared among a few words."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bovwdist.kernels import aligned
from bovwdist.vocabulary.contenders import Contest
from bovwdist.vocabulary.posteriors import Gaussians, expect
from bovwdist.vocabulary.sums import Sums

_VARIANCE_FLOOR = 1e-4  # of the largest variance in the data
_FEWEST_MEMBERS = 1e-2  # with less mass than this, a component is dead


@dataclass(frozen=True)
class Mixture:
    means: np.ndarray  # (words, width) float32
    variances: np.ndarray  # (words, width) float32
    weights: np.ndarray  # (words,) float32

    @classmethod
    def around(cls, centres: np.ndarray, sums: Sums) -> "Mixture":
        """The start of EM: narrow, equal Gaussians, whose first round gives each k-means cell its own variance."""
        variance = max(-sums.mean_objective / centres.shape[1], 1e-4 * float(centres.var(axis=0).max()), 1e-12)
        words = len(centres)
        return cls(centres, np.full_like(centres, variance / 100), np.full(words, 1 / words, np.float32))

    @cached_property
    def _gaussians(self) -> Gaussians:
        return Gaussians.of(self.means, self.variances, self.weights)

    @cached_property
    def _fisher_scales(self) -> np.ndarray:
        weights = self.weights[:, None]
        return 1 / np.stack([np.sqrt(self.variances * weights), self.variances * np.sqrt(2 * weights)])

    def gradients(self, mass: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """With z = (x - mean) / deviation: all of sum q z / sqrt(weight), then sum q (z**2 - 1) / sqrt(2 weight).

        That is a Fisher vector for each cell, but for the formula's 1 / N, which normalisation cancels.
        """
        blocks = np.multiply(moments, self._fisher_scales, dtype=np.float32)
        blocks[:, 1] -= (mass / np.sqrt(2 * self.weights)).astype(np.float32)[..., None]
        return blocks.reshape(len(mass), -1)

    def sums(self, rows: np.ndarray, cells: np.ndarray, cell_count: int) -> Sums:
        words, width = self.means.shape
        mass, moments = np.zeros((cell_count, words)), aligned(cell_count, 2, words, rows.shape[1])
        moments.fill(0)
        likelihood = expect(rows, cells, self._gaussians, Contest.under(self._gaussians.scoring), mass, moments)
        return Sums(mass, moments[..., :width], likelihood)

    def improved(self, sums: Sums, is_last: bool = True) -> "Mixture":
        """The M step. Offsets are taken from the old means, so the variances do not cancel."""
        mass = sums.mass[0].copy()
        shifts, squares = sums.moments[0] / np.maximum(mass, _FEWEST_MEMBERS)[:, None]
        means, variances, shares = self.means + shifts, squares - shifts**2, mass / mass.sum()
        data_variances = shares @ (variances + (means - shares @ means) ** 2)
        variances = np.maximum(variances, max(_VARIANCE_FLOOR * data_variances.max(), 1e-12))
        for dead in np.flatnonzero(mass < _FEWEST_MEMBERS):
            donor = np.argmax(np.where(mass < _FEWEST_MEMBERS, 0, mass * variances.max(axis=1)))
            axis = variances[donor].argmax()
            means[dead], variances[dead] = means[donor], variances[donor]
            means[[dead, donor], axis] += np.array([0.5, -0.5]) * np.sqrt(variances[donor, axis])
            mass[dead] = mass[donor] = mass[donor] / 2
        return Mixture(*(array.astype(np.float32) for array in (means, variances, mass / mass.sum())))

    @staticmethod
    def has_converged(before: float, after: float) -> bool:
        return abs(after - before) < 1e-3
