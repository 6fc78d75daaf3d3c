"""From variants to trials: each with its split, its vocabularies and its vectors, sharing all that they can."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bovwdist.cluster.engine import Engine
from bovwdist.config import SINGLE_CHANNEL
from bovwdist.encoding import channel_scales
from bovwdist.errors import TooFewDescriptors
from bovwdist.evaluation.splits import Partition, lots, partition
from bovwdist.settings import Variant
from bovwdist.stages.collection import Collection
from bovwdist.stages.descriptors import Describers
from bovwdist.stages.sample import SampleRequest, draw_samples
from bovwdist.stages.vectors import Encoded, EncodeRequest, encode
from bovwdist.stages.vocabulary import VocabularyRequest, fit_vocabularies
from bovwdist.store.outputs import Output


@dataclass(eq=False)
class Representation:
    """A split of the images, and their vectors under vocabularies that have not seen its test images."""

    variant: Variant  # the first that uses it
    seed: int
    labels: np.ndarray
    lot: np.ndarray
    partition: Partition
    vocabularies: dict[str, Output] = field(default_factory=dict)
    vectors: Encoded = field(init=False)
    too_few: TooFewDescriptors | None = None

    @cached_property
    def usable(self) -> np.ndarray:
        """Mask of the rows that have both a label and features."""
        return (self.labels >= 0) & self.vectors.described


@dataclass(eq=False)
class Trial:
    """One variant on one split."""

    index: int  # of the variant
    variant: Variant
    data: Representation
    scores: dict[str, Any] = field(default_factory=dict)
    assessment: Output | None = None

    @property
    def per_class(self) -> bool:
        return self.variant.accuracy == "per-class"


def prepare_trials(engine: Engine, collection: Collection, variants: Sequence[Variant], evaluate: bool) -> list[Trial]:
    """Without `evaluate`, no image is held out."""
    manifest, shared, trials = collection.manifest, {}, []
    labels = collection.labels if evaluate else np.full(len(manifest), -1)
    for index, variant in enumerate(variants):
        for repeat in range(variant.split.repeats if evaluate else 1):
            key = variant.model_dump_json(include={"seed", "images", "channels", "split"}), repeat
            if key not in shared:
                lot = lots(manifest.ids, variant.seed + repeat)
                split = partition(labels, lot, manifest.sides, variant.split)
                shared[key] = Representation(variant, variant.seed + repeat, labels, lot, split)
            trials.append(Trial(index, variant, shared[key]))
    describers = Describers(engine, collection)
    _fit(engine, collection, describers, list(shared.values()))
    if feasible := [data for data in shared.values() if not data.too_few]:
        recipes = [(data.variant, data.vocabularies) for data in feasible]
        for data, vectors in zip(feasible, encode_all(engine, collection, describers, recipes), strict=True):
            data.vectors = vectors
            # A file that has gone since it was inspected is no mistake of the classifier's.
            data.labels = np.where(vectors.statuses.readable, data.labels, -1)
            data.partition = data.partition.within(vectors.statuses.readable)
    return trials


def _fit(engine: Engine, collection: Collection, describers: Describers, wanted: Sequence[Representation]) -> None:
    channels = [(data, name, channel) for data in wanted for name, channel in data.variant.channels.items()]
    sampling = []
    for data, _, channel in channels:
        allowed, seed = collection.readable, data.variant.seed
        if channel.vocabulary.fit_on == "training" and data.variant.split.kind == "holdout":
            twins, split = collection.manifest.twins, data.partition
            held_out = split.tested | ((data.labels >= 0) & ~split.trainable) | (collection.manifest.sides == 2)
            allowed = allowed & (split.trainable | ~np.isin(twins, twins[held_out & (data.labels >= 0).any()]))
        describer = describers.get(channel.features, data.variant.images.max_side)
        sampling.append(SampleRequest(describer, channel.vocabulary, allowed, seed))

    requests = []
    for (data, name, channel), sample in zip(channels, draw_samples(engine, collection, sampling), strict=True):
        kind = channel.encoding.kind
        title = f"{'GMM' if kind == 'fisher' else 'k-means'}, {channel.vocabulary.words:,} words"
        title += "" if name == SINGLE_CHANNEL else f" ({name})"
        requests.append(VocabularyRequest(title, sample, channel.vocabulary, kind, data.variant.seed))
    for (data, name, _), fitted in zip(channels, fit_vocabularies(engine, requests), strict=True):
        if isinstance(fitted, TooFewDescriptors):
            data.too_few = fitted if name == SINGLE_CHANNEL else _in_channel(fitted, name)
        else:
            data.vocabularies[name] = fitted


def _in_channel(error: TooFewDescriptors, name: str) -> TooFewDescriptors:
    message = str(error).replace("vocabulary.words", f"channels.{name}.vocabulary.words")
    return TooFewDescriptors(f"in the channel {name}, {message}")


def encode_all(
    engine: Engine, collection: Collection, describers: Describers, recipes: Sequence[tuple[Variant, dict[str, Output]]]
) -> list[Encoded]:
    """The vectors of each variant under its vocabularies."""
    requests = [
        EncodeRequest(describers.get(channel.features, variant.images.max_side), channel.encoding, vocabularies[name])
        for variant, vocabularies in recipes
        for name, channel in variant.channels.items()
    ]
    outputs = iter(encode(engine, collection, requests))
    return [Encoded.of(collection, [next(outputs) for _ in v.channels], scales_of(v)) for v, _ in recipes]


def scales_of(variant: Variant) -> list[float]:
    return channel_scales([channel.weight for channel in variant.channels.values()])
