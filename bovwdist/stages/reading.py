"""How a task gets at a shard's images, and accounts for those that it could not read."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bovwdist.errors import OutOfMemory, OutOfReach, UnreadableFile, UnreadableImage
from bovwdist.features.base import Extractor, Resizings
from bovwdist.features.descriptors import Descriptors, LazyDescriptors
from bovwdist.inputs.archives import not_as_listed
from bovwdist.inputs.contents import CHANGED, Withheld, is_unchanged, read_all
from bovwdist.inputs.decoding.isolated import decode_all_isolated
from bovwdist.provenance import Provenance
from bovwdist.store.manifest import Shard
from bovwdist.store.outputs import Output, Result, fingerprint

BySide = dict[int, np.ndarray]  # an image at each working size
_SETTLED_UNDER = "limits"
_BATCH_FILES, _BATCH_BYTES, _BATCH_PIXELS = 32, 4 << 20, 16 << 20


@dataclass(frozen=True)
class PixelSource:
    max_side: int


@dataclass(frozen=True)
class DescriptorSource:
    """The source of a shard's descriptors: its pixels, or the stored pieces that follow one another."""

    extractor: Extractor
    max_side: int
    pieces: Sequence[Output] = ()


Source = PixelSource | DescriptorSource


class ImageFacts(NamedTuple):
    """All but its id are known only to a pass that has decoded it."""

    content_id: np.ndarray
    size: tuple[int, int] = (0, 0)  # width and height, at full size
    provenance: Provenance = Provenance()


class ShardReader:
    """Yields the wanted images by their position in the shard, and passes over those that fail."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self._facts: dict[int, ImageFacts] = {}
        self._failed: dict[int, str] = {}
        self._settled: set[int] = set()

    def read(self, sources: Sequence[Source]) -> Iterator[tuple[int, int, np.ndarray | LazyDescriptors]]:
        """Yield an image's position, a source's index, and the pixels or descriptors that it gives.

        Equal sources share the work.
        """
        indices_by_key: dict[str, list[int]] = {}
        for index, source in enumerate(sources):
            indices_by_key.setdefault(fingerprint(source), []).append(index)
        distinct = {key: sources[indices[0]] for key, indices in indices_by_key.items()}
        stored = {
            key: StoredDescriptors(source.pieces)
            for key, source in distinct.items()
            if isinstance(source, DescriptorSource) and source.pieces
        }

        for position, images in self.pixels({source.max_side for key, source in distinct.items() if key not in stored}):
            if reasons := [pieces.failed[position] for pieces in stored.values() if position in pieces.failed]:
                self._failed[position] = reasons[0]
                continue
            resizings: dict[int, Resizings] = {side: {} for side in images}
            for key, source in distinct.items():
                found: np.ndarray | LazyDescriptors
                if isinstance(source, PixelSource):
                    found = images[source.max_side]
                elif key in stored:
                    found = source.extractor.unpack(stored[key].at(position))
                else:
                    found = source.extractor.describe_lazily(images[source.max_side], resizings[source.max_side])
                yield from ((position, index, found) for index in indices_by_key[key])

    def pixels(self, max_sides: Collection[int], positions: Sequence[int] = ()) -> Iterator[tuple[int, BySide]]:
        """Yield the wanted images, or those at these positions, at every working size and in no set order."""
        positions = positions or np.flatnonzero(self.shard.wanted).tolist()
        if not max_sides:
            yield from ((position, {}) for position in positions)
            return
        kept = _kept_pixels(self.shard.pixels, max_sides)
        yield from ((position, kept[position]) for position in positions if position in kept)
        contents = self._contents([position for position in positions if position not in kept])
        for batch in _batches(contents, most_files=min(_BATCH_FILES, _BATCH_PIXELS // max(max_sides) ** 2)):
            yield from self._decoded(batch, max_sides).items()

    def facts_of(self, position: int) -> ImageFacts:
        return self._facts.get(position) or ImageFacts(self.shard.ids[position])

    def accounted(self, result: Result) -> Result:
        """Add to a result the reasons for failures, and a gap at each image that a later run may yet read."""
        undone = {*np.flatnonzero(~self.shard.wanted).tolist(), *self._failed}
        info = {**result.info, "failed": sorted(self._failed.items())}
        if self._settled:
            info[_SETTLED_UNDER] = self.shard.limits.model_dump()
        return replace(result, info=info, gaps=sorted(undone - self._settled))

    def _contents(self, positions: Sequence[int]) -> Iterator[tuple[int, bytes]]:
        all_files = list(self.shard.files)
        files = [all_files[position] for position in positions]
        for position, file, data in zip(positions, files, read_all(files, self.shard.limits), strict=True):
            if isinstance(data, Withheld):  # it could be read when it was listed, so it is the world that has changed
                raise OutOfReach(f"{file.path}: {data}")
            if isinstance(data, UnreadableFile):
                self._fail(position, data)
            elif is_unchanged(data, self.shard.ids[position]):
                yield position, data
            elif file.archive:
                raise not_as_listed(file.archive, CHANGED)
            else:
                self._fail(position, UnreadableFile(CHANGED))

    def _decoded(self, contents: dict[int, bytes], max_sides: Collection[int]) -> dict[int, BySide]:
        """Decode files in a process of their own, since any file may crash its decoder."""
        limits = self.shard.limits
        images: dict[int, BySide] = {position: {} for position in contents}
        for side in max_sides:
            files = [contents[position] for position in images]
            answers = decode_all_isolated(files, side, limits.megapixels, limits.decode_seconds)
            for position, answer in zip(list(images), answers, strict=True):
                if isinstance(answer, Exception):
                    self._fail(position, answer)
                    del images[position]
                else:
                    images[position][side] = answer.pixels
                    self._facts[position] = ImageFacts(self.shard.ids[position], answer.size, answer.provenance)
        return images

    def _fail(self, position: int, error: UnreadableFile | OutOfMemory) -> None:
        """Bytes that do not decode are settled for good. A later run tries any other file again."""
        if isinstance(error, OutOfMemory):
            raise OutOfMemory(f"{self.shard.files.paths[position]}: {error}") from None
        self._failed[position] = str(error)
        if isinstance(error, UnreadableImage):
            self._settled.add(position)


def failed_under_same_limits(shard: Shard, earlier: Output) -> bool:
    """Whether an earlier output's failures still hold.

    An image that did not decode under other limits may do so now.
    """
    return _SETTLED_UNDER not in earlier.info or earlier.info[_SETTLED_UNDER] == shard.limits.model_dump()


def _batches(contents: Iterable[tuple[int, bytes]], most_files: int) -> Iterator[dict[int, bytes]]:
    """Group files for the decoder.

    An exchange with it costs more than a small file's decoding, so several go at once.
    """
    batch: dict[int, bytes] = {}
    held_bytes = 0
    for position, data in contents:
        batch[position] = data
        held_bytes += len(data)
        if held_bytes > _BATCH_BYTES or len(batch) >= most_files:
            yield batch
            batch, held_bytes = {}, 0
    if batch:
        yield batch


def _kept_pixels(output: Output | None, max_sides: Collection[int]) -> dict[int, BySide]:
    """Return by position the images that inspection has kept, if they have the one size that is wanted."""
    if output is None or set(max_sides) != {side := output.info["side"]} or not output.info["shapes"]:
        return {}
    pixels = output.read("pixels")
    pixels.flags.writeable = False  # as decoded images are
    images = {}
    for position, height, width in output.info["shapes"]:
        image, pixels = np.split(pixels, [height * width])
        images[position] = {side: image.reshape(height, width, 3)}
    return images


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
