"""How a task gets at a shard's images, and accounts for those that it could not read."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from bovwdist.errors import OutOfMemory, OutOfReach, UnreadableFile, UnreadableImage
from bovwdist.features.base import Extractor
from bovwdist.features.descriptors import Descriptors, LazyDescriptors
from bovwdist.inputs.archives import not_as_listed
from bovwdist.inputs.contents import CHANGED, Withheld, is_unchanged, read_all
from bovwdist.inputs.decoding.decode import decode
from bovwdist.store.manifest import Shard
from bovwdist.store.outputs import Output, Result, fingerprint

Item = TypeVar("Item")
_BATCH_ITEMS, _BATCH_BYTES = 32, 4 << 20


def batches(items: Iterable[Item], size: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Lists that are short and hold few bytes."""
    batch: list[Item] = []
    held_bytes = 0
    for item in items:
        batch.append(item)
        held_bytes += size(item)
        if held_bytes > _BATCH_BYTES or len(batch) == _BATCH_ITEMS:
            yield batch
            batch, held_bytes = [], 0
    if batch:
        yield batch


@dataclass(frozen=True)
class DescriptorSource:
    """Where a shard's descriptors come from: its pixels, or the stored pieces that follow one another."""

    extractor: Extractor
    max_side: int
    pieces: Sequence[Output] = ()


class ShardReader:
    """Yields the wanted images by their position in the shard, and passes over those that fail."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self._failed: dict[int, str] = {}
        self._settled: set[int] = set()

    def contents(self) -> Iterator[tuple[int, bytes]]:
        wanted = {position: file for position, file in enumerate(self.shard.files) if self.shard.wanted[position]}
        for position, data in zip(wanted, read_all(list(wanted.values()), self.shard.limits), strict=True):
            file = wanted[position]
            if isinstance(data, Withheld):  # it could be read when it was listed, so it is the world that has changed
                raise OutOfReach(f"{file.path}: {data}")
            if isinstance(data, UnreadableFile):
                self.fail(position, data)
            elif is_unchanged(data, self.shard.ids[position]):
                yield position, data
            elif file.archive:
                raise not_as_listed(file.archive, CHANGED)
            else:
                self.fail(position, UnreadableFile(CHANGED))

    def fail(self, position: int, error: UnreadableFile | OutOfMemory) -> None:
        """Bytes that do not decode are settled for good. A later run tries any other file again."""
        if isinstance(error, OutOfMemory):
            raise OutOfMemory(f"{self.shard.files.paths[position]}: {error}") from None
        self._failed[position] = str(error)
        if isinstance(error, UnreadableImage):
            self._settled.add(position)

    def pixels(self, max_sides: Collection[int]) -> Iterator[tuple[int, dict[int, np.ndarray]]]:
        """Each image at every working size. These files have passed inspection, so they are decoded in-process."""
        if not max_sides:
            yield from ((position, {}) for position in np.flatnonzero(self.shard.wanted).tolist())
            return
        # Small images decode faster several in a row, while the decoder's code is still in cache.
        for batch in batches(self._decoded(max_sides), lambda item: sum(image.nbytes for image in item[1].values())):
            yield from batch

    def _decoded(self, max_sides: Collection[int]) -> Iterator[tuple[int, dict[int, np.ndarray]]]:
        for position, data in self.contents():
            try:
                images = {side: decode(data, side, self.shard.limits.megapixels) for side in max_sides}
            except (UnreadableImage, OutOfMemory) as error:
                self.fail(position, error)
            else:
                yield position, images

    def descriptors(self, sources: Sequence[DescriptorSource]) -> Iterator[tuple[int, int, LazyDescriptors]]:
        """(position, index of the source, descriptors). Equal sources share the work."""
        indices_by_key: dict[str, list[int]] = {}
        for index, source in enumerate(sources):
            indices_by_key.setdefault(fingerprint(source), []).append(index)
        groups = [(sources[indices[0]], indices) for indices in indices_by_key.values()]
        stored = [StoredDescriptors(source.pieces) for source, _ in groups]

        for position, images in self.pixels({source.max_side for source in sources if not source.pieces}):
            if reasons := [pieces.failed[position] for pieces in stored if position in pieces.failed]:
                self._failed[position] = reasons[0]
                continue
            for (source, indices), pieces in zip(groups, stored, strict=True):
                found: LazyDescriptors
                if source.pieces:
                    found = source.extractor.unpack(pieces.at(position))
                else:
                    found = source.extractor.describe_lazily(images[source.max_side])
                yield from ((position, index, found) for index in indices)

    def result(self, arrays: Mapping[str, np.ndarray], **info: Any) -> Result:
        """With the reasons for failures, and a gap at each image that a later run may yet read."""
        undone = {*np.flatnonzero(~self.shard.wanted).tolist(), *self._failed}
        return Result(arrays, {**info, "failed": sorted(self._failed.items())}, sorted(undone - self._settled))


class StoredDescriptors:
    """Holds one piece in memory at a time."""

    def __init__(self, pieces: Sequence[Output]) -> None:
        self._pieces = pieces
        self._starts = np.cumsum([0, *(piece.specs["offsets"].shape[0] - 1 for piece in pieces)]).tolist()
        self._held: tuple[int, dict[str, np.ndarray]] = (-1, {})
        self.failed = {
            start + position: reason
            for start, piece in zip(self._starts, pieces, strict=False)
            for position, reason in piece.info["failed"]
        }

    def at(self, position: int) -> Descriptors:
        index = int(np.searchsorted(self._starts, position, side="right")) - 1
        if self._held[0] != index:
            self._held = index, self._pieces[index].read_all()
        _, arrays = self._held
        within = position - self._starts[index]
        span = slice(*arrays["offsets"][within : within + 2])
        return Descriptors(arrays["rows"][span], arrays["points"][span])
