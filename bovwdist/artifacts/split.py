"""The labelled images as one split divides them, alone and with their vectors."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bovwdist.artifacts.grouping import Grouping
from bovwdist.artifacts.vectors import Encoded
from bovwdist.evaluation.splits import Partition
from bovwdist.settings import SplitSettings
from bovwdist.store.outputs import Output


@dataclass(frozen=True, eq=False)
class Split:
    """Each array has an entry for every row of the manifest."""

    settings: SplitSettings
    seed: int  # of this repeat
    labels: np.ndarray  # -1 for a row that takes no part
    grouping: Grouping
    split_hash: np.ndarray  # a random number that the images of a group share
    partition: Partition

    @property
    def groups(self) -> np.ndarray:
        """The first row of each row's group."""
        return self.grouping.groups

    def within(self, rows: np.ndarray) -> "Split":
        """Return the split with only the rows of this mask taking part."""
        return replace(self, labels=np.where(rows, self.labels, -1), partition=self.partition.within(rows))


@dataclass(frozen=True, eq=False)
class Representation:
    """A split, and the images' vectors under vocabularies that have not seen its test images."""

    split: Split
    vocabularies: dict[str, Output]  # by channel
    vectors: Encoded
    seen: np.ndarray  # the `content_keys` of the images that the vocabularies learned from

    @cached_property
    def usable(self) -> np.ndarray:
        """Mask of the rows that have both a label and features."""
        return (self.split.labels >= 0) & self.vectors.described

    @property
    def can_train(self) -> bool:
        has_two_classes = len(np.unique(self.split.labels[self.usable])) > 1
        return has_two_classes and bool((self.usable & self.split.partition.trainable).any())
