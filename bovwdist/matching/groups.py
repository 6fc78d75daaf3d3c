"""Join linked images into groups."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bovwdist.matching.relation import Relation

_BACKGROUND_QUANTILE = 0.9


class Links(NamedTuple):
    """Pairs of images that were found to be related.

    Attributes
    ----------
    pairs : ndarray of int, shape (links, 2)
    relations : ndarray of int, shape (links,)
        Each pair's `Relation`.
    shares : ndarray of float, shape (links,)
        The share of the overlap's cells that confirm each pair.
    mappings : ndarray of float, shape (links, 2, 3)
        The mapping from the first of each pair to the second.
    """

    pairs: np.ndarray
    relations: np.ndarray
    shares: np.ndarray
    mappings: np.ndarray

    @classmethod
    def none(cls) -> "Links":
        return cls(np.zeros((0, 2), np.int64), np.zeros(0, np.int8), np.zeros(0, np.float32), np.zeros((0, 2, 3)))

    def plus(self, other: "Links") -> "Links":
        return Links(*map(np.concatenate, zip(self, other, strict=True)))

    def take(self, mask: np.ndarray) -> "Links":
        return Links(*(column[mask] for column in self))

    def pairs_at(self, level: Relation, background_share: float = 0) -> np.ndarray:
        """Return the pairs that are at least that closely related, and by more than a background could explain."""
        is_clear = (self.shares > background_share) | (self.relations == Relation.COPY) | (background_share == 0)
        return self.pairs[(self.relations >= level) & is_clear]


def first_of_group(pairs: np.ndarray, count: int) -> np.ndarray:
    """Return, for each of `count` items, the lowest item that a chain of pairs joins it to."""
    first = np.arange(count)
    while len(apart := pairs[first[pairs[:, 0]] != first[pairs[:, 1]]]):
        ends = first[apart]
        np.minimum.at(first, ends.max(axis=1), ends.min(axis=1))
        while (first != first[first]).any():
            first = first[first]
    return first


def joined(*groupings: np.ndarray) -> np.ndarray:
    """Merge groupings, in each of which an item has the first item of its group, into one of the same form."""
    items = np.arange(len(groupings[0]))
    return first_of_group(np.concatenate([np.column_stack([items, first]) for first in groupings]), len(items))


def first_with_shared_key(keyed: Iterable[tuple[np.ndarray, np.ndarray]], count: int) -> np.ndarray:
    """Group items that share a key other than 0. `keyed` has arrays of items, each with their (items, kinds) keys."""
    flat = [(np.repeat(items, keys.shape[1]), keys.ravel()) for items, keys in keyed]
    owners, keys = map(np.concatenate, zip(*flat, strict=True))
    _, first, key_of = np.unique(keys, return_index=True, return_inverse=True)
    return first_of_group(np.column_stack([owners, owners[first[key_of]]])[keys != 0], count)


def background_share(links: Links, labels: np.ndarray, smallest_class: int = 10) -> float:
    """Return the share of cells that a background explains, if a fixed camera has put one behind several classes.

    Such a background joins most images of those classes into one group, and yet gives no label away. How much of the
    picture it covers is read off the links between different classes. The result is 0 if there is no such group.
    """
    class_sizes = np.bincount(labels[labels >= 0])
    first, second = labels[links.pairs].T
    is_across = (first != second) & (np.minimum(first, second) >= 0) & (links.relations == Relation.RELATED)
    share = 0.0
    while (is_left := is_across & (links.shares > share)).any():
        groups = first_of_group(links.pairs_at(Relation.RELATED, share), len(labels))
        (group, label), sizes = np.unique([groups[labels >= 0], labels[labels >= 0]], axis=1, return_counts=True)
        holds_class = (2 * sizes > class_sizes[label]) & (class_sizes[label] >= smallest_class)
        spanning = np.flatnonzero(np.bincount(group[holds_class]) > 1)
        if not (is_left := is_left & np.isin(groups[links.pairs[:, 0]], spanning)).any():
            break
        share = float(np.quantile(links.shares[is_left], _BACKGROUND_QUANTILE, method="higher"))
    return share
