"""The images' vectors as they lie in shards, and the blocks of rows in which tasks read them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.status import PerShard, Statuses
from bovwdist.batches import evenly_batched
from bovwdist.encoding.levels import EXACT_BITS, ShortChannel, packed
from bovwdist.storage.filesystems import overlapped
from bovwdist.store.manifest import Manifest
from bovwdist.store.outputs import Output, Result, fingerprint

BLOCK_BYTES = 256 << 20
_LEVELS = "levels"


class Form(NamedTuple):
    """How an output holds its rows."""

    array: str
    bits: int
    width: int

    @classmethod
    def of(cls, output: Output, array: str) -> "Form":
        if "bits" in output.info:
            return cls(_LEVELS, output.info["bits"], output.info["width"])
        return cls(array, EXACT_BITS, output.specs[array].shape[1])


def as_stored(rows: np.ndarray, bits: int) -> Result:
    """Turn a shard's vectors, or their levels, into a result.

    Compression would save a sixth of the levels' size, and slow every read.
    """
    if bits == EXACT_BITS:
        return Result({"vectors": rows})
    return Result({_LEVELS: packed(rows, bits)}, {"bits": bits, "width": rows.shape[1]}, compress=False)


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

    @property
    def is_short(self) -> bool:
        return all(form.bits != EXACT_BITS for form in self._forms)

    @property
    def width(self) -> int:
        return sum(form.width for form in self._forms)

    def read(self) -> np.ndarray:
        """Read the block's vectors as float32, with shape (rows, width)."""
        widths = [form.width for form in self._forms]
        block = np.empty((len(self), sum(widths)), np.float32)
        columns = np.hsplit(block, np.cumsum(widths[:-1], dtype=int))
        for channel, stored in enumerate(self._read_stored(columns)):
            if self._forms[channel].bits != EXACT_BITS:
                self._unpacked(channel, stored).floats(out=columns[channel])
            elif self.scales[channel] != 1:
                stored *= np.float32(self.scales[channel])
        return block

    def read_short(self) -> list[ShortChannel]:
        """Read each channel's levels. The block must hold short vectors."""
        return [self._unpacked(channel, stored) for channel, stored in enumerate(self._read_stored([]))]

    @cached_property
    def _outputs(self) -> Sequence[Output]:
        """The outputs of the block's first shard, which have the same form as those of the others."""
        return self.pieces[0][0]

    @cached_property
    def _forms(self) -> list[Form]:
        return [Form.of(output, self.array) for output in self._outputs]

    def _unpacked(self, channel: int, stored: np.ndarray) -> ShortChannel:
        form = self._forms[channel]
        return ShortChannel.unpacked(stored, form.bits, form.width, self.scales[channel])

    def _read_stored(self, float_columns: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Read each channel in its stored form. A channel of floats is read straight into its columns."""
        stored = [
            float_columns[channel]
            if form.bits == EXACT_BITS
            else np.empty((len(self), output.specs[form.array].shape[1]), np.int8)
            for channel, (form, output) in enumerate(zip(self._forms, self._outputs, strict=True))
        ]
        tops = np.cumsum([0, *(len(positions) for _, positions in self.pieces)])

        def fill(cell: tuple[int, ...]) -> None:
            piece, channel = cell
            outputs, positions = self.pieces[piece]
            array, span = self._forms[channel].array, slice(*tops[piece : piece + 2])
            if self.places is None:
                outputs[channel].read_rows(array, positions, out=stored[channel][span])
            else:
                stored[channel][self.places[span]] = outputs[channel].read_rows(array, positions)

        overlapped(self._outputs[0].root, fill, np.ndindex(len(self.pieces), len(stored)))
        return stored


@dataclass(frozen=True)
class Vectors:
    """One array of the shards' outputs, for each channel, read by the rows of a manifest."""

    manifest: Manifest
    channels: Sequence[PerShard]
    scales: Sequence[float] = (1,)
    array: str = "vectors"

    @cached_property
    def forms(self) -> list[Form]:
        return [Form.of(next(iter(channel.values())), self.array) for channel in self.channels]

    @property
    def width(self) -> int:
        return sum(form.width for form in self.forms)

    @property
    def is_short(self) -> bool:
        return all(form.bits != EXACT_BITS for form in self.forms)

    def block(self, rows: np.ndarray) -> Block:
        spans = self.manifest.spans(rows)
        pieces = [([channel[shard] for channel in self.channels], positions) for shard, positions in spans.items()]
        slots = self.manifest.slots[rows]
        is_in_order = (np.diff(slots) > 0).all()
        return Block(rows, pieces, self.scales, self.array, places=None if is_in_order else np.argsort(slots))

    def blocks(self, rows: np.ndarray, most_rows: int) -> list[Block]:
        """Ascending rows, cut evenly into blocks that fit in memory."""
        most_rows = max(1, min(most_rows, BLOCK_BYTES // (4 * self.width)))
        return [self.block(part) for part in evenly_batched(rows, most_rows)]

    def shard_block(self, index: int) -> Block:
        """Return all slots of one shard, whatever has become of their files, so that work on it is never repeated."""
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
