"""How near the top of a ranking its relevant items stand."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bovwdist.kernels import inline, kernel

_BUCKETS_PER_RELEVANT = 16


def precisions(scores: np.ndarray, relevant: np.ndarray, cutoffs: Sequence[int] = ()) -> np.ndarray:
    """The precision at each cutoff, then the average precision. `relevant` holds indices of `scores`.

    Ties go against the relevant, and at -inf they are never found.
    """
    scores = np.ascontiguousarray(scores, np.float32)
    return _precisions(scores, relevant[scores[relevant].argsort()], np.array(cutoffs, np.int64))


@kernel
def _precisions(scores: np.ndarray, worst_first: np.ndarray, cutoffs: np.ndarray) -> np.ndarray:
    found, out = worst_first[scores[worst_first] > -np.inf], np.zeros(len(cutoffs) + 1)
    if not len(found):
        return out
    reaching, others_ahead = _reaching(scores, found), 0
    for place in range(1, len(found) + 1):
        others_ahead += reaching[-place]
        out[-1] += place / (place + others_ahead)
        for index in range(len(cutoffs)):
            out[index] += place + others_ahead <= cutoffs[index]
    for index in range(len(out)):
        out[index] /= cutoffs[index] if index < len(cutoffs) else len(worst_first)
    return out


@kernel
def _reaching(scores: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    """For each k, how many other scores reach exactly k of the ascending relevant ones.

    Nothing is sorted. Scores fall into even buckets, and meet only the relevant ones in their own.
    """
    own, last = scores[relevant], np.float32(min(_BUCKETS_PER_RELEVANT * len(relevant), len(scores)) + 2)
    low, scale = own[0], np.float32((last - 2) / max(own[-1] - own[0], 1e-20))
    buckets = np.empty(len(scores), np.uint32)
    for index in range(len(scores)):
        position = (scores[index] - low) * scale + np.float32(1)
        buckets[index] = np.int32(min(position, last) if position > 0 else np.float32(0))
    starts = np.zeros(int(last) + 2, np.uint32)
    for index in relevant:
        starts[buckets[index] + 1] += 1
    for bucket in range(1, len(starts)):
        starts[bucket] += starts[bucket - 1]
    counts = np.zeros(len(own) + 1, np.int64)
    for index in range(len(scores)):
        counts[_reached(own, starts, buckets[index], scores[index])] += 1
    for index in relevant:
        counts[_reached(own, starts, buckets[index], scores[index])] -= 1
    return counts


@inline
def _reached(own: np.ndarray, starts: np.ndarray, bucket: Any, score: Any) -> np.uint64:
    first, end = np.int64(starts[bucket]), np.int64(starts[np.uint64(bucket + 1)])
    while first < end:
        middle = (first + end) >> 1
        first, end = (middle + 1, end) if own[np.uint64(middle)] <= score else (first, middle)
    return np.uint64(first)
