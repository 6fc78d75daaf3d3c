"""What a run would reuse and compute, and at what cost. Nothing is written."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from threadpoolctl import threadpool_limits

from bovwdist import pipeline
from bovwdist.classify.kernels import mapped_width
from bovwdist.cluster.connect import Placement
from bovwdist.cluster.engine import Engine
from bovwdist.cluster.local import default_workers
from bovwdist.cluster.progress import Progress
from bovwdist.cluster.tasks import Call, Job, Stage, Task
from bovwdist.config import Config
from bovwdist.encoding import Encoder
from bovwdist.errors import InputError, UnreadableImage
from bovwdist.features import describe, extract, is_stored
from bovwdist.features.descriptors import Descriptors
from bovwdist.settings import Channel, Variant
from bovwdist.stages import streaming
from bovwdist.stages.queries import pixels_of
from bovwdist.stages.scan import Survey
from bovwdist.stages.vectors import BLOCK_BYTES
from bovwdist.store import Store, UntouchedStore
from bovwdist.store.contents import read_all
from bovwdist.store.outputs import DamagedOutput
from bovwdist.vocabulary.gmm import Mixture
from bovwdist.vocabulary.kmeans import Codebook
from bovwdist.vocabulary.projection import Moments, Projection

_SAMPLE_IMAGES = 12
_WORKER_BYTES, _PREVIEW_BYTES = 400e6, 4500
# The steps of an estimate, and the stages that each covers.
_STEPS = {
    "read": ("inflate", "scan", "manifest", "inspect", "copies"),
    "vocabulary": ("extract", "sample", "vocabulary"),
    "encode": ("encode",),
    "classify": ("gram", "tune", "svm", "stream", "assess", "neighbors", "merge", "vote", "reference"),
    "index": ("projection", "index", "label", "compress", "pack", "retrieval"),
}


class _WorkRemains(Exception):
    def __init__(self, stage: Stage, tasks: int, share: float) -> None:
        self.stage, self.tasks, self.share = stage.name, tasks, share


class _Rehearsal(Engine):
    """Follows a run through the store, as far as the first task that is not there."""

    def _remaining(self, stage: Stage, tasks: Sequence[Task]) -> tuple[list[list[str]], list[Job]]:
        keys, jobs = super()._remaining(stage, tasks)
        if jobs:
            raise _WorkRemains(stage, len(jobs), len(jobs) / len(tasks))
        return keys, jobs

    def call(self, stage: Stage, calls: Sequence[Call]) -> NoReturn:
        raise _WorkRemains(stage, len(calls), 1)


def plan(store: Store, found: Survey, config: Config, workers: int | None) -> dict[str, Any]:
    """An output's address depends on its inputs' content, so reuse past the first missing stage cannot be known."""
    progress, remains = Progress(), None
    try:
        pipeline.fit_and_index(_Rehearsal(UntouchedStore(store.root), Placement(), progress), found, config)
    except _WorkRemains as first:
        remains = first
    except DamagedOutput as damage:
        remains = _WorkRemains(Stage(damage.output.stage, 0), 1, 1)
    stages = [
        {"name": row["name"], "reuse": row["reused"]}
        | {"compute": remains.tasks if remains and remains.stage == row["name"] else 0}
        for row in progress.snapshot()["stages"]
    ]
    steps, memory, workers = [], 0.0, workers or default_workers()
    if remains:
        with threadpool_limits(1):
            costs, memory = _estimate(found, config)
        names = list(_STEPS)
        for name in names[next(i for i, name in enumerate(names) if remains.stage in _STEPS[name]) :]:
            share = remains.share if name == remains.stage else 1
            seconds, size = (share * cost for cost in costs[name])
            steps.append({"name": name, "seconds": round(seconds / workers, 1), "bytes": round(size)})
    totals = {name: round(sum(step[name] for step in steps), 1) for name in ("seconds", "bytes")}
    return {
        "images": len(found.listing.files),
        "ignored": len(found.listing.ignored),
        "labels": found.labelling.scheme,
        "classes": len(set(found.labelling.labels) - {""}),
        "variants": len(config.variants),
        "workers": workers,
        "stages": stages,
        "steps": steps,
        "estimate": totals | {"memory_per_worker": round(memory)},
    }


def _timed(function: Callable[..., Any], inputs: Sequence[Any], *more: Any) -> tuple[list[Any], float]:
    """The results, and the mean seconds once the first call has loaded its kernels."""
    function(inputs[0], *more)
    started = time.perf_counter()
    results = [function(own, *more) for own in inputs]
    return results, (time.perf_counter() - started) / len(inputs)


def _estimate(found: Survey, config: Config) -> tuple[dict[str, np.ndarray], float]:
    """Core-seconds and bytes for each step, and a worker's memory."""
    first, files = config.variants[0], found.listing.files
    count, labelled = len(files), sum(map(bool, found.labelling.labels))
    chosen, contents = [files[index] for index in np.random.default_rng(0).permutation(count)[:_SAMPLE_IMAGES]], []
    for data in read_all(sorted(chosen, key=lambda file: (file.archive, file.offset)), first.limits):
        with contextlib.suppress(UnreadableImage):
            if isinstance(data, bytes):
                pixels_of(data, first.images.max_side, first.limits)
                contents.append(data)
    if not contents:
        raise InputError(f"none of {len(chosen)} sampled images could be read, such as {chosen[0].path}")
    images, decoding = _timed(pixels_of, contents, first.images.max_side, first.limits)
    square = np.ones((1024, 1024), np.float32)
    multiply = _timed(np.matmul, [square] * 3, square.copy())[1] / 1024**3  # seconds for one multiply-add

    costs = {name: np.zeros(2) for name in _STEPS}
    costs["read"] += (count * 1.5 * decoding, count * _PREVIEW_BYTES)
    costs["encode"] += (count * decoding, 0)
    widths = {}
    for channel in (channel for variant in config.variants for channel in variant.channels.values()):
        if (key := channel.model_dump_json()) not in widths:
            widths[key] = _add_channel(costs, channel, images, count, decoding, multiply)
    memory, seen = _WORKER_BYTES, Counter[str]()
    for variant in config.variants:
        width = sum(widths[channel.model_dump_json()] for channel in variant.channels.values())
        seen[key := variant.model_dump_json(exclude={"knn": {"k", "ties"}, "svm": {"c", "width"}})] += 1
        if seen[key] == 1:
            seconds, size, held = _classifier_cost(variant, labelled, width, multiply)
            costs["classify"] += (seconds, size)
            memory = max(memory, _WORKER_BYTES + held, _WORKER_BYTES + 2 * min(BLOCK_BYTES, 4 * count * width))
    short = first.search.dimensions
    costs["index"] += ((count + 6 * min(count, 10 * short)) * width * short * multiply, 4 * short * (count + width))
    return costs, memory


def _add_channel(
    costs: dict[str, np.ndarray],
    channel: Channel,
    images: Sequence[np.ndarray],
    count: int,
    decoding: float,
    multiply: float,
) -> int:
    """Time a channel under a vocabulary of the right size, whose words are merely sampled. Returns its length."""
    found, describing = _timed(describe, images, channel.features)
    if not (found := [own for own in found if len(own.rows)]):
        return 0
    settings, random = channel.vocabulary, np.random.default_rng(0)
    sample = Descriptors(*(np.concatenate([column[::7] for column in columns]) for columns in zip(*found, strict=True)))
    projection = Projection.fit(Moments.of(sample.rows), settings.pca, settings.whiten, settings.xy)
    rows = projection.apply(sample)[:, : projection.width]
    centres = rows[random.integers(len(rows), size=settings.words)]
    spread = np.tile(rows.var(axis=0) / 2 + 1e-6, (settings.words, 1))
    mixture = Mixture(centres, spread, np.full(settings.words, 1 / settings.words, np.float32))
    words = {"fisher": mixture, "mean": None}.get(channel.encoding.kind, Codebook(centres))
    encoder = Encoder(channel.encoding, projection, words)
    encoding = _timed(encoder.encode, found)[1]

    sampled = min(settings.words * settings.sample_per_word, count * np.mean([len(own.rows) for own in found]))
    rounds = 3 * multiply * sampled * projection.width * settings.words * settings.rounds
    costs["vocabulary"] += (rounds, 4 * sampled * sample.rows.shape[1])
    if is_stored(channel.features):
        size = np.mean([sum(part.nbytes for part in extract(image, channel.features)) for image in images[:3]])
        costs["vocabulary"] += (count * (decoding + describing), count * size)
        describing = 0
    costs["vocabulary"] += (min(count, settings.max_images) * describing, 0)
    costs["encode"] += (count * (describing + encoding), 4 * count * encoder.length)
    return encoder.length


def _classifier_cost(variant: Variant, count: int, width: int, multiply: float) -> tuple[float, float, float]:
    """Core-seconds, bytes stored and bytes held."""
    if variant.classifier == "knn":
        return count**2 / 2 * width * multiply * 2, 24 * count * variant.knn.k, 0
    width = mapped_width(width, variant.svm.kernel)
    if count > variant.svm.gram_limit:
        return 2 * streaming.PASSES * count * width * 1000 * multiply, 0, 0
    return count**2 / 2 * (width + 4000) * multiply, 2.5 * count**2, 4 * count**2
