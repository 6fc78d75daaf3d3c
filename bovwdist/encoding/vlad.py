"""VLAD (Jégou et al., 2010): the summed residuals from each k-means word, with intra-normalisation."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from bovwdist.encoding.base import Encoding
from bovwdist.normalization import signed_root, unit_rows
from bovwdist.vocabulary.kmeans import Codebook
from bovwdist.vocabulary.statistics import SufficientStatistics


class Vlad(Encoding):
    kind: str = "vlad"

    words_class: ClassVar = Codebook
    vocabulary_defaults: ClassVar[Mapping[str, Any]] = {
        "words": 64,
        "sample_per_word": 1000,
        "pca": 100,
        "whiten": True,
        "rounds": 20,
    }
    is_signed: ClassVar[bool] = True

    def region_vectors(self, statistics: SufficientStatistics, words: Codebook) -> np.ndarray:
        by_word = unit_rows(signed_root(statistics.moments))
        return by_word.reshape(len(by_word), -1)
