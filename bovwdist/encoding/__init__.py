"""From an image's descriptors to one vector: VQ, VLAD, Fisher or the plain mean."""

import operator
from collections.abc import Iterator, Sequence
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
from bovwdist.vocabulary.sums import CHUNK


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
        if not len(descriptors.rows):
            return np.zeros(self.length, np.float32)
        if descriptors.rows.shape[1] != len(self.projection.mean):
            widths = f"{descriptors.rows.shape[1]} wide, but the vocabulary was fitted on {len(self.projection.mean)}"
            raise InputError(f"these descriptors are {widths}")
        if self.settings.kind == "vq" and self.settings.counts:
            return self._counts(descriptors).ravel().astype(np.float32)
        regions = unit_rows(self._regions(descriptors).astype(np.float32, copy=False))
        return regions[0] if len(regions) == 1 else unit_rows(regions.ravel())

    def _regions(self, descriptors: Descriptors) -> np.ndarray:
        """One row per region of the pyramid, before it is brought to unit length."""
        if self.words is None:
            in_region = self._pyramid.membership[:, self._pyramid.cells(descriptors.points)]
            return in_region @ self.projection.apply(descriptors)[:, : self.projection.width]
        if self.settings.kind == "vq":
            return np.sqrt(self._counts(descriptors))
        words, pyramid = self.words, self._pyramid
        sums = reduce(operator.add, (words.sums(*chunk, pyramid.cell_count) for chunk in self._chunks(descriptors)))
        moments = pyramid.pool(sums.moments)
        if isinstance(words, Mixture):
            return signed_root(words.gradients(pyramid.pool(sums.mass), moments))
        return unit_rows(signed_root(moments)).reshape(len(moments), -1)

    def _chunks(self, descriptors: Descriptors) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        cells = self._pyramid.cells(descriptors.points)
        for start in range(0, len(cells), 2 * CHUNK):
            chunk = slice(start, start + 2 * CHUNK)
            yield self.projection.apply(descriptors.take(chunk)), cells[chunk]

    def _counts(self, descriptors: Descriptors) -> np.ndarray:
        assert isinstance(self.words, Codebook)
        words, cell_count = len(self.words.centres), self._pyramid.cell_count
        slots = np.concatenate([cells * words + self.words.nearest(rows) for rows, cells in self._chunks(descriptors)])
        return self._pyramid.pool(np.bincount(slots, minlength=cell_count * words).reshape(cell_count, words))


def channel_scales(weights: Sequence[float]) -> list[float]:
    """Scales under which the dot product of two joined vectors is the weighted mean over channels."""
    return [float(np.sqrt(weight / sum(weights))) for weight in weights]
