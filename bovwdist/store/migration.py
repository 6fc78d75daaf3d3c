"""Making a store ready to be written to: a new one is marked, and one of an earlier format is migrated.

Each step of a migration can be repeated, and the marker changes last, so it may be stopped at any moment.
"""

import contextlib

from bovwdist.errors import BovwError
from bovwdist.storage import faults
from bovwdist.store import FORMAT, Store, current, format1, layout, runs
from bovwdist.store.records import DamagedRecord

_DECODING_STAGES = ("inspect", "extract", "sample", "encode")
_DOUBTFUL_REASONS = ("damaged image", "decoding took", "the file crashes")  # as format 1 words them


def make_writable(store: Store) -> None:
    with faults.as_mistake(f"cannot create the store {store.root}"):
        version = store.format()
        if version == 1:
            _from_format_1(store)
        if version != FORMAT:
            store.mark()


def _from_format_1(store: Store) -> None:
    running = [summary["run"] for summary in runs.summaries(store) if summary["state"] == "running"]
    if running and store.format() == 1:
        raise BovwError(f"run {running[0]}, of an earlier release, is still writing to the store; wait for it to end")
    answering = format1.current_run(store.root)
    _seal(store, layout.HEAD)
    for run in store.run_ids():
        kinds = (layout.MODEL, layout.CATALOGUE, layout.DUPLICATES, layout.RESULT, layout.HEARTBEAT)
        for name in (*runs.use_records(store, run), *(f"runs/{run}/{kind}" for kind in kinds)):
            _seal(store, name)
    _forget_verdicts(store)
    if answering:
        current.begin_with(store, answering)


def _seal(store: Store, name: str) -> None:
    """Write a record again with its checksum. What is damaged stays as it is, for `verify` to report."""
    with contextlib.suppress(FileNotFoundError, DamagedRecord):
        store.write_record(name, store.read_record(name))


def _forget_verdicts(store: Store) -> None:
    """Format 1 also blames a file for a pause or a lack of memory, so such files are looked at again."""
    for stage in _DECODING_STAGES:
        for output in store.receipts(stage, sorted(store.receipt_keys(stage))).values():
            if any(reason.startswith(_DOUBTFUL_REASONS) for _, reason in output.info["failed"]):
                store.revoke(output)
