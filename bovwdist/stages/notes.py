"""What a run tells its user about their labels and their split."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from bovwdist.stages.collection import Collection
from bovwdist.stages.trials import Trial
from bovwdist.text import counted, examples

_LISTED_COPIES = 1000
_SVM_LOO = ("svm", "leave-one-out")


def on_labels(collection: Collection, originals: np.ndarray) -> Iterator[str]:
    manifest, rows = collection.manifest, np.flatnonzero(collection.labels >= 0)
    pictures, class_count = originals[rows], len(manifest.classes)
    distinct = np.unique(pictures * class_count + manifest.labels[rows]) // class_count
    if len(conflicts := np.unique(distinct[1:][np.diff(distinct) == 0])):
        shown = [
            " = ".join(f"{manifest.paths[row]} ({manifest.label(row)})" for row in rows[pictures == picture][:4])
            for picture in conflicts[:3]
        ]
        yield f"Label conflicts, where the same picture has several labels: {len(conflicts):,}. {'; '.join(shown)}."
    if len(copies := rows[pictures != rows]):
        exact = np.count_nonzero(manifest.twins[copies] != copies)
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


def on_split(collection: Collection, trials: Sequence[Trial]) -> Iterator[str]:
    manifest = collection.manifest
    for data in {trial.data for trial in trials}:
        split, settings = data.partition, data.variant.split
        if halved := [manifest.classes[label] for label in split.halved_classes]:
            key = "train_per_class" if settings.train_per_class else "test_per_class"
            yield (
                f"Too few images for split.{key} in {counted(len(halved), 'class', 'classes')}, "
                f"where half are trained on: {examples(halved)}."
            )
        if copies := [manifest.paths[row] for row in split.copies_across]:
            yield f"Not tested, being copies of training images: {counted(len(copies), 'image')}, {examples(copies)}."
        if settings.kind != "leave-one-out":
            untested = np.setdiff1d(data.labels[data.labels >= 0], data.labels[split.tested])
            if names := [manifest.classes[label] for label in untested]:
                yield f"No image could be held out, so there is no score, for these classes: {examples(names)}."
        if settings.kind != "holdout":
            yield "All folds share one vocabulary, fitted on all images without their labels."
            if manifest.sides.any():
                yield f"split.kind is {settings.kind}, so the images' own split is set aside."
        elif any(channel.vocabulary.fit_on == "all" for channel in data.variant.channels.values()):
            yield "The vocabulary was fitted on all images, the test images too, without their labels."
    if folds := [t.variant.split.folds for t in trials if (t.variant.classifier, t.variant.split.kind) == _SVM_LOO]:
        yield f"SVMs are scored by {folds[0]}-fold cross-validation, not by leave-one-out."
