"""From descriptors to one vector per image and channel, and how later stages read those in blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bovwdist.cluster.engine import Engine
from bovwdist.cluster.tasks import Stage, Task
from bovwdist.features.descriptors import Descriptors
from bovwdist.settings import Encoding
from bovwdist.stages.collection import Collection, PerShard
from bovwdist.stages.descriptors import Describer
from bovwdist.stages.reading import DescriptorSource, ShardReader, drawn_ahead
from bovwdist.stages.vocabulary import load_encoder
from bovwdist.store.manifest import Manifest, Shard
from bovwdist.store.outputs import Output, Result, fingerprint
from bovwdist.vocabulary.sums import Sums

ENCODE = Stage("encode", 3, "images")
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
    reader, encoders = ShardReader(shard), [load_encoder(vocabulary, encoding) for _, encoding, vocabulary in parts]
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

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def digest(self) -> str:
        return fingerprint([self.rows, self.pieces, self.scales, self.array])

    def read(self) -> np.ndarray:
        edges = np.cumsum([0, *(output.specs[self.array].shape[1] for output in self.pieces[0][0])])
        block, top = np.empty((len(self), edges[-1]), np.float32), 0
        for outputs, positions in self.pieces:
            for output, left, right, scale in zip(outputs, edges, edges[1:], self.scales, strict=False):
                part = output.read_rows(self.array, positions, block[top : top + len(positions), left:right])
                if scale != 1:
                    part *= np.float32(scale)
            top += len(positions)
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

    @cached_property
    def described(self) -> np.ndarray:
        """Mask of the rows that were read, and in which some channel found features."""
        mask = np.zeros(len(self.manifest), bool)
        for index in self.channels[0]:
            outputs, own = [c[index] for c in self.channels], mask[slice(*self.manifest.bounds[index : index + 2])]
            own[:] = True
            own[list(set.intersection(*(set(output.info["empty"]) for output in outputs)))] = False
            own[[p for output in outputs for p in (*output.gaps, *dict(output.info["failed"]))]] = False
        return mask & self.manifest.present

    def block(self, rows: np.ndarray) -> Block:
        spans = self.manifest.spans(rows)
        return Block(rows, [([c[i] for c in self.channels], own) for i, own in spans.items()], self.scales, self.array)

    def blocks(self, rows: np.ndarray, most_rows: int) -> list[Block]:
        """Ascending rows, cut evenly into blocks that fit in memory."""
        most_rows = max(1, min(most_rows, BLOCK_BYTES // (4 * self.width)))
        return [self.block(part) for part in np.array_split(rows, -(-len(rows) // most_rows))] if len(rows) else []

    def shard_block(self, index: int) -> Block:
        """All of one shard, whatever has become of its files, so that work on it is never repeated."""
        rows = np.arange(*self.manifest.bounds[index : index + 2])
        return Block(rows, [([channel[index] for channel in self.channels], rows - rows[0])], self.scales, self.array)


def colours_of(collection: Collection) -> Vectors:
    return Vectors(collection.manifest, [collection.previews], array="colours")
