"""What the driver and the scheduler cost when the work itself costs nothing."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.harness import CpuClock, measure, module_command
from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.vectors import Encoded
from bovwdist.config.loading import load_config
from bovwdist.engine import executor
from bovwdist.engine.progress import Progress
from bovwdist.engine.tasks import Assignment
from bovwdist.evaluation.splits import partition, split_hashes
from bovwdist.inputs.contents import ID_BYTES
from bovwdist.inputs.labels.labelling import label_images
from bovwdist.inputs.listing import Listing
from bovwdist.inputs.survey import Survey
from bovwdist.launch.connect import Placement
from bovwdist.settings import Limits, SplitSettings
from bovwdist.stages.encoding import encode
from bovwdist.stages.extraction import Extracted
from bovwdist.stages.index import project
from bovwdist.stages.sampling import draw_distinct_rows
from bovwdist.stages.scan import scan
from bovwdist.store import Store
from bovwdist.store.arrays import ArraySpec
from bovwdist.store.columns import File, Files
from bovwdist.store.outputs import Output, Result

IMAGE_COUNTS = (1_000_000, 10_000_000)
_CLASSES = 100
_FILE_BYTES = 9000


def ten_million(scratch: Path) -> Iterator[str]:
    """The driver's and scheduler's time for 1 and 10 million images, with the work stubbed out."""
    for count in IMAGE_COUNTS:
        done = measure(module_command("benchmarks.overhead", scratch / str(count), count))
        total = sum(done.output.values())
        yield f"{count:,}: {total:.0f} s of the driver's CPU, {1e6 * total / count:.1f} µs an image; {done}"
        yield ", ".join(f"{step} {seconds:.1f}" for step, seconds in done.output.items())


class _StubAssignment(Assignment):
    """Travels through the scheduler like the real task, and answers with a receipt for nothing."""

    def __call__(self) -> list[Output]:
        [stage, *_] = (stage.name for stage in self.stages)
        if stage == "scan":
            self.function = _random_ids
        if stage in ("scan", "manifest"):  # the driver reads their arrays
            return super().__call__()
        return [self._receipt(address.stage.name, address.key) for address in self.addresses]

    def _receipt(self, stage: str, key: str) -> Output:
        return Output(
            self.store.root,
            stage,
            key,
            attempt="0" * 8,
            digest=key,
            specs={"vectors": ArraySpec((256, 8192), "float32", 32, False, "0" * 32)},
            info={"failed": [], "empty": []},
            gaps=[],
            cost={"started": 0, "seconds": 0, "worker": ""},
        )


def _random_ids(batch: Files, *_: object) -> Result:
    ids = np.random.default_rng(batch.stamps[0]).integers(256, size=(len(batch), ID_BYTES), dtype=np.uint8)
    return Result({"ids": ids}, {"failed": []})


def time_steps(root: str, count: int) -> dict[str, float]:
    """CPU seconds of the steps whose cost grows with the collection. The scheduler is in this process, and counts."""
    files = [File(f"/images/class{number % _CLASSES}/{number}.jpg", _FILE_BYTES, number + 1) for number in range(count)]
    listing = Listing({"/images": files})
    limits = Limits()
    # Three vectors for each image, as the default preset's channels give.
    variants = load_config("fisher-2017", ["features.step=[1,2,3]", "svm.kernel=linear"]).variants
    store = Store(root)
    store.mark()

    clock = CpuClock()
    survey = Survey(["/images"], "auto", listing, label_images(listing.sources, "auto"))
    clock.lap("labels")
    with (
        mock.patch.object(executor, "Assignment", _StubAssignment),
        executor.Engine(store, Placement(), Progress()) as engine,
    ):
        manifest = scan(engine, survey, limits)
        clock.lap("scan")
        collection = Collection(manifest, {}, limits)
        parts = partition(collection.labels, split_hashes(manifest.ids, 0), manifest.subsets, SplitSettings())
        draw_distinct_rows(manifest, parts.trainable, most=2000, seed=0)
        clock.lap("split")
        any_output = manifest.output  # stands in for vocabularies and the projection, which no stub reads
        recipes = [(variant, dict.fromkeys(variant.channels, any_output)) for variant in variants]
        collection, encoded = encode(engine, collection, list(collection.shards()), Extracted({}), recipes)
        channels = [channel for [channel] in encoded]
        vectors = Encoded.of(collection, channels, scales=[1] * len(channels))
        clock.lap("encode")
        project(engine, vectors, any_output, None)
        clock.lap("index")
        for block in vectors.blocks(np.flatnonzero(vectors.described), most_rows=1024):
            assert block.digest
        clock.lap("blocks")
    return clock.seconds


if __name__ == "__main__":
    from benchmarks import overhead  # workers cannot find classes under the name __main__

    print(json.dumps(overhead.time_steps(sys.argv[1], int(sys.argv[2]))))
