"""Which images train and which are tested. An image's split hash decides, which is of its content and the seed."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bovwdist.settings import SplitSettings

NEVER = -1


class Subset(enum.IntEnum):
    """Where an image belongs, if the images came with a split."""

    NONE = 0
    TRAIN = 1
    TEST = 2


@dataclass(frozen=True)
class Partition:
    folds: np.ndarray  # per row, the fold in which it is tested, or NEVER
    trainable: np.ndarray  # mask of the rows that train every fold but their own
    halved_classes: tuple[int, ...] = ()  # too small for train_per_class or test_per_class
    copies_across: tuple[
        int, ...
    ] = ()  # rows given as test images whose picture is also trained on, which take no part

    @property
    def tested(self) -> np.ndarray:
        return self.folds != NEVER

    def within(self, rows: np.ndarray) -> "Partition":
        """Only the rows of this mask take part."""
        return replace(self, folds=np.where(rows, self.folds, NEVER), trainable=self.trainable & rows)

    def rounds(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Masks of the training and the test rows of each fold."""
        for fold in np.unique(self.folds[self.tested]):
            yield self.trainable & (self.folds != fold), self.folds == fold


def draw_by_content(ids: np.ndarray, most: int, seed: int) -> np.ndarray:
    """Ascending indices of up to `most` ids: those that follow a seeded point on the ring of all possible ids.

    Ids are hashes, so this is a fair draw. It falls into few shards, and a new image outside it changes nothing.
    """
    start = split_hashes(np.zeros((1, 8), np.uint8), seed)
    distances = np.ascontiguousarray(ids[:, :8]).view(">u8").ravel() - start
    return np.sort(np.argsort(distances, kind="stable")[:most])


def split_hashes(ids: np.ndarray, seed: int) -> np.ndarray:
    """A random number for each content id, by splitmix64."""
    value = np.ascontiguousarray(ids[:, :8]).view("<u8").ravel() + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        value = (value ^ value >> np.uint64(shift)) * np.uint64(factor)
    return value ^ value >> np.uint64(31)


def ranks_in_class(labels: np.ndarray, split_hash: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's place in its class by split_hash, and the size of that class."""
    order, sizes = np.lexsort((split_hash, labels)), np.bincount(labels)
    ranks = np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - (np.cumsum(sizes) - sizes)[labels[order]]
    return ranks, sizes[labels]


def stratified_folds(labels: np.ndarray, split_hash: np.ndarray, count: int) -> np.ndarray:
    """Copies share a split_hash, and so a fold. The only image of a class is never tested."""
    _, first, inverse = np.unique(split_hash, return_index=True, return_inverse=True)
    ranks, sizes = ranks_in_class(labels[first], split_hash[first])
    earlier = np.cumsum([0, *np.bincount(labels[first])])[labels[first]]  # evens out the folds' sizes
    return np.where(sizes > 1, (ranks + earlier) % count, NEVER)[inverse]


def stratified_sample(labels: np.ndarray, split_hash: np.ndarray, most: int) -> np.ndarray:
    """Ascending indices of up to `most` images, taking from the classes in turn."""
    return np.sort(np.lexsort((split_hash, ranks_in_class(labels, split_hash)[0]))[:most])


def partition(labels: np.ndarray, split_hash: np.ndarray, subsets: np.ndarray, split: SplitSettings) -> Partition:
    """`labels` is -1 for rows that take no part; `subsets` holds each row's `Subset`.

    Copies share a split_hash, and so are never on two sides.
    """
    rows = np.flatnonzero(labels >= 0)
    folds, trainable = np.full(len(labels), NEVER, np.int32), labels >= 0
    if split.kind != "holdout":
        folds[rows] = stratified_folds(labels[rows], split_hash[rows], split.folds)
        return Partition(folds, trainable)

    if len(given_test := rows[subsets[rows] == Subset.TEST]):
        given_training = rows[subsets[rows] == Subset.TRAIN]
        is_copy = np.isin(split_hash[given_test], split_hash[given_training])
        folds[given_test[~is_copy]] = 0
        trainable &= subsets != Subset.TEST
        return Partition(folds, trainable, copies_across=tuple(given_test[is_copy].tolist()))

    _, first, inverse = np.unique(split_hash[rows], return_index=True, return_inverse=True)
    ranks, sizes = ranks_in_class(labels[rows[first]], split_hash[rows[first]])
    if split.train_per_class:
        training = np.full(len(sizes), split.train_per_class)
    elif split.test_per_class:
        training = sizes - split.test_per_class
    else:
        training = np.clip(np.rint(sizes * split.train_fraction), 1, np.maximum(sizes - 1, 1))
    halved = ((training >= sizes) | (training < 1)) & bool(split.train_per_class or split.test_per_class)
    training = np.where(halved, (sizes + 1) // 2, training)
    tested = (ranks >= training) & (ranks < training + (split.test_per_class or len(rows)))
    trainable[rows], folds[rows[tested[inverse]]] = (ranks < training)[inverse], 0
    return Partition(folds, trainable, tuple(np.unique(labels[rows[first[halved]]]).tolist()))
