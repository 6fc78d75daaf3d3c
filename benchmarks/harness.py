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

import psutil

Benchmark = Callable[[Path], Iterator[str]]  # from a scratch folder to lines of results
COMMAND = [sys.executable, "-m", "bovwdist"]

for _handicap in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_handicap, None)


class Unavailable(Exception):
    pass


def folder(variable: str) -> Path:
    if variable not in os.environ:
        raise Unavailable(variable)
    return Path(os.environ[variable]).resolve()


def dataset(name: str) -> Path:
    return folder("BOVWDIST_DATA") / name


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
    output: Any

    def __str__(self) -> str:
        return f"{self.seconds:,.1f} s, largest process {self.peak_bytes / 1e9:.2f} GB"

    @property
    def stages(self) -> str:
        return ", ".join(f"{stage['name']} {stage['seconds']:.1f}" for stage in self.output["stages"])

    def stage(self, name: str) -> float:
        return next(stage["seconds"] for stage in self.output["stages"] if stage["name"] == name)


def measure(command: Sequence[object], cwd: Path | None = None) -> Finished:
    """Run a command that prints JSON."""
    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        process = psutil.Popen(list(map(str, command)), cwd=cwd, stdout=out, stderr=errors)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, OSError):
                peak = max(peak, *map(_high_water_mark, [process, *process.children(recursive=True)]))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.25)
        seconds = time.perf_counter() - started
        out.seek(0), errors.seek(0)
        if process.wait():
            raise RuntimeError(errors.read().decode()[-3000:])
        return Finished(seconds, peak, json.loads(out.read()))


def _high_water_mark(process: psutil.Process) -> int:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next((1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM")), 0)


def bovwdist(*arguments: object) -> Finished:
    return measure([*COMMAND, *arguments, "--json"])


def run(images: Sequence[Path], store: Path, config: str, *settings: str, more: Sequence[object] = ()) -> Finished:
    flags = [part for setting in settings for part in ("--set", setting)]
    return bovwdist("run", *images, "--out", store, "--config", config, *flags, *more)


def compile_kernels(scratch: Path) -> None:
    subprocess.run([*COMMAND, "demo", "--out", scratch / "demo"], capture_output=True, check=True)


def size_of(store: Path) -> str:
    return f"{sum(path.stat().st_size for path in store.rglob('*') if path.is_file()) / 1e9:.2f} GB"
