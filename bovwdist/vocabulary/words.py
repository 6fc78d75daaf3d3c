"""What k-means words and a Gaussian mixture have in common: both are trained by expectation-maximisation."""

import abc
import dataclasses
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from bovwdist.batches import batched
from bovwdist.vocabulary.statistics import SufficientStatistics

BLOCK_ROWS = 16_384  # the sample is shuffled and summed in blocks of about this many rows
SampleStatistics = Callable[["Words"], SufficientStatistics]  # the E step over the whole sample


@dataclasses.dataclass(frozen=True)
class Words(abc.ABC):
    """Its fields are arrays with an entry for each word, and are what is saved.

    Methods take `rows` as `Projection.apply` gives them: (n, padded width) float32.
    """

    title: ClassVar[str]
    starts_by_minibatch: ClassVar[bool]  # its first centres get a pass of mini-batch k-means
    drops_empty_words: ClassVar[bool]
    rows_at_once: ClassVar[int]

    @classmethod
    @abc.abstractmethod
    def starting_at(cls, centres: np.ndarray, e_step: SampleStatistics) -> Self:
        """Return the words that training begins with."""

    @abc.abstractmethod
    def statistics(self, rows: np.ndarray, cells: np.ndarray, cell_count: int) -> SufficientStatistics:
        """Take the E step, with separate sums for each cell of an image."""

    @abc.abstractmethod
    def m_step(self, statistics: SufficientStatistics, is_last: bool = True) -> Self: ...

    @staticmethod
    @abc.abstractmethod
    def has_converged(before: float, after: float) -> bool:
        """Given the mean objective of two rounds."""

    @abc.abstractmethod
    def nearest(self, rows: np.ndarray) -> np.ndarray:
        """Return the word with the largest posterior for each row."""

    @abc.abstractmethod
    def offsets_from(self, rows: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Return each row's offset from its given word, in units of that word's spread."""

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(**{field.name: arrays[field.name] for field in dataclasses.fields(cls)})


def block_statistics(block: np.ndarray, words: Words) -> SufficientStatistics:
    """Take the E step over one block of the sample."""
    chunks = batched(block, words.rows_at_once)
    return reduce(operator.add, (words.statistics(chunk, np.zeros(len(chunk), np.int64), 1) for chunk in chunks))


def statistics_in_memory(blocks: Sequence[np.ndarray], words: Words) -> SufficientStatistics:
    return reduce(operator.add, (block_statistics(block, words) for block in blocks))


W = TypeVar("W", bound=Words)


class Training(NamedTuple, Generic[W]):
    """How far training has come."""

    words: W
    mass: np.ndarray  # (words,): how much of the sample each attracted in the last round
    trace: Sequence[float] = ()  # the mean objective at the start of each round so far
    converged: bool = False


def refine(state: Training[W], e_step: SampleStatistics, rounds: int) -> Training[W]:
    """Run up to `rounds` more rounds of Lloyd's algorithm or of EM."""
    for rounds_left in reversed(range(rounds)):
        if state.converged:
            break
        statistics = e_step(state.words)
        trace = [*state.trace, statistics.mean_objective]
        converged = len(trace) > 1 and state.words.has_converged(*trace[-2:])
        words = state.words.m_step(statistics, is_last=converged or not rounds_left)
        state = Training(words, statistics.mass[0], trace, converged)
    return state
