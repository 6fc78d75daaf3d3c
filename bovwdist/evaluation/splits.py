"""Which images are trained on and which are tested.

Each image has a split hash, a random number made from its content and the seed. It takes the place of a shuffle, so a
split does not depend on the files' names or order. The images of a group have one hash, and so stay together. A
group is an image with its copies, its related images, and any that the user has put with it.
"""

import enum
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bovwdist.settings import SplitSettings

NEVER = -1  # the fold of a row that is not tested


class Subset(enum.IntEnum):
    """The side of a given split that an image belongs to."""

    NONE = 0
    TRAIN = 1
    TEST = 2


class _Claim(enum.IntEnum):
    """What is settled about a group before a holdout is drawn. A class trains on the lowest claims first."""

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
    leaked : tuple of int
        The rows that came as test images but share a group with training images. Only the score as given counts them.
    """

    folds: np.ndarray
    trainable: np.ndarray
    halved_classes: tuple[int, ...] = ()
    leaked: tuple[int, ...] = ()

    @property
    def tested(self) -> np.ndarray:
        """Mask of the rows that some fold tests."""
        return self.folds != NEVER

    @property
    def as_given(self) -> np.ndarray:
        """The ascending rows that the images' own split tests, if some have leaked. Otherwise there are none."""
        return np.union1d(np.flatnonzero(self.tested), self.leaked) if self.leaked else np.zeros(0, np.int64)

    def within(self, rows: np.ndarray) -> "Partition":
        """Return the partition in which only the rows of this mask take part."""
        leaked = tuple(row for row in self.leaked if rows[row])
        return replace(self, folds=np.where(rows, self.folds, NEVER), trainable=self.trainable & rows, leaked=leaked)

    def rounds(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield masks of the training rows and the rows to score in each fold, which include the leaked ones."""
        folds = self.folds.copy()
        folds[list(self.leaked)] = 0
        for fold in np.unique(folds[folds != NEVER]):
            is_test = folds == fold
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
    """Return for each image how many images the classes before its own class hold."""
    sizes = np.bincount(labels)
    return (np.cumsum(sizes) - sizes)[labels]


class _Groups(NamedTuple):
    """The groups of some labelled images, in order of their split hash."""

    of_image: np.ndarray
    first_images: np.ndarray
    strata: np.ndarray  # for each group, the class that it is dealt with, or one more for the pooled groups


def _groups_of(labels: np.ndarray, split_hash: np.ndarray) -> _Groups:
    """A group with several labels, such as a patient's or a site's, is dealt with the class that is in fewest groups.

    Groups that this would leave alone in a stratum are pooled, unless one holds a whole class.
    """
    _, first_images, of_image = np.unique(split_hash, return_index=True, return_inverse=True)
    class_count = labels.max(initial=0) + 1
    groups, classes = np.divmod(np.unique(of_image * class_count + labels), class_count)
    group_counts = np.bincount(classes)
    rarest_first = np.lexsort((classes, group_counts[classes], groups))
    strata = classes[rarest_first[np.diff(groups[rarest_first], prepend=-1) > 0]]
    is_pooled = (np.bincount(strata)[strata] == 1) & (group_counts[strata] > 1)
    return _Groups(of_image, first_images, np.where(is_pooled, class_count, strata))


def stratified_folds(labels: np.ndarray, split_hash: np.ndarray, count: int) -> np.ndarray:
    """Deal each class's groups into `count` folds, and return each image's fold. A class's only group gets `NEVER`."""
    groups = _groups_of(labels, split_hash)
    ranks, stratum_sizes = ranks_in_class(groups.strata, np.arange(len(groups.strata)))
    # Each class starts at the fold where the last one stopped, which evens out the folds' sizes.
    folds = (_class_starts(groups.strata) + ranks) % count
    folds[stratum_sizes == 1] = NEVER
    return folds[groups.of_image]


def stratified_sample(labels: np.ndarray, split_hash: np.ndarray, most: int) -> np.ndarray:
    """Return the ascending indices of up to `most` images, taken from the classes in turn."""
    ranks, _ = ranks_in_class(labels, split_hash)
    order = np.lexsort((split_hash, ranks))
    return np.sort(order[:most])


def partition(labels: np.ndarray, split_hash: np.ndarray, subsets: np.ndarray, split: SplitSettings) -> Partition:
    """Divide the labelled images into training and test images. No group is both in one fold.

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
    """Draw a holdout that tests no group which a vocabulary has seen, and keeps images on their earlier sides.

    Parameters
    ----------
    is_seen : ndarray of bool, shape (rows,)
        The images that a vocabulary has learned from. No group that holds one is tested.
    earlier : ndarray of int, shape (rows,)
        Each row's `Subset` in an earlier split. It stays there, unless the images come with a split of their own.
    """
    if split.kind != "holdout":
        return partition(labels, split_hash, subsets, split)

    def with_groups(rows: np.ndarray) -> np.ndarray:
        return np.isin(split_hash, split_hash[rows])

    is_seen = with_groups(is_seen)
    if np.any(subsets[labels >= 0] == Subset.TEST):
        given = _given_holdout(labels, split_hash, subsets)
        return replace(given, folds=np.where(is_seen, NEVER, given.folds))
    claims = np.select(
        [with_groups(earlier == Subset.TRAIN), is_seen, with_groups(earlier == Subset.TEST)],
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
    return Partition(folds, is_training, leaked=tuple(np.flatnonzero(is_leak).tolist()))


def _random_holdout(labels: np.ndarray, split_hash: np.ndarray, split: SplitSettings, claims: np.ndarray) -> Partition:
    """Draw a holdout.

    In order of claim and split hash, a class's first groups are for training and the next ones for testing.
    """
    rows = np.flatnonzero(labels >= 0)
    group_of, first_images, strata = _groups_of(labels[rows], split_hash[rows])
    claims = claims[rows[first_images]]
    by_hash = np.arange(len(claims))
    ranks, class_sizes = ranks_in_class(strata, claims * len(claims) + by_hash)

    training_counts, is_halved = _training_counts(class_sizes, split)
    was_tested = claims == _Claim.TESTED
    is_training = (claims == _Claim.TRAINED) | ((ranks < training_counts) & ~was_tested)
    # A class that lies only in other classes' groups may have been left with nothing to train on.
    lacking = np.flatnonzero(~np.isin(labels[rows], labels[rows[is_training[group_of]]]) & ~was_tested[group_of])
    is_training[group_of[lacking[np.unique(labels[rows[lacking]], return_index=True)[1]]]] = True
    is_test = ~is_training & (claims != _Claim.SEEN)
    if split.test_per_class:
        turns = np.select([was_tested, is_test], [0, 1], 2)
        test_ranks, _ = ranks_in_class(strata, turns * len(claims) + by_hash)
        is_test &= was_tested | (test_ranks < split.test_per_class)

    trainable = np.zeros(len(labels), bool)
    trainable[rows] = is_training[group_of]
    folds = np.full(len(labels), NEVER, np.int32)
    folds[rows[is_test[group_of]]] = 0
    halved_classes = np.intersect1d(strata[is_halved], labels)
    return Partition(folds, trainable, tuple(halved_classes.tolist()))


def _training_counts(class_sizes: np.ndarray, split: SplitSettings) -> tuple[np.ndarray, np.ndarray]:
    """Return how many groups to train on in classes of these sizes, and which classes had to be split in half."""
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
