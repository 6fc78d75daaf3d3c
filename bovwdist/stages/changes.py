"""How a collection has changed, and whether a loss of images looks like an accident."""

import posixpath
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from bovwdist.errors import InputError, OutOfReach
from bovwdist.stages.scan import Survey
from bovwdist.store import Store, runs
from bovwdist.store.manifest import Manifest
from bovwdist.text import counted


@dataclass(frozen=True)
class Changes:
    before: int  # images
    added: int
    changed: int
    renamed: int
    removed: list[str]

    def counts(self) -> dict[str, int]:
        return {"added": self.added, "changed": self.changed, "renamed": self.renamed, "removed": len(self.removed)}


def between(before: Manifest, after: Manifest) -> Changes:
    old, new = _contents_by_path(before), _contents_by_path(after)
    arrivals = Counter(content for path, content in new.items() if path not in old)
    renamed, removed = 0, []
    for path in sorted(old.keys() - new.keys()):
        if arrivals[old[path]]:
            arrivals[old[path]] -= 1
            renamed += 1
        else:
            removed.append(path)
    changed = sum(old[path] != new[path] for path in old.keys() & new.keys())
    return Changes(len(old), arrivals.total(), changed, renamed, removed)


def _contents_by_path(manifest: Manifest) -> dict[str, bytes]:
    return {path: manifest.ids[row].tobytes() for row, path in enumerate(manifest.paths) if path}


def require_deliberate(changes: Changes, after: Manifest, found: Survey) -> None:
    """An image counts as removed only if the place where it was can be seen."""
    empty = [*found.listing.empty_folders, *found.empty_sources]
    obstacles = dict.fromkeys(empty, "it holds no images, as if a disk were not mounted there") | after.others("failed")
    hidden = Counter(filter(None, (_obstacle_to(path, obstacles) for path in changes.removed)))
    if hidden:
        [(place, _)] = hidden.most_common(1)
        raise OutOfReach(
            f"this update would remove {counted(hidden.total(), 'image')} that it cannot see. {place}: "
            f"{obstacles[place]}. Nothing has changed. Mend that, or add --force if they are gone for good"
        )
    if 2 * len(changes.removed) > changes.before:
        raise InputError(
            f"this update would remove {len(changes.removed):,} of {changes.before:,} images, such as "
            f"{changes.removed[0]}. Nothing has changed. If that is meant, add --force; "
            "to take in a source beside the present ones, use --add"
        )


def _obstacle_to(path: str, obstacles: Mapping[str, str]) -> str | None:
    """The file itself or a folder above it."""
    while path not in obstacles:
        if path == (parent := posixpath.dirname(path)):
            return None
        path = parent
    return path


def require_sources_mounted(store: Store, found: Survey) -> None:
    """A run is not to replace a model by one that has lost a whole source."""
    if found.empty_sources and (head := runs.newest_manifest(store)) and head.is_intact():
        paths = Manifest(head).paths
        for source in found.empty_sources:
            if count := sum(path.startswith(f"{source}/") for path in paths):
                raise OutOfReach(
                    f"{source} had {counted(count, 'image')} and now shows none, as if a disk were not mounted there. "
                    "Mend that, or leave it out of the command"
                )
