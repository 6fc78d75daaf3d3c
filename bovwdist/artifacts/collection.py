"""The images of a manifest, and what is known of those that have been looked at."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bovwdist.artifacts.status import PerShard, Statuses, joined_shards
from bovwdist.settings import Limits
from bovwdist.sizes import PREVIEW_SIDE
from bovwdist.store.columns import Files
from bovwdist.store.manifest import Manifest, Shard


@dataclass(frozen=True)
class Collection:
    """The images of a shard that has no previews yet are presumed to be readable."""

    manifest: Manifest
    previews: PerShard
    limits: Limits
    preview_side: int = PREVIEW_SIDE  # at which images are decoded for their previews
    pixels: PerShard = field(default_factory=dict)  # of large files, decoded at that side

    @cached_property
    def statuses(self) -> Statuses:
        """The status of each image, as far as inspection can tell."""
        return Statuses.after_inspection(self.manifest, self.previews)

    @property
    def readable(self) -> np.ndarray:
        return self.statuses.readable

    @cached_property
    def labels(self) -> np.ndarray:
        """-1 for rows that have no label or no picture."""
        return np.where(self.readable, self.manifest.labels, -1)

    def with_previews(self, previews: PerShard) -> "Collection":
        return replace(self, previews=joined_shards(self.previews, previews)) if previews else self

    def shards(self, rows: np.ndarray | None = None) -> dict[int, Shard]:
        """Return the shards that hold any of `rows`, which by default are the readable ones."""
        shards = self.manifest.shards(self.readable if rows is None else rows, self.limits)
        return {index: replace(shard, pixels=self.pixels.get(index)) for index, shard in shards.items()}

    @property
    def wanted_by_shard(self) -> dict[int, np.ndarray]:
        """Masks of the positions that hold a readable image."""
        return {index: shard.wanted for index, shard in self.shards().items()}

    def as_shard(self, rows: np.ndarray) -> Shard:
        """Return these rows' images as one shard, which is the form in which a task reads them."""
        files = Files.of([self.manifest.file(row) for row in rows])
        return Shard(self.manifest.ids[rows], files, np.ones(len(rows), bool), self.limits)

    def thumbnail(self, row: int) -> bytes:
        [(index, positions)] = self.manifest.spans(np.array([row])).items()
        return self.previews[index].read_ragged("thumbnails", positions)[0].tobytes()
