"""Each image's status. Counts, tables, search and training all read it from here."""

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

PerShard = dict[int, Output]  # a stage's outputs; a shard that has lost all its images has no entry
_PATHS_PER_REASON = 1000


def joined_shards(earlier: PerShard, later: PerShard) -> PerShard:
    """Join two sets of outputs in order of shard. The later one wins where both have a shard."""
    return dict(sorted((earlier | later).items()))


class Status(enum.StrEnum):
    """What has become of a file."""

    OK = "ok"
    NO_FEATURES = "no_features"
    FAILED = "failed"
    IGNORED = "ignored"
    UNSURE = "unsure"  # of a prediction whose score is too low
    UNKNOWN = "unknown"  # of a prediction for an image that is unlike every class


@dataclass(frozen=True)
class Statuses:
    """The status of each row of a manifest.

    A stage can only make a status worse. So an image that has failed stays failed, whatever a reused output holds.

    Attributes
    ----------
    manifest : Manifest
    failed : mapping
        The reason for each failure, by row.
    featureless : ndarray of bool, shape (rows,)
        The images in which no channel finds features.
    """

    manifest: Manifest
    failed: Mapping[int, str]
    featureless: np.ndarray

    @classmethod
    def after_inspection(cls, manifest: Manifest, previews: PerShard) -> "Statuses":
        """Return the first statuses, in which only the images that do not decode have failed."""
        all_ok = cls(manifest, failed={}, featureless=np.zeros(len(manifest), bool))
        return all_ok.after_reading(previews)

    def after_reading(self, *stages: PerShard) -> "Statuses":
        """Add the images that these stages could not read. One that had already failed keeps its reason."""
        failed: dict[int, str] = {}
        for outputs in stages:
            failed.update(_failures_in(self.manifest, outputs))
        failed.update(self.failed)
        return replace(self, failed=failed)

    def after_encoding(self, channels: Sequence[PerShard]) -> "Statuses":
        """Add the images that encoding could not read, and those in which no channel finds features."""
        featureless = np.zeros(len(self.manifest), bool)
        for shard in channels[0]:
            empty_by_channel = [set(channel[shard].info["empty"]) for channel in channels]
            positions = list(set.intersection(*empty_by_channel))
            rows = self.manifest.rows_in(shard)[positions]
            featureless[rows[rows >= 0]] = True  # a vacant position has the row -1
        return replace(self.after_reading(*channels), featureless=featureless)

    @cached_property
    def readable(self) -> np.ndarray:
        """Mask of the images that have not failed."""
        mask = self.manifest.present.copy()
        mask[list(self.failed)] = False
        return mask

    @cached_property
    def ok(self) -> np.ndarray:
        """Mask of the images that are readable and have features."""
        return self.readable & ~self.featureless

    def of(self, row: int) -> Status:
        """Return one row's status."""
        if self.ok[row]:
            return Status.OK
        return Status.NO_FEATURES if self.readable[row] else Status.FAILED

    def failed_paths(self) -> dict[str, str]:
        """Return the reason for each failure by path, including the files that never got a row."""
        without_row = self.manifest.others("failed")
        with_row = {self.manifest.paths[row]: reason for row, reason in self.failed.items()}
        return without_row | with_row

    def counts(self) -> dict[str, int]:
        """Return the number of files that have each status."""
        return {
            Status.OK.value: int(self.ok.sum()),
            Status.NO_FEATURES.value: int((self.readable & self.featureless).sum()),
            Status.FAILED.value: len(self.failed_paths()),
            Status.IGNORED.value: len(self.manifest.others("ignored")),
        }


def _failures_in(manifest: Manifest, outputs: PerShard) -> Iterator[tuple[int, str]]:
    """Rows and reasons. A reused output may also list images that have since been removed."""
    for shard, output in outputs.items():
        for position, reason in output.info["failed"]:
            row = int(manifest.rows_in(shard)[position])
            if row >= 0 and manifest.present[row]:
                yield row, reason


def by_reason(reasons: Mapping[str, str]) -> list[FilesWithReason]:
    """Turn reasons by path into paths by reason, with the commonest reason first."""
    paths_by_reason = defaultdict(list)
    for path, reason in reasons.items():
        paths_by_reason[reason].append(path)
    groups: list[FilesWithReason] = [
        {"reason": reason, "count": len(paths), "paths": sorted(paths[:_PATHS_PER_REASON], key=natural_key)}
        for reason, paths in paths_by_reason.items()
    ]
    return sorted(groups, key=lambda group: (-group["count"], group["reason"]))


def require_most_readable(readable: int, failures: Sequence[FilesWithReason]) -> None:
    """Raise `InputError` if more images failed than were read. `failures` is as `by_reason` gives it."""
    failed = sum(group["count"] for group in failures)
    if failed > readable:
        commonest = failures[0]
        raise InputError(
            f"{failed:,} of {failed + readable:,} images failed. The commonest reason, for {commonest['count']:,} "
            f"such as {commonest['paths'][0]}: {commonest['reason']}"
        )
