"""Vocabularies of visual words. Training only ever asks the data for sums, wherever the data are."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from bovwdist.vocabulary.gmm import Mixture
from bovwdist.vocabulary.kmeans import Codebook
from bovwdist.vocabulary.sums import CHUNK, Sums

Words = Codebook | Mixture
BLOCK_ROWS = 16_384  # the sample is shuffled and summed in blocks of about this many rows
_MIXTURE_START_ROUNDS = 10  # of k-means, before EM


class Refinement(NamedTuple):
    words: Words
    trace: list[float]  # the mean objective at the start of each round so far
    converged: bool


def sum_block(block: np.ndarray, words: Words) -> Sums:
    """The statistics of padded rows."""
    step = CHUNK if isinstance(words, Mixture) else BLOCK_ROWS
    chunks = [block[start : start + step] for start in range(0, len(block), step)]
    return reduce(operator.add, (words.sums(chunk, np.zeros(len(chunk), np.int64), 1) for chunk in chunks))


def sum_blocks(blocks: Sequence[np.ndarray], words: Words) -> Sums:
    return reduce(operator.add, (sum_block(block, words) for block in blocks))


def refine(words: Words, total: Callable[[Words], Sums], rounds: int, trace: Sequence[float] = ()) -> Refinement:
    """Up to `rounds` more rounds of Lloyd's algorithm or of EM. `total` sums the whole sample."""
    trace = list(trace)
    for left in reversed(range(rounds)):
        sums = total(words)
        trace.append(sums.mean_objective)
        if len(trace) > 1 and words.has_converged(*trace[-2:]):
            return Refinement(words.improved(sums), trace, True)
        words = words.improved(sums, is_last=not left)
    return Refinement(words, trace, False)


def start_mixture(codebook: Codebook, total: Callable[[Words], Sums]) -> Mixture:
    """k-means, then each cell's own variance."""
    settled = refine(codebook, total, _MIXTURE_START_ROUNDS).words
    assert isinstance(settled, Codebook)
    narrow = Mixture.around(settled.centres, total(settled))
    return narrow.improved(total(narrow))


def sample_rows(count: int, share: int, seed: Sequence[int]) -> np.ndarray:
    """Which of an image's `count` descriptors join the sample."""
    return np.random.default_rng(seed).choice(count, min(share, count), replace=False)
