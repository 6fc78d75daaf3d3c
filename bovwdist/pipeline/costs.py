"""What a run would cost, from timing a few of its images here. The figures are rough."""

import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bovwdist.artifacts.variant import Channel, Config
from bovwdist.artifacts.vectors import BLOCK_BYTES
from bovwdist.encoding.encoder import Encoder
from bovwdist.engine.tasks import Stage
from bovwdist.errors import InputError, UnreadableImage
from bovwdist.features.descriptors import Descriptors
from bovwdist.inputs.contents import read_all
from bovwdist.inputs.decoding.decode import gray_from_jpeg
from bovwdist.inputs.decoding.pixels import pixels_of
from bovwdist.inputs.survey import Survey
from bovwdist.matching.regions import find_regions
from bovwdist.pipeline.description import INSPECT_FIRST_MAX_IMAGES
from bovwdist.retrieval.modes.objects import ObjectSearch
from bovwdist.retrieval.objects.tree import SAMPLE_PER_WORD, words_for
from bovwdist.sizes import PREVIEW_SIDE
from bovwdist.stages.assess import ASSESS
from bovwdist.stages.encoding import ENCODE
from bovwdist.stages.extraction import EXTRACT
from bovwdist.stages.index import INDEX, MOST_ANCHORS, PROJECT, PROJECTION, SMOOTHING, is_smoothed
from bovwdist.stages.inspection import INSPECT, thumbnail_of
from bovwdist.stages.inverted_file import POSTINGS, WORDS
from bovwdist.stages.linking import ALIGN
from bovwdist.stages.proposing import DESCRIBE, MATCH
from bovwdist.stages.retrieval import OBJECT_QUERIES, RETRIEVAL
from bovwdist.stages.sampling import SAMPLE
from bovwdist.stages.vocabulary import VOCABULARY
from bovwdist.store.columns import File, in_reading_order
from bovwdist.vocabulary.projection import Moments, Projection
from bovwdist.vocabulary.words import block_statistics

Value = TypeVar("Value")
_TIMED_IMAGES = 12
_IDLE_WORKER_BYTES, _PREVIEW_BYTES = 400e6, 4500
_FLOAT_BYTES = 4
_ENTRY_BYTES = 21  # of the inverted file
_SIGNING = 2000  # multiply-adds for a keypoint, and for each branch of the tree of words


@dataclass
class Costs:
    core_seconds: defaultdict[Stage, float] = field(default_factory=lambda: defaultdict(float))
    bytes: defaultdict[Stage, float] = field(default_factory=lambda: defaultdict(float))
    worker_memory: float = _IDLE_WORKER_BYTES

    def add(self, stage: Stage, seconds: float = 0, stored: float = 0, held: float = 0) -> None:
        self.core_seconds[stage] += seconds
        self.bytes[stage] += stored
        self.worker_memory = max(self.worker_memory, _IDLE_WORKER_BYTES + held)


class Workload(NamedTuple):
    """The facts of a survey that an estimate needs."""

    timed: list[File]
    images: int
    labelled: int  # none, if there are too few classes for a classifier
    classes: int

    @classmethod
    def of(cls, survey: Survey, timed_images: int = _TIMED_IMAGES) -> "Workload":
        listed, classes = survey.listing.files, survey.class_count
        chosen = [listed[index] for index in np.random.default_rng(0).permutation(len(listed))[:timed_images]]
        labelled = sum(map(bool, survey.labelling.labels)) if classes > 1 else 0
        return cls(in_reading_order(chosen), len(listed), labelled, classes)


class _Bench(NamedTuple):
    """A few decoded images of the collection, and this machine's pace."""

    images: Sequence[np.ndarray]
    image_count: int  # of the whole collection
    decode_seconds: float
    multiply_add_seconds: float


def estimate(workload: Workload, config: Config, times_networks: bool = True) -> Costs:
    """Estimate what a run will cost.

    Without `times_networks`, a channel that needs files of its own counts for nothing.
    """
    costs, bench, first = Costs(), _set_up_bench(workload, config), config.variants[0]
    count = bench.image_count
    costs.add(INSPECT, 1.5 * count * bench.decode_seconds, stored=count * _PREVIEW_BYTES)
    if count > INSPECT_FIRST_MAX_IMAGES or first.images.max_side > PREVIEW_SIDE:  # or else inspection keeps the pixels
        costs.add(ENCODE, count * bench.decode_seconds)
    if workload.labelled:
        _add_grouping(costs, bench)
    channels = dict.fromkeys(channel for variant in config.variants for channel in variant.channels.values())
    lengths = {
        channel: _add_channel(costs, channel, bench) if times_networks or not channel.features.needs_files else 0
        for channel in channels
    }

    distinct = {
        (variant.seed, variant.split, *variant.channels.values(), variant.classifier.sharing_key()): variant
        for variant in config.variants
    }
    for variant in distinct.values():
        width = sum(lengths[channel] for channel in variant.channels.values())
        cost = variant.classifier.cost(workload.labelled, width, workload.classes)
        two_blocks = 2 * min(BLOCK_BYTES, _FLOAT_BYTES * count * width)
        costs.add(ASSESS, stored=cost.stored_bytes, held=max(cost.held_bytes, two_blocks))
        for stage, multiply_adds in cost.multiply_adds.items():
            costs.add(stage, multiply_adds * bench.multiply_add_seconds)

    dimensions = first.search.dimensions
    row_seconds = width * dimensions * bench.multiply_add_seconds
    costs.add(PROJECTION, 6 * min(count, 10 * dimensions) * row_seconds)  # as six passes over its sample
    projecting = PROJECT if is_smoothed(first.search, count) else INDEX
    costs.add(projecting, count * row_seconds, stored=_FLOAT_BYTES * dimensions * (count + width))
    if projecting == PROJECT:
        anchors = min(count, MOST_ANCHORS)
        costs.add(SMOOTHING, anchors**2 * dimensions * bench.multiply_add_seconds)
        costs.add(INDEX, count * anchors * dimensions * bench.multiply_add_seconds, _FLOAT_BYTES * dimensions * count)
    if first.object_search:
        _add_inverted_file(costs, first.object_search, bench, workload.labelled)
    return costs


def _set_up_bench(workload: Workload, config: Config) -> _Bench:
    decode = partial(pixels_of, max_side=config.variants[0].images.max_side, limits=config.limits)
    readable = []
    for data in read_all(workload.timed, config.limits):
        with contextlib.suppress(UnreadableImage):
            if isinstance(data, bytes):
                decode(data)
                readable.append(data)
    if not readable:
        raise InputError(
            f"none of {len(workload.timed)} sampled images could be read, such as {workload.timed[0].path}"
        )
    images, decode_seconds = _timed(decode, readable)

    square = np.ones((1024, 1024), np.float32)
    _, product_seconds = _timed(square.copy().__matmul__, [square] * 3)
    return _Bench(images, workload.images, decode_seconds, product_seconds / 1024**3)


def _add_grouping(costs: Costs, bench: _Bench) -> None:
    """Add the finding of related images. Matching and aligning cost a share of what describing the regions does."""
    thumbnails = [thumbnail_of(image) for image in bench.images]
    regions, seconds = _timed(lambda jpeg: find_regions(gray_from_jpeg(jpeg)), thumbnails)
    count, region_bytes = bench.image_count, sum(array.nbytes for array in regions[0])
    costs.add(DESCRIBE, count * seconds, stored=count * region_bytes)
    costs.add(MATCH, count * seconds / 5, stored=count * region_bytes)
    costs.add(ALIGN, count * seconds / 2)


def _add_channel(costs: Costs, channel: Channel, bench: _Bench) -> int:
    """Returns the length of its vectors."""
    count, settings = bench.image_count, channel.vocabulary
    described, describe_seconds = _timed(channel.features.describe, bench.images)
    if not (described := [found for found in described if len(found.rows)]):
        return 0
    encoder = _stand_in_encoder(channel, described)
    _, encode_seconds = _timed(encoder.encode, described)

    descriptor_count = count * float(np.mean([len(found.rows) for found in described]))
    sampled = min(settings.words * settings.sample_per_word, descriptor_count)
    multiply_adds = 3 * sampled * encoder.projection.width * settings.words * settings.rounds
    sample_bytes = _FLOAT_BYTES * sampled * described[0].rows.shape[1]
    costs.add(VOCABULARY, multiply_adds * bench.multiply_add_seconds, sample_bytes)

    if channel.features.is_stored:
        stored = [channel.features.extract(image) for image in bench.images[:3]]
        stored_bytes = float(np.mean([found.rows.nbytes + found.points.nbytes for found in stored]))
        costs.add(EXTRACT, count * (bench.decode_seconds + describe_seconds), count * stored_bytes)
    else:
        costs.add(SAMPLE, min(count, settings.max_images) * describe_seconds)
        costs.add(ENCODE, count * describe_seconds)
    costs.add(ENCODE, count * encode_seconds, channel.encoding.stored_bits / 8 * count * encoder.length)
    return encoder.length


def _add_inverted_file(costs: Costs, mode: ObjectSearch, bench: _Bench, labelled: int) -> None:
    count = bench.image_count
    found, extract_seconds = _timed(mode.extractor.extract, bench.images[:3])
    keypoints = count * float(np.mean([len(each.rows) for each in found]))
    words = mode.words or words_for(count)
    signing_seconds = _SIGNING * math.sqrt(words) * bench.multiply_add_seconds
    costs.add(WORDS, 2 * min(keypoints, SAMPLE_PER_WORD * words) * signing_seconds)
    costs.add(POSTINGS, keypoints * signing_seconds, stored=_ENTRY_BYTES * keypoints)
    costs.add(RETRIEVAL, 6 * min(labelled, OBJECT_QUERIES) * extract_seconds)


def _stand_in_encoder(channel: Channel, described: Sequence[Descriptors]) -> Encoder:
    """Make an encoder of the right size for timing. Its words are descriptors that are merely drawn."""
    settings, words_class = channel.vocabulary, channel.encoding.words_class
    sample = Descriptors.joined([found.take(np.s_[::7]) for found in described])
    projection = Projection.fit(
        Moments.of(sample.rows), settings.pca, settings.whiten, settings.xy, channel.mirror_order
    )
    if words_class is None:
        return Encoder(channel.encoding, projection, None)
    rows = projection.apply(sample)
    centres = rows[np.random.default_rng(0).integers(len(rows), size=settings.words), : projection.width]
    return Encoder(channel.encoding, projection, words_class.starting_at(centres, partial(block_statistics, rows)))


def _timed(function: Callable[[Any], Value], inputs: Sequence[Any]) -> tuple[list[Value], float]:
    """Return the results, and the mean seconds once the first call has loaded its kernels."""
    function(inputs[0])
    started = time.perf_counter()
    results = [function(item) for item in inputs]
    return results, (time.perf_counter() - started) / len(inputs)
