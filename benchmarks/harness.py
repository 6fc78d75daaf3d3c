"""Finding data and peers, and timing functions and whole commands."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from benchmarks.peers import vlfeat

Benchmark = Callable[[Path], Iterator[str]]  # from a scratch folder to lines of results
COMMAND = [sys.executable, "-m", "bovwdist"]
_POLL_SECONDS = 0.25
_SHOWN_ERROR_CHARACTERS = 3000

# These would keep the peers' BLAS from choosing its fastest kernels.
for _variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_variable, None)


class Unavailable(Exception):
    """Names what a benchmark needs and this machine lacks."""


def dataset(name: str) -> Path:
    if "BOVWDIST_DATA" not in os.environ:
        raise Unavailable("BOVWDIST_DATA")
    folder = Path(os.environ["BOVWDIST_DATA"]).resolve() / name
    if not folder.is_dir():
        raise Unavailable(f"the dataset {name}")
    return folder


def require_vlfeat() -> None:
    try:
        vlfeat.library()
    except OSError:
        raise Unavailable("libvlfeat1") from None


def shuffled(paths: Sequence[Path], random: np.random.Generator) -> list[Path]:
    return [paths[index] for index in random.permutation(len(paths))]


class CpuClock:
    """This process's CPU time, step by step."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._last_lap = time.process_time()

    def lap(self, step: str) -> None:
        now = time.process_time()
        self.seconds[step] = now - self._last_lap
        self._last_lap = now


def best_times(functions: Sequence[Callable[[], Any]], repeats: int) -> list[float]:
    """The functions take turns, so that a noisy moment falls on all alike."""
    times = [float("inf")] * len(functions)
    for _ in range(repeats):
        for index, function in enumerate(functions):
            started = time.perf_counter()
            function()
            times[index] = min(times[index], time.perf_counter() - started)
    return times


def versus(work: str, ours: float, peer: str, theirs: float) -> str:
    scale, unit = (1000, "ms") if ours < 1 else (1, "s")
    return f"{work}: {ours * scale:,.1f} {unit}; {peer} {theirs * scale:,.1f} {unit}; {theirs / ours:.2f} times"


class Finished(NamedTuple):
    seconds: float
    peak_bytes: int  # of the largest process
    output: Any  # the JSON that it printed

    def __str__(self) -> str:
        return f"{self.seconds:,.1f} s, largest process {self.peak_bytes / 1e9:.2f} GB"

    @property
    def accuracy(self) -> float:
        return self.output["results"][0]["accuracy"]

    @property
    def stages(self) -> str:
        return ", ".join(f"{stage['name']} {stage['seconds']:.1f}" for stage in self.output["stages"])

    def stage(self, name: str) -> float:
        return next(stage["seconds"] for stage in self.output["stages"] if stage["name"] == name)


def module_command(module: str, *arguments: object) -> list[object]:
    return [sys.executable, "-m", module, *arguments]


def measure(command: Sequence[object]) -> Finished:
    """Run a command that prints JSON."""
    started = time.perf_counter()
    peak_bytes = 0
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        process = psutil.Popen(list(map(str, command)), stdout=stdout, stderr=stderr)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, OSError):  # a process may end while it is looked at
                peak_bytes = max(peak_bytes, *map(_peak_bytes, [process, *process.children(recursive=True)]))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(_POLL_SECONDS)
        seconds = time.perf_counter() - started
        if process.wait() != 0:
            stderr.seek(0)
            raise RuntimeError(stderr.read().decode()[-_SHOWN_ERROR_CHARACTERS:])
        stdout.seek(0)
        return Finished(seconds, peak_bytes, json.loads(stdout.read()))


def _peak_bytes(process: psutil.Process) -> int:
    for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
        if line.startswith("VmHWM"):
            return 1024 * int(line.split()[1])
    return 0


def bovwdist(*arguments: object) -> Finished:
    return measure([*COMMAND, *arguments, "--json"])


def run(images: Sequence[Path], store: Path, config: str, *settings: str, flags: Sequence[object] = ()) -> Finished:
    overrides = [part for setting in settings for part in ("--set", setting)]
    return bovwdist("run", *images, "--out", store, "--config", config, *overrides, *flags)


def search_map(store: Path, folder: Path) -> float:
    """The mean average precision for the folder's `queries`, by its `truth.csv`."""
    asked = bovwdist("evaluate", store, folder / "queries", "--truth", folder / "truth.csv")
    return asked.output["retrieval"][0]["map"]


def compile_kernels(scratch: Path) -> None:
    subprocess.run([*COMMAND, "demo", "--out", scratch / "demo"], capture_output=True, check=True)


def size_of(store: Path) -> str:
    return f"{sum(path.stat().st_size for path in store.rglob('*') if path.is_file()) / 1e9:.2f} GB"
