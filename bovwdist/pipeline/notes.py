"""What a run tells its user about their labels and their split."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from bovwdist.artifacts.classifier import Trial
from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.split import Split
from bovwdist.artifacts.variant import Config, Variant
from bovwdist.evaluation.splits import content_keys
from bovwdist.store.manifest import Manifest
from bovwdist.text import counted, examples

_LISTED_COPIES = 1000


def on_trials(collection: Collection, config: Config, trials: Sequence[Trial]) -> Iterator[str]:
    """`trials` are those that can train a classifier."""
    if not trials:
        cause = "Fewer than two classes have usable images" if collection.manifest.classes else "There are no labels"
        yield f"{cause}, so there is no classifier. Search works."
        if len(config.variants) > 1:
            yield "Nothing can compare the variants of the sweep, so the first is saved."
        return
    yield from _on_labels(collection, trials[0].data.split.originals)
    variants = {trial.data.split: config.variants[trial.variant_index] for trial in trials}
    texts = {text for split, variant in variants.items() for text in _on_split(collection.manifest, split, variant)}
    for trial in trials:
        settings = trial.data.split.settings
        if settings.kind == "leave-one-out" and not trial.classifier.can_leave_one_out:
            name = trial.classifier.kind.upper()
            texts.add(f"{name}s are scored by {settings.folds}-fold cross-validation, not by leave-one-out.")
    yield from sorted(texts)


def on_seen(manifest: Manifest, split: Split, seen: np.ndarray) -> Iterator[str]:
    """Under vocabularies that were fitted earlier, on the contents `seen`."""
    parts = split.partition
    is_idle = (split.labels >= 0) & ~parts.trainable & ~parts.tested
    withheld = np.flatnonzero(is_idle & np.isin(content_keys(manifest.ids), seen)).tolist()
    if paths := [manifest.paths[row] for row in withheld]:
        yield f"Not tested, since the vocabularies have seen them: {counted(len(paths), 'image')}, {examples(paths)}."
    untrained = np.setdiff1d(split.labels[parts.tested], split.labels[parts.trainable])
    if names := [manifest.classes[label] for label in untrained]:
        yield f"These classes have only test images, which count as errors: {examples(names)}."


def _on_labels(collection: Collection, originals: np.ndarray) -> Iterator[str]:
    manifest = collection.manifest
    rows = np.flatnonzero(collection.labels >= 0)
    pictures = originals[rows]
    pictures_by_label, _ = np.unique([pictures, manifest.labels[rows]], axis=1)  # once for each label that it has
    distinct, label_counts = np.unique(pictures_by_label, return_counts=True)
    if len(conflicts := distinct[label_counts > 1]):
        shown = [
            " = ".join(f"{manifest.paths[row]} ({manifest.label(row)})" for row in rows[pictures == picture][:4])
            for picture in conflicts[:3]
        ]
        yield f"Label conflicts, where the same picture has several labels: {len(conflicts):,}. {'; '.join(shown)}."
    if len(copies := rows[pictures != rows]):
        exact = np.count_nonzero(manifest.first_copy[copies] != copies)
        shown = [f"{manifest.paths[row]} = {manifest.paths[originals[row]]}" for row in copies[:3]]
        yield (
            f"Copies of other images: {exact:,} exact, and {len(copies) - exact:,} resized or saved again, such as "
            f"{'; '.join(shown)}. No image is tested against its own copy."
        )


def copies_in(collection: Collection, originals: np.ndarray) -> list[list[str]]:
    """Groups of paths that show one picture."""
    rows = np.flatnonzero(collection.readable & (np.bincount(originals)[originals] > 1))
    groups = defaultdict(list)
    for row in rows[np.argsort(originals[rows], kind="stable")][:_LISTED_COPIES].tolist():
        groups[originals[row]].append(collection.manifest.paths[row])
    return list(groups.values())


def _on_split(manifest: Manifest, split: Split, variant: Variant) -> Iterator[str]:
    parts, settings = split.partition, split.settings
    if halved := [manifest.classes[label] for label in parts.halved_classes]:
        key = "train_per_class" if settings.train_per_class else "test_per_class"
        yield (
            f"Too few images for split.{key} in {counted(len(halved), 'class', 'classes')}, "
            f"where half are trained on: {examples(halved)}."
        )
    if copies := [manifest.paths[row] for row in parts.copies_across]:
        yield f"Not tested, being copies of training images: {counted(len(copies), 'image')}, {examples(copies)}."
    if settings.kind != "leave-one-out":
        untested = np.setdiff1d(split.labels[split.labels >= 0], split.labels[parts.tested])
        if names := [manifest.classes[label] for label in untested]:
            yield f"No image could be held out, so there is no score, for these classes: {examples(names)}."
    if settings.kind != "holdout":
        yield "All folds share one vocabulary, fitted on all images without their labels."
        if manifest.subsets.any():
            yield f"split.kind is {settings.kind}, so the images' own split is set aside."
    elif any(channel.vocabulary.fit_on == "all" for channel in variant.channels.values()):
        yield "The vocabulary was fitted on all images, the test images too, without their labels."
