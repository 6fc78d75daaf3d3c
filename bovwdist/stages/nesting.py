"""The score of a sweep under k-fold splits, which no choice among its variants has seen.

In each fold, the variant that validates best within the training images gives the predictions.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bovwdist.evaluation.scores import accuracy_row
from bovwdist.stages.trials import Trial


def nested_over_folds(saved: Trial, trials: Sequence[Trial]) -> dict[str, Any] | None:
    """`None` if the variants do not all have the same folds, as in a sweep of seeds."""
    folds = saved.data.partition.folds
    if not all(np.array_equal(trial.data.partition.folds, folds) and trial.by_fold for trial in trials):
        return None
    tested = np.flatnonzero(saved.data.partition.tested)
    predicted = np.full(len(tested), -1)
    contenders = [trial.by_fold for trial in trials if trial.by_fold]
    for fold in np.unique(folds[tested]).tolist():
        winner = max(contenders, key=lambda own: own.validation.get(fold) or 0)
        in_fold = folds[tested] == fold
        predicted[in_fold] = winner.predictions()[in_fold]
    return accuracy_row(saved.data.labels[tested], predicted, saved.per_class)
