"""Finding the labels that are probably wrong, from SVMs that have not trained on the image or on its group."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bovwdist.artifacts.classifier import Trial
from bovwdist.artifacts.holdout import NO_CONTENTS, Holdout
from bovwdist.artifacts.model import Catalogue, FittedModel
from bovwdist.artifacts.split import Representation, Split
from bovwdist.batches import batched
from bovwdist.classifiers.svm import Svm
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.errors import InputError
from bovwdist.evaluation.splits import NEVER, Partition, Subset, split_hashes, stratified_folds
from bovwdist.stages.assess import joined_scores
from bovwdist.stages.grouping import group_images, level_of
from bovwdist.store.outputs import Output, Result, read_from_each

AUDIT = Stage("audit", 1, Step.CLASSIFY)
FOLDS = 5
_ROWS_PER_TASK = 50_000


class Doubts(NamedTuple):
    """The images for which another class scores higher than their label does, with the widest gap first."""

    rows: np.ndarray
    predicted: np.ndarray
    gaps: np.ndarray


def find_doubts(engine: Engine, model: FittedModel, catalogue: Catalogue, holdout: Holdout) -> Doubts:
    """Find the labels that cross-validation doubts.

    A k-NN run is audited by a linear SVM, since votes are too coarse to rank by.
    """
    data = _as_trained(engine, model, catalogue, holdout)
    labels, rows = data.split.labels, np.flatnonzero(data.usable)
    folds = np.full(len(labels), NEVER)
    if len(np.unique(labels[rows])) > 1:
        folds[rows] = stratified_folds(labels[rows], data.split.split_hash[rows], FOLDS)
    if (folds == NEVER).all():
        raise InputError(
            "an audit needs labels: at least two classes, and a class with two images that are not related"
        )

    svm = model.variant.classifier if isinstance(model.variant.classifier, Svm) else Svm()
    scored = svm.fold_scores(engine, Trial(0, svm, data, per_class=True), folds)
    class_count = len(catalogue.collection.manifest.classes)
    rows = np.flatnonzero(folds != NEVER)
    tasks = [Task(_doubts, scored, batch, labels[batch], class_count) for batch in batched(rows, _ROWS_PER_TASK)]
    outputs = engine.run(AUDIT, tasks)
    found = Doubts(*(np.concatenate(read_from_each(outputs, name)) for name in Doubts._fields))
    order = np.lexsort((found.rows, -found.gaps))
    return Doubts(*(column[order] for column in found))


def _as_trained(engine: Engine, model: FittedModel, catalogue: Catalogue, holdout: Holdout) -> Representation:
    """Return the present labels and groups, with the training side that the run had."""
    variant, collection = model.variant, catalogue.collection
    labels, known = collection.labels, holdout.of_rows(collection.manifest)
    grouping = group_images(engine, collection, level_of(variant.split), needs_files=False)
    trainable = known.sides == Subset.TRAIN if variant.split.kind == "holdout" else labels >= 0
    partition = Partition(np.full(len(labels), NEVER), trainable)
    split_hash = split_hashes(collection.manifest.ids, variant.seed)[grouping.groups]
    split = Split(variant.split, variant.seed, labels, grouping, split_hash, partition)
    return Representation(split, model.vocabularies, catalogue.vectors, NO_CONTENTS)


def _doubts(parts: Sequence[Output], rows: np.ndarray, labels: np.ndarray, class_count: int) -> Result:
    scores = joined_scores(parts, rows, class_count)
    gaps = scores.max(axis=1) - scores[np.arange(len(rows)), labels]
    return Result(Doubts(rows[gaps > 0], scores.argmax(axis=1)[gaps > 0], gaps[gaps > 0])._asdict())
