"""From descriptors to one vector per image and channel, and how later stages read those in blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bovwdist.cluster.engine import Engine
from bovwdist.cluster.tasks import Stage, Task
from bovwdist.features.descriptors import Descriptors
from bovwdist.settings import Encoding
from bovwdist.stages.collection import Collection
from bovwdist.stages.descriptors import Describer
from bovwdist.stages.reading import DescriptorSource, ShardReader, drawn_ahead
from bovwdist.stages.status import PerShard, Statuses
from bovwdist.stages.vocabulary import load_encoders
from bovwdist.store.filesystems import overlapped
from bovwdist.store.manifest import Manifest, Shard
from bovwdist.store.outputs import Output, Result, fingerprint
from bovwdist.vocabulary.sums import Sums

ENCODE = Stage("encode", 4, "images", kept_by_update=(3,))
BLOCK_BYTES = 256 << 20


@dataclass(frozen=True)
class EncodeRequest:
    describer: Describer
    encoding: Encoding
    vocabulary: Output


def encode(engine: Engine, collection: Collection, requests: Sequence[EncodeRequest]) -> list[PerShard]:
    """One pass over the images feeds every request."""
    tasks = {}
    for index, shard in collection.shards().items():
        parts = [(request.describer.source(index), request.encoding, request.vocabulary) for request in requests]
        tasks[index] = Task(encode_shard, shard, parts=parts, wanted=shard.wanted)
    outputs = dict(zip(tasks, engine.run_parts(ENCODE, tasks.values()), strict=True))
    return [{index: own[part] for index, own in outputs.items()} for part in range(len(requests))]


def encode_shard(shard: Shard, parts: Sequence[tuple[DescriptorSource, Encoding, Output]]) -> list[Result]:
    reader = ShardReader(shard)
    encoders = load_encoders([(vocabulary, encoding) for _, encoding, vocabulary in parts])
    vectors = [np.zeros((len(shard.ids), encoder.length), np.float32) for encoder in encoders]
    empty: list[list[int]] = [[] for _ in parts]

    def summed() -> Iterator[tuple[int, int, Sums]]:
        for position, part, found in reader.descriptors([source for source, _, _ in parts]):
            if len(found.points):
                yield position, part, encoders[part].sum_up(Descriptors(found.rows, found.points))
            else:
                empty[part].append(position)

    for position, part, sums in drawn_ahead(summed(), lambda own: own[2].mass.nbytes + own[2].moments.nbytes):
        vectors[part][position] = encoders[part].vector_of(sums)
    return [reader.result({"vectors": own}, empty=positions) for own, positions in zip(vectors, empty, strict=True)]


@dataclass(frozen=True)
class Block:
    """Some rows' vectors, with their channels side by side: what one task holds in memory."""

    rows: np.ndarray
    pieces: Sequence[tuple[Sequence[Output], np.ndarray]]  # a shard's output for each channel, and positions in it
    scales: Sequence[float]
    array: str = "vectors"
    places: np.ndarray | None = None  # where in the block each row of the pieces goes, unless they are in order

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def digest(self) -> str:
        order = [] if self.places is None else [self.places]
        return fingerprint([self.rows, self.pieces, self.scales, self.array, *order])

    def read(self) -> np.ndarray:
        edges = np.cumsum([0, *(output.specs[self.array].shape[1] for output in self.pieces[0][0])])
        tops = np.cumsum([0, *(len(positions) for _, positions in self.pieces)])
        block = np.empty((len(self), edges[-1]), np.float32)

        def fill(cell: tuple[int, ...]) -> None:
            piece, channel = cell
            outputs, positions = self.pieces[piece]
            span, columns = slice(*tops[piece : piece + 2]), slice(*edges[channel : channel + 2])
            in_place = block[span, columns] if self.places is None else None
            part = outputs[channel].read_rows(self.array, positions, in_place)
            if self.scales[channel] != 1:
                part *= np.float32(self.scales[channel])
            if self.places is not None:
                block[self.places[span], columns] = part

        overlapped(self.pieces[0][0][0].root, fill, np.ndindex(len(self.pieces), len(edges) - 1))
        return block


@dataclass(frozen=True)
class Vectors:
    manifest: Manifest
    channels: Sequence[PerShard]
    scales: Sequence[float] = (1,)
    array: str = "vectors"

    @cached_property
    def width(self) -> int:
        return sum(next(iter(channel.values())).specs[self.array].shape[1] for channel in self.channels)

    def block(self, rows: np.ndarray) -> Block:
        pieces = [([channel[i] for channel in self.channels], own) for i, own in self.manifest.spans(rows).items()]
        slots = self.manifest.slots[rows]
        places = None if (np.diff(slots) > 0).all() else np.argsort(slots)
        return Block(rows, pieces, self.scales, self.array, places)

    def blocks(self, rows: np.ndarray, most_rows: int) -> list[Block]:
        """Ascending rows, cut evenly into blocks that fit in memory."""
        most_rows = max(1, min(most_rows, BLOCK_BYTES // (4 * self.width)))
        return [self.block(part) for part in np.array_split(rows, -(-len(rows) // most_rows))] if len(rows) else []

    def shard_block(self, index: int) -> Block:
        """All slots of one shard, whatever has become of their files, so that work on it is never repeated."""
        slots = np.arange(*self.manifest.bounds[index : index + 2])
        return Block(
            slots, [([channel[index] for channel in self.channels], slots - slots[0])], self.scales, self.array
        )


@dataclass(frozen=True)
class Encoded(Vectors):
    """A collection's own vectors, whose making has settled every image's status."""

    statuses: Statuses = field(kw_only=True)

    @classmethod
    def of(cls, collection: Collection, channels: Sequence[PerShard], scales: Sequence[float]) -> "Encoded":
        return cls(collection.manifest, channels, scales, statuses=collection.statuses.after_encoding(channels))

    @property
    def described(self) -> np.ndarray:
        """Mask of the rows that have a vector."""
        return self.statuses.ok


def colours_of(collection: Collection) -> Vectors:
    return Vectors(collection.manifest, [collection.previews], array="colours")
