"""The manifest: one row per image file, in shards that only ever grow in number.

A row belongs to a content id for good. Paths and labels are columns beside it, so a rename or a new label
recomputes nothing. A row whose file is gone keeps its place, with an empty path.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bovwdist.images.labels import Labelling
from bovwdist.images.layout import TEST, TRAIN
from bovwdist.settings import Limits
from bovwdist.store.arrays import digest_of, pack_text
from bovwdist.store.outputs import Output, Result
from bovwdist.store.sources import ID_BYTES, File, Listing
from bovwdist.text import natural_key

SHARD_IMAGES = 256
INFLATED = "archives/"  # in the store: compressed tars, which cannot be read out of order, as plain ones
_FEWEST_SHARDS = 16  # so that a small collection still spreads over a laptop's cores
_SMALLEST_SHARD = 8
_SIDES = ("", TRAIN, TEST)
_NO_FILE = File("", 0, 0)


@dataclass(frozen=True)
class Shard:
    """Images as a task receives them. Only their content identifies the task."""

    ids: np.ndarray  # (images, 16) uint8
    files: Sequence[File | None]  # None where the image is gone, or not wanted
    limits: Limits

    @property
    def digest(self) -> str:
        return digest_of(self.ids)

    @property
    def wanted(self) -> frozenset[int]:
        return frozenset(position for position, file in enumerate(self.files) if file)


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
    def paths(self) -> list[str]:
        return self.output.read_text("paths")

    @cached_property
    def classes(self) -> list[str]:
        return self.output.read_text("classes")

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
        return np.fromiter(map(bool, self.paths), bool, len(self))

    @cached_property
    def twins(self) -> np.ndarray:
        """For each row, the first row with the same content."""
        _, first, inverse = np.unique(self.ids.view(f"V{ID_BYTES}").ravel(), return_index=True, return_inverse=True)
        return first[inverse]

    @cached_property
    def _storage(self) -> tuple[np.ndarray, list[str]]:
        archives = [located(archive, self.output.root) for archive in self.output.read_text("archives")]
        return self.output.read("storage"), ["", *archives]

    def others(self, kind: str) -> dict[str, str]:
        """Files that have no row, by path, with the reason. `kind` is "ignored" or "failed"."""
        return dict(zip(self.output.read_text(kind), self.output.read_text(f"{kind}_reasons"), strict=True))

    def label(self, row: int) -> str | None:
        return self.classes[self.labels[row]] if self.labels[row] >= 0 else None

    def file(self, row: int) -> File:
        storage, archives = self._storage
        size, stamp, archive, offset = storage[row].tolist()
        return File(self.paths[row], size, stamp, archives[archive], offset)

    def spans(self, rows: np.ndarray) -> dict[int, np.ndarray]:
        """Ascending rows, as positions within each shard that holds some of them."""
        shards, starts = np.unique(np.searchsorted(self.bounds, rows, side="right") - 1, return_index=True)
        return {int(i): own - self.bounds[i] for i, own in zip(shards, np.split(rows, starts[1:]), strict=False)}

    def shard(self, index: int, positions: np.ndarray, limits: Limits) -> Shard:
        """The whole shard, with files at the given positions only."""
        start, end = self.bounds[index : index + 2].tolist()
        files: list[File | None] = [None] * (end - start)
        for position in positions.tolist():
            files[position] = self.file(start + position)
        return Shard(self.ids[start:end], files, limits)

    def known_ids(self) -> dict[tuple[str, int], bytes]:
        """Content ids by path and stamp, for files that need not be read again."""
        stamps, ids = self._storage[0][:, 1].tolist(), self.ids.view(f"V{ID_BYTES}").ravel().tolist()
        return {(path, stamp): own for path, stamp, own in zip(self.paths, stamps, ids, strict=True) if path and stamp}


def located(archive: str, root: str) -> str:
    """The store's own copy of an archive is named relative to it, so that the store can move."""
    return f"{root}/{archive}" if archive.startswith(INFLATED) else archive


def build_manifest(
    listing: Listing, labelling: Labelling, ids: Mapping[str, bytes], previous: Manifest | None
) -> Result:
    """`ids` has an entry for each listed file that could be read."""
    found = listing.files
    readable = [index for index, file in enumerate(found) if file.path in ids]
    row_ids, bounds, rows = _assign_rows([found[index].path for index in readable], ids, previous)
    classes = sorted({labelling.labels[index] for index in readable} - {""}, key=natural_key)
    class_index = {name: index for index, name in enumerate(classes)}
    archives = {"": 0} | {url: n for n, url in enumerate(dict.fromkeys(f.archive for f in found if f.archive), 1)}

    placed = [_NO_FILE] * len(row_ids)
    for index, row in zip(readable, rows, strict=True):
        placed[row] = found[index]
    labels, sides = np.full(len(placed), -1, np.int32), np.zeros(len(placed), np.int8)
    labels[rows] = [class_index.get(labelling.labels[index], -1) for index in readable]
    sides[rows] = [_SIDES.index(labelling.sides[index]) for index in readable]
    storage = np.array([(f.size, f.stamp, archives[f.archive], f.offset) for f in placed], np.uint64).reshape(-1, 4)
    texts = {"paths": [file.path for file in placed], "classes": classes, "archives": list(archives)[1:]}
    for kind, reasons in (("ignored", listing.ignored), ("failed", listing.failed)):
        texts |= {kind: sorted(reasons), f"{kind}_reasons": [reasons[path] for path in sorted(reasons)]}
    columns: dict[str, np.ndarray] = {
        "ids": np.frombuffer(b"".join(row_ids), np.uint8).reshape(-1, ID_BYTES),
        "bounds": np.array(bounds, np.int64),
        "labels": labels,
        "sides": sides,
        "storage": storage,
    }
    return Result(columns | {name: pack_text(column) for name, column in texts.items()})


def _assign_rows(
    paths: Sequence[str], ids: Mapping[str, bytes], previous: Manifest | None
) -> tuple[list[bytes], list[int], list[int]]:
    """Every row's id, the shards' bounds, and the row of each path."""
    row_ids: list[bytes] = previous.ids.view(f"V{ID_BYTES}").ravel().tolist() if previous else []
    bounds: list[int] = previous.bounds.tolist() if previous else [0]
    rows: dict[str, int] = {}
    vacant = defaultdict(list)
    for row, (own, path) in enumerate(zip(row_ids, previous.paths if previous else [], strict=True)):
        if ids.get(path) == own:
            rows[path] = row
        else:
            vacant[own].append(row)

    # In order of content, shards are a random mix of classes, and are the same wherever the files are kept.
    for path in sorted((path for path in paths if path not in rows), key=lambda path: (ids[path], path)):
        if vacant.get(ids[path]):
            rows[path] = vacant[ids[path]].pop(0)
        else:
            rows[path] = len(row_ids)
            row_ids.append(ids[path])
    if added := len(row_ids) - bounds[-1]:
        count = max(-(-added // SHARD_IMAGES), min(_FEWEST_SHARDS, added // _SMALLEST_SHARD))
        bounds += [bounds[-1] + added * part // count for part in range(1, count + 1)]
    return row_ids, bounds, [rows[path] for path in paths]
