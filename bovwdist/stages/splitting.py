"""Dividing the labelled images into training and test sets, once for all the variants that can share a split."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.grouping import Grouping
from bovwdist.artifacts.holdout import Holdout
from bovwdist.artifacts.split import Split
from bovwdist.artifacts.variant import Variant
from bovwdist.evaluation.splits import Subset, content_keys, partition, partition_around, split_hashes
from bovwdist.settings import SplitSettings, VocabularySettings
from bovwdist.store.manifest import Manifest
from bovwdist.store.outputs import fingerprint

_LEAST_TEST_FRACTION = 0.99  # of the groups that would have been tested, had the sample been drawn after inspection


@dataclass(frozen=True, eq=False)
class Setup:
    """A way to describe the images, under one split. Variants that differ only in what comes after share it."""

    variant: Variant  # the first of them
    variant_indices: Sequence[int]
    split: Split


def split_images(
    collection: Collection,
    variants: Sequence[Variant],
    grouping_for: Callable[[SplitSettings], Grouping],
    evaluate: bool,
) -> list[Setup]:
    """Make a setup for each repeat of each distinct recipe. Without `evaluate`, no image is held out."""
    manifest = collection.manifest
    labels = collection.labels if evaluate else np.full(len(manifest), -1)
    sharing = defaultdict(list)
    for index, variant in enumerate(variants):
        recipe = [variant.seed, variant.images, dict(variant.channels), variant.split]
        sharing[fingerprint(recipe)].append(index)
    setups = []
    for indices in sharing.values():
        variant = variants[indices[0]]
        grouping = grouping_for(variant.split)
        for repeat in range(variant.split.repeats if evaluate else 1):
            seed = variant.seed + repeat
            split_hash = split_hashes(manifest.ids, seed)[grouping.groups]
            parts = partition(labels, split_hash, manifest.subsets, variant.split)
            setups.append(Setup(variant, indices, Split(variant.split, seed, labels, grouping, split_hash, parts)))
    return setups


def without_testing_sample(split: Split, subsets: np.ndarray, sampled: np.ndarray) -> Split | None:
    """The split, changed as little as can be so that it tests no group of the `sampled` rows.

    That is for a sample which was drawn before it was known which files decode, and which are related. `None` if too
    many test images would be lost, or any that the images' own split has named.
    """
    is_sampled = np.isin(split.groups, split.groups[sampled])
    if not (is_sampled & ~split.partition.trainable & (split.labels >= 0)).any():
        return split
    if (subsets[split.labels >= 0] == Subset.TEST).any():
        return None if (is_sampled & split.partition.tested).any() else split

    parts = partition_around(
        split.labels, split.split_hash, subsets, split.settings, is_sampled, earlier=np.zeros_like(subsets)
    )
    before, after = (np.unique(split.groups[tested]) for tested in (split.partition.tested, parts.tested))
    keeps_classes = np.isin(split.labels[split.partition.tested], split.labels[parts.tested]).all()
    return (
        replace(split, partition=parts) if keeps_classes and len(after) >= _LEAST_TEST_FRACTION * len(before) else None
    )


def split_around_seen(setup: Setup, manifest: Manifest, seen: np.ndarray, earlier: Holdout) -> Split:
    """The setup's split, changed so that it tests none of the contents `seen`, and keeps the `earlier` sides.

    If that leaves less than half of a holdout's test images, it becomes cross-validation, whose folds share a
    vocabulary in any case.
    """
    split = setup.split
    is_blind = any(is_blind_to_tests(split, channel.vocabulary) for channel in setup.variant.channels.values())
    is_seen = np.isin(content_keys(manifest.ids), seen) & is_blind
    sides = earlier.of_rows(manifest).sides
    parts = partition_around(split.labels, split.split_hash, manifest.subsets, split.settings, is_seen, sides)
    is_comparable = (parts.tested & (sides == Subset.TEST)).any()
    if is_comparable or 2 * parts.tested.sum() >= split.partition.tested.sum():
        return replace(split, partition=parts)
    folded = split.settings.model_copy(update={"kind": "k-fold"})
    return replace(
        split, settings=folded, partition=partition(split.labels, split.split_hash, manifest.subsets, folded)
    )


def vocabulary_rows(collection: Collection, split: Split, settings: VocabularySettings) -> np.ndarray:
    """Mask of the images that a vocabulary may learn from: no held-out image, nor one of its group."""
    if not is_blind_to_tests(split, settings):
        return collection.readable
    is_training = split.partition.trainable
    is_held_out = ((split.labels >= 0) & ~is_training) | (collection.manifest.subsets == Subset.TEST)
    is_leak = np.isin(split.groups, split.groups[is_held_out]) & ~is_training
    return collection.readable & ~is_leak


def is_blind_to_tests(split: Split, settings: VocabularySettings) -> bool:
    """Whether a vocabulary is kept from the held-out images. Folds share one, which sees no labels."""
    return settings.fit_on == "training" and split.settings.kind == "holdout" and bool((split.labels >= 0).any())
