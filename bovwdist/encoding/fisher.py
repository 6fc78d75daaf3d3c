"""The improved Fisher vector of Perronnin, Sánchez and Mensink (2010)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from bovwdist.encoding.base import Encoding
from bovwdist.normalization import signed_root
from bovwdist.vocabulary.gmm import Mixture
from bovwdist.vocabulary.statistics import SufficientStatistics


class Fisher(Encoding):
    kind: str = "fisher"

    words_class: ClassVar = Mixture
    vocabulary_defaults: ClassVar[Mapping[str, Any]] = {"words": 64, "sample_per_word": 1000, "pca": 80, "rounds": 50}
    is_signed: ClassVar[bool] = True

    def region_vectors(self, statistics: SufficientStatistics, words: Mixture) -> np.ndarray:
        """The gradients for all the means, and then for all the variances.

        With q a descriptor's posterior and z = (x - mean) / deviation, a word's are

            sum q z / sqrt(weight)    and    sum q (z**2 - 1) / sqrt(2 weight).

        The formula's 1 / N is left out, since normalisation cancels it.
        """
        gradients = np.multiply(statistics.moments, words.moment_scales, dtype=np.float32)
        gradients[:, 1] -= (statistics.mass / np.sqrt(2 * words.weights)).astype(np.float32)[..., None]
        return signed_root(gradients.reshape(len(gradients), -1))
