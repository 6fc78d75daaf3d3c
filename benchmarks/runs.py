"""Whole commands, from an empty store, with the kernels already compiled."""

import importlib.util
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

import cv2

from benchmarks.harness import (
    COMMAND,
    Finished,
    Unavailable,
    best_times,
    compile_kernels,
    dataset,
    measure,
    module_command,
    require_vlfeat,
    run,
    versus,
)

TURNS = 3


def corel(scratch: Path) -> Iterator[str]:
    """Corel-10K end to end against VLFeat with scikit-learn, in turns; the same run again; and --help."""
    require_vlfeat()
    compile_kernels(scratch)
    ours = []
    theirs = []
    for turn in range(TURNS):
        ours.append(_run_corel(scratch / str(turn), workers=2))
        yield f"ours: {ours[-1]}, accuracy {ours[-1].accuracy:.2%}; {ours[-1].stages}"
        theirs.append(measure(module_command("benchmarks.peers.fisher_baseline", _corel_in_cache())))
        yield f"baseline: {theirs[-1]}, accuracy {theirs[-1].output['accuracy']:.2%}"
    yield versus("median", _median_seconds(ours), "baseline", _median_seconds(theirs))

    last_store = scratch / str(TURNS - 1)
    again = [_run_corel(last_store, workers=2) for _ in range(TURNS)]
    yield f"run again: {_median_seconds(again):.2f} s"
    [help_seconds] = best_times([lambda: subprocess.run([*COMMAND, "--help"], capture_output=True)], repeats=5)
    yield f"--help: {help_seconds:.2f} s"


def workers(scratch: Path) -> Iterator[str]:
    """Encoding Corel-10K with 2 workers against 1, in turns."""
    compile_kernels(scratch)
    with_two = []
    with_one = []
    for turn in range(TURNS):
        with_two.append(_run_corel(scratch / f"{turn}-2", workers=2))
        with_one.append(_run_corel(scratch / f"{turn}-1", workers=1))
    yield versus("2 workers", _median_seconds(with_two, "encode"), "1 worker", _median_seconds(with_one, "encode"))
    yield versus("the whole run", _median_seconds(with_two), "1 worker", _median_seconds(with_one))


def keypoints(scratch: Path) -> Iterator[str]:
    """Keypoint SIFT of 2,500 Corel images into Zarr on one worker, against a bare OpenCV loop that stores nothing."""
    paths = sorted(dataset("corel10k").iterdir())[::4]
    sift = cv2.SIFT.create()
    cv2.setNumThreads(1)

    def bare_loop() -> None:
        for path in paths:
            sift.detectAndCompute(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), None)

    ours = []
    theirs = []
    for turn in range(2):
        flags = ("--labels", "none", "--workers", 1)
        ours.append(run(paths, scratch / str(turn), "knn-2012", "vocabulary.words=50", flags=flags).stage("extract"))
        theirs += best_times([bare_loop], repeats=1)
    yield versus("extract", min(ours), "bare loop", min(theirs))


def colmap(_: Path) -> Iterator[str]:
    """COLMAP's vocabulary-tree search alone, on the buildings and the logos. Needs pycolmap."""
    if not importlib.util.find_spec("pycolmap"):
        raise Unavailable("pycolmap")
    for name in ("buildings", "logos"):
        figures = measure(module_command("benchmarks.peers.colmap_search", dataset(name))).output
        yield f"{name}: " + ", ".join(f"{figure} {value}" for figure, value in figures.items())


def _run_corel(store: Path, workers: int) -> Finished:
    return run([_corel_in_cache()], store, "fisher-2017", "svm.kernel=linear", flags=("--workers", workers))


def _corel_in_cache() -> Path:
    """Whoever ran first would otherwise pay for the disk."""
    images = dataset("corel10k")
    for path in images.iterdir():
        path.read_bytes()
    return images


def _median_seconds(runs: Sequence[Finished], stage: str | None = None) -> float:
    return median(done.stage(stage) if stage else done.seconds for done in runs)
