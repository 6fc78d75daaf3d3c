"""The first look at every image: does it decode, what are its colours and its size, and a thumbnail."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import cv2
import numpy as np

from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.status import Statuses, by_reason, require_most_readable
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step
from bovwdist.features.base import to_gray
from bovwdist.features.paper_colour import PAPER_BINS, paper_histogram
from bovwdist.features.resizing import no_larger_than, resized
from bovwdist.inputs.decoding.decode import jpeg_bytes
from bovwdist.settings import Limits
from bovwdist.sizes import PREVIEW_SIDE
from bovwdist.stages.reading import ImageFacts, PixelSource
from bovwdist.stages.visit import Request, visit_task
from bovwdist.store.arrays import pack_ragged
from bovwdist.store.manifest import Manifest, Shard
from bovwdist.store.outputs import Output, Result

INSPECT = Stage("inspect", 5, Step.READ, "images")
PIXELS = Stage("pixels", 1, Step.READ, "images", is_scratch=True)
THUMBNAIL_SIDE = 128
_LARGE_FILE_BYTES = 8 * PREVIEW_SIDE**2  # over three times its pixels at that side
_IGNORED_PATHS_PER_REASON = 20


def inspect(engine: Engine, collection: Collection, keep_pixels: bool = False) -> Collection:
    """Inspect the shards that no other pass has.

    With `keep_pixels`, the passes that follow need not decode large files again.
    """
    source = PixelSource(collection.preview_side)
    tasks = {}
    for index, shard in collection.shards().items():
        if index not in collection.previews:
            is_large = shard.files.sizes >= _LARGE_FILE_BYTES
            keeping = [_PixelRequest(source, is_large)] if keep_pixels and is_large.any() else []
            tasks[index] = visit_task(shard, [_PreviewRequest(source, collection.limits), *keeping])
    outputs = dict(zip(tasks, engine.run_parts(INSPECT, tasks.values()) if tasks else [], strict=True))

    collection = collection.with_previews({index: parts[0] for index, parts in outputs.items()})
    if pixels := {index: parts[1] for index, parts in outputs.items() if len(parts) > 1}:
        collection = replace(collection, pixels=pixels)
    report_images(engine, collection.statuses)
    return collection


def visit_and_inspect(
    engine: Engine, stage: Stage, collection: Collection, requests: Mapping[int, Sequence[Request]]
) -> tuple[Collection, dict[int, list[Output]]]:
    """Return the outputs of each shard's requests. A shard that has no previews yet gets them in the same pass."""
    shards = collection.shards()
    preview = _PreviewRequest(PixelSource(collection.preview_side), collection.limits)
    tasks = [
        visit_task(shards[index], asked if index in collection.previews else [*asked, preview])
        for index, asked in requests.items()
    ]
    outputs = dict(zip(requests, engine.run_parts(stage, tasks), strict=True))
    previews = {index: parts.pop() for index, parts in outputs.items() if index not in collection.previews}
    return collection.with_previews(previews), outputs


def adopt_previews(engine: Engine, manifest: Manifest, earlier: Collection) -> Collection:
    """Return an update's collection: the new manifest, with those previews of the earlier run that still serve."""
    wanted = {index: shard.wanted for index, shard in manifest.shards(manifest.present, earlier.limits).items()}
    [previews] = engine.adopt(INSPECT, [earlier.previews], wanted)
    return Collection(manifest, previews, earlier.limits, earlier.preview_side)


def without_outdated_previews(collection: Collection) -> Collection:
    """Drop the previews of format 1, which have no sizes, so that `inspect` makes them anew."""
    previews = {index: output for index, output in collection.previews.items() if "sizes" in output.specs}
    return replace(collection, previews=previews)


def report_images(engine: Engine, statuses: Statuses) -> None:
    """Account for every file, and stop if most have failed."""
    failures = by_reason(statuses.failed_paths())
    blank = np.flatnonzero(statuses.readable & statuses.featureless).tolist()
    featureless = by_reason({statuses.manifest.paths[row]: "blank, tiny or without keypoints" for row in blank})
    ignored = by_reason(statuses.manifest.others("ignored"))
    for group in ignored:
        del group["paths"][_IGNORED_PATHS_PER_REASON:]
    engine.progress.show_images(
        {"images": statuses.counts(), "failures": failures, "featureless": featureless, "ignored": ignored}
    )
    require_most_readable(int(statuses.readable.sum()), failures)


def thumbnail_of(rgb: np.ndarray) -> np.ndarray:
    """Return an image's thumbnail as JPEG. A dim one gets a higher quality, or its faint detail would be lost."""
    thumbnail = resized(rgb, THUMBNAIL_SIDE) if max(rgb.shape) > THUMBNAIL_SIDE else rgb
    contrast = cv2.meanStdDev(to_gray(thumbnail))[1].item()
    return np.frombuffer(jpeg_bytes(thumbnail, round(min(max(100 - 0.6 * contrast, 75), 95))), np.uint8)


class _Preview(NamedTuple):
    colours: np.ndarray
    jpeg: np.ndarray
    size: tuple[int, int]


_NO_PREVIEW = _Preview(np.zeros(PAPER_BINS, np.float32), np.zeros(0, np.uint8), (0, 0))


@dataclass(frozen=True)
class _PreviewRequest(Request[_Preview]):
    source: PixelSource
    limits: Limits  # they decide which images fail, and so are part of the address

    stage: ClassVar[Stage] = INSPECT

    def of_image(self, found: np.ndarray, image: ImageFacts) -> _Preview:
        preview = no_larger_than(found, PREVIEW_SIDE)
        return _Preview(paper_histogram(preview), thumbnail_of(preview), image.size)

    def of_shard(self, items: Mapping[int, _Preview], shard: Shard) -> Result:
        by_slot = [items.get(position, _NO_PREVIEW) for position in range(len(shard))]
        colours, jpegs, sizes = zip(*by_slot, strict=True)
        thumbnails, offsets = pack_ragged(jpegs)
        arrays = {"colours": np.stack(colours), "sizes": np.array(sizes, np.int32)}
        return Result(arrays | {"thumbnails": thumbnails, "offsets": offsets})


@dataclass(frozen=True)
class _PixelRequest(Request[np.ndarray]):
    """`pixels` has some images one after another, and `shapes` the position, height and width of each."""

    source: PixelSource
    is_kept: np.ndarray  # by position

    stage: ClassVar[Stage] = PIXELS

    def of_image(self, found: np.ndarray, image: ImageFacts) -> np.ndarray:
        return found

    def of_shard(self, items: Mapping[int, np.ndarray], shard: Shard) -> Result:
        kept = {position: image for position, image in items.items() if self.is_kept[position]}
        pixels = np.concatenate([np.zeros((0, 3), np.uint8), *(image.reshape(-1, 3) for image in kept.values())])
        shapes = [(position, *image.shape[:2]) for position, image in kept.items()]
        return Result({"pixels": pixels}, {"side": self.source.max_side, "shapes": shapes}, compress=False)
