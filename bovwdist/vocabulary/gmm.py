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
    def fisher_scales(self) -> np.ndarray:
        """For the sums of offsets, and for those of squared offsets less the variance."""
        weights = self.weights[:, None]
        return 1 / np.stack([np.sqrt(self.variances * weights), self.variances * np.sqrt(2 * weights)])

    def sums(self, rows: np.ndarray, cells: np.ndarray, cell_count: int) -> Sums:
        words, width = self.means.shape
        mass, moments = np.zeros((cell_count, words)), aligned(cell_count, words, 2, rows.shape[1])
        moments.fill(0)
        likelihood = expect(rows, cells, self._gaussians, Contest.under(self._gaussians.scoring), mass, moments)
        first, second = (moments[:, :, order, :width].astype(np.float64) for order in (0, 1))
        return Sums(mass, first, second, likelihood)

    def improved(self, sums: Sums, is_last: bool = True) -> "Mixture":
        """The M step. Offsets are taken from the old means, so the variances do not cancel."""
        mass = sums.mass[0].copy()
        members = np.maximum(mass, _FEWEST_MEMBERS)[:, None]
        shifts = sums.first[0] / members
        means, variances, shares = self.means + shifts, sums.second[0] / members - shifts**2, mass / mass.sum()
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
