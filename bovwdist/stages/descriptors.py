"""From pixels to descriptors in the store, for those features that are worth keeping."""

from dataclasses import dataclass

from bovwdist.cluster.engine import Engine
from bovwdist.cluster.tasks import Stage, Task
from bovwdist.errors import InputError
from bovwdist.features import as_extracted, extract, is_stored
from bovwdist.features.descriptors import Descriptors
from bovwdist.settings import Features
from bovwdist.stages.collection import Collection
from bovwdist.stages.reading import DescriptorSource, ShardReader
from bovwdist.store.arrays import pack_ragged
from bovwdist.store.manifest import SHARD_IMAGES, Shard
from bovwdist.store.outputs import Output, Result, fingerprint

EXTRACT = Stage("extract", 4, "images", kept_by_update=(3,))
_DENSE_PIECE_IMAGES = 16  # a whole shard of dense descriptors would take gigabytes


@dataclass(frozen=True)
class Describer:
    """One kind of features, over a whole collection."""

    features: Features
    max_side: int
    pieces: dict[int, list[Output]]  # by shard; empty if the descriptors are computed where they are used

    def source(self, shard: int) -> DescriptorSource:
        return DescriptorSource(self.features, self.max_side, self.pieces.get(shard, ()))


class Describers:
    """Extracts each kind of stored features the first time that it is asked for."""

    def __init__(self, engine: Engine, collection: Collection) -> None:
        self._engine, self._collection = engine, collection
        self._known: dict[str, Describer] = {}

    def get(self, features: Features, max_side: int) -> Describer:
        if (key := fingerprint([features, max_side])) not in self._known:
            pieces = self._extract(as_extracted(features), max_side) if is_stored(features) else {}
            self._known[key] = Describer(features, max_side, pieces)
        return self._known[key]

    def _extract(self, features: Features, max_side: int) -> dict[int, list[Output]]:
        size, tasks = SHARD_IMAGES if features.kind in ("sift", "orb") else _DENSE_PIECE_IMAGES, {}
        for index, shard in self._collection.shards().items():
            for start in range(0, len(shard.ids), size):
                piece = shard.part(start, start + size)
                tasks[index, start] = Task(extract_shard, piece, features, max_side, wanted=piece.wanted)
        pieces: dict[int, list[Output]] = {}
        for (index, _), output in self._engine.run_keyed(EXTRACT, tasks).items():
            pieces.setdefault(index, []).append(output)
        return pieces


def extract_shard(shard: Shard, features: Features, max_side: int) -> Result:
    reader, found = ShardReader(shard), [Descriptors.none(128 if features.kind == "sift" else 0)] * len(shard.ids)
    for position, images in reader.pixels([max_side]):
        found[position] = extract(images[max_side], features)
    require_one_width({own.rows.shape[1] for own in found if len(own.rows)}, features)
    (rows, offsets), (points, _) = (pack_ragged(parts) for parts in zip(*found, strict=True))
    return reader.result({"rows": rows, "points": points, "offsets": offsets})


def require_one_width(widths: set[int], features: Features) -> None:
    if len(widths) > 1:
        raise InputError(f"the extractor {features.kind!r} gave descriptors of widths {min(widths)} and {max(widths)}")
