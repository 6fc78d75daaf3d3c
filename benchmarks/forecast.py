"""How well a run predicts its own end, as the dashboard would read it from the heartbeat."""

import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import COMMAND, compile_kernels, dataset
from benchmarks.scale import camera_like
from bovwdist.store import Store, runs
from bovwdist.store.summary import RunSummary


def _follow(images: Path, store: Path, stop_at: float = 2) -> list[RunSummary]:
    """A run's heartbeats, and its result. It is stopped once it has encoded `stop_at` of the images."""
    earlier, beats = Store(str(store)).run_ids(), {}
    with subprocess.Popen(
        [*COMMAND, "run", images, "--out", store], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as driver:
        while driver.poll() is None:
            time.sleep(0.5)
            if (newest := next(runs.summaries(Store(str(store))), None)) and newest["run"] not in earlier:
                beats[newest["seconds"]] = newest
                if any(row["name"] == "encode" and row["done"] >= stop_at * row["total"] for row in newest["stages"]):
                    driver.send_signal(signal.SIGTERM)
    return list(beats.values())


def _errors(beats: list[RunSummary]) -> str:
    length = beats[-1]["seconds"]
    judged = [beat for beat in beats if beat["state"] == "running" and beat["seconds"] >= length / 4]
    errors = [(beat["seconds"] + (beat["seconds_left"] or 0) - length) / length for beat in judged]
    return f"{length:.0f} s; from a quarter on, the predicted end is off by {min(errors):+.0%} to {max(errors):+.0%}"


def forecast(scratch: Path) -> Iterator[str]:
    """The predicted end of Corel-10K, of that when it is resumed, and of photos from a camera."""
    compile_kernels(scratch)
    yield f"Corel-10K: {_errors(_follow(dataset('corel10k'), scratch / 'whole'))}"
    _follow(dataset("corel10k"), scratch / "resumed", stop_at=0.6)
    yield f"resumed: {_errors(_follow(dataset('corel10k'), scratch / 'resumed'))}"
    yield f"camera: {_errors(_follow(camera_like(scratch / 'photos', 1000), scratch / 'camera'))}"
