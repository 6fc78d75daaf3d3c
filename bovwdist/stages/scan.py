"""From the listed files to the manifest, identifying each new file by its content."""

import dataclasses
import os
import shutil

import numpy as np

from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Call, Stage, Step, Task
from bovwdist.errors import UnreadableFile
from bovwdist.inputs import archives
from bovwdist.inputs.contents import ID_BYTES, content_id, read_all
from bovwdist.inputs.listing import Listing
from bovwdist.inputs.survey import Survey
from bovwdist.settings import Limits
from bovwdist.stages.manifest import Identified, build_manifest
from bovwdist.storage import faults, files
from bovwdist.storage.filesystems import overlapped
from bovwdist.store import Store, layout, runs
from bovwdist.store.columns import File, Files
from bovwdist.store.manifest import Manifest, located
from bovwdist.store.outputs import DamagedOutput, Result, read_from_each

INFLATE = Stage("inflate", 1, Step.READ, "archives")
SCAN = Stage("scan", 1, Step.READ, "files")
MANIFEST = Stage("manifest", 1, Step.READ)
_FILES_PER_TASK, _BYTES_PER_TASK = 1024, 128 << 20
_FEWEST_TASKS = 8


def scan(
    engine: Engine, survey: Survey, limits: Limits, base: Manifest | None = None, is_separate: bool = False
) -> Manifest:
    """Identify every file, and make the manifest.

    The new manifest has the shards of the store's newest, or failing that of `base`; unless it `is_separate`.
    """
    listing = _with_plain_tars(engine, survey.listing)
    newest = None if is_separate else runs.newest_manifest(engine.store)
    previous = Manifest(newest) if newest else None
    try:
        if previous:
            previous.preload()
    except DamagedOutput as damage:
        engine.store.revoke(damage.output)
        previous = None
    if base and not (previous and previous.extends(base)):
        previous = base
    identified = _identify(engine, listing, previous, limits)
    manifest = Manifest(engine.save(MANIFEST, build_manifest(listing, survey.labelling, identified, previous)))
    manifest.preload()
    return manifest


def remember(store: Store, manifest: Manifest) -> None:
    """Record a manifest as the newest, so that the next scan reads only what has changed."""
    if manifest.output != runs.newest_manifest(store):
        store.write_record(layout.HEAD, {"manifest": manifest.output})


def _with_plain_tars(engine: Engine, listing: Listing) -> Listing:
    """Point the members of compressed tars at plain copies in the store.

    A compressed tar cannot be read out of order.
    """

    def plain(file: File) -> File:
        place = content_id(os.fsencode(file.archive)).hex()[:8]
        name = f"{layout.INFLATED}/{file.stamp or engine.progress.run}-{place}.tar"
        copies[file.archive] = name
        return file._replace(archive=name)

    copies: dict[str, str] = {}
    images = {
        root: [plain(file) if file.archive and archives.is_compressed_tar(file.archive) else file for file in listed]
        for root, listed in listing.images.items()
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
    """Find each file's id. Only files with a new stamp are read. Those that cannot be read join `listing.failed`."""
    found = Files.of(listing.files)
    ids = np.zeros((len(found), ID_BYTES), np.uint8)
    earlier = np.full(len(found), -1)
    known = np.zeros(len(found), bool)
    if previous and len(previous):
        earlier = previous.rows_of(found.paths)
        known = (earlier >= 0) & (found.stamps != 0) & (found.stamps == previous.files.stamps[earlier])
        known &= found.sizes <= limits.file_megabytes * 1e6
        ids[known] = previous.ids[earlier[known]]

    indices = np.flatnonzero(~known)
    new = located(found.take(indices) if known.any() else found, engine.store.root)
    task_count = max(_FEWEST_TASKS, int(new.sizes.sum()) // _BYTES_PER_TASK)
    size = min(_FILES_PER_TASK, max(1, -(-len(new) // task_count)))
    batches = {start: new.part(start, start + size) for start in range(0, len(new), size)}
    # Without stamps, an earlier run's hashes say nothing about today's files.
    nonce = "" if new.stamps.all() else engine.progress.run
    tasks = {
        start: Task(_hash_files, batch, limits, nonce, wanted=np.ones(len(batch), bool))
        for start, batch in batches.items()
    }
    readable = np.ones(len(found), bool)
    outputs = engine.run(SCAN, tasks.values())
    for start, output, hashed in zip(tasks, outputs, read_from_each(outputs, "ids"), strict=True):
        ids[indices[start : start + size]] = hashed
        for position, reason in output.info["failed"]:
            listing.failed[new.paths[start + position]] = reason
            readable[indices[start + position]] = False
    return Identified(found, ids, readable, earlier)


def _hash_files(batch: Files, limits: Limits, nonce: str) -> Result:
    """Read and hash a batch of files. `nonce` only makes the task's address new."""
    ids = np.zeros((len(batch), ID_BYTES), np.uint8)
    failed = {}
    for position, data in enumerate(read_all(list(batch), limits)):
        if isinstance(data, UnreadableFile):
            failed[position] = str(data)
        else:
            ids[position] = np.frombuffer(content_id(data), np.uint8)
    return Result({"ids": ids}, {"failed": list(failed.items())}, gaps=list(failed))
