"""Scores of a classifier.

`truth` and `predicted` hold a class index for each test image. A prediction of -1 stands for an image without features,
and is always wrong. With `per_class`, accuracy is the mean of the classes' recalls, and otherwise the fraction of all
images that are right. `groups` has a number for each image, which is equal for images that are not independent.
"""

from typing import TypedDict

import numpy as np

from bovwdist.evaluation.ranking import precisions

_Z = 1.96  # the normal distribution's quantile for a 95% interval
_MIN_SCORES = (0.0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Scores(TypedDict, total=False):
    """One variant's scores on its test images. It is empty if no image could be held out."""

    accuracy: float
    interval: list[float]  # Wilson's, at 95%
    tested: int
    groups: int  # that the tested images are in
    map: float  # the mean of the classes' average precisions
    validation: float | None  # the accuracy within the training images
    c: float
    converged: bool
    non_exclusive: "Scores"  # on images that were also trained on
    as_given: "Scores"  # on all of a given test set, if some of it is related to training images


class CoverageRow(TypedDict):
    """What leaving the less certain images unlabelled would give."""

    min_score: float
    coverage: float  # the share of all images that get a label
    accuracy: float | None  # the share of those labels that are right


class ClassScores(TypedDict):
    tested: int
    recall: float | None  # a ratio of no images is `None`
    precision: float | None
    average_precision: float | None


class Report(TypedDict):
    """All that is said of a classifier on some test images."""

    scores: Scores
    classes: list[ClassScores]
    confusion: list[list[int]]
    coverage: list[CoverageRow]


def report(
    truth: np.ndarray,
    predicted: np.ndarray,
    scores: np.ndarray,
    confidences: np.ndarray,
    groups: np.ndarray,
    per_class: bool,
) -> Report:
    """Score predictions against the truth.

    `scores` is (images, classes), and `confidences` has the probability of each predicted class.
    """
    average_precisions = class_average_precisions(truth, scores)
    return {
        "scores": accuracy_row(truth, predicted, groups, per_class) | {"map": float(np.nanmean(average_precisions))},
        "classes": _class_table(truth, predicted, average_precisions),
        "confusion": confusion(truth, predicted),
        "coverage": coverage_table(truth, predicted, confidences),
    }


def coverage_table(truth: np.ndarray, predicted: np.ndarray, confidences: np.ndarray) -> list[CoverageRow]:
    """Return accuracy against coverage, for a few lowest scores."""
    rows: list[CoverageRow] = []
    for min_score in _MIN_SCORES:
        is_answered = (predicted >= 0) & (confidences >= min_score)
        right, answered = int(np.sum(is_answered & (predicted == truth))), int(is_answered.sum())
        rows.append({"min_score": min_score, "coverage": answered / len(truth), "accuracy": _ratio(right, answered)})
    return rows


def credit(truth: np.ndarray, per_class: bool) -> np.ndarray:
    """Return what each image adds to the accuracy if it is labelled rightly. The values sum to 1."""
    if not per_class:
        return np.full(len(truth), 1 / len(truth))
    class_sizes = np.bincount(truth)
    return 1 / (class_sizes[truth] * np.count_nonzero(class_sizes))


def accuracy(truth: np.ndarray, predicted: np.ndarray, per_class: bool) -> float:
    """Return the accuracy, rounded so that equal accuracies compare as equal."""
    is_right = truth == predicted
    return round(float(credit(truth, per_class) @ is_right), 12)


def accuracy_row(truth: np.ndarray, predicted: np.ndarray, groups: np.ndarray, per_class: bool) -> Scores:
    """Return the accuracy, its 95% interval, and the numbers of images and of groups that were tested."""
    estimate = accuracy(truth, predicted, per_class)
    # The images of a group are taken to be right or wrong together, so a group is one trial.
    group_credits = np.bincount(np.unique(groups, return_inverse=True)[1], credit(truth, per_class))
    # Kish's effective sample size: unevenly weighted trials are as noisy as this many evenly weighted ones.
    interval = _wilson_interval(estimate, 1 / float(np.sum(group_credits**2)))
    return {"accuracy": estimate, "interval": interval, "tested": len(truth), "groups": len(group_credits)}


def _wilson_interval(p: float, n: float) -> list[float]:
    """Wilson's 95% interval for a proportion `p` of `n` trials."""
    denominator = 1 + _Z**2 / n
    centre = (p + _Z**2 / (2 * n)) / denominator
    half_width = _Z * np.sqrt(p * (1 - p) / n + _Z**2 / (4 * n**2)) / denominator
    # Rounding could otherwise leave p outside the interval when it is 0 or 1.
    low = np.clip(centre - half_width, 0, p)
    high = np.clip(centre + half_width, p, 1)
    return [float(low), float(high)]


def class_average_precisions(truth: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Measure how well each class's score ranks the test images.

    Parameters
    ----------
    truth : ndarray of int, shape (images,)
    scores : ndarray, shape (images, classes)

    Returns
    -------
    ndarray, shape (classes,)
        Average precisions, with NaN for a class that has no test image.
    """
    average_precisions = np.full(scores.shape[1], np.nan)
    for label in np.unique(truth):
        relevant = np.flatnonzero(truth == label)
        average_precisions[label] = precisions(scores[:, label], relevant)[-1]
    return average_precisions


def confusion(truth: np.ndarray, predicted: np.ndarray) -> list[list[int]]:
    """Return the confusion matrix's cells that are not empty, as [true class, predicted class, images]."""
    pairs = np.stack([truth, predicted], axis=1)
    cells, counts = np.unique(pairs, axis=0, return_counts=True)
    return np.column_stack([cells, counts]).tolist()


def _class_table(truth: np.ndarray, predicted: np.ndarray, average_precisions: np.ndarray) -> list[ClassScores]:
    class_count = len(average_precisions)
    tested_counts = np.bincount(truth, minlength=class_count).tolist()
    predicted_counts = np.bincount(predicted[predicted >= 0], minlength=class_count).tolist()
    right_counts = np.bincount(truth[truth == predicted], minlength=class_count).tolist()
    return [
        {
            "tested": tested_counts[label],
            "recall": _ratio(right_counts[label], tested_counts[label]),
            "precision": _ratio(right_counts[label], predicted_counts[label]),
            "average_precision": float(average_precisions[label]) if tested_counts[label] else None,
        }
        for label in range(class_count)
    ]


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
