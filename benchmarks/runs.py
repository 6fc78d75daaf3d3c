"""Whole commands, from an empty store, with the kernels already compiled."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import cv2

from benchmarks.harness import COMMAND, best_times, compile_kernels, dataset, folder, measure, run, versus

LINEAR = ("fisher-2017", "svm.kernel=linear")


def corel(scratch: Path) -> Iterator[str]:
    """Corel-10K end to end against VLFeat with scikit-learn; the same run again; and --help."""
    images, peers = dataset("corel10k"), folder("BOVWDIST_PEERS")
    compile_kernels(scratch)
    ours, again = (run([images], scratch / "store", *LINEAR, more=("--workers", 2)) for _ in range(2))
    yield f"ours: {ours}, accuracy {ours.output['results'][0]['accuracy']:.2%}"
    yield ", ".join(f"{stage['name']} {stage['seconds']:.1f}" for stage in ours.output["stages"])
    yield f"run again: {again.seconds:.2f} s"
    yield f"--help: {best_times([lambda: subprocess.run([*COMMAND, '--help'], capture_output=True)], 5)[0]:.2f} s"
    peer = measure([sys.executable, "fisher_baseline.py", images], cwd=peers)
    yield f"baseline: {peer}, accuracy {peer.output['accuracy']:.2%}"
    yield versus("end to end", ours.seconds, "baseline", peer.seconds)


def workers(scratch: Path) -> Iterator[str]:
    """Encoding Corel-10K with 2 workers against 1."""
    compile_kernels(scratch)
    two, one = (run([dataset("corel10k")], scratch / str(n), *LINEAR, more=("--workers", n)) for n in (2, 1))
    yield versus("2 workers", two.stage("encode"), "1 worker", one.stage("encode"))
    yield versus("the whole run", two.seconds, "1 worker", one.seconds)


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
