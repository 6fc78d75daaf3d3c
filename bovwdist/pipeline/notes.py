"""What a run tells its user about their labels and their split."""

from collections.abc import Iterator, Sequence

import numpy as np

from bovwdist.artifacts.classifier import Trial
from bovwdist.artifacts.collection import Collection
from bovwdist.artifacts.grouping import Grouping
from bovwdist.artifacts.split import Split
from bovwdist.artifacts.variant import Config, Variant
from bovwdist.evaluation.splits import content_keys
from bovwdist.stages.voting import tested_rows
from bovwdist.store.manifest import Manifest
from bovwdist.store.summary import Findings, RelatedImages
from bovwdist.text import counted, examples, percent

_LISTED_PATHS = 1000
_LISTED_GROUPS = 20


def on_trials(collection: Collection, config: Config, trials: Sequence[Trial]) -> Iterator[str]:
    """Yield notes on the `trials`, which are the variants that can train a classifier."""
    if not trials:
        cause = "Fewer than two classes have usable images" if collection.manifest.classes else "There are no labels"
        yield f"{cause}, so there is no classifier. Search works."
        if len(config.variants) > 1:
            yield "Nothing can compare the variants of the sweep, so the first is saved."
        return
    yield from _on_grouping(collection, trials[0].data.split)
    variants = {trial.data.split: config.variants[trial.variant_index] for trial in trials}
    texts = {text for split, variant in variants.items() for text in _on_split(collection.manifest, split, variant)}
    for trial in trials:
        settings = trial.data.split.settings
        if settings.kind == "leave-one-out" and not trial.classifier.can_leave_one_out:
            name = trial.classifier.kind.upper()
            texts.add(f"{name}s are scored by {settings.folds}-fold cross-validation, not by leave-one-out.")
    yield from sorted(texts)


def on_seen(manifest: Manifest, wanted: Split, split: Split, seen: np.ndarray) -> Iterator[str]:
    """Say how the `wanted` split became `split`, under vocabularies that were fitted earlier on the contents `seen`."""
    if split.settings.kind != wanted.settings.kind:
        yield (
            "The vocabularies have seen too many of the labelled images for a holdout, "
            f"so the score is by {split.settings.folds}-fold cross-validation."
        )
    parts = split.partition
    is_idle = (split.labels >= 0) & ~parts.trainable & ~parts.tested
    is_idle[list(parts.leaked)] = False
    withheld = np.flatnonzero(is_idle & np.isin(content_keys(manifest.ids), seen)).tolist()
    if paths := [manifest.paths[row] for row in withheld]:
        yield f"Not tested, since the vocabularies have seen them: {counted(len(paths), 'image')}, {examples(paths)}."
    untrained = np.setdiff1d(split.labels[parts.tested], split.labels[parts.trainable])
    if names := [manifest.classes[label] for label in untrained]:
        yield f"These classes have only test images, which count as errors: {examples(names)}."


def listed_groups(collection: Collection, grouping: Grouping) -> Findings:
    """Return the summary's `copies` and `related`."""
    groups, paths = _shared_groups(collection, grouping.groups), collection.manifest.paths
    largest = [[paths[row] for row in rows[: _LISTED_PATHS // _LISTED_GROUPS]] for rows in groups[:_LISTED_GROUPS]]
    related: RelatedImages = {
        "images": sum(map(len, groups)),
        "groups": len(groups),
        "largest": largest,
        "background_share": grouping.background_share,
    }
    copies, room = [], _LISTED_PATHS
    for rows in _shared_groups(collection, grouping.copies):
        if room > 1:
            copies.append([paths[row] for row in rows[:room]])
        room -= len(rows)
    return {"copies": copies, "related": related}


def _shared_groups(collection: Collection, groups: np.ndarray) -> list[np.ndarray]:
    """Return the rows of each group of several readable images, the largest group first."""
    rows = np.flatnonzero(collection.readable)
    sizes = np.bincount(groups[rows])[groups[rows]]
    rows = rows[np.lexsort((groups[rows], -sizes))[: np.count_nonzero(sizes > 1)]]
    return np.split(rows, np.flatnonzero(np.diff(groups[rows])) + 1) if len(rows) else []


def _on_grouping(collection: Collection, split: Split) -> Iterator[str]:
    manifest, grouping = collection.manifest, split.grouping
    rows = np.flatnonzero(collection.labels >= 0)
    pictures = grouping.copies[rows]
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
        example = f"{manifest.paths[copies[0]]} = {manifest.paths[grouping.copies[copies[0]]]}"
        yield (
            f"Copies of other images: {exact:,} exact, and {len(copies) - exact:,} resized or saved again, such as "
            f"{example}. Each stays with its original in every split."
        )
    if not np.array_equal(grouping.groups, grouping.copies):
        groups = _shared_groups(collection, grouping.groups)
        largest = examples([manifest.paths[row] for row in groups[0]], most=2)
        yield (
            f"Related images: {sum(map(len, groups)):,} in {counted(len(groups), 'group')}, each of which stays on one "
            f"side of every split. The largest has {len(groups[0]):,}: {largest}."
        )
    if grouping.background_share:
        yield (
            "Images of several classes share a background, so only those that agree in over "
            f"{percent(grouping.background_share)} of their detail count as related. "
            "If some come from one burst or video, name it with --group-pattern or --group-column."
        )


def _on_split(manifest: Manifest, split: Split, variant: Variant) -> Iterator[str]:
    parts, settings = split.partition, split.settings
    if halved := [manifest.classes[label] for label in parts.halved_classes]:
        key = "train_per_class" if settings.train_per_class else "test_per_class"
        yield (
            f"Too few images for split.{key} in {counted(len(halved), 'class', 'classes')}, "
            f"where half are trained on: {examples(halved)}."
        )
    if leaked := [manifest.paths[row] for row in parts.leaked]:
        kind = "related to" if settings.related or manifest.named_groups.size else "copies of"
        yield f"The headline leaves out test images that are {kind} training ones: {len(leaked):,}, {examples(leaked)}."
    is_labelled = split.labels >= 0
    untested = np.setdiff1d(split.labels[is_labelled], split.labels[tested_rows(split)])
    labels_of_groups, _ = np.unique([split.labels[is_labelled], split.groups[is_labelled]], axis=1)
    is_one_group = (np.bincount(labels_of_groups) == 1) & (np.bincount(split.labels[is_labelled]) > 1)
    if names := [manifest.classes[label] for label in untested[is_one_group[untested]]]:
        yield f"These classes cannot be tested, since all the images of each are one group: {examples(names)}."
    if names := [manifest.classes[label] for label in untested[~is_one_group[untested]]]:
        yield f"No image could be held out, so there is no score, for these classes: {examples(names)}."
    if settings.kind != "holdout":
        yield "All folds share one vocabulary, which may have seen their test images but no label."
        if manifest.subsets.any():
            yield f"The score is by {settings.kind}, so the images' own split is set aside."
    elif any(channel.vocabulary.fit_on == "all" for channel in variant.channels.values()):
        yield "The vocabulary was fitted on all images, the test images too, without their labels."
