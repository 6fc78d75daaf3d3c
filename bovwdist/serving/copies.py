"""Groups of copies and of related images as people are given them, and the record that keeps them with a run."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypedDict

from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.holdout import Holdout
from bovwdist.artifacts.model import Catalogue
from bovwdist.engine.executor import Engine
from bovwdist.inputs.survey import LabelRequest
from bovwdist.pipeline.duplicates import Duplicates, Member, find_duplicates
from bovwdist.serving.table import side_names
from bovwdist.stages.listing import survey_images
from bovwdist.stages.scan import scan
from bovwdist.store import Store, layout
from bovwdist.store.manifest import Manifest
from bovwdist.store.outputs import Output
from bovwdist.store.records import DamagedRecord
from bovwdist.text import natural_key


class Copy(TypedDict):
    """A member of a group of copies, or of related images."""

    path: str
    kind: str  # beside the first: "same bytes", "same picture" or "part of it"; or "related"
    width: int
    height: int
    bytes: int
    label: str | None
    split: str | None  # "train" or "test"
    labels_conflict: bool  # whether the group's members have different labels
    row: int | None  # of the manifest; `None` for an image that the run was checked against


class Findings(NamedTuple):
    """What `duplicates` finds.

    Attributes
    ----------
    copies : list of list of dict
        In each group, all but the first file can be deleted without loss.
    related : list of list of dict
        Groups of the files that would then be left, which are alike but each hold something of their own.
    """

    copies: list[list[Copy]]
    related: list[list[Copy]]


class RecordedGroups(NamedTuple):
    """Groups by row. Release 0.1.0 kept no kinds and no sizes."""

    groups: list[list[int]]
    kinds: list[list[str]] | None
    sizes: list[list[list[int]]] | None


class KnownCopies(NamedTuple):
    """The findings that are kept with a run."""

    copies: RecordedGroups
    related: RecordedGroups | None  # `None` if an earlier release found them, whose copies are not safe to delete
    unread: list[int]


def search_copies(engine: Engine, collection: Collection, against: Sequence[str]) -> Duplicates:
    others = None
    if against:
        survey = survey_images(against, LabelRequest("none"), collection.limits, engine.progress)
        others = Collection(scan(engine, survey, collection.limits, is_separate=True), {}, collection.limits)
    return find_duplicates(engine, collection, others, _earlier_verdicts(engine.store))


def described(duplicates: Duplicates, catalogue: Catalogue, holdout: Holdout) -> Findings:
    """Add each member's facts. Groups are in order of their first path, and so are the members of a related group."""
    manifest = catalogue.collection.manifest
    sides = side_names(manifest, holdout.of_rows(manifest))

    def copy_of(member: Member) -> Copy:
        copy = _copy(member.manifest, member.row, member.kind.value, member.size)
        if member.manifest is not manifest:
            return copy
        return copy | {"label": manifest.label(member.row), "split": sides[member.row], "row": member.row}

    def flagged(members: Sequence[Member]) -> list[Copy]:
        group = list(map(copy_of, members))
        is_conflict = _conflict(copy["label"] for copy in group)
        return [copy | {"labels_conflict": is_conflict} for copy in group]

    def by_path(copy: Copy) -> Any:
        return natural_key(copy["path"])

    related = (sorted(flagged(group), key=by_path) for group in duplicates.related)
    return Findings(
        *(sorted(groups, key=lambda group: by_path(group[0])) for groups in (map(flagged, duplicates.copies), related))
    )


def record_copies(store: Store, run: str, duplicates: Duplicates, findings: Findings) -> None:
    def by_row(groups: Sequence[Sequence[Copy]]) -> dict[str, list]:
        return {
            "groups": [[copy["row"] for copy in group] for group in groups],
            "kinds": [[copy["kind"] for copy in group] for group in groups],
            "sizes": [[(copy["width"], copy["height"]) for copy in group] for group in groups],
        }

    others = {"related": by_row(findings.related), "unread": duplicates.unread, "verdicts": duplicates.verdicts}
    store.write_record(f"runs/{run}/{layout.DUPLICATES}", {**by_row(findings.copies), **others})


def recorded_copies(store: Store, run: str) -> KnownCopies | None:
    try:
        saved = store.read_record(f"runs/{run}/{layout.DUPLICATES}")
    except FileNotFoundError:
        return None
    related = RecordedGroups(**saved["related"]) if "related" in saved else None
    copies = RecordedGroups(saved["groups"], saved.get("kinds"), saved.get("sizes"))
    return KnownCopies(copies, related, saved.get("unread", []))


def recorded_group(known: RecordedGroups, number: int, span: slice, manifest: Manifest) -> list[Copy]:
    """Return some members of one group. What an earlier release did not record is empty."""
    rows = known.groups[number]
    kinds = known.kinds[number] if known.kinds else [""] * len(rows)
    sizes = known.sizes[number] if known.sizes else [[0, 0]] * len(rows)
    is_conflict = _conflict(map(manifest.label, rows))
    return [
        _copy(manifest, row, kind, size) | {"label": manifest.label(row), "row": row, "labels_conflict": is_conflict}
        for row, kind, size in zip(rows[span], kinds[span], sizes[span], strict=True)
    ]


def _conflict(labels: Iterable[str | None]) -> bool:
    return len(set(filter(None, labels))) > 1


def _copy(manifest: Manifest, row: int, kind: str, size: Sequence[int]) -> Copy:
    """Describe an image as if it were not the run's own."""
    file, (width, height) = manifest.file(row), size
    return {
        "path": file.path,
        "kind": kind,
        "width": width,
        "height": height,
        "bytes": file.size,
        "label": None,
        "split": None,
        "labels_conflict": False,
        "row": None,
    }


def _earlier_verdicts(store: Store) -> Output | None:
    """Return those of the store's latest search for copies, unless they have been cleaned away."""
    for run in store.run_ids():
        with contextlib.suppress(FileNotFoundError, DamagedRecord):
            if verdicts := store.read_record(f"runs/{run}/{layout.DUPLICATES}").get("verdicts"):
                return store.receipts(verdicts.stage, [verdicts.key]).get(verdicts.key)
    return None
