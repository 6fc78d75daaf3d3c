"""Texts and files as a few arrays. Millions of small objects would cost the driver gigabytes, and minutes to send."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bovwdist.store.outputs import fingerprint


class File(NamedTuple):
    path: str  # for a member of an archive, the archive's path followed by the member's
    size: int
    stamp: int  # changes whenever the content may have; 0 if the storage does not tell
    archive: str = ""
    offset: int = 0


def in_reading_order(files: Iterable[File]) -> list[File]:
    """Sort files by archive and offset. A compressed tar is quick to read only from its start onwards."""
    return sorted(files, key=lambda file: (file.archive, file.offset))


@dataclass(frozen=True)
class Texts:
    """Each text and a NUL, as bytes. Zarr's strings cannot hold a file name that is not UTF-8."""

    packed: np.ndarray

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Texts":
        return cls(np.frombuffer("\0".join([*texts, ""]).encode(errors="surrogateescape"), np.uint8))

    @cached_property
    def edges(self) -> np.ndarray:
        return np.append(0, np.flatnonzero(self.packed == 0) + 1)

    def __getitem__(self, index: int) -> str:
        return next(iter(self.part(index, index + 1)))

    def __iter__(self) -> Iterator[str]:
        return iter(str(self.packed.data, "utf-8", "surrogateescape").split("\0")[:-1])

    def part(self, start: int, end: int) -> "Texts":
        return Texts(self.packed[self.edges[start] : self.edges[end]])


@dataclass(frozen=True)
class Files:
    paths: Texts
    storage: np.ndarray  # (files, 4) uint64: size, stamp, archive's number, offset
    archives: Mapping[int, str]  # by number, from 1

    @classmethod
    def of(cls, files: Sequence[File]) -> "Files":
        numbers = {url: n for n, url in enumerate(dict.fromkeys(["", *(file.archive for file in files)]))}
        rows = ((file.size, file.stamp, numbers[file.archive], file.offset) for file in files)
        storage = np.fromiter(rows, np.dtype((np.uint64, 4)), len(files))
        return cls(Texts.of([file.path for file in files]), storage, {n: url for url, n in numbers.items() if n})

    @property
    def digest(self) -> str:
        return fingerprint([self.paths, self.storage, self.archives])

    @property
    def sizes(self) -> np.ndarray:
        return self.storage[:, 0]

    @property
    def stamps(self) -> np.ndarray:
        return self.storage[:, 1]

    def __len__(self) -> int:
        return len(self.storage)

    def __iter__(self) -> Iterator[File]:
        for path, (size, stamp, archive, offset) in zip(self.paths, self.storage.tolist(), strict=True):
            yield File(path, size, stamp, self.archives.get(archive, ""), offset)

    def part(self, start: int, end: int) -> "Files":
        storage = self.storage[start:end]
        used = set(storage[:, 2].tolist()) - {0} if self.archives else ()
        return Files(self.paths.part(start, start + len(storage)), storage, {n: self.archives[n] for n in used})

    def take(self, indices: np.ndarray) -> "Files":
        """Return the files at these indices. An index of -1 gives a blank file."""
        paths, storage = np.array([*self.paths, ""], object), np.pad(self.storage, [(0, 1), (0, 0)])
        return Files(Texts.of(paths[indices].tolist()), storage[indices], self.archives)
