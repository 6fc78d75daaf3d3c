"""Removing what no kept run needs, and only what the store wrote.

Other commands may start at any moment, so this goes in two steps. Runs and receipts go first, after which no command
can find the data. Then the store is surveyed again, and only data that is still unwanted goes.
"""

import posixpath
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bovwdist.errors import InputError
from bovwdist.storage import files
from bovwdist.storage.filesystems import overlapped
from bovwdist.store import Store, current, layout, migration, runs
from bovwdist.store.columns import Texts
from bovwdist.store.outputs import DamagedOutput, Output, fingerprint
from bovwdist.store.records import DamagedRecord
from bovwdist.store.summary import RunSummary
from bovwdist.upkeep.usage import answering_outputs, working_folders

_STARTING_SECONDS = 3600  # a run without a heartbeat may be about to write its first
_LONGEST_STALL_SECONDS = 7 * 86_400


class Cleaning(NamedTuple):
    runs: list[str]
    outputs: int
    bytes: int
    spared: list[RunSummary]  # runs that are kept though they give no answers


@dataclass(frozen=True)
class _Unwanted:
    """The files and folders that cleaning would remove, by their names in the store."""

    runs: list[str]
    receipts: list[str]
    archives: list[str]
    data: list[str]


def clean(store: Store, keep: int | None, named: Collection[str], dry_run: bool, compact: bool = False) -> Cleaning:
    """Keep the current run and the latest others that finished, `keep` in all. The `named` ones go in any case.

    With `compact`, a finished run keeps only what it answers from, and not the work that led there.
    """
    summaries = _idle_summaries(store)
    kept = _kept_runs(store, summaries, keep, named)
    dropped = {summary["run"] for summary in summaries} - {summary["run"] for summary in kept}
    unwanted = _survey(store, kept, dropped, compact)
    run_files, data_files = (_own_files(store, folders) for folders in (unwanted.runs, unwanted.data))
    loose_files = _own_files(store, [*unwanted.receipts, *filter(layout.is_own, unwanted.archives)])

    if not dry_run and (run_files or loose_files or data_files):
        migration.make_writable(store)
        if current.current_run(store) in dropped:
            raise InputError("another run has become current meanwhile; clean the store again")
        for folder in run_files:
            _remove_run(store, posixpath.basename(folder))
        overlapped(store.root, store.remove, loose_files)
        still_unwanted = set(_survey(store, _idle_summaries(store), set(), compact).data)
        data_files = {folder: names for folder, names in data_files.items() if folder in still_unwanted}
        overlapped(store.root, lambda folder: store.remove_folder(folder, data_files[folder]), data_files)

    size = sum(sum(sizes.values()) for group in (run_files, loose_files, data_files) for sizes in group.values())
    spared = [summary for summary in kept if summary["state"] != "finished"]
    return Cleaning([posixpath.basename(folder) for folder in run_files], len(data_files), size, spared)


def _idle_summaries(store: Store) -> list[RunSummary]:
    summaries = list(runs.summaries(store))
    if running := [summary["run"] for summary in summaries if summary["state"] == "running"]:
        raise InputError(f"run {running[0]} is still writing to the store; clean it when that has ended")
    return summaries


def _kept_runs(
    store: Store, summaries: Sequence[RunSummary], keep: int | None, named: Collection[str]
) -> list[RunSummary]:
    answering = current.current_run(store)
    for run in named:
        if runs.named_summary(store, run)["run"] == answering:
            raise InputError(f"run {run} is the current one, which answers every command; it is always kept")
    if answering and answering not in (summary["run"] for summary in summaries):
        raise DamagedRecord(f"{store.root}/runs/{answering}")

    finished = [summary for summary in summaries if summary["state"] == "finished"]
    # While the current run is damaged, any of the others may be the one to fall back on.
    limit = keep if any(summary["run"] == answering for summary in finished) else None
    ranked = sorted(finished, key=lambda summary: (summary["run"] == answering, _end_of(summary)), reverse=True)
    spared = [summary for summary in summaries if summary["state"] != "finished" and _is_spared(summary, ranked)]
    candidates = [summary for summary in ranked if summary["run"] not in named]
    latest = candidates[:limit]
    stalled_before_promotion = [
        summary
        for summary in candidates[len(latest) :]
        if _is_recent(summary) and runs.has_stalled(store, summary["run"])
    ]
    return latest + stalled_before_promotion + [summary for summary in spared if summary["run"] not in named]


def _end_of(summary: RunSummary) -> float:
    return summary["started"] + summary["seconds"]


def _may_be_working(summary: RunSummary) -> bool:
    """Whether a run may still be working.

    A stalled driver may only be paused, and of a damaged record nothing is known.
    """
    return summary["state"] in ("stalled", "damaged") and _is_recent(summary)


def _is_recent(summary: RunSummary) -> bool:
    return time.time() - _end_of(summary) < _LONGEST_STALL_SECONDS


def _is_spared(unfinished: RunSummary, finished: Sequence[RunSummary]) -> bool:
    """Whether an unfinished run is kept, as it is for as long as the same command would resume it.

    `finished` starts with the current run.
    """
    if unfinished["state"] == "damaged" or _may_be_working(unfinished):
        return True
    follows_current = unfinished["command"] == "update" and "named_run" not in unfinished
    if follows_current and finished and runs.model_run_of(unfinished) != runs.model_run_of(finished[0]):
        return False  # the same command would now encode for another model
    later = [summary for summary in finished if _end_of(summary) >= unfinished["started"]]
    return _request_of(unfinished) not in map(_request_of, later)


def _request_of(summary: RunSummary) -> str:
    asked = [summary["command"], summary["config"]["tables"], summary.get("sources"), summary.get("labels")]
    return fingerprint(asked)


def _survey(store: Store, kept: Sequence[RunSummary], dropped: Collection[str], compact: bool) -> _Unwanted:
    kept_ids = {summary["run"] for summary in kept}
    named = [output for summary in kept for output in answering_outputs(store, summary)]
    named += filter(None, [runs.newest_manifest(store)])
    receipts = dict(store.all_receipts())
    unfinished = [summary for summary in kept if summary["state"] != "finished"]

    used = {output.folder for output in named}
    used |= working_folders(store, unfinished if compact else kept, filter(None, receipts.values()))
    data = [folder for folder in _attempt_folders(store) if folder not in used]
    archives = _unused_archives(store, named, may_be_resumed=bool(unfinished))
    if any(map(_may_be_working, unfinished)):  # it may be writing what no receipt names yet
        with_receipt = {output.folder for output in receipts.values() if output}
        data, archives = [folder for folder in data if folder in with_receipt], []

    others = [run for run in store.run_ids() if run not in kept_ids]
    return _Unwanted(
        runs=[f"runs/{run}" for run in others if run in dropped or _is_leftover(store, run)],
        receipts=[name for name, output in receipts.items() if not output or output.folder not in used],
        archives=archives,
        data=data,
    )


def _attempt_folders(store: Store) -> Iterator[str]:
    folders = [f"data/{stage}" for stage in store.names_in("data", layout.STAGE)]
    listings = overlapped(store.root, lambda folder: store.names_in(folder, f"{layout.KEY}-{layout.ATTEMPT}"), folders)
    return (f"{folder}/{name}" for folder, names in zip(folders, listings, strict=True) for name in names)


def _unused_archives(store: Store, named: Iterable[Output], may_be_resumed: bool) -> list[str]:
    copies = [f"{layout.INFLATED}/{name}" for name in store.names_in(layout.INFLATED, ".*")]
    if may_be_resumed:  # a run inflates its archives before it has a manifest that names them
        return [name for name in copies if name.endswith(".part")]
    try:
        used = {name for output in named if output.stage == "manifest" for name in Texts(output.read("archives"))}
    except DamagedOutput:
        return []
    return [name for name in copies if name not in used]


def _is_leftover(store: Store, run: str) -> bool:
    """Whether a run without a summary was left by a `clean` that was stopped, or died as it started."""
    if runs.read_summary(store, run):
        return False  # it has started since the runs were listed
    has_tombstone = files.exists(f"{store.root}/runs/{run}/{layout.HEARTBEAT}")
    return has_tombstone or time.time() - runs.start_of(run) > _STARTING_SECONDS


def _own_files(store: Store, places: Sequence[str]) -> dict[str, dict[str, int]]:
    """Return the names and sizes of the store's own files, for each file or folder that holds any."""
    found = zip(places, overlapped(store.root, store.own_files, places), strict=True)
    return {place: sizes for place, sizes in found if sizes}


def _remove_run(store: Store, run: str) -> None:
    """Remove a run's files.

    Its heartbeat says so first and goes last, so that a run which is half removed does not look damaged.
    """
    runs.write_heartbeat(store, runs.blank_summary(run, runs.REMOVED))
    [names] = _own_files(store, [f"runs/{run}"]).values()
    store.remove_folder(f"runs/{run}", sorted(names, key=lambda name: name.endswith(f"/{layout.HEARTBEAT}")))
