"""Scores of a classifier.

`truth` and `predicted` hold a class index for each test image. A prediction of -1 stands for an image without features,
and is always wrong. With `per_class`, accuracy is the mean of the classes' recalls, and otherwise the fraction of all
images that are right.
"""

from typing import TypedDict

import numpy as np

from bovwdist.evaluation.ranking import precisions

_Z = 1.96  # the normal distribution's quantile for a 95% interval


class Scores(TypedDict, total=False):
    """One variant's scores on its test images. It is empty if no image could be held out."""

    accuracy: float
    interval: list[float]  # Wilson's, at 95%
    tested: int
    map: float  # the mean of the classes' average precisions
    validation: float | None  # the accuracy within the training images
    c: float
    converged: bool
    non_exclusive: "Scores"  # on images that were also trained on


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


def accuracy_row(truth: np.ndarray, predicted: np.ndarray, per_class: bool) -> Scores:
    """Return the accuracy, its 95% interval and the number of images tested."""
    estimate = accuracy(truth, predicted, per_class)
    # Kish's effective sample size: unevenly weighted images are as noisy as this many evenly weighted ones.
    effective_size = 1 / float(np.sum(credit(truth, per_class) ** 2))
    return {"accuracy": estimate, "interval": _wilson_interval(estimate, effective_size), "tested": len(truth)}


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


def class_table(truth: np.ndarray, predicted: np.ndarray, class_count: int) -> list[dict[str, float | None]]:
    """Return each class's number `tested`, `recall` and `precision`. A ratio of no images is `None`."""
    tested_counts = np.bincount(truth, minlength=class_count).tolist()
    predicted_counts = np.bincount(predicted[predicted >= 0], minlength=class_count).tolist()
    right_counts = np.bincount(truth[truth == predicted], minlength=class_count).tolist()
    return [
        {"tested": tested, "recall": _ratio(right, tested), "precision": _ratio(right, predictions)}
        for tested, predictions, right in zip(tested_counts, predicted_counts, right_counts, strict=True)
    ]


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
