"""A run's records: its heartbeat while it works, its result once it has finished, and the outputs that it uses."""

import contextlib
import secrets
import socket
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import cast

import psutil

from bovwdist.errors import InputError
from bovwdist.storage import files
from bovwdist.store import Store, layout
from bovwdist.store.layout import CATALOGUE, HEARTBEAT, MODEL, RESULT
from bovwdist.store.outputs import Output
from bovwdist.store.records import DamagedRecord
from bovwdist.store.summary import Driver, RunSummary, State

HEARTBEAT_SECONDS = 2
STALLED_AFTER_SECONDS = 30
REMOVED: State = "removed"  # the state of a run that `clean` has begun to delete
_ID_TIME = "%Y%m%d-%H%M%S-%f"


def new_run_id() -> str:
    """Ids sort by starting time."""
    return datetime.now(UTC).strftime(_ID_TIME)[:-3] + f"-{secrets.token_hex(2)}"


def start_of(run: str) -> float:
    return datetime.strptime(run.rpartition("-")[0], _ID_TIME).replace(tzinfo=UTC).timestamp()


def blank_summary(run: str, state: State) -> RunSummary:
    """Return the keys that every summary has."""
    return {
        "run": run,
        "state": state,
        "command": "",
        "config": {"name": "", "tables": {}},
        "started": start_of(run),
        "seconds": 0.0,
        "convergence": {},
        "images": {"ok": 0, "no_features": 0, "failed": 0, "ignored": 0},
        "stages": [],
        "results": [],
        "retrieval": [],
        "notes": [],
        "failures": [],
        "workers": [],
    }


def driver_identity() -> Driver:
    process = psutil.Process()
    return {"host": socket.gethostname(), "boot": round(psutil.boot_time()), "pid": process.pid}


def write_heartbeat(store: Store, summary: RunSummary) -> None:
    store.write_record(f"runs/{summary['run']}/{HEARTBEAT}", summary)


def write_result(store: Store, summary: RunSummary) -> None:
    """Write a run's result. This is what makes a run finished, so its model and catalogue must be there."""
    store.write_record(f"runs/{summary['run']}/{RESULT}", summary)


def read_result(store: Store, run: str) -> RunSummary:
    return cast(RunSummary, store.require_record(f"runs/{run}/{RESULT}"))


def has_result(store: Store, run: str) -> bool:
    return files.exists(f"{store.root}/runs/{run}/{RESULT}")


def with_results(store: Store) -> list[str]:
    return [run for run in store.run_ids() if has_result(store, run)]


def summaries(store: Store) -> Iterator[RunSummary]:
    """Yield the runs' summaries, with the last to start first. Each is read only when it is asked for."""
    return filter(None, (read_summary(store, run) for run in store.run_ids()))


def read_summary(store: Store, run: str) -> RunSummary | None:
    """Read a run's summary. It is `None` for a run that died before its first heartbeat, or is being removed."""
    heartbeat, damage = None, None
    try:
        heartbeat = _with_true_state(_read(store, run, HEARTBEAT))
    except DamagedRecord as error:
        damage = error
    except FileNotFoundError:
        pass
    if heartbeat and heartbeat["state"] in ("running", REMOVED):
        return None if heartbeat["state"] == REMOVED else heartbeat

    try:
        return _read(store, run, RESULT)
    except DamagedRecord as error:
        damage = error
    except FileNotFoundError:
        had_result = heartbeat["state"] == "finished" if heartbeat else files.exists(f"{store.root}/runs/{run}/{MODEL}")
        if had_result:
            damage = damage or DamagedRecord(f"{store.root}/runs/{run}/{RESULT}")
    if damage:
        return (heartbeat or blank_summary(run, "damaged")) | {
            "state": "damaged",
            "error": str(damage),
            "damaged": damage.url,
        }
    return heartbeat


def has_stalled(store: Store, run: str) -> bool:
    """Whether a run's heartbeat has stopped.

    A finished run can stall too, between recording its result and becoming current.
    """
    with contextlib.suppress(FileNotFoundError, DamagedRecord):
        return _with_true_state(_read(store, run, HEARTBEAT))["state"] == "stalled"
    return False


def _read(store: Store, run: str, kind: str) -> RunSummary:
    return cast(RunSummary, store.read_record(f"runs/{run}/{kind}"))


def _with_true_state(heartbeat: RunSummary) -> RunSummary:
    """Correct the state in the heartbeat of a driver that has died or gone quiet, since it could not say so itself."""
    if heartbeat["state"] != "running":
        return heartbeat
    driver, here = heartbeat["driver"], driver_identity()
    same_machine = driver["host"] == here["host"] and abs(driver["boot"] - here["boot"]) < 5
    if same_machine and not _is_alive(driver["pid"]):
        return heartbeat | {
            "state": "failed",
            "error": "the driver died; the same command resumes",
            "seconds_left": None,
        }
    if (silence := time.time() - heartbeat["heartbeat"]) > STALLED_AFTER_SECONDS:
        return heartbeat | {
            "state": "stalled",
            "error": f"no heartbeat from the driver for {silence:,.0f} seconds",
            "seconds_left": None,
        }
    return heartbeat


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def named_summary(store: Store, run: str) -> RunSummary:
    """Read the summary of a run that the user has named."""
    summary = read_summary(store, run) if layout.is_run_id(run) else None
    if summary is None:
        raise InputError(f"{store.root} has no run {run!r}; its newest are {', '.join(store.run_ids()[:3]) or 'none'}")
    return summary


def model_run_of(summary: RunSummary) -> str:
    """Return the run that fitted this run's model."""
    return summary.get("model_run") or summary["run"]


def model_records(summary: RunSummary) -> list[str]:
    """Return the names of the records that a finished run answers from."""
    kinds = [MODEL] if summary["command"] == "export" else [MODEL, CATALOGUE]
    return [f"runs/{summary['run']}/{kind}" for kind in kinds]


def record_use(store: Store, run: str, purpose: str, outputs: Iterable[Output]) -> None:
    """Keep these outputs from `clean` for as long as the run is kept."""
    store.write_record(f"runs/{run}/uses/{purpose}.json", {"folders": sorted({output.folder for output in outputs})})


def use_records(store: Store, run: str) -> list[str]:
    return [f"runs/{run}/uses/{name}" for name in store.names_in(f"runs/{run}/uses", layout.USES)]


def newest_manifest(store: Store) -> Output | None:
    """Return the newest manifest, if its record can be read. It only saves work, so a run can do without it."""
    with contextlib.suppress(FileNotFoundError, DamagedRecord):
        return store.read_record(layout.HEAD)["manifest"]
    return None
