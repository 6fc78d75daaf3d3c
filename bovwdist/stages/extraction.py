"""From pixels to descriptors in the store, for those extractors whose descriptors are worth keeping."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.extractor_files import ExtractorFiles, fetched, offer
from bovwdist.artifacts.variant import Variant
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.errors import InputError
from bovwdist.features.base import Extractor
from bovwdist.features.descriptors import Descriptors
from bovwdist.stages.inspection import visit_and_inspect
from bovwdist.stages.manifest import SHARD_IMAGES
from bovwdist.stages.reading import DescriptorSource, ImageFacts, PixelSource
from bovwdist.stages.visit import Request, visit_task
from bovwdist.store.arrays import pack_ragged
from bovwdist.store.manifest import Shard
from bovwdist.store.outputs import Output, Result

EXTRACT = Stage("extract", 5, Step.VOCABULARY, "images")
FILES = Stage("files", 1, Step.READ)


@dataclass(frozen=True)
class Extracted:
    """The source of each shard's descriptors, for every extractor at every working size."""

    pieces: Mapping[tuple[Extractor, int], Mapping[int, list[Output]]]  # of the stored ones, by shard
    files: ExtractorFiles = field(default_factory=dict)

    def source(self, extractor: Extractor, max_side: int, shard: int) -> DescriptorSource:
        pieces = self.pieces[extractor.as_stored(), max_side][shard] if extractor.is_stored else ()
        return DescriptorSource(extractor, max_side, pieces)


def store_files(engine: Engine, variants: Iterable[Variant]) -> ExtractorFiles:
    """Put the extractors' files into the store. The driver fetches them, so it alone needs access to the network."""
    extractors = dict.fromkeys(
        each.as_stored() for variant in variants for each in variant.extractors if each.needs_files
    )
    return {extractor: engine.run_on_driver(FILES, Task(fetched, extractor)) for extractor in extractors}


def extract(
    engine: Engine, collection: Collection, shards: Sequence[int], variants: Iterable[Variant], files: ExtractorFiles
) -> tuple[Collection, Extracted]:
    """Descriptors that are not stored are computed wherever they are used.

    Extractors with one size of piece share a pass. Where a piece is a whole shard, inspection shares it too.
    """
    by_piece_size = defaultdict(list)
    for request in _requests(variants, files):
        by_piece_size[request.extractor.piece_size].append(request)

    pieces = {}
    with engine.progress.timing(EXTRACT) if by_piece_size else contextlib.nullcontext():
        for size, requests in sorted(by_piece_size.items(), reverse=True):
            if size >= SHARD_IMAGES:
                collection, outputs = visit_and_inspect(engine, EXTRACT, collection, dict.fromkeys(shards, requests))
                by_shard = {index: [parts] for index, parts in outputs.items()}
            else:
                by_shard = _extract_in_pieces(engine, collection, shards, requests, size)
            for part, request in enumerate(requests):
                of_request = {index: [parts[part] for parts in of_shard] for index, of_shard in by_shard.items()}
                pieces[request.extractor, request.source.max_side] = of_request
    return collection, Extracted(pieces, files)


def extraction_passes(variants: Iterable[Variant]) -> int:
    return len({request.extractor.piece_size for request in _requests(variants, {})})


@dataclass(frozen=True)
class _ExtractRequest(Request[Any]):
    """An item is an image's descriptors; or if the extractor takes batches, the image that waits for its batch."""

    source: PixelSource
    extractor: Extractor
    files: Output | None

    stage: ClassVar[Stage] = EXTRACT

    @classmethod
    def load_all(cls, requests: Sequence["_ExtractRequest"]) -> None:
        for request in requests:
            if request.files:
                offer(request.extractor, request.files)

    def of_image(self, found: np.ndarray, image: ImageFacts) -> Descriptors | np.ndarray | None:
        return self.extractor.prepared(found) if self.extractor.takes_batches else self.extractor.extract(found)

    def of_shard(self, items: Mapping[int, Any], shard: Shard) -> Result:
        if self.extractor.takes_batches:
            items = dict(zip(items, self.extractor.extract_prepared(list(items.values())), strict=True))
        by_slot = [items.get(position, Descriptors.none(self.extractor.width)) for position in range(len(shard))]
        require_one_width({found.rows.shape[1] for found in by_slot if len(found.rows)}, self.extractor)
        rows, offsets = pack_ragged([found.rows for found in by_slot])
        points, _ = pack_ragged([found.points for found in by_slot])
        return Result({"rows": rows, "points": points, "offsets": offsets})


def _requests(variants: Iterable[Variant], files: ExtractorFiles) -> list[_ExtractRequest]:
    requests = (
        _ExtractRequest(PixelSource(variant.images.max_side), extractor.as_stored(), files.get(extractor.as_stored()))
        for variant in variants
        for extractor in variant.extractors
        if extractor.is_stored
    )
    return list(dict.fromkeys(requests))


def _extract_in_pieces(
    engine: Engine, collection: Collection, indices: Iterable[int], requests: Sequence[_ExtractRequest], size: int
) -> dict[int, list[list[Output]]]:
    """Extract each shard in pieces of `size` images, and return each piece's outputs by shard."""
    shards = collection.shards()
    tasks = {
        (index, start): visit_task(shards[index].part(start, start + size), requests)
        for index in indices
        if index in shards  # or else an earlier pass has found no picture in it
        for start in range(0, len(shards[index]), size)
    }
    by_shard = defaultdict(list)
    for (index, _), parts in zip(tasks, engine.run_parts(EXTRACT, tasks.values()), strict=True):
        by_shard[index].append(parts)
    return by_shard


def require_one_width(widths: set[int], extractor: Extractor) -> None:
    if len(widths) > 1:
        raise InputError(f"the extractor {extractor.kind!r} gave descriptors of widths {min(widths)} and {max(widths)}")
