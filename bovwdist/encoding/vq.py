"""The classic bag of words: a histogram of each descriptor's nearest k-means word."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from bovwdist.encoding.base import Encoding
from bovwdist.vocabulary.kmeans import Codebook
from bovwdist.vocabulary.statistics import SufficientStatistics


class VectorQuantization(Encoding):
    kind: str = "vq"
    counts: bool = False  # raw counts, with no root and no normalisation

    words_class: ClassVar = Codebook
    vocabulary_defaults: ClassVar[Mapping[str, Any]] = {"words": 1024, "sample_per_word": 200, "pca": 0, "rounds": 6}

    def accumulate(self, rows: np.ndarray, cells: np.ndarray, cell_count: int, words: Codebook) -> SufficientStatistics:
        """Count the descriptors of each cell and word. A histogram needs no residuals."""
        word_count = len(words.centres)
        counts = np.bincount(cells * word_count + words.nearest(rows), minlength=cell_count * word_count)
        return SufficientStatistics(counts.reshape(cell_count, word_count), moments=np.zeros((cell_count, 0)))

    def region_vectors(self, statistics: SufficientStatistics, words: Codebook) -> np.ndarray:
        return statistics.mass if self.counts else np.sqrt(statistics.mass)

    @property
    def is_normalized(self) -> bool:
        return not self.counts
