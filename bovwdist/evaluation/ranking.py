"""The top of a ranking, and how high in it the relevant items stand."""

from collections.abc import Sequence

import numpy as np

from bovwdist.simd import kernel


def precisions(scores: np.ndarray, relevant: np.ndarray, cutoffs: Sequence[int] = ()) -> np.ndarray:
    """Score one ranking by its precision at each cutoff, and by its average precision.

    A relevant item ranks below the irrelevant items that it ties with. One that scores -inf is never retrieved.

    Parameters
    ----------
    scores : ndarray, shape (items,)
        Higher is better.
    relevant : ndarray of int
        The indices of the relevant items.
    cutoffs : sequence of int
        The values of k for precision@k.

    Returns
    -------
    ndarray, shape (len(cutoffs) + 1,)
        The average precision comes last.
    """
    scores = np.array(scores, np.float32)  # a copy, which is changed below
    relevant_scores = np.sort(scores[relevant])[::-1]
    retrieved_scores = relevant_scores[relevant_scores > -np.inf]

    scores[relevant] = -np.inf
    scores.sort()
    irrelevant_above = len(scores) - np.searchsorted(scores, retrieved_scores)
    relevant_so_far = np.arange(1, len(retrieved_scores) + 1)
    ranks = relevant_so_far + irrelevant_above

    precision_at_cutoffs = np.searchsorted(ranks, cutoffs, side="right") / np.array(cutoffs)
    average_precision = (relevant_so_far / ranks).sum() / max(len(relevant), 1)
    return np.append(precision_at_cutoffs, average_precision)


def best_first(scores: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` highest scores, leaving out -inf. Equal scores are ordered by index."""
    threshold = np.partition(scores, -count)[-count] if count < len(scores) else -np.inf
    candidates = np.flatnonzero((scores >= threshold) & (scores > -np.inf))
    order = np.argsort(-scores[candidates], kind="stable")
    return candidates[order[:count]]


def best_columns(scores: np.ndarray, count: int) -> np.ndarray:
    """Return for each row the columns of its highest scores, with the highest first."""
    columns = np.zeros((len(scores), count), np.int64)
    _fill_best(scores, np.empty(count, np.float32), columns)
    return columns


@kernel
def _fill_best(scores: np.ndarray, kept: np.ndarray, columns: np.ndarray) -> None:
    for row in range(len(scores)):
        for place in range(len(kept)):
            kept[place] = -np.inf
        lowest = kept[0]
        for column in range(scores.shape[1]):
            score = scores[row, column]
            if score > lowest:
                place = len(kept) - 1
                while place and kept[place - 1] < score:
                    kept[place], columns[row, place] = kept[place - 1], columns[row, place - 1]
                    place -= 1
                kept[place], columns[row, place] = score, column
                lowest = kept[len(kept) - 1]
