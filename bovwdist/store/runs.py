"""A run's files: `progress.json`, rewritten with every heartbeat, and those that name its outputs."""

import json
import re
import secrets
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import psutil

from bovwdist.errors import BovwError, InputError
from bovwdist.store import Store, files
from bovwdist.store.outputs import Output

HEAD = "manifest.json"  # the receipt of the newest manifest
MODEL, CATALOGUE = "model.json", "catalogue.json"
HEARTBEAT_SECONDS = 2
STALLED_AFTER_SECONDS = 30
Summary = dict[str, Any]


class _Unreadable(BovwError):
    pass


def new_run_id() -> str:
    """Ids sort by starting time."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"[:-3] + f"-{secrets.token_hex(2)}"


def is_run_id(text: str) -> bool:
    return re.fullmatch(r"[0-9]{8}-[0-9]{6}-[0-9]{3}-[0-9a-f]{4}", text) is not None


def driver_identity() -> dict[str, Any]:
    process = psutil.Process()
    return {"host": socket.gethostname(), "boot": round(psutil.boot_time()), "pid": process.pid}


def run_ids(store: Store) -> list[str]:
    """Newest first."""
    return sorted((name for name in files.names_in(f"{store.root}/runs") if is_run_id(name)), reverse=True)


def summaries(store: Store) -> Iterator[Summary]:
    """Newest first, each read only when it is asked for."""
    for run in run_ids(store):
        try:
            yield read_summary(store, run)
        except (FileNotFoundError, ValueError):  # it died before its first heartbeat
            continue


def read_summary(store: Store, run: str) -> Summary:
    """The progress file, with the state corrected if its driver has gone quiet."""
    summary = json.loads(files.read(f"{store.root}/runs/{run}/progress.json"))
    if summary["state"] == "running":
        driver, here = summary["driver"], driver_identity()
        same_machine = driver["host"] == here["host"] and abs(driver["boot"] - here["boot"]) < 5
        silence = time.time() - summary["heartbeat"]
        if same_machine and not _is_alive(driver["pid"]):
            summary |= {"state": "failed", "error": "the driver died; the same command resumes"}
        elif silence > STALLED_AFTER_SECONDS:
            summary |= {"state": "stalled", "error": f"no heartbeat from the driver for {silence:,.0f} seconds"}
    return summary


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def find_summary(store: Store, run: str | None, finished: bool) -> Summary:
    """The named run, or else the newest; with `finished`, only one that has results."""
    if run is not None:
        if run not in (known := run_ids(store)):
            raise InputError(f"{store.root} has no run {run!r}; its newest are {', '.join(known[:3]) or 'none'}")
        summary = read_summary(store, run)
        if finished and summary["state"] != "finished":
            raise InputError(f"run {run} has no results: its state is {summary['state']}")
        return summary
    for summary in summaries(store):
        if not finished or summary["state"] == "finished":
            return summary
    raise InputError(f"{store.root} has no {'finished ' if finished else ''}run yet")


def record_use(store: Store, run: str, purpose: str, outputs: Iterable[Output]) -> None:
    """Keep these outputs from `clean` for as long as the run is kept."""
    store.write_json(f"runs/{run}/uses/{purpose}.json", sorted({output.folder for output in outputs}))


def write_outputs(store: Store, name: str, outputs: Any) -> None:
    """Save any nest of JSON values and receipts."""
    text = json.dumps(outputs, default=lambda output: {"receipt": output.to_json()})
    files.write(f"{store.root}/{name}", text.encode())


def read_outputs(store: Store, name: str, on_output: Callable[[Output], None] = lambda output: None) -> Any:
    def revive(saved: dict[str, Any]) -> Any:
        if saved.keys() != {"receipt"}:
            return saved
        on_output(output := Output.from_json(store.root, saved["receipt"]))
        return output

    try:
        return json.loads(files.read(f"{store.root}/{name}"), object_hook=revive)
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise _Unreadable(f"{store.root}/{name} is missing or damaged; repeat the run to write it again") from error


def named_outputs(store: Store, run: str) -> list[Output]:
    """Those that a finished run's model and catalogue consist of."""
    outputs: list[Output] = []
    for name in {MODEL, CATALOGUE} & set(files.names_in(f"{store.root}/runs/{run}")):
        read_outputs(store, f"runs/{run}/{name}", outputs.append)
    return outputs


def newest_manifest(store: Store) -> Output | None:
    """It only saves work, so a run can do without it."""
    try:
        return read_outputs(store, HEAD)
    except _Unreadable:
        return None
