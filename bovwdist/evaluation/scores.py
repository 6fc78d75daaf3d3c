"""Scores of a classifier. A prediction of -1 stands for an image without features, and is always wrong."""

from typing import Any, TypedDict

import numpy as np

from bovwdist.evaluation.ranking import precisions

_Z = 1.96


class Scores(TypedDict, total=False):
    """One variant's, on the images that it was tested on. There are none if no image could be held out."""

    accuracy: float
    interval: list[float]  # Wilson's, at 95%
    tested: int
    map: float  # the mean of the classes' average precisions
    validation: float | None  # the accuracy within the training images
    c: float
    converged: bool
    non_exclusive: "Scores"  # on images that were also trained on


def credit(truth: np.ndarray, per_class: bool) -> np.ndarray:
    """What each image adds to the accuracy if it is labelled rightly."""
    counts = np.bincount(truth)
    return 1 / (counts[truth] * np.count_nonzero(counts)) if per_class else np.full(len(truth), 1 / len(truth))


def accuracy(truth: np.ndarray, predicted: np.ndarray, per_class: bool) -> float:
    """The mean of the classes' recalls, or else the share of all images."""
    return round(float(credit(truth, per_class) @ (truth == predicted)), 12)


def accuracy_row(truth: np.ndarray, predicted: np.ndarray, per_class: bool) -> Scores:
    """With Wilson's 95% interval. Uneven weights count as the fewer equal ones that would be as noisy."""
    share, count = accuracy(truth, predicted, per_class), 1 / float(np.sum(credit(truth, per_class) ** 2))
    centre = (share + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
    half = _Z * np.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2)) / (1 + _Z**2 / count)
    interval = [float(np.clip(centre - half, 0, share)), float(np.clip(centre + half, share, 1))]
    return {"accuracy": share, "interval": interval, "tested": len(truth)}


def class_average_precisions(truth: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each class, how well its score ranks the test images. NaN if it has none."""
    means = np.full(scores.shape[1], np.nan)
    for label in np.unique(truth):
        [means[label]] = precisions(scores[:, label], np.flatnonzero(truth == label))
    return means


def confusion(truth: np.ndarray, predicted: np.ndarray) -> list[list[int]]:
    """The cells that are not empty, as [true class, predicted class, images]."""
    cells, counts = np.unique(np.stack([truth, predicted], axis=1), axis=0, return_counts=True)
    return np.column_stack([cells, counts]).tolist()


def class_table(truth: np.ndarray, predicted: np.ndarray, class_count: int) -> list[dict[str, Any]]:
    tested, chosen, right = (
        np.bincount(labels, minlength=class_count).tolist()
        for labels in (truth, predicted[predicted >= 0], truth[truth == predicted])
    )
    return [
        {"tested": n, "recall": hits / n if n else None, "precision": hits / picks if picks else None}
        for n, picks, hits in zip(tested, chosen, right, strict=True)
    ]
