"""The first look at every image: does it decode, what are its colours, and a thumbnail."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from bovwdist.cluster.engine import Engine
from bovwdist.cluster.tasks import Stage, Task
from bovwdist.errors import InputError
from bovwdist.features.colour import PAPER_BINS, paper_histogram
from bovwdist.features.resizing import resized
from bovwdist.images.decode import jpeg_bytes
from bovwdist.images.isolated import Answer, decode_all_isolated
from bovwdist.settings import Limits
from bovwdist.stages.reading import ShardReader, batches
from bovwdist.store.arrays import pack_ragged
from bovwdist.store.manifest import Manifest, Shard
from bovwdist.store.outputs import Output, Result
from bovwdist.text import natural_key

INSPECT = Stage("inspect", 2, "images")
PREVIEW_SIDE = 256  # colour histograms are taken at this size
THUMBNAIL_SIDE = 128
_PATHS_PER_REASON = 1000

PerShard = dict[int, Output]  # a shard that has lost all its images has no entry


@dataclass(frozen=True)
class Collection:
    manifest: Manifest
    previews: PerShard
    limits: Limits

    @cached_property
    def readable(self) -> np.ndarray:
        mask = self.manifest.present.copy()
        mask[list(self.failed_rows())] = False
        return mask

    @cached_property
    def labels(self) -> np.ndarray:
        """-1 for rows that have no label or no picture."""
        return np.where(self.readable, self.manifest.labels, -1)

    def shards(self, rows: np.ndarray | None = None) -> dict[int, Shard]:
        """Those that hold any of `rows`, which by default are the readable ones."""
        manifest, wanted = self.manifest, np.zeros(len(self.manifest), bool)
        wanted[self.readable if rows is None else rows] = True
        whole, spans = Shard(manifest.ids, manifest.files, wanted, self.limits), pairwise(manifest.bounds.tolist())
        return {index: whole.part(start, end) for index, (start, end) in enumerate(spans) if wanted[start:end].any()}

    def failed_rows(self, *later: PerShard) -> dict[int, str]:
        """With the reason, from inspection and from any later stages."""
        bounds, present = self.manifest.bounds.tolist(), self.manifest.present
        return {
            bounds[index] + position: reason
            for outputs in (*later, self.previews)
            for index, output in outputs.items()
            for position, reason in output.info["failed"]
            if present[bounds[index] + position]
        }

    def failures(self, *later: PerShard) -> list[dict[str, Any]]:
        by_row = {self.manifest.paths[row]: reason for row, reason in self.failed_rows(*later).items()}
        return by_reason(self.manifest.others("failed") | by_row)

    def thumbnail(self, row: int) -> bytes:
        [(index, positions)] = self.manifest.spans(np.array([row])).items()
        return self.previews[index].read_ragged("thumbnails", positions)[0].tobytes()


def by_reason(reasons: Mapping[str, str]) -> list[dict[str, Any]]:
    """From reasons by path to paths by reason, the commonest first."""
    groups = defaultdict(list)
    for path, reason in reasons.items():
        groups[reason].append(path)
    return [
        {"reason": reason, "count": len(paths), "paths": sorted(paths[:_PATHS_PER_REASON], key=natural_key)}
        for reason, paths in sorted(groups.items(), key=lambda group: (-len(group[1]), group[0]))
    ]


def require_most_readable(readable: int, failures: list[dict[str, Any]]) -> None:
    if (failed := sum(group["count"] for group in failures)) > readable:
        commonest = failures[0]
        raise InputError(
            f"{failed:,} of {failed + readable:,} images failed. The commonest reason, for {commonest['count']:,} "
            f"such as {commonest['paths'][0]}: {commonest['reason']}"
        )


def inspect(engine: Engine, manifest: Manifest, limits: Limits) -> Collection:
    shards = Collection(manifest, {}, limits).shards()
    tasks = {index: Task(_inspect, shard, limits, wanted=shard.wanted) for index, shard in shards.items()}
    collection = Collection(manifest, engine.run_keyed(INSPECT, tasks), limits)
    report_images(engine, collection, collection.readable)
    return collection


def report_images(engine: Engine, collection: Collection, described: np.ndarray, *later: PerShard) -> None:
    """Account for every file, and stop if most have failed."""
    manifest, failures = collection.manifest, collection.failures(*later)
    readable, ok = int(manifest.present.sum()) - len(collection.failed_rows(*later)), int(described.sum())
    ignored = by_reason(manifest.others("ignored"))
    counts = {"ok": ok, "no_features": readable - ok}
    counts |= {name: sum(g["count"] for g in groups) for name, groups in (("failed", failures), ("ignored", ignored))}
    engine.progress.update(images=counts, failures=failures, ignored=[g | {"paths": g["paths"][:20]} for g in ignored])
    require_most_readable(readable, failures)


def _previews(contents: Iterator[tuple[int, bytes]], limits: Limits) -> Iterator[tuple[int, Answer]]:
    for batch in map(dict, batches(contents, lambda own: len(own[1]))):
        answers = decode_all_isolated(list(batch.values()), PREVIEW_SIDE, limits.megapixels, limits.decode_seconds)
        yield from zip(batch, answers, strict=True)


def _inspect(shard: Shard, limits: Limits) -> Result:
    reader = ShardReader(shard)
    colours, thumbnails = np.zeros((len(shard.ids), PAPER_BINS), np.float32), [np.zeros(0, np.uint8)] * len(shard.ids)
    for position, image in _previews(reader.contents(), limits):
        if isinstance(image, Exception):
            reader.fail(position, image)
            continue
        colours[position] = paper_histogram(image)
        small = resized(image, THUMBNAIL_SIDE) if max(image.shape) > THUMBNAIL_SIDE else image
        thumbnails[position] = np.frombuffer(jpeg_bytes(small), np.uint8)
    packed, offsets = pack_ragged(thumbnails)
    return reader.result({"colours": colours, "thumbnails": packed, "offsets": offsets})
