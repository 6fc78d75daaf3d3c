"""Quantized scores rule out nearly every word. Only the few that are left need their exact distance."""

from typing import NamedTuple

import numpy as np

from bovwdist.simd import aligned, simd, subroutine
from bovwdist.simd.product import BLOCK, Affine, Quantized
from bovwdist.simd.simd import LANES, load

MASK_BITS = 64  # so many words are tested at once, into the bits of one integer


class Candidates(NamedTuple):
    """Room for one block of rows. Row i's candidates are `words[edges[i] : edges[i + 1]]`."""

    quantized: Quantized
    scores: np.ndarray  # (BLOCK, padded words)
    floors: np.ndarray  # (BLOCK,): a word that surely scores less is ruled out
    edges: np.ndarray
    words: np.ndarray

    @classmethod
    def under(cls, scoring: Affine) -> "Candidates":
        word_count = len(scoring.steps)
        return cls(
            quantized=Quantized.empty(BLOCK, len(scoring.origin)),
            scores=aligned(BLOCK, word_count),
            floors=np.empty(BLOCK, np.float32),
            edges=np.zeros(BLOCK + 1, np.uint32),
            words=np.empty(BLOCK * word_count, np.uint32),
        )


@subroutine
def find_candidates(
    candidates: Candidates, errors: np.ndarray, count: int, word_count: int, margin: float, tolerance: float
) -> None:
    """List the words whose exact score could be within `margin` of their row's best, and be off by `tolerance`."""
    (_, steps), scores, floors, edges, words = candidates
    stride = scores.shape[1]
    for row in range(count):
        floor = simd.splat(-np.inf)
        for word in range(0, stride, LANES):
            floor = simd.maximum(floor, load(scores, row * stride + word) - steps[row] * load(errors, word))
        floors[row] = simd.largest(floor) - np.float32(margin)
    found = 0
    for row in range(count):
        for base in range(0, stride, MASK_BITS):
            ruled_out = 0  # a score that has overflowed rules out nothing
            for word in range(base, min(base + MASK_BITS, stride), LANES):
                error = steps[row] * load(errors, word)
                ceiling = simd.where_less(error, tolerance, -np.inf, load(scores, row * stride + word) + error)
                ruled_out |= simd.lanes_below(ceiling, floors[row]) << (word - base)
            remaining = ~ruled_out
            if word_count - base < MASK_BITS:
                remaining &= (1 << (word_count - base)) - 1  # the rest is padding
            while remaining:
                words[np.uint64(found)] = base + simd.lowest_set_bit(remaining)
                remaining &= remaining - 1
                found += 1
        edges[row + 1] = found
