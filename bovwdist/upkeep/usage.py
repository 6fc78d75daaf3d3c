"""Which outputs a run relies on, and how much room they take."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from bovwdist.storage import files
from bovwdist.store import Store, records, runs
from bovwdist.store.outputs import Output
from bovwdist.store.records import DamagedRecord
from bovwdist.store.summary import RunSummary


def answering_outputs(store: Store, summary: RunSummary) -> Iterator[Output]:
    """Yield the outputs that a run's model and catalogue name.

    Of a damaged run, it yields all that can still be told.
    """
    for name in runs.model_records(summary):
        with contextlib.suppress(FileNotFoundError, DamagedRecord):
            yield from records.outputs_in(store.read_record(name))


def working_folders(store: Store, summaries: Sequence[RunSummary], receipts: Iterable[Output]) -> set[str]:
    """Return the folders of all that these runs, and later commands on them, have made or reused."""
    ids = {summary["run"] for summary in summaries}
    unfinished = [summary for summary in summaries if summary["state"] != "finished"]
    made = {output.folder for output in receipts if _was_made_for(output, ids, unfinished)}
    return made | {folder for run in ids for folder in _recorded_uses(store, run)}


def bytes_by_run(store: Store, summaries: Sequence[RunSummary]) -> dict[str, int]:
    """Return the size of each run's arrays. An array that runs share counts for each of them."""
    sizes = Counter[str]()
    for url, size in files.tree(f"{store.root}/data").items():
        sizes["/".join(url[len(store.root) + 1 :].split("/")[:3])] += size
    # Only a finished run has recorded all its uses.
    is_recorded = all(summary["state"] == "finished" for summary in summaries)
    receipts = [] if is_recorded else [output for _, output in store.all_receipts() if output]

    by_run = {}
    for summary in summaries:
        folders = {output.folder for output in answering_outputs(store, summary)}
        folders |= working_folders(store, [summary], receipts)
        by_run[summary["run"]] = sum(sizes[folder] for folder in folders)
    return by_run


def _was_made_for(output: Output, ids: Collection[str], unfinished: Iterable[RunSummary]) -> bool:
    if "run" in output.cost:
        return output.cost["run"] in ids
    # A receipt of format 1 does not name its run.
    return any(output.cost.get("started", 0) >= summary["started"] for summary in unfinished)


def _recorded_uses(store: Store, run: str) -> Iterator[str]:
    for name in runs.use_records(store, run):
        with contextlib.suppress(FileNotFoundError, DamagedRecord):
            yield from store.read_record(name)["folders"]
