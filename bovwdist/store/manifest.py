"""The manifest: one row per image file, in shards that only ever grow in number.

A row belongs to a content id for good. Paths and labels are columns beside it, so a rename or a new label
recomputes nothing. A row whose file is gone keeps its place, with an empty path.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from bovwdist.images.labels import Labelling
from bovwdist.images.layout import TEST, TRAIN
from bovwdist.settings import Limits
from bovwdist.store.arrays import digest_of
from bovwdist.store.columns import Files, Texts
from bovwdist.store.outputs import Output, Result
from bovwdist.store.sources import ID_BYTES, File, Listing
from bovwdist.text import natural_key

SHARD_IMAGES = 256
INFLATED = "archives/"  # in the store: compressed tars, which cannot be read out of order, as plain ones
_FEWEST_SHARDS = 16  # so that a small collection still spreads over a laptop's cores
_SMALLEST_SHARD = 8
_SIDES = {"": 0, TRAIN: 1, TEST: 2}


@dataclass(frozen=True)
class Shard:
    """Images as a task receives them. Only their content identifies the task."""

    ids: np.ndarray  # (images, 16) uint8
    files: Files
    wanted: np.ndarray  # mask; false where the image is gone, or not needed
    limits: Limits

    @property
    def digest(self) -> str:
        return digest_of(self.ids)

    def part(self, start: int, end: int) -> "Shard":
        return Shard(self.ids[start:end], self.files.part(start, end), self.wanted[start:end], self.limits)


class Manifest:
    """Reads each column when it is first used."""

    def __init__(self, output: Output) -> None:
        self.output = output

    def __len__(self) -> int:
        return int(self.output.specs["ids"].shape[0])

    @cached_property
    def ids(self) -> np.ndarray:
        return self.output.read("ids")

    @cached_property
    def bounds(self) -> np.ndarray:
        """Shard i holds rows bounds[i] to bounds[i + 1]."""
        return self.output.read("bounds")

    @cached_property
    def paths(self) -> Texts:
        return self._texts("paths")

    @cached_property
    def classes(self) -> list[str]:
        return list(self._texts("classes"))

    @cached_property
    def labels(self) -> np.ndarray:
        """Each row's index into `classes`, or -1."""
        return self.output.read("labels")

    @cached_property
    def sides(self) -> np.ndarray:
        """Where the images came with a split: 1 for training, 2 for test. Otherwise 0."""
        return self.output.read("sides")

    @cached_property
    def present(self) -> np.ndarray:
        return np.diff(self.paths.edges) > 1

    @cached_property
    def twins(self) -> np.ndarray:
        """For each row, the first row with the same content."""
        order = _by_content(self.ids)
        is_first = np.append(True, np.diff(self.ids.view(np.uint64)[order], axis=0).any(axis=1))
        twins = np.empty(len(self), np.int64)
        twins[order] = order[is_first][np.cumsum(is_first) - 1]
        return twins

    @cached_property
    def files(self) -> Files:
        stored = Files(self.paths, self.output.read("storage"), dict(enumerate(self._texts("archives"), 1)))
        return located(stored, self.output.root)

    def _texts(self, name: str) -> Texts:
        return Texts(self.output.read(name))

    def others(self, kind: str) -> dict[str, str]:
        """Files that have no row, by path, with the reason. `kind` is "ignored" or "failed"."""
        return dict(zip(self._texts(kind), self._texts(f"{kind}_reasons"), strict=True))

    def label(self, row: int) -> str | None:
        return self.classes[self.labels[row]] if self.labels[row] >= 0 else None

    def file(self, row: int) -> File:
        [file] = self.files.part(row, row + 1)
        return file

    def spans(self, rows: np.ndarray) -> dict[int, np.ndarray]:
        """Ascending rows, as positions within each shard that holds some of them."""
        shards, starts = np.unique(np.searchsorted(self.bounds, rows, side="right") - 1, return_index=True)
        return {int(i): own - self.bounds[i] for i, own in zip(shards, np.split(rows, starts[1:]), strict=False)}

    def rows_of(self, paths: Texts) -> np.ndarray:
        """-1 for a path that has none."""
        rows = dict(zip(self.paths, range(len(self)), strict=True))
        return np.array([rows.get(path, -1) for path in paths], np.int64)


def located(files: Files, root: str) -> Files:
    """The store's own copy of an archive is named relative to it, so that the store can move."""
    archives = {n: f"{root}/{url}" if url.startswith(INFLATED) else url for n, url in files.archives.items()}
    return replace(files, archives=archives)


@dataclass(frozen=True)
class Identified:
    """The listed files, with a row of each array for each."""

    files: Files
    ids: np.ndarray
    readable: np.ndarray  # mask of the files that have an id
    earlier: np.ndarray  # the row of the same path in the previous manifest, or -1


def build_manifest(listing: Listing, labelling: Labelling, found: Identified, previous: Manifest | None) -> Result:
    ids, bounds, owners = _assign_rows(found, previous)
    classes = sorted(set(compress(labelling.labels, found.readable.tolist())) - {""}, key=natural_key)
    class_index = {name: index for index, name in enumerate(classes)}
    # The last entry serves the rows whose owner is -1.
    labels = np.array([*(class_index.get(label, -1) for label in labelling.labels), -1], np.int32)
    sides = np.array([*map(_SIDES.get, labelling.sides), 0], np.int8)
    placed = found.files.take(owners)
    texts = {"classes": classes, "archives": list(placed.archives.values())}
    for kind, reasons in (("ignored", listing.ignored), ("failed", listing.failed)):
        texts |= {kind: sorted(reasons), f"{kind}_reasons": [reasons[path] for path in sorted(reasons)]}
    columns = {"ids": ids, "bounds": bounds, "labels": labels[owners], "sides": sides[owners]}
    columns |= {"storage": placed.storage, "paths": placed.paths.packed}
    return Result(columns | {name: Texts.of(column).packed for name, column in texts.items()})


def _assign_rows(found: Identified, previous: Manifest | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every row's id, the shards' bounds, and the index of the file that owns each row, or -1."""
    ids, bounds = (previous.ids, previous.bounds) if previous else (np.zeros((0, ID_BYTES), np.uint8), np.zeros(1, int))
    staying = np.flatnonzero(found.readable & (found.earlier >= 0))
    staying = staying[(ids[found.earlier[staying]] == found.ids[staying]).all(axis=1)]
    owners, homeless = np.full(len(ids), -1), found.readable.copy()
    owners[found.earlier[staying]], homeless[staying] = staying, False

    vacant = defaultdict(list)
    for row in np.flatnonzero(owners < 0)[::-1]:
        vacant[ids[row].tobytes()].append(row)
    for index in np.flatnonzero(homeless) if vacant else ():
        if rows := vacant.get(found.ids[index].tobytes()):
            owners[rows.pop()], homeless[index] = index, False

    # In order of content, shards are a random mix of classes, and are the same wherever the files are kept.
    added = np.flatnonzero(homeless)[_by_content(found.ids[homeless])]
    count = max(-(-len(added) // SHARD_IMAGES), min(_FEWEST_SHARDS, len(added) // _SMALLEST_SHARD))
    ends = len(ids) + len(added) * np.arange(1, count + 1) // max(count, 1)
    return np.concatenate([ids, found.ids[added]]), np.append(bounds, ends), np.append(owners, added)


def _by_content(ids: np.ndarray) -> np.ndarray:
    """The order of the ids' bytes. Equal ones keep theirs."""
    high, low = ids.view(">u8").astype(np.uint64).T
    order = np.argsort(high)
    tied = np.flatnonzero(np.diff(high[order]) == 0)
    own = np.sort(order[places := np.union1d(tied, tied + 1)])  # few, so only they pay for a stable sort by both halves
    order[places] = own[np.lexsort((low[own], high[own]))]
    return order
