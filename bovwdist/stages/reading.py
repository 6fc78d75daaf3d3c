"""How a task gets at a shard's images, and accounts for those that it could not read."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from bovwdist.errors import OutOfMemory, OutOfReach, UnreadableFile, UnreadableImage
from bovwdist.features import Described, describe_lazily, unpack
from bovwdist.features.descriptors import Descriptors
from bovwdist.images.decode import decode
from bovwdist.settings import Features
from bovwdist.store.archives import not_as_listed
from bovwdist.store.contents import CHANGED, Withheld, is_unchanged, read_all
from bovwdist.store.manifest import Shard
from bovwdist.store.outputs import Output, Result, fingerprint

Item = TypeVar("Item")
_BATCH_ITEMS, _BATCH_BYTES = 32, 4 << 20


def batches(items: Iterable[Item], size: Callable[[Item], int]) -> Iterator[list[Item]]:
    batch: list[Item] = []
    held = 0
    for item in items:
        batch.append(item)
        if (held := held + size(item)) > _BATCH_BYTES or len(batch) == _BATCH_ITEMS:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch


def drawn_ahead(items: Iterable[Item], size: Callable[[Item], int]) -> Iterator[Item]:
    """The same items, made a batch at a time. Small images gain by it, as the code that makes them stays in cache."""
    for batch in batches(items, size):
        batch.reverse()
        while batch:
            yield batch.pop()  # so that each is freed once it is used


@dataclass(frozen=True)
class DescriptorSource:
    """Where a shard's descriptors come from: its pixels, or the stored pieces that follow one another."""

    features: Features
    max_side: int
    pieces: Sequence[Output] = ()


class ShardReader:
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
        contents = drawn_ahead(self.contents(), lambda own: len(own[1]))
        decoded = (own for position, data in contents if (own := self._decoded(position, data, max_sides)))
        yield from drawn_ahead(decoded, lambda own: sum(image.nbytes for image in own[1].values()))

    def _decoded(self, position: int, data: bytes, sides: Collection[int]) -> tuple[int, dict[int, np.ndarray]] | None:
        try:
            return position, {side: decode(data, side, self.shard.limits.megapixels) for side in sides}
        except (UnreadableImage, OutOfMemory) as error:
            self.fail(position, error)
            return None

    def descriptors(self, sources: Sequence[DescriptorSource]) -> Iterator[tuple[int, int, Described]]:
        """(position, index of the source, descriptors). Equal sources share the work."""
        for position, indices, found in drawn_ahead(self._described(sources), lambda own: own[2].nbytes):
            yield from ((position, index, found) for index in indices)

    def _described(self, sources: Sequence[DescriptorSource]) -> Iterator[tuple[int, list[int], Described]]:
        sharing: dict[str, list[int]] = {}
        for index, source in enumerate(sources):
            sharing.setdefault(fingerprint(source), []).append(index)
        stored = {key: StoredDescriptors(sources[own[0]].pieces) for key, own in sharing.items()}
        for position, images in self.pixels({source.max_side for source in sources if not source.pieces}):
            if reason := next(filter(None, (own.failed.get(position) for own in stored.values())), None):
                self._failed[position] = reason
                continue
            for key, indices in sharing.items():
                source = sources[indices[0]]
                if source.pieces:
                    yield position, indices, unpack(stored[key].at(position), source.features)
                else:
                    yield position, indices, describe_lazily(images[source.max_side], source.features)

    def result(self, arrays: Mapping[str, np.ndarray], **info: Any) -> Result:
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
        arrays, within = self._held[1], position - self._starts[index]
        span = slice(*arrays["offsets"][within : within + 2])
        return Descriptors(arrays["rows"][span], arrays["points"][span])
