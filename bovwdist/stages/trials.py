"""From variants to trials: each with its split, its vocabularies and its vectors, sharing all that they can."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bovwdist.cluster.engine import Engine
from bovwdist.config import SINGLE_CHANNEL
from bovwdist.encoding import channel_scales
from bovwdist.errors import TooFewDescriptors
from bovwdist.evaluation.splits import Partition, lots, partition
from bovwdist.settings import Variant
from bovwdist.stages.collection import Collection
from bovwdist.stages.copies import find_copies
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
    originals: np.ndarray  # for each row, the first that shows the same picture
    lot: np.ndarray
    partition: Partition
    vocabularies: dict[str, Output] = field(default_factory=dict)
    vectors: Encoded = field(init=False)
    too_few: TooFewDescriptors | None = None

    @cached_property
    def usable(self) -> np.ndarray:
        """Mask of the rows that have both a label and features."""
        return (self.labels >= 0) & self.vectors.described


class FoldScores(NamedTuple):
    validation: dict[int, float | None]  # by fold, the accuracy within its training images
    predictions: Callable[[], np.ndarray]  # of the tested rows


@dataclass(eq=False)
class Trial:
    """One variant on one split."""

    index: int  # of the variant
    variant: Variant
    data: Representation
    scores: dict[str, Any] = field(default_factory=dict)
    assessment: Output | None = None
    by_fold: FoldScores | None = None

    @property
    def per_class(self) -> bool:
        return self.variant.accuracy == "per-class"


def prepare_trials(engine: Engine, collection: Collection, variants: Sequence[Variant], evaluate: bool) -> list[Trial]:
    """Without `evaluate`, no image is held out."""
    manifest, shared, trials = collection.manifest, {}, []
    labels = collection.labels if evaluate else np.full(len(manifest), -1)
    originals = find_copies(engine, collection) if evaluate else manifest.twins
    for index, variant in enumerate(variants):
        for repeat in range(variant.split.repeats if evaluate else 1):
            key = variant.model_dump_json(include={"seed", "images", "channels", "split"}), repeat
            if key not in shared:
                lot = lots(manifest.ids, variant.seed + repeat)[originals]
                split = partition(labels, lot, manifest.sides, variant.split)
                shared[key] = Representation(variant, variant.seed + repeat, labels, originals, lot, split)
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
            allowed = allowed & ~_held_out(data, collection.manifest.sides)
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


def _held_out(data: Representation, sides: np.ndarray) -> np.ndarray:
    """Mask of the images that a vocabulary may not learn from: those that are held out, and their copies."""
    split, is_labelled = data.partition, data.labels >= 0
    held_out = ((is_labelled & ~split.trainable) | (sides == 2)) & is_labelled.any()
    return np.isin(data.originals, data.originals[held_out]) & ~split.trainable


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
