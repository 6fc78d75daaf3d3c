"""An encoding with its fitted vocabulary. Runs, queries and estimators all encode through this."""

import operator
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from bovwdist.encoding.base import Encoding
from bovwdist.encoding.levels import rounded
from bovwdist.encoding.pyramid import Pyramid
from bovwdist.errors import InputError
from bovwdist.features.descriptors import Descriptors
from bovwdist.normalization import unit_rows
from bovwdist.vocabulary.projection import Projection
from bovwdist.vocabulary.statistics import CHUNK, SufficientStatistics
from bovwdist.vocabulary.words import Words

_ROWS_AT_ONCE = 2 * CHUNK


@dataclass(frozen=True)
class Encoder:
    encoding: Encoding
    projection: Projection
    words: Words | None  # `None` for an encoding that has none

    def encode(self, descriptors: Descriptors) -> np.ndarray:
        """Encode descriptors into the vector that a run would store."""
        return rounded(self.exact(descriptors), self.encoding.stored_bits)

    def exact(self, descriptors: Descriptors) -> np.ndarray:
        """Encode descriptors into a float32 vector, which has unit length unless it holds raw counts.

        An image without descriptors gives zeros.
        """
        count, width = descriptors.rows.shape
        if not count:
            return np.zeros(self.length, np.float32)
        if width != len(self.projection.mean):
            raise InputError(
                f"these descriptors are {width} wide, but the vocabulary was fitted on {len(self.projection.mean)}"
            )
        chunks = (descriptors.take(slice(start, start + _ROWS_AT_ONCE)) for start in range(0, count, _ROWS_AT_ONCE))
        by_cell = reduce(operator.add, map(self._accumulate, chunks))
        by_region = SufficientStatistics(self._pyramid.pool(by_cell.mass), self._pyramid.pool(by_cell.moments))
        regions = self.encoding.region_vectors(by_region, self.words).astype(np.float32, copy=False)
        if not self.encoding.is_normalized:
            return regions.ravel()
        regions = unit_rows(regions)
        return regions[0] if len(regions) == 1 else unit_rows(regions.ravel())

    @cached_property
    def length(self) -> int:
        """The length of every vector that this encoder makes."""
        any_descriptor = Descriptors(self.projection.mean[None], np.zeros((1, 2), np.float32))
        return len(self.exact(any_descriptor))

    def nearest_words(self, descriptors: Descriptors) -> tuple[np.ndarray, np.ndarray]:
        """Return the word that each descriptor counts towards the most, and its squared distance from that word."""
        assert self.words
        rows = self.projection.apply(descriptors)
        nearest = self.words.nearest(rows)
        offsets = self.words.offsets_from(rows, nearest)
        return nearest, np.vecdot(offsets, offsets)

    def _accumulate(self, chunk: Descriptors) -> SufficientStatistics:
        rows = self.projection.apply(chunk)
        if self.words is None:
            rows = rows[:, : self.projection.width]  # only the words' kernels want the padding
        return self.encoding.accumulate(rows, self._pyramid.cells(chunk.points), self._pyramid.cell_count, self.words)

    @cached_property
    def _pyramid(self) -> Pyramid:
        return Pyramid(self.encoding.grids)
