"""The saved form of what tells a model's unknown images from its known ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bovwdist.classify.unknown import Familiarity, Prototypes
from bovwdist.normalization import unit_rows
from bovwdist.store.outputs import Output, read_from_each


@dataclass(frozen=True)
class UnknownDetector:
    prototypes: tuple[Output, ...]  # each has the `prototypes` of some classes, and their `labels`
    scale: Output  # a `Familiarity`

    @property
    def outputs(self) -> list[Output]:
        return [*self.prototypes, self.scale]

    def cosines(self, vectors: np.ndarray) -> np.ndarray:
        """Return the vectors' cosines to the prototypes, as `Prototypes.cosines` does."""
        return _held_prototypes(self.prototypes).cosines(vectors)

    def familiarity(self, scores: np.ndarray, cosines: np.ndarray) -> np.ndarray:
        """Return the familiarity of images with these class scores, as (images, classes), and these cosines."""
        return _held_scale(self.scale).of(scores.max(axis=1), cosines)


def read_prototypes(outputs: Sequence[Output]) -> Prototypes:
    vectors = unit_rows(np.concatenate(read_from_each(outputs, "prototypes"), dtype=np.float32))
    return Prototypes(vectors, np.concatenate(read_from_each(outputs, "labels")))


_held_prototypes = lru_cache(maxsize=2)(read_prototypes)


@lru_cache(maxsize=2)
def _held_scale(output: Output) -> Familiarity:
    return Familiarity(**output.read_all())
