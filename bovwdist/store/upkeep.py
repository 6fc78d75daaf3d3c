"""Checking every digest in a store, and removing what no kept run refers to."""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bovwdist.errors import InputError
from bovwdist.store import Store, files, runs
from bovwdist.store.columns import Texts
from bovwdist.store.manifest import INFLATED
from bovwdist.store.outputs import DamagedOutput, Output

_QUIET_SECONDS = 3600  # `neighbors` and `duplicates` keep no heartbeat, so what they may be writing is left alone


def _receipts(store: Store) -> Iterator[tuple[str, str, Output | None]]:
    """Stage, key and output; `None` for a receipt that is itself damaged."""
    for stage in sorted(files.names_in(f"{store.root}/receipts")):
        keys = sorted(store.receipt_keys(stage))
        found = store.receipts(stage, keys)
        yield from ((stage, key, found.get(key)) for key in keys)


def verify(store: Store) -> dict[str, Any]:
    """Damaged outputs lose their receipts, so that the next run computes them again."""
    outputs, damaged = {}, []
    for stage, key, output in _receipts(store):
        if output:
            outputs[output.folder] = output
        else:
            damaged.append(f"{store.root}/receipts/{stage}/{key}.json is not a valid receipt")
            files.remove(f"{store.root}/receipts/{stage}/{key}.json")
    # The run that commands use may name outputs whose receipts have been revoked, or replaced.
    newest = next((summary["run"] for summary in runs.summaries(store) if summary["state"] == "finished"), None)
    outputs |= {output.folder: output for output in (runs.named_outputs(store, newest) if newest else [])}

    def check(output: Output) -> str | None:
        try:
            for name in output.specs:
                output.read(name)
        except DamagedOutput as damage:
            store.revoke(output)
            return damage.args[0]
        return None

    with ThreadPoolExecutor(4) as pool:
        damaged += filter(None, pool.map(check, outputs.values()))
    return {"checked": len(outputs), "damaged": damaged}


def clean(store: Store, keep: int | None, dry_run: bool) -> dict[str, Any]:
    """Keep the newest `keep` finished runs, or all, and any run after them: it may yet be resumed."""
    summaries = list(runs.summaries(store))
    if running := [summary["run"] for summary in summaries if summary["state"] == "running"]:
        raise InputError(f"run {running[0]} is still writing to the store; clean it when that has ended")
    finished = [summary for summary in summaries if summary["state"] == "finished"]
    kept = {summary["run"] for summary in finished[:keep]}
    newest: dict[str, Any] = finished[0] if finished else {"run": "", "heartbeat": 0}
    unfinished = [summary for summary in summaries if summary["run"] > newest["run"]]
    kept |= {summary["run"] for summary in unfinished}

    used = {folder for run in kept for folder in _uses(store, run)}
    named = [output for summary in finished[:keep] for output in runs.named_outputs(store, summary["run"])]
    named += filter(None, [runs.newest_manifest(store)])
    used |= {output.folder for output in named}
    since = min((summary["started"] for summary in unfinished), default=float("inf"))
    since = min(since, max(newest.get("heartbeat", 0), time.time() - _QUIET_SECONDS))
    doomed = []
    for stage, key, output in _receipts(store):
        if output and (output.folder in used or output.cost["started"] >= since):
            used.add(output.folder)
        else:
            doomed.append(f"receipts/{stage}/{key}.json")
    doomed = [f"runs/{run}" for run in runs.run_ids(store) if run not in kept] + doomed
    for stage in files.names_in(f"{store.root}/data"):
        folders = (f"data/{stage}/{name}" for name in files.names_in(f"{store.root}/data/{stage}"))
        doomed += [folder for folder in folders if folder not in used]
    archives = {name for output in named if output.stage == "manifest" for name in Texts(output.read("archives"))}
    copies = (INFLATED + name for name in files.names_in(f"{store.root}/{INFLATED}".rstrip("/")))
    doomed += [copy for copy in copies if copy not in archives]

    size = 0
    for name in doomed:  # runs, then receipts, then data: a stop midway leaves nothing that names what is gone
        for url, length in files.tree(f"{store.root}/{name}").items():
            size += length
            if not dry_run:
                files.remove(url)
        if not dry_run:
            files.remove_empty_folders(f"{store.root}/{name}")
    removed_runs = [name.removeprefix("runs/") for name in doomed if name.startswith("runs/")]
    return {"runs": removed_runs, "outputs": sum(name.startswith("data/") for name in doomed), "bytes": size}


def _uses(store: Store, run: str) -> Iterator[str]:
    folder = f"{store.root}/runs/{run}/uses"
    for name in files.names_in(folder):
        yield from json.loads(files.read(f"{folder}/{name}")) if name.endswith(".json") else ()
