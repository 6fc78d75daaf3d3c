"""k-means: each descriptor belongs wholly to its nearest word."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from bovwdist.errors import TooFewDescriptors
from bovwdist.simd import inline, kernel, padded, simd
from bovwdist.simd.product import BLOCK, Affine, multiply
from bovwdist.simd.simd import LANES, load, store
from bovwdist.vocabulary.candidates import Candidates, find_candidates
from bovwdist.vocabulary.statistics import SufficientStatistics
from bovwdist.vocabulary.words import BLOCK_ROWS, SampleStatistics, Words

_CANDIDATES_PER_WORD = 4
_FEWEST_CANDIDATES = 8192
_MOST_SPREAD_WORDS = 256  # for more, k-means++ spends too many on outliers, and a plain draw ends with less error
_OVERSHOOT = 1.8  # anything under 2 still lowers the error


@dataclass(frozen=True)
class Codebook(Words):
    """k-means words.

    Attributes
    ----------
    centres : ndarray of float32, shape (words, width)
    """

    centres: np.ndarray

    title: ClassVar[str] = "k-means"
    starts_by_minibatch: ClassVar[bool] = True
    drops_empty_words: ClassVar[bool] = True
    rows_at_once: ClassVar[int] = BLOCK_ROWS

    @classmethod
    def starting_at(cls, centres: np.ndarray, e_step: SampleStatistics) -> Self:
        return cls(centres)

    @cached_property
    def _operands(self) -> tuple[np.ndarray, Affine]:
        """The nearest centre to x has the largest x.c - |c|**2 / 2, with both taken from the centres' mean."""
        origin = self.centres.mean(axis=0, dtype=np.float64).astype(np.float32)
        offsets = self.centres.astype(np.float64) - origin
        return padded(self.centres), Affine.of(origin, offsets, -np.vecdot(offsets, offsets) / 2, bias_fill=-np.inf)

    def nearest(self, rows: np.ndarray) -> np.ndarray:
        centres, scoring = self._operands
        nearest = np.empty(len(rows), np.int64)
        _find_nearest(rows, centres, scoring, Candidates.under(scoring), nearest)
        return nearest

    def offsets_from(self, rows: np.ndarray, words: np.ndarray) -> np.ndarray:
        return rows[:, : self.centres.shape[1]] - self.centres[words]

    def statistics(self, rows: np.ndarray, cells: np.ndarray, cell_count: int) -> SufficientStatistics:
        word_count, width = self.centres.shape
        padded_centres, _ = self._operands
        bins = cells * word_count + self.nearest(rows)
        residuals = np.zeros((cell_count, word_count, rows.shape[1]), np.float32)
        error = _add_residuals(rows, padded_centres, bins, residuals)
        mass = np.bincount(bins, minlength=cell_count * word_count).reshape(cell_count, word_count)
        return SufficientStatistics(mass.astype(np.float64), residuals[:, None, :, :width], -error)

    def m_step(self, statistics: SufficientStatistics, is_last: bool = True) -> Self:
        """One Lloyd round. A word that attracted nothing stays where it is.

        Words drift the same way for many rounds, so all rounds but the last overshoot, which about halves their number.
        """
        shifts = statistics.moments[0, 0] / np.maximum(statistics.mass[0], 1)[:, None]
        return type(self)((self.centres + shifts * (1 if is_last else _OVERSHOOT)).astype(np.float32))

    @staticmethod
    def has_converged(before: float, after: float) -> bool:
        return after - before <= 1e-3 * abs(after)


def seed_centres(blocks: Iterable[np.ndarray], words: int, width: int, seed: int) -> np.ndarray:
    """Distinct rows to start from, reading only as many shuffled blocks as that takes."""
    wanted = max(_CANDIDATES_PER_WORD * words, _FEWEST_CANDIDATES)
    distinct: dict[bytes, np.ndarray] = {}
    for row in (row for block in blocks for row in block):
        distinct.setdefault(row.tobytes(), row)
        if len(distinct) == wanted:
            break
    if len(distinct) < words:
        raise TooFewDescriptors(too_few_message(len(distinct), words))
    candidates = np.stack(list(distinct.values()))
    if words > _MOST_SPREAD_WORDS:
        return candidates[np.random.default_rng(seed).permutation(len(candidates))[:words], :width]
    return candidates[_spread_out(candidates, np.random.default_rng(seed).random(words)), :width]


def too_few_message(found: int, words: int) -> str:
    if not found:
        return "no features were found in the images that the vocabulary is fitted on"
    return (
        f"the images give {found:,} distinct descriptors, too few for {words:,} words; "
        f"set vocabulary.words to {max(1, found // 10):,}, or add images"
    )


def _spread_out(rows: np.ndarray, draws: np.ndarray) -> list[int]:
    """k-means++: pick each row with a probability proportional to its squared distance from those picked before."""
    picked = []
    gaps = np.full(len(rows), 1e30)
    for draw in draws:
        choice = int(np.searchsorted(np.cumsum(gaps), draw * gaps.sum(), side="right"))
        picked.append(min(choice, len(rows) - 1))
        _narrow_gaps(rows, picked[-1], gaps)
    return picked


@kernel
def _narrow_gaps(rows: np.ndarray, picked: int, gaps: np.ndarray) -> None:
    for row in range(len(rows)):
        gaps[row] = min(gaps[row], _squared_distance(rows, row, rows, picked))


@inline
def _squared_distance(a: np.ndarray, i: int, b: np.ndarray, j: int) -> float:
    width = a.shape[1]
    energy = simd.splat(0)
    for column in range(0, width, LANES):
        difference = load(a, i * width + column) - load(b, j * width + column)
        energy += difference * difference
    return simd.total(energy)


@kernel
def _find_nearest(
    rows: np.ndarray, centres: np.ndarray, scoring: Affine, candidates: Candidates, nearest: np.ndarray
) -> None:
    edges, words = candidates.edges, candidates.words
    for start in range(0, len(rows), BLOCK):
        block = rows[start : start + BLOCK]
        multiply(block, scoring, candidates.quantized, candidates.scores)
        find_candidates(candidates, scoring.errors, len(block), len(centres), 0.0, 0.0)
        for row in range(len(block)):
            first, end = edges[row], edges[row + 1]
            nearest[start + row] = words[first]
            if end == first + 1:
                continue
            least = np.inf
            for index in range(first, end):
                distance = _squared_distance(block, row, centres, words[index])
                if distance < least:
                    least = distance
                    nearest[start + row] = words[index]


@kernel
def _add_residuals(rows: np.ndarray, centres: np.ndarray, bins: np.ndarray, sums: np.ndarray) -> float:
    """Add the residuals to their bins, and return the squared error.

    A row's bin is its cell times the number of words, plus its word.
    """
    word_count, width = centres.shape
    error = 0.0
    for row in range(len(rows)):
        energy = simd.splat(0)
        centre = bins[row] % word_count * width
        target = bins[row] * width
        for column in range(0, width, LANES):
            residual = load(rows, row * width + column) - load(centres, centre + column)
            store(sums, target + column, load(sums, target + column) + residual)
            energy += residual * residual
        error += simd.total(energy)
    return error
