"""The plain average, for an extractor that gives one descriptor an image. It has no words."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from bovwdist.encoding.base import Encoding
from bovwdist.vocabulary.statistics import SufficientStatistics


class Mean(Encoding):
    kind: str = "mean"

    vocabulary_defaults: ClassVar[Mapping[str, Any]] = {"words": 1, "pca": 0, "max_images": 1000}

    def accumulate(self, rows: np.ndarray, cells: np.ndarray, cell_count: int, words: None) -> SufficientStatistics:
        is_in_cell = np.arange(cell_count)[:, None] == cells
        return SufficientStatistics(mass=np.zeros((cell_count, 0)), moments=is_in_cell @ rows.astype(np.float64))

    def region_vectors(self, statistics: SufficientStatistics, words: None) -> np.ndarray:
        """Return the regions' sums. They serve as means, since normalisation cancels their count."""
        return statistics.moments
