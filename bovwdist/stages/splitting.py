"""Dividing the labelled images into training and test sets, once for all the variants that can share a split."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.split import Split
from bovwdist.artifacts.variant import Variant
from bovwdist.engine.executor import Engine
from bovwdist.evaluation.splits import Subset, partition, split_hashes
from bovwdist.settings import VocabularySettings
from bovwdist.stages.copies import find_copies
from bovwdist.store.outputs import fingerprint


@dataclass(frozen=True, eq=False)
class Setup:
    """A way to describe the images, under one split. Variants that differ only in what comes after share it."""

    variant: Variant  # the first of them
    variant_indices: Sequence[int]
    split: Split


def split_images(engine: Engine, collection: Collection, variants: Sequence[Variant], evaluate: bool) -> list[Setup]:
    """A setup for each repeat of each distinct recipe. Without `evaluate`, no image is held out."""
    manifest = collection.manifest
    labels = collection.labels if evaluate else np.full(len(manifest), -1)
    originals = find_copies(engine, collection) if evaluate else manifest.first_copy

    sharing = defaultdict(list)
    for index, variant in enumerate(variants):
        recipe = [variant.seed, variant.images, dict(variant.channels), variant.split]
        sharing[fingerprint(recipe)].append(index)

    setups = []
    for indices in sharing.values():
        variant = variants[indices[0]]
        for repeat in range(variant.split.repeats if evaluate else 1):
            seed = variant.seed + repeat
            split_hash = split_hashes(manifest.ids, seed)[originals]
            parts = partition(labels, split_hash, manifest.subsets, variant.split)
            setups.append(Setup(variant, indices, Split(variant.split, seed, labels, originals, split_hash, parts)))
    return setups


def vocabulary_rows(collection: Collection, split: Split, settings: VocabularySettings) -> np.ndarray:
    """Mask of the images that a vocabulary may learn from: no held-out image, nor a copy of one."""
    is_labelled = split.labels >= 0
    if settings.fit_on == "all" or split.settings.kind != "holdout" or not is_labelled.any():
        return collection.readable
    is_training = split.partition.trainable
    is_held_out = (is_labelled & ~is_training) | (collection.manifest.subsets == Subset.TEST)
    is_leak = np.isin(split.originals, split.originals[is_held_out]) & ~is_training
    return collection.readable & ~is_leak
