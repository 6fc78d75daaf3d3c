"""Every image's one status. Counts, tables, search and training all read it from here."""

import enum
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bovwdist.errors import InputError
from bovwdist.store.manifest import Manifest
from bovwdist.store.outputs import Output
from bovwdist.store.summary import FilesWithReason
from bovwdist.text import natural_key

PerShard = dict[int, Output]  # a shard that has lost all its images has no entry
_PATHS_PER_REASON = 1000


class Status(enum.StrEnum):
    OK = "ok"
    NO_FEATURES = "no_features"
    FAILED = "failed"
    IGNORED = "ignored"


@dataclass(frozen=True)
class Statuses:
    """A stage can only lower a status, so what a reused output holds for an image that has failed does not count."""

    manifest: Manifest
    failed: Mapping[int, str]  # by row, the reason
    featureless: np.ndarray  # mask

    @classmethod
    def after_inspection(cls, manifest: Manifest, previews: PerShard) -> "Statuses":
        return cls(manifest, {}, np.zeros(len(manifest), bool)).after_reading(previews)

    def after_reading(self, *stages: PerShard) -> "Statuses":
        """The first reason for a failure stands."""
        failed = {row: reason for outputs in stages for row, reason in _failures_in(self.manifest, outputs)}
        return replace(self, failed=failed | dict(self.failed))

    def after_encoding(self, channels: Sequence[PerShard]) -> "Statuses":
        """An image has features if any channel finds some."""
        featureless = np.zeros(len(self.manifest), bool)
        for shard in channels[0]:
            empty = set.intersection(*(set(channel[shard].info["empty"]) for channel in channels))
            rows = self.manifest.rows_in(shard)[list(empty)]
            featureless[rows[rows >= 0]] = True
        return replace(self.after_reading(*channels), featureless=featureless)

    @cached_property
    def readable(self) -> np.ndarray:
        mask = self.manifest.present.copy()
        mask[list(self.failed)] = False
        return mask

    @cached_property
    def ok(self) -> np.ndarray:
        return self.readable & ~self.featureless

    def of(self, row: int) -> Status:
        return Status.OK if self.ok[row] else Status.NO_FEATURES if self.readable[row] else Status.FAILED

    def failed_paths(self) -> dict[str, str]:
        """With the reason. Those that could not be read at all have no row."""
        return self.manifest.others("failed") | {self.manifest.paths[row]: why for row, why in self.failed.items()}

    def counts(self) -> dict[str, int]:
        ok, readable = int(self.ok.sum()), int(self.readable.sum())
        counts = {Status.OK: ok, Status.NO_FEATURES: readable - ok, Status.FAILED: len(self.failed_paths())}
        counts[Status.IGNORED] = len(self.manifest.others("ignored"))
        return {status.value: count for status, count in counts.items()}


def _failures_in(manifest: Manifest, outputs: PerShard) -> Iterator[tuple[int, str]]:
    for shard, output in outputs.items():
        for position, reason in output.info["failed"]:
            if (row := int(manifest.rows_in(shard)[position])) >= 0 and manifest.present[row]:
                yield row, reason


def by_reason(reasons: Mapping[str, str]) -> list[FilesWithReason]:
    """From reasons by path to paths by reason, the commonest first."""
    groups = defaultdict(list)
    for path, reason in reasons.items():
        groups[reason].append(path)
    return [
        {"reason": reason, "count": len(paths), "paths": sorted(paths[:_PATHS_PER_REASON], key=natural_key)}
        for reason, paths in sorted(groups.items(), key=lambda group: (-len(group[1]), group[0]))
    ]


def require_most_readable(readable: int, failures: Sequence[FilesWithReason]) -> None:
    if (failed := sum(group["count"] for group in failures)) > readable:
        commonest = failures[0]
        raise InputError(
            f"{failed:,} of {failed + readable:,} images failed. The commonest reason, for {commonest['count']:,} "
            f"such as {commonest['paths'][0]}: {commonest['reason']}"
        )
