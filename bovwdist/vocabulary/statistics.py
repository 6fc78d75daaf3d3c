"""The statistics that train a vocabulary and encode an image. They add, so they spread over any cluster."""

from dataclasses import dataclass

import numpy as np

CHUNK = 2048  # rows summed in float32, while they are in cache, before they join the float64 totals


@dataclass(frozen=True)
class SufficientStatistics:
    """The sums for each image cell and word.

    `q` is a descriptor's posterior for the word, and `d` its offset from the centre.
    """

    mass: np.ndarray  # (cells, words): sum of q
    moments: np.ndarray  # (cells, orders, words, width): sum of q d and, for a mixture, of q d**2
    objective: float = 0  # log-likelihood, or minus the squared error, summed over descriptors

    def __add__(self, other: "SufficientStatistics") -> "SufficientStatistics":
        moments = np.add(self.moments, other.moments, dtype=np.float64)
        return SufficientStatistics(self.mass + other.mass, moments, self.objective + other.objective)

    @property
    def mean_objective(self) -> float:
        return self.objective / float(self.mass.sum())
