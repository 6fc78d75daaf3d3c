"""What search runs on: short projected vectors, their compressed codes, and a class for each image.

A pack holds consecutive slots, from the first of the shard that it is filed under. So a shard's own output is a pack
of one shard, and both are read alike.
"""

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from bovwdist.artifacts.status import PerShard
from bovwdist.retrieval.projection import SearchProjection
from bovwdist.retrieval.smoothing import Smoothing
from bovwdist.store.manifest import Manifest
from bovwdist.store.outputs import Output, read_from_each


@dataclass(frozen=True)
class Index:
    shards: PerShard  # projected `vectors`, which are smoothed if the model does that
    predicted: PerShard  # `classes`, `scores` and `familiarity`, for shards that hold unlabelled images
    quantizer: Output | None  # of the compressed index, which a large collection has
    codes: PerShard
    packs: dict[str, PerShard] = field(default_factory=dict)  # by the name of an array that a search reads whole
    postings: PerShard = field(default_factory=dict)  # the inverted file, if the run has object search

    def read(self, manifest: Manifest, name: str, by_shard: PerShard, rows: np.ndarray) -> np.ndarray:
        """Return an array's values for these rows: from its packs if it has any, and else from the shards' outputs."""
        packs = dict(sorted(self.packs.get(name, by_shard).items()))
        parts = read_from_each(list(packs.values()), name)
        starts, slots = manifest.bounds[list(packs)], manifest.slots[rows]
        by_slot = np.argsort(slots)
        places_by_pack = np.split(by_slot, np.searchsorted(slots[by_slot], starts[1:]))

        values = np.empty((len(rows), *parts[0].shape[1:]), parts[0].dtype)
        for start, places in zip(starts, places_by_pack, strict=True):
            values[places] = parts.pop(0)[slots[places] - start]  # each part is freed as its copy is made
        return values


@lru_cache(maxsize=2)
def load_projection(output: Output) -> SearchProjection:
    return SearchProjection(**output.read_all())


@lru_cache(maxsize=2)
def load_smoothing(output: Output) -> Smoothing:
    """Load a smoothing, which is stored in 16 bits, as float32."""
    return Smoothing(*(array.astype(np.float32) for array in output.read_each("anchors", "pulls")))
