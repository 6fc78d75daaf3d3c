"""BOVWDIST_DATA names the datasets' folder. A benchmark is skipped if its dataset or its peer is missing."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import (
    distractors,
    forecast,
    kernels,
    latency,
    loop,
    million,
    network,
    neural,
    overhead,
    quality,
    replay,
    runs,
    scale,
    tars,
    trust,
)
from benchmarks.harness import Benchmark, Unavailable

AGAINST_PEERS: list[Benchmark] = [
    kernels.fisher,
    kernels.kmeans,
    kernels.gmm,
    kernels.neighbours,
    runs.keypoints,
    runs.workers,
    runs.corel,
]
OTHERS: list[Benchmark] = [
    quality.tables,
    quality.shoes,
    quality.photos,
    quality.objects,
    quality.leaks,
    trust.related,
    trust.unknown,
    trust.unknown_neural,
    trust.few_labels,
    loop.loop,
    neural.neural,
    neural.patches,
    neural.neural_objects,
    forecast.forecast,
    quality.duplicates,
    distractors.distractors,
    runs.colmap,
    scale.camera,
    scale.large_photos,
    scale.leave_one_out,
    million.million,
    tars.million_files,
    scale.paper_size,
    scale.ten_times,
    overhead.ten_million,
    replay.many_workers,
    replay.paper_workers,
    network.namespaces,
    latency.round_trips,
]


def main() -> None:
    known = {benchmark.__name__.replace("_", "-"): benchmark for benchmark in AGAINST_PEERS + OTHERS}
    listing = "\n".join(f"  {name:15}{benchmark.__doc__}" for name, benchmark in known.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=listing,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", help="by default, those up to corel")
    names = parser.parse_args().names or list(known)[: len(AGAINST_PEERS)]
    if unknown := set(names) - known.keys():
        parser.error(f"there is no benchmark {min(unknown)}")
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                for line in known[name](Path(scratch)):
                    print(f"{name}: {line}", flush=True)
            except Unavailable as reason:
                print(f"{name}: skipped, for lack of {reason}", flush=True)


if __name__ == "__main__":
    main()
