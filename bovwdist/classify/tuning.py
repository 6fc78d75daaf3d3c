"""Cross-validation within the training images: to choose C and a kernel's width, and to compare variants."""

from typing import NamedTuple

import numpy as np

from bovwdist.classify import kernels, svm
from bovwdist.evaluation.scores import accuracy
from bovwdist.settings import Svm

INNER_FOLDS = 3
_C_VALUES = (1.0, 0.1, 10.0, 100.0)  # the first wins a tie
_WIDTHS = (1.0, 0.25, 4.0)  # times the mean squared distance


class Choice(NamedTuple):
    c: float
    width: float
    accuracy: float | None  # None if there was nothing to validate on, or no need


def needs_tuning(settings: Svm) -> bool:
    return settings.c == "auto" or (settings.width == "auto" and settings.kernel in kernels.RADIAL)


def untuned(settings: Svm) -> Choice:
    c, width = (1.0 if value == "auto" else float(value) for value in (settings.c, settings.width))
    return Choice(c, width, None)


def tune(base: np.ndarray, labels: np.ndarray, folds: np.ndarray, settings: Svm, per_class: bool, seed: int) -> Choice:
    """Search the width at the first C, then C at the best width. Images in fold -1 are only trained on."""
    tested = folds >= 0
    if not tested.any():
        return untuned(settings)
    spread = kernels.mean_squared_distance(base)

    def validate(c: float, width: float) -> Choice:
        predicted = np.full(len(labels), -1)
        for fold in np.unique(folds[tested]):
            train, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            rows = kernels.finish(base[train], settings.kernel, width * spread)
            classes, own = np.unique(labels[train], return_inverse=True)
            costs = svm.image_costs(own, c, settings.balanced)
            coefficients = svm.solve(rows.take(train, axis=1), own, len(classes), costs, seed).coefficients
            scores = svm.decision(coefficients, rows.take(test, axis=1)).T
            predicted[test] = classes[svm.evened(scores, svm.class_gains(own, settings.balanced)).argmax(axis=1)]
        return Choice(c, width, accuracy(labels[tested], predicted[tested], per_class))

    best = validate(*untuned(settings)[:2])
    if settings.width == "auto" and settings.kernel in kernels.RADIAL:
        best = max([best, *(validate(best.c, width) for width in _WIDTHS[1:])], key=lambda choice: choice.accuracy or 0)
    if settings.c == "auto":
        best = max([best, *(validate(c, best.width) for c in _C_VALUES[1:])], key=lambda choice: choice.accuracy or 0)
    return best
