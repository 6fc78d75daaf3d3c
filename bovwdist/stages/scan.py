"""From sources to the manifest: list the files, label them, and identify each new one by its content."""

import dataclasses
import os
import shutil
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bovwdist.cluster.engine import Engine
from bovwdist.cluster.progress import Progress
from bovwdist.cluster.tasks import Call, Stage, Task
from bovwdist.errors import InputError, UnreadableFile
from bovwdist.images.label_table import LabelTable
from bovwdist.images.labels import Labelling, label_images
from bovwdist.images.schemes import is_scheme
from bovwdist.images.table_columns import ColumnNames
from bovwdist.settings import Limits
from bovwdist.store import Store, archives, faults, files, layout, runs
from bovwdist.store.columns import File, Files
from bovwdist.store.contents import ID_BYTES, content_id, read_all
from bovwdist.store.filesystems import overlapped
from bovwdist.store.manifest import Identified, Manifest, build_manifest, located
from bovwdist.store.outputs import DamagedOutput, Result, read_from_each
from bovwdist.store.sources import Listing, list_images

LIST, INFLATE = Stage("list", 1, "files"), Stage("inflate", 1, "archives")
SCAN, MANIFEST = Stage("scan", 1, "files"), Stage("manifest", 1)
_FILES_PER_TASK = 1024
_FEWEST_TASKS = 8
_QUERY_LEFT_OUT = "?"

Location = str | os.PathLike[str]


class LabelRequest(NamedTuple):
    """Where the user says that the labels are."""

    where: str | None = None  # a scheme, or the location of a table
    columns: ColumnNames = ColumnNames()

    @classmethod
    def of(cls, labels: Location | None, path_column: str | None, label_column: str | None) -> "LabelRequest":
        return cls(os.fspath(labels) if labels else None, ColumnNames(path_column, label_column))

    def read(self) -> str | LabelTable:
        if is_scheme(text := self.where or "auto"):
            if any(self.columns):
                raise InputError("--label-column and --path-column are for a table; name it with --labels FILE")
            return text
        url = files.absolute(text)
        location = files.without_query(url)
        if url == location + _QUERY_LEFT_OUT:
            raise InputError(f"the query of {location} was not saved, as it may be a secret; give --labels again")
        choices = "folder, prefix, name, blocks:N, cls, none or a table"
        with faults.as_mistake(f"--labels takes {choices}, and {files.without_query(text)} is none of these"):
            return LabelTable(location, files.read(url), self.columns, had_query=url != location)


@dataclass(frozen=True)
class Survey:
    """What is known before any work starts."""

    sources: list[str]
    scheme: str | LabelTable  # as asked for
    listing: Listing
    labelling: Labelling

    @property
    def request(self) -> LabelRequest:
        if not isinstance(table := self.scheme, LabelTable):
            return LabelRequest(table)
        return LabelRequest(table.location + _QUERY_LEFT_OUT * table.had_query, table.columns)

    @property
    def empty_sources(self) -> list[str]:
        """Those that lead to no image, not even one that another source has listed already."""
        barren = [root for root, found in self.listing.images.items() if not found]
        return [root for root in barren if not any(file.path.startswith(f"{root}/") for file in self.listing.files)]


def survey(images: Iterable[Location], labels: LabelRequest, limits: Limits, progress: Progress) -> Survey:
    sources, scheme = [files.recordable(location) for location in images], labels.read()
    listing = list_sources(sources, limits, progress)
    return Survey(sources, scheme, listing, label_images(listing.sources, scheme))


def list_sources(
    sources: Iterable[str], limits: Limits, progress: Progress, of_archives: Collection[str] = ()
) -> Listing:
    with progress.timing(LIST):
        return list_images(sources, limits, counter_of_files(progress), of_archives)


def counter_of_files(progress: Progress) -> Callable[[int], None]:
    return lambda count: progress.count(LIST, done=count, total=count)


def scan(engine: Engine, found: Survey, limits: Limits, base: Manifest | None = None) -> Manifest:
    """The new manifest has the shards of the store's newest, or failing that of `base`."""
    listing = _with_plain_tars(engine, found.listing)
    previous = Manifest(head) if (head := runs.newest_manifest(engine.store)) else None
    try:
        if previous:
            previous.preload()
    except DamagedOutput as damage:
        engine.store.revoke(damage.output)
        previous = None
    if base and not (previous and previous.extends(base)):
        previous = base
    identified = _identify(engine, listing, previous, limits)
    manifest = Manifest(engine.keep(MANIFEST, build_manifest(listing, found.labelling, identified, previous)))
    manifest.preload()
    return manifest


def remember(store: Store, manifest: Manifest) -> None:
    """As the newest, so that the next scan reads only what has changed."""
    if manifest.output != runs.newest_manifest(store):
        store.write_record(layout.HEAD, {"manifest": manifest.output})


def _with_plain_tars(engine: Engine, listing: Listing) -> Listing:
    def plain(file: File) -> File:
        place = content_id(os.fsencode(file.archive)).hex()[:8]
        name = f"{layout.INFLATED}/{file.stamp or engine.progress.run}-{place}.tar"
        copies[file.archive] = name
        return file._replace(archive=name)

    copies: dict[str, str] = {}
    images = {
        root: [plain(file) if file.archive and archives.is_compressed_tar(file.archive) else file for file in own]
        for root, own in listing.images.items()
    }
    targets = {url: f"{engine.store.root}/{name}" for url, name in copies.items()}
    is_inflated = overlapped(engine.store.root, files.exists, targets.values())
    if calls := [Call(_inflate, *pair) for pair, done in zip(targets.items(), is_inflated, strict=True) if not done]:
        engine.call(INFLATE, calls)
    return dataclasses.replace(listing, images=images, failed=dict(listing.failed))


def _inflate(archive: str, target: str) -> None:
    def copy() -> None:
        with archives.open_stream(archive) as source, files.writing(target) as plain:
            shutil.copyfileobj(source, plain, 1 << 22)

    faults.retry(target, copy)


def _identify(engine: Engine, listing: Listing, previous: Manifest | None, limits: Limits) -> Identified:
    """Only files with a new stamp are read. Those that cannot be read join `listing.failed`."""
    found = Files.of(listing.files)
    ids = np.zeros((len(found), ID_BYTES), np.uint8)
    earlier, known = np.full(len(found), -1), np.zeros(len(found), bool)
    if previous and len(previous):
        earlier = previous.rows_of(found.paths)
        known = (earlier >= 0) & (found.stamps != 0) & (found.stamps == previous.files.stamps[earlier])
        known &= found.sizes <= limits.file_megabytes * 1e6
        ids[known] = previous.ids[earlier[known]]

    indices = np.flatnonzero(~known)
    new = located(found.take(indices) if known.any() else found, engine.store.root)
    size = min(_FILES_PER_TASK, max(1, -(-len(new) // _FEWEST_TASKS)))
    batches = {start: new.part(start, start + size) for start in range(0, len(new), size)}
    # Without stamps, an earlier run's hashes say nothing about today's files.
    nonce = "" if new.stamps.all() else engine.progress.run
    tasks = {i: Task(_hash_files, own, limits, nonce, wanted=np.ones(len(own), bool)) for i, own in batches.items()}
    readable = np.ones(len(found), bool)
    outputs = engine.run(SCAN, tasks.values())
    for start, output, hashed in zip(tasks, outputs, read_from_each(outputs, "ids"), strict=True):
        ids[indices[start : start + size]] = hashed
        for position, reason in output.info["failed"]:
            listing.failed[new.paths[start + position]], readable[indices[start + position]] = reason, False
    return Identified(found, ids, readable, earlier)


def _hash_files(batch: Files, limits: Limits, nonce: str) -> Result:
    ids, failed = np.zeros((len(batch), ID_BYTES), np.uint8), {}
    for position, data in enumerate(read_all(list(batch), limits)):
        if isinstance(data, UnreadableFile):
            failed[position] = str(data)
        else:
            ids[position] = np.frombuffer(content_id(data), np.uint8)
    return Result({"ids": ids}, {"failed": list(failed.items())}, gaps=list(failed))
