"""A mixture's E step, which both trains it and makes a Fisher vector.

With z the standardised row, log(weight * density) is linear in [z, z**2], so one quantized product scores every word.
Rounding is too coarse for a very narrow Gaussian, which is scored exactly wherever it could matter.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bovwdist.simd import inline, kernel, padded, simd, subroutine
from bovwdist.simd.product import BLOCK, LENGTH, Affine, Quantized, multiply_quantized
from bovwdist.simd.simd import LANES, load, store
from bovwdist.vocabulary.candidates import MASK_BITS, Candidates, find_candidates

_SMALLEST_POSTERIOR = 1e-4  # a smaller one is not worth its arithmetic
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
    largest_error: float  # of the scoring's

    @classmethod
    def of(cls, means: np.ndarray, variances: np.ndarray, weights: np.ndarray) -> "Gaussians":
        variances = variances.astype(np.float64)
        curvatures = -0.5 / variances
        peaks = np.log(weights) - 0.5 * np.log(2 * np.pi * variances).sum(axis=1)

        # The whole mixture's mean and deviation standardise a row.
        centre = weights @ means
        offsets = means.astype(np.float64) - centre
        spread = np.sqrt(weights @ (variances + offsets**2))

        slopes = np.hstack([padded(offsets / variances * spread), padded(curvatures * spread**2)])
        bias = peaks + np.vecdot(curvatures, offsets**2)
        typical_powers = np.hstack([padded(offsets / spread), padded((variances + offsets**2) / spread**2)])
        scoring = Affine.of(np.zeros(slopes.shape[1]), slopes, bias, bias_fill=-np.inf, exact_at=typical_powers)
        return cls(
            means=padded(means),
            curvatures=padded(curvatures),
            peaks=padded(peaks),
            centre=padded(centre),
            gains=padded(1 / spread),
            scoring=scoring,
            largest_error=float(scoring.errors.max()),
        )


@kernel
def add_statistics(
    rows: np.ndarray,
    cells: np.ndarray,
    gaussians: Gaussians,
    candidates: Candidates,
    mass: np.ndarray,
    moments: np.ndarray,
) -> float:
    """Add to `mass` and `moments`, and return the log-likelihood."""
    scoring, scores = gaussians.scoring, candidates.scores
    likelihood = 0.0
    for start in range(0, len(rows), BLOCK):
        block = rows[start : start + BLOCK]
        largest_step = _quantize_powers(block, gaussians.centre, gaussians.gains, candidates.quantized)
        multiply_quantized(candidates.quantized, block, scoring, scores)
        if largest_step * gaussians.largest_error >= _TOLERANCE:
            find_candidates(candidates, scoring.errors, len(block), len(gaussians.means), _MARGIN, _TOLERANCE)
            _score_exactly(block, gaussians, candidates)
        likelihood += _softmax(scores[: len(block)])
        _accumulate(block, cells[start:], scores, gaussians.means, mass, moments)
    return likelihood


@inline
def _quantize_powers(rows: np.ndarray, centre: np.ndarray, gains: np.ndarray, quantized: Quantized) -> float:
    """Write each row's [z, z**2], and return the largest step."""
    values, steps = quantized
    width = rows.shape[1]
    for row in range(len(rows)):
        energy = simd.splat(1e-30)
        for column in range(0, width, LANES):
            z = (load(rows, row * width + column) - load(centre, column)) * load(gains, column)
            square = z * z
            energy += square * square + square
        steps[row] = np.sqrt(simd.total(energy)) * np.float32(1 / LENGTH)
    largest_step = 0.0
    for row in range(len(rows)):
        largest_step = max(largest_step, steps[row])
        scale = np.float32(1) / steps[row]
        for column in range(0, width, LANES):
            z = (load(rows, row * width + column) - load(centre, column)) * load(gains, column)
            simd.store_rounded(values, 2 * row * width + column, z * scale)
            simd.store_rounded(values, (2 * row + 1) * width + column, z * scale * z)
    return largest_step


@inline
def _score_exactly(rows: np.ndarray, gaussians: Gaussians, candidates: Candidates) -> None:
    means, curvatures, peaks = gaussians.means, gaussians.curvatures, gaussians.peaks
    scores, edges, words = candidates.scores, candidates.edges, candidates.words
    word_count, width = means.shape
    for row in range(len(rows)):
        for padding in range(word_count, scores.shape[1]):  # NaN, if the row's length has overflowed
            scores[row, padding] = -np.inf
        for index in range(edges[row], edges[row + 1]):
            word = words[index]
            exponent = simd.splat(0)
            for column in range(0, width, LANES):
                offset = load(rows, row * width + column) - load(means, word * width + column)
                exponent += offset * offset * load(curvatures, word * width + column)
            scores[row, word] = peaks[word] + simd.total(exponent)


@subroutine
def _accumulate(
    rows: np.ndarray,
    cells: np.ndarray,
    posteriors: np.ndarray,
    means: np.ndarray,
    mass: np.ndarray,
    moments: np.ndarray,
) -> None:
    word_count, width = means.shape
    stride = posteriors.shape[1]
    for row in range(len(rows)):
        cell = cells[row]
        for base in range(0, stride, MASK_BITS):
            significant = 0
            for lane in range(0, min(MASK_BITS, stride - base), LANES):
                some_posteriors = load(posteriors, row * stride + base + lane)
                significant |= simd.lanes_at_most(_SMALLEST_POSTERIOR, some_posteriors) << lane
            while significant:
                word = base + simd.lowest_set_bit(significant)
                if word >= word_count:  # padding has a posterior only if every density has underflowed
                    break
                significant &= significant - 1
                posterior = posteriors[row, np.uint64(word)]
                mass[np.uint64(cell), np.uint64(word)] += posterior
                first = (2 * cell * word_count + word) * width  # where this word's first moments lie
                second = first + means.size
                for column in range(0, width, LANES):
                    offset = load(rows, row * width + column) - load(means, word * width + column)
                    weighted = posterior * offset
                    store(moments, first + column, load(moments, first + column) + weighted)
                    store(moments, second + column, load(moments, second + column) + weighted * offset)


@subroutine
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
    likelihood = 0.0
    product = 1.0  # of the normalisers, so that one logarithm serves many rows
    for row in range(count):
        scale = np.float32(1) / totals[row]
        for word in range(0, stride, LANES):
            store(scores, row * stride + word, load(scores, row * stride + word) * scale)
        likelihood += peaks[row]
        product *= totals[row]
        if product > 1e200:
            likelihood += np.log(product)
            product = 1.0
    return likelihood + np.log(product)


@inline
def _exp(x: Any) -> Any:
    """exp(x) for x <= 0, to 3 parts in a million: a power of two times a short series."""
    exponent = simd.maximum(x, -80) * (1 / math.log(2))
    power = simd.floor(exponent + 0.5)
    r = (exponent - power) * math.log(2)
    return simd.power_of_two(power) * (1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120))))))
