"""The top of a ranking, and how near it the relevant items stand."""

from collections.abc import Sequence

import numpy as np


def precisions(scores: np.ndarray, relevant: np.ndarray, cutoffs: Sequence[int] = ()) -> np.ndarray:
    """The precision at each cutoff, then the average precision. `relevant` holds indices of `scores`.

    Ties go against the relevant, and at -inf they are never found.
    """
    others = np.array(scores, np.float32)
    best_first = np.sort(others[relevant])[::-1]
    found = best_first[best_first > -np.inf]
    others[relevant] = -np.inf
    others.sort()

    places = np.arange(1, len(found) + 1)  # among the relevant
    ranks = places + len(others) - np.searchsorted(others, found)
    at_cutoffs = np.searchsorted(ranks, cutoffs, side="right") / np.array(cutoffs)
    return np.append(at_cutoffs, (places / ranks).sum() / max(len(relevant), 1))


def best_first(scores: np.ndarray, count: int) -> np.ndarray:
    """Indices of the `count` highest finite scores. Equal scores go by index."""
    cut = np.partition(scores, -count)[-count] if count < len(scores) else -np.inf
    within = np.flatnonzero((scores >= cut) & (scores > -np.inf))
    return within[np.argsort(-scores[within], kind="stable")[:count]]
