"""Which images are trained on and which are tested.

Each image has a split hash, a random number made from its content and the seed. It takes the place of a shuffle, so a
split does not depend on the files' names or order. Copies of one picture have the same hash, and so stay together.
"""

import enum
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bovwdist.settings import SplitSettings

NEVER = -1  # the fold of a row that is not tested


class Subset(enum.IntEnum):
    """Where an image belongs, if the images came with a split."""

    NONE = 0
    TRAIN = 1
    TEST = 2


class _Claim(enum.IntEnum):
    """What is settled about a picture before a holdout is drawn. A class trains on the lowest claims first."""

    TRAINED = 0
    SEEN = 1  # by a vocabulary
    NONE = 2
    TESTED = 3


@dataclass(frozen=True)
class Partition:
    """The training and test rows of a split. A holdout has one fold, numbered 0.

    Attributes
    ----------
    folds : ndarray of int, shape (rows,)
        The fold in which each row is tested, or `NEVER`.
    trainable : ndarray of bool, shape (rows,)
        The rows that are trained on, in every fold that does not test them.
    halved_classes : tuple of int
        The classes that are too small for `train_per_class` or `test_per_class`, and are split in half instead.
    copies_across : tuple of int
        The rows that came as test images but are copies of training images. They take no part.
    """

    folds: np.ndarray
    trainable: np.ndarray
    halved_classes: tuple[int, ...] = ()
    copies_across: tuple[int, ...] = ()

    @property
    def tested(self) -> np.ndarray:
        """Mask of the rows that some fold tests."""
        return self.folds != NEVER

    def within(self, rows: np.ndarray) -> "Partition":
        """Return the partition in which only the rows of this mask take part."""
        return replace(self, folds=np.where(rows, self.folds, NEVER), trainable=self.trainable & rows)

    def rounds(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield masks of the training rows and the test rows of each fold."""
        for fold in np.unique(self.folds[self.tested]):
            is_test = self.folds == fold
            yield self.trainable & ~is_test, is_test


def draw_by_content(ids: np.ndarray, most: int, seed: int) -> np.ndarray:
    """Draw images at random: those whose ids follow a seeded point on the ring of all possible ids.

    Ids are hashes, so this is a fair draw. It falls into few shards, and a new image outside it changes nothing.

    Parameters
    ----------
    ids : ndarray of uint8, shape (images, bytes)
        Content ids.
    most : int
        How many to draw.
    seed : int

    Returns
    -------
    ndarray of int
        Ascending indices into `ids`.
    """
    start = split_hashes(np.zeros((1, 8), np.uint8), seed)
    points = np.ascontiguousarray(ids[:, :8]).view(">u8").ravel()
    distances = points - start  # unsigned, so it wraps around the ring
    nearest = np.argsort(distances, kind="stable")[:most]
    return np.sort(nearest)


def content_keys(ids: np.ndarray) -> np.ndarray:
    """Shorten content ids to one uint64 each, which is enough to know an image again."""
    return np.ascontiguousarray(ids[:, :8]).view("<u8").ravel()


def split_hashes(ids: np.ndarray, seed: int) -> np.ndarray:
    """Make a random number from each content id and the seed, by splitmix64.

    Parameters
    ----------
    ids : ndarray of uint8, shape (images, bytes)
    seed : int

    Returns
    -------
    ndarray of uint64, shape (images,)
    """
    state = content_keys(ids) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def ranks_in_class(labels: np.ndarray, split_hash: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Order each class by split hash.

    Returns
    -------
    ranks : ndarray of int, shape (images,)
        Each image's place in its class, from 0.
    class_sizes : ndarray of int, shape (images,)
        The size of each image's class.
    """
    order = np.lexsort((split_hash, labels))
    ranks = np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - _class_starts(labels)[order]
    return ranks, np.bincount(labels)[labels]


def _class_starts(labels: np.ndarray) -> np.ndarray:
    """For each image, how many images the classes before its class hold."""
    sizes = np.bincount(labels)
    return (np.cumsum(sizes) - sizes)[labels]


def stratified_folds(labels: np.ndarray, split_hash: np.ndarray, count: int) -> np.ndarray:
    """Deal each class's images into `count` folds, and return each image's fold.

    Copies get the same fold. The only picture of a class gets `NEVER`.
    """
    picture_hashes, first_copy, picture_of = np.unique(split_hash, return_index=True, return_inverse=True)
    picture_labels = labels[first_copy]
    ranks, class_sizes = ranks_in_class(picture_labels, picture_hashes)
    # Each class starts at the fold where the last one stopped, which evens out the folds' sizes.
    folds = (_class_starts(picture_labels) + ranks) % count
    folds[class_sizes == 1] = NEVER
    return folds[picture_of]


def stratified_sample(labels: np.ndarray, split_hash: np.ndarray, most: int) -> np.ndarray:
    """Return the ascending indices of up to `most` images, taken from the classes in turn."""
    ranks, _ = ranks_in_class(labels, split_hash)
    order = np.lexsort((split_hash, ranks))
    return np.sort(order[:most])


def partition(labels: np.ndarray, split_hash: np.ndarray, subsets: np.ndarray, split: SplitSettings) -> Partition:
    """Divide the labelled images into training and test images. No picture is both in one fold.

    Parameters
    ----------
    labels : ndarray of int, shape (rows,)
        -1 for the rows that take no part.
    split_hash : ndarray of uint64, shape (rows,)
    subsets : ndarray of int, shape (rows,)
        Each row's `Subset`. A holdout follows them if any labelled image is a test image.
    split : SplitSettings

    Returns
    -------
    Partition
    """
    if split.kind != "holdout":
        return _cross_validation(labels, split_hash, split.folds)
    if np.any(subsets[labels >= 0] == Subset.TEST):
        return _given_holdout(labels, split_hash, subsets)
    return _random_holdout(labels, split_hash, split, np.full(len(labels), _Claim.NONE))


def partition_around(
    labels: np.ndarray,
    split_hash: np.ndarray,
    subsets: np.ndarray,
    split: SplitSettings,
    is_seen: np.ndarray,
    earlier: np.ndarray,
) -> Partition:
    """As `partition`, for a holdout that is not free to put every picture anywhere.

    Parameters
    ----------
    is_seen : ndarray of bool, shape (rows,)
        The images that a vocabulary has learned from. Neither they nor their copies are tested.
    earlier : ndarray of int, shape (rows,)
        Each row's `Subset` in an earlier split. It stays there, unless the images come with a split of their own.
    """
    if split.kind != "holdout":
        return partition(labels, split_hash, subsets, split)

    def with_copies(rows: np.ndarray) -> np.ndarray:
        return np.isin(split_hash, split_hash[rows])

    is_seen = with_copies(is_seen)
    if np.any(subsets[labels >= 0] == Subset.TEST):
        given = _given_holdout(labels, split_hash, subsets)
        return replace(given, folds=np.where(is_seen, NEVER, given.folds))
    claims = np.select(
        [with_copies(earlier == Subset.TRAIN), is_seen, with_copies(earlier == Subset.TEST)],
        [_Claim.TRAINED, _Claim.SEEN, _Claim.TESTED],
        _Claim.NONE,
    )
    return _random_holdout(labels, split_hash, split, claims)


def _cross_validation(labels: np.ndarray, split_hash: np.ndarray, fold_count: int) -> Partition:
    is_labelled = labels >= 0
    folds = np.full(len(labels), NEVER, np.int32)
    folds[is_labelled] = stratified_folds(labels[is_labelled], split_hash[is_labelled], fold_count)
    return Partition(folds, trainable=is_labelled)


def _given_holdout(labels: np.ndarray, split_hash: np.ndarray, subsets: np.ndarray) -> Partition:
    is_labelled = labels >= 0
    is_test = is_labelled & (subsets == Subset.TEST)
    is_training = is_labelled & ~is_test
    is_leak = is_test & np.isin(split_hash, split_hash[is_training])

    folds = np.full(len(labels), NEVER, np.int32)
    folds[is_test & ~is_leak] = 0
    return Partition(folds, is_training, copies_across=tuple(np.flatnonzero(is_leak).tolist()))


def _random_holdout(labels: np.ndarray, split_hash: np.ndarray, split: SplitSettings, claims: np.ndarray) -> Partition:
    """In order of claim and split hash, a class's first pictures are for training and the next ones for testing."""
    rows = np.flatnonzero(labels >= 0)
    _, first_copy, picture_of = np.unique(split_hash[rows], return_index=True, return_inverse=True)
    picture_labels, claims = labels[rows[first_copy]], claims[rows[first_copy]]
    by_hash = np.arange(len(claims))
    ranks, class_sizes = ranks_in_class(picture_labels, claims * len(claims) + by_hash)
    training_counts, is_halved = _training_counts(class_sizes, split)

    was_tested = claims == _Claim.TESTED
    is_training = (claims == _Claim.TRAINED) | ((ranks < training_counts) & ~was_tested)
    is_test = ~is_training & (claims != _Claim.SEEN)
    if split.test_per_class:
        turns = np.select([was_tested, is_test], [0, 1], 2)
        test_ranks, _ = ranks_in_class(picture_labels, turns * len(claims) + by_hash)
        is_test &= was_tested | (test_ranks < split.test_per_class)

    trainable = np.zeros(len(labels), bool)
    trainable[rows] = is_training[picture_of]
    folds = np.full(len(labels), NEVER, np.int32)
    folds[rows[is_test[picture_of]]] = 0
    halved_classes = np.unique(picture_labels[is_halved])
    return Partition(folds, trainable, tuple(halved_classes.tolist()))


def _training_counts(class_sizes: np.ndarray, split: SplitSettings) -> tuple[np.ndarray, np.ndarray]:
    """How many pictures to train on in classes of these sizes, and which classes had to be split in half."""
    if split.train_per_class:
        counts = np.full(len(class_sizes), split.train_per_class)
    elif split.test_per_class:
        counts = class_sizes - split.test_per_class
    else:
        all_but_one = np.maximum(class_sizes - 1, 1)
        counts = np.clip(np.rint(class_sizes * split.train_fraction), 1, all_but_one)
        return counts, np.zeros(len(class_sizes), bool)
    is_too_small = (counts < 1) | (counts >= class_sizes)
    return np.where(is_too_small, (class_sizes + 1) // 2, counts), is_too_small
