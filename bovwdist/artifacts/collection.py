"""The images of a manifest, once each has been looked at."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bovwdist.artifacts.status import PerShard, Statuses
from bovwdist.settings import Limits
from bovwdist.store.manifest import Manifest, Shard

PREVIEW_SIDE = 256  # colour histograms are taken at this size


@dataclass(frozen=True)
class Collection:
    manifest: Manifest
    previews: PerShard
    limits: Limits

    @cached_property
    def statuses(self) -> Statuses:
        """As far as inspection can tell."""
        return Statuses.after_inspection(self.manifest, self.previews)

    @property
    def readable(self) -> np.ndarray:
        return self.statuses.readable

    @cached_property
    def labels(self) -> np.ndarray:
        """-1 for rows that have no label or no picture."""
        return np.where(self.readable, self.manifest.labels, -1)

    def shards(self, rows: np.ndarray | None = None) -> dict[int, Shard]:
        """Those that hold any of `rows`, which by default are the readable ones."""
        return self.manifest.shards(self.readable if rows is None else rows, self.limits)

    def thumbnail(self, row: int) -> bytes:
        [(index, positions)] = self.manifest.spans(np.array([row])).items()
        return self.previews[index].read_ragged("thumbnails", positions)[0].tobytes()
