"""The images among which related ones are looked for: their thumbnails, and the way to their files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bovwdist.artifacts.collection import Collection
from bovwdist.inputs.decoding.decode import gray_from_jpeg
from bovwdist.storage.filesystems import overlapped
from bovwdist.store.columns import Files
from bovwdist.store.manifest import Shard
from bovwdist.store.outputs import Output


class Page(NamedTuple):
    """A page pairs a shard's thumbnails with each position's image number, which is -1 if it takes no part."""

    previews: Output
    images: np.ndarray


class Thumbnails(NamedTuple):
    """Some images' thumbnails, in the form in which a task reads them."""

    previews: Sequence[Output]
    positions: Sequence[np.ndarray]  # ascending, in each of those
    images: np.ndarray  # the number of each, page after page

    def read(self) -> dict[int, np.ndarray]:
        """Return each image's thumbnail in grey, by its number."""

        def read_page(index: int) -> list[np.ndarray]:
            return self.previews[index].read_ragged("thumbnails", self.positions[index])

        pages = overlapped(self.previews[0].root, read_page, range(len(self.previews)))
        decoded = (gray_from_jpeg(jpeg) for page in pages for jpeg in page)
        return dict(zip(self.images.tolist(), decoded, strict=True))


@dataclass(frozen=True)
class Album:
    """Images that are numbered from 0 to `count`. `files_of` gives those with the given numbers as one shard."""

    pages: Sequence[Page]
    count: int
    files_of: Callable[[np.ndarray], Shard]

    @classmethod
    def of(cls, collection: Collection, rows: np.ndarray) -> "Album":
        """Take the rows of this mask from an inspected collection. An image's number is its row."""
        pages = []
        for shard, previews in collection.previews.items():
            in_shard = collection.manifest.rows_in(shard)
            if (takes_part := (in_shard >= 0) & rows[in_shard]).any():
                pages.append(Page(previews, np.where(takes_part, in_shard, -1)))
        return cls(pages, len(rows), collection.as_shard)

    def plus(self, other: "Album") -> "Album":
        """Add another album's images, whose numbers follow this one's."""

        def files_of(images: np.ndarray) -> Shard:
            is_other = images >= self.count
            own, others = self.files_of(images[~is_other]), other.files_of(images[is_other] - self.count)
            order = np.argsort(np.argsort(is_other, kind="stable"))
            files = Files.of([*own.files, *others.files]).take(order)
            return Shard(np.concatenate([own.ids, others.ids])[order], files, np.ones(len(images), bool), others.limits)

        pages = [Page(previews, np.where(images < 0, -1, images + self.count)) for previews, images in other.pages]
        return Album([*self.pages, *pages], self.count + other.count, files_of)

    @cached_property
    def _places(self) -> np.ndarray:
        """Each image's page and position."""
        places = np.full((self.count, 2), -1)
        for number, page in enumerate(self.pages):
            positions = np.flatnonzero(page.images >= 0)
            places[page.images[positions]] = np.column_stack([np.full(len(positions), number), positions])
        return places

    def thumbnails_of(self, images: np.ndarray) -> Thumbnails:
        images = np.unique(images)
        images = images[np.lexsort(self._places[images].T[::-1])]
        pages, positions = self._places[images].T
        numbers, starts = np.unique(pages, return_index=True)
        return Thumbnails([self.pages[number].previews for number in numbers], np.split(positions, starts[1:]), images)
