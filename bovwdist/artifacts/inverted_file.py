"""The inverted file as the store holds it: a tree of words, and each shard's postings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from bovwdist.artifacts.status import PerShard
from bovwdist.batches import batched
from bovwdist.retrieval.objects.finder import ObjectFinder
from bovwdist.retrieval.objects.postings import Postings
from bovwdist.retrieval.objects.tree import WordTree
from bovwdist.storage.filesystems import overlapped
from bovwdist.store.manifest import Manifest
from bovwdist.store.outputs import Output, fingerprint

_JOINED = 16  # shards that are scanned as one


@dataclass(frozen=True, eq=False)
class InvertedFile:
    """A handle that is small enough to go with a task."""

    tree: Output
    shards: list[tuple[Output, np.ndarray]]  # postings, and the row of each position or -1
    row_count: int

    @classmethod
    def of(cls, tree: Output, postings: PerShard, manifest: Manifest) -> "InvertedFile":
        return cls(tree, [(output, manifest.rows_in(shard)) for shard, output in postings.items()], len(manifest))

    @cached_property
    def digest(self) -> str:
        return fingerprint([self.tree, self.shards, self.row_count])

    @property
    def entry_count(self) -> int:
        return sum(output.specs["positions"].shape[0] for output, _ in self.shards)

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InvertedFile) and self.digest == other.digest

    def load(self) -> ObjectFinder:
        """Load the whole inverted file into memory."""
        groups = batched(self.shards, _JOINED)
        return ObjectFinder(load_tree(self.tree), overlapped(self.tree.root, _joined, groups), self.row_count)


def _joined(shards: Sequence[tuple[Output, np.ndarray]]) -> tuple[Postings, np.ndarray]:
    outputs, rows = zip(*shards, strict=True)
    postings = overlapped(outputs[0].root, lambda output: Postings(**output.read_all()), outputs)
    return Postings.joined(postings), np.concatenate(rows)


held_finder = lru_cache(maxsize=1)(InvertedFile.load)  # for a worker, which gets one task after another


@lru_cache(maxsize=1)
def load_tree(output: Output) -> WordTree:
    return WordTree(**output.read_all())
