"""Confirming, by geometry and pixels, that pairs of similar images are copies of one picture."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.status import PerShard
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.features.descriptors import Descriptors
from bovwdist.features.keypoints import without_frames
from bovwdist.inputs.decoding.decode import from_jpeg
from bovwdist.retrieval.geometry import Picture, are_copies
from bovwdist.storage.filesystems import overlapped
from bovwdist.store.outputs import Output, Result, read_from_each

CONFIRM = Stage("confirm", 1, Step.INDEX, "pairs")
_PAIRS_PER_TASK = 2000


class _ShardImages(NamedTuple):
    """Those of one shard that a task compares."""

    keypoints: Output
    previews: Output
    positions: np.ndarray
    rows: np.ndarray

    def pictures(self) -> dict[int, Picture]:
        descriptors = self.keypoints.read_ragged("rows", self.positions)
        points = self.keypoints.read_ragged("points", self.positions)
        thumbnails = self.previews.read_ragged("thumbnails", self.positions)
        pictures = map(Picture, map(without_frames, map(Descriptors, descriptors, points)), map(from_jpeg, thumbnails))
        return dict(zip(self.rows.tolist(), pictures, strict=True))


def confirm_copies(engine: Engine, collection: Collection, keypoints: PerShard, pairs: np.ndarray) -> list[np.ndarray]:
    """Those of the pairs of rows that are copies, in several arrays."""
    manifest, tasks = collection.manifest, []
    for start in range(0, len(pairs), _PAIRS_PER_TASK):
        batch = pairs[start : start + _PAIRS_PER_TASK]
        shards = [
            _ShardImages(keypoints[shard], collection.previews[shard], positions, manifest.rows_in(shard)[positions])
            for shard, positions in manifest.spans(np.unique(batch)).items()
        ]
        tasks.append(Task(_confirm, batch, shards, size=len(batch)))
    return read_from_each(engine.run(CONFIRM, tasks), "pairs")


def _confirm(pairs: np.ndarray, shards: Sequence[_ShardImages]) -> Result:
    by_shard = overlapped(shards[0].keypoints.root, _ShardImages.pictures, shards)
    pictures = {row: picture for found in by_shard for row, picture in found.items()}
    return Result({"pairs": pairs[[are_copies(pictures[first], pictures[second]) for first, second in pairs]]})
