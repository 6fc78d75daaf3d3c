"""What the driver and the scheduler cost when the work itself costs nothing."""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.harness import measure
from bovwdist.artifacts.split import Split
from bovwdist.artifacts.vectors import Encoded
from bovwdist.encoding.base import Encoding
from bovwdist.engine import executor as engine_module
from bovwdist.engine.executor import Engine
from bovwdist.engine.progress import Progress
from bovwdist.engine.tasks import Job
from bovwdist.evaluation.splits import partition, split_hashes
from bovwdist.inputs.labels.labelling import label_images
from bovwdist.inputs.listing import Listing
from bovwdist.inputs.survey import Survey
from bovwdist.launch.connect import Placement
from bovwdist.settings import Features, Limits
from bovwdist.stages.encoding import EncodeRequest, encode
from bovwdist.stages.extraction import Describer
from bovwdist.stages.index import project
from bovwdist.stages.inspection import inspect
from bovwdist.stages.sampling import some_rows
from bovwdist.stages.scan import scan
from bovwdist.store import Store
from bovwdist.store.arrays import ArraySpec
from bovwdist.store.columns import File, Files
from bovwdist.store.outputs import Output, Result


def ten_million(scratch: Path) -> Iterator[str]:
    """The driver's and scheduler's time for 1 and 10 million images, with the work stubbed out."""
    for count in (1_000_000, 10_000_000):
        done = measure([sys.executable, "-m", "benchmarks.overhead", scratch / str(count), count])
        total = sum(done.output.values())
        yield f"{count:,}: {total:.0f} s of the driver's CPU, {1e6 * total / count:.1f} µs an image; {done}"
        yield ", ".join(f"{step} {seconds:.1f}" for step, seconds in done.output.items())


class _Idle(Job):
    """Travels through the scheduler like the real task, and answers with a receipt for nothing."""

    def __call__(self) -> Sequence[Output]:
        if self.stage == "scan":
            self.function = _random_ids
        if self.stage in ("scan", "manifest"):
            return super().__call__()
        specs, info = {"vectors": ArraySpec((256, 8192), "float32", 32, False, "0" * 32)}, {"failed": [], "empty": []}
        cost = {"started": 0, "seconds": 0, "worker": ""}
        return [Output(self.store.root, self.stage, key, "0" * 8, key, specs, info, [], cost) for key in self.keys]


def _random_ids(batch: Files, *_: object) -> object:
    return Result(
        {"ids": np.random.default_rng(batch.stamps[0]).integers(256, size=(len(batch), 16), dtype=np.uint8)},
        {"failed": []},
    )


def _rehearse(root: str, count: int) -> dict[str, float]:
    """The steps whose cost grows with the collection. The scheduler is in this process, and is counted."""
    engine_module.Job, seconds, limits, clock = _Idle, {}, Limits(), [0.0]

    def lap(name: str) -> None:
        seconds[name], clock[0] = time.process_time() - clock[0], time.process_time()

    listing = Listing({"/images": [File(f"/images/class{n % 100}/{n}.jpg", 9000, n + 1) for n in range(count)]})
    (store := Store(root)).mark()
    clock[0] = time.process_time()
    found = Survey(["/images"], "auto", listing, label_images(listing.sources, "auto"))
    lap("labels")
    with Engine(store, Placement(), Progress()) as engine:
        manifest = scan(engine, found, limits)
        lap("scan")
        collection = inspect(engine, manifest, limits)
        lap("inspect")
        split = partition(collection.labels, split_hashes(manifest.ids, 0), manifest.sides, Split())
        some_rows(manifest, split.trainable, 2000, 0)
        lap("split")
        requests = [EncodeRequest(Describer(Features(step=n), 640, {}), Encoding(), manifest.output) for n in (1, 2, 3)]
        vectors = Encoded.of(collection, encode(engine, collection, requests), (1, 1, 1))
        lap("encode")
        project(engine, vectors, manifest.output)
        lap("index")
        for block in vectors.blocks(np.flatnonzero(vectors.described), 1024):
            assert block.digest
        lap("blocks")
    return seconds


if __name__ == "__main__":
    from benchmarks import overhead  # workers must find these classes under the module's own name

    print(json.dumps(overhead._rehearse(sys.argv[1], int(sys.argv[2]))))
