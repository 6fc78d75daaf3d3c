"""From pixels to descriptors in the store, for those extractors whose descriptors are worth keeping."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from bovwdist.artifacts.variant import Variant
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.errors import InputError
from bovwdist.features.base import Extractor
from bovwdist.features.descriptors import Descriptors
from bovwdist.stages.reading import DescriptorSource, ShardReader
from bovwdist.store.arrays import pack_ragged
from bovwdist.store.manifest import Shard
from bovwdist.store.outputs import Output, Result

EXTRACT = Stage("extract", 4, Step.VOCABULARY, "images")


@dataclass(frozen=True)
class Extracted:
    """Where each shard's descriptors come from, for every extractor at every working size."""

    pieces: Mapping[tuple[Extractor, int], Mapping[int, list[Output]]]  # of the stored ones, by shard

    def source(self, extractor: Extractor, max_side: int, shard: int) -> DescriptorSource:
        pieces = self.pieces[extractor.as_stored(), max_side][shard] if extractor.is_stored else ()
        return DescriptorSource(extractor, max_side, pieces)


def extract(engine: Engine, shards: Mapping[int, Shard], variants: Iterable[Variant]) -> Extracted:
    """Descriptors that are not stored are computed wherever they are used."""
    stored = dict.fromkeys(
        (channel.features.as_stored(), variant.images.max_side)
        for variant in variants
        for channel in variant.channels.values()
        if channel.features.is_stored
    )
    return Extracted({(extractor, side): _extract_all(engine, shards, extractor, side) for extractor, side in stored})


def _extract_all(
    engine: Engine, shards: Mapping[int, Shard], extractor: Extractor, max_side: int
) -> dict[int, list[Output]]:
    tasks = {}
    for index, shard in shards.items():
        for start in range(0, len(shard.ids), extractor.images_per_piece):
            piece = shard.part(start, start + extractor.images_per_piece)
            tasks[index, start] = Task(extract_shard, piece, extractor, max_side, wanted=piece.wanted)
    pieces: dict[int, list[Output]] = {index: [] for index in shards}
    for (index, _), output in engine.run_keyed(EXTRACT, tasks).items():
        pieces[index].append(output)
    return pieces


def extract_shard(shard: Shard, extractor: Extractor, max_side: int) -> Result:
    reader = ShardReader(shard)
    by_slot = [Descriptors.none(extractor.width)] * len(shard.ids)
    for position, images in reader.pixels([max_side]):
        by_slot[position] = extractor.extract(images[max_side])
    require_one_width({found.rows.shape[1] for found in by_slot if len(found.rows)}, extractor)
    rows, offsets = pack_ragged([found.rows for found in by_slot])
    points, _ = pack_ragged([found.points for found in by_slot])
    return reader.result({"rows": rows, "points": points, "offsets": offsets})


def require_one_width(widths: set[int], extractor: Extractor) -> None:
    if len(widths) > 1:
        raise InputError(f"the extractor {extractor.kind!r} gave descriptors of widths {min(widths)} and {max(widths)}")
