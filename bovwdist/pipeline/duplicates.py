"""Find the files that can be deleted without loss, and the groups of images that are merely related."""

import enum
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, reduce
from typing import NamedTuple

import numpy as np

from bovwdist.artifacts.album import Album
from bovwdist.artifacts.collection import Collection
from bovwdist.batches import batched
from bovwdist.engine.executor import Engine
from bovwdist.errors import OutOfReach
from bovwdist.inputs.standing import Standing, identical_in_order, preference, standings_of
from bovwdist.matching.groups import Links, first_of_group
from bovwdist.matching.keeping import find_spares
from bovwdist.matching.relation import Relation
from bovwdist.stages.inspection import inspect, without_outdated_previews
from bovwdist.stages.linking import link_images
from bovwdist.stages.sparing import FileComparer
from bovwdist.store.manifest import Manifest, first_copies
from bovwdist.store.outputs import Output

_PROBED = 200  # a collection is out of reach if none of so many images can be read


class Kind(enum.StrEnum):
    """How an image relates to the first of its group. That one has the same bytes only if another has its bytes."""

    SAME_BYTES = "same bytes"
    SAME_PICTURE = "same picture"
    PART = "part of it"
    RELATED = "related"


class Member(NamedTuple):
    """An image of a group."""

    manifest: Manifest  # the run's, or that of the images that it was checked against
    row: int
    kind: Kind
    size: tuple[int, int]


class Duplicates(NamedTuple):
    copies: list[list[Member]]  # each group has the file to keep first
    related: list[list[Member]]  # of the files that are kept
    unread: list[int]  # the run's rows whose files have changed or gone since, and which are left out
    verdicts: Output  # for the next search, which then compares only new pairs


def find_duplicates(
    engine: Engine, collection: Collection, others: Collection | None, verdicts: Output | None
) -> Duplicates:
    """Find the groups of copies and of related images.

    With `others`, only the groups that have images of both are given. `verdicts` are those of an earlier search.
    """
    _require_in_reach(collection)
    given = [collection, *filter(None, [others])]
    images = _Images([_inspected(engine, each) for each in given])
    links = images.crossing(link_images(engine, images.album, Relation.RELATED, needs_files=False))
    contents = _Contents(images, np.union1d(links.pairs, images.repeated))

    album = replace(images.album, files_of=lambda numbers: images.album.files_of(contents.best_files(numbers)))
    comparer = FileComparer(engine, album, images.ids, verdicts)
    spares = find_spares(links, contents.ranks, comparer)

    copies = {content: {content: Kind.SAME_BYTES} for content in contents.ranks if content not in spares}
    for content in sorted(spares, key=lambda content: (-spares[content].kind, contents.ranks[content])):
        copies[spares[content].image][content] = Kind[spares[content].kind.name]
    related: dict[int, dict[int, Kind]] = defaultdict(dict)
    families = first_of_group(links.pairs_at(Relation.RELATED), len(images.ids))
    for content in copies:
        related[families[content]][content] = Kind.RELATED
    return Duplicates(
        contents.listed(copies.values()), contents.listed(related.values()), contents.unread, comparer.saved()
    )


def _require_in_reach(collection: Collection) -> None:
    """Stop if the images have moved. Their owner may have deleted most of them on an earlier answer."""
    rows = np.flatnonzero(collection.readable)[:_PROBED]  # rows are in order of content, so the first are a fair draw
    samples = (collection.as_shard(batch) for batch in batched(rows, 4))
    if not any(any(standings_of(list(each.files), each.ids, each.limits)) for each in samples):
        raise OutOfReach(f"cannot read the images as the run saw them, such as {collection.manifest.paths[rows[0]]}")


def _inspected(engine: Engine, collection: Collection) -> Collection:
    collection = without_outdated_previews(collection)
    return collection if collection.shards().keys() <= collection.previews.keys() else inspect(engine, collection)


class _Images:
    """The rows of the collections, one after another. A *content* is the number of the first image with some bytes."""

    def __init__(self, collections: Sequence[Collection]) -> None:
        self.collections = collections
        counts = [len(each.manifest) for each in collections]
        self.owners = np.repeat(np.arange(len(counts)), counts)
        self.rows = np.concatenate([np.arange(count) for count in counts])
        self.ids = np.concatenate([each.manifest.ids for each in collections])
        self.readable = np.flatnonzero(np.concatenate([each.readable for each in collections]))
        self.contents = np.full(len(self.ids), -1)
        self.contents[self.readable] = self.readable[first_copies(self.ids[self.readable])]
        is_distinct = self.contents == np.arange(len(self.ids))
        albums = (Album.of(each, is_distinct[self.owners == owner]) for owner, each in enumerate(collections))
        self.album = reduce(Album.plus, albums)

    @property
    def repeated(self) -> np.ndarray:
        """The contents that several images have."""
        return np.flatnonzero(np.bincount(self.contents[self.readable]) > 1)

    def crossing(self, links: Links) -> Links:
        """Keep the links whose chains reach images of every collection."""
        families = first_of_group(links.pairs, len(self.ids))
        reached = (
            families[self.contents[self.readable[self.owners[self.readable] == owner]]]
            for owner in range(len(self.collections))
        )
        return links.take(np.isin(families[links.pairs[:, 0]], reduce(np.intersect1d, reached)))

    def member(self, image: int, kind: Kind) -> Member:
        collection, row = self.collections[self.owners[image]], int(self.rows[image])
        [(shard, [position])] = collection.manifest.spans(np.array([row])).items()
        width, height = self._sizes[self.owners[image]](shard)[position].tolist()
        return Member(collection.manifest, row, kind, (width, height))

    @cached_property
    def _sizes(self) -> list[Callable[[int], np.ndarray]]:
        """A function for each collection that reads the sizes of a shard's images."""
        return [cache(lambda shard, of=each: of.previews[shard].read("sizes")) for each in self.collections]


class _Contents:
    """The files that have some contents now. People delete files on the answer, so each is looked at again."""

    def __init__(self, images: _Images, wanted: np.ndarray) -> None:
        self._images = images
        numbers = np.flatnonzero(np.isin(images.contents, wanted))
        shard = images.album.files_of(numbers)
        standings = dict(zip(numbers.tolist(), standings_of(list(shard.files), shard.ids, shard.limits), strict=True))
        self.unread = [image for image, standing in standings.items() if not (standing or images.owners[image])]

        by_content: dict[int, dict[int, Standing]] = defaultdict(dict)
        for image, standing in standings.items():
            if standing:
                by_content[int(images.contents[image])][image] = standing
        self._files = {content: _distinct_files(found) for content, found in by_content.items()}
        self._owners = {content: set(images.owners[list(found)]) for content, found in by_content.items()}
        order = sorted(by_content, key=lambda content: preference(by_content[content][self._files[content][0]]))
        self.ranks = {content: rank for rank, content in enumerate(order)}

    def best_files(self, contents: np.ndarray) -> np.ndarray:
        return np.array([self._files[content][0] for content in contents.tolist()])

    def listed(self, groups: Iterable[Mapping[int, Kind]]) -> list[list[Member]]:
        """Turn groups of contents into groups of files. Each needs two files, and an image of every collection."""
        listed = []
        for group in groups:
            files, owners = self._files_of(group), set().union(*map(self._owners.__getitem__, group))
            if len(files) > 1 and len(owners) == len(self._images.collections):
                listed.append([self._images.member(image, kind) for image, kind in files])
        return listed

    def _files_of(self, group: Mapping[int, Kind]) -> list[tuple[int, Kind]]:
        """Return every file of each copy, or one file of each related image."""
        files = []
        for content, kind in group.items():
            images = self._files[content][:1] if kind is Kind.RELATED else self._files[content]
            is_alone = kind is Kind.SAME_BYTES and len(images) == 1
            files += [(image, Kind.SAME_PICTURE if is_alone else kind) for image in images]
        return files


def _distinct_files(standings: Mapping[int, Standing]) -> list[int]:
    """Order the images that have one content. Of the links to one file, only the most direct is given."""
    images, by_identity = list(standings), dict[Hashable, int]()
    for image in (images[index] for index in identical_in_order(list(standings.values()))):
        by_identity.setdefault(standings[image].identity, image)
    return list(by_identity.values())
