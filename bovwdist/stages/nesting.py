"""The score of a sweep under k-fold or leave-one-out, which no choice among its variants has seen.

Each image is predicted by the variant that would have been chosen without it.
"""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from bovwdist.artifacts.classifier import Assessment, FoldScores, Trial
from bovwdist.artifacts.split import Split
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Task
from bovwdist.evaluation.scores import Scores, accuracy_row
from bovwdist.stages.assess import ASSESS
from bovwdist.stages.voting import tested_rows
from bovwdist.store.outputs import Output, Result


def nested_estimate(engine: Engine, saved: Trial, assessments: Mapping[Trial, Assessment]) -> Scores | None:
    """Estimate the score of choosing among the variants.

    The result is `None` if the variants do not all have the same folds, as in a sweep of seeds.
    """
    split = saved.data.split
    if assessments[saved].without_each:
        polls = dict.fromkeys(found.without_each for found in assessments.values() if found.without_each)
        tested = tested_rows(split)
        task = Task(_over_images, list(polls), split.labels[tested], split.groups[tested], saved.per_class)
        return cast(Scores, engine.run(ASSESS, [task])[0].info)

    by_fold = [found.by_fold for found in assessments.values() if found.by_fold]
    same_folds = all(np.array_equal(trial.data.split.partition.folds, split.partition.folds) for trial in assessments)
    return _over_folds(split, by_fold, saved.per_class) if same_folds and len(by_fold) == len(assessments) else None


def _over_folds(split: Split, variants: Sequence[FoldScores], per_class: bool) -> Scores:
    """Score the folds. In each, the variant that validates best within the training images gives the predictions."""
    tested = np.flatnonzero(split.partition.tested)
    folds = split.partition.folds[tested]
    predicted = np.full(len(tested), -1)
    for fold in np.unique(folds).tolist():
        winner = max(variants, key=lambda variant: variant.validation.get(fold) or 0)
        predicted[folds == fold] = winner.predictions()[folds == fold]
    return accuracy_row(split.labels[tested], predicted, split.groups[tested], per_class)


def _over_images(polls: Sequence[Output], truth: np.ndarray, groups: np.ndarray, per_class: bool) -> Result:
    """Choose each image's variant without it, and score the result.

    A poll has a column for each of its variants: its score `without` each image, and what it `predicted`.
    """
    best_score, predicted = np.full(len(truth), -1.0), np.full(len(truth), -1)
    for poll in polls:
        scores, predictions = poll.read_each("without", "predicted")
        for score, prediction in zip(scores.T, predictions.T, strict=True):
            predicted = np.where(score > best_score, prediction, predicted)
            best_score = np.maximum(best_score, score)
    return Result(info=dict(accuracy_row(truth, predicted, groups, per_class)))
