"""The first look at every image: does it decode, what are its colours, a thumbnail, and its signature."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bovwdist.cluster.engine import Engine
from bovwdist.cluster.tasks import Stage, Task
from bovwdist.features.colour import PAPER_BINS, paper_histogram
from bovwdist.features.resizing import resized
from bovwdist.images.decode import jpeg_bytes
from bovwdist.images.isolated import Answer, decode_all_isolated
from bovwdist.retrieval.resaved import SIGNATURE_WIDTH, signature
from bovwdist.settings import Limits
from bovwdist.stages.reading import ShardReader, batches
from bovwdist.stages.status import PerShard, Statuses, by_reason, require_most_readable
from bovwdist.store.arrays import pack_ragged
from bovwdist.store.manifest import Manifest, Shard
from bovwdist.store.outputs import Result

INSPECT = Stage("inspect", 3, "images", kept_by_update=(2,))
PREVIEW_SIDE = 256  # colour histograms are taken at this size
THUMBNAIL_SIDE = 128
_IGNORED_PATHS_PER_REASON = 20


@dataclass(frozen=True)
class Collection:
    manifest: Manifest
    previews: PerShard
    limits: Limits

    @cached_property
    def statuses(self) -> Statuses:
        """As far as inspection can tell."""
        return Statuses.after_inspection(self.manifest, self.previews)

    @property
    def readable(self) -> np.ndarray:
        return self.statuses.readable

    @cached_property
    def labels(self) -> np.ndarray:
        """-1 for rows that have no label or no picture."""
        return np.where(self.readable, self.manifest.labels, -1)

    def shards(self, rows: np.ndarray | None = None) -> dict[int, Shard]:
        """Those that hold any of `rows`, which by default are the readable ones."""
        return self.manifest.shards(self.readable if rows is None else rows, self.limits)

    def thumbnail(self, row: int) -> bytes:
        [(index, positions)] = self.manifest.spans(np.array([row])).items()
        return self.previews[index].read_ragged("thumbnails", positions)[0].tobytes()


def inspect(engine: Engine, manifest: Manifest, limits: Limits) -> Collection:
    shards = manifest.shards(manifest.present, limits)
    tasks = {index: Task(_inspect, shard, limits, wanted=shard.wanted) for index, shard in shards.items()}
    collection = Collection(manifest, engine.run_keyed(INSPECT, tasks), limits)
    report_images(engine, collection.statuses)
    return collection


def report_images(engine: Engine, statuses: Statuses) -> None:
    """Account for every file, and stop if most have failed."""
    failures = by_reason(statuses.failed_paths())
    ignored = [
        group | {"paths": group["paths"][:_IGNORED_PATHS_PER_REASON]}
        for group in by_reason(statuses.manifest.others("ignored"))
    ]
    engine.progress.update(images=statuses.counts(), failures=failures, ignored=ignored)
    require_most_readable(int(statuses.readable.sum()), failures)


def _previews(contents: Iterator[tuple[int, bytes]], limits: Limits) -> Iterator[tuple[int, Answer]]:
    for batch in map(dict, batches(contents, lambda own: len(own[1]))):
        answers = decode_all_isolated(list(batch.values()), PREVIEW_SIDE, limits.megapixels, limits.decode_seconds)
        yield from zip(batch, answers, strict=True)


def _inspect(shard: Shard, limits: Limits) -> Result:
    reader = ShardReader(shard)
    colours, thumbnails = np.zeros((len(shard.ids), PAPER_BINS), np.float32), [np.zeros(0, np.uint8)] * len(shard.ids)
    signatures = np.zeros((len(shard.ids), SIGNATURE_WIDTH), np.float32)
    for position, image in _previews(reader.contents(), limits):
        if isinstance(image, Exception):
            reader.fail(position, image)
            continue
        colours[position] = paper_histogram(image)
        small = resized(image, THUMBNAIL_SIDE) if max(image.shape) > THUMBNAIL_SIDE else image
        signatures[position] = signature(small)
        thumbnails[position] = np.frombuffer(jpeg_bytes(small), np.uint8)
    packed, offsets = pack_ragged(thumbnails)
    return reader.result({"colours": colours, "signatures": signatures, "thumbnails": packed, "offsets": offsets})
