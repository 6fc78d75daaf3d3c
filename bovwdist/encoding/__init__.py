"""From an image's descriptors to one vector: VQ, VLAD, Fisher or the plain mean."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from bovwdist.encoding.pyramid import Pyramid
from bovwdist.errors import InputError
from bovwdist.features.descriptors import Descriptors
from bovwdist.kernels import signed_root, unit_rows
from bovwdist.settings import Encoding
from bovwdist.vocabulary import Words
from bovwdist.vocabulary.gmm import Mixture
from bovwdist.vocabulary.kmeans import Codebook
from bovwdist.vocabulary.projection import Projection
from bovwdist.vocabulary.sums import CHUNK, Sums

_CHUNK = 2 * CHUNK


@dataclass(frozen=True)
class Encoder:
    settings: Encoding
    projection: Projection
    words: Words | None  # the mean needs none

    @cached_property
    def _pyramid(self) -> Pyramid:
        return Pyramid(self.settings.grids)

    @property
    def length(self) -> int:
        per_region = self.projection.width
        if isinstance(self.words, Mixture):
            per_region = 2 * self.words.means.size
        elif isinstance(self.words, Codebook):
            per_region = len(self.words.centres) if self.settings.kind == "vq" else self.words.centres.size
        return per_region * len(self._pyramid.membership)

    def encode(self, descriptors: Descriptors) -> np.ndarray:
        """A float32 vector of unit length, unless it holds raw counts. No descriptors give zeros."""
        return self.vector_of(self.sum_up(descriptors)) if len(descriptors.rows) else np.zeros(self.length, np.float32)

    def sum_up(self, descriptors: Descriptors) -> Sums:
        """Of at least one descriptor, by the cells of the pyramid."""
        if descriptors.rows.shape[1] != len(self.projection.mean):
            widths = f"{descriptors.rows.shape[1]} wide, but the vocabulary was fitted on {len(self.projection.mean)}"
            raise InputError(f"these descriptors are {widths}")
        chunks = (descriptors.take(np.s_[top : top + _CHUNK]) for top in range(0, len(descriptors.rows), _CHUNK))
        return reduce(operator.add, map(self._sum_chunk, chunks))

    def _sum_chunk(self, chunk: Descriptors) -> Sums:
        rows = self.projection.apply(chunk)
        cells, cell_count = self._pyramid.cells(chunk.points), self._pyramid.cell_count
        if self.words is None:
            in_cell = np.arange(cell_count)[:, None] == cells
            return Sums(np.zeros(0), in_cell @ rows[:, : self.projection.width].astype(np.float64), 0)
        if isinstance(self.words, Codebook) and self.settings.kind == "vq":
            words = len(self.words.centres)
            counts = np.bincount(cells * words + self.words.nearest(rows), minlength=cell_count * words)
            return Sums(counts.reshape(cell_count, words), np.zeros(0), 0)
        return self.words.sums(rows, cells, cell_count)

    def vector_of(self, sums: Sums) -> np.ndarray:
        pool = self._pyramid.pool
        if self.words is None:
            regions = pool(sums.moments)
        elif isinstance(self.words, Mixture):
            regions = signed_root(self.words.gradients(pool(sums.mass), pool(sums.moments)))
        elif self.settings.kind == "vlad":
            regions = unit_rows(signed_root(pool(sums.moments))).reshape(len(self._pyramid.membership), -1)
        elif self.settings.counts:
            return pool(sums.mass).ravel().astype(np.float32)
        else:
            regions = np.sqrt(pool(sums.mass))
        regions = unit_rows(regions.astype(np.float32, copy=False))
        return regions[0] if len(regions) == 1 else unit_rows(regions.ravel())


def channel_scales(weights: Sequence[float]) -> list[float]:
    """Scales under which the dot product of two joined vectors is the weighted mean over channels."""
    return [float(np.sqrt(weight / sum(weights))) for weight in weights]
