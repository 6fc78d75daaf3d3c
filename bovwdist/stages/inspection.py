"""The first look at every image: does it decode, what are its colours, a thumbnail, and its signature."""

from collections.abc import Iterator

import numpy as np

from bovwdist.artifacts.collection import PREVIEW_SIDE, Collection
from bovwdist.artifacts.status import PerShard, Statuses, by_reason, require_most_readable
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.features.paper_colour import PAPER_BINS, paper_histogram
from bovwdist.features.resizing import resized
from bovwdist.inputs.decoding.decode import jpeg_bytes
from bovwdist.inputs.decoding.isolated import Answer, decode_all_isolated
from bovwdist.retrieval.resaved import SIGNATURE_WIDTH, signature
from bovwdist.settings import Limits
from bovwdist.stages.reading import ShardReader, batches
from bovwdist.store.arrays import pack_ragged
from bovwdist.store.manifest import Manifest, Shard
from bovwdist.store.outputs import Result

INSPECT = Stage("inspect", 3, Step.READ, "images")
THUMBNAIL_SIDE = 128
_IGNORED_PATHS_PER_REASON = 20


def inspect(engine: Engine, manifest: Manifest, limits: Limits, earlier: PerShard | None = None) -> Collection:
    """An update gives the `earlier` previews of the run that it builds on."""
    shards = manifest.shards(manifest.present, limits)
    wanted = {index: shard.wanted for index, shard in shards.items()}
    [adopted] = engine.adopt(INSPECT, [earlier], wanted) if earlier else [{}]
    tasks = {
        index: Task(_inspect, shard, limits, wanted=shard.wanted)
        for index, shard in shards.items()
        if index not in adopted
    }
    previews = adopted | engine.run_keyed(INSPECT, tasks)
    collection = Collection(manifest, dict(sorted(previews.items())), limits)
    report_images(engine, collection.statuses)
    return collection


def report_images(engine: Engine, statuses: Statuses) -> None:
    """Account for every file, and stop if most have failed."""
    failures = by_reason(statuses.failed_paths())
    ignored = by_reason(statuses.manifest.others("ignored"))
    for group in ignored:
        del group["paths"][_IGNORED_PATHS_PER_REASON:]
    engine.progress.show_images({"images": statuses.counts(), "failures": failures, "ignored": ignored})
    require_most_readable(int(statuses.readable.sum()), failures)


def _inspect(shard: Shard, limits: Limits) -> Result:
    reader, slots = ShardReader(shard), len(shard.ids)
    colours = np.zeros((slots, PAPER_BINS), np.float32)
    signatures = np.zeros((slots, SIGNATURE_WIDTH), np.float32)
    thumbnails = [np.zeros(0, np.uint8)] * slots
    for position, preview in _previews(reader.contents(), limits):
        if isinstance(preview, Exception):
            reader.fail(position, preview)
            continue
        thumbnail = resized(preview, THUMBNAIL_SIDE) if max(preview.shape) > THUMBNAIL_SIDE else preview
        colours[position] = paper_histogram(preview)
        signatures[position] = signature(thumbnail)
        thumbnails[position] = np.frombuffer(jpeg_bytes(thumbnail), np.uint8)
    packed, offsets = pack_ragged(thumbnails)
    return reader.result({"colours": colours, "signatures": signatures, "thumbnails": packed, "offsets": offsets})


def _previews(contents: Iterator[tuple[int, bytes]], limits: Limits) -> Iterator[tuple[int, Answer]]:
    """Decoded in a process of their own, since these files have not been tried yet and may crash a decoder."""
    for batch in map(dict, batches(contents, lambda item: len(item[1]))):
        answers = decode_all_isolated(list(batch.values()), PREVIEW_SIDE, limits.megapixels, limits.decode_seconds)
        yield from zip(batch, answers, strict=True)
