"""Cross-validation within the training images: to choose C and a kernel's width, and to compare variants."""

from typing import NamedTuple

import numpy as np

from bovwdist.classify import svm, svm_kernels
from bovwdist.evaluation.scores import accuracy

INNER_FOLDS = 3


class Choice(NamedTuple):
    c: float
    width: float
    accuracy: float | None  # None if there was nothing to validate on, or no need


class ParameterGrid(NamedTuple):
    """The values to choose among. The first of each wins a tie."""

    kernel: str
    cs: tuple[float, ...]
    widths: tuple[float, ...]  # times the mean squared distance
    balanced: bool

    @property
    def needs_tuning(self) -> bool:
        return len(self.cs) > 1 or len(self.widths) > 1

    @property
    def untuned(self) -> Choice:
        return Choice(self.cs[0], self.widths[0], None)

    def at(self, choice: Choice) -> svm.Parameters:
        return svm.Parameters(self.kernel, choice.c, choice.width, self.balanced)


def tune(
    base: np.ndarray, labels: np.ndarray, folds: np.ndarray, grid: ParameterGrid, per_class: bool, seed: int
) -> Choice:
    """Search the width at the first C, then C at the best width. Images in fold -1 are only trained on."""
    tested = folds >= 0
    if not tested.any():
        return grid.untuned
    spread = svm_kernels.mean_squared_distance(base)

    def validate(c: float, width: float) -> Choice:
        predicted = np.full(len(labels), -1)
        for fold in np.unique(folds[tested]):
            train, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            rows = svm_kernels.finish(base[train], grid.kernel, width * spread)
            classes, renumbered = np.unique(labels[train], return_inverse=True)
            costs = svm.image_costs(renumbered, c, grid.balanced)
            coefficients = svm.solve(rows.take(train, axis=1), labels[train], classes, costs, seed).coefficients
            scores = svm.decision(coefficients, rows.take(test, axis=1)).T
            predicted[test] = classes[
                svm.with_class_gains(scores, svm.class_gains(renumbered, grid.balanced)).argmax(axis=1)
            ]
        return Choice(c, width, accuracy(labels[tested], predicted[tested], per_class))

    def best_of(choices: list[Choice]) -> Choice:
        return max(choices, key=lambda choice: choice.accuracy or 0)

    best = best_of([validate(grid.cs[0], width) for width in grid.widths])
    return best_of([best, *(validate(c, best.width) for c in grid.cs[1:])])
