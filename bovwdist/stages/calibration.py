"""Calibrate the saved classifier on images that it has not trained on: its probabilities, and what is unknown to it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bovwdist.artifacts.classifier import Trial
from bovwdist.artifacts.detector import UnknownDetector, read_prototypes
from bovwdist.artifacts.split import Representation
from bovwdist.artifacts.vectors import BLOCK_BYTES, Block
from bovwdist.batches import evenly_batched
from bovwdist.classify.unknown import (
    DEFAULT_UNKNOWN_RATE,
    FEWEST_HELD_OUT,
    Familiarity,
    prototypes_of,
)
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.evaluation.splits import NEVER, ranks_in_class, stratified_folds
from bovwdist.normalization import unit_rows
from bovwdist.stages.assess import ASSESS, assessment_task
from bovwdist.store.outputs import Output, Result, read_from_each
from bovwdist.store.summary import UnknownRow

CALIBRATE = Stage("calibrate", 1, Step.CLASSIFY)
_ENOUGH_GROUPS = 250  # held out; among fewer, the lowest 2% are too few to set a threshold by
_FOLDS = 5
_MOST_IMAGES = 1500  # that the threshold is set on
_SAMPLE, _CLASS_SAMPLE = 3200, (16, 400)  # images that prototypes are made from: in all, and of a class
_SAMPLED_PER_TASK = 1700


class HeldOut(NamedTuple):
    """Scores from classifiers that had not trained on the images, or on their groups."""

    assessment: Output  # from `stages.assess`
    folds: np.ndarray  # for each row, the fold that it was scored in, or `NEVER`
    trainable: np.ndarray  # mask of the rows that those classifiers trained on, outside their folds

    @property
    def inverse_temperature(self) -> float:
        return float(self.assessment.info["inverse_temperature"])


def hold_out(engine: Engine, trial: Trial, tested: Output | None) -> HeldOut | None:
    """Return the assessment of the `tested` images; or if those are few, one by cross-validation of all images."""
    data, split = trial.data, trial.data.split
    tested_groups = len(np.unique(split.groups[split.partition.tested]))
    if tested and (split.settings.kind != "holdout" or tested_groups >= _ENOUGH_GROUPS):
        return HeldOut(tested, split.partition.folds, split.partition.trainable)

    folds, rows = np.full(len(split.labels), NEVER), np.flatnonzero(data.usable)
    folds[rows] = stratified_folds(split.labels[rows], split.split_hash[rows], _FOLDS)
    folds = _first_folds(folds)
    if (folds == NEVER).all():
        return None
    parts = trial.classifier.fold_scores(engine, trial, folds)
    [assessment] = engine.run(ASSESS, [assessment_task(trial, parts, np.flatnonzero(folds != NEVER))])
    return HeldOut(assessment, folds, data.usable)


def make_prototypes(engine: Engine, data: Representation, training: np.ndarray) -> tuple[Output, ...]:
    """Make each class's prototypes from a sample of the rows of the mask `training`.

    The sample prefers the split's training images, so that large classes have the same prototypes with and without
    the test images. Rows are in order of content, so the first are a fair draw, and lie in few shards.
    """
    split, rows = data.split, np.flatnonzero(training & data.usable)
    labels = split.labels[rows]
    order = (2 * ~split.partition.trainable[rows] + (split.groups[rows] != rows)) * len(split.labels) + rows
    most_per_task = min(_SAMPLED_PER_TASK, BLOCK_BYTES // (4 * data.vectors.width))
    classes = np.unique(labels)
    quota = min(int(np.clip(_SAMPLE // len(classes), *_CLASS_SAMPLE)), most_per_task)
    rows = rows[ranks_in_class(labels, order)[0] < quota]
    by_task = [rows[np.isin(split.labels[rows], some)] for some in evenly_batched(classes, most_per_task // quota)]
    tasks = [Task(_prototypes, data.vectors.block(sample), split.labels[sample]) for sample in by_task]
    return tuple(engine.run(CALIBRATE, tasks))


def fit_detector(engine: Engine, data: Representation, held_out: HeldOut | None) -> UnknownDetector | None:
    """Set the scale of familiarity on held-out images. Each meets prototypes that were made without its fold."""
    folds = _first_folds(np.where(data.usable, held_out.folds, NEVER)) if held_out else np.zeros(0)
    rows = np.flatnonzero(folds != NEVER)[:_MOST_IMAGES]
    if held_out is None or len(rows) < FEWEST_HELD_OUT:
        engine.progress.note(
            f"Fewer than {FEWEST_HELD_OUT} images could be held out, so `predict` cannot tell that an image is unknown."
        )
        return None
    tasks = []
    for fold in np.unique(folds[rows]):
        prototypes = make_prototypes(engine, data, held_out.trainable & (held_out.folds != fold))
        blocks = data.vectors.blocks(rows[folds[rows] == fold], _MOST_IMAGES // 2)
        tasks += [Task(_cosines, block, prototypes) for block in blocks]
    cosines = engine.run(CALIBRATE, tasks)
    class_count = len(np.unique(data.split.labels[data.usable]))
    task = Task(_fit_scale, held_out.assessment, cosines, rows, data.split.labels[rows], class_count)
    return UnknownDetector(make_prototypes(engine, data, data.usable), engine.run(CALIBRATE, [task])[0])


def false_alarms_of(detector: UnknownDetector, classes: Sequence[str]) -> UnknownRow:
    """Say how many of the held-out images the default rate calls unknown."""
    labels, tested = detector.scale.info["false_alarms"], detector.scale.specs["held_out"].shape[0]
    by_class = dict(Counter(classes[label] for label in labels).most_common())
    return {"rate": DEFAULT_UNKNOWN_RATE, "tested": tested, "false_alarms": len(labels) / tested, "by_class": by_class}


def _first_folds(folds: np.ndarray) -> np.ndarray:
    """Keep only as many folds as it takes to hold out enough images, since each costs a classifier."""
    sizes = np.bincount(folds[folds != NEVER])
    return np.where(folds <= np.searchsorted(np.cumsum(sizes), _MOST_IMAGES * 2 // 3), folds, NEVER)


def _prototypes(block: Block, labels: np.ndarray) -> Result:
    vectors = unit_rows(block.read())
    by_class = [prototypes_of(vectors[labels == label]) for label in np.unique(labels)]
    counts = list(map(len, by_class))
    return Result({"prototypes": np.concatenate(by_class), "labels": np.repeat(np.unique(labels), counts)})


def _cosines(block: Block, prototypes: Sequence[Output]) -> Result:
    return Result({"rows": block.rows, "cosines": read_prototypes(prototypes).cosines(block.read())})


def _fit_scale(
    assessment: Output, parts: Sequence[Output], rows: np.ndarray, labels: np.ndarray, class_count: int
) -> Result:
    """Fit the scale. Its `false_alarms` list the label of each of these images that the default rate calls unknown."""
    scored_rows, cosines = (np.concatenate(read_from_each(parts, name)) for name in ("rows", "cosines"))
    cosines = cosines[np.argsort(scored_rows)]
    best_scores = assessment.read_rows("scores", np.searchsorted(assessment.read("rows"), rows)).max(axis=1)
    is_scored = np.isfinite(best_scores)
    best_scores, cosines, labels = best_scores[is_scored], cosines[is_scored], labels[is_scored]
    scale = Familiarity.fit(best_scores, cosines, class_count)
    is_unknown = scale.of(best_scores, cosines) < DEFAULT_UNKNOWN_RATE
    return Result(vars(scale), {"false_alarms": labels[is_unknown].tolist()})
