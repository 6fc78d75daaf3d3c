"""The contract that every encoding keeps, built-in or plug-in."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from bovwdist.encoding.levels import EXACT_BITS
from bovwdist.kinds import Kind
from bovwdist.vocabulary.statistics import SufficientStatistics
from bovwdist.vocabulary.words import Words


class Encoding(Kind):
    """Turns the statistics of an image's descriptors into a vector. A subclass defines `region_vectors`.

    Attributes
    ----------
    pyramid : str
        Grids of regions, rows by columns, such as "1x1+2x2". Each region gets a vector of its own.
    bits : {4, 8, 32}
        The fewest that a value is kept in. See `stored_bits`.

    Examples
    --------
    >>> class WordPresence(Encoding):
    ...     words_class = Codebook
    ...
    ...     def region_vectors(self, statistics, words):
    ...         return statistics.mass > 0
    """

    pyramid: Annotated[str, Field(pattern=r"^[1-8]x[1-8](\+[1-8]x[1-8])*$")] = "1x1"
    bits: Literal[4, 8, 32] = 32

    words_class: ClassVar[type[Words] | None] = None  # what is fitted for it, beside the projection
    vocabulary_defaults: ClassVar[Mapping[str, Any]] = {}
    is_signed: ClassVar[bool] = False  # if so, the metrics for histograms do not suit it

    def accumulate(self, rows: np.ndarray, cells: np.ndarray, cell_count: int, words: Any) -> SufficientStatistics:
        """Sum some of an image's descriptors.

        Parameters
        ----------
        rows : ndarray of float32, shape (n, width)
            Projected descriptors. For `words`, they are padded with zeros to whole SIMD vectors.
        cells : ndarray of int64, shape (n,)
            The cell of the pyramid that each lies in, from 0 to `cell_count` - 1.
        words : `words_class`, or None
        """
        return words.statistics(rows, cells, cell_count)

    def region_vectors(self, statistics: SufficientStatistics, words: Any) -> np.ndarray:
        """Make a vector for each region.

        Parameters
        ----------
        statistics : SufficientStatistics
            What `accumulate` gave, added up by region.
        words : `words_class`, or None

        Returns
        -------
        ndarray, shape (regions, length)
            The encoder then brings each to unit length, and joins them.
        """
        raise NotImplementedError

    @property
    def is_normalized(self) -> bool:
        return True

    @property
    def stored_bits(self) -> int:
        """A histogram's few large values need 8 bits, and counts stay exact."""
        if not self.is_normalized:
            return EXACT_BITS
        return self.bits if self.is_signed else max(self.bits, 8)

    @property
    def grids(self) -> list[tuple[int, int]]:
        """The pyramid's levels as (rows, columns)."""
        return [(int(level[0]), int(level[2])) for level in self.pyramid.split("+")]
