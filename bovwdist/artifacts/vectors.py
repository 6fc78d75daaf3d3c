"""The images' vectors as they lie in shards, and the blocks of rows in which tasks read them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.status import PerShard, Statuses
from bovwdist.storage.filesystems import overlapped
from bovwdist.store.manifest import Manifest
from bovwdist.store.outputs import Output, fingerprint

BLOCK_BYTES = 256 << 20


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
    """One array of the shards' outputs, for each channel, read by the rows of a manifest."""

    manifest: Manifest
    channels: Sequence[PerShard]
    scales: Sequence[float] = (1,)
    array: str = "vectors"

    @cached_property
    def width(self) -> int:
        return sum(next(iter(channel.values())).specs[self.array].shape[1] for channel in self.channels)

    def block(self, rows: np.ndarray) -> Block:
        spans = self.manifest.spans(rows)
        pieces = [([channel[shard] for channel in self.channels], positions) for shard, positions in spans.items()]
        slots = self.manifest.slots[rows]
        is_in_order = (np.diff(slots) > 0).all()
        return Block(rows, pieces, self.scales, self.array, places=None if is_in_order else np.argsort(slots))

    def blocks(self, rows: np.ndarray, most_rows: int) -> list[Block]:
        """Ascending rows, cut evenly into blocks that fit in memory."""
        most_rows = max(1, min(most_rows, BLOCK_BYTES // (4 * self.width)))
        return [self.block(part) for part in np.array_split(rows, -(-len(rows) // most_rows))] if len(rows) else []

    def shard_block(self, index: int) -> Block:
        """All slots of one shard, whatever has become of their files, so that work on it is never repeated."""
        slots = np.arange(*self.manifest.bounds[index : index + 2])
        outputs = [channel[index] for channel in self.channels]
        return Block(slots, [(outputs, np.arange(len(slots)))], self.scales, self.array)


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
