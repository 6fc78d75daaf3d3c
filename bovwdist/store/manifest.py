"""The manifest: one row for each image file, in order of content.

Rows depend on the images alone, so all that is computed from them in order does too. Where an image's previews and
vectors are kept is another matter: it has a slot in a shard, for good, so that no change to the collection makes
them be computed again. New images get new shards, and the slot of a removed image stays vacant.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from bovwdist.settings import Limits
from bovwdist.store.arrays import digest_of
from bovwdist.store.columns import File, Files, Texts
from bovwdist.store.layout import INFLATED
from bovwdist.store.outputs import Output, fingerprint
from bovwdist.store.summary import CollectionDigests


@dataclass(frozen=True)
class Shard:
    """Images as a task receives them. Their content and their slots identify the task, and their paths do not."""

    ids: np.ndarray  # (images, 16) uint8
    files: Files
    wanted: np.ndarray  # mask; false where the image is gone, or not needed
    limits: Limits
    first_slot: int = 0  # two shards may have the same content, and yet want different images
    pixels: Output | None = None  # of some of its images, which spare their decoding

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def digest(self) -> str:
        return f"{digest_of(self.ids)} {self.first_slot}"

    def part(self, start: int, end: int) -> "Shard":
        files = self.files.part(start, end)
        return Shard(self.ids[start:end], files, self.wanted[start:end], self.limits, self.first_slot + start)


class Manifest:
    """Reads each column when it is first used."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self._columns: dict[str, np.ndarray] = {}

    def preload(self, *names: str) -> None:
        """Fetch these columns together, or else all of them."""
        missing = [name for name in names or self.output.specs if name in self.output.specs.keys() - self._columns]
        self._columns |= zip(missing, self.output.read_each(*missing), strict=True)

    def _column(self, name: str) -> np.ndarray:
        if name not in self._columns:
            self._columns[name] = self.output.read(name)
        return self._columns[name]

    def __len__(self) -> int:
        return int(self.output.specs["ids"].shape[0])

    @cached_property
    def ids(self) -> np.ndarray:
        return self._column("ids")

    @cached_property
    def bounds(self) -> np.ndarray:
        """Shard i holds slots bounds[i] to bounds[i + 1]."""
        return self._column("bounds")

    @property
    def _rows_are_slots(self) -> bool:
        return "slots" not in self.output.specs

    @cached_property
    def slots(self) -> np.ndarray:
        """Each row's."""
        return np.arange(len(self)) if self._rows_are_slots else self._column("slots")

    @cached_property
    def slot_ids(self) -> np.ndarray:
        """The content that each slot is for, vacant or not."""
        return self.ids if self._rows_are_slots else self._column("slot_ids")

    @cached_property
    def _rows_by_slot(self) -> np.ndarray:
        rows = np.full(self.bounds[-1], -1)
        rows[self.slots] = np.arange(len(self))
        return rows

    @cached_property
    def paths(self) -> Texts:
        return self._texts("paths")

    @cached_property
    def classes(self) -> list[str]:
        return list(self._texts("classes"))

    @cached_property
    def labels(self) -> np.ndarray:
        """Each row's index into `classes`, or -1."""
        return self._column("labels")

    @cached_property
    def subsets(self) -> np.ndarray:
        """Each row's `Subset`."""
        return self._column("sides")

    @cached_property
    def named_groups(self) -> np.ndarray:
        """A hash of each row's group, for each kind of group that the user has named. A row in no group has 0."""
        return self._column("groups") if "groups" in self.output.specs else np.zeros((len(self), 0), np.uint64)

    @cached_property
    def present(self) -> np.ndarray:
        """Mask of the rows that have a file. Only in format 1 does a removed image keep its row."""
        return np.diff(self.paths.edges) > 1

    @cached_property
    def first_copy(self) -> np.ndarray:
        """The first row that has the same content as each row."""
        return first_copies(self.ids)

    @cached_property
    def files(self) -> Files:
        stored = Files(self.paths, self._column("storage"), dict(enumerate(self._texts("archives"), 1)))
        return located(stored, self.output.root)

    @property
    def archives(self) -> list[str]:
        return list(self.files.archives.values())

    def _texts(self, name: str) -> Texts:
        return Texts(self._column(name))

    def others(self, kind: str) -> dict[str, str]:
        """Files that have no row, by path, with the reason. `kind` is "ignored" or "failed"."""
        return dict(zip(self._texts(kind), self._texts(f"{kind}_reasons"), strict=True))

    @property
    def digests(self) -> CollectionDigests:
        specs = self.output.specs
        labels = fingerprint([specs[name].digest for name in ("labels", "classes", "sides", "groups") if name in specs])
        return {"images": specs["ids"].digest, "labels": labels}

    def filled_in(self, shard: int) -> np.ndarray:
        """Mask of a shard's positions that hold an image."""
        rows = self.rows_in(shard)
        return (rows >= 0) & self.present[rows]

    def label(self, row: int) -> str | None:
        return self.classes[self.labels[row]] if self.labels[row] >= 0 else None

    def file(self, row: int) -> File:
        [file] = self.files.part(row, row + 1)
        return file

    def spans(self, rows: np.ndarray) -> dict[int, np.ndarray]:
        """Return the ascending positions of `rows` within each shard that holds some of them."""
        slots = np.sort(self.slots[rows])
        shards, starts = np.unique(np.searchsorted(self.bounds, slots, side="right") - 1, return_index=True)
        by_shard = zip(shards.tolist(), np.split(slots, starts[1:]), strict=False)
        return {shard: shard_slots - self.bounds[shard] for shard, shard_slots in by_shard}

    def rows_in(self, shard: int) -> np.ndarray:
        """Return the row at each position of a shard, or -1 where it is vacant."""
        return self._rows_by_slot[self.bounds[shard] : self.bounds[shard + 1]]

    def shards(self, rows: np.ndarray, limits: Limits) -> dict[int, Shard]:
        """Return the shards that hold any of `rows`, which may be a mask."""
        wanted = np.zeros(self.bounds[-1], bool)
        wanted[self.slots[rows]] = True
        whole = Shard(self.slot_ids, self._files_by_slot, wanted, limits)
        spans = enumerate(pairwise(self.bounds.tolist()))
        return {index: whole.part(start, end) for index, (start, end) in spans if wanted[start:end].any()}

    @cached_property
    def _files_by_slot(self) -> Files:
        return self.files if self._rows_are_slots else self.files.take(self._rows_by_slot)

    def extends(self, other: "Manifest") -> bool:
        """Whether it has all of the other's shards."""
        same_bounds = np.array_equal(self.bounds[: len(other.bounds)], other.bounds)
        return same_bounds and np.array_equal(self.slot_ids[: len(other.slot_ids)], other.slot_ids)

    def rows_of(self, paths: Texts) -> np.ndarray:
        """Return the row of each path, or -1 for a path that has none."""
        rows = dict(zip(self.paths, range(len(self)), strict=True))
        return np.array([rows.get(path, -1) for path in paths], np.int64)


def located(files: Files, root: str) -> Files:
    """Give the store's own copies of archives their full URLs.

    They are recorded relative to the store, so that it can move.
    """
    archives = {n: f"{root}/{url}" if url.startswith(f"{INFLATED}/") else url for n, url in files.archives.items()}
    return replace(files, archives=archives)


def first_copies(ids: np.ndarray) -> np.ndarray:
    """Return for each id the index of the first id that equals it."""
    order = content_order(ids)
    is_first = np.append(True, np.diff(ids.view(np.uint64)[order], axis=0).any(axis=1))
    first = np.empty(len(ids), np.int64)
    first[order] = order[is_first][np.cumsum(is_first) - 1]
    return first


def content_order(ids: np.ndarray) -> np.ndarray:
    """Return the indices that sort the ids by their bytes. Equal ids keep their order."""
    high, low = ids.view(">u8").astype(np.uint64).T
    order = np.argsort(high)
    tied = np.flatnonzero(np.diff(high[order]) == 0)
    places = np.union1d(tied, tied + 1)  # few, so only they pay for a stable sort by both halves
    indices = np.sort(order[places])
    order[places] = indices[np.lexsort((low[indices], high[indices]))]
    return order
