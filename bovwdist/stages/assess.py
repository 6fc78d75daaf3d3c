"""From a classifier's scores on held-out images to its accuracy, mAP, per-class table and calibration."""

from collections.abc import Sequence

import numpy as np

from bovwdist.artifacts.classifier import Trial
from bovwdist.classify.calibration import fit_inverse_temperature
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.evaluation import scores as measure
from bovwdist.store.outputs import Output, Result

ASSESS = Stage("assess", 3, Step.CLASSIFY)
_CALIBRATION_IMAGES = 20_000


def class_scores(rows: np.ndarray, scores: np.ndarray, classes: np.ndarray) -> Result:
    """The form in which every classifier hands over its scores: a column for each of the classes that it knows."""
    return Result({"rows": rows, "scores": np.ascontiguousarray(scores, np.float32), "classes": classes})


def assessment_task(trial: Trial, parts: Sequence[Output], tested: np.ndarray) -> Task:
    """`parts` are `class_scores` results that together cover the `tested` rows, each for some classes."""
    class_count = len(trial.data.vectors.manifest.classes)
    return Task(_assess, parts, tested, trial.data.split.labels[tested], class_count, trial.per_class)


def _class_scores_in(part: Output) -> list[np.ndarray]:
    return part.read_each("rows", "scores", "classes")


def _assess(parts: Sequence[Output], rows: np.ndarray, truth: np.ndarray, class_count: int, per_class: bool) -> Result:
    """Rows that no part has scored have no features, and count as errors."""
    scores = np.full((len(rows), class_count), np.nan, np.float32)
    for scored_rows, part_scores, classes in map(_class_scores_in, parts):
        is_wanted = np.isin(scored_rows, rows)
        scores[np.ix_(np.searchsorted(rows, scored_rows[is_wanted]), classes)] = part_scores[is_wanted]
    known = ~np.isnan(scores).all(axis=1)
    floors = np.where(known, np.fmin.reduce(scores, axis=1) - 1, -np.inf)  # for classes that a row's fold never saw
    scores = np.where(np.isnan(scores), floors[:, None], scores)
    predicted = np.where(known, scores.argmax(axis=1), -1)
    precisions = measure.class_average_precisions(truth, scores)
    table = [
        row | {"average_precision": None if np.isnan(precision) else float(precision)}
        for row, precision in zip(measure.class_table(truth, predicted, class_count), precisions, strict=True)
    ]
    calibrating = np.flatnonzero(known)[:_CALIBRATION_IMAGES]
    info = {
        "scores": measure.accuracy_row(truth, predicted, per_class) | {"map": float(np.nanmean(precisions))},
        "classes": table,
        "confusion": measure.confusion(truth, predicted),
        "inverse_temperature": fit_inverse_temperature(scores[calibrating], truth[calibrating]),
    }
    return Result({"rows": rows, "predicted": predicted, "scores": scores}, info)
