"""Whole commands, from an empty store, with the kernels already compiled."""

import subprocess
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import median

import cv2

from benchmarks.harness import COMMAND, Finished, best_times, compile_kernels, dataset, folder, measure, run, versus

LINEAR = ("fisher-2017", "svm.kernel=linear")
_TURNS = 3


def _corel_in_cache() -> Path:
    """Whoever ran first would otherwise pay for the disk."""
    for path in (images := dataset("corel10k")).iterdir():
        path.read_bytes()
    return images


def corel(scratch: Path) -> Iterator[str]:
    """Corel-10K end to end against VLFeat with scikit-learn, in turns; the same run again; and --help."""
    peers, ours, theirs = folder("BOVWDIST_PEERS"), [], []
    compile_kernels(scratch)
    for turn in range(_TURNS):
        ours.append(run([_corel_in_cache()], store := scratch / str(turn), *LINEAR, more=("--workers", 2)))
        yield f"ours: {ours[-1]}, accuracy {ours[-1].output['results'][0]['accuracy']:.2%}; {ours[-1].stages}"
        theirs.append(measure([sys.executable, "fisher_baseline.py", _corel_in_cache()], cwd=peers))
        yield f"baseline: {theirs[-1]}, accuracy {theirs[-1].output['accuracy']:.2%}"
    yield versus("median", median(own.seconds for own in ours), "baseline", median(own.seconds for own in theirs))
    again = [run([_corel_in_cache()], store, *LINEAR, more=("--workers", 2)).seconds for _ in range(_TURNS)]
    yield f"run again: {median(again):.2f} s"
    yield f"--help: {best_times([lambda: subprocess.run([*COMMAND, '--help'], capture_output=True)], 5)[0]:.2f} s"


def workers(scratch: Path) -> Iterator[str]:
    """Encoding Corel-10K with 2 workers against 1, in turns."""
    compile_kernels(scratch)
    done: dict[int, list[Finished]] = {2: [], 1: []}
    for turn, count in product(range(_TURNS), done):
        done[count].append(run([_corel_in_cache()], scratch / f"{turn}-{count}", *LINEAR, more=("--workers", count)))
    two, one = (median(own.stage("encode") for own in runs) for runs in done.values())
    yield versus("2 workers", two, "1 worker", one)
    two, one = (median(own.seconds for own in runs) for runs in done.values())
    yield versus("the whole run", two, "1 worker", one)


def keypoints(scratch: Path) -> Iterator[str]:
    """Keypoint SIFT of 2,500 Corel images into Zarr on one worker, against a bare OpenCV loop that stores nothing."""
    paths, sift = sorted(dataset("corel10k").iterdir())[::4], cv2.SIFT.create()
    cv2.setNumThreads(1)

    def bare() -> None:
        for path in paths:
            sift.detectAndCompute(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), None)

    ours, theirs = [], []
    for turn in "ab":
        done = run(paths, scratch / turn, "knn-2012", "vocabulary.words=50", more=("--labels", "none", "--workers", 1))
        ours.append(done.stage("extract"))
        theirs += best_times([bare], 1)
    yield versus("extract", min(ours), "bare loop", min(theirs))
