"""From a classifier's scores on held-out images to its accuracy, mAP, per-class table and calibration."""

from collections.abc import Sequence

import numpy as np

from bovwdist.artifacts.classifier import Trial
from bovwdist.classify.calibration import fit_inverse_temperature, probabilities
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.evaluation.scores import report
from bovwdist.store.outputs import Output, Result

ASSESS = Stage("assess", 5, Step.CLASSIFY)
_CALIBRATION_IMAGES = 20_000


def class_scores(rows: np.ndarray, scores: np.ndarray, classes: np.ndarray) -> Result:
    """Put scores in the form in which every classifier hands them over, with a column for each class that it knows."""
    return Result({"rows": rows, "scores": np.ascontiguousarray(scores, np.float32), "classes": classes})


def assessment_task(trial: Trial, parts: Sequence[Output], tested: np.ndarray) -> Task:
    """Make the task that scores a trial.

    `parts` are `class_scores` results that together cover the `tested` rows, each for some classes.
    """
    class_count = len(trial.data.vectors.manifest.classes)
    split = trial.data.split
    return Task(_assess, parts, tested, split.labels[tested], split.groups[tested], class_count, trial.per_class)


def _class_scores_in(part: Output) -> list[np.ndarray]:
    return part.read_each("rows", "scores", "classes")


def joined_scores(parts: Sequence[Output], rows: np.ndarray, class_count: int) -> np.ndarray:
    """Join the results of `class_scores` into shape (rows, classes).

    A row that none has scored has no features, and gets -inf.
    """
    scores = np.full((len(rows), class_count), np.nan, np.float32)
    for scored_rows, part_scores, classes in map(_class_scores_in, parts):
        is_wanted = np.isin(scored_rows, rows)
        scores[np.ix_(np.searchsorted(rows, scored_rows[is_wanted]), classes)] = part_scores[is_wanted]
    known = ~np.isnan(scores).all(axis=1)
    floors = np.where(known, np.fmin.reduce(scores, axis=1) - 1, -np.inf)  # for classes that a row's fold never saw
    return np.where(np.isnan(scores), floors[:, None], scores)


def _assess(
    parts: Sequence[Output], rows: np.ndarray, truth: np.ndarray, groups: np.ndarray, class_count: int, per_class: bool
) -> Result:
    """Score the tested rows. An image without features counts as an error."""
    scores = joined_scores(parts, rows, class_count)
    has_features = np.isfinite(scores[:, 0])
    predicted = np.where(has_features, scores.argmax(axis=1), -1)
    calibrating = np.flatnonzero(has_features)[:_CALIBRATION_IMAGES]
    inverse_temperature = fit_inverse_temperature(scores[calibrating], truth[calibrating])
    confidences = np.zeros(len(rows))
    confidences[has_features] = probabilities(scores[has_features], inverse_temperature).max(axis=1)
    found = report(truth, predicted, scores, confidences, groups, per_class)
    info = {**found, "inverse_temperature": inverse_temperature}
    return Result({"rows": rows, "predicted": predicted, "scores": scores}, info)
