"""A mixture's E step, which both trains it and makes a Fisher vector.

With z the standardised row, log(weight * density) is linear in [z, z**2], so one rounded product scores every word.
Rounding is too coarse for a very narrow Gaussian, which is scored exactly wherever it could have a share.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from bovwdist.simd import inline, kernel, padded, simd
from bovwdist.simd.product import BLOCK, LENGTH, Affine, Quantized, multiply_rounded
from bovwdist.simd.simd import LANES, load, store
from bovwdist.vocabulary.contenders import Candidates, find_contenders

_SMALLEST_POSTERIOR = 1e-4  # a smaller share is not worth its arithmetic
_MARGIN = -math.log(_SMALLEST_POSTERIOR)
_TOLERANCE = 0.5  # for the bound on a score's error; the error itself is about a thirtieth of its bound


class Gaussians(NamedTuple):
    """A mixture in the form that the kernels read: float32, and padded."""

    means: np.ndarray
    curvatures: np.ndarray  # -1 / (2 variance)
    peaks: np.ndarray  # log(weight * density) at each mean
    centre: np.ndarray  # z = (x - centre) * gains
    gains: np.ndarray
    scoring: Affine

    @classmethod
    def of(cls, means: np.ndarray, variances: np.ndarray, weights: np.ndarray) -> "Gaussians":
        variances, centre = variances.astype(np.float64), weights @ means
        offsets, curvatures = means.astype(np.float64) - centre, -0.5 / variances
        spread = np.sqrt(weights @ (variances + offsets**2))
        peaks = np.log(weights) - 0.5 * np.log(2 * np.pi * variances).sum(axis=1)
        slopes = np.hstack([padded(offsets / variances * spread), padded(curvatures * spread**2)])
        typical = np.hstack([padded(offsets / spread), padded((variances + offsets**2) / spread**2)])
        bias = peaks + np.vecdot(curvatures, offsets**2)
        scoring = Affine.of(np.zeros(slopes.shape[1]), slopes, bias, bias_fill=-np.inf, exact_at=typical)
        return cls(padded(means), padded(curvatures), padded(peaks), padded(centre), padded(1 / spread), scoring)


@kernel
def add_statistics(
    rows: np.ndarray,
    cells: np.ndarray,
    gaussians: Gaussians,
    contest: Candidates,
    mass: np.ndarray,
    moments: np.ndarray,
) -> float:
    """Add to `mass` and `moments`, and return the log-likelihood."""
    likelihood, worst = 0.0, gaussians.scoring.errors.max()
    for start in range(0, len(rows), BLOCK):
        block = rows[start : start + BLOCK]
        longest = _round_powers(block, gaussians.centre, gaussians.gains, contest.rounded)
        multiply_rounded(contest.rounded, block, gaussians.scoring, contest.scores)
        if longest * worst >= _TOLERANCE:
            find_contenders(contest, gaussians.scoring, len(block), len(gaussians.means), _MARGIN, _TOLERANCE)
            _score_exactly(block, gaussians, contest)
        likelihood += _softmax(contest.scores[: len(block)])
        _accumulate(block, cells[start:], contest.scores, gaussians.means, mass, moments)
    return likelihood


@inline
def _round_powers(rows: np.ndarray, centre: np.ndarray, gains: np.ndarray, rounded: Quantized) -> float:
    """Returns the largest step."""
    (whole, steps), width, largest = rounded, rows.shape[1], 0.0
    for row in range(len(rows)):
        energy = simd.splat(1e-30)
        for column in range(0, width, LANES):
            z = (load(rows, row * width + column) - load(centre, column)) * load(gains, column)
            square = z * z
            energy += square * square + square
        steps[row] = np.sqrt(simd.total(energy)) * np.float32(1 / LENGTH)
    for row in range(len(rows)):
        scale, largest = np.float32(1) / steps[row], max(largest, steps[row])
        for column in range(0, width, LANES):
            z = (load(rows, row * width + column) - load(centre, column)) * load(gains, column)
            simd.store_rounded(whole, 2 * row * width + column, z * scale)
            simd.store_rounded(whole, (2 * row + 1) * width + column, z * scale * z)
    return largest


@inline
def _score_exactly(rows: np.ndarray, gaussians: Gaussians, contest: Candidates) -> None:
    words, width = gaussians.means.shape
    for row in range(len(rows)):
        for padding in range(words, contest.scores.shape[1]):  # NaN, if the row's length has overflowed
            contest.scores[row, padding] = -np.inf
        for index in range(contest.edges[row], contest.edges[row + 1]):
            word, fall = contest.words[index], simd.splat(0)
            for column in range(0, width, LANES):
                offset = load(rows, row * width + column) - load(gaussians.means, word * width + column)
                fall += offset * offset * load(gaussians.curvatures, word * width + column)
            contest.scores[row, word] = gaussians.peaks[word] + simd.total(fall)


@kernel
def _accumulate(
    rows: np.ndarray, cells: np.ndarray, shares: np.ndarray, means: np.ndarray, mass: np.ndarray, moments: np.ndarray
) -> None:
    (words, width), stride = means.shape, shares.shape[1]
    for row in range(len(rows)):
        cell = cells[row]
        for base in range(0, stride, 4 * LANES):
            sharing = 0
            for offset in range(0, min(4 * LANES, stride - base), LANES):
                sharing |= simd.lanes_at_most(_SMALLEST_POSTERIOR, load(shares, row * stride + base + offset)) << offset
            while sharing:
                word = base + trailing_zeros(sharing)
                if word >= words:  # padding has a share only if every density has underflowed
                    break
                sharing &= sharing - 1
                share, target = shares[row, np.uint64(word)], (2 * cell * words + word) * width
                mass[np.uint64(cell), np.uint64(word)] += share
                for column in range(0, width, LANES):
                    offset_from_mean = load(rows, row * width + column) - load(means, word * width + column)
                    weighted, at = share * offset_from_mean, target + column
                    store(moments, at, load(moments, at) + weighted)
                    store(moments, at + means.size, load(moments, at + means.size) + weighted * offset_from_mean)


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


@inline
def _exp(x: Any) -> Any:
    """exp(x) for x <= 0, to 3 parts in a million: a power of two times a short series."""
    exponent = simd.maximum(x, -80) * (1 / math.log(2))
    whole = simd.floor(exponent + 0.5)
    r = (exponent - whole) * math.log(2)
    return simd.power_of_two(whole) * (1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120))))))
