"""How a collection has changed, and whether a loss of images looks like an accident."""

import posixpath
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from bovwdist.errors import InputError, OutOfReach
from bovwdist.inputs.listing import upwards
from bovwdist.inputs.survey import Survey
from bovwdist.store import Store, runs
from bovwdist.store.manifest import Manifest
from bovwdist.text import counted

_UNMOUNTED = "it holds no images, as if a disk were not mounted there"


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


def require_deliberate(changes: Changes, after: Manifest, found: Survey, earlier_sources: Sequence[str]) -> None:
    """Refuse removals that may not be meant. An image counts as removed only if the place where it was can be seen."""
    barren = found.listing.barren_folders() if changes.removed else ()
    obstacles = dict.fromkeys(barren, _UNMOUNTED) | after.others("failed")
    moves = [
        (old, new) for old in {*earlier_sources} - {*found.sources} for new in {*found.sources} - {*earlier_sources}
    ]
    hidden = Counter(filter(None, (_obstacle_to(_places_of(path, moves), obstacles) for path in changes.removed)))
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


def _places_of(path: str, moves: Sequence[tuple[str, str]]) -> list[str]:
    """Return the path that an image had, and those that it would have if its source has moved."""
    return [path, *(new + path.removeprefix(old) for old, new in moves if path.startswith(f"{old}/"))]


def _obstacle_to(places: Iterable[str], obstacles: Container[str]) -> str | None:
    """Return the nearest path at or above one of these places that is an obstacle."""
    return next((path for place in places for path in upwards(place) if path in obstacles), None)


def require_sources_visible(store: Store, found: Survey) -> None:
    """Stop a run that would replace a model by one that lacks a source or a folder which cannot be seen just now."""
    obstacles = dict.fromkeys(found.empty_sources, _UNMOUNTED) | found.listing.failed
    if obstacles and (head := runs.newest_manifest(store)) and head.is_intact():
        hidden = Counter(_obstacle_to([posixpath.dirname(path)], obstacles) for path in Manifest(head).paths if path)
        for place, count in hidden.most_common():
            if place:
                raise OutOfReach(
                    f"the store had {counted(count, 'image')} that it now cannot see. {place}: {obstacles[place]}. "
                    "Mend that, or take it out of the sources"
                )
