"""What a run would cost, from timing a few of its images here. The figures are rough."""

import contextlib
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
from bovwdist.engine.tasks import Step
from bovwdist.errors import InputError, UnreadableImage
from bovwdist.features.descriptors import Descriptors
from bovwdist.inputs.contents import read_all
from bovwdist.inputs.decoding.pixels import pixels_of
from bovwdist.inputs.survey import Survey
from bovwdist.vocabulary.projection import Moments, Projection
from bovwdist.vocabulary.words import block_statistics

Value = TypeVar("Value")
_TIMED_IMAGES = 12
_IDLE_WORKER_BYTES, _PREVIEW_BYTES = 400e6, 4500
_FLOAT_BYTES = 4


@dataclass
class Costs:
    core_seconds: defaultdict[Step, float] = field(default_factory=lambda: defaultdict(float))
    bytes: defaultdict[Step, float] = field(default_factory=lambda: defaultdict(float))
    worker_memory: float = _IDLE_WORKER_BYTES

    def add(self, step: Step, seconds: float = 0, stored: float = 0, held: float = 0) -> None:
        self.core_seconds[step] += seconds
        self.bytes[step] += stored
        self.worker_memory = max(self.worker_memory, _IDLE_WORKER_BYTES + held)


class _Bench(NamedTuple):
    """A few decoded images of the collection, and this machine's pace."""

    images: Sequence[np.ndarray]
    image_count: int  # of the whole collection
    decode_seconds: float
    multiply_add_seconds: float


def estimate(survey: Survey, config: Config) -> Costs:
    costs, bench = Costs(), _set_up_bench(survey, config)
    count = bench.image_count
    costs.add(Step.READ, 1.5 * count * bench.decode_seconds, stored=count * _PREVIEW_BYTES)
    costs.add(Step.ENCODE, count * bench.decode_seconds)

    channels = dict.fromkeys(channel for variant in config.variants for channel in variant.channels.values())
    lengths = {channel: _add_channel(costs, channel, bench) for channel in channels}

    labelled = sum(map(bool, survey.labelling.labels))
    distinct = {
        (variant.seed, variant.split, *variant.channels.values(), variant.classifier.sharing_key()): variant
        for variant in config.variants
    }
    for variant in distinct.values():
        width = sum(lengths[channel] for channel in variant.channels.values())
        cost = variant.classifier.cost(labelled, width)
        two_blocks = 2 * min(BLOCK_BYTES, _FLOAT_BYTES * count * width)
        seconds = cost.multiply_adds * bench.multiply_add_seconds
        costs.add(Step.CLASSIFY, seconds, cost.stored_bytes, held=max(cost.held_bytes, two_blocks))

    dimensions = config.variants[0].search.dimensions
    projected_rows = count + 6 * min(count, 10 * dimensions)  # fitting passes over its sample six times
    seconds = projected_rows * width * dimensions * bench.multiply_add_seconds
    costs.add(Step.INDEX, seconds, stored=_FLOAT_BYTES * dimensions * (count + width))
    return costs


def _set_up_bench(survey: Survey, config: Config) -> _Bench:
    listed = survey.listing.files
    chosen = [listed[index] for index in np.random.default_rng(0).permutation(len(listed))[:_TIMED_IMAGES]]
    decode = partial(pixels_of, max_side=config.variants[0].images.max_side, limits=config.limits)
    readable = []
    for data in read_all(sorted(chosen, key=lambda file: (file.archive, file.offset)), config.limits):
        with contextlib.suppress(UnreadableImage):
            if isinstance(data, bytes):
                decode(data)
                readable.append(data)
    if not readable:
        raise InputError(f"none of {len(chosen)} sampled images could be read, such as {chosen[0].path}")
    images, decode_seconds = _timed(decode, readable)

    square = np.ones((1024, 1024), np.float32)
    _, product_seconds = _timed(square.copy().__matmul__, [square] * 3)
    return _Bench(images, len(listed), decode_seconds, product_seconds / 1024**3)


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
    costs.add(Step.VOCABULARY, multiply_adds * bench.multiply_add_seconds, sample_bytes)

    if channel.features.is_stored:
        stored = [channel.features.extract(image) for image in bench.images[:3]]
        stored_bytes = float(np.mean([found.rows.nbytes + found.points.nbytes for found in stored]))
        costs.add(Step.VOCABULARY, count * (bench.decode_seconds + describe_seconds), count * stored_bytes)
    else:
        costs.add(Step.VOCABULARY, min(count, settings.max_images) * describe_seconds)
        costs.add(Step.ENCODE, count * describe_seconds)
    costs.add(Step.ENCODE, count * encode_seconds, channel.encoding.stored_bits / 8 * count * encoder.length)
    return encoder.length


def _stand_in_encoder(channel: Channel, described: Sequence[Descriptors]) -> Encoder:
    """One of the right size, whose words start from descriptors that are merely drawn."""
    settings, words_class = channel.vocabulary, channel.encoding.words_class
    sample = Descriptors.joined([found.take(np.s_[::7]) for found in described])
    projection = Projection.fit(Moments.of(sample.rows), settings.pca, settings.whiten, settings.xy)
    if words_class is None:
        return Encoder(channel.encoding, projection, None)
    rows = projection.apply(sample)
    centres = rows[np.random.default_rng(0).integers(len(rows), size=settings.words), : projection.width]
    return Encoder(channel.encoding, projection, words_class.starting_at(centres, partial(block_statistics, rows)))


def _timed(function: Callable[[Any], Value], inputs: Sequence[Any]) -> tuple[list[Value], float]:
    """The results, and the mean seconds once the first call has loaded its kernels."""
    function(inputs[0])
    started = time.perf_counter()
    results = [function(item) for item in inputs]
    return results, (time.perf_counter() - started) / len(inputs)
