"""From a manifest to each image's vector, in as few passes over the images as can be.

A vocabulary must come before encoding, and must not see a test image or one related to it. But only inspection tells
which files decode, and which are related. So there are two orders:

- A small collection is inspected first. Its sample would take in most of its images anyway.
- In a large one, the sample is drawn as if every file were a picture of its own. Each image is then decoded once, for
  both inspection and encoding, and the split is settled around the sample.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.grouping import Grouping
from bovwdist.artifacts.holdout import Holdout
from bovwdist.artifacts.split import Representation, Split
from bovwdist.artifacts.variant import Config, Variant
from bovwdist.artifacts.vectors import Encoded
from bovwdist.engine.executor import Engine
from bovwdist.errors import TooFewDescriptors
from bovwdist.evaluation.splits import content_keys
from bovwdist.matching.relation import Relation
from bovwdist.pipeline import notes
from bovwdist.pipeline.advice import name_cheaper_way
from bovwdist.sizes import PREVIEW_SIDE, SMALLEST_PREVIEW_SIDE
from bovwdist.stages.encoding import encode
from bovwdist.stages.extraction import Extracted, extract, extraction_passes, store_files
from bovwdist.stages.grouping import group_images, group_unseen, level_of
from bovwdist.stages.inspection import inspect, report_images
from bovwdist.stages.sampling import draw_samples, sampled_rows
from bovwdist.stages.splitting import Setup, is_blind_to_tests, split_around_seen, split_images, without_testing_sample
from bovwdist.stages.vocabulary import Vocabularies, fit_vocabularies
from bovwdist.store.manifest import Manifest
from bovwdist.store.outputs import Output

INSPECT_FIRST_MAX_IMAGES = 3000


class Described(NamedTuple):
    collection: Collection
    descriptors: Extracted
    representations: Mapping[Setup, Representation]
    too_large: Mapping[Setup, TooFewDescriptors]  # those with too few descriptors for their vocabulary


def describe_images(engine: Engine, manifest: Manifest, config: Config) -> Described:
    collection = uninspected(manifest, config)
    # Stored descriptors take a pass over all images before the sample, in any case.
    if extraction_passes(config.variants) or len(manifest) <= INSPECT_FIRST_MAX_IMAGES:
        return _inspecting_first(engine, collection, config)
    return _sampling_first(engine, collection, config)


def uninspected(manifest: Manifest, config: Config) -> Collection:
    """Previews that share a pass are made from its pixels, and the others from smaller ones."""
    working_side = max(SMALLEST_PREVIEW_SIDE, config.variants[0].images.max_side)
    shares_a_pass = extraction_passes(config.variants) or len(manifest) > INSPECT_FIRST_MAX_IMAGES
    return Collection(manifest, {}, config.limits, working_side if shares_a_pass else min(working_side, PREVIEW_SIDE))


def _inspecting_first(engine: Engine, collection: Collection, config: Config) -> Described:
    variants = _comparable(collection, config)
    files = store_files(engine, variants)
    collection, descriptors = extract(engine, collection, list(collection.shards()), variants, files)
    works_on_previews = {variant.images.max_side for variant in variants} == {collection.preview_side}
    collection = inspect(engine, collection, keep_pixels=works_on_previews and collection.preview_side <= PREVIEW_SIDE)
    setups = split_inspected(engine, collection, config)
    samples = draw_samples(engine, collection, descriptors, setups)
    vocabularies = fit_vocabularies(engine, samples)
    seen = _seen_by(collection, setups)
    collection, vectors = encode_setups(engine, collection, descriptors, vocabularies)
    return _described(collection, descriptors, vocabularies, vectors, {setup: setup.split for setup in setups}, seen)


def _sampling_first(engine: Engine, presumed: Collection, config: Config) -> Described:
    """Describe the images, drawing the sample before they are inspected.

    If inspection shows that the presumption was too far off, the other order takes over.
    """
    nothing_stored = Extracted({})
    report_images(engine, presumed.statuses)
    grouping = group_unseen(presumed.manifest)
    setups = split_images(presumed, _comparable(presumed, config), lambda _: grouping, _has_classes(presumed))
    samples = draw_samples(engine, presumed, nothing_stored, setups)
    vocabularies = fit_vocabularies(engine, samples)
    if vocabularies.too_large:
        return _inspecting_first(engine, presumed, config)
    collection, vectors = encode_setups(engine, presumed, nothing_stored, vocabularies)
    report_images(engine, collection.statuses)

    splits = _settled_splits(engine, collection, config, presumed, setups)
    if splits is None:
        engine.progress.note(
            "Too many test images were related to the vocabularies' first sample, so it was drawn again."
        )
        return _inspecting_first(engine, collection, config)
    return _described(collection, nothing_stored, vocabularies, vectors, splits, _seen_by(presumed, setups))


def encode_setups(
    engine: Engine, collection: Collection, descriptors: Extracted, vocabularies: Vocabularies
) -> tuple[Collection, dict[Setup, Encoded]]:
    if not vocabularies.fitted:
        return collection, {}
    name_cheaper_way(engine, collection.manifest, vocabularies)
    recipes = [(setup.variant, by_channel) for setup, by_channel in vocabularies.fitted.items()]
    collection, encoded = encode(engine, collection, list(collection.shards()), descriptors, recipes)
    return collection, {
        setup: Encoded.of(collection, channels, setup.variant.channel_scales)
        for setup, channels in zip(vocabularies.fitted, encoded, strict=True)
    }


def _has_classes(collection: Collection) -> bool:
    return len(np.unique(collection.labels[collection.labels >= 0])) > 1


def _comparable(collection: Collection, config: Config) -> Sequence[Variant]:
    """Return the variants that are worth running. Without classes nothing can compare them, so only the first is."""
    return config.variants if _has_classes(collection) else config.variants[:1]


def split_inspected(engine: Engine, collection: Collection, config: Config) -> list[Setup]:
    evaluate = _has_classes(collection)

    @cache
    def grouping_at(level: Relation) -> Grouping:
        return group_images(engine, collection, level) if evaluate else group_unseen(collection.manifest)

    return split_images(
        collection, _comparable(collection, config), lambda split: grouping_at(level_of(split)), evaluate
    )


def under_earlier_vocabularies(
    engine: Engine, setup: Setup, vocabularies: dict[str, Output], vectors: Encoded, seen: np.ndarray, earlier: Holdout
) -> Representation:
    """Split the images for vocabularies that were fitted earlier.

    Those have learned from the contents `seen`, so none of them is tested. Images keep their `earlier` sides.
    """
    manifest = vectors.manifest
    split = split_around_seen(setup, manifest, seen, earlier).within(vectors.statuses.readable)
    for text in notes.on_seen(manifest, setup.split, split, seen):
        engine.progress.note(text)
    return Representation(split, vocabularies, vectors, seen)


def _settled_splits(
    engine: Engine, collection: Collection, config: Config, presumed: Collection, setups: Sequence[Setup]
) -> dict[Setup, Split] | None:
    """Return the real collection's split for each setup of the `presumed` one.

    The result is `None` if a setup's sample allows no split.
    """
    if _has_classes(collection) != _has_classes(presumed):
        return None
    splits = {}
    for setup, real in zip(setups, split_inspected(engine, collection, config), strict=True):
        blind = [
            channel for channel in setup.variant.channels.values() if is_blind_to_tests(real.split, channel.vocabulary)
        ]
        sampled = np.concatenate([np.zeros(0, int), *(sampled_rows(presumed, setup, channel) for channel in blind)])
        if (split := without_testing_sample(real.split, collection.manifest.subsets, sampled)) is None:
            return None
        splits[setup] = split
    return splits


def _seen_by(collection: Collection, setups: Sequence[Setup]) -> dict[Setup, np.ndarray]:
    """Return the contents that each setup's samples are drawn from."""
    keys = content_keys(collection.manifest.ids)
    return {
        setup: np.concatenate([keys[sampled_rows(collection, setup, each)] for each in setup.variant.channels.values()])
        for setup in setups
    }


def _described(
    collection: Collection,
    descriptors: Extracted,
    vocabularies: Vocabularies,
    vectors: Mapping[Setup, Encoded],
    splits: Mapping[Setup, Split],
    seen: Mapping[Setup, np.ndarray],
) -> Described:
    """Gather the described images.

    A file that has gone since it was inspected is no mistake of the classifier's, and leaves the split.
    """
    representations = {
        setup: Representation(
            splits[setup].within(encoded.statuses.readable), vocabularies.fitted[setup], encoded, seen[setup]
        )
        for setup, encoded in vectors.items()
    }
    return Described(collection, descriptors, representations, vocabularies.too_large)
