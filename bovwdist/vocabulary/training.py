"""Fitting words to a sample. Runs and estimators both take these steps, and differ only in where the blocks are."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from bovwdist.vocabulary.kmeans import seed_centres
from bovwdist.vocabulary.words import SampleStatistics, Training, Words, refine

Loader = Callable[[], np.ndarray]  # gives a block of the sample
MiniBatchPass = Callable[[Any, Iterator[np.ndarray]], np.ndarray]  # from a MiniBatchKMeans and batches to centres
CHECKPOINT_ROUNDS = 10  # after which a large fit saves its state
_BATCH_ROWS_PER_WORD = 12  # in a smaller first batch, many words win only their own row, and never another after it


def sample_rows(count: int, quota: int, seed: Sequence[int]) -> np.ndarray:
    """Choose which of an image's `count` descriptors join the sample."""
    return np.random.default_rng(seed).choice(count, min(quota, count), replace=False)


def partial_fits(kmeans: Any, batches: Iterator[np.ndarray]) -> np.ndarray:
    for batch in batches:
        kmeans.partial_fit(batch)
    return kmeans.cluster_centers_


def initial_centres(
    words_class: type[Words],
    blocks: Sequence[Loader],
    shape: tuple[int, int],
    seed: int,
    minibatch_pass: MiniBatchPass = partial_fits,
) -> np.ndarray:
    """Return (words, width) starting centres, from projected and shuffled blocks that are read one at a time.

    It raises `TooFewDescriptors` if they are too few.
    """
    count, width = shape
    centres = seed_centres((load() for load in blocks), count, width, seed)
    if not words_class.starts_by_minibatch:
        return centres

    from sklearn.cluster import MiniBatchKMeans

    kmeans = MiniBatchKMeans(
        count, init=centres, n_init=1, compute_labels=False, reassignment_ratio=0, random_state=seed
    )
    return minibatch_pass(kmeans, _batches(blocks, _BATCH_ROWS_PER_WORD * count, width)).astype(np.float32)


def _batches(blocks: Sequence[Loader], fewest_rows: int, width: int) -> Iterator[np.ndarray]:
    """Blocks are joined until they have enough rows. What is left at the end is dropped, unless it is all there is."""
    pending, is_first = np.zeros((0, width), np.float32), True
    for load in blocks:
        pending = np.concatenate([pending, load()[:, :width]])
        if len(pending) >= fewest_rows:
            yield pending
            pending, is_first = pending[:0], False
    if is_first:
        yield pending


def begin(words_class: type[Words], centres: np.ndarray, e_step: SampleStatistics) -> Training:
    return Training(words_class.starting_at(centres, e_step), mass=np.ones(len(centres)))


def train(state: Training, e_step: SampleStatistics, rounds: int) -> Training:
    """Always from one checkpoint to the next, so that a fit gives the same words whether or not it saves them."""
    for done in range(0, rounds, CHECKPOINT_ROUNDS):
        state = refine(state, e_step, min(rounds - done, CHECKPOINT_ROUNDS))
    return state
