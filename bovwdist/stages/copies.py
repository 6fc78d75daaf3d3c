"""Finding the images that are one picture, resized or saved again, before any split can part them."""

import numpy as np

from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.vectors import Block, Vectors
from bovwdist.batches import batched
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.retrieval.copies import resaved
from bovwdist.stages.reading import ShardReader
from bovwdist.store.manifest import Shard
from bovwdist.store.outputs import Result, read_from_each

COPIES = Stage("copies", 1, Step.READ)
_PAIRS_PER_TASK = (16, 128)
_TASKS = 64  # that a few thousand pairs are spread over


def find_copies(engine: Engine, collection: Collection) -> np.ndarray:
    """For each row, the first that shows the same picture: with the same bytes, or resized or saved again."""
    manifest = collection.manifest
    rows = np.flatnonzero(collection.readable)
    rows = rows[manifest.first_copy[rows] == rows]
    signatures = Vectors(manifest, [collection.previews], array="signatures").block(rows)
    candidates = engine.run(COPIES, [Task(_closest, signatures, size=len(rows))])[0].read("pairs")

    # Pairs that share images go to one task, which decodes each image once.
    groups = resaved.first_of_group(candidates, len(manifest))[candidates[:, 0]]
    ordered = candidates[np.argsort(groups, kind="stable")]
    size = int(np.clip(len(ordered) // _TASKS, *_PAIRS_PER_TASK))
    batches = batched(ordered, size)
    outputs = engine.run(COPIES, [_comparison(collection, pairs) for pairs in batches])
    confirmed = [pairs[is_copy] for pairs, is_copy in zip(batches, read_from_each(outputs, "is_copy"), strict=True)]
    return resaved.first_of_group(np.concatenate([candidates[:0], *confirmed]), len(manifest))[manifest.first_copy]


def _closest(signatures: Block) -> Result:
    return Result({"pairs": signatures.rows[resaved.closest_pairs(signatures.read())]})


def _comparison(collection: Collection, pairs: np.ndarray) -> Task:
    rows, positions = np.unique(pairs, return_inverse=True)
    images = collection.as_shard(rows)
    return Task(_compare, images, positions.reshape(pairs.shape), wanted=images.wanted)


def _compare(images: Shard, pairs: np.ndarray) -> Result:
    reader = ShardReader(images)
    pixels = {position: sized[resaved.COMPARED_SIDE] for position, sized in reader.pixels([resaved.COMPARED_SIDE])}
    is_copy = [a in pixels and b in pixels and resaved.is_resaved(pixels[a], pixels[b]) for a, b in pairs.tolist()]
    return reader.accounted(Result({"is_copy": np.array(is_copy)}))
