"""A Gaussian mixture with diagonal covariances: each descriptor is shared among a few words."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from bovwdist.batches import evenly_batched
from bovwdist.simd import aligned
from bovwdist.vocabulary.candidates import Candidates
from bovwdist.vocabulary.kmeans import Codebook
from bovwdist.vocabulary.posteriors import Gaussians, add_statistics
from bovwdist.vocabulary.statistics import CHUNK, SufficientStatistics
from bovwdist.vocabulary.words import SampleStatistics, Training, Words, refine

_VARIANCE_FLOOR = 1e-4  # of the largest variance in the data
_KMEANS_ROUNDS = 10  # before EM
_POSTERIOR_ROWS = 16
_FEWEST_MEMBERS = 1e-2  # with less mass than this, a component is dead


@dataclass(frozen=True)
class Mixture(Words):
    """A Gaussian for each word.

    Attributes
    ----------
    means, variances : ndarray of float32, shape (words, width)
    weights : ndarray of float32, shape (words,)
    """

    means: np.ndarray
    variances: np.ndarray
    weights: np.ndarray

    title: ClassVar[str] = "GMM"
    starts_by_minibatch: ClassVar[bool] = False  # its k-means is only a start, and not worth those imports
    drops_empty_words: ClassVar[bool] = False  # the M step revives them
    rows_at_once: ClassVar[int] = CHUNK

    @classmethod
    def starting_at(cls, centres: np.ndarray, e_step: SampleStatistics) -> Self:
        """k-means, then narrow and equal Gaussians, whose first round gives each k-means cell its own variance."""
        codebook = refine(Training(Codebook(centres), np.ones(len(centres))), e_step, _KMEANS_ROUNDS).words
        count, width = centres.shape
        floor = max(_VARIANCE_FLOOR * float(codebook.centres.var(axis=0).max()), 1e-12)
        variance = max(-e_step(codebook).mean_objective / width, floor)
        narrow = cls(codebook.centres, np.full_like(centres, variance / 100), np.full(count, 1 / count, np.float32))
        return narrow.m_step(e_step(narrow))

    @cached_property
    def _gaussians(self) -> Gaussians:
        return Gaussians.of(self.means, self.variances, self.weights)

    @cached_property
    def moment_scales(self) -> np.ndarray:
        """The factors of a Fisher vector's first and second moments, with shape (2, words, width)."""
        weights = self.weights[:, None]
        return 1 / np.stack([np.sqrt(self.variances * weights), self.variances * np.sqrt(2 * weights)])

    def posteriors(self, rows: np.ndarray) -> np.ndarray:
        """Return the posteriors as (rows, words).

        They come from the E step itself, as the mass of a cell that holds one row.
        """
        chunks = evenly_batched(rows, _POSTERIOR_ROWS)
        return np.concatenate([self.statistics(chunk, np.arange(len(chunk)), len(chunk)).mass for chunk in chunks])

    def nearest(self, rows: np.ndarray) -> np.ndarray:
        return self.posteriors(rows).argmax(axis=1)

    def offsets_from(self, rows: np.ndarray, words: np.ndarray) -> np.ndarray:
        return (rows[:, : self.means.shape[1]] - self.means[words]) / np.sqrt(self.variances[words])

    def statistics(self, rows: np.ndarray, cells: np.ndarray, cell_count: int) -> SufficientStatistics:
        word_count, width = self.means.shape
        mass = np.zeros((cell_count, word_count))
        moments = aligned(cell_count, 2, word_count, rows.shape[1])
        moments.fill(0)
        candidates = Candidates.under(self._gaussians.scoring)
        likelihood = add_statistics(rows, cells, self._gaussians, candidates, mass, moments)
        return SufficientStatistics(mass, moments[..., :width], likelihood)

    def m_step(self, statistics: SufficientStatistics, is_last: bool = True) -> Self:
        """Take the M step. Offsets are taken from the old means, so the variances do not cancel."""
        mass = statistics.mass[0].copy()
        shifts, squares = statistics.moments[0] / np.maximum(mass, _FEWEST_MEMBERS)[:, None]
        means = self.means + shifts
        variances = squares - shifts**2

        weights = mass / mass.sum()
        data_variances = weights @ (variances + (means - weights @ means) ** 2)
        variances = np.maximum(variances, max(_VARIANCE_FLOOR * data_variances.max(), 1e-12))

        _revive_dead(means, variances, mass)
        return type(self)(*(array.astype(np.float32) for array in (means, variances, mass / mass.sum())))

    @staticmethod
    def has_converged(before: float, after: float) -> bool:
        return abs(after - before) < 1e-3


def _revive_dead(means: np.ndarray, variances: np.ndarray, mass: np.ndarray) -> None:
    """Revive dead components in place.

    Each takes half of a heavy and wide one, which is split along its widest axis.
    """
    for dead in np.flatnonzero(mass < _FEWEST_MEMBERS):
        donor = np.argmax(np.where(mass < _FEWEST_MEMBERS, 0, mass * variances.max(axis=1)))
        axis = variances[donor].argmax()
        means[dead] = means[donor]
        variances[dead] = variances[donor]
        means[[dead, donor], axis] += np.array([0.5, -0.5]) * np.sqrt(variances[donor, axis])
        mass[dead] = mass[donor] = mass[donor] / 2
