"""A Gaussian mixture with diagonal covariances: each descriptor is shared among a few words."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from bovwdist.kernels import aligned, inline, kernel, padded, simd
from bovwdist.kernels.product import BLOCK, Affine, multiply
from bovwdist.kernels.simd import LANES, load, store
from bovwdist.vocabulary.sums import Sums

_VARIANCE_FLOOR = 1e-4  # of the largest variance in the data
_SMALLEST_POSTERIOR = 1e-4  # a smaller share is not worth its arithmetic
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
    def _operands(self) -> tuple[np.ndarray, np.ndarray, Affine]:
        """log(weight * density) is linear in [x, x**2], so one matrix product gives it for every word.

        x is taken from the mixture's own mean, or float32 would lose data that lie far from the origin.
        """
        means, variances = self.means.astype(np.float64), self.variances.astype(np.float64)
        origin = padded(self.weights @ means)
        means = means - origin[: means.shape[1]]
        slopes = np.hstack([padded(means / variances), padded(-0.5 / variances)])
        bias = np.log(self.weights) - 0.5 * (np.log(2 * np.pi * variances) + means**2 / variances).sum(axis=1)
        return padded(self.means), origin, Affine.of(slopes.T, bias, bias_fill=-np.inf)

    def sums(self, rows: np.ndarray, cells: np.ndarray, cell_count: int) -> Sums:
        words, width = self.means.shape
        means, origin, scoring = self._operands
        mass = np.zeros((cell_count, words))
        moments = aligned(cell_count, words, 2, rows.shape[1])
        moments.fill(0)
        scratch = aligned(BLOCK, 2 * rows.shape[1]), aligned(BLOCK, len(scoring.bias))
        likelihood = _expect(rows, cells, means, origin, scoring, *scratch, mass, moments)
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


@inline
def _exp(x: Any) -> Any:
    """exp(x) for x <= 0, to 3 parts in a million: a power of two times a short series."""
    exponent = simd.maximum(x, -80) * (1 / math.log(2))
    whole = simd.floor(exponent + 0.5)
    r = (exponent - whole) * math.log(2)
    return simd.power_of_two(whole) * (1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120))))))


@kernel
def _expect(
    rows: np.ndarray,
    cells: np.ndarray,
    means: np.ndarray,
    origin: np.ndarray,
    scoring: Affine,
    powers: np.ndarray,
    scores: np.ndarray,
    mass: np.ndarray,
    moments: np.ndarray,
) -> float:
    """The E step: add to `mass` and `moments`, and return the log-likelihood."""
    words, width = means.shape
    at_once, stride = scores.shape
    likelihood = 0.0
    for start in range(0, len(rows), at_once):
        count = min(at_once, len(rows) - start)
        for row in range(count):
            for column in range(0, width, LANES):
                x = load(rows, (start + row) * width + column) - load(origin, column)
                store(powers, 2 * row * width + column, x)
                store(powers, (2 * row + 1) * width + column, x * x)
        multiply(powers[:count], scoring, scores)
        likelihood += _softmax(scores[:count])
        for row in range(count):
            cell, source = cells[start + row], (start + row) * width
            for base in range(0, stride, 4 * LANES):
                sharing = 0
                for offset in range(0, min(4 * LANES, stride - base), LANES):
                    posteriors = load(scores, row * stride + base + offset)
                    sharing |= simd.lanes_at_most(_SMALLEST_POSTERIOR, posteriors) << offset
                while sharing:
                    word = base + trailing_zeros(sharing)
                    sharing &= sharing - 1
                    share, target = scores[row, np.uint64(word)], (cell * words + word) * 2 * width
                    mass[np.uint64(cell), np.uint64(word)] += share
                    for column in range(0, width, LANES):
                        offset_from_mean = load(rows, source + column) - load(means, word * width + column)
                        weighted, at = share * offset_from_mean, target + column
                        store(moments, at, load(moments, at) + weighted)
                        store(moments, at + width, load(moments, at + width) + weighted * offset_from_mean)
    return likelihood


@kernel
def _softmax(scores: np.ndarray) -> float:
    """Turn each row of `scores` into posteriors, in place, and return the summed log of the normalisers.

    Each pass covers all rows before the next starts, so that one row's latency hides behind the others'.
    """
    count, stride = scores.shape
    peaks, totals = np.empty(count, np.float32), np.empty(count, np.float32)
    for row in range(count):
        peak = simd.splat(-np.inf)
        for word in range(0, stride, LANES):
            peak = simd.maximum(peak, load(scores, row * stride + word))
        peaks[row] = simd.largest(peak)
    for row in range(count):
        total = simd.splat(0)
        for word in range(0, stride, LANES):
            density = _exp(load(scores, row * stride + word) - peaks[row])
            store(scores, row * stride + word, density)
            total += density
        totals[row] = simd.total(total)
    likelihood, product = 0.0, 1.0
    for row in range(count):
        scale = np.float32(1) / totals[row]
        for word in range(0, stride, LANES):
            store(scores, row * stride + word, load(scores, row * stride + word) * scale)
        likelihood += peaks[row]
        product *= totals[row]
        if product > 1e200:  # one logarithm serves many rows
            likelihood, product = likelihood + np.log(product), 1.0
    return likelihood + np.log(product)
