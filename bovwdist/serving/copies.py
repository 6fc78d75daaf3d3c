"""Groups of copies as people are given them, and the record that keeps them with a run."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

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
    path: str
    kind: str  # beside the best copy: "same bytes", "same picture" or "part of it"
    width: int
    height: int
    bytes: int
    label: str | None
    split: str | None  # "train" or "test"
    row: int | None  # of the manifest; `None` for an image that the run was checked against


class KnownCopies(NamedTuple):
    """By row."""

    groups: list[list[int]]
    unread: list[int]
    kinds: list[list[str]] | None  # `None` if an earlier release found them, which put no copy first
    sizes: list[list[list[int]]] | None


def search_copies(engine: Engine, collection: Collection, against: Sequence[str]) -> Duplicates:
    others = None
    if against:
        survey = survey_images(against, LabelRequest("none"), collection.limits, engine.progress)
        others = Collection(scan(engine, survey, collection.limits, is_separate=True), {}, collection.limits)
    return find_duplicates(engine, collection, others, _earlier_words(engine.store))


def described_copies(duplicates: Duplicates, catalogue: Catalogue, holdout: Holdout) -> list[list[Copy]]:
    """In order of the best copy's path."""
    manifest = catalogue.collection.manifest
    sides = side_names(manifest, holdout.of_rows(manifest))

    def copy_of(member: Member) -> Copy:
        copy = _copy(member.manifest, member.row, member.kind.value, member.size)
        if member.manifest is not manifest:
            return copy
        return copy | {"label": manifest.label(member.row), "split": sides[member.row], "row": member.row}

    groups = [list(map(copy_of, group)) for group in duplicates.groups]
    # A file that is both the run's and among the others is no copy of itself.
    distinct = [
        [copy for copy in group if copy["row"] is not None or not _has_own(group, copy["path"])] for group in groups
    ]
    return sorted((group for group in distinct if len(group) > 1), key=lambda group: natural_key(group[0]["path"]))


def record_copies(store: Store, run: str, duplicates: Duplicates, groups: Sequence[Sequence[Copy]]) -> None:
    rows = [[copy["row"] for copy in group] for group in groups]
    record = {
        "groups": rows,
        "kinds": [[copy["kind"] for copy in group] for group in groups],
        "sizes": [[(copy["width"], copy["height"]) for copy in group] for group in groups],
        "unread": duplicates.unread,
        "words": duplicates.words,
    }
    store.write_record(f"runs/{run}/{layout.DUPLICATES}", record)


def recorded_copies(store: Store, run: str) -> KnownCopies | None:
    try:
        saved = store.read_record(f"runs/{run}/{layout.DUPLICATES}")
    except FileNotFoundError:
        return None
    return KnownCopies(saved["groups"], saved.get("unread", []), saved.get("kinds"), saved.get("sizes"))


def recorded_group(known: KnownCopies, number: int, span: slice, manifest: Manifest) -> list[Copy]:
    """Some members of one group. What an earlier release did not record is empty."""
    rows = known.groups[number]
    kinds = known.kinds[number] if known.kinds else [""] * len(rows)
    sizes = known.sizes[number] if known.sizes else [[0, 0]] * len(rows)
    return [
        _copy(manifest, row, kind, size) | {"label": manifest.label(row), "row": row}
        for row, kind, size in zip(rows[span], kinds[span], sizes[span], strict=True)
    ]


def _copy(manifest: Manifest, row: int, kind: str, size: Sequence[int]) -> Copy:
    """As an image that is not the run's own."""
    file, (width, height) = manifest.file(row), size
    return {
        "path": file.path,
        "kind": kind,
        "width": width,
        "height": height,
        "bytes": file.size,
        "label": None,
        "split": None,
        "row": None,
    }


def _has_own(group: Sequence[Copy], path: str) -> bool:
    return any(copy["path"] == path and copy["row"] is not None for copy in group)


def _earlier_words(store: Store) -> Output | None:
    """Those of the store's latest search for copies, unless they have been cleaned away."""
    for run in store.run_ids():
        with contextlib.suppress(FileNotFoundError, DamagedRecord):
            if words := store.read_record(f"runs/{run}/{layout.DUPLICATES}").get("words"):
                return store.receipts(words.stage, [words.key]).get(words.key)
    return None
