"""The improved Fisher vector of Perronnin, Sánchez and Mensink (2010)."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from bovwdist.encoding.base import Encoding
from bovwdist.normalization import signed_root
from bovwdist.vocabulary.gmm import Mixture
from bovwdist.vocabulary.statistics import SufficientStatistics


class Fisher(Encoding):
    kind: str = "fisher"
    intra_norm: Annotated[float, Field(ge=0, le=1)] = 0  # 1 brings each word's part to unit length

    words_class: ClassVar = Mixture
    vocabulary_defaults: ClassVar[Mapping[str, Any]] = {"words": 64, "sample_per_word": 1000, "pca": 80, "rounds": 50}
    is_signed: ClassVar[bool] = True

    def region_vectors(self, statistics: SufficientStatistics, words: Mixture) -> np.ndarray:
        """The gradients for all the means, and then for all the variances.

        With q a descriptor's posterior and z = (x - mean) / deviation, a word's are

            sum q z / sqrt(weight)    and    sum q (z**2 - 1) / sqrt(2 weight).

        The formula's 1 / N is left out, since normalisation cancels it. After the signed root, each word's part is
        divided by its length to the power `intra_norm`, so that a repeated pattern does not outweigh the rest
        (Arandjelović and Zisserman, 2013).
        """
        gradients = np.multiply(statistics.moments, words.moment_scales, dtype=np.float32)
        gradients[:, 1] -= (statistics.mass / np.sqrt(2 * words.weights)).astype(np.float32)[..., None]
        roots = signed_root(gradients)  # (regions, 2, words, width)
        if self.intra_norm:
            energies = np.vecdot(roots, roots).sum(axis=1)
            roots *= (np.where(energies > 0, energies, 1) ** (-self.intra_norm / 2))[:, None, :, None]
        return roots.reshape(len(roots), -1)
