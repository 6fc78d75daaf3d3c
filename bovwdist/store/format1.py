"""Reading a store of format 1 as if it had been migrated, so that a command which only reads need not write.

There, records have no checksum, a run's result is its last heartbeat, and the current run is the finished one that
started last.
"""

import posixpath

from bovwdist.storage import files
from bovwdist.store import layout, records
from bovwdist.store.records import DamagedRecord, Record

_SUMMARY_KEYS = {"run", "state", "command", "config", "started", "images", "results"}
_KEYS = {
    layout.HEARTBEAT: _SUMMARY_KEYS,
    layout.RESULT: _SUMMARY_KEYS,
    layout.MODEL: {"variant", "vocabularies", "classifier", "projection"},
    layout.CATALOGUE: {"manifest", "previews", "vectors", "index", "assessment", "sources", "labels"},
    layout.DUPLICATES: {"groups"},
    layout.HEAD: {"manifest"},
    layout.EXPORTED: {"run"},
}


def read_record(root: str, name: str) -> Record:
    folder, kind = posixpath.split(name)
    if kind == layout.RESULT:
        heartbeat = read_record(root, f"{folder}/{layout.HEARTBEAT}")
        if heartbeat["state"] != "finished":
            raise FileNotFoundError(f"{root}/{name}")
        return heartbeat
    keys = {"folders"} if folder.endswith("/uses") else _KEYS.get(kind, set())
    saved = records.parse(root, name, files.read(f"{root}/{name}"))
    # A record of one value was that value alone.
    record = saved if isinstance(saved, dict) else dict.fromkeys(keys if len(keys) == 1 else (), saved)
    if not keys <= record.keys():
        raise DamagedRecord(f"{root}/{name}")
    record.pop("checksum", None)  # a migration may have been stopped halfway
    return record


def current_run(root: str) -> str | None:
    run = next((run for run in _newest_first(root) if _was_saved(root, run)), None)
    if run and files.exists(f"{root}/{layout.EXPORTED}") and _was_exported(root, run):
        return read_record(root, layout.EXPORTED)["run"]
    return run


def _newest_first(root: str) -> list[str]:
    return sorted(filter(layout.is_run_id, files.names_in(f"{root}/runs")), reverse=True)


def _was_saved(root: str, run: str) -> bool:
    """Whether a run of format 1 has finished.

    A run that has a model and a damaged heartbeat counts, so that no older one answers in its place.
    """
    try:
        return read_record(root, f"runs/{run}/{layout.HEARTBEAT}")["state"] == "finished"
    except (FileNotFoundError, DamagedRecord):
        return files.exists(f"{root}/runs/{run}/{layout.MODEL}")


def _was_exported(root: str, run: str) -> bool:
    return not files.exists(f"{root}/runs/{run}/{layout.CATALOGUE}")
