"""Quantized scores rule out nearly every word. Only the few that are left need their exact distance."""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from bovwdist.simd import aligned, kernel, simd
from bovwdist.simd.product import BLOCK, Affine, Quantized
from bovwdist.simd.simd import LANES, load


class Candidates(NamedTuple):
    """Room for one block of rows. Row i's contenders are `words[edges[i] : edges[i + 1]]`."""

    rounded: Quantized
    scores: np.ndarray
    edges: np.ndarray
    words: np.ndarray

    @classmethod
    def under(cls, scoring: Affine) -> "Candidates":
        rounded, count = Quantized.empty(BLOCK, len(scoring.origin)), len(scoring.steps)
        return cls(rounded, aligned(BLOCK, count), np.zeros(BLOCK + 1, np.uint32), np.empty(BLOCK * count, np.uint32))


@kernel
def find_contenders(
    contest: Candidates, scoring: Affine, count: int, word_count: int, margin: float, tolerance: float
) -> None:
    """The words whose exact score could be within `margin` of their row's best, and be off by `tolerance`."""
    (_, steps), scores, edges, words = contest
    errors, stride, floors = scoring.errors, scores.shape[1], np.empty(count, np.float32)
    for row in range(count):
        floor = simd.splat(-np.inf)
        for word in range(0, stride, LANES):
            floor = simd.maximum(floor, load(scores, row * stride + word) - steps[row] * load(errors, word))
        floors[row] = simd.largest(floor) - np.float32(margin)
    found = 0
    for row in range(count):
        for base in range(0, stride, 4 * LANES):
            settled = 0  # a score that has overflowed settles nothing
            for word in range(base, min(base + 4 * LANES, stride), LANES):
                error = steps[row] * load(errors, word)
                ceiling = simd.where_less(error, tolerance, -np.inf, load(scores, row * stride + word) + error)
                settled |= simd.lanes_below(ceiling, floors[row]) << word - base
            left = ~settled if word_count - base >= 64 else ~settled & (1 << word_count - base) - 1
            while left:
                words[np.uint64(found)] = base + trailing_zeros(left)
                left &= left - 1
                found += 1
        edges[row + 1] = found
