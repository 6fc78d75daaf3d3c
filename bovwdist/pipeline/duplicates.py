"""Finding copies under any preset: sketches, the pairs that they propose, a comparison of each, and groups."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bovwdist.artifacts.collection import Collection
from bovwdist.engine.executor import Engine
from bovwdist.errors import OutOfReach
from bovwdist.inputs.contents import is_unchanged, read_all
from bovwdist.retrieval.copies.groups import Confirmed, CopyKind, Group, grouped
from bovwdist.stages.confirmation import confirm_copies
from bovwdist.stages.sketching import fit_sketch_words, sketch
from bovwdist.store.columns import File
from bovwdist.store.manifest import Manifest, first_copies
from bovwdist.store.outputs import Output, read_from_each

_LARGEST_GROWTH = 4  # of the collection, before its words are fitted again


class Member(NamedTuple):
    """An image of a group."""

    manifest: Manifest  # the run's, or that of the images that it was checked against
    row: int
    kind: CopyKind
    size: tuple[int, int]


class Duplicates(NamedTuple):
    groups: list[list[Member]]  # the best copy first
    unread: list[int]  # the run's rows whose files have changed or gone since, and which are left out
    words: Output  # for the next search, which then checks only new images


@dataclass(frozen=True)
class _Images:
    """The slots of every shard of the collections, one after another."""

    collections: Sequence[Collection]
    owners: np.ndarray  # each one's collection
    rows: np.ndarray

    @classmethod
    def of(cls, collections: Sequence[Collection], shards_of_each: Sequence[Iterable[int]]) -> "_Images":
        owners, rows = [], []
        for owner, (collection, shards) in enumerate(zip(collections, shards_of_each, strict=True)):
            for shard in shards:
                rows.append(collection.manifest.rows_in(shard))
                owners.append(np.full(len(rows[-1]), owner))
        return cls(collections, np.concatenate(owners), np.concatenate(rows))

    def file(self, image: int) -> File:
        return self.collections[self.owners[image]].manifest.file(self.rows[image])


def find_duplicates(
    engine: Engine, collection: Collection, others: Collection | None, words: Output | None
) -> Duplicates:
    """With `others`, only the groups that have images of both. `words` are those of an earlier search."""
    collections = [collection, *filter(None, [others])]
    by_collection = [each.shards(each.manifest.present) for each in collections]
    shards = [shard for of_one in by_collection for shard in of_one.values()]
    images = _Images.of(collections, by_collection)
    if words is None or len(collection.manifest) > _LARGEST_GROWTH * words.info["images"]:
        words = fit_sketch_words(engine, collection)
    engine.inherit([words])
    sketches = sketch(engine, shards, words)

    sizes, detail = (np.concatenate(read_from_each(sketches, name)) for name in ("sizes", "detail"))
    ids = np.concatenate([shard.ids for shard in shards])
    is_present = np.concatenate([shard.wanted for shard in shards])
    is_read = is_present & sizes.any(axis=1)
    unread = _unread_rows(collection, images, is_read, sketches)
    file_bytes = np.concatenate([shard.files.sizes for shard in shards])
    merit = np.argsort(np.lexsort((-images.rows, -images.owners, file_bytes, detail)))

    contents = _first_with_bytes(ids, is_read)
    pairs = confirm_copies(engine, shards, sketches, is_read, contents)
    groups = grouped(pairs, contents, merit)

    # People delete files on this answer, so it names only those that are still what was compared.
    if stale := _changed_since(images, ids, [image for group in groups for image, _ in group]):
        is_read[stale] = False
        kept = is_read[pairs.images].all(axis=1)
        groups = grouped(Confirmed(*(column[kept] for column in pairs)), _first_with_bytes(ids, is_read), merit)
        unread += [int(images.rows[image]) for image in stale if not images.owners[image]]
    crossing = [group for group in groups if len({images.owners[image] for image, _ in group}) == len(collections)]
    return Duplicates([_members(images, group, sizes) for group in crossing], sorted(unread), words)


def _first_with_bytes(ids: np.ndarray, is_read: np.ndarray) -> np.ndarray:
    """For each image, the first that has its bytes. One that was not read has only itself."""
    first, read = np.arange(len(ids)), np.flatnonzero(is_read)
    if len(read):
        first[read] = read[first_copies(ids[read])]
    return first


def _unread_rows(collection: Collection, images: _Images, is_read: np.ndarray, sketches: Sequence[Output]) -> list[int]:
    """Of the images that the run could read. If they are most, the images are out of reach."""
    rows = np.setdiff1d(np.flatnonzero(collection.readable), images.rows[is_read & (images.owners == 0)])
    if 2 * len(rows) > (count := collection.readable.sum()):
        by_shard = dict(zip(collection.shards(collection.manifest.present), sketches, strict=False))
        example = (
            f"{collection.manifest.paths[rows[0]]} ({collection.statuses.after_reading(by_shard).failed[rows[0]]})"
        )
        raise OutOfReach(f"cannot read {len(rows):,} of {count:,} images as the run saw them, such as {example}")
    return rows.tolist()


def _changed_since(images: _Images, ids: np.ndarray, named: Sequence[int]) -> list[int]:
    contents = read_all([images.file(image) for image in named], images.collections[0].limits)
    return [image for image, data in zip(named, contents, strict=True) if not is_unchanged(data, ids[image])]


def _members(images: _Images, group: Group, sizes: np.ndarray) -> list[Member]:
    return [
        Member(
            images.collections[images.owners[image]].manifest,
            int(images.rows[image]),
            kind,
            tuple(sizes[image].tolist()),
        )
        for image, kind in group
    ]
